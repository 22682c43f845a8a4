"""Writes a Ray Dataset to the shards."""

from collections.abc import Callable, Iterable
from typing import Any

import ray.data
from ray.data.block import BlockAccessor

from bitsieve._errors import Error, InvalidArgument
from bitsieve._tables.columns import ColumnMapping, ColumnOptions
from bitsieve._tables.sources import Chunk, open_source, read_column


class ShardDatasink(ray.data.Datasink):  # type: ignore[misc]
    """Each task waits for its write, so Ray reads no faster than the shards accept rows."""

    def __init__(
        self, upsert: Callable[..., None], column_options: ColumnOptions, batch_size: int
    ) -> None:
        self._upsert = upsert
        self._column_options = column_options
        self._batch_size = batch_size
        self._row_count = 0

    def write_dataset(self, dataset: ray.data.Dataset, writer_count: int) -> int:
        if not isinstance(dataset, ray.data.Dataset):
            raise InvalidArgument(f"dataset must be a Ray Dataset, got {type(dataset).__name__}")
        try:
            dataset.write_datasink(self, concurrency=writer_count)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, Error):
                raise error.cause from None
            raise
        return self._row_count

    def write(self, blocks: Iterable[Any], ctx: Any) -> int:
        row_count = 0
        for block in blocks:
            table = BlockAccessor.for_block(block).to_arrow()
            for chunk in open_source(table, self._batch_size).chunks:
                self._write_chunk(chunk)
            row_count += len(table)
        return row_count

    def on_write_complete(self, write_result: Any) -> None:
        self._row_count = sum(write_result.write_returns)

    def _write_chunk(self, chunk: Chunk) -> None:
        columns = ColumnMapping(chunk, self._column_options)
        if columns.id_column is None:
            raise InvalidArgument(f"name the id column; the columns are {', '.join(chunk)}")
        try:
            self._upsert(*columns.convert_chunk(chunk))
        except InvalidArgument as error:
            if error.row is None:
                raise
            # A dataset's rows have no order, so report the id instead of the row index.
            id_ = read_column(chunk[columns.id_column])[error.row]
            raise InvalidArgument(
                f"the row with id {id_!r}: {error.reason}", None, error.parameter_names
            ) from None
