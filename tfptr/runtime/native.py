"""The compiled runtime. Calls through `lib` keep the GIL, unless their header says otherwise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr._native import ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable

__all__ = ["LONG_JOB", "WORD_SIZE", "address_of", "ffi", "lib", "without_gil"]

LONG_JOB: int = lib.TFP_PY_LONG_JOB
WORD_SIZE: int = ffi.sizeof("void *")

address_of: Callable[[Any], int] = lib.tfp_py_address


def without_gil(name: str) -> Callable[..., Any]:
    """The function of `lib` with this name, in a form that gives up the GIL while it runs."""
    function: Callable[..., Any] = ffi.addressof(lib, name)
    return function
