"""Skewed queries on vectors larger than memory, with and without a `rescore_memory` budget."""

from pathlib import Path

import numpy as np

import bitsieve
from bench.data.datasets import load_dataset
from bench.databases import copy_database, get_cached_database, remove_temporary_files
from bench.measure import (
    evict_from_page_cache,
    format_target_status,
    limit_memory,
    measure_latencies,
    print_table,
    run_in_new_process,
)

DISTINCT_QUERY_COUNT = 5_000
TIMED_QUERY_COUNT = 3_000
ROW_BYTES = 800  # One int8 rescore vector with its header.
BUDGET_BYTES = 100_000 * ROW_BYTES
# The memory limit, excluding what the process holds at startup: the graph (200 MB), the budget, and
# 40 MB for everything else.
LIMIT_BYTES = 200_000_000 + BUDGET_BYTES + 40_000_000


def measure_throughput(path: Path, budget_bytes: int) -> float:
    """Returns queries per second after a warm-up. A `budget_bytes` of 0 disables the cache.

    Query frequencies follow a Zipf distribution (1 / rank). Each query is the sum of a stored row
    and a held-out row.
    """
    dataset = load_dataset("pooled-tokens-1m")
    rng = np.random.default_rng(0)
    held_out = dataset.queries[rng.integers(len(dataset.queries), size=DISTINCT_QUERY_COUNT)]
    distinct_queries = dataset.base[:DISTINCT_QUERY_COUNT] + held_out
    weights = 1 / np.arange(1, DISTINCT_QUERY_COUNT + 1)
    queries = distinct_queries[
        rng.choice(DISTINCT_QUERY_COUNT, 3 * TIMED_QUERY_COUNT, p=weights / weights.sum())
    ]
    evict_from_page_cache(path)
    with (
        limit_memory(LIMIT_BYTES),
        bitsieve.open(path, rescore_memory=budget_bytes or "disk") as db,
    ):
        return float(1 / measure_latencies(db.search, queries)[-TIMED_QUERY_COUNT:].mean())


def run_benchmark() -> None:
    path = copy_database(get_cached_database(load_dataset("pooled-tokens-1m")), "rescore-memory")
    with bitsieve.open(path) as db:
        db.rebuild(originals="none", allow_loss=True, progress=False)
    rounds = [
        [run_in_new_process(measure_throughput, path, budget) for budget in (0, BUDGET_BYTES)]
        for _ in range(2)
    ]
    disk_rate, cached_rate = np.max(rounds, axis=0)
    ratio = cached_rate / disk_rate
    print_table(
        ["No budget, queries/s", "Budget for 10% of the rows, queries/s", "Speedup", "Target"],
        [
            [
                f"{disk_rate:,.0f}",
                f"{cached_rate:,.0f}",
                f"{ratio:.2f}x",
                f"1.2x: {format_target_status(ratio >= 1.2)}",
            ]
        ],
    )
    remove_temporary_files()
