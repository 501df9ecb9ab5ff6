"""`BytePointer`: bytes, text, and values of any width at any offset."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tfptr import core
from tfptr.core import Layout, layout_of
from tfptr.errors import ArgumentError
from tfptr.pointers import cstrings
from tfptr.pointers.numbers import NumberPointer, number_layout
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.typed import CharPointer
from tfptr.runtime import MISSING, as_charset, as_count, encode_text, unit_size

if TYPE_CHECKING:
    from typing import SupportsIndex

    import numpy as np  # noqa: F401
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


def _accessors(name: str, layout: Layout) -> tuple[Any, Any]:
    get, put = core.offset_accessors(layout)
    get.__doc__ = f"Reads the {layout.name} at the position, or `offset` bytes past it."
    put.__doc__ = f"`put{name}(v)` and `put{name}(offset, v)` write the {layout.name} there."
    for accessor in get, put:
        accessor.__name__ += name
        accessor.__qualname__ = f"BytePointer.{accessor.__name__}"
    return get, put


class BytePointer(NumberPointer[int, "np.int8"], layout=number_layout("b", "char", "utf-8")):
    """A pointer to signed bytes.

    `BytePointer(bytes)` is a copy. `BytePointer(text)` and `BytePointer(text, charset)` add a
    terminator past the limit, and so does a `Path`.

    C's string functions are static methods. A string runs from its position to its terminator, and
    they raise BoundsError where C would read or write past the allocation.
    """

    __slots__ = ()
    _ctypes_names = ("c_char", "c_byte", "c_ubyte")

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

    getUnsigned, putUnsigned = _accessors("Unsigned", Layout(code="B"))
    getShort, putShort = _accessors("Short", Layout(code="h"))
    getInt, putInt = _accessors("Int", Layout(code="i"))
    getLong, putLong = _accessors("Long", Layout(code="q"))
    getFloat, putFloat = _accessors("Float", Layout(code="f"))
    getDouble, putDouble = _accessors("Double", Layout(code="d"))
    getBool, putBool = _accessors("Bool", Layout(code="?"))
    getChar, putChar = _accessors("Char", layout_of(CharPointer))

    strcat = staticmethod(cstrings.strcat)
    strchr = staticmethod(cstrings.strchr)
    strcmp = staticmethod(cstrings.strcmp)
    strcoll = staticmethod(cstrings.strcoll)
    strcpy = staticmethod(cstrings.strcpy)
    strcspn = staticmethod(cstrings.strcspn)
    strlen = staticmethod(cstrings.strlen)
    strncat = staticmethod(cstrings.strncat)
    strncmp = staticmethod(cstrings.strncmp)
    strncpy = staticmethod(cstrings.strncpy)
    strpbrk = staticmethod(cstrings.strpbrk)
    strrchr = staticmethod(cstrings.strrchr)
    strspn = staticmethod(cstrings.strspn)
    strstr = staticmethod(cstrings.strstr)
    strtok = staticmethod(cstrings.strtok)
    strxfrm = staticmethod(cstrings.strxfrm)

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        if isinstance(source, os.PathLike) and not more:
            core.allocate_text(self, os.fsencode(source), allocator)
        elif isinstance(source, str) and more:
            core.allocate_text(self, self._encode_text(source, *more), allocator, unit_size(*more))
        else:
            super()._construct(source, more, allocator)

    def _encode_text(self, text: object, *options: Any) -> bytes:
        if len(options) > 1:
            raise ArgumentError("a BytePointer takes one text and at most a charset")
        return encode_text(text, *options)

    def getStringBytes(self) -> bytes:
        """The bytes of position..limit or, if that is empty, up to the terminator."""
        return core.read(self, 0, core.text_length(self))

    def getString(self, charset: str = "utf-8", /) -> str:
        """`getStringBytes()` as text. Bytes that the charset does not allow become U+FFFD."""
        if isinstance(charset, str) and charset == "utf-8":
            return core.get_text(self, b"utf-8")
        return core.get_text(self, as_charset(charset).encode(), unit_size(charset))

    def putString(self, text: str, charset: str = "utf-8", /) -> Self:
        """Writes the text and a terminator at the position, and sets the limit to its end."""
        core.put_text(self, encode_text(text, charset), unit_size(charset))
        return self

    def getPointerValue(self, offset: SupportsIndex = 0, /) -> Pointer | None:
        """Reads the pointer at the position, or `offset` bytes past it."""
        return core.load(Pointer, self, offset)

    @overload
    def putPointerValue(self, pointer: Pointer | None, /) -> Self: ...
    @overload
    def putPointerValue(self, offset: SupportsIndex, pointer: Pointer | None, /) -> Self: ...
    def putPointerValue(self, first: Any, pointer: Any = MISSING, /) -> Self:
        """Stores a pointer likewise, which pins its target while it is there."""
        offset, target = (0, first) if pointer is MISSING else (first, pointer)
        core.store(self, offset, target, Pointer)
        return self

    @staticmethod
    def strerror(code: SupportsIndex, /) -> BytePointer:
        """The text for an errno value."""
        return BytePointer(os.strerror(min(as_count(code, "the code"), 2**31 - 1)))
