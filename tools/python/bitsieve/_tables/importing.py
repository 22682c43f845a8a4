"""Imports a table into a database."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import pyarrow as pa

from bitsieve._errors import Error, InvalidArgument, IoError
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Id, Report
from bitsieve._tables.columns import ColumnMapping, ColumnOptions, RowBatch
from bitsieve._tables.sources import open_source


class RowWriter(Protocol):
    """The methods of `Database` that an import calls."""

    def get_settings(self) -> Report: ...
    def insert_rows(self, vectors: Any, documents: Any, metadata: Any) -> list[Id]: ...
    def upsert(self, ids: Any, vectors: Any, documents: Any, metadata: Any) -> None: ...


def require_integer_ids(db: RowWriter) -> None:
    """Rejects rows without ids if `db` has string ids: their id column was probably missed."""
    if db.get_settings()["id_kind"] == "string":
        raise InvalidArgument("the database has string ids, so name the id column")


def write_batch(db: RowWriter, batch: RowBatch) -> None:
    if batch.ids is None:
        require_integer_ids(db)
        db.insert_rows(batch.vectors, batch.documents, batch.metadata)
    else:
        db.upsert(batch.ids, batch.vectors, batch.documents, batch.metadata)


class TableImporter:
    """Reads one table in batches. `row_count` is the number of rows committed so far."""

    def __init__(self, table: Any, column_options: ColumnOptions, batch_size: int) -> None:
        self.row_count = 0
        self._column_options = column_options
        self._path = os.fsdecode(table) if isinstance(table, str | bytes | os.PathLike) else None
        with self._add_error_context():
            if not isinstance(batch_size, int) or batch_size < 1:
                raise InvalidArgument(f"batch_size must be at least 1, got {batch_size!r}")
            self.source = open_source(table, batch_size)

    def run(self, commit_batch: Callable[[RowBatch], None], progress: ProgressCallback) -> None:
        """Calls `commit_batch` for each batch, in the order of the table."""
        columns = None
        with ProgressReporter(progress) as reporter:
            while True:
                with self._add_error_context():
                    if (chunk := next(self.source.chunks, None)) is None:
                        return
                    if columns is None:
                        columns = ColumnMapping(chunk, self._column_options)
                        self.source.check_id_ranges(columns.id_column)
                    batch = columns.convert_chunk(chunk)
                    commit_batch(batch)
                self.row_count += len(batch.vectors)
                reporter.report_progress("importing", self.row_count, self.source.row_count)

    @contextmanager
    def _add_error_context(self) -> Iterator[None]:
        """Adds the path and the committed row count, and makes `row` an index into the table."""
        try:
            yield
        except Error as error:
            row = None if error.row is None else self.row_count + error.row
            raise type(error)(
                self._format_reason(error.reason), row, error.parameter_names
            ) from None
        except OSError as error:
            raise IoError(self._format_reason(str(error))) from None
        except (pa.ArrowException, ValueError) as error:
            raise InvalidArgument(self._format_reason(str(error))) from None

    def _format_reason(self, reason: str) -> str:
        location = f" (in {self._path})" if self._path else ""
        outcome = (
            f"the first {self.row_count} rows were" if self.row_count else "none of its rows was"
        )
        return f"{reason}{location}; {outcome} imported"
