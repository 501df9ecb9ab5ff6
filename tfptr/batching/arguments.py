"""Checks for the times and batch sizes that queues take."""

from __future__ import annotations

from numbers import Rational, Real
from typing import Any

from tfptr.errors import ArgumentError
from tfptr.runtime import as_long_count, wrong_type

NO_END = -1


def as_nanoseconds(seconds: Any, what: str = "the timeout") -> int:
    if seconds is None:
        return NO_END
    if type(seconds) is not float and type(seconds) is not int:
        if isinstance(seconds, bool) or not isinstance(seconds, Real):
            raise wrong_type(what, "a number of seconds or None", seconds)
        seconds = seconds if isinstance(seconds, Rational) else float(seconds)
    if not seconds >= 0:
        raise ArgumentError(f"{what} must be zero or more seconds, not {seconds}")
    return int(seconds * 1e9) if seconds < 9e9 else NO_END


def as_batch_size(size: object, least: int = 0) -> int:
    count = as_long_count(size, "the batch size")
    if count < least:
        raise ArgumentError(f"the batch size must be at least {least}")
    return count
