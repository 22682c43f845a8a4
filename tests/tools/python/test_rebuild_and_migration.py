"""The Python binding of rebuilds, migrations, evaluation and sizing."""

import pickle

import numpy as np
import pytest

import bitsieve

ROW_COUNT = 600


@pytest.fixture
def rows():
    """Vectors of 32 dimensions, with nearly all their variance in an 8-dimensional subspace."""
    generator = np.random.default_rng(0)
    low_rank_rows = generator.normal(size=(ROW_COUNT, 8)) @ generator.normal(size=(8, 32))
    return np.float32(low_rank_rows + generator.normal(size=low_rank_rows.shape) * 0.01)


@pytest.fixture
def db(path, rows):
    with bitsieve.open(path, dim=32, metric="l2", model="old") as db:
        ids = range(ROW_COUNT)
        db.upsert(ids, rows, map(str, ids), [{"n": n} for n in ids])
        yield db


def find_nearest_ids(rows, query, k):
    return np.argsort(np.linalg.norm(rows - query, axis=1))[:k].tolist()


def test_open_takes_its_settings_in_the_documented_order(path, rows):
    arguments = (32, "dot", False, "process", "int4", "fp16", 16, "m", 1)
    with bitsieve.open(path, *arguments, degree=20) as db:
        db.upsert(range(ROW_COUNT), rows)
        assert np.array_equal(db.get([3])[0].vector, rows[3].astype("f2"))
    with bitsieve.open(path) as db:
        names = ("dim", "metric", "rescore", "originals", "index_dim", "model", "degree")
        assert [db.stats()[name] for name in names] == [32, "dot", "int4", "fp16", 16, "m", 20]
    with pytest.raises(bitsieve.InvalidArgument, match=r"int4.*int8|int8.*int4"):
        bitsieve.open(path, rescore="int8")


def test_open_applies_rescore_memory_and_result_cache_bytes(db, path, rows):
    db.close()
    memory_bytes = {}
    for rescore_memory in ("disk", "ram", 4096):
        with bitsieve.open(
            path, rescore_memory=rescore_memory, result_cache_bytes=1 << 20
        ) as reopened:
            assert reopened.search(rows[0], 5).ids == find_nearest_ids(rows, rows[0], 5)
            assert reopened.search(rows[0], 5).stats["plan"] == "cache"
            memory_bytes[rescore_memory] = reopened.stats()["memory_bytes"]
    assert memory_bytes["ram"] >= memory_bytes["disk"] + ROW_COUNT * 32
    with pytest.raises(bitsieve.InvalidArgument, match="disk, ram or a number of bytes"):
        bitsieve.open(path, rescore_memory="gpu")


def test_rebuild_applies_dry_run_allow_loss_and_min_recall(db, rows):
    dry_run_report = db.rebuild(8, dry_run=True, queries=rows[:30])
    assert (dry_run_report["dry_run"], dry_run_report["evaluation"]["queries"]) == (True, 30)
    with pytest.raises(bitsieve.InvalidArgument, match="allow_loss"):
        db.rebuild(8, originals="none")
    with pytest.raises(bitsieve.Error, match="recall"):
        db.rebuild(2, "truncate", "int2", "none", True, 0.99)
    assert db.stats()["index_dim"] == 32

    report = db.rebuild(8, rescore="int4", degree=16, sample=rows[:99], weights=[1] * 99)
    assert (report["rows"], report["index_dim"], report["rescore"]) == (ROW_COUNT, 8, "int4")
    assert (db.dim, db.stats()["reduce"], db.stats()["degree"]) == (32, "pca", 16)
    assert db.search(rows[7], 5, exact=True).ids == find_nearest_ids(rows, rows[7], 5)


def test_evaluate_matches_hand_computed_ndcg(db, path, rows):
    nearest_ids = [find_nearest_ids(rows, query, 2) for query in rows[:3]]
    relevance = [[nearest_ids[0][0]], {nearest_ids[1][1]: 3}, np.array(nearest_ids[2])]
    options = {"relevance": relevance, "labels": ["a", 7, "a"], "truth_cache": path.parent}
    report = db.evaluate(rows[:3], 5, exact=True, **options)
    assert (report["k"], report["queries"], report["recall"]) == (5, 3, 1)
    assert report["groups"]["a"]["ndcg"] == pytest.approx(1, abs=1e-3)
    assert report["groups"]["7"]["ndcg"] == pytest.approx(1 / np.log2(3), abs=1e-3)
    with bitsieve.open(path, readonly=True) as reader:
        assert reader.evaluate(rows[:3], 5, **options)["truth_was_cached"]
    assert db.evaluate(where={"n": {"$lt": 300}})["recall"] > 0.95


def test_sweep_selects_a_trial_and_writes_a_report(db, rows, tmp_path):
    report_path = tmp_path / "sweep.html"
    sweep = db.sweep(rows[:20], 5, target=0.9, sample_rows=300, report=report_path)
    assert (sweep["sample_rows"], sweep["target"]) == (300, 0.9)
    assert sweep["cheapest"] in sweep["trials"]
    assert "<svg" in report_path.read_text()
    with pytest.raises(bitsieve.IoError, match="no directory"):
        db.sweep(report=tmp_path / "missing" / "sweep.html")


def test_plan_predicts_sizes_from_its_arguments():
    default_plan = bitsieve.plan(10**6, 768, ram_bytes=1 << 20)
    assert default_plan["originals"]["disk_bytes"] == pytest.approx(4 * 768e6, rel=0.01)
    assert (default_plan["fits"], default_plan["most_rows"] < 10**6) == (False, True)
    reduced_plan = bitsieve.plan(10**6, 768, 256, "int4", "none", text_bytes=1000)
    assert reduced_plan["originals"]["disk_bytes"] == 0
    assert 128e6 <= reduced_plan["rescore"]["disk_bytes"] < 256e6
    assert reduced_plan["other"]["disk_bytes"] >= 1e9


def test_migration_changes_dim_for_open_handles(db, path, rows):
    new_vectors = np.random.default_rng(1).normal(size=(ROW_COUNT + 1, 6))
    reader = bitsieve.open(path, readonly=True)
    migration = db.migrate(6, "new")
    batch = pickle.loads(pickle.dumps(migration.pending(100)))
    assert (len(batch), migration.remaining, migration.dim) == (100, ROW_COUNT, 6)
    assert batch.documents == [str(row.id) for row in batch]
    assert batch.metadata == [row.metadata for row in batch] == [{"n": n} for n in batch.ids]

    db.upsert(batch.ids[:1], rows[batch.ids[:1]])
    db.upsert([ROW_COUNT], rows[:1], next_vectors=new_vectors[ROW_COUNT:])
    assert migration.put(batch[:50], new_vectors[batch.ids[:50]]) == 49
    assert repr(migration) == f"<bitsieve.Migration to dim=6: {ROW_COUNT - 49} rows pending>"
    with pytest.raises(bitsieve.InvalidArgument, match="pending"):
        migration.commit()
    while batch := migration.pending(256):
        migration.put(batch, new_vectors[batch.ids])

    assert migration.search(new_vectors[9], 5, exact=True).ids == find_nearest_ids(
        new_vectors, new_vectors[9], 5
    )
    assert migration.evaluate(new_vectors[:10], exact=True)["recall"] == 1
    assert migration.overlap() < 0.1
    assert db.search(rows[9], 1).ids == [9]
    migration.commit()
    assert "ended" in repr(migration)
    for handle in (db, reader):
        assert handle.search_batch(new_vectors[:2], 5, exact=True)[1].ids == find_nearest_ids(
            new_vectors, new_vectors[1], 5
        )
        assert (handle.dim, handle.stats()["model"]) == (6, "new")


@pytest.mark.parametrize(
    "discard", [lambda db, migration: migration.abort(), lambda db, migration: db.abandon()]
)
def test_discarded_migration_leaves_the_database_unchanged(db, rows, discard):
    migration = db.migrate(32, metric="l2")
    batch = migration.pending(ROW_COUNT)
    migration.put(batch, rows[batch.ids] * 2)
    assert migration.overlap() > 0.95
    discard(db, migration)
    assert db.stats()["unfinished"] is None
    assert np.array_equal(db.get([5])[0].vector, rows[5])


def test_migration_keeps_its_database_open(db, path):
    db.close()
    assert bitsieve.open(path).migrate(4).remaining == ROW_COUNT


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda db, migration: migration.put(migration.pending(2), np.ones((3, 4))),
            "2 ids but 3 vectors",
        ),
        (
            lambda db, migration: migration.put(migration.pending(2), np.ones((2, 32))),
            "32 dimensions, .* 4",
        ),
        (lambda db, migration: migration.put([1], np.ones((1, 4))), "rows that pending returned"),
        (lambda db, migration: migration.search(np.ones(32)), "32 dimensions, .* 4"),
        (
            lambda db, migration: db.upsert([1], [1] * 32, next_vectors=np.ones((2, 2))),
            "2 next vectors",
        ),
        (lambda db, migration: db.upsert([1], [1] * 32, next_vectors=[[]]), "next vector is empty"),
        (lambda db, migration: db.evaluate([]), "query array is empty"),
        (lambda db, migration: db.evaluate(np.ones((4, 16))), "16 dimensions, .* 32"),
        (lambda db, migration: db.evaluate([1] * 32, relevance=[[1.5]]), "an id in relevance"),
        (lambda db, migration: db.evaluate([1] * 32, labels=[]), "labels is empty"),
        (lambda db, migration: db.rebuild(rescore="int3"), "one of int8, int4, int2"),
        (lambda db, migration: db.rebuild(8, sample=np.ones((64, 16))), "16 dimensions, .* 32"),
        (lambda db, migration: db.compact(progress="yes"), "progress must be"),
        (lambda db, migration: bitsieve.plan(-1, 8), "rows must be"),
    ],
)
def test_invalid_argument_is_reported(db, call, message):
    with pytest.raises(bitsieve.InvalidArgument, match=message):
        call(db, db.migrate(4))
