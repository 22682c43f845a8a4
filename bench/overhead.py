"""The overhead of the Python binding for a single search."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import bitsieve
from bench.measure import format_target_status, print_table

DIM = 768
ROUND_COUNT = 100
CALLS_PER_ROUND = 100
STAGES = ("filter", "codes", "rescore", "originals")
MAX_OVERHEAD_US = 5


def measure_overhead_us(search: Callable[[], bitsieve.Hits]) -> float:
    """Returns the median latency of `search` minus the engine's own stage times, in microseconds.

    The result is an upper bound: it includes engine work outside `STAGES`, such as validating the
    query and parsing the filter.
    """
    overheads_us = []
    for _ in range(ROUND_COUNT):
        timed_hits = []
        for _ in range(CALLS_PER_ROUND):
            start = time.perf_counter_ns()
            hits = search()
            timed_hits.append((time.perf_counter_ns() - start, hits))
        for elapsed_ns, hits in timed_hits:
            overheads_us.append(
                elapsed_ns / 1000 - sum(hits.stats[name]["time_us"] for name in STAGES)
            )
    return float(np.median(overheads_us))


def measure_query_types() -> Iterator[list[object]]:
    vectors = np.random.default_rng(0).normal(size=(10, DIM)).astype(np.float32)
    query = vectors[0]
    with tempfile.TemporaryDirectory() as directory, bitsieve.open(directory, dim=DIM) as db:
        db.upsert(range(10), vectors, metadata=[{"lang": "en"}] * 10)
        db.checkpoint()
        float32_overhead_us = measure_overhead_us(partial(db.search, query))
        is_met = float32_overhead_us < MAX_OVERHEAD_US
        yield [
            "float32 array",
            f"{float32_overhead_us:.1f}",
            f"under {MAX_OVERHEAD_US} µs: {format_target_status(is_met)}",
        ]
        other_searches = {
            "float32 array, with a filter": partial(db.search, query, 10, {"lang": "en"}),
            "float64 array": partial(db.search, query.astype(np.float64)),
            "Python list": partial(db.search, query.tolist()),
        }
        for name, search in other_searches.items():
            yield [name, f"{measure_overhead_us(search):.1f}", ""]


def run_benchmark() -> None:
    print_table(
        [f"Query type ({DIM} dimensions, k=10)", "Overhead, µs", "Target"],
        measure_query_types(),
    )
