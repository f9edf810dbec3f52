"""A service whose rows and model change while it runs, and what its operators see of it."""

import json
import os
import shutil
import signal
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from decimal import Decimal
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import vfl
from parties.data import IdRules, Preprocessor, TableSpec, load
from tests.databases import execute, store
from tests.hosts.commands import Shell
from tests.hosts.jobs import SMALL, JobFolder, tables
from tests.hosts.processes import children, eventually
from tests.hosts.test_serving import LOCAL, PAIR, assert_rows_equal, batch, call, health, scores, trained
from vfl.serving.answers import _typed
from vfl.serving.live import LiveRows
from vfl.serving.shelf import Shelf, Watch

SERVE = "serve run --job job.toml --listen 127.0.0.1:0 --json --refresh 0.2"
FILES = SERVE + " --data {0}={0}.csv"
MODELS = {
    "P2": lambda: vfl.SplitVFL(level="P2", **SMALL | {"epochs": 1}),
    "P4": lambda: vfl.AggVFL(level="P4", **SMALL | {"epochs": 1}),
    "trees": lambda: vfl.SecureBoost(epochs=2, min_node_size=10, baseline=False),
}


def add_keys(folder, name, keys):
    job = folder / "job.toml"
    job.write_text(job.read_text().replace(f"[parties.{name}]", f"[parties.{name}]\n{keys}"))


def replace_file(table, path):
    table.to_csv(path.with_suffix(".new"), index=False)
    path.with_suffix(".new").replace(path)


def metrics(url):
    with urllib.request.urlopen(f"{url}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    return folder, trained(folder, model=MODELS[request.param]())


@pytest.mark.slow
def test_a_row_added_at_both_sites_is_scored_as_predict_scores_it(fitted, database, tmp_path, shell):
    shutil.copytree(fitted[0] / "run", tmp_path / "run")
    JobFolder(tmp_path).write()
    urls = {name: database(name) for name in PAIR}
    for name in PAIR:
        store(urls[name], tables()[name])
    commands = {name: shell(f"{SERVE} --data {name}={urls[name]} --as {name}") for name in PAIR}
    url, new = commands["bank"].report["url"], "o'brien"
    assert scores(url, new)[0]["status"] == "unmatched"
    store(
        urls["bank"],
        pd.DataFrame({"id": [new], "a": [0.4], "b": [None], "late": [None]}).astype({"b": float}),
    )
    assert scores(url, new)[0]["status"] == "unmatched"
    store(urls["telco"], pd.DataFrame({"id": [new], "c": [1.5], "d": [-0.3]}))
    eventually(lambda: scores(url, new)[0]["status"] == "ok")
    expected = fitted[1].predict(urls)
    assert_rows_equal(scores(url, *expected["id"]), expected, 1e-4)
    sent = call(url, {"rows": [{"id": new, "a": 0.4, "b": None}]})[1]["scores"]
    assert_rows_equal(sent, expected[expected["id"] == new], 1e-4)
    written = "".join(command.said for command in commands.values())
    written += "".join(path.read_text("latin-1") for path in (tmp_path / "run").rglob("*.*"))
    assert [text for text in ("brien", urlsplit(urls["bank"]).password) if text and text in written] == []


@pytest.mark.slow
def test_any_partner_that_holds_a_row_scores_it(tmp_path, shell):
    model = trained(tmp_path, ("bank", "insurer", "telco"), vfl.SplitVFL(level="P2", partners="any", **SMALL))
    replace_file(tables()["insurer"][50:], tmp_path / "insurer.csv")
    store(url := f"sqlite:///{tmp_path}/telco.db", (telco := tables()["telco"])[50:])
    data = {"bank": tmp_path / "bank.csv", "insurer": tmp_path / "insurer.csv", "telco": url}
    listed = " ".join(f"--data {name}={place}" for name, place in data.items())
    served = shell(f"serve run --listen 127.0.0.1:0 --json --refresh 0.2 {listed}").report["url"]
    expected = model.predict(data)
    assert set(expected["partners"].dropna()) == {"insurer", "telco", "insurer+telco"}
    assert_rows_equal(scores(served, *expected["id"]), expected, 1e-4)
    store(url, telco[:1])
    execute(url, "delete from people where id in ('customer-2', 'customer-60')")
    eventually(lambda: scores(served, telco["id"].iloc[0])[0]["partners"] == "insurer+telco")
    assert_rows_equal(scores(served, *expected["id"]), model.predict(data), 1e-4)


@pytest.mark.slow
def test_a_hidden_model_is_served_from_a_snapshot_that_follows_the_table_up_to_a_cap(tmp_path, shell):
    hidden = vfl.AggVFL(level="P4", align={"reveal": "count"}, **SMALL | {"epochs": 1})
    model, telco = trained(tmp_path, model=hidden), tables()["telco"]
    add_keys(tmp_path, "telco", "max_scores = 400")
    store(url := f"sqlite:///{tmp_path}/telco.db", telco[1:])
    data = {"bank": tmp_path / "bank.csv", "telco": url}
    served = {name: shell(f"{SERVE} --data {name}={data[name]} --as {name}") for name in PAIR}["bank"].report[
        "url"
    ]
    expected, new = model.predict(data), telco["id"].iloc[0]
    assert expected["status"].value_counts().to_dict() == {"ok": 157, "unmatched": 2}
    assert_rows_equal(scores(served, *expected["id"]), expected, 1e-4)
    assert call(served, {"ids": [new], "explain": True})[0] == 400
    store(url, telco[:1])
    eventually(lambda: scores(served, new)[0]["status"] == "ok")
    own = tables()["bank"].set_index("id").loc[new]
    sent = call(served, {"rows": [{"id": new, "a": a, "b": own["b"]} for a in (own["a"], 9.0)]})[1]["scores"]
    assert sent[0]["p_yes"] == pytest.approx(model.predict(data).set_index("id")["p_yes"][new], abs=1e-4)
    assert sent[1]["p_yes"] > sent[0]["p_yes"] + 0.01
    assert call(served, {"ids": ["customer-0"] * 300})[0] == 503
    sent = "".join(path.read_text() for path in (tmp_path / "run" / "telco" / "ledgers").glob("*serve*"))
    assert ("masked_rows" in sent, "match_flags" in sent) == (True, False)


@pytest.mark.slow
def test_new_rows_and_then_a_new_model_lose_no_request_and_mix_no_models(tmp_path, shell):
    (later := tmp_path / "later").mkdir()
    first = trained(tmp_path)
    second = trained(later, model=vfl.SplitVFL(level="P1", **SMALL | {"random_state": 1}))
    changed = tables()["telco"].assign(c=lambda table: -table["c"])
    replace_file(changed, later / "telco.csv")
    stages = [
        batch(*pair).set_index("id")["p_yes"] for pair in ((first, tmp_path), (first, later), (second, later))
    ]
    commands = shell.each(FILES, PAIR)
    url, stop, latest = commands["bank"].report["url"], threading.Event(), {}

    def client(number):
        ids, seen = [f"customer-{2 + 10 * number + k}" for k in range(10)], []
        while not stop.is_set():
            found = [row["p_yes"] for row in scores(url, *ids)]
            (stage,) = (k for k, each in enumerate(stages) if np.allclose(found, each[ids], 0, 1e-6))
            seen.append(stage)
            latest[number] = stage
        return seen

    def all_reach(stage):
        eventually(lambda: [*latest.values()] == [stage] * 8 or any(each.done() for each in clients))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, number) for number in range(8)]
        try:
            all_reach(0)
            replace_file(changed, tmp_path / "telco.csv")
            all_reach(1)
            second.save(tmp_path / "run", overwrite=True)
            all_reach(2)
        finally:
            stop.set()
    for each in clients:
        assert each.result() == sorted(each.result())
        assert set(each.result()) == {0, 1, 2}
    assert "Reconnecting" not in commands["bank"].said


@pytest.mark.slow
def test_a_partners_blank_columns_show_within_500_scores(tmp_path, shell):
    JobFolder(tmp_path).write()
    add_keys(tmp_path, "telco", 'share = ["drift"]')
    rows = tables(1200)
    parties = [
        vfl.ActiveParty("bank", rows["bank"], label_column="late"),
        vfl.PassiveParty("telco", rows["telco"]),
    ]
    vfl.SplitVFL(level="P1", **SMALL).fit(parties, out=tmp_path / "run")
    for name in PAIR:
        replace_file(rows[name], tmp_path / f"{name}.csv")
    commands = shell.each(FILES, PAIR)
    url = commands["bank"].report["url"]

    def warnings_after(start):
        for number in range(start, start + 500, 10):
            assert {row["status"] for row in scores(url, *rows["bank"]["id"][number : number + 10])} == {"ok"}
        return " ".join(call(url, path="/health")[1].get("warnings", []))

    assert warnings_after(5) == ""
    replace_file(rows["telco"].assign(c=None, d=None), tmp_path / "telco.csv")
    commands["bank"].wait_for("Ready", 2)
    said, found = warnings_after(600), metrics(url)
    assert ('the columns of "telco"' in said, "the scores" in said) == (True, True)
    assert found["vfl_partner_drift", "telco"] == 1
    assert found["vfl_column_drift", "a", "bank"] < 0.25 < found["vfl_score_drift",]
    assert "drifted" in commands["bank"].said


@pytest.mark.slow
def test_a_partners_cap_turns_requests_down_and_shows_in_health(tmp_path, shell):
    trained(tmp_path)
    add_keys(tmp_path, "telco", "max_scores = 3")
    url = shell.each(FILES, PAIR)["bank"].report["url"]
    assert [row["status"] for row in scores(url, "customer-5", "customer-6")] == ["ok", "ok"]
    status, answer = call(url, {"ids": ["customer-7", "customer-8"]})
    assert (status, '"telco" has reached its limit' in answer["error"]) == (503, True)
    assert scores(url, "customer-7")[0]["status"] == "ok"
    eventually(lambda: health(url) == "down")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A linear model's service: its URL, its model, its commands and its folder."""
    folder = tmp_path_factory.mktemp("served")
    model = trained(folder, model=vfl.AggVFL(level="P1", **SMALL))
    add_keys(folder, "telco", 'share = ["reasons"]')
    with closing(Shell(folder)) as shell:
        commands = shell.each(f"{FILES} --idle-timeout 1", PAIR)
        yield commands["bank"].report["url"], model, commands, folder


def test_own_values_may_come_with_the_request(served):
    url, model, *_ = served
    own = pd.DataFrame(
        {"id": ["customer-1", "customer-5", "nobody"], "a": [1.0, -2.0, 0.0], "b": [0.5, 3.0, 0.0]}
    )
    status, body = call(url, {"rows": own.to_dict("records")})
    assert status == 200, body
    assert_rows_equal(body["scores"], model.predict({"bank": own, "telco": tables()["telco"]}))


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ([{"id": "customer-5", "a": 1}], '"b"'),
        ([{"a": 1, "b": 2}], '"id"'),
        ([{"id": "customer-5", "a": 1, "b": 2}, {"id": "customer-6", "a": 1, "B": 2}], "other keys"),
        ([{"id": "customer-5", "a": [1], "b": 2}], "a list"),
        (["customer-5"], "an object"),
        (
            [{"id": "customer-5", "a": 1.234, "b": 2}, {"id": "customer-6", "a": "1,5", "b": 2}],
            "both numbers",
        ),
    ],
)
def test_bad_values_are_explained(served, rows, text):
    status, answer = call(served[0], {"rows": rows})
    assert (status, text in answer["error"]) == (400, True), answer


def test_a_partner_is_sent_only_a_blinded_point_for_an_id_that_it_lacks(served):
    url, _, _, folder = served
    (ledger,) = (folder / "run/telco/ledgers").iterdir()
    before = len(ledger.read_text().splitlines())
    assert call(url, {"rows": [{"id": "stranger", "a": 1, "b": 1}]})[1]["scores"][0]["status"] == "unmatched"
    added = [json.loads(line) for line in ledger.read_text().splitlines()[before:]]
    shapes = {line["name"]: line.get("shape") for line in added}
    assert shapes["blinded_ids"] == [1, 32]
    assert shapes.keys() <= {"places", "blinded_ids", "evaluated_ids", "new_tags", "status"}


def test_served_explanations_equal_batch_ones(served):
    url, model, _, folder = served
    parties = {
        "bank": folder / "bank.csv",
        "telco": vfl.PassiveParty("telco", folder / "telco.csv", share=["reasons"]),
    }
    expected = model.explain(parties)[:20]
    status, body = call(url, {"ids": list(expected["id"]), "explain": True})
    assert status == 200, body
    assert_rows_equal(body["scores"], expected, 1e-5)


def test_metrics_count_requests_and_statuses(served):
    url = served[0]
    before = metrics(url)
    scores(url, "customer-5", "customer-6", "nobody")
    call(url, "{")
    after = metrics(url)
    counted = {
        ("vfl_requests_total", "200"): 1,
        ("vfl_requests_total", "400"): 1,
        ("vfl_request_seconds_count",): 2,
        ("vfl_scores_total", "ok"): 2,
        ("vfl_scores_total", "unmatched"): 1,
    }
    assert {key: after[key] - before.get(key, 0) for key in counted} == counted
    assert after["vfl_link_up", "telco"] == 1


def test_the_description_names_every_route(served):
    assert call(served[0], path="/openapi.json")[1]["paths"].keys() >= {"/predict", "/health", "/metrics"}


def test_a_huge_id_is_unmatched(served):
    assert scores(served[0], "\u00e9" * 800_000)[0]["status"] == "unmatched"


@pytest.mark.slow
def test_idle_clients_are_closed_and_stop_nobody(served):
    url, _, commands, _ = served
    address = urlsplit(url)
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((address.hostname, address.port), 30))
            for _ in range(200)
        ]
        idle[0].sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
        assert scores(url, "customer-5")[0]["status"] == "ok"
        for line in idle:
            try:
                assert line.recv(1) == b""
            except ConnectionResetError:
                continue
    assert "Traceback" not in commands["bank"].said


def live_rows(url, **reading):
    spec = TableSpec(id_column="id", **reading)
    whole = load(url, spec, IdRules(), name="telco")
    preprocessor = Preprocessor.fit(whole, range(len(whole)))
    return whole, preprocessor, LiveRows(whole.origin.database, whole, preprocessor, "telco")


@pytest.mark.parametrize("duplicates", ["first", "last"])
def test_a_row_is_read_alone_as_it_is_in_its_table(database, duplicates):
    rows = pd.DataFrame({"id": ["C1", "C2", "C3", "C1 "], "x": ["1.250", "2,5", "1.250", "7,5"]})
    whole, preprocessor, live = live_rows(store(database("telco"), rows), duplicates=duplicates)
    for one in ("C1", "C3"):
        table, found = live.read([one])
        assert preprocessor.raw(table, found) == preprocessor.raw(whole, [whole.ids.to_pylist().index(one)])
    assert preprocessor.raw(table, found) == 1250


@pytest.mark.slow
def test_a_row_that_one_partner_cannot_score_is_scored_by_none(tmp_path, shell):
    names = (*PAIR, "insurer")
    expected = batch(trained(tmp_path, names, MODELS["P2"]()), tmp_path).set_index("id")["p_yes"]
    data = {name: f"{name}.csv" for name in names} | {"telco": f"sqlite:///{tmp_path}/telco.db"}
    store(data["telco"], tables()["telco"])
    commands = {name: shell(f"{SERVE} --data {name}={data[name]} --as {name}") for name in names}
    url, (ledger,) = commands["bank"].report["url"], (tmp_path / "run/insurer/ledgers").iterdir()
    execute(data["telco"], "delete from people where id = 'customer-5'")
    gone, kept = scores(url, "customer-5", "customer-6")
    assert (gone["status"], kept["p_yes"]) == ("unmatched", pytest.approx(expected["customer-6"], abs=1e-6))
    sent = [json.loads(line) for line in ledger.read_text().splitlines()]
    assert [line["shape"][0] for line in sent if "embedding" in line.get("name", "")] == [1]
    store(data["telco"], tables()["telco"].query("id == 'customer-7'"))
    assert call(url, {"ids": ["customer-7"]})[0] == 503
    assert scores(url, "customer-6") == [kept]


@pytest.mark.slow
def test_a_broken_file_shows_in_health_and_a_new_model_outlives_a_restarted_partner(tmp_path, shell):
    trained(tmp_path)
    server = shell(f"{LOCAL} --refresh 0.2")
    url = server.report["url"]
    replace_file(tables()["telco"].drop(columns="c"), tmp_path / "telco.csv")
    eventually(lambda: '"telco" cannot read' in str(call(url, path="/health")[1].get("warnings")))
    assert scores(url, "customer-5")[0]["status"] == "ok"
    shutil.rmtree(tmp_path / "keys")
    second = trained(tmp_path, model=vfl.SplitVFL(level="P1", **SMALL | {"random_state": 1}))
    eventually(lambda: call(url, path="/health")[1]["run_id"] == second.parts_["bank"].run_id)
    replace_file(tables()["telco"].drop(columns="c"), tmp_path / "telco.csv")
    os.kill(*children(server.pid), signal.SIGKILL)
    server.wait_for("Reconnecting", 2)  # the second time, since the file is broken
    replace_file(tables()["telco"], tmp_path / "telco.csv")
    eventually(lambda: health(url) == "ok")
    assert_rows_equal(scores(url, "customer-5"), batch(second, tmp_path).query("id == 'customer-5'"))


def test_a_model_that_comes_before_its_columns_is_taken_up_after_them(tmp_path):
    (later := tmp_path / "later").mkdir()
    trained(tmp_path, drop=["b"])
    trained(later)
    old, new = (
        vfl.load(at / "run").requests({"bank": tmp_path / "bank.csv"})["bank"] for at in (tmp_path, later)
    )
    replace_file(tables()["bank"].drop(columns="b"), tmp_path / "bank.csv")
    with Shelf(Watch(old, lambda: new, 0.05), print) as shelf:
        (old.folder / "new.json").touch()
        eventually(lambda: shelf.is_stale)
        replace_file(tables()["bank"], tmp_path / "bank.csv")
        eventually(lambda: shelf.newest == new.part.run_id and not shelf.is_stale)
        assert shelf.loaded.keys() == {old.part.run_id, new.part.run_id}


def test_whole_numbers_beside_fractions_stay_numbers():
    assert _typed("a", [31, 1.234, None]).to_pylist() == [31.0, 1.234, None]


@pytest.mark.parametrize("text", ["sNaN", "1e999999", "Infinity"])
def test_an_id_that_no_numeric_column_could_hold_is_not_found(tmp_path, text):
    rows = pd.DataFrame({"id": [1, 2, 3], "x": [1.0, 2.0, 4.0]})
    live = live_rows(store(f"sqlite:///{tmp_path}/rows.db", rows))[2]
    live.stored = {"1": [(Decimal(1),)]}
    assert live.read([text], [(text,)]) == (None, [-1])
