"""PyCapsules, in which extension modules pass addresses to each other."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import view_at_position
from tfptr.core.c_api import (
    Borrowed,
    Bytes,
    PyCapsule_CheckExact,
    PyCapsule_GetDestructor,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_New,
    i64,
)
from tfptr.core.pointer import Pointer
from tfptr.core.state import null_error
from tfptr.errors import ArgumentError
from tfptr.runtime import encode_text

# By a capsule's address. Its context would be the usual place, but SciPy reads that as user data.
kept_by_capsules = cython.declare(dict[Any, Any], {})


@cython.cfunc
@cython.exceptval(check=False)
def capsule_ended(capsule: Borrowed) -> cython.void:
    kept_by_capsules.pop(cython.cast(i64, capsule), None)


@cython.ccall
def capsule_keeping(kept: Any, address: i64, name: bytes | None) -> Any:
    text: Bytes = cython.NULL if name is None else cython.cast(Bytes, name)
    capsule = PyCapsule_New(cython.cast(Bytes, address), text, capsule_ended)
    kept_by_capsules[cython.cast(i64, cython.cast(Borrowed, capsule))] = kept, name
    return capsule


def new_capsule(pointer: Pointer, name: Any) -> Any:
    text = name if name is None or type(name) is bytes else encode_text(name)
    if text is not None and 0 in text:
        raise ArgumentError("a capsule's name cannot hold a null character")
    view = view_at_position(pointer)
    if view is None:
        raise null_error(pointer)
    return capsule_keeping(view, view.address, text)


def capsule_address(value: Any) -> int:
    """0 if it is no capsule."""
    if not PyCapsule_CheckExact(value):
        return 0
    return cython.cast(i64, PyCapsule_GetPointer(value, PyCapsule_GetName(value)))


def capsule_name(capsule: Any) -> bytes | None:
    name: Bytes = cython.cast(Bytes, PyCapsule_GetName(capsule))
    return None if name == cython.NULL else cython.cast(bytes, name)


def is_owning_capsule(value: Any) -> bool:
    return bool(PyCapsule_CheckExact(value) and PyCapsule_GetDestructor(value) != cython.NULL)
