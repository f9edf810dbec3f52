"""When the parties of P0 and P1 exchange, if not once for each update. Importing this needs no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from vfl.compat.levels import registered_schedule
from vfl.plan.options import Option
from vfl.plan.registry import Registry

if TYPE_CHECKING:
    from vfl.networks.protocols.turns import ScheduleProtocol


@dataclass(frozen=True)
class Schedule(Option):
    """An order of exchanges and updates."""

    @property
    def updates_per_step(self) -> int:
        return 1

    @property
    def releases_per_step(self) -> int:
        return 1

    def protocol(self) -> ScheduleProtocol:
        """What runs it. A subclass returns its own."""
        protocol: ScheduleProtocol = registered_schedule(self)
        return protocol


@dataclass(frozen=True)
class FedBCD(Schedule):
    """Several local updates for each exchange.

    Args:
        steps: the updates that each party makes on a batch.
        order: all parties update at once ("parallel"), or each sees the last one's result ("sequential").
    """

    kind = "fedbcd"
    steps: Annotated[int, Field(ge=1, le=1000)] = 5
    order: Literal["parallel", "sequential"] = "parallel"

    @property
    def updates_per_step(self) -> int:
        return self.steps

    @property
    def releases_per_step(self) -> int:
        return 2 if self.order == "sequential" else 1

    def protocol(self) -> ScheduleProtocol:
        from vfl.networks.protocols.fedbcd import LocalUpdates

        return LocalUpdates(self.steps, sequential=self.order == "sequential")


@dataclass(frozen=True)
class Asynchronous(Schedule):
    """A schedule at the pace of the quickest passive party, in which slower ones skip batches.

    Args:
        staleness: the most steps that the active party may get ahead of any other. 0 waits for all.
    """

    kind = "asynchronous"
    staleness: Annotated[int, Field(ge=0, le=1000)] = 8

    def protocol(self) -> ScheduleProtocol:
        from vfl.networks.protocols.asynchronous import OwnPace

        return OwnPace(self.staleness)


SCHEDULES: Registry[Schedule] = Registry(Schedule, "schedule", "vfl.schedules", FedBCD, Asynchronous)
