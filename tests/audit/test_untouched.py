"""The audit of inputs that are not preprocessed, and of modules with other types of number."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import vfl
from tests.training.test_inputs import FLOATS, IDS, TOKENS, Spy, bank, embedding, lab
from vfl.audit import examine

QUICK = {"epochs": 2, "batch_size": 120, "baseline": False}
SLOW = ["weight trajectory", "generative", "gradient matching"]


def audited(passive, active=None, level="P1", **scope):
    found = examine(vfl.SplitVFL(level=level, **QUICK), [active or bank(), passive], skip=SLOW, **scope)
    return found, found.frame().query("attacker == 'lab' and secret != 'features'").set_index("attack").score


def joined(x):
    return torch.cat([x["floats"], x["tokens"].float() / 40], dim=1)


@pytest.mark.slow
def test_tokens_are_counted_for_the_floor_and_the_backdoor_is_named_as_not_tried():
    bottom = nn.Sequential(nn.Embedding(40, 4, sparse=True), *embedding()[1:])
    found, scores = audited(lab(TOKENS[:, [0] * 5], bottom, optimizer=lambda p: torch.optim.SGD(p, lr=0.1)))
    assert found.leakage["label_auc_floor"] > 0.95  # the token is the label
    assert found.leakage["feature_r2"] > found.leakage["feature_r2_floor"] + 0.2
    assert scores["direction"] > 0.99 and scores["least squares"] > 0.9 and np.isnan(scores["backdoor"])
    assert all(
        words in " ".join(found.notes) for words in ('"backdoor" was not tried', "counts of its tokens")
    )


@pytest.mark.parametrize(
    ("data", "first"),
    [
        (TensorDataset(torch.from_numpy(FLOATS)), nn.Identity()),
        ({"floats": FLOATS, "tokens": TOKENS}, Spy(joined)),
    ],
    ids=["dataset", "dict"],
)
def test_the_values_of_a_dataset_or_a_dict_are_rebuilt(data, first):
    found, _ = audited(lab(data, nn.Sequential(first, nn.LazyLinear(8))))
    columns = found.strongest("features").columns
    assert min(columns[f"feature {place}"] for place in (1, 2, 3)) > 0.9


def test_texts_leave_the_features_not_tried_and_say_so():
    texts = [" ".join(map(str, row)) for row in TOKENS]
    lengths = Spy(lambda rows: torch.tensor([[len(row) / 10] for row in rows]))
    found, scores = audited(lab(texts, nn.Sequential(lengths, nn.Linear(1, 8)), collate_fn=list))
    assert found.leakage["feature_r2"] is None and scores["direction"] > 0.99
    assert 'The inputs of "lab" are not tensors of one size, so no attack' in " ".join(found.notes)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_of_number_and_an_untouched_label_holder(dtype):
    active = vfl.ActiveParty(
        "bank", TOKENS, ids=IDS, labels=TOKENS[:, 0] % 2, bottom=embedding(), preprocess=False
    )
    _, scores = audited(vfl.PassiveParty("lab", FLOATS, ids=IDS, bottom=nn.Linear(3, 8).to(dtype)), active)
    assert (
        scores[["least squares", "model completion", "backdoor"]].notna().all() and scores["direction"] > 0.99
    )


@pytest.mark.slow
@pytest.mark.parametrize("preprocess", [True, False])
def test_rows_that_a_partner_lacks_are_neither_granted_nor_scored(preprocess):
    half = vfl.PassiveParty("lab", FLOATS[::2], ids=IDS[::2], bottom=nn.Linear(3, 8), preprocess=preprocess)
    parties = [bank(), half, vfl.PassiveParty("shop", FLOATS[:, :1], ids=IDS)]
    model = vfl.SplitVFL(level="P1", partners="any", **QUICK)
    found = examine(model, parties, skip=[*SLOW, "least squares"], knowledge=vfl.audit.Knowledge(labels=50))
    frame = found.frame().set_index(["attack", "attacker", "victim"]).sort_index()
    labels, features = frame.loc["direction", "lab", "bank"], frame.loc["inversion", "bank", "lab"]
    assert frame.rows["direction", "shop", "bank"].item() == 480 - 50
    assert 180 <= labels.rows.item() + 50 <= 300 and labels.score.item() > 0.99
    assert features.rows.item() <= 300 and features.score.item() > 0.99
    assert "whose rows those are" in found.notes[-1]


@pytest.mark.slow
def test_trees_are_audited_where_a_partner_lacks_rows():
    parties = [
        bank(),
        *(vfl.PassiveParty(name, FLOATS[::n], ids=IDS[::n]) for name, n in (("lab", 2), ("shop", 1))),
    ]
    found = examine(vfl.SecureBoost(level="P1", partners="any", epochs=2, baseline=False), parties)
    assert (
        found.leakage["label_auc"] == 1
        and found.frame().query("secret != 'members'").score.between(0, 1).all()
    )
    assert "whose rows those are" in found.notes[-1]
