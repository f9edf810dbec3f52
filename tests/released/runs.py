"""The runs that release 0.1.0 (commit 557d05b) stored under `runs/`, and their made-up tables.

The stored files are bound to these tables and settings, so neither may change. Batch size, epochs, rates and
decay are left unset: a checkpoint of that release does not hold them, and must resume under its defaults.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import vfl

FOLDER = Path(__file__).parent / "runs"
NEW_ROWS = 30
EPOCHS_LEFT = 4  # after the stored checkpoint
HIDDEN = {"kind": "P2", "hide_embeddings": True}


def draw(name, rows, below):
    """Whole numbers that are the same under every version of every library."""
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * rows), "<u4").astype(np.int64) % below


def pooled(rows, seed):
    """Under 0.5% of rows have some categories of `tier` and `region`, or the flags `vip` and `roaming`."""

    def column(name, below):
        return draw(f"{seed} {name}", rows, below)

    age, calls, spend, tier, region = (column(name, 1000) for name in ("age", "calls", "spend", "t", "r"))
    vip, roaming = column("vip", 1000) < 3, column("roaming", 1000) < 3
    signal = age - calls + spend // 2 + 300 * (tier < 500) - 300 * (region < 400) + column("noise", 600)
    signal += 2000 * (vip | roaming)
    return pd.DataFrame(
        {
            "id": [f"{seed}{row:05d}" for row in range(rows)],
            "age": 18 + age // 16,
            "tier": np.where(tier < 500, "basic", np.where(tier < 980, "plus", [f"t{t // 2}" for t in tier])),
            "vip": vip.astype(int),
            "calls": np.where(column("gaps", 10) == 0, np.nan, calls // 25),
            "region": np.where(region < 400, "north", np.where(region < 997, "south", "isles")),
            "roaming": np.where(roaming, "yes", "no"),
            "spend": spend // 20 / 4,
            "binary": np.where(signal > 700, "yes", "no"),
            "multiclass": np.array(["low", "mid", "top"])[np.digitize(signal, [300, 800])],
            "regression": signal / 8,
        }
    )


def people(rows, seed, typos):
    """Names and streets. With `typos` up to 20 of 36 letters differ, so some links are too weak."""
    letters = draw(f"{seed} letters", rows * 36, 26).reshape(rows, 36)
    wrong = np.arange(36) >= 36 - draw(f"{seed} typos", rows, 21)[:, None] * typos
    texts = ["".join(chr(97 + letter) for letter in row) for row in (letters + wrong) % 26]
    return {"name": [f"{text[:7]} {text[7:16]}" for text in texts], "street": [text[16:] for text in texts]}


@dataclass(frozen=True)
class Run:
    model: str
    settings: dict = field(default_factory=dict)
    rows: int = 3000
    task: str = "binary"
    columns: dict = field(
        default_factory=lambda: {"bank": ["age", "tier", "vip"], "telco": ["calls", "region", "roaming"]}
    )
    dealer: bool = False
    tolerance: float = 1e-5  # of a resumed run's scores; arithmetic on shares rounds at random

    @property
    def is_fuzzy(self):
        return "align" in self.settings

    def tables(self, rows, seed):
        """The first party has the labels. Each other party lacks two of its rows."""
        whole = pooled(rows, seed)
        whole["y"] = whole[self.task]
        if self.model == "FedAvg":
            shared = whole[["id", "age", "tier", "vip", "calls", "region", "roaming", "y"]]
            return {name: shared.iloc[k::3] for k, name in enumerate(["east", "north", "south"])}
        tables = {}
        for k, (name, columns) in enumerate(self.columns.items()):
            table = whole[["id", *columns, *["y"] * (k == 0)]]
            if self.is_fuzzy:
                table = table.assign(id=name + table["id"], **people(rows, seed, typos=k > 0))
            tables[name] = table.iloc[:1:-1] if k else table
        return tables

    def parties(self):
        found = []
        for k, (name, table) in enumerate(self.tables(self.rows, "C").items()):
            keys = {"label_column": "y"} if "y" in table else {}
            keys |= {"match_columns": ["name", "street"]} if self.is_fuzzy else {}
            found.append((vfl.PassiveParty if k else vfl.ActiveParty)(name, table, id_column="id", **keys))
        return found + [vfl.Dealer()] * self.dealer

    def fit(self, **how):
        return getattr(vfl, self.model)(**self.settings).fit(self.parties(), **how)

    def score(self, model):
        """New rows, of which the last have the rare values of the training table."""
        tables = self.tables(NEW_ROWS, "N")
        rare = {"tier": "t495", "vip": 1, "region": "isles", "roaming": "yes"}
        for name, table in tables.items():
            last = table["id"].str[-2:].astype(int) >= NEW_ROWS - 4
            changes = {key: table[key].mask(last, value) for key, value in rare.items() if key in table}
            tables[name] = table.assign(**changes).drop(columns="y", errors="ignore")
        return model.predict({"east": tables["east"]} if self.model == "FedAvg" else tables)


THREE = {"bank": ["age", "tier", "vip"], "telco": ["calls", "region", "roaming"], "shop": ["spend"]}
LABELS_ONLY = {"bank": [], "telco": ["age", "calls", "region", "roaming"]}
FUZZY = {"method": "fuzzy"}
ON_SHARES = {"dealer": True, "tolerance": 5e-5}

RUNS = {
    "split-p0": Run("SplitVFL", {"level": "P0", "head": [4]}, task="regression"),
    "split-p1": Run("SplitVFL", {"level": "P1", "head": [4]}, task="multiclass", columns=THREE),
    "split-p2": Run("SplitVFL"),
    "split-p2-labels-only": Run("SplitVFL", {"head": [4]}, columns=LABELS_ONLY),
    "split-p2-hidden": Run("SplitVFL", {"level": HIDDEN}, rows=12_000, **ON_SHARES),
    "split-p3": Run("SplitVFL", {"level": "P3", "head": [4]}, **ON_SHARES),
    "split-p4": Run("SplitVFL", {"level": "P4", "head": [4]}, **ON_SHARES),
    "agg-p0": Run("AggVFL", {"level": "P0"}),
    "agg-p1": Run("AggVFL", {"level": "P1"}, task="regression"),
    "agg-p2": Run("AggVFL", columns=THREE),
    "agg-p2-hidden": Run("AggVFL", {"level": HIDDEN}, **ON_SHARES),
    "agg-p3": Run("AggVFL", {"level": "P3"}, task="multiclass", **ON_SHARES),
    "agg-p4": Run("AggVFL", {"level": "P4"}, columns=THREE, **ON_SHARES),
    "agg-p4-no-dealer": Run("AggVFL", {"level": "P4"}, rows=700, tolerance=5e-5),
    "boost-p1": Run("SecureBoost", {"level": "P1"}),
    "boost-p2": Run("SecureBoost", {"max_depth": 2}, rows=1500),
    "fedavg-p1": Run("FedAvg", {"level": "P1", "module": [4]}, task="multiclass"),
    "fedavg-p2": Run("FedAvg", {"module": [4]}),
    "fuzzy": Run("AggVFL", {"level": "P1", "align": FUZZY}, rows=1000),
    "fuzzy-top-3": Run("AggVFL", {"level": "P1", "align": FUZZY | {"top_k": 3}}, rows=1000),
}
