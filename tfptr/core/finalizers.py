"""The deallocators that Python runs, and adding one to a pointer."""

from __future__ import annotations

from typing import Any
from weakref import ref

import cython

from tfptr.core.adoption import open_memory, take_pointer
from tfptr.core.c_api import (
    Dynamic,
    i64,
    times,
)
from tfptr.core.interrupts import has_not_begun
from tfptr.core.memory import Memory, on_release
from tfptr.core.pointer import Pointer
from tfptr.core.share import (
    FIXED,
    Share,
    is_counted,
    name_owner,
    notes_of,
    revoke,
    root_of,
    same_extent,
    whole_of,
)
from tfptr.core.state import share_in
from tfptr.errors import ArgumentError

# The sizes, by address, of malloc'ed blocks whose deallocators are running now.
being_released = cython.declare(dict[Any, Any], {})


@cython.final
@cython.cclass
class Finalizer:
    """Calls `function(*arguments)`, once, for a Memory that is going."""

    function: Any
    arguments: tuple[Any, ...]
    is_due = cython.declare(cython.bint, visibility="readonly")
    owner = cython.declare(Dynamic, visibility="public")  # weakly, the share of add_deallocator
    kept = cython.declare(Dynamic, visibility="public")  # lives until the call
    cast = cython.declare(Dynamic, visibility="public")  # is usable during the call, and then null
    extent: Share | None  # the cast's
    heap_block: Any  # the address and size that the function may give to Pointer.free

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments, self.is_due = function, arguments, True

    def __call__(self, memory: Memory | None) -> None:
        with cython.critical_section(self):
            was_due, self.is_due = self.is_due, False
        if not was_due:
            return
        if self.heap_block is not None:
            being_released[self.heap_block[0]] = self.heap_block[1]
        if self.extent is not None:
            with cython.critical_section(self.extent):
                self.extent.memory = memory
        try:
            self.function(*self.arguments)
        except BaseException as error:
            self.is_due = has_not_begun(self.function, error)
            raise
        finally:
            if self.extent is not None:
                revoke(self.extent)
            if self.heap_block is not None:
                being_released.pop(self.heap_block[0], None)
            if self.cast is not None and not self.is_due:
                self.cast.setNull()


def retire(root: Share, memory: Memory, finalizer: Any) -> None:
    on_release(memory, finalizer)
    revoke(root, "the pointer that adopted it has gone")


@cython.cfunc
def detach_cast(finalizer: Finalizer, share: Share) -> cython.void:
    """A deallocator's own cast of the memory would keep that from ever being freed."""
    cast: Pointer | None = finalizer.cast
    if cast is not None and share_in(cast) is share:
        finalizer.extent = same_extent(FIXED, share, None, None)
        finalizer.extent.is_lent = True
        with cython.critical_section(cast):
            cast._share = finalizer.extent


def add_deallocator(pointer: Pointer, finalizer: Finalizer, deallocator: Any) -> None:
    """Makes the pointer an owner if it is not one. `deallocator` is what it then shows."""
    share = whole_of(share_in(pointer))
    memory = open_memory(pointer, share)
    if is_counted(share):
        detach_cast(finalizer, share)
        on_release(memory, finalizer)
        name_owner(memory, share)
    else:
        size: i64 = min(times(pointer._capacity, pointer._layout.size), share.end - share.start)
        take_pointer(pointer, pointer, share.start, size, finalizer, None)
    share = whole_of(share_in(pointer))
    notes_of(share).deallocator, finalizer.owner = deallocator, ref(share)


def defer(pointer: Pointer, finalizer: Finalizer) -> None:
    """Adds a deallocator to a pointer that owns its memory, or has a piece of an arena."""
    share = whole_of(share_in(pointer))
    memory, root = open_memory(pointer, share), root_of(share)
    if not root.is_owner or memory.is_disowned:
        raise ArgumentError(f"this {type(pointer).__name__} does not own its memory")
    detach_cast(finalizer, share_in(pointer))
    on_release(memory, finalizer)
    name_owner(memory, root)
