"""Resumable import of Parquet files into a database, which is created if it is missing."""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import bitsieve
from bitsieve._convert import as_floats
from bitsieve._tables.columns import ColumnOptions, RowBatch
from bitsieve._tables.importing import TableImporter, require_integer_ids
from bitsieve_command.resume_state import (
    ResumePoint,
    ResumeState,
    check_no_legacy_journal,
    hash_batch,
)

_MAX_BATCH_ROWS = 4096
_OPEN_OPTION_NAMES = (
    "metric",
    "model",
    "rescore",
    "originals",
    "index_dim",
    "degree",
    "durability",
    "threads",
)


class Importer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._db: bitsieve.Database | None = None
        self._resume_state: ResumeState
        # The rows of the current file that earlier runs committed. Unused if the file has ids.
        self._committed_prefix = ResumePoint()
        # The rows of the current file that this run has read. Unused if the file has ids.
        self._read_prefix = ResumePoint()

    def import_files(self, print_report: Callable[[dict[str, int]], None]) -> None:
        """Imports every file. The import can be resumed until `print_report` has returned."""
        check_no_legacy_journal(Path(self._arguments.database))
        with suppress(bitsieve.NotFound):
            self._open_database()
        try:
            imported_row_count = sum(map(self._import_file, self._arguments.files))
            if self._db is None:
                raise bitsieve.InvalidArgument("the input has no rows")
            self._db.checkpoint()
            print_report({"imported": imported_row_count, "rows": len(self._db)})
            self._resume_state.remove_selected_points()
        except BaseException:
            if self._db is not None:
                self._db.close()
            raise
        try:
            self._db.close()
        except bitsieve.Error as error:
            # A failure status would prompt a retry, which now adds the rows without ids again.
            warning = f"the import is complete, but closing the database failed: {error}"
            print(f"bitsieve: warning: {warning}", file=sys.stderr)

    def _open_database(self, **defaults: Any) -> bitsieve.Database:
        flags = {name: getattr(self._arguments, name) for name in _OPEN_OPTION_NAMES}
        options = defaults | {name: value for name, value in flags.items() if value is not None}
        # A failed import must not leave an empty database, whose dimension may be wrong.
        self._db = bitsieve.open(self._arguments.database, remove_if_unused=True, **options)
        self._resume_state = ResumeState(self._db)
        return self._db

    def _import_file(self, file: str) -> int:
        """Imports `file`, and returns its row count."""
        arguments = self._arguments
        column_options = ColumnOptions(
            arguments.id_column,
            arguments.vector_column,
            arguments.document_column,
            arguments.metadata_column,
            arguments.skip_columns,
        )
        self._committed_prefix = self._read_prefix = ResumePoint()
        table_importer = TableImporter(file, column_options, _MAX_BATCH_ROWS)
        table_importer.run(partial(self._write_batch, file, table_importer.source.settings), None)
        if self._read_prefix.row_count < self._committed_prefix.row_count:
            raise bitsieve.InvalidArgument(f"{self._describe_changed_input()} (in {file})")
        return table_importer.row_count

    def _write_batch(self, file: str, file_settings: dict[str, Any], batch: RowBatch) -> None:
        db = self._db
        if db is None:
            db = self._open_database(dim=len(batch.vectors[0]), **file_settings)
        if batch.ids is None:
            self._insert_batch(db, file, batch)
        else:
            db.upsert(batch.ids, batch.vectors, batch.documents, batch.metadata)

    def _insert_batch(self, db: bitsieve.Database, file: str, batch: RowBatch) -> None:
        """Writes `batch`, which has no ids, unless an unfinished import committed it."""
        require_integer_ids(db)
        vectors = as_floats(batch.vectors, 2, db.dim, "vector")
        start_row = self._read_prefix.row_count
        content_hash = hash_batch(
            vectors.tobytes(), batch.documents, batch.metadata, self._read_prefix.content_hash
        )
        if start_row == 0:
            self._read_prefix = self._committed_prefix = self._resume_state.select_point(
                file, content_hash, resume=not self._arguments.no_resume
            )
        end_row = start_row + len(vectors)
        self._read_prefix = self._read_prefix._replace(row_count=end_row, content_hash=content_hash)
        committed_prefix = self._committed_prefix
        if start_row < committed_prefix.row_count:
            # The hash of the committed prefix can be compared only at its end.
            is_end_of_prefix = end_row >= committed_prefix.row_count
            if is_end_of_prefix and content_hash != committed_prefix.content_hash:
                raise bitsieve.InvalidArgument(self._describe_changed_input())
            return
        # This handle is the only writer, so the batch's ids begin at `next_id`.
        next_id = db.get_settings()["next_id"] or 0
        self._read_prefix = self._read_prefix._replace(
            first_id=next_id if start_row == 0 else self._read_prefix.first_id,
            end_id=next_id + len(vectors),
        )
        token = self._resume_state.update_point(self._read_prefix)
        db.insert_rows(vectors, batch.documents, batch.metadata, resume_token=token)

    def _describe_changed_input(self) -> str:
        return (
            f"the file does not begin with the {self._committed_prefix.row_count} rows that an "
            f"unfinished import committed, from id {self._committed_prefix.first_id}: restore "
            "those rows, or pass --no-resume to add all rows again"
        )
