"""Asking the runtime for memory: reclaim once, then refuse with the figures."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any

from tfptr.errors import OutOfMemoryError
from tfptr.pointers import background
from tfptr.pointers.arguments import wrong_type
from tfptr.pointers.runtime import LONG_JOB, ffi, lib, without_gil
from tfptr.pointers.settings import stats, trim

if TYPE_CHECKING:
    from collections.abc import Callable

MAX_SIZE = 1 << 56
NO_RECLAIM: int = lib.TFP_NO_RECLAIM

_new_without_gil = without_gil("tfp_py_new")


def obtain(size: int, attempt: Callable[[], int]) -> int:
    """The result of `attempt`, which allocates `size` bytes or returns a negated status."""
    if size > MAX_SIZE:
        raise refusal(lib.TFP_NO_MEMORY, size)
    result = attempt()
    if result < 0 and reclaim(-result, size):
        result = attempt()
    if result < 0:
        raise refusal(-result, size)
    return result


def reclaim(status: int, size: int) -> bool:
    """Frees what can be freed after a refusal; false if nothing could help. Hold no lock."""
    if status == lib.TFP_LIMIT and size > lib.tfp_max_bytes() > 0:
        return False
    gc.collect()
    background.run_backlog()
    if status != lib.TFP_LIMIT:  # free memory does not count against max_bytes
        trim()
    return True


def refusal(status: int, size: int) -> OutOfMemoryError:
    figures = stats()
    held = f"{figures.live_bytes + figures.pinned_bytes} bytes are held"
    if figures.pinned_bytes:
        held += f" ({figures.pinned_bytes} of them closed, but pinned by views or stored pointers)"
    if status == lib.TFP_LIMIT:
        cause = f"{held} and max_bytes allows {lib.tfp_max_bytes()}"
    elif status == lib.TFP_PHYSICAL_LIMIT:
        cause = (
            f"the process uses {lib.tfp_physical_bytes()} bytes, {held}, "
            f"and max_physical_bytes allows {lib.tfp_max_physical_bytes()}"
        )
    elif size > MAX_SIZE:
        cause = f"one allocation has at most 2**56; {held}"
    else:
        cause = f"the system refused; {held}"
    return OutOfMemoryError(f"cannot allocate {size} bytes: {cause}")


def native_allocator(allocator: Any) -> tuple[Any, object]:
    """The `tfp_allocator *` for an `allocator=` argument, and what to hold while using it."""
    if allocator is None:
        return ffi.NULL, None
    if isinstance(allocator, type) or not hasattr(allocator, "_native_allocator"):
        raise wrong_type("allocator", "an Allocator or a WrappedAllocator", allocator)
    native: tuple[Any, object] = allocator._native_allocator()
    return native


def new_block(size: int, zeroed: bool, allocator: object = None, flags: int = 0) -> int:
    """A handle on `size` new bytes, 64-byte aligned."""
    native, _held = native_allocator(allocator)
    flags |= NO_RECLAIM | (lib.TFP_ZEROED if zeroed else 0)
    new = _new_without_gil if zeroed and size >= LONG_JOB else lib.tfp_py_new
    return obtain(size, lambda: new(size, flags, native))
