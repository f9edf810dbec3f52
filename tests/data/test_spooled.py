from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parties import data
from parties.data import spool
from parties.data.parse.hashed_ids import HashedIds
from parties.data.spooled import load_spooled
from parties.errors import InputError


@settings(max_examples=40)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.sampled_from([50, 700, 1 << 20]), st.data())
def test_a_spool_gives_rows_back_in_any_order(sizes, memory, draw):
    rows = [[f"row {number}", "x" * (number % 7)] for number in range(sum(sizes))]
    positions = draw.draw(st.lists(st.integers(0, len(rows) - 1), unique=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "MEMORY_BYTES", memory)
        with closing(spool.Spool()) as held:
            for part in np.split(np.array(rows, object), np.cumsum(sizes)[:-1]):
                held.append(pa.record_batch(list(part.T), names=["rank", "rank"]))
            batches = list(held.take(np.array(positions, np.int64)))
    assert batches[0].schema.names == ["rank", "rank"]
    found = [
        list(row) for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)
    ]
    assert found == [rows[position] for position in positions]


def opened(tmp_path, text, **keys):
    (tmp_path / "t.csv").write_text(text)
    return load_spooled(tmp_path / "t.csv", data.TableSpec(**keys), data.IdRules(), name="t")


REPEATS = "id,x\n,0\n7,1\n8,2\n 7,3\n9,4\n7,5\n"


@pytest.mark.parametrize(("policy", "rows"), [("first", [1, 2, 4]), ("last", [2, 4, 5]), ("drop", [2, 4])])
def test_repeated_ids_follow_the_policy(tmp_path, policy, rows):
    with opened(tmp_path, REPEATS, duplicates=policy) as table:
        assert np.flatnonzero(table.ids.usable).tolist() == rows
        assert len(np.unique(table.ids.digests, axis=0)) == len(rows)
        assert "1 row with a blank ID" in table.notes[0]
        assert f"{5 - len(rows)} rows with a repeated ID" in table.notes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REPEATS, 'ID " 7" is on rows 3 and 5'),
        ("id,x\n,1\n", "every ID is blank"),
        ("id,name\n1,a\n", 'Did you mean "name"'),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message), opened(tmp_path, text) as table:
        table.text(["nmae"])


def test_a_spooled_table_agrees_with_a_loaded_one(tmp_path):
    with opened(tmp_path, "id,name\nab1, Ann \n,Bo\n\nAB2,n/a\nab1,Cy\n", duplicates="last") as table:
        loaded = data.load(tmp_path / "t.csv", table.spec, table.rules, name="t")
        np.testing.assert_array_equal(table.ids.digests, HashedIds.of(loaded.ids).digests)
        assert table.text(["name"]).to_pydict() == {"name": ["Ann", "Bo", None, "Cy"]}
        assert (table.notes, table.id_hint()) == (loaded.notes, loaded.id_hint())
        assert table.spelling_notes() == loaded.spelling_notes() != []


def test_a_missing_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 10)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="Set TMPDIR"), opened(tmp_path, REPEATS):
        pass
