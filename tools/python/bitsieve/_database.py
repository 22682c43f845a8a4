"""The database handle."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from bitsieve import _core
from bitsieve._convert import (
    Ids,
    PathLike,
    Where,
    as_filter,
    as_list,
    as_ordered_ids,
    as_path,
    encode_metadata,
)
from bitsieve._errors import Error, InvalidArgument
from bitsieve._extras import require_extra
from bitsieve._migration import Migration, begin_migration
from bitsieve._model_binding import EmbedderCandidate, ModelBinding
from bitsieve._models import Embedder, EmbedderLike, as_texts
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Hits, Id, Record, Report, parse_metadata, parse_report
from bitsieve._search import DatabaseQueries
from bitsieve._sizing import Metric, SizingOperations

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Database(DatabaseQueries, SizingOperations):
    """An open database; see `bitsieve.open`. It is thread-safe.

    Long calls can be interrupted with Ctrl-C, and take `progress`. None shows a progress bar if
    stderr is a terminal, True always shows it, and False never does. A callable receives each
    `Progress`, and returns False to cancel the call.
    """

    def __init__(self, core: _core.Database, path: str, candidate: EmbedderCandidate) -> None:
        self._core = core
        self._path = str(Path(path).absolute())
        self._binding = ModelBinding(core, candidate, path)

    def _search_text(self, text: str, k: int, where: Where | None, **options: Any) -> Hits:
        def search(embedder: Embedder, model_version: int) -> Hits:
            return self._search_vector(embedder.embed_query(text), k, where, model_version, options)

        return self._binding.run(search, is_write=False)

    def _write_rows(
        self,
        ids: list[Id] | None,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None,
        metadata: Iterable[Mapping[str, Any] | None] | None,
        expected_model: int | None,
        next_vectors: npt.ArrayLike | None = None,
        resume_token: tuple[str, str] | None = None,
    ) -> list[Id]:
        """Upserts the rows, or inserts them if `ids` is None. Returns their ids."""
        texts, encoded_metadata = _encode_payloads(
            documents, metadata, None if ids is None else len(ids)
        )
        if self._binding.write_gate.is_closed:
            # A migration may commit during the wait, and `vectors` are from the model before it.
            if expected_model is None:
                expected_model = self.get_settings()["model_version"]
            self._binding.write_gate.wait_until_open()
        if ids is None:
            return self._core.insert_rows(
                vectors, texts, encoded_metadata, next_vectors, expected_model, resume_token
            )
        self._core.upsert(
            ids, vectors, texts, encoded_metadata, next_vectors, expected_model, resume_token
        )
        return ids

    def upsert(
        self,
        ids: Ids,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        next_vectors: npt.ArrayLike | None = None,
        resume_token: tuple[str, str] | None = None,
        expected_model: int | None = None,
    ) -> None:
        """Writes one atomic batch, replacing rows with the same ids. It is durable on return.

        During a migration, `next_vectors` are the new model's vectors, so the rows are not pending.
        `resume_token` is a `(key, value)` pair that is committed atomically with the batch and
        replaces any token with the same key; see `list_resume_tokens`.

        `expected_model` is the `model_version` that `get_settings` returned before `vectors` were
        computed. The call raises `InvalidArgument` if a migration has committed since.
        """
        ids = as_ordered_ids(ids)
        self._write_rows(
            ids, vectors, documents, metadata, expected_model, next_vectors, resume_token
        )

    def insert_rows(
        self,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        next_vectors: npt.ArrayLike | None = None,
        resume_token: tuple[str, str] | None = None,
        expected_model: int | None = None,
    ) -> list[Id]:
        """Writes one atomic batch of new rows as `upsert` does, and returns their ids.

        The ids are allocated inside the commit, so no row is replaced. They are integers, or
        UUIDs in a database of string ids.
        """
        return self._write_rows(
            None, vectors, documents, metadata, expected_model, next_vectors, resume_token
        )

    def list_resume_tokens(self) -> dict[str, str]:
        """Returns the value of each stored resume token, by key.

        After a crash, a job reads its token to learn which batch was committed last. Checkpoints,
        backups, repairs, rebuilds and migrations preserve the tokens.
        """
        return parse_report(self._core.list_resume_tokens())

    def remove_resume_token(self, key: str) -> None:
        """Durably removes the resume token with this `key`, if there is one."""
        self._core.remove_resume_token(key)

    def validate_batch(
        self,
        ids: Ids,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Raises the `InvalidArgument` that `upsert` would raise for the batch. Writes nothing."""
        ids = as_ordered_ids(ids)
        texts, encoded_metadata = _encode_payloads(documents, metadata, len(ids))
        self._core.validate_batch(ids, vectors, texts, encoded_metadata, None)

    def add_texts(
        self,
        texts: Iterable[str],
        ids: Ids | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> list[Id]:
        """Embeds `texts` and upserts them as documents in one atomic batch. Returns their ids.

        Without `ids`, new ids are allocated as in `insert_rows`.
        """
        texts = as_texts(texts)
        id_list = None if ids is None else as_ordered_ids(ids)
        if id_list is not None:
            as_list(texts, "texts", len(id_list))
        if not texts:
            return []
        metadata_list = (
            None if metadata is None else as_list(metadata, "metadata entries", len(texts))
        )

        def write(embedder: Embedder, model_version: int) -> list[Id]:
            return self._write_rows(
                id_list, embedder.embed_documents(texts), texts, metadata_list, model_version
            )

        return self._binding.run(write, is_write=True)

    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Atomically deletes the rows with `ids`, or that match `where`. Returns their count."""
        if (ids is None) == (where is None):
            raise InvalidArgument("delete takes either ids or where", None, ["ids", "where"])
        if ids is None:
            return self._core.remove_where(as_filter(where))
        return self._core.remove(as_list(ids, "ids"))

    def get(self, ids: Ids) -> list[Record | None]:
        """Returns one entry for each id, in order: the row, or None if it does not exist."""
        return [
            None if row is None else _to_record(*row) for row in self._core.get(as_list(ids, "ids"))
        ]

    def count(self, where: Where | None = None) -> int:
        """Returns the number of rows that match `where`."""
        return self._core.count(as_filter(where))

    def scan(self, where: Where | None = None, batch_size: int = 1024) -> Iterator[Record]:
        """Iterates over a snapshot of the rows that match `where`.

        It reads `batch_size` rows at a time.
        """
        cursor = self._core.scan(as_filter(where))
        batches = iter(lambda: cursor.next(batch_size), [])
        return (_to_record(*row) for batch in batches for row in batch)

    def upsert_table(
        self,
        table: object,
        *,
        id_column: str | None = None,
        vector_column: str | None = None,
        document_column: str | None = None,
        metadata_column: str | None = None,
        skip_columns: Iterable[str] = (),
        batch_size: int = 4096,
        progress: ProgressCallback = None,
    ) -> int:
        """Streams a table into the database, and returns the number of rows written.

        `table` is a pandas frame, an Arrow table, reader or dataset, or a Parquet path. A column
        that is not named here is detected by its default names, and all other columns become
        metadata. Rows without ids get new integer ids. Each batch of `batch_size` rows is atomic.
        """
        from bitsieve._tables import columns, importing

        skipped_names = as_list(skip_columns, "skip_columns")
        column_options = columns.ColumnOptions(
            id_column, vector_column, document_column, metadata_column, skipped_names
        )
        importer = importing.TableImporter(table, column_options, batch_size)
        importer.run(lambda batch: importing.write_batch(self, batch), progress)
        return importer.row_count

    def to_arrow(
        self, where: Where | None = None, batch_size: int = 4096
    ) -> "pyarrow.RecordBatchReader":
        """Streams a snapshot as the columns `id`, `vector`, `document` and `metadata` (JSON)."""
        from bitsieve._tables import exporting

        return exporting.create_arrow_reader(self._core, where, batch_size)

    def to_pandas(self, where: Where | None = None) -> "pandas.DataFrame":
        """Returns the columns of `to_arrow` as a frame, with `metadata` as dictionaries."""
        with require_extra("pandas"):
            import pandas
        table = self.to_arrow(where).read_all()
        metadata_list = list(map(parse_metadata, table["metadata"].to_pylist()))
        frame = table.drop_columns("metadata").to_pandas()
        return frame.assign(metadata=pandas.Series(metadata_list, dtype=object))

    def to_parquet(
        self, path: PathLike, where: Where | None = None, *, progress: ProgressCallback = None
    ) -> int:
        """Writes `to_arrow` to `path`, which is replaced atomically. Returns the row count."""
        from bitsieve._tables import exporting

        return exporting.write_parquet_file(self._core, self._path, path, where, progress)

    def migrate(
        self,
        dim: int,
        model: str | None = None,
        metric: Metric | None = None,
        *,
        embedder: EmbedderLike | None = None,
        verify_embedder: bool = True,
    ) -> Migration:
        """Starts a migration to new embeddings, or resumes the current one, even after a restart.

        The database serves the old embeddings until `Migration.commit`. `embedder`, by default the
        model named `model`, is used by `backfill` and `search_text`. On resumption it is verified
        against the new vectors, unless `verify_embedder` is False. `metric` defaults to the current
        metric, or to the similarity that the embedder declares if that ranks its vectors
        differently.
        """
        return begin_migration(
            self._core, self._path, self._binding, dim, model, metric, embedder, verify_embedder
        )

    def get_settings(self) -> Report:
        """Returns the settings, `id_kind`, `next_id` and `model_version` in constant time.

        `model_version` changes when a migration commits.
        """
        return parse_report(self._core.get_settings())

    def stats(self) -> Report:
        """Returns the settings, counts and sizes. `get_settings` is faster for the settings."""
        return parse_report(self._core.stats())

    def checkpoint(self) -> None:
        """Links every row into the graph and writes the log to a segment.

        The database also checkpoints automatically.
        """
        self._core.checkpoint()

    def compact(self, *, progress: ProgressCallback = None) -> None:
        """Checkpoints, and removes every deleted row from the files and the graph."""
        with ProgressReporter(progress) as reporter:
            self._core.compact(reporter)

    def verify(self, *, progress: ProgressCallback = None) -> Report:
        """Checks every file, and returns counts. Raises `Corruption` for the first error."""
        with ProgressReporter(progress) as reporter:
            return parse_report(self._core.verify(reporter))

    def backup(self, path: PathLike, *, progress: ProgressCallback = None) -> None:
        """Writes a consistent, independent copy to a new directory while writes continue."""
        with ProgressReporter(progress) as reporter:
            self._core.backup(as_path(path), reporter)

    def close(self) -> None:
        """Checkpoints and releases the lock. It is idempotent."""
        self._core.close()

    def __len__(self) -> int:
        return self._core.size()

    def __contains__(self, id_: object) -> bool:
        return self._core.contains(id_)

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        try:
            state = "{:,} rows, dim={dim}, metric={metric}".format(len(self), **self.get_settings())
        except Error as error:
            state = str(error)
        return f"<bitsieve.Database {self._path!r}: {state}>"


def _encode_payloads(
    documents: Iterable[str | None] | None,
    metadata: Iterable[Mapping[str, Any] | None] | None,
    id_count: int | None,
) -> tuple[list[str | None], list[str | None]]:
    """Returns `documents` and `metadata` as lists of text. None becomes an empty list."""
    texts = [] if documents is None else as_list(documents, "documents", id_count)
    return texts, [] if metadata is None else encode_metadata(metadata, id_count)


def _to_record(id_: Id, vector: bytearray, document: str | None, metadata: str | None) -> Record:
    return Record(id_, np.frombuffer(vector, np.float32), document, parse_metadata(metadata))
