"""JavaCPP's deallocator interfaces and classes."""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable
from weakref import ref

from tfptr import core
from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.runtime import as_count, lib, wrong_type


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
    """Works on the memory that it belongs to, without keeping that alive."""

    _finalizer: core.Finalizer

    def _owner(self) -> Any:
        """A cast of the pointer, or a null one."""
        share = self._finalizer.owner and self._finalizer.owner()
        return core.blank(_Bare) if share is None else core.pointer_to(_Bare, share, share.start)

    def deallocate(self) -> None:
        """Closes the pointer whatever its count; if there is none, frees the memory now."""
        if self._finalizer.owner is None:
            self._finalizer(None)
        else:
            core.deallocate(self._owner(), True)

    def retain(self) -> None:
        """Adds one to the pointer's count."""
        self._owner().retainReference()

    def release(self) -> bool:
        """Takes one from the pointer's count, and returns whether that closed it."""
        return bool(self._owner().releaseReference())

    def count(self) -> int:
        """The pointer's count, or -1."""
        return int(self._owner().referenceCount())


class _Bare(core.Pointer):
    __slots__ = ()


core.declare_class(_Bare, core.Layout())


class NativeDeallocator(_CountingDeallocator):
    """Calls the C function `void f(void *)` at `deallocatorAddress` with `ownerAddress`, once."""

    def __init__(self, pointer: core.Pointer, ownerAddress: int, deallocatorAddress: int) -> None:
        core.as_pointer(pointer, "the pointer")
        owner = as_count(ownerAddress, "ownerAddress")
        function = as_count(deallocatorAddress, "deallocatorAddress")
        if max(owner, function) >> 64 or function < 4096:
            raise ArgumentError(f"no function is at {function:#x}, or no memory at {owner:#x}")
        core.keep_library(function)
        self._call = owner, function
        self._finalizer = core.Finalizer(lib.tfp_py_call_deallocator, function, owner, 0)

    def _addresses(self) -> tuple[int, int]:
        is_due = self._finalizer.is_due if self._finalizer.owner is None else self.count() >= 0
        return self._call if is_due else (0, 0)

    def ownerAddress(self) -> int:
        """The address that will be freed; 0 afterwards."""
        return self._addresses()[0]

    def deallocatorAddress(self) -> int:
        """The address of the C function that will free it; 0 afterwards."""
        return self._addresses()[1]

    def __repr__(self) -> str:
        owner, function = self._addresses()
        return f"NativeDeallocator[ownerAddress={owner:#x},deallocatorAddress={function:#x}]"


class CustomDeallocator(_CountingDeallocator):
    """Calls the static method `deallocate(p)` of the pointer's class, once, with a cast of it.

    That name hides `Pointer.deallocate`, so the class may call it `deallocate_memory` instead.
    """

    def __init__(self, pointer: core.Pointer) -> None:
        kind = type(core.as_pointer(pointer, "the pointer"))
        members = [vars(base) for base in kind.__mro__]
        found = [each.get(name) for each in members for name in ("deallocate_memory", "deallocate")]
        methods = [each for each in found if isinstance(each, (staticmethod, classmethod))]
        if not methods:
            raise ArgumentTypeError(f"{kind.__name__} has no static method deallocate(pointer)")
        cast = core.blank(kind)
        core.cast_from(cast, pointer)
        self._finalizer = core.Finalizer(methods[0].__get__(None, kind), cast)
        self._finalizer.cast = cast


def deallocator_of(pointer: core.Pointer) -> Any:
    share = core.whole_of(core.share_of(pointer))
    memory, notes = core.memory_of(share), core.notes_of(share)
    if memory is None or pointer.referenceCount() < 0:
        return None
    if isinstance(notes.deallocator, Deallocator):
        return notes.deallocator
    described = NativeDeallocator.__new__(NativeDeallocator)
    function = notes.deallocator or lib.tfp_py_deallocator(memory.block)
    described._finalizer, described._call = core.Finalizer(None), (share.start, function)
    described._finalizer.owner = ref(share)
    return described


def add_deallocator(pointer: core.Pointer, deallocator: object) -> None:
    if not isinstance(deallocator, Deallocator) or isinstance(deallocator, type):
        raise wrong_type("the deallocator", "an object with deallocate()", deallocator)
    if not isinstance(deallocator, _CountingDeallocator):
        finalizer = core.Finalizer(deallocator.deallocate)
        finalizer.cast = deallocator if isinstance(deallocator, core.Pointer) else None
        core.add_deallocator(pointer, finalizer, deallocator)
    elif deallocator._finalizer.owner is None:
        core.add_deallocator(pointer, deallocator._finalizer, deallocator)
    elif deallocator._finalizer.owner() is not core.whole_of(core.share_of(pointer)):
        raise ArgumentError("this deallocator already belongs to another pointer")
