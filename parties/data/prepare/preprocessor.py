"""From a table's rows to a model's inputs, fitted on training rows and saved with the model."""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NotRequired, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.data.limits import MAX_THREADS
from parties.data.names import quoted
from parties.data.parse.columns import FEW, Column
from parties.data.parse.table import Table, as_rows
from parties.data.prepare import binned
from parties.data.prepare.binned import Binned
from parties.data.prepare.encoders import (
    Block,
    Category,
    Number,
    count_levels,
    fit_block,
    fit_category,
    fit_number,
)
from parties.data.prepare.rarity import MAX_POOLED, TOO_MANY, TOO_RARE, Rarity
from parties.data.read.inputs import ONLY_FOR_MODULES, Inputs
from parties.data.schema import Schema, check_version
from parties.data.vectors import Floats, Rows, allocate
from parties.errors import InputError
from parties.workers import cores

T = TypeVar("T")
R = TypeVar("R")
Encoder = Number | Category | Binned

VERSION = 2
_THREADED_ROWS = 100_000
_CHUNK_ROWS = 20_000  # no power of two, whose strides would collide in the cache
_CHUNK_CELLS = 1 << 21
_LOWER = "lower rare_threshold: 0 keeps whatever two rows share."
_KEYS = {
    None: "preprocess=True",
    "stacked": "preprocess=False and no collate_fn",
    "collated": "preprocess=False and a collate_fn",
}


@dataclass(frozen=True)
class LeftOut:
    name: str
    kind: str
    reason: str


@dataclass(frozen=True)
class Decision:
    """What became of a source column."""

    name: str
    kind: str
    features: slice  # of the encoded features; empty if it was left out
    reason: str | None = None  # why it was left out
    treatment: str | None = None  # or else what is done to it


@dataclass(frozen=True)
class RawColumn:
    name: str
    categorical: bool
    codes: int  # how many; 0 for a number


class StoredPreprocessor(TypedDict):
    version: int
    steps: list[dict[str, object]]  # each has its name in `_STEPS` under "step"
    block: dict[str, object] | None
    styles: dict[str, str]
    unused: NotRequired[list[str]]  # since format 2
    untouched: NotRequired[str]


_STEPS: dict[str, Schema[Any]] = {
    "Number": Schema(Number, "name kind centre spread compress mean scale low high flag_missing"),
    "Category": Schema(Category, "name levels shares pooled kind coded code_size rare"),
    "Binned": binned.STORED,
    "LeftOut": Schema(LeftOut, "name kind reason"),
}
_BLOCK = Schema(Block, "shape scale")


@dataclass(frozen=True)
class Preprocessor:
    """Plain data: a step for each source column, in order, or one block for an array of images."""

    steps: tuple[Encoder | LeftOut, ...] = ()
    block: Block | None = None
    styles: Mapping[str, str] = field(default_factory=dict, compare=False)  # of the training file
    unused: tuple[str, ...] = ()  # columns that the model ignores: they are not read, and give zeros
    untouched: str | None = None  # under preprocess=False, how batches are made: see `_collation`

    @classmethod
    def fit(cls, table: Table, rows: ArrayLike, rarity: Rarity | None = None) -> "Preprocessor":
        """Learns from `rows` alone. Their order does not matter."""
        chosen, rule = np.sort(as_rows(rows)), rarity or Rarity()
        if not len(chosen):
            raise InputError(f"{table.source} has no rows to train on. Check the IDs and the labels.")
        if table.origin.inputs is not None:
            return cls(untouched=_collation(table.origin.inputs))
        if table.array is not None:
            return cls(block=fit_block(table.array, chosen))

        overpooled = {}

        def decide(column: Column, room: int = 0) -> Number | Category | LeftOut:
            step: Number | Category | str
            if column.reason is not None:
                step = column.reason
            elif column.kind == "category":
                step = fit_category(column, counts := count_levels(column, chosen), rule, room)
                overpooled[column.name] = rule.pools_too_much(counts)
            else:
                step = fit_number(column, chosen, rule, keep_shape=table.origin.keeps_shape)
            return LeftOut(column.name, column.kind, step) if isinstance(step, str) else step

        steps = _map(decide, table.columns, len(chosen))
        if count := sum(overpooled.values()):
            # They share what room the others leave, less a feature for each pool.
            room = max(0, rule.room(len(chosen), cls(tuple(steps)).shape[0]) // count - 2)
            pairs = zip(table.columns, steps, strict=True)
            steps = [decide(column, room) if overpooled.get(column.name) else step for column, step in pairs]
        return cls(tuple(steps), None, table.styles)

    @property
    def encoders(self) -> list[Encoder]:
        return [step for step in self.steps if not isinstance(step, LeftOut)]

    @property
    def needed(self) -> list[Encoder]:
        """The encoders whose columns new rows must have."""
        return [encoder for encoder in self.encoders if encoder.name not in self.unused]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's features."""
        return self.block.shape if self.block else () if self.untouched else (len(self.feature_names),)

    @property
    def feature_names(self) -> list[str]:
        if self.block:
            return [f"x{position}" for position in range(math.prod(self.block.shape))]
        return [name for encoder in self.encoders for name in encoder.feature_names]

    @property
    def average(self) -> NDArray[np.float32]:
        """The features of the average training row, from which explanations measure. Zeros for a block."""
        if self.block:
            return np.zeros(self.block.shape, np.float32)
        each = (encoder.average * (encoder.name not in self.unused) for encoder in self.encoders)
        return np.concatenate([np.empty(0), *each]).astype(np.float32)

    def replacing(self, steps: Iterable[Encoder | LeftOut]) -> "Preprocessor":
        """With these steps in place of those of their names."""
        named = {step.name: step for step in steps}
        kept = (step if isinstance(step, LeftOut) else named.get(step.name, step) for step in self.steps)
        return replace(self, steps=tuple(kept))

    @cached_property
    def columns(self) -> list[Decision]:
        if self.block:
            span = slice(0, math.prod(self.block.shape))
            return [Decision("array", "array", span, treatment=f"divided by {self.block.scale:g}")]
        decisions = []
        start = 0
        for step in self.steps:
            if isinstance(step, LeftOut):
                decisions.append(Decision(step.name, step.kind, slice(start, start), step.reason))
            else:
                span = slice(start, start + len(step.feature_names))
                decisions.append(Decision(step.name, step.kind, span, treatment=step.treatment))
                start = span.stop
        return decisions

    @property
    def notes(self) -> list[str]:
        """A warning for each reason for which columns were left out unasked, and for much pooling."""
        names: dict[tuple[str, str], list[str]] = {}
        for step in self.steps:
            if isinstance(step, LeftOut) and step.kind != "dropped":
                remedy = " To use such a column, name it in types." * (step.kind in ("id", "text"))
                remedy += f" To keep it, {_LOWER}" * step.reason.endswith((TOO_MANY, TOO_RARE))
                names.setdefault((step.reason, remedy), []).append(quoted(step.name))
        left_out = [
            f"Left out {', '.join(listed[:10])}{f' and {len(listed) - 10} more' if listed[10:] else ''}: "
            f"{'in each case ' if listed[1:] else ''}{reason}.{remedy}"
            for (reason, remedy), listed in names.items()
        ]
        return left_out + [
            f"In column {quoted(step.name)}, {step.rare:.0%} of the rows have values so rare that they are "
            f"pooled as one. To keep more of them, {_LOWER}"
            for step in self.steps
            if isinstance(step, Category) and step.rare > MAX_POOLED
        ]

    @property
    def raw_columns(self) -> list[RawColumn]:
        if self.block:
            return [RawColumn(name, False, 0) for name in self.feature_names]
        return [
            RawColumn(step.name, True, len(step.shares))
            if isinstance(step, Category)
            else RawColumn(step.name, False, 0)
            for step in self.encoders
        ]

    def transform(self, table: Table, rows: ArrayLike) -> NDArray[np.float32]:
        """The features of `rows`: finite, and at most BOUND in size. One past the table's is the average."""
        chosen = self._rows(table, rows)
        if (is_absent := chosen == len(table)).any():
            filled = self.transform(table, np.where(is_absent, 0, chosen))
            filled[is_absent] = self.average
            return filled
        pairs = self.pairs(table)
        if self.block and table.array is not None:
            return self.block.encode(table.array, chosen)
        spans = {decision.name: decision.features for decision in self.columns if decision.reason is None}
        width = max((span.stop for span in spans.values()), default=0)
        out = allocate(len(chosen) * width, np.float32).reshape(len(chosen), width)
        order = np.argsort(chosen)  # columns are read far quicker in their own order
        step = min(_CHUNK_ROWS, max(_CHUNK_CELLS // max(width, 1), 1000))

        def fill(start: int) -> None:
            # Features are made a column at a time, and turned into rows while they are still in the cache.
            places = order[start : start + step]
            part = chosen[places]
            turned = (np.zeros if self.unused else np.empty)((width, len(part)), np.float32)
            for encoder, column in pairs:
                encoder.encode(column, part, turned[spans[encoder.name]])
            out[places] = turned.T

        _map(fill, range(0, len(chosen), step), len(chosen))
        return out

    def raw(self, table: Table, rows: ArrayLike) -> Floats:
        """For trees: one column each of `raw_columns`, as numbers or category codes, NaN where missing."""
        chosen = self._rows(table, rows)
        if (is_absent := chosen == len(table)).any():
            return np.where(is_absent[:, None], np.nan, self.raw(table, np.where(is_absent, 0, chosen)))
        pairs = self.pairs(table)
        if self.block and table.array is not None:
            flat = table.array[chosen].reshape(len(chosen), math.prod(self.shape))
            return np.nan_to_num(flat.astype(np.float64), nan=np.nan)
        out = np.empty((len(chosen), len(pairs)), order="F")
        for position, (encoder, column) in enumerate(pairs):
            out[:, position] = encoder.raw(column, chosen)
        return out

    def _rows(self, table: Table, rows: ArrayLike) -> Rows:
        if self.untouched:
            raise InputError(f"{table.source}: {ONLY_FOR_MODULES}")
        return as_rows(rows)

    def check_array(self, source: str, shape: tuple[int, ...] | None, *, whole: bool) -> None:
        """Refuses features that differ from training in their rows' `shape`, or in being kept `whole`."""
        expected = self.block.shape if self.block else (len(self.steps),)
        if self.block and shape is None:
            raise InputError(f"{source}: training had an array with rows of shape {expected}. Give the same.")
        if shape is not None and shape != expected:
            raise InputError(
                f"{source} has rows of shape {shape}, and training had {expected}. Give the same."
            )
        if whole != bool(self.block):
            raise InputError(f"{source} is an array of another type than in training. Give the same type.")

    def check_inputs(self, source: str, inputs: Inputs | None) -> None:
        """Refuses rows that would reach the module in another way than in training."""
        if self.untouched != (None if inputs is None else _collation(inputs)):
            raise InputError(f"{source}: training had {_KEYS[self.untouched]}. Give a party with the same.")

    def surprises(self, table: Table) -> list[str]:
        """A warning for each column of new rows that is mostly unlike anything in training."""
        notes = []
        rows = np.arange(min(len(table), _CHUNK_ROWS))
        for encoder, column in self.pairs(table) if len(rows) > FEW else []:
            if encoder.surprise(column, rows) > 0.5:
                notes.append(
                    f"{table.source}: most values in column {quoted(encoder.name)} are missing or unlike "
                    "those in training. Check that it has the same units and codes."
                )
        return notes

    def pairs(self, table: Table) -> list[tuple[Encoder, Column]]:
        """Each needed encoder, with its column of the table."""
        self.check_array(table.source, table.origin.row_shape, whole=table.array is not None)
        columns = {column.name: column for column in table.columns if column.reason is None}
        pairs = []
        for encoder in self.needed:
            column = columns.get(encoder.name)
            if column is None or (column.kind == "category") != (encoder.kind == "category"):
                raise InputError(
                    f"{table.source} has no {encoder.kind} column {quoted(encoder.name)}, which the model "
                    "was trained on. Load the table with the model's preprocessor."
                )
            pairs.append((encoder, column))
        return pairs

    def to_json(self) -> StoredPreprocessor:
        names = {schema.kind: name for name, schema in _STEPS.items()}
        stored: StoredPreprocessor = {
            "version": VERSION,
            "steps": [{"step": (name := names[type(s)]), **_STEPS[name].dump(s)} for s in self.steps],
            "block": _BLOCK.dump(self.block) if self.block else None,
            "styles": dict(self.styles),
            "unused": list(self.unused),
        }
        if self.untouched:
            stored["untouched"] = self.untouched
        return stored

    @classmethod
    def from_json(cls, state: StoredPreprocessor) -> "Preprocessor":
        check_version("preprocessing", state, VERSION)
        try:
            steps = tuple(_STEPS[str(step.pop("step"))].parse(step) for step in map(dict, state["steps"]))
            block = _BLOCK.parse(state["block"]) if state["block"] else None
            unused = tuple(state.get("unused", ()))
            return cls(steps, block, dict(state["styles"]), unused, state.get("untouched"))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"The saved preprocessing is damaged ({error}). Restore it, or train again."
            ) from None


def _collation(inputs: Inputs) -> str:
    return "stacked" if inputs.collate is None else "collated"


def _map(task: Callable[[T], R], items: Iterable[T], rows: int) -> list[R]:
    """On a few threads, if there are rows enough to repay them."""
    if rows < _THREADED_ROWS:
        return list(map(task, items))
    with ThreadPoolExecutor(min(cores(), MAX_THREADS)) as pool:
        return list(pool.map(task, items))
