"""Three shards return the same results as one unsharded database with the same rows."""

import pickle

import numpy as np
import pytest
import ray

import bitsieve
from bitsieve.ray import ShardedDatabase
from bitsieve.ray._routing import compute_shard_index

ROW_COUNT, DIM = 600, 12
VECTORS = np.random.default_rng(0).normal(size=(ROW_COUNT, DIM)).astype(np.float32)
QUERIES = np.random.default_rng(1).normal(size=(20, DIM))
GROUPS = [1, 1.0, True, "1", "true", None, [1], [1.0], {"a": 1}, 2.5]
FILTER = {"n": {"$gte": 100}, "$not": {"group": "1"}}


@pytest.fixture(scope="module")
def empty_databases(cluster, tmp_path_factory):
    with (
        ShardedDatabase.open(cluster.DISK / "calls.db", dim=DIM, shards=3) as sharded,
        bitsieve.open(tmp_path_factory.mktemp("unsharded") / "unsharded.db", dim=DIM) as unsharded,
    ):
        assert (len(sharded), len(sharded.search(QUERIES[0]))) == (0, 0)
        # Two shards are still empty, and would each accept a string id.
        sharded.upsert([0], VECTORS[:1])
        for name in "abcdef":
            with pytest.raises(bitsieve.InvalidArgument, match="has integer ids, not string"):
                sharded.upsert([name], VECTORS[:1])
        yield sharded, unsharded


@pytest.fixture
def databases(empty_databases):
    documents = [f"text {n}" if n % 7 else None for n in range(ROW_COUNT)]
    metadata = [{"n": n, "group": GROUPS[n % 10]} if n % 50 else None for n in range(ROW_COUNT)]
    for db in empty_databases:
        db.upsert(np.arange(ROW_COUNT), VECTORS, documents, metadata)
    return empty_databases


def test_shard_index_matches_blake2b():
    # From coreutils: printf '\1\0\0\0\0\0\0\0' | b2sum -l 64, read as little-endian.
    assert compute_shard_index(1, 1000) == compute_shard_index(np.int32(1), 1000) == 411
    assert compute_shard_index("é", 1000) == 963
    assert np.bincount([compute_shard_index(8 * n, 8) for n in range(8000)]).min() > 900


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 1},
        {"k": 2 * ROW_COUNT},
        {"where": FILTER},
        {"where": {"n": {"$in": np.array([3, 4])}}},
        {"where": {"n": -1}},
        {"group_by": "group", "k": 5},
        {"group_by": "group", "k": 100},
    ],
)
def test_search_matches_unsharded_database(databases, options):
    sharded, unsharded = databases
    expected = [list(hits) for hits in unsharded.search_batch(QUERIES, exact=True, **options)]
    assert [list(hits) for hits in sharded.search_batch(QUERIES, exact=True, **options)] == expected
    assert list(sharded.search(QUERIES[3], exact=True, **options)) == expected[3]
    group_keys = [db.search(QUERIES[3], exact=True, **options).group_keys for db in databases]
    assert group_keys[0] == group_keys[1]


@pytest.mark.parametrize("options", [{}, {"limit": 4}, {"where": FILTER}])
def test_search_range_matches_unsharded_database(databases, options):
    sharded, unsharded = (
        list(db.search_range(QUERIES[0], 0.4, exact=True, **options)) for db in databases
    )
    assert sharded == unsharded
    assert len(unsharded) >= 4


def test_writes_and_reads_match_unsharded_database(databases):
    def run_operations(db):
        db.upsert([5, 6, 5], VECTORS[:3], ["first", "other", "last"])
        db.upsert([], [])
        return [
            db.delete([7, 8, 9, 7, -1]),
            db.delete(where={"n": {"$lt": 30}}),
            db.delete([]),
            db.get([599, 5, 7, 6, 5, 2**63 - 1]),
            (len(db), db.count(FILTER), 5 in db, 7 in db, "5" in db, 1.5 in db),
            db.search_batch([]),
            db.stats()["next_id"],
            db.verify()["rows"],
        ]

    sharded, unsharded = databases
    assert run_operations(sharded) == run_operations(unsharded)


def create_invalid_vectors(row, value):
    vectors = VECTORS[:40].copy()
    vectors[row] = value
    return vectors


@pytest.mark.parametrize(
    "call",
    [
        lambda db: db.upsert(range(40), create_invalid_vectors(39, np.nan)),
        lambda db: db.upsert(range(40), create_invalid_vectors([17, 18, 19, 20], 0)),
        lambda db: db.upsert([*range(39), "x"], VECTORS[:40]),
        lambda db: db.upsert([*range(39), 2**63], VECTORS[:40]),
        lambda db: db.upsert(range(40), VECTORS[:40], ["a"] * 39 + [3]),
        lambda db: db.upsert(range(40), VECTORS[:40], metadata=[{}] * 39 + [{"a": np.nan}]),
        lambda db: db.upsert(range(40), VECTORS[:39]),
        lambda db: db.upsert(range(40), VECTORS[:40, :5]),
        lambda db: db.delete([*range(39), "x"]),
        lambda db: db.delete([*range(39), 0.5]),
        lambda db: db.delete(where={}),
        lambda db: db.get([*range(39), None]),
        lambda db: db.search(QUERIES[0], k=0),
        lambda db: db.search(QUERIES[0], where={"n": {"$gtt": 1}}),
        lambda db: db.search_batch(create_invalid_vectors(11, np.inf)),
    ],
)
def test_invalid_input_raises_the_same_error_and_modifies_no_shard(databases, call):
    errors = []
    for db in databases:
        with pytest.raises(bitsieve.InvalidArgument) as error:
            call(db)
        errors.append((str(error.value), error.value.row, error.value.reason))
    assert errors[0] == errors[1]
    assert databases[0].get(range(40)) == databases[1].get(range(40))


def test_search_fetches_documents_lazily_and_only_for_final_hits(databases, monkeypatch):
    sharded, _ = databases
    received, get = [], ray.get
    monkeypatch.setattr(ray, "get", lambda reply: received.append(get(reply)) or received[-1])
    hits = sharded.search(QUERIES[0], where={"n": {"$in": list(range(1, ROW_COUNT, 7))}})
    assert b"text" not in b"".join(received)
    assert hits.documents == [f"text {n}" for n in hits.ids]
    assert b"".join(received).count(b"text") == len(hits) == 10


def test_documents_are_those_of_the_version_that_matched(databases):
    sharded, _ = databases
    hits = sharded.search(VECTORS[1], k=1)
    sharded.upsert([1], VECTORS[2], ["changed"])
    assert pickle.loads(pickle.dumps(hits)).documents == ["text 1"]


def test_shards_release_dropped_results(databases):
    def count_retained_results():
        return sum(shard["actors"][0]["kept_results"] for shard in databases[0].stats()["shards"])

    initial_count = count_retained_results()
    results = [databases[0].search(query) for query in QUERIES]
    assert count_retained_results() == initial_count + 3 * len(results)
    del results
    assert count_retained_results() == initial_count


def test_stats_are_totals(databases):
    sharded, unsharded = databases
    stats = sharded.stats()
    assert stats.keys() == {*unsharded.stats(), "shards"}
    assert (stats["rows"], stats["dim"], stats["id_kind"]) == (ROW_COUNT, DIM, "integer")
    assert [shard["node"] for shard in stats["shards"]] == ["bitsieve:" + name for name in "aba"]
    matching_count = sharded.search(QUERIES[0], where=FILTER).stats["filter"]["rows"]
    assert matching_count == unsharded.count(FILTER)


def test_pickled_copy_uses_the_same_shards_and_cannot_close_them(databases):
    @ray.remote
    def search_in_task(db, query):
        with db:
            return db.search(query, exact=True)

    sharded, unsharded = databases
    assert list(ray.get(search_in_task.remote(sharded, QUERIES[0]))) == list(
        unsharded.search(QUERIES[0], exact=True)
    )
    assert len(sharded) == ROW_COUNT
