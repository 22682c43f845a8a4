"""Opening a sharded database, and the operations on all of its shards."""

import functools
import operator
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy.typing as npt
import ray

from bitsieve._convert import PathLike, as_floats, as_list, as_path
from bitsieve._errors import Cancelled, Error, InvalidArgument, NotFound, add_error_prefix
from bitsieve._progress import ProgressCallback, ProgressReporter
from bitsieve._results import Report
from bitsieve._sizing import Metric, Originals, Reduce, Rescore
from bitsieve.ray import _placement as placement
from bitsieve.ray._fleet import MAX_RESTARTS_PER_OPERATION, Fleet, ShardDown
from bitsieve.ray._merging import combine_reports, fetch_details
from bitsieve.ray._rows import RowOperations
from bitsieve.ray._shard import ID_LIMIT

MAX_REPLICAS = 64
# The settings stored in a database. The other options of `bitsieve.open` apply to one handle.
_STORED_SETTINGS = ("dim", "metric", "rescore", "originals", "index_dim", "model", "degree")
_SIZE_KEYS = ("rows", "memory_bytes", "disk_bytes")
_SUMMED_STATS_KEYS = (*_SIZE_KEYS, "unlinked_rows", "slots", "centroids", "segments", "tier_bytes")
_BATCH_BYTES = 16 << 20
# Resharding disables writes once no shard has more than this many changed rows left to copy, or
# after this many passes if the writers are faster than the copy.
_MAX_FINAL_PASS_ROWS = 1000
_MAX_CATCH_UP_PASSES = 8


class ShardedDatabase(RowOperations):
    """Ordinary databases, each in a Ray actor, that act as one database; see `open`.

    Any number of threads may share it, and it may be passed to Ray tasks and actors. The shards
    run until the process that opened them closes the database or ends.
    """

    def __init__(self, fleet: Fleet, dim: int, metric: str, is_owner: bool) -> None:
        super().__init__(fleet, dim, metric)
        self._is_owner = is_owner

    @classmethod
    def open(
        cls,
        path: PathLike,
        dim: int | None = None,
        metric: Metric | None = None,
        *,
        shards: int | None = None,
        replicas: int = 0,
        wait_s: float = 10,
        **options: Any,
    ) -> "ShardedDatabase":
        """Opens the database under `path` on the nodes, or creates it given `dim` and `shards`.

        `replicas` adds read-only actors beside each shard. A call waits `wait_s` for a shard that
        is down, and then raises `ShardDown`. `options` are those of `bitsieve.open`.
        """
        if not ray.is_initialized():
            raise InvalidArgument(
                "call ray.init() first, to select the cluster that holds the shards"
            )
        placement.check_count(replicas, "replicas", 0, MAX_REPLICAS)
        if not (isinstance(wait_s, int | float) and wait_s >= 0):
            raise InvalidArgument(f"wait_s must be 0 or more seconds, got {wait_s!r}")
        directory = _to_absolute_path(path)
        options.update(dim=dim, metric=metric)
        stored_settings = {
            name: value
            for name in _STORED_SETTINGS
            if (value := options.pop(name, None)) is not None
        }
        if listings := placement.list_node_directories(directory):
            node_resources = placement.locate_shards(directory, listings)
        elif dim is None or shards is None or options.get("readonly"):
            raise NotFound(
                f"no node has a database at {directory}; creating one requires dim and shards"
            )
        else:
            node_resources = placement.assign_nodes(shards)
            placement.create_shards(directory, node_resources, {**stored_settings, **options})
            placement.write_markers(directory, node_resources)
        if shards not in (None, len(node_resources)):
            raise InvalidArgument(
                f"{directory} has {len(node_resources)} shards, but was opened with {shards}"
            )
        return cls._start(
            Fleet(directory, node_resources, replicas, wait_s, options), stored_settings
        )

    @classmethod
    def _start(cls, fleet: Fleet, expected: dict[str, Any]) -> "ShardedDatabase":
        try:
            fleet.record_identities()
            reports = fleet.call_all("get_settings")
            fleet.call_once("count", dict.fromkeys(fleet.actor_keys, ()))  # Opens the replicas.
            expected = {name: reports[0][name] for name in ("dim", "metric", "model")} | expected
            for shard, settings in enumerate(reports):
                for name, value in expected.items():
                    if settings[name] != value:
                        raise InvalidArgument(
                            f"{fleet.describe_shard(shard)} has {name} {settings[name]}, "
                            f"but was opened with {name} {value}"
                        )
        except BaseException:
            fleet.stop_actors()
            raise
        return cls(fleet, reports[0]["dim"], reports[0]["metric"], is_owner=True)

    def upsert_dataset(
        self,
        dataset: "ray.data.Dataset",
        *,
        id_column: str | None = None,
        vector_column: str | None = None,
        document_column: str | None = None,
        metadata_column: str | None = None,
        skip_columns: Iterable[str] = (),
        batch_size: int | None = None,
        writers: int | None = None,
    ) -> int:
        """Upserts a Ray Dataset and returns its row count. See `Database.upsert_table`.

        At most `writers` tasks, by default two for each shard, write one batch each at a time.
        After an error, run it again: rows with the same ids are replaced.
        """
        from bitsieve._tables.columns import ColumnOptions
        from bitsieve.ray._ingest import ShardDatasink

        batch_size = self._compute_batch_size() if batch_size is None else batch_size
        writers = 2 * len(self._fleet.shards) if writers is None else writers
        placement.check_count(batch_size, "batch_size", 1, 2**31)
        placement.check_count(writers, "writers", 1, 2**31)
        skipped_names = as_list(skip_columns, "skip_columns")
        columns = ColumnOptions(
            id_column, vector_column, document_column, metadata_column, skipped_names
        )
        return ShardDatasink(self.upsert, columns, batch_size).write_dataset(dataset, writers)

    def reshard(self, path: PathLike, shards: int) -> None:
        """Copies the rows and settings into a new database at `path`, which replaces this one.

        Searches and writes continue during the copy. Before it completes, this database starts to
        reject writes with `Resharded`, so the new one contains every acknowledged write. If the
        copy fails, the new database does not open and this one accepts writes again.
        """
        fleet = self._fleet
        if fleet.is_readonly:  # Only the shards' writers can track and disable writes.
            with self._start(
                Fleet(fleet.path, fleet.node_resources, 0, fleet.wait_s, {}), {}
            ) as writer:
                return writer.reshard(path, shards)
        directory, node_resources = _to_absolute_path(path), placement.assign_nodes(shards)
        source_settings = fleet.call_all("get_settings")[0]
        settings = {name: source_settings[name] for name in _STORED_SETTINGS}
        reduction = None
        if source_settings["reduce"] == "pca":  # A PCA cannot be fitted on an empty database.
            reduction = {name: settings.pop(name) for name in ("index_dim", "originals")}
        placement.create_shards(directory, node_resources, settings, self._get_permission_mask())
        job_id = uuid.uuid4().hex
        try:
            with self._start(Fleet(directory, node_resources, 0, fleet.wait_s, {}), {}) as target:
                self._copy_and_disable_writes(job_id, target, reduction)
            next_id = self._get_next_id()
        except BaseException:
            for shard in fleet.shards:
                with suppress(Error):  # A shard that is down may need `resume_writes` later.
                    fleet.write("cancel_resharding", {shard: [job_id]})
            raise
        # Writes stay disabled if this fails, because one marker suffices to open the new database.
        placement.write_markers(directory, node_resources, next_id)

    def _copy_and_disable_writes(
        self, job_id: str, target: "ShardedDatabase", reduction: dict[str, Any] | None
    ) -> None:
        self._fleet.write_all("start_copy", job_id)
        self._copy_rows(job_id, target)
        if reduction:
            target.rebuild(**reduction, allow_loss=True)
        target.checkpoint()  # Shortens `close`, during which neither database accepts writes.
        for _ in range(_MAX_CATCH_UP_PASSES):
            if self._copy_rows(job_id, target) <= _MAX_FINAL_PASS_ROWS:
                break
        self._fleet.write_all("disable_writes", job_id, target._fleet.path)
        self._copy_rows(job_id, target)
        if not all(job_id in job_ids for job_ids in self._fleet.call_all("list_resharding_jobs")):
            raise Cancelled("reshard was cancelled by a concurrent call of resume_writes")

    def _copy_rows(self, job_id: str, target: "ShardedDatabase") -> int:
        """Copies every acknowledged write. Returns the largest count of rows left in a shard.

        A shard that restarted has lost track of its changes, so its rows are copied again.
        """
        for _ in range(MAX_RESTARTS_PER_OPERATION + 1):
            row_counts = self._fleet.call_all(
                "copy_rows", job_id, target, self._compute_batch_size()
            )
            restarted_shards = [
                shard for shard, row_count in enumerate(row_counts) if row_count is None
            ]
            if not restarted_shards:
                return int(max(row_counts))
            target._fleet.write_all("discard_copy", restarted_shards, len(row_counts))
            self._fleet.write("start_copy", dict.fromkeys(restarted_shards, (job_id,)))
        raise ShardDown(
            f"{self._fleet.describe_shard(restarted_shards[0])} restarted repeatedly during reshard"
        )

    def resume_writes(self) -> None:
        """Accepts writes again after `reshard`. They do not reach the new database."""
        if self._fleet.is_readonly:
            raise InvalidArgument("resume_writes requires a database opened with readonly=False")
        for job_id in set().union(*self._fleet.call_all("list_resharding_jobs")):
            self._fleet.write_all("cancel_resharding", job_id)

    def _get_permission_mask(self) -> int:
        return int(functools.reduce(operator.and_, self._fleet.call_all("get_permission_mask")))

    def rebuild(
        self,
        index_dim: int | None = None,
        reduce: Reduce = "pca",
        rescore: Rescore | None = None,
        originals: Originals | None = None,
        allow_loss: bool = False,
        min_recall: float | None = None,
        *,
        progress: ProgressCallback = None,
        **options: Any,
    ) -> Report:
        """Runs `Database.rebuild` on each shard in turn, while searches and writes continue.

        If one fails, those before it stay rebuilt, and the database remains usable.
        """
        options.update(index_dim=index_dim, reduce=reduce, rescore=rescore, originals=originals)
        options.update(allow_loss=allow_loss, min_recall=min_recall)
        row_counts = self._fleet.call_all("count")
        reports: list[Report] = []
        with ProgressReporter(progress) as reporter:
            for shard in self._fleet.shards:
                reporter.report_progress("rebuilding", sum(row_counts[:shard]), sum(row_counts))
                try:
                    reports += self._fleet.run_maintenance("rebuild", {shard: options})
                except InvalidArgument as error:
                    raise add_error_prefix(error, self._fleet.describe_shard(shard)) from None
        return combine_reports(reports, (*_SIZE_KEYS, "resumed_rows", "elapsed_s"))

    def backup(self, path: PathLike) -> None:
        """Copies each shard to `path` on its own node, with every write acknowledged so far."""
        directory, node_resources = _to_absolute_path(path), self._fleet.node_resources
        placement.create_root_directories(directory, node_resources, self._get_permission_mask())
        options = {
            shard: {"path": placement.get_shard_directory(directory, shard)}
            for shard in self._fleet.shards
        }
        self._fleet.run_maintenance("backup", options)
        placement.write_markers(directory, node_resources, self._get_next_id())

    def stats(self) -> Report:
        """Returns settings and totals. `shards` has each shard's stats, `node` and `actors`."""
        reports = self._fleet.call_all("stats")
        actors = self._fleet.call_once("get_actor_stats", dict.fromkeys(self._fleet.actor_keys, ()))
        totals = combine_reports(reports, _SUMMED_STATS_KEYS)
        next_id = self._get_next_id()
        totals["next_id"] = next_id if next_id < ID_LIMIT else None
        totals["id_kind"] = next(filter(None, (report["id_kind"] for report in reports)), None)
        for report, node_resource in zip(reports, self._fleet.node_resources, strict=True):
            report.update(node=node_resource, actors=[])
        for (shard, _), actor in actors.items():
            reports[shard]["actors"].append(None if isinstance(actor, Error) else actor)
        return totals

    def tune(self, queries: npt.ArrayLike, k: int = 10) -> Report:
        """Calibrates each shard's `recall` on real queries."""
        floats = as_floats(queries, 2, self.dim, "query")
        options = {shard: {"queries": floats, "k": k} for shard in self._fleet.shards}
        return combine_reports(self._fleet.run_maintenance("tune", options), ["rows"])

    def checkpoint(self) -> None:
        """Checkpoints every shard."""
        self._fleet.call_all("checkpoint")

    def compact(self) -> None:
        """Compacts every shard."""
        self._fleet.call_all("compact")

    def verify(self) -> Report:
        """Checks every shard's files, and returns the totals."""
        return combine_reports(
            self._fleet.call_all("verify"), ("files", "rows", "unreachable_rows")
        )

    def close(self) -> None:
        """Closes the shards; a pickled copy only disconnects from them. Idempotent."""
        if not self._fleet.actor_keys:
            return
        try:  # Results must remain readable after `close`.
            fetch_details(self._fleet, filter(None, (ref() for ref in self._searches.valuerefs())))
            if not self._is_owner:
                self._fleet.flush_releases()
        finally:
            if self._is_owner:
                self._fleet.stop_actors()
            self._fleet.disconnect()

    def _compute_batch_size(self) -> int:
        return _BATCH_BYTES // (4 * max(self.dim, 256))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fleet, self.dim, self._metric, False)

    def __enter__(self) -> "ShardedDatabase":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        path, shards = str(self._fleet.path), len(self._fleet.shards)
        return f"<bitsieve.ray.ShardedDatabase {path!r}, dim={self.dim}, shards={shards}>"


def _to_absolute_path(path: PathLike) -> Path:
    """Makes `path` absolute, because actors have other working directories.

    Symbolic links are left for each node to resolve.
    """
    return Path(os.fsdecode(as_path(path))).absolute()
