"""TensorFlow's allocators, and the pair of them that measures one step of work."""

from __future__ import annotations

from tfptr.pointers.fields import Field
from tfptr.pointers.opaque import Opaque
from tfptr.pointers.structs import Pair


class Allocator(Opaque):
    """TensorFlow's Allocator."""

    __slots__ = ()


class TrackingAllocator(Allocator):
    """An Allocator that records what passes through it."""

    __slots__ = ()


class WrappedAllocator(
    Pair, ctype="tfp_wrapped_allocator", fields={"first": Allocator, "second": TrackingAllocator}
):
    """`std::pair<Allocator *, TrackingAllocator *>`: a base allocator and the tracker around it."""

    __slots__ = ()

    first: Field[Allocator | None, WrappedAllocator]
    second: Field[TrackingAllocator | None, WrappedAllocator]
