"""A made-up loan book whose truth is known, dealt to two or three parties."""

import numpy as np
import pandas as pd

import vfl

COLUMNS = {"bank": ["income", "age", "region"], "telco": ["arrears", "spend", "tenure"]}
THREE = {"bank": ["income", "age", "region"], "shop": ["spend"], "telco": ["arrears", "tenure"]}
EVERYTHING = ["names", "statistics", "coefficients", "reasons", "drift"]


def book(rows=3000, seed=0, task="binary"):
    """Columns have units of their own, one has a heavy tail, and some correlate across parties."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 5))
    frame = pd.DataFrame(
        {
            "id": [f"C{seed}-{row}" for row in range(rows)],
            "income": 40_000 + 12_000 * z[:, 0],
            "age": np.round(45 + 11 * z[:, 1]),
            "region": rng.choice(["north", "south", "west"], rows, p=[0.5, 0.3, 0.2]),
            "arrears": np.exp(z[:, 2]),
            "spend": 300 + 80 * (0.8 * z[:, 0] + 0.6 * z[:, 3]),
            "tenure": 5 + 2 * (0.5 * z[:, 1] + z[:, 4]),
            "w": rng.uniform(0.5, 3, rows),
        }
    )
    logit = -1.5 - 0.7 * z[:, 0] + 0.3 * frame["arrears"] - 0.4 * z[:, 4] + 0.6 * (frame["region"] == "west")
    noisy = logit + rng.logistic(size=rows)
    labels = {"binary": (noisy > 0) * 1, "regression": 500 + 40 * noisy}
    return frame.assign(y=labels.get(task, pd.qcut(noisy, 3, ["low", "mid", "top"]).astype(str)))


def deal(frame, columns=COLUMNS, **options):
    return vfl.split_table(frame, label_column="y", columns=columns, id_column="id", options=options)


def design(frame):
    """The pooled columns as statsmodels takes them, under the names of vfl's coefficients."""
    levels = {f"region={name}": (frame["region"] == name) * 1.0 for name in ("south", "west")}
    return frame[["income", "age", "arrears", "spend", "tenure"]].assign(**levels, **{"(intercept)": 1.0})


def logits(scores):
    return np.log(scores["p_1"] / scores["p_0"])


def received(view):
    """All the bytes that a party was sent."""
    return b"".join(record.array.tobytes() for record in view.records if not record.sent)


def opened(view):
    return {record.name for record in view.records if not record.sent and record.name.startswith("opened_")}
