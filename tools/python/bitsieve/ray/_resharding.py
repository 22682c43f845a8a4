"""A source shard's part in resharding: copying its rows, tracking changes and disabling writes."""

import json
import threading
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import bitsieve
from bitsieve._errors import Corruption, Error
from bitsieve._results import Id, Record
from bitsieve.ray._files import read_optional_file, replace_file

FENCE_FILE_NAME = "resharded.json"


class Resharded(Error):
    """The database rejects writes because `reshard` copied it. The message names the new path."""


class CopyTarget(Protocol):
    """The methods of the new `ShardedDatabase` that a copy calls."""

    def upsert(self, ids: Any, vectors: Any, documents: Any, metadata: Any) -> None: ...
    def delete(self, ids: Any) -> int: ...


class WriteFence:
    """The resharding jobs that have disabled writes to a shard, stored in its directory.

    Only the process that has the shard open for writing may modify it.
    """

    def __init__(self, shard_directory: Path) -> None:
        self._path = shard_directory / FENCE_FILE_NAME
        try:
            self.target_paths: dict[str, str] = dict(
                json.loads(read_optional_file(self._path) or b"{}")
            )
        except (ValueError, TypeError) as error:
            raise Corruption(f"{self._path} is corrupt: {error}") from None

    def check_writable(self) -> None:
        if target_paths := list(self.target_paths.values()):
            raise Resharded(
                f"writes are disabled because the database was resharded to {target_paths[-1]}; "
                "repeat the write there, or call resume_writes() to use this database again"
            )

    def add_job(self, job_id: str, target_path: Path) -> None:
        self._store({**self.target_paths, job_id: str(target_path)})

    def remove_job(self, job_id: str) -> None:
        if job_id in self.target_paths:
            self._store({key: path for key, path in self.target_paths.items() if key != job_id})

    def _store(self, target_paths: dict[str, str]) -> None:
        replace_file(self._path, json.dumps(target_paths))
        self.target_paths = target_paths


class ShardCopier:
    """Copies a shard while it is written. Thread-safe, and duplicate requests are harmless."""

    def __init__(self, source: bitsieve.Database) -> None:
        self._source = source
        # Held from reading rows until they are written, so that versions arrive in order.
        self._copy_lock = threading.Lock()
        self._is_snapshot_copied = False
        self._changes_lock = threading.Lock()
        self._changed_ids: set[Id] = set()

    def record_changes(self, ids: Iterable[Id]) -> None:
        """Marks `ids` as changed. Call it after their write and before its acknowledgement."""
        with self._changes_lock:
            self._changed_ids.update(ids)

    def copy_rows(self, target: CopyTarget, batch_size: int) -> int:
        """Brings `target` up to date with every write acknowledged before the call.

        Returns the number of rows that changed during the call, and remain to be copied.
        """
        with self._copy_lock:
            if not self._is_snapshot_copied:
                records = self._source.scan()
                while batch := list(islice(records, batch_size)):
                    _upsert_records(target, batch)
                self._is_snapshot_copied = True
            with self._changes_lock:
                changed_ids, self._changed_ids = list(self._changed_ids), set()
            try:
                for start in range(0, len(changed_ids), batch_size):
                    self._copy_current_versions(target, changed_ids[start : start + batch_size])
            except BaseException:
                self.record_changes(changed_ids)
                raise
            return len(self._changed_ids)

    def _copy_current_versions(self, target: CopyTarget, ids: list[Id]) -> None:
        records = self._source.get(ids)
        if existing_records := [record for record in records if record is not None]:
            _upsert_records(target, existing_records)
        if deleted_ids := [id_ for id_, record in zip(ids, records, strict=True) if record is None]:
            target.delete(deleted_ids)


def _upsert_records(target: CopyTarget, records: list[Record]) -> None:
    rows = ((record.id, record.vector, record.document, record.metadata) for record in records)
    target.upsert(*zip(*rows, strict=True))
