"""JavaCPP's method tables: Pointer, the typed pointers, text, deallocators and the C library."""

from tfptr.pointers import ctypes_types
from tfptr.pointers.arrays import (
    ArrayPointer,
    blank_pointer,
    public_classes,
    reduce_by_value,
    stored_bytes,
    stored_offsets,
)
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.destructors import defer, signature_of, takes_reference
from tfptr.pointers.dtypes import number_classes
from tfptr.pointers.foreign import (
    LIBC_FREE,
    buffer_of,
    c_extent,
    c_function,
    cffi_function,
    is_c_pointer,
    is_scalar,
    needs_gil,
    pointer_type_of,
)
from tfptr.pointers.pointer import Pointer, byte_layout, is_unset, point_at
from tfptr.pointers.pointer_pointer import PointerPointer, pointers_layout
from tfptr.pointers.typed import (
    BoolPointer,
    CharPointer,
    CLongPointer,
    DoublePointer,
    FloatPointer,
    IntPointer,
    LongPointer,
    ShortPointer,
    SizeTPointer,
)

__all__ = [
    "LIBC_FREE",
    "ArrayPointer",
    "BoolPointer",
    "BytePointer",
    "CLongPointer",
    "CharPointer",
    "DoublePointer",
    "FloatPointer",
    "IntPointer",
    "LongPointer",
    "Pointer",
    "PointerPointer",
    "ShortPointer",
    "SizeTPointer",
    "blank_pointer",
    "buffer_of",
    "byte_layout",
    "c_extent",
    "c_function",
    "cffi_function",
    "ctypes_types",
    "defer",
    "is_c_pointer",
    "is_scalar",
    "is_unset",
    "needs_gil",
    "number_classes",
    "point_at",
    "pointer_type_of",
    "pointers_layout",
    "public_classes",
    "reduce_by_value",
    "signature_of",
    "stored_bytes",
    "stored_offsets",
    "takes_reference",
]
