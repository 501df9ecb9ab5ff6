"""`Memory`: the object whose life is a pin, and what happens when it goes."""

from __future__ import annotations

from sys import modules as imported_modules
from time import perf_counter_ns
from typing import Any

import cython

from tfptr.core.c_api import (
    DONE,
    FREE_THREADED,
    Borrowed,
    Done,
    Dynamic,
    Flag,
    Py_REFCNT,
    add_to_release_depth,
    atomic_add,
    call_one,
    disown_reference_count,
    i64,
    nearest_i64,
    thread_serial,
    track,
    u64,
)
from tfptr.core.cycles import found_in_garbage, watch_collections
from tfptr.core.holders import forget_if_unused, leave_links, objects_left_to_c
from tfptr.core.inbox import send_to_background
from tfptr.core.interrupts import run_each
from tfptr.core.table import Links
from tfptr.runtime import MAX_SIZE, lib, reclaim, refusal

# Declared names are C variables: quick to reach, and still there while Python shuts down.
c_drop = cython.declare(Dynamic, lib.tfp_py_drop)
c_abandon = cython.declare(Dynamic, lib.tfp_py_abandon)

LARGEST = cython.declare(i64, MAX_SIZE)

# Releases can set off others to any depth. Past this one they wait for the outer one to return.
MAX_RELEASE_DEPTH = cython.declare(i64, 32)
postponed = cython.declare(dict[Any, Any], {})  # by greenlet, or else by thread

# What C may still use of memory that was disowned.
abandoned = cython.declare(list[Any], [])

deallocators_made = cython.declare(i64, 0)
deallocators_alive = cython.declare(i64, 0)
# A forked child leaves those that it inherited to its parent.
inherited_serial = cython.declare(i64, 0)
inherited_alive = cython.declare(i64, 0)

# The head of a list of them all, for garbage.py.
newest_cleanup = cython.declare(Borrowed, cython.NULL)
has_cleanups = cython.declare(cython.bint, False)


@cython.final
@cython.no_gc_clear
@cython.freelist(64)
@cython.cclass
class Memory:
    """Keeps some bytes valid for as long as anything refers to it.

    Views, stored pointers and calls in progress hold one; closing a pointer only drops the hold of
    its Share. When the last holder goes, the finalizers run and then the block is freed.
    """

    block = cython.declare(Dynamic, visibility="readonly")  # a key of csrc/binding/blocks.h
    parent = cython.declare(Dynamic, visibility="readonly")  # whatever else must outlive the bytes
    payload = cython.declare(Dynamic, visibility="readonly")  # the Python side of an opaque object
    links: Links | None
    cleanup: Cleanup | None
    guard: Guard | None
    serial: i64  # the order in which memories got their first deallocator; 0 if there is none
    is_borrowed: Flag  # the bytes are those of `parent` or of C, and outlive this
    is_beyond: Flag  # they are C's, and a field of `parent` pointed to them
    is_vouched: Flag  # C gave their address as a pointer, so the first is mapped
    is_loan: Flag  # they are C's, and the handle whose Memory is `parent` has lent them
    is_observed: cython.char  # see `own_block`; 2 once its finalizer has been added
    is_claimed: Flag  # a deallocator has been found for the bytes, or C has them
    is_disowned = cython.declare(Flag, visibility="readonly")
    is_closed = cython.declare(Flag, visibility="readonly")  # by a call, not by a drop

    def __init__(self, block: Any = None, parent: Any = None, payload: Any = None) -> None:
        self.block, self.parent, self.payload = block, parent, payload

    @property
    def fate(self) -> int:
        """0 if tfptr frees the bytes; 1 if it leaves them to C; 2 if that is by `disown()`."""
        return self.is_disowned and 1 + self.is_claimed

    def __cinit__(self) -> None:
        disown_reference_count(self)

    def __dealloc__(self) -> None:
        if self.cleanup is not None or self.is_disowned:
            finish(successor_of(self))
        elif self.links is None and self.parent is None and self.payload is None:
            free_block(self)
        elif not is_only_borrower(self):
            finish(self)


@cython.final
@cython.no_gc_clear
@cython.cclass
class Cleanup:
    """A Memory's finalizers. It is an object of its own so that the collector's call of `__del__`
    tells us that the Memory is in garbage, before anything that they need has been torn down."""

    memory: Borrowed
    owner: Borrowed  # the Share, while it is open
    finalizers: list[Any]  # each is given the Memory; the last runs first
    listeners: list[Any] | None  # see log_release
    in_background: cython.bint
    older: Borrowed
    newer: Borrowed

    def __cinit__(self) -> None:
        global newest_cleanup, has_cleanups
        if not FREE_THREADED:  # where references could move while they were being counted
            self.older, newest_cleanup = newest_cleanup, cython.cast(Borrowed, self)
            if self.older != cython.NULL:
                cython.cast(Cleanup, self.older).newer = newest_cleanup
            if not has_cleanups:
                has_cleanups = True
                watch_collections()

    def __dealloc__(self) -> None:
        global newest_cleanup
        if self.older != cython.NULL:
            cython.cast(Cleanup, self.older).newer = self.newer
        if self.newer != cython.NULL:
            cython.cast(Cleanup, self.newer).older = self.older
        elif not FREE_THREADED:
            newest_cleanup = self.older

    def __del__(self) -> None:
        if self.memory != cython.NULL:
            found_in_garbage(self)


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
@cython.cclass
class Guard:
    """What it takes to end a handle, or the pointers that it has lent, on demand. A Guard holds no
    Memory, so a parent's can list its children's and keep none of them alive."""

    pins: i64  # views and stored pointers
    calls: i64  # in progress, that use borrowed memory
    enders: i64  # threads that are ending it, or have done so
    owner: Borrowed  # the Share to end, while it is open
    weak_owner: Any  # the same, with no GIL
    kept: list[Any] | None  # a Guard for each pin that the handle's `keep` holds
    loans: Guard | None
    children: dict[Any, Any] | None  # the keys are Guards, oldest first
    siblings: dict[Any, Any] | None  # the parent's `children`
    address: i64  # of the object, if a handle owns one
    destructor: Any
    is_closed: cython.bint
    closer: u64  # the thread that waits in `close()`, for one of these two
    result: Any
    failure: Any


@cython.cfunc
@cython.inline
def is_only_borrower(memory: Memory) -> cython.bint:
    """Whether its going frees nothing, since others hold all that it holds."""
    links: Links | None = memory.links
    if not memory.is_borrowed or memory.serial or memory.payload is not None:
        return False
    if links is not None and (links.holder_id is not None or Py_REFCNT(links) <= 2):
        return False
    parent = memory.parent
    return parent is None or Py_REFCNT(parent) > 2


@cython.cfunc
@cython.inline
def count_pin(memory: Memory | None, step: i64) -> cython.bint:
    """Whether there was a Guard to count it in."""
    if memory is None or memory.guard is None:
        return False
    atomic_add(cython.address(memory.guard.pins), step)
    return True


@cython.cfunc
@cython.inline
def new_memory(block: Any, parent: Any) -> Memory:
    memory: Memory = Memory.__new__(Memory)
    memory.block = block
    memory.parent = parent
    return memory


@cython.cfunc
def cleanup_of(memory: Memory) -> Cleanup:
    made: Cleanup = Cleanup.__new__(Cleanup)
    made.finalizers = []
    with cython.critical_section(memory):
        if memory.cleanup is None:
            made.memory = cython.cast(Borrowed, memory)
            memory.cleanup = made
            track(memory)
        return memory.cleanup


@cython.cfunc
@cython.inline
def note_deallocator(memory: Memory) -> Done:
    if not memory.serial:
        memory.serial = atomic_add(cython.address(deallocators_made), 1)
        atomic_add(cython.address(deallocators_alive), 1)


@cython.cfunc
def inherit_deallocators() -> Done:
    global inherited_serial, inherited_alive
    inherited_serial, inherited_alive = deallocators_made, deallocators_alive


@cython.ccall
def on_release(memory: Memory, finalizer: Any) -> cython.void:
    """Has `finalizer(memory)` called after the last holder has gone, or at exit; but not if the
    memory has been disowned."""
    cleanup = cleanup_of(memory)
    cleanup.finalizers.append(finalizer)
    note_deallocator(memory)


def log_release(memory: Memory, log: list[Any], token: Any) -> None:
    """Has (nanoseconds, token, its `fate`) added to `log` when the memory goes."""
    cleanup = cleanup_of(memory)
    empty: list[Any] = []
    with cython.critical_section(memory):
        cleanup.listeners = cleanup.listeners or empty
    cleanup.listeners.append((log, token))


@cython.cfunc
def successor_of(memory: Memory) -> Memory:
    """A new object with all that `memory` held. Unlike one that is ending, it can be given to
    finalizers and to other threads."""
    successor = new_memory(memory.block, memory.parent)
    successor.payload, successor.links = memory.payload, memory.links
    successor.serial, successor.cleanup = memory.serial, memory.cleanup
    successor.guard = memory.guard
    successor.is_disowned, successor.is_closed = memory.is_disowned, memory.is_closed
    successor.is_claimed, successor.is_observed = memory.is_claimed, memory.is_observed
    if memory.cleanup is not None:
        memory.cleanup.memory = memory.cleanup.owner = cython.NULL
    if memory.is_disowned:
        objects_left_to_c.pop(id(memory), None)
    memory.block = memory.parent = memory.payload = memory.links = memory.cleanup = None
    memory.serial, memory.is_disowned = 0, False
    return successor


@cython.cfunc
def finish(memory: Memory) -> Done:
    if memory.cleanup is not None and memory.cleanup.in_background:
        memory.cleanup.in_background = False
        if send_to_background(memory):
            return DONE
    try:
        if add_to_release_depth(1) > MAX_RELEASE_DEPTH:
            release_in_turn(successor_of(memory))
        else:
            release(memory)
    finally:
        add_to_release_depth(-1)


@cython.cfunc
def release_in_turn(memory: Memory) -> Done:
    """The depth is the thread's, and may be that of greenlets which are parked in deallocators. So
    a release waits only for one that is on its own stack."""
    current = getattr(imported_modules.get("greenlet"), "getcurrent", None)
    stack = thread_serial() if current is None else id(current())
    if stack in postponed:
        postponed[stack].append(memory)
        return DONE
    waiting = postponed[stack] = []
    try:
        release(memory)
        while waiting:
            release(waiting.pop())
    finally:
        del postponed[stack]


@cython.cfunc
def run_finalizers(memory: Memory) -> Done:
    while memory.cleanup is not None:
        cleanup, memory.cleanup = memory.cleanup, None
        cleanup.memory = cython.NULL
        if not memory.is_disowned:
            run_each(cleanup.finalizers, (memory,))
        for log, token in cleanup.listeners or ():
            log.append((perf_counter_ns(), token, memory.fate))


@cython.cfunc
def needed_objects(memory: Memory) -> Any:
    """What must stay if the bytes are left to C, or None. A handle's parent can still be closed."""
    parent = memory.parent if memory.guard is None or memory.guard.siblings is None else None
    if parent is None and (memory.payload is None or memory.is_observed):
        return None
    return parent, memory.payload


@cython.cfunc
def release(memory: Memory) -> Done:
    holders: i64 = Py_REFCNT(memory)
    if memory.cleanup is not None:
        run_finalizers(memory)
    if Py_REFCNT(memory) > holders:
        return DONE  # a deallocator has kept a view; this goes on when that has gone
    if memory.is_disowned and (needed := needed_objects(memory)) is not None:
        objects_left_to_c.pop(id(memory), None)
        abandoned.append(needed)
    if memory.guard is not None and memory.guard.siblings is not None:
        memory.guard.siblings.pop(memory.guard, None)
    if memory.links is not None:
        leave_links(memory, memory.links)
    free_block(memory)
    # Only now, since a deallocator may follow the pointers that are stored in the bytes.
    links: Links | None = memory.links
    memory.links = memory.parent = memory.payload = None
    if links is not None and links.holder_id is not None:
        forget_if_unused(links.holder_id)


@cython.cfunc
@cython.inline
def free_block(memory: Memory) -> Done:
    if memory.serial:
        atomic_add(cython.address(deallocators_alive), -1)
        if memory.serial <= inherited_serial:
            atomic_add(cython.address(inherited_alive), -1)
        memory.serial = 0
    if memory.block is not None:
        call_one(c_abandon if memory.is_disowned else c_drop, memory.block)
    memory.block, memory.is_disowned = None, False


@cython.ccall
def obtain(size: Any, allocate: Any, arguments: tuple[Any, ...]) -> Any:
    """The result of a call that allocates `size` bytes or returns a negated status. After a
    refusal it reclaims once, so the caller must hold no lock."""
    if nearest_i64(size) > LARGEST:
        raise refusal(lib.TFP_NO_MEMORY, size)
    result = allocate(*arguments)
    if nearest_i64(result) < 0 and reclaim(-result, size):
        result = allocate(*arguments)
    if nearest_i64(result) < 0:
        raise refusal(-result, size)
    return result


@cython.no_gc
@cython.cclass
class Resource:
    """Owns an object of C's, by its address: `free(address)` runs when this goes, unless the
    address is 0. Unlike a `__del__`, that cannot be interrupted, and never comes before
    another's."""

    address = cython.declare(Dynamic, visibility="public")
    free: Any
    parent: Any

    def __init__(self, free: Any, parent: Any = None) -> None:
        """`free` must be a C function. `parent` is kept until it has run."""
        self.address, self.free, self.parent = 0, free, parent

    def acquire(self, create: Any, *arguments: Any) -> Any:
        """Returns `create(*arguments)`, and owns that address unless it is a negated status."""
        result = create(*arguments)
        self.address = max(result, 0)
        return result

    def __dealloc__(self) -> None:
        if self.address:
            self.free(self.address)
