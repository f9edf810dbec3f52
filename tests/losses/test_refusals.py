"""What a loss cannot honour is refused by name."""

import pytest

import vfl
from tests.losses.cases import CASES, Case, pooled

pytestmark = pytest.mark.filterwarnings("ignore::vfl.plan.events.VflWarning")

FRAME = pooled(rows=100)
HIDDEN = {"kind": "P2", "hide_embeddings": True}


@pytest.mark.parametrize(
    ("name", "terms", "message"),
    [
        ("poisson", {"level": "P4"}, "loss poisson does not run at P4. Use one of P0, P1, P2"),
        ("labels", {"level": "P3"}, "list of labels does not run at P3"),
        ("huber", {"level": HIDDEN}, "loss huber does not run at P2"),
        ("function", {"level": "P0"}, "own loss does not run at P0. Use one of P1, P2"),
        ("quantile", {"methods": ["distill"]}, "distill does not go with the loss quantile"),
        ("labels", {"methods": ["select_features"]}, "select_features ranks columns by one label"),
        ("labels", {"calibration": True}, "Calibration is for one label"),
        ("labels", {"class_weight": "balanced"}, "class_weight needs one label"),
        ("labels", {"loss": "huber"}, "huber is for one label"),
        ("poisson", {"loss": None}, "exposure_column goes with"),
        ("poisson", {"loss": "poison"}, 'Did you mean "poisson"'),
        ("poisson", {"task": "classification"}, "poisson is for one label that is a number"),
        ("huber", {"loss": "cox"}, "event_column go together"),
        ("huber", {"loss": "focal"}, "focal is for classes"),
        ("huber", {"loss": {"kind": "quantile", "quantile": 90}}, "quantile = 90 is not valid"),
        ("huber", {"loss": {"kind": "huber", "delt": 1}}, 'Did you mean "delta"'),
        ("huber", {"loss": {"kind": "function", "name": "mine"}}, "a file holds no code"),
        ("focal classes", {"loss": {"kind": "focal", "alpha": 0.3}}, "Use class_weight"),
        ("focal", {"loss": lambda outputs, labels: outputs.sum()}, "one value a row"),
        ("focal", {"loss": lambda outputs, labels: outputs.log()}, "is not finite"),
        ("focal", {"metrics": {"auc": min}}, "already use"),
        ("focal", {"metrics": {"f1": "f1"}}, "Give a function"),
        ("focal", {"metrics": {"all": lambda labels, predictions: predictions}}, 'metric "all" failed'),
    ],
)
def test_terms(name, terms, message):
    with pytest.raises(vfl.InputError, match=message):
        vfl.AggVFL(**{"level": "P1", "loss": CASES[name].loss} | terms).fit(CASES[name].parties(FRAME))


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [
        ("poisson", "claims", -1, 'row 8 the label "claims" is "-1"'),
        ("poisson", "years", 0, 'row 8, the exposure_column "years" should hold a number above 0'),
        ("cox", "days", -2, "cox needs a number of 0 or more"),
        ("cox", "left", None, 'row 8, the event_column "left" should hold true or false'),
        ("labels", "fraud", 2, 'row 8 the label "fraud" is "2"'),
    ],
)
def test_cells(name, column, value, message):
    frame = FRAME.assign(**{column: FRAME[column].where(FRAME.index != 7, value)})
    with pytest.raises(vfl.InputError, match=message):
        vfl.AggVFL(level="P1", loss=CASES[name].loss).fit(CASES[name].parties(frame))


def test_noise_on_each_row_claims_no_epsilon_under_cox():
    parties = CASES["cox"].parties(FRAME, bank={"defenses": ["laplace"]})
    with pytest.raises(vfl.InputError, match="under the loss cox it changes those of other rows"):
        vfl.AggVFL(level="P1", loss="cox").fit(parties)


def test_models_of_one_label_refuse_several():
    with pytest.raises(vfl.InputError, match="A scorecard is for two classes"):
        vfl.Scorecard(level="P1").fit(CASES["labels"].parties(FRAME))
    silos = [
        kind(name, FRAME, label_column=["late", "fraud"])
        for kind, name in ((vfl.ActiveParty, "a"), (vfl.PassiveParty, "b"))
    ]
    with pytest.raises(vfl.InputError, match="FedAvg cannot honour the list of labels"):
        vfl.FedAvg().fit(silos)


@pytest.mark.slow
def test_few_rows_with_a_count_are_a_rare_class_to_the_batch_rule():
    frame = pooled(rows=200).assign(claims=lambda table: (table.index < 2) * 1)
    wide = Case("poisson", "claims", None).parties(frame)
    wide[1].data = wide[1].data.assign(**{f"c{k}": pooled(200, k + 1)["a0"] for k in range(22)})
    with pytest.warns(UserWarning, match="The rarest class has about"):
        vfl.AggVFL(loss="poisson", epochs=1, validation_fraction=0, baseline=False).fit(wide)


def test_times_that_rounding_would_tie_are_refused():
    frame = pooled()
    with pytest.raises(vfl.InputError, match="rounding would tie them"):
        vfl.AggVFL(level="P1", loss="cox").fit(CASES["cox"].parties(frame.assign(days=frame["days"] + 1.7e9)))
