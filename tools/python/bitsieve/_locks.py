"""Locks for code that runs a model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bitsieve._errors import InvalidArgument

_MAX_WRITE_DELAY_SECONDS = 10


class FairLock:
    """A mutex that a releasing thread cannot reacquire ahead of a waiting thread.

    Reentry from a callback or a signal handler raises `InvalidArgument` instead of deadlocking.
    """

    def __init__(self, operation: str) -> None:
        self._operation = operation
        # The next waiter holds this while it waits for `_mutex`, so no thread can overtake it.
        self._turnstile = threading.Lock()
        self._mutex = threading.Lock()
        self._thread_ids: set[int] = set()

    @contextmanager
    def acquire(self) -> Iterator[None]:
        thread_id = threading.get_ident()
        if thread_id in self._thread_ids:
            raise InvalidArgument(f"a text call is not reentrant while it is {self._operation}")
        self._thread_ids.add(thread_id)
        is_acquired = False
        try:
            with self._turnstile:
                is_acquired = self._mutex.acquire()
            yield
        finally:
            if is_acquired:
                self._mutex.release()
            self._thread_ids.discard(thread_id)


class WriteGate:
    """Delays other threads' writes while a migration embeds its last pending rows."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self.is_closed = False

    @contextmanager
    def delay_writes(self) -> Iterator[None]:
        with self._mutex:
            was_closed = self.is_closed
            try:
                self.is_closed = True
                yield
            finally:
                self.is_closed = was_closed

    def wait_until_open(self) -> None:
        """Waits with a timeout, because the migration may itself be waiting for this thread."""
        if self._mutex.acquire(timeout=_MAX_WRITE_DELAY_SECONDS):
            self._mutex.release()
