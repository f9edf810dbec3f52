import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn
from torch.nn import functional

import vfl
from parties.crypto.randomness import Stream, derive
from parties.data import IdRules, Preprocessor, TableSpec, load
from parties.errors import InputError, TermsError
from tests.horizontal.silos import deal, quick, silos, table
from tests.hosts.sites import LoopbackTls
from vfl.compression import TopK
from vfl.estimators.progress import VflWarning
from vfl.horizontal import ClientPrivacy, FedAdam, Median
from vfl.jobs.job import read_job
from vfl.plan.events import Epoch
from vfl.runtime.loop import EpochTracker

FRAME = table()
TABLES = deal(FRAME)
STORED = Path(__file__).parent / "stored"


def same(first, second, atol=0.0):
    ours, theirs = first.part("north").tensors, second.part("north").tensors
    return all(np.allclose(ours[name], theirs[name], rtol=0, atol=atol) for name in ours)


@pytest.mark.parametrize("level", ["P1", "P2"])
def test_fedsgd_is_full_batch_descent_on_the_pooled_rows(level):
    central = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 1))
    parameters = {"batch_size": "all", "rounds": 8, "validation_fraction": 0, "class_weight": "balanced"}
    model = quick(level=level, module=copy.deepcopy(central), **parameters).fit(silos(TABLES))
    pooled, rows = load(FRAME, TableSpec(label_column="y"), IdRules(), name="all"), np.arange(len(FRAME))
    x = torch.tensor(Preprocessor.fit(pooled, rows).transform(pooled, rows))
    y = torch.tensor((FRAME["y"] == "yes").to_numpy(np.float32))
    weights, optimizer = (
        0.5 / torch.where(y > 0, y.mean(), 1 - y.mean()),
        torch.optim.SGD(central.parameters(), 0.1),
    )
    for loss in model.history_["loss"]:
        optimizer.zero_grad()
        (expected := functional.binary_cross_entropy_with_logits(central(x)[:, 0], y, weights)).backward()
        optimizer.step()
        assert loss == pytest.approx(expected.item(), abs=1e-5)
    for name in TABLES:
        scores = model.predict({name: FRAME.drop(columns="y")})
        assert np.allclose(scores["p_yes"], central(x).sigmoid().detach()[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("task", "key", "bound"), [("multiclass", "accuracy", 0.8), ("regression", "rmse", -20)]
)
def test_other_tasks_learn(task, key, bound):
    model = quick(rounds=15, batch_size=8).fit(silos(deal(table(400, task))))
    assert np.sign(bound) * model.metrics_[key] > bound


@pytest.mark.slow
def test_credit_default_among_three_silos_with_defaults(shared_data):
    frame = pd.read_csv(shared_data / "credit_default.csv.gz").rename(
        columns={"default_payment_next_month": "y"}
    )
    model = vfl.FedAvg(baseline=False).fit(silos(deal(frame, (1 / 3, 2 / 3))))
    assert model.metrics_["auc"] >= 0.75


@pytest.mark.slow
def test_small_silos_do_better_together_than_alone():
    tables = deal(table(60), (0.2, 0.4, 0.6, 0.8))
    model = quick(baseline=True, rounds=30, validation_fraction=0.5).fit(silos(tables))
    assert model.baseline_["auc"] < model.metrics_["auc"]


AGREEING = [
    "east layout",
    "north layouts",
    "east own_categories",
    "north categories",
    "east own_classes",
    "north classes",
    "east own_module",
    "north modules",
    "north global_model",
]
ROUNDS = {
    "P1": ["east update", "east update_weight"],
    "P2": [
        "east own_sum_keys",
        "north sum_keys",
        "east dealt_shares",
        "north held_shares",
        "east masked_update",
        "north arrived",
        "east revealed_shares",
    ],
}


@pytest.mark.parametrize("level", ROUNDS)
def test_the_messages(level):
    records = quick(level=level, rounds=1).fit(silos(TABLES), record=True).views_["east"].records

    def said(phase):
        return [f"{'east' if r.sent else 'north'} {r.name}" for r in records if r.phase == phase]

    total = ["east masked_part", "north total"]
    assert said("prepare")[:2] == ["east pairwise_key", "north pairwise_keys"]
    assert [line for line in said("prepare")[2:] if line not in total] == AGREEING
    assert said("prepare").count(total[0]) == 7
    assert said("train") == [*ROUNDS[level], "north global_model", "north is_best", "east saved"]
    assert said("validate") == total * 3


def test_at_p2_no_id_rare_value_or_bare_number_leaves_a_silo():
    tables = {name: frame.copy() for name, frame in deal(table(1500)).items()}
    tables["east"].iloc[0, FRAME.columns.get_loc("colour")] = "heliotrope"
    options = {"east": {"drop": "diagnosis"}}
    tables["east"]["diagnosis"] = 1
    model = quick(module=[64], validation_fraction=0).fit(silos(tables, **options), record=True)
    sent = [record for record in model.views_["east"].records if record.sent]
    content = b"".join(record.array.tobytes() for record in sent)
    assert b"green" in content
    assert not any(word.encode() in content for word in ("heliotrope", "diagnosis", *tables["east"]["id"]))
    for name in ("masked_part", "masked_update"):
        octets = np.concatenate([r.array.reshape(-1).view(np.uint8) for r in sent if r.name == name])
        assert np.bincount(octets).max() < 2.5 * len(octets) / 256


@pytest.mark.parametrize("seed", [0, 1])
def test_masking_changes_nothing_also_when_the_server_sits_a_round_out(seed):
    tables = deal(FRAME, (0.2, 0.4, 0.6, 0.8))
    plain, masked = (
        quick(level=level, client_fraction=0.6, rounds=4, random_state=seed).fit(silos(tables), record=True)
        for level in ("P1", "P2")
    )
    assert same(plain, masked, 1e-6)
    assert 8 <= len(masked.views_["north"].received("masked_update")) < 12


def test_compression_saves_real_bytes():
    plain, small = (
        quick(level=vfl.P1(compression=c), module=[256], rounds=10).fit(silos(TABLES), record=True)
        for c in (None, TopK(0.1))
    )
    sizes = [sum(r.size for r in m.views_["east"].records if "update" in r.name) for m in (plain, small)]
    assert sizes[1] < sizes[0] / 8
    assert small.metrics_["auc"] > plain.metrics_["auc"] - 0.02


def test_a_median_outvotes_a_silo_that_climbs():
    options = {"south": {"optimizer": lambda p: torch.optim.SGD(p, lr=0.2, maximize=True)}}
    robust, plain = (
        quick(level="P1", aggregation=rule, rounds=8, module=[]).fit(
            silos(deal(table(400), (0.4, 0.8)), **options)
        )
        for rule in (Median(), "mean")
    )
    assert robust.metrics_["auc"] > 0.9
    assert robust.history_["validation_loss"].iloc[-1] < plain.history_["validation_loss"].iloc[-1]


def test_early_stopping_keeps_the_best_round():
    parameters = {"module": [64], "learning_rate": 0.5, "local_epochs": 5, "level": "P1"}
    model = quick(rounds=60, early_stopping=True, patience=2, **parameters).fit(silos(TABLES))
    assert len(model.history_) < 60
    assert same(model, quick(rounds=len(model.history_) - 2, **parameters).fit(silos(TABLES)))


def interrupt(model, folder, monkeypatch, saved=2):
    """One silo fails after a round, before it saves that one."""
    record = EpochTracker.record

    def failing(self, figures):
        if self.session.net.name == "south" and len(self.history) == saved:
            raise InputError("The power is cut.")
        return record(self, figures)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="power"):
        patch.setattr(EpochTracker, "record", failing)
        model.fit(silos(TABLES), out=folder)


@pytest.mark.parametrize(
    "parameters",
    [
        {"server_optimizer": FedAdam(), "learning_rate_decay": True},
        {"level": vfl.P1(compression=TopK(0.2)), "server_optimizer": lambda p: torch.optim.Adam(p, 0.01)},
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(parameters, tmp_path, monkeypatch):
    interrupt(quick(rounds=5, **parameters), tmp_path, monkeypatch)
    epochs = []

    def watch(party, event):
        epochs.extend([event.row["epoch"]] if party == "north" and isinstance(event, Epoch) else [])

    resumed = quick(rounds=5, **parameters).fit(silos(TABLES), out=tmp_path, resume=True, callbacks=[watch])
    assert epochs == [3, 4, 5]
    assert same(resumed, quick(rounds=5, **parameters).fit(silos(TABLES)))
    with pytest.warns(VflWarning, match="finished already"):
        assert same(resumed, quick(rounds=5, **parameters).fit(silos(TABLES), out=tmp_path, resume=True))


def test_resume_refuses_other_rows_or_another_module(tmp_path, monkeypatch):
    interrupt(quick(rounds=5), tmp_path, monkeypatch)
    with pytest.raises(InputError, match="the module is not what it was"):
        quick(rounds=5, module=[9]).fit(silos(TABLES), out=tmp_path, resume=True)
    with pytest.raises(InputError, match="Cannot resume"):
        quick(rounds=5).fit(silos(TABLES | {"east": TABLES["east"][1:]}), out=tmp_path, resume=True)


@pytest.mark.filterwarnings("ignore:.*No checkpoint is held")
@pytest.mark.parametrize("saved", [0, 2])
def test_privacy_is_accounted_for_with_any_round_that_ran_twice(saved, tmp_path, monkeypatch):
    pytest.importorskip("opacus")
    privacy = ClientPrivacy(clip=0.1, noise=2.0)
    model = quick(rounds=4, privacy=privacy, baseline=True).fit(silos(TABLES))
    assert model.report_["epsilon"] == privacy.epsilon(4)
    assert f"ε = {privacy.epsilon(4):.3g}" in model.disclosure_
    assert "loss" not in model.history_
    assert model.baseline_ == {}
    interrupt(model, tmp_path, monkeypatch, saved)
    assert model.fit(silos(TABLES), out=tmp_path, resume=True).report_["epsilon"] == privacy.epsilon(5)


@pytest.mark.parametrize("privacy", [None, ClientPrivacy(clip=0.1, noise=2.0)])
def test_the_bins_of_scores_are_disclosed_when_sent_and_never_sent_under_privacy(privacy):
    if privacy:
        pytest.importorskip("opacus")
    model = quick(rounds=1, privacy=privacy).fit(silos(TABLES), record=True)
    totals = [
        len(r.array) for r in model.views_["east"].records if r.name == "total" and r.phase == "validate"
    ]
    text = " ".join(str(model.disclosure_).split())
    assert totals == ([4] if privacy else [2, 4, 2 * 1024])
    assert set(model.metrics_) == ({"accuracy"} if privacy else {"accuracy", "auc"})
    assert ("1,024 bins" in text) == ("follow that row's score" in text) == (not privacy)


def test_a_category_of_two_rows_at_one_silo_reaches_the_others_as_disclosed():
    south = TABLES["south"].copy()
    south.iloc[:2, FRAME.columns.get_loc("colour")] = "heliotrope"
    model = quick(rounds=1, validation_fraction=0).fit(silos(TABLES | {"south": south}), record=True)
    assert any(b"heliotrope" in record.array.tobytes() for record in model.views_["east"].records)
    assert "any one silo's training rows (two rows at least)" in " ".join(str(model.disclosure_).split())


def test_the_cohorts_come_from_a_stream_that_is_the_same_at_every_site():
    tables = deal(FRAME, (0.2, 0.4, 0.6, 0.8))
    model = quick(level="P1", client_fraction=0.4, rounds=6, random_state=7).fit(silos(tables), record=True)
    holders = model.roster_.holders
    cohorts = [Stream(derive("cohort", f"7 {index}".encode())).permutation(5)[:2] for index in range(6)]
    for name in set(tables) - {"north"}:
        sent = [record.name for record in model.views_[name].records if record.sent]
        assert sent.count("update") == sum(holders.index(name) in cohort for cohort in cohorts)


def test_over_tls(tmp_path):
    assert same(quick().fit(silos(TABLES), runner=LoopbackTls(tmp_path)), quick().fit(silos(TABLES)))


def test_two_silos_are_told_that_a_sum_hides_nothing():
    with pytest.warns(VflWarning, match="each can work out the other's update"):
        model = quick().fit(silos(deal(FRAME, [0.5])))
    assert "with only two silos" in model.disclosure_


def test_one_silos_folder_scores_alone(tmp_path):
    model = quick(server_optimizer=FedAdam(), level=vfl.P1(compression=TopK())).fit(
        silos(TABLES), out=tmp_path
    )
    loaded, scores = vfl.load(tmp_path / "south"), model.predict(FRAME)
    assert loaded.terms_ == model.terms_ == clone(model).terms()
    assert loaded.predict({"south": FRAME.iloc[:, ::-1]}).equals(scores)
    assert list(scores) == ["id", "status", "prediction", "p_no", "p_yes"]
    assert list(scores["id"]) == list(FRAME["id"])
    with pytest.warns(VflWarning, match='Only the rows of "north"'):
        assert len(model.predict(TABLES)) == len(TABLES["north"])
    with pytest.raises(InputError, match="one silo's rows at a time"):
        model.predict({"east": FRAME, "south": FRAME})


def test_a_module_of_ones_own_is_given_again(tmp_path):
    module = nn.Sequential(nn.LazyLinear(4), nn.LayerNorm(4), nn.Linear(4, 1))
    scores = quick(module=module).fit(silos(TABLES), out=tmp_path).predict(FRAME)
    assert vfl.load(tmp_path, modules={"module": module}).predict(FRAME).equals(scores)
    with pytest.raises(InputError, match="your own module"):
        vfl.load(tmp_path).predict(FRAME)


def test_a_stored_model_of_format_1_still_scores():
    expected = pd.read_csv(STORED / "scores.csv")
    scores = vfl.load(STORED / "east").predict(expected[["id", "a", "b", "c", "colour"]])
    assert np.allclose(scores["p_yes"], expected["p_yes"], atol=1e-6)


def test_silos_whose_modules_differ_are_told(monkeypatch):
    monkeypatch.setattr(
        vfl.FedAvg, "modules_for", lambda self, name, _: {"module": [9 if name == "east" else 8]}
    )
    with pytest.raises(TermsError, match=r"Linear\[9, 6\]"):
        quick().fit(silos(TABLES))


@pytest.mark.parametrize(
    ("parameters", "options", "words"),
    [
        *(({"level": level}, {}, f"no level {level}") for level in ("P0", "P3", "P4")),
        ({"level": vfl.P2(hide_embeddings=True)}, {}, "no level P2-hidden"),
        ({"level": vfl.P2(key_bits=3072)}, {}, "key_bits"),
        ({"level": vfl.P1(schedule="fedbcd")}, {}, "local_epochs"),
        ({"level": {"kind": "P2", "compression": "topk"}}, {}, "masked update"),
        ({"aggregation": "median"}, {}, "only their masked sum"),
        ({"level": "P1", "aggregation": "median", "privacy": {"clip": 1, "noise": 1}}, {}, "sized for a sum"),
        ({"privacy": {"clip": 1, "noise": 1}, "early_stopping": True}, {}, "no ε would hold"),
        ({"privacy": {"clip": 1}}, {}, 'needs "noise"'),
        ({"privacy": True}, {}, "Give its keys"),
        ({"level": "P1", "aggregation": "krum"}, {}, "needs 5"),
        ({"client_fraction": 0.3}, {}, "hides nothing"),
        ({"epochs": 4}, {}, "Keep one"),
        ({"rounds": 0}, {}, "rounds = 0"),
        ({"batch_size": "full"}, {}, '"all"'),
        ({"server_optimizer": "adam"}, {}, "fedadam"),
        ({"server_optimizer": FedAdam}, {}, "with brackets"),
        ({"module": "big"}, {}, "widths of hidden layers"),
        ({"module": nn.LazyLinear(3)}, {}, r"LazyLinear\(1\)"),
        ({"learning_rate": 1e9}, {}, "diverged"),
        ({}, {"east": {"label_column": None}}, 'label_column of "east"'),
        ({}, {"east": {"bottom": [4]}}, "Set module"),
        ({}, {"east": {"defenses": ["gaussian"]}}, "Set privacy"),
    ],
)
def test_refusals(parameters, options, words):
    with pytest.raises(InputError, match=words):
        quick(**parameters).fit(silos(TABLES, **options))


@pytest.mark.slow
def test_a_job_spells_every_option_and_is_read_without_torch(tmp_path):
    (tmp_path / "job.toml").write_text(
        '[job]\nmodel = "fedavg"\nlevel = "P1"\nactive = "a"\nepochs = 7\nbatch_size = "all"\n'
        'server_optimizer = { kind = "fedadam", tau = 0.1 }\nprivacy = { clip = 1, noise = 2 }\n'
        '[level]\ncompression = "topk"\n[parties.a]\n[parties.b]\n'
    )
    terms = read_job(tmp_path).estimator().terms()
    assert (terms.server_optimizer, terms.privacy) == (FedAdam(tau=0.1), ClientPrivacy(1, 2))
    assert (terms.epochs, terms.batch_size, terms.compression) == (7, "all", TopK())
    code = "import sys; from vfl.jobs.job import read_job; read_job('.'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
