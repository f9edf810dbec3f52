"""partners = "any": rows that some passive parties lack."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn

import psi
import vfl
from parties.data.read.inputs import Inputs
from tests.data.test_check import check
from tests.tables import frames, parties_of, write_job
from tests.training.central import Spy, replay
from vfl.analysis.valuation import appraise
from vfl.jobs.job import read_job
from vfl.networks.modules.feeding import run
from vfl.plan.events import Epoch

WHOLE = frames(600, parties=3)
NUMBER = {name: table["id"].str[1:].astype(int) for name, table in WHOLE.items()}
TABLES = {
    "bank": WHOLE["bank"],
    "telco": WHOLE["telco"][NUMBER["telco"] % 5 >= 2],
    "shop": WHOLE["shop"][NUMBER["shop"] % 4 != 0],
}
HELD = {name: TABLES["bank"]["id"].isin(TABLES[name]["id"]).to_numpy() for name in ("shop", "telco")}
ANY = HELD["shop"] | HELD["telco"]


def fit(kind=vfl.AggVFL, tables=TABLES, fitting=None, options=None, **keys):
    keys = {"level": "P1", "epochs": 3, "baseline": False, "partners": "any", **keys}
    return kind(**keys).fit(parties_of(tables, **options or {}), **fitting or {})


@pytest.mark.parametrize("level", ["P0", "P1", "P2"])
def test_training_follows_pooled_torch_with_the_average_row_where_one_is_absent(level):
    sgd = lambda parameters: torch.optim.SGD(parameters, lr=0.1)  # noqa: E731
    options = {name: {"optimizer": sgd} for name in TABLES}
    keys = {"methods": [Spy()], "batch_size": 140, "allow_small_batches": True, "head": [4], "epochs": 2}
    model = fit(vfl.SplitVFL, level=level, options=options, fitting={"record": True}, **keys)
    assert model.report_["rows"]["aligned"] == ANY.sum() == 540
    for federated, pooled in replay(model, "binary", sgd):
        for found, expected in zip(federated, pooled, strict=True):
            torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    ids = TABLES["bank"]["id"].iloc[model.kept_["bank"]["training_rows"]]
    for name in HELD:
        own = TABLES[name].set_index("id").reindex(ids)
        batches = {batch.index: batch.x for batch in model.kept_[name]["batches"]}
        x = torch.cat([batches[index] for index in sorted(batches)])
        np.testing.assert_allclose(x, ((own - own.mean()) / own.std(ddof=0)).fillna(0), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [vfl.AggVFL, vfl.SplitVFL, vfl.SecureBoost])
def test_a_row_is_scored_by_whoever_holds_it(tmp_path, kind):
    fit(kind, epochs=30, fitting={"out": tmp_path})
    scores = (model := vfl.load(tmp_path)).predict(TABLES)
    assert np.array_equal(scores["status"] == "ok", ANY)
    for name, held in HELD.items():
        assert np.array_equal(scores["partners"].str.contains(name, na=False), held)
    for _, rows in scores[ANY].groupby("partners"):
        assert roc_auc_score(TABLES["bank"]["y"][rows.index], rows["p_yes"]) > 0.8
    both = HELD["shop"] & HELD["telco"]
    np.testing.assert_allclose(model.predict(WHOLE)["p_yes"][both], scores["p_yes"][both], atol=1e-5)
    strangers = TABLES | {"telco": TABLES["telco"].assign(id="X" + TABLES["telco"]["id"])}
    alone = scores["partners"] == "shop"
    np.testing.assert_allclose(model.predict(strangers)["p_yes"][alone], scores["p_yes"][alone], atol=1e-5)
    assert model.evaluate(TABLES).metrics["auc"] == pytest.approx(
        roc_auc_score(TABLES["bank"]["y"][ANY], scores["p_yes"][ANY])
    )


@pytest.mark.slow
def test_an_absent_partner_contributes_nothing():
    explained = fit().explain(TABLES)
    assert np.array_equal(explained["contribution_telco"][ANY].abs() > 1e-6, HELD["telco"][ANY])


@pytest.mark.slow
@pytest.mark.parametrize("level", ["P1", "P2"])
def test_a_module_gets_only_the_inputs_that_its_party_holds(level):
    def scores(preprocess):
        torch.manual_seed(0)
        telco = TABLES["telco"].set_index("id")
        x = (telco.to_numpy() / 4).astype(np.float32)[:, :, None]  # an image keeps its values either way
        bottom = nn.Sequential(nn.Flatten(), nn.Linear(3, 1, bias=False))
        own = vfl.PassiveParty("telco", x, ids=telco.index, bottom=bottom, preprocess=preprocess)
        parties = [*parties_of({name: TABLES[name] for name in ("bank", "shop")}), own]
        shop = nn.Linear(3, 1)
        parties[0].bottom, parties[1].bottom = shop, shop
        model = vfl.AggVFL(level=level, epochs=3, partners="any", standard_errors=False)
        return model.fit(parties).predict(parties)["p_yes"]

    np.testing.assert_allclose(scores(False), scores(True), atol=1e-5)


@pytest.mark.slow
def test_the_order_of_the_files_does_not_matter_and_a_run_resumes(tmp_path):
    def stop(party, event):
        if party == "bank" and isinstance(event, Epoch) and event.row["epoch"] == 2:
            raise KeyError

    with pytest.raises(KeyError):
        fit(fitting={"out": tmp_path, "callbacks": [stop]})
    reversed_tables = {name: table[::-1] for name, table in TABLES.items()}
    resumed = fit(tables=reversed_tables, fitting={"out": tmp_path, "resume": True})
    pd.testing.assert_frame_equal(resumed.predict(TABLES), fit().predict(TABLES))


@pytest.mark.slow
def test_a_partner_cannot_place_a_guessed_id_among_its_own_rows():
    """Its rows come in the order of their public hashes. Their slots must not."""
    model = fit(fitting={"record": True})
    (told,) = (record.array for record in model.views_["telco"].records if record.name == "row_slots")
    assert (told[0], len(told)) == (540, 1 + 360)
    assert abs(np.corrcoef(np.arange(360), told[1:])[0, 1]) < 0.3
    sizes = [record.array.tolist() for record in model.views_["telco"].records if record.name == "set_sizes"]
    assert sizes == [[600, 360]]
    labels = TABLES["bank"]["y"].where(ANY, "yes")  # changed only in rows that nobody else holds
    other = fit(tables=TABLES | {"bank": TABLES["bank"].assign(y=labels)}, fitting={"record": True})
    (again,) = (record.array for record in other.views_["telco"].records if record.name == "row_slots")
    assert np.mean(again == told) < 0.05
    assert "masks do not hide its embedding" in " ".join(str(model.disclosure_).split())
    assert not any(sentence in str(model.disclosure_) for sentence in psi.disclosure(psi.Terms(), 3)[2:])


@pytest.mark.slow
def test_the_batch_rule_counts_the_rows_that_a_partner_holds():
    few = TABLES | {"telco": TABLES["telco"][:60], "shop": WHOLE["shop"]}
    with pytest.raises(vfl.InputError, match=r'as good as \d+.* gives "telco" 4 equations'):
        fit(tables=few, level="P2", batch_size=60)
    assert fit(tables=few, level="P2", epochs=1).report_["batch_size"] == 480


@pytest.mark.slow
def test_a_warm_start_is_warned_of_its_validation_rows():
    assert any(
        "draws other validation rows" in text for text in fit(fitting={"init": fit()}).report_["warnings"]
    )


def test_repeated_ids_and_folds():
    tables = TABLES | {"bank": pd.concat([TABLES["bank"], TABLES["bank"][:100]], ignore_index=True)}
    model = fit(tables=tables, options={"bank": {"duplicates": "keep"}}, folds=2, epochs=20)
    assert model.report_["rows"]["aligned"] == ANY.sum() + ANY[:100].sum()
    assert min(model.report_["cross_validation"]["auc"]) > 0.8
    scores = model.predict(tables)
    pd.testing.assert_frame_equal(scores[600:].reset_index(drop=True), scores[:100])


def test_check_counts_the_same_rows(tmp_path):
    assert "540" in check(write_job(tmp_path, TABLES, 'partners = "any"'))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"level": vfl.P2(hide_embeddings=True)}, "runs up to plain P2"),
        ({"level": "P4"}, "runs up to plain P2"),
        ({"methods": ["distill"]}, 'distill needs partners = "all"'),
        ({"partners": "some"}, "partners"),
        ({"tables": TABLES | {"shop": TABLES["shop"].assign(id=range(450))}}, 'Between "bank" and "shop"'),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, message):
    with pytest.raises(vfl.InputError, match=message):
        fit(**keys)


@pytest.mark.slow
def test_credit_with_a_partner_that_lacks_two_rows_in_five(make_job):
    job = read_job(make_job("credit3"))
    tables = {path.stem: pd.read_csv(path) for path in job.path.parent.glob("*.csv")}
    for name in ("telco", "telco_test"):
        tables[name] = tables[name].sample(frac=0.6, random_state=0)
    tables["telco"].to_csv(job.path.parent / "telco.csv", index=False)
    model = job.estimator().set_params(partners="any", baseline=False).fit(job.parties())
    scores = model.predict({name: tables[f"{name}_test"] for name in job.roster.holders}).merge(
        tables["truth"]
    )
    aucs = {names: roc_auc_score(rows.iloc[:, -1], rows["p_1"]) for names, rows in scores.groupby("partners")}
    assert aucs["bureau"] >= 0.73
    assert aucs["bureau+telco"] >= 0.76


@pytest.mark.parametrize("level", ["P1", "P2"])
def test_inputs_that_a_partner_lacks_are_scored_as_they_were_validated(tmp_path, level):
    telco = TABLES["telco"].set_index("id")
    bottom = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 1))
    nn.init.constant_(bottom[1].bias, 2)
    own = vfl.PassiveParty("telco", telco.to_numpy(), ids=telco.index, bottom=bottom, preprocess=False)
    parties = [*parties_of({name: TABLES[name] for name in ("bank", "shop")}), own]
    model = vfl.AggVFL(level=level, epochs=1, partners="any", baseline=False, standard_errors=False)
    model.fit(parties, record=True, out=tmp_path)
    rows = np.setdiff1d(np.flatnonzero(ANY), model.kept_["bank"]["training_rows"])
    scores = vfl.load(tmp_path).predict(parties)["p_yes"].iloc[rows]
    loss = log_loss(TABLES["bank"]["y"].iloc[rows], scores)
    assert loss == pytest.approx(model.history_["validation_loss"].iloc[-1], abs=1e-4)


def test_batch_norm_takes_no_statistics_from_one_row_or_none():
    inputs = Inputs.of(np.arange(4.0)[:, None], None, "telco")
    norm = nn.BatchNorm1d(1, momentum=1.0).train()
    for rows, expected in ([4, 3, 4], [0, 3, 0]), ([4, 4], [0, 0]):
        outputs = run(norm, replace(inputs, rows=np.array(rows)))
        np.testing.assert_allclose(outputs.detach()[:, 0], expected, atol=1e-3)
    assert norm.running_mean == 0
    run(norm, replace(inputs, rows=np.array([1, 4, 3])))
    assert norm.running_mean == 2


@pytest.mark.slow
def test_the_order_checks_a_guess_of_the_true_labels_and_the_disclosure_says_so():
    def slots(table, **options):
        model = fit(tables=TABLES | {"bank": table}, epochs=1, fitting={"record": True}, options=options)
        (told,) = (record.array for record in model.views_["telco"].records if record.name == "row_slots")
        return told.tolist(), " ".join(str(model.disclosure_).split())

    seen, disclosure = slots(bank := TABLES["bank"], bank={"defenses": ["randomized_response"]})
    guesses = {label: bank.assign(y=[label, *bank["y"][1:]]) for label in ("no", "yes")}
    assert [label for label, guess in guesses.items() if slots(guess)[0] == seen] == [bank["y"].iloc[0]]
    assert "no defence's ε covers that" in disclosure
    assert 'nor, under partners = "any", the order of the rows' in disclosure


@pytest.mark.slow
def test_partners_are_valued_on_the_rows_that_all_hold():
    found, common = (
        appraise(vfl.AggVFL(level="P1", epochs=5, partners=key), parties_of(TABLES), importance=False)
        for key in ("any", "all")
    )
    assert found == common


def test_a_class_that_is_rare_among_one_partners_rows_gets_a_warning():
    tables = frames(1600, parties=3, columns=30)
    yes = tables["bank"]["id"][tables["bank"]["y"] == "yes"]
    tables["telco"] = tables["telco"][~tables["telco"]["id"].isin(yes[2:])]
    model = fit(tables=tables, level="P2", epochs=1, standard_errors=False)
    assert [text for text in model.report_["warnings"] if "rarest class" in text and '"telco"' in text]
