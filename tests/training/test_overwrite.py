"""Wherever the replacing of a model stops, one whole model scores: the old one or the new one."""

import os
import random
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest

import vfl
from tests.tables import frames, parties_of
from vfl.runtime.prediction import predict_party
from vfl.store.folders import staged_runs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLES = frames(rows=60, parties=3)


def fit(seed, names=tuple(TABLES), **how):
    """Each seed's model reads other columns, so that a part fits no other run's."""
    tables = {name: TABLES[name].drop(columns=f"{name}_{seed}") for name in names}
    return vfl.SplitVFL(level="P1", epochs=2, head=[3], baseline=False).fit(parties_of(tables), **how)


def scores(model):
    return tuple(model.predict({name: TABLES[name] for name in model.parts_})["p_yes"])


def scores_apart(folder, roster):
    """Each party loads its own folder, and sees no other."""
    models = {name: vfl.load(folder / name).trained_by(roster) for name in roster.names}
    requests = {name: model.requests({name: TABLES[name]})[name] for name, model in models.items()}
    outcomes = vfl.Threads().run(roster, {name: partial(predict_party, r) for name, r in requests.items()})
    return tuple(outcomes[roster.active].frame["p_yes"])


@contextmanager
def at_each_change(act):
    """Calls `act` before each rename and removal of a file, while no party makes another."""
    lock = threading.Lock()

    def watched(change, path, *rest, **more):
        with lock:
            if os.path.exists(path):
                act()
            change(path, *rest, **more)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, partial(watched, getattr(os, name)))
        yield


def states(folder, change):
    """A copy of the folder for each moment at which `change` could be killed."""
    copies = []

    def keep():
        copy = folder.with_name(f"{folder.name}-{len(copies)}")
        ignored = shutil.ignore_patterns("ledgers", ".*")
        copies.append(shutil.copytree(folder, copy, ignore=ignored))

    with at_each_change(keep):
        change()
    return copies


def files(folder):
    return sorted(path.name.partition("-")[0] for path in folder.iterdir() if path.name[0] != ".")


@pytest.fixture(scope="module")
def known():
    return {scores(fit(seed)): seed for seed in range(3)}


@pytest.mark.slow
@pytest.mark.parametrize("by", ["fit", "save"])
def test_a_whole_model_scores_at_every_moment(tmp_path, known, by):
    run, new = tmp_path / "run", fit(1)
    fit(0, out=run)
    change = (
        partial(fit, 1, out=run, overwrite=True) if by == "fit" else partial(new.save, run, overwrite=True)
    )
    found = []
    for state in states(run, change):
        found.append(known[scores(vfl.load(state))])
        assert known[scores_apart(state, new.roster_)] == found[-1]
    assert (found[0], found[-1]) == (0, 1)
    assert found == sorted(found)


@pytest.mark.slow
def test_resume_completes_the_replacing_from_every_moment(tmp_path, known):
    run = tmp_path / "run"
    fit(0, out=run)
    late = [s for s in states(run, partial(fit, 1, out=run, overwrite=True)) if any(s.glob("*/staged-*"))]
    assert len(late) > 6
    for state in late:
        fit(1, out=state, resume=True)
        for name in TABLES:
            assert files(state / name) == ["disclosure.txt", "ledgers", "model.json", "weights"]
        assert known[scores(vfl.load(state))] == 1


def half_committed(tmp_path):
    """The active party has committed run 1, and the others still have run 0 as their model."""
    run = tmp_path / "run"
    fit(0, out=run)
    for state in states(run, partial(fit, 1, out=run, overwrite=True)):
        if [bool(staged_runs(state / name)) for name in TABLES] == [False, True, True] and not any(
            state.glob("bank/disclosure.txt")
        ):
            return state
    raise AssertionError("the active party did not commit first")


@pytest.mark.slow
def test_a_second_break_loses_nothing_either(tmp_path, known):
    run, roster = half_committed(tmp_path), fit(0).roster_
    found = [known[scores_apart(s, roster)] for s in states(run, partial(fit, 2, out=run, overwrite=True))]
    assert set(found) == {1, 2}


def test_a_lone_part_is_not_saved_while_it_is_in_doubt(tmp_path):
    run = half_committed(tmp_path)
    with pytest.raises(vfl.InputError, match="resume=True"):
        vfl.load(run, party="telco").save(run, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"), [("telco", "shop"), ("telco shop", "telco"), ("shop", "shop telco")]
)
def test_the_partners_may_change(tmp_path, before, after):
    run, names = tmp_path / "run", ["bank", *after.split()]
    whole = {
        scores(model): model.roster_ for model in (fit(0, ["bank", *before.split()], out=run), fit(1, names))
    }
    found = set()
    for state in states(run, partial(fit, 1, names, out=run, overwrite=True)):
        found.add(together := scores(vfl.load(state)))
        assert scores_apart(state, whole[together]) == together
    assert found == whole.keys()


@pytest.mark.parametrize("seed", range(8))
def test_ctrl_c_at_a_random_point(tmp_path, known, seed):
    fit(0, out=tmp_path)
    calls, point = count(), random.Random(seed).randrange(6, 24)  # the first six are checkpoints

    def interrupt():
        if next(calls) == point:
            raise KeyboardInterrupt

    with at_each_change(interrupt), pytest.raises(KeyboardInterrupt, match="--resume"):
        fit(1, out=tmp_path, overwrite=True)
    assert known[scores(vfl.load(tmp_path))] in (0, 1)
    assert known[scores(fit(1, out=tmp_path, resume=True))] == 1


def test_a_first_run_that_stopped_before_its_commit_names_resume(tmp_path):
    (run := tmp_path / "run").mkdir()
    unfinished = [s for s in states(run, partial(fit, 0, out=run))[1:] if not any(s.glob("bank/model.json"))]
    assert any(any(state.glob("*/staged-*")) for state in unfinished)
    for state in unfinished:
        with pytest.raises(vfl.InputError, match=r"no finished model.*--resume"):
            vfl.load(state)
