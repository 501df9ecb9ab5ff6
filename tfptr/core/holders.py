"""Which table holds the links of which bytes. It lasts as long as they do, whoever owns them."""

from __future__ import annotations

import gc
from functools import partial
from typing import Any
from weakref import ref

import cython

from tfptr.core.c_api import (
    Dynamic,
    Py_REFCNT,
    PyObject_CheckBuffer,
    i64,
    track,
)
from tfptr.core.cycles import is_thorough
from tfptr.core.links import carried_links, links_beyond, observe
from tfptr.core.memory import Memory, cleanup_of, needed_objects
from tfptr.core.share import (
    Share,
    is_part,
)
from tfptr.core.table import (
    Links,
    all_links,
    new_links,
    set_link,
)
from tfptr.core.views import Export, View
from tfptr.runtime import ffi

CData = cython.declare(Dynamic, ffi.CData)

# Nobody knows when C's memory goes, so what is stored there stays until it is overwritten.
links_in_c = cython.declare(Links, new_links())

# By the id of an array or another Python object: a reference to it, and the links in its bytes.
links_in_objects = cython.declare(dict[Any, Any], {})
next_sweep = cython.declare(i64, 16)

# What C may still use of living memories, where the collector cannot take it for garbage.
tables_left_to_c = cython.declare(set[Any], set())
objects_left_to_c = cython.declare(dict[Any, Any], {})  # by the Memory's id


@cython.cfunc
def holder_of(source: Any) -> Any:
    """The object whose life is that of the bytes in `source`; None if they are C's."""
    while True:
        if isinstance(source, View):
            return cython.cast(View, source).memory
        if isinstance(source, Export):
            inner = cython.cast(Export, source).source
        elif isinstance(source, memoryview):
            inner = source.obj
        elif type(source) is CData:
            return None
        elif isinstance(source, CData):  # from_buffer refers to its buffer
            buffers = [each for each in gc.get_referents(source) if PyObject_CheckBuffer(each)]
            inner = buffers[0] if buffers else None
        else:  # NumPy and ctypes name what they are a part of
            inner = getattr(source, "base" if hasattr(source, "dtype") else "_b_base_", None)
            if inner is None and not getattr(source, "_b_needsfree_", True):
                return None
        if inner is None:
            return source
        source = inner


def sweep_links(*collection: Any) -> None:
    """Forgets the objects that cannot be weakly referenced, such as bytearrays, if nothing else
    refers to them. The collector calls this too."""
    global next_sweep
    if collection and not is_thorough(collection[1]):
        return
    for key in list(links_in_objects):
        forget_if_unused(key)
    next_sweep = 16 + 2 * len(links_in_objects)


@cython.cfunc
def forget_if_unused(key: Any) -> cython.void:
    holder = links_in_objects.get(key, (None,))[0]
    if type(holder) is not ref and Py_REFCNT(holder) == 2:
        links_in_objects.pop(key, None)


@cython.cfunc
def links_in_object(holder: Any, create: cython.bint) -> Links | None:
    key = id(holder)
    entry = links_in_objects.get(key)
    if entry is None and create:
        if len(links_in_objects) >= next_sweep:
            sweep_links()
        if type(holder).__weakrefoffset__:
            holder = ref(holder, partial(links_in_objects.pop, key))
        elif sweep_links not in gc.callbacks:
            gc.callbacks.append(sweep_links)
        links = new_links()
        links.outside, links.holder_id = links_in_c, key
        entry = links_in_objects.setdefault(key, (holder, links))
    return None if entry is None else entry[1]


@cython.cfunc
def links_of(memory: Memory, create: cython.bint) -> Links | None:
    """Unless `create` is set, None if nothing has been stored in these bytes."""
    links = memory.links
    if links is not None:
        return links
    if not memory.is_borrowed:
        links = new_links() if create else None
    elif memory.is_beyond:
        links = links_beyond(memory.parent, create)
    else:
        holder = holder_of(memory.parent)
        if holder is None:
            links = links_in_c
        elif isinstance(holder, Memory):
            links = links_of(holder, create)
        else:
            links = links_in_object(holder, create)
    if links is None:
        return None
    with cython.critical_section(memory):
        if memory.links is None:
            memory.links = links
            track(memory)
    if memory.serial:
        cleanup_of(memory)  # a deallocator in C may follow the stored pointers
    if memory.is_disowned:
        set_disowned(memory, True)
    return memory.links


@cython.cfunc
@cython.inline
def table_of(memory: Memory) -> Links:
    return cython.cast(Links, links_of(memory, True))


@cython.cfunc
def set_disowned(memory: Memory, is_disowned: cython.bint) -> cython.void:
    memory.is_disowned = is_disowned
    if not is_disowned:
        objects_left_to_c.pop(id(memory), None)
    elif (needed := needed_objects(memory)) is not None:
        objects_left_to_c[id(memory)] = needed
    if memory.links is not None and not memory.is_borrowed:
        memory.links.outlives_memory = is_disowned
        if is_disowned:
            tables_left_to_c.add(memory.links)
        else:
            tables_left_to_c.discard(memory.links)


@cython.cfunc
def leave_links(memory: Memory, links: Links) -> cython.void:
    """For a Memory that is going."""
    if memory.is_disowned:
        tables_left_to_c.discard(links)
    elif memory.serial and not memory.is_borrowed and links.outside is not None:
        links.outside.outlives_memory = False  # its deallocator will have freed those bytes too


@cython.cfunc
def hand_to_c(links: Links) -> cython.void:
    dropped: list[Any] = []
    link: Share
    for key, page in links.pages.items():
        for slot, link in enumerate(page):
            # Links into the same bytes have no Memory, and a disowned part needs none.
            if link is not None and link.memory is not None:
                if not (is_part(link) and link.memory.is_disowned):
                    with cython.critical_section(links_in_c):
                        set_link(links_in_c, key + 8 * slot, link, dropped)


@cython.cfunc
def move_links(links: Links, memory: Memory, start: i64, end: i64) -> cython.void:
    """For bytes that were C's, and now have an owner that no other thread has seen yet."""
    dropped: list[Any] = []
    with cython.critical_section(links):
        carried = carried_links(links, start, end)
        for offset, _ in carried:
            set_link(links, start + offset, None, dropped)
    for offset, link in carried:
        set_link(table_of(memory), start + offset, link, dropped)


@cython.cfunc
def links_in(memory: Memory) -> list[Any]:
    """Every link that this memory holds as its own."""
    found: list[Any] = []
    links: Links | None = None if memory.is_borrowed else memory.links
    while links is not None and links is not links_in_c:
        with cython.critical_section(links):
            found += all_links(links)
        links = links.outside
    return found


@cython.ccall
def parts_of(memory: Memory) -> list[Any]:
    """The links to what belongs to this memory, such as a buffer's data."""
    observe(memory, 0, cython.cast(i64, 1) << 62)
    return [link for link in links_in(memory) if is_part(link)]
