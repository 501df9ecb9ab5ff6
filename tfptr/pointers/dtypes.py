"""The classes that `Pointer.of` gives: JavaCPP's, and one for each number type that Java lacks.

An unsigned class extends the JavaCPP class that stands for it there, and so has its methods.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfptr.core import layout_of
from tfptr.pointers import typed
from tfptr.pointers.arrays import public_classes
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.numbers import NumberPointer, number_layout
from tfptr.pointers.registry import number_classes

if TYPE_CHECKING:
    import numpy as np  # noqa: F401

__all__ = ["number_classes"]


class UInt8Pointer(BytePointer, layout=number_layout("B", "char", "utf-8")):
    """A pointer to unsigned bytes."""

    __slots__ = ()


class UInt16Pointer(typed.CharPointer, layout=number_layout("H", "uint16_t", "utf-16-le")):
    """A pointer to 16-bit unsigned integers."""

    __slots__ = ()


class UInt32Pointer(typed.IntPointer, layout=number_layout("I", "uint32_t", "utf-32-le")):
    """A pointer to 32-bit unsigned integers."""

    __slots__ = ()


class UInt64Pointer(typed.SizeTPointer, layout=number_layout("Q", "uint64_t")):
    """A pointer to 64-bit unsigned integers."""

    __slots__ = ()


class Float16Pointer(NumberPointer[float, "np.float16"], layout=number_layout("e", "uint16_t")):
    """A pointer to 16-bit floats."""

    __slots__ = ()
    _ctypes_names = ("c_ushort",)


class Complex64Pointer(
    NumberPointer[complex, "np.complex64"], layout=number_layout("Zf", "_cffi_float_complex_t")
):
    """A pointer to complex numbers of two 32-bit floats."""

    __slots__ = ()
    _ctypes_names = ("c_float",)


class Complex128Pointer(
    NumberPointer[complex, "np.complex128"], layout=number_layout("Zd", "_cffi_double_complex_t")
):
    """A pointer to complex numbers of two 64-bit floats."""

    __slots__ = ()
    _ctypes_names = ("c_double",)


for _class in (
    *(BytePointer, typed.ShortPointer, typed.IntPointer, typed.LongPointer, typed.BoolPointer),
    *(UInt8Pointer, UInt16Pointer, UInt32Pointer, UInt64Pointer),
    *(Float16Pointer, typed.FloatPointer, typed.DoublePointer, Complex64Pointer, Complex128Pointer),
):
    number_classes[layout_of(_class).name] = public_classes[_class.__qualname__] = _class
