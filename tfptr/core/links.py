"""Pointers stored in native memory. Each pins its target, and remembers its extent, for as long as
it is stored and the bytes that hold it live."""

from __future__ import annotations

import gc
from functools import partial
from typing import Any
from weakref import ref

import cython

from tfptr.core.c_api import (
    Bytes,
    Done,
    Dynamic,
    Py_REFCNT,
    PyObject_CheckBuffer,
    i64,
    load_bits,
    memmove,
    memset,
    pause_collector,
    resume_collector,
    store_bits,
    track,
)
from tfptr.core.memory import Memory, cleanup_of, new_memory
from tfptr.core.share import (
    FIXED,
    MANAGED,
    Share,
    foreign_share,
    is_part,
    memory_in,
    memory_of,
    root_of,
    same_extent,
)
from tfptr.core.table import (
    Links,
    all_links,
    covers,
    find_displaced,
    get_link,
    link_for,
    linked_fields,
    new_links,
    replace_link,
    set_link,
)
from tfptr.core.views import Export, View
from tfptr.runtime import LONG_JOB, ffi

long_job = cython.declare(i64, LONG_JOB)
CData = cython.declare(Dynamic, ffi.CData)

# ---- Which table holds the links of which bytes ----

# Nobody knows when C's memory goes, so what is stored there stays until it is overwritten.
links_in_c = cython.declare(Links, new_links())

# By the id of an array or another Python object: a reference to it, and the links in its bytes.
links_in_objects = cython.declare(dict, {})
next_sweep = cython.declare(i64, 16)

# The tables of disowned memories, where the collector cannot take them for garbage.
disowned_links = cython.declare(set, set())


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
    if collection and collection[1]["generation"] < 2:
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
def set_disowned(memory: Memory, is_disowned: cython.bint) -> cython.void:
    memory.is_disowned = is_disowned
    if memory.links is not None and not memory.is_borrowed:
        memory.links.outlives_memory = is_disowned
        if is_disowned:
            disowned_links.add(memory.links)
        else:
            disowned_links.discard(memory.links)


@cython.cfunc
def leave_links(memory: Memory) -> cython.void:
    """For a Memory that is going."""
    links = memory.links
    if memory.is_disowned:
        disowned_links.discard(links)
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
        carried = carried_links(links, start, end, 0)
        for field, _ in carried:
            set_link(links, field, None, dropped)
    for field, link in carried:
        set_link(links_of(memory, True), field, link, dropped)


@cython.cfunc
def links_in(memory: Memory) -> list[Any]:
    """Every link that this memory holds as its own."""
    found: list[Any] = []
    links: Links = None if memory.is_borrowed else memory.links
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


# ---- Storing and loading ----


@cython.cfunc
@cython.inline
def link_to(share: Share) -> Share | None:
    """What a field holds for a pointer with this share; None if that has ended."""
    with cython.critical_section(share):
        link = share.link
    return link if link is not None and link.end == share.end else new_link(share)


@cython.cfunc
def new_link(share: Share) -> Share | None:
    root = root_of(share)
    memory = memory_in(root)
    if memory is None:
        return None
    if root.origin != MANAGED:  # it has no owner to pin against: who frees it ends it for all
        return same_extent(FIXED, share, memory, root)
    if share.kind == FIXED and share is root:
        return share
    link = same_extent(FIXED, share, memory, None)
    with cython.critical_section(share):
        if share.memory is not None:
            share.link = link
    return link


@cython.cfunc
@cython.inline
def link_within(link: Share | None, links: Links) -> Share | None:
    """A pointer into the field's own bytes must not hold them, or it would make a cycle."""
    if link is None or link.memory is None or links is links_in_c:
        return link
    if link.memory.links is None and not link.memory.is_borrowed:
        return link
    return link_to_holder(link, links)


@cython.cfunc
def link_to_holder(link: Share, links: Links) -> Share:
    theirs = links_of(link.memory, False)
    if theirs is not None and theirs.identity is links.identity:
        return same_extent(FIXED, link, None, None)
    return link


@cython.cfunc
@cython.inline
def share_from(link: Share | None, memory: Memory, address: i64) -> Share:
    """The share of a pointer that has been read from a field of `memory`."""
    if link is None:
        return foreign_share(memory_beyond(memory), address)
    if link.parent is not None:
        return same_extent(FIXED, link, None, link.parent)
    return link if link.memory is not None else same_extent(FIXED, link, memory, None)


@cython.cfunc
def memory_beyond(memory: Memory) -> Memory:
    """For foreign bytes that these point to. It pins this one, whose deallocator may free them."""
    # There is no chain of these, however long a list is walked.
    beyond = new_memory(None, memory.parent if memory.is_beyond else memory)
    beyond.is_borrowed = beyond.is_beyond = True
    return beyond


@cython.cfunc
def links_beyond(memory: Memory, create: cython.bint) -> Links | None:
    """Those bytes last as long as `memory` if that has a deallocator. If not, they stay with C."""
    links = links_of(memory, create)
    if links is None or links is links_in_c:
        return links
    if links.outside is None and create:
        made = new_links()
        made.identity, made.outlives_memory = links.identity, True
        with cython.critical_section(links):
            links.outside = made if links.outside is None else links.outside
    return links.outside


@cython.cfunc
@cython.inline
def observe(memory: Memory, address: i64, size: i64) -> Done:
    if memory.is_observed:
        tell_observer(memory, address, size)


@cython.cfunc
def tell_observer(memory: Memory, address: i64, size: i64) -> Done:
    observer, finalizer = memory.payload
    with cython.critical_section(memory):
        is_first, memory.is_observed = memory.is_observed == 1, 2
    if is_first:
        cleanup_of(memory).finalizers.insert(0, finalizer)
    observer(memory, address, size)


@cython.cfunc
def load_link(memory: Memory, field: i64, address: cython.pointer[i64]) -> Share | None:
    """Reads a field's address and its link in one step."""
    links = links_of(memory, False)
    if links is None:
        address[0] = load_bits(field, 8)
        return None
    with cython.critical_section(links):
        address[0] = load_bits(field, 8)
        return link_for(links, field, address[0]) if address[0] else None


def share_at(memory: Memory, field: i64) -> Share | None:
    """The share for the pointer in a field, if tfptr stored it."""
    address: i64 = 0
    link = load_link(memory, field, cython.address(address))
    return None if link is None else share_from(link, memory, address)


def link_at(memory: Memory, field: i64) -> Share | None:
    """The share that was last stored in a field, whatever the field holds now."""
    links = links_of(memory, False)
    if links is None:
        return None
    with cython.critical_section(links):
        link = get_link(links, field)
    return None if link is None else root_of(link)


def relink(memory: Memory, field: i64, share: Share) -> cython.bint:
    """Gives a pointer that C stored the link to `share` itself, so that whoever ends it does so for
    all who have read it. False if the field has a link for that address already."""
    links, link = links_of(memory, True), same_extent(FIXED, share, memory_of(share), share)
    dropped: list[Any] = []
    with cython.critical_section(links):
        if covers(get_link(links, field), load_bits(field, 8)):
            return False
        set_link(links, field, link, dropped)
    return True


@cython.cfunc
def carried_links(links: Links | None, start: i64, end: i64, shift: i64) -> list[Any]:
    """(field + shift, link) for the pointers in a range. Needs the table's section."""
    field: i64
    was_running = pause_collector()
    carried = []
    for field in linked_fields(links, start, end - 7) if links is not None else ():
        carried.append((field + shift, link_for(links, field, load_bits(field, 8))))
    resume_collector(was_running)
    return carried


@cython.cfunc
def write_linked(
    links: Links, to: i64, source: Memory | None, origin: i64, size: i64, dropped: list[Any]
) -> cython.void:
    """Copies bytes with their links or, with no source, fills them with the byte `origin`. Needs the
    sections of both tables."""
    was_running = pause_collector()
    try:
        carried = (
            []
            if source is None
            else carried_links(source.links, origin, origin + size, to - origin)
        )
        for field in linked_fields(links, to, to + size):
            replace_link(links, field, None, dropped)
        link: Share
        for field, link in carried:
            if link is not None and link.memory is None:
                link = same_extent(FIXED, link, source, None)
            set_link(links, field, link_within(link, links), dropped)
        dropped.append(carried)
    finally:
        resume_collector(was_running)
    move_or_fill(to, source is not None, origin, size)


@cython.cfunc
def write_bytes(
    share: Share, target: Memory, to: i64, source: Memory | None, origin: i64, size: i64
) -> Any:
    """As `write_linked`, for any memory. Drop the result last: that may run deallocators."""
    observe(target, to, size)
    theirs = None
    if source is not None:
        observe(source, origin, size)
        theirs = links_of(source, False)
    links = links_of(target, True) if theirs is not None and theirs.pages else target.links
    if links is not None and (links.pages or (theirs is not None and theirs.pages)):
        dropped: list[Any] = []
        with cython.critical_section(links, links if theirs is None else theirs):
            write_linked(links, to, source, origin, size, dropped)
            find_displaced(links, share.start, share.end, dropped)
        return dropped
    move_or_fill_all(to, source is not None, origin, size)
    return None


@cython.cfunc
@cython.inline
def move_or_fill_all(to: i64, is_copy: cython.bint, origin: i64, size: i64) -> Done:
    if size < long_job:
        move_or_fill(to, is_copy, origin, size)
    else:
        with cython.nogil:
            move_or_fill(to, is_copy, origin, size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def move_or_fill(to: i64, is_copy: cython.bint, origin: i64, size: i64) -> cython.void:
    if is_copy:
        memmove(cython.cast(Bytes, to), cython.cast(Bytes, origin), size)
    else:
        memset(cython.cast(Bytes, to), origin, size)


@cython.cfunc
def store_link(
    share: Share,
    memory: Memory,
    field: i64,
    address: i64,
    link: Share | None,
    length_at: i64,
    length: i64,
) -> cython.void:
    """Writes a pointer and, unless `length_at` is 0, a word that goes with it."""
    links, dropped = links_of(memory, True), []
    kept = link_within(link, links)
    with cython.critical_section(links):
        replace_link(links, field, kept, dropped)
        store_bits(field, 8, address)
        if length_at:
            store_bits(length_at, 8, length)
        find_displaced(links, share.start, share.end, dropped)
