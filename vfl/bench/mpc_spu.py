"""The benchmark's steps in SPU. A script for SPU's own interpreter: it imports no vfl.

Arguments: the protocol (SEMI2K or CHEETAH), the output layer (fixed or trained), rows, each party's features,
hidden units, and the steps that follow a first one. It prints one JSON object. The step is compiled
once, and the two parties are threads joined in memory. Features and labels are private to their owners. In
semi2k the first party makes the triples, so there is no dealer to pay for.
"""

import importlib
import json
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np


def three_pieces(x: Any) -> Any:
    """SPU's SIGMOID_SEG3. JAX hands it an exponential and a quotient, so `sigmoid_mode` has no effect."""
    low, high = x < -4, x > 4
    return (0.5 + 0.125 * x) * ~(low ^ high) + high


def step(
    jnp: Any, sigmoid: Any, xs: list[Any], y: Any, weights: list[Any], velocities: list[Any]
) -> list[list[Any]]:
    """The weights are each party's matrix and a bias; then a network's last bias, and any last matrix."""
    own, other, bias, *top = weights
    z = xs[0] @ own + xs[1] @ other + bias
    if not top:
        delta, totals = sigmoid(z) - y, []
    else:
        live, half = z > 0, z.shape[1] // 2
        h = z * live
        if len(top) == 2:
            error = sigmoid(h @ top[1] + top[0]) - y
            spread, totals = error @ top[1].T, [error.sum(0), h.T @ error]
        else:  # weights of ±½ take sums, and one truncation a row
            error = sigmoid(0.5 * (h[:, :half] - h[:, half:]).sum(1, keepdims=True) + top[0]) - y
            halved = jnp.tile(0.5 * error, (1, half))
            spread, totals = jnp.hstack([halved, -halved]), [error.sum(0)]
        delta = spread * live
    totals = [xs[0].T @ delta, xs[1].T @ delta, delta.sum(0), *totals]
    velocities = [0.9 * v + total * (1 / len(y)) for v, total in zip(velocities, totals, strict=True)]
    return [[w - 0.05 * v for w, v in zip(weights, velocities, strict=True)], velocities]


def configuration(lib: Any, protocol: str) -> Any:
    """Cheetah is tuned to send least. SPU tells its traffic only to its log, and only with a profile."""
    config = lib.RuntimeConfig(protocol=getattr(lib.ProtocolKind, protocol), field=lib.FieldType.FM64)
    config.experimental_enable_colocated_optimization = config.enable_pphlo_profile = True
    config.cheetah_2pc_config.enable_mul_lsb_error = True
    return config


def main(
    log: Path, protocol: str, output: str, rows: int, features: list[int], hidden: int, steps: int
) -> None:
    jax, spu, frontend = map(importlib.import_module, ("jax", "spu", "spu.utils.frontend"))
    lib, random = spu.libspu, np.random.default_rng(0)
    options = lib.logging.LogOptions()
    options.enable_console_logger, options.system_log_path = False, str(log)
    lib.logging.setup_logging(options)

    size = hidden or 1
    top = [(1,), (hidden, 1)][: (1 + (output == "trained")) * bool(hidden)]
    weights = [random.normal(0, 0.2, shape) for shape in (*((n, size) for n in features), (size,), *top)]
    xs, y = [random.normal(size=(rows, n)) for n in features], random.integers(0, 2, (rows, 1)) * 1.0
    arguments, owners = (xs, y, weights, weights), [0, 1, 0] + [-1] * 2 * len(weights)
    flat = [array.astype(np.float32) for array in jax.tree_util.tree_leaves(arguments)]
    names, secret = [f"in{i}" for i in range(len(flat))], lib.Visibility.VIS_SECRET
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        partial(step, jax.numpy, three_pieces if protocol == "CHEETAH" else jax.nn.sigmoid),
        arguments,
        {},
        names,
        [secret] * len(flat),
        lambda outputs: [f"out{i}" for i in range(len(outputs))],
    )
    io = spu.Io(2, configuration(lib, protocol))
    shares = [io.make_shares(array, secret, owner) for array, owner in zip(flat, owners, strict=True)]

    def party(rank: int) -> list[float]:
        links = lib.link.Desc()
        links.recv_timeout_ms = 600_000
        for name in ("first", "second"):
            links.add_party(name, name)
        times = [time.perf_counter()]
        runtime = spu.Runtime(lib.link.create_mem(links, rank), configuration(lib, protocol))
        for name, share in zip(names, shares, strict=True):
            runtime.set_var(name, share[rank])
        for _ in range(1 + steps):
            runtime.run(program)
            times.append(time.perf_counter())
        return times

    with ThreadPoolExecutor(2) as pool:
        seconds = np.diff(np.max(list(pool.map(party, (0, 1))), axis=0))
    found = re.findall(r"total send bytes (\d+), recv bytes \d+, send actions (\d+)", log.read_text())
    sent = np.array(found, float).reshape(1 + steps, 2, 2)  # by step and party
    costs = {"seconds": seconds, "bytes": sent[..., 0].sum(1), "rounds": sent[..., 1].max(1)}
    first = {f"first_{name}": values[0] for name, values in costs.items()}
    later = {name: values[1:].mean() for name, values in costs.items()}
    print(json.dumps({"version": version("spu"), **later, **first}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows, own, other, hidden, steps = map(int, sys.argv[3:])
        main(Path(folder, "spu.log"), sys.argv[1], sys.argv[2], rows, [own, other], hidden, steps)
