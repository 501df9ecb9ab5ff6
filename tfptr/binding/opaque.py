"""`Opaque`: a pointer to an object whose bytes are nobody's business."""

from __future__ import annotations

from typing import TypeVar

from tfptr import core
from tfptr.pointers import Pointer

P = TypeVar("P", bound=Pointer)


class Opaque(Pointer):
    """Its extent is empty, and its behaviour lives in its Memory's payload. So the real object is
    recognised through casts and stored pointers, and a cast of other bytes cannot pass for it."""

    __slots__ = ()


def unowned_object(cls: type[P], payload: object, address: int) -> P:
    """An object that something else owns. It is in no count and no scope, and cannot be closed."""
    return core.pointer_to(
        cls, core.fixed_share(core.Memory(payload=payload), address, address), address
    )
