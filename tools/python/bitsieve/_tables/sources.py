"""Reads each supported kind of table as a stream of chunks."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bitsieve._convert import as_path
from bitsieve._errors import InvalidArgument, NotFound
from bitsieve._tables.arrow_values import read_values, restore_periods
from bitsieve._tables.files import open_for_reading
from bitsieve._tables.partitions import read_partition_values
from bitsieve._tables.ranges import find_shared_value

# Columns by name, each an Arrow array or a list of Python values.
Chunk = dict[str, Any]

# The key in the Arrow schema metadata for each database setting that an export records.
SETTING_KEYS = {"metric": b"bitsieve.metric", "model": b"bitsieve.model"}
_UNNAMED_INDEX = "__index_level_0__"
_READ_BUFFER_BYTES = 1 << 20


@dataclass
class TableSource:
    chunks: Iterator[Chunk]
    row_count: int = 0  # 0 if unknown.
    # `metric` and `model`, if Bitsieve wrote the table.
    settings: dict[str, str] = field(default_factory=dict)
    # For each named `RangeIndex`, its values in each file that has it.
    range_indexes: dict[str, list[range]] = field(default_factory=dict)

    def check_id_ranges(self, id_column: str | None) -> None:
        """Raises if `id_column` is a `RangeIndex` that has the same value in two files."""
        shared_id = find_shared_value(self.range_indexes.get(id_column or "", []))
        if shared_id is not None:
            raise InvalidArgument(
                f"the ids come from the RangeIndex {id_column!r}, which has the value {shared_id} "
                "in more than one file, so rows would replace each other: give each file distinct "
                "index values, or call reset_index(drop=True) before saving to get new ids"
            )


@dataclass
class _TablePart:
    """A file of a table, or the whole table. It is read with its own column types."""

    schema: Any
    row_count: int  # 0 if unknown.
    read_batches: Callable[[], Iterable[Any]]
    partition_values: dict[str, Any] = field(default_factory=dict)
    # Whether the part holds one partition of a pandas frame.
    is_partition: bool = False


def read_column(column: Any) -> list[Any]:
    return column if isinstance(column, list) else read_values(column)


def open_source(table: Any, batch_size: int) -> TableSource:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        _check_distinct_names(map(str, table.columns))
        return TableSource(_read_frame_chunks(table, batch_size), len(table))
    if isinstance(table, str | bytes | os.PathLike):
        return _open_parquet(os.path.abspath(os.fsdecode(as_path(table))), batch_size)
    datasets = sys.modules.get("pyarrow.dataset")
    if datasets is not None and isinstance(table, datasets.Dataset):
        return _open_dataset(table, batch_size)
    if not hasattr(table, "__arrow_c_stream__"):
        raise InvalidArgument(
            "a table must be a pandas frame, an Arrow table, reader or dataset, or a Parquet "
            f"file's path; got {type(table).__name__}"
        )
    reader = table if isinstance(table, pa.RecordBatchReader) else None
    reader = reader or pa.RecordBatchReader.from_stream(table)
    part = _TablePart(reader.schema, getattr(table, "num_rows", 0), lambda: reader)
    return _join_parts([part], batch_size)


def _open_parquet(path: str, batch_size: int) -> TableSource:
    if not os.path.exists(path):
        raise NotFound("there is no such file")
    if not os.path.isdir(path):
        return _join_parts([_open_file_part(path, batch_size)], batch_size)
    import pyarrow.dataset  # It loads pandas, which a single file does not need.

    # With an explicit schema, `dataset` only lists the files.
    file_paths = pyarrow.dataset.dataset(path, schema=pa.schema([])).files
    parts = [_open_file_part(file_path, batch_size) for file_path in file_paths]
    pandas_types = [_get_pandas_types(part.schema) for part in parts]
    for part, partition_values in zip(
        parts, read_partition_values(path, file_paths, pandas_types), strict=True
    ):
        part.partition_values = partition_values
        part.is_partition = not partition_values.keys().isdisjoint(_get_pandas_types(part.schema))
    return _join_parts(parts, batch_size)


def _open_file_part(path: str, batch_size: int) -> _TablePart:
    def read_batches() -> Iterator[Any]:
        with open_for_reading(path) as file:
            reader = pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
            if reader.metadata.num_rows != row_count or not reader.schema_arrow.equals(schema):
                raise InvalidArgument(f"{path} changed during the import")
            yield from reader.iter_batches(batch_size, use_threads=False)

    with open_for_reading(path) as file:
        try:
            footer = pq.ParquetFile(file)
        except pa.ArrowInvalid as error:
            raise InvalidArgument(f"{os.path.basename(path)} is not Parquet: {error}") from None
        schema, row_count = footer.schema_arrow, footer.metadata.num_rows
    return _TablePart(schema, row_count, read_batches)


def _open_dataset(dataset: Any, batch_size: int) -> TableSource:
    fragments = list(dataset.get_fragments())
    first_schema = fragments[0].physical_schema if fragments else dataset.schema
    # Unless the caller chose a schema, pyarrow takes the first file's and adds the partitions.
    is_inferred = list(dataset.schema)[: len(first_schema)] == list(first_schema)
    added_fields = [column for column in dataset.schema if column.name not in first_schema.names]
    parts = []
    for fragment in fragments:
        schema = fragment.physical_schema
        fragment_names = set(schema.names)
        columns = [
            *schema,
            *(column for column in added_fields if column.name not in fragment_names),
        ]
        schema = pa.schema(columns if is_inferred else dataset.schema, schema.metadata)
        # Each file is scanned separately, because a dataset scan reads ahead without backpressure.
        batches = partial(fragment.to_batches, schema, batch_size=batch_size, batch_readahead=1)
        is_partition = not fragment_names >= _get_pandas_types(schema).keys()
        parts.append(_TablePart(schema, fragment.count_rows(), batches, is_partition=is_partition))
    return _join_parts(parts, batch_size)


def _check_distinct_names(names: Iterable[str]) -> None:
    seen_names = set()
    for name in names:
        if name in seen_names:
            raise InvalidArgument(f"two columns are named {name!r}")
        seen_names.add(name)


def _join_parts(parts: list[_TablePart], batch_size: int) -> TableSource:
    """Concatenates `parts`. A column that a part lacks is null in its chunks."""
    names: dict[str, None] = {}
    settings: dict[str, str] = {}
    range_indexes: dict[str, list[range]] = {}
    for part in parts:
        _check_distinct_names(part.schema.names)
        part_indexes = _get_range_indexes(part)
        for name, values in part_indexes.items():
            range_indexes.setdefault(name, []).append(values)
        names |= dict.fromkeys(
            [*_map_column_names(part.schema), *part_indexes, *part.partition_values]
        )
        schema_metadata = part.schema.metadata or {}
        for name, key in SETTING_KEYS.items():
            if key in schema_metadata:
                settings.setdefault(name, schema_metadata[key].decode())
    chunks = (chunk for part in parts for chunk in _read_chunks(part, list(names), batch_size))
    return TableSource(chunks, sum(part.row_count for part in parts), settings, range_indexes)


def _map_column_names(schema: Any) -> dict[str, str]:
    """Maps a chunk's column names to those of `schema`. An unnamed integer index is omitted."""
    names = {name: name for name in schema.names if name != _UNNAMED_INDEX}
    if _UNNAMED_INDEX in schema.names and not pa.types.is_integer(
        schema.field(_UNNAMED_INDEX).type
    ):
        names[_UNNAMED_INDEX if "index" in names else "index"] = _UNNAMED_INDEX
    return names


def _read_chunks(part: _TablePart, names: list[str], batch_size: int) -> Iterator[Chunk]:
    stored_names, indexes = _map_column_names(part.schema), _get_range_indexes(part)
    first_row = 0
    for batch in part.read_batches():
        for start in range(0, len(batch), batch_size):
            rows = batch.slice(start, batch_size)
            chunk = {}
            for name in names:
                if (stored_name := stored_names.get(name)) is not None:
                    chunk[name] = restore_periods(rows[stored_name], part.schema.field(stored_name))
                elif name in indexes:
                    chunk[name] = list(indexes[name][first_row : first_row + len(rows)])
                else:
                    chunk[name] = [part.partition_values.get(name)] * len(rows)
            first_row += len(rows)
            yield chunk


def _get_pandas_types(schema: Any) -> dict[str, str]:
    """Returns the column types that pandas recorded in `schema`, if any."""
    return {
        column.get("field_name", column["name"]): "unicode"
        if column["numpy_type"] in ("str", "string")
        else column["pandas_type"]
        for column in (schema.pandas_metadata or {}).get("columns", [])
    }


def _has_reordered_rows(part: _TablePart) -> bool:
    """Returns whether partitioning may have changed the row order of the original frame."""
    # `read_table` joins partitions, and returns their keys as dictionaries.
    pandas_types = _get_pandas_types(part.schema)
    return part.is_partition or any(
        pa.types.is_dictionary(column.type)
        and pandas_types.get(column.name, "categorical") != "categorical"
        for column in part.schema
    )


def _get_range_indexes(part: _TablePart) -> dict[str, range]:
    """Returns each named `RangeIndex`, which pandas stores in schema metadata, not as a column."""
    indexes = {}
    for index in (part.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *part.schema.names):
            indexes[index["name"]] = range(index["start"], index["stop"], index["step"])
            if len(indexes[index["name"]]) != part.row_count or _has_reordered_rows(part):
                raise InvalidArgument(
                    f"pandas saved the index {index['name']!r} as a range, which does not record "
                    "which of these rows has which value: call reset_index() before saving"
                )
    return indexes


def _read_frame_chunks(frame: Any, batch_size: int) -> Iterator[Chunk]:
    """Yields chunks. Object columns stay lists: Arrow would coerce dictionaries to one type."""
    is_default_index = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    keep_index = not is_default_index and not set(frame.index.names) <= set(frame.columns)
    for start in range(0, len(frame), batch_size):
        part = frame.iloc[start : start + batch_size].reset_index(drop=not keep_index)
        yield {str(name): _read_series(column) for name, column in part.items()}


def _read_series(series: Any) -> Any:
    if series.dtype != object:
        return pa.array(series, from_pandas=True)
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return [None if is_missing else cell for cell, is_missing in cells]
