"""Adapter subclasses with alternative index parameters, or with filter fields."""

from bench.engines.base import Engine
from bench.engines.embedded_databases import Chroma, LanceDb, QdrantEdge, Zvec, ZvecVamana
from bench.engines.faiss_indexes import FaissHnswSq8
from bench.engines.libraries import Hnswlib, RabitqHnsw, SymphonyQg


def create_variant(engine_class: type[Engine], suffix: str, **settings: object) -> type[Engine]:
    """Returns a subclass of `engine_class` whose class attributes are overridden by `settings`.

    The subclass is registered in this module's globals so that child processes can unpickle it.
    """
    name = f"{engine_class.name}-{suffix}"
    variant_class = type(name, (engine_class,), {"name": name, "__module__": __name__, **settings})
    globals()[name] = variant_class
    return variant_class


VARIANTS = (
    create_variant(Hnswlib, "m32", hnsw_m=32),
    create_variant(FaissHnswSq8, "m32", hnsw_m=32),
    create_variant(RabitqHnsw, "m32", hnsw_m=32),
    create_variant(SymphonyQg, "degree64", hnsw_m=32),
    create_variant(SymphonyQg, "8bit", bits_per_dimension=8),
    create_variant(Zvec, "contiguous", is_contiguous=True, loads_index=True),
    create_variant(ZvecVamana, "degree64", hnsw_m=32),
    create_variant(ZvecVamana, "as-int4", quantizer="INT4", oversampling=2),
    create_variant(QdrantEdge, "as-turbo4", turbo_bits=4, oversampling=2),
)
# The peers of the filtered benchmark. The slower, secondary ones run only on small data sets.
PRIMARY_FILTERED_ENGINES = tuple(
    create_variant(engine_class, "labelled", has_filter_fields=True)
    for engine_class in (Zvec, QdrantEdge)
)
SECONDARY_FILTERED_ENGINES = tuple(
    create_variant(engine_class, "labelled", has_filter_fields=True)
    for engine_class in (ZvecVamana, LanceDb, Chroma)
)
