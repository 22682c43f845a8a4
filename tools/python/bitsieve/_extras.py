"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from bitsieve._errors import Error


class MissingExtra(Error, ImportError):
    """A call requires a package that is not installed. The message has the pip command."""

    __module__ = "bitsieve"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Converts an `ImportError` in its block to a `MissingExtra` that names `extra`."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(f"{error}. To install it: pip install 'bitsieve[{extra}]'") from error
