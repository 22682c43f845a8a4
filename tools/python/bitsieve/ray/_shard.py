"""The shard actor: one ordinary database, its prepared writes and its retained results."""

import json
import os
import pickle
import threading
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import bitsieve
from bitsieve._errors import NotFound, StaleHandle
from bitsieve._results import Hits, Id, Metadata, Report
from bitsieve.ray._files import compute_permission_mask, read_optional_file
from bitsieve.ray._placement import MARKER_FILE_NAME
from bitsieve.ray._sequencer import WriteSequencer
from bitsieve.ray._writer import ShardWriter

# Limits the resources held for a client that terminates without releasing its results.
RESULT_RETENTION_S = 3600

# One more than the largest integer id.
ID_LIMIT = 2**63

ResultId = str
# The marker file's content, the directory's inode number, and the stored dim, metric and model.
ShardIdentity = tuple[bytes | None, int, tuple[Any, ...]]


class Ranking(NamedTuple):
    """A shard's hits, with one list for each query."""

    ids: list[list[Id]]
    scores: list[list[float]]
    # Set only with `group_by`. Each hit whose key is None forms a separate group.
    group_keys: list[list[bytes | None]] | None


# The documents and metadata of one query's selected hits, and the query's statistics.
HitDetails = tuple[list[str | None], list[Metadata | None], Report]


class Shard:
    """The Ray actor that serves one shard. It is thread-safe."""

    def __init__(self, directory: Path, options: dict[str, Any]) -> None:
        self._directory = directory
        self._options = options
        self._open_lock = threading.Lock()
        self._db: bitsieve.Database | None = None
        self._identity: ShardIdentity | None = None
        self._writer: ShardWriter | None = None
        self._results_lock = threading.Lock()
        self._retained_results: OrderedDict[ResultId, tuple[float, list[Hits]]] = OrderedDict()
        self._sequencer = WriteSequencer()

    def call(self, *chunks: bytes) -> bytes:
        """The only remote method. Calls a method of this class, the writer or the database."""
        released_ids, expected_identity, method, arguments = pickle.loads(b"".join(chunks))
        self._sequencer.release(released_ids)
        with self._results_lock:
            for result_id in released_ids:
                self._retained_results.pop(result_id, None)
            while (
                self._retained_results
                and next(iter(self._retained_results.values()))[0] < time.monotonic()
            ):
                self._retained_results.popitem(last=False)
        if method != "close":
            self._open_database(expected_identity)
        function = getattr(self, method, None) or getattr(self._writer, method, None)
        return pickle.dumps((function or getattr(self.db, method))(*arguments))

    def _open_database(self, expected_identity: ShardIdentity | None) -> None:
        """Opens on first use, because Ray never restarts an actor whose constructor fails.

        `expected_identity` is what the client opened. A restarted actor or a replica must not
        serve another database that has since taken the path.
        """
        with self._open_lock:
            if self._db is not None:
                return
            marker = read_optional_file(self._directory.parent / MARKER_FILE_NAME)
            if not self._directory.exists():
                raise NotFound(f"the directory {self._directory} does not exist")
            inode = self._directory.stat().st_ino
            replaced_error = StaleHandle(
                f"{self._directory} was replaced or migrated after the database was opened; "
                "close the database and open it again"
            )
            if expected_identity is not None and expected_identity[:2] != (marker, inode):
                raise replaced_error  # Opening would lock and recover another database.
            db = bitsieve.open(self._directory, **self._options)
            try:
                settings = db.get_settings()
                embedding_space = tuple(settings[name] for name in ("dim", "metric", "model"))
                identity = (marker, inode, embedding_space)
                if expected_identity not in (None, identity):
                    raise replaced_error
                self._writer = ShardWriter(db, self._directory, self._sequencer)
            except BaseException:
                db.close()
                raise
            self._db, self._identity = db, identity

    @property
    def db(self) -> bitsieve.Database:
        assert self._db is not None
        return self._db

    def get_identity(self) -> ShardIdentity | None:
        return self._identity

    def get_permission_mask(self) -> int:
        return compute_permission_mask(
            [self._directory.parent, self._directory, *self._directory.iterdir()]
        )

    def run_search(
        self, result_id: ResultId, method: str, queries: Any, options: dict[str, Any]
    ) -> Ranking:
        output = getattr(self.db, method)(queries, **options)
        results = [output] if isinstance(output, Hits) else output
        with self._results_lock:
            self._retained_results[result_id] = (time.monotonic() + RESULT_RETENTION_S, results)
        group_keys = None
        if options.get("group_by") is not None:
            group_keys = [hits.group_keys for hits in results]
        return Ranking(
            [hits.ids for hits in results], [hits.scores for hits in results], group_keys
        )

    def get_details(
        self, requested_ranks: dict[ResultId, list[list[int]]]
    ) -> dict[ResultId, list[HitDetails]]:
        """Returns the details of each query's `requested_ranks`. Expired results are omitted."""
        details = {}
        for result_id, selected_ranks in requested_ranks.items():
            if retained := self._retained_results.get(result_id):
                details[result_id] = [
                    (
                        [hits.documents[rank] for rank in ranks],
                        [hits.metadata[rank] for rank in ranks],
                        hits.stats,
                    )
                    for hits, ranks in zip(retained[1], selected_ranks, strict=True)
                ]
        return details

    def get_next_id(self) -> int:
        """Returns a bound above every integer id used here, or in the source of a resharding."""
        next_id = self.db.get_settings()["next_id"]
        marker = json.loads((self._identity and self._identity[0]) or b"{}")
        return int(max(ID_LIMIT if next_id is None else next_id, marker.get("next_id", 0)))

    def get_actor_stats(self) -> Report:
        return {
            "pid": os.getpid(),
            "queries": self.db.stats()["queries"],
            "kept_results": len(self._retained_results),
        }

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
