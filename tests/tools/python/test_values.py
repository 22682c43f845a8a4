"""Metadata and filter values convert alike on every path."""

import datetime
import operator
import types
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bitsieve

VECTOR = [1.0, 2.0]
NEW_YORK = ZoneInfo("America/New_York")
PLUS_TWO = datetime.timezone(datetime.timedelta(hours=2))

# Each value, and the JSON value that it must become.
CONVERSIONS = [
    (np.float32(19.99), 19.99),
    (np.float16(0.1), 0.1),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.bool_(True), True),
    (Decimal("2.50"), 2.5),
    (Decimal(2**53 + 1), 2**53 + 1),
    (uuid.UUID(int=7), "00000000-0000-0000-0000-000000000007"),
    (datetime.date(2024, 5, 1), "2024-05-01"),
    (datetime.datetime(2024, 5, 1, 10), "2024-05-01T10:00:00"),
    (datetime.datetime(2024, 11, 3, 1, 15, fold=1, tzinfo=NEW_YORK), "2024-11-03T06:15:00+00:00"),
    (datetime.time(10, 0, 0, 500), "10:00:00.000500"),
    (datetime.timedelta(days=1, milliseconds=500), 86400.5),
    (np.datetime64("2024-05-01T10:00:00", "ns"), "2024-05-01T10:00:00"),
    (np.datetime64("1969-12-31T23:59:59.999999999"), "1969-12-31T23:59:59.999999999"),
    (np.datetime64("2024-05-01T10:00:00.250"), "2024-05-01T10:00:00.250000"),
    (np.timedelta64(1500, "ns"), 1.5e-6),
    (pd.Timestamp("2024-05-01T10:00:00.000000001+02:00"), "2024-05-01T08:00:00.000000001+00:00"),
    (pd.Timedelta(1500, "ns"), 1.5e-6),
    (pd.Period("2024-02", "M"), "2024-02-01"),
    (pd.Period("2024Q1", "Q-MAR"), "2023-04-01"),
    (pd.Period("2024-02-03", "D"), "2024-02-03"),
    (pd.Period("2024-02-03 04:00", "h"), "2024-02-03T04:00:00"),
]


@pytest.fixture
def db(path):
    with bitsieve.open(path, dim=2, durability="process") as db:
        yield db


def get_metadata(db):
    return [row.metadata for row in sorted(db.scan(), key=lambda row: row.id)]


def test_upsert_tables_and_filters_convert_alike(db, tmp_path):
    metadata = {f"f{index}": value for index, (value, _) in enumerate(CONVERSIONS)}
    expected = {f"f{index}": value for index, (_, value) in enumerate(CONVERSIONS)}
    frame = pd.DataFrame({name: pd.Series([value]) for name, value in metadata.items()})
    frame["vector"] = [VECTOR]
    frame.assign(id=1).to_parquet(tmp_path / "frame.parquet")

    db.upsert([0], [VECTOR], metadata=[metadata])
    db.upsert_table(tmp_path / "frame.parquet")
    db.upsert_table(frame.assign(id=2))
    db.upsert_table(pd.DataFrame({"id": [3], "vector": [VECTOR], "metadata": [metadata]}))

    assert get_metadata(db) == [expected] * 4
    for name, value in metadata.items():
        assert db.count({name: value}) == db.count({name: {"$in": [expected[name]]}}) == 4


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32([[19.99], [0.1]]), [[19.99], [0.1]]),
        (np.array(19.99, np.float32), 19.99),
        (np.ma.array(np.float32([19.99, 1]), mask=[False, True]), [19.99, None]),
        (np.array(["2024-05-01", "NaT"], "M8[ns]"), ["2024-05-01T00:00:00", None]),
        (np.array([(19.99, 1)], "f4,m8[ns]"), [[19.99, 1e-9]]),
        (np.datetime64("2024-05"), "2024-05-01"),
        (np.datetime64("9999-05-01T10", "h"), "9999-05-01T10:00:00"),
        (datetime.time(1, tzinfo=PLUS_TWO), "23:00:00+00:00"),
        ([pd.NaT, pd.NA], [None, None]),
        ({"b", "c", "a"}, ["a", "b", "c"]),
        ({"2024": {"true": (np.float32(0.1),)}}, {"2024": {"true": [0.1]}}),
    ],
)
def test_upsert_converts_nested_values(db, value, expected):
    db.upsert([0], [VECTOR], metadata=[{"f": value}])
    assert get_metadata(db) == [{"f": expected}]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({1: "a", "1": "b"}, "the key 1,"),
        ([{"a": {None: 1}}], "the key None,"),
        ({1.5: 1}, "the key 1.5,"),
        (types.MappingProxyType({False: 1}), "the key False,"),
        (Decimal("12345678901234567.89"), "would change to"),
        (np.timedelta64(1, "M"), "the unit 'M'"),
        (np.datetime64("10000-01-01"), "outside the years"),
        (np.datetime64("10000-01-01T00:00:00"), "outside the years"),
        (datetime.datetime.min.replace(tzinfo=PLUS_TWO), "outside the years"),
        (datetime.time(1, tzinfo=NEW_YORK), "no UTC offset"),
        (2**64, "row 0"),
        ([b"x"], "bytes"),
    ],
)
def test_value_without_exact_form_raises(db, value, message):
    with pytest.raises(bitsieve.InvalidArgument, match=message):
        db.upsert([0], [VECTOR], metadata=[{"f": value}])
    with pytest.raises(bitsieve.InvalidArgument, match=message):
        db.upsert_table(
            pd.DataFrame({"id": 0, "vector": [VECTOR], "f": pd.Series([value], dtype=object)})
        )
    assert len(db) == 0


def test_cyclic_metadata_raises(db):
    metadata = {"members": []}
    metadata["members"].append(metadata)
    with pytest.raises(bitsieve.InvalidArgument, match="row 0: the metadata"):
        db.upsert([0], [VECTOR], metadata=[metadata])


def test_range_filter_orders_times_of_any_zone_and_precision(db):
    generator = np.random.default_rng(0)
    offsets = generator.integers(0, 3, (60, 4)) @ [1800 * 10**9, 10**9, 10**6, 1]
    instants = pd.Timestamp("2024-11-03T05:30Z").value + offsets
    zones = generator.choice(["UTC", "America/New_York", "Asia/Kolkata"], 60).tolist()
    times = [pd.Timestamp(value, tz=zone) for value, zone in zip(instants, zones, strict=True)]
    times = [time if time.nanosecond else time.to_pydatetime() for time in times]
    db.upsert(range(60), [VECTOR] * 60, metadata=[{"at": time} for time in times])
    for time, instant in zip(times, instants, strict=True):
        assert db.count({"at": {"$lt": time}}) == (instants < instant).sum()
        assert db.count({"at": time}) == (instants == instant).sum()


MAY_FIRST = datetime.date(2024, 5, 1)
MIDNIGHT = datetime.datetime(2024, 5, 1)
COMPARISONS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def scan_ids(db, where):
    return sorted(row.id for row in db.scan(where))


@pytest.mark.parametrize(
    "operand",
    [
        MAY_FIRST,
        MIDNIGHT,
        pd.Timestamp(MIDNIGHT),
        np.datetime64("2024-05-01"),
        np.datetime64("2024-05-01", "ns"),
        MIDNIGHT.replace(microsecond=1),
    ],
)
def test_filter_compares_dates_and_timestamps_chronologically(db, operand):
    values = [MAY_FIRST + datetime.timedelta(days) for days in (-1, 0, 1)]
    values += [MIDNIGHT + datetime.timedelta(seconds=offset) for offset in (-1, 0, 1e-6, 86_400)]
    db.upsert(range(7), [VECTOR] * 7, metadata=[{"t": value, "list": [value]} for value in values])

    def select_ids(compare):
        instants = enumerate(map(pd.Timestamp, values))
        return [id_ for id_, instant in instants if compare(instant, pd.Timestamp(operand))]

    for name, compare in COMPARISONS.items():
        expected = select_ids(compare)
        assert scan_ids(db, {"t": {name: operand}}) == expected
        assert scan_ids(db, {"$or": [{"list": {name: operand}}, {"t": 0}]}) == expected
        assert scan_ids(db, {"$not": {"t": {"$not": {name: operand}}}}) == expected
    for where in [
        {"t": operand},
        {"t": np.array(operand)},
        {"t": {"$in": {operand}}},
        {"t": {"$in": np.array([operand])}},
        {"t": {"$eq": operand, "$in": values, "$gte": operand}},
        {"list": {"$contains": operand}, "$or": [{"t": {"$exists": True}}]},
    ]:
        assert scan_ids(db, where) == select_ids(operator.eq)
    for where in [{"t": {"$nin": [operand]}}, {"list": {"$not": {"$contains": operand}}}]:
        assert scan_ids(db, where) == select_ids(operator.ne)


def test_filter_does_not_rewrite_a_date_string(db):
    db.upsert([0, 1], [VECTOR] * 2, metadata=[{"t": MAY_FIRST}, {"t": MIDNIGHT}])
    assert scan_ids(db, {"t": "2024-05-01"}) == scan_ids(db, {"t": {"$lte": "2024-05-01"}}) == [0]
    assert scan_ids(db, {"t": {"$in": ["2024-05-01T00:00:00", datetime.date.min]}}) == [1]


@pytest.mark.parametrize(
    "where",
    [
        {"t": [MAY_FIRST]},
        {"t": {"$in": MAY_FIRST}},
        {"t": {"$after": MAY_FIRST}},
        {"t": MAY_FIRST, "u": {}},
        {"$or": [{"t": MAY_FIRST}, {}]},
    ],
)
def test_malformed_filter_with_a_date_raises(db, where):
    with pytest.raises(bitsieve.InvalidArgument, match="where"):
        db.count(where)


PRICES = pa.array([1, 19.99, None], pa.float32())


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (PRICES.dictionary_encode(), 19.99),
        (pa.RunEndEncodedArray.from_arrays([1, 2, 3], PRICES), 19.99),
        (pa.array([[1], [19.99, None], None], pa.list_(pa.float32())), [19.99, None]),
        (pa.array([[1], [19.99], None], pa.list_(pa.float32(), 1)), [19.99]),
        (pa.array([[1], [19.99], None], pa.list_view(pa.float32())), [19.99]),
        (pa.array([{"a": 1}, {"a": 19.99}, None], pa.struct({"a": pa.float32()})), {"a": 19.99}),
        (pa.array([{"b": 1}, {"a": 19.99}, None], pa.map_(pa.utf8(), pa.float32())), {"a": 19.99}),
        (
            pa.array([[], [0], None], pa.list_(pa.timestamp("s", "+02:00"))),
            ["1970-01-01T00:00:00+00:00"],
        ),
        (pa.array([0, 1001, None], pa.time64("ns")), "00:00:00.000001001"),
        (pa.array([0, 86_400_000, None], pa.date64()), "1970-01-02"),
        (pa.array([None, (0, 1, 10**9), None], pa.month_day_nano_interval()), 86401),
        (pa.array([0, 2**53 + 1, None]), 2**53 + 1),
    ],
)
def test_upsert_table_converts_arrow_types(db, column, expected):
    db.upsert_table(pa.table({"id": range(3), "vector": [VECTOR] * 3, "f": column}).slice(1))
    assert get_metadata(db) == [{"f": expected}, None]


def test_upsert_table_converts_categories(db):
    categories = {"month": [pd.Period("2024-02", "M")], "price": np.float32([19.99]), "zip": ["01"]}
    db.upsert_table(pd.DataFrame(categories).astype("category").assign(id=0, vector=[VECTOR]))
    assert get_metadata(db) == [{"month": "2024-02-01", "price": 19.99, "zip": "01"}]


def test_command_imports_periods_without_registered_extension(cli, path, tmp_path):
    frame = pd.DataFrame({"vector": [VECTOR], "month": [pd.Period("2024-02", "M")]})
    pq.write_table(pa.table(frame), tmp_path / "frame.parquet")
    cli("import", path, tmp_path / "frame.parquet", "--json")
    assert cli("get", path, 0)[0]["metadata"] == {"month": "2024-02-01"}


def test_llama_index_store_converts_metadata_as_upsert_does(path):
    from llama_index.core.schema import TextNode

    from bitsieve.llama_index import BitsieveVectorStore

    timestamp = pd.Timestamp("2024-06-01T12:00+02:00").to_pydatetime()
    metadata = {"published": timestamp, "price": np.float32(19.99)}
    store = BitsieveVectorStore(path)
    store.add([TextNode(text="text", embedding=[1.0, 2.0], metadata=metadata)])
    assert store.client.count({"published": pd.Timestamp("2024-06-01T10:00Z"), "price": 19.99}) == 1
    store.close()
