"""Arrow arrays as Python values.

`to_pylist` widens float32, truncates nanoseconds and returns a period's ordinal. These functions
return the NumPy or pandas scalar instead, which `bitsieve._json_values` then converts.
"""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from bitsieve._extras import require_extra
from bitsieve._json_values import UTC_SUFFIX, convert_value

_PERIOD_EXTENSION = "pandas.period"
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def read_values(array: Any) -> list[Any]:
    """Returns one value for each row of `array`, or None for a null."""
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in read_values(chunk)]
    values = _read_unmasked_values(array)
    if not array.null_count:
        return values
    null_flags = array.is_null().to_pylist()
    return [None if is_null else value for value, is_null in zip(values, null_flags, strict=True)]


def restore_periods(array: Any, field: Any) -> Any:
    """Returns `array`, or its periods if `field` has pandas' unregistered extension type."""
    metadata = field.metadata or {}
    is_period = metadata.get(b"ARROW:extension:name") == _PERIOD_EXTENSION.encode()
    if not is_period or isinstance(array, pa.ExtensionArray):
        return array
    return _read_periods(array, metadata[b"ARROW:extension:metadata"])


def _read_unmasked_values(array: Any) -> list[Any]:
    """Returns one value for each row of `array`. The value of a null row is arbitrary."""
    data_type = array.type
    if isinstance(data_type, pa.BaseExtensionType):
        return _read_extension(array)
    if pa.types.is_dictionary(data_type):
        return read_values(array.dictionary.take(array.indices))
    if pa.types.is_run_end_encoded(data_type):
        from pyarrow import compute

        return read_values(compute.run_end_decode(array))
    if pa.types.is_map(data_type):
        return _read_maps(array)
    if isinstance(data_type, _LIST_TYPES):
        members = iter(_read_field(array.flatten(), data_type.value_field))
        return [list(islice(members, length or 0)) for length in array.value_lengths().to_pylist()]
    if pa.types.is_struct(data_type) and data_type.num_fields:
        columns = map(_read_field, array.flatten(), data_type)
        names = [field.name for field in data_type]
        return [_build_dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if pa.types.is_timestamp(data_type) and data_type.tz is not None:
        utc_times = map(convert_value, array.to_numpy(zero_copy_only=False))
        return [text and text + UTC_SUFFIX for text in utc_times]
    if data_type == pa.time64("ns"):
        times = map(convert_value, array.view(pa.timestamp("ns")).to_numpy(zero_copy_only=False))
        return [text and text.partition("T")[2] for text in times]
    if pa.types.is_interval(data_type):
        return [interval and _convert_interval(interval) for interval in array.to_pylist()]
    if (
        data_type in (pa.float16(), pa.float32(), pa.date32())
        or pa.types.is_timestamp(data_type)
        or pa.types.is_duration(data_type)
    ):
        return list(array.to_numpy(zero_copy_only=False))
    return list(array.to_pylist())


def _read_field(array: Any, field: Any) -> list[Any]:
    column = restore_periods(array, field)
    return column if isinstance(column, list) else read_values(column)


def _read_extension(array: Any) -> list[Any]:
    name = array.type.extension_name
    if name == _PERIOD_EXTENSION:
        return _read_periods(array.storage, array.type.__arrow_ext_serialize__())
    if name in ("arrow.fixed_shape_tensor", "pandas.interval"):
        return read_values(array.storage)
    return list(array.to_pylist())


def _read_periods(ordinals: Any, parameters: bytes) -> list[Any]:
    with require_extra("pandas"):
        import pandas
    frequency = pandas.PeriodDtype(json.loads(parameters)["freq"]).freq
    return [
        None if ordinal is None else pandas.Period(ordinal=ordinal, freq=frequency)
        for ordinal in ordinals.to_pylist()
    ]


def _read_maps(array: Any) -> list[Any]:
    offsets = array.offsets.to_numpy()
    keys, items = array.values.slice(offsets[0], offsets[-1] - offsets[0]).flatten()
    entries = zip(read_values(keys), _read_field(items, array.type.item_field), strict=True)
    return [_build_dict(islice(entries, length)) for length in np.diff(offsets).tolist()]


def _build_dict(entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    result = {}
    for key, value in entries:
        if not isinstance(key, str):
            raise ValueError(f"a map has the key {key!r}, but a field's name must be text")
        if key in result:
            raise ValueError(f"a map or struct has the key {key!r} twice")
        result[key] = value
    return result


def _convert_interval(interval: Any) -> float:
    if interval.months:
        raise ValueError(f"an interval of {interval.months} months has no length in seconds")
    return float((interval.days * 86_400 * 10**9 + interval.nanoseconds) / 10**9)
