"""Verifies an embedder against a migration's new vectors, which only a search can read."""

import numpy as np
import numpy.typing as npt

from bitsieve import _core
from bitsieve._embedder_verification import (
    EMBEDDED_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Agreement,
    Comparison,
)
from bitsieve._models import Embedder
from bitsieve._results import Hits, Id
from bitsieve._search import build_options
from bitsieve._sizing import Metric


def sample_migrated_documents(core: _core.Migration) -> dict[Id, str] | None:
    """Returns distinct documents of rows that have a new vector, or None if no row has one."""
    hits = _search_migration(core, np.ones(core.dim(), np.float32), SAMPLE_ROW_COUNT)
    if not hits:
        return None
    ids_by_document = {hit.document: hit.id for hit in hits if hit.document}
    return {id_: text for text, id_ in list(ids_by_document.items())[:EMBEDDED_ROW_COUNT]}


def compare_migrated_rows(
    core: _core.Migration,
    embedder: Embedder,
    documents: dict[Id, str],
    metric: Metric,
    min_similarity: float,
) -> Comparison:
    """Searches for the embedding of each of `documents`, and compares it with its own row."""
    if not documents:
        return Comparison(Agreement.UNKNOWN, 0.0)
    vectors = embedder.embed_documents(list(documents.values()))
    if vectors.shape[1] != core.dim():
        return Comparison(Agreement.UNRELATED, 0.0)
    similarities, relative_ranks = [], []
    for document, vector in zip(documents.values(), vectors, strict=True):
        hits = _search_migration(core, vector, SAMPLE_ROW_COUNT)
        if document in hits.documents:
            rank = hits.documents.index(document)
            similarities.append(_compute_similarity(hits.scores[rank], vector, metric))
            relative_ranks.append(rank / len(hits))
        else:
            similarities.append(0.0)
            relative_ranks.append(1.0)
    # The thresholds are explained in `_embedder_verification`.
    agreement = Agreement.UNRELATED
    if np.median(similarities) >= min_similarity:
        agreement = Agreement.REPRODUCED
    elif np.mean(relative_ranks) <= 0.25 and np.median(similarities) >= min(
        0.5, 4 / core.dim() ** 0.5
    ):
        agreement = Agreement.CORRELATED
    return Comparison(agreement, float(np.mean(similarities)))


def _search_migration(core: _core.Migration, query: npt.NDArray[np.float32], k: int) -> Hits:
    return Hits(core.search(query, build_options(k, None, None)))


def _compute_similarity(score: float, query: npt.NDArray[np.float32], metric: Metric) -> float:
    """Converts a row's `score` to a similarity that is 1 if the row's vector equals `query`."""
    if metric == "cosine":
        return score
    squared_norm = max(float(query @ query), 1e-30)
    if metric == "dot":
        return 1 - abs(1 - score / squared_norm)
    return 1 - score**2 / (2 * squared_norm)
