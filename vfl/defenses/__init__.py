"""What a party may do to protect its own data, beyond what the level does."""

from collections.abc import Iterable
from typing import Any

from vfl.defenses.base import Defense
from vfl.defenses.coarsening import Discretize, Sparsify
from vfl.defenses.correlation import DistanceCorrelation
from vfl.defenses.labels import RandomizedResponse
from vfl.defenses.marvell import Marvell, MaxNorm
from vfl.defenses.noise import DecryptionNoise, Gaussian, Laplace
from vfl.plan.registry import Registry

__all__ = [
    "DEFENSES",
    "DecryptionNoise",
    "Defense",
    "Discretize",
    "DistanceCorrelation",
    "Gaussian",
    "Laplace",
    "Marvell",
    "MaxNorm",
    "RandomizedResponse",
    "Sparsify",
    "resolve",
]

DEFENSES: Registry[Defense] = Registry(Defense, "defence", "vfl.defenses")
DEFENSES.add(Gaussian, Laplace, Discretize, Sparsify, MaxNorm, Marvell)
DEFENSES.add(DistanceCorrelation, RandomizedResponse, DecryptionNoise)


def resolve(given: Iterable[Any]) -> list[Defense]:
    """Defences from themselves, their kinds, or a job's tables."""
    return [DEFENSES.choose(defense) for defense in given]
