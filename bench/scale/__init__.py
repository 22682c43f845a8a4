"""Ingest and search of tens of millions of synthetic rows, with 200 bytes of memory per row.

The database stores no original vectors. A run takes hours, and resumes after an interruption from
the records in journal.jsonl.
"""

import json
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import bitsieve
from bench.data.datasets import load_dataset
from bench.databases import get_cached_database, measure_recall
from bench.measure import SPAWN_CONTEXT, format_target_status, print_table, run_in_new_process
from bench.scale import workers
from bench.scale.stream import RowStream
from tools.datasets.cache import get_cache_directory

MILLION = 1_000_000
DEFAULT_MILLIONS = (10, 40)
# The last rows of each size are added in a separately timed session that models a daily ingest.
FINAL_INGEST_ROWS = 3 * MILLION
WRITE_BUFFER_BYTES = 64 << 20
# The targets below apply at this row count.
TARGET_ROWS = 40 * MILLION
MAX_MEMORY_BYTES = 8e9
MAX_DISK_BYTES = 45e9
MIN_RECALL = 0.95
MAX_COLD_P99_S = 0.01
# The peak occurs while the graph file is rewritten: the old file and its changes still exist.
PEAK_DISK_BYTES_PER_ROW = 1_350
TARGET_RECALLS = (0.96, 0.98)
COMPARED_EF_VALUES = (20, 60, 200, 600, 2_000)

# The records of journal.jsonl. Sizes are in bytes and times in seconds.
# - Ingest progress: `upto` (total rows), `added` (rows), `s` (duration), peak `heap` and `disk`.
# - Final ingest session: `size` (total rows) and `day_s` (duration).
# - Search: `size`, `limit` (memory), `disk`, and the metrics of each recall target.
JournalRecords = list[dict[str, Any]]


def measure_dataset_difficulty() -> Iterator[list[object]]:
    """Yields recall@10 by `ef` for pooled-tokens-1m and for as many synthetic rows."""
    for name in ("pooled-tokens-1m", "synthetic-1m"):
        dataset = load_dataset(name)
        with bitsieve.open(get_cached_database(dataset), readonly=True) as db:
            yield [
                name,
                *(f"{measure_recall(db, dataset, ef=ef):.3f}" for ef in COMPARED_EF_VALUES),
            ]


def extend_database(directory: Path, stream: RowStream, row_count: int, limit_bytes: int) -> int:
    """Extends the database to `row_count` rows in a child process. Returns its previous row count.

    After an interruption, `stream` can be behind the database. Batches that are already stored are
    then regenerated to update the ground truth, but are not sent.
    """
    sender, receiver = socket.socketpair()
    arguments = (
        directory / "rows.db",
        row_count,
        limit_bytes,
        receiver,
        directory / "journal.jsonl",
    )
    writer = SPAWN_CONTEXT.Process(target=workers.ingest_batches, args=arguments)
    writer.start()
    receiver.close()
    stored_row_count = int.from_bytes(sender.recv(8, socket.MSG_WAITALL), "little")
    while stream.row_count < row_count:
        batch = stream.generate_batch()
        if stream.row_count > stored_row_count:
            sender.sendall(batch.data)
    sender.close()
    writer.join()
    if writer.exitcode != 0:
        raise RuntimeError(f"the ingest process exited with status {writer.exitcode}")
    stream.save()
    return stored_row_count


def read_journal(directory: Path) -> JournalRecords:
    journal = directory / "journal.jsonl"
    return list(map(json.loads, journal.read_text().splitlines())) if journal.exists() else []


def measure_size(directory: Path, row_count: int) -> None:
    """Extends the database to `row_count` rows, searches it, and appends to the journal."""
    limit_bytes = 200 * row_count + (WRITE_BUFFER_BYTES if row_count < TARGET_ROWS else 0)
    stream = RowStream(directory / "truth.npz")
    database_bytes = workers.measure_disk_bytes(directory / "rows.db") if stream.row_count else 0
    required_bytes = PEAK_DISK_BYTES_PER_ROW * row_count
    if shutil.disk_usage(directory).free + database_bytes < required_bytes:
        raise OSError(
            f"{row_count:,} rows require {required_bytes / 1e9:.0f} GB of disk in {directory}"
        )
    if stream.row_count < row_count - FINAL_INGEST_ROWS:
        extend_database(directory, stream, row_count - FINAL_INGEST_ROWS, limit_bytes)
    if stream.row_count < row_count:
        start = time.perf_counter()
        if (
            extend_database(directory, stream, row_count, limit_bytes)
            == row_count - FINAL_INGEST_ROWS
        ):
            workers.append_record(
                directory / "journal.jsonl", size=row_count, day_s=time.perf_counter() - start
            )
    path = directory / "rows.db"
    metrics = {
        str(target): run_in_new_process(
            workers.measure_search, path, limit_bytes, stream.ground_truth, target
        )
        for target in TARGET_RECALLS
    }
    disk_bytes = workers.measure_disk_bytes(path)
    workers.append_record(
        directory / "journal.jsonl", size=row_count, limit=limit_bytes, disk=disk_bytes, **metrics
    )


def format_gigabytes(size_bytes: int, max_bytes: float, row_count: int, decimals: int) -> str:
    """Returns `size_bytes` in GB. At `TARGET_ROWS`, appends whether it is within `max_bytes`."""
    cell = f"{size_bytes / 1e9:.{decimals}f}"
    if row_count == TARGET_ROWS:
        cell += f": {format_target_status(size_bytes <= max_bytes)}"
    return cell


def format_size_column(records: JournalRecords, row_count: int) -> dict[str, str]:
    metrics = {
        key: value
        for record in records
        if record.get("size") == row_count
        for key, value in record.items()
    }
    ingest_records = [record for record in records if 0 < record.get("upto", 0) <= row_count]
    default_metrics = metrics[str(TARGET_RECALLS[-1])]
    peak_heap_bytes = max(record["heap"] for record in ingest_records)
    peak_disk_bytes = max(record["disk"] for record in ingest_records)
    column = {
        "Memory limit, page cache included, GB": format_gigabytes(
            metrics["limit"], MAX_MEMORY_BYTES, row_count, 2
        ),
        "Heap during search, GB": f"{default_metrics['heap'] / 1e9:.2f}",
        "Peak heap during ingest, GB": f"{peak_heap_bytes / 1e9:.2f}",
        "Disk, GB": format_gigabytes(metrics["disk"], MAX_DISK_BYTES, row_count, 1),
        "Peak disk during ingest, GB": format_gigabytes(
            peak_disk_bytes, MAX_DISK_BYTES, row_count, 1
        ),
        "Open, add the last 3 million rows, close, s": f"{metrics.get('day_s', float('nan')):.0f}",
        "First result, cold, s": f"{default_metrics['open_s']:.1f}",
    }
    for target in TARGET_RECALLS:
        search_metrics = metrics[str(target)]
        has_recall = search_metrics["recall"] >= MIN_RECALL
        recall_cell = f"{search_metrics['recall']:.3f}: {format_target_status(has_recall)}"
        is_met = has_recall and search_metrics["cold"][1] < MAX_COLD_P99_S
        cold, warm = (
            " / ".join(f"{latency_s * 1e3:.2f}" for latency_s in search_metrics[key])
            for key in ("cold", "warm")
        )
        column |= {
            f"`recall={target}`: recall@10": recall_cell,
            f"`recall={target}`: cold p50 / p99, ms": f"{cold}: {format_target_status(is_met)}",
            f"`recall={target}`: warm p50 / p99, ms": warm,
        }
    return column


def print_report(records: JournalRecords, row_counts: Sequence[int]) -> None:
    print(
        f"\nTargets at {TARGET_ROWS:,} rows: {MAX_MEMORY_BYTES / 1e9:.0f} GB of memory, "
        f"{MAX_DISK_BYTES / 1e9:.0f} GB of disk, and a recall of {MIN_RECALL} "
        f"with a cold p99 under {MAX_COLD_P99_S * 1e3:.0f} ms."
    )
    columns = [format_size_column(records, row_count) for row_count in row_counts]
    header = ["", *(f"{row_count // MILLION} million" for row_count in row_counts)]
    print_table(header, ([name, *(column[name] for column in columns)] for name in columns[0]))
    interval_ends = [
        interval_end
        for interval_end in (1, 2, 5, 10, 20, 30, 40)
        if interval_end * MILLION <= row_counts[-1]
    ]
    rates = []
    for interval_start, interval_end in zip([0, *interval_ends], interval_ends, strict=False):
        ingest_records = [
            record
            for record in records
            if interval_start < record.get("upto", 0) / MILLION <= interval_end
        ]
        added_rows = sum(record["added"] for record in ingest_records)
        elapsed_s = sum(record["s"] for record in ingest_records)
        rates.append(f"{added_rows / elapsed_s:,.0f}")
    print_table(
        ["End of interval, million rows", *map(str, interval_ends)], [["Ingest, rows/s", *rates]]
    )


def run_benchmark(selection: Sequence[str]) -> None:
    """`selection` may contain row counts in millions, `hardness` and `delete`.

    `hardness` compares the recall of synthetic and real rows. `delete` removes the database and the
    journal at the end of the run.
    """
    if not selection or "hardness" in selection:
        print_table(
            ["Recall@10", *(f"ef={ef:,}" for ef in COMPARED_EF_VALUES)],
            measure_dataset_difficulty(),
        )
    row_counts = sorted(
        MILLION * int(size) for size in selection or DEFAULT_MILLIONS if str(size).isdigit()
    )
    directory = get_cache_directory("scale")
    for row_count in row_counts:
        if not any(
            record.get("size") == row_count and "limit" in record
            for record in read_journal(directory)
        ):
            measure_size(directory, row_count)
    if row_counts:
        print_report(read_journal(directory), row_counts)
    if "delete" in selection:
        shutil.rmtree(directory)
    elif row_counts:
        print(f"\n`bench/run scale delete` removes {directory}")
