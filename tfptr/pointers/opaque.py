"""`Opaque`: a pointer to an object whose bytes are nobody's business."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from tfptr.errors import ArgumentTypeError
from tfptr.pointers.lease import OWNED, Lease
from tfptr.pointers.memory import Memory
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.watchers import announce, listening

if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Self

T = TypeVar("T")


class Opaque(Pointer):
    """Its extent is empty, and its behaviour lives in its Memory's payload. So the real object is
    recognised through casts and stored pointers, and a cast of other bytes cannot pass for it."""

    __slots__ = ()

    def _create(
        self, payload: object, address: int = 0, release: Callable[[], object] | None = None
    ) -> Self:
        """Makes this the counted owner of an object. `release` runs when its last pin goes, even if
        this call fails. An object with no address of its own borrows a unique one."""
        memory = Memory()
        memory.payload = payload
        memory.finalizers = (release,) if release else ()
        address = address or id(memory)
        lease = Lease(OWNED, memory, address, address)
        self._bind(lease, address)
        self._count(lease, memory, 0)
        if listening:
            announce(self)
        return self

    def _payload(self, kind: type[T]) -> tuple[T, Memory]:
        """The object behind the pointer, and the Memory to hold while using it."""
        return payload_of(self, kind)


def payload_of(pointer: Any, kind: type[T]) -> tuple[T, Memory]:
    lease, memory = pointer._held()
    payload = memory.payload
    if not isinstance(payload, kind) or pointer._address != lease.start or pointer._position:
        name = type(pointer).__name__
        raise ArgumentTypeError(f"this is only a cast of other bytes, not a real {name}")
    return payload, memory
