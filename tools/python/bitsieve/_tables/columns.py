"""Assigns a role to each column of a table, and converts chunks to the arguments of `upsert`."""

import json
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitsieve._errors import InvalidArgument
from bitsieve._json_values import normalize_value
from bitsieve._results import Metadata
from bitsieve._tables.sources import Chunk, read_column

# The default column names for each role, in order of precedence, as on the command line. Columns
# that have no role become metadata fields.
_ID_NAMES = ("id", "_id")
_VECTOR_NAMES = ("vector", "embedding", "embeddings", "emb", "values")
_DOCUMENT_NAMES = ("document", "text", "content", "page_content")
_METADATA_NAMES = ("metadata", "cmetadata", "metadata_")


class RowBatch(NamedTuple):
    """The arguments of `upsert`. `ids` is None if the table has no id column."""

    ids: list[Any] | None
    vectors: Any
    documents: list[Any]
    metadata: list[Metadata | None]


@dataclass(frozen=True)
class ColumnOptions:
    """The caller's column name for each role. None selects a default name, and "" no column."""

    id: str | None
    vector: str | None
    document: str | None
    metadata: str | None
    skipped_names: Sequence[str]


class ColumnMapping:
    """The role of each column of a table: id, vector, document, metadata, or a metadata field."""

    def __init__(self, first_chunk: Chunk, options: ColumnOptions) -> None:
        explicit_names = [options.id, options.vector, options.document, options.metadata]
        explicit_names += options.skipped_names
        column_listing = f"the columns are {', '.join(first_chunk)}"
        for name in explicit_names:
            if name and name not in first_chunk:
                raise InvalidArgument(f"there is no column {name!r}; {column_listing}")
        self._field_columns = [name for name in first_chunk if name not in explicit_names]
        self.id_column = self._select_column(options.id, _ID_NAMES)
        self._document_column = self._select_column(options.document, _DOCUMENT_NAMES)
        self._metadata_column = self._select_column(options.metadata, _METADATA_NAMES)
        vector_column = self._select_column(options.vector, _VECTOR_NAMES)
        if vector_column is None:
            candidates = [
                name for name in self._field_columns if _has_float_lists(first_chunk[name])
            ]
            if len(candidates) != 1:
                subject = (
                    " or ".join(candidates) + " may" if candidates else "no column is known to"
                )
                raise InvalidArgument(
                    f"{subject} hold the vectors, so name the vector column; {column_listing}"
                )
            vector_column = candidates[0]
            self._field_columns.remove(vector_column)
        self._vector_column = vector_column

    def _select_column(self, explicit_name: str | None, default_names: Sequence[str]) -> str | None:
        """Returns the column for one role, and removes it from the metadata fields."""
        if explicit_name is not None:
            return explicit_name or None
        for default_name in default_names:
            for name in self._field_columns:
                if name.strip().lower() == default_name:
                    self._field_columns.remove(name)
                    return name
        return None

    def convert_chunk(self, chunk: Chunk) -> RowBatch:
        vectors = _read_vectors(chunk[self._vector_column])
        if not isinstance(vectors[0], Sized):
            raise InvalidArgument("the vector is not a list of numbers", 0)
        metadata: list[Metadata | None] = [None] * len(vectors)
        if self._metadata_column:
            metadata = _read_metadata(chunk[self._metadata_column])
        for name in self._field_columns:
            _add_field(metadata, name, chunk[name])
        ids = _convert_column(self.id_column, chunk[self.id_column]) if self.id_column else None
        documents: list[Any] = [None] * len(vectors)
        if self._document_column:
            documents = read_column(chunk[self._document_column])
        return RowBatch(ids, vectors, documents, metadata)


def _read_vectors(column: Any) -> Any:
    """Returns a matrix if `column` has lists of equal length, and otherwise a list of rows."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if hasattr(column, "value_lengths") and not column.null_count:
        lengths = column.value_lengths().to_numpy()
        if (lengths == lengths[0]).all():
            return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), lengths[0])
    return [_parse_cell(cell, row, "vector") for row, cell in enumerate(read_column(column))]


def _add_field(metadata: list[Metadata | None], name: str, column: Any) -> None:
    """Sets the field `name` in each row of `metadata` whose cell is neither null nor NaN."""
    for row, value in enumerate(_convert_column(name, column)):
        if value is None:
            continue
        entry = metadata[row] = metadata[row] or {}
        if entry.setdefault(name, value) != value:
            raise InvalidArgument(f"{name!r} is a column, and differs in the metadata column", row)


def _convert_column(name: str, column: Any) -> list[Any]:
    try:
        cells = read_column(column)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"the column {name!r} cannot be converted: {error}") from None
    subject = f"the column {name!r}"
    return [_convert_cell(cell, row, subject) for row, cell in enumerate(cells)]


def _convert_cell(cell: Any, row: int, subject: str) -> Any:
    try:
        return normalize_value(cell)
    except (TypeError, ValueError, RecursionError) as error:
        if _has_bytes(cell):
            raise InvalidArgument(
                f"{subject} holds bytes, which JSON cannot represent: decode or skip it", row
            ) from None
        raise InvalidArgument(f"{subject} cannot be written as JSON: {error}", row) from None


def _has_bytes(cell: Any) -> bool:
    """Returns whether `cell` is bytes, or a struct with bytes, such as a Hugging Face image."""
    values = cell.values() if isinstance(cell, dict) else [cell]
    return any(isinstance(value, bytes) for value in values)


def _has_float_lists(column: Any) -> bool:
    first_cell = read_column(column[:1])[0]
    is_list = isinstance(first_cell, list | np.ndarray) and len(first_cell) > 0
    return is_list and isinstance(first_cell[0], float | np.floating)


def _parse_cell(cell: Any, row: int, item_name: str) -> Any:
    """Parses a text `cell` as JSON, which includes pgvector's output. Returns others unchanged."""
    if cell is None:
        raise InvalidArgument(f"the {item_name} is missing", row)
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the {item_name} is text, but not JSON: {error}", row) from None


def _read_metadata(column: Any) -> list[Metadata | None]:
    # A struct has every field in every row, so a null in a struct means that the field is absent.
    is_struct = not isinstance(column, list) and pa.types.is_struct(column.type)
    metadata: list[Metadata | None] = []
    for row, cell in enumerate(read_column(column)):
        entry = None if cell is None or cell == "" else _parse_cell(cell, row, "metadata")
        if not isinstance(entry, dict | None):
            raise InvalidArgument("the metadata is not a JSON object", row)
        entry = _convert_cell(entry, row, "the metadata")
        if entry and is_struct:
            entry = {name: value for name, value in entry.items() if value is not None}
        metadata.append(entry)
    return metadata
