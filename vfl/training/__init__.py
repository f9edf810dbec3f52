"""A party's programs: training, from its file to its model folder, and scoring."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
