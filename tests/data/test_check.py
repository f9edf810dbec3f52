import json

import pytest
from typer.testing import CliRunner

import vfl
from parties.errors import InputError
from tests.data.reading import customers
from tests.tables import frames, parties_of, write_job
from vfl.cli import application
from vfl.jobs.job import read_job
from vfl.networks.modules import building, layers

DEALER = '\n[parties.notary]\nrole = "dealer"\n'


def check(job, *options):
    return CliRunner().invoke(application(), ["check", str(job), *options], catch_exceptions=False).stdout


def extend(job, text):
    job.write_text(job.read_text() + text)
    return job


def test_one_party_sees_its_decisions_with_no_partners_file(tmp_path):
    bank = customers(300).assign(remark=[f"call number {row}" for row in range(300)])
    job = write_job(tmp_path, {"bank": bank, "telco": bank[["id", "age"]]}, 'level = "P2"')
    (tmp_path / "telco.csv").unlink()
    before = sorted(tmp_path.iterdir())
    text = " ".join(check(job, "--as", "bank").split())
    for words in (
        '"bank": bank.csv (utf-8 text, separated by ",", header on row 1), 300 rows, giving 9 features',
        'y label binary, since "y" is not numeric classes: "no", "yes" (the positive one)',
        "age number 18 to 79, standardised",
        'city category "Köln", "Paris, TX", "Rome"',
        "joined date 2020-01",
        "remark text left out: it looks like free text",
        '"telco" learns:',
        "assuming that all rows match",
        "no addresses or certificates yet",
    ):
        assert words in text
    assert sorted(tmp_path.iterdir()) == before
    with pytest.raises(InputError, match=r"telco\.csv"):
        check(job)


@pytest.mark.parametrize(
    ("terms", "more"),
    [
        ('level = "P1"', ""),
        ('level = "P2"', ""),
        ('level = "P3"\nhead = [8]', DEALER),
        ('level = "P3"\nmodel = "agg"', DEALER),
    ],
)
def test_the_forecast_is_near_the_run(tmp_path, terms, more):
    job = extend(write_job(tmp_path, frames(700), f"{terms}\nepochs = 3\nbaseline = false"), more)
    found = json.loads(check(job, "--json"))
    report = read_job(job).estimator().fit(read_job(job).parties()).report_
    assert found["common_rows"] == report["rows"]["aligned"]
    assert found["plan"] == {"rows": report["rows"]["train"], "batch_size": report["batch_size"], "epochs": 3}
    assert 0.5 < found["estimate"]["bytes_sent"] / sum(report["bytes_sent"].values()) < 2


def test_trees_have_a_forecast_and_silos_have_their_columns(tmp_path):
    job = write_job(tmp_path, frames(700), 'model = "boost"\nlevel = "P1"\nepochs = 5\nbaseline = false')
    report = read_job(job).estimator().fit(read_job(job).parties()).report_
    assert (
        0.4
        < json.loads(check(job, "--json"))["estimate"]["bytes_sent"] / sum(report["bytes_sent"].values())
        < 2.5
    )
    silos = {name: frames(100, seed=seed)["bank"] for seed, name in enumerate("abc")}
    found = json.loads(check(write_job(tmp_path, silos, 'model = "fedavg"\nactive = "a"'), "--json"))
    assert [party["label"]["classes"] for party in found["parties"].values()] == [["no", "yes"]] * 3
    assert found["common_rows"] is None


def test_what_would_stop_training_stops_the_check(tmp_path):
    tables = frames(100)
    strangers = tables | {"telco": tables["telco"].assign(id=tables["telco"]["id"].str.lower())}
    with pytest.raises(InputError, match=r'0 IDs in common.*"C00000".*"c00000".*fold_case'):
        check(job := write_job(tmp_path, strangers))
    assert "100 in common" in check(extend(job, "[align]\nfold_case = true\n"))
    with pytest.raises(InputError, match="single class"):
        check(write_job(tmp_path, tables | {"bank": tables["bank"].assign(y="no")}))
    with pytest.raises(InputError, match="no usable column"):
        check(write_job(tmp_path, tables | {"telco": tables["telco"][["id"]]}))
    with pytest.raises(InputError, match="too small"):
        check(write_job(tmp_path, tables, 'level = "P2"\nbatch_size = 4'))
    with pytest.raises(InputError, match=r"[Dd]ealer"):
        check(write_job(tmp_path, frames(100, 3), 'level = "P3"'))
    with pytest.raises(InputError, match=r"certificate|address"):
        check(extend(write_job(tmp_path, tables), 'certificate = "none.crt"\n'), "--as", "telco")


@pytest.mark.parametrize(
    ("terms", "more", "words"),
    [
        ("head = [65536, 65536]", "", "The head would have 4,295,229,441 weights"),
        ("head = [20000, 20000]", "", "The head would have 400,080,001 weights.* 250,000,000 weights"),
        ("embedding_size = 4096", "bottom = [65536]", 'The bottom of "telco" would have 268,701,696 weights'),
        (f"head = {[1] * 2000}", "", "2,000 layers, and the limit is 1,024"),
        ('level = "P3"\nhead = [3000, 3000]', DEALER, "P3 trains from 1 to 8,388,608 weights"),
    ],
    ids=["two widest", "wide head", "wide bottom", "deep", "on shares"],
)
def test_absurd_layers_are_refused_before_any_is_built(tmp_path, monkeypatch, terms, more, words):
    def linear(inputs, outputs, *rest, build=layers.linear):
        assert inputs * outputs == 1
        return build(inputs, outputs, *rest)

    monkeypatch.setattr(building, "machine_memory", lambda: 4 * 10**9)
    monkeypatch.setattr(layers, "linear", linear)
    with pytest.raises(InputError, match=words):
        check(extend(write_job(tmp_path, frames(100), terms), more))


def test_training_refuses_absurd_layers_too():
    with pytest.raises(InputError, match="Make its layers narrower"):
        vfl.SplitVFL(head=[65536] * 3).fit(parties_of(frames(100)))


def test_a_deep_bottom_at_p2_is_dear_and_own_defences_are_disclosed(tmp_path):
    job = write_job(tmp_path, frames(2500), 'level = "P2"')
    linear = json.loads(check(job, "--json"))
    deep = json.loads(
        check(extend(job, 'bottom = [16]\ndefenses = [{kind = "gaussian", noise = 1.0}]\n'), "--json")
    )
    assert deep["estimate"]["bytes_sent"] > 10 * linear["estimate"]["bytes_sent"]
    assert linear["notes"] == [] and "hidden layers" in deep["notes"][0]
    assert len(str(deep["disclosure"])) > len(str(linear["disclosure"]))


def test_a_dealer_sees_the_disclosure(tmp_path):
    job = extend(write_job(tmp_path, frames(50), 'level = "P3"'), DEALER)
    assert '"notary" learns' in check(job, "--as", "notary")


def test_a_files_text_cannot_drive_the_terminal(tmp_path):
    tables = frames(50)
    tables["telco"]["\x1b[2Jname"] = ["\x1b[31mred", "blue"] * 25
    assert "\x1b" not in check(write_job(tmp_path, tables))
