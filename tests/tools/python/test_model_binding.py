"""A text call uses the model of the stored vectors, or raises."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import bitsieve
from embedders import DIM, TEXTS, WordEmbedder, migrate_database

OLD, NEW = WordEmbedder(1), WordEmbedder(2)


def embed_fine_tuned(texts):
    """An embedder whose vectors have a cosine of about 0.9 with those of OLD."""
    return OLD(texts) + 0.5 * NEW(texts)


def assert_finds_text(db):
    assert db.search_text(TEXTS[7], 1).documents == [TEXTS[7]]


def assert_rejects_text_calls(db, message="cannot be verified"):
    row_count = len(db)
    for call in (lambda: db.search_text("w1"), lambda: db.add_texts(["w1"])):
        with pytest.raises(bitsieve.InvalidArgument, match=message):
            call()
    assert len(db) == row_count


@pytest.fixture
def db(path):
    with bitsieve.open(path, embedder=OLD) as db:
        db.add_texts(TEXTS)
        yield db


@pytest.mark.parametrize("model", [None, "new"])
@pytest.mark.parametrize("new_embedder", [NEW, embed_fine_tuned])
def test_open_rejects_the_embedder_that_a_migration_replaced(db, path, new_embedder, model):
    migrate_database(db, new_embedder, model)
    assert_finds_text(db)
    db.close()
    with bitsieve.open(path, embedder=OLD) as reopened:
        assert_rejects_text_calls(reopened, "model='new'" if model else "verify_embedder=False")
    with bitsieve.open(path, embedder=new_embedder) as reopened:
        assert_finds_text(reopened)


@pytest.mark.parametrize("verify_embedder", [True, False])
def test_reader_rejects_old_text_and_vectors_after_a_migration(db, path, verify_embedder):
    reader = bitsieve.open(path, readonly=True, embedder=OLD, verify_embedder=verify_embedder)
    assert_finds_text(reader)
    migrate_database(db, NEW)
    for call in (lambda: reader.search_text("w1"), lambda: reader.search(OLD(["w1"]))):
        with pytest.raises(bitsieve.InvalidArgument, match="migration"):
            call()


def test_commit_without_an_embedder_does_not_keep_the_old_one(db):
    migration = db.migrate(DIM)
    while batch := migration.pending():
        migration.put(batch, NEW(batch.documents))
    migration.commit()
    assert_rejects_text_calls(db, "pass embedder")


def test_search_text_embeds_again_if_a_migration_commits_during_the_call(db, path):
    def embed_and_commit(texts):
        migration.commit()
        return OLD(texts)

    db.close()
    with bitsieve.open(path, embedder=embed_and_commit, verify_embedder=False) as db:
        migration = db.migrate(DIM, embedder=NEW)
        migration.backfill()
        assert_finds_text(db)


def test_concurrent_calls_verify_the_embedder_once(db, path):
    embedder = WordEmbedder(1)
    reader = bitsieve.open(path, readonly=True, embedder=embedder)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_finds_text, [reader] * 8))
    assert embedder.call_count == 1 + 8


def test_reentrant_text_call_raises(db, path):
    reader = bitsieve.open(path, readonly=True, embedder=lambda texts: reader.search_text("w1"))
    with pytest.raises(bitsieve.InvalidArgument, match="not reentrant"):
        reader.search_text("w1")


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"originals": "fp16"},
        {"originals": "none", "rescore": "int8"},
        {"originals": "none", "rescore": "int4"},
        {"originals": "none", "rescore": "int2"},
        {"originals": "none", "rescore": "int2", "index_dim": 128, "reduce": "truncate"},
        {"originals": "none", "index_dim": 24, "reduce": "pca"},
        {"index_dim": 24},
    ],
)
def test_verification_tolerates_quantization_and_noise(path, metric, encoding):
    old, new, generator = WordEmbedder(1, 256), WordEmbedder(2, 256), np.random.default_rng(0)

    def embed_with_noise(texts):
        return new(texts) + generator.normal(scale=0.1, size=(len(texts), 256))

    with bitsieve.open(path, embedder=old, metric=metric) as db:
        db.add_texts(TEXTS)
        migrate_database(db, embed_with_noise)
        db.rebuild(allow_loss=True, **encoding)
    with bitsieve.open(path, embedder=embed_with_noise) as db:
        assert TEXTS[7] in db.search_text(TEXTS[7], 3).documents
    with bitsieve.open(path, embedder=old) as db:
        assert_rejects_text_calls(db)


@pytest.mark.parametrize("row_count", [1, 3, 80])
def test_verification_accepts_vectors_of_longer_text(path, row_count):
    texts = TEXTS[:row_count]
    with bitsieve.open(path, dim=DIM) as db:
        db.insert_rows(OLD([f"a long title {text}" for text in texts]), texts)
    with bitsieve.open(path, embedder=OLD) as db:
        assert db.search_text(texts[0], 1).ids == [0]
    with bitsieve.open(path, embedder=NEW) as db:
        assert_rejects_text_calls(db)


def test_verification_after_a_migration_prepends_metadata_fields(path):
    with bitsieve.open(path, embedder=OLD) as db:
        db.add_texts(TEXTS, metadata=[{"lang": "en", "title": f"t{n} u{n}"} for n in range(80)])
        migration = db.migrate(DIM)
        batch = migration.pending()
        migration.put(batch, NEW([f"{row.metadata['title']}\n{row.document}" for row in batch]))
        migration.commit()
    with bitsieve.open(path, embedder=NEW) as db:
        assert_finds_text(db)


def test_rows_without_documents_need_confirmation_only_after_a_migration(path):
    with bitsieve.open(path, dim=DIM) as db:
        db.insert_rows(OLD(TEXTS))
    with bitsieve.open(path, embedder=OLD) as db:
        assert db.search_text(TEXTS[7], 1).ids == [7]
        migration = db.migrate(DIM, "new")
        batch = migration.pending()
        migration.put(batch, NEW(TEXTS)[batch.ids])
        migration.commit()
    with bitsieve.open(path, embedder=OLD) as db:
        assert_rejects_text_calls(db, "no document")
    with bitsieve.open(path, embedder=NEW, model="new") as db:
        assert db.search_text(TEXTS[7], 1).ids == [7]


def test_reader_of_an_empty_database_is_verified_when_rows_arrive(path):
    with bitsieve.open(path, embedder=OLD) as db:
        reader = bitsieve.open(path, readonly=True, embedder=NEW)
        assert not reader.search_text("w1")
        db.add_texts(TEXTS)
        with pytest.raises(bitsieve.InvalidArgument, match="unrelated"):
            reader.search_text("w1")


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("model", [None, "new"])
def test_resumed_migration_verifies_its_embedder(db, metric, model):
    migration = db.migrate(DIM, model, metric, embedder=NEW)
    with pytest.raises(bitsieve.Cancelled):
        migration.backfill(30, progress=lambda progress: False)
    with pytest.raises(bitsieve.InvalidArgument, match="does not reproduce"):
        db.migrate(DIM, model, embedder=OLD).backfill()
    assert migration.remaining == 50
    assert db.migrate(DIM, model, embedder=OLD, verify_embedder=False).search_text("w1")
    assert db.migrate(DIM, model, embedder=NEW).backfill() == 50


def test_add_texts_never_replaces_a_concurrent_upsert(db):
    def add_texts():
        for _ in range(100):
            db.add_texts(["w1"] * 4)

    ids = []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(add_texts)
        while not future.done():
            ids.append(db.get_settings()["next_id"] + 1)
            db.upsert(ids[-1:], np.ones(DIM), ["explicit"])
        future.result()
    assert {row.document for row in db.get(ids)} == {"explicit"}


class NamedModel:
    """Exposes its name as a sentence-transformers model does."""

    def __init__(self, name, embed):
        self.tokenizer, self._embed = SimpleNamespace(name_or_path=name), embed

    def encode(self, texts):
        return self._embed(texts)

    __call__ = encode


@pytest.mark.parametrize("row_count", [0, 80])
def test_open_rejects_an_object_that_names_a_sibling_model(path, row_count):
    with bitsieve.open(path, embedder=OLD, model="org/base") as db:
        db.add_texts(TEXTS[:row_count])
    sibling = NamedModel("org/tuned", embed_fine_tuned)
    for embedder in (sibling, sibling.encode):
        with bitsieve.open(path, embedder=embedder) as db:
            assert_rejects_text_calls(db, "model='org/base'")


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("base", "a title "), ("/cache/models--org--base/snapshots/1f", "a title "), ("copy", "")],
)
def test_open_accepts_an_object_with_the_stored_name_or_vectors(path, name, prefix):
    with bitsieve.open(path, dim=DIM, model="org/base") as db:
        db.insert_rows(OLD([prefix + text for text in TEXTS]), TEXTS)
    with bitsieve.open(path, embedder=NamedModel(name, OLD)) as db:
        assert_finds_text(db)


def test_expected_model_rejects_vectors_from_before_a_commit(db):
    old_version, vectors = db.get_settings()["model_version"], OLD(["w1"])
    migrate_database(db, NEW)
    for call in (
        lambda **options: db.upsert([500], vectors, **options),
        lambda **options: db.insert_rows(vectors, **options),
        lambda **options: db.search(vectors[0], **options),
        lambda **options: db.search_batch(vectors, **options),
        lambda **options: db.search_range(vectors[0], 0.5, **options),
    ):
        with pytest.raises(bitsieve.InvalidArgument, match="migration") as error:
            call(expected_model=old_version)
        assert error.value.parameter_names == ("expected_model",)
        with pytest.raises(bitsieve.InvalidArgument, match="expected_model is 99"):
            call(expected_model=99)
        call(expected_model=db.get_settings()["model_version"])
    assert len(db) == len(TEXTS) + 2


def test_backfill_and_commit_finish_beside_continuous_writes(db):
    is_committed = threading.Event()

    def embed_slowly(texts):
        time.sleep(0.05)
        return NEW(texts)

    def add_texts():
        for count in range(1, 5000):
            db.add_texts([f"w{count}"])
            if is_committed.wait(0.002):
                return count
        raise AssertionError("the migration did not commit while the writers ran")

    migration = db.migrate(DIM, embedder=embed_slowly)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(add_texts) for _ in range(2)]
        try:
            migration.backfill()
            db.add_texts(["w0"])
            migration.commit()
        finally:
            is_committed.set()
    rows = list(db.scan())
    assert len(rows) == len(TEXTS) + 1 + sum(future.result() for future in futures)
    expected = NEW([row.document for row in rows])
    np.testing.assert_allclose([row.vector for row in rows], expected, atol=1e-5)


def test_upsert_that_waits_for_a_commit_rejects_its_old_vectors(db, monkeypatch):
    gate, is_waiting, futures = db._binding.write_gate, threading.Event(), []
    wait_until_open = gate.wait_until_open
    monkeypatch.setattr(gate, "wait_until_open", lambda: (is_waiting.set(), wait_until_open()))

    def embed_and_upsert(texts):
        if texts == ["late"]:
            futures.append(pool.submit(db.upsert, [500], OLD(["w1"])))
            assert is_waiting.wait(30)
        return NEW(texts)

    with ThreadPoolExecutor(1) as pool:
        migration = db.migrate(DIM, embedder=embed_and_upsert)
        migration.backfill()
        db.add_texts(["late"])
        migration.commit()
    with pytest.raises(bitsieve.InvalidArgument, match="old model"):
        futures[0].result()
