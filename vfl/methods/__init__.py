"""Methods that change what a network is trained on, or what training leaves behind."""

from vfl.methods.options import (
    METHODS,
    Distill,
    OneShot,
    Pretrain,
    SelectComponents,
    SelectFeatures,
    SelectSamples,
    SemiSupervised,
    Transfer,
)
from vfl.networks.method import Method

__all__ = [
    "METHODS",
    "Distill",
    "Method",
    "OneShot",
    "Pretrain",
    "SelectComponents",
    "SelectFeatures",
    "SelectSamples",
    "SemiSupervised",
    "Transfer",
]
