"""FedBCD (Liu et al., arXiv 1912.11187): each party makes several updates for one exchange.

At P0 a party works δ out afresh for each update, so its gradient is exact for the others' last embeddings.
At P1 it extrapolates the δ that it was sent. In sequential order the active party goes first.

Assumes:  parties follow the protocol.
Reveals:  what the level does; in sequential order, each H_k but the last again after its party's updates.
"""

from dataclasses import dataclass

from parties.net import Roster
from vfl.networks.protocols.turns import ActiveTurns, PassiveTurns, ScheduleProtocol
from vfl.networks.role import Batch, Role
from vfl.networks.wrapper import Wrapper
from vfl.plan.batches import Plan
from vfl.plan.disclosure import Fact, active_learns, limits


@dataclass(frozen=True)
class LocalUpdates(ScheduleProtocol):
    steps: int
    sequential: bool

    def active(self, inner: ActiveTurns, plan: Plan) -> Role:
        return Active(inner, self)

    def passive(self, inner: PassiveTurns, plan: Plan) -> Role:
        return Passive(inner, self)

    def disclose(self, roster: Roster) -> list[Fact]:
        twice = roster.passives[:-1] if self.sequential else ()
        return limits(
            f"FedBCD makes {self.steps} local updates for each exchange. They hide nothing of what an "
            "exchange shows."
        ) + active_learns(
            roster,
            *(
                f'Under sequential FedBCD, the embeddings of "{name}" twice for each batch: before and after '
                "its local updates. The difference speaks of its features."
                for name in twice
            ),
        )


class Active(Wrapper[ActiveTurns]):
    def __init__(self, inner: ActiveTurns, schedule: LocalUpdates) -> None:
        super().__init__(inner)
        self.schedule = schedule

    def step(self, batch: Batch) -> float:
        role, losses = self.inner, []
        seen = [role.take(batch, party) for party in role.everyone]
        at_once = range(0) if self.schedule.sequential else role.everyone
        for update in range(self.schedule.steps):
            losses.append(role.answer(batch, seen, [] if update else at_once))
            self.model.step(batch.progress)
        for party in role.everyone[len(at_once) :]:
            role.answer(batch, seen, [party])
            self.model.zero_grad()
            if party != role.everyone[-1]:
                seen[party] = role.take(batch, party)
        return losses[0]


class Passive(Wrapper[PassiveTurns]):
    def __init__(self, inner: PassiveTurns, schedule: LocalUpdates) -> None:
        super().__init__(inner)
        self.schedule = schedule

    def step(self, batch: Batch) -> None:
        role = self.inner
        h = role.embed(batch)
        role.send(batch, h)
        delta = role.listen(batch)
        for update in range(self.schedule.steps):
            role.update(batch, self.model.embed(batch.x) if update else h, delta)
        if self.schedule.sequential and self.net.name != self.net.roster.passives[-1]:
            role.send(batch, role.embed(batch))
