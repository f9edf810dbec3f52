"""The protocol of each level and schedule. `vfl.levels` has their options."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
