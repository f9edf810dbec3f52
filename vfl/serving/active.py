"""The active party's side of a service: see `protocol`."""

import time
from collections import OrderedDict
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.data.vectors import strings
from parties.errors import InputError
from parties.net import Network
from vfl.plan.events import Notice
from vfl.runtime import drift
from vfl.runtime.output import with_partners
from vfl.runtime.prediction import Scoring, common_index, open_scoring
from vfl.runtime.snapshot import Snapshot
from vfl.serving.answers import Answer, OwnRows, Request
from vfl.serving.batcher import RequestBatcher, UnavailableError
from vfl.serving.connection import COMMAND, ConnectionState, Ready
from vfl.serving.directory import Directory
from vfl.serving.protocol import KEPT, ORDER, PROBLEMS, RUN, STATES, STATUS, State, Status, Step
from vfl.serving.shelf import Loaded, Shelf
from vfl.serving.window import SIZE, STEP, Window

_TICK_SECONDS = 0.25
_FRESH_SECONDS = 0.5  # for so long, a poll answers for the partners' health and directories

Batcher = RequestBatcher[Request, Answer]
Outcome = Answer | Exception


def active_program(shelf: Shelf, state: ConnectionState, batcher: Batcher, net: Network) -> None:
    """Requests wait, up to their timeout, while the parties renew. Each is scored by one model."""
    following: Loaded | None = shelf.current
    monitor = None
    while loaded := following:
        with open_scoring(loaded.spec, loaded.table, net, COMMAND) as scoring:
            if not (len(scoring.rows) or loaded.live or scoring.hidden):
                net.notify(Notice(f"No ID of {loaded.table.source} is common to all parties."))
            monitor = monitor if monitor and shelf.in_use == loaded.run_id else _Monitor(loaded)
            shelf.in_use = loaded.run_id
            leader = (_HiddenLeader if scoring.hidden else _Leader)(
                net, shelf, loaded, scoring, state, monitor
            )
            batcher.is_open = True
            net.notify(Ready(scoring.size, loaded.run_id))
            if (following := leader.serve(batcher)) is None:
                raise InterruptedError  # the connection has ended, so the parties cannot close it in step


def standalone_program(shelf: Shelf, batcher: Batcher, net: Network) -> None:
    """The program of a party that holds the whole model, as after FedAvg, and so needs no partner."""
    loaded = None
    while not batcher.is_closed:
        if (newest := shelf.loaded.get(shelf.newest, shelf.current)) is not loaded:
            loaded, shelf.in_use, batcher.is_open = newest, newest.run_id, True
            model = replace(newest.spec, fallback=True).local_model()
            net.notify(Ready(len(newest.table), newest.run_id))
        for request, settle in batcher.gather(_TICK_SECONDS):
            try:
                if request.explain:
                    raise InputError("This model has no parties' columns to tell apart. Leave explain out.")
                own = OwnRows(newest, request)
                if (
                    model
                    and own.table is not None
                    and newest.decisions
                    and (known := [k for k, row in enumerate(own.rows) if row >= 0])
                ):
                    own.fill(
                        known, "ok", newest.decisions.calibrated(model(own.table, np.array(own.rows)[known]))
                    )
                settle(own.answer())
            except (InputError, UnavailableError) as error:
                settle(error)


class _Monitor:
    """The latest people's scores and own columns, for one model."""

    def __init__(self, loaded: Loaded) -> None:
        self.window, self.unpolled, self.has_warned = Window(loaded.spec.part), 0, False
        self.scores: OrderedDict[object, list[float]] = OrderedDict()

    def add(self, own: OwnRows, keys: list[int], scores: NDArray[Any]) -> None:
        assert own.table is not None
        self.unpolled += len(keys)
        keys, people = keys[-SIZE:], [own.ids[k] for k in keys[-SIZE:]]
        self.window.add(people, own.table, [own.rows[k] for k in keys])
        for one, row in zip(people, scores[-SIZE:].tolist(), strict=True):
            self.scores[one] = row
            self.scores.move_to_end(one)
        while len(self.scores) > SIZE:
            self.scores.popitem(last=False)


class _Leader:
    def __init__(
        self,
        net: Network,
        shelf: Shelf,
        loaded: Loaded,
        scoring: Scoring,
        state: ConnectionState,
        monitor: _Monitor,
    ) -> None:
        self._net, self._shelf, self._loaded, self._scoring = net, shelf, loaded, scoring
        self._state, self._monitor = state, monitor
        self._common = common_index(loaded.table, scoring.rows)
        self._directories = [Directory(peer, len(scoring.rows)) for peer in net.passives]
        self._is_partial = loaded.spec.terms.is_partial(net.roster)
        self._poll()

    def serve(self, batcher: Batcher) -> Loaded | None:
        """Scores until the parties should renew. Returns what they will score with then."""
        while not batcher.is_closed:
            waiting = batcher.gather(min(_TICK_SECONDS, self._shelf.refresh))
            for explain in {request.explain for request, _ in waiting}:
                alike = [pair for pair in waiting if pair[0].explain == explain]
                for (_, settle), outcome in zip(
                    alike, self._answer([r for r, _ in alike], explain), strict=True
                ):
                    settle(outcome)
            has_news = self._shelf.loaded is not self._shelved
            if has_news or self._age > self._shelf.refresh or self._monitor.unpolled >= 2 * STEP:
                self._poll()
            if following := self._following():
                self._order(Step.RENEW)
                self._net.broadcast(RUN, following.run_id)
                return following
        return None

    @property
    def _age(self) -> float:
        return time.monotonic() - self._polled

    def _order(self, step: Step) -> None:
        self._net.broadcast(ORDER, np.array([step], np.int64))

    def _poll(self) -> None:
        self._order(Step.POLL)
        self._statuses: dict[str, Status] = {}
        for directory in self._directories:
            directory.recv_news()
            self._statuses[directory.peer.peer] = directory.peer.recv(STATUS)
        self._polled, self._shelved, monitor = time.monotonic(), self._shelf.loaded, self._monitor
        found = drift.of_scores(self._loaded.spec.part, np.array(list(monitor.scores.values())))
        found |= {
            (name, ""): status.drift for name, status in self._statuses.items() if status.drift is not None
        }
        found |= {(self._net.name, column): index for column, index in monitor.window.indices.items()}
        texts, self._state.drift, monitor.unpolled = drift.warnings(found), found, 0
        for text in texts * (not monitor.has_warned):
            self._net.notify(Notice(text))
        monitor.has_warned = bool(texts)
        self._state.stale = [name for name, status in self._statuses.items() if status.is_stale]

    def _following(self) -> Loaded | None:
        """The newest model, once every party has it; or else this one, if any party's file has changed."""
        shelved, statuses = self._shelved, self._statuses.values()
        newest = shelved.get(self._shelf.newest)
        if newest and newest.run_id != self._loaded.run_id and all(newest.run_id in s.runs for s in statuses):
            return newest
        same = shelved.get(self._loaded.run_id, self._loaded)
        return same if same is not self._loaded or any(status.has_changed for status in statuses) else None

    def _answer(self, requests: list[Request], explain: bool) -> list[Outcome]:
        outcomes: list[Any] = []
        found: dict[int, tuple[list[int], NDArray[np.int64]]] = {}
        for number, request in enumerate(requests):
            try:
                self._check(request)
                outcomes.append(own := OwnRows(self._loaded, request))
                if (matched := self._match(own))[0]:
                    found[number] = matched
            except (InputError, UnavailableError) as error:
                outcomes[number:] = [error]
        if found:
            self._score(outcomes, found, explain)
        return [each.answer() if isinstance(each, OwnRows) else each for each in outcomes]

    def _check(self, request: Request) -> None:
        if not request.keys:
            if self._age > _FRESH_SECONDS:
                self._poll()
            for name, problem in (
                (name, status.problem) for name, status in self._statuses.items() if status.problem
            ):
                raise UnavailableError(f'Party "{name}" {PROBLEMS[str(problem)]}.')
        if request.explain:
            self._scoring.check_explains()
            for name in (name for name, status in self._statuses.items() if not status.explains):
                raise InputError(
                    f'Party "{name}" does not share reasons, which this level needs. Leave explain out.'
                )

    def _match(self, own: OwnRows) -> tuple[list[int], NDArray[np.int64]]:
        """The keys that can be scored, and their places at each passive party, or -1."""
        known = [k for k, row in enumerate(own.rows) if row >= 0 and own.ids[k] is not None]
        common = np.array(
            [self._common.item(own.stored[k]) if own.stored[k] >= 0 else -1 for k in known], int
        )
        places = np.repeat(common[:, None], len(self._directories), axis=1)
        for column, held in zip(
            places.T, self._scoring.rows.holders(common[common >= 0]).values(), strict=False
        ):
            column[common >= 0] = np.where(held, common[common >= 0], -1)
        if places.min(initial=0) >= 0:
            return known, places
        if self._loaded.spec.terms.matches_ids:
            rows = np.flatnonzero(places.min(axis=1) < 0)
            places[rows] = self._look_up([str(own.ids[known[row]]) for row in rows], places[rows])
        is_held = (places >= 0).all(axis=1)
        # One that was aligned, and did not match then, need not wait for the listing.
        if any(own.stored[k] < 0 or own.request.values is not None for k in np.array(known)[~is_held]):
            for name in (name for name, status in self._statuses.items() if not status.is_listed):
                raise UnavailableError(f'Party "{name}" is still listing its IDs.')
        is_held = (places >= 0).any(axis=1) if self._is_partial else is_held
        return np.array(known)[is_held].tolist(), places[is_held]

    def _look_up(self, ids: list[str], aligned: NDArray[np.int64]) -> NDArray[np.int64]:
        """Fills in the places that `aligned` lacks."""
        pending = {}
        for directory, column in zip(self._directories, aligned.T, strict=True):
            if unknown := directory.unknown(compress(ids, column < 0)):
                directory.peer.send(ORDER, np.array([Step.LOOK_UP, len(unknown)], np.int64))
                pending[directory.peer.peer] = directory.ask(unknown)
        for name in [name for name, finish in pending.items() if not finish()]:
            raise UnavailableError(f'Party "{name}" {PROBLEMS["limit"]}.')

        def places() -> NDArray[np.int64]:
            found = aligned.copy()
            for row, party in np.argwhere(aligned < 0).tolist():
                found[row, party] = self._directories[party].place(ids[row])
            return found

        if (found := places()).min() < 0 and self._age > _FRESH_SECONDS:
            self._poll()
            return places()
        return found

    def _score(
        self, outcomes: list[Any], found: dict[int, tuple[list[int], NDArray[np.int64]]], explain: bool
    ) -> None:
        net, scoring = self._net, self._scoring
        places = np.concatenate([each for _, each in found.values()])
        for peer, column in zip(net.passives, places.T, strict=True):
            peer.send(ORDER, np.concatenate([[Step.EXPLAIN if explain else Step.SCORE], column]))
        x = np.concatenate([self._features(outcomes[number], *each) for number, each in found.items()])
        states = np.array([peer.recv(STATES, len(x)) for peer in net.passives])
        worst = states.max(axis=0)
        holds = states == State.SCORED
        kept = holds.any(axis=0) & (worst < State.LIMIT) if self._is_partial else holds.all(axis=0)
        if net.roster.passives[1:]:
            net.broadcast(KEPT, kept.astype(np.uint8))
        scores, frame = None, None
        if kept.any():
            scores, frame = (
                scoring.explain(net, x[kept]) if explain else (scoring.score_features(x[kept]), None)
            )
        if self._is_partial and kept.any():
            frame = with_partners(frame, dict(zip(net.roster.passives, holds[:, kept], strict=True)))
        more = None if frame is None else frame.astype(object).where(frame.notna(), None).to_dict("records")
        start, ranks = 0, kept.cumsum() - 1
        for number, (keys, _) in found.items():
            span, own = slice(start, start := start + len(keys)), outcomes[number]
            if (state := worst[span].max()) >= State.LIMIT:
                name = net.roster.passives[int(states[:, span].max(axis=1).argmax())]
                problem = PROBLEMS["limit" if state == State.LIMIT else "unreadable"]
                outcomes[number] = UnavailableError(f'Party "{name}" {problem}.')
            elif scores is not None and len(rows := ranks[span][kept[span]]):
                keys = list(compress(keys, kept[span]))
                own.fill(keys, "ok", scores[rows], more and [more[row] for row in rows])
                self._monitor.add(own, keys, scores[rows])

    def _features(self, own: OwnRows, keys: list[int], places: NDArray[np.int64]) -> NDArray[Any]:
        assert own.table is not None
        if own.table is self._loaded.table and places.max() < len(self._scoring.rows):
            return np.asarray(self._scoring.x[places.max(axis=1)])
        return self._scoring.features(own.table, np.array([own.rows[k] for k in keys]))


class _HiddenLeader(_Leader):
    """Under reveal = "count". Every ID is asked about, held or not, so an order is only their number."""

    def _match(self, own: OwnRows) -> tuple[list[int], NDArray[np.int64]]:
        known = [k for k, row in enumerate(own.rows) if row >= 0 and own.ids[k] is not None]
        return known, np.array([own.rows[k] for k in known], np.int64)

    def _score(
        self, outcomes: list[Any], found: dict[int, tuple[list[int], NDArray[np.int64]]], explain: bool
    ) -> None:
        scoring, (peer,) = self._scoring, self._net.passives
        assert isinstance(scoring.hidden, Snapshot) and scoring.decisions is not None
        ids = [outcomes[number].ids[k] for number, (keys, _) in found.items() for k in keys]
        peer.send(ORDER, np.array([Step.ASK, len(ids)], np.int64))
        x = np.concatenate([scoring.features(outcomes[n].table, rows) for n, (_, rows) in found.items()])
        if (state := peer.recv(STATES, 1)[0]) != State.SCORED:
            problem = PROBLEMS["limit" if state == State.LIMIT else "unreadable"]
            for number in found:
                outcomes[number] = UnavailableError(f'Party "{peer.peer}" {problem}.')
            return
        is_held, scores = scoring.hidden.score(strings(ids), x)
        start, ranks, scores = 0, is_held.cumsum() - 1, scoring.decisions.calibrated(scores)
        for number, (keys, _) in found.items():
            span = slice(start, start := start + len(keys))
            self._monitor.unpolled += int(np.sum(~is_held[span]))  # or the polls would count the hits
            if keys := list(compress(keys, is_held[span])):
                outcomes[number].fill(keys, "ok", own := scores[ranks[span][is_held[span]]])
                self._monitor.add(outcomes[number], keys, own)
