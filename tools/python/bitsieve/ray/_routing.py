"""Maps ids to shards. Stored databases depend on this mapping, so it must never change."""

import operator
from collections import defaultdict
from contextlib import suppress
from hashlib import blake2b
from typing import Any


def compute_shard_index(id_: Any, shard_count: int) -> int:
    """Hashes a string's UTF-8 encoding, or an integer's 8 little-endian bytes."""
    with suppress(TypeError, OverflowError, UnicodeError):
        if isinstance(id_, str):
            key = id_.encode()
        else:
            key = operator.index(id_).to_bytes(8, "little", signed=True)
        return int.from_bytes(blake2b(key, digest_size=8).digest(), "little") % shard_count
    return 0  # `id_` is invalid; shard 0 raises the error.


def partition_rows(ids: list[Any], shard_count: int) -> dict[int, list[int]]:
    """Returns, for each shard, the ascending indices in `ids` of the rows that it owns."""
    row_indices = defaultdict(list)
    for row, id_ in enumerate(ids):
        row_indices[compute_shard_index(id_, shard_count)].append(row)
    return dict(row_indices)
