"""A party's checkpoints: one safetensors file for each, with its JSON in the file's metadata."""

import dataclasses
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from parties.errors import InputError
from parties.files import write_atomically

FORMAT = 2
KEPT = 2  # parties are never more than one step apart

_NAME = re.compile(r"([0-9a-f]{32})-(\d+)\.safetensors")


@dataclass
class Settled:
    """What a run worked out from its defaults and its data, as JSON. A resumed run takes it as it is."""

    preprocessor: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None


@dataclass(frozen=True)
class Checkpoint:
    run_id: str
    step: int
    terms: dict[str, Any]
    data_hash: str
    notes: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    settled: Settled | None = None  # format 1 has none: see vfl.training.checkpoint1


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def held(self) -> list[tuple[str, int]]:
        """Each checkpoint's run ID and step."""
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("*.safetensors"))
        return sorted((name[1], int(name[2])) for name in names if name)

    def save(self, checkpoint: Checkpoint) -> None:
        notes = {
            "terms": checkpoint.terms,
            "data_hash": checkpoint.data_hash,
            "notes": checkpoint.notes,
            "settled": checkpoint.settled and dataclasses.asdict(checkpoint.settled),
        }
        tensors = {name: array.copy(order="C") for name, array in checkpoint.tensors.items()}
        content = safetensors.numpy.save(tensors, {"format": str(FORMAT), "json": json.dumps(notes)})
        write_atomically(self._path(checkpoint.run_id, checkpoint.step), content, 0o600)
        for run_id, step in self.held():
            if run_id != checkpoint.run_id or not 0 <= checkpoint.step - step < KEPT:
                self._path(run_id, step).unlink()

    def load(self, run_id: str, step: int) -> Checkpoint:
        path = self._path(run_id, step)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata()
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (no dict)
            if (version := metadata["format"]) in ("1", str(FORMAT)):
                stored = json.loads(metadata["json"])
                settled = stored.pop("settled", None)
                return Checkpoint(
                    run_id, step, **stored, tensors=tensors, settled=settled and Settled(**settled)
                )
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"The checkpoint {path} cannot be read ({error}). Remove it to resume from the one before."
            ) from error
        raise InputError(f"{path} is in format {version}, and this vfl reads {FORMAT}. Upgrade vfl.")

    def drop_after(self, last: int) -> None:
        for run_id, step in self.held():
            if step > last:
                self._path(run_id, step).unlink()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, run_id: str, step: int) -> Path:
        return self.folder / f"{run_id}-{step}.safetensors"
