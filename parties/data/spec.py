"""What a job says about a table."""

import codecs
import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from parties.data.names import header_key, quoted
from parties.data.schema import Schema
from parties.errors import InputError, suggest
from parties.options import Refusal, check_fields

KINDS = ("number", "category", "boolean", "date")
SHARES = ("names", "statistics", "coefficients", "reasons", "drift", "updates")
ID_FORMATS = ("email", "phone", "hex")
_DUPLICATES = ("error", "first", "last", "drop", "keep")
_ROW_KEYS = ("weight_column", "validation_column", "time_column", "exposure_column", "event_column")
_LATER_KEYS = (*_ROW_KEYS, "validation_from", "monotone", "reasons", "share", "table", "query")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_SYNONYMS = {
    **dict.fromkeys(("numeric", "numerical", "float", "int", "integer"), "number"),
    **dict.fromkeys(("categorical", "string", "str"), "category"),
    "bool": "boolean",
    "datetime": "date",
}


def _remedy(sentence: str) -> Refusal:
    return Refusal("{name} is {value}. " + sentence, quoted)


_Flag = Annotated[bool, _remedy("Set it to true or false.")]
_Mark = Annotated[Literal[".", ","] | None, _remedy('Set it to "." or ",".')]
_Sheet = Annotated[str | PositiveInt | None, _remedy("Give a sheet's name, or its number from 1.")]
_Row = Annotated[PositiveInt | None, _remedy("Give a row number; the first is 1.")]
_Text = Annotated[str | None, Field(min_length=1), _remedy("Give it as text, in quotes.")]
_Share = Annotated[float | None, Field(ge=0, le=0.5), _remedy("Give a share of the rows, from 0 to 0.5.")]


@dataclass(frozen=True)
class IdRules:
    """How IDs are compared. All parties must agree on these."""

    fold_case: _Flag = False
    drop_leading_zeros: _Flag = False
    id_format: str | None = None  # email | phone | hex
    phone_region: str | None = None  # the country of phone numbers that have no code, such as "US"

    def __post_init__(self) -> None:
        check_fields(self, "fold_case", "drop_leading_zeros")
        if self.id_format is not None:
            object.__setattr__(self, "id_format", _choice("id_format", self.id_format, ID_FORMATS))
        if self.phone_region is not None:
            object.__setattr__(self, "phone_region", self._region())

    def _region(self) -> str:
        import phonenumbers

        if self.id_format != "phone":
            raise InputError('phone_region applies to phone numbers. Remove it, or set id_format = "phone".')
        if (region := str(self.phone_region).strip().upper()) not in phonenumbers.SUPPORTED_REGIONS:
            raise InputError(
                f'phone_region is {quoted(region)}. Give the two letters of a country, such as "US" or "GB".'
            )
        return region


@dataclass(frozen=True)
class TableSpec:
    """One party's own keys. Those that default to None are worked out from the file."""

    id_column: str | list[str] = "id"
    label_column: str | list[str] | None = None  # a list means several labels, each yes or no
    duplicates: str = "error"  # error | first | last | drop | keep
    drop: str | list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)  # column -> number | category | boolean | date
    missing: list[str | int | float] = field(default_factory=list)  # more spellings of "no value"
    not_missing: list[str] = field(default_factory=list)  # usual spellings that are real values here
    separator: str | None = None
    decimal: _Mark = None
    encoding: str | None = None
    sheet: _Sheet = None  # a name, or a number from 1
    header_row: _Row = None  # from 1
    date_order: str | None = None  # dmy | mdy | ymd
    rare_threshold: _Share = None  # the share of the rows under which a value is rare
    weight_column: str | None = None
    validation_column: str | None = None  # true marks a validation row
    time_column: str | None = None
    validation_from: str | float | None = None  # an ISO date, or the number of a period
    monotone: dict[str, int] = field(default_factory=dict)  # column -> 1 or -1
    reasons: dict[str, list[str]] = field(default_factory=dict)  # a reason's text -> its columns
    share: list[str] = field(default_factory=list)  # what partners may learn: some of SHARES
    table: _Text = None  # of a database, or else:
    query: _Text = None
    exposure_column: str | None = None  # the time or size that a count is for
    event_column: str | None = None  # true where the label is the time of an event

    def __post_init__(self) -> None:
        ids = _words("id_column", self.id_column)
        if not ids or len(set(ids)) < len(ids):
            raise InputError("id_column must name one column, or list several different ones.")
        self._set("id_column", ids[0] if isinstance(self.id_column, str | int) else ids)
        for key in ("drop", "missing", "not_missing"):
            self._set(key, _words(key, getattr(self, key)))
        self._set("duplicates", _choice("duplicates", self.duplicates, _DUPLICATES))
        if not isinstance(self.types, Mapping):
            raise InputError('types must map columns to kinds, as in types = {zip = "category"}.')
        kinds = {
            str(name): _choice(f"The type of {quoted(name)}", k, KINDS) for name, k in self.types.items()
        }
        self._set("types", kinds)
        check_fields(self, "rare_threshold", "decimal", "header_row", "sheet", "table", "query")
        if self.table and self.query:
            raise InputError("table and query both say which rows to read. Keep one.")
        self._check_label()
        self._check_format()
        self._check_rows()
        self._check_modelling()

    @property
    def id_columns(self) -> list[str]:
        return [self.id_column] if isinstance(self.id_column, str) else self.id_column

    @property
    def label_columns(self) -> list[str]:
        return _words("label_column", self.label_column)

    @property
    def row_columns(self) -> dict[str, str]:
        """By their key, the columns that say how a row counts. None of them is a feature."""
        return {key: name for key in _ROW_KEYS if (name := getattr(self, key)) is not None}

    def to_json(self) -> dict[str, object]:
        stored = _STORED.dump(self)
        return {k: v for k, v in stored.items() if k not in _LATER_KEYS or v not in (None, [], {})}

    @staticmethod
    def from_json(state: Mapping[str, object]) -> "TableSpec":
        try:
            return _STORED.parse(state)
        except KeyError as error:
            raise InputError(
                f"The saved reading options have an unknown key, {error}. Upgrade vfl."
            ) from None

    def _set(self, key: str, value: Any) -> None:
        object.__setattr__(self, key, value)

    def _check_label(self) -> None:
        if self.label_column is None:
            return
        is_one = isinstance(self.label_column, str | int)
        names = [str(self.label_column)] if is_one else self.label_columns
        if isinstance(self.label_column, float) or not 0 < len(set(map(header_key, names))) == len(names):
            raise InputError("label_column must name one column, or list several different ones.")
        self._set("label_column", names[0] if is_one else names)
        for name in (name for name in names if header_key(name) in map(header_key, self.id_columns)):
            raise InputError(f"{quoted(name)} is both label_column and id_column. Change one.")

    def _check_rows(self) -> None:
        taken = [*self.id_columns, *self.label_columns]
        for key, name in self.row_columns.items():
            if isinstance(name, bool) or not isinstance(name, str | int):
                raise InputError(f"{key} must name one column.")
            if header_key(str(name)) in map(header_key, taken):
                raise InputError(f"{key} names {quoted(name)}, which has another role. Name another column.")
            self._set(key, str(name))
            taken.append(str(name))
        if (start := self.validation_from) is None:
            return
        if self.time_column is None or self.validation_column is not None:
            raise InputError("validation_from goes with time_column, and in place of validation_column.")
        if isinstance(start, np.integer | np.floating):
            self._set("validation_from", start := start.item())
        if isinstance(start, bool) or not isinstance(start, int | float) or not math.isfinite(start):
            try:
                self._set("validation_from", datetime.datetime.fromisoformat(str(start).strip()).isoformat())
            except ValueError:
                raise InputError(
                    f'validation_from is {quoted(start)}. Give a date, as in "2025-07-01", or a number.'
                ) from None

    def _check_modelling(self) -> None:
        self._set("share", [_choice("share", word, SHARES) for word in _words("share", self.share)])
        if not isinstance(self.monotone, Mapping) or any(d not in (-1, 0, 1) for d in self.monotone.values()):
            raise InputError("monotone must give columns 1 (rising) or -1 (falling), as in {income = -1}.")
        self._set("monotone", {str(name): int(sign) for name, sign in self.monotone.items() if sign})
        if not isinstance(self.reasons, Mapping):
            raise InputError('reasons must give each text its columns, as in {"Arrears" = ["late_30"]}.')
        self._set("reasons", {str(text): _words("reasons", names) for text, names in self.reasons.items()})
        grouped = [header_key(name) for names in self.reasons.values() for name in names]
        if len(set(grouped)) < len(grouped):
            raise InputError("reasons lists a column twice. Give each column to one reason.")

    def _check_format(self) -> None:
        if self.separator is not None:
            separator = _SEPARATORS.get(str(self.separator).lower(), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(
                    f'separator is {quoted(separator)}. Give one character, such as ";", or "tab".'
                )
            self._set("separator", separator)
        if self.date_order is not None:
            self._set("date_order", _choice("date_order", self.date_order, ("dmy", "mdy", "ymd")))
        if self.encoding is not None:
            try:
                "a".encode(codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f'encoding {quoted(self.encoding)} is unknown. Use a name such as "utf-8" or "cp1252".'
                ) from None


_STORED = Schema(
    TableSpec,
    "id_column label_column duplicates drop types missing not_missing separator decimal encoding sheet "
    "header_row date_order rare_threshold weight_column validation_column time_column validation_from "
    "monotone reasons share table query exposure_column event_column",
)


def _words(key: str, value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if any(isinstance(item, bool) or not isinstance(item, str | int | float) for item in items):
        raise InputError(f"{key} is {quoted(value)}. Give a name, or a list of names.")
    return [str(item) for item in items]


def _choice(key: str, value: object, choices: Sequence[str]) -> str:
    word = str(value).strip().lower()
    word = _SYNONYMS.get(word, word)
    if word not in choices:
        raise InputError(f"{key} cannot be {quoted(value)}. {suggest(str(value), choices)}")
    return word
