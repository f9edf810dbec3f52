"""Trees on shares against plain boosting with the same rounding: every split, leaf and prediction."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import vfl
from parties.data import load
from tests.tables import parties_of
from tests.trees import plain_boosting
from tests.trees.tables import SHARED, mixed
from vfl.mpc.backends.two_party import arithmetic
from vfl.objectives.metrics import loss_of
from vfl.trees.columns import tree_columns
from vfl.trees.prediction import Stored
from vfl.trees.shared.candidates import candidates
from vfl.trees.shared.forest import SharedForest
from vfl.trees.shared.shapes import Outline, Shapes


class Pooled:
    """What the parties of a recorded run would have found together in the clear."""

    def __init__(self, model, parties, weights=None):
        self.model, self.parties = model, {p.name: p for p in parties if p.name in model.parts_}
        self.stored = {name: Stored.read(model.part(name)) for name in model.roster_.holders}
        self.rules, sides, columns, ordered, counts = {}, [], [], [], []
        for name, stored in self.stored.items():
            monotone = self.parties[name].spec.monotone
            directions = np.array([monotone.get(c.name, 0) for c in tree_columns(stored.preprocessor)], int)
            x = stored.bins.apply(model.kept_[name]["x"])
            count = x.shape[1] * (model.terms_.max_bins - 1)
            self.rules[name], flags = candidates(x, replace(stored.bins.columns, monotone=directions), count)
            sides.append(self.rules[name].sides(x).T)
            columns.append(self.rules[name].column + sum(counts))
            ordered.append(flags)
            counts.append(x.shape[1])
        self.loss, y = loss_of(self.stored["bank"].target), model.kept_["bank"]["y"]
        shapes = Shapes(model.terms_, len(y), Outline(tuple(counts), False, self.loss.classes))
        weights = np.ones(len(y)) if weights is None else weights(model.kept_["bank"])
        self.splits, self.gains, self.leaves, self.offset, self.scale = plain_boosting.boost(
            shapes, *map(np.hstack, (sides, columns, ordered)), self.loss.targets(y), weights / weights.mean()
        )
        self.edges = np.cumsum([0, *shapes.widths])

    def scores(self):
        """Of all rows, in the order of their IDs."""
        sides = []
        for name, stored in self.stored.items():
            party = self.parties[name]
            table = load(
                party.data, party.spec, self.model.terms_.ids, name=name, preprocessor=stored.preprocessor
            )
            sides.append(
                self.rules[name].sides(stored.binned(table, np.argsort(party.data["id"].to_numpy()))).T
            )
        margins = (
            self.offset
            + self.scale * plain_boosting.leaf_sums(self.splits, self.leaves, np.hstack(sides)) / 1024
        )
        if not self.loss.classes:
            return margins * self.stored["bank"].target.scale + self.stored["bank"].target.mean
        return expit(margins) / (expit(margins).sum(1, keepdims=True) if self.loss.outputs > 1 else 1)


def assert_follows(model, parties, weights=None):
    plain, forests = Pooled(model, parties, weights), {}
    for name in model.roster_.holders:
        forests[name] = SharedForest.read(model.part(name).tensors)
    splits = plain.splits.ravel()
    assert (splits >= 0).sum() > len(plain.splits)
    if model.report_["level"] == "P4":
        choices = np.bitwise_xor.reduce([forest.choices for forest in forests.values()])
        np.testing.assert_array_equal(choices, splits[:, None] == np.arange(choices.shape[1]))
    else:
        for (name, forest), low, high in zip(forests.items(), plain.edges, plain.edges[1:], strict=False):
            own = np.flatnonzero((low <= splits) & (splits < high))
            np.testing.assert_array_equal(forest.places, own)
            np.testing.assert_array_equal(forest.rules.left, plain.rules[name].left[splits[own] - low])
            np.testing.assert_array_equal(forest.rules.column, plain.rules[name].column[splits[own] - low])
            share = plain.gains.ravel()[own].sum() / plain.gains.sum()
            assert model.importance_.loc[name].tolist() == pytest.approx([len(own), share], abs=0.005)
    np.testing.assert_array_equal(
        sum(forest.values for forest in forests.values()).view(np.int64), plain.leaves
    )
    scored, expected = model.predict(parties).sort_values("id"), plain.scores()
    np.testing.assert_allclose(scored.iloc[:, -expected.shape[1] :], expected, rtol=1e-9)
    return plain


def fit(parties, level="P4", **terms):
    return vfl.SecureBoost(level=level, **SHARED | terms).fit(parties, record=True)


@pytest.mark.parametrize(
    ("level", "holders", "task"),
    [
        ("P4", 2, "binary"),
        ("P3", 2, "multiclass"),
        ("P3", 3, "regression"),
        pytest.param("P3", 2, "regression", marks=pytest.mark.slow),
        pytest.param("P4", 3, "multiclass", marks=pytest.mark.slow),
    ],
)
def test_every_split_and_leaf_is_that_of_plain_boosting(level, holders, task):
    parties = parties_of(mixed(300, holders, task)) + [vfl.Dealer()] * (holders > 2)
    plain = assert_follows(fit(parties, level), parties)
    assert (plain.splits < 0).any()


@pytest.mark.slow
@pytest.mark.parametrize(("task", "dealer"), [("binary", [vfl.Dealer()]), ("regression", [])])
def test_so_it_is_with_every_option(task, dealer):
    tables = mixed(300, task=task)
    tables["bank"]["w"] = np.exp(tables["bank"]["bank_2"] / 2)
    own = {"weight_column": "w", "monotone": {"bank_1": 1}}
    parties = parties_of(tables, bank=own, telco={"monotone": {"telco_1": -1, "telco_2": 1}}) + dealer
    terms = {"row_fraction": 0.8, "column_fraction": 0.7, "own_trees": 1, "l1": 0.5, "l2": 1, "min_gain": 0}
    classes = {"class_weight": {"yes": 3, "no": 1}} if task == "binary" else {}

    def weights(kept):
        return np.exp(kept["x"][:, 2] / 2) * (1 + 2 * kept["y"] if classes else 1)

    assert_follows(fit(parties, **terms, **classes), parties, weights)


@pytest.mark.slow
@pytest.mark.parametrize("dealer", [[], [vfl.Dealer()]], ids=["no dealer", "dealer"])
def test_an_active_party_may_hold_only_labels(dealer):
    tables = mixed(200)
    parties = parties_of(tables | {"bank": tables["bank"][["id", "y"]]}) + dealer
    assert_follows(
        fit(parties, "P3" if dealer else "P4", max_depth=2, epochs=2, validation_fraction=0), parties
    )


@pytest.mark.slow
def test_so_it_is_where_columns_are_chosen_by_lattices(monkeypatch):
    monkeypatch.setattr(arithmetic, "wants_lattices", lambda x, count: True)  # as they are for many rows
    parties = parties_of(mixed(300))
    assert_follows(fit(parties), parties)
