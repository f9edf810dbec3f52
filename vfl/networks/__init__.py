"""splitVFL and aggVFL: modules, the stages of a run, and each level's protocol."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
