"""How cffi's C types map onto tfptr's numbers and pointer classes."""

from __future__ import annotations

from typing import Any

from tfptr.errors import ArgumentError
from tfptr.pointers import scalars, typed
from tfptr.pointers.arguments import wrong_type
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.pointer_pointer import PointerPointer
from tfptr.pointers.runtime import ffi

_NAMED = {"float": scalars.FLOAT32, "double": scalars.FLOAT64, "_Bool": scalars.BOOL}
_SIGNED = {1: scalars.INT8, 2: scalars.INT16, 4: scalars.INT32, 8: scalars.INT64}
_UNSIGNED = {1: scalars.UINT8, 2: scalars.UINT16, 4: scalars.UINT32, 8: scalars.UINT64}

# As in JavaCPP, an unsigned type with no class of its own gets the signed one.
_CLASSES: dict[scalars.Scalar | None, type[Pointer]] = {
    scalars.INT8: BytePointer,
    scalars.UINT8: BytePointer,
    scalars.INT16: typed.ShortPointer,
    scalars.UINT16: typed.CharPointer,
    scalars.INT32: typed.IntPointer,
    scalars.UINT32: typed.IntPointer,
    scalars.INT64: typed.LongPointer,
    scalars.UINT64: typed.SizeTPointer,
    scalars.FLOAT32: typed.FloatPointer,
    scalars.FLOAT64: typed.DoublePointer,
    scalars.BOOL: typed.BoolPointer,
}


def as_ctype(ctype: object, owner: Any, kinds: tuple[str, ...]) -> Any:
    """A `ctype=` argument: a cffi type, or its name in the FFI `owner`."""
    if isinstance(ctype, str):
        try:
            ctype = (owner or ffi).typeof(ctype)
        except Exception as error:  # each kind of FFI has its own error classes
            hint = "" if owner else "; pass ffi= too, or ctype=ffi.typeof(...)"
            raise ArgumentError(f"cannot read the C type {ctype!r}{hint}: {error}") from None
    if not isinstance(ctype, ffi.CType):
        raise wrong_type("ctype", "a cffi type or its name", ctype)
    checked: Any = ctype
    if checked.kind == "pointer" and checked.item.kind in kinds:
        return checked.item
    if checked.kind not in kinds:
        raise ArgumentError(f"ctype must be a {kinds[0]} type, not {checked.cname}")
    return checked


def scalar_for(ctype: Any) -> scalars.Scalar | None:
    """None for anything but a plain integer, enum, float, double or bool."""
    if ctype.kind not in ("primitive", "enum"):
        return None
    if ctype.cname in _NAMED:
        return _NAMED[ctype.cname]
    if ctype.cname == "long double" or "complex" in ctype.cname.lower():
        return None
    is_signed = ctype.cname == "char" or int(ffi.cast(ctype, -1)) < 0
    return (_SIGNED if is_signed else _UNSIGNED)[ffi.sizeof(ctype)]


def pointer_class_for(item: Any) -> type[Pointer]:
    """The class that suits a pointer to `item`."""
    if item.kind in ("pointer", "function"):
        return PointerPointer
    return _CLASSES.get(scalar_for(item), Pointer)
