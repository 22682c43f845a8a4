"""The engine adapters for Bitsieve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import bitsieve
from bench.data.truth import Matrix
from bench.engines.base import Engine, K, iterate_batches


def upsert_in_batches(
    db: bitsieve.Database, rows: Matrix, metadata: Sequence[Any] | None = None
) -> None:
    for ids, batch in iterate_batches(rows):
        db.upsert(ids, batch, metadata=metadata and metadata[ids[0] : ids[-1] + 1])


class Bitsieve(Engine):
    """Default settings: every write is synced, and `close` waits until all rows are linked."""

    name = package = module = "bitsieve"
    is_peer = False

    def fit(self, rows: Matrix, threads: int) -> None:
        with bitsieve.open(self.path, dim=self.dim, metric=self.metric, threads=threads) as db:
            upsert_in_batches(
                db,
                rows,
                self.compute_metadata(np.arange(len(rows))) if self.has_filter_fields else None,
            )

    def load(self) -> None:
        self.index = bitsieve.open(self.path)

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector, n, ef=self.ef).ids

    def batch_query(self, vectors: Matrix) -> Any:
        return [hits.ids for hits in self.index.search_batch(vectors, ef=self.ef, threads=1)]


class FilteredBitsieve(Bitsieve):
    """Filtered search. Converts `ef` to a recall target of 1 - 2 / ef.

    With a recall target, the query planner can choose between a graph search and a scan.
    """

    name, has_filter_fields = "bitsieve-labelled", True

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector, n, self.filter, 1 - 2 / self.ef).ids
