"""Shamir's secret sharing. PyCryptodome's takes 16-byte secrets, and is too slow for n² shares a round."""

import secrets
from collections.abc import Sequence

PRIME = 2**255 - 19
BYTES = 32


def draw() -> int:
    return secrets.randbelow(PRIME)


def split(secret: int, threshold: int, count: int) -> list[int]:
    """A share for each of `count` holders. Any `threshold` of them give the secret, and fewer say nothing."""
    coefficients = [*(draw() for _ in range(threshold - 1)), secret]
    shares = []
    for x in range(1, count + 1):
        y = 0
        for coefficient in coefficients:
            y = (y * x + coefficient) % PRIME
        shares.append(y)
    return shares


class Joiner:
    """Joins the shares of any secret, given by these holders in this order."""

    def __init__(self, holders: Sequence[int]) -> None:
        self._weights = []
        for i in holders:
            above = below = 1
            for j in holders:
                if j != i:
                    above, below = above * (j + 1) % PRIME, below * (j - i) % PRIME
            self._weights.append(above * pow(below, -1, PRIME))

    def join(self, shares: Sequence[int]) -> int:
        return sum(weight * share for weight, share in zip(self._weights, shares, strict=True)) % PRIME
