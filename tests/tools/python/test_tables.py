import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import bitsieve
from bitsieve._tables.ranges import find_shared_value

METADATA = [{"n": 2**53 + 1, "tags": ["a"]}, None, {}, {"n": "x", "none": None, "deep": {"f": 0.1}}]
DOCUMENTS = ["one", "", None, '日本語\n"']


@pytest.fixture
def db(path):
    with bitsieve.open(path, dim=8) as db:
        yield db


def list_sorted_rows(db):
    return sorted(db.scan(), key=lambda row: row.id)


def export_parquet_file(db, directory):
    assert db.to_parquet(directory / "rows.parquet") == len(db)
    return directory / "rows.parquet"


@pytest.mark.parametrize("ids", [[0, -1, 2**53 + 1, 2**63 - 1], ["0", "日本語", "k" * 1000, "NA"]])
@pytest.mark.parametrize(
    "export_table",
    [
        lambda db, directory: db.to_arrow(batch_size=3),
        lambda db, directory: db.to_arrow().read_all(),
        lambda db, directory: db.to_pandas(),
        lambda db, directory: db.to_pandas().set_index("id"),
        export_parquet_file,
    ],
)
def test_export_and_import_round_trip(db, tmp_path, vectors, ids, export_table):
    vectors[0, :2] = 1e-42, 1e30
    db.upsert(ids, vectors[:4], DOCUMENTS, METADATA)
    with bitsieve.open(tmp_path / "copy", dim=8) as copy:
        assert copy.upsert_table(export_table(db, tmp_path), batch_size=2) == 4
        assert list_sorted_rows(copy) == list_sorted_rows(db)


def test_pyarrow_reads_an_export(db, tmp_path, vectors):
    assert db.to_pandas().shape == (0, 4)
    db.upsert(range(50), vectors, metadata=[{"n": n} for n in range(50)])
    db.to_parquet(tmp_path / "some.parquet", {"n": {"$lt": 9}})
    table = pq.read_table(tmp_path / "some.parquet").sort_by("id")
    assert table["vector"].to_pylist() == vectors[:9].tolist()
    assert list(map(json.loads, table["metadata"].to_pylist())) == [{"n": n} for n in range(9)]


def test_failed_export_keeps_the_old_file(db, tmp_path, vectors):
    db.upsert(range(50), vectors)
    file = tmp_path / "rows.parquet"
    file.write_text("old")
    with pytest.raises(bitsieve.Cancelled):
        db.to_parquet(file, progress=lambda progress: False)
    assert (file.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)
    with pytest.raises(bitsieve.IoError, match="No such file"):
        db.to_parquet(tmp_path / "missing" / "rows.parquet")


@pytest.mark.parametrize(
    "column",
    [
        lambda rows: pa.array(rows.tolist()),
        lambda rows: pa.array(rows.tolist(), pa.large_list(pa.float32())),
        lambda rows: pa.FixedSizeListArray.from_arrays(rows.astype("f2").ravel(), 8),
        lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(rows),
        lambda rows: pa.array([json.dumps(row) for row in rows.tolist()]),
    ],
)
def test_upsert_table_reads_each_vector_column_type(db, vectors, column):
    expected_vectors = vectors.astype("f2").astype("f4")
    db.upsert_table(pa.table({"Embedding": column(expected_vectors)}).slice(3), batch_size=20)
    assert np.array_equal([row.vector for row in db.get(range(47))], expected_vectors[3:])


def test_other_columns_become_metadata(db, vectors):
    key = uuid.UUID(int=7)
    table = {
        "_id": pa.array([key.bytes, uuid.UUID(int=8).bytes], pa.uuid()),
        "features": list(vectors[:2]),
        "TEXT": ["a", None],
        "day": [datetime.date(2024, 5, 1), None],
        "price": [Decimal("2.50"), None],
        "score": [1.5, np.nan],
        "lang": pa.array(["en", "fr"]).dictionary_encode(),
        "metadata": [{"a": 1}, {"b": [2]}],
    }
    db.upsert_table(pa.table(table))
    first, second = list_sorted_rows(db)
    assert (first.id, first.document) == (str(key), "a")
    assert first.metadata == {"a": 1, "day": "2024-05-01", "price": 2.5, "score": 1.5, "lang": "en"}
    assert second.metadata == {"b": [2], "lang": "fr"}


def test_explicit_column_names_override_the_defaults(db, vectors):
    frame = pd.DataFrame(
        {"id": 0, "key": [5, 6], "vector": list(vectors[:2]), "v2": list(vectors[2:4]), "body": "b"}
    ).assign(text="t", blob=b"x")
    names = {"id_column": "key", "vector_column": "v2", "document_column": "body"}
    db.upsert_table(frame, **names, skip_columns=["vector", "blob"])
    assert db.get([6]) == [bitsieve.Record(6, vectors[3], "b", {"id": 0, "text": "t"})]


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("index", "ids", "extra_fields"),
    [
        (pd.RangeIndex(10, 16, 2, name="id"), [10, 12, 14], {}),
        (pd.Index([7, 3, 4]), [0, 1, 2], {}),
        (pd.Index(["a", "b", "c"]), [0, 1, 2], {"index": "c"}),
    ],
)
def test_frame_index_is_imported_unless_it_is_unnamed_and_integer(
    db, tmp_path, vectors, is_saved, index, ids, extra_fields
):
    frame = pd.DataFrame({"vector": list(vectors[:3])}, index)
    frame["n"] = pd.array([1, None, 3], "Int64")
    frame["at"] = pd.to_datetime(["2024-01-01 10:00", None, None])
    frame.to_parquet(tmp_path / "frame.parquet")
    db.upsert_table(tmp_path / "frame.parquet" if is_saved else frame, batch_size=2)
    rows = db.get(ids)
    assert np.array_equal([row.vector for row in rows], vectors[:3])
    assert (rows[0].metadata["at"], rows[2].metadata) == (
        "2024-01-01T10:00:00",
        {"n": 3, **extra_fields},
    )


def test_upsert_table_reads_a_partitioned_directory(db, tmp_path, vectors):
    table = pa.table({"id": range(50), "vector": list(vectors), "day": [1, 2] * 25})
    pq.write_to_dataset(table, tmp_path / "days", ["day"])
    assert db.upsert_table(tmp_path / "days") == 50
    assert db.get([7]) == [bitsieve.Record(7, vectors[7], None, {"day": 2})]
    assert db.upsert_table(pyarrow.dataset.dataset(table)) == 50


@pytest.mark.parametrize("open_table", [str, pyarrow.dataset.dataset])
def test_directory_keeps_the_columns_and_types_of_every_file(db, tmp_path, vectors, open_table):
    columns_by_file = [
        {"price": np.float32([19.99]), "size": [2**53 + 1], "metadata": [{"a": 1}]},
        {"price": [0.1234567890123], "size": [0.5], "metadata": [{"b": "x"}], "text": ["two"]},
        {"lang": ["en"]},
    ]
    (directory := tmp_path / "days").mkdir()
    for index, columns in enumerate(columns_by_file):
        table = pa.table({"id": [index], "vector": [vectors[index]], **columns})
        pq.write_table(table, directory / f"day{index}.parquet")
    (directory / "_SUCCESS").touch()
    assert db.upsert_table(open_table(directory)) == 3
    assert [(row.document, row.metadata) for row in list_sorted_rows(db)] == [
        (None, {"price": 19.99, "size": 2**53 + 1, "a": 1}),
        ("two", {"price": 0.1234567890123, "size": 0.5, "b": "x"}),
        (None, {"lang": "en"}),
    ]


def test_dataset_keeps_the_schema_that_the_caller_chose(db, tmp_path, vectors):
    table = pa.table({"id": [1], "vector": [vectors[0]], "private": ["x"]})
    pq.write_table(table, tmp_path / "rows.parquet")
    schema = table.drop_columns("private").schema
    db.upsert_table(pyarrow.dataset.dataset(tmp_path / "rows.parquet", schema))
    assert list_sorted_rows(db) == [bitsieve.Record(1, vectors[0], None, None)]


@pytest.mark.parametrize(
    "open_table",
    [str, pq.read_table, lambda path: pyarrow.dataset.dataset(path, partitioning="hive")],
)
def test_partitioned_range_index_raises(db, tmp_path, vectors, open_table):
    index = pd.RangeIndex(100, 104, name="id")
    frame = pd.DataFrame({"vector": list(vectors[:4]), "lang": ["fr", "en"] * 2}, index)
    frame.to_parquet(tmp_path / "range", partition_cols=["lang"])
    with pytest.raises(bitsieve.InvalidArgument, match=r"reset_index.*none of its rows"):
        db.upsert_table(open_table(tmp_path / "range"))
    frame.reset_index().to_parquet(tmp_path / "column", partition_cols=["lang"])
    db.upsert_table(open_table(tmp_path / "column"))
    assert np.array_equal([row.vector for row in db.get(index)], vectors[:4])


def test_upsert_table_rejects_overlapping_id_ranges(db, tmp_path, vectors):
    (directory := tmp_path / "parts").mkdir()
    for start in (0, 1):
        index = pd.RangeIndex(start, start + 2, name="id")
        pd.DataFrame({"vector": list(vectors[:2])}, index).to_parquet(directory / f"{start}.pq")
    for table in (directory, pyarrow.dataset.dataset(directory)):
        with pytest.raises(bitsieve.InvalidArgument, match="'id', which has the value 1 in more"):
            db.upsert_table(table)
    assert len(db) == 0
    db.upsert_table(directory, id_column="")
    assert sorted(row.metadata["id"] for row in db.scan()) == [0, 1, 1, 2]


def test_find_shared_value_agrees_with_enumeration():
    generator = np.random.default_rng(0)
    for _ in range(2000):
        steps = generator.choice([-6, -2, -1, 1, 2, 3, 4, 9], 3)
        ranges = [range(*generator.integers(-20, 20, 2), step) for step in steps]
        values = [value for members in ranges for value in members]
        shared_values = {value for value in values if values.count(value) > 1}
        assert find_shared_value(ranges) in (shared_values or {None})


def test_each_file_of_a_directory_has_its_own_range_index(db, tmp_path, vectors):
    frame = pd.DataFrame({"vector": list(vectors[:4])}, pd.RangeIndex(100, 104, name="id"))
    (directory := tmp_path / "parts").mkdir()
    frame[2:].to_parquet(directory / "a.parquet")
    frame[:2].to_parquet(directory / "b.parquet")
    db.upsert_table(directory)
    assert np.array_equal([row.vector for row in db.get(frame.index)], vectors[:4])


@pytest.mark.parametrize(
    ("create_table", "keys", "expected"),
    [
        (pa.table, ["01234", "10115"], None),
        (pa.table, ["a/b=c %", "+1"], None),
        (pa.table, [-7, None], None),
        (pd.DataFrame, ["10115", "20095"], None),
        (pd.DataFrame, [True, False], None),
        (pd.DataFrame, [1.5, 2.0], None),
        (pd.DataFrame, [2**40, 1], None),
        (pd.DataFrame, pd.to_datetime(["2024-01-01 10:00"] * 2), ["2024-01-01T10:00:00"] * 2),
        (
            pd.DataFrame,
            pd.to_datetime(["2024-01-01T10:00Z"] * 2).tz_convert("America/St_Johns"),
            ["2024-01-01T10:00:00+00:00"] * 2,
        ),
    ],
)
def test_partition_values_keep_their_types(db, tmp_path, vectors, create_table, keys, expected):
    table = pa.table(create_table({"id": [0, 1], "vector": list(vectors[:2]), "key": keys}))
    pq.write_to_dataset(table, tmp_path / "parts", ["key"])
    db.upsert_table(tmp_path / "parts")
    actual = [(row.metadata or {}).get("key") for row in list_sorted_rows(db)]
    assert json.dumps(actual) == json.dumps(expected or keys)


def test_upsert_table_does_not_overwrite_a_concurrent_upsert(db, vectors):
    class UpsertingVector(list):
        """Takes the next id while its batch is converted, as another thread could."""

        def __array__(self, dtype=None, copy=None):
            if 0 not in db:
                db.upsert([0], [vectors[0]], ["concurrent"])
            return vectors[1]

    column = pd.Series([UpsertingVector(vectors[1])], dtype=object)
    db.upsert_table(pd.DataFrame({"vector": column, "text": "imported"}))
    assert [row.document for row in list_sorted_rows(db)] == ["concurrent", "imported"]


def test_upsert_table_streams_a_parquet_file(path, tmp_path):
    floats = np.random.default_rng(0).random(4000 * 1024, np.float32)
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(floats, 1024)})
    pq.write_table(table, tmp_path / "one-group.parquet", use_dictionary=False)
    initial_bytes, allocated_bytes = pa.total_allocated_bytes(), []
    with bitsieve.open(path, dim=1024, durability="process") as db:
        db.upsert_table(
            tmp_path / "one-group.parquet",
            batch_size=100,
            progress=lambda progress: allocated_bytes.append(
                pa.total_allocated_bytes() - initial_bytes
            ),
        )
    assert len(allocated_bytes) == 40
    assert max(allocated_bytes) < floats.nbytes / 2


VALID_VECTOR = [1.0] * 8


@pytest.mark.parametrize(
    ("columns", "message", "committed_count"),
    [
        (
            {"vector": [VALID_VECTOR] * 3 + [None]},
            "row 3: the vector is missing; the first 2 rows",
            2,
        ),
        (
            {"vector": [VALID_VECTOR] * 3 + [VALID_VECTOR[1:]]},
            "row 3: the vector has 7 dimensions",
            2,
        ),
        (
            {"vector": [VALID_VECTOR] * 2 + [VALID_VECTOR[1:], VALID_VECTOR]},
            "row 2: the vector has 7 dimensions",
            2,
        ),
        (
            {"vector": [VALID_VECTOR] * 2 + [[None, *VALID_VECTOR[1:]]]},
            "row 2: the vector has NaN",
            2,
        ),
        ({"vector": [[]]}, "row 0: the vector has 0 dimensions", 0),
        ({"vector": [1.0] * 8}, "row 0: the vector is not a list", 0),
        ({"vector": ["1 2"]}, "row 0: the vector is text, but not JSON", 0),
        ({"vector": [VALID_VECTOR] * 2, "id": [1, None]}, "row 1: the id must be", 0),
        ({"vector": [VALID_VECTOR], "metadata": ["[1]"]}, "not a JSON object", 0),
        (
            {"vector": [VALID_VECTOR], "metadata": ['{"a": 1}'], "a": [2]},
            "'a' is a column, and differs",
            0,
        ),
        ({"vector": [VALID_VECTOR], "image": [b"x"]}, "'image' holds bytes", 0),
        ({"a": [VALID_VECTOR], "b": [VALID_VECTOR]}, "a or b may hold", 0),
        ({"a": [1], "b": ["x"]}, "name the vector column; the columns are a, b", 0),
    ],
)
def test_invalid_table_reports_the_cause_and_the_committed_rows(
    db, columns, message, committed_count
):
    with pytest.raises(bitsieve.InvalidArgument, match=message):
        db.upsert_table(pa.table(columns), batch_size=2)
    assert len(db) == committed_count


def test_upsert_table_rejects_an_invalid_source(db, tmp_path):
    (tmp_path / "text.parquet").write_text("id,vector\n1,2\n")
    with pytest.raises(bitsieve.InvalidArgument, match=r"text\.parquet"):
        db.upsert_table(tmp_path / "text.parquet")
    with pytest.raises(bitsieve.NotFound, match=r"missing\.parquet"):
        db.upsert_table(tmp_path / "missing.parquet")
    with pytest.raises(bitsieve.InvalidArgument, match="got list"):
        db.upsert_table([VALID_VECTOR])
    with pytest.raises(bitsieve.InvalidArgument, match="no column 'key'"):
        db.upsert_table(pa.table({"vector": [VALID_VECTOR]}), id_column="key")
