"""A party's programs for any kind of model: opening, rows, the one loop, resume and prediction."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
