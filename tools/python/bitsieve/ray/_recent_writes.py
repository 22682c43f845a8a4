"""The ids that a shard has written since its actor started.

A restart loses the outcome of the commits in flight, so their clients repeat them. The first
attempt may have been executed, and a newer write may have followed it. A repeated write therefore
skips the ids written since the restart, which orders it before those concurrent writes.
"""

import threading
import time
from collections.abc import Iterable

from bitsieve._errors import IoError
from bitsieve._results import Id

# Clients repeat their writes as soon as the actor responds. Tracking stops at either limit.
TRACKING_DURATION_S = 60
MAX_TRACKED_IDS = 500_000
UNKNOWN_OUTCOME_MESSAGE = (
    "the actor restarted during the write, which may or may not have been applied; it was not "
    "repeated, because that could undo a newer write"
)


class RecentWrites:
    """Tracks the ids written since the actor started. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each id, whether a filter deleted it. None once tracking has stopped.
        self._deleted_by_filter: dict[Id, bool] | None = {}
        self._deadline: float | None = None

    def is_tracking(self) -> bool:
        with self._lock:
            return self._get_entries() is not None

    def record_ids(self, ids: Iterable[Id], *, deleted_by_filter: bool = False) -> None:
        with self._lock:
            if (entries := self._get_entries()) is not None:
                self._deadline = self._deadline or time.monotonic() + TRACKING_DURATION_S
                entries.update(dict.fromkeys(ids, deleted_by_filter))

    def find_unwritten_rows(self, ids: list[Id], *, is_upsert: bool = False) -> list[int]:
        """Returns the indices in `ids` that a repeated write must still apply.

        Raises `IoError` if that is unknown. This includes an upsert of an id that a filter
        deleted, because the filter may have matched either the old or the new version.
        """
        with self._lock:
            entries = self._get_entries()
            if entries is None or (is_upsert and any(map(entries.get, ids))):
                raise IoError(UNKNOWN_OUTCOME_MESSAGE)
            return [index for index, id_ in enumerate(ids) if id_ not in entries]

    def _get_entries(self) -> dict[Id, bool] | None:
        is_expired = self._deadline is not None and time.monotonic() > self._deadline
        if is_expired or len(self._deleted_by_filter or ()) > MAX_TRACKED_IDS:
            self._deleted_by_filter = None
        return self._deleted_by_filter
