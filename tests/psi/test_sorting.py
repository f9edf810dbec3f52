import numpy as np
import pytest

from parties.crypto.sorting import sort

SHAPES = {
    "hashes": lambda words: words,
    "equal": lambda words: words | ~np.uint64(0),
    "few values": lambda words: words & np.uint64(1 << 63 | 1 << 20 | 1),
    "small": lambda words: words >> np.uint64(54),
    "every scale": lambda words: words >> (words & np.uint64(63)),
    "falling": lambda words: np.arange(len(words), 0, -1, dtype=np.uint64),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_words_sort_as_integers_do(backend, shape):
    for count in (0, 1, 32, 33, 1000, 2**15 - 1, 2**15):
        words = SHAPES[shape](np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64))
        expected = sorted(words.tolist())
        sort(words)
        assert words.tolist() == expected
