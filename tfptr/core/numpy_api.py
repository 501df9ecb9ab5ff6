"""NumPy's table of C functions, and NumPy's own arrays on the runtime (NEP 49)."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import cython

from tfptr.core.c_api import Dynamic, new_numpy_handler, set_numpy_handler, thread_serial, u64
from tfptr.runtime import lib

numpy_table = cython.declare(Dynamic, None)


@cython.cfunc
@cython.inline
def numpy_api() -> Any:
    """NumPy is imported only when it is first needed."""
    global numpy_table
    if numpy_table is None:
        numpy_table = import_module("numpy._core._multiarray_umath")._ARRAY_API
    return numpy_table


@cython.final
@cython.cclass
class numpy_allocator:
    """numpy_allocator()\n--\n
    Inside this `with` block, NumPy takes the memory of new arrays from tfptr's runtime.

    They are 64-byte aligned, as TensorFlow needs to share them; they count in `stats()` and against
    the limits; and large ones reuse cached pages. Arrays may outlive the block. Like NumPy's other
    settings it follows the context: it covers this thread and the asyncio tasks made in it.
    """

    _replaced: list[Any]
    _thread: u64

    def __cinit__(self) -> None:
        self._replaced = []

    def __enter__(self) -> None:
        handler = new_numpy_handler(lib.tfp_py_numpy_handler())
        self._replaced.append(set_numpy_handler(numpy_api(), handler))
        self._thread = thread_serial()

    def __exit__(self, *exception: object) -> None:
        if self._replaced:
            set_numpy_handler(numpy_api(), self._replaced.pop())

    def __dealloc__(self) -> None:
        if self._replaced and self._thread == thread_serial():  # an interrupt skipped __exit__
            set_numpy_handler(numpy_api(), self._replaced[0])
