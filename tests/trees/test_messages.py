"""What crosses the wire, and what each side refuses."""

import json

import numpy as np
import pytest

from parties.crypto.paillier import Ciphertexts, PrivateKey
from parties.errors import PeerError
from parties.net import Channel
from tests.tables import frames
from tests.trees.tables import fit, forest_of, mixed
from vfl.audit.trees import read_trees
from vfl.trees import prediction
from vfl.trees.forest import LEAF, NO_PARENT
from vfl.trees.prediction import Stored


def names(view, phase="train"):
    return ["<>"[record.sent] + record.name for record in view.records if record.phase == phase]


@pytest.mark.parametrize(("level", "key", "how"), [("P1", [], ""), ("P2", ["<public_key"], "encrypted_")])
def test_a_passive_partys_messages(level, key, how):
    tables = frames()
    tables["bank"] = tables["bank"][["id", "y"]]
    model = fit(tables, record=True, level=level, epochs=1, max_depth=2)
    histograms, splits = [">counts", f">{how}sums"], ["<splits", "<left_bins", ">sides"]
    assert names(model.views_["telco"]) == [
        *(">columns", "<outputs", *key),
        *("<chosen_columns", "<sample", f"<{how}gradients", *histograms),
        *(*splits, *histograms),
        *splits,
        *("<is_best", ">saved"),
    ]


def test_a_level_is_one_exchange_and_has_one_histogram_for_two_siblings():
    model = fit(frames(2000, columns=1), record=True, epochs=1)
    view, owners = model.views_["bank"], forest_of(model).owner
    last = owners[3:7]
    assert set(owners[:3]) == {0, 1}
    directions = "".join(name[0] for name in names(view))
    assert directions.count("><") == 1 + 2 + (1 in last) + 1  # the root, the levels, the checkpoint
    assert [len(counts) for counts in view.received("counts")] == [1, 1, 2]


def test_prediction_is_one_message_a_batch_and_hides_sides_that_own_splits_rule_out(monkeypatch):
    tables = mixed()
    model = fit(tables)
    whole = model.predict(tables, record=True)
    sent = names(model.prediction_views_["telco"], "predict")
    assert sent == [">answers", ">drift_figure", ">ready", "<ready"]
    rules = Stored.read(model.part("telco")).rules
    (bits,) = model.prediction_views_["bank"].received("answers")
    answers = np.unpackbits(bits, count=400 * len(rules)).reshape(-1, 400).astype(bool)
    below = np.flatnonzero(rules.parent != NO_PARENT)
    above, right = np.divmod(rules.parent[below], 2)
    assert len(below)
    assert not np.any(answers[below] & (answers[above] == right[:, None]))

    monkeypatch.setattr(prediction, "_BATCH_ANSWERS", 150 * 3 << 3)
    assert model.predict(tables, record=True).equals(whole)
    assert len(model.prediction_views_["bank"].received("answers")) == 3


def test_the_last_splits_are_shown_to_their_owner_alone():
    model = fit(mixed(), record=True, epochs=6, max_depth=1)
    owners = forest_of(model).owner
    assert {0, 1} <= set(owners)
    assert not model.views_["telco"].received("sides")


def test_own_trees_are_unseen():
    model = fit(mixed(), record=True, own_trees=2)
    forest = forest_of(model)
    assert set(forest.owner[forest.tree < 2]) == {LEAF, 0}
    assert 1 in forest.owner[forest.tree == 2]
    assert names(model.views_["telco"])[2:8] == ["<chosen_columns", "<is_best", ">saved"] * 2


def test_at_p2_every_ciphertext_is_fresh():
    """Where the rows' ciphertexts are made without randomness, the histograms still come back with some."""
    key, tables = PrivateKey.generate(2048), mixed(200)
    view = fit(tables, record=True, level="P2", epochs=1).views_["telco"]
    (rows,) = view.received("encrypted_gradients")
    assert len(np.unique(rows[:, 0], axis=0)) == len(rows)  # though the first tree has two gradients in all
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            PrivateKey, "zeros", lambda _, count: Ciphertexts(key.public, key.public.ring.ones(count))
        )
        sums = fit(tables, record=True, level="P2", epochs=1).views_["bank"].received("encrypted_sums")
    packed = Ciphertexts.from_words(key.public, np.concatenate(sums)).integers()
    assert all(number % key.public.n != 1 for number in packed)  # as (1 + n)^m would be, with no rⁿ


def test_at_p2_a_passive_party_reads_the_same_if_the_classes_change_places():
    """So neither the sample nor the choice of which side is left says which rows have the positive class."""
    tables = mixed()
    flipped = tables | {"bank": tables["bank"].assign(y=tables["bank"]["y"] == "no")}
    one, other = (
        fit(t, record=True, level="P2", row_fraction=0.6).views_["telco"] for t in (tables, flipped)
    )
    for name in ("sample", "splits", "left_bins", "sides"):
        np.testing.assert_array_equal(*(np.concatenate(view.received(name)) for view in (one, other)))


def test_a_folder_holds_nothing_of_another_party(tmp_path):
    model = fit(mixed(), out=tmp_path)
    active, passive = ((tmp_path / name / "model.json").read_text() for name in ("bank", "telco"))
    assert "telco_0" not in active
    assert not any(secret in passive for secret in ("bank_0", '"yes"', '"auc"', '"loss"', '"gain"'))
    assert "importance" not in json.loads(passive)["report"]
    assert {name.split(".")[0] for name in model.part("telco").tensors} == {"rules", "bins"}
    thresholds = [model.part(name).tensors["bins.thresholds"] for name in ("bank", "telco")]
    assert not set(thresholds[0][thresholds[0] % 0.5 > 0]) & set(thresholds[1])


def test_no_node_is_below_the_minimum():
    model = fit(mixed(), record=True, min_node_size=25, max_depth=6, row_fraction=0.7)
    trees = read_trees(model.views_["telco"], "bank", model.terms_, 400)
    sizes = [np.isin(s, t.sample).sum() for t in trees for cut in t.cuts for s in (cut.left, cut.right)]
    assert 25 <= min(sizes) < 30


def first_only(bits):
    return np.packbits(np.arange(8 * bits.shape[-1]) == 0) + 0 * bits


@pytest.mark.parametrize(
    ("level", "sender", "message", "change", "complaint"),
    [
        ("P1", "bank", "sides", first_only, "fewer than 10 rows"),
        ("P1", "bank", "left_bins", np.zeros_like, "fewer than 10 rows"),
        ("P1", "bank", "left_bins", lambda bits: bits | 0b01010101, "not at one threshold"),
        ("P1", "bank", "splits", lambda told: told + 100, "column that the tree does not have"),
        ("P1", "bank", "sample", first_only, "sample is not"),
        ("P1", "bank", "outputs", np.zeros_like, "number of outputs"),
        ("P1", "telco", "sides", first_only, "do not match its histogram"),
        ("P1", "telco", "counts", lambda counts: counts * 2, "do not add up"),
        ("P1", "telco", "columns", lambda columns: columns * 0, "number of bins"),
        ("P2", "telco", "encrypted_sums", lambda sums: sums * (1 << 2000), "out of range"),
    ],
)
def test_a_wrong_message_is_refused(level, sender, message, change, complaint, monkeypatch):
    send = Channel.send

    def altered(channel, declared, value):
        send(
            channel, declared, change(value) if declared.name == message and channel.peer != sender else value
        )

    monkeypatch.setattr(Channel, "send", altered)
    with pytest.raises(PeerError, match=f'"{sender}" sent a message that breaks the protocol.*{complaint}'):
        fit(frames(), level=level)
