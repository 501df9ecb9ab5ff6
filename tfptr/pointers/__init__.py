"""JavaCPP's method tables: Pointer, the typed pointers, text, deallocators and the C library."""

from tfptr.pointers.arrays import (
    ArrayPointer,
    blank_pointer,
    public_classes,
    reduce_by_value,
    stored_bytes,
    stored_offsets,
)
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.foreign import (
    LIBC_FREE,
    buffer_of,
    c_function,
    is_scalar,
    needs_gil,
)
from tfptr.pointers.pointer import Pointer, byte_layout, is_unset, point_at
from tfptr.pointers.pointer_pointer import PointerPointer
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
    "c_function",
    "is_scalar",
    "is_unset",
    "needs_gil",
    "point_at",
    "public_classes",
    "reduce_by_value",
    "stored_bytes",
    "stored_offsets",
]
