"""Adapters for Faiss. The quantized indexes keep the original vectors for rescoring."""

from math import isqrt
from typing import Any, ClassVar

import numpy as np

from bench.data.truth import Matrix
from bench.engines.base import EF_CONSTRUCTION, Engine, K

TRAINING_ROWS_PER_LIST = 40


class Faiss(Engine):
    package, module = "faiss-cpu", "faiss"
    metric_names: ClassVar = {"cosine": "INNER_PRODUCT", "dot": "INNER_PRODUCT", "l2": "L2"}

    def create_index(self, factory: str, threads: int) -> None:
        self.library.omp_set_num_threads(threads)
        metric = getattr(self.library, f"METRIC_{self.metric}")
        self.index = self.library.index_factory(self.dim, factory, metric)

    def save(self) -> None:
        self.library.write_index(self.index, self.path)

    def load(self) -> None:
        self.library.omp_set_num_threads(1)
        self.index = self.library.read_index(self.path)

    def query(self, vector: Matrix, n: int = K) -> Any:
        return self.index.search(vector[None], n)[1][0]


class FaissHnsw(Faiss):
    name = "faiss-hnsw"
    factory = "HNSW{}"

    def get_graph(self) -> Any:
        return self.index.hnsw

    def fit(self, rows: Matrix, threads: int) -> None:
        self.create_index(self.factory.format(self.hnsw_m), threads)
        self.get_graph().efConstruction = EF_CONSTRUCTION
        self.index.train(rows)
        self.index.add(rows)

    def set_query_arguments(self, ef: int) -> None:
        self.get_graph().efSearch = ef


class FaissHnswSq8(FaissHnsw):
    name = "faiss-hnsw-sq8"
    factory = "HNSW{}_SQ8,RFlat"

    def get_graph(self) -> Any:
        return self.library.downcast_index(self.index.base_index).hnsw

    def set_query_arguments(self, ef: int) -> None:
        super().set_query_arguments(ef)
        self.index.k_factor = min(1.5, ef / K)


class FaissRabitq(Faiss):
    """An inverted file of rotated one-bit codes, in the fast-scan layout."""

    name = "faiss-ivf-rabitq"
    is_graph = False

    def fit(self, rows: Matrix, threads: int) -> None:
        list_count = 2 * isqrt(len(rows))
        self.create_index(f"RR,IVF{list_count},RaBitQfs,RFlat", threads)
        self.index.train(rows[: TRAINING_ROWS_PER_LIST * list_count])
        self.index.add(rows)

    def set_query_arguments(self, ef: int) -> None:
        self.library.extract_index_ivf(self.index).nprobe = ef // 3
        self.index.k_factor = 1 + ef**0.5 / 3


class FaissBinary(Faiss):
    """An inverted file of the sign bits of mean-centred vectors.

    Faiss does not rescore binary indexes, so `query` rescores with a separate flat index.
    """

    name = "faiss-binary-ivf"
    is_graph = False

    def encode_sign_bits(self, rows: Matrix) -> Any:
        return np.packbits(rows > self.mean, axis=-1)

    def fit(self, rows: Matrix, threads: int) -> None:
        self.create_index("Flat", threads)
        self.index.add(rows)
        self.mean = rows.mean(axis=0)
        codes, list_count = self.encode_sign_bits(rows), 2 * isqrt(len(rows))
        self.binary_index = self.library.index_binary_factory(
            8 * codes.shape[1], f"BIVF{list_count}"
        )
        self.binary_index.train(codes[: TRAINING_ROWS_PER_LIST * list_count])
        self.binary_index.add(codes)

    def save(self) -> None:
        super().save()
        self.library.write_index_binary(self.binary_index, f"{self.path}.binary")
        np.save(f"{self.path}.mean.npy", self.mean)

    def load(self) -> None:
        super().load()
        self.binary_index = self.library.read_index_binary(f"{self.path}.binary")
        self.mean = np.load(f"{self.path}.mean.npy")

    def query(self, vector: Matrix, n: int = K) -> Any:
        self.binary_index.nprobe = self.ef // 3
        ids = self.binary_index.search(self.encode_sign_bits(vector)[None], 2 * n + self.ef)[1][0]
        ids = ids[ids >= 0]
        scores, to_pointer = np.empty(len(ids), np.float32), self.library.swig_ptr
        self.index.compute_distance_subset(
            1, to_pointer(vector), len(ids), to_pointer(scores), to_pointer(ids)
        )
        return ids[np.argsort(scores if self.metric == "L2" else -scores)[:n]]
