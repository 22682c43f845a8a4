"""Migration to another embedding model."""

import reprlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, overload

import numpy as np
import numpy.typing as npt

from bitsieve._convert import Where, as_list
from bitsieve._core import Database as CoreDatabase
from bitsieve._core import Migration as CoreMigration
from bitsieve._embedder_verification import Agreement, get_min_similarity
from bitsieve._errors import Error, InvalidArgument
from bitsieve._extras import MissingExtra
from bitsieve._locks import FairLock
from bitsieve._migration_verification import compare_migrated_rows, sample_migrated_documents
from bitsieve._model_binding import CONFIRMED, ModelBinding
from bitsieve._model_loading import locate_stored_model, select_model_name
from bitsieve._models import Embedder, EmbedderLike, require_documents
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Hits, Id, Metadata, Report, parse_metadata, parse_report
from bitsieve._search import Searchable
from bitsieve._sizing import Metric


class PendingRow(NamedTuple):
    """A row that needs a new vector. `put` compares `version` to detect a later write."""

    id: Id
    document: str | None
    metadata: Metadata | None
    version: int


class Pending(Sequence[PendingRow]):
    """A batch of rows to embed: a sequence of `PendingRow` that also has parallel lists."""

    def __init__(self, rows: Iterable[PendingRow]) -> None:
        self._rows = list(rows)
        self.ids = [row.id for row in self._rows]
        self.documents = [row.document for row in self._rows]
        self.metadata = [row.metadata for row in self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> PendingRow: ...
    @overload
    def __getitem__(self, index: slice) -> "Pending": ...
    def __getitem__(self, index: int | slice) -> "PendingRow | Pending":
        return Pending(self._rows[index]) if isinstance(index, slice) else self._rows[index]

    def __repr__(self) -> str:
        return f"<bitsieve.Pending: {len(self):,} rows, ids={reprlib.repr(self.ids)}>"


class Migration(Searchable):
    """A migration to new embeddings; see `Database.migrate`. It is thread-safe.

    `search` and `evaluate` take vectors of the new model, and skip the pending rows.
    """

    _core: CoreMigration

    def __init__(
        self,
        core: CoreMigration,
        database: CoreDatabase,
        binding: ModelBinding,
        model: str | None,
        metric: Metric | None,
        embedder: Embedder | None,
        required_agreement: Agreement,
    ) -> None:
        self._core = core
        self._database = database
        self._binding = binding
        self._model = model
        self._requested_metric = metric
        self._embedder = embedder
        self._required_agreement = required_agreement
        self._is_prepared = False
        self._backfill_batch_size: int | None = None  # Set when a `backfill` completes.
        self._lock = FairLock("verifying the embedder")

    def _search_text(self, text: str, k: int, where: Where | None, **options: Any) -> Hits:
        return self.search(self._get_embedder().embed_query(text), k, where, **options)

    def _get_embedder(self) -> Embedder:
        """Returns the embedder.

        The first call verifies it, or applies its metric if the migration has no vector yet.
        """
        with self._lock.acquire():
            if self._embedder is None:
                raise InvalidArgument("this migration names no model: pass embedder to migrate")
            if not self._is_prepared:
                documents = sample_migrated_documents(self._core)
                if documents is None:
                    self._apply_declared_metric(self._embedder)
                else:
                    self._embedder = self._verify_embedder(self._embedder, documents)
                self._required_agreement, self._is_prepared = CONFIRMED, True
            return self._embedder

    def _apply_declared_metric(self, embedder: Embedder) -> None:
        """Restarts the migration, which has no vector yet, if the model needs another metric."""
        if self._requested_metric is not None or (metric := embedder.get_declared_metric()) is None:
            return
        if np.isclose(np.linalg.norm(embedder.embed_query("norm")), 1, atol=0.01):
            return  # Every metric ranks unit vectors in the same order.
        if metric != self._get_metric():
            self._core.abort()
            self._core = self._database.migrate(self.dim, self._model, metric)

    def _get_metric(self) -> Metric:
        if (stored_migration := _find_stored_migration(self._database)) is None:
            raise InvalidArgument("the migration has been committed or aborted")
        metric: Metric = stored_migration["metric"]
        return metric

    def _verify_embedder(self, embedder: Embedder, documents: dict[Id, str]) -> Embedder:
        variants = embedder.list_variants()
        if self._required_agreement == CONFIRMED and len(variants) == 1:
            return embedder
        min_similarity = get_min_similarity(parse_report(self._database.get_settings()))
        metric = self._get_metric()
        results = [
            (compare_migrated_rows(self._core, variant, documents, metric, min_similarity), variant)
            for variant in variants
        ]
        comparison, closest_variant = max(results, key=lambda result: result[0])
        if comparison.agreement < self._required_agreement:
            raise InvalidArgument(
                "the embedder does not reproduce the vectors that this migration has stored. Pass "
                "the model that computed them, or call abort; if this is that model, pass "
                "verify_embedder=False to migrate"
            )
        return closest_variant

    @property
    def remaining(self) -> int:
        """The number of rows that have no new vector, or were written after they received it."""
        return self._core.remaining()

    def pending(self, n: int = 1024) -> Pending:
        """Returns up to `n` rows to embed. The batch is empty (false) only if no row is pending.

        Each call continues after the previous batch, and wraps around to rows that were never
        passed to `put`.
        """
        ids, documents, metadata, versions = self._core.pending(n)
        return Pending(map(PendingRow, ids, documents, map(parse_metadata, metadata), versions))

    def put(self, batch: Iterable[PendingRow], vectors: npt.ArrayLike) -> int:
        """Durably stores a new vector for each row of `batch`, which may be part of a `Pending`.

        Returns the number stored. Rows that were written or deleted since `pending` are skipped.
        """
        rows = as_list(batch, "batch")
        if not all(isinstance(row, PendingRow) for row in rows):
            raise InvalidArgument("batch must contain rows that pending returned")
        return self._core.put([row.id for row in rows], [row.version for row in rows], vectors)

    def backfill(self, batch_size: int = 256, *, progress: ProgressCallback = None) -> int:
        """Embeds the document of every pending row, and returns the number of vectors stored.

        Each batch is durable, so the same call resumes after an interruption. If other threads keep
        writing through this handle, their writes wait while the last rows are embedded.
        """
        embedder = self._get_embedder()
        stored_count = 0
        with ProgressReporter(progress) as reporter, ExitStack() as stack:
            final_batch_count = 0
            while batch := self.pending(batch_size):
                texts = require_documents(batch.ids, batch.documents, "embed: put its vector")
                stored_count += self.put(batch, embedder.embed_documents(texts))
                remaining_count = self.remaining
                reporter.report_progress("embedding", stored_count, stored_count + remaining_count)
                # Without concurrent writes, this condition holds only once. If it holds again,
                # other threads are adding pending rows, so their writes are delayed.
                if 0 < remaining_count <= batch_size:
                    final_batch_count += 1
                    if final_batch_count == 2:
                        stack.enter_context(self._binding.write_gate.delay_writes())
        self._backfill_batch_size = batch_size
        return stored_count

    def overlap(self, k: int = 10, *, progress: ProgressCallback = None) -> float:
        """Returns the mean fraction of a row's `k` nearest neighbors that both models share."""
        with ProgressReporter(progress) as reporter:
            return self._core.overlap(k, reporter)

    def commit(self) -> None:
        """Atomically switches the database to the new embeddings.

        After a completed `backfill`, it first embeds the rows that were written since, and this
        handle's writes wait for the last of them. Otherwise it raises if a row is pending.
        """
        if (batch_size := self._backfill_batch_size) is None:
            self._switch_model()
            return
        if self.remaining > batch_size:
            self.backfill(batch_size, progress=False)
        with self._binding.write_gate.delay_writes():
            while True:
                self.backfill(batch_size, progress=False)
                try:
                    self._switch_model()
                    return
                except InvalidArgument:
                    # A write that started before the gate closed can leave a pending row.
                    if not self.remaining:
                        raise

    def _switch_model(self) -> None:
        with self._binding.replace_embedder(self._embedder, self._required_agreement):
            self._core.commit()

    def abort(self) -> None:
        """Discards the new embeddings, and leaves the database unchanged."""
        self._core.abort()

    def __repr__(self) -> str:
        try:
            state = f"{self.remaining:,} rows pending"
        except Error:
            state = "ended"
        return f"<bitsieve.Migration to dim={self.dim}: {state}>"


def _find_stored_migration(database: CoreDatabase) -> Report | None:
    """Returns `unfinished` from the database's stats if it describes a migration."""
    unfinished: Report | None = parse_report(database.stats())["unfinished"]
    return unfinished if unfinished is not None and unfinished["kind"] == "migration" else None


def begin_migration(
    database: CoreDatabase,
    database_path: str,
    binding: ModelBinding,
    dim: int,
    model: str | None,
    metric: Metric | None,
    source: EmbedderLike | None,
    verify_embedder: bool,
) -> Migration:
    """Implements `Database.migrate`."""
    embedder = None if source is None else Embedder(source)
    stored_migration = _find_stored_migration(database)
    is_resumed = stored_migration is not None
    stored_name = None if stored_migration is None else stored_migration["model"]
    name = embedder.name if embedder is not None and model is None else model
    if isinstance(name, str):
        name = select_model_name(name, stored_name)
    core = database.migrate(dim, name, metric)

    # A caller that resumes passes the same `model` with any embedder, so `model` does not confirm
    # the embedder. It only lowers the required agreement, because `put` may have stored vectors
    # that were computed from text other than the documents.
    required_agreement = Agreement.REPRODUCED if model is None else Agreement.UNKNOWN
    name = stored_name if name is None else name
    if embedder is None and name:
        embedder, required_agreement = (
            Embedder(locate_stored_model(name, database_path)),
            Agreement.UNKNOWN,
        )
    if embedder is not None and embedder.declares_other_model(name):
        required_agreement = Agreement.REPRODUCED
    is_named = embedder is not None and name is not None and embedder.name == name
    if is_named or not is_resumed or not verify_embedder:
        required_agreement = CONFIRMED
    migration = Migration(core, database, binding, name, metric, embedder, required_agreement)
    if source is not None and not is_resumed:
        try:
            with suppress(MissingExtra):
                migration._get_embedder()  # The metric is final before the first `put`.
        except Error:
            migration.abort()
            raise
    return migration
