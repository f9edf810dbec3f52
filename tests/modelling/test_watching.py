"""What batch prediction says of drift, and a partner's cap on it."""

import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import vfl
from tests.modelling.lenders import COLUMNS, book, deal
from vfl.runtime import quota

pytestmark = pytest.mark.filterwarnings("ignore:.*steps", "ignore:.*stop far short")

SHARING = {"share": ["drift"]}


@pytest.fixture(scope="module", params=[vfl.AggVFL, vfl.SecureBoost])
def model(request):
    return request.param(level="P1", epochs=5, baseline=False, calibration=True).fit(deal(book()))


def predict(model, frame, **telco):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scores = model.predict(deal(frame, telco=telco), record=True)
    return scores.attrs.get("drift"), [text for each in caught if "drifted" in (text := str(each.message))]


def blanked(rows):
    return book(rows, seed=1).assign(**dict.fromkeys(COLUMNS["telco"], np.nan))


def test_ordinary_rows_raise_no_alarm(model):
    drift, said = predict(model, book(500, seed=1), **SHARING)
    assert said == []
    assert list(drift["columns"]) == COLUMNS["bank"]
    assert max(drift["scores"], drift["partners"]["telco"], *drift["columns"].values()) <= 0.1


def test_a_partners_blank_columns_show_at_the_active_party(model):
    drift, said = predict(model, blanked(500), **SHARING)
    assert drift["partners"] == {"telco": 1.0}
    (own,), (told,) = ([text for text in said if text.startswith(name)] for name in ("telco", "bank"))
    assert '"arrears"' in own
    assert 'the columns of "telco" (1)' in told
    assert "arrears" not in told


def test_a_shift_of_the_active_partys_own_shows_in_the_scores(model):
    drift, (said,) = predict(model, book(500, seed=1).assign(income=0))
    assert min(drift["scores"], drift["columns"]["income"]) > 1
    assert '"income"' in said
    assert "the scores" in said


@pytest.mark.parametrize(("rows", "keys"), [(500, {}), (199, SHARING)])
def test_a_partner_tells_nothing_unasked_or_of_few_people(model, rows, keys):
    drift, _ = predict(model, blanked(rows), **keys)
    assert "partners" not in (drift or {})
    assert [len(figure) for figure in model.prediction_views_["bank"].received("drift_figure")] == [0]


@pytest.mark.slow
def test_the_cap_outlasts_a_restart_and_ends_with_its_period(tmp_path, monkeypatch):
    vfl.AggVFL(level="P1", epochs=1, baseline=False).fit(deal(book(400)), out=tmp_path)
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(quota, "time", SimpleNamespace(time=lambda: clock.now))

    def score(rows, after=0, command="predict"):
        clock.now += after
        ours = deal(book(80))[0]
        rows = book(80)[["id", *COLUMNS["telco"]]][:rows]
        theirs = vfl.PassiveParty("telco", rows, max_scores=100, max_scores_seconds=60)
        return getattr(vfl.load(tmp_path), command)([ours, theirs])

    def scored(*arguments):
        return (score(*arguments)["status"] == "ok").sum()

    assert scored(60) == 60  # of 80: only common rows count
    for command in ("predict", "explain", "evaluate"):
        with pytest.raises(vfl.InputError, match="41 more rows would pass max_scores, 100 in 60 s"):
            score(41, 10, command)
    assert scored(40) == 40
    with pytest.raises(vfl.InputError, match="max_scores"):
        score(1, 29)
    assert scored(60, 2) == 60
    with pytest.raises(vfl.InputError, match="max_scores"):
        score(1)


@pytest.mark.parametrize("keys", [{"max_scores": -1}, {"max_scores": "many"}, {"max_scores_seconds": 0}])
def test_a_bad_cap_is_refused(keys):
    with pytest.raises(vfl.InputError, match=next(iter(keys))):
        vfl.PassiveParty("telco", "telco.csv", **keys)


def test_a_cap_at_the_active_party_is_refused_and_not_ignored():
    with pytest.raises(vfl.InputError, match="passive"):
        vfl.ActiveParty("bank", "bank.csv", max_scores=10)
