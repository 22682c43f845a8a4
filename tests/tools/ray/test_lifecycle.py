"""Opening, recall, bulk ingest, rebuilds, backups and resharding."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

import bitsieve
from bench.data.truth import exact_neighbours, recall
from bitsieve.ray import Resharded, ShardedDatabase, _placement

ROW_COUNT, DIM = 12_000, 48
IDS = [f"é{n}" for n in range(ROW_COUNT)]
_random = np.random.default_rng(0)
_points = (_random.normal(size=(ROW_COUNT + 300, 10)) @ _random.normal(size=(10, DIM))).astype("f4")
VECTORS, QUERIES = _points[:ROW_COUNT], _points[ROW_COUNT:]
RECORDS = [
    bitsieve.Record(IDS[n], VECTORS[n], f"text {n}", {"year": n % 30}) for n in range(ROW_COUNT)
]


def measure_recall(db, **options):
    actual_ids = [
        [int(id_[1:]) for id_ in hits.ids] for hits in db.search_batch(QUERIES, **options)
    ]
    return recall(actual_ids, exact_neighbours(VECTORS, QUERIES, "l2", 10))


@pytest.fixture(scope="module")
def parquet_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    table = pa.table(
        {
            "id": IDS,
            "embedding": list(VECTORS),
            "document": [record.document for record in RECORDS],
            "year": [record.metadata["year"] for record in RECORDS],
        }
    )
    for start in range(0, ROW_COUNT, 3000):
        pq.write_table(table.slice(start, 3000), directory / f"{start}.parquet")
    return directory


@pytest.fixture(scope="module")
def db(cluster, parquet_directory):
    with ShardedDatabase.open(cluster.DISK / "main.db", DIM, "l2", shards=2, model="m") as db:
        assert (
            db.upsert_dataset(ray.data.read_parquet(parquet_directory), batch_size=1000)
            == ROW_COUNT
        )
        db.checkpoint()
        yield db


def test_upsert_dataset_writes_every_row(db):
    assert len(db) == ROW_COUNT
    assert db.get(IDS) == RECORDS


def test_upsert_dataset_reports_the_id_of_an_invalid_row(db):
    table = pa.table({"id": IDS[:2], "vector": [VECTORS[0], VECTORS[1] * np.nan]})
    with pytest.raises(bitsieve.InvalidArgument, match=r"id 'é1'.* has NaN"):
        db.upsert_dataset(ray.data.from_arrow(table))
    assert db.get(IDS[:2]) == RECORDS[:2]


@pytest.mark.parametrize("target", [0.9, 0.98])
def test_merged_results_meet_the_recall_target(db, target):
    assert all(shard["calibration"]["rows"] for shard in db.stats()["shards"])
    assert measure_recall(db, recall=target) >= target


def test_open_rejects_a_second_writer(db, cluster):
    with pytest.raises(bitsieve.Locked, match="shard 0"):
        ShardedDatabase.open(cluster.DISK / "main.db")
    assert len(db) == ROW_COUNT


def test_backup_opens_after_its_shards_move_between_nodes(db, cluster):
    path = cluster.DISK / "backup.db"
    db.backup(path)
    with pytest.raises(bitsieve.InvalidArgument, match="already exists"):
        db.backup(path)
    directory_a, directory_b = (cluster.disk(name) / "backup.db" for name in "ab")
    (directory_a / "shard-0000").rename(directory_b / "shard-0000")
    (directory_b / "shard-0001").rename(directory_a / "shard-0001")
    with ShardedDatabase.open(path, readonly=True) as copy:
        assert copy.get(IDS[:500]) == RECORDS[:500]
        assert [shard["node"] for shard in copy.stats()["shards"]] == ["bitsieve:b", "bitsieve:a"]
        with pytest.raises(bitsieve.InvalidArgument, match="read-only"):
            copy.delete(IDS[:1])
        hits = copy.search(VECTORS[7], k=1)
    assert hits.documents == ["text 7"]
    copy.close()
    with pytest.raises(bitsieve.InvalidArgument, match="closed"):
        len(copy)


def test_rebuild_is_sequential_and_reshard_preserves_its_settings(db, cluster):
    with pytest.raises(bitsieve.InvalidArgument, match=r"shard 0 .*allow_loss"):
        db.rebuild(originals="none")
    observed_dims = []
    report = db.rebuild(
        index_dim=16,
        progress=lambda _: observed_dims.append(
            [shard["index_dim"] for shard in db.stats()["shards"]]
        ),
    )
    assert observed_dims == [[DIM, DIM], [16, DIM]]
    assert (report["rows"], report["index_dim"]) == (ROW_COUNT, 16)
    assert measure_recall(db) >= 0.98

    db.reshard(cluster.DISK / "three.db", shards=3)
    with pytest.raises(Resharded, match=r"resharded to .*three\.db"):
        db.delete(IDS[:1])
    db.resume_writes()
    with ShardedDatabase.open(cluster.DISK / "three.db") as resharded:
        assert resharded.get(IDS) == RECORDS
        stats = resharded.stats()
    assert (stats["rows"], len(stats["shards"])) == (ROW_COUNT, 3)
    assert [stats[name] for name in ("metric", "model", "index_dim", "reduce")] == [
        "l2",
        "m",
        16,
        "pca",
    ]


@pytest.fixture
def closed_db(cluster, request):
    """Yields the path of a closed database with two shards, and its directory on each node."""
    name = request.node.originalname
    directories = [cluster.disk(node) / name for node in "ab"]
    for shard, directory in enumerate(directories):
        directory.mkdir()
        bitsieve.open(directory / f"shard-000{shard}", dim=4).close()
        (directory / "shards.json").write_text('{"format": 1, "database": "x", "shards": 2}')
    yield cluster.DISK / name, *directories
    for directory in directories:
        shutil.rmtree(directory)


def test_open_rejects_conflicting_settings(closed_db):
    with pytest.raises(bitsieve.InvalidArgument, match="has 2 shards, but was opened with 3"):
        ShardedDatabase.open(closed_db[0], shards=3)
    with pytest.raises(bitsieve.InvalidArgument, match="has dim 4, but was opened with dim 5"):
        ShardedDatabase.open(closed_db[0], dim=5)


def test_open_with_dim_and_shards_does_not_recreate_a_missing_shard(closed_db):
    path, directory_a, directory_b = closed_db
    for shard, directory in ((1, directory_b / "shard-0001"), (0, directory_a / "shard-0000")):
        shutil.rmtree(directory)
        with pytest.raises(bitsieve.NotFound, match=f"shard {shard} is missing"):
            ShardedDatabase.open(path, dim=4, shards=2)
        assert not directory.exists()


def test_open_rejects_two_copies_of_a_shard(closed_db):
    path, directory_a, directory_b = closed_db
    shutil.copytree(directory_a / "shard-0000", directory_b / "shard-0000")
    with pytest.raises(bitsieve.Corruption, match="bitsieve:a and bitsieve:b each have"):
        ShardedDatabase.open(path)


@pytest.mark.parametrize(
    ("markers", "error", "message"),
    [
        ([None, None], bitsieve.InvalidArgument, "did not finish"),
        ([[], None], bitsieve.Corruption, "corrupt"),
        ([{"format": 1, "shards": 1}, None], bitsieve.Corruption, "more than 1"),
        ([{"format": 2}, None], bitsieve.UnsupportedVersion, "newer"),
        ([{"database": "x"}, {"database": "y"}], bitsieve.Corruption, "differs"),
    ],
)
def test_open_rejects_an_invalid_marker(closed_db, markers, error, message):
    for directory, marker in zip(closed_db[1:], markers, strict=True):
        (directory / "shards.json").unlink()
        if marker is not None:
            (directory / "shards.json").write_text(json.dumps(marker))
    with pytest.raises(error, match=message):
        ShardedDatabase.open(closed_db[0], dim=4, shards=2)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, bitsieve.NotFound),
        ({"dim": 4}, bitsieve.NotFound),
        ({"dim": 4, "shards": 0}, bitsieve.InvalidArgument),
        ({"dim": 4, "shards": 2, "replicas": -1}, bitsieve.InvalidArgument),
        ({"dim": 4, "shards": 2, "metric": "l3"}, bitsieve.InvalidArgument),
        ({"dim": 4, "shards": 2, "colour": 1}, TypeError),
    ],
)
def test_failed_open_creates_no_database(cluster, options, error):
    with pytest.raises(error):
        ShardedDatabase.open(cluster.DISK / "invalid.db", **options)
    assert not [file for node in "ab" for file in cluster.disk(node).glob("invalid.db/*")]


def test_unnamed_nodes_are_identified_by_address_and_may_share_a_disk(
    cluster, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(_placement, "_NODE_NAME_PREFIX", "no node has this")
        with ShardedDatabase.open(tmp_path, dim=2, metric="dot", shards=1) as db:
            db.upsert([1, 2], [[1, 0], [3, 0]])
            assert db.search([2, 0]).scores == [6, 2]
            assert db.stats()["shards"][0]["node"] == "node:127.0.0.1"
    listings = _placement.list_node_directories(tmp_path)
    assert (len(listings), _placement.locate_shards(tmp_path, listings)) == (2, ["bitsieve:a"])
