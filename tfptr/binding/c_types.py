"""How cffi's C types map onto tfptr's numbers and pointer classes."""

from __future__ import annotations

from functools import cache
from itertools import starmap
from typing import Any

from tfptr.core import Layout, layout_of
from tfptr.errors import ArgumentError
from tfptr.pointers import Pointer, PointerPointer, number_classes
from tfptr.runtime import ffi, wrong_type

VOID_POINTER = ffi.typeof("void *")
CHARACTERS = ("char", "wchar_t", "char16_t", "char32_t")

_NAMED = {
    **{"float": "float32", "double": "float64", "_Bool": "bool", "char": "int8"},
    **{"_cffi_float_complex_t": "complex64", "_cffi_double_complex_t": "complex128"},
}
_LAYOUTS = {name: Layout(code=layout_of(cls).code) for name, cls in number_classes.items()}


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
    if checked.kind == "pointer" and "pointer" not in kinds and checked.item.kind in kinds:
        return checked.item
    if checked.kind not in kinds:
        raise ArgumentError(f"ctype must be a {kinds[0]} type, not {checked.cname}")
    return checked


def cast_keeping(ctype: Any, value: Any, kept: object) -> Any:
    """`ffi.cast`, whose result keeps an object alive. Only `ffi.gc` can do that for any type. It
    holds its destructor, and this one is a harmless method of a list that holds the object."""
    return ffi.gc(ffi.cast(ctype, value), [kept].count)


def is_record(ctype: Any) -> bool:
    return ctype.kind in ("struct", "union")


def is_opaque(record: Any) -> bool:
    """Ask this first: cffi can abort the process if it is asked for the fields of such a type."""
    try:
        ffi.sizeof(record)
    except (ffi.error, ValueError):
        return True
    return False


def element_of(ctype: Any) -> Any:
    """What an array of any rank is made of; any other type itself."""
    return element_of(ctype.item) if ctype.kind == "array" else ctype


@cache
def _number_name(ctype: Any) -> str | None:
    if ctype.kind not in ("primitive", "enum") or ctype.cname == "long double":
        return None
    if ctype.cname in _NAMED:
        return _NAMED[ctype.cname]
    return f"{'' if int(ffi.cast(ctype, -1)) < 0 else 'u'}int{8 * ffi.sizeof(ctype)}"


def number_layout_for(ctype: Any) -> Layout | None:
    """None for anything but an integer, enum, float, double, complex number or bool."""
    name = _number_name(ctype)
    return None if name is None else _LAYOUTS[name]


def plain_number_layout(ctype: Any) -> Layout | None:
    """Likewise, but only if cffi gives the number as an int or a float."""
    layout = number_layout_for(ctype)
    is_plain = layout and ctype.cname not in CHARACTERS and "complex" not in layout.name
    return layout if is_plain else None


def pointer_class_for(item: Any) -> type[Pointer]:
    """The class that suits a pointer to `item`, unless that is a struct."""
    item = element_of(item)
    if item.kind in ("pointer", "function"):
        return PointerPointer
    found: type[Pointer] = number_classes.get(_number_name(item) or "", Pointer)
    return found


def signatures_agree(given: Any, wanted: Any) -> bool:
    """Whether C may call a function of one type as the other. It may ignore the last arguments,
    and a result."""
    if len(given.args) > len(wanted.args) or given.ellipsis != wanted.ellipsis:
        return False
    is_ignored = wanted.result.kind == "void" and not is_record(given.result)
    results = [] if is_ignored else [(given.result, wanted.result)]
    return all(starmap(_agree, [*zip(given.args, wanted.args, strict=False), *results]))


def _agree(one: Any, other: Any) -> bool:
    if one.kind == other.kind == "function":
        return signatures_agree(one, other)
    if {one.kind, other.kind} <= {"pointer", "function"}:
        return VOID_POINTER in (one, other) or (
            one.kind == other.kind and _agree(one.item, other.item)
        )
    if {one.kind, other.kind} == {"pointer", "primitive"}:
        return any(each.cname.endswith("intptr_t") for each in (one, other))
    names = {(_number_name(each) or "").removeprefix("u") or each.cname for each in (one, other)}
    return len(names) == 1
