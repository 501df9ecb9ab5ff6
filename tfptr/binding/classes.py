"""Which pointer class stands for a C type: the newest declared for it, or else one made on need."""

from __future__ import annotations

from functools import cache
from types import new_class
from typing import Any

from tfptr.binding.c_types import is_opaque, is_record, pointer_class_for
from tfptr.pointers import Pointer, PointerPointer, pointers_layout

# Struct, Handle and FunctionPointer, by name. Each needs this module, and so enters itself.
bases: dict[str, type[Pointer]] = {}

# By the type of a struct, of a pointer to one, or of a function: a list of one class. Those who
# hold the list see a class that is declared later.
_declared: dict[Any, list[type[Pointer]]] = {}


def declare(ctype: Any, cls: type[Pointer]) -> None:
    _declared.setdefault(ctype, [cls])[0] = cls


def declared(ctype: Any) -> type[Pointer] | None:
    return _declared[ctype][0] if ctype in _declared else None


def classes_for(ctype: Any) -> list[type[Pointer]]:
    target = ctype.item if ctype.kind == "pointer" else ctype
    if ctype.kind == "pointer" and not is_record(target):
        return [pointer_class_for(target)]
    if ctype not in _declared:
        if ctype.kind == "function":
            base, name = "FunctionPointer", "Function"
        else:
            base, name = "Handle" if is_opaque(target) else "Struct", target.cname.split()[-1]
        new_class(name, (bases[base],), {"ctype": ctype}, _without_attributes)
    return _declared[ctype]


@cache
def shown_classes(ctype: Any) -> list[type[Pointer]]:
    """As `classes_for`, but the elements of a `T **` are of their own class too."""
    if ctype.kind != "pointer" or ctype.item.kind != "pointer":
        return classes_for(ctype)
    layout = pointers_layout(shown_classes(ctype.item))
    return [new_class("PointerPointer", (PointerPointer,), {"layout": layout}, _without_attributes)]


def _without_attributes(namespace: dict[str, Any]) -> None:
    namespace.update(__slots__=(), __module__="tfptr")
