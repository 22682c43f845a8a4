"""Synthetic data sets with distributions that are known to be difficult for vector indexes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from bench.data.datasets import GROUND_TRUTH_K, QUERY_COUNT, DataSet, Metric
from bench.data.truth import Matrix, exact_neighbours

ROW_COUNT = 40_000
RandomGenerator = np.random.Generator


def _generate_low_rank(rng: RandomGenerator, dim: int) -> Matrix:
    """Returns vectors that resemble embeddings: 24 latent factors plus Gaussian noise."""
    vector_count = QUERY_COUNT + ROW_COUNT
    signal = rng.standard_normal((vector_count, 24), np.float32) @ rng.standard_normal(
        (24, dim), np.float32
    )
    return np.asarray(signal + rng.standard_normal((vector_count, dim), np.float32))


def _generate_sorted_clusters(rng: RandomGenerator) -> Matrix:
    """Returns ten well-separated clusters, with the base rows sorted by cluster."""
    cluster_ids = np.concatenate(
        [np.arange(QUERY_COUNT) % 10, np.arange(ROW_COUNT) * 10 // ROW_COUNT]
    )
    return np.asarray(
        _generate_low_rank(rng, 128) + 100 * rng.standard_normal((10, 128))[cluster_ids]
    )


def _generate_duplicates(rng: RandomGenerator) -> Matrix:
    rows = _generate_low_rank(rng, 128)
    rows[QUERY_COUNT : QUERY_COUNT + 5000] = rows[QUERY_COUNT]
    return rows


def _generate_sparse(rng: RandomGenerator) -> Matrix:
    rows = _generate_low_rank(rng, 300)
    return np.asarray(rows * (rows > np.quantile(rows, 0.97, axis=1, keepdims=True)))


GENERATORS: dict[str, tuple[Metric, Callable[[RandomGenerator], npt.NDArray[Any]]]] = {
    "ten-topics-in-turn": ("cosine", _generate_sorted_clusters),
    "narrow-cone": ("cosine", lambda rng: _generate_low_rank(rng, 128) + 12),
    "one-huge-coordinate": ("l2", lambda rng: _generate_low_rank(rng, 128) * ([100] + [1] * 127)),
    "far-from-origin": ("l2", lambda rng: _generate_low_rank(rng, 128) + 10_000),
    "spread-norms": (
        "dot",
        lambda rng: _generate_low_rank(rng, 128) * 100 ** rng.random((QUERY_COUNT + ROW_COUNT, 1)),
    ),
    "5000-copies": ("cosine", _generate_duplicates),
    "sparse": ("cosine", _generate_sparse),
    "2-dimensions": ("l2", lambda rng: _generate_low_rank(rng, 2)),
    "1536-dimensions": ("cosine", lambda rng: _generate_low_rank(rng, 1536)),
    "pure-noise": (
        "cosine",
        lambda rng: rng.standard_normal((QUERY_COUNT + ROW_COUNT, 100), np.float32),
    ),
}


def generate_dataset(name: str) -> DataSet:
    metric, generate = GENERATORS[name]
    vectors = generate(np.random.default_rng(0)).astype(np.float32)
    queries, base = vectors[:QUERY_COUNT], vectors[QUERY_COUNT:]
    return DataSet(
        name, metric, base, queries, exact_neighbours(base, queries, metric, GROUND_TRUTH_K)
    )
