"""NumPy's own arrays on the runtime, through NumPy's allocator interface (NEP 49)."""

from __future__ import annotations

from contextlib import contextmanager
from ctypes import PYFUNCTYPE, c_char_p, c_void_p, py_object, pythonapi
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from tfptr.runtime.native import address_of, ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_SET_HANDLER_SLOT = 304  # PyDataMem_SetHandler in NumPy's C API table, fixed since NumPy 1.22


@cache
def _handler_and_setter() -> tuple[object, Callable[[object], object]]:
    # These take and return Python objects, which ctypes can pass and cffi cannot.
    new_capsule = PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", pythonapi))
    unwrap = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
    table = unwrap(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    set_handler = int(ffi.cast("uintptr_t *", table)[_SET_HANDLER_SLOT])
    name = address_of(lib.tfp_py_numpy_capsule_name())
    handler = new_capsule(lib.tfp_py_numpy_handler(), name, None)
    return handler, PYFUNCTYPE(py_object, py_object)(set_handler)


@contextmanager
def numpy_allocator() -> Iterator[None]:
    """Inside this block, NumPy takes the memory of new arrays from tfptr's runtime.

    They are 64-byte aligned, as TensorFlow needs to share them; they count in `stats()` and against
    the limits; and large ones reuse cached pages. Arrays may outlive the block. Like NumPy's other
    settings it follows the context: it covers this thread and the asyncio tasks made in it.
    """
    handler, set_handler = _handler_and_setter()
    previous = set_handler(handler)
    try:
        yield
    finally:
        set_handler(previous)
