"""The speedup of two threads on two cores over one thread on one core."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import bitsieve
from bench.data.datasets import load_dataset
from bench.data.truth import Matrix
from bench.databases import get_cached_database, measure_build_seconds, prepare_temporary_path
from bench.measure import format_target_status, measure_seconds, print_table, run_in_new_process

DATASET_NAMES = ("mpnet", "fashion-mnist", "minilm", "pooled-tokens-300k")
BUILD_ROUNDS = 3
SEARCH_ROUNDS = 8
MIN_SPEEDUP = 1.8


def measure_build_on_cores(name: str, core_count: int) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    dataset = load_dataset(name)
    dataset.base.sum()  # Loads the input into the page cache before timing starts.
    return measure_build_seconds(prepare_temporary_path("threads"), dataset.base, dataset.metric)


def measure_search_speedups(name: str) -> list[float]:
    """Returns the two-thread speedups of `search_batch`, and of `search` from Python threads."""
    dataset = load_dataset(name)
    queries = np.tile(dataset.queries, (4, 1))
    with bitsieve.open(get_cached_database(dataset)) as db, ThreadPoolExecutor(2) as pool:

        def search_each(thread_queries: Matrix) -> None:
            for query in thread_queries:
                db.search(query)

        def measure_searches(threads: int) -> tuple[float, float]:
            return (
                measure_seconds(lambda: db.search_batch(queries, threads=threads)),
                measure_seconds(
                    lambda: list(pool.map(search_each, np.array_split(queries, threads)))
                ),
            )

        one_thread_s, two_threads_s = np.min(
            [[measure_searches(1), measure_searches(2)] for _ in range(SEARCH_ROUNDS)], axis=0
        )
    return list(one_thread_s / two_threads_s)


def measure_speedups(names: Sequence[str]) -> Iterator[list[object]]:
    for name in names:
        build_times = [
            run_in_new_process(measure_build_on_cores, name, core_count)
            for core_count in (1, 2) * BUILD_ROUNDS
        ]
        speedups = [
            min(build_times[::2]) / min(build_times[1::2]),
            *run_in_new_process(measure_search_speedups, name),
        ]
        yield [
            name,
            *(
                f"{speedup:.2f}x: {format_target_status(speedup >= MIN_SPEEDUP)}"
                for speedup in speedups
            ),
        ]
    prepare_temporary_path("threads")  # Deletes the last database.


def run_benchmark(selection: Sequence[str]) -> None:
    header = [
        f"Speedup with two threads (target {MIN_SPEEDUP}x)",
        "Ingest",
        "Batch search",
        "Search from Python threads",
    ]
    print_table(header, measure_speedups(selection or DATASET_NAMES))
