"""What a family is given for one party's training, and what it hands back."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.crypto.randomness import derive
from parties.data import Preprocessor, Table, Target
from parties.errors import InputError
from parties.net import Network
from parties.party import Holder
from parties.workers import Workers
from vfl.compat.members import ReleasedSession
from vfl.objectives.losses import Floats, Labels, Scores
from vfl.objectives.metrics import Metrics
from vfl.plan.disclosure import Disclosure, Fact
from vfl.plan.events import Notice
from vfl.plan.handshake import differences, flat
from vfl.plan.options import to_json
from vfl.plan.terms import Modules, Terms
from vfl.runtime.division import Division
from vfl.runtime.resume import Start
from vfl.statistics.reference import Reference
from vfl.store.checkpoints import Checkpoint, Checkpoints, Settled
from vfl.store.folders import PartyModel


@dataclass(frozen=True)
class TrainSpec:
    """What one party needs to train."""

    terms: Terms
    party: Holder
    modules: Modules  # beside the party's own bottom
    folder: Path | None = None  # this party's own
    resume: bool = False
    overwrite: bool = False
    record: bool = False
    classes: tuple[type, ...] = ()  # of options that are named by kind, so that a party's process has them
    init: PartyModel | None = None  # this party's part of the model to start from
    candidates: tuple[Terms, ...] = ()  # of a search, whose best takes the place of `terms`
    is_trial: bool = False  # the run is only measured, and its model is thrown away
    has_callbacks: bool = False  # which see each step, and may stop the run
    split: int = 0  # of the validation rows: see `divide`. All parties need the same.


@dataclass(frozen=True)
class Fitted:
    """What training leaves with one party. Only a label holder has a target, metrics and losses."""

    preprocessor: Preprocessor
    target: Target | None
    model: dict[str, object]  # whatever the family needs beside its tensors
    tensors: dict[str, NDArray[Any]]
    disclosure: Disclosure
    rows: dict[str, int]
    history: list[Metrics]
    metrics: Metrics = field(default_factory=dict)
    baseline: Metrics = field(default_factory=dict)
    details: dict[str, object] = field(default_factory=dict)  # further keys of the report
    validation: tuple[Scores, Labels, Floats | None] | None = None  # the kept model's scores, labels, weights
    batches: tuple[int, ...] = ()  # their edges in the training rows, if folds must keep them whole


class AlreadyFinishedError(Exception):
    """The run that was to be resumed has its model."""


@dataclass
class TrainingSession(ReleasedSession):
    """One party's links, table and checkpoints while it trains."""

    net: Network
    spec: TrainSpec
    workers: Workers
    table: Table
    start: Start
    seconds: dict[str, float]
    kept: dict[str, Any] = field(default_factory=dict)  # handed to this party's caller, never stored
    data_hash: str = ""
    earlier: Checkpoint | PartyModel | None = None  # what this run resumes, or the model that it has finished
    settled: Settled = field(init=False)  # the family fills in what is missing, and checkpoints keep it
    links: pa.Table | None = None  # of fuzzy alignment, at the active party
    trials: list[dict[str, Any]] = field(default_factory=list)  # what each of its trials has kept
    division: Division | None = None  # once the rows are aligned
    facts: list[Fact] = field(default_factory=list)  # what the run discloses beyond what its terms say
    details: dict[str, object] = field(default_factory=dict)  # further keys of the report
    lasting: dict[str, NDArray[Any]] = field(default_factory=dict)  # tensors that go into every checkpoint
    reference: Reference = field(default_factory=list)  # the columns' distributions in training
    last_epoch: int | None = None  # if a callback has stopped the run; its baseline and folds end there too

    def __post_init__(self) -> None:
        if self.earlier:
            self.spec = replace(self.spec, terms=self.spec.terms.linking_as(self.earlier.terms))
        if isinstance(self.earlier, PartyModel):
            self.settled = Settled(self.earlier.preprocessor)
        else:
            start = self.spec.init.preprocessor if self.spec.init else None
            self.settled = (self.earlier and self.earlier.settled) or Settled(start)
        self._columns = {column.name: column.kind for column in self.table.columns if column.reason is None}

    @property
    def resumed(self) -> Checkpoint | None:
        return self.earlier if isinstance(self.earlier, Checkpoint) else None

    @property
    def resumes_format_1(self) -> bool:
        """Such a checkpoint holds nothing settled, so the rules that it was written under apply."""
        return self.resumed is not None and self.resumed.settled is None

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
        checkpoint, folder = self.earlier, self.spec.folder
        if isinstance(checkpoint, PartyModel):
            self._check_unchanged(checkpoint.terms, to_json(self.spec.terms), checkpoint.data_hash)
            raise AlreadyFinishedError
        if folder and checkpoint:
            self._check_unchanged(checkpoint.terms, self._own_terms(), checkpoint.data_hash)
            # A later one is of the attempt that broke. Its shares would not fit a partner's of this attempt.
            Checkpoints.of_party(folder).drop_after(self.start.step)
        return derive("weights", str(self.spec.terms.random_state).encode(), digest), checkpoint

    def checkpoint(self, step: int, tensors: dict[str, NDArray[Any]], notes: dict[str, Any]) -> None:
        if self.spec.folder:
            checkpoint = Checkpoint(
                self.start.run_id,
                step,
                self._own_terms(),
                self.data_hash,
                notes,
                tensors | self.lasting,
                self.settled,
            )
            Checkpoints.of_party(self.spec.folder).save(checkpoint)

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.net.notify(Notice(text))

    def _own_terms(self) -> dict[str, object]:
        """With what the stored preprocessing would otherwise overrule without a word."""
        party = self.spec.party
        own: dict[str, object] = {"defenses": party.defenses, "columns": [*self._columns.items()]}
        own["rare_threshold"] = party.spec.rare_threshold
        own |= {
            "monotone": sorted(party.spec.monotone.items()),
            "init": self.spec.init and self.spec.init.run_id,
        }
        return {**to_json(self.spec.terms), **to_json(own)}

    def _check_unchanged(self, stored: dict[str, object], terms: dict[str, object], data_hash: str) -> None:
        remedy = "or start again with --overwrite in place of --resume."
        before, now = flat({"loss": None} | stored), flat(terms)
        now = {key: now[key] for key in now if key in before}  # a later release may know more terms
        if found := differences(now, before, "now", "before"):
            raise InputError(f"Cannot resume {self.spec.folder}: {found}. Put the terms back, {remedy}")
        if data_hash != self.data_hash:
            raise InputError(
                f"Cannot resume {self.spec.folder}: the common rows of {self.table.source} have changed, "
                f"in any party's IDs or in this party's values. Put the files back, {remedy}"
            )


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
