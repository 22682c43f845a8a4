"""An unbounded generator of synthetic rows, about as difficult to search as pooled-tokens-1m."""

import numpy as np

from bench.data.truth import Matrix

CLUSTER_COUNT = 1_000
FACTOR_COUNT = 128
CLUSTER_WEIGHT = 0.5
# The factor of rank r is scaled by r ** -DECAY. Outlier rows use the slower OUTLIER_DECAY, so they
# have no close neighbours and make high recall expensive.
DECAY, OUTLIER_DECAY = 0.7, 0.3
OUTLIER_FRACTION = 0.15
QUERY_SEED = 2**32


class SyntheticGenerator:
    """Generates each row as a cluster centroid plus random factors, mapped linearly to `dim`."""

    def __init__(self, dim: int) -> None:
        rng = np.random.default_rng(dim)
        ranks = np.arange(1, FACTOR_COUNT + 1, dtype=np.float32)
        self.factor_scales = np.stack([ranks**-DECAY, ranks**-OUTLIER_DECAY])
        self.basis = rng.standard_normal((FACTOR_COUNT, dim), np.float32)
        self.centroids = CLUSTER_WEIGHT * rng.standard_normal(
            (CLUSTER_COUNT, FACTOR_COUNT), np.float32
        )

    def generate_rows(self, seed: int, row_count: int) -> Matrix:
        """Returns `row_count` unit vectors, determined by `dim`, `seed` and `row_count`."""
        rng = np.random.default_rng([self.basis.shape[1], seed])
        factors = rng.standard_normal((row_count, FACTOR_COUNT), np.float32)
        factors += self.centroids[rng.integers(CLUSTER_COUNT, size=row_count)]
        factors *= self.factor_scales[(rng.random(row_count) < OUTLIER_FRACTION).astype(int)]
        rows: Matrix = factors @ self.basis
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return rows

    def generate_queries(self, row_count: int) -> Matrix:
        return self.generate_rows(QUERY_SEED, row_count)
