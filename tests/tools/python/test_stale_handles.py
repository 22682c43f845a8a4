"""A handle accesses only the directory that it opened."""

import shutil
import time

import numpy as np
import pytest

import bitsieve

DIM = 4


def create_database(path, ids):
    with bitsieve.open(path, dim=DIM) as db:
        db.upsert(ids, np.ones((len(ids), DIM)))


def read_files(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def delete_and_restore(path, source):
    shutil.rmtree(path)
    shutil.copytree(source, path)


def swap_directories(path, source):
    path.rename(path.with_name("moved"))
    source.rename(path)


def replace_contents(path, source):
    for file in path.iterdir():
        file.unlink()
    shutil.copytree(source, path, dirs_exist_ok=True)


def copy_over_contents(path, source):
    shutil.copytree(source, path, dirs_exist_ok=True)


REPLACEMENTS = [delete_and_restore, swap_directories, replace_contents]


@pytest.fixture(params=["another database", "an earlier backup"])
def replacement(request, path):
    """A database with the ids 100 to 104, to put at `path`, which also has a database."""
    source = path.with_name("source")
    create_database(path, range(100, 105))
    if request.param == "another database":
        create_database(source, range(100, 105))
    else:
        shutil.copytree(path, source)
    create_database(path, range(10))
    return source


@pytest.mark.parametrize("replace", [*REPLACEMENTS, copy_over_contents])
def test_stale_writer_raises_and_leaves_the_new_database_unchanged(path, replacement, replace):
    db = bitsieve.open(path)
    db.upsert([20], np.ones((1, DIM)))
    replace(path, replacement)
    expected_files = read_files(path)
    for call in (
        lambda: db.upsert([21], np.ones((1, DIM))),
        lambda: db.delete([0]),
        db.checkpoint,
        db.compact,
        db.rebuild,
        db.abandon,
        lambda: db.migrate(8),
    ):
        with pytest.raises(bitsieve.StaleHandle, match="deleted, moved or replaced"):
            call()
    db.close()
    assert read_files(path) == expected_files


@pytest.mark.parametrize("readonly", [True, False])
@pytest.mark.parametrize("has_unseen_writes", [True, False])
@pytest.mark.parametrize("replace", REPLACEMENTS)
def test_stale_handle_raises_on_reads(path, replacement, replace, readonly, has_unseen_writes):
    with bitsieve.open(path, readonly=readonly) as db:
        if has_unseen_writes and readonly:
            create_database(path, [30])
        replace(path, replacement)
        time.sleep(0.001)
        for call in (db.count, db.stats, db.verify, lambda: db.search(np.ones(DIM))):
            with pytest.raises(bitsieve.StaleHandle):
                call()
        with pytest.raises(bitsieve.StaleHandle):
            db.backup(path.with_name("copy"))


def test_write_to_a_deleted_database_is_not_acknowledged(path):
    with bitsieve.open(path, dim=DIM) as db:
        shutil.rmtree(path)
        with pytest.raises(bitsieve.StaleHandle):
            db.upsert([1], np.ones((1, DIM)))
    assert not path.exists()


def test_moved_database_keeps_its_rows(path):
    with bitsieve.open(path, dim=DIM, durability="process") as db:
        db.upsert(range(10), np.ones((10, DIM)))
        path.rename(path.with_name("moved"))
    with bitsieve.open(path.with_name("moved")) as db:
        assert db.verify()["rows"] == 10


def test_rerunning_a_notebook_cell_keeps_the_new_rows(path, spawn):
    child = spawn("""
        import shutil
        for first_id in (0, 500):
            shutil.rmtree(path, ignore_errors=True)
            db = bitsieve.open(path, dim=4)
            db.upsert(range(first_id, first_id + 50), np.ones((50, 4)))
        os._exit(0)
    """)
    assert child.wait() == 0
    with bitsieve.open(path) as db:
        assert sorted(row.id for row in db.scan()) == list(range(500, 550))
