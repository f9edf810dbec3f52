"""One preprocessor for all silos: the same columns in the same order, with the same categories and scaling.

Assumes:  parties follow the protocol.
Reveals:  each silo's column names and kinds, or its images' shape and scale; and what `encoders` does.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from parties.data import Block, LeftOut, Preprocessor, Table
from parties.data.names import header_key, quoted
from parties.data.parse.columns import Column
from parties.data.prepare.encoders import fit_block
from parties.data.prepare.rarity import RARE, Rarity
from parties.data.vectors import Rows
from parties.errors import InputError, TermsError
from parties.net import ACTIVE, PASSIVE, Json, Message
from vfl.horizontal.silos.encoders import agree_categories, agree_numbers
from vfl.horizontal.silos.pool import Pool, gather

Kind = Literal["number", "boolean", "date", "category", "text", "id", "empty"]


@dataclass(frozen=True)
class Layout:
    """The columns that a silo does not drop."""

    kinds: dict[str, Kind]
    row_shape: tuple[int, ...] | None  # where the features came as an array
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None  # where that array is kept whole
    rare_threshold: Annotated[float, Field(ge=0, le=0.5)] = RARE


LAYOUT = Message("layout", PASSIVE, ACTIVE, Json(Layout, limit=1 << 23))
LAYOUTS = Message("layouts", ACTIVE, PASSIVE, Json(list[Layout], limit=1 << 27))

_UNUSABLE = {"id": "it looks like an ID or a row number", "text": "it looks like free text"}


def agree_columns(pool: Pool, table: Table, rows: Rows, total: int) -> tuple[Preprocessor, Table]:
    """The preprocessor, fitted on all `total` training rows, and the table under the agreed names."""
    net, own = pool.net, {column.name: column for column in table.columns if column.kind != "dropped"}
    scale = None if table.array is None else fit_block(table.array, rows).scale
    kinds, share = {name: cast(Kind, own[name].kind) for name in own}, table.spec.rare_threshold
    layout = Layout(kinds, table.origin.row_shape, scale, RARE if share is None else float(share))
    received = gather(net, LAYOUT, LAYOUTS, layout, list)
    if len(received) != len(net.roster.holders) or received[net.roster.holders.index(net.name)] != layout:
        raise net.active.broke_protocol("its layouts are not those of this run")
    layouts = dict(zip(net.roster.holders, received, strict=True))
    _check_arrays(layouts)
    if table.array is not None:
        return Preprocessor(
            block=Block(table.array.shape[1:], max(one.scale or 1 for one in received))
        ), table

    columns = []
    for names in _match(layouts):
        kinds = {silo: layouts[silo].kinds[name] for silo, name in names.items()}
        name, column = next(iter(names.values())), own.get(names.get(net.name, ""))
        columns.append(_as_agreed(column, name, _kind(name, kinds, list(layouts)), kinds, len(table)))
    # Whatever is kept is named to all, so the most careful silo decides.
    preprocessor = _fit(
        pool, table, columns, rows, total, Rarity(max(one.rare_threshold for one in received))
    )
    if not preprocessor.encoders:
        problem = "The silos have no usable column beside their IDs and labels. Give them features."
        raise InputError(" ".join([problem, *preprocessor.notes]))
    return preprocessor, dataclasses.replace(table, columns=columns)


def _fit(
    pool: Pool, table: Table, columns: list[Column], rows: Rows, total: int, rarity: Rarity
) -> Preprocessor:
    categories = [column for column in columns if column.kind == "category"]
    numbers = [column for column in columns if column.reason is None and column.kind != "category"]
    fitted = {
        **agree_categories(pool, categories, rows, total, rarity),
        **agree_numbers(pool, numbers, rows, total, rarity, keep_shape=table.origin.keeps_shape),
    }
    steps = []
    for column in columns:
        step = column.reason or fitted[column.name]
        steps.append(LeftOut(column.name, column.kind, step) if isinstance(step, str) else step)
    return Preprocessor(tuple(steps), None, table.styles)


def _check_arrays(layouts: dict[str, Layout]) -> None:
    def described(layout: Layout) -> str:
        if layout.row_shape is None:
            return "a table"
        return f"{'images' if layout.scale else 'an array'} with rows of shape {layout.row_shape}"

    if len(set(map(described, layouts.values()))) > 1:
        listed = ", ".join(f'"{silo}" has {described(layout)}' for silo, layout in layouts.items())
        raise TermsError(f"The silos' features differ: {listed}. Give them all one form and type.")


def _match(layouts: dict[str, Layout]) -> list[dict[str, str]]:
    """For each column, its name at each silo that has it. Names match loosely unless that is ambiguous."""
    ambiguous = {
        key
        for layout in layouts.values()
        for key, count in Counter(map(header_key, layout.kinds)).items()
        if count > 1
    }
    matched: dict[tuple[str, str], dict[str, str]] = {}
    for silo, layout in layouts.items():
        for name in layout.kinds:
            key = header_key(name)
            matched.setdefault((key, name if key in ambiguous else ""), {})[silo] = name
    return list(matched.values())


def _kind(name: str, kinds: dict[str, Kind], silos: Sequence[str]) -> str:
    """A column that one silo takes for an ID or for text is left out at all."""
    seen = set(kinds.values()) - {"empty"}
    if not seen or seen & _UNUSABLE.keys():
        return min(seen & _UNUSABLE.keys(), default="empty")
    if lacking := [silo for silo in silos if silo not in kinds]:
        raise TermsError(
            f'"{next(iter(kinds))}" has a column {quoted(name)}, which "{lacking[0]}" lacks or drops. '
            "Every silo needs the same columns: add it there, or list it under drop wherever it is."
        )
    if len(seen) > 1 and seen != {"number", "boolean"}:
        listed = ", ".join(f'a {kind} at "{silo}"' for silo, kind in kinds.items() if kind != "empty")
        raise TermsError(
            f"Column {quoted(name)} is {listed}. Give it one kind at every silo, as in "
            f'types = {{{quoted(name)} = "category"}}.'
        )
    return max(seen)  # a number, where some silos hold only 0 and 1


def _as_agreed(column: Column | None, name: str, kind: str, kinds: dict[str, Kind], rows: int) -> Column:
    if kind == "empty":
        return Column(name, kind, reason="it is empty")
    if kind in _UNUSABLE:
        where = next(silo for silo in kinds if kinds[silo] == kind)
        return Column(name, kind, reason=f'{_UNUSABLE[kind]} at "{where}"')
    if column is None or column.kind == "empty":
        return Column(
            name, kind, np.full(rows, -1, np.int32) if kind == "category" else np.full(rows, np.nan)
        )
    return dataclasses.replace(column, name=name, kind=kind)
