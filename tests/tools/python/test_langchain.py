import contextlib

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import bitsieve
from bitsieve.langchain import BitsieveVectorStore
from embedders import TEXTS as CORPUS
from embedders import WordEmbedder, migrate_database


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, path):
        store = BitsieveVectorStore(path, self.get_embeddings())
        yield store
        store.close()


class AngleEmbeddings(Embeddings):
    """Parses each text as an angle in degrees, and returns the unit vector at that angle."""

    def embed_query(self, text):
        return [np.cos(np.radians(float(text))), np.sin(np.radians(float(text)))]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


TEXTS = ["0", "1", "50", "170"]


def get_page_contents(documents):
    return [document.page_content for document in documents]


def test_retriever_supports_filter_mmr_and_score_threshold(path):
    documents = [Document(text, metadata={"n": int(text)}) for text in TEXTS]
    BitsieveVectorStore.from_documents(documents, AngleEmbeddings(), database=path).close()
    store = BitsieveVectorStore(path, AngleEmbeddings(), readonly=True)

    def retrieve(search_type, **options):
        return get_page_contents(
            store.as_retriever(search_type=search_type, search_kwargs=options).invoke("10")
        )

    assert retrieve("similarity", k=2, exact=True) == ["1", "0"]
    assert retrieve("similarity", filter={"n": {"$gt": 1}}) == ["50", "170"]
    assert retrieve("mmr", k=2, fetch_k=3) == ["1", "50"]
    assert retrieve("similarity_score_threshold", score_threshold=0.7) == ["1", "0", "50"]
    assert store.similarity_search_with_score("110", 1)[0][1] == pytest.approx(0.5)


def test_relevance_under_l2_is_highest_for_the_nearest(path):
    store = BitsieveVectorStore.from_texts(
        ["0", "60"], AngleEmbeddings(), database=path, metric="l2"
    )
    scores = [score for _, score in store.similarity_search_with_relevance_scores("0")]
    assert scores == pytest.approx([1, 0.5])


def test_indexing_api_replaces_changed_documents(path):
    store, records = BitsieveVectorStore(path, AngleEmbeddings()), InMemoryRecordManager("test")
    for texts in (TEXTS, ["0", "90"]):
        index(map(Document, texts), records, store, cleanup="full", key_encoder="sha256")
    assert get_page_contents(store.similarity_search("0")) == ["0", "90"]


def test_store_supports_a_database_with_integer_ids(path):
    with bitsieve.open(path, dim=2) as db:
        db.upsert([-1, 5], [[1, 0], [0, 1]], ["0", "90"], [{"old": True}, None])
        store = BitsieveVectorStore(db, AngleEmbeddings())
        assert store.add_texts(["45"]) == ["6"]
        assert get_page_contents(store.get_by_ids(["6", "nothing", "05", "-1"])) == ["45", "0"]
        with pytest.raises(bitsieve.InvalidArgument, match="either ids or"):
            store.delete()
        store.delete(["5"])
        store.delete(filter={"old": True})
        store.close()
        assert [row.id for row in db.scan()] == [6]


def test_store_opens_a_database_that_is_created_later(path):
    early_store = BitsieveVectorStore(path, AngleEmbeddings())
    assert early_store.similarity_search("0") == []
    BitsieveVectorStore.from_texts(["0"], AngleEmbeddings(), database=path).close()
    assert get_page_contents(early_store.similarity_search("0")) == ["0"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"ids": []},
        {"filter": {}},
        {"filter": {"$and": []}},
        {"filter": {"$or": []}},
        {"filter": {"n": {}}},
        {"filter": {"n": {"$nin": []}}},
        {"filter": {"$or": [{"n": 9}, {"$not": {"n": {"$in": []}}}]}},
        {"ids": [], "filter": {}},
    ],
)
def test_delete_with_an_empty_condition_deletes_nothing(path, arguments):
    store = BitsieveVectorStore.from_texts(TEXTS, AngleEmbeddings(), [{"n": 1}] * 4, database=path)
    with contextlib.suppress(bitsieve.InvalidArgument):
        store.delete(**arguments)
    assert len(store.database) == 4


class WordEmbeddings(Embeddings):
    def __init__(self, seed):
        self._embed = WordEmbedder(seed)

    def embed_query(self, text):
        return self._embed([text])[0].tolist()

    def embed_documents(self, texts):
        return self._embed(texts).tolist()


def test_store_rejects_the_embeddings_that_a_migration_replaced(path):
    old_model, new_model = WordEmbeddings(1), WordEmbeddings(2)
    writer = BitsieveVectorStore.from_texts(CORPUS, old_model, database=path)
    reader, db = BitsieveVectorStore(path, old_model, readonly=True), writer.database
    assert get_page_contents(reader.similarity_search(CORPUS[7], 1)) == [CORPUS[7]]
    migrate_database(db, WordEmbedder(2), "new")
    late_store = BitsieveVectorStore(db, old_model)
    for call in (
        lambda: reader.similarity_search("w1"),
        lambda: reader.similarity_search_by_vector(old_model.embed_query("w1")),
        lambda: writer.max_marginal_relevance_search("w1"),
        lambda: writer.add_texts(["w1"]),
        lambda: late_store.similarity_search_with_score("w1"),
        lambda: late_store.add_texts(["w1"]),
    ):
        with pytest.raises(bitsieve.InvalidArgument, match="cannot be verified"):
            call()
    assert len(db) == len(CORPUS)
    assert get_page_contents(
        BitsieveVectorStore(db, new_model).similarity_search(CORPUS[7], 1)
    ) == [CORPUS[7]]
    assert BitsieveVectorStore(db, old_model, model="new").similarity_search("w1")


def test_store_resolves_a_relative_path_at_construction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = BitsieveVectorStore("relative", DeterministicFakeEmbedding(size=8))
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    store.add_texts(["text"])
    assert len(bitsieve.open(tmp_path / "relative", readonly=True)) == 1
