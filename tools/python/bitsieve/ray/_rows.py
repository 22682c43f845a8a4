"""Reads and writes of a sharded database."""

import json
import os
import uuid
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from bitsieve._convert import (
    Ids,
    Where,
    as_filter,
    as_floats,
    as_list,
    as_ordered_ids,
    encode_metadata,
)
from bitsieve._errors import InvalidArgument
from bitsieve._results import Hits, Id, Record
from bitsieve.ray._fleet import Fleet
from bitsieve.ray._merging import MergedSearch
from bitsieve.ray._routing import compute_shard_index, partition_rows
from bitsieve.ray._shard import ID_LIMIT
from bitsieve.ray._writer import Batch


class RowOperations:
    """Each method has the semantics of the `bitsieve.Database` method with the same name."""

    def __init__(self, fleet: Fleet, dim: int, metric: str) -> None:
        self._fleet = fleet
        self._metric = metric
        self._id_kind: str | None = None
        self._searches: weakref.WeakValueDictionary[str, MergedSearch] = (
            weakref.WeakValueDictionary()
        )
        self.dim = dim

    def upsert(
        self,
        ids: Ids,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Writes a batch, replacing rows with the same ids.

        The write is atomic within each shard, durable on return, and safe to repeat after any
        error. If any row is invalid, no shard is written.
        """
        ids = as_ordered_ids(ids)
        floats = as_floats(vectors, 2, self.dim, "vector")
        if len(floats) != len(ids):
            raise InvalidArgument(f"there are {len(ids)} ids but {len(floats)} vectors")
        self._write_batch("upsert", _create_batch(ids, floats, documents, metadata))

    def insert_rows(
        self,
        vectors: npt.ArrayLike,
        documents: Iterable[str | None] | None = None,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> list[Id]:
        """Writes rows under new ids, and returns the ids. It never replaces an existing row.

        The ids are integers, or UUIDs in a database of string ids. Atomic within each shard:
        after a failure some rows may have been inserted, and a retry inserts them again.
        """
        floats = as_floats(vectors, 2, self.dim, "vector")
        batch = _create_batch([None] * len(floats), floats, documents, metadata)
        pending_rows = list(range(len(floats)))
        while pending_rows:
            for row, id_ in zip(pending_rows, self._allocate_ids(len(pending_rows)), strict=True):
                batch.ids[row] = id_
            skipped_rows = self._write_batch("insert", batch.select_rows(pending_rows))
            pending_rows = [pending_rows[index] for index in skipped_rows]
        return batch.ids

    def _allocate_ids(self, id_count: int) -> list[Id]:
        """Returns ids that are unused now. A concurrent upsert may still take one."""
        if self._get_id_kind() == "string":
            return [str(uuid.uuid4()) for _ in range(id_count)]
        reservation = {0: (self._get_next_id(), id_count)}
        [first_id] = self._fleet.call("reserve_ids", reservation).values()
        if first_id + id_count > ID_LIMIT:
            raise InvalidArgument(
                f"cannot allocate {id_count} ids: they would exceed the largest id, {ID_LIMIT - 1}"
            )
        return list(range(first_id, first_id + id_count))

    def _get_next_id(self) -> int:
        return int(max(self._fleet.call_all("get_next_id")))

    def _write_batch(self, operation: str, batch: Batch) -> list[int]:
        """Returns the indices of the rows of `batch` that the shards skipped."""
        row_indices = partition_rows(batch.ids, len(self._fleet.shards))
        results = self._fleet.write(
            operation,
            {shard: [batch.select_rows(rows)] for shard, rows in row_indices.items()},
            row_indices=row_indices,
            before_commit=lambda: self._reserve_id_kind(batch.ids),
        )
        return sorted(
            row_indices[shard][index] for shard in results for index in results[shard] or ()
        )

    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Deletes the rows with `ids`, or that match `where`, atomically within each shard.

        Returns their count, which may be too low if a shard restarted during the call.
        """
        if (ids is None) == (where is None):
            raise InvalidArgument("delete takes either ids or where", None, ["ids", "where"])
        if ids is None:
            return sum(self._fleet.write_all("delete_where", _convert_filter(where)))
        id_list = as_list(ids, "ids")
        row_indices, arguments = self._partition_ids(id_list)
        row_counts = self._fleet.write(
            "delete",
            arguments,
            row_indices=row_indices,
            before_commit=lambda: _check_id_kind(id_list, self._get_id_kind()),
        )
        return sum(row_counts.values())

    def get(self, ids: Ids) -> list[Record | None]:
        """Returns one entry for each id, in order: the row, or None."""
        ids = as_list(ids, "ids")
        row_indices, arguments = self._partition_ids(ids)
        records: list[Record | None] = [None] * len(ids)
        for (shard, _), shard_records in self._fleet.call(
            "get", arguments, use_replicas=True, row_indices=row_indices
        ).items():
            for row, record in zip(row_indices[shard], shard_records, strict=True):
                records[row] = record
        return records

    def count(self, where: Where | None = None) -> int:
        """Returns the number of rows that match `where`."""
        return sum(self._read_all_shards("count", _convert_filter(where)).values())

    def __len__(self) -> int:
        return self.count()

    def __contains__(self, id_: object) -> bool:
        arguments = {compute_shard_index(id_, len(self._fleet.shards)): [id_]}
        return any(self._fleet.call("__contains__", arguments, use_replicas=True).values())

    def search(
        self,
        query: npt.ArrayLike,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
    ) -> Hits:
        """Returns the best min(k, matching rows) rows across all shards."""
        return self._search_shards(
            "search",
            query,
            where,
            k=k,
            recall=recall,
            ef=ef,
            exact=exact,
            group_by=group_by,
            scan=scan,
        )[0]

    def search_batch(
        self,
        queries: npt.ArrayLike,
        k: int = 10,
        where: Where | None = None,
        recall: float = 0.98,
        ef: int | None = None,
        exact: bool = False,
        group_by: str | None = None,
        *,
        scan: bool = False,
        threads: int | None = None,
    ) -> list[Hits]:
        """Runs `search` for each row of `queries`, in one call to each shard."""
        return self._search_shards(
            "search_batch",
            queries,
            where,
            k=k,
            recall=recall,
            ef=ef,
            exact=exact,
            group_by=group_by,
            scan=scan,
            threads=threads,
        )

    def search_range(
        self,
        query: npt.ArrayLike,
        threshold: float,
        where: Where | None = None,
        limit: int | None = None,
        *,
        recall: float = 0.98,
        exact: bool = False,
    ) -> Hits:
        """Returns the rows that score at least `threshold` (at most, for l2), best first."""
        return self._search_shards(
            "search_range",
            query,
            where,
            threshold=threshold,
            limit=limit,
            recall=recall,
            exact=exact,
        )[0]

    def _search_shards(
        self, method: str, queries: Any, where: Where | None, **options: Any
    ) -> list[Hits]:
        floats = as_floats(queries, 2 if method == "search_batch" else 1, self.dim, "query")
        limit = options.get("k", options.get("limit"))
        result_id = os.urandom(12).hex()
        options["where"] = _convert_filter(where)
        try:
            rankings = self._read_all_shards("run_search", result_id, method, floats, options)
        except BaseException:
            # The search may have succeeded on other shards.
            self._fleet.queue_release(result_id, self._fleet.actor_keys)
            raise
        search = MergedSearch(self._fleet, result_id, rankings)
        results = search.merge_rankings(rankings.values(), limit, descending=self._metric != "l2")
        self._searches[result_id] = search
        return results

    def _read_all_shards(self, method: str, *arguments: Any) -> dict[Any, Any]:
        return self._fleet.call(
            method, dict.fromkeys(self._fleet.shards, arguments), use_replicas=True
        )

    def _partition_ids(self, ids: list[Any]) -> tuple[dict[int, list[int]], dict[int, list[Any]]]:
        row_indices = partition_rows(ids, len(self._fleet.shards))
        return row_indices, {
            shard: [[ids[row] for row in rows]] for shard, rows in row_indices.items()
        }

    def _get_id_kind(self) -> str | None:
        if self._id_kind is None:
            kinds = (settings["id_kind"] for settings in self._fleet.call_all("get_settings"))
            self._id_kind = next(filter(None, kinds), None)
        return self._id_kind

    def _reserve_id_kind(self, ids: list[Any]) -> None:
        """Checks the kind of `ids` across shards, because an empty shard accepts either kind."""
        stored_kind = self._get_id_kind()
        id_kind = _check_id_kind(ids, stored_kind)
        if ids and stored_kind is None:
            [reserved_kind] = self._fleet.call("reserve_id_kind", {0: [id_kind]}).values()
            _check_id_kind(ids, reserved_kind)


def _check_id_kind(ids: list[Any], expected_kind: str | None) -> str | None:
    """Returns the common kind of `ids`, which must be `expected_kind` unless that is None."""
    for row, id_ in enumerate(ids):
        actual_kind = "string" if isinstance(id_, str) else "integer"
        expected_kind = expected_kind or actual_kind
        if actual_kind != expected_kind:
            raise InvalidArgument(
                f"this database has {expected_kind} ids, not {actual_kind} ids", row
            )
    return expected_kind


def _create_batch(
    ids: list[Any],
    vectors: npt.NDArray[np.float32],
    documents: Iterable[str | None] | None,
    metadata: Iterable[Mapping[str, Any] | None] | None,
) -> Batch:
    """Converts metadata in the caller's process, as `Database.upsert` and filters do."""
    texts = None if documents is None else as_list(documents, "documents", len(ids))
    encoded_metadata = None if metadata is None else encode_metadata(metadata, len(ids))
    return Batch(ids, vectors, texts, encoded_metadata)


def _convert_filter(where: Where | None) -> Any:
    """Converts `where` to JSON values, which any process can unpickle."""
    return None if where is None else json.loads(as_filter(where))
