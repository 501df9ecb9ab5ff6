"""Checks for times and sizes. `tfptr.tf` checks its timeouts here too."""

from __future__ import annotations

from numbers import Rational, Real
from typing import Any

from tfptr.errors import ArgumentError
from tfptr.runtime import as_long, as_long_count, wrong_type

NO_END = -1
_FOREVER = 10**9  # seconds; more would overflow TensorFlow's arithmetic


def as_timeout(seconds: Any, what: str = "the timeout") -> float | None:
    """Seconds, or None for no end."""
    if seconds is None:
        return None
    if type(seconds) is not float and type(seconds) is not int:
        if isinstance(seconds, bool) or not issubclass(type(seconds), Real):
            raise wrong_type(what, "a number of seconds or None", seconds)
        seconds = seconds if isinstance(seconds, Rational) else float(seconds)
    if not seconds >= 0:
        raise ArgumentError(f"{what} must not be negative, but is {seconds}")
    return float(seconds) if seconds < _FOREVER else None


def as_nanoseconds(seconds: Any, what: str = "the timeout") -> int:
    checked = as_timeout(seconds, what)
    return NO_END if checked is None else int(checked * 1e9)


def as_positive(value: object, what: str) -> int:
    count = as_long(value, what)
    if count < 1:
        raise ArgumentError(f"{what} must be at least 1, but is {count}")
    return count


def as_batch_size(size: object, may_be_zero: bool = False) -> int:
    return (as_long_count if may_be_zero else as_positive)(size, "the batch size")
