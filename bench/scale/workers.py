"""The child processes that open the database, under a memory limit that includes page cache."""

import json
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import bitsieve
from bench.data.truth import Ids, Matrix, recall
from bench.measure import evict_from_page_cache, limit_memory, measure_latencies, run_timed_queries
from bench.scale.stream import BATCH_ROWS, DIM, RECALL_QUERY_COUNT, generate_queries

ROWS_PER_RECORD = 1_000_000


def read_heap_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure_disk_bytes(path: Path) -> int:
    total_bytes = 0
    for file in path.iterdir():
        with suppress(FileNotFoundError):  # A concurrent checkpoint can delete the file.
            total_bytes += file.stat().st_size
    return total_bytes


def append_record(journal_path: Path, **metrics: Any) -> None:
    with journal_path.open("a") as output:
        print(json.dumps(metrics), file=output)


def ingest_batches(
    path: Path, row_count: int, limit_bytes: int, connection: socket.socket, journal_path: Path
) -> None:
    """Upserts batches from `connection` until the database has `row_count` rows.

    First sends the current row count, so that the sender can skip the rows already stored.
    """
    batch = np.ones((BATCH_ROWS, DIM), np.float32)
    baseline_bytes = read_heap_bytes()
    evict_from_page_cache(path)
    with limit_memory(limit_bytes), bitsieve.open(path, dim=DIM, originals="none") as db:
        connection.sendall(len(db).to_bytes(8, "little"))
        # Start timing only once the sender has skipped the stored rows.
        connection.recv(1, socket.MSG_PEEK)
        first_row, start = len(db), time.perf_counter()
        peak_heap_bytes = peak_disk_bytes = 0
        while len(db) < row_count:
            if connection.recv_into(batch.data, 0, socket.MSG_WAITALL) < batch.nbytes:
                raise EOFError(f"the connection closed at row {len(db)} of {row_count}")
            db.upsert(np.arange(len(db), len(db) + BATCH_ROWS), batch)
            peak_heap_bytes = max(peak_heap_bytes, read_heap_bytes() - baseline_bytes)
            peak_disk_bytes = max(peak_disk_bytes, measure_disk_bytes(path))
            if len(db) % ROWS_PER_RECORD == 0:
                elapsed_s = time.perf_counter() - start
                append_record(
                    journal_path,
                    upto=len(db),
                    added=len(db) - first_row,
                    s=elapsed_s,
                    heap=peak_heap_bytes,
                    disk=peak_disk_bytes,
                )
                first_row, start = len(db), time.perf_counter()


def measure_search(
    path: Path, limit_bytes: int, ground_truth: Ids, target_recall: float
) -> dict[str, Any]:
    """Returns the open time, recall, heap size, and cold and warm latencies (p50, p99).

    A cold latency is that of a query's first execution. A warm latency is that of the third of
    three consecutive executions.
    """
    queries = generate_queries()
    repeated_queries = np.repeat(queries[:RECALL_QUERY_COUNT], 3, axis=0)
    baseline_bytes = read_heap_bytes()
    evict_from_page_cache(path)
    with limit_memory(limit_bytes):
        start = time.perf_counter()
        with bitsieve.open(path) as db:

            def search_ids(query: Matrix) -> object:
                return db.search(query, recall=target_recall).ids

            search_ids(queries[-1])
            open_s = time.perf_counter() - start
            result_ids, cold_latencies = run_timed_queries(search_ids, queries[:-1])
            warm_latencies = measure_latencies(search_ids, repeated_queries)[2::3]
            return {
                "open_s": open_s,
                "recall": recall(result_ids[:RECALL_QUERY_COUNT], ground_truth),
                "cold": np.percentile(cold_latencies, [50, 99]).tolist(),
                "warm": np.percentile(warm_latencies, [50, 99]).tolist(),
                "heap": read_heap_bytes() - baseline_bytes,
            }
