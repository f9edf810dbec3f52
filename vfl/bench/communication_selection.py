"""Selection of rows, columns and embeddings' components, on a table with planted noise."""

import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from parties.party import ActiveParty, Holder, PassiveParty
from vfl.analysis.valuation_rows import Pool
from vfl.bench.trials import Say, Spread, tuned
from vfl.estimators.networks import SplitVFL
from vfl.jobs.job import read_job
from vfl.methods import SelectComponents, SelectFeatures, SelectSamples
from vfl.objectives.metrics import gain_sign

# Fewer rows mean fewer steps and, by default, more weight decay. So these two are what every arm tunes.
SETTINGS = [{"batch_size": size, "weight_decay": decay} for size in (128, 256) for decay in (2e-4, 6e-4)]
EPOCHS = 10
PLANTED = 10
FRACTION = 0.49  # a little under half, to pay for the messages of the draw


class Tables(NamedTuple):
    name: str
    parties: list[Holder]


class Trial(NamedTuple):
    metric: str
    value: float
    bytes: int  # in training
    all_bytes: int
    planted: int  # columns dropped
    real: int


def read_tables(job: Path | None, rows: int = 6000) -> Tables:
    """A job's parties, or two with generated tables."""
    if job is not None:
        return Tables(str(job), [party for party in read_job(job).parties() if isinstance(party, Holder)])
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x").rename_axis("id")
    y = x.sum(axis=1) / 2 + random.logistic(size=rows) > 1
    bank = ActiveParty("bank", x.iloc[:, :4].assign(y=y), label_column="y")
    return Tables("a generated table", [bank, PassiveParty("telco", x.iloc[:, 4:])])


def with_noise(party: Holder, seed: int) -> Holder:
    """A passive party gets PLANTED columns of noise."""
    if isinstance(party, ActiveParty):
        return party
    pool = Pool(party, SplitVFL().terms())
    noise = np.random.default_rng([seed, *party.name.encode()]).normal(size=(PLANTED, len(pool.table)))
    return pool.widened({f"planted noise {number}": values for number, values in enumerate(noise)})


def _trial(tables: Tables, arm: SplitVFL, noisy: bool, setting: dict[str, float], seed: int) -> Trial:
    model = copy.copy(arm).set_params(random_state=seed, **setting)
    model.fit([with_noise(party, seed) if noisy else party for party in tables.parties], progress=False)
    name, value = next(iter(model.metrics_.items()))
    dropped = [c for part in model.parts_.values() for c in part.report.get("dropped_columns", [])]
    planted = sum(name.startswith("planted noise") for name in dropped)
    sent, all_sent = model.history_["bytes"].sum(), sum(model.report_["bytes_sent"].values())
    return Trial(name, value, sent, all_sent, planted, len(dropped) - planted)


def run(tables: Tables, seeds: int, say: Say) -> dict[str, dict[str, object]]:
    """Each arm's best setting, its metric under that metric's name, and its traffic."""
    say(f"Selection on {tables.name}, {EPOCHS} epochs: the metric, its change, and training bytes")
    model = partial(SplitVFL, level="P1", epochs=EPOCHS, baseline=False)
    arms = {
        "baseline": (model(), False),
        "rows by class": (model(methods=[SelectSamples(fraction=FRACTION, by="class")]), False),
        "rows by leverage": (model(methods=[SelectSamples(fraction=FRACTION)]), False),
        "rows at random": (model(methods=[SelectSamples(fraction=FRACTION, by="random")]), False),
        "half the epochs": (model(epochs=EPOCHS // 2), False),
        "3 of 8 components": (model(methods=[SelectComponents(keep=3 / 8, after=1)]), False),
        "embeddings of 3": (model(embedding_size=3), False),
        "noise planted": (model(), True),
        "columns selected": (model(methods=[SelectFeatures()]), True),
    }
    found: dict[str, dict[str, object]] = {}
    for name, (arm, noisy) in arms.items():
        trial = partial(_trial, tables, arm, noisy)
        setting, runs = tuned(trial, SETTINGS, seeds, lambda run: gain_sign(run.metric) * run.value)
        metric, value = runs[0].metric, Spread([run.value for run in runs])
        sent, all_sent = map(int, np.mean([(run.bytes, run.all_bytes) for run in runs], axis=0))
        if name == "baseline":
            plain_value, plain_sent = value, sent
        change, traffic = value - plain_value, sent / plain_sent
        found[name] = {**setting, metric: value, "bytes": sent, "all_bytes": all_sent}
        found[name] |= {"change": change, "traffic": traffic}
        say(f"  {name:18}{metric} {value.shown('.4f', 1)}   {change.shown('+.4f', 1)}   {traffic:.1%}")
    count = PLANTED * (len(tables.parties) - 1)
    planted, real = Spread([run.planted for run in runs]), Spread([run.real for run in runs])
    found["columns selected"] |= {"planted": count, "dropped": {"planted": planted, "real": real}}
    say(
        f"  It dropped {planted.shown('.1f', 1)} of {count} planted columns, and "
        f"{real.shown('.1f', 1)} real ones."
    )
    return found
