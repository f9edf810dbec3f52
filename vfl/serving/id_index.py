"""The look-up from the IDs of a request to the rows of a party's own table. None of this reaches a peer."""

from collections.abc import Sequence

from parties.data import Table
from parties.data.parse.ids import combine
from parties.data.vectors import strings
from parties.errors import InputError

Key = tuple[str, ...]  # an ID as it was asked for: one text for each ID column

LONGEST = 1024  # characters: a longer ID is never tidied, which would hold up every other request


class IdIndex:
    """An index of a table's rows by ID."""

    def __init__(self, table: Table) -> None:
        self.columns = [table.origin.header.names[position] for position in table.origin.id_positions]
        if table.spec.duplicates == "keep" and table.ids.null_count > (table.representative < 0).sum():
            raise InputError(
                f"{table.source} has several rows for one ID, so a request by ID has no single answer. Serve "
                'a file with one row for each, or set duplicates = "last" in the job.'
            )
        self._rules = table.rules
        self._rows = {key: row for row, key in enumerate(table.ids.to_pylist()) if key is not None}

    def keys(self, ids: Sequence[object]) -> list[Key]:
        """The key of each ID in a request. Floats are refused, since they may have lost digits."""
        single = len(self.columns) == 1
        return [(one,) if single and type(one) is str else self._key(k, one) for k, one in enumerate(ids)]

    def canonical(self, keys: Sequence[Key]) -> list[str | None]:
        """Each key as alignment compares it, or None for a blank one."""
        # Most IDs are asked for as they are compared, and need no tidying.
        found = [key[0] if len(key) == 1 and key[0] in self._rows else None for key in keys]
        if missed := [k for k, key in enumerate(keys) if found[k] is None and max(map(len, key)) <= LONGEST]:
            parts = [strings(part) for part in zip(*(keys[number] for number in missed), strict=True)]
            for number, text in zip(missed, combine(parts, self._rules).to_pylist(), strict=True):
                found[number] = text
        return found

    def rows(self, keys: Sequence[Key]) -> list[int]:
        """Each key's row, or -1."""
        return self.rows_of(self.canonical(keys))

    def rows_of(self, ids: Sequence[str | None]) -> list[int]:
        return [self._rows.get(one, -1) for one in ids]

    def _key(self, number: int, given: object) -> Key:
        if isinstance(given, dict) and given.keys() == set(self.columns):
            given = [given[column] for column in self.columns]
        parts = given if isinstance(given, list) else [given]
        if len(parts) != len(self.columns) or any(type(part) not in (str, int) for part in parts):
            form = "a string or a whole number"
            if len(self.columns) > 1:
                form = f"a list with {form} for each of: {', '.join(self.columns)}"
            raise InputError(f"ids[{number}] is not an ID. Give {form}.")
        return tuple(map(str, parts))
