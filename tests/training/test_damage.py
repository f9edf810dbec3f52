"""A damaged manifest or checkpoint gives a plain error, and never other scores."""

import json
import random
import shutil

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import vfl
from tests.tables import frames, parties_of
from vfl.store.checkpoints import Checkpoint, Checkpoints, Settled
from vfl.store.folders import load_part

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RUN = "0123456789abcdef" * 2


def fit(**how):
    return vfl.AggVFL(level="P1", epochs=2).fit(parties_of(frames(rows=60)), **how)


@pytest.fixture
def manifest(tmp_path):
    fit().save(tmp_path)
    return tmp_path / "telco" / "model.json"


@pytest.fixture
def checkpoint(tmp_path):
    tensors = {"weights": np.arange(6, dtype=np.float32).reshape(2, 3), "step": np.array([7])}
    Checkpoints(tmp_path).save(Checkpoint(RUN, 3, {"epochs": 5}, "hash", {"best": 2}, tensors, Settled()))
    return tmp_path / f"{RUN}-3.safetensors"


def flipped(content, rng):
    place = rng.randrange(len(content))
    return content[:place] + bytes([content[place] ^ 1 << rng.randrange(8)]) + content[place + 1 :]


def test_one_changed_mean_is_found(manifest):
    fields = json.loads(manifest.read_text())
    fields["preprocessor"]["steps"][0]["mean"] += 0.5
    manifest.write_text(json.dumps(fields))
    with pytest.raises(vfl.InputError, match=r"telco.*damaged.*checksum.*Copy"):
        vfl.load(manifest.parents[1])


def test_other_line_ends_and_indents_are_no_damage(manifest):
    before = load_part(manifest.parent).preprocessor
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=4), newline="\r\n")
    assert load_part(manifest.parent).preprocessor == before


@pytest.mark.parametrize(
    ("version", "checksum"),
    [(2, False), (1, True), (1, False), (3, True), (0, True), ("2", True), (True, False), (None, True)],
)
def test_a_manifest_cannot_pass_for_another_format(manifest, version, checksum):
    fields = json.loads(manifest.read_text()) | {"format": version}
    manifest.write_text(
        json.dumps({key: value for key, value in fields.items() if checksum or key != "sha256"})
    )
    with pytest.raises(vfl.InputError, match="are damaged"):
        load_part(manifest.parent)


def test_no_flipped_bit_or_cut_changes_a_manifest_unnoticed(manifest):
    content, rng = manifest.read_bytes(), random.Random(0)
    cuts = [content[:size] for size in (0, 1, len(content) // 2, len(content) - 1)]
    for damaged in [*cuts, b"[]", b"[" * 100_000, *(flipped(content, rng) for _ in range(400))]:
        manifest.write_bytes(damaged)
        try:
            load_part(manifest.parent)
        except vfl.InputError:
            continue
        assert json.loads(damaged) == json.loads(content)  # such as a float's last digit


def test_no_flipped_bit_changes_a_checkpoint_unnoticed(checkpoint):
    content, rng, held = checkpoint.read_bytes(), random.Random(0), Checkpoints(checkpoint.parent)
    sound = repr(held.load(RUN, 3))
    for damaged in [b"", content[:-1], *(flipped(content, rng) for _ in range(400))]:
        checkpoint.write_bytes(damaged)
        try:
            found = held.load(RUN, 3)
        except vfl.InputError as error:
            assert "damaged" in str(error)
        else:
            assert repr(found) == sound


@pytest.mark.parametrize(("version", "checksum"), [("2", False), ("1", True), ("1", False), ("3", True)])
def test_a_checkpoint_cannot_pass_for_another_format(checkpoint, version, checksum):
    with safetensors.safe_open(checkpoint, "numpy") as file:
        metadata = {key: value for key, value in file.metadata().items() if checksum or key != "sha256"}
    tensors = safetensors.numpy.load(checkpoint.read_bytes())
    checkpoint.write_bytes(safetensors.numpy.save(tensors, metadata | {"format": version}))
    with pytest.raises(vfl.InputError, match="damaged"):
        Checkpoints(checkpoint.parent).load(RUN, 3)


def test_a_checkpoint_cannot_pass_for_another_step(checkpoint):
    shutil.move(checkpoint, checkpoint.with_name(f"{RUN}-4.safetensors"))
    with pytest.raises(vfl.InputError, match="damaged"):
        Checkpoints(checkpoint.parent).load(RUN, 4)


@pytest.mark.slow
def test_a_run_resumes_once_its_damaged_checkpoint_is_removed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("vfl.runtime.training.commit_part", interrupt)
        fit(out=tmp_path)
    (newest,) = tmp_path.glob("telco/checkpoints/*-2.safetensors")
    newest.write_bytes(newest.read_bytes()[:-1] + b"x")
    with pytest.raises(vfl.InputError, match=f"{newest.name} is damaged.*Remove it"):
        fit(out=tmp_path, resume=True)
    newest.unlink()
    np.testing.assert_equal(fit(out=tmp_path, resume=True).part("telco").tensors, fit().part("telco").tensors)


def interrupt(*arguments):
    raise KeyboardInterrupt
