"""Embedders and rerankers: callables, or sentence-transformers models."""

import copy
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from bitsieve._convert import as_floats, as_list
from bitsieve._errors import InvalidArgument
from bitsieve._model_loading import (
    find_declared_name,
    is_same_model_name,
    load_model,
    lock_model,
    resolve_model_name,
)
from bitsieve._results import Hits, Id
from bitsieve._sizing import Metric

EmbedderLike = str | os.PathLike[str] | Callable[[list[str]], npt.ArrayLike]
RerankerLike = str | Callable[[str, list[str]], npt.ArrayLike]

_DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")
_METRICS: dict[str, Metric] = {"cosine": "cosine", "dot": "dot", "euclidean": "l2"}
# The batch size of sentence-transformers. Another thread waits for at most one batch.
_BATCH_SIZE = 32


def as_texts(texts: Iterable[str]) -> list[str]:
    """Converts `texts` to a list, and raises for an item that is not a `str`."""
    text_list = as_list(texts, "texts")
    for row, text in enumerate(text_list):
        if not isinstance(text, str):
            raise InvalidArgument(f"the text must be a str, got {type(text).__name__}", row)
    return text_list


def require_documents(ids: list[Id], documents: list[str | None], purpose: str) -> list[str]:
    """Returns `documents`, or raises if one is None. `purpose` completes the error message."""
    if None in documents:
        raise InvalidArgument(
            f"the row {ids[documents.index(None)]!r} has no document to {purpose}"
        )
    return [document or "" for document in documents]


class Embedder:
    """Converts texts to vectors. A model that is passed by name is loaded on first use.

    `name` is the model's name, the absolute path of its directory, or None for an object.
    """

    def __init__(self, source: EmbedderLike) -> None:
        if isinstance(source, os.PathLike):
            source = os.fsdecode(source)
        if not (isinstance(source, str) or callable(source)):
            raise InvalidArgument(f"embedder must be a model's name or a callable, got {source!r}")
        self._source = source
        self._uses_document_prompt = True
        self.name = resolve_model_name(source) if isinstance(source, str) else None

    def embed_documents(self, texts: list[str]) -> npt.NDArray[np.float32]:
        prompt_name = self._find_document_prompt() if self._uses_document_prompt else None
        options = {} if prompt_name is None else {"prompt_name": prompt_name}
        return self._embed("encode_document", texts, options)

    def embed_query(self, text: str) -> npt.NDArray[np.float32]:
        if not isinstance(text, str):
            raise InvalidArgument(f"the query must be a str, got {type(text).__name__}")
        return self._embed("encode_query", [text], {}).ravel()

    def declares_other_model(self, stored_name: str | None) -> bool:
        """Returns whether the embedder is an object whose model name is not `stored_name`."""
        if stored_name is None or self.name is not None:
            return False
        declared_name = find_declared_name(self._source)
        return declared_name is not None and not is_same_model_name(declared_name, stored_name)

    def list_variants(self) -> list["Embedder"]:
        """Returns this embedder and, if it has a passage or corpus prompt, a copy without it.

        A database that was embedded without the prompt must be extended without it.
        """
        if self._find_document_prompt() is None:
            return [self]
        variant = copy.copy(self)
        variant._uses_document_prompt = False
        return [self, variant]

    def get_declared_metric(self) -> Metric | None:
        """Returns the metric of the model's `similarity_fn_name`, or None if it has none."""
        similarity = getattr(self._get_model(), "similarity_fn_name", None)
        if similarity is not None and similarity not in _METRICS:
            raise InvalidArgument(
                f"the model declares the similarity {similarity!r}, which is not supported: "
                "pass metric as cosine, dot or l2"
            )
        return None if similarity is None else _METRICS[similarity]

    def _get_model(self) -> Any:
        if self.name is not None and isinstance(self._source, str):
            self._source = load_model("SentenceTransformer", self.name)
        return self._source

    def _find_document_prompt(self) -> str | None:
        """Returns the name of the model's document prompt if it must be passed explicitly.

        `encode_document` selects the prompt named "document" even if that is empty.
        """
        model = self._get_model()
        prompts = getattr(model, "prompts", {}) if hasattr(model, "encode_document") else {}
        name = next(filter(prompts.get, _DOCUMENT_PROMPT_NAMES), None)
        return None if name == "document" else name

    def _embed(
        self, method_name: str, texts: list[str], options: dict[str, str]
    ) -> npt.NDArray[np.float32]:
        source = self._get_model()
        model = getattr(source, "__self__", source)  # The source may be `model.encode`.
        if not hasattr(model, method_name):
            return as_embeddings(source(texts), len(texts))
        encode = getattr(source, method_name, source)
        # Texts of similar length share a batch, which minimizes padding.
        order = np.argsort([-len(text) for text in texts], kind="stable")
        batches = []
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = [texts[index] for index in order[start : start + _BATCH_SIZE]]
            with lock_model(model):
                batches.append(as_embeddings(encode(batch, **options), len(batch)))
        return np.concatenate(batches)[np.argsort(order)]


def as_embeddings(source: npt.ArrayLike, text_count: int) -> npt.NDArray[np.float32]:
    vectors = as_floats(source, 2, None, "embedding")
    if len(vectors) != text_count:
        raise InvalidArgument(
            f"the embedder returned {len(vectors)} vectors for {text_count} texts"
        )
    return vectors


def rerank(reranker: RerankerLike, query: str, hits: Hits, k: int) -> Hits:
    """Returns the `k` hits that `reranker` scores highest, with its scores."""
    if not (isinstance(reranker, str) or callable(reranker)):
        raise InvalidArgument(f"reranker must be a model's name or a callable, got {reranker!r}")
    if not hits:
        return hits
    documents = require_documents(hits.ids, hits.documents, "rerank")
    model: Any = reranker
    if isinstance(reranker, str):
        model = load_model("CrossEncoder", resolve_model_name(reranker))
    if hasattr(model, "predict"):
        with lock_model(model):
            output = model.predict([(query, document) for document in documents])
    else:
        output = model(query, documents)
    scores = as_floats(output, 1, None, "reranker's score")
    if len(scores) != len(hits) or np.isnan(scores).any():
        raise InvalidArgument(
            f"the reranker must return one number for each of {len(hits)} documents"
        )
    best_ranks = np.argsort(-scores, kind="stable")[:k]
    return hits._select_ranks(best_ranks.tolist(), scores[best_ranks].tolist())
