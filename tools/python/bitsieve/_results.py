"""The results of reads and searches."""

import json
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
import numpy.typing as npt

from bitsieve import _core

Id = int | str
Metadata = dict[str, Any]
Report = dict[str, Any]

_short_repr = reprlib.Repr()
_short_repr.maxstring = 80
_short_repr.maxdict = 8


def parse_report(text: str) -> Report:
    return dict(json.loads(text))


def parse_metadata(text: str | None) -> Metadata | None:
    return None if text is None else dict(json.loads(text))


@dataclass(frozen=True, eq=False)
class Record:
    """A stored row."""

    id: Id
    vector: npt.NDArray[np.float32]
    document: str | None
    metadata: Metadata | None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Record)
            and (self.id, self.document, self.metadata)
            == (other.id, other.document, other.metadata)
            and np.array_equal(self.vector, other.vector)
        )

    def __repr__(self) -> str:
        vector = np.array2string(self.vector, precision=4, threshold=6, edgeitems=2, separator=", ")
        return (
            f"Record(id={self.id!r}, vector={vector}, document={_short_repr.repr(self.document)}, "
            f"metadata={_short_repr.repr(self.metadata)})"
        )


class Hit(NamedTuple):
    """One row of a result."""

    id: Id
    score: float
    document: str | None
    metadata: Metadata | None


class Hits:
    """The result of one query, best first: a sequence of `Hit` that also has parallel lists.

    Documents and metadata belong to the row versions that matched, and are read on first use.
    """

    def __init__(self, core: _core.Hits) -> None:
        self._core = core
        self.ids: list[Id] = core.ids()

    @cached_property
    def scores(self) -> list[float]:
        """The cosine, the inner product or the Euclidean distance."""
        return self._core.scores()

    @cached_property
    def documents(self) -> list[str | None]:
        """Each row's document, or None if it has none."""
        return self._core.documents()

    @cached_property
    def metadata(self) -> list[Metadata | None]:
        """Each row's metadata, or None if it has none."""
        return [parse_metadata(text) for text in self._core.metadata()]

    @cached_property
    def group_keys(self) -> list[bytes | None]:
        """Opaque keys that are equal for hits of the same `group_by` group, in any database.

        A key is None without `group_by`, or if the row lacks the field. Keys are for merging
        results, and may change between releases.
        """
        return self._core.group_keys()

    @cached_property
    def stats(self) -> Report:
        """The plan, and the rows read and time taken in each stage."""
        return parse_report(self._core.stats())

    def _select_ranks(self, ranks: list[int], scores: list[float]) -> "Hits":
        """Returns the hits at `ranks`, with `scores` in place of their own."""
        selection = Hits.__new__(Hits)
        selection.ids = [self.ids[rank] for rank in ranks]
        selection.documents = [self.documents[rank] for rank in ranks]
        selection.metadata = [self.metadata[rank] for rank in ranks]
        selection.group_keys = [self.group_keys[rank] for rank in ranks]
        selection.scores, selection.stats = scores, self.stats
        return selection

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, rank: int) -> Hit: ...
    @overload
    def __getitem__(self, rank: slice) -> list[Hit]: ...
    def __getitem__(self, rank: int | slice) -> Hit | list[Hit]:
        if isinstance(rank, slice):
            return list(self)[rank]
        return Hit(self.ids[rank], self.scores[rank], self.documents[rank], self.metadata[rank])

    def __iter__(self) -> Iterator[Hit]:
        return map(Hit, self.ids, self.scores, self.documents, self.metadata)

    def __getstate__(self) -> dict[str, Any]:
        """Reads every column, so that the unpickled result does not depend on the database."""
        return {
            name: getattr(self, name)
            for name in ("ids", "scores", "documents", "metadata", "group_keys", "stats")
        }

    def __repr__(self) -> str:
        entries = [
            f"{id_!r}: {score:.4g}" for id_, score in zip(self.ids[:5], self.scores, strict=False)
        ]
        suffix = [f"and {len(self) - 5} more"] if len(self) > 5 else []
        return f"Hits({', '.join(entries + suffix)})"
