"""Three parties with three kinds of data: a scan of a digit, a note about it, and a table with the label.

    python examples/image_text_table.py

The scans are scikit-learn's digits (E. Alpaydin and C. Kaynak), with their lower half torn off. The notes and
the table are made up here. Each says a little about the digit, and only the model of all three says much.
"""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

import vfl

torch.manual_seed(0)
random = np.random.default_rng(0)
digits = load_digits()
labels, ids = digits.target, [f"form-{number}" for number in range(len(digits.target))]


# The archive has images. A Dataset is read a batch at a time, so it could as well open files.
class Scans(Dataset):
    def __len__(self):
        return len(digits.images)

    def __getitem__(self, row):
        return torch.tensor(digits.images[row, None, :4]) / 16


cnn = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.LazyLinear(8))
archive = vfl.PassiveParty("archive", Scans(), ids=ids, bottom=cnn, preprocess=False)

# The clerks have text, for two forms in three. Their collate function turns it into padded token IDs.
WORDS = ["", "it", "looks", "not", "odd", "even", "to", "me"]


def note(digit):
    said, other = ("odd", "even") if digit % 2 else ("even", "odd")
    return random.choice([f"it looks {said}", f"not {other}", f"it looks not {other} to me", f"{said} to me"])


def tokens(notes):
    rows = [torch.tensor([WORDS.index(word) for word in text.split()]) for text in notes]
    return pad_sequence(rows, batch_first=True, padding_side="left")


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), 8, padding_idx=0)
        self.gru = nn.GRU(8, 8, batch_first=True, bias=False)  # so that padding leaves its state at zero

    def forward(self, batch):
        return self.gru(self.embedding(batch))[1][0]


noted = [row for row in range(len(ids)) if row % 3]
clerks = vfl.PassiveParty(
    "clerks",
    [str(note(labels[row])) for row in noted],
    ids=[ids[row] for row in noted],
    bottom=Reader(),
    preprocess=False,
    collate_fn=tokens,
)

# The office has a table, which vfl prepares itself, and the labels.
table = pd.DataFrame({"id": ids, "estimate": labels + random.normal(0, 1, len(labels)), "digit": labels})
office = vfl.ActiveParty("office", table, label_column="digit")

# P1 trains any module, and shows the labels to the partners: see model.disclosure_.
model = vfl.SplitVFL(level="P1", partners="any", combine="concat", task="classification", epochs=10)
model.fit([office, archive, clerks])
print(
    f"validation accuracy {model.metrics_['accuracy']:.3f}, the table alone {model.baseline_['accuracy']:.3f}"
)
print(model.predict([office, archive, clerks])[["id", "prediction", "partners"]].head(3))
