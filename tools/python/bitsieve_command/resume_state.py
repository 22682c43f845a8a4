"""The progress of unfinished Parquet imports of rows without ids, stored as resume tokens."""

import hashlib
import json
import os
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bitsieve

# A key is this prefix and a sequence number. A value is a JSON list of points, because a command
# may have more inputs than a database may have tokens.
_TOKEN_KEY_PREFIX = "bitsieve-import-parquet/"
# A point takes at most 130 bytes, and a token's value may have 4,096.
_MAX_POINTS_PER_TOKEN = 30


class ResumePoint(NamedTuple):
    """Describes the prefix (the leading rows) of one input that an import has committed."""

    # `first_batch_hash` and `path_hash` identify the input.
    first_batch_hash: str = ""
    path_hash: str = ""
    # The length of the prefix, and `hash_batch` chained over its batches.
    row_count: int = 0
    content_hash: str = ""
    # The ids of the prefix are in range(first_id, end_id).
    first_id: int = 0
    end_id: int = 0


class ResumeState:
    """The resume points in `db`. Only the database's writer may use it."""

    def __init__(self, db: bitsieve.Database) -> None:
        self._db = db
        self._points = {
            key: [ResumePoint(*fields) for fields in json.loads(value)]
            for key, value in db.list_resume_tokens().items()
            if key.startswith(_TOKEN_KEY_PREFIX)
        }
        # A location is a token key and an index. The last selected one is the current input's.
        self._selected_locations: list[tuple[str, int]] = []
        self._unselected_locations = [
            (key, index) for key, points in self._points.items() for index in range(len(points))
        ]

    def select_point(self, file: str, first_batch_hash: str, *, resume: bool) -> ResumePoint:
        """Selects and returns the resume point for `file`.

        That is an unselected one with the same `first_batch_hash`, or else with the same path, or
        else a new one. Its `row_count` is 0 if `resume` is false or all its rows were deleted.
        """
        path_hash = _hash_bytes(os.fsencode(os.path.realpath(file)))
        empty_point = ResumePoint(first_batch_hash, path_hash)

        def compare_point(location: tuple[str, int]) -> tuple[bool, bool]:
            point = self._points[location[0]][location[1]]
            return point.first_batch_hash == first_batch_hash, point.path_hash == path_hash

        location = max(self._unselected_locations, key=compare_point, default=None)
        if location is not None and any(compare_point(location)):
            self._unselected_locations.remove(location)
        else:
            location = self._append_point(empty_point)
        self._selected_locations.append(location)
        point = self._points[location[0]][location[1]]
        if resume and any(id_ in self._db for id_ in range(point.first_id, point.end_id)):
            return point
        return empty_point

    def update_point(self, point: ResumePoint) -> tuple[str, str]:
        """Replaces the selected point. Returns the token to commit with the batch it ends at."""
        key, index = self._selected_locations[-1]
        self._points[key][index] = point
        return self._encode_token(key)

    def remove_selected_points(self) -> None:
        """Removes every selected point. Importing those inputs again then adds their rows."""
        for key, index in sorted(self._selected_locations, reverse=True):
            del self._points[key][index]
        for key in {key for key, _ in self._selected_locations}:
            if self._points[key]:
                no_vectors = np.empty((0, self._db.dim), np.float32)
                self._db.upsert([], no_vectors, resume_token=self._encode_token(key))
            else:
                self._db.remove_resume_token(key)

    def _append_point(self, point: ResumePoint) -> tuple[str, int]:
        keys = (f"{_TOKEN_KEY_PREFIX}{number:08}" for number in count())
        key = next(key for key in keys if len(self._points.get(key, [])) < _MAX_POINTS_PER_TOKEN)
        self._points.setdefault(key, []).append(point)
        return key, len(self._points[key]) - 1

    def _encode_token(self, key: str) -> tuple[str, str]:
        return key, json.dumps(self._points[key], separators=(",", ":"))


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def hash_batch(vectors: bytes, documents: object, metadata: object, seed: str) -> str:
    """Hashes one batch. `seed` is the hash of the preceding batches, or empty."""
    text = json.dumps([seed, documents, metadata], sort_keys=True, default=repr)
    return _hash_bytes(text.encode() + vectors)


def check_no_legacy_journal(database_path: Path) -> None:
    """Raises if a format 1 release left the journal of an unfinished Parquet import.

    Ignoring the journal would duplicate that import's rows.
    """
    for journal_path in database_path.glob(".parquet-*"):
        raise bitsieve.InvalidArgument(
            f"{journal_path} is the journal of an import that an earlier release did not finish, "
            "and this release cannot resume it. Finish the import with that release, or delete the "
            "file; rows without ids that it committed are then added again if they are in the input"
        )
