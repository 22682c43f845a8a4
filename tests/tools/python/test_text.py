"""The text methods, with callables as models. tests/models uses real models."""

import sys

import numpy as np
import pytest

import bitsieve

TEXTS = ["aaa", "aab", "abbb", "cc"]


def create_letter_counter(letters):
    return lambda texts: [[text.count(letter) for letter in letters] for text in texts]


@pytest.fixture
def db(path):
    with bitsieve.open(path, embedder=create_letter_counter("abc")) as db:
        assert db.add_texts(iter(TEXTS), metadata=[{"n": n} for n in range(4)]) == [0, 1, 2, 3]
        yield db


def test_search_text_finds_added_texts(db):
    assert db.search_text("a", 2, exact=True).documents == ["aaa", "aab"]
    assert db.search_text("a", 1, {"n": {"$gt": 1}}).documents == ["abbb"]
    assert (db.add_texts(["b"], [0]), db.add_texts(["b"]), db.add_texts([])) == ([0], [4], [])
    assert db.get([0])[0].vector.tolist() == [0, 1, 0]


def test_add_texts_allocates_ids_of_the_stored_id_kind(path):
    with bitsieve.open(path, embedder=create_letter_counter("ab")) as db:
        db.add_texts(["a"], ["first"])
        assert len({"first", *db.add_texts(["a", "b"])}) == len(db) == 3


def test_reranker_orders_the_candidates(db):
    def score_by_length(query, documents):
        return list(map(len, documents))

    hits = db.search_text("a", 2, reranker=score_by_length)
    assert list(hits) == [(2, 4, "abbb", {"n": 2}), (0, 3, "aaa", {"n": 0})]
    assert db.search_text("a", 1, reranker=score_by_length, candidates=2).ids == [0]
    assert not db.search_text("a", where={"n": 9}, reranker=score_by_length)
    db.upsert([9], [[1, 0, 0]])
    with pytest.raises(bitsieve.InvalidArgument, match="row 9 has no document to rerank"):
        db.search_text("a", reranker=score_by_length)


def test_migration_commit_replaces_the_embedder(db, path, monkeypatch):
    reader = bitsieve.open(path, readonly=True, embedder=create_letter_counter("abc"))
    migration = db.migrate(3, "reversed", embedder=create_letter_counter("cba"))
    with pytest.raises(bitsieve.Cancelled):
        migration.backfill(3, progress=lambda progress: False)
    assert migration.backfill() == 1
    assert migration.search_text("c", 1).ids == db.search_text("c", 1).ids == [3]
    migration.commit()
    assert db.search_text("c", 1).ids == [3]
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(bitsieve.MissingExtra):  # The reader tries to load the new model.
        reader.search_text("c")


def test_texts_embedded_before_a_commit_are_embedded_again(path):
    def embed_and_commit(texts):
        migration.commit()
        return create_letter_counter("ab")(texts)

    with bitsieve.open(path, dim=2, embedder=embed_and_commit) as db:
        migration = db.migrate(2, embedder=create_letter_counter("ba"))
        assert db.get(db.add_texts(["a"]))[0].vector.tolist() == [0, 1]


def test_open_stores_the_model_name_and_rejects_another(path):
    bitsieve.open(path, dim=4, embedder="first").close()
    with pytest.raises(bitsieve.InvalidArgument, match=r"'first'.*'second'"):
        bitsieve.open(path, embedder="second")
    with bitsieve.open(path, model="first", embedder="a/local/copy") as db:
        assert db.stats()["model"] == "first"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda db: db.add_texts("abc"), "texts must be a list"),
        (lambda db: db.add_texts(["a", None]), "row 1: the text must be a str"),
        (lambda db: db.add_texts(["a"], []), "0 ids but 1 texts"),
        (lambda db: db.search_text(["a"]), "the query must be a str"),
        (lambda db: db.search_text("a", 0, reranker=max), "at least 1"),
        (lambda db: db.search_text("a", reranker=lambda q, d: [1]), "each of 4 documents"),
        (lambda db: db.search_text("a", reranker=lambda q, d: [np.nan] * 4), "one number"),
        (lambda db: db.migrate(2).backfill(), "pass embedder to migrate"),
        (lambda db: db.migrate(2, embedder=lambda t: [[1, 1]]).backfill(), "1 vectors for 4 texts"),
    ],
)
def test_invalid_argument_is_reported(db, call, message):
    with pytest.raises(bitsieve.InvalidArgument, match=message):
        call(db)
    assert len(db) == 4


def test_search_text_raises_without_a_model(path):
    with bitsieve.open(path, dim=2) as db, pytest.raises(bitsieve.Error, match="pass embedder"):
        db.search_text("a")
