"""`vfl audit`, `vfl bench levels`, their Python calls and their page."""

import datetime
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from torch import nn
from typer.testing import CliRunner

import vfl
from tests.tables import frames, parties_of, write_job
from vfl.analysis.levels import bundled, compare, examine_levels
from vfl.bench import leakage
from vfl.cli import application
from vfl.jobs.job import Job

HOSTILE = '<img src=x onerror="alert(1)">&amp;'
SLOW = "weight-trajectory,least-squares,gradient-matching,generative,backdoor,reading,norm"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(Job, "runner", lambda *arguments: vfl.Threads())
    tables = frames(300)
    tables["telco"] = tables["telco"].rename(columns={"telco_0": HOSTILE})
    return write_job(tmp_path, tables, 'model = "agg"\nlevel = "P1"\nepochs = 4\nlearning_rate = 0.1')


def run(*arguments):
    return CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("holders", "given", "dealers"), [(2, [], []), (3, [], ["dealer"]), (2, ["notary"], ["notary"])]
)
def test_a_comparison_has_a_dealer_only_if_it_needs_or_is_given_one(holders, given, dealers):
    parties = [*parties_of(frames(300, holders)), *map(vfl.Dealer, given)]
    model = vfl.AggVFL(epochs=1, batch_size=300)
    (audit,) = examine_levels(model, parties, ["P4"], skip=SLOW.split(","), runner=vfl.Threads()).audits
    assert list(audit.report["bytes_sent"])[holders:] == dealers


@pytest.mark.slow
def test_bench_levels_gives_every_level_as_json_a_table_and_a_page(job, tmp_path):
    result = run("bench", "levels", job, "--out", tmp_path / "out", "--json", "--skip", SLOW)
    levels = {level["level"]: level for level in json.loads(result.stdout)["levels"]}
    assert list(levels) == ["P0", "P1", "P2", "P2-hidden", "P3", "P4"]
    for level in levels.values():
        assert level.keys() >= {
            "model",
            "backend",
            "epochs",
            "rows",
            "metrics",
            "baseline",
            "seconds",
            "rounds",
        }
        assert "dealer" not in level["bytes_sent"]
        assert level["link"]["seconds"] > level["seconds"]["train"]
    leaks = {name: level["leakage"] for name, level in levels.items()}
    assert leaks["P1"]["label_auc"] > 0.98 > leaks["P4"]["label_auc_floor"] + 0.02 > leaks["P4"]["label_auc"]
    assert (
        leaks["P2"]["feature_r2"] > 0.8 > leaks["P2-hidden"]["feature_r2"] > leaks["P2"]["feature_r2_floor"]
    )
    assert json.loads((tmp_path / "out" / "levels.json").read_text())["levels"] == list(levels.values())
    assert "Labels: AUC" in result.stderr
    page = Page(tmp_path / "out" / "levels.html")
    assert all(words in page.text for words in (HOSTILE, "no proof", "Who sees what", "What was tried"))
    text = " ".join(page.text.split())
    assert f"Job{tmp_path.name}/job.toml Date{datetime.date.today()} Modelagg Epochs 4".replace(
        " ", ""
    ) in text.replace(" ", "")
    assert text.index("floor: what the same attacker") == text.index("floor")
    summary = text[: text.index("What leaked")]
    assert "rest on a dealer" not in summary
    assert "At P0 the columns of “bank” are exposed too" in summary
    assert "No level stops a backdoor" in summary
    assert all(f"{topic}" in text for topic in ("Partners' columns", "List of customers"))
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href", "onerror"}


@pytest.mark.slow
def test_audit_lists_each_attack_and_reports_the_cost_of_the_job_alone(job, tmp_path):
    result = run("audit", job, "--out", tmp_path / "out")
    assert all(name in result.stdout for name in ("gradient matching", "backdoor", "floor"))
    report = json.loads((tmp_path / "out" / "audit.json").read_text())
    trained = json.loads(run("train", job, "--out", tmp_path / "model", "--json").stdout)
    assert report["metrics"] == trained["metrics"]
    assert report["bytes_sent"] == pytest.approx(
        trained["bytes_sent"], abs=200
    )  # the recorder is in the terms
    assert "Exposed" in Page(tmp_path / "out" / "audit.html").text


def test_what_was_not_tried_is_never_scored_as_nothing(job, tmp_path):
    skipped = f"{SLOW},stand-in-head"
    result = run("audit", job, "--out", tmp_path, "--known-rows", 0, "--json", "--skip", skipped)
    report = json.loads(result.stdout)
    assert report["leakage"]["feature_r2"] is None
    assert {found["score"] for found in report["attacks"] if found["secret"] == "features"} == {None}
    assert re.search(r"Features: R² +not tried", result.stderr)
    assert "Not tried" in Page(tmp_path / "audit.html").text


@pytest.mark.slow
def test_a_sweep_trades_quality_for_leakage(job, tmp_path, seeded_noise):
    result = run("audit", job, "--out", tmp_path, "--sweep", "laplace=0.01,50", "--json", "--skip", SLOW)
    none, weak, strong = (point["leakage"]["label_auc"] for point in json.loads(result.stdout)["sweep"])
    assert min(none, weak) > 0.98 > 0.92 > strong
    assert "Quality against leaked labels" in Page(tmp_path / "audit.html").text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("audit JOB --as bank", "one machine"),
        ("bench levels JOB --as bank", "one machine"),
        ("bench levels JOB --levels P1,P5", 'no level "P5"'),
        ("bench levels JOB --levels ,", 'no level ""'),
        ("bench levels JOB --out JOB", "Cannot write in"),
        ("bench leakage --data JOB", "Give an .npz file"),
        ("audit JOB --sweep gaussian", "gaussian=0.5,2,8"),
        ("audit JOB --sweep gaussian=1,nan", "noise = nan is not valid"),
        ("audit JOB --sweep max_norm=1", "no strength to sweep"),
        ("audit JOB --sweep marvell=1 --owner telco", "belongs to the active party"),
        ("audit JOB --sweep gaussian=1 --owner telko", 'Did you mean "telco"'),
        ("audit JOB --owner telco", "Add --sweep"),
        ("audit JOB --skip backdor", 'Did you mean "backdoor"'),
        ("audit JOB --rows 3", "too few"),
        ("audit JOB --known-labels -1", "labels = -1"),
        ("audit JOB --megabits 0", "megabits = 0"),
    ],
)
def test_wrong_arguments_are_refused_before_any_training(job, arguments, words, monkeypatch):
    monkeypatch.setattr(vfl.AggVFL, "fit", None)
    with pytest.raises(vfl.InputError, match=words):
        run(*(job if word == "JOB" else word for word in arguments.split()))


def test_a_horizontal_job_is_refused():
    with pytest.raises(vfl.InputError, match="cannot be audited"):
        vfl.audit.audit(vfl.FedAvg(), [])


@pytest.mark.slow
def test_python_calls_give_frames_and_change_nothing():
    model, parties = vfl.AggVFL(level="P1", epochs=2), parties_of(frames(200))
    findings = vfl.audit.audit(model, parties, attacks=["sign"])
    swept = vfl.audit.sweep(model, parties, "randomized_response", [0.5], attacks=["sign"])
    assert findings.set_index("attack").score["sign"] == swept.label_auc[0] == 1
    assert swept.epsilon[1] == swept.value[1] == 0.5
    assert not (hasattr(model, "metrics_") or model.methods or parties[0].defenses)


def test_a_level_that_cannot_run_the_job_is_named_and_the_others_still_run():
    bottom = nn.Sequential(nn.LazyLinear(4), nn.LayerNorm(4), nn.Linear(4, 8))
    parties = parties_of(frames(200), bank={"defenses": ["sparsify"]}, telco={"bottom": bottom})
    with pytest.warns(UserWarning, match='P0: The defence sparsify of "bank" is off'):
        frame = compare(vfl.SplitVFL(epochs=1), parties, ["p0", "P1", "P2", "P4"], attacks=["least squares"])
    assert ["sparsify" in notes for notes in frame.notes] == [True, False]
    assert list(frame.level) == ["P0", "P1"]
    assert all("LayerNorm" in frame.attrs["refused"][level] for level in ("P2", "P4"))


def test_batches_that_training_refuses_are_measured_and_marked():
    model, parties = vfl.AggVFL(epochs=1, batch_size=4, baseline=False), parties_of(frames(40))
    (audit,) = examine_levels(model, parties, ["P2"], attacks=["least squares"]).audits
    assert audit.leakage["label_auc"] == 1
    assert "`vfl train` refuses it" in audit.notes[0]
    assert not model.allow_small_batches


@pytest.mark.parametrize("rows", [4, 40])
def test_tiny_tables_with_no_validation_rows_and_no_active_features_are_audited(rows):
    tables = frames(rows)
    tables["bank"] = tables["bank"][["id"]].assign(y=np.arange(rows) % 2)
    model = vfl.SplitVFL(level="P1", epochs=2, validation_fraction=0, baseline=False)
    scores = vfl.audit.audit(model, parties_of(tables)).set_index("attack").score
    assert scores[["backdoor", "generative", "equation solving"]].isna().all()
    assert scores.dropna().between(0, 1).all()


@pytest.mark.slow
def test_the_bundled_job_reports_each_partys_memory_in_its_own_process():
    model, parties = bundled(rows=400)
    options = {"attacks": ["direction"], "runner": vfl.Processes()}
    (row,) = compare(model.set_params(epochs=2, baseline=False), parties, ["P1"], **options).itertuples()
    assert row.label_auc > 0.95
    assert 20e6 < row.peak_bytes < 2e9


@pytest.mark.slow
def test_the_comparison_with_vflair_runs_on_small_images(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 255, (60, 8, 8), np.uint8), np.arange(60) % 3
    np.savez(tmp_path / "images.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    plain, sparse = leakage.mnist(tmp_path / "images.npz", epochs=1)
    assert plain["first_step"]["direct"] == 1 > 0.7 > sparse["first_step"]["direct"]
    assert plain["first_step"]["batch"] > 0.95
    assert "0.996" in leakage.describe({"traps": [], "mnist": [plain, sparse]})
