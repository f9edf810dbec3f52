"""The three lines that open every disclosure."""

import pytest

import vfl
from parties.net import Roster
from vfl.horizontal.silos import disclosure as horizontal
from vfl.networks import family
from vfl.trees import disclosure as trees

ROSTER = Roster("bank", ("telco",), "notary")
HIDDEN = vfl.P2(hide_embeddings=True)


@pytest.mark.parametrize(
    ("family", "model", "closes_labels", "closes_columns"),
    [
        (family, vfl.SplitVFL(level="P0"), 'level = "P4" closes', 'level = "P3" or "P4" closes'),
        (family, vfl.AggVFL(level="P1"), 'level = "P4" closes', 'level = "P3" or "P4" closes'),
        (family, vfl.SplitVFL(level="P2"), 'level = "P4" closes', 'level = "P3" or "P4" closes'),
        (family, vfl.SplitVFL(level=HIDDEN), 'level = "P4" closes', 'level = "P3" or "P4" closes'),
        (family, vfl.SplitVFL(level="P3"), 'level = "P4" closes', 'level = "P4" closes'),
        (family, vfl.SplitVFL(level="P4"), "No label is shown", "No setting closes"),
        (trees, vfl.SecureBoost(level="P1"), 'level = "P2" narrows', 'level = "P4" does'),
        (trees, vfl.SecureBoost(level="P2"), 'level = "P4" does', 'level = "P4" does'),
    ],
)
def test_each_line_names_the_setting_that_closes_its_leak(family, model, closes_labels, closes_columns):
    summary = family.disclose(model.terms(), ROSTER).summary
    assert list(summary) == ["Labels", "Partners' columns", "List of customers"]
    assert closes_labels in summary["Labels"]
    assert closes_columns in summary["Partners' columns"]
    assert 'reveal = "count" in [align] closes that' in summary["List of customers"]


@pytest.mark.parametrize("level", ["P1", "P2"])
def test_horizontal_learning_has_all_three_lines(level):
    summary = horizontal.disclose(vfl.FedAvg(level=level).terms(), ROSTER).summary
    assert len(summary) == 3
    assert not any("does not sum that up" in line for line in summary.values())
