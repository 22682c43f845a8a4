"""Resharding under concurrent writes and failures, with mocked actors."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import bitsieve
from bitsieve.ray import Resharded, ShardedDatabase

ROW_COUNT = 60
VECTORS = np.random.default_rng(0).normal(size=(ROW_COUNT, 4)).astype(np.float32)
INITIAL_DOCUMENTS = dict.fromkeys(range(ROW_COUNT), "initial")


@pytest.fixture
def source_path(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def target_path(tmp_path):
    return tmp_path / "target"


@pytest.fixture
def db(mock_cluster, source_path):
    with ShardedDatabase.open(source_path, dim=4, shards=2, threads=1) as db:
        metadata = [{"n": id_} for id_ in range(ROW_COUNT)]
        db.upsert(range(ROW_COUNT), VECTORS, ["initial"] * ROW_COUNT, metadata)
        yield db


def read_documents(path):
    """Returns the document for each id, read from the shard directories."""
    documents = {}
    for directory in path.glob("shard-*"):
        with bitsieve.open(directory, readonly=True) as shard:
            documents |= {record.id: record.document for record in shard.scan()}
    return documents


def modify_rows(db):
    """Writes in every way, and returns the documents that `db` must then contain."""
    db.upsert([1, 2, 100], VECTORS[:3], ["upserted"] * 3)
    db.delete(range(3, 10))
    db.delete(where={"n": {"$gte": 50}})
    [inserted_id] = db.insert_rows(VECTORS[:1], ["inserted"])
    unchanged = dict.fromkeys([0, *range(10, 50)], "initial")
    return unchanged | dict.fromkeys([1, 2, 100], "upserted") | {inserted_id: "inserted"}


def is_final_pass(request):
    return request.method == "copy_rows" and (request.actor.directory / "resharded.json").exists()


def is_disabling_writes(request):
    return request.method == "check_disable_writes"


@pytest.mark.parametrize(
    "is_trigger",
    [
        lambda r: r.is_commit("start_copy"),
        lambda r: r.is_commit("upsert"),  # The first copied batch.
        lambda r: r.method == "checkpoint",
        is_disabling_writes,
        lambda r: r.is_commit("disable_writes"),
    ],
)
@pytest.mark.parametrize("restart", [False, True])
def test_target_has_writes_from_each_phase(db, mock_cluster, target_path, is_trigger, restart):
    expected, other_client = {}, pickle.loads(pickle.dumps(db))
    mock_cluster.run_before(is_trigger, lambda _: expected.update(modify_rows(other_client)))
    if restart:  # The tracked changes are lost just before the final pass.
        mock_cluster.run_before(
            is_final_pass,
            lambda r: r.actor.restart(),
        )
    db.reshard(target_path, 3)
    assert read_documents(target_path) == expected
    with ShardedDatabase.open(target_path) as target:
        assert target.get(range(110)) == db.get(range(110))


def test_each_write_of_concurrent_threads_is_copied_or_rejected(db, target_path):
    expected, started = dict(INITIAL_DOCUMENTS), threading.Barrier(4)

    def write_until_rejected(first_id):
        client = pickle.loads(pickle.dumps(db))
        for step in count():
            id_ = first_id + step % 7
            try:
                if step % 5 == 4:
                    client.delete([id_])
                    expected.pop(id_, None)
                else:
                    client.upsert([id_], VECTORS[:1], [str(step)])
                    expected[id_] = str(step)
            except Resharded:
                return
            if step == 0:
                started.wait(60)

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write_until_rejected, first_id) for first_id in (0, 20, 1000)]
        try:
            started.wait(60)
            db.reshard(target_path, 3)
        except BaseException:
            db.close()  # Terminates the writers.
            raise
        for writer in writers:
            writer.result()
    assert read_documents(target_path) == expected


def test_write_prepared_before_reshard_is_rejected_after_it(db, mock_cluster, target_path):
    mock_cluster.run_before(lambda r: r.is_commit("delete"), lambda _: db.reshard(target_path, 1))
    with pytest.raises(Resharded):
        db.delete([1])
    assert 1 in db


def test_source_rejects_writes_until_resume_writes(db, mock_cluster, source_path, target_path):
    def check_writes_are_rejected(client):
        for write in (
            lambda: client.upsert([1], VECTORS[:1]),
            lambda: client.insert_rows(VECTORS[:1]),
            lambda: client.delete([1]),
            lambda: client.delete(where={"n": 1}),
        ):
            with pytest.raises(Resharded, match=f"resharded to {target_path};"):
                write()
        assert client.verify()["rows"] == ROW_COUNT

    delayed = mock_cluster.delay(lambda r: r.is_commit("disable_writes"))
    db.reshard(target_path, 1)
    check_writes_are_rejected(db)
    for actor in mock_cluster.list_actors(source_path):
        actor.restart()
    check_writes_are_rejected(db)
    db.resume_writes()
    delayed[0].deliver()
    assert db.delete(range(10)) == 10
    db.upsert(range(10), VECTORS[:10])

    db.reshard(target_path := target_path.with_name("second"), 1)
    db.compact()
    db.close()
    with ShardedDatabase.open(source_path) as reopened:
        check_writes_are_rejected(reopened)


@pytest.mark.parametrize("error", [bitsieve.IoError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("method", ["copy_rows", "list_resharding_jobs"])
def test_failed_reshard_leaves_source_writable(db, mock_cluster, target_path, error, method):
    mock_cluster.intercept(lambda r: r.method == method, lambda _: error)
    with pytest.raises(type(error)):
        db.reshard(target_path, 1)
    with pytest.raises(bitsieve.InvalidArgument, match="did not finish"):
        ShardedDatabase.open(target_path)
    assert modify_rows(db) == read_documents(db._fleet.path)


def test_concurrent_resume_writes_cancels_reshard(db, mock_cluster, target_path):
    mock_cluster.run_before(
        is_final_pass,
        lambda _: db.resume_writes(),
    )
    with pytest.raises(bitsieve.Cancelled):
        db.reshard(target_path, 1)
    assert not (target_path / "shards.json").exists()


def test_late_copy_request_does_not_restore_old_versions(db, mock_cluster, target_path):
    expected = {}
    delayed = mock_cluster.delay(lambda r: r.method == "copy_rows")
    mock_cluster.run_before(is_disabling_writes, lambda _: expected.update(modify_rows(db)))
    mock_cluster.run_before(
        lambda r: r.method == "list_resharding_jobs", lambda _: delayed[0].deliver()
    )
    db.reshard(target_path, 2)
    assert read_documents(target_path) == expected


def test_readonly_handle_reshards_only_without_another_writer(db, source_path, target_path):
    with ShardedDatabase.open(source_path, readonly=True) as reader:
        with pytest.raises(bitsieve.Locked):
            reader.reshard(target_path, 1)
        db.close()
        reader.reshard(target_path, 1)
    assert read_documents(target_path) == INITIAL_DOCUMENTS


def test_deleted_ids_are_not_reallocated_after_reshard_and_backup(db, target_path, tmp_path):
    db.delete(range(50, ROW_COUNT))
    db.reshard(target_path, 1)
    with ShardedDatabase.open(target_path) as target:
        assert target.stats()["next_id"] == ROW_COUNT
        target.backup(tmp_path / "backup")
    with ShardedDatabase.open(tmp_path / "backup") as backup:
        assert backup.insert_rows(VECTORS[:1]) == [ROW_COUNT]
