"""The benchmark's network step in SPU's semi2k. A script for SPU's own interpreter: it imports no vfl.

Arguments: rows, features, hidden units, steps. It prints one JSON object. The step is compiled once, the two
parties are threads joined in memory, and the first party makes the triples, so there is no dealer to pay for.
"""

import importlib
import json
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np


def step(jax: Any, x: Any, y: Any, weights: list[Any], velocities: list[Any]) -> tuple[list[Any], list[Any]]:
    w1, b1, w2, b2 = weights
    z = x @ w1 + b1
    live = z > 0
    h = z * live
    delta = jax.nn.sigmoid(h @ w2 + b2) - y
    hidden = (delta @ w2.T) * live
    totals = [x.T @ hidden, hidden.sum(0), h.T @ delta, delta.sum(0)]
    velocities = [0.9 * v + total * (1 / len(x)) for v, total in zip(velocities, totals, strict=True)]
    return [w - 0.05 * v for w, v in zip(weights, velocities, strict=True)], velocities


def main(rows: int, features: int, hidden: int, steps: int, log: Path) -> None:
    jax, spu, frontend = map(importlib.import_module, ("jax", "spu", "spu.utils.frontend"))
    lib, random = spu.libspu, np.random.default_rng(0)
    options = lib.logging.LogOptions()
    options.enable_console_logger, options.system_log_path = False, str(log)
    lib.logging.setup_logging(options)

    weights = [random.normal(0, 0.2, shape) for shape in ((features, hidden), hidden, (hidden, 1), 1)]
    arguments = (
        random.normal(size=(rows, features)),
        random.integers(0, 2, (rows, 1)) * 1.0,
        weights,
        weights,
    )
    flat = [array.astype(np.float32) for array in jax.tree_util.tree_leaves(arguments)]
    names, secret = [f"in{i}" for i in range(len(flat))], lib.Visibility.VIS_SECRET
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        lambda *given: step(jax, *given),
        arguments,
        {},
        names,
        [secret] * len(flat),
        lambda outputs: [f"out{i}" for i in range(len(outputs))],
    )
    config = lib.RuntimeConfig(protocol=lib.ProtocolKind.SEMI2K, field=lib.FieldType.FM64)
    config.sigmoid_mode = lib.RuntimeConfig.SigmoidMode.SIGMOID_REAL
    shares = [spu.Io(2, config).make_shares(array, secret) for array in flat]

    def party(count: int, profile: bool, rank: int) -> float:
        links, own = lib.link.Desc(), lib.RuntimeConfig(config)
        for name in ("first", "second"):
            links.add_party(name, name)
        links.id, own.enable_pphlo_profile = f"profile-{profile}", profile
        runtime, seconds = spu.Runtime(lib.link.create_mem(links, rank), own), []
        for name, share in zip(names, shares, strict=True):
            runtime.set_var(name, share[rank])
        for _ in range(count):
            start = time.perf_counter()
            runtime.run(program)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    with ThreadPoolExecutor(2) as pool:
        seconds = max(pool.map(partial(party, steps, False), (0, 1)))
        list(pool.map(partial(party, 1, True), (0, 1)))  # SPU tells its traffic only to its log
    sent = re.findall(r"total send bytes (\d+), recv bytes \d+, send actions (\d+)", log.read_text())
    total, rounds = sum(int(size) for size, _ in sent), max(int(count) for _, count in sent)
    print(json.dumps({"version": version("spu"), "seconds": seconds, "bytes": total, "rounds": rounds}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows, features, hidden, steps = map(int, sys.argv[1:])
        main(rows, features, hidden, steps, Path(folder, "spu.log"))
