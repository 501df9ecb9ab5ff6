"""`BytePointer`: bytes, text, and values of any width at any offset."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tfptr.errors import ArgumentError
from tfptr.pointers import scalars
from tfptr.pointers.arguments import MISSING, as_charset, as_count, as_integer, encode_text
from tfptr.pointers.core import PointerCore
from tfptr.pointers.cstrings import CStrings
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import ADDRESS_SPACE
from tfptr.pointers.typed import elements

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

T = TypeVar("T")


class _Getter(Generic[T]):
    """The type of `getInt` and its like."""

    if TYPE_CHECKING:

        def __call__(self, offset: SupportsIndex = 0, /) -> T: ...


class _Setter(Generic[T]):
    """The type of `putInt` and its like."""

    if TYPE_CHECKING:

        @overload
        def __call__(self, value: T, /) -> BytePointer: ...
        @overload
        def __call__(self, offset: SupportsIndex, value: T, /) -> BytePointer: ...
        def __call__(self, first: Any, value: Any = ..., /) -> BytePointer: ...


def _offset_and_value(first: Any, value: Any) -> tuple[int, Any]:
    return (0, first) if value is MISSING else (as_integer(first, "the offset"), value)


def _accessors(name: str, scalar: scalars.Scalar) -> tuple[Any, Any]:
    size, unpack_from, pack = scalar.size, scalar.unpack_from, scalar.pack

    def get(self: BytePointer, offset: SupportsIndex = 0, /) -> Any:
        address, _held = self._access(as_integer(offset, "the offset"), size)
        return unpack_from(ADDRESS_SPACE, address)[0]

    def put(self: BytePointer, first: Any, value: Any = MISSING, /) -> BytePointer:
        offset, value = _offset_and_value(first, value)
        if name == "Char" and isinstance(value, str) and len(value) == 1:
            value = ord(value)
        address, _held = self._access(offset, size, True)
        ADDRESS_SPACE[address : address + size] = pack(value)
        return self

    get.__doc__ = f"Reads the {scalar.name} at the position, or `offset` bytes past it."
    put.__doc__ = f"`put{name}(v)` and `put{name}(offset, v)` write a {scalar.name} likewise."
    accessors: tuple[Callable[..., Any], ...] = (get, put)
    for accessor in accessors:
        accessor.__name__ += name
        accessor.__qualname__ = f"BytePointer.{accessor.__name__}"
    return get, put


@elements(scalars.INT8)
class BytePointer(CStrings):
    """A pointer to signed bytes.

    `BytePointer(bytes)` is a copy. `BytePointer(text)` and `BytePointer(text, charset)` add a
    terminator past the limit, and so does a `Path`.
    """

    __slots__ = ()
    _encoding = "utf-8"

    getUnsigned: _Getter[int]
    putUnsigned: _Setter[int]
    getShort: _Getter[int]
    putShort: _Setter[int]
    getInt: _Getter[int]
    putInt: _Setter[int]
    getLong: _Getter[int]
    putLong: _Setter[int]
    getFloat: _Getter[float]
    putFloat: _Setter[float]
    getDouble: _Getter[float]
    putDouble: _Setter[float]
    getBool: _Getter[bool]
    putBool: _Setter[bool]
    getChar: _Getter[int]
    putChar: _Setter[int | str]

    getUnsigned, putUnsigned = _accessors("Unsigned", scalars.UINT8)
    getShort, putShort = _accessors("Short", scalars.INT16)
    getInt, putInt = _accessors("Int", scalars.INT32)
    getLong, putLong = _accessors("Long", scalars.INT64)
    getFloat, putFloat = _accessors("Float", scalars.FLOAT32)
    getDouble, putDouble = _accessors("Double", scalars.FLOAT64)
    getBool, putBool = _accessors("Bool", scalars.BOOL)
    getChar, putChar = _accessors("Char", scalars.UINT16)

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: object) -> None:
        if type(source) is bytes and not more:
            self._construct_units(source, allocator)
        elif type(source) is str and not more:
            self._construct_units(encode_text(source) + b"\0", allocator)
            self._limit -= 1
        elif isinstance(source, PointerCore) and not more and allocator is None:
            self._cast(source)
        elif isinstance(source, os.PathLike) and not more:
            self._construct_units(os.fsencode(source) + b"\0", allocator)
            self._limit -= 1
        else:
            super()._construct(source, more, allocator)

    def _encode_text(self, text: object, *options: Any) -> bytes:
        if len(options) > 1:
            raise ArgumentError("a BytePointer takes one text and at most a charset")
        return encode_text(text, *options)

    def getStringBytes(self) -> bytes:
        """The bytes of position..limit or, if that is empty, up to the terminator."""
        return self._read_bytes(self._text_length())

    def getString(self, charset: str = "utf-8", /) -> str:
        """`getStringBytes()` as text. Bytes that the charset does not allow become U+FFFD."""
        encoding = charset if charset is self._encoding else as_charset(charset)
        return self._read_bytes(self._text_length()).decode(encoding, "replace")

    def putString(self, text: str, charset: str = "utf-8", /) -> Self:
        """Writes the text and a terminator at the position, and sets the limit to its end."""
        return self._put_text(encode_text(text, charset))

    def getPointerValue(self, offset: SupportsIndex = 0, /) -> Pointer | None:
        """Reads the pointer at the position, or `offset` bytes past it."""
        return Pointer._load(self, as_integer(offset, "the offset"))

    @overload
    def putPointerValue(self, pointer: Pointer | None, /) -> Self: ...
    @overload
    def putPointerValue(self, offset: SupportsIndex, pointer: Pointer | None, /) -> Self: ...
    def putPointerValue(self, first: Any, pointer: Any = MISSING, /) -> Self:
        """Stores a pointer likewise, which pins its target while it is there."""
        self._store(*_offset_and_value(first, pointer), Pointer)
        return self

    @staticmethod
    def strerror(code: SupportsIndex, /) -> BytePointer:
        """The text for an errno value."""
        return BytePointer(os.strerror(min(as_count(code, "the code"), 2**31 - 1)))
