"""Search speed and memory after many writes, with no manual checkpoint or compaction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import bitsieve
from bench.data.datasets import DataSet, load_query_sets
from bench.data.truth import Ids, Matrix, exact_neighbours
from bench.databases import measure_build_seconds, prepare_temporary_path
from bench.engines.base import K
from bench.engines.bitsieve_adapter import Bitsieve, upsert_in_batches
from bench.measure import (
    format_ratio_row,
    format_target_status,
    read_resident_bytes,
    run_in_new_process,
    wait_until_idle,
)
from bench.sweep import TARGET_RECALLS, create_single_workload, measure_curves

TableRow = list[object]
MAX_ROW_COUNT = 200_000
ROUND_COUNT = 100
CHURN_FRACTION = 0.02
MIN_RELATIVE_THROUGHPUT = 0.85
# The resident bytes that a row may take in addition to its 1-bit code.
MAX_OVERHEAD_BYTES = 104


def compute_row_count(dataset: DataSet) -> int:
    """Returns the size of the database. Churn needs the remaining rows as replacements."""
    return min(MAX_ROW_COUNT, len(dataset.base) * 3 // 4)


def create_temporary_engine(name: str, dataset: DataSet) -> Bitsieve:
    directory = prepare_temporary_path(name)
    directory.mkdir()
    return Bitsieve(directory, dataset.metric, dataset.base.shape[1])


def plan_churn(dataset: DataSet) -> tuple[list[tuple[Ids, Ids]], Ids]:
    """Returns each round's ids and their new base rows, and every id's base row at the end.

    A round takes the base rows that have been outside the database longest.
    """
    row_count = compute_row_count(dataset)
    rows_per_round = round(row_count * CHURN_FRACTION)
    stored_rows, unused_rows = np.arange(row_count), np.arange(row_count, len(dataset.base))
    rng = np.random.default_rng(0)
    rounds = []
    for _ in range(ROUND_COUNT):
        ids = rng.choice(row_count, rows_per_round, replace=False)
        new_rows = unused_rows[:rows_per_round].copy()
        unused_rows = np.concatenate([unused_rows[rows_per_round:], stored_rows[ids]])
        stored_rows[ids] = new_rows
        rounds.append((ids, new_rows))
    return rounds, stored_rows


def measure_memory_rows(
    label: str, db: bitsieve.Database, dataset: DataSet, baseline_bytes: int
) -> list[TableRow]:
    """Returns the bytes per row once `db` has served queries and finished its background work."""
    for query in dataset.queries[:200]:
        db.search(query)
    wait_until_idle()
    stats = db.stats()
    max_bytes = -(-dataset.base.shape[1] // 128) * 16 + MAX_OVERHEAD_BYTES
    return [
        [
            f"Resident bytes/row {label}, {source}",
            f"{size / stats['rows']:.1f}",
            "",
            "",
            f"at most {max_bytes}: {format_target_status(size <= max_bytes * stats['rows'])}",
        ]
        for source, size in (
            ("growth of the writer process", read_resident_bytes() - baseline_bytes),
            ("`memory_bytes`", stats["memory_bytes"]),
        )
    ]


def compare_with_fresh_build(
    label: str, engine: Bitsieve, query_sets: dict[str, DataSet], rows: Matrix, readonly: bool
) -> Iterator[TableRow]:
    """Compares the open `engine` with a fresh build of `rows`, which are its vectors by id.

    `readonly` is how `engine` was opened. The fresh build is opened in the same way.
    """
    fresh = create_temporary_engine("fresh", query_sets["rows"])
    measure_build_seconds(fresh.directory / "index.db", rows, fresh.metric)
    with bitsieve.open(fresh.path, readonly=readonly) as fresh.index:
        wait_until_idle()
        for query_set, dataset in query_sets.items():
            ground_truth = exact_neighbours(rows, dataset.queries, dataset.metric, K)
            workload = create_single_workload(replace(dataset, ground_truth=ground_truth))
            curves = measure_curves([engine, fresh], workload)
            for target in TARGET_RECALLS:
                throughput, fresh_throughput = (
                    curve.get_throughput(target) for curve in curves.values()
                )
                is_met = throughput > 0 and throughput >= MIN_RELATIVE_THROUGHPUT * fresh_throughput
                yield [
                    f"Queries/s {label} vs. fresh build, {query_set}, recall {target}",
                    *(curve.format_throughput(target) for curve in curves.values()),
                    f"{throughput / fresh_throughput:.2f}x" if fresh_throughput else "",
                    f"at least {MIN_RELATIVE_THROUGHPUT}x: {format_target_status(is_met)}",
                ]
        disk_mb, fresh_disk_mb = (
            db.stats()["disk_bytes"] / 1e6 for db in (engine.index, fresh.index)
        )
        yield format_ratio_row(f"Disk {label} vs. fresh build", disk_mb, fresh_disk_mb, "MB", 1.4)


def format_size_row(db: bitsieve.Database) -> TableRow:
    stats = db.stats()
    return ["Database", f"{stats['rows']:,} x {stats['dim']}, {stats['kernels']}", "", "", ""]


def run_churn(name: str, includes_speed: bool) -> list[TableRow]:
    """Builds a database and replaces 2% of its rows 100 times, all through one handle."""
    query_sets = load_query_sets(name)
    dataset = query_sets["rows"]
    rounds, stored_rows = plan_churn(dataset)
    engine = create_temporary_engine("churned", dataset)
    # One buffer, written before the baseline, keeps the benchmark's allocations out of the result.
    batch = np.ones((len(rounds[0][0]), engine.dim), np.float32)
    baseline_bytes = read_resident_bytes()
    with bitsieve.open(engine.path, dim=engine.dim, metric=engine.metric) as db:
        upsert_in_batches(db, dataset.base[: len(stored_rows)])
        rows = measure_memory_rows("after the build", db, dataset, baseline_bytes)
        for ids, new_rows in rounds:
            db.upsert(ids, np.take(dataset.base, new_rows, axis=0, out=batch, mode="clip"))
        rows += measure_memory_rows("after churn", db, dataset, baseline_bytes)
        if includes_speed:
            engine.index = db
            rows += compare_with_fresh_build(
                "after churn", engine, query_sets, dataset.base[stored_rows], readonly=False
            )
        return [format_size_row(db), *rows]


def measure_churn(name: str) -> list[TableRow]:
    load_query_sets(name)  # Generating data would leave free heap memory in the measured process.
    return run_in_new_process(run_churn, name, True)


def measure_memory(name: str) -> list[TableRow]:
    load_query_sets(name)
    return run_in_new_process(run_churn, name, False)


def measure_daily_batches(name: str) -> Iterator[TableRow]:
    """Fills an empty database in 100 sessions that each open it, upsert new rows and close it."""
    query_sets = load_query_sets(name)
    dataset = query_sets["rows"]
    rows = dataset.base[:MAX_ROW_COUNT]
    engine = create_temporary_engine("daily", dataset)
    for ids in np.array_split(np.arange(len(rows)), ROUND_COUNT):
        with bitsieve.open(engine.path, dim=engine.dim, metric=engine.metric) as db:
            db.upsert(ids, rows[ids])
    # A read-only handle cannot finish work that the sessions left undone.
    with bitsieve.open(engine.path, readonly=True) as engine.index:
        yield format_size_row(engine.index)
        yield from compare_with_fresh_build(
            "after daily batches", engine, query_sets, rows, readonly=True
        )
