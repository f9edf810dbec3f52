"""Training on shares: a network's step beside SPU, logistic regression beside FATE, and P3 beside P1.

Every party is a process of its own, and all of them share this machine's cores.
"""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import torch
from torch import nn

from parties.crypto.paillier import backend
from parties.crypto.randomness import Stream
from parties.net import Network, Roster
from parties.party import ActiveParty, Dealer, Party, PassiveParty
from parties.runners import Processes, Program
from parties.workers import cores, open_workers
from vfl.bench.peers import check_pythons, find_peer, run_peer
from vfl.bench.trials import Say, check_parts
from vfl.defenses.chain import DefenseChain
from vfl.estimators.base import Estimator
from vfl.estimators.networks import SplitVFL
from vfl.jobs.cost import perceptron
from vfl.jobs.job import read_job
from vfl.levels import P3
from vfl.mpc.backends.dealer import service
from vfl.networks.modules.layers import linear
from vfl.networks.modules.model import Model
from vfl.networks.role import Batch, LevelContext
from vfl.plan.batches import Plan
from vfl.plan.shapes import Layer, LayerShapes, ModelShapes
from vfl.plan.terms import NetworkTerms

PARTS = ("step", "logistic", "run")
ROWS, HIDDEN, KEY_BITS = 256, 32, 2048
FATE_ROWS = 4 * ROWS
FEATURES = {"active": 11, "passive": 12}


class Cost(TypedDict, total=False):
    """A library's cost of one step, as far as that library tells."""

    version: str
    rows_per_second: float
    seconds: float
    bytes: float
    dealer_bytes: float
    rounds: float


class Step(TypedDict):
    vfl: Cost
    spu: Cost | None
    ratio: float | None


class Logistic(TypedDict):
    rows: int
    vfl: Cost
    fate: Cost | None
    ratio: float | None


class Training(TypedDict):
    seconds: float
    bytes: int
    metrics: dict[str, float]


class WholeRun(TypedDict):
    P1: Training
    P3: Training
    ratio: float


class Result(TypedDict, total=False):
    cores: int
    backend: str
    step: Step
    logistic: Logistic
    run: WholeRun


@dataclass(frozen=True)
class _Trace:
    """One party's counters: before the session, and then before every step and after the last."""

    seconds: list[float]
    bytes_sent: list[int]
    bytes_from_dealer: list[int]
    rounds: list[int]


def run(
    parts: Sequence[str], job: Path | None, steps: int, rows: int, pythons: Sequence[Path], say: Say
) -> Result:
    """A peer that is absent is null, and so is its ratio."""
    check_parts(parts, PARTS)
    check_pythons(pythons)
    task, result = _task(job), Result(cores=cores(), backend=backend())
    for part in dict.fromkeys(parts):
        say(f"Timing: {part}")
        if part == "step":
            result["step"] = network_step(steps, pythons)
        elif part == "logistic":
            result["logistic"] = logistic(rows, pythons)
        else:
            result["run"] = whole_run(*task)
    return result


def network_step(steps: int, pythons: Sequence[Path]) -> Step:
    """The median step of one pass over new batches, so no masked input is reused."""
    active, passive = _train(Roster("active", ("passive",), "dealer"), HIDDEN, steps)

    def each(counts: Sequence[float]) -> float:
        return float(statistics.median(np.diff(counts[1:])))

    between = each(active.bytes_sent) + each(passive.bytes_sent)
    ours: Cost = {
        "seconds": each(active.seconds),
        "bytes": between + each(active.bytes_from_dealer),
        "dealer_bytes": each(active.bytes_from_dealer),
        "rounds": each(active.rounds),
    }
    spu = _peer("spu", "mpc_spu.py", pythons, ROWS, sum(FEATURES.values()), HIDDEN, steps)
    return {"vfl": ours, "spu": spu, "ratio": spu["seconds"] / ours["seconds"] if spu else None}


def logistic(rows: int, pythons: Sequence[Path]) -> Logistic:
    """One epoch with no dealer, with what later epochs are spared: keys, and encrypting the features."""
    steps = max(1, rows // ROWS)
    active, passive = _train(Roster("active", ("passive",)), 0, steps)
    seconds = active.seconds[-1] - max(active.seconds[0], passive.seconds[0])
    ours: Cost = {
        "rows_per_second": steps * ROWS / seconds,
        "seconds": seconds / steps,
        "bytes": (active.bytes_sent[-1] + passive.bytes_sent[-1]) / steps,
        "rounds": active.rounds[-1] / steps,
    }
    fate = _peer("fate", "fate_tasks.py", pythons, "logistic", KEY_BITS, FATE_ROWS, ROWS, *FEATURES.values())
    ratio = ours["rows_per_second"] / fate["rows_per_second"] if fate else None
    return {"rows": steps * ROWS, "vfl": ours, "fate": fate, "ratio": ratio}


def whole_run(estimator: Estimator, parties: Sequence[Party]) -> WholeRun:
    def train(level: str) -> Training:
        estimator.set_params(level=level, baseline=False, early_stopping=False)
        report = estimator.fit(parties, runner=Processes(), progress=False).report_
        sent = sum(report["bytes_sent"].values())
        return Training(seconds=report["seconds"]["train"], bytes=sent, metrics=report["metrics"])

    plain, shared = train("P1"), train("P3")
    return WholeRun(P1=plain, P3=shared, ratio=shared["seconds"] / plain["seconds"])


def describe(result: Result) -> str:
    lines = []
    if step := result.get("step"):
        lines.append(f"A step of a {sum(FEATURES.values())}-{HIDDEN}-1 network on {ROWS} rows, with a dealer")
        dealer_mb = step["vfl"]["dealer_bytes"] / 1e6
        lines.append(f"  vfl: {_cost(step['vfl'])}; {dealer_mb:.2f} MB is the dealer's")
        if spu := step["spu"]:
            lines.append(f"  spu {spu['version']} semi2k: {_cost(spu)}; {step['ratio']:.1f} times vfl's time")
        else:
            lines.append(_absent("spu"))
    if fit := result.get("logistic"):
        rows, ours = fit["rows"], fit["vfl"]
        lines.append(f"An epoch of logistic regression on {rows:,} rows, no dealer, {KEY_BITS}-bit keys")
        lines.append(f"  vfl: {ours['rows_per_second']:,.0f} rows a second; a step: {_cost(ours)}")
        if fate := fit["fate"]:
            speed = f"{fate['rows_per_second']:,.0f} rows a second"
            lines.append(f"  FATE {fate['version']} SSHE-LR: {speed}; {fit['ratio']:.1f} times vfl's time")
        else:
            lines.append(_absent("pyfate"))
    if whole := result.get("run"):
        lines.append(f"A whole run: P3 takes {whole['ratio']:.1f} times P1's time")
        for level in ("P1", "P3"):
            one = whole[level]
            metrics = "".join(f", {name} {value:.3f}" for name, value in one["metrics"].items())
            lines.append(f"  {level}: {one['seconds']:.2f} s, {one['bytes'] / 1e6:,.0f} MB{metrics}")
    return "\n".join(lines)


def _cost(cost: Cost) -> str:
    return f"{cost['seconds'] * 1e3:.1f} ms, {cost['bytes'] / 1e6:.2f} MB, {cost['rounds']:.0f} rounds"


def _absent(package: str) -> str:
    return f"  {package} is not installed, so there is no ratio. Name its interpreter with --peer-python."


def _peer(module: str, script: str, pythons: Sequence[Path], *arguments: object) -> Cost | None:
    """Runs a peer's script in the first interpreter that has its package."""
    python = find_peer(module, pythons)
    return run_peer(python, script, Cost, *arguments) if python else None


def _task(job_file: Path | None) -> tuple[Estimator, list[Party]]:
    """The job, with a dealer added if it has none; or generated rows."""
    if job_file:
        job = read_job(job_file)
        return job.estimator(), [*job.parties(None), *([] if job.roster.dealer else [Dealer()])]
    random = np.random.default_rng(0)
    own, other = (pd.DataFrame(random.normal(size=(5000, n))).add_prefix("x") for n in FEATURES.values())
    own["y"] = own["x0"] + other["x0"] + random.normal(size=len(own)) > 0
    active = ActiveParty("active", own.reset_index(), id_column="index", label_column="y")
    return SplitVFL(), [active, PassiveParty("passive", other.reset_index(), id_column="index"), Dealer()]


def _train(roster: Roster, hidden: int, steps: int) -> list[_Trace]:
    programs: dict[str, Program[Any]] = dict.fromkeys(roster.names, service.serve)
    programs |= dict.fromkeys(roster.holders, partial(_party, hidden, steps))
    traces = Processes().run(roster, programs)
    return [traces[name] for name in roster.holders]


def _party(hidden: int, steps: int, net: Network) -> _Trace:
    """P3's own role, on random rows. The first layer is split by columns, and may be the only one."""
    size, trace = hidden or 1, _Trace([], [], [], [])
    top = (Layer("ReLU", size, size, 0), Layer("Linear", size, 1, size + 1)) if hidden else ()
    bottoms = {name: perceptron([features, size]) for name, features in FEATURES.items()}
    head = nn.Sequential(nn.ReLU(), linear(size, 1, Stream())) if hidden and net.is_active else None
    model = Model(nn.Sequential(linear(FEATURES[net.name], size, Stream())), head, additive=True)
    terms = NetworkTerms(model="agg", level=(level := P3(key_bits=2048)))
    shapes = ModelShapes("binary", 1, bottoms, LayerShapes(size, 1, top))
    plan, x = Plan(steps * ROWS, steps, 1, 0.05, 0.0, 0), torch.randn(steps, ROWS, FEATURES[net.name])
    link = net.passives[0] if net.is_active else net.active

    def count() -> None:
        trace.seconds.append(time.monotonic())  # one clock for all processes
        trace.bytes_sent.append(net.bytes_sent)
        trace.bytes_from_dealer.append(net.dealer.bytes_received if net.dealer else 0)
        trace.rounds.append(link.rounds)

    with open_workers() as workers:
        count()
        role = level.protocol().trainer(
            LevelContext(net, workers, terms, shapes, model, shapes.loss, DefenseChain()), plan
        )
        for step, index in enumerate(plan.order(0)):
            count()
            role.step(
                Batch(index, x[index], (x[index, :, 0] > 0).long() if net.is_active else None, step / steps)
            )
        count()
        role.close()
    return trace
