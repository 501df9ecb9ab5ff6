"""How cffi's C types map onto tfptr's numbers and pointer classes."""

from __future__ import annotations

from typing import Any

from tfptr import pointers
from tfptr.core import Layout
from tfptr.errors import ArgumentError
from tfptr.pointers import Pointer, PointerPointer
from tfptr.runtime import ffi, wrong_type

_NAMED = {"float": Layout(code="f"), "double": Layout(code="d"), "_Bool": Layout(code="?")}
_SIGNED, _UNSIGNED = (
    {layout.size: layout for layout in [Layout(code=code) for code in codes]}
    for codes in ("bhiq", "BHIQ")
)

# As in JavaCPP, an unsigned type with no class of its own gets the signed one.
_CLASSES: dict[str, type[Pointer]] = {
    "int8": pointers.BytePointer,
    "uint8": pointers.BytePointer,
    "int16": pointers.ShortPointer,
    "uint16": pointers.CharPointer,
    "int32": pointers.IntPointer,
    "uint32": pointers.IntPointer,
    "int64": pointers.LongPointer,
    "uint64": pointers.SizeTPointer,
    "float32": pointers.FloatPointer,
    "float64": pointers.DoublePointer,
    "bool": pointers.BoolPointer,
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


def number_layout_for(ctype: Any) -> Layout | None:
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
    layout = number_layout_for(item)
    return Pointer if layout is None else _CLASSES[layout.name]
