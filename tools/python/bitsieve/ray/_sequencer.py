"""Executes each write on a shard at most once, and never after a newer write to the same ids.

Ray may deliver a request after it has reported that the request failed, and a threaded actor
executes requests in any order. A write therefore has two phases. `prepare` stores it and returns
a token; `commit` executes it only if that token is still valid. A token becomes invalid when the
actor restarts, when the client releases the write, and when a conflicting write that was prepared
later is committed. Only a client that is still waiting can obtain a new token.
"""

import itertools
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bitsieve._results import Id

# Limits the memory held for a client that terminates without releasing its writes.
WRITE_RETENTION_S = 3600


class WriteToken(NamedTuple):
    """Permission to commit one prepared write."""

    # A random id of the actor process, which changes when the actor restarts.
    incarnation: bytes
    sequence_number: int


class RetryCommit(NamedTuple):
    """The commit was not executed. Repeat it with `token`, or prepare again if that is None."""

    token: WriteToken | None


@dataclass(eq=False)
class _Write:
    # Only writes of the same scope conflict. It is "rows", or the name of a maintenance method.
    scope: str
    # The ids that the write modifies, or None for every id.
    ids: frozenset[Id] | None
    # None once the write is committed.
    operation: Callable[[], Any] | None
    token: WriteToken
    expiry_time: float
    # Whether a conflicting write with a newer token was committed, which invalidates `token`.
    is_superseded: bool = False
    outcome: Future[Any] = field(default_factory=Future)

    def conflicts_with(self, other: "_Write") -> bool:
        return self.scope == other.scope and (
            self.ids is None or other.ids is None or not self.ids.isdisjoint(other.ids)
        )


class WriteSequencer:
    """Executes conflicting writes in commit order, and others concurrently. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._incarnation = os.urandom(12)
        self._sequence_numbers = itertools.count()
        self._writes: OrderedDict[str, _Write] = OrderedDict()
        self._executing: set[_Write] = set()

    def prepare(
        self,
        write_id: str,
        operation: Callable[[], Any],
        ids: Iterable[Id] | None = None,
        scope: str = "rows",
    ) -> WriteToken:
        """Stores `operation`, which modifies `ids` (None: any id) within `scope`. Idempotent."""
        id_set = None if ids is None else frozenset(ids)
        with self._lock:
            if write_id not in self._writes:
                expiry_time = time.monotonic() + WRITE_RETENTION_S
                token = self._create_token()
                self._writes[write_id] = _Write(scope, id_set, operation, token, expiry_time)
            return self._writes[write_id].token

    def commit(self, write_id: str, token: WriteToken) -> Any:
        """Returns the operation's result, also to a duplicate request, or else `RetryCommit`."""
        with self._lock:
            write = self._writes.get(write_id)
            if write is None:
                return RetryCommit(None)
            operation = write.operation
            if operation is not None:
                if write.is_superseded:
                    write.token, write.is_superseded = self._create_token(), False
                if token != write.token:
                    return RetryCommit(write.token)
                write.operation = None
                self._supersede_older_writes(write)
                predecessors = self._enqueue(write)
        if operation is not None:
            self._execute(write, operation, predecessors)
        return write.outcome.result()

    def release(self, write_ids: Iterable[str]) -> None:
        """Discards these writes and the expired ones. Those not yet committed never execute."""
        with self._lock:
            for write_id in write_ids:
                self._writes.pop(write_id, None)
            while self._writes and next(iter(self._writes.values())).expiry_time < time.monotonic():
                self._writes.popitem(last=False)

    def _create_token(self) -> WriteToken:
        return WriteToken(self._incarnation, next(self._sequence_numbers))

    def _supersede_older_writes(self, write: _Write) -> None:
        for other in self._writes.values():
            is_older = other.token.sequence_number < write.token.sequence_number
            if is_older and other.operation is not None and other.conflicts_with(write):
                other.is_superseded = True

    def _enqueue(self, write: _Write) -> list[Future[Any]]:
        """Returns the outcomes of the conflicting writes that must finish before `write`."""
        predecessors = [other.outcome for other in self._executing if other.conflicts_with(write)]
        self._executing.add(write)
        return predecessors

    def _execute(
        self, write: _Write, operation: Callable[[], Any], predecessors: list[Future[Any]]
    ) -> None:
        try:
            wait(predecessors)
            write.outcome.set_result(operation())
        except BaseException as error:
            write.outcome.set_exception(error)
        finally:
            with self._lock:
                self._executing.remove(write)
