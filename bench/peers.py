"""Search, filtered search, build and open performance of Bitsieve and third-party engines."""

import sys
from collections.abc import Iterator, Mapping, Sequence

from bench.build import build_index, create_engine, load_engine
from bench.curves import PLOTTED_RECALLS, CurvesByDataSet, measure_open, plot_curves
from bench.data.datasets import DataSet, load_dataset, load_query_sets, split_selection
from bench.engines.base import FILTER_CARDINALITIES, Engine
from bench.engines.bitsieve_adapter import Bitsieve, FilteredBitsieve
from bench.engines.embedded_databases import (
    Chroma,
    LanceDb,
    QdrantEdge,
    Zvec,
    ZvecUnrefined,
    ZvecVamana,
)
from bench.engines.faiss_indexes import FaissBinary, FaissHnsw, FaissHnswSq8, FaissRabitq
from bench.engines.libraries import Hnswlib, RabitqHnsw, RabitqIvf, Scann, SymphonyQg, Usearch
from bench.engines.variants import PRIMARY_FILTERED_ENGINES, SECONDARY_FILTERED_ENGINES, VARIANTS
from bench.measure import format_target_status, print_table, run_in_new_process
from bench.sweep import (
    TARGET_RECALLS,
    BracketSearch,
    Curve,
    Workload,
    create_batch_workload,
    create_filtered_workload,
    create_single_workload,
    measure_curves,
)
from tools.datasets.cache import get_cache_directory

DATASET_NAMES = ("mpnet", "fashion-mnist", "minilm", "pooled-tokens-300k")
EngineClass = type[Engine]
ENGINES: tuple[EngineClass, ...] = (
    Bitsieve,
    Hnswlib,
    FaissHnsw,
    FaissHnswSq8,
    FaissRabitq,
    FaissBinary,
    Usearch,
    RabitqHnsw,
    RabitqIvf,
    SymphonyQg,
    Scann,
    Zvec,
    ZvecVamana,
    ZvecUnrefined,
    LanceDb,
    Chroma,
    QdrantEdge,
)
# The peers that have been the fastest on some data set, and hnswlib as the common reference.
FASTEST_ENGINES = (Bitsieve, Hnswlib, RabitqHnsw, SymphonyQg, Scann, ZvecVamana, ZvecUnrefined)
# The targets for single queries are higher on data sets of at least this size.
MIN_LARGE_ROW_COUNT = 150_000
# To bound the run time, `VARIANTS` and `SECONDARY_FILTERED_ENGINES` run only on small data sets.
MAX_ROWS_FOR_VARIANTS = 100_000
MAX_ROWS_FOR_SECONDARY_ENGINES = 50_000

TableRow = list[object]
Curves = dict[Engine, Curve]


def build_by_dataset_name(engine_class: EngineClass, name: str, reuse: bool) -> float:
    return build_index(engine_class, load_dataset(name), reuse)["build_s"]


def build_indexes(
    engine_classes: Sequence[EngineClass], name: str, reuse: bool
) -> dict[EngineClass, float]:
    """Returns the build time in seconds of each engine whose build succeeded.

    Each build runs in a new process, so that engines share no thread pools. A peer's cached index
    is always reused; `reuse` applies to Bitsieve. A peer's failure is logged, and Bitsieve's is
    raised.
    """
    times: dict[EngineClass, float] = {}
    for engine_class in engine_classes:
        is_bitsieve = issubclass(engine_class, Bitsieve)
        try:
            times[engine_class] = run_in_new_process(
                build_by_dataset_name, engine_class, name, reuse or not is_bitsieve
            )
        except Exception as error:
            if is_bitsieve:
                raise
            print(f"{engine_class.name} failed to build on {name}: {error!r}", file=sys.stderr)
    return times


def select_engines(row_count: int, is_filtered: bool, is_fastest: bool) -> list[EngineClass]:
    """Returns the engines to compare on a data set of `row_count` rows. Bitsieve is the first."""
    if is_filtered:
        has_secondary = not is_fastest and row_count <= MAX_ROWS_FOR_SECONDARY_ENGINES
        secondary_engines = SECONDARY_FILTERED_ENGINES if has_secondary else ()
        return [FilteredBitsieve, *PRIMARY_FILTERED_ENGINES, *secondary_engines]
    if is_fastest:
        return list(FASTEST_ENGINES)
    return [*ENGINES, *(VARIANTS if row_count <= MAX_ROWS_FOR_VARIANTS else ())]


def is_compared_in_batches(engine: Engine) -> bool:
    return not engine.is_updatable or isinstance(engine, Bitsieve | Scann)


def create_workloads(dataset: DataSet, is_filtered: bool) -> dict[str, Workload]:
    """Returns the workloads of one query set, by label."""
    if not is_filtered:
        return {"single": create_single_workload(dataset), "batch": create_batch_workload(dataset)}
    return {
        f"selectivity {1 / cardinality:.0%}": create_filtered_workload(dataset, field)
        for field, cardinality in FILTER_CARDINALITIES.items()
    }


def prepare_peers(name: str, engine_classes: Sequence[EngineClass], is_filtered: bool) -> None:
    """Builds the peers' indexes and caches their recalls, so that a later run only times them."""
    query_sets = load_query_sets(name)
    workloads = [
        workload
        for dataset in query_sets.values()
        for workload in create_workloads(dataset, is_filtered).values()
    ]
    peers = [engine_class for engine_class in engine_classes if engine_class.is_peer]
    for engine_class, build_s in build_indexes(peers, name, reuse=True).items():
        engine = load_engine(engine_class, query_sets["rows"])
        for workload in workloads:
            if not workload.is_batch or is_compared_in_batches(engine):
                BracketSearch(engine, workload).find_brackets(TARGET_RECALLS)
        print(f"{engine.name} on {name}: built in {build_s:.1f} s", flush=True)


def compare_with_best_peer(
    label: str, scores: Mapping[Engine, float], min_ratio: float
) -> TableRow:
    """`scores` starts with Bitsieve's, and higher is better."""
    (_, bitsieve_score), *peers = scores.items()
    best_peer, peer_score = max(peers, key=lambda peer: peer[1], default=(None, 0))
    if best_peer is None or peer_score == 0:
        return [label, "no peer has a result", "", ""]
    return [
        label,
        best_peer.name,
        f"{bitsieve_score / peer_score:.2f}x",
        f"{min_ratio}x: {format_target_status(bitsieve_score >= min_ratio * peer_score)}",
    ]


def compare_throughputs(
    label: str, workload: Workload, curves: Curves, is_large: bool
) -> Iterator[TableRow]:
    """Yields Bitsieve's speedup over the best peer of each category that has a target."""
    # Each category has a name, whether its peers are updatable, and the target speedup.
    categories: list[tuple[str, bool, float]]
    if workload.filter_field:
        categories = [("databases", True, 2)]
    elif workload.is_batch:
        categories = [("static indexes", False, 2)]
    else:
        categories = [
            ("updatable indexes", True, 3 if is_large else 2),
            ("static indexes", False, 1.5 if is_large else 1.2),
        ]
    for category, is_updatable, min_ratio in categories:
        for target in TARGET_RECALLS:
            scores = {
                engine: curve.get_throughput(target)
                for engine, curve in curves.items()
                if not engine.is_peer or engine.is_updatable == is_updatable
            }
            yield compare_with_best_peer(f"{label}, {category}, recall {target}", scores, min_ratio)


def format_curve(curve: Curve | None) -> str:
    """Returns the throughputs at `TARGET_RECALLS`, followed by their `ef` and rescore count."""
    if curve is None:
        return ""
    points = [curve.points[target] for target in TARGET_RECALLS if target in curve.points]
    arguments = " / ".join(
        f"{point.ef}, {point.rescore_count}" if point.rescore_count else str(point.ef)
        for point in points
    )
    throughputs = " / ".join(map(curve.format_throughput, TARGET_RECALLS))
    return f"{throughputs} ({arguments})" if points else throughputs


def measure_throughputs(
    name: str, engines: Sequence[Engine], is_filtered: bool, plots: CurvesByDataSet | None
) -> Iterator[TableRow]:
    """Prints each engine's throughput, and yields rows that compare Bitsieve with the best peer.

    Unless `plots` is None, stores in it the curves of single, unfiltered queries of held-out rows.
    """
    print(f"\nBitsieve's kernels: {engines[0].index.stats()['kernels']}")
    for query_set, dataset in load_query_sets(name).items():
        columns: dict[str, Curves] = {}
        for label, workload in create_workloads(dataset, is_filtered).items():
            is_plotted = plots is not None and (query_set, label) == ("rows", "single")
            curves = columns[label] = measure_curves(
                list(filter(is_compared_in_batches, engines)) if workload.is_batch else engines,
                workload,
                PLOTTED_RECALLS if is_plotted else TARGET_RECALLS,
            )
            if plots is not None and is_plotted:
                plots[name] = {
                    engine.name: curve
                    for engine, curve in curves.items()
                    if type(engine) in ENGINES
                }
            is_large = len(dataset.base) >= MIN_LARGE_ROW_COUNT
            yield from compare_throughputs(
                f"{query_set.capitalize()}, {label}", workload, curves, is_large
            )
        recalls = " / ".join(map(str, TARGET_RECALLS))
        print_table(
            [f"{name}, {query_set}: queries/s at recall {recalls} (ef)", *columns],
            (
                [engine.name, *(format_curve(curves.get(engine)) for curves in columns.values())]
                for engine in engines
            ),
        )


def measure_costs(name: str, build_s: Mapping[EngineClass, float]) -> list[TableRow]:
    """Prints each engine's build time, open time and memory, and returns Bitsieve's ratios."""
    dataset = load_dataset(name)
    costs = {
        create_engine(engine_class, dataset): (
            elapsed_s,
            *min(run_in_new_process(measure_open, engine_class, name, False) for _ in range(2)),
        )
        for engine_class, elapsed_s in build_s.items()
    }
    print_table(
        [name, "Build, s", "First result, s", "Resident bytes/row"],
        (
            [engine.name, f"{elapsed_s:.1f}", f"{open_s:.3f}", f"{size / len(dataset.base):,.0f}"]
            for engine, (elapsed_s, open_s, size) in costs.items()
        ),
    )
    memory_scores, build_scores, open_scores = {}, {}, {}
    for engine, (elapsed_s, open_s, size) in costs.items():
        if not engine.is_peer or not engine.is_updatable:
            memory_scores[engine] = 1 / size
        if engine.is_graph:
            build_scores[engine] = 1 / elapsed_s
        if engine.is_graph and engine.loads_index:
            open_scores[engine] = 1 / open_s
    return [
        compare_with_best_peer("Memory, static indexes", memory_scores, 20),
        compare_with_best_peer("Build time, graph indexes", build_scores, 2),
        compare_with_best_peer("First result, in-memory graphs", open_scores, 1),
    ]


def run_benchmark(selection: Sequence[str], reuse: bool) -> None:
    """`selection` may contain data set names, HDF5 paths and these words.

    `filtered` or `unfiltered` runs only that part. `fastest` measures only throughput, and only
    that of the fastest peers. `build` prepares the peers' indexes and measures nothing.
    """
    words, names = split_selection(selection, ["unfiltered", "filtered", "fastest", "build"])
    all_parts = ["unfiltered", "filtered"]
    parts = [part for part in all_parts if part in words] or all_parts
    is_fastest = "fastest" in words
    plots: CurvesByDataSet = {}
    for name in names or DATASET_NAMES:
        dataset = load_query_sets(name)["rows"]
        rows: list[TableRow] = []
        for is_filtered in (part == "filtered" for part in parts):
            engine_classes = select_engines(len(dataset.base), is_filtered, is_fastest)
            if "build" in words:
                prepare_peers(name, engine_classes, is_filtered)
                continue
            build_s = build_indexes(engine_classes, name, reuse)
            rows += measure_throughputs(
                name,
                [load_engine(engine_class, dataset) for engine_class in build_s],
                is_filtered,
                None if is_fastest else plots,
            )
            if not is_fastest and not is_filtered:
                rows += measure_costs(name, build_s)
                plot_curves(plots, get_cache_directory("results") / "peers.png")
        if rows:
            print_table([name, "Best peer", "Ratio", "Target"], rows)
