"""One party's training run, from its file to its model folder, for any kind of model."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.crypto.paillier import backend
from parties.crypto.randomness import derive
from parties.data import Table, load
from parties.data.links import write_links
from parties.data.parse.ids import id_terms
from parties.errors import InputError
from parties.files import occupy
from parties.net import Network
from parties.net.view import View
from parties.party import Holder
from parties.workers import Workers, limit_threads, open_workers
from vfl.plan.events import Disclosed, Notice, Progress
from vfl.plan.handshake import differences, flat, shake_hands
from vfl.plan.options import to_json
from vfl.plan.terms import Terms
from vfl.store.checkpoints import Checkpoint, Checkpoints, Settled
from vfl.store.folder import Part, commit_part, holds_model, load_part, stage_part, staged_runs
from vfl.training.dealing import call_dealer, record_view
from vfl.training.family import Family, Fitted, load_family
from vfl.training.meeting import barrier, keep_ledger
from vfl.training.resume import Holdings, Start, agree_start


@dataclass(frozen=True)
class Order:
    """All that one party is given."""

    family: str
    terms: Terms
    party: Holder
    modules: Mapping[str, Any]  # beside the party's own bottom, such as the head
    folder: Path | None = None  # this party's own
    resume: bool = False
    overwrite: bool = False
    record: bool = False


@dataclass(frozen=True)
class Outcome:
    part: Part
    bytes_sent: int
    view: View | None
    kept: dict[str, Any]


class _AlreadyFinishedError(Exception):
    pass


@dataclass
class Session:
    """What a family's `train` works with."""

    net: Network
    order: Order
    workers: Workers
    table: Table
    start: Start
    seconds: dict[str, float]
    kept: dict[str, Any] = field(default_factory=dict)  # handed to this party's caller, never stored
    data_hash: str = ""
    earlier: Checkpoint | Part | None = None  # what this run resumes, or the model that it has finished
    settled: Settled = field(init=False)  # the family fills in what is missing, and checkpoints keep it
    links: pa.Table | None = None  # of fuzzy alignment, at the active party

    def __post_init__(self) -> None:
        if self.earlier:
            self.order = replace(self.order, terms=self.order.terms.linking_as(self.earlier.terms))
        if isinstance(self.earlier, Part):
            self.settled = Settled(self.earlier.preprocessor)
        else:
            self.settled = (self.earlier and self.earlier.settled) or Settled()
        self._columns = {column.name: column.kind for column in self.table.columns if column.reason is None}

    @property
    def resumes_format_1(self) -> bool:
        """Such a checkpoint holds nothing settled, so the rules that it was written under apply."""
        return isinstance(self.earlier, Checkpoint) and self.earlier.settled is None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Names a block's messages, and adds its wall time to the report."""
        began = time.perf_counter()
        with self.net.phase(name):
            yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - began

    def begin(
        self, *data: NDArray[Any], held_out: Sequence[NDArray[Any]] = ()
    ) -> tuple[bytes, Checkpoint | None]:
        """Binds the run to this party's prepared data. Call it once, before training's first message.

        Returns a secret seed, the same for the same data and `random_state`, and any checkpoint to resume.
        `held_out` arrays are bound too, but stay out of the seed: no weight may depend on them.
        """
        digest = derive("data", *map(_bytes_of, data))
        self.data_hash = derive("stored data hash", digest, *map(_bytes_of, held_out)).hex()
        checkpoint, folder = self.earlier, self.order.folder
        if isinstance(checkpoint, Part):
            self._check_unchanged(checkpoint.terms, to_json(self.order.terms), checkpoint.data_hash)
            raise _AlreadyFinishedError
        if folder and checkpoint:
            self._check_unchanged(checkpoint.terms, self._own_terms(), checkpoint.data_hash)
            # A later one is of the attempt that broke. Its shares would not fit a partner's of this attempt.
            Checkpoints.of_party(folder).drop_after(self.start.step)
        return derive("weights", str(self.order.terms.random_state).encode(), digest), checkpoint

    def checkpoint(self, step: int, tensors: dict[str, NDArray[Any]], notes: dict[str, Any]) -> None:
        if self.order.folder:
            checkpoint = Checkpoint(
                self.start.run_id, step, self._own_terms(), self.data_hash, notes, tensors, self.settled
            )
            Checkpoints.of_party(self.order.folder).save(checkpoint)

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.net.notify(Notice(text))

    def _own_terms(self) -> dict[str, Any]:
        """With what the stored preprocessing would otherwise overrule without a word."""
        party = self.order.party
        own: dict[str, Any] = {"defenses": party.defenses, "columns": [*self._columns.items()]}
        own["rare_threshold"] = party.spec.rare_threshold
        return {**to_json(self.order.terms), **to_json(own)}

    def _check_unchanged(self, stored: dict[str, Any], terms: dict[str, Any], data_hash: str) -> None:
        remedy = "or start again with --overwrite in place of --resume."
        before, now = flat(stored), flat(terms)
        now = {key: now[key] for key in now if key in before}  # a later release may know more terms
        if found := differences(now, before, "now", "before"):
            raise InputError(f"Cannot resume {self.order.folder}: {found}. Put the terms back, {remedy}")
        if data_hash != self.data_hash:
            raise InputError(
                f"Cannot resume {self.order.folder}: the common rows of {self.table.source} have changed, "
                f"in any party's IDs or in this party's values. Put the files back, {remedy}"
            )


def train_party(order: Order, net: Network) -> Outcome:
    """A data holder's whole program."""
    family = load_family(order.family)
    with limit_threads(order.party.threads):  # once the family has loaded its libraries
        return _train(family, order, net)


def _train(family: Family, order: Order, net: Network) -> Outcome:
    party, began = order.party, time.perf_counter()
    backend()  # a wrong VFL_BACKEND should not come to light after the training
    family.check(order.terms, net.roster, party, order.modules)
    net.notify(Disclosed(family.disclose(order.terms, net.roster).summary))
    net.notify(Progress("Reading"))
    table = load(party.data, party.spec, order.terms.ids, name=party.name, ids=party.ids, labels=party.labels)
    for note in table.notes:
        net.notify(Notice(note))
    seconds = {"align": time.perf_counter() - began}
    holdings = _holdings(order)
    view = record_view(net) if order.record else None
    with ExitStack() as stack:
        if order.folder:
            stack.enter_context(keep_ledger(net, order.folder, "train"))
            stack.enter_context(occupy(order.folder))
        start = _shake_hands(net, order, holdings, table)
        workers = stack.enter_context(open_workers(party.threads, scheduler=party.scheduler))
        session = Session(net, order, workers, table, start, seconds, earlier=_earlier(order, start))
        del table  # a family may free it once its features are prepared
        try:
            part, is_new = _part(session, family.train(session)), True
        except _AlreadyFinishedError:
            assert isinstance(session.earlier, Part)
            # Checkpoints or staged parts are left if it was stopped while saving.
            part, is_new = session.earlier, bool(holdings.checkpoints or holdings.staged)
            net.notify(Notice(f"The run in {order.folder} has finished already. Nothing was trained again."))
        with net.phase("finish"):
            _save(net, part, order.folder if is_new else None)
        if order.folder:
            write_links(order.folder, session.links)
            Checkpoints.of_party(order.folder).clear()
    return Outcome(part, net.bytes_sent, view, session.kept)


def _save(net: Network, part: Part, folder: Path | None) -> None:
    """The old model goes only once every party holds its new part."""
    if folder is None:
        return barrier(net)
    stage_part(part, folder)
    barrier(net, partial(commit_part, part, folder))


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _earlier(order: Order, start: Start) -> Checkpoint | Part | None:
    if order.folder and start.finished:
        return load_part(order.folder, start.run_id)
    return (
        Checkpoints.of_party(order.folder).load(start.run_id, start.step)
        if order.folder and start.step
        else None
    )


def _holdings(order: Order) -> Holdings:
    if not (order.folder and order.resume):
        _refuse_to_replace(order)
        return Holdings()
    checkpoints, finished = Checkpoints.of_party(order.folder).held(), None
    try:
        finished = load_part(order.folder).run_id if holds_model(order.folder) else None
    except InputError:
        if not checkpoints:  # with them, the damaged model is being replaced
            raise
    return Holdings(tuple(checkpoints), finished, tuple(staged_runs(order.folder)))


def _refuse_to_replace(order: Order) -> None:
    if order.folder and holds_model(order.folder) and not order.overwrite:
        raise InputError(
            f"{order.folder} holds a finished model. Choose another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


def _shake_hands(net: Network, order: Order, holdings: Holdings, table: Table) -> Start:
    ids = id_terms(len(table.id_text), exact=order.terms.matches_ids)
    shake_hands(net, "train", {**order.terms.agreed(), **ids, "resume": order.resume})
    with net.phase("handshake"):
        start = agree_start(net, holdings)
        if not (start.step or start.finished):
            _refuse_to_replace(order)
            if order.resume:
                net.notify(
                    Notice("No checkpoint is held by every party, so training starts from the beginning.")
                )
            elif order.folder and not order.overwrite and Checkpoints.of_party(order.folder).held():
                text = (
                    "holds an unfinished run, which this one replaces. To keep it, stop now and use --resume."
                )
                net.notify(Notice(f"{order.folder} {text}"))
        call_dealer(net, order.terms.level.on_shares and not start.finished)
    return start


def _part(session: Session, fitted: Fitted) -> Part:
    net, party, terms = session.net, session.order.party, session.order.terms
    report = {
        "level": terms.level.name,
        "model": terms.model,
        "backend": backend(),
        "epochs": len(fitted.history),
        "rows": fitted.rows,
        "metrics": fitted.metrics,
        "baseline": fitted.baseline,
        "seconds": session.seconds,
        "bytes_sent": {net.name: net.bytes_sent},
        "rounds": net.rounds,
        **fitted.details,
        "history": fitted.history,
    }
    return Part(
        name=net.name,
        roster=net.roster,
        run_id=session.start.run_id,
        terms=to_json(terms),
        reading=party.spec.to_json(),
        match_columns=list(party.match_columns),
        data_hash=session.data_hash,
        preprocessor=fitted.preprocessor.to_json(),
        target=fitted.target.to_json() if fitted.target else None,
        model=fitted.model,
        report=_without_nan(report),
        disclosure=fitted.disclosure,
        tensors=fitted.tensors,
    )


def _without_nan(value: Any) -> Any:
    """JSON has no NaN; a metric that is undefined becomes null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
