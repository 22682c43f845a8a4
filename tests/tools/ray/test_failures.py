"""Killed actors, missing directories and failed nodes, on a local Ray cluster."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
import ray

import bitsieve
from bitsieve.ray import ShardDown, ShardedDatabase

BATCH_SIZE, DIM = 200, 8


def generate_vectors(batch):
    return np.random.default_rng(batch).normal(size=(BATCH_SIZE, DIM)).astype(np.float32)


def get_batch_ids(batch):
    return range(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE)


def assert_contains_batches(db, batch_count):
    assert len(db) == db.verify()["rows"] == batch_count * BATCH_SIZE
    stored = [record.vector for record in db.get(range(batch_count * BATCH_SIZE))]
    assert np.array_equal(
        stored, np.vstack([generate_vectors(batch) for batch in range(batch_count)])
    )


def get_actor_pid(db, shard, replica=0):
    return db.stats()["shards"][shard]["actors"][replica]["pid"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def kill_during(step, pid):
    """Repeats `step` on a thread before, during and after killing `pid`. Returns the step count."""
    completed_steps, stop = [], []

    def repeat_step():
        for number in count():
            if stop:
                return
            step(number)
            completed_steps.append(number)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat_step)
        try:
            wait_until(lambda: len(completed_steps) >= 5 or future.done())
            os.kill(pid, signal.SIGSTOP)  # Ensures that a call is in flight at the kill.
            time.sleep(0.2)
            os.kill(pid, signal.SIGKILL)
            target_count = len(completed_steps) + 5
            wait_until(lambda: len(completed_steps) >= target_count or future.done())
        finally:
            stop.append(True)
        future.result()
    return len(completed_steps)


@pytest.fixture(scope="module")
def shared_db(cluster):
    with ShardedDatabase.open(cluster.DISK / "failures.db", DIM, "l2", shards=2) as db:
        yield db


@pytest.fixture
def db(shared_db):
    shared_db._fleet.wait_s = 60
    shared_db.upsert(get_batch_ids(0), generate_vectors(0), list(map(str, get_batch_ids(0))))
    return shared_db


def test_actor_kill_during_upserts_neither_loses_nor_duplicates_rows(db, cluster):
    pid = get_actor_pid(db, 1)
    batch_count = kill_during(
        lambda batch: db.upsert(get_batch_ids(batch), generate_vectors(batch)), pid
    )
    assert_contains_batches(db, batch_count)
    assert get_actor_pid(db, 1) != pid
    assert os.path.samefile(f"/proc/{get_actor_pid(db, 1)}/cwd", cluster.disk("b"))


def test_upsert_dataset_applies_backpressure_and_survives_actor_kill(db, tmp_path):
    first_batch, batch_count, pid = len(db) // BATCH_SIZE, 12, get_actor_pid(db, 0)

    def generate_batch(block):
        batch = first_batch + int(block["id"][0])
        (tmp_path / str(batch)).touch()
        vectors = np.random.default_rng(batch).normal(size=(BATCH_SIZE, DIM)).astype(np.float32)
        return {"id": np.arange(batch * BATCH_SIZE, (batch + 1) * BATCH_SIZE), "vector": vectors}

    dataset = ray.data.range(batch_count, override_num_blocks=batch_count).map_batches(
        generate_batch
    )
    with ThreadPoolExecutor(1) as pool:
        os.kill(pid, signal.SIGSTOP)
        try:
            future = pool.submit(db.upsert_dataset, dataset, writers=2)
            wait_until(lambda: any(tmp_path.iterdir()) or future.done())
            time.sleep(2)
            generated_count = len(list(tmp_path.iterdir()))
        finally:
            os.kill(pid, signal.SIGKILL)
        assert future.result() == batch_count * BATCH_SIZE
    assert generated_count <= 4
    assert_contains_batches(db, first_batch + batch_count)


def test_actor_kill_during_search_returns_no_partial_result(db):
    rows = np.array([record.vector for record in db.get(range(len(db)))], np.float64)
    queries = generate_vectors(10**6)[:20]
    ground_truth = np.linalg.norm(rows - queries[:, None], axis=2).argsort(axis=1)[:, :10].tolist()
    earlier_hits = db.search(queries[0])

    def search(_):
        assert [hits.ids for hits in db.search_batch(queries, exact=True)] == ground_truth

    kill_during(search, get_actor_pid(db, 0))
    with pytest.raises(ShardDown, match=r"shard 0 .* no longer holds this result"):
        list(earlier_hits)


def test_failed_node_is_named_and_missing_directory_is_not_recreated(db, cluster):
    row_count, directory = len(db), cluster.disk("b") / "failures.db" / "shard-0001"
    cluster.stop("b")
    try:
        db._fleet.wait_s = 0
        with pytest.raises(ShardDown, match=r"^shard 1 of .*failures.db on bitsieve:b is down$"):
            db.search(generate_vectors(0)[0])
        with pytest.raises(bitsieve.NotFound, match="shard 1 is missing"):
            ShardedDatabase.open(cluster.DISK / "failures.db", DIM, shards=2)
        moved_directory = directory.rename(cluster.disk("b") / "moved")
    finally:
        cluster.start("b")

    db._fleet.wait_s = 60
    with pytest.raises(bitsieve.NotFound, match=r"shard 1 .* on bitsieve:b"):
        db.upsert(get_batch_ids(0), generate_vectors(0))
    assert not directory.exists()
    moved_directory.rename(directory)
    assert len(db) == row_count


def test_replicas_balance_queries_see_each_write_and_fail_over(cluster):
    path = cluster.DISK / "replicas.db"
    with ShardedDatabase.open(path, DIM, shards=1, replicas=1, wait_s=0) as db:
        for id_, vector in enumerate(generate_vectors(0)[:10]):
            db.upsert([id_], vector, [str(id_)])
            for _ in range(2):
                assert db.search(vector, k=1).documents == [str(id_)]
        actors = db.stats()["shards"][0]["actors"]
        assert [actor["queries"]["count"] for actor in actors] == [10, 10]
        os.kill(actors[0]["pid"], signal.SIGKILL)
        assert [len(db), len(db)] == [10, 10]
