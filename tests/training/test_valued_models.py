"""Valuation trains and reads the model that it was given."""

import pytest
import torch

import vfl
from tests.tables import frames, parties_of
from vfl.analysis.valuation import appraise

TABLES = frames(600)


def test_a_scorecard_is_valued_by_its_probabilities_and_not_its_points():
    found = appraise(vfl.Scorecard(level="P1", epochs=20), parties_of(TABLES), importance=False)
    assert 0.7 < found["alone"] < found["together"]


def test_a_party_keeps_its_scheduler():
    made = []

    def scheduler(optimizer):
        made.append(optimizer)
        return torch.optim.lr_scheduler.StepLR(optimizer, 1)

    parties = parties_of(TABLES, telco={"lr_scheduler": scheduler})
    appraise(vfl.AggVFL(level="P1", epochs=1), parties, importance=False)
    assert made


def test_inputs_that_are_passed_as_they_are_are_refused():
    bank = TABLES["bank"].set_index("id")
    own = vfl.ActiveParty(
        "bank", bank.drop(columns="y").to_numpy(), ids=bank.index, labels=bank["y"], preprocess=False
    )
    with pytest.raises(vfl.InputError, match="Remove preprocess=False"):
        appraise(vfl.AggVFL(level="P1", epochs=1), [own, parties_of(TABLES)[1]])
