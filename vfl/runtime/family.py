"""What a kind of model supplies, so that every command works for it."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from parties.data import Table, TableSpec
from parties.net import Network, Roster
from parties.party import Holder
from parties.workers import Workers
from vfl.objectives.losses import Scores
from vfl.plan.disclosure import Disclosure
from vfl.plan.terms import Modules
from vfl.runtime.rowset import Indices, RowSet
from vfl.runtime.session import Fitted, TrainingSession
from vfl.runtime.sharing import Explanation
from vfl.store.folders import PartyModel

LocalModel = Callable[[Table, Indices], Scores]  # scores some rows of one party's table, with no partner


class Family(Protocol):
    """A kind of model: a module or an object with these functions. `terms` is its own subclass of Terms."""

    def check(self, terms: Any, roster: Roster, party: Holder, modules: Modules) -> None:
        """Refuses, before any message, what this party asks and the terms cannot give."""

    def disclose(self, terms: Any, roster: Roster) -> Disclosure: ...

    def train(self, session: TrainingSession) -> Fitted: ...

    def local_model(self, part: PartyModel) -> LocalModel | None:
        """The model of this party's own columns, if its part has one."""


class Scorer(Protocol):
    """One party's side of prediction. Every holder calls `score` for the same rows at the same time."""

    def prepare(self, table: Table, rows: RowSet, /) -> NDArray[Any]:
        """This party's inputs for all common rows."""

    def score(self, x: NDArray[Any], /) -> Scores | None:
        """Scores at the active party, and None elsewhere."""

    def close(self) -> None: ...


@runtime_checkable
class Explains(Protocol):
    """What a scorer adds if it can say why a row scores as it does."""

    def check_explains(self, spec: TableSpec, /) -> None:
        """Refuses, before any message, what the level or this party's `share` does not allow."""

    def explain(self, x: NDArray[Any], spec: TableSpec, /) -> Explanation | None:
        """In place of `score`. `spec` has this party's `share` and `reasons`."""


@runtime_checkable
class ScoresJointly(Protocol):
    """What a family adds if its parties score rows together, as all vertical models do."""

    def scorer(
        self, net: Network, workers: Workers, terms: Any, part: PartyModel, modules: Modules
    ) -> Scorer: ...
