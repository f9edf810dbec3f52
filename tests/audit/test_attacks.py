"""Each attack succeeds against a weak setting, and stays at its floor against a strong one."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import vfl
from tests.tables import frames, parties_of
from vfl.audit import Knowledge, examine
from vfl.audit.attacks.equations import Equations
from vfl.audit.attacks.inversion import Inversion
from vfl.audit.attacks.trajectory import WeightTrajectory
from vfl.audit.derived import Study
from vfl.audit.networks import attack_features
from vfl.audit.recording import Recorder
from vfl.bench import leakage
from vfl.defenses import DistanceCorrelation, Gaussian, RandomizedResponse
from vfl.jobs.job import read_job
from vfl.mpc.backends.two_party.transfers import CORRECTIONS
from vfl.mpc.model import _Pass

pytestmark = pytest.mark.usefixtures("seeded_noise")

DIRECT = ("reading", "sign", "norm", "direction")
BATCH = ("least squares", "gradient matching")
FROM_PREDICTIONS = ("equation solving", "generative")


def tables(rows=1200, weight=0.3):
    """One row in four is positive. The telco's four columns say little of it, unless `weight` is high."""
    rng = np.random.default_rng(0)
    own, other = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 4))
    risk = own.sum(axis=1) + weight * other.sum(axis=1) + rng.logistic(size=rows)
    bank = pd.DataFrame(own).add_prefix("b").assign(id=range(rows), y=1 * (risk > np.quantile(risk, 0.75)))
    return {"bank": bank, "telco": pd.DataFrame(other).add_prefix("t").assign(id=range(rows))}


def scores(model, data, attacks, bank=None, telco=None, **scope):
    """Each attack's score and floor: the telco's on the labels, and the bank's on the features."""
    parties = [*parties_of(data, bank=bank or {}, telco=telco or {}), vfl.Dealer()]
    audit = examine(model.set_params(baseline=False), parties, attacks=attacks, **scope)
    found = (f for f in audit.findings if (f.attacker == "bank") == (f.attack.secret == "features"))
    return {finding.attack.name: (finding.score, finding.floor) for finding in found}


@functools.cache
def tiny_batches(defended):
    model = vfl.AggVFL(level="P1", batch_size=5, epochs=1, learning_rate=0.05)
    noise = {"defenses": [Gaussian(noise=100, clip=1)] if defended else []}
    return scores(model, tables(), [*DIRECT, *BATCH, "inversion"], bank=noise)


@pytest.mark.slow
@pytest.mark.parametrize("attack", [*DIRECT, *BATCH])
def test_gradients_give_the_labels_away_until_noise_drowns_them(attack):
    score, floor = tiny_batches(defended=False)[attack]
    assert floor < 0.7
    assert score > (0.8 if attack == "norm" else 0.97)
    score, floor = tiny_batches(defended=True)[attack]
    assert score < floor + 0.03


def stand_in(data, model, **bank):
    """On the first 1,000 rows alone, of the P2 view that is derived from a run at P1."""
    study = Study.run(model, parties_of(data, bank=bank), Recorder(rows=1000))
    assert len(study.at_p2.x) < len(study.at_p2.whole.x) == study.model.report_["rows"]["train"]
    return study.attack(study.at_p2, ["stand-in head"], Knowledge())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_stand_in_head_reads_labels_from_batch_gradients(task):
    data = frames(1500, task=task)
    data["bank"].iloc[::2, -1] = data["bank"].y.to_numpy()[::2][::-1]  # no model can predict half of them
    found = stand_in(data, vfl.SplitVFL(epochs=2, batch_size=12, embedding_size=3))["stand-in head"]
    assert found.score > found.floor + 0.08


@pytest.mark.slow
def test_the_stand_in_head_stays_at_its_floor_under_noise():
    model, noise = vfl.SplitVFL(epochs=2, batch_size=100, embedding_size=2), [Gaussian(noise=100, clip=1)]
    found = stand_in(tables(1500), model, defenses=noise)["stand-in head"]
    assert found.score < found.floor + 0.03


@pytest.mark.parametrize(("task", "least"), [("binary", 0.98), ("multiclass", 0.98), ("regression", 0.85)])
@pytest.mark.parametrize("level", ["P0", "P1"])
def test_split_networks_leak_labels_of_any_task_and_features(level, task, least):
    model = vfl.SplitVFL(level=level, epochs=3, batch_size=100)
    found = scores(model, frames(500, task=task), ["reading", "direction", "inversion"])
    assert max(found["reading"][0], found["direction"][0]) > least
    assert found["inversion"][0] > 0.99


NO_ROWS = Knowledge(rows_per_batch=0)


@pytest.mark.slow
@pytest.mark.parametrize("passives", [1, 2])
def test_visible_embeddings_give_the_columns_away_with_no_known_row(passives):
    data, model = frames(1000, 1 + passives, columns=3), vfl.SplitVFL(level="P1", epochs=8, batch_size=100)
    found = vfl.audit.audit(model, parties_of(data), attacks=["weight trajectory"], knowledge=NO_ROWS)
    found = found.query("attacker == 'bank' and attack == 'weight trajectory'")
    assert len(found) == passives and (found.score > 0.9).all() and (found.floor == 0).all()


@pytest.mark.slow
def test_the_weight_trajectory_stays_at_its_floor_under_noise_on_the_embeddings():
    model, noise = vfl.SplitVFL(level="P1", epochs=8, batch_size=100), {"defenses": [Gaussian(noise=100)]}
    found = scores(model, tables(), ["weight trajectory"], telco=noise, knowledge=NO_ROWS)
    assert found["weight trajectory"][0] < 0.02


def single_rows(rows, **terms):
    model = vfl.SplitVFL(level=vfl.P2(hide_embeddings=True), baseline=False, embedding_size=2, **terms)
    parties = [*parties_of(frames(rows, columns=4)), vfl.Dealer()]
    return examine(model, parties, attacks=["gradient differences"])


@pytest.mark.slow
def test_differences_of_gradients_give_single_rows_away_where_embeddings_are_hidden():
    audit = single_rows(800, epochs=150, learning_rate=0.01)
    found = audit.strongest("embeddings")
    assert found.rows >= 5 and found.score > 0.9
    assert f"embeddings of {found.rows} single rows" in audit.notes[0]


def test_differences_of_gradients_show_no_row_where_many_cross_each_kink():
    found = single_rows(4000, epochs=4, batch_size=4000).strongest("embeddings")
    assert (found.rows, found.score, found.floor) == (0, 0, 0)


def test_model_completion_gains_from_a_trained_bottom_and_not_from_random_labels():
    def completion(**bank):
        model = vfl.AggVFL(level="P1", epochs=20, learning_rate=0.1)
        data, few = frames(800, columns=20), Knowledge(labels=10)
        return scores(model, data, ["model completion"], bank=bank, knowledge=few)["model completion"]

    score, floor = completion()
    assert score > max(0.78, floor + 0.1)
    # Even a random bottom is a guess that chance can make a little better than the floor's.
    assert completion(defenses=[RandomizedResponse(epsilon=1e-3)])[0] < score - 0.04


def test_model_completion_stays_at_its_floor_when_the_bottom_has_learnt_nothing_new():
    model, noise = vfl.AggVFL(level="P1", epochs=5), {"defenses": [Gaussian(noise=100)]}
    score, floor = scores(model, tables(weight=1), ["model completion"], bank=noise)["model completion"]
    assert score < floor + 0.02


@pytest.mark.slow
def test_inversion_needs_known_rows_and_visible_embeddings():
    def inversion(level="P1", telco=None, **scope):
        model = vfl.AggVFL(level=level, epochs=8, learning_rate=0.1)
        return scores(model, tables(700), ["inversion"], telco=telco, **scope)["inversion"]

    assert inversion()[0] > 0.99  # from an embedding of one number a row
    for score, floor in (
        inversion(vfl.P2(hide_embeddings=True)),
        inversion(telco={"defenses": [Gaussian(noise=100)]}),
    ):
        assert score < floor + 0.03
    assert inversion(knowledge=NO_ROWS) == (None, 0)


def test_the_masked_sum_is_opened_and_inverted():
    model = vfl.SplitVFL(level="P2", epochs=2, baseline=False)
    audit = examine(model, parties_of(frames(200, parties=3, columns=2)), attacks=["inversion"]).frame()
    found = audit.query("attack == 'inversion' and attacker == 'bank'")
    assert dict(zip(found.victim, found.score > 0.99, strict=True)) == {"shop": True, "telco": True}


@pytest.mark.slow
def test_predictions_give_features_away_even_at_p4_unless_they_ignore_them():
    data = frames(700, columns=2, task="multiclass")  # two features, and two free outputs
    options, knowledge = {"epochs": 5, "validation_fraction": 0.5}, Knowledge(rows_per_batch=100)
    model = vfl.AggVFL(level="P4", learning_rate=0.1, **options)
    found = scores(model, data, FROM_PREDICTIONS, knowledge=knowledge)
    noise = {"defenses": [Gaussian(noise=100)]}
    drowned = scores(
        vfl.AggVFL(level="P1", **options), data, FROM_PREDICTIONS, telco=noise, knowledge=knowledge
    )
    assert found["equation solving"][0] > 0.95
    for attack in FROM_PREDICTIONS:
        assert found[attack][0] > found[attack][1] + 0.6
        assert drowned[attack][0] < drowned[attack][1] + 0.03


def test_the_backdoor_takes_hold_unless_the_attackers_embedding_is_drowned():
    def backdoor(**telco):
        model = vfl.SplitVFL(level="P1", epochs=10, validation_fraction=0.4)
        data = tables(1500)
        data["telco"]["t4"] = -data["telco"]["t0"] + 0.01 * data["telco"]["t1"] ** 2
        return scores(model, data, ["backdoor"], telco=telco)["backdoor"]

    score, floor = backdoor()
    assert score > max(0.9, floor + 0.4)
    score, floor = backdoor(defenses=[Gaussian(noise=10, clip=1e-3)])
    assert score < floor + 0.05


@pytest.mark.parametrize(("level", "dealt"), [("P3", True), ("P4", True), ("P4", False)])
def test_one_unmasked_delta_on_shares_raises_the_score(level, dealt, monkeypatch):
    def audit():
        model = vfl.AggVFL(level=level, epochs=3, batch_size=300, baseline=False)
        return examine(model, parties_of(tables(800)) + [vfl.Dealer()] * dealt, attacks=DIRECT)

    def leaky(one, delta, opened):
        if not (dealt and one.mpc._orders.rehearsing) and not hasattr(one.mpc, "leaked"):
            one.mpc.leaked = one.mpc.exchange(one.mpc.widen(delta)[0].words)
        return backward(one, delta, opened)

    sound, backward = audit(), _Pass.backward
    monkeypatch.setattr(_Pass, "backward", leaky)
    planted = audit()
    assert sound.leakage["label_auc"] < sound.leakage["label_auc_floor"] + 0.01
    assert planted.leakage["label_auc"] > sound.leakage["label_auc"] + 0.15
    assert "could not be told from random noise" in sound.notes[-1]
    assert "should never send" in planted.notes[0]


def test_packed_shares_that_are_not_uniform_are_reported(monkeypatch):
    def leaky(one, delta, opened):
        one.mpc.peers[0].send(CORRECTIONS, np.zeros(5000, np.uint8))
        one.mpc.peers[0].recv(CORRECTIONS, 5000)
        return backward(one, delta, opened)

    backward = _Pass.backward
    monkeypatch.setattr(_Pass, "backward", leaky)
    model = vfl.AggVFL(level="P4", epochs=1, baseline=False)
    assert "not uniformly random" in examine(model, parties_of(tables(300)), attacks=DIRECT).notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {"level": vfl.P1(compression={"kind": "quantize", "bits": 8})},
        {"level": vfl.P1(schedule={"kind": "fedbcd", "order": "sequential"})},
        {"level": vfl.P1(schedule="asynchronous")},
        {"level": "P1", "methods": [{"kind": "select_samples", "by": "random", "fraction": 0.8}]},
        {"level": "P1", "methods": [{"kind": "one_shot", "epochs": 1}]},
    ],
    ids=["compression", "fedbcd", "asynchronous", "select_samples", "one_shot"],
)
def test_other_ways_of_training_do_not_blind_the_audit(options):
    found = scores(vfl.SplitVFL(epochs=3, batch_size=100, **options), tables(500), ["direction", "inversion"])
    assert found["inversion"][0] > 0.95
    if "one_shot" in str(options):
        assert found["direction"][0] is None
    else:
        assert found["direction"][0] > 0.97


@pytest.mark.parametrize("bottom", [None, [3]])
def test_the_derived_view_equals_a_real_p2_view(bottom):
    settings = {"epochs": 2, "batch_size": 60, "allow_small_batches": True, "baseline": False}
    parties = parties_of(frames(150), telco={"bottom": bottom})
    derived = Study.run(vfl.AggVFL(**settings), parties, Recorder()).at_p2
    model = vfl.AggVFL(level="P2", methods=[Recorder()], **settings).fit(parties)
    real = model.kept_["telco"]["recording"].view
    assert np.array_equal(real.x, derived.x)
    assert real.series == derived.series == []
    assert len(real.steps) == 4
    for ours, theirs in zip(derived.steps, real.steps, strict=True):
        assert np.array_equal(ours.rows, theirs.rows)
        torch.testing.assert_close(
            ours.gradients + ours.weights, theirs.gradients + theirs.weights, atol=1e-4, rtol=0
        )


def test_the_true_deltas_solve_the_equations_despite_dropout_and_the_attackers_own_penalty():
    bottom = nn.Sequential(nn.LazyLinear(5), nn.Tanh(), nn.Dropout(0.3), nn.LazyLinear(8))
    parties = parties_of(frames(200), telco={"bottom": bottom, "defenses": [DistanceCorrelation(weight=1)]})
    view = Study.run(vfl.SplitVFL(epochs=2, batch_size=50), parties, Recorder()).at_p1
    equations, delta = Equations.of(view), torch.zeros(6, 54, 8)
    for place, step in enumerate(view.steps):
        delta[place, : len(step.rows)] = torch.from_numpy(step.records[0].array) * len(step.rows)
    assert (equations(delta) - equations.targets).norm() < 1e-3 * equations.targets.norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", leakage.TRAPS)
def test_each_trap_leaks_the_labels_and_fixed_batches_do_not(name):
    found = leakage.trap(leakage.TRAPS[name], rows=768)
    best = max(found["least_squares"], found["gradient_matching"])
    assert best < 0.72 if "safe" in name else best >= 0.95


def test_no_job_can_redraw_its_batches():
    with pytest.raises(vfl.InputError, match='no method "audit"'):
        vfl.AggVFL(methods=[{"kind": "audit", "redraw": True}]).terms()


@pytest.mark.slow
def test_credit_leaks_as_documented(make_job):
    job = read_job(make_job("credit"))
    study = Study.run(job.estimator().set_params(batch_size=304), job.parties(), Recorder(rows=3000))
    assert study.attack(study.at_p1, ["direction"], Knowledge())["direction"].score >= 0.98
    at_p2 = study.attack(study.at_p2, [*BATCH, "model completion"], Knowledge())
    assert 0.55 <= max(finding.score for finding in at_p2.values()) <= 0.80
    assert study.attack(study.at_p2, ["stand-in head"], Knowledge())["stand-in head"].score >= 0.85
    telco = study.model.kept_["telco"]["recording"]
    found = attack_features(study.victim.view, telco, 18, Knowledge(), [Inversion()])
    assert found[1].score >= 0.8
    found = attack_features(study.victim.view, telco, 18, NO_ROWS, [WeightTrajectory()])
    assert found[1].score >= 0.9
