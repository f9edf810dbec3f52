"""A table for each loss, and each loss written out in plain torch."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

import vfl

COLUMNS = {"bank": ["a0", "a1"], "telco": ["b0", "b1"]}
FEATURES = [name for names in COLUMNS.values() for name in names]


def pooled(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    x, years = rng.normal(size=(rows, 4)), rng.uniform(0.2, 3, rows)
    signal = x @ [0.4, -0.3, 0.6, -0.5]
    claims, until, seen = rng.poisson(0.4 * years * np.exp(signal)), *rng.exponential(50, (2, rows))
    return pd.DataFrame(x, columns=FEATURES).assign(
        id=range(rows),
        years=years,
        claims=claims,
        visits=rng.poisson(300 * years * np.exp(signal)),
        cost=rng.gamma(claims, 2000),
        price=1000 + 50 * signal + 10 * rng.standard_t(2, rows),
        days=np.ceil(np.minimum(until / np.exp(signal), 2 * seen)),
        left=until / np.exp(signal) < 2 * seen,
        late=np.where(signal + 0.3 * rng.logistic(size=rows) > 0.6, "yes", "no"),
        fraud=(x[:, 0] + x[:, 3] + 0.3 * rng.logistic(size=rows) > 0.5).astype(int),
        band=np.array(["low", "mid", "top"])[
            np.digitize(signal + 0.2 * rng.logistic(size=rows), [-0.5, 0.5])
        ],
        weight=rng.integers(1, 4, rows),
    )


def focal(outputs, y):
    logits = outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], dim=1)
    p = logits.softmax(dim=1)[torch.arange(len(y)), y]
    return -((1 - p) ** 2) * p.log()


def focal_labels(outputs, y):
    p = torch.where(y > 0, outputs.sigmoid(), 1 - outputs.sigmoid())
    return -torch.where(y > 0, 0.25, 0.75) * (1 - p) ** 0.5 * p.log()


def tweedie(outputs, y, power=1.3):
    mean = outputs[:, 0].exp() * y[:, 1]
    return mean ** (2 - power) / (2 - power) - y[:, 0] * mean ** (1 - power) / (1 - power)


def cox(outputs, y):
    at_risk = y[None, :, 0] >= y[:, None, 0]
    return y[:, 1] * ((at_risk * outputs[:, 0].exp()).sum(dim=1).log() - outputs[:, 0])


def hinge(outputs, y):
    return (1 - (2 * y - 1) * outputs[:, 0]).relu() ** 2


@dataclass(frozen=True)
class Case:
    loss: object
    label: object
    reference: Callable
    keys: dict = field(default_factory=dict)

    def parties(self, frame, **more):
        options = {"bank": self.keys | more.pop("bank", {}) | more, "telco": more}
        return vfl.split_table(
            frame, label_column=self.label, columns=COLUMNS, id_column="id", options=options
        )


YEARS = {"exposure_column": "years"}
CASES = {
    "focal": Case("focal", "late", focal),
    "focal classes": Case("focal", "band", focal),
    "focal labels": Case({"kind": "focal", "gamma": 0.5, "alpha": 0.25}, ["late", "fraud"], focal_labels),
    "labels": Case(
        None,
        ["late", "fraud"],
        lambda o, y: functional.binary_cross_entropy_with_logits(o, y, reduction="none"),
    ),
    "poisson": Case(
        "poisson",
        "claims",
        lambda o, y: functional.poisson_nll_loss(o[:, 0] + y[:, 1].log(), y[:, 0], reduction="none"),
        YEARS,
    ),
    "tweedie": Case({"kind": "tweedie", "power": 1.3}, "cost", tweedie, YEARS),
    "huber": Case("huber", "price", lambda o, y: functional.huber_loss(o[:, 0], y, "none", 1.345)),
    "quantile": Case(
        {"kind": "quantile", "quantile": 0.8},
        "price",
        lambda o, y: torch.maximum(0.8 * (y - o[:, 0]), 0.2 * (o[:, 0] - y)),
    ),
    "cox": Case("cox", "days", lambda o, y: cox(o, y) + 0.05 * o.mean() ** 2, {"event_column": "left"}),
    "function": Case(hinge, "late", hinge),
}
