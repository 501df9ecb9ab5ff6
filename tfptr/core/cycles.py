"""Deallocators whose Memory is in cyclic garbage.

The collector runs every `__del__` in the garbage, and then tears the rest down in no order. A
deallocator can run in neither phase: another `__del__` may yet read a view or keep it, and
afterwards the deallocator itself may be in pieces. So the Memory is kept, with all that it refers
to, until the collection is over.
"""

from __future__ import annotations

import builtins
import gc
import sys
from types import FunctionType, ModuleType
from typing import Any

import cython

from tfptr.core.c_api import FREE_THREADED, Py_REFCNT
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
    if after_collection not in collector_callbacks:
        collector_callbacks.append(after_collection)


@cython.cfunc
def is_thorough(details: Any) -> cython.bint:
    """Whether a collection looks at old objects. Only some collectors report that as generation
    2."""
    oldest = 0 if FREE_THREADED else 1 if sys.version_info >= (3, 14) else 2
    return bool(details["generation"] >= oldest)


def after_collection(phase: Any, details: Any) -> None:
    if phase != "stop" or not kept_memories:
        return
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
    graph = {id(each): each for each in survivors}
    edges: dict[Any, Any] = {}
    unseen = list(graph)
    del survivors[:]
    while unseen:
        key = unseen.pop()
        edges[key] = []
        for each in referents_of(graph[key]):
            edges[key].append(id(each))
            if id(each) not in graph:
                graph[id(each)] = each
                unseen.append(id(each))
    each = None
    outside = {key: Py_REFCNT(graph[key]) - 2 for key in graph}  # the graph's, and the argument
    for targets in edges.values():
        for key in targets:
            outside[key] -= 1
    reachable = [key for key in graph if outside[key] > 0]
    while reachable:
        key = reachable.pop()
        if graph.pop(key, None) is not None:
            reachable += edges[key]
    dead = [
        each
        for each in graph.values()
        if isinstance(each, Memory) and cython.cast(Memory, each).cleanup is not None
    ]
    shares: dict[Any, Any] = {}
    for each in graph.values():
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
def referents_of(holder: Any) -> list[Any]:
    """Leaving some out only makes the others look reachable. Through these lies the whole
    program."""
    skipped = getattr(holder, "__globals__", None) if type(holder) is FunctionType else None
    return [
        each
        for each in gc.get_referents(holder)
        if gc.is_tracked(each)
        and not isinstance(each, (type, ModuleType))
        and each is not skipped
        and each is not builtins.__dict__
    ]


@cython.cfunc
def holders_first(memories: list[Any]) -> list[Any]:
    """Ordered so that, rings apart, each comes before those that its stored pointers lead to."""
    wanted, seen, order = set(memories), set(), []
    stack: list[Any] = [(each, False) for each in memories]
    while stack:
        memory, is_done = stack.pop()
        if is_done and memory in wanted:
            order.append(memory)
        elif not is_done and memory not in seen:
            seen.add(memory)
            stack.append((memory, True))
            stack += [(each, False) for each in held_by(memory)]
    order.reverse()
    return order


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
