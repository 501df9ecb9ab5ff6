"""JavaCPP's typed pointers, apart from `BytePointer`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from tfptr import core
from tfptr.pointers.numbers import NumberPointer, Scalar, number_layout
from tfptr.runtime import ffi

if TYPE_CHECKING:
    import numpy as np  # noqa: F401
    from typing_extensions import Self

_LONG_IS_WIDE = ffi.sizeof("long") == 8


class WideText(NumberPointer[int, Scalar]):
    """Integers that can also be the code units of zero-terminated text."""

    __slots__ = ()

    def getString(self) -> str:
        """The text of position..limit or, if that is empty, up to the terminator."""
        return core.get_text(self, core.layout_of(self).encoding.encode())

    def putString(self, text: str, /) -> Self:
        """Writes the text and a terminator at the position, and sets the limit to its end."""
        core.put_text(self, self._encode_text(text))
        return self


# As in JavaCPP, a signed class also serves where ctypes has declared the unsigned type.


class ShortPointer(NumberPointer[int, "np.int16"], layout=number_layout("h", "short")):
    """A pointer to 16-bit signed integers."""

    __slots__ = ()
    _ctypes_names = ("c_short", "c_ushort")


class IntPointer(WideText["np.int32"], layout=number_layout("i", "int", "utf-32-le")):
    """A pointer to 32-bit signed integers. `IntPointer("text")` holds its code points."""

    __slots__ = ()
    _ctypes_names = ("c_int", "c_uint")

    def getStringCodePoints(self) -> list[int]:
        """The elements of position..limit or, if that is empty, up to the terminator."""
        return core.get_numbers(self, core.text_length(self))


class LongPointer(NumberPointer[int, "np.int64"], layout=number_layout("q", "int64_t")):
    """A pointer to 64-bit signed integers."""

    __slots__ = ()
    _ctypes_names = ("c_int64", "c_uint64")


class CLongPointer(NumberPointer[int, "np.long"], layout=number_layout("l", "long")):
    """A pointer to C's `long`."""

    __slots__ = ()
    _ctypes_names = ("c_long", "c_ulong")

    @classmethod
    def _is_plain_data(cls) -> bool:
        return True

    # A pickle holds 64-bit numbers on every system. On Windows a `long` has only 32.
    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        contents = super()._pickle_contents(protocol)
        if _LONG_IS_WIDE:
            return contents
        from array import array

        return array("q", memoryview(contents).cast("B").cast("l")).tobytes()

    def _unpickle_contents(self, contents: Any) -> None:
        if not _LONG_IS_WIDE:
            contents = bytes(CLongPointer(memoryview(contents).cast("B").cast("q").tolist()))
        super()._unpickle_contents(contents)


class SizeTPointer(NumberPointer[int, "np.uint64"], layout=number_layout("Q", "size_t")):
    """A pointer to C's `size_t`."""

    __slots__ = ()
    _ctypes_names = ("c_size_t",)


class CharPointer(WideText["np.uint16"], layout=number_layout("H", "unsigned short", "utf-16-le")):
    """A pointer to UTF-16 code units, read as integers. `CharPointer("text")` holds a text."""

    __slots__ = ()
    _ctypes_names = ("c_ushort",)

    def getStringChars(self) -> list[int]:
        """The elements of position..limit or, if that is empty, up to the terminator."""
        return core.get_numbers(self, core.text_length(self))


class BoolPointer(NumberPointer[bool, "np.bool"], layout=number_layout("?", "_Bool")):
    """A pointer to C's `bool`."""

    __slots__ = ()
    _ctypes_names = ("c_bool",)


class FloatPointer(NumberPointer[float, "np.float32"], layout=number_layout("f", "float")):
    """A pointer to 32-bit floats."""

    __slots__ = ()
    _ctypes_names = ("c_float",)


class DoublePointer(NumberPointer[float, "np.float64"], layout=number_layout("d", "double")):
    """A pointer to 64-bit floats."""

    __slots__ = ()
    _ctypes_names = ("c_double",)
