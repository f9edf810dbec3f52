"""Benchmarks: each gives ratios to a peer measured in the same run."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
