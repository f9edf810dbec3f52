"""The commands with their flags, the job keys, and the JSON keys that commands and routes give."""

import dataclasses
import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import typer.main

from tests.released.runs import RUNS

LISTING = Path(__file__).parent / "commands.json"
JOB = """
[job]
model = "agg"
level = "P1"
epochs = 1
[parties.bank]
data = "bank.csv"
id_column = "id"
label_column = "y"
[parties.telco]
data = "telco.csv"
id_column = "id"
"""
DATA = ["--data", "bank=bank.csv", "--data", "telco=telco.csv"]


def listing():
    with tempfile.TemporaryDirectory() as folder:
        return {"commands": flags(), "job keys": _job_keys(), "json": json_keys(Path(folder))}


def flags(command=None, path="vfl"):
    """For each command, what each flag takes. An argument is named by its place."""
    from vfl.cli import application

    command = command or typer.main.get_command(application())
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    found = {path: {}}
    for p in command.params:
        takes = (
            "nothing" if getattr(p, "is_flag", False) else "values" if p.multiple or p.nargs < 0 else "value"
        )
        for name in [f"argument {arguments.index(p) + 1}"] if p in arguments else p.opts + p.secondary_opts:
            found[path][name] = takes + ", required" * p.required
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{path} {name}")
    return found


def _job_keys():
    """By model and table. The keys of levels, methods, codecs and defences are the fields in names.txt."""
    import psi
    from parties.data import IdRules
    from vfl.estimators import MODELS, estimator_class
    from vfl.jobs import job

    def fields(*kinds):
        return [field.name for kind in kinds for field in dataclasses.fields(kind)]

    found = {
        model: {
            "job": fields(job.Links) + [n for n in estimator_class(model).parameter_names() if n != "align"]
        }
        for model in MODELS
    }
    found["split"]["align"] = fields(psi.Terms, IdRules)
    found["split"]["parties.telco"] = ["role", *job._HOLDER_KEYS, *job._SITE_KEYS]
    return found


def json_keys(folder):
    """Runs each command that prints JSON, and asks each route."""
    for name, table in RUNS["agg-p1"].tables(200, "C").items():
        table.assign(**{"y": table["y"] > 80} if "y" in table else {}).to_csv(
            folder / f"{name}.csv", index=False
        )
    (folder / "job.toml").write_text(JOB)
    assert _run(folder, "--version").startswith("vfl ")
    answers = {}
    for line in (
        ["check", "job.toml"],
        ["align", "job.toml", "--out", "aligned"],
        ["train", "job.toml", "--out", "run"],
        ["predict", "run", *DATA, "--out", "scores.csv"],
    ):
        answers[line[0]] = json.loads(_run(folder, *line, "--json"))
    return {name: sorted(keys(answer)) for name, answer in (answers | _ask_routes(folder)).items()}


def keys(value, path=""):
    """Such as `rows.train`, and `parties[].name` for a key inside a list."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    found = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        found |= {f"{path}.{key}".lstrip(".")} | keys(item, f"{path}.{key}")
    return found


def _run(folder, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "vfl", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _ask_routes(folder):
    line = [sys.executable, "-m", "vfl", "serve", "run", *DATA, "--listen", "127.0.0.1:0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for text in server.stderr if (found := re.search(r"http://[\d.]+:\d+", text)))
            body = json.dumps({"ids": ["C00007", "C00000"]}).encode()
            request = urllib.request.Request(f"{url}/predict", body, {"Content-Type": "application/json"})
            with opener.open(request) as scores, opener.open(f"{url}/health") as health:
                return {"POST /predict": json.load(scores), "GET /health": json.load(health)}
        finally:
            server.terminate()
