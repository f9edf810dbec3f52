"""Sums of products in GF(2¹²⁸). Arrays are contiguous; results go into the last argument."""

import numpy as np
from numpy.typing import NDArray

_Words = NDArray[np.uint64]

def combine(factors: _Words, rows: _Words, out: _Words, /) -> None: ...
def encode(key: bytes, first: int, vectors: int, secret: _Words, outputs: _Words, /) -> None: ...
def limit_width(bits: int, /) -> int:
    """Uses vectors of at most so many bits, so that tests reach every path. Returns the width now in use."""
