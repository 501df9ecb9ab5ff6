"""C's string functions, as JavaCPP's BytePointer has them, with every read and write checked."""

from __future__ import annotations

from _thread import _local
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from tfptr import core
from tfptr.errors import NullPointerError
from tfptr.runtime import LONG_MAX, as_count, as_integer, ffi, lib, wrong_type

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


def _prefix(string: Any, most: int) -> bytes:
    """At most so many bytes, with the terminator if it is among them."""
    length = core.terminated_length(_checked(string), most)
    return core.read(string, 0, length + (length < most))


# These three read longer and longer prefixes. So each takes time in proportion to how far it goes,
# and a loop of searches over a long string is linear.


def _find(string: object, part: bytes, most: int = 256) -> int:
    text = _prefix(string, most)
    at = text.find(part)
    return at if at >= 0 or not text[-1] else _find(string, part, 4 * most)


def _compare(left: object, right: object, limit: int, most: int = 256) -> int:
    size = most if most < limit else limit
    one, other = _prefix(left, size), _prefix(right, size)
    if one != other:
        return 1 if one > other else -1
    return 0 if size == limit or not one[-1] else _compare(left, right, limit, 4 * most)


def _spans(
    string: object, skipped: bytes, stops: bytes | None, most: int = 256
) -> tuple[int, int, bool]:
    """Where the first bytes of `skipped` end, where the next of `stops` is, and whether that is the
    terminator. With no `stops`, any byte will do."""
    text = _prefix(string, most)
    start = len(text) - len(text.lstrip(skipped))
    ends = [start] if stops is None else [text.find(stop, start) for stop in {0, *stops}]
    end = min((each for each in ends if 0 <= each < len(text)), default=None)
    return _spans(string, skipped, stops, 4 * most) if end is None else (start, end, not text[end])


def _at(string: S, offset: int) -> S | None:
    return None if offset < 0 else core.pinning_pointer(type(string), string, offset)


def _low_byte(byte: object) -> int:
    return as_integer(byte, "the byte") & 0xFF


def strlen(string: BytePointer, /) -> int:
    """The number of bytes before the terminator."""
    return core.terminated_length(_checked(string))


def strcmp(left: BytePointer, right: BytePointer, /) -> int:
    """Negative, zero or positive, as `left` sorts before, with or after `right`."""
    return _compare(left, right, LONG_MAX)


def strncmp(left: BytePointer, right: BytePointer, count: SupportsIndex, /) -> int:
    """As `strcmp`, over at most `count` bytes."""
    return _compare(left, right, as_count(count, "the count"))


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
    return _at(string, _find(string, bytes([_low_byte(byte)])))


def strrchr(string: S, byte: SupportsIndex, /) -> S | None:
    """A pointer to the last such byte, or None."""
    return _at(string, (_text(string) + b"\0").rfind(_low_byte(byte)))


def strstr(string: S, part: BytePointer, /) -> S | None:
    """A pointer to the first occurrence of `part`, or None."""
    return _at(string, _find(string, _text(part)))


def strspn(string: BytePointer, allowed: BytePointer, /) -> int:
    """The length of the start of `string` that holds only bytes of `allowed`."""
    return _spans(string, _text(allowed), None)[0]


def strcspn(string: BytePointer, stops: BytePointer, /) -> int:
    """The length of the start of `string` that holds no byte of `stops`."""
    return _spans(string, b"", _text(stops))[1]


def strpbrk(string: S, stops: BytePointer, /) -> S | None:
    """A pointer to the first byte that is in `stops`, or None."""
    _, offset, is_end = _spans(string, b"", _text(stops))
    return None if is_end else _at(string, offset)


def strtok(string: S | None, separators: BytePointer, /) -> S | None:
    """The next token, cut out in place; pass None to go on with this thread's last string."""
    rest: Any = _unread() if string is None else _checked(string)
    stops = _text(separators)
    if rest is None:
        return None
    core.view(rest, 0, 0, True)
    start, end, is_last = _spans(rest, stops, stops)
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
