"""The one conversion from Python values to JSON values, for metadata and filters alike.

Equal values convert to equal JSON values, and times keep their order. A value that has no such
form raises `TypeError` or `ValueError`.
"""

import datetime
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

# "+" sorts before "." and the digits, so a fraction of any length keeps byte order as time order.
UTC_SUFFIX = "+00:00"

_DATE_UNITS = ("Y", "M", "W", "D")
_NANOSECONDS_PER_SECOND = 10**9
_NANOSECONDS_PER_UNIT = {
    "W": 7 * 86_400 * _NANOSECONDS_PER_SECOND,
    "D": 86_400 * _NANOSECONDS_PER_SECOND,
    "h": 3_600 * _NANOSECONDS_PER_SECOND,
    "m": 60 * _NANOSECONDS_PER_SECOND,
    "s": _NANOSECONDS_PER_SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_EPOCH = datetime.datetime(1970, 1, 1)


def convert_value(value: object) -> Any:
    """Converts a `value` that `json` cannot encode. The result's members are not converted."""
    match value:
        case np.generic():
            return _convert_numpy_scalar(value)
        case np.ndarray():
            return _convert_numpy_array(value)
        case Decimal():
            return _convert_decimal(value)
        case UUID():
            return str(value)
        case range():
            return list(value)
        case set() | frozenset():
            return _sort_members(list(map(normalize_value, value)))
        case Mapping():
            for key in value:
                check_key(key)
            return dict(value)
    if pandas := sys.modules.get("pandas"):  # Its types subclass those of datetime.
        if value is pandas.NaT or value is pandas.NA:
            return None
        if isinstance(value, pandas.Timestamp):
            suffix = "" if value.tzinfo is None else UTC_SUFFIX
            return _format_datetime64(value.to_datetime64()) + suffix
        if isinstance(value, pandas.Timedelta):
            return _convert_timedelta64(value.to_timedelta64())
        if isinstance(value, pandas.Period):
            return _format_period(value, pandas)
    match value:
        case datetime.datetime():
            return _format_datetime(value)
        case datetime.date():
            return value.isoformat()
        case datetime.time():
            return _format_time(value)
        case datetime.timedelta():
            return value.total_seconds()
    raise TypeError(f"{type(value).__name__} is not a JSON value")


def normalize_value(value: object) -> Any:
    """Applies `convert_value` recursively. NaN, which marks a missing cell, becomes None."""
    match value:
        case str() | int() | None:
            return value
        case float():
            return None if math.isnan(value) else float(value)
        case dict():
            return {check_key(key): normalize_value(member) for key, member in value.items()}
        case list() | tuple():
            return list(map(normalize_value, value))
    return normalize_value(convert_value(value))


def check_key(key: object) -> str:
    """Returns `key` if it is text. `json` would write 1 and "1" as the same key."""
    if not isinstance(key, str):
        raise TypeError(f"it has the key {key!r}, but a field's name must be text")
    return key


def _sort_members(members: list[Any]) -> list[Any]:
    """Sorts the members of a set, whose iteration order differs between processes."""
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=repr)


def _convert_numpy_scalar(value: np.generic) -> Any:
    if isinstance(value, np.float32 | np.float16):
        # The shortest decimal that identifies it: 19.99, not 19.989999771118164.
        return float(np.format_float_scientific(value, unique=True))
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else _format_datetime64(value)
    if isinstance(value, np.timedelta64):
        return None if np.isnat(value) else _convert_timedelta64(value)
    if isinstance(value, np.void) and value.dtype.names:
        return [value[name] for name in value.dtype.names]
    if isinstance(item := value.item(), np.generic):
        raise TypeError(f"{type(value).__name__} is not a JSON value")
    return item


def _convert_numpy_array(array: np.ndarray[Any, Any]) -> Any:
    if array.dtype.kind not in "fmMV" or array.dtype == np.float64:
        return array.tolist()
    members = np.empty(array.size, object)
    for index, member in enumerate(array.flat):
        members[index] = member
    return members.reshape(array.shape).tolist()


def _convert_decimal(value: Decimal) -> int | float:
    if not value.is_finite():
        return float(value)
    if -(2**63) <= value < 2**64 and value == value.to_integral_value():
        return int(value)
    if Decimal(repr(number := float(value))) != value:
        raise ValueError(
            f"the decimal {value} would change to {number!r}: round it, or convert it to float "
            "or str"
        )
    return number


def _format_datetime(value: datetime.datetime) -> str:
    if value.utcoffset() is None:
        return value.isoformat()
    try:
        return value.astimezone(datetime.UTC).isoformat()
    except OverflowError:
        raise ValueError(f"{value} is outside the years 1 to 9999 in UTC") from None


def _format_time(value: datetime.time) -> str:
    if value.tzinfo is not None and value.utcoffset() is None:
        raise ValueError(f"the time {value} in {value.tzinfo} has no UTC offset without a date")
    return _format_datetime(datetime.datetime.combine(_EPOCH, value)).partition("T")[2]


def _format_datetime64(value: np.datetime64) -> str:
    """Returns the text that `isoformat` gives for the same time, for any unit of `value`."""
    unit, _ = np.datetime_data(value.dtype)
    if unit in _DATE_UNITS:
        if isinstance(date := value.item(), datetime.date):
            return date.isoformat()
    else:
        microseconds, nanoseconds = divmod(_count_nanoseconds(value), 1000)
        try:
            time = _EPOCH + datetime.timedelta(microseconds=microseconds)
        except OverflowError:
            pass
        else:
            if nanoseconds == 0:
                return time.isoformat()
            return f"{time.isoformat(timespec='microseconds')}{nanoseconds:03}"
    raise ValueError(f"{value} is outside the years 1 to 9999")


def _convert_timedelta64(value: np.timedelta64) -> float:
    return _count_nanoseconds(value) / _NANOSECONDS_PER_SECOND


def _count_nanoseconds(value: np.datetime64 | np.timedelta64) -> int:
    """Returns `value` in nanoseconds. NumPy's own conversion between units can overflow."""
    unit, multiplier = np.datetime_data(value.dtype)
    if unit not in _NANOSECONDS_PER_UNIT:
        raise ValueError(f"{value!r} has the unit {unit!r}; expected one from weeks to nanoseconds")
    return int(value.view(np.int64)) * multiplier * _NANOSECONDS_PER_UNIT[unit]


def _format_period(period: Any, pandas: Any) -> str:
    """Returns the start of `period`: a date, or a time if its unit is shorter than a day."""
    offsets = pandas.offsets
    if isinstance(period.freq, offsets.Tick) and not isinstance(period.freq, offsets.Day):
        return _format_datetime64(period.start_time.to_datetime64())
    return _format_datetime64(np.datetime64(period.asfreq("D", "start").ordinal, "D"))
