"""A party's torch modules: how they are built, described and stepped."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
