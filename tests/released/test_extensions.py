"""Extensions written against release 0.1.0 give what they gave there, which extensions.json holds."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from vfl.compat import paths

HERE = Path(__file__).parent


@pytest.mark.slow
def test_released_extensions_give_what_they_gave(tmp_path):
    """In a process of their own, since they register themselves."""
    command = [sys.executable, "-m", "tests.released.extensions", tmp_path]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == json.loads((HERE / "extensions.json").read_text())


def test_every_moved_module_has_its_new_homes():
    for module, homes in paths._HOMES.items():
        assert all(pkgutil.resolve_name(f"vfl.{home}") for home in homes.split())
        with pytest.raises(AttributeError, match=module):
            pkgutil.resolve_name(f"vfl.{module}:absent")
