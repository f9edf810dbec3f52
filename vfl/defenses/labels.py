"""Label differential privacy by randomised response (Warner, 1965)."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from parties.crypto.randomness import Stream
from vfl.defenses.accounting import Spent
from vfl.defenses.base import Defense


@dataclass(frozen=True, kw_only=True)
class RandomizedResponse(Defense):
    """A defence that redraws labels: the true class is e^`epsilon` times likelier than any other one."""

    kind = "randomized_response"
    tasks = ("binary", "multiclass")
    dial = "epsilon"

    epsilon: Annotated[float, Field(gt=0, le=20)] = 1.0

    def labels(self, y: Tensor, classes: int, stream: Stream) -> Tensor:
        redrawn = stream.uniform(len(y)) < classes / (math.exp(self.epsilon) + classes - 1)
        drawn = torch.from_numpy(stream.uniform(len(y)) * classes).long()
        return torch.where(torch.from_numpy(redrawn), drawn, y)

    def describe(self, role: str) -> str:
        return (
            "Training labels are randomised once, before training. Predicted probabilities are therefore "
            "closer to even than the true ones."
        )

    def spent(self, role: str, releases: int) -> Spent:
        covers = (
            "all that follows from the training labels in the joint model: every message, its weights and "
            "its predictions. It does not cover the baseline, which trains on the true labels, stays in this "
            "party's folder and gives fallback scores; nor validation labels, the list of classes, or which "
            'rows have a label; nor, under partners = "any", the order of the rows, which is a hash of all '
            "IDs and true labels. Training again draws again, and the two ε add up."
        )
        return Spent(self.epsilon, 0.0, "one training row's label", covers, "randomised response")
