import importlib
import os
import sys

import pytest

from tests.test_manual import PAGES, examples

OFFERED = {
    "vfl.defenses": "rounding = my_package:Rounding",
    "vfl.codecs": "half = my_package:Half",
    "vfl.methods": "clip_features = my_package:ClipFeatures",
    "vfl.levels": "signs = my_package:Signs",
    "vfl.models": "stagewise = my_package:Stagewise",
}


@pytest.fixture(scope="session")
def source():
    """The classes of the manual's worked examples."""
    blocks = (block.strip() for block in examples(PAGES["docs/extending.md"]) if "\nclass " in block)
    return "\n\n".join(["import vfl", *blocks]) + "\n"


@pytest.fixture(scope="session")
def site(source, tmp_path_factory):
    """A folder in which those classes are installed as a package, with entry points."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "my_package.py").write_text(source, encoding="utf-8")
    (info := folder / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("".join(f"[{group}]\n{line}\n" for group, line in OFFERED.items()))
    return folder


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


@pytest.fixture
def mine(installed):
    return importlib.import_module("my_package")
