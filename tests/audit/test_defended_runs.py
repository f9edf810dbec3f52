"""Defences in real runs: who may use them, what is sent, what is disclosed, and what a resumed run keeps."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import vfl
from tests.tables import frames, parties_of, write_job
from vfl.defenses import DecryptionNoise, Gaussian, Laplace, Marvell, RandomizedResponse
from vfl.defenses.journal import Journal
from vfl.jobs.job import read_job
from vfl.plan.events import Epoch

TABLES = frames(300)


def fit(bank=(), telco=(), tables=TABLES, level="P1", epochs=2, baseline=False, **options):
    parties = parties_of(tables, bank={"defenses": bank}, telco={"defenses": telco})
    return vfl.AggVFL(level=level, epochs=epochs, batch_size=80, baseline=baseline).fit(parties, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"telco": ["marvell"]}, "belongs to the active party"),
        ({"telco": ["randomized_response"]}, "belongs to the active party"),
        ({"bank": ["decryption_noise"]}, "use level P2"),
        ({"bank": ["gaussian"], "level": "P0"}, "P0 makes the labels public"),
        ({"telco": ["gaussian"], "level": "P4"}, "use level P1 or P2"),
        ({"bank": [Laplace(), Marvell()]}, "Put it first"),
        ({"bank": ["gausian"]}, 'no defence "gausian"'),
        ({"bank": [{"kind": "gaussian", "nois": 1}]}, 'Did you mean "noise"'),
        ({"bank": [{"kind": "gaussian", "noise": 0}]}, "noise = 0 is not valid"),
        ({"bank": ["marvell"], "tables": frames(300, task="multiclass")}, "needs a binary task"),
        ({"bank": ["randomized_response"], "tables": frames(300, task="regression")}, "is regression"),
    ],
)
def test_a_defence_that_cannot_be_honoured_is_refused(options, words):
    with pytest.raises(vfl.InputError, match=words):
        fit(**options)


def test_a_job_sets_defences_and_only_their_owner_is_told(tmp_path):
    path = write_job(tmp_path, TABLES, 'level = "P1"\nepochs = 3\nbaseline = false')
    path.write_text(path.read_text() + 'defenses = [{ kind = "laplace", noise = 4 }]\n')
    job = read_job(path)
    model = job.estimator().fit(job.parties(), record=True)
    (reported,) = model.part("telco").report["defenses"]
    assert reported["privacy"]["epsilon"] == 3 * 2 / 4
    assert "ε = 1.5 and δ = 0 for one row's features" in model.part("telco").disclosure
    assert "aplace" not in f"{model.disclosure_} {model.report_}"
    assert not any(b"aplace" in array.tobytes() for array in model.views_["bank"].received())


def test_noise_on_embeddings_stays_on_in_a_saved_model(tmp_path):
    fit(telco=[Laplace()]).save(tmp_path)
    first, second = (vfl.load(tmp_path).predict(TABLES)["p_yes"] for _ in range(2))
    assert np.abs(first - second).mean() > 0.05


def test_each_partner_counts_as_one_release_and_each_sending_as_another():
    three = fit(bank=[Laplace(noise=2)], tables=frames(300, parties=3))
    assert three.report_["defenses"][0]["privacy"]["epsilon"] == 2
    level = vfl.P1(schedule={"kind": "fedbcd", "order": "sequential"})
    parties = parties_of(frames(300, parties=3), shop={"defenses": [Laplace(noise=2)]})
    twice = vfl.AggVFL(level=level, epochs=2, baseline=False).fit(parties)
    assert twice.part("shop").report["defenses"][0]["privacy"]["epsilon"] == 4


@pytest.mark.slow
def test_decryption_noise_reaches_the_opened_gradient():
    plain, noisy = (fit(bank, level="P2", epochs=1) for bank in ([], [DecryptionNoise(noise=1e3)]))
    exact = fit([DecryptionNoise(noise=1e-6, clip=1e3)], level="P2", epochs=1)
    weights = [model.part("telco").tensors["bottom.0.weight"] for model in (plain, exact, noisy)]
    assert np.abs(weights[0] - weights[1]).max() < 1e-4 < np.abs(weights[0] - weights[2]).max()


@pytest.mark.slow
def test_randomised_labels_reach_neither_the_baseline_nor_the_first_weights(seeded_noise):
    plain = fit(baseline=True, epochs=40)
    models = [fit([RandomizedResponse(epsilon=0.01)], baseline=True, epochs=40) for _ in range(2)]
    assert [model.baseline_["auc"] for model in models] == pytest.approx(
        [plain.baseline_["auc"]] * 2, abs=0.12
    )
    # No label changes here, so only the first weights can differ: they must not follow from the labels.
    first, second = (fit([RandomizedResponse(epsilon=20)], epochs=1).part("bank").tensors for _ in range(2))
    assert not np.allclose(first["bottom.0.weight"], second["bottom.0.weight"], atol=0.01)


class CutShortError(Exception):
    pass


def cut_short(epoch):
    def callback(name, event):
        if isinstance(event, Epoch) and event.row["epoch"] == epoch:
            raise CutShortError

    return callback


@pytest.mark.filterwarnings("ignore:.*No checkpoint")
def test_a_resumed_run_keeps_its_randomised_labels_and_counts_the_lost_epochs(tmp_path, monkeypatch):
    drawn, released = [], []
    randomise, add_noise = RandomizedResponse.labels, Laplace.gradient
    monkeypatch.setattr(RandomizedResponse, "labels", lambda *a: drawn.append(randomise(*a)) or drawn[-1])

    def release(*arguments):
        if len(released) in stops:
            stops.remove(len(released))
            raise CutShortError
        released.append(1)
        return add_noise(*arguments)

    monkeypatch.setattr(Laplace, "gradient", release)
    options = {"bank": [RandomizedResponse(), Laplace(noise=2)], "epochs": 4, "out": tmp_path, "resume": True}
    stops = [2, 10]  # three batches an epoch: before any checkpoint, and in the third epoch
    for _ in range(2):
        with pytest.raises(CutShortError):
            fit(**options)
    labels, gradients = (defense["privacy"] for defense in fit(**options).report_["defenses"])
    assert all(np.array_equal(drawn[0], again) for again in drawn[1:])
    assert labels["epsilon"] == 1
    assert gradients["epsilon"] >= len(released) / 3 > 4
    assert not list(tmp_path.rglob("privacy.json"))
    fit(**options | {"out": tmp_path / "another"})
    assert not np.array_equal(drawn[0], drawn[-1])


def test_a_run_does_not_resume_without_its_journal(tmp_path):
    with pytest.raises(CutShortError):
        fit([Gaussian()], epochs=500, out=tmp_path, callbacks=[cut_short(3)])
    (journal,) = tmp_path.rglob("privacy.json")
    assert journal.stat().st_mode & 0o077 == 0
    journal.unlink()
    with pytest.raises(vfl.InputError, match=r"privacy\.json is missing"):
        fit([Gaussian()], epochs=500, out=tmp_path, resume=True)


def test_a_journal_of_format_1_is_read_and_a_broken_one_refused(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "fixtures" / "privacy-1.json", tmp_path))
    journal = Journal(path, "abc", must_exist=True)
    journal.reach(2)
    assert (journal.seed, Journal(path, "abc").releases) == (bytes(range(32)), 5)
    assert Journal(path, "other data").seed != journal.seed
    for content, words in (("{", "cannot be read"), ('{"format": 2}', "Upgrade")):
        path.write_text(content)
        with pytest.raises(vfl.InputError, match=words):
            Journal(path, "abc")
