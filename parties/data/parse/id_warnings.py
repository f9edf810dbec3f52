"""Warnings of IDs that one party spells in several ways, so that only some of them can match.

They come from a sample of the party's own IDs, and stay with it.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from parties.data.names import quoted
from parties.data.parse.id_formats import SPELLED, likely_format
from parties.data.parse.ids import canonical_part
from parties.data.spec import IdRules
from parties.data.text import tidy
from parties.data.vectors import Flags, among, content, lengths, matches, offsets, to_arrow

SAMPLE = 20_000
_COMPARED_BYTES = 256


def sample_ids(columns: Sequence[pa.Array], total: int) -> list[pa.Array]:
    """Some rows of ID columns: each with the chance that leaves about SAMPLE of `total`."""
    rows = len(columns[0])
    if total <= SAMPLE:
        return list(columns)
    # At random, since a fixed step could fall in with a pattern.
    chosen = np.random.default_rng(total).integers(0, rows, rows * SAMPLE // total)
    return [column.take(to_arrow(chosen)) for column in columns]


def spelling_notes(source: str, columns: Sequence[pa.Array], rules: IdRules) -> list[str]:
    """For when some rows found no partner."""
    notes = []
    for column in columns:
        ids = canonical_part(column, rules).drop_null()
        if not len(ids):
            continue
        if rules.id_format is None:
            found = _mixed_case(ids) or _mixed_punctuation(ids)
        else:
            found = _not_of_format(ids, rules.id_format) if len(columns) == 1 else None
            if rules.id_format == "phone" and rules.phone_region is None:
                found = found or _without_country(tidy(column))
        notes += [f"{source}: some rows did not match, and {found}"] if found else []
    return notes


def _first(ids: pa.Array, where: Flags) -> str:
    return quoted(ids[int(where.argmax())].as_py())


def _setting(key: str) -> str:
    return f"If that is only spelling, set {key} under [align] at every party."


def _mixed_case(ids: pa.Array) -> str | None:
    """One letter at one place in both cases, so that a prefix in capitals before small letters is fine."""
    data = np.frombuffer(content(ids), np.uint8)
    if not matches(ids, r"\p{Lu}").any():
        return None
    kind = likely_format(ids)
    remedy = _setting(f'id_format = "{kind}" or fold_case = true' if kind else "fold_case = true")
    if kind == "email":
        capitals = matches(ids, r"\p{Lu}")
        return f"addresses such as {_first(ids, capitals)} have letters in upper case. {remedy}"
    rows = np.repeat(np.arange(len(ids)), lengths(ids))
    places = np.minimum(np.arange(len(data)) - (offsets(ids) - offsets(ids)[0])[rows], _COMPARED_BYTES)
    seen = np.full((_COMPARED_BYTES + 1, 256), -1)
    seen[places, data] = rows
    capitals, small = seen[:-1, ord("A") : ord("Z") + 1], seen[:-1, ord("a") : ord("z") + 1]
    both = (capitals >= 0) & (small >= 0)
    # Random tokens of both cases, as in base 64, are meant so.
    if not both.any() or (not kind and both.sum() > 40 and matches(ids, r"[a-z]\d*[A-Z]").mean() > 0.5):
        return None
    one, other = (quoted(ids[int(found[both][0])].as_py()) for found in (capitals, small))
    return f"the IDs mix upper and lower case, as in {one} and {other}. {remedy}"


def _mixed_punctuation(ids: pa.Array) -> str | None:
    kind = likely_format(ids)
    if kind == "email":  # whose dots and hyphens are part of the address
        wrapped = matches(ids, r"[<>\s]|^mailto:|[.;,]$")
        remedy = _setting('id_format = "email"')
        return (
            f"addresses such as {_first(ids, wrapped)} have punctuation. {remedy}" if wrapped.any() else None
        )
    ids = ids.filter(to_arrow(matches(ids, r"\d") & ~matches(ids, r"^-\d+$")))
    bare = pc.replace_substring_regex(ids, "^0[xX]", "^")
    if not re.search(rb"[^0-9A-Za-z]", content(bare)):
        return None
    marks = pc.replace_substring_regex(bare, r"[\pL\pN]+", "")
    other = ~among(marks, [marks[0].as_py()])
    if not other.any():
        return None
    remedy = _setting(f'id_format = "{kind}"') if kind else "If that is only spelling, write them all alike."
    return f"the IDs differ in punctuation, as in {quoted(ids[0].as_py())} and {_first(ids, other)}. {remedy}"


def _not_of_format(ids: pa.Array, id_format: str) -> str | None:
    pattern, words = SPELLED[id_format]
    if not (strays := ~matches(ids, pattern)).any():
        return None
    return (
        f"{_first(ids, strays)} is not {words}, so it and any like it were compared as they are. "
        "Correct them, or check id_format."
    )


def _without_country(cells: pa.Array) -> str | None:
    abroad = matches(cells, r"^\D*(?:\+|00)")
    national = ~abroad & (lengths(cells) > 0)
    if not (abroad.any() and national.any()):
        return None
    return (
        f"numbers such as {_first(cells, national)} may lack a country code. "
        'Name their country under [align] at every party, as in phone_region = "US".'
    )
