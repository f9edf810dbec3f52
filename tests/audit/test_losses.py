"""The audit scores every form of label, or says what it left out."""

import numpy as np
import pytest

import vfl
from tests.tables import frames
from vfl.audit import examine

FORMS = {
    "poisson": ({"loss": "poisson"}, {"label_column": "count", "exposure_column": "years"}, "exposure"),
    "cox": ({"loss": "cox"}, {"label_column": "years", "event_column": "event"}, "whether the event came"),
    "list": ({}, {"label_column": ["event", "other"]}, "list of labels"),
    "quantile": ({"loss": "quantile"}, {"label_column": "years"}, None),
    "own": ({"loss": lambda outputs, y: (outputs[:, 0] - y).abs()}, {"label_column": "years"}, None),
}
SLOW = ["weight trajectory", "generative", "gradient matching", "least squares"]


def parties(keys):
    bank, telco = frames(300).values()
    random, risk = np.random.default_rng(0), 0.3 * bank["bank_0"]
    columns = {
        "count": random.poisson(np.exp(risk)),
        "years": random.uniform(0.8, 1.2, 300),
        "event": 1 * (risk + random.normal(size=300) > 0.5),
        "other": random.integers(2, size=300),
    }
    used = {name: columns[name] for name in np.hstack(list(keys.values()))}
    return [
        vfl.ActiveParty("bank", bank.drop(columns="y").assign(**used), **keys),
        vfl.PassiveParty("telco", telco),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_gradients_in_the_clear_give_each_form_of_label_away(form):
    terms, keys, note = FORMS[form]
    found = examine(vfl.AggVFL(level="P1", epochs=2, baseline=False, **terms), parties(keys), skip=SLOW)
    assert found.leakage["label_auc"] > 0.85 > 0.75 > found.leakage["label_auc_floor"]
    assert found.frame().accuracy.isna().all()
    assert (found.leakage["backdoor_success"] is None) == bool(note)
    assert all(words in " ".join(found.notes) for words in (note, '"backdoor" was not tried') if note)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["poisson", "cox", "list"])
def test_small_batches_give_them_away_under_encryption(form):
    terms, keys, _ = FORMS[form]
    model = vfl.AggVFL(level="P2", epochs=1, batch_size=4, allow_small_batches=True, baseline=False, **terms)
    attacks = ["least squares", "gradient matching", "stand-in head"]
    found = examine(model, parties(keys), attacks=attacks)
    scores = found.frame().set_index("attack").score
    assert scores[attacks].notna().all() and scores["least squares"] > scores["side knowledge"] + 0.1
    assert "model the usual loss of one label" in " ".join(found.notes)


@pytest.mark.parametrize("form", ["poisson", "cox", "list"])
def test_trees_give_them_away_too(form):
    terms, keys, note = FORMS[form]
    model = vfl.SecureBoost(level="P1", epochs=1, baseline=False, **terms)
    found = examine(model, parties(keys), attacks=["gradients"])
    assert found.leakage["label_auc"] > 0.9 and note in found.notes[-1]
