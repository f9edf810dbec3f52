"""A passive party's side of a service: see `protocol`."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from parties.data.vectors import nullify, to_arrow
from parties.errors import InputError, PeerError
from parties.net import AtMost, Network
from vfl.plan.events import Notice
from vfl.runtime import drift
from vfl.runtime.prediction import Scoring, open_scoring
from vfl.runtime.quota import Quota
from vfl.runtime.rowset import Indices
from vfl.runtime.snapshot import Publisher
from vfl.serving.connection import COMMAND, Ready
from vfl.serving.directory import Listing
from vfl.serving.protocol import KEPT, MAX_PLACES, ORDER, RUN, STATES, STATUS, Problem, State, Status, Step
from vfl.serving.shelf import Loaded, Shelf, Watch
from vfl.serving.window import Window


def process_program(watch: Watch, again: bool, net: Network) -> NoReturn:
    """For a party in a process of its own. `again` says that the service has been ready, and must go on."""
    try:
        shelf = Shelf(watch, lambda text: net.notify(Notice(text)), afresh=again)
    except InputError as error:
        if not again:
            raise
        raise PeerError(net.name, "input", str(error)) from None
    with shelf:
        passive_program(shelf, net)


def passive_program(given: Shelf, net: Network) -> NoReturn:
    offered, window = dict(given.loaded), None
    while True:
        first, *others = (each.spec for each in offered.values())
        spec, tables = (
            replace(first, others=tuple(others)),
            {run: each.table for run, each in offered.items()},
        )
        with open_scoring(spec, lambda agreed, own=tables: own[agreed.part.run_id], net, COMMAND) as scoring:  # type: ignore[misc]
            loaded = offered[scoring.spec.part.run_id]
            window = window if window and given.in_use == loaded.run_id else Window(loaded.spec.part)
            given.in_use = loaded.run_id
            net.notify(Ready(scoring.size, loaded.run_id))
            following = _Partner(net, given, loaded, scoring, window).serve()
        offered = {following.run_id: following}


class _Partner:
    def __init__(self, net: Network, shelf: Shelf, loaded: Loaded, scoring: Scoring, window: Window) -> None:
        self._net, self._shelf, self._loaded = net, shelf, loaded
        self._scoring, self._window = scoring, window
        self._is_partial = loaded.spec.terms.is_partial(net.roster)
        places = scoring.rows.places()
        common = loaded.table.ids.take(nullify(to_arrow(places), places == len(loaded.table)))
        self._listing = Listing(shelf.tags, common.to_pylist())
        limits, folder = loaded.spec.party.limits, loaded.spec.folder
        self._scores, self._look_ups = Quota(limits, folder), Quota(limits, folder, "look-ups")
        self._offered, self._said = shelf.loaded, set[str]()

    def serve(self) -> Loaded:
        """Follows orders until the parties renew. Returns what they will score with then."""
        peer, hidden = self._net.active, self._scoring.hidden
        while True:
            order = peer.recv(ORDER, AtMost(1 + MAX_PLACES))
            step, numbers = order[0] if len(order) else None, order[1:]
            is_count = len(numbers) == 1 and 0 < numbers[0] <= MAX_PLACES
            if step == Step.ASK and is_count and isinstance(hidden, Publisher):
                problem = self._take(self._scores, int(numbers[0]))
                peer.send(STATES, np.array([_STATES[problem]], np.uint8))
                hidden.answer(0 if problem else int(numbers[0]))
            elif step in (Step.SCORE, Step.EXPLAIN):
                if not len(numbers) or not all(map(self._is_place, numbers.tolist())):
                    raise peer.broke_protocol("it asked for a row that is not among the common ones")
                self._score(numbers, step == Step.EXPLAIN)
            elif step == Step.LOOK_UP and is_count and not hidden:
                self._listing.evaluate(
                    peer, int(numbers[0]), self._take(self._look_ups, int(numbers[0])) is None
                )
            elif step == Step.POLL:
                self._report()
            elif step == Step.RENEW and (run := peer.recv(RUN)) in self._offered:
                return self._shelf.loaded.get(run) or self._offered[run]
            else:
                raise peer.broke_protocol("it gave an order that this party does not know")

    def _is_place(self, number: int) -> bool:
        ids = self._listing.ids
        return self._is_partial if number == -1 else 0 <= number < len(ids) and ids[number] is not None

    def _score(self, places: Indices, explain: bool) -> None:
        net, scoring, is_named = self._net, self._scoring, places >= 0
        x = np.zeros((len(places), *scoring.x.shape[1:]), scoring.x.dtype)
        states, named = np.full(len(places), State.GONE, np.uint8), x[is_named]
        if len(named) and (problem := self._take(self._scores, len(named))):
            states[is_named] = _STATES[problem]
        elif len(named):
            states[is_named] = self._states(named, places[is_named])
            x[is_named] = named
        net.active.send(STATES, states)
        kept = states == State.SCORED
        if self._is_partial:
            x[~kept] = scoring.features(self._loaded.table, np.array([len(self._loaded.table)]))
            kept = states < State.LIMIT
        if net.roster.passives[1:]:
            kept &= net.active.recv(KEPT, len(places)) > 0
        if kept.any() and explain:
            scoring.explain(net, x[kept])
        elif kept.any():
            scoring.score_features(x[kept])

    def _states(self, x: NDArray[Any], places: Indices) -> NDArray[np.uint8]:
        """A row that cannot be read is found by halving, so that it fails no other client's request."""
        try:
            return np.where(self._fill(x, places), State.SCORED, State.GONE).astype(np.uint8)
        except InputError as error:
            self._unreadable(error)
            if len(places) == 1 or self._check_rows():
                return np.full(len(places), State.UNREADABLE, np.uint8)
        half = len(places) // 2
        return np.concatenate([self._states(x[:half], places[:half]), self._states(x[half:], places[half:])])

    def _fill(self, x: NDArray[Any], places: Indices) -> NDArray[np.bool_]:
        """Puts in the features of the rows that this party holds now, and says which those are."""
        loaded, scoring = self._loaded, self._scoring
        people = [self._listing.ids[place] for place in places.tolist()]
        if loaded.live is None and places.max() < len(scoring.rows):
            x[:] = scoring.x[places]
            self._window.add(people, loaded.table, scoring.rows.places(places).tolist())
            return np.ones(len(places), bool)
        table, found = (
            loaded.live.read(people) if loaded.live else (loaded.table, loaded.index.rows_of(people))
        )
        rows = np.array(found)
        if table is not None and (is_held := rows >= 0).any():
            x[is_held] = scoring.features(table, rows[is_held])
            self._window.add(np.array(people, object)[is_held], table, rows[is_held].tolist())
        return rows >= 0

    def _report(self) -> None:
        loaded, live = self._loaded, self._loaded.live
        self._offered = {loaded.run_id: loaded} | self._shelf.loaded
        self._listing.send_news(self._net.active, live.stored if live else loaded, lambda: loaded.ids)
        problem, explains = self._take(self._scores, 1, count=False) or self._check_rows(), True
        try:
            self._scoring.check_explains()
        except InputError:
            explains = False
        indices = self._window.indices
        for text in drift.warnings({(self._net.name, column): index for column, index in indices.items()}):
            self._say("drift", text)
        has_changed = self._offered[loaded.run_id] is not loaded
        figure = drift.coarse(indices, loaded.spec.party.spec.share)
        runs, is_listed = list(self._offered), self._listing.is_complete
        status = Status(runs, has_changed, is_listed, self._shelf.is_stale, explains, problem, figure)
        self._net.active.send(STATUS, status)

    def _check_rows(self) -> Problem | None:
        try:
            if self._loaded.live:
                self._loaded.live.check()
        except InputError as error:
            return self._unreadable(error)
        return None

    def _take(self, quota: Quota, rows: int, count: bool = True) -> Problem | None:
        try:
            if quota.take(rows, count=count):
                return None
        except InputError as error:
            return self._unreadable(error)
        self._say("limit", "max_scores is reached, so requests are turned down until the period moves on.")
        return "limit"

    def _unreadable(self, error: InputError) -> Problem:
        # Its text may quote an ID, which no log gets.
        self._say("unreadable", str(error) if str(error).startswith(_DOWN) else _UNFIT)
        return "unreadable"

    def _say(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._net.notify(Notice(text))


_STATES = {None: State.SCORED, "limit": State.LIMIT, "unreadable": State.UNREADABLE}
_DOWN = ("Cannot read", "max_scores")  # how the errors begin that are about no row
_UNFIT = "Rows that were asked for cannot be read, as where an ID is repeated. vfl predict names the cause."
