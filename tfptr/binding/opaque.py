"""`Opaque`: a pointer to an object whose bytes are nobody's business."""

from __future__ import annotations

from typing import Any, TypeVar

from tfptr import core
from tfptr.pointers import Pointer

P = TypeVar("P", bound=Pointer)


class Opaque(Pointer):
    """Its extent is empty, and its behaviour lives in its Memory's payload. So the real object is
    recognised through casts and stored pointers, and a cast of other bytes cannot pass for it."""

    __slots__ = ()


class UserData(Opaque):
    """A Python object as a `void *`. C can only hand it back, and a callback, a result or a field
    then gives the object itself. It stands for the object as long as it lives, is stored in a
    field, or is kept by a handle."""

    __slots__ = ()

    def __init__(self, value: Any, /) -> None:
        token = core.Token(value)
        core.cast_from(self, unowned_object(Opaque, token, token.address))


def unowned_object(cls: type[P], payload: object, address: int) -> P:
    """An object that something else owns. It is in no count and no scope, and cannot be closed."""
    return core.pointer_to(
        cls, core.fixed_share(core.Memory(payload=payload), address, address), address
    )
