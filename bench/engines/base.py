"""The engine adapter interface: that of ann-benchmarks, plus saving and loading the index."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bench.data.datasets import Metric
from bench.data.truth import Ids, Matrix

K = 10
# The default HNSW build parameters of the peers. An adapter overrides M with `hnsw_m`.
M = 16
EF_CONSTRUCTION = 200
# Maps each filter field to its number of distinct values. A filter selects one value.
FILTER_CARDINALITIES = {"hundredth": 100, "tenth": 10, "half": 2}


def compute_filter_values(ids: Ids) -> dict[str, Ids]:
    """Returns each filter field's values for `ids`, hashed to be independent of row order."""
    return {
        field: (ids * 2654435761 >> 12) % cardinality
        for field, cardinality in FILTER_CARDINALITIES.items()
    }


def iterate_batches(rows: Matrix, batch_size: int = 10_000) -> Iterator[tuple[Ids, Matrix]]:
    """Yields (ids, vectors) for consecutive batches of `rows`. A row's id is its index."""
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        yield np.arange(start, start + len(batch)), batch


class Engine(ABC):
    """An adapter for one index type. With the `cosine` metric, all vectors have unit length."""

    name: ClassVar[str]
    package: ClassVar[str]
    module: ClassVar[str]
    is_updatable: ClassVar[bool] = True
    is_graph: ClassVar[bool] = True
    is_peer: ClassVar[bool] = True
    min_ef: ClassVar[int] = K
    max_ef: ClassVar[int] = 2**31
    # The numbers of rescored candidates to try, if the engine sets that independently of `ef`.
    rescore_counts: ClassVar[tuple[int, ...]] = ()
    # Whether `load` reads the whole index into memory.
    loads_index: ClassVar[bool] = True
    # Whether `fit` stores and indexes the fields of `FILTER_CARDINALITIES`.
    has_filter_fields: ClassVar[bool] = False
    # The name of another adapter whose index this one searches, or None if it has its own.
    shared_index_name: ClassVar[str | None] = None
    # HNSW's M. Single-layer graphs use a degree of 2 * M, as HNSW's base layer does.
    hnsw_m: ClassVar[int] = M
    # The number of candidates rescored with the original vectors, as a multiple of k.
    oversampling: ClassVar[float] = 1.5
    # Maps Bitsieve's metric names to the library's, where they differ.
    metric_names: ClassVar[dict[str, str]] = {}

    def __init__(self, directory: Path, metric: Metric, dim: int) -> None:
        self.library: Any = import_module(self.module)
        self.version = version(self.package)
        self.metric: Any = self.metric_names.get(metric, metric)
        self.dim = dim
        self.directory = directory
        self.path = str(directory / "index.db")
        self.index: Any = None
        self.ef = K
        self.rescore_count: int | None = None
        # The filter that `query` applies: a result of `create_filter`, or None.
        self.filter: Any = None

    def compute_metadata(self, ids: Ids) -> list[dict[str, int]] | list[None]:
        if not self.has_filter_fields:
            return [None] * len(ids)
        rows = np.transpose(list(compute_filter_values(ids).values())).tolist()
        return [dict(zip(FILTER_CARDINALITIES, row, strict=True)) for row in rows]

    @abstractmethod
    def fit(self, rows: Matrix, threads: int) -> None:
        """Builds the index, and returns once every row is indexed. This call is the timed build."""

    def save(self) -> None:  # noqa: B027
        """Writes the index to `self.path`, if `fit` has not already done so."""

    @abstractmethod
    def load(self) -> None:
        """Opens the saved index, for queries on one thread."""

    def set_query_arguments(self, ef: int) -> None:
        """Sets a graph's beam width to `ef`. Other index types derive their parameters from it."""
        self.ef = ef

    def configure(self, ef: int, rescore_count: int | None = None) -> None:
        """Sets the arguments of the following queries, and removes the filter."""
        self.rescore_count, self.filter = rescore_count, None
        self.set_query_arguments(ef)

    def create_filter(self, field: str, value: int) -> Any:
        """Returns the library's form of the filter `field` = `value`."""
        return {field: value}

    @abstractmethod
    def query(self, vector: Matrix, n: int = K) -> Any:
        """Returns the ids of the `n` rows nearest to `vector`."""

    def batch_query(self, vectors: Matrix) -> Any:
        """Returns `K` ids per query, on one thread. Override it to use a library's batch call."""
        return [self.query(vector) for vector in vectors]
