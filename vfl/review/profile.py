"""What `vfl.profile` returns for each party."""

import math
import os
from pathlib import Path

import numpy as np
import pandas as pd

from vfl.review import pages
from vfl.review.charts import Bar, Bars, short
from vfl.review.profiling import ColumnProfile, Profiled
from vfl.statistics.binning import information_value, weight_of_evidence

_COLUMNS = ["party", "column", "kind", "missing", "bins", "information_value", "psi", "vif"]
_FLOATS = ("missing", "information_value", "psi", "vif")
_BINS = ["party", "column", "bin", "rows", "events", "event_rate", "weight_of_evidence"]
_MOST_BARS, _MOST_PAIRS = 15, 25


class Profile:
    """One party's own columns by name, and whatever its partners share. NaN marks what it may not learn.

    Attributes:
        columns: by party and column: `kind`, `missing`, `bins`, `information_value`, `psi` and `vif`.
        bins: for each bin of each column: `rows`, `events`, `event_rate` and `weight_of_evidence`.
        correlation: Pearson's, among the numbers that this party may compare.
        disclosure: who learned what from the profile.
    """

    def __init__(self, party: str, found: Profiled) -> None:
        self.party, self.facts, self.notes = party, found.facts, found.notes
        self.disclosure, self.view = found.disclosure, found.view
        listed = [(name, column) for name, columns in found.columns.items() for column in columns]
        table = pd.DataFrame([(name, *_summary(column)) for name, column in listed], columns=_COLUMNS)
        self.columns = table.set_index(["party", "column"]).astype(dict.fromkeys(_FLOATS, float))
        self.bins = pd.DataFrame(
            [(name, *row) for name, column in listed for row in _bins(column)], columns=_BINS
        )
        index = pd.MultiIndex.from_frame(pd.DataFrame(found.correlated, columns=["party", "column"]))
        self.correlation = pd.DataFrame(found.correlation, index, index)

    def weak_columns(
        self,
        *,
        information_value: float = 0.02,
        missing: float = 0.95,
        psi: float = 0.25,
        correlation: float = 0.95,
    ) -> dict[str, str]:
        """This party's own columns that fail a limit, each with the reason. `drop=list(...)` leaves them out.

        Of two columns that correlate too closely, the one with less information value goes, or the later.
        """
        own = self.columns[self.columns.index.get_level_values(0) == self.party].droplevel(0)
        weak: dict[str, str] = {}
        tests = {
            f"its information value is under {information_value:g}": own["information_value"]
            < information_value,
            f"over {missing:.0%} of it is missing": own["missing"] > missing,
            f"its PSI is over {psi:g}": own["psi"] > psi,
        }
        for reason, fails in tests.items():
            weak |= {name: reason for name in own.index[fails] if name not in weak}
        kept: list[tuple[str, str]] = []
        for key in self.columns.sort_values("information_value", ascending=False, kind="stable").index:
            if key in self.correlation.index and not (key[0] == self.party and key[1] in weak):
                twin = next((k for k in kept if abs(self.correlation.at[key, k]) > correlation), None)
                if twin is None:
                    kept.append(key)
                elif key[0] == self.party:
                    weak[key[1]] = f"it repeats {twin[1]}" + f" of {twin[0]}" * (twin[0] != self.party)
        return weak

    def to_json(self) -> dict[str, object]:
        matrix = {
            "columns": list(map(list, self.correlation.index)),
            "values": [list(map(pages.plain, row)) for row in self.correlation.to_numpy().tolist()],
        }
        found: dict[str, object] = {
            "party": self.party,
            "columns": pages.records(self.columns),
            "bins": pages.records(self.bins),
        }
        found |= {"correlation": matrix, "weak_columns": self.weak_columns(), "notes": self.notes}
        return found | {"disclosure": self.disclosure.to_json()}

    def to_html(self) -> str:
        strongest = self.columns["information_value"].dropna().nlargest(_MOST_BARS)
        bars = [Bar(short(column), value, pages.cell(value)) for (_, column), value in strongest.items()]
        names, values = (
            [f"{column} ({party})" for party, column in self.correlation.index],
            self.correlation.to_numpy(),
        )
        down, across = np.triu_indices(len(names), 1)
        order = np.argsort(-abs(values[down, across]), kind="stable")[:_MOST_PAIRS]
        pairs = [(names[i], names[j], values[i, j]) for i, j in zip(down[order], across[order], strict=True)]
        return pages.render(
            pages.templates(),
            "profile.html",
            p=self,
            title=f"Profile for “{self.party}”",
            data=self.facts,
            strengths=Bars("Information value", "", bars) if bars else None,
            pairs=pd.DataFrame(pairs, columns=["column", "with", "correlation"]).dropna(),
        )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes `profile.html` and `profile.json` in `folder`. Returns the page's path."""
        pages.write_report(Path(folder), "profile", self.to_json(), self.to_html())
        return Path(folder, "profile.html")

    def __repr__(self) -> str:
        return str(self.columns.to_string(float_format=pages.cell, na_rep="-"))


def _counts(column: ColumnProfile) -> np.ndarray | None:
    return (
        None
        if column.events is None
        else np.column_stack([np.subtract(column.rows, column.events), column.events])
    )


def _summary(column: ColumnProfile) -> tuple[object, ...]:
    counts, psi = _counts(column), math.nan if column.psi is None else column.psi
    value = math.nan if counts is None else information_value(counts)
    vif = math.nan if column.vif is None else column.vif or math.inf
    return column.name, column.kind, column.missing, len(column.rows), value, psi, vif


def _bins(column: ColumnProfile) -> list[tuple[object, ...]]:
    counts, unknown = _counts(column), [math.nan] * len(column.rows)
    evidence = unknown if counts is None else weight_of_evidence(counts).tolist()
    each = zip(column.bins, column.rows, column.events or unknown, evidence, strict=True)
    return [(column.name, text, rows, events, events / rows, woe) for text, rows, events, woe in each]
