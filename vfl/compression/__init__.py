"""Lossy codecs for arrays of floats, and the error feedback that makes up for their loss. No torch."""

from vfl.compression.codec import Codec
from vfl.compression.feedback import FadingFeedback, Feedback, Tracker
from vfl.compression.quantize import Quantize
from vfl.compression.topk import TopK
from vfl.plan.registry import Registry

__all__ = ["CODECS", "Codec", "FadingFeedback", "Feedback", "Quantize", "TopK", "Tracker"]

CODECS: Registry[Codec] = Registry(Codec, "codec", "vfl.codecs", Quantize, TopK)
