"""Checks for arguments as users pass them, each with an error that names the cause."""

from __future__ import annotations

import codecs
from functools import lru_cache, singledispatch
from operator import index
from typing import Any

from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, RangeError
from tfptr.runtime.native import ffi

# Stands for an argument that was left out, where None is a value.
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "..."})()

LONG_MAX = 2**63 - 1


def wrong_type(what: str, expected: str, value: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{what} must be {expected}, not {type(value).__name__}")


def is_integer(value: object) -> bool:
    """True of int and NumPy's integers; false of bool, and of arrays that hold one integer."""
    if type(value) is int:
        return True
    if isinstance(value, bool) or getattr(value, "ndim", 0) != 0:
        return False
    try:
        index(value)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def as_integer(value: Any, what: str) -> int:
    if type(value) is int:
        return value
    if not is_integer(value):
        raise wrong_type(what, "an integer", value)
    return index(value)


def as_count(value: object, what: str) -> int:
    count = as_integer(value, what)
    if count < 0:
        raise ArgumentError(f"{what} must not be negative, but is {count}")
    return count


def as_long(value: object, what: str) -> int:
    number = as_integer(value, what)
    if not -LONG_MAX - 1 <= number <= LONG_MAX:
        raise RangeError(f"{what} must fit in 64 bits, but is {number}")
    return number


def as_long_count(value: object, what: str) -> int:
    return as_count(as_long(value, what), what)


def as_flag(value: Any, what: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise wrong_type(what, "True or False", value)
    return bool(value)


def as_span(total: int, offset: object, length: object) -> tuple[int, int]:
    """The (offset, length) of a bulk call, checked against an array of `total` elements."""
    if offset is None and length is None:
        return 0, total
    start, count = as_integer(offset, "offset"), as_integer(length, "length")
    if start < 0 or count < 0 or start + count > total:
        raise BoundsError(f"offset {start} and length {count} do not fit an array of {total}")
    return start, count


def as_index(value: object, length: int) -> int:
    """A Python index, where -1 is the last of `length` elements."""
    given = as_integer(value, "the index")
    if not -length <= given < length:
        raise BoundsError(f"index {given} is out of range for {length} elements")
    return given % length


def as_slice(key: slice, length: int) -> range:
    try:
        return range(length)[key]
    except TypeError as error:
        raise ArgumentTypeError(f"bad slice: {error}") from None
    except ValueError as error:
        raise ArgumentError(f"bad slice: {error}") from None


def is_iterable(value: object) -> bool:
    """False of classes and of NumPy's arrays of no dimensions, which only look iterable."""
    return hasattr(type(value), "__iter__") and getattr(value, "ndim", 1) != 0


def as_list(values: Any, what: str) -> list[Any]:
    if isinstance(values, (str, bytes)) or not is_iterable(values):
        raise wrong_type(what, "a list", values)
    return list(values)


def as_charset(charset: object) -> str:
    if not isinstance(charset, str):
        raise wrong_type("the charset", "a name such as 'UTF-8'", charset)
    return _codec_name(charset)


@lru_cache(64)
def _codec_name(charset: str) -> str:
    try:
        "".encode(charset)  # refuses codecs that are not for text, such as "hex"
        return codecs.lookup(charset).name
    except (LookupError, ValueError):
        raise ArgumentError(f"unknown charset {charset!r}") from None


def unit_size(charset: object) -> int:
    """The bytes in one unit of an encoding, and so in its terminator."""
    name = as_charset(charset)
    return 2 if name.startswith("utf-16") else 4 if name.startswith("utf-32") else 1


def encode_text(text: object, charset: object = MISSING) -> bytes:
    if not isinstance(text, str):
        raise wrong_type("the text", "a str", text)
    try:
        return text.encode() if charset is MISSING else text.encode(as_charset(charset))
    except UnicodeError as error:
        raise ArgumentError(str(error)) from None


@singledispatch
def native_allocator(allocator: object) -> Any:
    """The `tfp_allocator *` for an `allocator=` argument. It keeps that allocator alive."""
    if allocator is not None:
        raise wrong_type("allocator", "an Allocator or a WrappedAllocator", allocator)
    return ffi.NULL
