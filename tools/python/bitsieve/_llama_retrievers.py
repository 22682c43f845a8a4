"""Separates the `node_ids` that LlamaIndex's `as_retriever` passes from a caller's allow list.

`as_retriever` passes the ids in the index's docstore to mean every node. For a store that keeps
text, those are only the image and index nodes, so the list is often empty. A store cannot
distinguish it from an allow list with the same ids, so it is removed where it is created.
"""

import functools
from collections.abc import Callable
from typing import Any


def wrap_as_retriever(
    index_class: Any, is_incomplete_listing: Callable[[Any, list[str]], bool]
) -> None:
    """Makes `index_class.as_retriever` omit `node_ids` if `is_incomplete_listing(index, ids)`."""
    create_retriever = index_class.as_retriever

    @functools.wraps(create_retriever)
    def as_retriever(self: Any, *args: Any, **kwargs: Any) -> Any:
        retriever = create_retriever(self, *args, **kwargs)
        node_ids = None if "node_ids" in kwargs else getattr(retriever, "_node_ids", None)
        if node_ids is not None and is_incomplete_listing(self, node_ids):
            retriever._node_ids = None
        return retriever

    index_class.as_retriever = as_retriever
