"""Commands and estimators on databases give what they give on files, and show no password."""

import json

import pandas as pd
import pytest
import sqlalchemy as sql

import vfl
from tests.databases import store
from tests.jobs.test_commands import files
from tests.jobs.test_commands import vfl as command
from tests.modelling.lenders import received
from tests.tables import frames, parties_of, write_job
from vfl.jobs.job import read_job
from vfl.jobs.scoring import predict_files

pytestmark = pytest.mark.filterwarnings("ignore:.*steps", "ignore:.*stop far short")


def test_a_database_gives_the_model_and_scores_of_a_frame(database, tmp_path):
    tables = frames()
    tables["telco"].iloc[::7, 1] = None
    urls = {name: store(database(name), table) for name, table in tables.items()}
    store(urls["bank"], tables["bank"][:5], "others")
    keys = {"bank": {"table": "people"}, "telco": {"query": "select * from people"}}
    model, same = (vfl.SplitVFL(level="P1", epochs=2, baseline=False) for _ in range(2))
    model.fit(parties_of(urls, **keys), out=tmp_path, record=True)
    expected = same.fit(parties_of(tables)).predict(tables).reset_index(drop=True)
    loaded = vfl.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(urls, record=True), expected, check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(tables).reset_index(drop=True), expected, check_exact=True)
    assert loaded.evaluate(urls).metrics == same.evaluate(tables).metrics
    views = [*model.views_.values(), *loaded.prediction_views_.values()]
    seen = b"".join([*map(received, views), *files(tmp_path).values()])
    assert (sql.make_url(urls["telco"]).password or urls["telco"]).encode() not in seen


def test_a_sqlite_file_lies_beside_the_job_and_is_never_the_output(tmp_path):
    tables = frames()
    job = write_job(tmp_path, tables)
    job.write_text(job.read_text().replace("telco.csv", "sqlite:///telco.db"))
    url = store(f"sqlite:///{tmp_path}/telco.db", tables["telco"])
    job = read_job(job)
    assert job.estimator().fit(job.parties(), out=tmp_path / "run").report_["rows"]["aligned"] == 400
    data, how = [f"bank={tmp_path}/bank.csv", f"telco={url}"], {"fallback": False, "alone": False}
    with pytest.raises(vfl.InputError, match="also an input"):
        predict_files(tmp_path / "run", data, tmp_path / "telco.db", None, None, **how)
    for pair in ("{}", "={}", "telco {}"):
        with pytest.raises(vfl.InputError, match="NAME=URL") as caught:
            predict_files(tmp_path / "run", [pair.format("x+y://me:sesame@db")], None, None, None, **how)
        assert "sesame" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_commands_read_a_database_and_show_no_password(database, tmp_path):
    tables, out = frames(), tmp_path / "out"
    job = write_job(tmp_path, tables, 'level = "P1"\nepochs = 2\nbaseline = false')
    url = store(database("telco"), tables["telco"])
    on_files = read_job(job)
    expected = on_files.estimator().fit(on_files.parties()).predict(tables)
    job.write_text(job.read_text().replace("telco.csv", url))
    data = [f"--data=bank={tmp_path}/bank.csv", f"--data=telco={url}"]
    runs = [
        command("check", job, "--json"),
        command("train", job, "--out", out / "run", "--json"),
        command("predict", out / "run", *data, "--out", out / "scores.csv", "--json"),
    ]
    assert "telco's database" in runs[0].stdout
    assert list(pd.read_csv(out / "scores.csv")["p_yes"]) == pytest.approx(list(expected["p_yes"]), abs=1e-6)
    assert json.loads(runs[-1].stdout)["drift"]["scores"] < 0.25
    shown = "".join(run.stdout + run.stderr for run in runs).encode() + b"".join(files(out).values())
    assert sql.make_url(url).password.encode() not in shown
