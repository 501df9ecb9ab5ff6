"""`Arena`: bump allocation, released all at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.allocation import give_defaults, owning_share, tell_tracers, tracers
from tfptr.core.c_api import (
    Class,
    Dynamic,
    P,
    call_one,
    i64,
    load_bits,
    nearest_i64,
    store_bits,
    times,
)
from tfptr.core.finalizers import Finalizer
from tfptr.core.layout import as_i64
from tfptr.core.memory import LARGEST, Memory, Resource, new_memory, obtain, on_release
from tfptr.core.pointer import Pointer
from tfptr.core.share import CLOSABLE, Share, memory_in, name_owner, new_share, revoke
from tfptr.core.state import is_pointer_class, new_pointer
from tfptr.errors import ArgumentTypeError, NullPointerError
from tfptr.runtime import as_count, ffi, lib, native_allocator, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self


c_arena_allocate = cython.declare(Dynamic, lib.tfp_py_arena_allocate)


@cython.cclass
class Arena:
    """Arena(*, allocator=None)\n--\n
    Hands out zeroed, 64-byte aligned pointers quickly, and ends them all at once.

    The accounting sees the arena's chunks, not its pointers, and scopes do not take them. A view
    that outlives a reset pins that cycle's memory. `allocator` supplies the chunks.
    """

    __weakref__: object
    _cycle: Share | None  # the parent of every pointer's share until the next reset
    _allocator: Any
    _is_closed: cython.bint

    def __init__(self, *, allocator: Any = None) -> None:
        self._allocator = native_allocator(allocator)

    def allocate(self, kind: Class[P], count: SupportsIndex = 1) -> P:
        """`count` elements of a typed pointer or Struct class, valid until `reset` or `close`."""
        pointer: Pointer | None = new_pointer(kind) if is_pointer_class(kind) else None
        if pointer is None or not pointer._layout.allocates:
            raise ArgumentTypeError(
                f"an arena allocates typed pointers and plain Structs, not {kind!r}"
            )
        elements: i64 = as_i64(count, "the count")
        size: i64 = times(elements, pointer._layout.size)
        address: i64 = 0
        while not address:  # which means that another thread has reset the arena
            cycle = current_cycle(self)
            memory = memory_in(cycle)
            address = bump(memory, size) if 0 <= size <= LARGEST else -1
            if address < 0:
                address = obtain(
                    as_count(count, "the count") * pointer._layout.size, bump, (memory, size)
                )
        if pointer._layout.defaults is not None:
            give_defaults(pointer._layout.defaults, address, address + size)
        pointer._share = new_share(CLOSABLE, None, address, address + size)
        pointer._share.parent = cycle
        pointer._address, pointer._limit, pointer._capacity = address, elements, elements
        if tracers:
            tell_tracers(pointer)
        return pointer  # type: ignore[return-value]

    def defer(self, cleanup: Callable[[], object], /) -> None:
        """Has `cleanup()` called once, newest first, when this cycle's memory is released."""
        if not callable(cleanup):
            raise wrong_type("the cleanup", "a callable", cleanup)
        memory = None
        while memory is None:
            cycle = current_cycle(self)
            memory = memory_in(cycle)
        on_release(memory, Finalizer(cleanup))
        name_owner(memory, cycle)

    def reset(self) -> None:
        """Makes every pointer allocated so far null, and releases their memory."""
        end_cycle(self, "its arena has been reset")

    def close(self) -> None:
        """As `reset`, and refuses further allocations. It never fails."""
        self._is_closed = True
        end_cycle(self, "its arena has been closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Arena, {'closed' if self._is_closed else 'open'}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("cannot pickle or copy an Arena")


@cython.cfunc
@cython.inline
def current_cycle(arena: Arena) -> Share:
    with cython.critical_section(arena):
        cycle = arena._cycle
    return cycle if cycle is not None and cycle.memory is not None else begin_cycle(arena)


@cython.ccall
@cython.inline
def bump(memory: Memory | None, size: i64) -> i64:
    if memory is None:
        return 0
    native = cython.cast(Resource, memory.parent).address
    word: i64 = nearest_i64(native)
    with cython.critical_section(memory):
        store_bits(word, 8, size)
        call_one(c_arena_allocate, native)
        return cython.cast(i64, load_bits(word, 8))


@cython.cfunc
def begin_cycle(arena: Arena) -> Share:
    with cython.critical_section(arena):
        allocator = arena._allocator
    native = Resource(lib.tfp_py_arena_free)
    native.address = obtain(0, lib.tfp_py_arena_new, (allocator or ffi.NULL,))
    fresh = owning_share(new_memory(None, native), 0, 0, False)
    with cython.critical_section(arena):
        cycle = arena._cycle
        if (cycle is None or cycle.memory is None) and not arena._is_closed:
            arena._cycle = fresh
        current = arena._cycle
    if arena._is_closed or current is None:
        raise NullPointerError("this Arena has been closed")
    return current


@cython.cfunc
def end_cycle(arena: Arena, reason: Any) -> cython.void:
    with cython.critical_section(arena):
        cycle, _allocator, arena._cycle = arena._cycle, arena._allocator, None
        if arena._is_closed:
            arena._allocator = None
    memory: Memory | None = None if cycle is None else memory_in(cycle)
    if cycle is not None and memory is not None:
        seal, native = lib.tfp_py_arena_seal, memory.parent.address
        with cython.critical_section(memory):
            seal(native)
        revoke(cycle, reason)
