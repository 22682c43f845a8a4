"""The time of Bitsieve's durable build, with all its background work, versus hnswlib's build."""

from collections.abc import Sequence

from bench.build import build_index, load_engine
from bench.data.datasets import load_dataset
from bench.engines.bitsieve_adapter import Bitsieve
from bench.engines.libraries import Hnswlib
from bench.measure import format_target_status, print_table, wait_until_idle

MIN_SPEEDUPS = {"pooled-tokens-1m": 8}


def measure_build(name: str) -> list[object]:
    """Bitsieve is always built. hnswlib is built once, and its time is cached."""
    dataset = load_dataset(name)
    hnswlib_s = build_index(Hnswlib, dataset, reuse=True)["build_s"]
    metrics = build_index(Bitsieve, dataset, reuse=False)
    # Work that `close` left to the next writer, or to its first query, is part of the build.
    with load_engine(Bitsieve, dataset).index as db:
        db.search(dataset.queries[0])
        deferred_s = wait_until_idle()
        kernels = db.stats()["kernels"]
    speedup = hnswlib_s / (metrics["build_s"] + deferred_s)
    min_speedup = MIN_SPEEDUPS.get(name)
    return [
        name,
        kernels,
        f"{metrics['build_s']:.1f}",
        f"{metrics['build_cpu_s']:.1f}",
        f"{deferred_s:.1f}",
        f"{hnswlib_s:.1f}",
        f"{speedup:.1f}x",
        f"{min_speedup}x: {format_target_status(speedup >= min_speedup)}" if min_speedup else "",
    ]


def run_benchmark(selection: Sequence[str]) -> None:
    header = ["Data set", "Kernels", "Build, s", "CPU, s", "Background work after reopening, s"]
    print_table(
        [*header, "hnswlib, s", "Speedup", "Target"], map(measure_build, selection or MIN_SPEEDUPS)
    )
