"""A handle's family: its children, and the pointers that each has lent. All end together."""

from __future__ import annotations

from typing import Any
from weakref import ref

import cython

from tfptr.core.c_api import (
    FREE_THREADED,
    Borrowed,
    Done,
    Dynamic,
    atomic_add,
    fence,
    i64,
    referent,
    thread_serial,
)
from tfptr.core.cycles import kept_memories
from tfptr.core.inbox import deliver_messages
from tfptr.core.interrupts import raise_first
from tfptr.core.memory import Guard, Memory, new_memory
from tfptr.core.share import CLOSABLE, FIXED, Share, end_share, memory_of, new_share
from tfptr.errors import InUseError


@cython.cfunc
def guard_of(memory: Memory) -> Guard:
    if memory.guard is None:
        made: Guard = Guard.__new__(Guard)
        with cython.critical_section(memory):
            if memory.guard is None:
                memory.guard = made
    return cython.cast(Guard, memory.guard)


@cython.cfunc
def set_owner(guard: Guard, share: Share) -> Done:
    guard.owner = cython.cast(Borrowed, share)
    guard.weak_owner = ref(share) if FREE_THREADED else None


@cython.cfunc
def owner_in(guard: Guard) -> Share | None:
    """None if it has gone. With no GIL, only a weak reference can be followed while another thread
    drops the share, and the collector clears that as soon as it finds the share in garbage."""
    if FREE_THREADED:
        with cython.critical_section(guard):
            return None if guard.weak_owner is None else referent(guard.weak_owner)
    return None if guard.owner == cython.NULL else cython.cast(Share, guard.owner)


@cython.cfunc
def loans_of(guard: Guard) -> Guard | None:
    with cython.critical_section(guard):
        return guard.loans


@cython.cfunc
def add_child(parent: Guard, child: Guard) -> cython.bint:
    """False if the parent has been closed meanwhile."""
    first: dict[Any, Any] = {}
    with cython.critical_section(parent):
        if parent.children is None:
            parent.children = first
        child.siblings = parent.children
        child.siblings[child] = None
        return not parent.is_closed


@cython.cfunc
def add_kept(keeper: Guard, kept: Memory) -> Done:
    first: list[Any] = []
    with cython.critical_section(keeper):
        if keeper.kept is None:
            keeper.kept = first
        keeper.kept.append(kept.guard)


@cython.cfunc
def lent_share(memory: Memory, address: i64) -> Share:
    """A share of unknown size. All that a handle has lent since `invalidate` have one parent."""
    lender: Memory = memory.parent if memory.is_loan else memory
    guard = guard_of(lender)
    loans = loans_of(guard)
    if loans is None or (loans.is_closed and not guard.is_closed):
        made: Guard = Guard.__new__(Guard)
        with cython.critical_section(guard):
            if guard.loans is loans:
                guard.loans = made
            loans = cython.cast(Guard, guard.loans)
    root = owner_in(loans)
    if root is None:
        loan = new_memory(None, lender)
        loan.guard, loan.is_borrowed, loan.is_beyond, loan.is_loan = loans, True, True, True
        fresh = new_share(FIXED, loan, 0, 0)
        fresh.is_lent = True
        with cython.critical_section(loans):
            root = owner_in(loans)
            if root is None:
                root = fresh
                set_owner(loans, fresh)
        if guard.is_closed or loans.is_closed:  # by another thread, just now
            end_share(root, True, True, None)
    share = new_share(CLOSABLE, None, address, address)
    share.parent, share.is_sized = root, False
    return share


@cython.cfunc
def family_of(guard: Guard) -> list[Any]:
    """It and all that depend on it, each before its own dependants."""
    family: list[Any] = [guard]
    for guard in family:
        with cython.critical_section(guard):
            loans, children = guard.loans, guard.children
        if children is not None:
            family += children
        if loans is not None:
            family.append(loans)
    return family


@cython.cfunc
def pins_inside(family: list[Any]) -> dict[Any, Any]:
    """By Guard, how many of its pins the family's own `keep` holds. Those go with the family,
    unless their keeper has been left to C."""
    guard: Guard
    counts: dict[Any, Any] = {}
    for guard in family:
        if guard.kept is not None and ((owner := owner_in(guard)) is None or owner.is_owner):
            for kept in guard.kept:
                counts[kept] = counts.get(kept, 0) + 1
    return counts


@cython.cfunc
def holder_in(family: list[Any], minds_calls: cython.bint) -> Any:
    """Says what is in the way of ending the family; None if nothing is."""
    guard: Guard
    inside: dict[Any, Any] | None = None
    for guard in family:
        if guard.pins and inside is None:
            inside = pins_inside(family)
        if guard.pins and inside is not None and guard.pins > inside.get(guard, 0):
            held = "it" if guard is family[0] and guard.address != 0 else "what depends on it"
            return f"a view, a cdata or a stored pointer holds {held}"
        if guard.calls and minds_calls:
            return "a call is using its memory"
    return None


@cython.cfunc
def mark_ending(family: list[Any], step: i64) -> Done:
    """With no GIL, either a new view sees this mark, or the check that follows sees the view."""
    guard: Guard
    for guard in family:
        atomic_add(cython.address(guard.enders), step)
    fence()


@cython.cfunc
def end_family(head: Guard, share: Share | None, action: Any, name: Any, reason: Any) -> Any:
    """`share` is the head's. Returns the result of the head's destructor, if that has run."""
    family = family_of(head)
    if holder_in(family, False) is not None:
        deliver_messages()  # Arrow and TensorFlow let go of their views by message
        family = family_of(head)
    mark_ending(family, 1)
    if (holder := holder_in(family, not head.address)) is not None:
        mark_ending(family, -1)
        raise InUseError(f"cannot {action} this {name}: {holder}")
    # Every pointer ends before any destructor runs, since that lets other code use them.
    guard: Guard
    memories: list[Any] = []
    for guard in family:
        with cython.critical_section(guard):
            guard.is_closed, guard.closer = True, guard.closer or thread_serial()
        ended: Share | None = share if guard is head else owner_in(guard)
        memories.append(None if ended is None else memory_of(ended))
        if ended is not None:
            end_share(ended, True, True, None if guard is head and guard.address else reason)
    return release_family(family, memories)


@cython.cfunc
def release_family(family: list[Any], memories: list[Any]) -> Any:
    guard: Guard
    failures: list[Any] = []
    result: Dynamic = None
    while memories:
        kept_memories.pop(memories.pop(), None)  # in a `__del__`, the collection is not yet over
    for guard in reversed(family):
        result = None
        if guard.closer == thread_serial():
            result, guard.result = guard.result, None
            if guard.failure is not None:
                failures.append(guard.failure)
            guard.failure, guard.closer = None, 0
    if failures:
        raise_first(failures)
    return result
