"""The points at which a defence can act. Each does nothing unless a defence overrides it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, get_args

from vfl.compat.members import ReleasedDefense
from vfl.objectives.losses import Task
from vfl.plan.level import Level
from vfl.plan.options import Option

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from parties.crypto.randomness import Stream
    from vfl.defenses.accounting import Spent


@dataclass(frozen=True)
class Defense(Option, ReleasedDefense, ABC):
    """A change that a party makes to what it sends. Its owner sets it, and no partner is told of it."""

    tasks: ClassVar[tuple[str, ...]] = get_args(Task)
    dial: ClassVar[str | None] = None  # the field that a sweep turns
    reads_features: ClassVar[bool] = False  # at a passive party, which has none under preprocess=False

    @classmethod
    def acts_at(cls, role: str, level: Level) -> bool:
        """Whether an "active" or "passive" party can use it: by default, where what it changes is sent."""
        if role == "active":
            return level.sends_gradients
        return level.shows_embeddings and (cls.embedding, cls.penalty) != (Defense.embedding, Defense.penalty)

    def labels(self, y: Tensor, classes: int, stream: Stream) -> Tensor:
        """Active party: the training labels, once. A resumed run gets the same secret `stream` again."""
        return y

    def embedding(self, h: Tensor) -> Tensor:
        """Passive party: H as it leaves, in training and prediction."""
        return h

    def gradient(self, delta: Tensor, y: Tensor) -> Tensor:
        """Active party: δ, the gradient of the batch's mean loss, as it leaves."""
        return delta

    def penalty(self, x: Tensor, h: Tensor, y: Tensor | None) -> Tensor | None:
        """A term to add to the loss. A passive party gets its own H; the active party each H that it sees."""
        return None

    def opening_noise(self, shape: tuple[int, ...], rows: int) -> NDArray[np.float64] | None:
        """Active party at P2: noise to add to a passive party's gradient of the mean loss over `rows`."""
        return None

    @abstractmethod
    def describe(self, role: str) -> str:
        """What it does for an "active" or "passive" owner, for the disclosure."""

    def spent(self, role: str, releases: int) -> Spent | None:
        """The guarantee, if it gives one, once each row has been released so many times."""
        return None
