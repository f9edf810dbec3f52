"""Sorting of hashes, at which NumPy's vector sort is several times slower on some processors."""

from types import ModuleType

import numpy as np

from parties.crypto.symmetric import Words

kernel: ModuleType | None
try:
    from parties.crypto.native import _sorting as kernel
except ImportError:
    kernel = None


def sort(words: Words) -> None:
    """Sorts a contiguous vector in place."""
    if kernel:
        kernel.sort(words, np.empty_like(words))
    else:
        words.sort()
