"""From files as people save them to scores."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import vfl
from parties.data import write_csv
from parties.errors import InputError
from tests.data.reading import customers
from tests.tables import frames, parties_of, write_job
from vfl.bench import tables as bench
from vfl.cli import application
from vfl.jobs.job import read_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pair():
    table = customers(300)
    return {"bank": table[["id", "age", "joined", "y"]], "telco": table.drop(columns=["age", "joined", "y"])}


def train(path):
    job = read_job(path)
    return job.estimator().set_params(baseline=False).fit(job.parties())


def weights(model):
    return {
        (name, key): w.tobytes() for name, part in model.parts_.items() for key, w in part.tensors.items()
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(write_job(tmp_path_factory.mktemp("clean"), pair(), 'level = "P2"\nepochs = 2'))


def test_messy_reordered_files_and_a_messy_job_give_the_same_weights(tmp_path, model):
    job = write_job(tmp_path, pair(), 'level = "p2"\nepochs = 2')
    job.write_bytes(
        job.read_text().replace("telco.csv", "telco.xlsx").replace("\n", "\r\n").encode("utf-8-sig")
    )
    bank, telco = (table.sample(frac=1, random_state=seed) for seed, table in enumerate(pair().values()))
    text = bank.rename(columns=" {} ".format).to_csv(sep=";", date_format="%d.%m.%Y", lineterminator="\r\n")
    (tmp_path / "bank.csv").write_bytes(f"Kunden März\r\n\r\n{text};;;;\r\n".encode("utf-16"))
    telco.rename(columns=str.upper).to_excel(tmp_path / "telco.xlsx", index=False, startrow=2)
    assert weights(train(job)) == weights(model)


def test_a_mistyped_key_gets_a_suggestion(tmp_path):
    job = write_job(tmp_path, pair())
    job.write_text(job.read_text() + 'decimall = ","\n')
    with pytest.raises(InputError, match='Did you mean "decimal"'):
        read_job(job)


def test_every_row_comes_back_in_order_with_its_status(tmp_path, model):
    bank, telco = (table[:6].astype(object) for table in pair().values())
    expected = model.predict({"bank": bank, "telco": telco})["p_yes"]
    bank["id"], telco["id"] = ["C000", None, "=1+1", "C003", "C004", "C005"], [*telco["id"][:5], "other"]
    telco.loc[3, ["net worth", "limit", "city", "active"]] = [1e30, "lots", "Atlantis", None]
    write_csv(
        model.predict({"bank": bank.assign(extra=1), "telco": telco.iloc[::-1, ::-1]}), tmp_path / "s.csv"
    )
    scores = pd.read_csv(tmp_path / "s.csv")
    assert scores["id"].fillna("").tolist() == ["C000", "", "'=1+1", "C003", "C004", "C005"]
    assert scores["status"].tolist() == ["ok", "unmatched", "unmatched", "ok", "ok", "unmatched"]
    assert scores["p_yes"].between(0, 1).tolist() == (scores["status"] == "ok").tolist()
    np.testing.assert_allclose(scores["p_yes"][[0, 4]], expected[[0, 4]], atol=1e-6)
    with pytest.raises(InputError, match='no column "city"'):
        model.predict({"bank": bank, "telco": telco.drop(columns="city")})


def test_rows_with_no_label_are_aligned_and_counted_but_not_trained_on():
    tables = frames(200)
    tables["bank"] = tables["bank"].assign(y=lambda t: t["y"].mask(t["id"] < "C00050"))
    fit = vfl.SplitVFL(level="P1", epochs=1, baseline=False).fit
    model = fit(parties_of(tables))
    assert model.report_["rows"] == {"aligned": 200, "train": 120, "validation": 30, "unlabelled": 50}
    assert "Which common rows have a label" in model.disclosure_
    before = weights(model)
    assert weights(fit(parties_of(tables | {"bank": tables["bank"].dropna()}))) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", [vfl.SplitVFL, vfl.AggVFL])
@pytest.mark.parametrize("name", ["breast_cancer", "iris", "diabetes"])
def test_defaults_match_a_pooled_linear_model_on_small_tables(kind, name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    test, half = x.index % 3 == 0, x.shape[1] // 2
    tables = {"bank": x.iloc[:, :half].assign(id=x.index, y=y), "telco": x.iloc[:, half:].assign(id=x.index)}
    model = kind(level="P1", validation_fraction=0, baseline=False).fit(
        parties_of({n: t[~test] for n, t in tables.items()})
    )
    ours = model.predict({n: t[test] for n, t in tables.items()})["prediction"].to_numpy()
    linear = Ridge() if name == "diabetes" else LogisticRegression()
    pooled = make_pipeline(StandardScaler(), linear).fit(x[~test], y[~test]).predict(x[test])
    if name == "diabetes":
        assert np.linalg.norm(ours - y[test]) <= 1.05 * np.linalg.norm(pooled - y[test])
    else:
        assert np.mean(ours == y[test]) >= np.mean(pooled == y[test]) - 0.045


@pytest.mark.slow
def test_the_benchmark_reads_what_pandas_reads():
    result = CliRunner().invoke(application(), "bench tables --rows 2000 --columns 11 --repeats 1 --json")
    found = json.loads(result.stdout)
    assert (found["rows"], found["columns"], found["features"]) == (2000, 11, 9 + 2 + len(bench._WORDS))
    assert found["ratios"]["time"] == found["seconds"]["vfl"] / found["seconds"]["pandas"]
