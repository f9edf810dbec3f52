"""Contributions and reasons."""

import numpy as np
import pytest

import vfl
from tests.modelling.lenders import COLUMNS, THREE, book, deal, design, logits, received

pytestmark = pytest.mark.filterwarnings("ignore:.*steps", "ignore:.*stop far short", "ignore:.*chance")

REASONS = {"share": ["reasons", "names"]}
QUICK = {"epochs": 4, "baseline": False}


def total(frame):
    return frame["base"] + frame.filter(like="contribution_").sum(axis=1)


def reasons(frame):
    return [
        [text for text in row if isinstance(text, str)] for row in frame.filter(like="reason_").to_numpy()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (vfl.SplitVFL(level="P1", combine="concat", calibration=True, **QUICK), THREE),
        (vfl.SplitVFL(level="P2", epochs=1, baseline=False), THREE),
        (vfl.AggVFL(level="P3", **QUICK), COLUMNS),
        (vfl.Scorecard(level="P1", standard_errors=False, **QUICK), COLUMNS),
        (vfl.SecureBoost(level="P1", **QUICK), THREE),
    ],
    ids=["split", "masked", "P3", "scorecard", "trees"],
)
def test_contributions_sum_to_the_logit(model, columns):
    frame = book(1200)
    parties = deal(frame, columns, **dict.fromkeys(columns, REASONS))
    found = model.fit(parties).explain(parties)
    assert list(found.filter(like="contribution_")) == [f"contribution_{name}" for name in columns]
    assert np.allclose(total(found), logits(model.predict(parties)), atol=1e-4)
    assert found["base"].nunique() == 1
    assert {text for row in reasons(found) for text in row} <= {
        c for listed in columns.values() for c in listed
    }
    worst = frame["arrears"].nlargest(30).index
    assert np.mean(["arrears" in row for row in reasons(found.loc[worst])]) > 0.8


@pytest.mark.slow
def test_a_linear_models_contributions_and_reasons_are_exact():
    frame = book(1500)
    parties = deal(frame, telco=REASONS)
    model = vfl.AggVFL(level="P1", weight_decay=0, validation_fraction=0).fit(parties)
    found, x = model.explain(parties), design(frame)
    for name in COLUMNS:
        weights = model.coefficients(name)["coefficient"].drop("(intercept)", errors="ignore")
        effects = ((x - x.mean())[weights.index] * weights).T.groupby(lambda term: term.split("=")[0]).sum().T
        assert np.allclose(found[f"contribution_{name}"], effects.sum(axis=1), atol=1e-4)
        for (_, row), given in zip(effects[:200].iterrows(), reasons(found), strict=False):
            own = [text for text in given if text in COLUMNS[name]]
            assert own == list(row[row > 1e-6].sort_values(ascending=False).index[: len(own)])
    assert found["reason_1"].notna().mean() > 0.8


def test_a_partners_reasons_do_not_move_with_the_callers_own_values():
    frame, columns = book(1200), {"bank": ["income"], "telco": COLUMNS["telco"]}
    model = vfl.SplitVFL(level="P1", **QUICK).fit(deal(frame, columns))
    views = []
    for shift in (0, 30_000):
        model.explain(deal(frame.assign(income=frame["income"] + shift), columns, telco=REASONS), record=True)
        views.append(model.prediction_views_)
    for party, name in (("bank", "reason_codes"), ("telco", "head_slopes")):
        assert np.array_equal(*(each[party].received(name)[0] for each in views))


def test_a_trees_contributions_are_the_changes_along_its_path():
    frame = book(1000, task="regression")
    parties = deal(frame, {"bank": ["income"], "telco": ["arrears"]})
    options = {"epochs": 1, "learning_rate": 1.0, "l2": 0, "max_depth": 1, "validation_fraction": 0}
    found = vfl.SecureBoost(level="P1", **options).fit(parties).explain(parties)
    means = frame["y"].groupby(found["prediction"]).transform("mean")
    parts = found.filter(like="contribution_")
    assert np.allclose(found["base"], frame["y"].mean(), rtol=1e-5)
    assert sorted((parts == 0).all()) == [False, True]
    assert np.allclose(parts.sum(axis=1), means - frame["y"].mean(), atol=1e-3)


@pytest.mark.parametrize("kind", [vfl.SplitVFL, vfl.SecureBoost])
def test_without_share_no_reason_or_name_reaches_the_active_party(kind):
    frame, groups = book(1000), {"Payment history": ["arrears", "spend"]}
    model = kind(level="P1", **QUICK).fit(deal(frame))

    def given(share):
        found = model.explain(deal(frame, telco={"share": share, "reasons": groups}), record=True)
        return {text for row in reasons(found) for text in row} - set(
            COLUMNS["bank"]
        ), model.prediction_views_

    texts, views = given([])
    assert texts == set()
    assert not views["bank"].received("reason_codes")
    assert not views["telco"].received("head_slopes")
    assert not any(text.encode() in received(views["bank"]) for text in ["Payment", *COLUMNS["telco"]])
    texts, views = given(["reasons"])
    assert texts == {"Payment history", "telco column 3"}
    assert not any(text.encode() in received(views["bank"]) for text in COLUMNS["telco"])


@pytest.mark.slow
def test_masked_embeddings_stay_masked_without_consent():
    parties = deal(book(1200), THREE, shop=REASONS)
    model = vfl.SplitVFL(epochs=1, baseline=False).fit(parties)
    with pytest.warns(UserWarning, match="one contribution together"):
        found = model.explain(parties, record=True)
    assert list(found.filter(like="contribution_")) == ["contribution_bank", "contribution_shop+telco"]
    assert not model.prediction_views_["bank"].received("embedding")
    assert np.allclose(total(found), logits(model.predict(parties)), atol=1e-4)


def test_many_classes_and_unmatched_rows():
    frame = book(900, task="multiclass")
    model = vfl.SplitVFL(level="P1", **QUICK).fit(deal(frame))
    with pytest.warns(UserWarning, match="these rows have none"):
        found = model.explain({"bank": frame, "telco": frame[100:]})
    logs = np.log(found.filter(like="p_")[100:].to_numpy(float))
    assert np.allclose(total(found)[100:], logs.max(axis=1) - logs.mean(axis=1), atol=1e-4)
    assert found["base"][:100].isna().all()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (vfl.AggVFL(level="P4"), "no party holds its weights"),
        (vfl.SplitVFL(level="P3"), "which P3 hides"),
        (vfl.AggVFL(level="P3"), 'add "reasons" to its share'),
    ],
)
def test_a_model_or_level_that_cannot_explain_says_so(model, words):
    model.set_params(epochs=1, batch_size=400, baseline=False).fit(parties := deal(book(500)))
    with pytest.raises(vfl.InputError, match=words):
        model.explain(parties)


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (vfl.SplitVFL(level="P2", epochs=1), THREE),
        (vfl.AggVFL(level="P3", epochs=1), COLUMNS),
        (vfl.SecureBoost(level="P1", epochs=1), COLUMNS),
    ],
    ids=["masked", "P3", "trees"],
)
def test_the_columns_are_the_same_when_every_row_falls_back(model, columns):
    ours, theirs = (deal(book(400, seed), columns, telco=REASONS) for seed in (0, 1))
    usual = model.fit(ours).explain(ours)
    found = model.explain([ours[0], *theirs[1:]], fallback=True)
    assert list(found) == list(usual)
    assert set(found["status"]) == {"fallback"}
    assert found.loc[:, "base":].isna().all(axis=None)
