"""The cost of `rebuild`, its effect on concurrent searches, and the accuracy of `plan`."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from bench.build import build_index
from bench.data.datasets import load_dataset
from bench.databases import (
    copy_database,
    get_cached_database,
    measure_build_seconds,
    measure_recall,
    prepare_temporary_path,
    remove_temporary_files,
)
from bench.engines.bitsieve_adapter import Bitsieve
from bench.measure import (
    format_ratio_row,
    format_target_status,
    measure_latencies,
    print_table,
    run_in_new_process,
)

TableRow = list[object]
DATASET_NAME = "pooled-tokens-1m"
REDUCED_SETTINGS: dict[str, Any] = {"index_dim": 256, "originals": "none"}
# The heap allowed for row batches, the PCA sample and calibration. The write buffer is stored in
# log files and needs none.
FIXED_BUFFER_BYTES = 128e6


def read_heap_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def measure_rebuild(path: Path, settings: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Returns the report of a rebuild with `settings`, and its peak heap growth in bytes."""
    with bitsieve.open(path) as db:
        heap_samples, stop_event = [read_heap_bytes()], threading.Event()

        def sample_heap() -> None:
            while not stop_event.wait(0.02):
                heap_samples.append(read_heap_bytes())

        sampler = threading.Thread(target=sample_heap)
        sampler.start()
        report = db.rebuild(allow_loss=True, progress=False, **settings)
        stop_event.set()
        sampler.join()
    return report, max(heap_samples) - heap_samples[0]


def compare_with_plan(label: str, path: Path, settings: dict[str, Any]) -> Iterator[TableRow]:
    with bitsieve.open(path, readonly=True) as db:
        stats = db.stats()
        planned = bitsieve.plan(stats["rows"], stats["dim"], **settings)
        reads = db.evaluate(load_dataset(DATASET_NAME).queries[:200])["reads"]
    for name in ("memory", "disk"):
        predicted, actual = planned[f"{name}_bytes"], stats[f"{name}_bytes"]
        status = format_target_status(abs(predicted / actual - 1) <= 0.05)
        cells = [
            f"{predicted / 1e6:,.1f} MB",
            f"{actual / 1e6:,.1f} MB",
            f"{predicted / actual:.3f}x",
        ]
        yield [f"{label}: predicted vs. actual {name}", *cells, f"within 5%: {status}"]
    tiers = {"graph": "codes", "rescore": "rescore", "originals": "originals"}
    yield [
        f"{label}: predicted vs. actual rows read (1-bit / int8 / fp32)",
        " / ".join(f"{planned[tier]['reads']:,.0f}" for tier in tiers),
        " / ".join(f"{reads[stage]:,.0f}" for stage in tiers.values()),
        "",
        "",
    ]


def measure_reduced_rebuilds() -> Iterator[TableRow]:
    dataset = load_dataset(DATASET_NAME)
    build_s = build_index(Bitsieve, dataset, reuse=True)["build_s"]
    yield from compare_with_plan("Default settings", get_cached_database(dataset), {})

    path = copy_database(get_cached_database(dataset), "rebuilt")
    report, _ = run_in_new_process(measure_rebuild, path, {"rescore": "int4", "originals": "fp16"})
    yield format_ratio_row(
        "Rebuild to int4 and fp16 vs. initial build", report["elapsed_s"], build_s, "s", 0.25
    )

    path = copy_database(get_cached_database(dataset), "rebuilt")
    report, extra_heap_bytes = run_in_new_process(measure_rebuild, path, REDUCED_SETTINGS)
    yield format_ratio_row(
        "Rebuild to 256-d without originals vs. initial build", report["elapsed_s"], build_s, "s", 1
    )
    max_heap_bytes = report["memory_bytes"] + FIXED_BUFFER_BYTES
    yield format_ratio_row(
        "Heap growth of the 256-d rebuild vs. new graph size + 128 MB",
        extra_heap_bytes / 1e6,
        max_heap_bytes / 1e6,
        "MB",
        1,
    )
    yield format_ratio_row(
        "Disk per row at 256-d vs. 480 bytes", report["disk_bytes"] / len(dataset.base), 480, "B", 1
    )
    yield from compare_with_plan("256-d without originals", path, REDUCED_SETTINGS)


def measure_concurrent_search() -> Iterator[TableRow]:
    dataset = load_dataset("minilm")
    path = prepare_temporary_path("rebuilt")
    build_s = measure_build_seconds(path, dataset.base)
    with bitsieve.open(path) as db:
        elapsed_s = db.rebuild(progress=False)["elapsed_s"]
        yield format_ratio_row(
            "minilm: rebuild with unchanged settings vs. initial build", elapsed_s, build_s, "s", 1
        )

        measure_recall(db, dataset)  # Warm-up: faults in the pages of the new files.
        idle_latencies = measure_latencies(db.search, np.tile(dataset.queries, (20, 1)))
        rebuild_thread = threading.Thread(target=db.rebuild, kwargs={"progress": False})
        rebuild_thread.start()
        rebuild_latencies = []
        while rebuild_thread.is_alive():
            rebuild_latencies.append(measure_latencies(db.search, dataset.queries))
        p99_us = [
            float(np.percentile(times, 99)) * 1e6 for times in (rebuild_latencies, idle_latencies)
        ]
        yield format_ratio_row(
            "minilm: search p99 during a rebuild vs. idle", p99_us[0], p99_us[1], "µs", 3
        )


# Maps each command-line argument to the measurement that it selects.
PARTS = {"on_the_million": measure_reduced_rebuilds, "on_minilm": measure_concurrent_search}


def run_benchmark(selection: list[str]) -> None:
    parts = [part for name, part in PARTS.items() if not selection or name in selection]
    print_table(
        ["Measurement", "Value", "Reference", "Ratio", "Target"],
        (row for part in parts for row in part()),
    )
    remove_temporary_files()
