"""Giving a pointer new memory. A block has its Memory before any other code can run, so no
interrupt can leak one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

import cython

from tfptr.core.access import NO_LINKS, write, write_from
from tfptr.core.c_api import (
    FREE_THREADED,
    Bytes,
    Class,
    Done,
    Dynamic,
    P,
    PyBytes_AS_STRING,
    call_one,
    context_value,
    i64,
    memcpy,
    nearest_i64,
    times,
    track,
    untrack,
)
from tfptr.core.layout import as_i64
from tfptr.core.memory import LARGEST, Memory, new_memory, note_deallocator, obtain, on_release
from tfptr.core.pointer import Pointer
from tfptr.core.scope import attach_to_scope
from tfptr.core.scope_blocks import open_blocks
from tfptr.core.share import (
    COUNTED,
    FIXED,
    UNPINNED,
    Share,
    memory_of,
    name_owner,
    new_share,
    revoke,
)
from tfptr.core.state import NO_SHARE, bind, layout_of, new_pointer, pointer_to, reach
from tfptr.core.views import elements_in
from tfptr.errors import ArgumentError
from tfptr.runtime import as_count, lib, native_allocator

if TYPE_CHECKING:
    from typing_extensions import Self

c_new = cython.declare(Dynamic, lib.tfp_py_new)
UNINITIALIZED = cython.declare(i64, lib.TFP_PY_UNINITIALIZED)
UNCOUNTED = cython.declare(i64, lib.TFP_PY_UNCOUNTED)

# Weak references to the running traces. One that nothing refers to has no one to report to.
tracers = cython.declare(list[Any], [])


@cython.cclass
class Tracer:
    """The part of `Trace` that starts and stops it, which no interrupt can leave half done."""

    def __enter__(self) -> Self:
        if ref(self) in tracers:
            raise ArgumentError("this trace is already running; make another to nest them")
        tracers.append(ref(self, tracers.remove))
        return self

    def __exit__(self, *exception: object) -> None:
        if ref(self) in tracers:
            tracers.remove(ref(self))
            self._stopped()

    def _record(self, pointer: Pointer) -> None:
        raise NotImplementedError

    def _stopped(self) -> None:
        raise NotImplementedError


def is_tracing() -> bool:
    return bool(tracers)


@cython.ccall
def tell_tracers(pointer: Pointer) -> cython.void:
    for reference in tuple(tracers):
        if (tracer := reference()) is not None:
            tracer._record(pointer)


@cython.cfunc
@cython.inline
def announce(pointer: Pointer, share: Share) -> Done:
    pointer._is_original = True
    if tracers:
        tell_tracers(pointer)
    references = context_value(open_blocks)
    if references is not None:
        attach_to_scope(pointer, share, cython.cast(tuple, references))


@cython.ccall
@cython.inline
def owning_share(memory: Memory, start: i64, size: i64, is_counted: cython.bint) -> Share:
    """The share that keeps a block open. If it is not counted, it lasts until it is dropped or
    revoked: that suits a part of another object, which a field then keeps open."""
    share = new_share(COUNTED if is_counted else FIXED, memory, start, start + size)
    share.is_owner = True
    name_owner(memory, share)
    return share


@cython.cfunc
def new_block(
    count: Any,
    element_size: i64,
    flags: i64,
    allocator: Any,
    alignment: Any,
    is_counted: cython.bint,
) -> Share:
    size: i64 = times(as_i64(count, "the size"), element_size)
    request: i64 = size | flags
    key = call_one(c_new, request) if allocator is None and 0 <= size <= LARGEST else -1
    start: i64 = nearest_i64(key)
    if start < 0:
        key = obtain_block(count, element_size, request, allocator, alignment)
        start = lib.tfp_py_data(key)
    elif is_counted and not FREE_THREADED:
        return owning_share(UNPINNED, start, size, True)
    memory = new_memory(key, None)
    untrack(memory)  # until it holds something, it can be in no cycle
    return owning_share(memory, start, size, is_counted)


@cython.cfunc
def obtain_block(
    count: Any, element_size: Any, request: Any, allocator: Any, alignment: Any
) -> Any:
    size = as_count(count, "the size") * element_size
    if allocator is None:
        return obtain(size, c_new, (request,))
    return obtain(size, lib.tfp_py_new_from, (request, native_allocator(allocator), alignment))


@cython.cfunc
def give_defaults(defaults: bytes, start: i64, end: i64) -> cython.void:
    size: i64 = len(defaults)
    while start < end:  # a range with a variable step would be Python's
        memcpy(cython.cast(Bytes, start), PyBytes_AS_STRING(defaults), size)
        start += size


@cython.cfunc
def allocate_elements(
    pointer: Pointer, count: Any, zeroed: cython.bint, allocator: Any, is_part: cython.bint
) -> Done:
    flags: i64 = UNINITIALIZED * (not zeroed) | UNCOUNTED * is_part
    share = new_block(count, pointer._layout.size, flags, allocator, 64, not is_part)
    if zeroed and pointer._layout.defaults is not None:
        give_defaults(pointer._layout.defaults, share.start, share.end)
    bind(pointer, share, share.start, as_i64(count, "the size"))
    if not is_part:
        announce(pointer, share)


def allocate(pointer: P, count: Any, allocator: Any = None, zeroed: cython.bint = True) -> P:
    """Makes `pointer` the owner of `count` new elements, and returns it."""
    allocate_elements(pointer, count, zeroed, allocator, False)
    return pointer


def allocate_copy(pointer: P, data: Any, allocator: Any = None) -> P:
    """Likewise, for a copy of a contiguous buffer's bytes."""
    size = len(data) if type(data) is bytes else memoryview(data).nbytes
    allocate_elements(pointer, size // layout_of(pointer).size, False, allocator, False)
    write(pointer, 0, data)
    return pointer


@cython.cfunc
def allocate_values(pointer: Pointer, values: Any) -> cython.bint:
    """Likewise, for a copy of what `elements_in` accepts. False for anything else."""
    buffer: cython.Py_buffer = cython.declare(cython.Py_buffer)
    holder = elements_in(values, pointer._layout, cython.address(buffer))
    if holder is not None:
        allocate_elements(pointer, buffer.len // pointer._layout.size, False, None, False)
        write_from(pointer, 0, NO_LINKS, cython.cast(i64, buffer.buf), buffer.len)
    return holder is not None


def duplicate(source: P) -> P:
    """A new owner of a copy of the element at the position, with its stored pointers."""
    origin: i64 = 0
    size: i64 = layout_of(source).size
    memory = reach(source, 0, size, False, cython.address(origin))
    pointer = pointer_to(type(source), NO_SHARE, 0)
    allocate_elements(pointer, 1, False, None, False)
    write_from(pointer, 0, memory, origin, size)
    return pointer


def new_part(cls: Any, data: bytes) -> Any:
    """A copy of `data` to store in another object's field, which then keeps it open. It is in the
    bytes, but in no count and no scope."""
    pointer = new_pointer(cls)
    allocate_elements(pointer, len(data) // pointer._layout.size, False, None, True)
    write_from(pointer, 0, NO_LINKS, cython.cast(i64, PyBytes_AS_STRING(data)), len(data))
    return pointer


@cython.final
@cython.cclass
class RawBlocks:
    """Blocks that stay open, with or without a pointer, until they are closed or this goes."""

    shares: dict[Any, Any]  # by address
    next_sweep: i64

    def __cinit__(self) -> None:
        self.shares = {}

    def allocate(self, cls: Class[P], size: Any, allocator: Any, alignment: Any) -> P:
        """Uninitialised bytes, which are in no scope and not in the live count."""
        if len(self.shares) >= self.next_sweep:  # forgets those that close() has ended
            for address, known in list(self.shares.items()):
                if memory_of(known) is None and self.shares.get(address) is known:
                    self.shares.pop(address, None)
            self.next_sweep = 16 + 2 * len(self.shares)
        share = new_block(size, 1, UNINITIALIZED | UNCOUNTED, allocator, alignment, True)
        pointer = pointer_to(cls, share, share.start, size)
        cython.cast(Pointer, pointer)._is_original = True
        tell_tracers(pointer)
        self.shares[share.start] = share
        return pointer

    def deallocate(self, address: Any, reason: Any) -> bool:
        """False unless one of the blocks is open at that address."""
        share = self.shares.pop(address, None)
        return share is not None and revoke(share, reason)


@cython.ccall
def scratch(cls: Class[P], count: Any = 1) -> P:
    """Zeroed elements for staging a change, which no scope or figure sees."""
    storage = bytearray(count * layout_of(cls).size)
    start: i64 = cython.cast(i64, cython.cast(Bytes, storage))
    return pointer_to(
        cls, new_share(FIXED, new_memory(None, storage), start, start + len(storage)), start, count
    )


@cython.cfunc
def own(pointer: Pointer, memory: Memory, start: i64, size: i64, capacity: i64) -> Any:
    """Makes `pointer` the counted owner of a Memory that has a block, and returns it."""
    share = owning_share(memory, start, size, True)
    bind(pointer, share, start, capacity)
    announce(pointer, share)
    return pointer


def own_block(subject: Any, block: Any, size: Any, capacity: i64, observers: Any) -> Any:
    """Likewise for a block whose key is its address, and that C code may store pointers in and has
    a finalizer for. `subject` is the pointer, or its class.

    `observers` is two functions. The first gets (memory, address, size) before such bytes are
    copied, overwritten or read as a pointer. Once that has happened, the second is a finalizer.
    """
    memory = new_memory(block, None)
    memory.payload, memory.is_observed = observers, 1
    note_deallocator(memory)
    return own(
        subject if isinstance(subject, Pointer) else new_pointer(subject),
        memory,
        block,
        size,
        capacity,
    )


def own_object(pointer: Pointer, payload: Any, address: i64 = 0, finalizer: Any = None) -> Any:
    """Likewise for an object with no bytes to read. One with no address borrows a unique one."""
    memory = Memory(None, None, payload)
    if finalizer is not None:
        on_release(memory, finalizer)
    address = address or id(memory)
    memory.block = obtain(0, lib.tfp_py_adopt, (address, 0, 0))
    return own(pointer, memory, address, 0, 0)


def own_sealed(pointer: P, make_payload: Any) -> P:
    """Likewise for one zeroed element that raw calls can read but not write. `make_payload` is
    given its address."""
    share = new_block(1, layout_of(pointer).size, 0, None, 64, True)
    share.is_readonly = True
    memory = cython.cast(Memory, memory_of(share))
    track(memory)
    memory.payload = make_payload(share.start)
    bind(pointer, share, share.start, 1)
    announce(pointer, share)
    return pointer
