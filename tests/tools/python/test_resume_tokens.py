"""A resume token is committed with its batch, and is preserved wherever the rows are."""

import random
import shutil
import time

import numpy as np
import pytest

import bitsieve
from tests.data.generate import find_databases, read_format_version

TOKENS = {"first job": "row 50", "日本語": 'quoted "text"\n', "empty value": ""}

# Batch b inserts 10 rows with the token value b. The writer prints b after the commit.
WRITER_SCRIPT = """
    db = bitsieve.open(path, dim=8, durability="process", write_buffer_bytes=100_000)
    batch = int(db.list_resume_tokens().get("job", -1))
    while True:
        batch += 1
        vectors = np.random.default_rng(batch).normal(size=(10, 8))
        db.insert_rows(vectors, [str(batch)] * 10, resume_token=("job", str(batch)))
        print(batch)
"""


@pytest.fixture
def db(path, vectors):
    with bitsieve.open(path, dim=8) as db:
        db.upsert(range(50), vectors, resume_token=("removed", "x"))
        for token in TOKENS.items():
            db.upsert([0], vectors[:1], resume_token=token)
        db.remove_resume_token("removed")
        yield db


def read_tokens(path):
    with bitsieve.open(path, readonly=True) as reader:
        return reader.list_resume_tokens()


def migrate_vectors(db):
    migration = db.migrate(3)
    batch = migration.pending(len(db))
    migration.put(batch, np.ones((len(batch), 3)))
    migration.commit()


def test_tokens_match_a_dictionary_through_writes_checkpoints_and_reopens(path, vectors):
    generator, expected = random.Random(0), {}
    for _ in range(5):
        with bitsieve.open(path, dim=8, durability="process") as db:
            assert db.list_resume_tokens() == expected
            for step in range(30):
                key, value = generator.choice("abcde"), str(generator.random())
                match generator.choice(["upsert", "insert", "empty batch", "remove"]):
                    case "upsert":
                        db.upsert([step], vectors[:1], resume_token=(key, value))
                    case "insert":
                        db.insert_rows(vectors[:2], resume_token=(key, value))
                    case "empty batch":
                        db.upsert([], [], resume_token=(key, value))
                    case "remove":
                        db.remove_resume_token(key)
                        value = None
                expected = {k: v for k, v in (expected | {key: value}).items() if v is not None}
                if step % 11 == 10:
                    db.checkpoint()
                assert db.list_resume_tokens() == read_tokens(path) == expected


def test_rejected_batch_does_not_store_its_token(db):
    invalid_vectors = [[1] * 8, [np.nan] * 8]
    with pytest.raises(bitsieve.InvalidArgument):
        db.upsert([50, 51], invalid_vectors, resume_token=("first job", "row 52"))
    with pytest.raises(bitsieve.InvalidArgument):
        db.upsert(["string id"], [[1] * 8], resume_token=("first job", "row 51"))
    with pytest.raises(bitsieve.InvalidArgument):
        db.insert_rows(invalid_vectors, resume_token=("new job", "row 2"))
    assert (len(db), db.list_resume_tokens()) == (50, TOKENS)


@pytest.mark.parametrize(
    "token",
    [("", "a"), ("k" * 257, "a"), ("k", "v" * 4097), ("k", 1), ("k", "\ud800"), "kv", ("k",)],
)
def test_invalid_token_rejects_its_batch(db, vectors, token):
    with pytest.raises(bitsieve.InvalidArgument, match="resume_token"):
        db.insert_rows(vectors, resume_token=token)
    assert (len(db), db.list_resume_tokens()) == (50, TOKENS)


def test_readonly_handle_sees_new_tokens_and_cannot_remove_them(db, path, vectors):
    with bitsieve.open(path, readonly=True) as reader:
        db.insert_rows(vectors, resume_token=("k" * 256, "v" * 4096))
        assert reader.list_resume_tokens() == TOKENS | {"k" * 256: "v" * 4096}
        with pytest.raises(bitsieve.InvalidArgument, match="read-only"):
            reader.remove_resume_token("first job")


def test_token_identifies_the_last_committed_batch_after_sigkill(path, spawn):
    generator = random.Random(0)
    for _ in range(5):
        writer = spawn(WRITER_SCRIPT)
        output = writer.stdout.readline()
        time.sleep(generator.random() / 10)
        writer.kill()
        acknowledged_batch = int((output + writer.stdout.read()).split("\n")[-2])
        writer.wait()
        with bitsieve.open(path, readonly=True) as db:
            last_batch = int(db.list_resume_tokens()["job"])
            assert acknowledged_batch <= last_batch <= acknowledged_batch + 1
            expected = {id_: str(id_ // 10) for id_ in range(10 * (last_batch + 1))}
            assert {row.id: row.document for row in db.scan()} == expected


@pytest.mark.parametrize(
    "operation",
    [
        bitsieve.Database.checkpoint,
        bitsieve.Database.compact,
        lambda db: (db.delete(range(50)), db.compact()),
        lambda db: db.rebuild(rescore="int4"),
        migrate_vectors,
    ],
)
def test_maintenance_preserves_tokens(db, path, operation):
    operation(db)
    assert db.list_resume_tokens() == read_tokens(path) == TOKENS
    db.close()
    assert read_tokens(path) == TOKENS


@pytest.mark.parametrize("is_in_log", [False, True])
def test_backup_and_repair_preserve_tokens(db, tmp_path, is_in_log):
    if not is_in_log:
        db.checkpoint()
    db.backup(tmp_path / "backup")
    db.remove_resume_token("first job")
    bitsieve.repair(tmp_path / "backup", tmp_path / "repaired")
    assert read_tokens(tmp_path / "backup") == read_tokens(tmp_path / "repaired") == TOKENS


def test_migration_keeps_token_changes_made_before_its_commit(db, path, vectors):
    db.migrate(3)
    db.insert_rows(vectors[:1], resume_token=("new job", "row 1"))
    db.remove_resume_token("first job")
    migrate_vectors(db)
    expected = {key: TOKENS[key] for key in TOKENS.keys() - {"first job"}} | {"new job": "row 1"}
    assert db.list_resume_tokens() == read_tokens(path) == expected


def test_rebuild_keeps_a_token_written_before_it_resumes(db, path, vectors):
    def interrupt_rebuild(progress):
        if db.stats()["unfinished"]:
            raise KeyboardInterrupt

    db.insert_rows(np.random.default_rng(1).normal(size=(2000, 8)))
    with pytest.raises(KeyboardInterrupt):
        db.rebuild(rescore="int4", progress=interrupt_rebuild)
    db.insert_rows(vectors[:1], resume_token=("first job", "row 2051"))
    db.rebuild(rescore="int4")
    assert db.list_resume_tokens() == read_tokens(path) == TOKENS | {"first job": "row 2051"}


@pytest.mark.parametrize("is_closed", [False, True])
def test_format_1_database_accepts_a_token_and_becomes_format_2(path, spawn, is_closed):
    shutil.copytree(find_databases()[1, "basic"], path)
    with bitsieve.open(path, readonly=True) as db:
        assert (read_format_version(path), db.list_resume_tokens()) == (1, {})
        original_rows = list(db.scan())
    writer = spawn(f"""
        db = bitsieve.open(path)
        db.insert_rows(np.ones((1, db.dim)), ["new"], resume_token=("job", "row 1"))
        db.close() if {is_closed} else os._exit(0)
    """)
    assert writer.wait() == 0
    # The version in the log's header makes a release that reads only format 1 reject the token.
    assert int.from_bytes(max(path.glob("log-*")).read_bytes()[8:12], "little") == 2
    assert not is_closed or read_format_version(path) == 2
    with bitsieve.open(path) as db:
        assert db.list_resume_tokens() == {"job": "row 1"}
        assert db.get([row.id for row in original_rows]) == original_rows
        assert db.verify()["rows"] == len(original_rows) + 1
