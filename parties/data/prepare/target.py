"""What is predicted: the task, the classes in the user's spelling, a regression's scale, and the loss."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parties.data.limits import MAX_CLASSES
from parties.data.names import counted, fold, quoted
from parties.data.parse.columns import FEW
from parties.data.parse.labels import Label, Labels
from parties.data.parse.numbers import BOOLEANS
from parties.data.parse.table import Table, as_rows
from parties.data.prepare import outcomes
from parties.data.schema import check_version
from parties.data.vectors import Flags, Floats, Rows
from parties.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

VERSION = 2  # 1 has one label and the usual loss, and is still written for those
TASKS = ("binary", "multiclass", "classification", "regression")
_ROWS_A_CODE = 3  # on average: values that repeat less are amounts
_DOTTED = re.compile(r"\d+[.,]\d+")
_FARTHEST_TIME = 2**14  # times their range; float32 then still tells a thousand of them apart
_LARGEST = 1e150  # so that squares stay finite


class StoredTarget(TypedDict):
    version: int
    task: str
    reason: str
    classes: list[Label]
    mean: float
    scale: float
    keys: list[str]
    loss: NotRequired[dict[str, Any]]
    names: NotRequired[list[str]]
    unit: NotRequired[float | None]
    exposure: NotRequired[str | None]


@dataclass(frozen=True)
class Target:
    """The label's task, and its classes or scale. Above P0 it goes into no message."""

    task: str  # binary | multiclass | regression | multilabel | survival
    reason: str = ""  # the rule that decided the task
    classes: tuple[Label, ...] = ()  # of two, the second is the positive one
    mean: float = 0.0
    scale: float = 1.0
    keys: tuple[str, ...] = ()  # what each class's spellings share, where that cannot be told from `classes`
    loss: dict[str, Any] = field(
        default_factory=dict, hash=False
    )  # its kind and options, unless it is the usual
    names: tuple[str, ...] = ()  # of several labels, which each are yes or no
    unit: float | None = None  # of a rate: what labels are divided by. `scale` is then the overall rate.
    exposure: str | None = None  # the column that a rate is multiplied by

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: ArrayLike,
        task: str | None = None,
        form: str | None = None,
        loss: Mapping[str, Any] | None = None,
    ) -> "Target":
        """Rows with no label are passed over. A numeric label with over FEW values means regression.

        Args:
            form: how the `loss` reads a number: as a "rate", a "survival" time, or with a "robust" scale.
        """
        if task not in (None, "auto", *TASKS):
            raise InputError(f"task cannot be {quoted(task)}. {suggest(str(task), TASKS)}")
        labels = _labels(table)
        assert table.labelled is not None
        rows = as_rows(rows)[table.labelled[as_rows(rows)]]
        if not len(codes := labels.cells.codes[rows]):
            raise InputError(f"{table.source}: no aligned row has a label in {quoted(labels.name)}. Fill it.")
        if table.has_many_labels:
            return cls._many_labels(table, rows, task)
        present = np.bincount(codes, minlength=len(labels.numbers)) > 0
        words = present & np.isnan(labels.numbers)
        numbers = len(np.unique(labels.numbers[present & ~words]))
        reason = f'task = "{task}"'
        if form and loss:
            task, reason = "regression", f'loss = "{loss["kind"]}"'
        elif task in (None, "auto"):
            task = "regression" if numbers > max(FEW, words.sum()) else "classification"
            rule = f"over {FEW} mean regression" if numbers > FEW else f"up to {FEW} mean classes"
            reason = f"{quoted(labels.name)} has {counted(numbers, 'distinct number')}, and {rule}"
            if task == "classification" and words.any():
                reason = f"{quoted(labels.name)} is not numeric"
        if task != "regression":
            return cls._classification(table, labels, present, task, reason)
        _refuse(table, labels, present & ~(np.abs(labels.numbers) < _LARGEST), _NOT_A_NUMBER)
        values = np.sort(labels.numbers[codes])
        if values[0] == values[-1]:
            raise InputError(
                f"{table.source}: every label is {values[0]:g}. Training needs labels that differ."
            )
        if form == "robust":  # outliers would set the mean and the deviation
            low, middle, high = np.quantile(values, (0.25, 0.5, 0.75)).tolist()
            spread = (high - low) / 1.349 or float(np.mean(abs(values - middle)))
            return cls(task, reason, (), middle, spread)
        if form == "survival":
            if not outcomes.events(table, rows).any():
                raise InputError(f"{table.source}: no aligned row has the event. Check event_column.")
            if values[-1] > _FARTHEST_TIME * (values[-1] - values[0]):
                raise InputError(
                    f"{table.source}: the times in {quoted(labels.name)} lie so close together, for their "
                    "size, that rounding would tie them. Count each from the start of its observation."
                )
            return cls(form, reason)
        if form == "rate" and loss:
            amounts = outcomes.amounts(table, labels, rows, loss["kind"])
            rate = float(amounts.sum() / outcomes.exposures(table, rows).sum())
            # Small counts keep their own likelihood. Anything else is brought to a mean of 1.
            unit = max(float(values.mean()), float((values == np.floor(values)).all()))
            return cls(task, reason, scale=rate, loss=dict(loss), unit=unit)
        return cls(task, reason, (), float(values.mean()), float(values.std()) or 1.0)

    @classmethod
    def _many_labels(cls, table: Table, rows: Rows, task: str | None) -> "Target":
        if task not in (None, "auto", "classification"):
            raise InputError(f'Several labels are each yes or no, so task cannot be "{task}". Remove it.')
        if len(names := tuple(each.name for each in table.label_columns)) > MAX_CLASSES:
            raise InputError(
                f"There are {len(names):,} labels, and the limit is {MAX_CLASSES:,}. List fewer."
            )
        for name, column in zip(names, outcomes.flags(table, rows, names).T, strict=True):
            if column.min() == column.max():
                raise InputError(
                    f"{table.source}: the label {quoted(name)} is the same on all aligned rows. Move it from "
                    "label_column to drop."
                )
        return cls("multilabel", f"there is a list of {counted(len(names), 'label')}", names=names)

    @classmethod
    def _classification(
        cls, table: Table, labels: Labels, present: Flags, task: str | None, reason: str
    ) -> "Target":
        where = f"{table.source}: column {quoted(labels.name)}"
        if present.sum() > MAX_CLASSES:
            raise InputError(
                f"{where} has {present.sum():,} classes, and the limit is {MAX_CLASSES:,}. "
                'Check label_column, merge classes, or set task = "regression".'
            )
        cells = np.flatnonzero(present).tolist()
        spellings: dict[str, str] = {}
        apart = {cell for twins in _twins(labels, cells) for cell in twins}
        for cell in sorted(cells, key=lambda c: (-labels.cells.counts[c], labels.cells.distinct[c].as_py())):
            key = (_code if cell in apart else _key)(labels, cell)
            spellings.setdefault(key, labels.cells.distinct[cell].as_py())
        keys = tuple(sorted(spellings, key=_rank))
        if len(keys) == 1:
            raise InputError(
                f"{where} has a single class, {quoted(spellings[keys[0]])}, on the aligned rows. "
                "Training needs at least two: check label_column, and which rows match."
            )
        if task == "binary" and len(keys) > 2:
            shown = ", ".join(quoted(spellings[key]) for key in keys[:5])
            raise InputError(f'{where} has {len(keys)} classes ({shown}), but task = "binary". Change one.')
        words = [spellings[key] for key in keys]
        classes = tuple(words if labels.stored_as_text else _typed(words))
        return cls(
            "binary" if len(keys) == 2 and task != "multiclass" else "multiclass", reason, classes, keys=keys
        )

    def doubts(self, table: Table, rows: ArrayLike, task: str | None) -> list[str]:
        """Warnings of labels on these rows that could be meant otherwise. `task` is what the user set."""
        if self.names or self.loss.get("kind") not in (None, "focal", "function"):  # which say what is meant
            return []
        labels = _labels(table)
        codes = labels.cells.codes[as_rows(rows)]
        counts = np.bincount(codes[codes >= 0])
        cells, chosen = np.flatnonzero(counts), task in (None, "auto")
        where = f"{table.source}: the label {quoted(labels.name)}"
        is_regression = self.task == "regression"
        if len(cells) > MAX_CLASSES or (is_regression and not chosen):
            return []
        if twins := _twins(labels, cells.tolist()):
            shown = " and ".join(sorted({quoted(_code(labels, cell)) for cell in twins[0]})[:2])
            if is_regression:
                remedy = 'If they are codes, set task = "classification".'
                return [f"{where} has {shown}, read as one amount. {remedy}"]
            remedy = 'If they are one class, spell them alike; if amounts, set task = "regression".'
            return [f"{where} has {shown}, which stay separate classes. {remedy}"] if chosen else []
        if not chosen:
            return []
        if not is_regression:
            whole = len(self.keys) > 2 and all(re.fullmatch(r"0|-?[1-9]\d*", key) for key in self.keys)
            if (
                not whole
                or table.origin.declared_kind(table.origin.header.find(labels.name, "")) == "category"
            ):
                return []
            return [
                f"{where} holds {len(self.keys)} different whole numbers, which are taken as classes. If "
                'they are counts or amounts, set task = "regression", or for counts loss = "poisson"; '
                'task = "classification" confirms classes.'
            ]
        numbers = labels.numbers[cells]
        if (numbers != np.floor(numbers)).any() or counts.sum() < _ROWS_A_CODE * len(cells):
            return []
        return [
            f"{where} holds {len(np.unique(numbers))} different whole numbers, which are taken as amounts. "
            'If they are codes of classes, set task = "classification"; "regression" confirms amounts.'
        ]

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else len(self.names) or 1

    @property
    def is_rate(self) -> bool:
        return self.unit is not None

    @property
    def linear_units(self) -> tuple[float, float]:
        """The origin and slope that turn an output into a logit, a value, or the logarithm of a rate."""
        return (math.log(self.scale), 1.0) if self.is_rate else (self.mean, self.scale)

    @property
    def probabilities(self) -> list[str]:
        """The names of their columns, which a number has none of."""
        return [f"p_{name}" for name in self.classes or self.names]

    def encode(self, table: Table, rows: ArrayLike) -> NDArray[Any]:
        """Class indices as int64, or standardised values as float32. Every row must have a label.

        Several labels have a column each. A rate has its label and what the overall rate would give, both in
        `unit`s; a survival time has the time and its event.
        """
        labels, chosen = _labels(table), as_rows(rows)
        codes = labels.cells.codes[chosen]
        assert table.labelled is not None
        if not (known := table.labelled[chosen]).all():
            row = table.origin.row_number(chosen[known.argmin()])
            raise InputError(f"{table.source}: row {row} has no label. Fill it, or leave the row out.")
        if self.names:
            return outcomes.flags(table, chosen, self.names).astype(np.float32)
        if table.more_labels:
            raise InputError(
                f"{table.source} has several labels, and the model has one. Name it as label_column."
            )
        if self.task == "survival":
            pair = outcomes.amounts(table, labels, chosen, "cox"), outcomes.events(table, chosen)
            return np.column_stack(pair).astype(np.float32)
        if self.unit is not None:
            is_gamma = self.loss.get("power") == 2
            values = outcomes.amounts(table, labels, chosen, self.loss["kind"], positive=is_gamma)
            pair = values, self.scale * outcomes.exposures(table, chosen)
            return (np.column_stack(pair) / self.unit).astype(np.float32)
        present = np.bincount(codes, minlength=len(labels.numbers)) > 0
        if self.task == "regression":
            _refuse(table, labels, present & ~(np.abs(labels.numbers) < _LARGEST), _NOT_A_NUMBER)
            return ((labels.numbers[codes] - self.mean) / self.scale).astype(np.float32)
        lookup = np.full(len(present), -1)
        indices = self._indices()
        lookup[present] = [
            indices.get(_code(labels, cell), indices.get(_key(labels, cell), -1))
            for cell in np.flatnonzero(present).tolist()
        ]
        _refuse(
            table, labels, present & (lookup < 0), "is not a class of the model. Correct it, or train again"
        )
        return lookup[codes].astype(np.int64)

    def decode(self, scores: ArrayLike) -> "pd.DataFrame":
        """`prediction` and each `p_<class>`, from rows of probabilities or of one standardised value."""
        import pandas as pd

        values = np.asarray(scores, np.float64)
        if not self.probabilities:
            return pd.DataFrame({"prediction": values.reshape(-1) * self.scale + self.mean})
        frame = pd.DataFrame(values, columns=self.probabilities)
        chosen = (
            self.listed(values >= 0.5) if self.names else pd.Index(self.classes).take(values.argmax(axis=1))
        )
        frame.insert(0, "prediction", chosen)
        return frame

    def listed(self, chosen: Flags) -> list[str]:
        """For each row, the names of the labels that are chosen."""
        return ["|".join(compress(self.names, row)) for row in chosen.tolist()]

    def weights(self, class_weight: Any, encoded: Rows) -> Floats | None:
        """One weight a class, from None (which gives None), "balanced" or a mapping from classes."""
        if class_weight is None:
            return None
        if self.names or (self.loss and not self.classes):
            raise InputError("class_weight needs one label of classes. Remove it, or use a weight_column.")
        if self.task == "regression":
            raise InputError('class_weight needs classes. Remove it, or set task = "classification".')
        if isinstance(class_weight, str) and class_weight.strip().lower() == "balanced":
            counts = np.bincount(encoded, minlength=len(self.classes))
            return np.asarray(len(encoded) / (np.count_nonzero(counts) * np.maximum(counts, 1)), np.float64)
        if not isinstance(class_weight, Mapping):
            raise InputError(
                f'class_weight is {quoted(class_weight)}. Give "balanced", or a weight by class.'
            )
        weights = np.ones(len(self.classes))
        indices = {fold(str(name)): index for index, name in enumerate(self.classes)}
        for name, weight in class_weight.items():
            index = indices.get(fold(str(name)), self._indices().get(_word_key(str(name))))
            if index is None:
                hint = suggest(str(name), map(str, self.classes))
                raise InputError(f"class_weight names {quoted(name)}, which is not a class. {hint}")
            if not isinstance(weight, int | float | np.number) or not 0 < float(weight) < math.inf:
                raise InputError(
                    f"class_weight gives {quoted(name)} {quoted(weight)}. Give a positive number."
                )
            weights[index] = weight
        return weights

    def _indices(self) -> dict[str, int]:
        return {key: i for i, key in enumerate(self.keys or [_word_key(str(name)) for name in self.classes])}

    def to_json(self) -> StoredTarget:
        stored: StoredTarget = {
            "version": 1,
            "task": self.task,
            "reason": self.reason,
            "classes": list(self.classes),
            "mean": self.mean,
            "scale": self.scale,
            "keys": list(self.keys),
        }
        if self.loss or self.names:
            stored["version"], stored["loss"], stored["names"] = VERSION, self.loss, list(self.names)
            stored["unit"], stored["exposure"] = self.unit, self.exposure
        return stored

    @classmethod
    def from_json(cls, state: StoredTarget | None) -> "Target":
        if state is None:
            raise InputError("This part of the model describes no labels. Use the active party's.")
        check_version("label description", state, VERSION)
        try:
            scale = float(state["mean"]), float(state["scale"])
            target = cls(
                state["task"], state["reason"], tuple(state["classes"]), *scale, tuple(state["keys"])
            )
            if state["version"] == 1:
                return target
            loss, names = dict(state["loss"]), tuple(state["names"])
            return replace(target, loss=loss, names=names, unit=state["unit"], exposure=state["exposure"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The saved label description is damaged ({error}). Restore it.") from None


_NOT_A_NUMBER = "is not a finite number, which regression needs. Correct it, list it in missing, or set task"


def _labels(table: Table) -> Labels:
    if table.labels is None:
        raise InputError(f"{table.source} has no labels. Set label_column.")
    return table.labels


def _refuse(table: Table, labels: Labels, cells: Flags, problem: str) -> None:
    if cells.any():
        row = labels.cells.first_row(cells)
        value = quoted(labels.cells.distinct[labels.cells.codes[row]].as_py())
        raise InputError(
            f"{table.source}: the label {value} on row {table.origin.row_number(row)} {problem}."
        )


def _key(labels: Labels, cell: int) -> str:
    """What one class's spellings share: Yes and yes; 1 and 1.0."""
    number, word = labels.numbers[cell], labels.cells.distinct[cell].as_py()
    return _word_key(word if np.isnan(number) or word.isdigit() else repr(float(number)))


def _code(labels: Labels, cell: int) -> str:
    """The key of a fraction as a code, in which every digit counts: 1.1 is not 1.10."""
    word = labels.cells.distinct[cell].as_py()
    is_fraction = _DOTTED.fullmatch(word) and labels.numbers[cell] % 1 > 0
    return str(word).replace(",", ".") if is_fraction else _key(labels, cell)


def _twins(labels: Labels, cells: list[int]) -> list[list[int]]:
    """Groups of cells that are one number, but several codes."""
    groups: dict[str, list[int]] = {}
    for cell in cells:
        groups.setdefault(_key(labels, cell), []).append(cell)
    return [group for group in groups.values() if len({_code(labels, cell) for cell in group}) > 1]


def _word_key(word: str) -> str:
    if word.isascii() and word.isdigit():  # exact however long, and 01 may be another code than 1
        return word
    try:
        number = float(word)
    except ValueError:
        return fold(word)
    return str(int(number)) if number.is_integer() else repr(number)


def _rank(key: str) -> tuple[int, float, str]:
    """Numbers by size, no before yes, and other words by their letters."""
    try:
        return 0, np.nan_to_num(BOOLEANS[key] if key in BOOLEANS and len(key) > 1 else float(key)), key
    except ValueError:
        return 1, 0.0, key


def _typed(words: list[str]) -> list[Label]:
    """Booleans, integers or floats, if Python spells them all just as the user did."""
    if set(words) == {"False", "True"}:
        return [word == "True" for word in words]
    for kind in (int, float):
        try:
            numbers: list[Any] = [kind(word) for word in words]
        except ValueError:
            continue
        if list(map(str, numbers)) == words and all(abs(number) < 2**63 for number in numbers):
            return numbers
    return list(words)
