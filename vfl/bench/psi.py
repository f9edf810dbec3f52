"""Alignment from CSV to CSV, beside spu and openmined.psi. Half of each side's IDs are common.

Every tool runs in fresh processes and writes both sides' common rows, which are then checked. `seconds` runs
from file to file inside the parties; `command_seconds` also has the start of the interpreters.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.csv

from parties.data import write_csv
from parties.data.vectors import to_arrow
from parties.errors import InputError, VflError, suggest
from psi.terms import MAX_IDS
from vfl.bench.peers import find_peer
from vfl.bench.trials import Say

PEERS = {"spu-rr22": "spu", "spu-kkrt": "spu", "spu-ecdh": "spu", "openmined": "private_set_intersection"}
SIDES = ("a", "b")

_JOB = '[job]\nactive = "a"\n\n[parties.a]\ndata = "a.csv"\n\n[parties.b]\ndata = "b.csv"\n'
_PEER_SCRIPT = Path(__file__).with_name("psi_peers.py")
_BATCH_ROWS = 1 << 18


class Run(TypedDict, total=False):
    size: int
    tool: str
    method: str  # vfl's
    version: str  # a peer's
    seconds: float
    bytes: int
    peak_memory: int
    command_seconds: float
    times_vfl: float


class Result(TypedDict):
    runs: list[Run]
    absent: list[str]


def parse_sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        match = re.fullmatch(r"(\d{1,9})(?:\^(\d{1,2}))?", word.strip())
        sizes.append(int(match[1]) ** int(match[2] or 1) if match else 0)
        if not 2 <= sizes[-1] <= MAX_IDS:
            raise InputError(
                f'--sizes cannot hold "{word}". Give sizes from 2 to {MAX_IDS:,}, as in 2^14,100000.'
            )
    return sizes


def parse_peers(text: str) -> list[str]:
    names = [name for word in text.split(",") if (name := word.strip()) not in ("", "none")]
    for name in set(names) - set(PEERS):
        raise InputError(f'There is no peer "{name}". {suggest(name, PEERS)}')
    return names


def run(
    sizes: Sequence[int], peers: Sequence[str], pythons: Sequence[Path], repeats: int, say: Say
) -> Result:
    pythons = [python.absolute() for python in pythons]  # the tools run in another folder
    found = {module: find_peer(module, pythons, "-P") for module in {PEERS[peer] for peer in peers}}
    tools = {"vfl": sys.executable} | {peer: str(path) for peer in peers if (path := found[PEERS[peer]])}
    runs: list[Run] = []
    for size in sizes:
        with tempfile.TemporaryDirectory(prefix="vfl-bench-") as name:
            folder = Path(name)
            _generate(folder, size)
            for tool, python in tools.items():
                say(f"{size:,} IDs a side: {tool}")
                results = [_measure(tool, python, folder, size) for _ in range(repeats)]
                runs.append(sorted(results, key=lambda result: result["seconds"])[repeats // 2])
    for entry in runs:
        ours = next(each for each in runs if each["size"] == entry["size"])
        entry["times_vfl"] = entry["seconds"] / ours["seconds"]
    return {"runs": runs, "absent": [peer for peer in peers if peer not in tools]}


def table(result: Result) -> str:
    lines = [f"{'IDs a side':>12}  {'tool':<10} file to file   × vfl  whole command  MB sent  peak MB"]
    lines += [
        f"{entry['size']:>12,}  {entry['tool']:<10} {entry['seconds']:>10.2f} s {entry['times_vfl']:>7.1f} "
        f"{entry['command_seconds']:>12.2f} s {entry['bytes'] / 1e6:>8.1f} {entry['peak_memory'] / 1e6:>8.0f}"
        for entry in result["runs"]
    ]
    if absent := ", ".join(result["absent"]):
        lines.append(f"Not installed: {absent}. Name their interpreter with --peer-python.")
    return "\n".join(lines)


def _generate(folder: Path, size: int) -> None:
    """IDs of 13 digits, in random order, with one more column."""

    def batches(first: int) -> Iterator[pa.RecordBatch]:
        numbers = np.random.default_rng(first).permutation(size) + first
        for start in range(0, size, _BATCH_ROWS):
            part = numbers[start : start + _BATCH_ROWS]
            yield pa.RecordBatch.from_arrays([to_arrow(part + 10**12), to_arrow(part % 1000)], ["id", "x"])

    for side, first in zip(SIDES, (0, size - size // 2), strict=True):
        write_csv(batches(first), folder / f"{side}.csv")
    (folder / "job.toml").write_text(_JOB)


def _measure(tool: str, python: str, folder: Path, size: int) -> Run:
    shutil.rmtree(folder / "out", ignore_errors=True)
    for side in SIDES:
        (folder / "out" / side).mkdir(parents=True)
    began = time.perf_counter()
    result = _ours(python, folder) if tool == "vfl" else _theirs(tool, python, folder)
    seconds = time.perf_counter() - began
    _check(tool, folder, size)
    return {"size": size, "tool": tool, **result, "command_seconds": seconds}


def _ours(python: str, folder: Path) -> Run:
    start = "import sys; sys.path[:] = sys.argv.pop().split('\\n'); from vfl.cli import main; main()"
    path = "\n".join(str(Path(entry).absolute()) for entry in sys.path)
    command = [python, "-c", start, "align", "job.toml", "--out", "out", "--json", path]
    (report,) = _together("vfl", folder, command)
    return {
        "method": report["method"],
        "seconds": report["seconds"]["align"],
        "bytes": sum(report["bytes_sent"].values()),
        "peak_memory": max(report["peak_memory"].values()),
    }


def _theirs(tool: str, python: str, folder: Path) -> Run:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(server.getsockname()[1]) for server in (first, second)]
    commands = [[python, "-P", str(_PEER_SCRIPT), tool, side, *ports] for side in SIDES]
    reports = _together(tool, folder, *commands)
    return {
        "version": reports[0]["version"],
        "seconds": max(report["seconds"] for report in reports),
        "bytes": sum(report["bytes_received"] for report in reports),
        "peak_memory": max(report["peak_memory"] for report in reports),
    }


def _together(tool: str, folder: Path, *commands: list[str]) -> list[dict[str, Any]]:
    """Runs the commands at once. Each prints its report as its last line of JSON."""
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in commands]
        processes = []
        for command, log in zip(commands, logs, strict=True):
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.005)
        for log in logs:
            log.seek(0)
        outputs = [log.read().splitlines() for log in logs]
    for code, lines in zip(codes, outputs, strict=True):
        if code:
            raise VflError(f"{tool} failed with status {code}: {' '.join(lines[-2:])[:500]}")
    return [json.loads([line for line in lines if line.startswith('{"')][-1]) for lines in outputs]


def _check(tool: str, folder: Path, size: int) -> None:
    options = pyarrow.csv.ConvertOptions(column_types={"id": pa.int64()}, include_columns=["id"])
    a, b = (
        pyarrow.csv.read_csv(folder / "out" / side / "aligned.csv", convert_options=options)["id"].to_numpy()
        for side in SIDES
    )
    if not (np.array_equal(a, b) and np.array_equal(np.sort(a), 10**12 + np.arange(size - size // 2, size))):
        raise VflError(f"{tool} did not write the common rows in one order, so its time means nothing.")
