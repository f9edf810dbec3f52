"""`links.csv`: the active party's linked IDs, each with the strength of its link."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from parties.data.vectors import to_arrow
from parties.data.writing import write_csv

LINKS = "links.csv"


def links_table(names: Sequence[str], ids: Sequence[pa.Array], strengths: NDArray[np.float64]) -> pa.Table:
    """`ids` has the ID columns of the linked rows, as they were read."""
    return pa.Table.from_arrays([*ids, to_arrow(strengths.round(4))], [*names, "strength"])


def write_links(folder: Path, links: pa.Table | None) -> None:
    """Without links, removes those of an earlier run, which no longer describe the folder."""
    path = folder / LINKS
    if links is not None:
        write_csv(links, path)
    elif path.is_file():
        with path.open("rb") as file:
            ours = file.readline().rstrip().endswith(b",strength")
        if ours:
            path.unlink()
