"""A model folder: one party's part of a trained model, and nothing of another's.

A model is replaced by a two-phase commit. Every party first stages its new part beside the old one. Then the
active party commits, by renaming its staged manifest to `model.json`, and only then do the others. So
wherever a run stops, every party holds a part, committed or staged, of the active party's model.
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from parties.data.prepare.preprocessor import StoredPreprocessor
from parties.data.prepare.target import StoredTarget
from parties.errors import InputError
from parties.files import sync_folder, write_atomically, writing
from parties.net import Roster
from vfl.plan.disclosure import Disclosure
from vfl.store import schemas
from vfl.store.checkpoints import Checkpoints
from vfl.store.manifest import DAMAGE, FORMAT, LaterFormatError, read_manifest, write_manifest

MANIFEST = "model.json"

_STAGED = re.compile(r"staged-([0-9a-f]{32})\.json")


@dataclass(frozen=True)
class PartyModel:
    """One party's part of a trained model. `schemas.MODEL` has the stored keys of its fields."""

    name: str
    roster: Roster
    run_id: str
    terms: dict[str, Any]
    reading: dict[str, Any]  # how this party's files are read
    match_columns: list[str]
    data_hash: str
    preprocessor: StoredPreprocessor
    target: StoredTarget | None  # only where the labels are
    model: dict[str, Any]  # whatever its family needs beside the tensors
    report: dict[str, Any]
    disclosure: Disclosure
    tensors: dict[str, NDArray[Any]] = field(repr=False)


def holds_model(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def staged_runs(folder: Path) -> list[str]:
    """The runs whose parts wait here to be committed."""
    names = (_STAGED.fullmatch(path.name) for path in folder.glob("staged-*.json"))
    return sorted(name[1] for name in names if name)


def stage_part(part: PartyModel, folder: Path) -> None:
    """Writes a part, and leaves the folder's model as it is."""
    weights = safetensors.numpy.save({name: array.copy(order="C") for name, array in part.tensors.items()})
    digest = hashlib.sha256(weights).hexdigest()
    *values, _ = (getattr(part, each.name) for each in dataclasses.fields(part))
    fields = dict(zip(schemas.MODEL, values, strict=True))
    fields |= {"roster": schemas.ROSTER.dump(part.roster), "disclosure": part.disclosure.to_json()}
    manifest = write_manifest({**fields, "weights_sha256": digest})
    write_atomically(_weights_path(folder, digest), weights, 0o600)
    write_atomically(_staged_path(folder, part.run_id), manifest, 0o600)
    sync_folder(folder)


def commit_part(part: PartyModel, folder: Path) -> None:
    """Makes a staged part the folder's model, and removes every other."""
    staged, disclosure = _staged_path(folder, part.run_id), folder / "disclosure.txt"
    with writing(folder / MANIFEST):
        weights = _weights_path(folder, read_manifest(staged.read_bytes())["weights_sha256"])
        disclosure.unlink(missing_ok=True)  # for a moment none, and never another model's
        os.replace(staged, folder / MANIFEST)
        sync_folder(folder)
        write_atomically(disclosure, f"{part.disclosure}\n".encode())
        for stale in [*folder.glob("staged-*.json"), *folder.glob("weights-*.safetensors")]:
            if stale != weights:
                stale.unlink()


def save_parts(parts: Mapping[str, PartyModel], folder: Path) -> None:
    """Writes the parts of one run, each to `folder/<party>/`."""
    for name, part in parts.items():
        stage_part(part, folder / name)
    for name, part in sorted(parts.items(), key=lambda item: not _is_active(item[1])):
        commit_part(part, folder / name)


def load_part(folder: Path, run_id: str | None = None) -> PartyModel:
    """The part of `run_id` if that is staged here, or else the committed one."""
    path = _staged_path(folder, run_id) if run_id and run_id in staged_runs(folder) else folder / MANIFEST
    try:
        manifest = read_manifest(path.read_bytes())
        digest = manifest.pop("weights_sha256")
        weights = _weights_path(folder, digest).read_bytes()
        if hashlib.sha256(weights).hexdigest() != digest:
            raise ValueError("its weights do not match their hash")
        manifest["roster"] = schemas.ROSTER.parse(manifest["roster"])
        manifest["disclosure"] = schemas.read_disclosure(manifest["disclosure"])
        values: list[Any] = [*(manifest[key] for key in schemas.MODEL), safetensors.numpy.load(weights)]
        return PartyModel(*values)
    except LaterFormatError as error:
        raise InputError(
            f"{path} is in format {error}, and this vfl reads up to {FORMAT}. Upgrade vfl. "
            "If no later vfl wrote it, it is damaged: copy the whole folder again."
        ) from None
    except (*DAMAGE, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"The model in {folder} cannot be read: {path.name} or its weights are damaged ({cause}). "
            "Copy the whole folder again, or retrain."
        ) from error


def load_runs(folder: Path, only: str | None = None) -> list[dict[str, PartyModel]]:
    """The parts of the model under a run's folder, or in a party's own.

    A lone party cannot tell whether the active party has committed, so its staged parts follow, a run each.
    """
    homes = [folder] if _is_home(folder) else sorted(filter(_is_home, folder.glob("*")))
    homes = [home for home in homes if home == folder or only in (None, home.name)]
    runs = _runs_of_one(homes[0]) if len(homes) == 1 else _whole_run(folder, homes)
    if runs := [parts for parts in runs if only in (None, *parts)]:
        return runs
    whose = f' of party "{only}"' if only else ""
    remedy = "Give the folder that training wrote."
    if any(Checkpoints.of_party(home).held() for home in homes):
        remedy = "Finish its training with --resume (resume=True in Python)."
    raise InputError(f"{folder} holds no finished model{whose}. {remedy}")


def _runs_of_one(home: Path) -> list[dict[str, PartyModel]]:
    parts = [load_part(home)] if holds_model(home) else []
    for run_id in staged_runs(home):
        with suppress(InputError):  # damage to a part that may never be asked for
            if not _is_active(staged := load_part(home, run_id)):
                parts = [*(part for part in parts if part.run_id != run_id), staged]
    return [{part.name: part} for part in parts]


def _whole_run(folder: Path, homes: list[Path]) -> list[dict[str, PartyModel]]:
    """The run that an active party has committed, with the parts that its partners here hold of it."""
    committed = {home: load_part(home) for home in homes if holds_model(home)}
    whole = []
    leaders = [part for part in committed.values() if _is_active(part)] or [*committed.values()][:1]
    for leader in leaders:
        staged = {
            home: load_part(home, leader.run_id) for home in homes if leader.run_id in staged_runs(home)
        }
        parts = {part.name: part for part in (committed | staged).values() if part.run_id == leader.run_id}
        if not any(part.name in set(leader.roster.holders) - set(parts) for part in committed.values()):
            whole.append(parts)
    if len(whole) != 1 and committed:
        runs = ", ".join(f'"{part.name}" from {part.run_id}' for part in committed.values())
        raise InputError(f"{folder} mixes parts of different runs ({runs}). Keep those of one run.")
    return whole


def _is_home(folder: Path) -> bool:
    return holds_model(folder) or bool(staged_runs(folder) or Checkpoints.of_party(folder).held())


def _is_active(part: PartyModel) -> bool:
    return part.name == part.roster.active


def _staged_path(folder: Path, run_id: str) -> Path:
    return folder / f"staged-{run_id}.json"


def _weights_path(folder: Path, digest: str) -> Path:
    return folder / f"weights-{int(digest, 16) >> 208:012x}.safetensors"
