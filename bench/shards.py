"""The overhead of two Ray shards over direct search, and projected costs at larger sizes."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import bitsieve
from bench.cluster import local_cluster
from bench.data.datasets import DataSet, load_dataset
from bench.data.truth import Matrix, exact_neighbours, recall
from bench.databases import prepare_temporary_path
from bench.measure import format_target_status, measure_interleaved, print_table
from bitsieve.ray import ShardedDatabase
from tools.datasets.cache import get_cache_directory

DATASET_NAME = "pooled-tokens-1m"
SHARDED_ROWS = 200_000
ROWS_PER_WRITE = 10_000
RECALL_QUERY_COUNT = 300
SMALL_BATCH_SIZE = 32
SMALL_ROW_COUNT, LARGE_ROW_COUNT = 30_000, 300_000
# The workload that the projections assume.
QUERIES_PER_SECOND, ROWS_PER_DAY = 4_200, 3_000_000
# Each entry is (row count, dimension, shard count).
PROJECTED_DEPLOYMENTS = ((120_000_000, 256, 2), (250_000_000, 1024, 4))


class CallCost(NamedTuple):
    """The CPU seconds per query and shard that Ray and result merging add."""

    client_s: float
    actor_s: float


def measure_cpu_seconds(action: Callable[[], object], pids: list[int]) -> list[float]:
    """Returns the user plus system CPU seconds that each of `pids` uses during `action`."""

    def read_cpu_seconds() -> Any:
        # After the command name, fields 11 and 12 are utime and stime in clock ticks: see proc(5).
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
        return np.array([int(f[11]) + int(f[12]) for f in fields]) / os.sysconf("SC_CLK_TCK")

    before = read_cpu_seconds()
    action()
    return list(read_cpu_seconds() - before)


def ingest_rows(db: bitsieve.Database | ShardedDatabase, base: Matrix) -> None:
    for start in range(0, len(base), ROWS_PER_WRITE):
        rows = base[start : start + ROWS_PER_WRITE]
        ids = range(start, start + len(rows))
        db.upsert(ids, rows, [f"passage {id_}" for id_ in ids])
    db.checkpoint()


def compare_with_direct_search(
    db: ShardedDatabase, shards: list[bitsieve.Database], dataset: DataSet
) -> dict[int, CallCost]:
    """Prints the throughput and latency of `db`, and of searching `shards` in this process.

    Direct batch search also uses every core, but does not merge the shards' results. Returns Ray's
    CPU overhead, keyed by batch size.
    """

    def search_directly(queries: Matrix) -> object:
        return [(hits.ids, hits.scores) for shard in shards for hits in shard.search_batch(queries)]

    def split_queries(batch_size: int) -> list[Matrix]:
        return [
            dataset.queries[start : start + batch_size]
            for start in range(0, len(dataset.queries), batch_size)
        ]

    def measure_throughputs() -> Iterator[list[object]]:
        for batch_size in (len(dataset.queries), 100, SMALL_BATCH_SIZE):
            times = measure_interleaved(
                {"direct": search_directly, "ray": db.search_batch}, split_queries(batch_size), 5
            )
            ray_rate, direct_rate = (
                len(dataset.queries) / times[key].sum() for key in ("ray", "direct")
            )
            status = (
                format_target_status(ray_rate >= 0.75 * direct_rate)
                if batch_size == len(dataset.queries)
                else ""
            )
            yield [
                batch_size,
                f"{direct_rate:,.0f}",
                f"{ray_rate:,.0f}",
                f"{ray_rate / direct_rate:.0%}",
                status,
            ]

    print_table(
        ["Batch size", "Direct, queries/s", "Ray, queries/s", "Ray / direct", "Target: 75%"],
        measure_throughputs(),
    )
    sample_queries = dataset.queries[:RECALL_QUERY_COUNT]
    ground_truth = exact_neighbours(dataset.base, sample_queries, dataset.metric, 10)
    merged_recall = recall([hits.ids for hits in db.search_batch(sample_queries)], ground_truth)
    print(f"\nMerged recall@10 at a target of 0.98: {merged_recall:.3f}")

    searches: dict[str, Callable[[Matrix], object]] = {
        "Direct, shards searched sequentially": lambda query: [
            shard.search(query).ids for shard in shards
        ],
        "Ray": db.search,
        "Ray, with documents": lambda query: db.search(query).documents,
    }
    latencies_ms = {
        name: np.percentile(latencies, [50, 99]) * 1e3
        for name, latencies in measure_interleaved(searches, sample_queries).items()
    }
    direct_ms = next(iter(latencies_ms.values()))
    print_table(
        ["Single query", "p50, ms", "p99, ms", "Overhead at p50, ms"],
        (
            [name, *(f"{ms:.2f}" for ms in (*percentiles, percentiles[0] - direct_ms[0]))]
            for name, percentiles in latencies_ms.items()
        ),
    )

    def search_twice(search: Callable[[Matrix], object], batch_size: int) -> None:
        for batch in split_queries(batch_size) * 2:
            search(batch)

    def search_on_one_thread(queries: Matrix) -> object:
        return [shard.search_batch(queries, threads=1) for shard in shards]

    pids = [os.getpid(), *(shard_stats["actors"][0]["pid"] for shard_stats in db.stats()["shards"])]
    call_count, costs = 2 * len(dataset.queries) * len(shards), {}
    for batch_size in (1, SMALL_BATCH_SIZE):
        engine_s = measure_cpu_seconds(
            partial(search_twice, search_on_one_thread, batch_size), pids
        )[0]
        search_on_ray = partial(search_twice, partial(db.search_batch, threads=1), batch_size)
        client_s, *actors_s = measure_cpu_seconds(search_on_ray, pids)
        costs[batch_size] = CallCost(client_s / call_count, (sum(actors_s) - engine_s) / call_count)
    print_table(
        ["Batch size", "CPU overhead per query and shard: client, µs", "Actor, µs"],
        (
            [batch_size, *(f"{cost_s * 1e6:,.0f}" for cost_s in cost)]
            for batch_size, cost in costs.items()
        ),
    )
    return costs


def measure_ray_overhead(reuse: bool) -> dict[int, CallCost]:
    dataset = load_dataset(DATASET_NAME)
    dataset = replace(dataset, base=dataset.base[:SHARDED_ROWS])
    path = get_cache_directory("indexes", "bitsieve") / "two-shards"
    with local_cluster("a", "b"):
        if not (reuse and path.exists()):
            temporary_path = prepare_temporary_path("shards")
            with ShardedDatabase.open(temporary_path, dataset.base.shape[1], shards=2) as db:
                ingest_rows(db, dataset.base)
            if path.exists():
                path.rename(prepare_temporary_path("outdated"))
            temporary_path.rename(path)
        with ShardedDatabase.open(path) as db:
            shards = [bitsieve.open(shard, readonly=True) for shard in sorted(path.glob("shard-*"))]
            return compare_with_direct_search(db, shards, dataset)


def create_projection(dim: int, source_dim: int) -> Matrix:
    """Returns a random `source_dim` x `dim` matrix with orthonormal rows or columns.

    It changes the dimension of real embeddings and approximately preserves their angles.
    """
    size = max(dim, source_dim)
    orthogonal_matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    return np.asarray(orthogonal_matrix[:source_dim, :dim], np.float32)


def build_projected_database(row_count: int, dim: int, reuse: bool) -> tuple[Path, float]:
    """Returns the path of a `row_count` x `dim` database, and its build's CPU seconds per row."""
    directory = get_cache_directory("indexes", "bitsieve")
    path, metrics_path = directory / f"{row_count}x{dim}.db", directory / f"{row_count}x{dim}.json"
    if not (reuse and metrics_path.exists()):
        metrics_path.unlink(missing_ok=True)
        if path.exists():
            path.rename(prepare_temporary_path("outdated"))
        source = load_dataset(DATASET_NAME).base[:row_count]
        base = source @ create_projection(dim, source.shape[1])
        start = time.process_time()
        with bitsieve.open(path, dim=dim) as db:
            ingest_rows(db, base)
        metrics_path.write_text(json.dumps((time.process_time() - start) / row_count))
    return path, float(json.loads(metrics_path.read_text()))


def measure_engine_costs(row_count: int, dim: int, reuse: bool) -> tuple[float, float]:
    """Returns the seconds per default search on one thread, and the CPU seconds per written row."""
    path, write_s = build_projected_database(row_count, dim, reuse)
    queries = load_dataset(DATASET_NAME).queries
    with bitsieve.open(path, readonly=True) as db:
        times = measure_interleaved(
            {0: db.search}, queries @ create_projection(dim, queries.shape[1])
        )
    return float(times[0].mean()), write_s


def print_projection(
    row_count: int, dim: int, shard_count: int, call_costs: dict[int, CallCost], reuse: bool
) -> None:
    """Prints the projected resources per shard for one deployment.

    The projection assumes that every tenfold increase in rows multiplies a cost by the factor
    measured from `SMALL_ROW_COUNT` to `LARGE_ROW_COUNT`, or by 1 if that is larger.
    """
    small_costs, large_costs = (
        np.array(measure_engine_costs(size, dim, reuse))
        for size in (SMALL_ROW_COUNT, LARGE_ROW_COUNT)
    )
    orders_of_magnitude = math.log10(row_count / shard_count / LARGE_ROW_COUNT)
    search_s, write_s = (
        large_costs * np.maximum(large_costs / small_costs, 1) ** orders_of_magnitude
    )
    print_table(
        [f"{dim}-d, rows per database", "Search, µs", "Write, CPU µs/row"],
        [
            [f"{SMALL_ROW_COUNT:,}", *(f"{cost_s * 1e6:,.0f}" for cost_s in small_costs)],
            [f"{LARGE_ROW_COUNT:,}", *(f"{cost_s * 1e6:,.0f}" for cost_s in large_costs)],
            [
                f"{row_count // shard_count:,}, projected",
                f"{search_s * 1e6:,.0f}",
                f"{write_s * 1e6:,.0f}",
            ],
        ],
    )
    plan = bitsieve.plan(row_count // shard_count, dim)
    estimates = {
        "Graph in memory, GB": plan["memory_bytes"] / 1e9,
        "int8 rescore vectors, GB": plan["rescore"]["disk_bytes"] / 1e9,
        "Disk, GB": plan["disk_bytes"] / 1e9,
        "int8 rows read per second": QUERIES_PER_SECOND * plan["rescore"]["reads"],
        "fp32 rows read per second": QUERIES_PER_SECOND * plan["originals"]["reads"],
        "Cores for searches": QUERIES_PER_SECOND * search_s,
        "Core-minutes for the daily ingest": ROWS_PER_DAY / shard_count * write_s / 60,
        "Core-hours for the initial load": row_count / shard_count * write_s / 3600,
    }
    for size, cost in call_costs.items():
        estimates[f"Cores for Ray in the actors, batches of {size}"] = (
            QUERIES_PER_SECOND * cost.actor_s
        )
        estimates[f"Cores in the clients, batches of {size}"] = QUERIES_PER_SECOND * cost.client_s
    print_table(
        [f"Projection: {row_count:,} x {dim}-d", f"Each of {shard_count} shards"],
        ([name, f"{value:,.2f}"] for name, value in estimates.items()),
    )


def run_benchmark(reuse: bool = False) -> None:
    call_costs = measure_ray_overhead(reuse)
    for row_count, dim, shard_count in PROJECTED_DEPLOYMENTS:
        print_projection(row_count, dim, shard_count, call_costs, reuse)
