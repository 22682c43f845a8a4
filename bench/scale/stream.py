"""Generates synthetic rows in batches, and updates the queries' ground truth with each batch."""

from pathlib import Path

import numpy as np

from bench.data.synthetic import SyntheticGenerator
from bench.data.truth import Ids, Matrix
from bench.engines.base import K

DIM = 768
BATCH_ROWS = 10_000
RECALL_QUERY_COUNT = 500
TIMED_QUERY_COUNT = 2_000


def generate_queries() -> Matrix:
    """Returns the timed queries. Only the first `RECALL_QUERY_COUNT` have ground truth."""
    return SyntheticGenerator(DIM).generate_queries(TIMED_QUERY_COUNT)


class RowStream:
    """A resumable sequence of rows, in which a row's id is its index.

    `ground_truth` covers the `row_count` rows generated so far. A new instance continues from the
    state that `save` last wrote to `state_path`.
    """

    def __init__(self, state_path: Path) -> None:
        self._state_path = state_path
        self._generator = SyntheticGenerator(DIM)
        self._queries = generate_queries()[:RECALL_QUERY_COUNT]
        self._scores = np.full((RECALL_QUERY_COUNT, K), -np.inf, np.float32)
        self.ground_truth: Ids = np.zeros((RECALL_QUERY_COUNT, K), np.int64)
        self.row_count = 0
        if state_path.exists():
            state = np.load(state_path)
            self._scores, self.ground_truth, self.row_count = (
                state["scores"],
                state["truth"],
                int(state["rows"]),
            )

    def generate_batch(self) -> Matrix:
        batch = self._generator.generate_rows(self.row_count // BATCH_ROWS, BATCH_ROWS)
        scores = self._queries @ batch.T
        ids = np.arange(self.row_count, self.row_count + BATCH_ROWS)
        for query_index in np.flatnonzero(scores.max(axis=1) > self._scores.min(axis=1)):
            merged_scores = np.concatenate([self._scores[query_index], scores[query_index]])
            top_indices = np.argpartition(-merged_scores, K)[:K]
            self._scores[query_index] = merged_scores[top_indices]
            merged_ids = np.concatenate([self.ground_truth[query_index], ids])
            self.ground_truth[query_index] = merged_ids[top_indices]
        self.row_count += BATCH_ROWS
        return batch

    def save(self) -> None:
        temporary_path = self._state_path.with_suffix(".partial.npz")
        np.savez(temporary_path, scores=self._scores, truth=self.ground_truth, rows=self.row_count)
        temporary_path.replace(self._state_path)
