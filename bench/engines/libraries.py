"""Adapters for in-memory index libraries: hnswlib, USearch, RaBitQ-Library and ScaNN."""

from abc import abstractmethod
from math import isqrt
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bench.data.truth import Matrix
from bench.engines.base import EF_CONSTRUCTION, Engine, K, iterate_batches


class Hnswlib(Engine):
    name = package = module = "hnswlib"
    metric_names: ClassVar = {"dot": "ip"}

    def fit(self, rows: Matrix, threads: int) -> None:
        self.index = self.library.Index(self.metric, self.dim)
        self.index.init_index(len(rows), M=self.hnsw_m, ef_construction=EF_CONSTRUCTION)
        for ids, batch in iterate_batches(rows):
            self.index.add_items(batch, ids, num_threads=threads)

    def save(self) -> None:
        self.index.save_index(self.path)

    def load(self) -> None:
        self.index = self.library.Index(self.metric, self.dim)
        self.index.load_index(self.path)
        self.index.set_num_threads(1)

    def set_query_arguments(self, ef: int) -> None:
        self.index.set_ef(ef)

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.knn_query(vector, n)[0][0]


class Usearch(Engine):
    """Uses bf16: USearch does not rescore, so a smaller scalar type would limit its recall."""

    name = "usearch-bf16"
    package, module = "usearch", "usearch.index"
    metric_names: ClassVar = {"cosine": "cos", "dot": "ip", "l2": "l2sq"}

    def fit(self, rows: Matrix, threads: int) -> None:
        self.index = self.library.Index(
            ndim=self.dim,
            metric=self.metric,
            dtype="bf16",
            connectivity=self.hnsw_m,
            expansion_add=EF_CONSTRUCTION,
        )
        self.index.add(np.arange(len(rows)), np.asarray(rows), threads=threads)

    def save(self) -> None:
        self.index.save(self.path)

    def load(self) -> None:
        self.index = self.library.Index.restore(self.path)

    def set_query_arguments(self, ef: int) -> None:
        self.index.expansion_search = ef

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector, n, threads=1).keys


class Rabitq(Engine):
    package = module = "rabitqlib"
    metric_names: ClassVar = {"dot": "ip"}
    index_class_name: ClassVar[str]
    bits_per_dimension: ClassVar[int] = 32

    @abstractmethod
    def get_index_settings(self, row_count: int) -> dict[str, int]: ...

    def fit(self, rows: Matrix, threads: int) -> None:
        index_class = getattr(self.library, self.index_class_name)
        self.index = index_class(
            self.dim,
            metric=self.metric,
            seed=0,
            nbits=self.bits_per_dimension,
            **self.get_index_settings(len(rows)),
        )
        self.index.add(rows, num_threads=threads)

    def save(self) -> None:
        self.index.save(self.path)

    def load(self) -> None:
        self.index = getattr(self.library, self.index_class_name).load(self.path)

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector[None], n, self.ef, num_threads=1)[0][0]

    def batch_query(self, vectors: Matrix) -> Any:
        return self.index.search(vectors, K, self.ef, num_threads=1)[0]


class RabitqHnsw(Rabitq):
    """Uses the maximum of 9 bits per dimension; the default of 7 limits recall to about 0.99."""

    name, index_class_name = "rabitq-hnsw", "HnswIndex"
    bits_per_dimension = 9

    def get_index_settings(self, row_count: int) -> dict[str, int]:
        return {"M": self.hnsw_m, "ef_construction": EF_CONSTRUCTION}


class RabitqIvf(Rabitq):
    """An inverted file that selects candidates by 1-bit codes and rescores them in fp32."""

    name, index_class_name = "rabitq-ivf", "IvfIndex"
    is_graph = False

    def get_index_settings(self, row_count: int) -> dict[str, int]:
        return {"num_clusters": 4 * isqrt(row_count)}

    def set_query_arguments(self, ef: int) -> None:
        self.ef = ef // 3


class SymphonyQg(Rabitq):
    name, index_class_name = "symphonyqg", "SymqgIndex"
    is_updatable = False

    def get_index_settings(self, row_count: int) -> dict[str, int]:
        return {"max_degree": 2 * self.hnsw_m}


class Scann(Engine):
    """Partitions, asymmetric hashing with 2 dimensions per block, and reordering in fp32.

    `ef` is `leaves_to_search`. The leaf count is 2 * sqrt(rows), about the ratio of ScaNN's own
    example. SOAR and anisotropic quantization apply only to inner products.
    """

    name = package = "scann"
    module = "scann.scann_ops.py.scann_ops_pybind"
    is_graph = False
    min_ef = 1
    rescore_counts = (14, 20, 30, 45, 70, 110, 180, 400)
    metric_names: ClassVar = {"cosine": "dot_product", "dot": "dot_product", "l2": "squared_l2"}

    def fit(self, rows: Matrix, threads: int) -> None:
        is_inner_product = self.metric == "dot_product"
        builder = self.library.builder(np.asarray(rows), K, self.metric)
        builder.set_n_training_threads(threads)
        builder.tree(
            num_leaves=2 * isqrt(len(rows)),
            num_leaves_to_search=1,
            training_sample_size=250_000,
            spherical=is_inner_product,
            quantize_centroids=True,
            soar_lambda=1.5 if is_inner_product else None,
        )
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if is_inner_product else np.nan)
        self.index = builder.reorder(100).build()

    def save(self) -> None:
        Path(self.path).mkdir()
        self.index.serialize(self.path, relative_path=True)

    def load(self) -> None:
        self.index = self.library.load_searcher(self.path)

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector, n, self.rescore_count or -1, self.ef)[0]

    def batch_query(self, vectors: Matrix) -> Any:
        return self.index.search_batched(vectors, K, self.rescore_count, self.ef)[0]
