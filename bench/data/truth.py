"""Exact nearest neighbours by brute force, independent of the engine."""

import numpy as np
import numpy.typing as npt

Matrix = npt.NDArray[np.float32]
Ids = npt.NDArray[np.int64]

ROWS_PER_BATCH = 20_000


def exact_neighbours(base: Matrix, queries: Matrix, metric: str, k: int) -> Ids:
    """Returns the indices of each query's `k` nearest rows, nearest first, computed in float64."""
    float64_queries = queries.astype(np.float64)
    top_distances = np.empty((len(queries), 0))
    top_rows = np.empty((len(queries), 0), np.int64)
    for start in range(0, len(base), ROWS_PER_BATCH):
        rows = base[start : start + ROWS_PER_BATCH].astype(np.float64)
        squared_norms = np.einsum("ij,ij->i", rows, rows)
        distances = -float64_queries @ rows.T
        if metric == "l2":
            distances += squared_norms / 2
        elif metric == "cosine":
            distances /= np.sqrt(squared_norms)
        top_indices = np.argpartition(distances, min(k, len(rows)) - 1, axis=1)[:, :k]
        top_distances = np.hstack(
            [top_distances, np.take_along_axis(distances, top_indices, axis=1)]
        )
        top_rows = np.hstack([top_rows, top_indices + start])
    return np.take_along_axis(top_rows, np.argsort(top_distances, axis=1)[:, :k], axis=1)


def recall(result_ids: npt.ArrayLike, ground_truth: Ids) -> float:
    """Returns the mean recall@k of `result_ids`, where k is its number of columns."""
    rows = np.asarray(result_ids)
    return float((ground_truth[:, : rows.shape[1], None] == rows[:, None, :]).any(axis=2).mean())
