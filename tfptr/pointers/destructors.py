"""How a function that frees something is to be called, by its declared type."""

from __future__ import annotations

import ctypes
from typing import Any

from tfptr import core
from tfptr.core import Finalizer
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError
from tfptr.pointers.foreign import LIBC_FREE, c_function, cffi_function, needs_gil
from tfptr.runtime import address_of, ffi, lib, wrong_type

_WITH_GIL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_RECORDS = ("struct", "union")
_ANY = ffi.typeof("void *")


def signature_of(function: Any) -> Any:
    """The cffi type of a function of cffi's, or of a FunctionPointer; else None."""
    native = cffi_function(function)
    return getattr(function, "_signature", None) if native is None else ffi.typeof(native)


def takes_reference(function: Any, types: list[Any]) -> bool:
    """Whether a function that frees a `T *` wants a `T **`. Raises if it takes neither.

    `types` are the cffi types that the pointer is known to have, or None.
    """
    signature = signature_of(function)
    count = len(signature.args) if signature else (c_function(function) or (0, None))[1]
    if count not in (None, 1):
        raise ArgumentTypeError(f"the deallocator must take one pointer, not {count} arguments")
    if signature is None:
        return False
    (wanted,), known = signature.args, [each for each in types if each and each.kind == "pointer"]
    if signature.result.kind not in _RECORDS:  # C would write that through a hidden argument
        if wanted.kind == "primitive" and wanted.cname in ("uintptr_t", "intptr_t", "size_t"):
            return False
        if wanted.kind == "pointer" and (way := _way(wanted, known)) is not None:
            return way
    names = [each.cname for each in known if each.item.kind != "void"] or [
        "pointer of no known type"
    ]
    raise ArgumentTypeError(f"a deallocator of the type {signature.cname} cannot free a {names[0]}")


def _way(wanted: Any, known: list[Any]) -> bool | None:
    item = wanted.item
    if item.kind == "void" or (wanted in known and item.cname != "void *"):
        return False
    if item.kind != "pointer":
        is_other = item.kind in _RECORDS and any(each.item.kind in _RECORDS for each in known)
        return None if is_other else False
    if any(each.item.kind == "pointer" for each in known):  # an array of pointers
        return False
    if any(each.item.kind != "void" and item.cname in (each.cname, "void *") for each in known):
        return True if item in known or item.item.kind == "void" else None
    return None if item.item.kind in (*_RECORDS, "void") else False


def deallocation(deallocator: Any, address: int, types: list[Any]) -> tuple[int, Finalizer]:
    """How to free `address`: a function that C may call, if there is one, and one for Python."""
    if not callable(deallocator):
        raise wrong_type("the deallocator", "a C function or a callable", deallocator)
    native = c_function(deallocator)
    if native is not None and not native[0]:
        raise NullPointerError("the deallocator is a null function pointer")
    reference = None
    if takes_reference(deallocator, types):
        reference = ffi.new("void **", lib.tfp_py_pointer(address))
        address = address_of(reference)
    if native is None or needs_gil(deallocator):
        function, finalizer = 0, Finalizer(_WITH_GIL(native[0]) if native else deallocator, address)
    else:
        function, finalizer = (
            native[0],
            Finalizer(lib.tfp_py_call_deallocator, native[0], address, 0),
        )
    finalizer.kept = deallocator, reference  # a callback lives only as long as its object
    if not function or not core.keep_library(function) or reference is not None:
        return 0, finalizer
    wanted = (signature := signature_of(deallocator)) and signature.args[0]
    core.remember_function(deallocator, function, None if wanted is _ANY else wanted)
    return function, finalizer


def defer(pointer: core.Pointer, destructor: Any) -> None:
    """A Python callable is given a cast, which works only during that call."""
    address = core.view(pointer, 0, core.layout_of(pointer).size).address
    types = [core.layout_of(pointer).pointer_type]
    function, finalizer = deallocation(destructor, address, types)
    if function == LIBC_FREE or takes_reference(destructor, types):
        raise ArgumentError("tfptr frees this struct; the destructor must free only its contents")
    if c_function(destructor) is None:
        cast = core.blank(type(pointer))
        core.cast_from(cast, pointer)
        finalizer = Finalizer(destructor, cast)
        finalizer.cast = cast
    core.defer(pointer, finalizer)
