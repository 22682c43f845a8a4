"""The costs of churn, deletion, concurrent ingest, reader processes, reopening and recovery."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.synchronize import Barrier, Event
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from bench.churn import measure_churn, measure_daily_batches, measure_memory
from bench.data.datasets import DataSet, load_dataset, split_selection
from bench.databases import (
    copy_database,
    get_cached_database,
    measure_build_seconds,
    prepare_temporary_path,
    remove_temporary_files,
)
from bench.measure import (
    SPAWN_CONTEXT,
    format_ratio_row,
    format_target_status,
    measure_latencies,
    measure_seconds,
    print_table,
    read_resident_bytes,
)

TableRow = list[object]
DATASET_NAME = "pooled-tokens-1m"


def measure_delete_half() -> Iterator[TableRow]:
    dataset = load_dataset("minilm")
    with bitsieve.open(copy_database(get_cached_database(dataset), "halved")) as db:
        delete_s = measure_seconds(
            lambda: db.delete(np.arange(1, len(dataset.base), 2))
        ) + measure_seconds(db.compact)
    build_s = measure_build_seconds(prepare_temporary_path("half"), np.array(dataset.base[::2]))
    yield format_ratio_row(
        "Deleting half the rows and compacting vs. building the other half",
        delete_s,
        build_s,
        "s",
        1,
    )


def write_until_stopped(
    stop: threading.Event | Event, db: bitsieve.Database, dataset: DataSet, core: int
) -> None:
    """Upserts new rows until `stop` is set, with this thread pinned to `core`.

    New threads inherit the CPU affinity, so the database's background work also runs on `core`.
    """
    os.sched_setaffinity(0, {core})
    for start in range(0, len(dataset.base), 1000):
        if stop.is_set():
            return
        db.upsert(
            np.arange(start, start + 1000) + len(dataset.base),
            np.roll(dataset.base[start : start + 1000], 1, axis=1),
        )


def write_in_process(stop: Event, started: Event, path: Path, core: int) -> None:
    dataset = load_dataset(DATASET_NAME)
    with bitsieve.open(path, threads=1) as db:
        started.set()
        write_until_stopped(stop, db, dataset, core)


def measure_p99_us(db: bitsieve.Database, dataset: DataSet, pass_count: int) -> float:
    return float(
        np.percentile(measure_latencies(db.search, np.tile(dataset.queries, (pass_count, 1))), 99)
        * 1e6
    )


def measure_search_during_ingest() -> Iterator[TableRow]:
    dataset = load_dataset(DATASET_NAME)
    cores = sorted(os.sched_getaffinity(0))
    path = copy_database(get_cached_database(dataset), "growing")
    os.sched_setaffinity(0, {cores[0]})
    with bitsieve.open(path, threads=1) as db:
        measure_p99_us(db, dataset, 1)
        idle_p99_us = measure_p99_us(db, dataset, 4)
        stop = threading.Event()
        writer = threading.Thread(target=write_until_stopped, args=(stop, db, dataset, cores[-1]))
        writer.start()
        ingest_p99_us = measure_p99_us(db, dataset, 10)
        stop.set()
        writer.join()
    yield format_ratio_row(
        "Search p99 while another thread ingests vs. idle", ingest_p99_us, idle_p99_us, "µs", 2
    )

    with bitsieve.open(path, readonly=True) as db:
        measure_p99_us(db, dataset, 1)
        idle_p99_us = measure_p99_us(db, dataset, 4)
        stop_process, started = SPAWN_CONTEXT.Event(), SPAWN_CONTEXT.Event()
        process = SPAWN_CONTEXT.Process(
            target=write_in_process, args=(stop_process, started, path, cores[-1])
        )
        process.start()
        started.wait()
        ingest_p99_us = measure_p99_us(db, dataset, 10)
        stop_process.set()
        process.join()
    os.sched_setaffinity(0, cores)
    yield format_ratio_row(
        "Read-only search p99 while another process ingests vs. idle",
        ingest_p99_us,
        idle_p99_us,
        "µs",
        2,
    )


def report_reader_memory(path: Path, barrier: Barrier, sizes: Any) -> None:
    """Puts this reader's resident bytes on the queue `sizes`, while all readers are open."""
    queries = load_dataset(DATASET_NAME).queries[:300]
    baseline_bytes = read_resident_bytes()
    with bitsieve.open(path, readonly=True) as db:
        measure_latencies(db.search, queries)
        barrier.wait()
        sizes.put(read_resident_bytes() - baseline_bytes)
        barrier.wait()


def measure_reader_memory() -> Iterator[TableRow]:
    path = copy_database(get_cached_database(load_dataset(DATASET_NAME)), "shared")
    dataset = load_dataset(DATASET_NAME)
    # Write some rows, so that readers must apply incremental changes to the saved graph.
    with bitsieve.open(path) as db:
        db.upsert(np.arange(2000) + len(dataset.base), np.roll(dataset.base[:2000], 1, axis=1))

    def measure_total_mb(reader_count: int) -> float:
        barrier, sizes = SPAWN_CONTEXT.Barrier(reader_count), SPAWN_CONTEXT.Queue()
        readers = [
            SPAWN_CONTEXT.Process(target=report_reader_memory, args=(path, barrier, sizes))
            for _ in range(reader_count)
        ]
        for reader in readers:
            reader.start()
        total_bytes = sum(sizes.get() for _ in readers)
        for reader in readers:
            reader.join()
        return float(total_bytes / 1e6)

    yield format_ratio_row(
        "Memory of four reader processes vs. one",
        measure_total_mb(4),
        measure_total_mb(1),
        "MB",
        1.5,
    )


def read_bytes_written() -> int:
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def measure_reopen() -> Iterator[TableRow]:
    dataset = load_dataset(DATASET_NAME)
    path = copy_database(get_cached_database(dataset), "reopened")

    def measure_first_result_s() -> float:
        start = time.perf_counter()
        with bitsieve.open(path) as db:
            db.search(dataset.queries[0])
            return time.perf_counter() - start

    def upsert_one_row(id_: int) -> None:
        with bitsieve.open(path) as db:
            db.upsert([-id_], dataset.queries[id_])

    open_times, upsert_times, written_bytes = [], [], []
    for id_ in range(1, 8):
        open_times.append(measure_seconds(lambda: bitsieve.open(path).close()))
        baseline_bytes = read_bytes_written()
        upsert_times.append(measure_seconds(partial(upsert_one_row, id_)))
        written_bytes.append(read_bytes_written() - baseline_bytes)
    yield format_ratio_row(
        "Open, add one row and close vs. open and close",
        np.median(upsert_times) * 1e3,
        np.median(open_times) * 1e3,
        "ms",
        2,
    )
    yield [
        "Maximum bytes written to open, add one row and close",
        f"{max(written_bytes):,}",
        "",
        "",
        f"under 1 MB: {format_target_status(max(written_bytes) < 1e6)}",
    ]

    clean_times, recovery_times = [], []
    for pause_s in (1.5, 2.5, 3.5, 4.5, 5.5):
        path = copy_database(get_cached_database(dataset), "reopened")
        clean_times.append(measure_first_result_s())
        started, unset_stop_event = SPAWN_CONTEXT.Event(), SPAWN_CONTEXT.Event()
        writer = SPAWN_CONTEXT.Process(
            target=write_in_process,
            args=(unset_stop_event, started, path, max(os.sched_getaffinity(0))),
        )
        writer.start()
        started.wait()
        time.sleep(pause_s)
        writer.kill()
        writer.join()
        recovery_times.append(measure_first_result_s())
    for statistic, elapsed_s in (
        ("median", np.median(recovery_times)),
        ("worst", max(recovery_times)),
    ):
        label = f"First result after SIGKILL ({statistic} of 5) vs. after a clean close (median)"
        yield format_ratio_row(label, elapsed_s * 1e3, np.median(clean_times) * 1e3, "ms", 3)


# Maps each command-line argument to the measurement that it selects.
PARTS = {
    "delete_half": measure_delete_half,
    "search_beside_a_writer": measure_search_during_ingest,
    "readers_share_memory": measure_reader_memory,
    "reopen": measure_reopen,
}
# The measurements that take the name of a data set. "churn" includes the rows of "memory".
DATASET_PARTS: dict[str, Callable[[str], Iterable[TableRow]]] = {
    "churn": measure_churn,
    "daily": measure_daily_batches,
    "memory": measure_memory,
}


def run_benchmark(selection: list[str]) -> None:
    """`selection` may contain parts, and the data sets for those in `DATASET_PARTS`."""
    part_names, dataset_names = split_selection(selection, [*DATASET_PARTS, *PARTS])

    def measure_parts() -> Iterator[TableRow]:
        for part_name in part_names or ["churn", "daily", *PARTS]:
            if part_name in PARTS:
                yield from PARTS[part_name]()
                continue
            for dataset_name in dataset_names or [DATASET_NAME]:
                yield from DATASET_PARTS[part_name](dataset_name)

    print_table(["Measurement", "Value", "Reference", "Ratio", "Target"], measure_parts())
    remove_temporary_files()
