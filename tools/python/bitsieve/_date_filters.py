"""Rewrites the conditions of a filter whose operand is a date, or midnight without a time zone.

That instant has two stored forms, `2024-05-01` and `2024-05-01T00:00:00`, and no other time sorts
between them. An operand that is a string is never rewritten.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bitsieve._json_values import convert_value

_MIDNIGHT_SUFFIX = "T00:00:00"
_MIDNIGHT = re.compile(rf"([0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}})(?:{_MIDNIGHT_SUFFIX})?")

# Searches a filter's JSON text. If there is no match, `rewrite_date_conditions` has no effect.
find_date_text = re.compile(rf'-[0-9]{{2}}-[0-9]{{2}}(?:{_MIDNIGHT_SUFFIX})?"').search


class _MidnightForms(NamedTuple):
    """The stored forms of one instant, in byte order."""

    date: str
    timestamp: str


def rewrite_date_conditions(where: Any) -> Any:
    """Returns a filter that treats both stored forms alike. `where` must be encodable as JSON.

    A malformed part of `where` is returned unchanged, for the engine to reject.
    """
    if not isinstance(where, Mapping):
        return where
    result: dict[str, Any] = {}
    conjuncts: list[Any] = []
    for key, operand in where.items():
        if key in ("$and", "$or") and _is_collection(operand):
            result[key] = list(map(rewrite_date_conditions, operand))
        elif key == "$not":
            result[key] = rewrite_date_conditions(operand)
        elif key.startswith("$"):
            result[key] = operand
        else:
            first_filter, *other_filters = _rewrite_condition(key, operand)
            if key in first_filter:
                result |= first_filter
            else:
                conjuncts.append(first_filter)
            conjuncts += other_filters
    return _join_filters([result, *conjuncts] if result or not conjuncts else conjuncts)


def _rewrite_condition(field: str, condition: Any) -> list[dict[str, Any]]:
    """Returns one or more filters whose conjunction is `condition` on `field`."""
    if not isinstance(condition, Mapping):
        forms = _get_midnight_forms(condition)
        return [{field: {"$in": forms} if forms else condition}]
    # The bounds stay in one condition, because one member of a list must satisfy them all.
    operators: dict[str, Any] = {}
    filters: list[dict[str, Any]] = []
    for operator, operand in condition.items():
        if operator == "$not":
            negated_filter = _join_filters(_rewrite_condition(field, operand))
            if field in negated_filter:
                operators[operator] = negated_filter[field]
            else:
                filters.append({"$not": negated_filter})
        elif operator in ("$in", "$nin") and _is_collection(operand):
            operators[operator] = [
                form for member in operand for form in _get_midnight_forms(member) or [member]
            ]
        elif (forms := _get_midnight_forms(operand)) is None:
            operators[operator] = operand
        elif operator in ("$eq", "$ne"):
            filters.append({field: {"$in" if operator == "$eq" else "$nin": forms}})
        elif operator == "$contains":
            filters.append({"$or": [{field: {operator: form}} for form in forms]})
        else:
            operators[operator] = forms.date if operator in ("$gte", "$lt") else forms.timestamp
    return [{field: operators}, *filters] if operators or not filters else filters


def _join_filters(filters: list[dict[str, Any]]) -> dict[str, Any]:
    return filters[0] if len(filters) == 1 else {"$and": filters}


def _is_collection(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | set | frozenset)


def _get_midnight_forms(value: object) -> _MidnightForms | None:
    """Returns None unless `value` is an object for a date, or for midnight without a time zone."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if value is None or isinstance(value, str | int | float | Mapping) or _is_collection(value):
        return None
    text = convert_value(value)
    match = _MIDNIGHT.fullmatch(text) if isinstance(text, str) else None
    return _MidnightForms(match[1], match[1] + _MIDNIGHT_SUFFIX) if match else None
