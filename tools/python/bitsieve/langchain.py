"""A LangChain vector store. It needs `pip install 'bitsieve[langchain]'`."""

import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bitsieve._convert import PathLike, Where, as_list
from bitsieve._database import Database
from bitsieve._errors import InvalidArgument
from bitsieve._extras import require_extra
from bitsieve._model_binding import ModelBinding
from bitsieve._models import Embedder, as_texts
from bitsieve._results import Hit, Id, Record
from bitsieve._vector_stores import (
    LazyDatabase,
    evaluate_constant_filter,
    to_database_ids,
    to_similarity,
)

with require_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["BitsieveVectorStore"]


class BitsieveVectorStore(VectorStore):
    """Stores documents in `database`: an open one, or a path, with `settings` for `bitsieve.open`.

    A missing database is created by the first write. Searches take `filter`, which is Bitsieve's
    `where`, and the options of `Database.search`. The async calls run on a thread.

    `embedding` is verified against stored documents at first use and after each migration, unless
    `model` or `verify_embedder=False` confirms that it is the database's current model.
    """

    def __init__(
        self, database: Database | PathLike, embedding: Embeddings, **settings: Any
    ) -> None:
        self._lazy_database = LazyDatabase(database, settings)
        self._embedding = embedding
        self._binding: ModelBinding | None = None
        self._binding_lock = threading.Lock()

    def _get_binding(self, db: Database) -> ModelBinding:
        with self._binding_lock:
            if self._binding is None:
                embedder = Embedder(self._embedding.embed_documents)
                self._binding = self._lazy_database.create_binding(db, embedder)
            return self._binding

    @classmethod
    def from_texts(  # type: ignore[override]  # The base signature has no `database`.
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        database: Database | PathLike,
        ids: list[str] | None = None,
        **settings: Any,
    ) -> "BitsieveVectorStore":
        """Opens `database` and adds the texts."""
        store = cls(database, embedding, **settings)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        """The model that embeds documents and queries."""
        return self._embedding

    @property
    def database(self) -> Database | None:
        """The database, for maintenance such as `rebuild`, or None if it does not exist yet."""
        return self._lazy_database.open_if_exists()

    def close(self) -> None:
        """Closes the database, if this store opened it."""
        self._lazy_database.close()

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Writes one atomic batch, which replaces documents with the same ids."""
        texts = as_texts(texts)
        if not texts:
            return []
        requested_ids = [None] * len(texts) if ids is None else as_list(ids, "ids")
        as_list(texts, "texts", len(requested_ids))
        vectors = self._embedding.embed_documents(texts)
        db = self._lazy_database.open_or_create(len(vectors[0]))
        row_ids: list[Id] | None = None
        if db.get_settings()["id_kind"] != "integer" or any(
            id_ not in (None, "") for id_ in requested_ids
        ):
            row_ids = to_database_ids(
                db, [str(uuid.uuid4() if id_ is None else id_) for id_ in requested_ids]
            )

        def write(_: Embedder, model_version: int) -> list[Id]:
            return db._write_rows(row_ids, vectors, texts, metadatas or None, model_version)

        return list(map(str, self._get_binding(db).run(write, is_write=True)))

    def delete(
        self, ids: list[str] | None = None, *, filter: Where | None = None, **kwargs: Any
    ) -> bool:
        """Deletes by `ids` or by `filter`. With neither, it raises instead of deleting all."""
        if filter is not None and evaluate_constant_filter(filter):
            raise InvalidArgument(
                f"the filter {filter!r} has no condition, and would delete every row"
            )
        if (db := self.database) is not None:
            db.delete(None if ids is None else to_database_ids(db, ids), where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Returns the documents that exist, in the order of `ids`."""
        if (db := self.database) is None:
            return []
        rows = db.get([id_ for id_ in to_database_ids(db, ids) if id_ in db])
        return [_to_document(row) for row in rows if row is not None]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """Returns the `k` documents nearest to `query`."""
        return self.similarity_search_by_vector(self._embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        """Returns the `k` documents nearest to `embedding`."""
        return list(map(_to_document, self._search(embedding, k, **kwargs)))

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Each score is the cosine, the inner product or the Euclidean distance."""
        hits = self._search(self._embed_query(query), k, **kwargs)
        return [(_to_document(hit), hit.score) for hit in hits]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """Returns `k` mutually dissimilar documents among the `fetch_k` nearest."""
        return self.max_marginal_relevance_search_by_vector(
            self._embed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        """Runs `max_marginal_relevance_search` for `embedding`."""
        if (db := self.database) is None:
            return []
        hits = self._search(embedding, max(k, fetch_k), **kwargs)
        hits_and_rows = zip(hits, db.get([hit.id for hit in hits]), strict=True)
        candidates = [(hit, row.vector.tolist()) for hit, row in hits_and_rows if row is not None]
        vectors = [vector for _, vector in candidates]
        selected_indexes = maximal_marginal_relevance(
            np.asarray(embedding), vectors, lambda_mult, k
        )
        return [_to_document(candidates[index][0]) for index in selected_indexes]

    def _embed_query(self, query: str) -> list[float]:
        if (db := self.database) is not None:
            # The empty operation only verifies the embedder.
            self._get_binding(db).run(lambda embedder, model_version: None, is_write=False)
        return self._embedding.embed_query(query)

    def _search(
        self, embedding: list[float], k: int, filter: Where | None = None, **options: Any
    ) -> list[Hit]:
        if (db := self.database) is None:
            return []

        def search(_: Embedder | None, model_version: int) -> list[Hit]:
            return list(db._search_vector(embedding, k, filter, model_version, options))

        # Until a migration commits, a search by vector does not depend on `self._embedding`.
        initial_version = self._lazy_database.initial_settings["model_version"]
        if db.get_settings()["model_version"] == initial_version:
            return search(None, initial_version)
        return self._get_binding(db).run(search, is_write=False)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        def compute_relevance(score: float) -> float:
            return min(1.0, max(0.0, to_similarity(score, metric)))

        metric = "cosine" if self.database is None else self.database.get_settings()["metric"]
        return compute_relevance


def _to_document(row: Hit | Record) -> Document:
    return Document(row.document or "", id=str(row.id), metadata=row.metadata or {})
