"""The manual's Python examples run, and the dotted paths and links that it names exist.

The blocks of one page run in order and in one namespace, in a folder that holds the files of `furnish`.
"""

import copy
import pkgutil
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest

import vfl
from parties.net.certificates import write_identity
from tests.hosts.sites import free_address
from tests.tables import frames
from vfl.estimators.base import Estimator
from vfl.jobs.demo import write_demo
from vfl.plan.batches import Defaults

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
HOST = re.compile(r"[\w.-]+\.example:\d+")
SCHEDULER = re.compile(r"tcp://[\w.-]+:\d+")
DOTTED = re.compile(r"(?<![\w./-])(?<!\[)(?:vfl|parties|psi)(?:\.[A-Za-z_]\w*)+")  # not TOML's [parties.NAME]


def examples(text):
    """Each Python block, padded so that a traceback gives the line in the page."""
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + dedent(block[2]) for block in blocks]


def dotted_paths():
    texts = (FENCE.sub(lambda block: block[2] * (block[1] == "python"), text) for text in PAGES.values())
    return sorted({path for text in texts for path in DOTTED.findall(text)})


def furnish(folder):
    """The files that the examples name."""
    write_demo(folder / "demo")
    for place, label in ((folder, "default"), (folder / "credit", "default_payment_next_month")):
        place.mkdir(exist_ok=True)
        for name, table in frames(rows=300).items():
            table.rename(columns={"y": label}).to_csv(place / f"{name}.csv", index=False)
    for name, table in frames(rows=20, seed=1).items():
        for suffix in ("test", "new"):
            table.drop(columns="y", errors="ignore").to_csv(folder / f"{name}_{suffix}.csv", index=False)
        write_identity(name, folder / "keys")


@pytest.fixture
def other_sites(monkeypatch):
    """An example shows one site's call of `fit`. This makes the same call at the other sites."""
    fit = Estimator.fit

    def fit_at(name, model, hosts):
        party = vfl.PassiveParty(name, f"{name}.csv", id_column="id")
        if name == hosts.active:
            party = vfl.ActiveParty(name, f"{name}.csv", id_column="id", label_column="default")
        sites = {**hosts.sites, name: replace(hosts.sites[name], key=f"keys/{name}.key")}
        return fit(model, [party], runner=replace(hosts, name=name, sites=sites), out=f"run-at-{name}")

    def fit_everywhere(model, parties, *, runner=None, **options):
        if not isinstance(runner, vfl.Hosts):
            return fit(model, parties, runner=runner, **options)
        runner = replace(runner, connect_timeout=30)
        with ThreadPoolExecutor() as pool:
            names = set(runner.sites) - {runner.name}
            others = [pool.submit(fit_at, name, copy.deepcopy(model), runner) for name in names]
            fit(model, parties, runner=runner, **options)
            assert all(other.result().report_["epochs"] == model.report_["epochs"] for other in others)
        return model

    monkeypatch.setattr(Estimator, "fit", fit_everywhere)


def on_loopback(code, stack):
    """The code, with a local port for each example host and a local cluster for its Dask scheduler."""
    for host in set(HOST.findall(code)):
        code = code.replace(host, free_address())
    if SCHEDULER.search(code):
        from tests.psi.clusters import local_cluster  # which skips the test without Dask

        code = SCHEDULER.sub(stack.enter_context(local_cluster(workers=1)).scheduler.address, code)
    return code


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if examples(text)])
def test_the_examples_run(page, tmp_path, monkeypatch, other_sites):
    furnish(tmp_path)
    # By default a table this short gets hundreds of epochs, and a few take the same path.
    monkeypatch.setattr(Defaults, "least_steps", lambda self, rows: 1)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with ExitStack() as stack:
        for code in examples(PAGES[page]):
            exec(compile(on_loopback(code, stack), ROOT / page, "exec"), namespace)


def test_no_example_is_overlooked():
    for page, text in PAGES.items():
        assert len(examples(text)) == len(re.findall(r"(```|~~~) *py", text, re.IGNORECASE)), page


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], name


def test_the_paths_outside_vfl_resolve():
    paths = [path for path in dotted_paths() if not path.startswith("vfl.")]
    assert "psi.intersect" in paths
    for path in paths:
        pkgutil.resolve_name(path)


RESOLVE = """
import functools, importlib, sys, types

def step(parent, name):
    found = getattr(parent, name)
    if isinstance(found, types.ModuleType) and found.__name__ == f"{parent.__name__}.{name}":
        del vars(parent)[name]  # or it would resolve only because something else had imported it
        if not hasattr(parent, name):
            doubtful.add(found.__name__)
        setattr(parent, name, found)
    return found

def resolve(path, step):
    try:
        functools.reduce(step, path.split(".")[1:], importlib.import_module("vfl"))
    except AttributeError as error:
        print(f"{path}: {error}")

doubtful = set()
for path in sys.argv[1:]:
    resolve(path, step)
for path in sorted(doubtful):  # its package may import it, which only a fresh start can tell
    for name in [name for name in sys.modules if name.partition(".")[0] == "vfl"]:
        del sys.modules[name]
    resolve(path, getattr)
"""


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_paths_under_vfl_resolve_after_a_bare_import():
    """A package that fails here needs `__getattr__ = submodules(__name__)`, from `vfl.lazy`."""
    paths = [path for path in dotted_paths() if path.startswith("vfl.")]
    assert "vfl.audit.Scope" in paths
    missing = python(RESOLVE, *paths, "vfl.bench.absent").splitlines()
    assert missing == ["vfl.bench.absent: module 'vfl.bench' has no attribute 'absent'"]


def test_a_bare_import_loads_nothing_else():
    loaded = {name.partition(".")[0] for name in python("import sys, vfl; print(*sys.modules)").split()}
    assert not loaded & {"parties", "psi", "numpy", "pandas", "torch", "sklearn"}
