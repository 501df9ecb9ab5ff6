"""The compiled runtime, and the few ways in which the Python layer reaches it."""

from __future__ import annotations

import os
from _thread import RLock
from struct import Struct
from typing import TYPE_CHECKING, Any

from tfptr._native import ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable

__all__ = ["ADDRESS_SPACE", "LOCK", "LONG_JOB", "WORD", "address_of", "ffi", "lib", "without_gil"]

LONG_JOB: int = lib.TFP_PY_LONG_JOB
WORD = Struct("P")

# Indexed by address, for `unpack_from`, `pack_into` and slice assignment, by those who have checked
# the bounds and hold the Memory. Never take a slice of it: on free-threaded Python, threads that
# slice one memoryview corrupt its count of slices, and that releases it.
_EVERY_BYTE = ffi.buffer(ffi.cast("char *", 0), 1 << 62)
ADDRESS_SPACE = memoryview(_EVERY_BYTE)

# Guards the few updates that take two steps. Nothing waits, reclaims or drops a pin under it.
LOCK = RLock()
os.register_at_fork(  # so that a child finds no update half done
    before=LOCK.acquire,
    after_in_parent=LOCK.release,
    after_in_child=LOCK._at_fork_reinit,  # type: ignore[attr-defined]
)

address_of: Callable[[Any], int] = lib.tfp_py_address


def view_at(address: int, size: int) -> memoryview:
    """A view that pins nothing, of bytes whose Memory the caller holds."""
    return memoryview(_EVERY_BYTE)[address : address + size]


def read_bytes(address: int, size: int) -> bytes:
    data: bytes = _EVERY_BYTE[address : address + size]
    return data


def without_gil(name: str) -> Callable[..., Any]:
    """A runtime function that drops the GIL while it runs; those of `lib` keep it."""
    function: Callable[..., Any] = ffi.addressof(lib, name)
    return function


def by_size(name: str) -> Callable[[int, int, int], int]:
    """A function of (a, b, size) that drops the GIL only when `size` makes that worthwhile."""
    quick, slow = getattr(lib, name), without_gil(name)

    def call(first: int, second: int, size: int) -> int:
        result: int = (quick if size < LONG_JOB else slow)(first, second, size)
        return result

    return call


move_bytes = by_size("tfp_py_move")
fill_bytes = by_size("tfp_py_fill")
compare_bytes = by_size("tfp_py_compare")
find_byte = by_size("tfp_py_find")
