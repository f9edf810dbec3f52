"""Parties made from one table, for trying a model where the columns may be pooled."""

from collections.abc import Mapping, Sequence
from typing import Any

from parties.data.names import quoted
from parties.errors import InputError, suggest
from parties.party import ActiveParty, Holder, PassiveParty

_OWN_COLUMNS = ("weight_column", "validation_column", "time_column", "exposure_column", "event_column")


def split_table(
    frame: Any,
    *,
    label_column: str | Sequence[str] | None,
    columns: Mapping[str, Sequence[str]],
    id_column: str | Sequence[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Holder]:
    """A party for each entry of `columns`. The first is the active one, and also gets the labels.

    Args:
        frame: a DataFrame. Rows to score need no `label_column`.
        id_column: the column, or columns, that identify a row. By default the rows are numbered.
        options: further keywords for each party, by its name, as in `{"telco": {"share": ["names"]}}`.
    """
    import pandas as pd

    if not isinstance(frame, pd.DataFrame) or not isinstance(columns, Mapping) or len(columns) < 2:
        raise InputError(
            'split_table takes a DataFrame, and two or more parties: columns={"a": [...], "b": [...]}.'
        )
    options, parties = options or {}, list[Holder]()
    for name in options.keys() - columns.keys():
        raise InputError(f"options names {quoted(name)}, which is no party. {suggest(name, columns)}")
    if any({"id_column", "label_column"} & keys.keys() for keys in options.values()):
        raise InputError("options cannot hold id_column or label_column. Pass them to split_table itself.")
    ids: list[Any] = list(id_column) if isinstance(id_column, list | tuple) else [id_column] * bool(id_column)
    if not ids:
        ids = [next(name for n in range(len(frame.columns) + 1) if (name := "id" + "_" * n) not in frame)]
        frame = frame.assign(**{ids[0]: range(len(frame))})
    labels: list[Any] = list(label_column) if isinstance(label_column, list | tuple) else [label_column]
    for name, listed in columns.items():
        keys, features = dict(options.get(name, {})), [listed] if isinstance(listed, str) else list(listed)
        for label in (label for label in labels if label in features and parties):
            raise InputError(f'The label {quoted(label)} is among the columns of "{name}". Remove it there.')
        if not parties:
            features += [c for c in (*labels, *map(keys.get, _OWN_COLUMNS)) if c is not None and c in frame]
            keys["label_column"] = label_column
        wanted = list(dict.fromkeys(features + ids))
        for column in (column for column in wanted if column not in frame):
            raise InputError(
                f"The table has no column {quoted(column)}. {suggest(str(column), map(str, frame))}"
            )
        table = frame[wanted]
        if parties and parties[0].spec.duplicates == "keep":  # a partner has one row for each ID
            table = table.drop_duplicates()
        parties.append((PassiveParty if parties else ActiveParty)(name, table, id_column=ids, **keys))
    return parties
