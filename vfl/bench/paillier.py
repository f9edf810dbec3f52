"""A P2 epoch beside element-wise phe, and Paillier's primitives beside HEU's and FATE's."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from parties.crypto.paillier import backend
from parties.errors import InputError
from parties.party import ActiveParty, Party, PassiveParty
from parties.runners import Processes, Runner
from parties.workers import cores
from vfl.bench import paillier_phe, paillier_primitives
from vfl.bench.paillier_primitives import Timings
from vfl.bench.peers import check_pythons
from vfl.bench.trials import Say, without_notices
from vfl.estimators.base import Estimator
from vfl.estimators.networks import SplitVFL
from vfl.jobs.job import read_job
from vfl.levels import P2
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

ROWS = 23_400  # the common rows of the credit job
PEERS = ("sf-heu", "fate-utils")
OPERATIONS = {
    "encrypt": "encrypt, by the key's owner",
    "decrypt": "decrypt",
    "matrix_product": "64x16 @ [[16x16]], 32-bit scalars",
    "encrypt_public": "encrypt, by anyone",
}

_PRIMITIVES_SECONDS = 1800


@dataclass(frozen=True)
class Epoch:
    key_bits: int
    rows: int
    batch_size: int
    passive_features: int
    embedding_size: int
    seconds: dict[str, float]
    each_epoch: list[float]
    phe: dict[str, str | int]
    ratio: float


@dataclass(frozen=True)
class Result:
    backend: str
    cores: int
    data: str
    epoch: Epoch
    primitives: dict[str, Any]  # each library's `Timings` under its name, and "ratios"


def run(
    job_file: Path | None = None,
    *,
    epochs: int = 3,
    rows: int = ROWS,
    peer_pythons: Sequence[Path] = (),
    say: Say = lambda text: None,
) -> Result:
    """Both comparisons, on a job or else on `rows` generated rows of the credit job's shape."""
    name = backend()
    check_pythons(peer_pythons)
    estimator, parties = _generated(rows) if job_file is None else _from_job(job_file)
    say(f"Training at P2 on {name}, then timing element-wise phe...")
    epoch = compare_epoch(estimator.set_params(epochs=epochs), parties, Processes())
    say("Timing the primitives...")
    primitives = compare_primitives(epoch.key_bits, peer_pythons)
    return Result(name, cores(), str(job_file or "generated"), epoch, primitives)


def compare_epoch(estimator: Estimator, parties: Sequence[Party], runner: Runner) -> Epoch:
    """The median epoch's wall time, with the forward pass and validation, against phe's gradients alone."""
    estimator.set_params(baseline=False, early_stopping=False)
    with without_notices():
        model = estimator.fit(parties, runner=runner, progress=False)
    terms, rows = cast(NetworkTerms, model.terms_), model.report_["rows"]["train"]
    shapes = TypeAdapter(ModelShapes).validate_python(model.parts_[model.roster_.active].model["shapes"])
    bottoms = [shapes.bottoms[name] for name in model.roster_.passives]
    key_bits, batches = cast(P2, terms.level).key_bits, rows // model.report_["batch_size"]
    deltas = bottoms[0].outputs if terms.combine == "sum" else sum(bottom.outputs for bottom in bottoms)
    costs = paillier_phe.measure(key_bits, bottoms[0].inputs, bottoms[0].outputs)
    theirs = batches * costs.step(rows / batches, deltas, [bottom.weights for bottom in bottoms])
    each = model.history_["seconds"].tolist()
    seconds = {"vfl": statistics.median(each), "phe": theirs}
    sizes = rows, model.report_["batch_size"], sum(bottom.inputs for bottom in bottoms), bottoms[0].outputs
    peer: dict[str, str | int] = {"version": version("phe"), "sample_rows": paillier_phe.SAMPLE_ROWS}
    return Epoch(key_bits, *sizes, seconds, each, peer, theirs / seconds["vfl"])


def compare_primitives(key_bits: int, peer_pythons: Sequence[Path] = ()) -> dict[str, Any]:
    """An absent peer is null. Ratios are to the faster peer, and null where there is none."""
    ours = _primitives(Path(sys.executable), "vfl", key_bits)
    if ours is None:
        raise InputError("vfl is not installed in this interpreter. Install it with pip, then run again.")
    peers = {}
    for name in PEERS:
        results = (_primitives(python, name, key_bits) for python in (*peer_pythons, Path(sys.executable)))
        peers[name] = next(filter(None, results), None)
    found = [peer["seconds"] for peer in peers.values() if peer]
    ratios = {op: min(peer[op] for peer in found) / ours["seconds"][op] for op in OPERATIONS if found}
    return {"vfl": ours, **peers, "ratios": ratios or None}


def describe(result: Result) -> str:
    epoch, primitives = result.epoch, result.primitives
    ours, theirs, rows = epoch.seconds["vfl"], epoch.seconds["phe"], epoch.rows
    lines = [
        f"A P2 epoch on {result.backend}: {rows:,} rows in batches of {epoch.batch_size:,}, "
        f"{epoch.passive_features} passive features, {epoch.key_bits}-bit key",
        f"  vfl, all parties on {result.cores} cores: {ours:,.2f} s, {_duration(ours / rows)} a row "
        f"(the median; the first epoch, with start-up, took {epoch.each_epoch[0]:,.2f} s)",
        f"  element-wise phe, one core: {theirs:,.0f} s, {_duration(theirs / rows)} a row "
        f"(scaled from {epoch.phe['sample_rows']} rows)",
        f"  ratio: {epoch.ratio:,.0f}",
        "",
        f"Unpacked, on one core{'' if primitives['vfl']['pinned'] else ' (peers may use more here)'}",
    ]
    present = [name for name in ("vfl", *PEERS) if primitives[name]]
    table = pd.DataFrame(
        {name: [_duration(primitives[name]["seconds"][op]) for op in OPERATIONS] for name in present},
        index=list(OPERATIONS.values()),
    )
    if primitives["ratios"]:
        table["ratio to the faster"] = [f"{primitives['ratios'][op]:.1f}" for op in OPERATIONS]
    lines += [f"  {line}" for line in table.to_string(col_space=11).splitlines()]
    remedy = "install it, or name its python with --peer-python"
    lines += [f"  {name} is not installed: {remedy}." for name in PEERS if name not in present]
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.2f} s"


def _primitives(python: Path, name: str, key_bits: int) -> Timings | None:
    script = Path(paillier_primitives.__file__).read_text(encoding="utf-8")
    command = [str(python.absolute()), "-c", script, name, str(key_bits)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PRIMITIVES_SECONDS)
        if done.returncode == 0:
            result: Timings | None = json.loads(done.stdout.strip().rpartition("\n")[2])
            return result
        problem = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        problem = type(error).__name__
    raise InputError(
        f"Timing {name} with {python} failed ({problem}). Check that environment, or leave it out."
    )


def _from_job(path: Path) -> tuple[Estimator, list[Party]]:
    job = read_job(path)
    estimator, parties = job.estimator(), [job.party(name) for name in job.roster.holders]
    terms = estimator.terms()
    if not isinstance(terms, NetworkTerms) or terms.methods:
        raise InputError(
            f'{path}: this benchmark times plain training. Set model = "split" or "agg", and no methods.'
        )
    if deep := [party.name for party in parties if isinstance(party, PassiveParty) and party.bottom]:
        raise InputError(f'{path}: this benchmark times linear bottoms. Remove the bottom of "{deep[0]}".')
    key_bits: Any = getattr(terms.level, "key_bits", P2.key_bits)
    return estimator.set_params(level=P2(key_bits=key_bits)), parties


def _generated(rows: int) -> tuple[Estimator, list[Party]]:
    random = np.random.default_rng(0)
    x, ids = random.normal(size=(rows, 5 + 18)), [f"C{row:08d}" for row in range(rows)]
    y = (x @ random.normal(0, 0.25, x.shape[1]) + random.logistic(size=rows) > 1.5).astype(int)
    bank, telco = (pd.DataFrame(part).add_prefix("x").assign(id=ids) for part in (x[:, :5], x[:, 5:]))
    return SplitVFL(level="P2", validation_fraction=0.1), [
        ActiveParty("bank", bank.assign(y=y), id_column="id", label_column="y"),
        PassiveParty("telco", telco, id_column="id"),
    ]
