"""The benchmark's logistic regression in FATE's SSHE-LR. A script for FATE's own interpreter.

Arguments: rows, batch size, the two parties' feature counts, key bits. It prints one JSON object. The parties
are two processes that talk through files, in memory where the system allows. The rate is that of the fastest
step after the first, so FATE pays for neither its start nor its keys.
"""

import importlib
import json
import multiprocessing
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PARTIES = [("guest", "1"), ("host", "2")]
MEMORY = Path("/dev/shm")


def party(
    rank: int, folder: str, ready: Any, seconds: Any, rows: int, batch: int, features: int, key_bits: int
) -> None:
    modules = (
        "arch",
        "arch.computing.backends.standalone",
        "arch.federation",
        "arch.dataframe",
        "ml.glm.hetero.sshe",
    )
    arch, standalone, federation, frames, glm = (importlib.import_module(f"fate.{name}") for name in modules)
    computing = standalone.CSession(session_id=f"bench_{PARTIES[rank][0]}", data_dir=folder)
    link = federation.FederationBuilder(federation_session_id="bench", party=PARTIES[rank], parties=PARTIES)
    context = arch.Context(computing=computing, federation=link.build_standalone(computing))
    context.cipher.set_phe(context.device, {"kind": "paillier", "key_length": key_bits})
    context.mpc.init()

    table = pd.DataFrame(np.random.default_rng(rank).normal(size=(rows, features))).add_prefix("x")
    label = "y" if rank == 0 else None
    if label:
        table[label] = (table["x0"] > 0).astype(int)
    table["id"] = table["sample"] = [str(row) for row in range(rows)]
    data = frames.PandasReader("sample", match_id_name="id", label_name=label).to_frame(context, table)
    model = glm.SSHELogisticRegression(
        epochs=1,
        batch_size=batch,
        tol=0.0,
        early_stop="diff",
        learning_rate=0.05,
        init_param={"method": "zeros", "fit_intercept": True},
    )
    optimizer, ends = glm.sshe_lr.SSHEOptimizerSGD, []
    step = optimizer.step

    def timed_step(self: Any) -> None:
        step(self)
        ends.append(time.perf_counter())

    optimizer.step = timed_step
    model.fit(context, data)
    seconds[rank] = min(np.diff(ends))
    ready.wait()


def host(*arguments: Any) -> None:
    try:
        party(*arguments)
    finally:
        for worker in multiprocessing.active_children():  # FATE's pool would keep this process from ending
            worker.kill()


def main(rows: int, batch: int, active: int, passive: int, key_bits: int) -> None:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as folder:
        ready, seconds = spawn.Barrier(2), spawn.Array("d", 2)
        parties = [
            spawn.Process(target=host, args=(rank, folder, ready, seconds, rows, batch, features, key_bits))
            for rank, features in enumerate((active, passive))
        ]
        for process in parties:
            process.start()
        while any(process.is_alive() for process in parties) and not any(p.exitcode for p in parties):
            time.sleep(0.1)
        if any(process.exitcode for process in parties):
            for process in parties:
                process.kill()
            sys.exit("A party failed.")
    print(json.dumps({"version": version("pyfate"), "rows_per_second": batch / max(seconds[:])}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
