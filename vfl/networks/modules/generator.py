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
        generators = [torch.default_generator, *torch.cuda.default_generators]  # none until a GPU is used
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
