"""Deallocators whose Memory is in cyclic garbage.

The collector runs every `__del__` in the garbage, and then tears the rest down in no order. A
deallocator can run in neither phase: another `__del__` may yet read a view or keep it, and
afterwards the deallocator itself may be in pieces. So the Memory is kept, with all that it refers
to, until the collection is over.
"""

from __future__ import annotations

import gc
import sys
from typing import Any

import cython

from tfptr.core.c_api import FREE_THREADED, HUGE, Py_REFCNT
from tfptr.core.garbage import garbage_from, postorder, rings_in, search_for_arrays
from tfptr.core.holders import links_in, links_in_c
from tfptr.core.memory import Cleanup, Memory, run_finalizers, successor_of
from tfptr.core.share import Share, end_share, revoke
from tfptr.core.table import all_links
from tfptr.core.vector import Storage, current_elements

collector_callbacks = cython.declare(list[Any], gc.callbacks)
kept_memories = cython.declare(dict[Any, Any], {})  # the keys
kept_owners = cython.declare(list[Any], [])


@cython.cfunc
def found_in_garbage(cleanup: Cleanup) -> cython.void:
    memory = cython.cast(Memory, cleanup.memory)
    kept_memories[memory] = None
    if cleanup.owner != cython.NULL:
        kept_owners.append(cython.cast(object, cleanup.owner))
    # An object's `__del__` runs only once, and the memory may outlast this collection.
    fresh: Cleanup = Cleanup.__new__(Cleanup)
    fresh.memory, fresh.finalizers, fresh.listeners = (
        cleanup.memory,
        cleanup.finalizers,
        cleanup.listeners,
    )
    fresh.in_background = cleanup.in_background
    cleanup.memory = cleanup.owner = cython.NULL
    memory.cleanup = fresh
    watch_collections()


@cython.cfunc
def watch_collections() -> cython.void:
    if on_collection not in collector_callbacks:
        collector_callbacks.append(on_collection)


@cython.cfunc
def is_thorough(details: Any) -> cython.bint:
    """Whether a collection looks at old objects. Only some collectors report that as generation
    2."""
    oldest = 0 if FREE_THREADED else 1 if sys.version_info >= (3, 14) else 2
    return bool(details["generation"] >= oldest)


def on_collection(phase: Any, details: Any) -> None:
    if phase == "stop" and kept_memories:
        after_collection(details)
    elif phase == "start" and details["generation"] == 2 and "numpy" in sys.modules:
        search_for_arrays()


@cython.cfunc
def after_collection(details: Any) -> cython.void:
    # This frees the usual cycle, from a deallocator through its object to the pointer.
    while kept_owners:
        end_share(kept_owners.pop(), True, False, None)
    survivors = []
    while kept_memories:
        memory = kept_memories.popitem()[0]
        if Py_REFCNT(memory) > 1:
            survivors.append(memory)
    memory = None
    if survivors and is_thorough(details):
        release_unreachable(survivors)


@cython.cfunc
def release_unreachable(survivors: list[Any]) -> cython.void:
    """A Memory is still held if a `__del__` has kept a view of it, or else by a cycle through a
    view or a stored pointer. This tells them apart as the collector would, by counting
    references."""
    found = {id(each) for each in survivors}
    rings = rings_in(garbage_from(survivors, HUGE, False))
    rings.reverse()
    while rings:  # what is in no ring goes as it is dropped, after all that could read it
        ring: list[Any] = rings.pop()
        if len(ring) > 1 and not found.isdisjoint(map(id, ring)):
            # It is counted again, since an earlier deallocator may have kept a part of it.
            release_ring(garbage_from(ring, len(ring), False), found)


@cython.cfunc
def release_ring(garbage: list[Any], found: set[Any]) -> cython.void:
    dead = [
        each
        for each in garbage
        if id(each) in found and cython.cast(Memory, each).cleanup is not None
    ]
    shares: dict[Any, Any] = {}
    for each in garbage:
        if isinstance(each, Share):
            shares.setdefault(cython.cast(Share, each).memory, []).append(each)
    # No block is freed until every deallocator has run, since each may read the others' views.
    successors = []
    successor: Memory | None = None
    for each in children_first(holders_first(dead)):
        successor = successor_of(each)
        successors.append(successor)
        for share in shares.get(each, ()):
            revoke(share)
        if successor.cleanup is not None and not successor.cleanup.in_background:
            run_finalizers(successor)
    del successor
    successors.reverse()
    while successors:
        successors.pop()


@cython.cfunc
def holders_first(memories: list[Any]) -> list[Any]:
    """Ordered so that, rings apart, each comes before those that its stored pointers lead to."""
    wanted = set(memories)
    return [each for each in reversed(postorder(memories, held_by, set())) if each in wanted]


@cython.cfunc
def children_first(memories: list[Any]) -> list[Any]:
    """In a ring, a stored pointer's claim to go second must give way to a parent's."""
    wanted, order = set(memories), []
    children: dict[Any, Any] = {}
    for memory in memories:
        parent = memory.parent
        while type(parent) is Memory and parent not in wanted:
            parent = parent.parent
        if type(parent) is Memory:
            children.setdefault(parent, []).append(memory)
    stack = memories[::-1]
    while stack:
        memory = stack.pop()
        if memory in children:
            stack += [memory, *reversed(children.pop(memory))]
        elif memory in wanted:
            wanted.remove(memory)
            order.append(memory)
    return order


@cython.cfunc
def links_held_by(memory: Memory) -> list[Any]:
    """Its own, those of a vector's elements, and those that a handle keeps."""
    if memory.guard is not None and type(memory.payload) is dict:
        return links_in(memory) + list(memory.payload.values())
    if isinstance(memory.payload, Storage):
        return links_in(memory) + links_in(current_elements(memory.payload))
    return links_in(memory)


@cython.ccall
def held_by(memory: Memory) -> list[Any]:
    """The memories that this one pins."""
    held = [cython.cast(Share, link).memory for link in links_held_by(memory)] + [memory.parent]
    return [each for each in held if isinstance(each, Memory)]


@cython.ccall
def held_by_c() -> list[Any]:
    """The memories that pointers stored in C's own memory pin."""
    with cython.critical_section(links_in_c):
        links = all_links(links_in_c)
    return [cython.cast(Share, link).memory for link in links]
