"""Exports a database's rows as an Arrow stream or a Parquet file."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitsieve import _core
from bitsieve._convert import PathLike, Where, as_filter, as_path
from bitsieve._errors import IoError
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import parse_report
from bitsieve._tables.files import create_export_file
from bitsieve._tables.sources import SETTING_KEYS

_FLOATS_PER_ROW_GROUP = 1 << 23


def create_arrow_reader(db: _core.Database, where: Where | None, batch_size: int) -> Any:
    """Implements `Database.to_arrow`."""
    cursor = db.scan(as_filter(where))
    rows = cursor.next(batch_size)
    settings = parse_report(db.get_settings())
    # A migration may have changed `settings["dim"]` since the cursor's snapshot.
    dim = len(np.frombuffer(rows[0][1], np.float32)) if rows else settings["dim"]
    schema = pa.schema(
        {
            "id": pa.large_string() if settings["id_kind"] == "string" else pa.int64(),
            "vector": pa.list_(pa.float32(), dim),
            "document": pa.large_string(),
            "metadata": pa.large_string(),
        },
        {key: settings[name] for name, key in SETTING_KEYS.items() if settings[name] is not None},
    )

    def generate_batches() -> Iterator[Any]:
        nonlocal rows
        while rows:
            ids, vectors, documents, metadata = zip(*rows, strict=True)
            floats = pa.array(np.frombuffer(b"".join(vectors), np.float32))
            vector_column = pa.FixedSizeListArray.from_arrays(floats, dim)
            yield pa.record_batch([ids, vector_column, documents, metadata], schema=schema)
            rows = cursor.next(batch_size)

    return pa.RecordBatchReader.from_batches(schema, generate_batches())


def write_parquet_file(
    db: _core.Database,
    database_path: str,
    path: PathLike,
    where: Where | None,
    progress: ProgressCallback,
) -> int:
    """Implements `Database.to_parquet`. `database_path` limits the file's permissions."""
    output_path = Path(os.path.realpath(os.fsdecode(as_path(path))))
    temporary_path = output_path.parent / f".{uuid.uuid4().hex}.tmp"
    reader = create_arrow_reader(db, where, _FLOATS_PER_ROW_GROUP // max(db.dim(), 128))
    row_count, total_row_count = 0, db.count(as_filter(where))
    try:
        if output_path.exists() and not output_path.is_file():
            raise IoError(f"cannot write {output_path}: it is not a regular file")
        replaced_path = output_path if output_path.exists() else None
        with (
            ProgressReporter(progress) as reporter,
            create_export_file(temporary_path, Path(database_path), replaced_path) as file,
        ):
            # Dictionary encoding does not compress vectors, whose values rarely repeat.
            with pq.ParquetWriter(file, reader.schema, use_dictionary=False) as writer:
                for batch in reader:
                    writer.write_batch(batch)
                    row_count += len(batch)
                    reporter.report_progress("exporting", row_count, total_row_count)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(output_path)
    except OSError as error:
        raise IoError(f"cannot write {output_path}: {error.strerror or error}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
    return row_count
