"""`read_settings` and `open(remove_if_unused=True)`."""

import shutil

import pytest

import bitsieve
from tests.data.generate import find_databases, read_format_version

SETTINGS = {
    "dim": 8,
    "metric": "dot",
    "rescore": "int4",
    "originals": "fp16",
    "index_dim": 8,
    "model": "name",
    "degree": 20,
}


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_new_database_has_format_2(path):
    bitsieve.open(path, dim=8).close()
    assert read_format_version(path) == 2


def test_read_settings_returns_the_last_checkpoint_while_a_writer_is_open(path, vectors):
    with bitsieve.open(path, **SETTINGS) as db:
        db.upsert(range(50), vectors)
        db.checkpoint()
        db.upsert([99], vectors[:1])
        settings = bitsieve.read_settings(path)
        assert (SETTINGS | {"id_kind": "integer", "next_id": 50}).items() <= settings.items()
        assert db.get_settings() == settings | {"next_id": 100}


def test_read_settings_needs_only_the_manifest_and_changes_no_file(path):
    shutil.copytree(find_databases()[1, "basic"], path)
    with bitsieve.open(path, readonly=True) as db:
        stats = db.stats()
    for file in path.iterdir():
        if file.name != "manifest":
            file.unlink()
    original_files = read_files(path)
    settings = bitsieve.read_settings(path)
    assert [settings[name] for name in SETTINGS] == [stats[name] for name in SETTINGS]
    assert read_files(path) == original_files


def test_read_settings_raises_for_a_missing_or_corrupt_database(path):
    with pytest.raises(bitsieve.NotFound):
        bitsieve.read_settings(path)
    path.mkdir()  # Raises if `read_settings` created it.
    with pytest.raises(bitsieve.NotFound):
        bitsieve.read_settings(path)
    bitsieve.open(path, dim=8).close()
    (path / "manifest").write_bytes((path / "manifest").read_bytes()[:-1])
    with pytest.raises(bitsieve.Corruption, match="manifest"):
        bitsieve.read_settings(path)


def test_remove_if_unused_removes_a_new_database_after_a_rejected_write(path):
    with bitsieve.open(path, dim=4, remove_if_unused=True) as db:
        with pytest.raises(bitsieve.InvalidArgument):
            db.insert_rows([[1] * 4, [0] * 4])
        assert not db.search([1] * 4)
        db.checkpoint()
    assert not path.exists()


def test_remove_if_unused_keeps_a_directory_that_existed(path):
    path.mkdir()
    bitsieve.open(path, dim=8, remove_if_unused=True).close()
    assert read_files(path) == {}


def test_remove_if_unused_keeps_a_file_that_it_did_not_create(path):
    with bitsieve.open(path, dim=8, remove_if_unused=True):
        (path / "notes.txt").write_bytes(b"notes")
    assert read_files(path) == {"notes.txt": b"notes"}


@pytest.mark.parametrize("readonly", [False, True])
def test_remove_if_unused_keeps_an_empty_database_that_existed(path, readonly):
    bitsieve.open(path, dim=8).close()
    bitsieve.open(path, dim=8, readonly=readonly, remove_if_unused=True).close()
    with bitsieve.open(path) as db:
        assert db.verify()["rows"] == 0


@pytest.mark.parametrize(
    ("write", "row_count", "tokens"),
    [
        (lambda db: db.upsert(["a"], [[1, 2]]), 1, {}),
        (lambda db: (db.insert_rows([[1, 2]]), db.rebuild()), 1, {}),
        (lambda db: (db.delete(db.insert_rows([[1, 2]])), db.compact()), 0, {}),
        (lambda db: (db.delete(db.insert_rows([[1, 2]])), db.rebuild()), 0, {}),
        (lambda db: db.upsert([], [], resume_token=("job", "0")), 0, {"job": "0"}),
        (lambda db: db.migrate(3), 0, {}),
        (lambda db: db.migrate(3).commit(), 0, {}),
    ],
)
def test_remove_if_unused_keeps_a_database_that_was_written(path, write, row_count, tokens):
    with bitsieve.open(path, dim=2, remove_if_unused=True) as db:
        write(db)
    with bitsieve.open(path) as db:
        assert (db.verify()["rows"], db.list_resume_tokens()) == (row_count, tokens)


def test_remove_if_unused_keeps_a_database_that_replaced_its_own(path, vectors):
    stale_db = bitsieve.open(path, dim=8, remove_if_unused=True)
    shutil.rmtree(path)
    with bitsieve.open(path, dim=8) as replacement:
        replacement.insert_rows(vectors)
    stale_db.close()
    with bitsieve.open(path) as db:
        assert db.verify()["rows"] == 50
