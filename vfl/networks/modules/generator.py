"""Torch's generator, one party at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.RLock()


@contextmanager
def own_generator(seed: int) -> Iterator[None]:
    """Seeds the global generator for a block, and puts its state back.

    Dropout draws from that generator, which threads share; without turns, runs with one seed would differ.
    The block must not wait for a peer. Nothing secret may come from it.
    """
    with _LOCK:
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_rng_state(state)
