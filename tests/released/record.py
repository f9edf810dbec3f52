"""Writes whatever is missing here, and never replaces a file. Only the released code may run it.

In a checkout of commit 557d05b, with this folder copied into its tests: `python -m tests.released.record`.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from tests.released import commands, names, runs
from vfl.store import checkpoints, folder


def record_run(run, home):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        with (
            mock.patch.object(checkpoints, "KEPT", runs.EPOCHS_LEFT + 1),
            mock.patch.object(checkpoints.Checkpoints, "clear"),
        ):
            model = run.fit(out=out)
        model.save(home / "model")
        for name, part in model.parts_.items():
            file = f"{name}/checkpoints/{part.run_id}-{len(model.history_) - runs.EPOCHS_LEFT}.safetensors"
            (home / "stopped" / file).parent.mkdir(parents=True)
            shutil.copy(out / file, home / "stopped" / file)
        run.score(model).to_csv(home / "scores.csv", index=False)


if __name__ == "__main__":
    assert (folder.FORMAT, checkpoints.FORMAT) == (1, 1), "this is not the released code"
    for name, run in runs.RUNS.items():
        if not (runs.FOLDER / name).exists():
            print(name, flush=True)
            record_run(run, runs.FOLDER / name)
    if not names.LISTING.exists():
        names.LISTING.write_text(
            "".join(f"{name}{signature}\n" for name, signature in names.listing().items())
        )
    if not commands.LISTING.exists():
        commands.LISTING.write_text(json.dumps(commands.listing(), indent=1) + "\n")
