"""The benchmarks' tasks in FATE. A script for FATE's own interpreter: it imports no vfl.

Arguments: the task, the key's bits, and then the task's own. It prints one JSON object. The guest and the
host are two processes that talk through files, in memory where the system allows.
"""

import importlib
import json
import multiprocessing
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PARTIES = {"guest": ("guest", "1"), "host": ("host", "2")}
MEMORY = Path("/dev/shm")

Report = dict[str, object] | None  # only the guest has one


def fate(name: str) -> Any:
    return importlib.import_module(f"fate.{name}")


def frame(context: Any, role: str, x: Any, y: Any) -> Any:
    """A party's rows as FATE takes them. Only the guest's get the labels."""
    table, label = pd.DataFrame(x).add_prefix(role), "y" if role == "guest" else None
    table["id"] = table["sample"] = table.index.astype(str)
    if label:
        table[label] = y
    reader = fate("arch.dataframe").PandasReader("sample", match_id_name="id", label_name=label)
    return reader.to_frame(context, table)


def clock(owner: Any, method: str) -> list[float]:
    """A list that gains the time whenever the method returns."""
    inner, ends = getattr(owner, method), []

    def timed(*arguments: Any) -> None:
        inner(*arguments)
        ends.append(time.perf_counter())

    setattr(owner, method, timed)
    return ends


def boost(context: Any, role: str, file: str, trees: int, depth: int, bins: int) -> Report:
    """Each tree's seconds in SecureBoost, with its packing and subtraction on, and the training AUC."""
    task = np.load(file)
    kind = getattr(fate(f"ml.ensemble.algo.secureboost.hetero.{role}"), f"HeteroSecureBoost{role.title()}")
    model, began = kind(num_trees=trees, max_depth=depth, max_bin=bins), time.perf_counter()
    ends = clock(model, "_update_feature_importance")  # called once, as each tree ends
    model.fit(context, frame(context, role, task[role], task["y"]))
    if role == "host":
        return None
    scored = model.get_train_predict().as_pd_df()
    truth = task["y"][scored["sample"].astype(int)]
    quality = importlib.import_module("sklearn.metrics").roc_auc_score(truth, scored["predict_score"])
    return {"seconds": np.diff([began, *ends]).tolist(), "auc": quality}


def logistic(context: Any, role: str, rows: int, batch: int, *features: int) -> Report:
    """The rate of SSHE-LR's fastest step after the first, so FATE pays for neither its start nor its keys."""
    glm, rank = fate("ml.glm.hetero.sshe"), list(PARTIES).index(role)
    context.mpc.init()
    x = np.random.default_rng(rank).normal(size=(rows, features[rank]))
    model = glm.SSHELogisticRegression(
        epochs=1,
        batch_size=batch,
        tol=0.0,
        early_stop="diff",
        learning_rate=0.05,
        init_param={"method": "zeros", "fit_intercept": True},
    )
    ends = clock(glm.sshe_lr.SSHEOptimizerSGD, "step")
    model.fit(context, frame(context, role, x, (x[:, 0] > 0).astype(int)))
    seconds = float(min(np.diff(ends)))
    if role == "host":
        context.guest.put("seconds", seconds)
        return None
    return {"rows_per_second": batch / max(seconds, context.hosts[0].get("seconds"))}


TASKS: dict[str, Callable[..., Report]] = {"boost": boost, "logistic": logistic}


def party(role: str, done: Any, folder: str, task: str, key_bits: int, *arguments: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its pool goes with it
    try:
        computing = fate("arch.computing.backends.standalone").CSession(session_id=role, data_dir=folder)
        link = fate("arch.federation").FederationBuilder("bench", PARTIES[role], list(PARTIES.values()))
        context = fate("arch").Context(computing=computing, federation=link.build_standalone(computing))
        context.cipher.set_phe(context.device, {"kind": "paillier", "key_length": key_bits})
        if report := TASKS[task](context, role, *arguments):
            print(json.dumps({"version": version("pyfate"), **report}), flush=True)
        done.wait()  # a party that leaves takes its files with it
    finally:
        for worker in multiprocessing.active_children():  # FATE's pool would keep this process from ending
            worker.kill()


def main(*words: str) -> int:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="vfl-bench-", dir=MEMORY if MEMORY.is_dir() else None) as folder:
        arguments = spawn.Barrier(2), folder, *(int(word) if word.isdecimal() else word for word in words)
        guest, host = (spawn.Process(target=party, args=(role, *arguments)) for role in PARTIES)
        guest.start()
        host.start()
        wait([guest.sentinel, host.sentinel])
        for ended, other in ((guest, host), (host, guest)):
            if ended.exitcode:
                other.terminate()
        guest.join()
        host.join()
    return int(bool(guest.exitcode))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
