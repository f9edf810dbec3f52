"""What the parties see of trees on shares: uniform bytes in fixed shapes, but for the declared openings."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import vfl
from parties.ot import SilentReceiver, SilentSender
from tests.mpc.harness import assert_uniform
from tests.tables import frames, parties_of
from tests.trees.tables import SHARED, mixed
from vfl.audit.examination import audit
from vfl.mpc.backends.dealer import service
from vfl.mpc.backends.two_party import lattices
from vfl.trees.shared.forest import SharedForest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOOP = {"pairwise_key", "pairwise_keys", "is_best", "saved"}
OPENED = {"P4": {"opened_margins"}, "P3": {"opened_margins", "opened_splits", "opened_importance"}}
WITH_DEALER = {"dealer_seed", "corrections", "masked_inputs", "masked_words", "masked_flags"}
WITHOUT = {"encrypted_matrix", "masked_product", "transfer_corrections", "masked_tables", "silent_trees"}
SET_UP = {"silent_seed", "ot_offer", "ot_choices", "ot_rows"}


def recorded(tables, level):
    parties = parties_of(tables) + [vfl.Dealer()] * (len(tables) > 2)
    return vfl.SecureBoost(level=level, **SHARED | {"epochs": 2, "max_depth": 2}).fit(parties, record=True)


def shapes(view):
    after = [record for record in view.records if record.phase in ("prepare", "train")]
    return [(record.peer, record.sent, record.name, record.array.shape) for record in after]


@pytest.mark.parametrize(
    ("level", "holders"), [("P4", 2), ("P3", 3), pytest.param("P3", 2, marks=pytest.mark.slow)]
)
def test_views_are_uniform_and_keep_their_shapes(level, holders):
    tables = mixed(320, holders)
    other = {name: table.copy() for name, table in tables.items()}
    other["bank"]["y"] = np.where(np.arange(320) % 9, "no", "yes")
    other["telco"][["telco_0", "telco_1", "telco_2"]] = np.arange(960).reshape(-1, 3) % 2
    one, two = recorded(tables, level), recorded(other, level)
    for name in one.views_:
        assert shapes(one.views_[name]) == shapes(two.views_[name])
    masked, seen = WITH_DEALER if holders > 2 else WITHOUT, set()
    for name in tables:
        heard = defaultdict(list)
        for record in two.views_[name].records:
            if record.phase == "train" and not record.sent:
                heard[record.name].append(record.array)
        seen |= heard.keys()
        assert name == "bank" or heard.keys() & OPENED["P3"] <= {"opened_splits"} & OPENED[level]
        for message in heard.keys() & masked | heard.keys() & OPENED[level]:
            # A chooser pads its last byte with zeros, which would show in the shortest messages.
            arrays = [
                array for array in heard[message] if array.size > 64 or message != "transfer_corrections"
            ]
            assert_uniform(arrays, f"{message} at {name}")
    assert seen - SET_UP == LOOP | masked | OPENED[level]
    if holders > 2:
        assert {
            record.name
            for record in two.views_["dealer"].records
            if record.phase == "train" and not record.sent
        } == {"order"}
        np.testing.assert_equal(
            one.views_["dealer"].received("order"), two.views_["dealer"].received("order")
        )


def test_a_folder_holds_uniform_shares():
    model = vfl.SecureBoost(level="P4", **SHARED | {"max_bins": 30}).fit(
        [*parties_of(mixed(200)), vfl.Dealer()]
    )
    for part in model.parts_.values():
        forest = SharedForest.read(part.tensors)
        assert_uniform([forest.values], "leaves")
        assert_uniform([np.packbits(forest.choices[:, :168])], "splits")
    assert not SharedForest.read(model.part("telco").tensors).start.any()


def without_masks(monkeypatch):
    """The protocols still compute the same, with zeros for their masks."""

    def zeros(count, size):
        return np.zeros((count, size), np.uint8)

    monkeypatch.setattr(SilentSender, "take", lambda _, count, size: (zeros(count, size), zeros(count, size)))
    monkeypatch.setattr(
        SilentReceiver, "take", lambda _, count, size: (zeros(count, 1)[:, 0], zeros(count, size))
    )
    monkeypatch.setattr(lattices.lattice, "ternary", lambda _, count: np.zeros((count, lattices.N), np.int64))
    monkeypatch.setattr(service, "input_mask", lambda seed, number, shape: np.zeros(shape, np.uint64))
    monkeypatch.setattr(
        service, "order_stream", lambda *_: SimpleNamespace(octets=lambda size: zeros(1, size)[0])
    )


@pytest.mark.slow
@pytest.mark.parametrize(("level", "dealer"), [("P4", []), ("P3", [vfl.Dealer()])])
def test_the_audit_stays_at_its_floors_and_would_see_a_missing_mask(level, dealer, monkeypatch):
    def gains():
        estimator = vfl.SecureBoost(level=level, **SHARED | {"epochs": 2})
        found = audit(estimator, parties_of(frames(1500, columns=2)) + dealer).set_index("attack")
        return (found["score"] - found["floor"])[["shared nodes", "sides", "histograms"]]

    assert (gains() < 0.06).all()
    without_masks(monkeypatch)
    assert (gains() > 0.08).all()
