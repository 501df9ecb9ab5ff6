"""Finding garbage as the collector does, by counting references, but through NumPy's arrays too.

The collector cannot see an array's reference to its base. So an object that holds a view, and whose
method is that memory's deallocator, would never be freed.
"""

from __future__ import annotations

import builtins
import gc
import sys
from types import (
    AsyncGeneratorType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
)
from typing import Any
from weakref import getweakrefcount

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
from tfptr.core.pointer import Pointer
from tfptr.core.views import View

# From 3.14, a frame's stack can repeat its variables without counting them again.
BORROWING_TYPES = cython.declare(
    tuple[Any, ...],
    (GeneratorType, CoroutineType, AsyncGeneratorType, FrameType)
    if sys.version_info >= (3, 14)
    else (),
)

next_root = cython.declare(i64, 0)


@cython.cfunc
def referents_of(holder: Any, most: i64) -> list[Any]:
    """Leaving some out only makes the others look reachable. Through these lies the whole
    program."""
    skipped = getattr(holder, "__globals__", None) if type(holder) is FunctionType else None
    found: list[Any] = gc.get_referents(holder)
    if type(holder) in BORROWING_TYPES:
        found = list({id(each): each for each in found}.values())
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
def garbage_from(roots: list[Any], most: i64, is_before_collection: cython.bint) -> list[Any]:
    """Those of the objects, and of the nearest that they lead to, which nothing else can reach. It
    looks at `most` in all. It empties the list, and the caller must hold none of them."""
    graph = {id(each): each for each in roots}
    edges: dict[Any, Any] = {}
    keys = list(graph)
    del roots[:]
    for key in keys:
        edges[key] = []
        for each in referents_of(graph[key], most // 16 if is_before_collection else HUGE):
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
    # A collection clears the weak references to all that it takes for garbage.
    reachable = [
        key
        for key in graph
        if outside[key] > 0 or (not is_before_collection and getweakrefcount(graph[key]))
    ]
    while reachable:
        key = reachable.pop()
        if graph.pop(key, None) is not None:
            reachable += edges[key]
    return list(graph.values())


@cython.cfunc
def postorder(starts: list[Any], successors_of: Any, seen: set[Any]) -> list[Any]:
    """What they lead to that is not yet seen, each after its successors, rings apart."""
    order: list[Any] = []
    stack: list[Any] = [(each, False) for each in starts]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(each, False) for each in successors_of(node)]
    return order


@cython.cfunc
def rings_in(objects: list[Any]) -> list[Any]:
    """Their strongly connected components, each before those that it refers to."""
    graph = {id(each): each for each in objects}
    edges: dict[Any, Any] = {}
    holders: dict[Any, Any] = {key: [] for key in graph}
    for key in graph:
        edges[key] = [id(each) for each in referents_of(graph[key], HUGE) if id(each) in graph]
        for target in edges[key]:
            holders[target].append(key)
    seen: set[Any] = set()
    return [
        [graph[each] for each in postorder([key], holders.get, seen)]
        for key in reversed(postorder(list(graph), edges.get, set()))
        if key not in seen
    ]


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
def is_our_array(value: Any) -> cython.bint:
    """Another library's base could free its bytes in a `__del__`, while the array is in use."""
    base = array_base(value)
    if type(base) is memoryview:
        try:
            base = base.obj
        except ValueError:  # it has been released
            return False
    return isinstance(base, (View, Pointer))


@cython.cfunc
def expose_arrays(roots: list[Any]) -> cython.bint:
    """Shows the collector the arrays that only garbage holds, and says whether there were any."""
    arrays = [
        each for each in garbage_from(roots, 10_000 + 32 * len(roots), True) if is_our_array(each)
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
