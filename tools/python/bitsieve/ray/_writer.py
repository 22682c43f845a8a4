"""The operations that modify one shard. They run in the shard's actor."""

import json
import operator
import threading
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

import bitsieve
from bitsieve._errors import IoError
from bitsieve._results import Id
from bitsieve.ray._recent_writes import MAX_TRACKED_IDS, UNKNOWN_OUTCOME_MESSAGE, RecentWrites
from bitsieve.ray._resharding import CopyTarget, ShardCopier, WriteFence
from bitsieve.ray._routing import compute_shard_index
from bitsieve.ray._sequencer import WriteSequencer, WriteToken

T = TypeVar("T")


class Batch(NamedTuple):
    """The rows of a write. Each metadata entry is JSON text that the client converted."""

    ids: list[Any]
    vectors: npt.NDArray[np.float32]
    documents: list[str | None] | None
    metadata: list[Any] | None

    def select_rows(self, row_indices: list[int]) -> "Batch":
        def select(column: list[Any] | None) -> Any:
            return None if column is None else [column[index] for index in row_indices]

        vectors = self.vectors[row_indices]
        return Batch(select(self.ids), vectors, select(self.documents), select(self.metadata))


class ShardWriter:
    """Executes the writes to one shard. It is thread-safe.

    Each `check_` method validates a write and prepares it for `commit_write`.
    """

    def __init__(self, db: bitsieve.Database, directory: Path, sequencer: WriteSequencer) -> None:
        self._db = db
        self._sequencer = sequencer
        self._fence = WriteFence(directory)
        self._recent_writes = RecentWrites()
        # The copier of each resharding job, by job id. It changes only while no row write executes.
        self._copiers: dict[str, ShardCopier] = {}
        self._reservation_lock = threading.Lock()
        self._next_unreserved_id = 0
        self._reserved_id_kind: str | None = None

    def commit_write(self, write_id: str, token: WriteToken) -> Any:
        return self._sequencer.commit(write_id, token)

    def check_repeated(self, write_id: str, operation: str, *arguments: Any) -> WriteToken:
        """Prepares `operation` again after a restart, when its first attempt may have executed."""
        check = getattr(self, f"check_{operation}")
        if operation in ("upsert", "insert", "delete", "delete_where"):
            check = partial(check, is_repeated=True)
        token: WriteToken = check(write_id, *arguments)
        return token

    def check_upsert(self, write_id: str, batch: Batch, is_repeated: bool = False) -> WriteToken:
        batch = self._validate_batch(batch)

        def upsert_rows() -> None:
            rows = batch
            if is_repeated:
                indices = self._recent_writes.find_unwritten_rows(batch.ids, is_upsert=True)
                rows = batch.select_rows(indices)
            self._db.upsert(*rows)
            self._recent_writes.record_ids(rows.ids)

        return self._prepare_row_write(write_id, batch.ids, upsert_rows)

    def check_insert(self, write_id: str, batch: Batch, is_repeated: bool = False) -> WriteToken:
        """Prepares an insert, which skips existing ids and returns their indices in `batch`."""
        batch = self._validate_batch(batch)

        def insert_absent_rows() -> list[int]:
            exists = np.array([id_ in self._db for id_ in batch.ids])
            # These rows may be from the first attempt or from a concurrent write.
            if is_repeated and (
                exists.any()
                or len(self._recent_writes.find_unwritten_rows(batch.ids)) < len(exists)
            ):
                raise IoError(
                    f"the actor restarted during insert_rows, and {len(batch.ids)} rows with ids "
                    f"from {batch.ids[0]!r} to {batch.ids[-1]!r} may have been inserted"
                )
            self._db.upsert(*batch.select_rows(np.flatnonzero(~exists).tolist()))
            return np.flatnonzero(exists).tolist()

        return self._prepare_row_write(write_id, batch.ids, insert_absent_rows)

    def check_delete(self, write_id: str, ids: list[Any], is_repeated: bool = False) -> WriteToken:
        self._db.get(ids)  # Raises for an invalid id.
        ids = _normalize_ids(ids)

        def delete_rows() -> int:
            selected_ids = self._exclude_written_ids(ids) if is_repeated else ids
            row_count = self._db.delete(selected_ids)
            self._recent_writes.record_ids(selected_ids)
            return row_count

        return self._prepare_row_write(write_id, ids, delete_rows)

    def check_delete_where(
        self, write_id: str, where: Any, is_repeated: bool = False
    ) -> WriteToken:
        def delete_matching_rows() -> int:
            ids: list[Id] = []
            if is_repeated or self._copiers or self._recent_writes.is_tracking():
                limit = None if is_repeated or self._copiers else MAX_TRACKED_IDS + 1
                ids = [record.id for record in islice(self._db.scan(where), limit)]
            if is_repeated and (unwritten_ids := self._exclude_written_ids(ids)) != ids:
                if unwritten_ids:  # The filter cannot delete these without the newer rows.
                    raise IoError(UNKNOWN_OUTCOME_MESSAGE)
                return 0
            row_count = self._execute_row_write(ids, partial(self._db.delete, where=where))
            self._recent_writes.record_ids(ids, deleted_by_filter=True)
            return row_count

        self._fence.check_writable()
        return self._sequencer.prepare(write_id, delete_matching_rows)

    def _exclude_written_ids(self, ids: list[Id]) -> list[Id]:
        return [ids[index] for index in self._recent_writes.find_unwritten_rows(ids)]

    def check_maintenance(self, write_id: str, method: str, options: dict[str, Any]) -> WriteToken:
        """Prepares a call of the database's `method`, which conflicts only with its own kind."""
        operation = partial(getattr(self._db, method), **options)
        return self._sequencer.prepare(write_id, operation, scope=method)

    def _validate_batch(self, batch: Batch) -> Batch:
        """Returns `batch` as the arguments of `Database.upsert`."""
        if batch.metadata is not None:
            metadata = [None if text is None else json.loads(text) for text in batch.metadata]
            batch = batch._replace(metadata=metadata)
        self._db.validate_batch(*batch)
        return batch._replace(ids=_normalize_ids(batch.ids))

    def _prepare_row_write(
        self, write_id: str, ids: list[Id], operation: Callable[[], Any]
    ) -> WriteToken:
        self._fence.check_writable()
        execute = partial(self._execute_row_write, ids, operation)
        return self._sequencer.prepare(write_id, execute, ids)

    def _execute_row_write(self, ids: list[Id], operation: Callable[[], T]) -> T:
        self._fence.check_writable()
        try:
            return operation()
        finally:
            for copier in self._copiers.values():
                copier.record_changes(ids)

    def reserve_ids(self, min_id: int, id_count: int) -> int:
        """Returns the first of `id_count` consecutive ids, none of them below `min_id`.

        Reservations only reduce retries of concurrent inserts, so losing them is harmless.
        """
        with self._reservation_lock:
            first_id = max(min_id, self._next_unreserved_id)
            self._next_unreserved_id = first_id + id_count
            return first_id

    def reserve_id_kind(self, id_kind: str) -> str:
        """Returns the first `id_kind` requested, so that concurrent first writes agree on one."""
        with self._reservation_lock:
            self._reserved_id_kind = self._reserved_id_kind or id_kind
            return self._reserved_id_kind

    def check_start_copy(self, write_id: str, job_id: str) -> WriteToken:
        """Prepares a write that starts tracking modified ids for the resharding `job_id`."""

        def add_copier() -> None:
            self._copiers[job_id] = ShardCopier(self._db)

        return self._sequencer.prepare(write_id, add_copier)

    def copy_rows(self, job_id: str, target: CopyTarget, batch_size: int) -> int | None:
        """See `ShardCopier.copy_rows`. Returns None if a restart lost the tracked ids."""
        copier = self._copiers.get(job_id)
        return None if copier is None else copier.copy_rows(target, batch_size)

    def check_discard_copy(
        self, write_id: str, source_shards: list[int], source_shard_count: int
    ) -> WriteToken:
        """Prepares the deletion of the rows that a resharding copied from `source_shards`."""

        def delete_copied_rows() -> None:
            ids = (record.id for record in self._db.scan())
            self._db.delete(
                [
                    id_
                    for id_ in ids
                    if compute_shard_index(id_, source_shard_count) in source_shards
                ]
            )

        return self._sequencer.prepare(write_id, delete_copied_rows)

    def check_disable_writes(self, write_id: str, job_id: str, target_path: Path) -> WriteToken:
        """Prepares a write that waits for executing row writes, and durably rejects later ones."""

        def add_fence() -> None:
            self._db.get_settings()  # Raises if the directory was replaced.
            self._fence.add_job(job_id, target_path)

        return self._sequencer.prepare(write_id, add_fence)

    def check_cancel_resharding(self, write_id: str, job_id: str) -> WriteToken:
        def remove_job() -> None:
            self._copiers.pop(job_id, None)
            self._fence.remove_job(job_id)

        return self._sequencer.prepare(write_id, remove_job)

    def list_resharding_jobs(self) -> list[str]:
        """Returns the ids of the jobs that have disabled writes."""
        return list(self._fence.target_paths)


def _normalize_ids(ids: list[Any]) -> list[Id]:
    """Converts valid ids to `str` or `int`, so that equal ids have equal hashes."""
    return [id_ if isinstance(id_, str) else operator.index(id_) for id_ in ids]
