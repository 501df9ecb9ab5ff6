"""Finding garbage as the collector does, by counting references, but through NumPy's arrays too.

The collector cannot see an array's reference to its base. So an object that holds a view, and whose
method is that memory's deallocator, would never be freed.
"""

from __future__ import annotations

import builtins
import gc
from types import FunctionType, ModuleType
from typing import Any

import cython

from tfptr.core.c_api import (
    HUGE,
    Borrowed,
    Py_DECREF,
    Py_INCREF,
    Py_REFCNT,
    PyObject_IS_GC,
    array_base,
    i64,
    references_to,
)
from tfptr.core.memory import Cleanup, Memory, newest_cleanup

next_root = cython.declare(i64, 0)


@cython.cfunc
def referents_of(holder: Any, most: i64) -> list[Any]:
    """Leaving some out only makes the others look reachable. Through these lies the whole
    program."""
    skipped = getattr(holder, "__globals__", None) if type(holder) is FunctionType else None
    found: list[Any] = gc.get_referents(holder)
    found.append(array_base(holder))
    return [
        each
        for each in found[len(found) - min(most, len(found)) :]
        if (PyObject_IS_GC(each) or array_base(each) is not None)
        and not issubclass(type(each), (type, ModuleType))
        and each is not skipped
        and each is not builtins.__dict__
    ]


@cython.cfunc
def garbage_from(roots: list[Any], most: i64 = HUGE) -> list[Any]:
    """Those of the objects, and of the nearest `most` that they lead to, which nothing else can
    reach. It empties the list, and the caller must hold none of them."""
    graph = {id(each): each for each in roots}
    edges: dict[Any, Any] = {}
    keys = list(graph)
    del roots[:]
    for key in keys:
        edges[key] = []
        for each in referents_of(graph[key], most // 16):
            if id(each) not in graph and len(keys) < most:
                graph[id(each)] = each
                keys.append(id(each))
            if id(each) in graph:
                edges[key].append(id(each))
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
    return list(graph.values())


@cython.final
@cython.no_gc_clear
@cython.cclass
class Bases:
    """Garbage that holds the bases of some arrays in their stead, where the collector can see it.
    It gives the references back before anything is torn down."""

    itself: Any
    arrays: list[Any]
    bases: tuple[Any, ...]

    def __del__(self) -> None:
        for base in self.bases:
            Py_INCREF(base)
        self.itself, self.arrays, self.bases = None, [], ()


@cython.cfunc
def pinned_memories() -> list[Any]:
    """Those with a deallocator, that something other than their owner holds."""
    pinned: list[Any] = []
    cleanup: Borrowed = newest_cleanup
    while cleanup != cython.NULL:
        each = cython.cast(Cleanup, cleanup)
        # The count is 0 if this collection has struck while the Memory is ending.
        if each.memory != cython.NULL and references_to(each.memory) > (each.owner != cython.NULL):
            pinned.append(cython.cast(Memory, each.memory))
        cleanup = each.older
    return pinned


@cython.cfunc
def expose_arrays(roots: list[Any]) -> cython.bint:
    """Shows the collector the arrays that only garbage holds, and says whether there were any."""
    arrays = [
        each
        for each in garbage_from(roots, 10_000 + 32 * len(roots))
        if PyObject_IS_GC(array_base(each))
    ]
    holder: Bases = Bases.__new__(Bases)
    holder.bases = tuple([array_base(each) for each in arrays])
    holder.itself, holder.arrays = holder if arrays else None, arrays
    for base in holder.bases:
        Py_DECREF(base)
    return bool(arrays)


@cython.cfunc
def search_for_arrays() -> cython.void:
    """For a collection that is about to start. Deallocators may be many, and may lead to the whole
    program. So it takes them in turn, looks only nearby, and stops when it finds no garbage."""
    global next_root
    count: i64 = 1000
    while roots := pinned_memories():
        total, start = len(roots), next_root % len(roots)
        roots, next_root = (roots[start:] + roots[:start])[:count], start + count
        if not expose_arrays(roots) or count >= total:
            break
        count *= 2
