"""C's string functions, as JavaCPP's BytePointer has them, with every read and write checked."""

from __future__ import annotations

from _thread import _local
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from tfptr import core
from tfptr.errors import NullPointerError
from tfptr.runtime import as_count, as_integer, ffi, lib, wrong_type

if TYPE_CHECKING:
    from typing import SupportsIndex

    from tfptr.pointers.byte_pointer import BytePointer

S = TypeVar("S", bound="BytePointer")

_tokenizer = _local()


def _checked(string: object) -> core.Pointer:
    if string is None:
        raise NullPointerError("the string is None")
    if not isinstance(string, core.Pointer) or core.layout_of(string).encoding != "utf-8":
        raise wrong_type("the string", "a BytePointer", string)
    return string


def _text(string: object, most: SupportsIndex | None = None) -> bytes:
    pointer = _checked(string)
    limit = None if most is None else as_count(most, "the count")
    return core.read(pointer, 0, core.terminated_length(pointer, limit))


def _at(string: S, offset: int) -> S | None:
    return None if offset < 0 else core.pinning_pointer(type(string), string, offset)


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _span_outside(text: bytes, stops: bytes) -> int:
    return min((at for stop in set(stops) if (at := text.find(stop)) >= 0), default=len(text))


def _low_byte(byte: object) -> int:
    return as_integer(byte, "the byte") & 0xFF


def strlen(string: BytePointer, /) -> int:
    """The number of bytes before the terminator."""
    return core.terminated_length(_checked(string))


def strcmp(left: BytePointer, right: BytePointer, /) -> int:
    """Negative, zero or positive, as `left` sorts before, with or after `right`."""
    return _order(_text(left), _text(right))


def strncmp(left: BytePointer, right: BytePointer, count: SupportsIndex, /) -> int:
    """As `strcmp`, over at most `count` bytes."""
    return _order(_text(left, count), _text(right, count))


def strcoll(left: BytePointer, right: BytePointer, /) -> int:
    """As `strcmp`, in the locale's order."""
    return int(lib.tfp_py_collate(_text(left), _text(right)))


def strxfrm(target: BytePointer | None, source: BytePointer, count: SupportsIndex, /) -> int:
    """Writes the locale's sort key if it fits in `count` bytes, and returns its length."""
    text = _text(source)
    length: int = lib.tfp_py_transform(ffi.NULL, text, 0)
    if length < as_count(count, "the count"):
        key = ffi.new("char[]", length + 1)
        lib.tfp_py_transform(key, text, len(key))
        core.write(_checked(target), 0, ffi.buffer(key))
    return length


def strcpy(target: S, source: BytePointer, /) -> S:
    """Copies a string and its terminator."""
    core.write(_checked(target), 0, _text(source) + b"\0")
    return target


def strncpy(target: S, source: BytePointer, count: SupportsIndex, /) -> S:
    """Writes exactly `count` bytes: the string, cut short or padded with zeros."""
    size = as_count(count, "the count")
    core.view(_checked(target), 0, size, True)  # before that many zeros are made
    core.write(target, 0, _text(source, size).ljust(size, b"\0"))
    return target


def strcat(target: S, source: BytePointer, /) -> S:
    """Appends a string."""
    core.write(_checked(target), strlen(target), _text(source) + b"\0")
    return target


def strncat(target: S, source: BytePointer, count: SupportsIndex, /) -> S:
    """Appends at most `count` bytes of a string, and a terminator."""
    core.write(_checked(target), strlen(target), _text(source, count) + b"\0")
    return target


def strchr(string: S, byte: SupportsIndex, /) -> S | None:
    """A pointer to the first such byte, or None."""
    return _at(string, (_text(string) + b"\0").find(_low_byte(byte)))


def strrchr(string: S, byte: SupportsIndex, /) -> S | None:
    """A pointer to the last such byte, or None."""
    return _at(string, (_text(string) + b"\0").rfind(_low_byte(byte)))


def strstr(string: S, part: BytePointer, /) -> S | None:
    """A pointer to the first occurrence of `part`, or None."""
    return _at(string, _text(string).find(_text(part)))


def strspn(string: BytePointer, allowed: BytePointer, /) -> int:
    """The length of the start of `string` that holds only bytes of `allowed`."""
    text = _text(string)
    return len(text) - len(text.lstrip(_text(allowed)))


def strcspn(string: BytePointer, stops: BytePointer, /) -> int:
    """The length of the start of `string` that holds no byte of `stops`."""
    return _span_outside(_text(string), _text(stops))


def strpbrk(string: S, stops: BytePointer, /) -> S | None:
    """A pointer to the first byte that is in `stops`, or None."""
    text = _text(string)
    offset = _span_outside(text, _text(stops))
    return _at(string, offset if offset < len(text) else -1)


def strtok(string: S | None, separators: BytePointer, /) -> S | None:
    """The next token, cut out in place; pass None to go on with this thread's last string."""
    rest: Any = _unread() if string is None else _checked(string)
    stops = _text(separators)
    if rest is None:
        return None
    core.view(rest, 0, 0, True)
    start, end, is_last = _next_token(rest, stops)
    token: S | None = _at(rest, start) if start < end else None
    unread: Any = None if is_last else _at(rest, end + 1)
    # Held weakly, or an unfinished string could not be freed.
    state = unread and (type(unread), ref(core.root_of(core.share_of(unread))), unread.address())
    # No signal handler runs between the next two steps.
    _tokenizer.unread = state
    if token is not None:
        core.write(rest, end, b"\0")
    return token


def _unread() -> BytePointer | None:
    state = getattr(_tokenizer, "unread", None)
    if state is None:
        return None
    kind, reference, address = state
    if (share := reference()) is None:
        _tokenizer.unread = None
        raise NullPointerError("the string that strtok was reading has been freed")
    rest: BytePointer = core.pointer_to(kind, share, address)
    return rest


def _next_token(string: BytePointer, stops: bytes) -> tuple[int, int, bool]:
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
