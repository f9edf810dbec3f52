"""The attack on membership."""

import numpy as np

import vfl
from parties.crypto.randomness import Stream
from psi import ecdh
from tests.hidden.test_models import HIDDEN
from tests.tables import frames, parties_of
from vfl.audit.report import page, terminal

WHOLE = {name: table.sort_values("id") for name, table in frames(1500, columns=1).items()}
PARTIES = parties_of({"bank": WHOLE["bank"][:1000], "telco": WHOLE["telco"][500:]})


def examined(**keys):
    return vfl.audit.examine(vfl.AggVFL(epochs=1, baseline=False, **keys), PARTIES, attacks=["membership"])


def scores(audit):
    return [finding.score for finding in audit.findings if finding.attack.secret == "members"]


def test_it_succeeds_on_visible_rows_and_stays_at_its_floor_on_hidden_ones():
    visible, hidden = examined(level="P4"), examined(**HIDDEN)
    assert scores(visible) == [1, 1]
    assert np.max(scores(hidden)) < 0.58  # five standard errors
    assert hidden.leakage["membership_auc"] == max(scores(hidden))
    assert "Customers: AUC" in terminal.comparison([hidden])
    assert "Who the customers are" in page.page("Audit", "job", [visible, hidden])


def test_it_would_find_a_missing_shuffle(monkeypatch):
    class Unshuffled(Stream):
        def permutation(self, count):
            return np.arange(count)

    monkeypatch.setattr(ecdh, "Stream", Unshuffled)
    assert scores(examined(**HIDDEN))[0] == 1
