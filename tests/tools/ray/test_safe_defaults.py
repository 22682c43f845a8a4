"""Node names, replaced directories, permissions and retained results, with mocked actors."""

import contextlib
import datetime
import os
import pickle
from types import MappingProxyType

import numpy as np
import pytest
from mock_cluster import create_node

import bitsieve
from bitsieve.ray import ShardedDatabase, _placement

VECTORS = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "db"


@pytest.fixture
def db(mock_cluster, path):
    with ShardedDatabase.open(path, dim=4, shards=2, model="first", threads=1) as db:
        db.upsert(range(20), VECTORS, ["text"] * 20)
        yield db


def count_retained_results(db):
    return sum(shard["actors"][0]["kept_results"] for shard in db.stats()["shards"])


def migrate_shard(directory):
    with bitsieve.open(directory) as shard:
        migration = shard.migrate(4, "second")
        records = list(shard.scan())
        vectors = [record.vector for record in records]
        shard.upsert([record.id for record in records], vectors, next_vectors=vectors)
        migration.commit()


def test_open_rejects_two_nodes_with_one_name(mock_cluster, path):
    mock_cluster.nodes = [create_node(name, "bitsieve:rack") for name in "ab"]
    with pytest.raises(bitsieve.InvalidArgument, match=r"host-a and host-b share .*bitsieve:rack"):
        ShardedDatabase.open(path, dim=4, shards=2)
    assert not path.exists()
    mock_cluster.nodes[0]["Alive"] = False
    assert _placement.assign_nodes(2) == ["bitsieve:rack"] * 2


def test_node_with_several_names_uses_one_that_is_unique(mock_cluster):
    mock_cluster.nodes = [create_node(name, "bitsieve:all", f"bitsieve:{name}") for name in "xy"]
    assert _placement.assign_nodes(2) == ["bitsieve:x", "bitsieve:y"]


def test_open_rejects_nodes_with_one_address_and_separate_disks(mock_cluster, path, monkeypatch):
    mock_cluster.nodes = [create_node(name, address="host") for name in "ab"]
    ShardedDatabase.open(path, dim=4, shards=1).close()
    listings = iter([_placement._list_directory(path), None])
    monkeypatch.setattr(_placement, "_list_directory", lambda _: next(listings))
    with pytest.raises(bitsieve.InvalidArgument, match="several nodes have the resource node:host"):
        ShardedDatabase.open(path, dim=4, shards=1)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("replaced_name", ["", "shard-0000"])
def test_actors_do_not_use_a_replaced_directory(mock_cluster, path, restart, replaced_name):
    db = ShardedDatabase.open(path, dim=4, shards=1, replicas=1)
    db.upsert(range(10), VECTORS[:10])
    db.backup(backup_path := path.with_name("backup"))
    db.upsert(range(10, 20), VECTORS[10:])
    actors = mock_cluster.list_actors(path)
    if restart:
        for actor in actors:
            actor.restart()
    (path / replaced_name).rename(path.with_name("previous"))
    (backup_path / replaced_name).rename(path / replaced_name)
    for call in (db.count, db.count, lambda: db.upsert([99], VECTORS[:1]), db.checkpoint):
        with pytest.raises(bitsieve.StaleHandle):
            call()
    with contextlib.suppress(bitsieve.Error):
        db.close()
    with ShardedDatabase.open(path) as restored:
        assert restored.verify()["rows"] == 10


def test_shard_with_another_model_is_rejected(db, mock_cluster, path):
    actor = mock_cluster.list_actors(path)[1]
    actor.restart()
    migrate_shard(actor.directory)
    with pytest.raises(bitsieve.StaleHandle, match=r"shard 1 .* migrated"):
        db.search(VECTORS[0])
    db.close()
    with pytest.raises(bitsieve.InvalidArgument, match=r"shard 1 .* has model second"):
        ShardedDatabase.open(path)


@pytest.mark.parametrize("operation", ["backup", "reshard"])
@pytest.mark.parametrize("pattern", ["db", "db/shard-0001", "db/shard-0000/manifest"])
def test_copy_is_as_private_as_its_source(db, tmp_path, operation, pattern):
    private_path, target_path = tmp_path / pattern, tmp_path / "copy"
    private_path.chmod(private_path.stat().st_mode & 0o700)
    previous_umask = os.umask(0o022)
    try:
        db.backup(target_path) if operation == "backup" else db.reshard(target_path, 2)
    finally:
        os.umask(previous_umask)
    for copied_path in (target_path, target_path / "shards.json"):
        assert copied_path.stat().st_mode & 0o077 == 0


def test_metadata_and_filters_are_converted_as_by_an_unsharded_database(db, tmp_path):
    zone = datetime.timezone(datetime.timedelta(hours=5))
    values = [
        np.float32(19.99),
        datetime.datetime(2026, 1, 2, 3, tzinfo=zone),
        np.datetime64("2026-01-02T03:04:05.000000006"),
        datetime.date(2026, 1, 2),
        2**62 + 1,
    ]
    metadata = [MappingProxyType({"value": value}) for value in values]

    def write_and_count(database):
        database.upsert(range(5), VECTORS[:5], metadata=metadata)
        return database.get(range(5)), [database.count({"value": value}) for value in values]

    with bitsieve.open(tmp_path / "unsharded", dim=4) as unsharded:
        records, row_counts = write_and_count(db)
        assert records == write_and_count(unsharded)[0]
    assert row_counts == [1] * 5


def test_shards_release_results_that_are_fetched_or_failed(db, mock_cluster):
    hits = db.search(VECTORS[0])
    assert count_retained_results(db) == 2
    assert hits.documents == ["text"] * 10
    assert count_retained_results(db) == 0

    with pickle.loads(pickle.dumps(db)) as other_client:
        hits = other_client.search(VECTORS[0])
    assert count_retained_results(db) == 0

    mock_cluster.intercept(lambda r: r.method == "run_search", lambda _: KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        db.search(VECTORS[0])
    assert count_retained_results(db) == 0


def test_retained_results_do_not_hold_files_open(db):
    results, descriptor_counts = [], []
    for version in range(40):
        db.upsert(range(20), VECTORS, [str(version)] * 20)
        results.append(db.search(VECTORS[0]))
        db.checkpoint()
        descriptor_counts.append(len(os.listdir("/proc/self/fd")))
    assert max(descriptor_counts[30:]) <= max(descriptor_counts[:20]) + 10
    assert [hits.documents[0] for hits in results] == list(map(str, range(40)))
