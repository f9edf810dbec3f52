"""Labels of more than one value a row: several that are yes or no, an amount with its exposure, or a time."""

import numpy as np

from parties.data.names import header_key, quoted
from parties.data.parse.labels import Labels
from parties.data.parse.numbers import read_booleans
from parties.data.parse.table import Table
from parties.data.vectors import Flags, Floats, Rows
from parties.errors import InputError


def flags(table: Table, rows: Rows, names: tuple[str, ...]) -> Floats:
    """A column of ones and zeros for each of these labels."""
    by_name, wanted = (
        {header_key(each.name): each for each in table.label_columns},
        list(map(header_key, names)),
    )
    # Labels that were given beside the features may go by their order.
    columns = [by_name[key] for key in wanted if key in by_name]
    columns = columns or list(table.label_columns) * (table.spec.label_column is None)
    if not len(columns) == len(by_name) == len(names):
        raise InputError(
            f"{table.source}: the model has the labels {', '.join(map(quoted, names))}. "
            "List them as label_column."
        )
    found = []
    for labels in columns:
        words = read_booleans(labels.cells.distinct)
        found.append(values := np.where(np.isnan(words), labels.numbers, words)[labels.cells.codes[rows]])
        require(
            table, labels, rows, np.isin(values, (0, 1)), "each of several labels is yes or no, or 1 or 0"
        )
    return np.column_stack(found)


def amounts(table: Table, labels: Labels, rows: Rows, loss: str, *, positive: bool = False) -> Floats:
    """Labels that cannot be negative."""
    values = labels.numbers[labels.cells.codes[rows]]
    sound = ((values > 0) if positive else (values >= 0)) & (values < 1e30)
    require(
        table,
        labels,
        rows,
        sound,
        f"the loss {loss} needs a number {'above 0' if positive else 'of 0 or more'}",
    )
    return values


def exposures(table: Table, rows: Rows) -> Floats:
    """Of rows to learn from or to measure on: 1 each, where no column is named."""
    found = table.row_columns.exposures(rows, positive=True)
    return np.ones(len(rows)) if found is None else found


def events(table: Table, rows: Rows) -> Floats:
    if (found := table.row_columns.events(rows)) is None:
        raise InputError(f"{table.source} does not say which times ended in the event. Add its event_column.")
    return found


def require(table: Table, labels: Labels, rows: Rows, sound: Flags, rule: str) -> None:
    if not sound.all():
        row = rows[~sound].min()
        value = quoted(labels.cells.distinct[labels.cells.codes[row]].as_py())
        raise InputError(
            f"{table.source}: on row {table.origin.row_number(row)} the label {quoted(labels.name)} is "
            f"{value}, "
            f"and {rule}. Correct it, or list it in missing."
        )
