"""Recorded messages say where in training they belong, and a benchmark's seeds hold out other rows."""

import numpy as np

import vfl
from tests.tables import frames, parties_of


def test_recorded_messages_carry_their_epoch_step_and_rows():
    tables = frames(250)
    model = vfl.AggVFL(level="P1", epochs=2, batch_size=50).fit(parties_of(tables), record=True)
    records = model.views_["telco"].records
    deltas = [record for record in records if record.name == "delta"]
    assert [(record.epoch, record.step) for record in deltas] == [(step // 4, step) for step in range(8)]
    labels = (tables["bank"].y == "yes").to_numpy()[model.kept_["bank"]["training_rows"]]
    assert all(np.array_equal(record.array[:, 0] < 0, labels[record.rows]) for record in deltas)
    assert [(r.epoch, r.step, r.rows) for r in records if r.phase == "validate"] == [
        (0, None, None),
        (1, None, None),
    ]
    assert records[0].epoch is records[-1].epoch is None
