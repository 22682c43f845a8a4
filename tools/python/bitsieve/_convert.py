"""Converts arguments to the types that the compiled module accepts."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import numpy.typing as npt

from bitsieve._date_filters import find_date_text, rewrite_date_conditions
from bitsieve._errors import InvalidArgument
from bitsieve._json_values import convert_value, normalize_value

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Ids = Iterable[int] | Iterable[str] | Iterable[int | str] | npt.NDArray[Any]
Where = Mapping[str, Any]


def as_path(path: PathLike) -> bytes:
    try:
        return os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"expected a file system path, got {path!r}") from error


def _create_dimension_error(item_name: str, actual_dim: int, dim: int, row: int) -> InvalidArgument:
    return InvalidArgument(f"the {item_name} has {actual_dim} dimensions, but must have {dim}", row)


def _check_row_lengths(rows: Iterable[Any], dim: int | None, item_name: str) -> None:
    """Raises for the first row whose length is not `dim`, or by default that of the first row."""
    for row, vector in enumerate(rows):
        if not isinstance(vector, Sized):
            raise InvalidArgument(f"the {item_name} is not a list of numbers", row) from None
        dim = dim or len(vector)
        if len(vector) != dim:
            raise _create_dimension_error(item_name, len(vector), dim, row) from None


def as_floats(
    source: Any, axis_count: int, dim: int | None, item_name: str
) -> npt.NDArray[np.float32]:
    """Copies `source` into a C-ordered float32 vector (`axis_count` 1) or matrix (2).

    If `dim` is None, any dimension is accepted. `item_name` names one vector in error messages.
    The compiled module calls this for an argument that it cannot read in place.
    """
    try:
        array = np.asarray(source)
        if array.dtype == object:  # For example, a pandas column of vectors.
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        if axis_count == 2 and isinstance(source, Iterable):
            _check_row_lengths(source, dim, item_name)
        raise InvalidArgument(f"the {item_name} is not an array of numbers: {error}") from None
    if array.dtype.kind in "US":
        raise InvalidArgument(
            f"the {item_name} must contain real numbers, got text: embed the text first"
        )
    if array.dtype.kind not in "fiu":
        actual_type = array.dtype if array.ndim else type(source).__name__
        raise InvalidArgument(
            f"the {item_name} must be an array of real numbers, got {actual_type}"
        )
    if axis_count == 2 and array.ndim == 1:
        array = array.reshape(1, -1) if array.size else array.reshape(0, dim or 0)
    elif axis_count == 1 and array.ndim == 2 and len(array) == 1:
        array = array[0]
    if array.ndim != axis_count:
        requirement = "have one axis" if axis_count == 1 else f"be (rows, {dim or 'dimensions'})"
        hint = "; search_batch takes several" if (axis_count, item_name) == (1, "query") else ""
        raise InvalidArgument(
            f"the {item_name} array has shape {array.shape}, but must {requirement}{hint}"
        )
    if dim is not None and array.shape[-1] != dim:
        raise _create_dimension_error(item_name, array.shape[-1], dim, 0)
    with np.errstate(over="ignore"):  # The engine reports the row that overflowed to infinity.
        return np.array(array, np.float32, order="C")


def as_list(source: Any, name: str, id_count: int | None = None) -> list[Any]:
    """Copies a collection into a list, which must have `id_count` items unless that is None."""
    if isinstance(source, np.ndarray) and source.ndim > 0:
        # `tolist` converts nanosecond times to integers.
        items = list(source) if source.dtype.kind in "mM" else source.tolist()
    elif isinstance(source, Iterable) and not isinstance(
        source, str | bytes | Mapping | np.ndarray
    ):
        items = list(source)
    else:
        raise InvalidArgument(f"{name} must be a list, got a single {type(source).__name__}")
    if id_count is not None and len(items) != id_count:
        raise InvalidArgument(f"there are {id_count} ids but {len(items)} {name}")
    return list(items)


def as_ordered_ids(ids: Ids) -> list[int | str]:
    """Converts ids that are paired with rows by index, for which a set is an error."""
    if isinstance(ids, set | frozenset):
        raise InvalidArgument("ids must be in the order of the rows, and a set has no order")
    return as_list(ids, "ids")


_encode_json = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,  # The check is slow; a cycle raises RecursionError instead.
    allow_nan=False,
    separators=(",", ":"),
    default=convert_value,
).encode

# Finds the end of any key that `json` may have made from a number, a boolean or None.
_find_coerced_key = re.compile(r'":(?:(?<=[0-9]":)|(?<=true":)|(?<=false":)|(?<=null":))').search


def as_json(value: object, name: str, row: int | None = None) -> str:
    """Encodes `value` with the conversions of `_json_values`. Errors report `name` and `row`."""
    # Checking `dict` first avoids the slower check of an abstract class.
    for key in value if isinstance(value, (dict, Mapping)) else ():
        if not isinstance(key, str):
            raise InvalidArgument(
                f"{name} has the key {key!r}, but a field's name must be text", row
            )
    try:
        text = _encode_json(value)
        if text.rfind("{") > 0 and _find_coerced_key(text):
            normalize_value(value)  # Raises for a nested key that is not text.
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{name} cannot be written as JSON: {error}", row) from None
    return text


def encode_metadata(
    metadata: Iterable[Mapping[str, Any] | None], id_count: int | None
) -> list[str | None]:
    """Returns each row's metadata as JSON text, or None."""
    return [
        None if entry is None else as_json(entry, "the metadata", row)
        for row, entry in enumerate(as_list(metadata, "metadata entries", id_count))
    ]


def as_filter(where: Where | None) -> str:
    """Returns the JSON text of `where`. The empty string matches every row."""
    if where is None:
        return ""
    text = as_json(where, "where")
    if not find_date_text(text):
        return text
    try:
        return as_json(rewrite_date_conditions(where), "where")
    except RecursionError:
        raise InvalidArgument("where is nested too deeply") from None
