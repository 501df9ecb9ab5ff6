"""Pointers stored in native memory. Each pins its target, and remembers its extent, for as long as
it is stored and the bytes that hold it live."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import (
    FREE_THREADED,
    Bytes,
    Done,
    i64,
    load_bits,
    memmove,
    memset,
    pause_collector,
    resume_collector,
    store_bits,
)
from tfptr.core.families import lent_share
from tfptr.core.holders import (
    links_in_c,
    links_of,
    table_of,
    tables_left_to_c,
)
from tfptr.core.memory import Memory, cleanup_of, new_memory
from tfptr.core.share import (
    FIXED,
    MANAGED,
    Share,
    foreign_share,
    memory_in,
    memory_of,
    root_of,
    same_extent,
)
from tfptr.core.table import (
    Links,
    covers,
    find_displaced,
    get_link,
    link_for,
    linked_fields,
    new_links,
    replace_link,
    set_link,
)
from tfptr.runtime import LONG_JOB

long_job = cython.declare(i64, LONG_JOB)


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
    if memory.is_borrowed:
        links_of(memory, False)  # for link_within, which must run no other code
    if share.kind == FIXED and share is root and not share.is_lent:
        return share
    link = same_extent(FIXED, share, memory, None)
    with cython.critical_section(share):
        if share.memory is not None and not link.is_pin:
            share.link = link
    return link


@cython.cfunc
@cython.inline
def link_within(link: Share | None, links: Links) -> Share | None:
    """A pointer into the field's own bytes must not hold them, or it would make a cycle."""
    if link is None or link.memory is None or links is links_in_c:
        return link
    if link.memory.links is None or link.memory.links.identity is not links.identity:
        return link
    inward = same_extent(FIXED, link, None, None)
    inward.is_inward = True
    return inward


@cython.cfunc
@cython.inline
def share_from(link: Share | None, memory: Memory, address: i64) -> Share:
    """The share of a pointer that has been read from a field of `memory`."""
    if link is None and memory.is_loan:
        return lent_share(memory, address)
    if link is None:
        return foreign_share(memory_beyond(memory), address)
    if link.parent is not None:
        return same_extent(FIXED, link, None, link.parent)
    return same_extent(FIXED, link, memory, None) if link.is_inward else link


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
        if not memory.serial:
            tables_left_to_c.add(links.outside)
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
    if links is None or not (FREE_THREADED or links.pages or links.by_target):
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
    links, link = table_of(memory), same_extent(FIXED, share, memory_of(share), share)
    dropped: list[Any] = []
    with cython.critical_section(links):
        if covers(get_link(links, field), load_bits(field, 8)):
            return False
        set_link(links, field, link, dropped)
    return True


@cython.cfunc
def carried_links(links: Links | None, start: i64, end: i64) -> list[Any]:
    """(offset, link) for the pointers in a range. Needs the table's section."""
    field: i64
    was_running = pause_collector()
    carried = []
    if links is not None:
        for field in linked_fields(links, start, end - 7):
            carried.append((field - start, link_for(links, field, load_bits(field, 8))))
    resume_collector(was_running)
    return carried


@cython.cfunc
def write_linked(
    links: Links, to: i64, source: Memory | None, origin: i64, size: i64, dropped: list[Any]
) -> cython.void:
    """Copies bytes with their links or, with no source, fills them with the byte `origin`. Needs
    the sections of both tables."""
    field: i64
    offset: i64
    was_running = pause_collector()
    try:
        carried = [] if source is None else carried_links(source.links, origin, origin + size)
        if links.pages:
            for field in linked_fields(links, to, to + size):
                replace_link(links, field, None, dropped)
        link: Share
        for offset, link in carried:
            if link is not None and link.is_inward:
                link = same_extent(FIXED, link, source, None)
            set_link(links, to + offset, link_within(link, links), dropped)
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
    links = links_of(target, theirs is not None and len(theirs.pages) > 0)
    if links is not None and (links.pages or (theirs is not None and theirs.pages)):
        dropped: list[Any] = []
        with cython.critical_section(links, links if theirs is None else theirs):
            write_linked(links, to, source, origin, size, dropped)
            find_displaced(links, share.start, share.end, True, dropped)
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
    links = table_of(memory)
    dropped: list[Any] = []
    if link is not None and link.memory is not None and link.memory.is_borrowed:
        links_of(link.memory, False)  # its table may be the one that has just been made
    kept = link_within(link, links)
    with cython.critical_section(links):
        replace_link(links, field, kept, dropped)
        store_bits(field, 8, address)
        if length_at:
            store_bits(length_at, 8, length)
        find_displaced(links, share.start, share.end, True, dropped)
