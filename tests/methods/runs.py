"""Small runs, and what they leave."""

import numpy as np
import pytest

import vfl
from tests.tables import parties_of
from vfl.runtime.session import TrainingSession


def fit(tables, *, record=False, out=None, resume=False, kind=vfl.SplitVFL, more=(), **settings):
    model = kind(**{"level": "P1", "epochs": 4, "batch_size": 80, "baseline": False} | settings)
    return model.fit([*parties_of(tables), *more], record=record, out=out, resume=resume)


def messages(model, party, phase):
    """Apart from those that end every epoch."""
    names = [record.name for record in model.views_[party].records if record.phase == phase]
    return [name for name in names if name not in ("is_best", "saved")]


def same_weights(one, other):
    return all(
        np.array_equal(array, other.part(name).tensors[key])
        for name, part in one.parts_.items()
        for key, array in part.tensors.items()
    )


def stopped_and_resumed(tables, folder, **settings):
    """Fails as the third epoch is saved, then goes on from the second."""
    save, steps = TrainingSession.checkpoint, []

    def failing(session, step, *arguments):
        steps.append(step)
        if step == 3 and not resumed:
            raise RuntimeError("power cut")
        save(session, step, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingSession, "checkpoint", failing)
        resumed = False
        with pytest.raises(RuntimeError, match="power cut"):
            fit(tables, out=folder, **settings)
        resumed, steps[:] = True, []
        model = fit(tables, out=folder, resume=True, **settings)
    assert min(steps) == 3
    return model
