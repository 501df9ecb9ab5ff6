"""C's string functions, as JavaCPP's BytePointer has them, with every read and write checked."""

from __future__ import annotations

from _thread import _local
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from tfptr.errors import NullPointerError
from tfptr.pointers.arguments import as_count, as_integer, wrong_type
from tfptr.pointers.runtime import ffi, lib
from tfptr.pointers.typed import TextPointer

if TYPE_CHECKING:
    from typing import SupportsIndex

S = TypeVar("S", bound="CStrings")

_tokenizer = _local()


def _checked(string: object) -> CStrings:
    if string is None:
        raise NullPointerError("the string is None")
    if not isinstance(string, CStrings):
        raise wrong_type("the string", "a BytePointer", string)
    return string


def _text(string: object, most: SupportsIndex | None = None) -> bytes:
    pointer = _checked(string)
    limit = None if most is None else as_count(most, "the count")
    return pointer._read_bytes(pointer._terminated_length(limit))


def _at(string: S, offset: int) -> S | None:
    if offset < 0:
        return None
    address, memory = string._shared_access(offset, 0)
    return string._over(string._share().link(memory)[1], address)


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _span_outside(text: bytes, stops: bytes) -> int:
    return min((at for stop in set(stops) if (at := text.find(stop)) >= 0), default=len(text))


def _low_byte(byte: object) -> int:
    return as_integer(byte, "the byte") & 0xFF


class CStrings(TextPointer):
    """Each string runs from its position to its terminator, which must be within its extent."""

    __slots__ = ()

    @staticmethod
    def strlen(string: CStrings, /) -> int:
        """The number of bytes before the terminator."""
        return _checked(string)._terminated_length()

    @staticmethod
    def strcmp(left: CStrings, right: CStrings, /) -> int:
        """Negative, zero or positive, as `left` sorts before, with or after `right`."""
        return _order(_text(left), _text(right))

    @staticmethod
    def strncmp(left: CStrings, right: CStrings, count: SupportsIndex, /) -> int:
        """As `strcmp`, over at most `count` bytes."""
        return _order(_text(left, count), _text(right, count))

    @staticmethod
    def strcoll(left: CStrings, right: CStrings, /) -> int:
        """As `strcmp`, in the locale's order."""
        return int(lib.tfp_py_collate(_text(left), _text(right)))

    @staticmethod
    def strxfrm(target: CStrings | None, source: CStrings, count: SupportsIndex, /) -> int:
        """Writes the locale's sort key if it fits in `count` bytes, and returns its length."""
        text = _text(source)
        length: int = lib.tfp_py_transform(ffi.NULL, text, 0)
        if length < as_count(count, "the count"):
            key = ffi.new("char[]", length + 1)
            lib.tfp_py_transform(key, text, len(key))
            _checked(target)._write(ffi.buffer(key)[:])
        return length

    @staticmethod
    def strcpy(target: S, source: CStrings, /) -> S:
        """Copies a string and its terminator."""
        _checked(target)._write(_text(source) + b"\0")
        return target

    @staticmethod
    def strncpy(target: S, source: CStrings, count: SupportsIndex, /) -> S:
        """Writes exactly `count` bytes: the string, cut short or padded with zeros."""
        size = as_count(count, "the count")
        _checked(target)._access(0, size, True)
        target._write(_text(source, size).ljust(size, b"\0"))
        return target

    @staticmethod
    def strcat(target: S, source: CStrings, /) -> S:
        """Appends a string."""
        _checked(target)._write(_text(source) + b"\0", target._terminated_length())
        return target

    @staticmethod
    def strncat(target: S, source: CStrings, count: SupportsIndex, /) -> S:
        """Appends at most `count` bytes of a string, and a terminator."""
        _checked(target)._write(_text(source, count) + b"\0", target._terminated_length())
        return target

    @staticmethod
    def strchr(string: S, byte: SupportsIndex, /) -> S | None:
        """A pointer to the first such byte, or None."""
        return _at(string, (_text(string) + b"\0").find(_low_byte(byte)))

    @staticmethod
    def strrchr(string: S, byte: SupportsIndex, /) -> S | None:
        """A pointer to the last such byte, or None."""
        return _at(string, (_text(string) + b"\0").rfind(_low_byte(byte)))

    @staticmethod
    def strstr(string: S, part: CStrings, /) -> S | None:
        """A pointer to the first occurrence of `part`, or None."""
        return _at(string, _text(string).find(_text(part)))

    @staticmethod
    def strspn(string: CStrings, allowed: CStrings, /) -> int:
        """The length of the start of `string` that holds only bytes of `allowed`."""
        text = _text(string)
        return len(text) - len(text.lstrip(_text(allowed)))

    @staticmethod
    def strcspn(string: CStrings, stops: CStrings, /) -> int:
        """The length of the start of `string` that holds no byte of `stops`."""
        return _span_outside(_text(string), _text(stops))

    @staticmethod
    def strpbrk(string: S, stops: CStrings, /) -> S | None:
        """A pointer to the first byte that is in `stops`, or None."""
        text = _text(string)
        offset = _span_outside(text, _text(stops))
        return _at(string, offset if offset < len(text) else -1)

    @staticmethod
    def strtok(string: S | None, separators: CStrings, /) -> S | None:
        """The next token, cut out in place; pass None to go on with this thread's last string."""
        rest: Any = _unread() if string is None else _checked(string)
        stops = _text(separators)
        if rest is None:
            return None
        rest._access(0, 0, True)
        start, end, is_last = _next_token(rest, stops)
        unread: Any = None if is_last else _at(rest, end + 1)
        # Held weakly, or an unfinished string could not be freed.
        _tokenizer.unread = unread and (type(unread), ref(unread._lease), unread._address)
        if start == end:
            return None
        rest._write(b"\0", end)
        token: S | None = _at(rest, start)
        return token


def _unread() -> CStrings | None:
    state = getattr(_tokenizer, "unread", None)
    if state is None:
        return None
    kind, reference, address = state
    if (lease := reference()) is None:
        _tokenizer.unread = None
        raise NullPointerError("the string that strtok was reading has been freed")
    rest: CStrings = kind._over(lease, address)
    return rest


def _next_token(string: CStrings, stops: bytes) -> tuple[int, int, bool]:
    """Where it starts and ends, and whether the string ends there. A long string is read only as
    far as needed, so that cutting it all up takes linear time."""
    most = 64
    while True:
        text = _text(string, most)
        start = len(text) - len(text.lstrip(stops))
        end = start + _span_outside(text[start:], stops)
        if end < most:
            return start, end, end == len(text)
        most *= 4
