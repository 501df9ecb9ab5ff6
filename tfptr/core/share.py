"""`Share`: what a pointer has in common with its casts, and all that closing it changes."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import (
    FREE_THREADED,
    Borrowed,
    Done,
    Dynamic,
    Flag,
    Py_REFCNT,
    atomic_add,
    call_one,
    disown_reference_count,
    i64,
    pause_collector,
    resume_collector,
    untrack,
)
from tfptr.core.holders import parts_of, set_disowned
from tfptr.core.interrupts import run_each
from tfptr.core.memory import Guard, Memory, c_drop, count_pin, new_memory, on_release
from tfptr.errors import RangeError
from tfptr.runtime import lib

c_close = cython.declare(Dynamic, lib.tfp_py_close)

members_ended = cython.declare(i64, 0)  # tells scopes when to look for members that have left

MAX_COUNT = cython.declare(cython.int, 67_108_863)

# What close() does to a share. This never changes, and neither does the origin.
COUNTED = cython.declare(cython.char, 0)  # takes one from its count, and ends it if none is left
CLOSABLE = cython.declare(cython.char, 1)  # ends it: a wrapped buffer, or a piece of an arena
FIXED = cython.declare(cython.char, 2)  # nothing: foreign memory, or what a field gave
NARROWED = cython.declare(cython.char, 3)  # the same as to its parent, of which it is a part

# Where the bytes came from. Nothing will free the last two unless a deallocator claims them.
MANAGED = cython.declare(cython.char, 0)
FOREIGN = cython.declare(cython.char, 1)
MALLOC = cython.declare(cython.char, 2)

# Stands for the Memory of a new block until something needs a pin, which many blocks never do. The
# block's key is the share's `start`. Only the GIL makes an access with no pin safe. In a share that
# is no owner, it stands for C's memory at an address that C gave as a pointer.
UNPINNED = cython.declare(Memory, new_memory(None, None))


@cython.final
@cython.no_gc_clear
@cython.freelist(64)
@cython.cclass
class Share:
    """The right to use the bytes from `start` to `end`, until it is revoked.

    A reader takes the Memory into a local variable first. Closing then cannot free the bytes under
    it, on any thread. A share with a parent uses the parent's Memory, and so ends when that does.
    """

    __weakref__: object
    memory: Memory | None
    parent: Share | None
    link: Share | None  # what fields hold for this share, made when it is first stored
    notes: Notes | None
    start = cython.declare(i64, visibility="readonly")
    end = cython.declare(i64, visibility="readonly")
    count: cython.int
    attachments: cython.int  # to scopes
    slot: cython.int  # its index among the members of the latest
    kind: cython.char
    origin: cython.char
    is_owner: Flag  # the block is open for as long as this is
    is_text: Flag  # a terminator ends it: it is a `char[N]`, or its size was found by looking
    is_stated: Flag  # it is not sized, but a size has been stated, if only 0
    is_lent: Flag  # it is FIXED, yet will be revoked
    is_pin: Flag  # it is counted in its Memory's Guard
    is_inward: Flag  # a link into the bytes of its own field, which so has no Memory
    is_readonly = cython.declare(Flag, visibility="readonly")
    is_sized = cython.declare(Flag, visibility="readonly")  # else `end` is a user's word

    def __cinit__(self) -> None:
        disown_reference_count(self)

    def __dealloc__(self) -> None:
        leave_guard(self, self.memory)
        if self.is_owner and self.memory is UNPINNED:
            call_one(c_drop, self.start)
        elif self.is_owner and self.memory is not None:
            self.link = None
            memory, self.memory = self.memory, None
            let_go(memory)


@cython.final
@cython.cclass
class Notes:
    """What few shares need."""

    reason = cython.declare(Dynamic, visibility="public")  # finishes "the pointer is null: ..."
    history = cython.declare(Dynamic, visibility="public")  # where it was allocated and freed
    deallocator = cython.declare(Dynamic, visibility="public")  # as `Pointer.deallocator()` has it
    kept = cython.declare(Dynamic, visibility="public")  # lives as long as the share
    on_close = cython.declare(list[Any], visibility="readonly")


@cython.cfunc
@cython.inline
def new_share(kind: cython.char, memory: Memory | None, start: i64, end: i64) -> Share:
    share: Share = Share.__new__(Share)
    share.kind, share.memory, share.start, share.end = kind, memory, start, end
    share.is_sized = True
    return share


@cython.cfunc
def same_extent(
    kind: cython.char, model: Share, memory: Memory | None, parent: Share | None
) -> Share:
    share = new_share(kind, memory, model.start, model.end)
    share.parent, share.is_readonly, share.is_sized = parent, model.is_readonly, model.is_sized
    share.is_pin = count_pin(memory, 1)
    return share


@cython.ccall
def fixed_share(memory: Memory, start: i64, end: i64, is_readonly: cython.bint = False) -> Share:
    """A share that `close()` does not end."""
    share = new_share(FIXED, memory, start, end)
    share.is_readonly = is_readonly
    return share


@cython.ccall
def foreign_share(memory: Memory, address: i64, size: i64 = 0) -> Share:
    """A share of C's memory, of which `size` bytes are known to exist so far."""
    share = new_share(FIXED, memory, address, address + size)
    share.origin, share.is_sized = FOREIGN, False
    return share


@cython.cfunc
@cython.inline
def memory_in(share: Share, is_brief: cython.bint = False) -> Memory | None:
    """`memory_of`, for the compiler to inline. A caller that is brief runs no other code and keeps
    the GIL while it uses the bytes, and may be given UNPINNED."""
    if FREE_THREADED or share.parent is not None or (not is_brief and share.memory is UNPINNED):
        return memory_of(share)
    return share.memory


@cython.cfunc
@cython.inline
def is_open(share: Share) -> cython.bint:
    return memory_in(share, True) is not None


@cython.ccall
def memory_of(share: Share) -> Memory | None:
    """None once the share has ended."""
    with cython.critical_section(share):
        memory, parent = share.memory, share.parent
    if parent is None:
        return first_pin(share) if memory is UNPINNED else memory
    memory = memory_of(parent)
    # The parent of borrowed pointers is not ended if the collector has hidden it from the Guard.
    if memory is not None and memory.is_loan and cython.cast(Guard, memory.guard).is_closed:
        return None
    return memory


@cython.cfunc
def first_pin(share: Share) -> Memory:
    key: Dynamic = cython.cast(Dynamic, share.start) if share.is_owner else None
    was_running = pause_collector()
    try:
        memory = share.memory = new_memory(key, None)
    finally:
        resume_collector(was_running)
    memory.is_borrowed = memory.is_vouched = not share.is_owner
    untrack(memory)  # until it holds something, it can be in no cycle
    return memory


@cython.ccall
def root_of(share: Share) -> Share:
    """The share whose Memory this one uses."""
    while True:
        with cython.critical_section(share):
            parent = share.parent
        if parent is None:
            return share
        share = parent


@cython.ccall
@cython.inline
def whole_of(share: Share) -> Share:
    """The share that is counted and closed for this one."""
    while share.kind == NARROWED and share.parent is not None:
        share = share.parent
    return share


@cython.ccall
def notes_of(share: Share) -> Notes:
    made: Notes = Notes.__new__(Notes)
    made.on_close = []
    with cython.critical_section(share):
        if share.notes is None:
            share.notes = made
        return share.notes


@cython.cfunc
@cython.inline
def name_owner(memory: Memory, owner: Share) -> Done:
    """Tells the memory's Cleanup whom to end if it finds itself in garbage."""
    if memory.cleanup is not None:
        with cython.critical_section(owner):
            memory.cleanup.owner = cython.NULL
            if owner.memory is memory and owner.is_owner:
                memory.cleanup.owner = cython.cast(Borrowed, owner)


@cython.cfunc
@cython.inline
def let_go(memory: Memory) -> Done:
    """The owner is done with the memory, which the caller holds once. If others hold it too, it now
    counts as pinned."""
    if memory.cleanup is not None:
        memory.cleanup.owner = cython.NULL
    if Py_REFCNT(memory) > 1 and memory.block is not None and not memory.is_disowned:
        c_close(memory.block)


@cython.cfunc
@cython.inline
def leave_guard(share: Share, memory: Memory | None) -> Done:
    if memory is not None and memory.guard is not None:
        if share.is_pin:
            count_pin(memory, -1)
        elif memory.guard.owner == cython.cast(Borrowed, share):
            memory.guard.owner = cython.NULL


@cython.cfunc
def end_share(
    share: Share, whatever_count: cython.bint, by_call: cython.bint, reason: Any
) -> cython.bint:
    """Takes one from the count, and ends the share unless some is left. Of several callers, only
    one gets True."""
    notes: Notes | None = None if reason is None else notes_of(share)
    with cython.critical_section(share):
        memory, parent, link = share.memory, share.parent, share.link
        if memory is None and parent is None:
            return False
        if share.count > 1 and share.is_owner and not whatever_count:
            share.count -= 1
            return False
        share.memory = share.parent = share.link = None
        if notes is not None:
            notes.reason = reason
        else:
            notes = share.notes
    leave_guard(share, memory)
    # What was taken is dropped outside the section, since that can run any code.
    del link
    if share.attachments:
        atomic_add(cython.address(members_ended), 1)
    if memory is UNPINNED and share.is_owner:
        call_one(c_drop, share.start)
    elif memory is not None and share.is_owner:
        if by_call:
            memory.is_closed = True
            if memory.is_disowned:  # as in JavaCPP, this still frees what deallocate(False) left
                set_disowned(memory, False)
        let_go(memory)
    if notes is not None:
        run_each(notes.on_close, ())
        with cython.critical_section(notes):  # it may refer to the pointer, and so make a cycle
            deallocator, notes.deallocator = notes.deallocator, None
        del deallocator
    return True


@cython.ccall
def revoke(share: Share, reason: Any = None) -> cython.bint:
    """Ends a share of any kind, and says whether it was open."""
    return end_share(share, True, True, reason)


@cython.cfunc
@cython.inline
def close_share(share: Share, whatever_count: cython.bint) -> cython.bint:
    share = whole_of(share)
    if share.kind == FIXED or (share.kind == CLOSABLE and not is_open(share)):
        return False
    return end_share(share, whatever_count, True, None)


@cython.cfunc
@cython.inline
def is_counted(share: Share) -> cython.bint:
    return share.kind == COUNTED and share.is_owner


@cython.cfunc
def retain_share(share: Share) -> Done:
    with cython.critical_section(share):
        is_full = share.count == MAX_COUNT
        share.count += is_counted(share) and not is_full
    if is_full:
        raise RangeError("this pointer's reference count is at its maximum")


@cython.cfunc
def count_of(share: Share) -> cython.int:
    share = whole_of(share)
    return share.count if is_counted(share) and is_open(share) else -1


@cython.ccall
def is_unclaimed(share: Share) -> cython.bint:
    """Whether nothing is going to free these bytes."""
    root = root_of(share)
    memory = memory_of(root)
    return root.origin != MANAGED and memory is not None and not memory.is_claimed


@cython.ccall
def is_part(link: Share) -> cython.bint:
    """Whether the field that holds this link owns the target, as a struct owns the text of its
    name."""
    return root_of(link).is_owner


@cython.ccall
def is_from_malloc(share: Share) -> cython.bint:
    return root_of(share).origin == MALLOC


@cython.cfunc
def claim(memory: Memory) -> cython.bint:
    with cython.critical_section(memory):
        was_claimed, memory.is_claimed = memory.is_claimed, True
    if not was_claimed and memory.is_disowned:
        set_disowned(memory, False)
    return not was_claimed


@cython.ccall
def free_later(share: Share, finalizer: Any, reason: Any) -> cython.bint:
    """Has `finalizer(memory)` free bytes that had no owner, after their last pin. With a `reason`,
    every pointer to them ends now. False if they have been claimed already."""
    root = root_of(share)
    memory = memory_of(root)
    if root.origin == MANAGED or memory is None or not claim(memory):
        return False
    on_release(memory, finalizer)
    if reason is not None:
        revoke(root, reason)
    return True


@cython.ccall
def disown_memory(memory: Memory, with_parts: cython.bint = True) -> cython.void:
    """Leaves the bytes to C: dropping the Memory then frees nothing. Its parts, and what is stored
    in it, stay too; without them, the block also stays in the figures."""
    set_disowned(memory, True)
    if not with_parts:
        return
    if memory.block is not None:
        lib.tfp_py_disown(memory.block)
    for link in parts_of(memory):
        part = memory_of(link)
        if part is not None and not part.is_disowned:
            disown_memory(part)
    if hasattr(memory.payload, "disown"):
        memory.payload.disown()
