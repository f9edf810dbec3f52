"""What crosses the wire in whole runs at P0, P1 and P2."""

import json

import numpy as np
import pytest

import vfl
from tests.tables import frames, parties_of
from vfl.networks.protocols.embeddings import SCALE

OPENING = [
    ">hello",
    "<hello",
    ">holdings",
    "<start",
    "<labelled",
    "<row_terms",
    "<goal",
    ">outline",
    "<shapes",
]
EPOCH_END = ["<is_best", ">saved"]
CLOSING = [">ready", "<ready"]


def fit(level, tables, **terms):
    model = vfl.SplitVFL(level=level, epochs=1, batch_size=400, baseline=False, **terms)
    return model.fit(parties_of(tables), record=True)


@pytest.mark.parametrize(
    ("level", "training"),
    [
        ("P0", ["<class_weights", ">embedding", "<labels", "<head", "<other_embeddings"]),
        ("P1", [">embedding", "<delta"]),
    ],
)
def test_a_passive_partys_messages(level, training):
    records = fit(level, frames()).views_["telco"].records
    names = ["<>"[record.sent] + record.name for record in records if record.phase != "align"]
    assert names == [*OPENING, *training, ">embedding", *EPOCH_END, *CLOSING]


def test_at_p2_nothing_a_passive_party_receives_or_stores_depends_visibly_on_the_labels(tmp_path):
    def run(names):
        tables = frames()
        tables["bank"]["y"] = np.random.default_rng(len(names[0])).choice(names, 400, p=[0.8, 0.2])
        return fit("P2", tables, class_weight=dict(zip(names, [1, 3], strict=True)))

    one, other = run(["repaid", "defaulted"]), run(["stayed on", "churned"])
    random = {"start", "public_key", "encrypted_delta", "opened_gradient"}
    for a, b in zip(one.views_["telco"].records, other.views_["telco"].records, strict=True):
        assert (a.name, a.array.shape) == (b.name, b.array.shape)
        if not a.sent and a.phase != "align" and a.name not in random:
            np.testing.assert_array_equal(a.array, b.array)
    one.save(tmp_path)
    stored = (tmp_path / "telco" / "model.json").read_text()
    assert "defaulted" not in stored
    assert "defaulted" in (tmp_path / "bank" / "model.json").read_text()
    report = json.loads(stored)["report"]
    assert report["metrics"] == report["baseline"] == {}
    assert not {"loss", "auc", "validation_loss"} & set(report["history"][0])


def test_the_masked_sum_hides_each_embedding_in_training_validation_and_prediction():
    tables = frames(parties=3)
    model = fit("P2", tables)
    model.predict(tables, record=True)
    for view, phase in [
        (model.views_, "train"),
        (model.views_, "validate"),
        (model.prediction_views_, "predict"),
    ]:
        assert not view["bank"].received("embedding")
        first, second = view["bank"].received("masked_embedding", phase)
        assert abs(np.unpackbits(first.view(np.uint8)).mean() - 0.5) < 0.02
        assert np.abs(first.view(np.int64) / SCALE).mean() > 1e6
        assert np.abs((first + second).view(np.int64) / SCALE).max() < 20
    before = model.prediction_views_["bank"].received("masked_embedding")[0]
    model.predict(tables, record=True)
    assert (before != model.prediction_views_["bank"].received("masked_embedding")[0]).all()
    assert "each one alone is masked" in model.disclosure_


def test_concatenated_embeddings_are_disclosed_as_visible():
    model = fit("P2", frames(parties=3), combine="concat")
    assert len(model.views_["bank"].received("embedding", "train")) == 2
    assert 'The embedding of every row from "shop" and "telco"' in model.disclosure_
