"""Files and objects that carry types are read as their formats mean them."""

import datetime as dt
import pickle
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900
from sklearn.datasets import dump_svmlight_file

import vfl
from parties.data import TableSpec, Target, scan
from parties.data.read import sheets
from parties.errors import InputError
from tests.data.reading import customers, frame, prepared, read, saved, values


def written(folder, columns, name="t.parquet", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name, **options)
    return folder / name


def days(*moments):
    epoch = dt.datetime(1970, 1, 1)
    return [None if moment is None else (moment - epoch) / dt.timedelta(1) for moment in moments]


def content(table):
    return table.ids.to_pylist(), {c.name: values(table, c.name) for c in table.columns if not c.reason}


@pytest.mark.parametrize("scale", [0, 1, 2, 3, 10, 18])
def test_whole_decimals_are_integers_as_ids_and_labels(tmp_path, scale):
    ids, kind = [0, 1, 100, -5, 123456789012345678], pa.decimal128(38, scale)
    columns = {"id": ids, "x": [0, 1, 2, 3, 10], "y": [0, 1, 0, 1, 1]}
    path = written(tmp_path, {name: pa.array(map(Decimal, cells), kind) for name, cells in columns.items()})
    for data in (path, pd.read_parquet(path)):
        table = read(data, label_column="y")
        assert content(table) == (list(map(str, ids)), {"x": ("number", columns["x"])})
        assert Target.fit(table, range(5)).classes == (0, 1) and not table.notes
        assert next(scan(data, TableSpec(), name="a"))["id"].to_pylist() == list(map(str, ids))


def test_decimal_fractions_are_exact_and_need_no_mark(tmp_path):
    cells = pa.array(map(Decimal, ["1.234", "2.500", "10.001"]), pa.decimal128(9, 3))
    table = read(written(tmp_path, {"id": cells, "x": cells, "y": cells}), label_column="y")
    assert content(table) == (["1.234", "2.500", "10.001"], {"x": ("number", [1.234, 2.5, 10.001])})
    assert table.labels.numbers.tolist() == [1.234, 2.5, 10.001] and not table.notes


def test_decimals_exported_as_text_match_too_unless_they_may_be_thousands():
    cells = ["1.0000000000", "20.00", "1234.000", "3.000", "4.50"]
    assert read({"id": cells}).ids.to_pylist() == ["1", "20", "1234", "3.000", "4.50"]


def test_a_category_of_decimals_is_known_again_as_integers(tmp_path):
    codes = [0, 10115, 80331] * 20
    path = written(tmp_path, {"id": range(60), "x": pa.array(map(Decimal, codes), pa.decimal128(38, 10))})
    preprocessor, features = prepared(read(path, types={"x": "category"}))
    again = read(frame(x=codes), preprocessor=preprocessor)
    assert (preprocessor.transform(again, range(60)) == features).all() and features.shape == (60, 3)


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps(tmp_path, store_schema):
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 2, 29, 12), None]
    columns = {"id": range(4), "x": pa.array(moments, pa.timestamp("us"))}
    path = written(tmp_path, columns, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert values(table := read(path)) == ("date", days(*moments))
    assert prepared(table)[0].columns[0].treatment.startswith("0001-01-01 to 9999-12-31")


def test_uuids_of_other_writers(tmp_path):
    ids = [uuid.UUID(int=row + 2**100) for row in range(3)]
    column = pa.array([one.bytes for one in ids], pa.binary(16)).cast(pa.uuid())
    assert read(written(tmp_path, {"id": column}, store_schema=False)).ids.to_pylist() == list(map(str, ids))


def typed_frame():
    table = customers().assign(id=np.arange(60), zip=pd.Categorical([10115, 80331, 20095] * 20))
    return table.assign(month=table["joined"].dt.to_period("M").where(table["id"] != 7))


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t,
        lambda t: t.drop(columns="id").rename_axis("id"),
        lambda t: t.drop(columns="id").rename_axis("ID")[50:3:-2],
        lambda t: t.set_index("id").sample(frac=0.7, random_state=0),
        lambda t: t.set_index("id", drop=False),
        lambda t: t.set_index(["city", "id"]),
        lambda t: t.set_index("limit"),
    ],
)
def test_parquet_from_pandas_reads_as_the_frame(tmp_path, change):
    given = change(typed_frame())
    given.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    expected = content(read(given))
    assert (expected[1]["zip"][0], expected[1]["month"][0]) == ("category", "date")
    assert content(read(tmp_path / "t.parquet")) == expected == content(read(pa.Table.from_pandas(given)))


def test_an_index_level_is_a_feature_on_request_and_for_a_model_that_learned_from_it(tmp_path):
    given = typed_frame()
    given.set_index("limit").to_parquet(path := tmp_path / "t.parquet")
    assert "pandas' index" in prepared(read(path))[0].notes[0]
    assert values(read(path, types={"limit": "number"}), "limit")[1] == given["limit"].tolist()
    counts = [None if month is pd.NaT else month.ordinal for month in given["month"]]
    preprocessor, features = prepared(read(given.assign(month=counts, zip=given["zip"].astype(int))))
    assert (preprocessor.transform(read(path, preprocessor=preprocessor), range(60)) == features).all()


def test_a_partitioned_folder_reads_as_the_frame(tmp_path):
    given = typed_frame().assign(region=["a/b c", "007", "Zürich"] * 20)
    given.to_parquet(tmp_path / "t", partition_cols=["region", "zip"])
    for name in ("_SUCCESS", ".part-0.crc", "_temporary/part-9.parquet"):
        written(tmp_path / "t", {"id": [1]}, name)
    ordered = given.sort_values("region", kind="stable", key=lambda c: c.str.replace("Z", "A"))
    assert content(read(tmp_path / "t")) == content(read(ordered))


def test_files_of_a_folder_may_differ_in_their_columns(tmp_path):
    written(tmp_path, {"x": [1], "z": [5]}, "id=007/k=__HIVE_DEFAULT_PARTITION__/part-0")
    written(tmp_path, {"z": [6.5], "x": [2.5]}, "id=8/k=3/part-0")
    written(tmp_path, {"x": [3]}, "id=9/k=4/part-0")
    ids, columns = content(table := read(tmp_path))
    assert ids == ["007", "8", "9"] and 'id=9/k=4/part-0 has no column "z"' in table.notes[0]
    assert [columns[name][1] for name in "xzk"] == [[1, 2.5, 3], [5, 6.5, None], [None, 3, 4]]


def test_folders_that_would_give_wrong_rows_are_refused(tmp_path):
    customers().drop(columns="id").rename_axis("id").to_parquet(tmp_path / "a", partition_cols=["y"])
    written(tmp_path, {"id": [1]}, "b/_delta_log/0.parquet")
    saved(written(tmp_path, {"id": [1]}, "c/0.parquet").parent, "id\n2\n", "1.csv")
    for name, message in {"a": "index=True", "b": "Delta Lake", "c": "c/1.csv is not Parquet"}.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


def workbook(folder, cells, epoch=CALENDAR_WINDOWS_1900, shown="yyyy-mm-dd hh:mm"):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row, (name, cell) in enumerate([("id", "x"), *enumerate(cells)], 3):
        book.active.cell(row, 2, name)
        book.active.cell(row, 3, cell).number_format = shown
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
@pytest.mark.parametrize(
    "moments",
    [
        [(1850, 3, 4), (2024, 1, 1), None, (1753, 1, 1, 18), (1900, 1, 1), (1904, 1, 1), (9999, 12, 31)],
        [(1850, 3, 4), (1899, 12, 29, 6), (1, 1, 1)],
        [(1899, 12, 30), (2024, 1, 1)],
    ],
)
def test_workbook_dates_before_1900(tmp_path, monkeypatch, epoch, moments):
    monkeypatch.setattr(sheets, "_BATCH_ROWS", 2)
    moments = [moment and dt.datetime(*moment) for moment in moments]
    table = read(workbook(tmp_path, moments, epoch))
    assert values(table) == ("date", days(*moments)) and not table.notes


def test_a_workbooks_escaped_characters(tmp_path):
    assert values(read(workbook(tmp_path, ["a_x000D_b", "c"], shown="@")))[1] == ["a\rb", "c"]


def test_times_of_day_stay_times(tmp_path):
    assert values(read(workbook(tmp_path, [dt.time(6), dt.time(0)], shown="hh:mm")))[1] == [0.25, 0]


@pytest.mark.parametrize("count", [2_958_466, 1e9, 1e300, -700_000, -1e9])
def test_a_workbook_date_out_of_range_is_missing_with_a_warning(tmp_path, count):
    moments = [dt.datetime(2024, 1, day) for day in range(1, 21)]
    table = read(workbook(tmp_path, [*moments, count]))
    assert values(table) == ("date", days(*moments, None)) and "row 24" in table.notes[0]


def test_a_duration_out_of_range_is_refused(tmp_path):
    with pytest.raises(InputError, match="too large for its format"):
        read(workbook(tmp_path, [1, 1e10], shown="[h]:mm:ss"))


@pytest.mark.parametrize("width", [5, 5_000])
@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_matrix", "dok_matrix", "lil_array", "tensor"]
)
def test_a_sparse_matrix_reads_as_the_dense_one(kind, width):
    dense = scipy.sparse.random(40, width, 2 / width, random_state=0).toarray()
    sparse = torch.tensor(dense).to_sparse() if kind == "tensor" else getattr(scipy.sparse, kind)(dense)
    assert (prepared(read(sparse, ids=range(40)))[1] == prepared(read(dense, ids=range(40)))[1]).all()


def test_sparse_columns_of_pandas():
    table = read(frame(x=pd.arrays.SparseArray([0, 1.125, 0, 2.375], fill_value=0)))
    assert values(table) == ("number", [0, 1.125, 0, 2.375]) and not table.notes


def test_sparse_matrices_train_and_score_and_a_huge_one_is_refused():
    x = scipy.sparse.random(300, 4, 0.5, "csr", random_state=0)
    y, ids = x[:, 0].toarray().ravel() > 0.3, np.arange(300)
    parties = [vfl.ActiveParty("a", x[:, 2:], ids=ids, labels=y), vfl.PassiveParty("b", x[:, :2], ids=ids)]
    model = vfl.SecureBoost(level="P1", epochs=20, max_depth=2).fit(parties)
    assert (model.predict(parties)["prediction"] == y).mean() > 0.98
    with pytest.raises(InputError, match="limit is 4 GiB"):
        read(scipy.sparse.csr_matrix((10_000, 2**20)), ids=range(10_000))


def test_formats_that_are_not_read_are_named(tmp_path):
    table = customers()
    dump_svmlight_file(np.eye(3) / 2, [1, -1, 1], str(tmp_path / "libsvm"), comment="made up")
    saved(tmp_path, "C1,0:0.64,3:1e-3\nC2,0:1.3,3:2\n", "libsvm format")
    table.to_json(tmp_path / "JSON", orient="records", lines=True, date_format="iso")
    table.to_feather(tmp_path / "Feather")
    saved(tmp_path, pickle.dumps(table), "pickle")
    saved(tmp_path, "% a\n@RELATION t\n@attribute id numeric\n@data\n1\n".replace(" id ", " a "), "ARFF")
    with open(tmp_path / "SciPy", "wb") as file:
        scipy.sparse.save_npz(file, scipy.sparse.eye(3).tocsr())
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match=f" is .*{path.name}.*which vfl does not read"):
            read(path)
    with pytest.raises(InputError, match='no column "id"'):
        read(saved(tmp_path, "key,08:00,09:00\na,1,2\n"))
