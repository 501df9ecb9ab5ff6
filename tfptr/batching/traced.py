"""Batches as `trace()` sees them."""

from __future__ import annotations

from typing import Any

from tfptr import core
from tfptr.pointers import Pointer


class _Batch(Pointer):
    __slots__ = ()
    __qualname__ = "queue batch"


def traced_buffer(buffer: Any) -> Any:
    """The same bytes, which running traces list for as long as the result lives."""
    pointer = _Batch(buffer)
    core.tell_tracers(pointer)
    return core.new_view(core.Memory(parent=pointer), pointer.address(), memoryview(buffer).nbytes)
