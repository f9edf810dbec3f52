"""A party's checkpoints: one safetensors file for each, with its JSON and checksum in the file's metadata."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from parties.data.prepare.preprocessor import StoredPreprocessor
from parties.data.schema import Schema
from parties.errors import InputError
from parties.files import write_atomically
from vfl.store.manifest import DAMAGE

FORMAT = 2
KEPT = 2  # parties are never more than one step apart

_NAME = re.compile(r"([0-9a-f]{32})-(\d+)\.safetensors")


@dataclass
class Settled:
    """What a run worked out from its defaults and its data, as JSON. A resumed run takes it as it is."""

    preprocessor: StoredPreprocessor | None = None
    plan: dict[str, object] | None = None
    opened_counts: dict[str, int] = field(
        default_factory=dict
    )  # the class counts that each party has learned


_SETTLED = Schema(Settled, "preprocessor plan opened_counts")


@dataclass(frozen=True)
class Checkpoint:
    run_id: str
    step: int
    terms: dict[str, Any]
    data_hash: str
    notes: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    settled: Settled | None = None  # format 1 has none: see vfl.networks.checkpoint1


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of_party(cls, home: Path) -> Self:
        return cls(home / "checkpoints")

    def held(self) -> list[tuple[str, int]]:
        """Each checkpoint's run ID and step."""
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("*.safetensors"))
        return sorted((name[1], int(name[2])) for name in names if name)

    def save(self, checkpoint: Checkpoint) -> None:
        notes = {
            "terms": checkpoint.terms,
            "data_hash": checkpoint.data_hash,
            "notes": checkpoint.notes,
            "settled": checkpoint.settled and _SETTLED.dump(checkpoint.settled),
        }
        tensors = {name: array.copy(order="C") for name, array in checkpoint.tensors.items()}
        path, text = self._path(checkpoint.run_id, checkpoint.step), json.dumps(notes)
        metadata = {"format": str(FORMAT), "json": text, "sha256": _checksum(path.name, text, tensors)}
        write_atomically(path, safetensors.numpy.save(tensors, metadata), 0o600)
        for run_id, step in self.held():
            if run_id != checkpoint.run_id or not 0 <= checkpoint.step - step < KEPT:
                self._path(run_id, step).unlink()

    def load(self, run_id: str, step: int) -> Checkpoint:
        path = self._path(run_id, step)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata()
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (no dict)
            version, stored = int(metadata["format"]), json.loads(metadata["json"])
            is_sound = metadata.get("sha256") == _checksum(path.name, metadata["json"], tensors)
            if version <= FORMAT or is_sound:
                is_format_1 = version == 1 and "sha256" not in metadata and "settled" not in stored
                if not (is_format_1 or (is_sound and version == FORMAT)):
                    raise ValueError("its content does not match its checksum")
                settled = stored.get("settled") and _SETTLED.parse(stored["settled"])
                return Checkpoint(
                    run_id, step, stored["terms"], stored["data_hash"], stored["notes"], tensors, settled
                )
        except (*DAMAGE, safetensors.SafetensorError) as error:
            raise InputError(
                f"The checkpoint {path} is damaged and cannot be read ({error}). "
                "Remove it to resume from the one before."
            ) from error
        raise InputError(f"{path} is in format {version}, and this vfl reads up to {FORMAT}. Upgrade vfl.")

    def drop_after(self, last: int) -> None:
        for run_id, step in self.held():
            if step > last:
                self._path(run_id, step).unlink()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, run_id: str, step: int) -> Path:
        return self.folder / f"{run_id}-{step}.safetensors"


def _checksum(file_name: str, text: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    """The file's name counts, since it alone states the run and the step."""
    layout = [(name, tensors[name].dtype.str, tensors[name].shape) for name in sorted(tensors)]
    digest = hashlib.sha256(json.dumps([file_name, text, layout]).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
