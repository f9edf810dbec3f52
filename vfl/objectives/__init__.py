"""Losses, metrics and binning, for every kind of model. Importing them needs no torch."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
