"""`vfl serve`, as its clients and its administrators meet it."""

import http.client
import json
import os
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

import vfl
from parties.data import IdRules, TableSpec, load
from parties.errors import InputError, PeerError
from parties.net import Roster
from parties.net.certificates import write_identity
from tests.hosts.commands import Shell
from tests.hosts.jobs import ALL_LEVELS, SMALL, JobFolder, tables
from tests.hosts.processes import children, eventually, is_running
from vfl.serving import protocol
from vfl.serving.directory import Listing, Tags
from vfl.serving.id_index import IdIndex
from vfl.serving.passive import _Partner

PAIR = ("bank", "telco")
SERVE = "serve run --job job.toml --listen 127.0.0.1:0 --json --data {0}={0}.csv"
LOCAL = "serve run --listen 127.0.0.1:0 --json --data bank=bank.csv --data telco=telco.csv"


def call(url, body=None, path="/predict", context=None, headers=None):
    """The status and JSON of a POST, or of a GET if there is no body."""
    host = urlsplit(url).netloc
    line = http.client.HTTPSConnection(host, context=context) if context else http.client.HTTPConnection(host)
    with closing(line):
        content = json.dumps(body) if isinstance(body, dict) else body
        line.request("GET" if body is None else "POST", path, content, headers or {})
        response = line.getresponse()
        return response.status, json.loads(response.read())


def scores(url, *ids):
    status, body = call(url, {"ids": ids})
    assert status == 200, body
    return body["scores"]


def health(url):
    return call(url, path="/health")[1]["status"]


def trained(folder, names=PAIR, model=None, **reading):
    """Writes a job and its trained model, and returns the model."""
    JobFolder(folder, names).write()
    parties = [vfl.ActiveParty("bank", folder / "bank.csv", **{"label_column": "late"} | reading)]
    parties += [
        vfl.Dealer(n) if n == "notary" else vfl.PassiveParty(n, folder / f"{n}.csv") for n in names[1:]
    ]
    model = (model or vfl.SplitVFL(level="P1", **SMALL)).fit(parties)
    model.save(folder / "run", overwrite=True)
    return model


def batch(model, folder, **options):
    return model.predict({name: folder / f"{name}.csv" for name in model.roster_.holders}, **options)


def assert_rows_equal(served, expected, tolerance=1e-6):
    frame = pd.DataFrame(served)
    assert list(frame) == list(expected)
    for column in frame:
        if expected[column].dtype.kind == "f":
            np.testing.assert_allclose(frame[column].astype(float), expected[column], 0, tolerance)
        else:
            assert frame[column].fillna("").tolist() == expected[column].fillna("").tolist()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server with tight limits: its URL, the batch scores, its commands and its folder."""
    folder = tmp_path_factory.mktemp("served")
    expected = batch(trained(folder), folder)
    with closing(Shell(folder)) as shell:
        commands = shell.each(f"{SERVE} --max-ids 200 --refresh 600", PAIR)
        yield commands["bank"].report["url"], expected, commands, folder


MODELS = {
    name: lambda level=level: vfl.SplitVFL(level=level, **SMALL | {"epochs": 1})
    for name, level in ALL_LEVELS.items()
}


MODELS["boost"] = lambda: vfl.SecureBoost(epochs=2, min_node_size=10, baseline=False)


@pytest.mark.parametrize(
    ("kind", "dealt"),
    [(kind, True) for kind in MODELS]
    + [pytest.param(kind, False, marks=pytest.mark.slow) for kind in ("P3", "P4", "P2-hidden")],
)
def test_served_scores_equal_batch_scores(tmp_path, shell, kind, dealt):
    model = MODELS[kind]()
    on_shares = model.terms().level.on_shares
    names = (*PAIR, "notary") if on_shares and dealt else (*PAIR, "insurer") if kind == "P2" else PAIR
    expected = batch(trained(tmp_path, names, model), tmp_path)
    url = shell.each(SERVE, names)["bank"].report["url"]
    assert_rows_equal(scores(url, *expected["id"]), expected, 1e-4 if on_shares else 1e-6)
    assert_rows_equal(scores(url, "customer-7"), expected.query("id == 'customer-7'"), 1e-4)


@pytest.mark.slow
def test_regression_on_one_machine_outlives_a_killed_process_and_leaves_none(tmp_path, shell):
    expected = batch(trained(tmp_path, label_column="a", drop="late"), tmp_path)
    server = shell(LOCAL)
    url = server.report["url"]
    (first,) = children(server.pid)
    os.kill(first, signal.SIGKILL)
    server.wait_for("Ready", 2)
    assert_rows_equal(scores(url, *expected["id"]), expected)
    (second,) = children(server.pid)
    server.send(signal.SIGTERM)
    assert server.status() == 0
    assert not is_running(second)


def test_a_fedavg_silo_serves_alone(tmp_path, shell):
    table = tables()["bank"]
    silos = [vfl.ActiveParty("bank", table[:80], label_column="late")]
    silos += [vfl.PassiveParty("telco", table[80:], label_column="late")]
    model = vfl.FedAvg(level="P1", rounds=2, baseline=False).fit(silos, out=tmp_path / "run")
    table.to_csv(tmp_path / "new.csv", index=False)
    url = shell("serve run/telco --data telco=new.csv --listen 127.0.0.1:0 --json").report["url"]
    assert_rows_equal(scores(url, *table["id"]), model.predict({"telco": tmp_path / "new.csv"}))


def test_ids_are_looked_up_by_the_rules_that_aligned_them():
    frame = pd.DataFrame(
        {"branch": ["N", "N", "S", "S"], "number": ["007", "8", "8", "8"], "x": [1, 2, 3, 4]}
    )
    spec = TableSpec(id_column=["branch", "number"], duplicates="last")
    index = IdIndex(load(frame, spec, IdRules(fold_case=True, drop_leading_zeros=True), name="bank"))
    keys = index.keys([["n", 7], {"number": "8", "branch": "S"}, ["S", 7], ["", 8]])
    assert index.rows(keys) == [0, 3, -1, -1]
    with pytest.raises(InputError, match="for each of: branch, number"):
        index.keys(["N"])


@pytest.mark.parametrize("places", [[], [-1], [3]])
def test_a_passive_party_refuses_places_outside_the_common_rows(places):
    def order(net):
        net.passives[0].send(protocol.ORDER, np.array([protocol.Step.SCORE, *places], np.int64))

    def follow(net):
        partner = _Partner.__new__(_Partner)
        partner._net, partner._listing = net, Listing(Tags(), ["a", "b", "c"])
        partner._scoring, partner._is_partial = SimpleNamespace(hidden=None), False
        partner.serve()

    with pytest.raises(PeerError, match="not among the common"):
        vfl.Threads().run(Roster("bank", ("telco",)), {"bank": order, "telco": follow})


@pytest.mark.slow
def test_the_benchmark_reports_every_case(shell):
    bench = shell("bench serve --level P1 --seconds 0.05 --latency-ms 1 --requests 50 --json")
    cases = bench.report["cases"]
    assert bench.status() == 0
    assert [(case["ids"], case["clients"]) for case in cases] == [(1, 1), (1, 8), (1000, 1), (1000, 8)]
    assert all(0 < case["median_ms"] <= case["p99_ms"] and case["empty_ms"] > 0 for case in cases)
    assert (bench.report["live"]["requests"] > 0, bench.report["memory"]["requests"]) == (True, 50)


@pytest.mark.slow
def test_the_benchmark_compares_a_hidden_id_with_a_visible_one(shell):
    bench = shell("bench serve --hidden 3000 --seconds 0.05 --json")
    hidden, visible = (bench.report[reveal]["median_ms"] for reveal in ("count", "ids"))
    assert (bench.status(), bench.report["rows"]) == (0, 3000)
    assert bench.report["ratio"] == pytest.approx(hidden / visible)


def test_each_id_has_a_status_and_keeps_its_place(served):
    url, expected, *_ = served
    rows = scores(url, "customer-9", "customer-0", "customer-1", " customer-9 ", "", 17)
    assert [row["status"] for row in rows] == ["ok", "unmatched", "unmatched", "ok", "unmatched", "unmatched"]
    assert rows[3] == rows[0] | {"id": " customer-9 "}
    assert rows[5] == {"id": "17", "status": "unmatched", "prediction": None, "p_no": None, "p_yes": None}
    assert_rows_equal(rows[:1], expected.query("id == 'customer-9'"))
    assert scores(url) == []


def test_concurrent_clients_each_get_their_own_rows(served):
    url, expected, *_ = served
    samples = [expected.sample(1 + seed % 9, random_state=seed, replace=True) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda sample: scores(url, *sample["id"]), samples)
    for answer, sample in zip(answers, samples, strict=True):
        assert_rows_equal(answer, sample)


def test_an_id_that_the_active_party_lacks_never_leaves_and_no_id_is_logged(served):
    url, _, commands, folder = served
    (ledger,) = (folder / "run/bank/ledgers").iterdir()
    scores(url, "customer-0")  # the partner may have gained it since, so it is looked up, blinded
    before = ledger.read_text()
    scores(url, "customer-nobody")
    assert ledger.read_text() == before
    scores(url, "customer-nobody", "customer-5")
    added = [json.loads(line) for line in ledger.read_text().removeprefix(before).splitlines()]
    assert [(line["name"], line["shape"][0]) for line in added] == [
        ("places", 2),
        ("row_states", 1),
        ("embedding", 1),
    ]
    assert "customer" not in ledger.read_text() + "".join(command.said for command in commands.values())


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        ("", 400, "form"),
        (b"\xff{", 400, "form"),
        pytest.param("[" * 50_000, 400, "form", id="deep"),
        ({"id": ["customer-5"]}, 400, "form"),
        ({"ids": "customer-5"}, 400, "form"),
        *(({"ids": ["a", one]}, 400, "ids[1]") for one in (1.5, True, None, ["a", "b"], {"x": 1})),
        ({"ids": ["\ud800"]}, 400, "form"),
        ({"ids": ["a"] * 201}, 413, "limit is 200"),
        ({"ids": ["a" * 200_000]}, 413, "bytes"),
    ],
)
def test_a_bad_request_is_explained(served, body, status, text):
    found, answer = call(served[0], body)
    assert (found, text in answer["error"]) == (status, True)
    assert health(served[0]) == "ok"


def test_web_pages_cannot_call_it(served):
    assert call(served[0], {"ids": []}, headers={"Origin": "https://page.example"})[0] == 403


@pytest.mark.slow
@pytest.mark.parametrize("victim", PAIR)
def test_a_party_that_comes_back_is_reconnected_with_its_new_rows(tmp_path, shell, victim):
    trained(tmp_path)
    commands = shell.each(SERVE, PAIR)
    url = commands["bank"].report["url"]
    assert commands["telco"].report["rows"] == {"aligned": 158}
    before = scores(url, "customer-5")
    commands[victim].send(signal.SIGKILL)
    if victim == "telco":
        eventually(lambda: health(url) == "down")
        status, answer = call(url, {"ids": ["customer-5"]})
        assert (status, '"telco" is gone' in answer["error"]) == (503, True)
    table = tables()[victim]
    table[table["id"] != "customer-6"].to_csv(tmp_path / f"{victim}.csv", index=False)
    url = shell.each(SERVE, [victim])[victim].report["url"] or url
    eventually(lambda: health(url) == "ok")
    assert scores(url, "customer-5") == before
    assert scores(url, "customer-6")[0]["status"] == "unmatched"


@pytest.mark.slow
def test_a_partner_that_froze_past_the_timeout_is_reconnected(tmp_path, shell):
    trained(tmp_path)
    job = tmp_path / "job.toml"
    job.write_text(job.read_text().replace("[job]", "[job]\ntimeout = 4"))
    commands = shell.each(SERVE, PAIR)
    url = commands["bank"].report["url"]
    commands["telco"].wait_for("Ready")
    commands["telco"].send(signal.SIGSTOP)
    status, answer = call(url, {"ids": ["customer-5"]})
    assert (status, '"telco" has been silent' in answer["error"]) == (503, True)
    commands["bank"].wait_for("Waiting for", 2)
    commands["telco"].send(signal.SIGCONT)
    eventually(lambda: health(url) == "ok")
    assert scores(url, "customer-5")[0]["status"] == "ok"


@pytest.mark.slow
def test_four_parties_find_each_other_again_whichever_one_restarts(tmp_path, shell):
    names = (*PAIR, "insurer", "notary")
    trained(tmp_path, names, vfl.AggVFL(level="P4", **SMALL | {"epochs": 1}))
    commands = shell.each(SERVE, names)
    url = commands["bank"].report["url"]
    before = scores(url, "customer-5")[0]["p_yes"]
    for victim in ("notary", "insurer"):
        for command in commands.values():
            command.wait_for("Ready")
        commands[victim].send(signal.SIGKILL)
        eventually(lambda: health(url) == "down")
        commands |= shell.each(SERVE, [victim])
        eventually(lambda: health(url) == "ok")
        assert scores(url, "customer-5")[0]["p_yes"] == pytest.approx(before, abs=1e-4)


@pytest.mark.slow
def test_the_fallback_scores_unmatched_ids_and_all_ids_while_a_partner_is_down(tmp_path, shell):
    expected = batch(
        trained(tmp_path, model=vfl.SplitVFL(level="P1", **SMALL | {"baseline": True})),
        tmp_path,
        fallback=True,
    )
    commands = shell.each(f"{SERVE} --fallback --request-timeout 3", PAIR)
    url = commands["bank"].report["url"]
    assert_rows_equal(scores(url, *expected["id"]), expected)
    assert expected["status"][0] == "fallback"
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        commands["telco"].send(sent)
        rows = scores(url, "customer-0", "customer-5", "nobody")
        assert [row["status"] for row in rows] == ["fallback", "fallback", "unmatched"]
        assert_rows_equal(rows[:1], expected[:1])
    assert eventually(lambda: health(url) == "fallback")


@pytest.mark.slow
def test_requests_over_the_limit_are_turned_away_and_a_stop_lets_the_rest_end(tmp_path, shell):
    trained(tmp_path)
    commands = shell.each(f"{SERVE} --max-requests 1", PAIR)
    url, (ledger,) = commands["bank"].report["url"], (tmp_path / "run/bank/ledgers").iterdir()
    commands["telco"].wait_for("Ready")
    commands["telco"].send(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        before, waiting = ledger.read_text(), pool.submit(scores, url, "customer-5")
        eventually(lambda: "places" in ledger.read_text().removeprefix(before))
        assert call(url, {"ids": []})[0] == 429
        commands["bank"].send(signal.SIGTERM)
        commands["telco"].send(signal.SIGCONT)
        assert waiting.result()[0]["status"] == "ok"
    assert commands["bank"].status() == 0


@pytest.mark.slow
def test_parts_of_different_runs_are_not_served(tmp_path, shell):
    trained(tmp_path)
    trained_again = tmp_path / "again"
    trained_again.mkdir()
    trained(trained_again)
    commands = shell.each(SERVE, ["bank"]) | shell.each(SERVE.replace("run", "again/run"), ["telco"])
    for command in commands.values():
        assert (command.status(), "run_id" in command.said) == (2, True)


def test_only_loopback_is_open_without_client_certificates(tmp_path, shell):
    refused = shell(f"{LOCAL} --listen 0.0.0.0:0")
    assert (refused.status(), "--client-certificates" in refused.said) == (2, True)


@pytest.mark.slow
def test_https_admits_only_the_listed_clients(tmp_path, shell):
    trained(tmp_path)
    identities = {
        name: write_identity(name, tmp_path, hosts=["127.0.0.1"]) for name in ("api", "app", "other")
    }
    tls = "--tls-certificate api.crt --tls-key api.key --client-certificates app.crt"
    url = shell.each(f"{SERVE} {tls}", PAIR)["bank"].report["url"]

    def ask(name):
        context = ssl.create_default_context(cafile=tmp_path / "api.crt")
        if name:
            context.load_cert_chain(identities[name].certificate.path, identities[name].key_path)
        return call(url, {"ids": ["customer-5"]}, context=context)

    assert ask("app")[1]["scores"][0]["status"] == "ok"
    for name in ("other", None):
        with pytest.raises(OSError):
            ask(name)
