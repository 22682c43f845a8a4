"""Loading and locking, with a mock of sentence-transformers. tests/models uses the library."""

import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import bitsieve
from bitsieve import _model_loading
from embedders import DIM, TEXTS, WordEmbedder, migrate_database


@pytest.fixture
def loaded_names(monkeypatch):
    names = []

    class Model:
        """Fails on concurrent use, as a Rust tokenizer does. The name selects the weights."""

        def __init__(self, name):
            names.append(name)
            time.sleep(0.05)
            self._embed, self._tokenizer = WordEmbedder(len(name)), threading.Lock()

        def encode_query(self, texts):
            assert self._tokenizer.acquire(blocking=False), "Already borrowed"
            time.sleep(0.005)
            self._tokenizer.release()
            return self._embed(texts)

        encode_document = encode_query

        def predict(self, pairs):
            queries, documents = (self.encode_query(texts) for texts in zip(*pairs, strict=True))
            return (queries * documents).sum(axis=1)

    module = types.SimpleNamespace(SentenceTransformer=Model, CrossEncoder=Model)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    monkeypatch.setattr(_model_loading, "_cached_models", {})
    return names


def test_concurrent_first_calls_load_each_model_once(path, loaded_names):
    with bitsieve.open(path, dim=DIM, model="first") as db:
        db.insert_rows(WordEmbedder(len("first"))(TEXTS), TEXTS)
    readers = [bitsieve.open(path, readonly=True) for _ in range(2)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda db: db.search_text(TEXTS[7], 1, reranker="ranker").ids, readers)
        assert list(results) == [[7]] * 8
    assert loaded_names == ["first", "ranker"]


def test_reader_loads_the_model_that_a_migration_names(path, loaded_names):
    with bitsieve.open(path, embedder="first") as db:
        db.add_texts(TEXTS)
        readers = [bitsieve.open(path, readonly=True, embedder=name) for name in (None, "first")]
        assert [reader.search_text(TEXTS[7], 1).ids for reader in readers] == [[7]] * 2
        migrate_database(db, None, "second")
        assert [reader.search_text(TEXTS[7], 1).ids for reader in readers] == [[7]] * 2
    assert loaded_names == ["first", "second"]
