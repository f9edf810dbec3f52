"""Profiles against pooled references, and what each party is opened."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.outliers_influence import variance_inflation_factor

import vfl
from parties.net import Roster
from parties.workers import open_workers
from tests.modelling.lenders import COLUMNS, EVERYTHING, THREE, book, deal, opened, received
from vfl.statistics import binning, counts
from vfl.statistics.pair import Pair

NUMBERS = ["income", "age", "arrears", "spend", "tenure"]
OPEN = {"share": EVERYTHING}


@pytest.mark.parametrize("columns", [COLUMNS, THREE], ids=["two", "three"])
def test_statistics_equal_those_of_the_pooled_table(columns):
    frame = book()
    profiles = vfl.profile(deal(frame, columns, **dict.fromkeys(columns, OPEN)))
    x = frame[NUMBERS].assign(one=1.0).to_numpy()
    inflation = {name: variance_inflation_factor(x, place) for place, name in enumerate(NUMBERS)}
    for name, profile in profiles.items():
        table = profile.columns.droplevel(0)
        assert set(table.index) == set([*NUMBERS, "region"] if name == "bank" else columns[name])
        assert table["psi"].isna().all()
        for column in table.index.drop("region", errors="ignore"):
            assert table.at[column, "vif"] == pytest.approx(inflation[column], rel=1e-3)
        listed = profile.correlation.index.get_level_values("column")
        errors, is_own = (
            profile.correlation.to_numpy() - frame[listed].corr().to_numpy(),
            listed.isin(columns[name]),
        )
        known = is_own | is_own[:, None] | np.eye(len(listed), dtype=bool) | (name == "bank")
        assert np.array_equal(abs(errors) < 1e-4, known)
        for column in table.index.intersection(["arrears", "spend", "region"]):
            groups = frame[column] if column == "region" else pd.qcut(frame[column], 10)
            found, bins = pd.crosstab(groups, frame["y"]), profile.bins.query("column == @column")
            assert bins["events"].tolist() == found[1].tolist()
            evidence = np.log((shares := found / found.sum())[0] / shares[1])
            assert np.allclose(bins["weight_of_evidence"], evidence)
            assert table.at[column, "information_value"] == pytest.approx((shares[0] - shares[1]) @ evidence)
    assert len(profiles["bank"].correlation) == len(NUMBERS)


def test_without_share_no_name_or_statistic_reaches_another_party():
    frame = book(1000)
    profiles = vfl.profile(deal(frame, THREE), record=True)
    for name, profile in profiles.items():
        assert opened(profile.view) <= {"opened_variances"}
        assert set(profile.columns.index.get_level_values("party")) == {name}
        assert set(profile.correlation.index.get_level_values("party")) == {name}
        assert profile.columns["information_value"].notna().all() == (name == "bank")
        theirs = [column for other, listed in THREE.items() if other != name for column in listed]
        assert not any(json.dumps(column).encode() in received(profile.view) for column in theirs)
        assert not profile.view.received("shared_statistics")
    # What the third party hands in is uniform, whatever its columns hold.
    octets = np.concatenate([a.ravel() for a in profiles["bank"].view.received("masked_statistics")]).view(
        np.uint8
    )
    assert abs(np.unpackbits(octets).mean() - 0.5) < 0.01


def test_each_share_opens_only_its_own_direction():
    frame = book(1000)
    down = vfl.profile(deal(frame, bank={"share": ["statistics"]}), record=True)
    assert opened(down["bank"].view) == {"opened_variances"}
    assert down["telco"].columns["information_value"].notna().all()
    assert ("bank", "column 1") in down["telco"].correlation.index
    up = vfl.profile(deal(frame, telco={"share": ["statistics"]}), record=True)
    assert opened(up["telco"].view) == {"opened_variances"}
    assert list(up["bank"].columns.loc["telco"].index) == ["column 1", "column 2", "column 3"]
    assert up["bank"].bins.query("party == 'telco'")["bin"].str.startswith("bin ").all()
    assert b"arrears" not in received(up["bank"].view)
    assert up["bank"].columns.loc["telco", "information_value"].tolist() == pytest.approx(
        down["telco"].columns["information_value"].tolist()
    )


@pytest.mark.slow
@settings(max_examples=5)
@given(st.integers(0, 1000), st.floats(0.01, 0.6))
def test_bins_are_merged_on_shares_as_in_the_clear(seed, rate):
    rng = np.random.default_rng(seed)
    bins = rng.integers(0, [2, 5, 6, 6], (200, 4))
    events = (rng.random(200) < rate * bins[:, 2] / 3) * 1

    def program(net):
        with open_workers(1, None) as workers:
            own = events if net.is_active else bins
            return counts.class_counts(Pair(net, workers), own, {"b": 4}, 6, {"b": ["b"]})

    found = vfl.Threads().run(Roster("a", ("b",)), {"a": program, "b": program})
    assert found["a"] == {}
    for column, merged in zip(bins.T, found["b"]["b"], strict=True):
        assert merged.tolist() == binning.without_pure_bins(binning.count_events(column, events, 6)).tolist()
        assert merged.sum(axis=0).tolist() == np.bincount(events, minlength=2).tolist()
        assert merged[merged.any(axis=1)].min() >= min(binning.FEWEST, events.sum())


def test_too_few_rows_for_the_counts_are_refused():
    with pytest.raises(vfl.InputError, match="33 exact equations in the labels of only 100 people"):
        vfl.profile(deal(book(100), bank=OPEN))


@pytest.mark.parametrize("keys", [{"validation_from": "2025-07-01"}, {}], ids=["chosen", "halves"])
def test_stability_between_two_periods(keys):
    frame = book(2000).assign(applied=np.repeat(["2025-03-01", "2025-09-01"], 1000))
    frame.loc[1000:, "spend"] += 80
    frame.loc[:99, "tenure"] = np.nan
    table = vfl.profile(deal(frame, bank={"time_column": "applied", **keys}))["telco"].columns.loc["telco"]
    edges = pd.qcut(frame["spend"][: 1000 if keys else 2000], 10, retbins=True)[1][1:-1]
    before, after = (
        np.bincount(np.searchsorted(edges, half)) / 1000 for half in frame["spend"].to_numpy().reshape(2, -1)
    )
    assert table.at["spend", "psi"] == pytest.approx((after - before) @ np.log(after / before), rel=0.01)
    assert table.at["arrears", "psi"] < 0.05
    assert table["missing"].tolist() == [0, 0, 0.05]


def test_weak_repeated_and_leaking_columns_are_named(tmp_path):
    frame = book().assign(noise=np.random.default_rng(1).random(3000), twin=lambda f: f["income"] * 2)
    frame["<b>collected</b>"] = np.where(np.arange(3000) < 16, 1 - frame["y"], frame["y"])
    columns = {"bank": ["income"], "telco": ["arrears", "noise", "twin", "<b>collected</b>"]}
    with pytest.warns(UserWarning, match="collected.* alone predicts the label almost perfectly"):
        profiles = vfl.profile(deal(frame, columns, bank=OPEN, telco=OPEN), out=tmp_path)
    assert profiles["bank"].weak_columns() == {}
    assert set(profiles["bank"].columns.query("vif == inf").index) == {("bank", "income"), ("telco", "twin")}
    assert "noise" in profiles["telco"].weak_columns(information_value=0.05)
    page = (tmp_path / "bank" / "profile.html").read_text()
    assert "&lt;b&gt;collected" in page
    assert "<b>collected" not in page
    assert json.loads((tmp_path / "telco" / "profile.json").read_text())["party"] == "telco"


def test_an_active_party_with_only_labels_and_a_partner_with_only_categories():
    profiles = vfl.profile(deal(book(600, task="regression"), {"bank": [], "telco": ["region"]}, bank=OPEN))
    assert profiles["bank"].columns.empty
    assert profiles["telco"].columns.at[("telco", "region"), "information_value"] > 0.01
    assert "<h2>Bins" in profiles["bank"].to_html()


def test_correlations_are_withheld_where_they_could_be_solved_for_a_column():
    frame = book(40).join(pd.DataFrame(np.random.default_rng(0).normal(size=(40, 45))).add_prefix("x"))
    parties = deal(frame, {"bank": list(frame.filter(regex="^x")), "telco": ["spend"]}, telco=OPEN)
    with pytest.warns(UserWarning, match="could be solved for a partner's values"):
        profile = vfl.profile(parties, record=True)["bank"]
    assert opened(profile.view) == {"opened_counts"}
    assert profile.columns["vif"].isna().all()


@pytest.mark.parametrize(
    ("held_out", "share", "arrives"),
    [(300, EVERYTHING, True), (3, EVERYTHING, False), (300, ["statistics"], False)],
)
def test_stability_needs_drift_and_enough_people(held_out, share, arrives):
    frame = book(1000).assign(later=np.arange(1000) < held_out)
    profile = vfl.profile(deal(frame, bank={"validation_column": "later"}, telco={"share": share}))["bank"]
    assert profile.columns.loc["telco", "psi"].notna().tolist() == [arrives] * 3
