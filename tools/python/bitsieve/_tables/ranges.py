"""Finds a value that two ranges share, without enumerating the ranges."""

import math
from collections.abc import Iterable


def find_shared_value(ranges: Iterable[range]) -> int | None:
    """Returns a value that is in at least two of `ranges`, or None."""
    ascending_ranges = [values if values.step > 0 else values[::-1] for values in ranges if values]
    active_ranges: list[range] = []
    for current in sorted(ascending_ranges, key=lambda values: values.start):
        active_ranges = [earlier for earlier in active_ranges if earlier[-1] >= current.start]
        for earlier in active_ranges:
            step_gcd = math.gcd(earlier.step, current.step)
            if (current.start - earlier.start) % step_gcd:
                continue
            # The values of `current`, modulo `earlier.step`, repeat with this period.
            for value in current[: earlier.step // step_gcd]:
                if value in earlier:
                    return value
        active_ranges.append(current)
    return None
