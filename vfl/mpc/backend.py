"""What a source of correlated randomness supplies: its arithmetic, limits, disclosure and cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from parties.net import Network, Roster
from parties.workers import Workers
from vfl.mpc.arithmetic import Arithmetic
from vfl.plan.disclosure import Fact
from vfl.plan.shapes import ModelShapes


@dataclass(frozen=True)
class StepCost:
    """A rough forecast of one training step, fitted to runs on an AMD EPYC."""

    bytes: float  # sent by all parties together
    seconds: float = 0.0
    paillier_products: float = 0.0  # mod n², whose time comes on top and depends on the CPU


@dataclass(frozen=True)
class Backend(ABC):
    """A back end for one set of parties. `key_bits` is the size of any Paillier key that it makes."""

    roster: Roster
    key_bits: int

    @abstractmethod
    def open(self, net: Network, workers: Workers) -> Arithmetic: ...

    def check(self, level: str, *, linear: bool, softmax: bool = False) -> None:
        """Refuses a model that it cannot compute. A `linear` one is aggVFL with one layer at each party."""
        return

    @abstractmethod
    def disclose(self) -> list[Fact]: ...

    @property
    def proviso(self) -> str:
        """A sentence on whom the parties must trust, for a disclosure's opening lines."""
        return ""

    @abstractmethod
    def step_cost(self, shapes: ModelShapes, rows: int) -> StepCost: ...
