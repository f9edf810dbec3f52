"""The demo: scikit-learn's copy of the Wisconsin breast cancer data, dealt between a clinic and a lab.

The data is by Wolberg, Street and Mangasarian (UCI, 1995). The parties and the IDs are made up.
"""

from pathlib import Path

import pandas as pd

from parties.data import write_csv
from parties.files import write_atomically

CLINIC = ["mean texture", "mean smoothness", "mean symmetry", "texture error"]
LAB = ["mean radius", "mean area", "mean concavity", "radius error", "worst radius", "worst concave points"]

JOB = """\
[job]
model = "split"
level = "P2"
epochs = 60
embedding_size = 3

[parties.clinic]
data = "clinic.csv"
id_column = "patient"
label_column = "diagnosis"

[parties.lab]
data = "lab.csv"
id_column = "patient"
"""


def tables() -> dict[str, pd.DataFrame]:
    """Each party's training table, and new rows for it under `<party>_new`. Each lacks rows of the other."""
    from sklearn.datasets import load_breast_cancer

    source = load_breast_cancer(as_frame=True)
    table = source.data.assign(diagnosis=source.target_names[source.target])
    table.insert(0, "patient", [f"P{number:04d}" for number in table.index])
    place = table.index % 25
    clinic, lab = table[["patient", *CLINIC, "diagnosis"]], table[["patient", *LAB]]
    return {
        "clinic": clinic[(place != 0) & (place != 1)],
        "lab": lab[(place != 0) & (place != 2)].iloc[::-1],
        "clinic_new": clinic[place == 0].drop(columns="diagnosis"),
        "lab_new": lab[place == 0].iloc[:0:-1],
    }


def write_demo(folder: Path) -> Path:
    """Writes the tables and their job. Returns the job's path."""
    for name, table in tables().items():
        write_csv(table, folder / f"{name}.csv")
    write_atomically(folder / "job.toml", JOB.encode())
    return folder / "job.toml"
