"""The actors of one sharded database, and parallel calls to them with retries."""

import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from bitsieve._errors import Error, InvalidArgument, IoError, add_error_prefix
from bitsieve.ray._placement import get_shard_directory
from bitsieve.ray._sequencer import RetryCommit
from bitsieve.ray._shard import Shard, ShardIdentity

# High enough that searches do not queue behind writes, a rebuild or a backup.
_MAX_CONCURRENT_CALLS = 64
# The smallest resource amount that Ray can reserve. It pins an actor to its node.
_MIN_RESOURCE_AMOUNT = 0.0001
_RETRY_INTERVAL_S = 0.1
# Bounds the retries of an operation that itself crashes the actor.
MAX_RESTARTS_PER_OPERATION = 3
# Ray sends arguments under 100 KiB, up to 10 MiB in all, inline with the call. It sends others
# through its object store, which is slower.
_CHUNK_BYTES = 96 << 10
_MAX_INLINE_BYTES = 8 << 20

Actor = ray.remote(Shard)
# A shard index and a replica index. Replica 0 is the writer.
ActorKey = tuple[int, int]


class ShardDown(IoError):
    """A shard did not respond. The message names it and its node."""


class Fleet:
    """The shard actors of one database. A pickled copy calls the same actors."""

    def __init__(
        self,
        path: Path,
        node_resources: list[str],
        replicas: int,
        wait_s: float,
        options: dict[str, Any],
    ) -> None:
        self.path = path
        self.node_resources = node_resources
        self.shards = range(len(node_resources))
        self._actors_per_shard = 1 + replicas
        self.wait_s = wait_s
        self.is_readonly = bool(options.get("readonly"))
        self._identities: dict[int, ShardIdentity] = {}
        self._call_count = 0
        self._actors: dict[ActorKey, Any] = {}
        for shard, node_resource in enumerate(node_resources):
            actor_class = Actor.options(
                resources={node_resource: _MIN_RESOURCE_AMOUNT},
                num_cpus=0,
                scheduling_strategy="SPREAD",
                max_restarts=-1,
                max_concurrency=_MAX_CONCURRENT_CALLS,
                enable_task_events=False,
            )
            for replica in range(self._actors_per_shard):
                actor_options = {**options, "readonly": True} if replica else options
                self._actors[shard, replica] = actor_class.remote(
                    get_shard_directory(path, shard), actor_options
                )
        self._pending_releases: dict[ActorKey, deque[str]] = {
            actor_key: deque() for actor_key in self._actors
        }

    def record_identities(self) -> None:
        """Opens the writers, and binds all later calls to the databases that they opened."""
        self._identities = dict(enumerate(self.call_all("get_identity")))

    @property
    def actor_keys(self) -> list[ActorKey]:
        return list(self._actors)

    def describe_shard(self, shard: int) -> str:
        return f"shard {shard} of {self.path} on {self.node_resources[shard]}"

    def queue_release(self, resource_id: str, actor_keys: Sequence[ActorKey]) -> None:
        """Queues the release of a result or write for the next call to each of the actors.

        It neither calls Ray nor acquires a lock, so a finalizer may use it.
        """
        for actor_key in actor_keys:
            self._pending_releases[actor_key].append(resource_id)

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        """Calls `method` on each shard's writer, and returns the results in shard order."""
        return list(self.call(method, dict.fromkeys(self.shards, arguments)).values())

    def call(
        self,
        method: str,
        arguments: Mapping[int, Sequence[Any]],
        *,
        use_replicas: bool = False,
        row_indices: Mapping[int, list[int]] | None = None,
    ) -> dict[ActorKey, Any]:
        """Calls the shards in `arguments`, and retries unavailable ones for `wait_s` seconds.

        Ray's own retries would wait for a lost node indefinitely. With `use_replicas`, calls
        go to the replicas in round-robin order, with failover. `row_indices` maps each shard's
        rows to their indices in the caller's batch.
        """
        self._call_count = call_number = self._call_count + 1
        results: dict[ActorKey, Any] = {}
        failures: dict[int, Exception] = {}
        pending_shards = list(arguments)
        deadline = None
        attempt_count = 0
        while True:
            replica = (call_number + attempt_count) % self._actors_per_shard if use_replicas else 0
            replies = self.call_once(
                method, {(shard, replica): arguments[shard] for shard in pending_shards}
            )
            attempt_count += 1
            for (shard, _), reply in replies.items():
                if isinstance(reply, Exception):
                    failures[shard] = reply
                else:
                    results[shard, replica] = reply
                    failures.pop(shard, None)
            pending_shards = [
                shard for shard, error in failures.items() if isinstance(error, ShardDown)
            ]
            if len(pending_shards) < len(failures):
                raise _select_error(failures, row_indices)
            if not pending_shards:
                return dict(sorted(results.items()))
            deadline = deadline or time.monotonic() + self.wait_s
            if use_replicas and attempt_count < self._actors_per_shard:
                continue
            if time.monotonic() >= deadline:
                errors = [failures[shard] for shard in pending_shards]
                raise ShardDown("; ".join(map(str, errors))) from errors[0].__cause__
            time.sleep(_RETRY_INTERVAL_S)

    def write(
        self,
        operation: str,
        arguments: Mapping[int, Sequence[Any]],
        *,
        row_indices: Mapping[int, list[int]] | None = None,
        before_commit: Callable[[], object] | None = None,
    ) -> dict[int, Any]:
        """Prepares `operation` on every shard in `arguments`, then commits; see `WriteSequencer`.

        If a shard rejects its arguments or `before_commit` raises, no shard is written. A shard
        that restarts is prepared again; see `ShardWriter.check_repeated`.
        """
        write_id = f"{operation}-{os.urandom(12).hex()}"

        def prepare(method: str, shards: Sequence[int], *prefix: str) -> dict[int, Any]:
            requests = {shard: (write_id, *prefix, *arguments[shard]) for shard in shards}
            replies = self.call(method, requests, row_indices=row_indices)
            return {shard: token for (shard, _), token in replies.items()}

        results: dict[int, Any] = {}
        restart_count = 0
        try:
            tokens = prepare(f"check_{operation}", list(arguments))
            if before_commit is not None:
                before_commit()
            while tokens:
                commits = {shard: (write_id, token) for shard, token in tokens.items()}
                tokens = {}
                replies = self.call("commit_write", commits, row_indices=row_indices)
                for (shard, _), reply in replies.items():
                    if isinstance(reply, RetryCommit):
                        tokens[shard] = reply.token
                    else:
                        results[shard] = reply
                if restarted_shards := [shard for shard, token in tokens.items() if token is None]:
                    restart_count += 1
                    if restart_count > MAX_RESTARTS_PER_OPERATION:
                        description = self.describe_shard(restarted_shards[0])
                        raise ShardDown(f"{description} restarted repeatedly in a write")
                    tokens |= prepare("check_repeated", restarted_shards, operation)
        finally:
            self.queue_release(write_id, [(shard, 0) for shard in arguments])
        return dict(sorted(results.items()))

    def write_all(self, operation: str, *arguments: Any) -> list[Any]:
        """Calls `write` with the same `arguments` for every shard, and returns their results."""
        return list(self.write(operation, dict.fromkeys(self.shards, arguments)).values())

    def run_maintenance(self, method: str, options: Mapping[int, dict[str, Any]]) -> list[Any]:
        """Calls `Database.method(**options[shard])` with the retry guarantees of `write`."""
        arguments = {shard: (method, options[shard]) for shard in options}
        return list(self.write("maintenance", arguments).values())

    def flush_releases(self) -> None:
        """Sends the pending releases, for a client that will make no further call."""
        self.call_once(
            "get_identity", {key: () for key, ids in self._pending_releases.items() if ids}
        )

    def call_once(
        self, method: str, arguments: Mapping[ActorKey, Sequence[Any]]
    ) -> dict[ActorKey, Any]:
        """Calls each actor once, and waits for all. A failure is returned, not raised."""
        if not (actors := self._actors):
            raise InvalidArgument("the database is closed")
        released_ids = {key: _drain_queue(self._pending_releases[key]) for key in arguments}
        replies: dict[ActorKey, Any] = {}
        try:
            requests = {}
            for key, values in arguments.items():
                identity = self._identities.get(key[0])
                requests[key] = _serialize_request((released_ids[key], identity, method, values))
            futures = {key: actors[key].call.remote(*requests[key]) for key in requests}
            replies = {key: self._receive_reply(key[0], futures[key]) for key in futures}
            return replies
        finally:
            for key, ids in released_ids.items():
                if key not in replies or isinstance(replies[key], ShardDown):
                    self._pending_releases[key].extend(ids)

    def _receive_reply(self, shard: int, future: Any) -> Any:
        try:
            return pickle.loads(ray.get(future))
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            if isinstance(cause, Error) and not isinstance(cause, InvalidArgument):
                return add_error_prefix(cause, self.describe_shard(shard))
            return cause
        except ray.exceptions.RayError as error:
            shard_down = ShardDown(f"{self.describe_shard(shard)} is down")
            shard_down.__cause__ = error
            return shard_down

    def stop_actors(self) -> None:
        """Closes the databases and terminates the actors, ignoring those that are down."""
        try:
            replies = self.call_once("close", dict.fromkeys(self._actors, ()))
        finally:
            for actor in self._actors.values():
                ray.kill(actor)
            self.disconnect()
        for reply in replies.values():
            if isinstance(reply, Exception) and not isinstance(reply, ShardDown):
                raise reply

    def disconnect(self) -> None:
        self._actors = {}


def _drain_queue(queue: deque[str]) -> list[str]:
    """Removes and returns the items of `queue`, which other threads may use concurrently."""
    items = []
    with suppress(IndexError):
        while queue:
            items.append(queue.popleft())
    return items


def _serialize_request(request: object) -> list[bytes]:
    """Returns the pickled `request` in chunks. Ray sends bytes faster than other objects."""
    try:
        payload: bytes = ray.cloudpickle.dumps(request)
    except (TypeError, pickle.PicklingError, RecursionError) as error:
        raise InvalidArgument(f"an argument cannot be sent to the shards: {error}") from None
    chunk_size = _CHUNK_BYTES if len(payload) <= _MAX_INLINE_BYTES else len(payload)
    return [payload[start : start + chunk_size] for start in range(0, len(payload), chunk_size)]


def _select_error(
    failures: Mapping[int, Exception], row_indices: Mapping[int, list[int]] | None
) -> Exception:
    """Returns the error to raise. An invalid row is reported by its index in the whole batch."""
    errors = {shard: error for shard, error in failures.items() if not isinstance(error, ShardDown)}
    row_errors = {
        row_indices[shard][error.row]: error
        for shard, error in errors.items()
        if row_indices and isinstance(error, InvalidArgument) and error.row is not None
    }
    if row_errors:
        row = min(row_errors)
        return InvalidArgument(row_errors[row].reason, row, row_errors[row].parameter_names)
    return next(iter(errors.values()))
