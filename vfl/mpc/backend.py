"""What a source of correlated randomness supplies: its arithmetic, limits, disclosure and cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from parties.net import Network, Roster
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.mpc.precision import FINE, Precision
from vfl.plan.disclosure import Fact
from vfl.plan.shapes import ModelShapes


@dataclass(frozen=True)
class StepCost:
    """A rough forecast of one pass over a slice of a batch, fitted to runs on an AMD EPYC."""

    bytes: float  # sent by all parties together, with this pass's part of what is uploaded once
    seconds: float
    rounds: float
    setup_bytes: float = 0  # once in a run


@dataclass(frozen=True)
class Backend(ABC):
    """A back end for one set of parties."""

    roster: Roster

    @abstractmethod
    def open(self, net: Network, workers: Workers, precision: Precision = FINE) -> Arithmetic: ...

    def check(self, level: str) -> None:
        """Refuses parties that it cannot serve."""
        return

    def training_precision(self, shapes: ModelShapes, is_stock: bool) -> Precision:
        return FINE

    @abstractmethod
    def disclose(self) -> list[Fact]: ...

    @property
    def proviso(self) -> str:
        """A sentence on whom the parties must trust, for a disclosure's opening lines."""
        return ""

    @abstractmethod
    def step_cost(self, shapes: ModelShapes, rows: int, uses: int = 1, trains: bool = True) -> StepCost:
        """The same rows go through the model `uses` times in a run; only forward, unless it `trains`."""
