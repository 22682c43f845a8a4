"""The operations that `bench/run width` measures through each interface."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bench.data.synthetic import SyntheticGenerator
from bench.data.truth import Matrix

Action = Literal[
    "open", "write", "get", "scan", "count", "search", "range", "delete",
    "rebuild", "backup", "verify"
]  # fmt: skip
QUERY_COUNT = 200
GROUP_COUNT = 100


@dataclass
class Job:
    """The arguments of one timed action. bench/native/width.cpp mirrors these fields."""

    action: Action
    ids: list[str] = field(default_factory=list)
    # The vectors to write, or the queries.
    vectors: Matrix = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    # The number of ids or vectors per call.
    batch_size: int = 1
    document: str = "A short passage, of the length that a title has."
    metadata: list[str] = field(default_factory=list)
    where: str = ""
    k: int = 10
    exact: bool = False
    threshold: float = 0
    # The `rescore` setting of a rebuild, or the destination directory of a backup.
    target: str = ""

    @property
    def repeat_count(self) -> int:
        """Only the last repetition is timed. Reads run twice so that page faults are excluded."""
        return 2 if self.action in ("get", "count", "search", "range") else 1


@dataclass
class Operation:
    name: str
    job: Job
    # The job's duration is divided by this number of rows, queries or calls.
    item_count: int
    # The factor by which the time per item may grow in a database with ten times the rows. It is 10
    # for searches, whose worst case is a full scan.
    expected_growth: int = 1


def format_row_id(row: int) -> str:
    return f"doc/{row * 2654435761 % 2**32:08x}"


def create_metadata(row: int) -> dict[str, Any]:
    return {"group": row * 7 % GROUP_COUNT, "kind": "abcdefghij"[row // 3 % 10], "serial": row}


def create_operations(
    row_count: int, dim: int, interface_index: int, threshold: float, directory: Path
) -> Iterator[Operation]:
    """Yields the operations for one interface, in execution order.

    Each `interface_index` writes and deletes different rows, so all interfaces can share one
    database.
    """
    generator = SyntheticGenerator(dim)
    queries = generator.generate_queries(QUERY_COUNT)
    first_new_row = row_count + 10_000 * interface_index

    def create_write_job(start: int, count: int, batch_size: int, **options: Any) -> Job:
        row_numbers = range(first_new_row + start, first_new_row + start + count)
        metadata = [json.dumps(create_metadata(row)) for row in row_numbers]
        vectors = generator.generate_rows(first_new_row + start, count)
        return Job(
            "write",
            list(map(format_row_id, row_numbers)),
            vectors,
            batch_size,
            metadata=metadata,
            **options,
        )

    def create_search_operation(name: str, count: int = QUERY_COUNT, **options: Any) -> Operation:
        return Operation(name, Job("search", vectors=queries[:count], **options), count, 10)

    stored_ids = [
        format_row_id(row)
        for row in np.random.default_rng(0).choice(row_count, 1_000, replace=False)
    ]
    upper_half_filter = json.dumps({"serial": {"$gte": row_count // 2}})
    yield Operation("Open and close", Job("open"), 1, 10)
    yield Operation("Get one row", Job("get", stored_ids), len(stored_ids))
    yield Operation("Scan or export, per row", Job("scan"), row_count)
    yield Operation("Count half the rows", Job("count", where=upper_half_filter), 1, 10)
    yield create_search_operation("Search")
    yield create_search_operation("Batch search, per query", batch_size=QUERY_COUNT)
    yield create_search_operation("Search, k=1,000", 20, k=1_000)
    yield create_search_operation("Search, equality filter, 1%", 50, where='{"group": 3}')
    yield create_search_operation("Search, equality filter, 10%", 50, where='{"kind": "c"}')
    yield create_search_operation("Search, range filter, 50%", 50, where=upper_half_filter)
    yield create_search_operation("Exact search", 3, exact=True)
    yield Operation("Range search", Job("range", vectors=queries[:50], threshold=threshold), 50, 10)
    yield Operation("Verify, per row", Job("verify"), row_count)
    yield Operation("Backup, per row", Job("backup", target=str(directory / "backup")), row_count)
    yield Operation(
        "Rebuild, per row", Job("rebuild", target=("int4", "int8")[interface_index % 2]), row_count
    )

    single_row_job, large_document_job = (
        create_write_job(0, 10, 1),
        create_write_job(10, 5, 1, document="A long text. " * 80_000),
    )
    batch_job = create_write_job(100, min(row_count, 4_000), 1_000)
    yield Operation("Write one row", single_row_job, len(single_row_job.ids))
    yield Operation("Write a 1 MB document", large_document_job, len(large_document_job.ids))
    yield Operation(
        "Get a 1 MB document", Job("get", large_document_job.ids), len(large_document_job.ids)
    )
    yield Operation("Batch write, per row", batch_job, len(batch_job.ids))
    yield Operation("Delete one row", Job("delete", single_row_job.ids), len(single_row_job.ids))
    group_filter = json.dumps({"group": 10 + interface_index})
    yield Operation(
        "Delete 1% by filter, per row", Job("delete", where=group_filter), row_count // GROUP_COUNT
    )
