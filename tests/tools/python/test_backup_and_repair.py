"""`backup` and `repair` preserve more than the rows."""

import numpy as np
import pytest

import bitsieve


def test_backup_includes_the_vectors_of_a_migration(path, vectors):
    new_vectors = vectors[:, :5] + 1
    copy = path.with_name("copy")
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        migration = db.migrate(5, model="new")
        batch = migration.pending(40)
        migration.put(batch, new_vectors[batch.ids])
        db.upsert([0], vectors[:1])
        db.backup(copy)
    with bitsieve.open(copy) as db:
        migration = db.migrate(5, model="new")
        batch = migration.pending(100)
        assert sorted(batch.ids) == [0, *range(40, 50)]
        migration.put(batch, new_vectors[batch.ids])
        migration.commit()
        np.testing.assert_array_equal([row.vector for row in db.get(range(50))], new_vectors)


def test_verify_and_repair_report_on_a_migration(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        migration = db.migrate(8)
        migration.put(migration.pending(40), vectors[:40])
    (problem,) = bitsieve.repair(path, path.with_name("repaired"))["problems"]
    assert "migration" in problem
    (segment,) = path.glob("segment-1-*")
    segment.write_bytes(segment.read_bytes()[:-1])
    with bitsieve.open(path) as db, pytest.raises(bitsieve.Corruption, match=segment.name):
        db.verify()


@pytest.mark.parametrize("remaining_count", [0, 20])
@pytest.mark.parametrize("is_in_log", [False, True])
def test_repair_never_reuses_the_id_of_a_deleted_row(path, vectors, remaining_count, is_in_log):
    source = path.with_name("source")
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors)
        db.delete(range(remaining_count, 50))
        if not is_in_log:
            db.compact()
        db.backup(source)
    bitsieve.repair(source, path.with_name("repaired"))
    with bitsieve.open(path.with_name("repaired")) as db:
        assert len(db) == remaining_count
        assert (db.stats()["id_kind"], db.stats()["next_id"]) == ("integer", 50)


def test_cancelled_repair_leaves_no_database(path):
    with bitsieve.open(path, dim=16) as db:
        db.upsert(range(20_000), np.random.default_rng(0).normal(size=(20_000, 16)))
    destination = path.with_name("repaired")
    with pytest.raises(bitsieve.Cancelled):
        bitsieve.repair(path, destination, progress=lambda progress: False)
    assert list(destination.iterdir()) == []
