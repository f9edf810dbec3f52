"""Running a peer's script in an interpreter of its own, since peers are no dependency of ours."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from parties.errors import InputError, VflError

R = TypeVar("R")


def check_pythons(pythons: Sequence[Path]) -> None:
    for python in pythons:
        if not (python.is_file() and os.access(python, os.X_OK)):
            raise InputError(
                f"--peer-python {python} is not a program. Give the python of the peers' environment."
            )


def find_peer(module: str, pythons: Sequence[Path], flag: str = "-I") -> Path | None:
    """The first of these interpreters, and then of our own, that has the module when started with `flag`."""
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{module}'))"
    for python in (*pythons, Path(sys.executable)):
        try:
            if not subprocess.run([python, flag, "-c", probe], capture_output=True).returncode:
                return python
        except OSError as error:
            raise InputError(f"Cannot run {python}: {error.strerror}. Check --peer-python.") from None
    return None


def run_peer(python: Path, script: str, record: Callable[..., R], *arguments: object) -> R:
    """The JSON object that a script of this package prints last, as a `record`."""
    command = [str(part) for part in (python, "-I", Path(__file__).with_name(script), *arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise VflError(f"{script} failed in {python}: {' '.join(done.stderr.splitlines()[-3:])[:500]}")
    return record(**json.loads(done.stdout.splitlines()[-1]))
