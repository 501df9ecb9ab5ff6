"""JavaCPP's deallocator interfaces and classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.pointers.arguments import as_count
from tfptr.pointers.core import as_pointer
from tfptr.pointers.foreign import call_deallocator, keep_library
from tfptr.pointers.lease import BORROWED, NULL_LEASE, Lease
from tfptr.pointers.memory import Memory

if TYPE_CHECKING:
    from weakref import ref

    from tfptr.pointers.pointer import Pointer


@runtime_checkable
class Deallocator(Protocol):
    """Anything that `Pointer.deallocator(d)` can be given."""

    __slots__ = ()

    def deallocate(self) -> None:
        """Frees the memory. tfptr calls it once."""


@runtime_checkable
class ReferenceCounter(Protocol):
    """A pointer's count, as `Pointer.deallocator()` exposes it."""

    __slots__ = ()

    def retain(self) -> None:
        """Adds one to the count."""

    def release(self) -> bool:
        """Takes one from the count, and returns whether that freed the memory."""

    def count(self) -> int:
        """The count, or -1 once the memory is freed."""


class _CountingDeallocator:
    """Works on the pointer that it belongs to, without keeping that alive."""

    _owner: ref[Pointer] | None = None

    def _pointer(self) -> Pointer | None:
        return None if self._owner is None else self._owner()

    def _free(self) -> None:
        """Does the work, once the last pin has gone."""

    def deallocate(self) -> None:
        """Closes the pointer whatever its count; if there is none, frees the memory now."""
        pointer = self._pointer()
        if pointer is not None:
            pointer.deallocate()
        elif self._owner is None:
            self._free()

    def retain(self) -> None:
        """Adds one to the pointer's count."""
        if (pointer := self._pointer()) is not None:
            pointer.retainReference()

    def release(self) -> bool:
        """Takes one from the pointer's count, and returns whether that closed it."""
        pointer = self._pointer()
        return pointer is not None and pointer.releaseReference()

    def count(self) -> int:
        """The pointer's count, or -1."""
        pointer = self._pointer()
        return -1 if pointer is None else pointer.referenceCount()


class NativeDeallocator(_CountingDeallocator):
    """Calls the C function `void f(void *)` at `deallocatorAddress` with `ownerAddress`, once."""

    def __init__(self, pointer: Pointer, ownerAddress: int, deallocatorAddress: int) -> None:
        as_pointer(pointer, "the pointer")
        owner = as_count(ownerAddress, "ownerAddress")
        function = as_count(deallocatorAddress, "deallocatorAddress")
        if max(owner, function) >> 64 or function < 4096:
            raise ArgumentError(f"no function is at {function:#x}, or no memory at {owner:#x}")
        keep_library(function)
        self._call = [(owner, function)]

    @classmethod
    def _describing(cls, owner: ref[Pointer], address: int, function: int) -> NativeDeallocator:
        deallocator = object.__new__(cls)
        deallocator._owner, deallocator._call = owner, [(address, function)]
        return deallocator

    def _addresses(self) -> tuple[int, int]:
        ended = self._owner is not None and self.count() < 0
        return (0, 0) if ended else next(iter(self._call), (0, 0))

    def ownerAddress(self) -> int:
        """The address that will be freed; 0 afterwards."""
        return self._addresses()[0]

    def deallocatorAddress(self) -> int:
        """The address of the C function that will free it; 0 afterwards."""
        return self._addresses()[1]

    def _free(self) -> None:
        if self._call:
            owner, function = self._call.pop()
            call_deallocator(None, function, owner)

    def __repr__(self) -> str:
        owner, function = self._addresses()
        return f"NativeDeallocator[ownerAddress={owner:#x},deallocatorAddress={function:#x}]"


class CustomDeallocator(_CountingDeallocator):
    """Calls the static method `deallocate(p)` of the pointer's class, once, with a cast of it.

    That name hides `Pointer.deallocate`, so the class may call it `deallocate_memory` instead.
    """

    def __init__(self, pointer: Pointer) -> None:
        kind = type(as_pointer(pointer, "the pointer"))
        members = [vars(base) for base in kind.__mro__]
        found = [each.get(name) for each in members for name in ("deallocate_memory", "deallocate")]
        methods = [each for each in found if isinstance(each, (staticmethod, classmethod))]
        if not methods:
            raise ArgumentTypeError(f"{kind.__name__} has no static method deallocate(pointer)")
        self._method = methods[0].__get__(None, kind)
        self._target: Any = kind._over(NULL_LEASE, 0)
        self._target._cast(pointer)

    def _free(self) -> None:
        target, self._target = self._target, None
        if target is not None:
            try:
                self._method(target)
            finally:
                target.setNull()


def detach_cast(cast: Any, lease: Lease, memory: Memory) -> Lease | None:
    """Moves a deallocator's own cast of `lease` to one that does not keep the memory from being
    freed, and that lasts through the deallocation. The caller closes it afterwards."""
    if getattr(cast, "_lease", None) is not lease:
        return None
    stand_in = Memory()
    stand_in.links = memory.links
    cast._lease = Lease(BORROWED, stand_in, lease.start, lease.end, lease.readonly, lease.sized)
    cast._revoke()
    detached: Lease = cast._lease
    return detached
