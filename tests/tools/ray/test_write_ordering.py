"""Delayed, duplicated and concurrent writes, with mocked actors."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mock_cluster import create_unavailable_error

import bitsieve
from bitsieve.ray import ShardDown, ShardedDatabase, _recent_writes

VECTORS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
OLD_WRITES = {
    "upsert": lambda db: db.upsert([1], VECTORS[:1], ["old"]),
    "delete": lambda db: db.delete([1]),
    "delete_where": lambda db: db.delete(where={"tag": "x"}),
}


@pytest.fixture
def db(mock_cluster, tmp_path):
    with ShardedDatabase.open(tmp_path / "db", dim=4, shards=1, threads=1) as db:
        yield db


@pytest.fixture
def three_shards(mock_cluster, tmp_path):
    with ShardedDatabase.open(tmp_path / "three", dim=4, shards=3, threads=1) as db:
        yield db


def create_client(db):
    return pickle.loads(pickle.dumps(db))


def write_new_version(db):
    db.upsert([1], VECTORS[:1], ["new"], [{"tag": "x"}])


def get_documents(db, ids):
    return [record and record.document for record in db.get(ids)]


@pytest.mark.parametrize("operation", OLD_WRITES)
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("phase", ["prepare", "commit"])
def test_late_duplicate_does_not_undo_newer_write(db, mock_cluster, operation, restart, phase):
    other_client = create_client(db)
    delayed = mock_cluster.delay(
        lambda r: r.is_commit(operation) if phase == "commit" else r.method == f"check_{operation}"
    )
    OLD_WRITES[operation](db)
    write_new_version(other_client)
    if restart:
        delayed[0].actor.restart()
    for _ in range(2):  # Before and after the first client's release reaches the shard.
        delayed[0].deliver()
        assert get_documents(db, [1]) == ["new"]


@pytest.mark.parametrize("operation", OLD_WRITES)
@pytest.mark.parametrize("error", [create_unavailable_error(), KeyboardInterrupt()])
def test_abandoned_write_does_not_undo_newer_write(db, mock_cluster, operation, error):
    other_client, delayed = create_client(db), []
    db._fleet.wait_s = 0
    mock_cluster.intercept(lambda r: r.is_commit(operation), lambda r: delayed.append(r) or error)
    with pytest.raises((ShardDown, KeyboardInterrupt)):
        OLD_WRITES[operation](db)
    write_new_version(other_client)
    for _ in range(2):
        delayed[0].deliver()
    assert get_documents(other_client, [1]) == ["new"]


def test_retry_after_lost_reply_returns_first_result(db, mock_cluster):
    db.upsert([1, 2], VECTORS[:2])

    def lose_reply(request):
        request.deliver()
        write_new_version(create_client(db))
        return create_unavailable_error()

    mock_cluster.intercept(lambda r: r.is_commit("delete"), lose_reply)
    assert db.delete([1, 2]) == 2
    assert get_documents(db, [1]) == ["new"]


def test_superseded_write_is_committed_if_its_client_still_waits(db, mock_cluster):
    mock_cluster.run_before(lambda r: r.is_commit("upsert"), lambda _: write_new_version(db))
    db.upsert([1, 2], VECTORS[:2], ["one", "two"])
    assert get_documents(db, [1, 2]) == ["one", "two"]


def test_write_waits_only_for_conflicting_executing_write(db, monkeypatch):
    started, resumed, upsert = threading.Event(), threading.Event(), bitsieve.Database.upsert

    def upsert_slowly(self, ids, vectors, documents, metadata):
        if documents == ["old"]:
            started.set()
            assert resumed.wait(60)
        upsert(self, ids, vectors, documents, metadata)

    monkeypatch.setattr(bitsieve.Database, "upsert", upsert_slowly)
    with ThreadPoolExecutor(2) as pool:
        try:
            old_write = pool.submit(OLD_WRITES["upsert"], db)
            assert started.wait(60)
            new_write = pool.submit(write_new_version, db)
            db.upsert([2], VECTORS[:1], ["unrelated"])
            with pytest.raises(TimeoutError):
                new_write.result(timeout=0.2)
        finally:
            resumed.set()
        old_write.result()
        new_write.result()
    assert get_documents(db, [1, 2]) == ["new", "unrelated"]


def test_write_is_prepared_again_after_restart(db, mock_cluster):
    mock_cluster.run_before(lambda r: r.is_commit("upsert"), lambda r: r.actor.restart())
    write_new_version(db)
    assert get_documents(db, [1]) == ["new"]


def crash_during_commit(mock_cluster, operation, is_executed, write_after_restart):
    def crash(request):
        if is_executed:
            request.deliver()
        request.actor.restart()
        write_after_restart()
        return create_unavailable_error()

    mock_cluster.intercept(lambda r: r.is_commit(operation), crash)


@pytest.mark.parametrize("is_executed", [False, True])
@pytest.mark.parametrize(
    ("operation", "write", "expected_document"),
    [
        ("upsert", lambda db: db.upsert([1, 2], VECTORS[:2], ["old", "old"]), "old"),
        ("delete", lambda db: db.delete([1, 2]), None),
    ],
)
def test_write_repeated_after_restart_does_not_undo_newer_write(
    db, mock_cluster, is_executed, operation, write, expected_document
):
    db.upsert([1, 2], VECTORS[:2], ["initial"] * 2, [{"tag": "x"}] * 2)
    crash_during_commit(mock_cluster, operation, is_executed, lambda: write_new_version(db))
    write(db)
    assert get_documents(db, [1, 2]) == ["new", expected_document]


def test_delete_where_repeated_after_restart_does_not_delete_newer_row(db, mock_cluster):
    db.upsert([2], VECTORS[:1], ["initial"], [{"tag": "x"}])
    crash_during_commit(mock_cluster, "delete_where", True, lambda: write_new_version(db))
    db.delete(where={"tag": "x"})
    assert get_documents(db, [1, 2]) == ["new", None]

    db.upsert([2], VECTORS[:1], ["initial"], [{"tag": "x"}])
    crash_during_commit(mock_cluster, "delete_where", False, lambda: write_new_version(db))
    with pytest.raises(bitsieve.IoError, match="may or may not have been applied"):
        db.delete(where={"tag": "x"})
    crash_during_commit(mock_cluster, "delete_where", False, lambda: None)
    with pytest.raises(bitsieve.InvalidArgument):
        db.delete(where={})
    assert get_documents(db, [1, 2]) == ["new", "initial"]

    crash_during_commit(mock_cluster, "delete_where", False, lambda: None)
    assert db.delete(where={"tag": "x"}) == 2


def test_upsert_repeated_after_restart_does_not_restore_deleted_row(db, mock_cluster):
    crash_during_commit(mock_cluster, "upsert", True, lambda: db.delete([1]))
    write_new_version(db)
    assert len(db) == 0
    crash_during_commit(mock_cluster, "upsert", True, lambda: db.delete(where={"tag": "x"}))
    with pytest.raises(bitsieve.IoError, match="may or may not have been applied"):
        write_new_version(db)
    assert len(db) == 0


@pytest.mark.parametrize("limit", ["MAX_TRACKED_IDS", "TRACKING_DURATION_S"])
def test_write_is_not_repeated_once_tracking_stops(db, mock_cluster, monkeypatch, limit):
    monkeypatch.setattr(_recent_writes, limit, 0)
    crash_during_commit(mock_cluster, "upsert", True, lambda: write_new_version(db))
    with pytest.raises(bitsieve.IoError, match="may or may not have been applied"):
        OLD_WRITES["upsert"](db)
    assert get_documents(db, [1]) == ["new"]


def test_write_that_always_crashes_the_actor_raises(db, mock_cluster):
    for _ in range(4):
        mock_cluster.run_before(lambda r: r.is_commit("upsert"), lambda r: r.actor.restart())
    with pytest.raises(ShardDown, match="restarted repeatedly"):
        write_new_version(db)


def test_late_rebuild_does_not_undo_newer_rebuild(db, mock_cluster):
    db.upsert(range(40), VECTORS)
    delayed = mock_cluster.delay(lambda r: r.is_commit("maintenance"))
    db.rebuild(rescore="int4")
    db.rebuild(rescore="int8")
    delayed[0].deliver()
    assert db.stats()["rescore"] == "int8"


def test_concurrent_first_writes_agree_on_the_id_kind(three_shards, mock_cluster):
    def write_string_ids(_):
        for id_ in "abcdef":
            with pytest.raises(bitsieve.InvalidArgument, match="has integer ids, not string"):
                create_client(three_shards).upsert([id_], VECTORS[:1])

    mock_cluster.run_before(lambda r: r.is_commit("upsert"), write_string_ids)
    three_shards.upsert([1], VECTORS[:1])
    assert len(three_shards) == 1


def test_insert_rows_allocates_the_ids_of_an_unsharded_database(three_shards, tmp_path):
    def insert(db):
        first_ids = db.insert_rows(VECTORS[:10])
        db.upsert([100], VECTORS[:1])
        db.delete([100])
        ids = db.insert_rows(VECTORS[10:], list(map(str, range(30))), [{"a": 1}] * 30)
        return first_ids, ids, db.get(ids), db.insert_rows(VECTORS[:0]), len(db)

    with bitsieve.open(tmp_path / "unsharded", dim=4) as unsharded:
        assert insert(three_shards) == insert(unsharded)


def test_insert_rows_does_not_overwrite_concurrent_upsert(three_shards, mock_cluster):
    db, documents = three_shards, [f"inserted {row}" for row in range(10)]
    mock_cluster.run_before(
        lambda r: r.is_commit("insert"),
        lambda _: db.upsert([0, 3, 4, 11], VECTORS[:4], ["upserted"] * 4),
    )
    ids = db.insert_rows(VECTORS[:10], documents)
    assert get_documents(db, [0, 3, 4, 11]) == ["upserted"] * 4
    assert get_documents(db, ids) == documents
    assert np.array_equal([record.vector for record in db.get(ids)], VECTORS[:10])
    assert len(db) == 14


def test_concurrent_insert_rows_calls_get_distinct_ids(three_shards):
    def insert(document):
        return create_client(three_shards).insert_rows(VECTORS[:5], [document] * 5)

    with ThreadPoolExecutor(4) as pool:
        id_lists = list(pool.map(insert, "abcdefgh"))
    for document, ids in zip("abcdefgh", id_lists, strict=True):
        assert get_documents(three_shards, ids) == [document] * 5
    assert len(three_shards) == 40


def test_insert_rows_is_not_duplicated_by_a_restart(db, mock_cluster):
    crash_during_commit(mock_cluster, "insert", False, lambda: None)
    assert db.insert_rows(VECTORS[:3]) == [0, 1, 2]
    crash_during_commit(mock_cluster, "insert", True, lambda: None)
    with pytest.raises(bitsieve.IoError, match="ids from 3 to 5 may have been inserted"):
        db.insert_rows(VECTORS[:3])
    assert len(db) == 6


def test_insert_rows_allocates_uuids_for_string_ids(three_shards):
    three_shards.upsert(["a"], VECTORS[:1])
    ids = three_shards.insert_rows(VECTORS[:3], ["x", "y", "z"])
    assert all(isinstance(id_, str) for id_ in ids)
    assert get_documents(three_shards, ids) == ["x", "y", "z"]


def test_insert_rows_rejects_invalid_row_and_exhausted_ids(three_shards):
    vectors = VECTORS.copy()
    vectors[17] = np.nan
    with pytest.raises(bitsieve.InvalidArgument, match=r"^row 17: "):
        three_shards.insert_rows(vectors)
    assert three_shards.insert_rows(VECTORS[:1]) == [three_shards.stats()["next_id"] - 1]
    three_shards.upsert([2**63 - 1], VECTORS[:1])
    with pytest.raises(bitsieve.InvalidArgument, match="largest id"):
        three_shards.insert_rows(VECTORS[:1])
    assert len(three_shards) == 2
