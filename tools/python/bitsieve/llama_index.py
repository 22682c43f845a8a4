"""A LlamaIndex vector store. It needs `pip install 'bitsieve[llama-index]'`."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from bitsieve._convert import PathLike, Where, as_json
from bitsieve._database import Database
from bitsieve._embedder_verification import MIN_SIMILARITY
from bitsieve._errors import InvalidArgument
from bitsieve._extras import require_extra
from bitsieve._llama_retrievers import wrap_as_retriever
from bitsieve._model_binding import ModelBinding, format_confirmation
from bitsieve._models import Embedder
from bitsieve._results import Hit, Record
from bitsieve._vector_stores import (
    LazyDatabase,
    evaluate_constant_filter,
    to_database_ids,
    to_similarity,
)

with require_extra("llama-index"):
    from llama_index.core import Settings
    from llama_index.core.base.embeddings.base import BaseEmbedding
    from llama_index.core.indices import MultiModalVectorStoreIndex, VectorStoreIndex
    from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, TextNode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
        FilterCondition,
        MetadataFilter,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryMode,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
    from pydantic import PrivateAttr

__all__ = ["BitsieveVectorStore"]

_Result = TypeVar("_Result")

_NODE_ID_FIELD = "_node_id"  # The id is copied here, because filters match only metadata.
_MATCH_NONE = {_NODE_ID_FIELD: {"$in": ()}}
_MATCH_ALL = {"$not": _MATCH_NONE}
_MATCH_TEXT_NODES = {"_node_type": {"$in": ["TextNode", "Document", "Node"]}}
_DEFAULT_MMR_THRESHOLD = 0.5
_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "contains": "$contains",
}


class BitsieveVectorStore(BasePydanticVectorStore):
    """Stores nodes in `database`: an open one, or a path, with `settings` for `bitsieve.open`.

    A missing database is created by the first write. A retriever's `vector_store_kwargs` are
    options of `Database.search`. The async calls run on a thread.

    The store receives only vectors. After a migration it raises, unless `embed_model`, which is
    the index's model, reproduces the stored vectors. A store that is created after a migration
    needs `embed_model` (by default `Settings.embed_model`) to have computed the vectors, unless
    `model` or `verify_embedder=False` confirms them.

    A query's `node_ids` is an allow list, so an empty one matches no node. Importing this module
    wraps `as_retriever`, so that an index over this store does not pass its docstore's ids as one.
    """

    stores_text: bool = True
    _lazy_database: LazyDatabase = PrivateAttr()
    _embed_model: BaseEmbedding | None = PrivateAttr()
    _binding: ModelBinding | None = PrivateAttr(default=None)
    # The values of `is_write` for which `_verify_vector` has succeeded.
    _verified_call_kinds: set[bool] = PrivateAttr(default_factory=set)

    def __init__(
        self,
        database: Database | PathLike,
        *,
        embed_model: BaseEmbedding | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(stores_text=True)
        self._lazy_database = LazyDatabase(database, settings)
        self._embed_model = embed_model

    def _run_with_model(
        self, db: Database, operation: Callable[[int], _Result], *, is_write: bool
    ) -> _Result:
        """Calls `operation` with the `model_version` that the caller's vectors belong to."""
        if (model := self._embed_model) is None:
            return operation(self._lazy_database.initial_settings["model_version"])
        if self._binding is None:
            embedder = Embedder(model.get_text_embedding_batch)
            self._binding = self._lazy_database.create_binding(db, embedder, [_get_embedded_text])
        return self._binding.run(lambda _, version: operation(version), is_write=is_write)

    def _verify_vector(
        self, db: Database, vector: list[float], text: str | None, *, is_write: bool
    ) -> None:
        """On a migrated database, raises unless `embed_model` computed `vector` from `text`.

        It compares the first write and the first query. Without `embed_model`, it adopts
        `Settings.embed_model` if that computed `vector`.
        """
        lazy_database = self._lazy_database
        if (
            not lazy_database.initial_settings["model_version"]
            or lazy_database.is_confirmed
            or is_write in self._verified_call_kinds
            or (self._embed_model is not None and not text)
        ):
            return
        # The public `Settings.embed_model` would create an OpenAI client if no model is set.
        model = self._embed_model or getattr(Settings, "_embed_model", None)
        if model is not None and text:
            expected = (model.get_text_embedding if is_write else model.get_query_embedding)(text)
            if (
                len(expected) == len(vector)
                and model.similarity(expected, vector) >= MIN_SIMILARITY
            ):
                self._embed_model = model
                self._verified_call_kinds.add(is_write)
                return
        reason = (
            "the store has no embed_model to verify the vectors with"
            if self._embed_model is None
            else "the vector differs from the one that the store's embed_model computes"
        )
        raise InvalidArgument(
            f"a migration has changed the database's model, and {reason}. Pass the current model "
            "as embed_model to both BitsieveVectorStore and the index; if the vectors are of the "
            f"current model, pass {format_confirmation(db.get_settings())} to the store"
        )

    @classmethod
    def class_name(cls) -> str:
        """Returns the name under which LlamaIndex serializes this class."""
        return "BitsieveVectorStore"

    @property
    def client(self) -> Database | None:
        """The database, for maintenance such as `rebuild`, or None if it does not exist yet."""
        return self._lazy_database.open_if_exists()

    def close(self) -> None:
        """Closes the database, if this store opened it."""
        self._lazy_database.close()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Writes one atomic batch, which replaces nodes with the same ids."""
        ids = [node.node_id for node in nodes]
        if not ids:
            return ids
        vectors = [node.get_embedding() for node in nodes]
        db = self._lazy_database.open_or_create(len(vectors[0]))
        # The vector of an image node may not be computed from its text.
        sample = next((node for node in nodes if not isinstance(node, ImageNode)), None)
        text = None if sample is None else sample.get_content(MetadataMode.EMBED)
        self._verify_vector(db, (sample or nodes[0]).get_embedding(), text, is_write=True)
        documents = [node.get_content(MetadataMode.NONE) for node in nodes]
        metadata = list(map(_build_metadata, nodes))

        def write(model_version: int) -> None:
            db._write_rows(to_database_ids(db, ids), vectors, documents, metadata, model_version)

        self._run_with_model(db, write, is_write=True)
        return ids

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Deletes the nodes of the source document `ref_doc_id`."""
        self._delete({"ref_doc_id": ref_doc_id})

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        """Deletes the nodes that match `node_ids` and `filters`. Raises without a condition."""
        where = _build_filter(filters, node_ids)
        is_unbounded = node_ids is None and filters is not None and _has_empty_all_operand(filters)
        if where is None or is_unbounded or evaluate_constant_filter(where):
            raise InvalidArgument(
                "delete_nodes takes node_ids, or filters with a condition; clear deletes all"
            )
        if (db := self.client) is not None and node_ids is not None and filters is None:
            db.delete(to_database_ids(db, node_ids))
        else:
            self._delete(where)

    def clear(self) -> None:
        """Deletes every row."""
        self._delete(_MATCH_ALL)

    def _delete(self, where: Where) -> None:
        if self.client is not None:
            self.client.delete(where=where)

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """Returns the nodes that match `node_ids` and `filters`, with their embeddings."""
        if (db := self.client) is None:
            return []
        if node_ids is not None and filters is None:
            rows = [row for row in db.get(to_database_ids(db, node_ids)) if row is not None]
        else:
            rows = list(db.scan(_build_filter(filters, node_ids)))
        return [_to_node(row, row.vector.tolist()) for row in rows]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Supports the modes `default` and `mmr`. For l2, a similarity is 1 / (1 + distance)."""
        threshold = kwargs.pop("mmr_threshold", query.mmr_threshold)
        if query.mode == VectorStoreQueryMode.MMR:
            kwargs["diversity"] = 1 - (_DEFAULT_MMR_THRESHOLD if threshold is None else threshold)
        elif query.mode != VectorStoreQueryMode.DEFAULT:
            raise InvalidArgument(f"the query mode must be default or mmr, got {query.mode!r}")
        if query.query_embedding is None:
            raise InvalidArgument("the query has no embedding")
        if (db := self.client) is None:
            return VectorStoreQueryResult([], [], [])
        vector = query.query_embedding
        self._verify_vector(db, vector, query.query_str, is_write=False)
        where = _build_filter(query.filters, query.node_ids, query.doc_ids)
        hits = self._run_with_model(
            db,
            lambda version: db._search_vector(
                vector, query.similarity_top_k, where, version, kwargs
            ),
            is_write=False,
        )
        metric = db.get_settings()["metric"]
        return VectorStoreQueryResult(
            nodes=[_to_node(hit) for hit in hits],
            similarities=[to_similarity(score, metric) for score in hits.scores],
            ids=list(map(str, hits.ids)),
        )

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Runs `add` on a thread."""
        return await asyncio.to_thread(self.add, nodes, **kwargs)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Runs `delete` on a thread."""
        await asyncio.to_thread(self.delete, ref_doc_id)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Runs `query` on a thread."""
        return await asyncio.to_thread(self.query, query, **kwargs)


def _is_incomplete_listing(index: VectorStoreIndex, node_ids: list[str]) -> bool:
    """Returns whether the docstore's `node_ids` omit nodes that `index` has in a Bitsieve store."""
    store = index.vector_store
    if not node_ids:
        stores = (store, getattr(index, "image_vector_store", None))
        return any(isinstance(candidate, BitsieveVectorStore) for candidate in stores)
    if not isinstance(store, BitsieveVectorStore) or index._store_nodes_override:
        return False
    # An index that was built with `store_nodes_override` lists its text nodes even after a reload.
    db = store.client
    return db is None or not db.count({_NODE_ID_FIELD: {"$in": node_ids}, **_MATCH_TEXT_NODES})


wrap_as_retriever(VectorStoreIndex, _is_incomplete_listing)
wrap_as_retriever(MultiModalVectorStoreIndex, _is_incomplete_listing)


def _build_metadata(node: BaseNode) -> dict[str, Any]:
    # The metadata is converted first, because pydantic would keep a time's UTC offset.
    node = node.model_copy(update={"metadata": json.loads(as_json(node.metadata, "the metadata"))})
    return {**node_to_metadata_dict(node, remove_text=True), _NODE_ID_FIELD: node.node_id}


def _to_node(row: Hit | Record, embedding: list[float] | None = None) -> BaseNode:
    metadata, text = row.metadata or {}, row.document or ""
    if _NODE_ID_FIELD not in metadata:  # The row was not written through LlamaIndex.
        return TextNode(id_=str(row.id), text=text, metadata=metadata, embedding=embedding)
    node = metadata_dict_to_node(metadata, text)
    node.embedding = embedding
    return node


def _get_embedded_text(row: Record) -> str:
    return _to_node(row).get_content(MetadataMode.EMBED)


def _build_filter(
    filters: MetadataFilters | None,
    node_ids: list[str] | None,
    doc_ids: list[str] | None = None,
) -> Where | None:
    conditions = [_convert_filter_group(filters)] if filters is not None and filters.filters else []
    for field, ids in ((_NODE_ID_FIELD, node_ids), ("ref_doc_id", doc_ids)):
        if ids is not None:
            conditions.append({field: {"$in": ids}})
    return {"$and": conditions} if conditions else None


def _convert_filter_group(group: MetadataFilters) -> Where:
    conditions = [
        _convert_filter_group(part)
        if isinstance(part, MetadataFilters)
        else _convert_condition(part)
        for part in group.filters
    ]
    if not conditions:
        return _MATCH_NONE if group.condition == FilterCondition.OR else _MATCH_ALL
    if group.condition == FilterCondition.NOT:
        return {"$not": {"$or": conditions}}
    return {"$or" if group.condition == FilterCondition.OR else "$and": conditions}


def _has_empty_all_operand(group: MetadataFilters) -> bool:
    """Returns whether an `all` condition has no value, and so matches every row with its field."""
    return any(
        _has_empty_all_operand(part)
        if isinstance(part, MetadataFilters)
        else part.operator.value == "all" and part.value == []
        for part in group.filters
    )


def _convert_condition(condition: MetadataFilter) -> Where:
    field, operator, value = condition.key, condition.operator.value, condition.value
    members = value if isinstance(value, list) else [value]
    if operator in ("any", "all"):
        conditions = [{field: {"$contains": member}} for member in members]
        if operator == "any":
            return {"$or": [*conditions, _MATCH_NONE]}
        return {"$and": [*conditions, {field: {"$exists": True}}]}
    if operator not in _OPERATORS:
        supported_operators = ", ".join([*_OPERATORS, "any", "all"])
        raise InvalidArgument(
            f"a filter's operator must be one of {supported_operators}; got {operator}"
        )
    return {field: {_OPERATORS[operator]: members if operator in ("in", "nin") else value}}
