"""Training on shares: steps beside SPU and FATE, silent transfers, and whole runs, on a long link too.

Every party is a process of its own, and all of them share this machine's cores.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from parties.crypto.paillier import backend
from parties.ot.silent import LATER
from parties.party import ActiveParty, Party, PassiveParty
from parties.runners import Processes
from parties.workers import cores
from vfl.analysis.levels import with_dealer_if_needed
from vfl.audit.usage import Measured
from vfl.bench import mpc_steps
from vfl.bench.link import Emulated
from vfl.bench.mpc_steps import FEATURES, PAIR, Case
from vfl.bench.peers import check_pythons, find_peer, run_peer
from vfl.bench.trials import Say, check_parts
from vfl.estimators.base import Estimator
from vfl.estimators.networks import SplitVFL
from vfl.jobs.job import read_job
from vfl.plan.link import Link

PARTS = ("cheetah", "transfer", "step", "logistic", "run", "link")
ROWS, KEY_BITS = 256, 2048
FATE_ROWS = 4 * ROWS
DEALT = Case(ROWS, 32, "trained")
CASES = (Case(21_060), Case(3510, 16), Case(2048, 32), Case(3510, 16, "trained"), Case(2048, 32, "trained"))
MOST_STEPS = 10  # of each case, which takes Cheetah seconds a step
TRANSFERS = 8 * ((LATER.trees << LATER.depth) - LATER.spent)  # whole refills


class Cost(TypedDict, total=False):
    """A library's mean cost of one step, as far as that library tells. SPU's rounds are its sends."""

    version: str
    rows_per_second: float
    seconds: float
    bytes: float
    dealer_bytes: float
    rounds: float
    first_seconds: float  # of the set-up and a first step, which the mean leaves out
    first_bytes: float
    first_rounds: float


class Duel(TypedDict):
    case: dict[str, Any]
    steps: int
    vfl: Cost
    spu: Cost | None
    ratios: dict[str, float] | None  # SPU's over ours


class Transfer(TypedDict):
    nanoseconds: float
    bits: float
    setup_seconds: float
    setup_bytes: float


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


class OnLink(TypedDict):
    megabits: float
    latency_ms: float
    level: str
    dealer: bool
    seconds: float  # of alignment and training, as are the bytes and rounds
    bytes: int
    rounds: int
    metrics: dict[str, float]


class Result(TypedDict, total=False):
    cores: int
    backend: str
    cheetah: list[Duel]
    transfer: Transfer
    step: Step
    logistic: Logistic
    run: WholeRun
    link: OnLink


def run(
    parts: Sequence[str],
    job: Path | None,
    steps: int,
    rows: int,
    pythons: Sequence[Path],
    say: Say,
    link: Link | None = None,
) -> Result:
    """A peer that is absent is null, and so is its ratio."""
    check_parts(parts, PARTS)
    check_pythons(pythons)
    task, result = _task(job), Result(cores=cores(), backend=backend())
    for part in dict.fromkeys(parts):
        say(f"Timing: {part}")
        if part == "cheetah":
            result["cheetah"] = [duel(case, min(steps, MOST_STEPS), pythons) for case in CASES]
        elif part == "transfer":
            result["transfer"] = transfer()
        elif part == "step":
            result["step"] = network_step(steps, pythons)
        elif part == "logistic":
            result["logistic"] = logistic(rows, pythons)
        elif part == "run":
            result["run"] = whole_run(*task)
        else:
            result["link"] = on_link(*task, link or Link())
    return result


def duel(case: Case, steps: int, pythons: Sequence[Path]) -> Duel:
    """Steps on one batch with no dealer. The first uploads the features, and the others refill transfers."""
    ours = _steady(mpc_steps.train(Processes(), PAIR, case, 1, 1 + steps))
    spu, ratios = _spu("CHEETAH", case, steps, pythons), None
    if spu:
        ratios = {name: spu[name] / ours[name] for name in ("seconds", "bytes", "rounds")}
    return {"case": asdict(case), "steps": steps, "vfl": ours, "spu": spu, "ratios": ratios}


def transfer() -> Transfer:
    """The two ends work at once, so the time is that of the slower."""
    setup, taking = np.diff(mpc_steps.transfer(Processes(), TRANSFERS), axis=0).tolist()
    return {
        "nanoseconds": 1e9 * taking[0] / TRANSFERS,
        "bits": 8 * taking[1] / TRANSFERS,
        "setup_seconds": setup[0],
        "setup_bytes": setup[1],
    }


def network_step(steps: int, pythons: Sequence[Path]) -> Step:
    """One pass over new batches with a dealer, so no masked input is reused."""
    ours = _steady(mpc_steps.train(Processes(), replace(PAIR, dealer="dealer"), DEALT, 1 + steps, 1))
    spu = _spu("SEMI2K", DEALT, steps, pythons)
    return {"vfl": ours, "spu": spu, "ratio": spu["seconds"] / ours["seconds"] if spu else None}


def logistic(rows: int, pythons: Sequence[Path]) -> Logistic:
    """One epoch with no dealer, with what later epochs are spared: the set-up, and uploading the features."""
    steps = max(1, rows // ROWS)
    marks = mpc_steps.train(Processes(), PAIR, Case(ROWS), steps, 1)
    seconds, size, _, rounds = ((marks[-1] - marks[0]) / steps).tolist()
    ours: Cost = {"rows_per_second": ROWS / seconds, "seconds": seconds, "bytes": size, "rounds": rounds}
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


def on_link(estimator: Estimator, parties: Sequence[Party], link: Link) -> OnLink:
    runner = Measured(Emulated(Processes(), link.megabits, link.latency_ms))
    estimator.set_params(level="P4", baseline=False, early_stopping=False)
    report = estimator.fit(parties, runner=runner, progress=False).report_
    return {
        "megabits": link.megabits,
        "latency_ms": link.latency_ms,
        "level": report["level"],
        "dealer": any(party.role == "dealer" for party in parties),
        "seconds": sum(report["seconds"].values()),
        "bytes": sum(party.bytes_sent for party in runner.usage.values()),
        "rounds": max(party.rounds for party in runner.usage.values()),
        "metrics": report["metrics"],
    }


def describe(result: Result) -> str:
    lines = [line for each in result.get("cheetah", []) for line in _duel(each)]
    if silent := result.get("transfer"):
        lines.append(
            f"A silent transfer: {silent['nanoseconds']:.1f} ns and {silent['bits']:.2f} bits, after a "
            f"set-up of {silent['setup_seconds']:.2f} s and {silent['setup_bytes'] / 1e6:.1f} MB"
        )
    if step := result.get("step"):
        lines.append(f"A step of a {DEALT}, with a dealer")
        dealer_mb = step["vfl"]["dealer_bytes"] / 1e6
        lines.append(f"  vfl: {_cost(step['vfl'])}; {dealer_mb:.2f} MB is the dealer's")
        if spu := step["spu"]:
            lines.append(f"  spu {spu['version']} semi2k: {_cost(spu)}; {step['ratio']:.1f} times vfl's time")
        else:
            lines.append(_absent("spu"))
    if fit := result.get("logistic"):
        rows, ours = fit["rows"], fit["vfl"]
        lines.append(f"An epoch of logistic regression on {rows:,} rows, with no dealer")
        lines.append(f"  vfl: {ours['rows_per_second']:,.0f} rows a second; a step: {_cost(ours)}")
        if fate := fit["fate"]:
            speed = f"{fate['rows_per_second']:,.0f} rows a second with {KEY_BITS}-bit keys"
            lines.append(f"  FATE {fate['version']} SSHE-LR: {speed}; {fit['ratio']:.1f} times vfl's time")
        else:
            lines.append(_absent("pyfate"))
    if whole := result.get("run"):
        lines.append(f"A whole run: P3 takes {whole['ratio']:.1f} times P1's time")
        for level in ("P1", "P3"):
            one = whole[level]
            lines.append(f"  {level}: {one['seconds']:.2f} s, {one['bytes'] / 1e6:,.0f} MB{_metrics(one)}")
    if slow := result.get("link"):
        link = Link(megabits=slow["megabits"], latency_ms=slow["latency_ms"])
        lines += [
            f"A whole run at {slow['level']} with {'a' if slow['dealer'] else 'no'} dealer, on {link}",
            f"  {slow['seconds']:.1f} s, {slow['bytes'] / 1e6:,.0f} MB, {slow['rounds']:,} rounds"
            + _metrics(slow),
        ]
    return "\n".join(lines)


def _duel(found: Duel) -> list[str]:
    def both(cost: Cost) -> str:
        first = f"{cost['first_seconds']:.2f} s, {cost['first_bytes'] / 1e6:.1f} MB"
        return f"{_cost(cost)}; the set-up and first step: {first}"

    lines = [f"A step with no dealer: {Case(**found['case'])}", f"  vfl: {both(found['vfl'])}"]
    if not ((spu := found["spu"]) and (ratios := found["ratios"])):
        return [*lines, _absent("spu")]
    times = "{seconds:.1f} times vfl's time, {bytes:.1f} times its bytes and {rounds:.1f} times its rounds"
    return [
        *lines,
        f"  spu {spu['version']} Cheetah: {both(spu)}",
        f"  spu takes {times.format(**ratios)}, if each of its sends is a round",
    ]


def _metrics(run: Training | OnLink) -> str:
    return "".join(f", {name} {value:.3f}" for name, value in run["metrics"].items() if value is not None)


def _steady(marks: mpc_steps.Marks) -> Cost:
    first, (seconds, size, dealt, rounds) = marks[1] - marks[0], np.diff(marks[1:], axis=0).mean(0).tolist()
    return {
        "seconds": seconds,
        "bytes": size,
        "dealer_bytes": dealt,
        "rounds": rounds,
        "first_seconds": float(first[0]),
        "first_bytes": float(first[1]),
        "first_rounds": float(first[3]),
    }


def _cost(cost: Cost) -> str:
    return f"{cost['seconds'] * 1e3:.1f} ms, {cost['bytes'] / 1e6:.2f} MB, {cost['rounds']:.0f} rounds"


def _absent(package: str) -> str:
    return f"  {package} is not installed, so there is no ratio. Name its interpreter with --peer-python."


def _spu(protocol: str, case: Case, steps: int, pythons: Sequence[Path]) -> Cost | None:
    sizes = (case.rows, *FEATURES.values(), case.hidden, steps)
    return _peer("spu", "mpc_spu.py", pythons, protocol, case.output, *sizes)


def _peer(module: str, script: str, pythons: Sequence[Path], *arguments: object) -> Cost | None:
    """Runs a peer's script in the first interpreter that has its package."""
    python = find_peer(module, pythons)
    return run_peer(python, script, Cost, *arguments) if python else None


def _task(job_file: Path | None) -> tuple[Estimator, list[Party]]:
    """The job, with a dealer added if it needs one; or generated rows."""
    if job_file:
        job = read_job(job_file)
        return job.estimator(), with_dealer_if_needed(job.parties())
    random = np.random.default_rng(0)
    own, other = (pd.DataFrame(random.normal(size=(5000, n))).add_prefix("x") for n in FEATURES.values())
    own["y"] = own["x0"] + other["x0"] + random.normal(size=len(own)) > 0
    active = ActiveParty("active", own.reset_index(), id_column="index", label_column="y")
    return SplitVFL(), [active, PassiveParty("passive", other.reset_index(), id_column="index")]
