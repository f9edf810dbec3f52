"""Rare values are pooled only where that protects a partner, and many-valued categories keep their signal."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import vfl
from parties.data import IdRules, Preprocessor, Rarity, TableSpec, load
from tests.tables import parties_of

ROWS = 6_000


def towns(count=300, rows=ROWS):
    """Only the town bears on the label. Its own log-odds score AUC 0.86."""
    rng = np.random.default_rng(0)
    ids, town = [f"C{row}" for row in range(rows)], rng.integers(count, size=rows)
    y = rng.random(rows) < 1 / (1 + np.exp(-2 * rng.normal(size=count)[town]))
    return {
        "bank": pd.DataFrame({"id": ids, "u": rng.normal(size=rows), "y": y}),
        "telco": pd.DataFrame({"id": ids, "v": rng.normal(size=rows), "town": [f"t{k}" for k in town]}),
    }


def flagged(rows=2_000):
    """Each party has a flag that 0.4% of the rows raise."""
    tables, flag = towns(4, rows), np.arange(rows) % 250 == 0
    return {name: table.assign(flag=flag) for name, table in tables.items()}


def features(model, name):
    return Preprocessor.from_json(model.part(name).preprocessor).feature_names


def fit(model, tables, **options):
    with warnings.catch_warnings(action="ignore"):
        return model.fit([*parties_of(tables, **options), vfl.Dealer()])


@pytest.mark.parametrize(
    "model",
    [
        vfl.SecureBoost(level="P1", epochs=20, baseline=False),
        vfl.SplitVFL(level="P1", baseline=False),
        vfl.AggVFL(level="P1", baseline=False),
    ],
    ids=["trees", "split", "agg"],
)
def test_hundreds_of_values_keep_their_signal(model, tmp_path):
    tables = towns()
    fit(model, tables).save(tmp_path)
    assert model.metrics_["auc"] > 0.79 and not model.report_["warnings"]
    pd.testing.assert_frame_equal(vfl.load(tmp_path).predict(tables), model.predict(tables))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "width"), [(vfl.SplitVFL, 65), (vfl.AggVFL, 301)])
def test_at_p2_they_are_encoded_within_the_batch_rule(kind, width):
    model = fit(kind(epochs=1, baseline=False), towns())
    assert len(features(model, "telco")) == width
    assert not [text for text in model.report_["warnings"] if "equations" in text or "pooled" in text]


@pytest.mark.slow
def test_batches_too_small_for_them_give_a_warning_and_no_refusal():
    model = fit(vfl.AggVFL(epochs=1, batch_size=64, baseline=False), towns(600))
    assert len(features(model, "telco")) < 64 // 4
    assert any('"town"' in text and "rare_threshold" in text for text in model.report_["warnings"])


def test_a_wide_category_is_one_column_of_the_trees_importance():
    model = fit(vfl.SecureBoost(level="P1", epochs=8, baseline=False), towns())
    assert model.column_importance_["column"].tolist()[0] == "town"
    assert sorted(model.column_importance_["column"]) == ["town", "u", "v"]


@pytest.mark.parametrize(
    ("level", "keepers"),
    [("P1", {"bank", "telco"}), ("P2", {"bank"}), ("P3", set()), ("P4", {"bank", "telco"})],
)
def test_a_rare_flag_is_dropped_only_where_that_protects_a_partner(level, keepers):
    model = fit(vfl.AggVFL(level=level, epochs=1, baseline=False, validation_fraction=0), flagged())
    assert {name for name in model.parts_ if "flag" in features(model, name)} == keepers
    warned = {text.split(":")[0] for text in model.report_["warnings"] if "rare_threshold" in text}
    assert warned == {"bank", "telco"} - keepers


@pytest.mark.slow
def test_a_party_sets_its_own_threshold():
    model = vfl.AggVFL(epochs=1, baseline=False, validation_fraction=0)
    fit(model, flagged(), bank={"rare_threshold": 0.01}, telco={"rare_threshold": 0})
    assert ["flag" in features(model, name) for name in ("bank", "telco")] == [False, True]
    with pytest.raises(vfl.InputError, match=r"from 0 to 0\.5"):
        vfl.PassiveParty("telco", "telco.csv", rare_threshold=5)


@pytest.mark.parametrize(("thresholds", "kept"), [((0, 0), True), ((0, None), False)])
def test_among_silos_the_highest_threshold_holds(thresholds, kept):
    table = flagged()["bank"]
    silos = [
        kind(name, table, label_column="y", rare_threshold=threshold)
        for kind, name, threshold in zip((vfl.ActiveParty, vfl.PassiveParty), "ab", thresholds, strict=True)
    ]
    with warnings.catch_warnings(action="ignore"):
        model = vfl.FedAvg(epochs=1, batch_size="all", baseline=False, validation_fraction=0).fit(silos)
    assert ("flag" in features(model, "a")) == kept


def test_a_module_of_fixed_width_gets_the_features_that_it_was_sized_for():
    model = vfl.SplitVFL(
        level="P1", head=nn.Linear(1 + 8, 1), epochs=1, baseline=False, validation_fraction=0
    )
    assert "flag" not in features(fit(model, flagged(), telco={"bottom": nn.Linear(5, 8)}), "telco")
    assert "flag" in features(fit(model, flagged(), telco={"bottom": nn.LazyLinear(8)}), "telco")


def test_a_code_survives_storage_and_unseen_values_are_average():
    table = load(towns()["telco"], TableSpec(), IdRules(), name="telco")
    fitted = Preprocessor.fit(table, range(ROWS), Rarity(enough=5, coded=True))
    stored = Preprocessor.from_json(json.loads(json.dumps(fitted.to_json())))
    x = stored.transform(table, range(ROWS))
    assert set(np.unique(x[:, 1:])) == {-1, 1} and len(np.unique(x[:, 1:], axis=0)) == 300
    new = pd.DataFrame({"id": ["a", "b"], "v": 0, "town": ["T7", "nowhere"]})
    found = stored.transform(load(new, TableSpec(), IdRules(), name="telco", preprocessor=stored), [0, 1])
    # The first 16 bytes of SHAKE128("t7"), odd or even: stored models rely on them.
    assert "".join("+" if sign > 0 else "-" for sign in found[0, 1:17]) == "++--+--+++--+--+"
    np.testing.assert_allclose(found[1, 1:], x[:, 1:].mean(axis=0), atol=1e-5)


@given(
    st.lists(st.integers(0, 60), min_size=2, max_size=400).filter(sum),
    st.booleans(),
    st.integers(0, 300),
    st.none() | st.integers(16, 5_000),
)
def test_rarer_values_never_take_more_than_their_room(counts, coded, room, batch):
    counts = np.array(counts)
    common = np.flatnonzero(counts >= max(2, 0.005 * counts.sum()))
    own, shared, size = Rarity(coded=coded, rows_per_feature=8, batch_size=batch).choose(counts, room)
    assert len(own) + size <= len(common) + room
    assert set(common) <= {*own, *shared} and not set(own) & set(shared)
    assert 2 * size <= len(shared) and len(counts) - 1 not in shared


@pytest.mark.slow
def test_a_column_that_selection_dropped_is_not_asked_for():
    tables = towns(6, 1_500)
    tables["bank"] = tables["bank"].assign(hint=tables["bank"]["y"] + tables["telco"]["v"].to_numpy()[::-1])
    model = fit(vfl.SplitVFL(level="P1", epochs=3, methods=["select_features", "distill"]), tables)
    assert [part.report["dropped_columns"] for part in model.parts_.values()] == [["u"], ["v"]]
    fewer = {"bank": tables["bank"].drop(columns="u"), "telco": tables["telco"].drop(columns="v")[::2]}
    scores = model.predict(fewer, fallback=True)
    pd.testing.assert_frame_equal(
        scores, model.predict(tables | {"telco": tables["telco"][::2]}, fallback=True)
    )
    assert set(scores["status"]) == {"ok", "fallback"}
