"""The exceptions. Every failure is an `Error`."""

from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base class of every exception that Bitsieve raises.

    `row` is the zero-based index of the batch row that caused it, or None. `reason` is the message
    without its "row N: " prefix. `parameter_names` are the parameters that the message mentions.
    """

    def __init__(
        self, reason: str = "", row: int | None = None, parameter_names: Iterable[str] = ()
    ) -> None:
        super().__init__(reason if row is None else f"row {row}: {reason}")
        self.reason = reason
        self.row = row
        self.parameter_names = tuple(parameter_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.row, self.parameter_names), self.__dict__


class InvalidArgument(Error, ValueError):
    """The call was rejected and changed nothing."""


class NotFound(Error):
    """There is no such database or row."""


class Locked(Error):
    """Another handle has the database open for writing."""


class Corruption(Error):
    """A file is corrupt or missing. The message contains its name."""


class IoError(Error):
    """The operating system reported a failed read, write or sync."""


class UnsupportedVersion(Error):
    """A file was written by a newer Bitsieve."""


class Cancelled(Error):
    """The caller stopped the operation."""


class StaleHandle(Error):
    """The database was deleted, moved or replaced after the handle opened it."""


class InternalError(Error):
    """An invariant of the engine does not hold. This is a bug in Bitsieve."""


def add_error_prefix(error: Error, prefix: str) -> Error:
    """Returns a copy of `error` with `prefix` before its `reason`, and the same other fields."""
    return type(error)(f"{prefix}: {error.reason}", error.row, error.parameter_names)


# The exception class for each value of the C++ `ErrorCode`. The compiled module indexes it.
BY_CODE = (
    InvalidArgument,
    NotFound,
    Locked,
    Corruption,
    IoError,
    UnsupportedVersion,
    Cancelled,
    StaleHandle,
    InternalError,
)

for _error_class in (Error, *BY_CODE):
    _error_class.__module__ = "bitsieve"
