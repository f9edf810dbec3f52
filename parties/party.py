"""The organisations that take part. They carry bottoms and defences without reading them."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, cast

from pydantic import Field

from parties.data import TableSpec
from parties.data.read.frames import label_names
from parties.data.read.inputs import Inputs
from parties.errors import InputError, suggest
from parties.options import check_fields

# A name is also a folder's name and a certificate's.
_NAME = re.compile(r"[^\W_][\w.-]{0,62}")


def check_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a party. Use at most 63 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit."
        )
    return name


@dataclasses.dataclass(frozen=True)
class Limits:
    """How much a party scores and keeps. `Holder` describes the keys."""

    max_scores: Annotated[int, Field(ge=0)] | None = None
    max_scores_seconds: Annotated[float, Field(gt=0, le=1e9)] = 86_400.0
    ledger_megabytes: Annotated[float, Field(gt=0, le=1e9)] = 64.0
    ledgers_kept: Annotated[int, Field(ge=1)] = 16
    ledger_required: bool = False

    def __post_init__(self) -> None:
        check_fields(self)


class Party:
    role: ClassVar[str]

    def __init__(self, name: str) -> None:
        self.name = check_name(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Dealer(Party):
    """Hands out correlated randomness for shares. It holds no data and must collude with nobody.

    Args:
        name: the dealer's name in the run, and in `Hosts`. No other party may have it.
    """

    role = "dealer"

    def __init__(self, name: str = "dealer") -> None:
        super().__init__(name)


_HOLDER_PARAMETERS = """

    Args:
        name: the party's name, which also names its folder: up to 63 letters, digits, "_", "-" and ".".
        data: the table: a path, a database's URL, a DataFrame, or an array or tensor with `ids`.
        id_column: the column, or columns, that identify a row; "id" by default.
        label_column: the column to predict, or a list of columns that each are yes or no. Only the active
            party has one, except in FedAvg.
        ids: an ID for each row, where `data` is an array or tensor.
        labels: a label for each row, in place of `label_column`, where `data` is not a file.
        bottom: this party's own network: the widths of hidden layers, or any torch module. A module is
            copied, never changed.
        optimizer: makes a torch optimiser from parameters, as `lambda p: torch.optim.SGD(p, lr=0.1)`.
        lr_scheduler: makes a torch scheduler from the optimiser, as `lambda o: StepLR(o, 5)`.
        device: where this party's modules run, such as "cuda".
        preprocess: False hands `data` to `bottom` as it is, a batch at a time: an array, a dict of arrays
            or a Dataset.
        collate_fn: then makes a batch from a list of rows, as for torch's DataLoader.
        defenses: what this party does to protect its own data, from `vfl.defenses`.
        match_columns: the columns that fuzzy alignment compares.
        threads: how many cores to use; all of them by default.
        scheduler: the address, or a client, of this party's own Dask cluster.
        reading: any of the keywords below, which say how to read the table. docs/data.md has the rules.

    Keyword Args:
        duplicates: what a repeated ID gives: an "error" (the default), its "first" or "last" row, or with
            "drop" none of its rows. The active party can "keep" them all, each with its own values and label.
        weight_column: at the active party, a column of weights for the rows.
        validation_column: at the active party, a column in which true marks a validation row.
        time_column: at the active party, the column of each row's date, or the number of its period.
        validation_from: rows of this date or period, and later ones, are the validation rows.
        exposure_column: under the losses poisson and tweedie, the time or size that each label is for.
        event_column: under the loss cox, a column in which true says that the time ended in the event.
        monotone: for trees and scorecards, columns with which the score may only rise (1) or fall (-1).
        reasons: texts for groups of columns, as in `{"Arrears": ["late_30", "late_60"]}`.
        share: what partners may learn: any of "names", "statistics", "coefficients", "reasons", "drift"
            and "updates". docs/modelling.md explains each.
        drop: the columns to leave out.
        types: kinds by column, as in `{"zip": "category"}`: "number", "category", "boolean" or "date".
        missing: more spellings of a missing value, as in `[-999, "tbd"]`.
        not_missing: usual spellings of a missing value that are real values here, as in `["NA"]`.
        rare_threshold: the share of the training rows, from 0 to 0.5, under which a value is rare, and
            so pooled with others. The default depends on the privacy level.
        separator: the character between a text file's cells, or "tab". Found from the file by default,
            as are the rest.
        decimal: the decimal mark, "." or ",".
        date_order: the order of day, month and year: "dmy", "mdy" or "ymd".
        encoding: a text file's encoding, such as "cp1252". A byte-order mark overrules it.
        sheet: a workbook's sheet, by its name or its number from 1.
        header_row: the row that holds the column names, from 1.
        table: a database's table or view, where it has several.
        query: a SELECT statement, in place of `table`.
        max_scores: at a passive party, the most rows that it helps to score in `max_scores_seconds`.
        max_scores_seconds: that period; a day by default.
        ledger_megabytes: the size at which a service begins a new ledger; 64 by default.
        ledgers_kept: how many of its own ledgers a service keeps; 16 by default.
        ledger_required: stop scoring if the ledger cannot be written.
    """


class Holder(Party):
    __doc__ = "A party with data." + _HOLDER_PARAMETERS

    def __init__(
        self,
        name: str,
        data: Any,
        *,
        id_column: str | Sequence[str] | None = None,
        label_column: str | Sequence[str] | None = None,
        ids: Any = None,
        labels: Any = None,
        bottom: Any = None,
        optimizer: Callable[..., Any] | None = None,
        defenses: Sequence[Any] = (),
        match_columns: Sequence[str] = (),
        threads: int | None = None,
        scheduler: Any = None,
        lr_scheduler: Callable[..., Any] | None = None,
        device: Any = None,
        preprocess: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **reading: Any,
    ) -> None:
        super().__init__(name)
        limits = [field.name for field in dataclasses.fields(Limits)]
        known = [field.name for field in dataclasses.fields(TableSpec)] + limits
        for key in reading.keys() - known:
            raise TypeError(f'{type(self).__name__} has no option "{key}". {suggest(key, known)}')
        if threads is not None and (type(threads) is not int or threads < 1):
            raise InputError(f'Party "{name}": threads must be a whole number, 1 or more.')
        if optimizer is not None and not callable(optimizer):
            raise InputError(
                f'Party "{name}": optimizer must be a factory, such as '
                "lambda parameters: torch.optim.SGD(parameters, lr=0.1)."
            )
        if callable(scheduler) or not (lr_scheduler is None or callable(lr_scheduler)):
            raise InputError(
                f'Party "{name}": scheduler is for Dask. For the rate, give a factory, such as '
                "lr_scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 5)."
            )
        if not isinstance(preprocess, bool) or (preprocess and collate_fn is not None):
            raise InputError(f'Party "{name}": preprocess is True or False, and collate_fn needs False.')
        self.limits = Limits(**{key: reading.pop(key) for key in limits if key in reading})
        if self.role == "active" and self.limits.max_scores is not None:
            raise InputError(f'Party "{name}": max_scores is a passive party\'s cap. Set it there.')
        self.spec = TableSpec(
            "id" if id_column is None else cast(list[str], id_column), cast(str, label_column), **reading
        )
        self.data: Any = data if preprocess else Inputs.of(data, collate_fn, f'Party "{name}"')
        self.ids = ids
        self.labels = labels
        self.bottom = bottom
        self.optimizer = optimizer
        self.lr_scheduler = lr_scheduler
        self.device = device
        self.preprocess = preprocess
        self.collate_fn = collate_fn
        self.defenses = tuple(defenses) if isinstance(defenses, list | tuple) else (defenses,)
        self.match_columns = (match_columns,) if isinstance(match_columns, str) else tuple(match_columns)
        self.threads = threads
        self.scheduler = scheduler

    @property
    def network_keys(self) -> list[str]:
        """Those that it has set, of the keys that only splitVFL and aggVFL can honour."""
        is_set = {
            "preprocess=False": not self.preprocess,
            "lr_scheduler": self.lr_scheduler is not None,
            "device": str(self.device or "cpu") != "cpu",
        }
        return [key for key in is_set if is_set[key]]

    @property
    def has_labels(self) -> bool:
        return self.spec.label_column is not None or self.labels is not None

    @property
    def has_many_labels(self) -> bool:
        return isinstance(self.spec.label_column, list) or len(label_names(self.spec, self.labels)) > 1


class ActiveParty(Holder):
    __doc__ = "The party that holds the labels. It may have no features." + _HOLDER_PARAMETERS

    role = "active"


class PassiveParty(Holder):
    __doc__ = "A party that adds columns about the same people or things." + _HOLDER_PARAMETERS

    role = "passive"
