"""The columns that a partitioned Parquet directory keeps in its `name=value` subdirectories."""

import datetime
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import numpy as np

from bitsieve._errors import InvalidArgument
from bitsieve._json_values import UTC_SUFFIX, convert_value

_NULL_TEXT = "__HIVE_DEFAULT_PARTITION__"
_TIMESTAMP = re.compile(r"(\S+)[ T]([0-9:.]+)(?:Z|([+-])([0-9]{2}):?([0-9]{2}))?")


def read_partition_values(
    directory: str, file_paths: list[str], pandas_types: list[dict[str, str]]
) -> list[dict[str, Any]]:
    """Returns the partition values of each of `file_paths`, which are below `directory`.

    A path does not record a type. `pandas_types` has those that pandas recorded in each file. Any
    other column is text, unless all its values are 32-bit integers that print as the same text.
    """
    texts_by_file = [_parse_path(os.path.relpath(path, directory)) for path in file_paths]
    text_columns = {
        name
        for texts in texts_by_file
        for name, text in texts.items()
        if text != _NULL_TEXT and not _is_int32(text)
    }
    return [
        {
            name: _parse_value(name, text, types.get(name), name in text_columns)
            for name, text in texts.items()
        }
        for texts, types in zip(texts_by_file, pandas_types, strict=True)
    ]


def _parse_path(relative_path: str) -> dict[str, str]:
    segments = (segment.partition("=") for segment in relative_path.split(os.sep)[:-1])
    return {unquote(name): unquote(text) for name, separator, text in segments if separator}


def _is_int32(text: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,9}", text)) and -(2**31) <= int(text) < 2**31


def _parse_timestamp(text: str) -> str:
    if (parts := _TIMESTAMP.fullmatch(text)) is None:
        raise ValueError("expected a date and a time")
    date, time, sign, hours, minutes = parts.groups()
    timestamp = np.datetime64(f"{date}T{time}")
    if sign:
        timestamp -= np.timedelta64(int(f"{sign}1") * (60 * int(hours) + int(minutes)), "m")
    return str(convert_value(timestamp)) + (UTC_SUFFIX if sign or text.endswith("Z") else "")


_PARSERS: dict[str, Callable[[str], Any]] = {
    "unicode": str,
    "bool": {"true": True, "false": False}.__getitem__,
    "date": datetime.date.fromisoformat,
    "datetime": _parse_timestamp,
    "datetimetz": _parse_timestamp,
    "int": int,
    "uint": int,
    "float": float,
}


def _parse_value(name: str, text: str, pandas_type: str | None, is_text_column: bool) -> Any:
    if text == _NULL_TEXT:
        return None
    parse = _PARSERS.get((pandas_type or "").rstrip("0123456789"), str if is_text_column else int)
    try:
        return parse(text)
    except (KeyError, ValueError):
        raise InvalidArgument(
            f"the partition {name}={text} is not of the type {pandas_type} that pandas recorded"
        ) from None
