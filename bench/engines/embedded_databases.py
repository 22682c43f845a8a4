"""Adapters for embedded databases. Each uses its fastest query call and returns only ids."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bench.data.truth import Matrix
from bench.engines.base import (
    EF_CONSTRUCTION,
    FILTER_CARDINALITIES,
    Engine,
    K,
    M,
    compute_filter_values,
    iterate_batches,
)


class Zvec(Engine):
    name = "zvec-hnsw-int8"
    package = module = "zvec"
    max_ef = 2048
    loads_index = False
    metric_names: ClassVar = {"cosine": "COSINE", "dot": "IP", "l2": "L2"}
    quantizer: ClassVar[str] = "INT8"
    is_contiguous: ClassVar[bool] = False
    is_vamana: ClassVar[bool] = False

    def fit(self, rows: Matrix, threads: int) -> None:
        zvec = self.library
        graph_parameters = (2 * self.hnsw_m,) if self.is_vamana else (self.hnsw_m, EF_CONSTRUCTION)
        graph = (zvec.VamanaIndexParam if self.is_vamana else zvec.HnswIndexParam)(
            getattr(zvec.MetricType, self.metric),
            *graph_parameters,
            quantize_type=getattr(zvec.QuantizeType, self.quantizer),
            use_contiguous_memory=self.is_contiguous,
            use_flat_contiguous_memory=self.is_contiguous,
        )
        field = zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, self.dim, index_param=graph)
        fields = [
            zvec.FieldSchema(name, zvec.DataType.INT32, index_param=zvec.InvertIndexParam())
            for name in FILTER_CARDINALITIES
            if self.has_filter_fields
        ]
        collection = zvec.create_and_open(self.path, zvec.CollectionSchema("rows", fields, field))
        for ids, batch in iterate_batches(rows, 1_000):
            collection.insert(
                [
                    zvec.Doc(str(id_), vectors={"vector": row}, fields=values)
                    for id_, row, values in zip(
                        ids, batch.tolist(), self.compute_metadata(ids), strict=True
                    )
                ]
            )
        collection.optimize(zvec.OptimizeOption(threads))
        collection.close()

    def load(self) -> None:
        self.index = self.library.open(self.path, self.library.CollectionOption(read_only=True))

    def set_query_arguments(self, ef: int) -> None:
        parameter_class = (
            self.library.VamanaQueryParam if self.is_vamana else self.library.HnswQueryParam
        )
        self.parameters = parameter_class(
            ef, is_using_refiner=self.oversampling > 0, scale_factor=self.oversampling
        )

    def create_filter(self, field: str, value: int) -> Any:
        return f"{field} = {value}"

    def query(self, vector: Matrix, n: int = K) -> Any:
        """Returns Zvec's internal ids, which equal the row indices: both follow insertion order."""
        query = self.library.Query("vector", vector=vector, param=self.parameters)
        return self.index.query_internal_ids(query, topk=n, filter=self.filter)


class ZvecVamana(Zvec):
    name = "zvec-vamana-int8"
    is_vamana = is_contiguous = loads_index = True


class ZvecUnrefined(ZvecVamana):
    """Skips rescoring, which is faster when int8 scores alone reach the target recall."""

    name, shared_index_name, oversampling = "zvec-vamana-unrefined", ZvecVamana.name, 0


class LanceDb(Engine):
    name = "lancedb-hnsw-sq"
    package = module = "lancedb"
    loads_index = False

    def fit(self, rows: Matrix, threads: int) -> None:
        import pyarrow as pa

        vectors = pa.FixedSizeListArray.from_arrays(np.ravel(rows), self.dim)
        ids = np.arange(len(rows))
        fields = compute_filter_values(ids) if self.has_filter_fields else {}
        arrow_table = pa.table({"id": ids, "vector": vectors} | fields)
        graph = self.library.index.HnswSq(self.metric, m=M, ef_construction=EF_CONSTRUCTION)
        table = self.library.connect(self.path).create_table("rows", arrow_table)
        table.create_index("vector", config=graph)
        for field in fields:
            table.create_index(field, config=self.library.index.Bitmap())

    def load(self) -> None:
        self.index = self.library.connect(self.path).open_table("rows")

    def create_filter(self, field: str, value: int) -> Any:
        return f"{field} = {value}"

    def query(self, vector: Matrix, n: int = K) -> Any:
        query = self.index.search(vector).distance_type(self.metric).limit(n)
        query = query.ef(max(self.ef, 2 * n)).refine_factor(2).select(["id", "_distance"])
        if self.filter:
            query = query.where(self.filter, prefilter=True)
        return query.to_arrow()["id"].to_numpy()


class Chroma(Engine):
    """Uses fp32 vectors, because Chroma has no quantized index."""

    name = "chroma"
    package = module = "chromadb"
    metric_names: ClassVar = {"dot": "ip"}

    def create_client(self) -> Any:
        return self.library.PersistentClient(
            self.path, self.library.Settings(anonymized_telemetry=False)
        )

    def fit(self, rows: Matrix, threads: int) -> None:
        graph = {"space": self.metric, "max_neighbors": M, "ef_construction": EF_CONSTRUCTION}
        with self.create_client() as client:
            collection = client.create_collection(
                "rows",
                configuration={"hnsw": graph | {"sync_threshold": 20_000}},
                embedding_function=None,
            )
            for ids, batch in iterate_batches(rows, 5_000):
                fields = self.compute_metadata(ids) if self.has_filter_fields else None
                collection.add(list(map(str, ids)), np.asarray(batch), fields)

    def load(self) -> None:
        self.connection = self.create_client()
        self.index = self.connection.get_collection("rows", embedding_function=None)

    def set_query_arguments(self, ef: int) -> None:
        """Reopens the collection, because Chroma applies `ef_search` only when it loads one."""
        self.index.modify(configuration={"hnsw": {"ef_search": ef}})
        self.connection.close()
        self.load()

    def query(self, vector: Matrix, n: int = K) -> Any:
        return list(
            map(int, self.index.query(vector, n_results=n, where=self.filter, include=[])["ids"][0])
        )


class QdrantEdge(Engine):
    name = "qdrant-edge-int8"
    package, module = "qdrant-edge-py", "qdrant_edge"
    metric_names: ClassVar = {"cosine": "Cosine", "dot": "Dot", "l2": "Euclid"}
    turbo_bits: ClassVar[int | None] = None

    def fit(self, rows: Matrix, threads: int) -> None:
        edge = self.library
        quantizer = edge.ScalarQuantizationConfig(edge.ScalarType.Int8, None, True)
        if self.turbo_bits:
            bits = getattr(edge.TurboQuantBitSize, f"Bits{self.turbo_bits}")
            quantizer = edge.TurboQuantQuantizationConfig(True, bits)
        config = edge.EdgeConfig(
            edge.EdgeVectorParams(self.dim, getattr(edge.Distance, self.metric)),
            hnsw_config=edge.HnswIndexConfig(self.hnsw_m, EF_CONSTRUCTION, 10, threads),
            quantization_config=quantizer,
            # Use one segment, so that a query searches only one graph.
            optimizers=edge.EdgeOptimizersConfig(
                default_segment_number=1, max_segment_size=2**30, indexing_threshold=1
            ),
            max_search_threads=1,
        )
        Path(self.path).mkdir()
        shard = edge.EdgeShard.create(self.path, config)
        for field in FILTER_CARDINALITIES if self.has_filter_fields else ():
            shard.update(
                edge.UpdateOperation.create_field_index(field, edge.PayloadSchemaType.Integer)
            )
        for ids, batch in iterate_batches(rows, 1_000):
            points = list(map(edge.Point, ids.tolist(), batch.tolist(), self.compute_metadata(ids)))
            shard.update(edge.UpdateOperation.upsert_points(points))
        shard.optimize()
        shard.close()

    def load(self) -> None:
        self.index = self.library.EdgeShard.load(self.path)

    def set_query_arguments(self, ef: int) -> None:
        rescoring = self.library.QuantizationSearchParams(
            rescore=True, oversampling=self.oversampling
        )
        self.parameters = self.library.SearchParams(ef, quantization=rescoring)

    def create_filter(self, field: str, value: int) -> Any:
        edge = self.library
        return edge.Filter([edge.FieldCondition(field, edge.MatchValue(value))])

    def query(self, vector: Matrix, n: int = K) -> Any:
        request = self.library.SearchRequest(
            self.library.Query.Nearest(vector), n, filter=self.filter, params=self.parameters
        )
        return [point.id for point in self.index.search(request)]
