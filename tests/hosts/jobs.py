"""A small job whose parties are on loopback."""

import json

import numpy as np
import pandas as pd

from tests.hosts.sites import make_sites
from vfl.levels import LEVELS, P2

ALL_LEVELS = {
    level.name: level for level in (*(kind() for kind in LEVELS.values()), P2(hide_embeddings=True))
}
SMALL = {"epochs": 3, "batch_size": 40, "random_state": 0, "allow_small_batches": True, "baseline": False}


def tables(rows=160):
    """Each party's table. Only "bank" has customer-0, and only it lacks customer-1."""
    x = np.random.default_rng(0).normal(size=(rows, 5))
    whole = pd.DataFrame(x, columns=list("abcde")).round(3)
    whole.insert(0, "id", [f"customer-{number}" for number in range(rows)])
    whole["late"] = np.where(x @ [1, 0, 2, -1, 1] > 0, "yes", "no")
    return {
        "bank": whole[["id", "a", "b", "late"]].drop(index=1),
        "telco": whole[["id", "c", "d"]].iloc[:0:-1],
        "insurer": whole[["id", "e"]].iloc[1:],
    }


class JobFolder:
    def __init__(self, folder, names=("bank", "telco"), listeners=("bank", "notary")):
        self.folder, self.names = folder, names
        self.sites = make_sites(folder / "keys", names, listeners)
        for name, table in tables().items():
            table.to_csv(folder / f"{name}.csv", index=False)

    def write(self, file="job.toml", sites=None, level_options=None, **terms):
        """A term of None is left out. Unless a test asks, nobody waits for a party that it has killed."""
        terms = {"level": "P1", "active": "bank", "reconnect_timeout": 0, **SMALL, **terms}
        job = {key: value for key, value in terms.items() if value is not None}
        sections = {"job": job, "level": level_options or {}}
        for name, site in (sites or self.sites).items():
            keys = {"role": "dealer"} if name == "notary" else {"data": f"{name}.csv", "id_column": "id"}
            keys |= {"label_column": "late"} if name == "bank" else {}
            sections[f"parties.{name}"] = keys | {
                key: str(value) for key, value in vars(site).items() if value
            }
        lines = [
            line
            for title, keys in sections.items()
            for line in (f"[{title}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()))
        ]
        (self.folder / file).write_text("\n".join(lines))
        return self
