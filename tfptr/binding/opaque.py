"""`Opaque`: a pointer to an object whose bytes are nobody's business."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from tfptr import core
from tfptr.errors import ArgumentTypeError
from tfptr.pointers import Pointer

if TYPE_CHECKING:
    from tfptr.core import Memory

T = TypeVar("T")
P = TypeVar("P", bound=Pointer)


class Opaque(Pointer):
    """Its extent is empty, and its behaviour lives in its Memory's payload. So the real object is
    recognised through casts and stored pointers, and a cast of other bytes cannot pass for it."""

    __slots__ = ()


def real_memory(pointer: Pointer, kind: type) -> Memory:
    """The Memory of an object whose payload is of this kind. It keeps the object valid."""
    memory = core.pin_of(pointer)
    is_at_start = core.position_address(pointer) == core.share_of(pointer).start
    if not isinstance(memory.payload, kind) or not is_at_start:
        name = type(pointer).__name__
        raise ArgumentTypeError(f"this is only a cast of other bytes, not a real {name}")
    return memory


def payload_of(pointer: Pointer, kind: type[T]) -> T:
    payload: T = real_memory(pointer, kind).payload
    return payload


def unowned_object(cls: type[P], payload: object, address: int) -> P:
    """An object that something else owns. It is in no count and no scope, and cannot be closed."""
    return core.pointer_to(
        cls, core.fixed_share(core.Memory(payload=payload), address, address), address
    )
