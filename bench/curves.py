"""Recall@10 versus throughput, build time, memory and disk use of Bitsieve and hnswlib."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.build import build_index, create_engine, get_index_directory, load_engine
from bench.data.datasets import GENERATORS, load_dataset
from bench.engines.base import Engine
from bench.engines.bitsieve_adapter import Bitsieve
from bench.engines.libraries import Hnswlib
from bench.measure import (
    evict_from_page_cache,
    format_target_status,
    measure_latencies,
    print_table,
    read_resident_bytes,
    run_in_new_process,
)
from bench.sweep import TARGET_RECALLS, Curve, create_single_workload, measure_curves
from tools.datasets.cache import get_cache_directory

ENGINES: tuple[type[Engine], ...] = (Bitsieve, Hnswlib)
PLOTTED_RECALLS = (0.85, 0.9, 0.95, 0.975, 0.99)
SPEEDUP_TARGETS = {"pooled-tokens-1m": 10, "minilm": 2.5}
# Maps a data set's name to each engine's curve, by engine name.
CurvesByDataSet = dict[str, dict[str, Curve]]


def measure_open(engine_class: type[Engine], name: str, is_cold: bool) -> tuple[float, int]:
    """Returns the seconds from open to the first result, and the growth in resident bytes.

    If `is_cold` is true, the index is first evicted from the page cache. Otherwise, memory is read
    after 200 more queries.
    """
    dataset = load_dataset(name)
    engine = create_engine(engine_class, dataset)
    if is_cold:
        evict_from_page_cache(get_index_directory(engine_class, dataset))
    baseline_bytes = read_resident_bytes()
    start = time.perf_counter()
    engine.load()
    engine.configure(200)
    engine.query(dataset.queries[0])
    elapsed_s = time.perf_counter() - start
    if not is_cold:
        measure_latencies(engine.query, dataset.queries[:200])
    return elapsed_s, read_resident_bytes() - baseline_bytes


def plot_curves(all_curves: CurvesByDataSet, output_path: Path) -> None:
    import matplotlib.figure

    figure_size = (2.6 * len(all_curves) + 1.5, 3.6)
    figure = matplotlib.figure.Figure(figsize=figure_size, layout="constrained")
    panels = figure.subplots(1, len(all_curves), sharey=True, squeeze=False)[0]
    for panel, (name, curves) in zip(panels, all_curves.items(), strict=True):
        for curve_index, (engine, curve) in enumerate(curves.items()):
            visible_points = curve.points.values()
            panel.semilogy(
                [point.recall for point in visible_points],
                [point.queries_per_second for point in visible_points],
                ".-" if curve_index < 10 else ".--",
                label=engine,
                linewidth=2.5 if curve_index == 0 else 1,
            )
        panel.set(title=name, xlabel="recall@10", xlim=(0.85, 1))
        panel.grid(which="both", alpha=0.25)
    panels[0].set_ylabel("queries per second, one thread")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    figure.savefig(output_path, dpi=100)
    print(f"\nSaved the plot to {output_path}")


def measure_dataset_curves(name: str) -> dict[str, Curve]:
    dataset = load_dataset(name)
    engines = [load_engine(engine_class, dataset) for engine_class in ENGINES]
    curves = measure_curves(engines, create_single_workload(dataset), PLOTTED_RECALLS)
    return {engine.name: curve for engine, curve in curves.items()}


def format_throughput_rows(all_curves: CurvesByDataSet) -> Iterator[list[object]]:
    for name, curves in all_curves.items():
        for target in TARGET_RECALLS:
            bitsieve_point, hnswlib_point = (curve.points.get(target) for curve in curves.values())
            cells = [
                curve.format_throughput(target)
                + (f" ({curve.points[target].p99_s * 1e6:,.0f})" if target in curve.points else "")
                for curve in curves.values()
            ]
            ratio = (
                bitsieve_point.queries_per_second / hnswlib_point.queries_per_second
                if bitsieve_point and hnswlib_point
                else None
            )
            target_cell = ""
            if name in SPEEDUP_TARGETS:
                is_met = (ratio or 0) >= SPEEDUP_TARGETS[name]
                target_cell = f"{SPEEDUP_TARGETS[name]}x: {format_target_status(is_met)}"
            elif target == TARGET_RECALLS[1]:
                target_cell = (
                    f"reaches {target}: {format_target_status(bitsieve_point is not None)}"
                )
            yield [name, target, *cells, f"{ratio:.1f}x" if ratio else "", target_cell]


def measure_resource_rows(names: Sequence[str], reuse: bool) -> Iterator[list[object]]:
    for name in names:
        dataset = load_dataset(name)
        row_count = len(dataset.base)
        hnswlib_metrics = build_index(Hnswlib, dataset, reuse=True)
        for engine_class in ENGINES:
            metrics = (
                hnswlib_metrics
                if engine_class is Hnswlib
                else build_index(engine_class, dataset, reuse)
            )
            cold_s, _ = run_in_new_process(measure_open, engine_class, name, True)
            warm_s, resident_bytes = run_in_new_process(measure_open, engine_class, name, False)
            speedup = hnswlib_metrics["build_s"] / metrics["build_s"]
            target_cell = ""
            if engine_class is Bitsieve and name == "pooled-tokens-1m":
                is_met = resident_bytes <= 200 * row_count and warm_s <= 1
                target_cell = f"200 bytes/row, 1 s warm open: {format_target_status(is_met)}"
            yield [
                name,
                engine_class.name,
                f"{metrics['build_s']:.1f}",
                f"{speedup:.1f}x",
                f"{resident_bytes / row_count:,.1f}",
                f"{metrics['disk_bytes'] / row_count:,.0f}",
                f"{warm_s:.3f}",
                f"{cold_s:.2f}",
                target_cell,
            ]


def run_benchmark(selection: Sequence[str], reuse: bool) -> None:
    names = selection or list(GENERATORS)
    header = [
        "Data set",
        "Engine",
        "Build, s",
        "Build speedup",
        "Resident bytes/row",
        "Disk bytes/row",
    ]
    print_table(
        [*header, "First result, warm, s", "First result, cold, s", "Target"],
        measure_resource_rows(names, reuse),
    )
    all_curves = {name: measure_dataset_curves(name) for name in names}
    header = [
        "Data set",
        "Recall@10",
        "Bitsieve, queries/s (p99, µs)",
        "hnswlib",
        "Speedup",
        "Target",
    ]
    print_table(header, format_throughput_rows(all_curves))
    plot_curves(all_curves, get_cache_directory("results") / "recall-speed.png")
