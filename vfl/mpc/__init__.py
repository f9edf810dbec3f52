"""Computing on additive shares mod 2⁶⁴, in fixed point. Every party runs the same program."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
