"""Compares an embedder's vectors with the vectors that are stored for the same documents."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from bitsieve import _core
from bitsieve._convert import as_filter
from bitsieve._models import Embedder
from bitsieve._results import Record, Report, parse_metadata

# The number of documents that one comparison embeds.
EMBEDDED_ROW_COUNT = 16
# The number of stored vectors among which a document's own vector is ranked.
SAMPLE_ROW_COUNT = 64
_MAX_SCANNED_ROW_COUNT = 16_384
# With fewer rows, ranks are unreliable, so correlation is judged by the cosine.
_MIN_RANKED_ROW_COUNT = 8
# The limit on the mean fraction of the sample that is closer to a document's embedding than its
# own stored vector is. An unrelated model gives 0.5.
_MAX_MEAN_RANK = 0.25
# The number of metadata fields, such as a title, that are tried as a prefix of the document.
_MAX_PREFIX_FIELD_COUNT = 4
# The tolerance covers nondeterministic inference and, without originals, quantization error.
MIN_SIMILARITY = 0.98
_MIN_QUANTIZED_SIMILARITY = {"int8": 0.97, "int4": 0.95, "int2": 0.85}

Matrix = npt.NDArray[np.float64]
# Returns a text from which a row's vector may have been computed.
TextBuilder = Callable[[Record], str]


class Agreement(IntEnum):
    """The evidence that an embedder is the model of the stored vectors, weakest first."""

    UNRELATED = 0
    # No sampled row has a document.
    UNKNOWN = 1
    # The same model on other text, or a model that was trained from the same weights.
    CORRELATED = 2
    # The embeddings equal the stored vectors, within `get_min_similarity`.
    REPRODUCED = 3


class Comparison(NamedTuple):
    agreement: Agreement
    mean_similarity: float


def get_min_similarity(settings: Report) -> float:
    """Returns the similarity at which an embedding reproduces a stored vector."""
    if settings["originals"] == "none":
        return _MIN_QUANTIZED_SIMILARITY[settings["rescore"]]
    return MIN_SIMILARITY


def sample_rows(core: _core.Database) -> list[Record]:
    """Returns up to `SAMPLE_ROW_COUNT` rows with distinct, non-empty documents."""
    cursor = core.scan(as_filter(None))
    rows = chain.from_iterable(iter(lambda: cursor.next(SAMPLE_ROW_COUNT), []))
    sample: dict[str, Record] = {}
    for id_, vector, document, metadata in islice(rows, _MAX_SCANNED_ROW_COUNT):
        if document and document not in sample:
            values = np.frombuffer(vector, np.float32)
            sample[document] = Record(id_, values, document, parse_metadata(metadata))
            if len(sample) == SAMPLE_ROW_COUNT:
                break
    return list(sample.values())


def normalize_rows(vectors: Matrix) -> Matrix:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1))


def compare_vectors(embeddings: npt.ArrayLike, rows: list[Record], settings: Report) -> Comparison:
    """Compares `embeddings[i]` with the vector of `rows[i]`. Further rows are used for ranking."""
    actual = np.asarray(embeddings, np.float64)
    stored_vectors = np.array([row.vector for row in rows], np.float64)
    if actual.shape[1] != stored_vectors.shape[1] or not np.isfinite(actual).all():
        return Comparison(Agreement.UNRELATED, 0.0)
    is_reduced = settings["originals"] == "none" and settings["index_dim"] < settings["dim"]
    if is_reduced:
        # Only the components in the subspace of the stored vectors are comparable.
        actual = actual @ np.linalg.pinv(stored_vectors, 1e-4) @ stored_vectors
    cosines = normalize_rows(actual) @ normalize_rows(stored_vectors).T
    similarities = own_cosines = cosines.diagonal()
    if settings["metric"] != "cosine" and not is_reduced:
        # The cosine, lowered by any difference in norm.
        expected = stored_vectors[: len(actual)]
        squared_norms = np.maximum((actual**2 + expected**2).sum(axis=1), 1e-300)
        similarities = 1 - ((actual - expected) ** 2).sum(axis=1) / squared_norms

    is_reproduced = similarities >= get_min_similarity(settings)
    if len(rows) >= _MIN_RANKED_ROW_COUNT:
        is_correlated = (cosines > own_cosines[:, None] + 1e-6).mean() <= _MAX_MEAN_RANK
    else:
        # The threshold is four standard deviations of the cosine between random vectors.
        is_correlated = own_cosines.mean() >= min(0.5, 4 / np.sqrt(stored_vectors.shape[1]))
    if is_reproduced.mean() >= 0.5:
        agreement = Agreement.REPRODUCED
    elif is_correlated or is_reproduced.any():
        agreement = Agreement.CORRELATED
    else:
        agreement = Agreement.UNRELATED
    return Comparison(agreement, float(similarities.mean()))


def list_prefix_builders(row: Record) -> list[TextBuilder]:
    """Returns, for each text field of `row`, a function that prepends it to the document."""

    def create_builder(field: str) -> TextBuilder:
        return lambda row: f"{(row.metadata or {}).get(field, '')} {row.document}"

    fields = [field for field, value in (row.metadata or {}).items() if isinstance(value, str)]
    return list(map(create_builder, fields[:_MAX_PREFIX_FIELD_COUNT]))


def compare_embedder(
    embedder: Embedder,
    rows: list[Record],
    settings: Report,
    required_agreement: Agreement,
    text_builders: Sequence[TextBuilder],
) -> tuple[Embedder, Agreement]:
    """Returns the variant of `embedder` that is closest to `rows`, and its agreement.

    While the agreement is below `required_agreement`, it tries the text of each of `text_builders`.
    """
    if not rows:
        return embedder, Agreement.UNKNOWN

    def compare(variant: Embedder, build_text: TextBuilder) -> Comparison:
        texts = list(map(build_text, rows[:EMBEDDED_ROW_COUNT]))
        return compare_vectors(variant.embed_documents(texts), rows, settings)

    results: list[tuple[Comparison, Embedder]] = []
    for build_text in (lambda row: row.document or "", *text_builders):
        results += [(compare(variant, build_text), variant) for variant in embedder.list_variants()]
        comparison, closest_variant = max(results, key=lambda result: result[0])
        if comparison.agreement >= required_agreement:
            break
    return closest_variant, comparison.agreement
