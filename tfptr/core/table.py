"""`Links`: the pointers that are stored in some bytes, by the address of the field that holds each.

A link is a Share that pins its target. Call these functions inside the table's critical section.
None runs any other code: what they remove goes into `dropped`, for the caller to let go of
afterwards.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import Any

import cython

from tfptr.core.c_api import (
    DONE,
    Done,
    i64,
    load_bits,
    pause_collector,
    resume_collector,
    swap_item,
)
from tfptr.core.holders import hand_to_c, tables_left_to_c
from tfptr.core.share import Share


@cython.final
@cython.no_gc_clear
@cython.cclass
class Links:
    # A page is a list for 16 consecutive words, so that a run of fields costs few lookups. Its key
    # is the address of its first word, which is unaligned if the fields are.
    pages: dict[Any, Any]
    last_key: i64
    last_page: list[Any] | None
    has_unaligned: cython.bint
    by_target: dict[Any, Any] | None  # by each link's start; made when C is seen to move pointers
    displaced: list[Any] | None  # links whose fields C has changed, and that it may have moved
    waiting: dict[Any, Any] | None  # such links, by the extent that is to be searched for them
    outside: Links | None  # for the foreign bytes that these point to
    identity: Any  # the same for a table and its `outside`
    holder_id: Any  # if the bytes are a Python object's
    outlives_memory: cython.bint  # the bytes are left to C

    def __dealloc__(self) -> None:
        if self.outlives_memory:
            hand_to_c(self)
        tables_left_to_c.discard(self.outside)


@cython.cfunc
def new_links() -> Links:
    links: Links = Links.__new__(Links)
    links.pages = {}
    links.identity = links.pages
    return links


@cython.cfunc
@cython.inline
def page_of(links: Links, field: i64) -> list[Any] | None:
    key: i64 = field & ~0x78
    if key != links.last_key:
        links.last_key, links.last_page = key, links.pages.get(key)
    return links.last_page


@cython.cfunc
@cython.inline
def get_link(links: Links, field: i64) -> Share | None:
    page = page_of(links, field)
    return None if page is None else cython.cast(Share, page[field >> 3 & 15])


@cython.cfunc
@cython.inline
def covers(link: Share | None, address: i64) -> cython.bint:
    return link is not None and link.start <= address <= link.end


@cython.cfunc
@cython.inline
def set_link(links: Links, field: i64, link: Share | None, dropped: list[Any]) -> Done:
    if get_link(links, field) is not link:
        change_link(links, field, link, dropped)


@cython.cfunc
def change_link(links: Links, field: i64, link: Share | None, dropped: list[Any]) -> Done:
    slot: i64 = field >> 3 & 15
    page = page_of(links, field)
    if page is None:
        was_running = pause_collector()
        page = links.last_page = links.pages[links.last_key] = [None] * 16
        resume_collector(was_running)
        links.has_unaligned |= field & 7 != 0
    old: Share = cython.cast(Share, swap_item(page, slot, link))
    if old is not None:
        dropped.append(old)
    if links.by_target is not None:
        if old is not None:
            dropped.append(links.by_target.pop(old.start, None))
        if link is not None:
            dropped.append(links.by_target.get(link.start))
            links.by_target[link.start] = link
    if link is None:
        for slot in range(15, -1, -1):
            if page[slot] is not None:
                return DONE
        del links.pages[links.last_key]
        links.last_page = None


@cython.cfunc
def linked_fields(links: Links, start: i64, end: i64) -> list[Any]:
    """The fields from `start` to `end` that have a link. The collector must be paused."""
    fields: list[Any] = []
    key: i64 = start & ~127
    if (end - key) >> (0 if links.has_unaligned else 7) > len(links.pages):
        for key in links.pages:
            add_fields(fields, page_of(links, key), key, start, end)
        return fields
    while key < end:
        if not key & 0x78:
            add_fields(fields, page_of(links, key), key, start, end)
        key += 1 if links.has_unaligned else 128
    return fields


@cython.cfunc
def add_fields(fields: list[Any], page: list[Any] | None, key: i64, start: i64, end: i64) -> Done:
    slot: i64
    if page is not None:
        for slot in range(16):
            if page[slot] is not None and start <= key + 8 * slot < end:
                fields.append(key + 8 * slot)


@cython.cfunc
def all_links(links: Links) -> list[Any]:
    was_running = pause_collector()
    found = [link for page in links.pages.values() for link in page if link is not None]
    if links.waiting:
        found += [link for lost in links.waiting.values() for link in lost]
    resume_collector(was_running)
    return found


# C code may move the pointers about, as qsort does. Then a field's link is not for what it holds.


@cython.cfunc
@cython.inline
def link_for(links: Links, field: i64, address: i64) -> Share | None:
    """The link for the address that a field holds now, wherever it was stored."""
    link = get_link(links, field)
    return link if covers(link, address) else moved_link(links, address)


@cython.cfunc
def moved_link(links: Links, address: i64) -> Share | None:
    if links.by_target is None and links.pages:
        was_running = pause_collector()
        links.by_target = {cython.cast(Share, each).start: each for each in all_links(links)}
        resume_collector(was_running)
    return links.by_target.get(address) if links.by_target else None


@cython.cfunc
@cython.inline
def note_if_displaced(links: Links, field: i64) -> Done:
    """Call it before writing the field, and `find_displaced` afterwards."""
    old = get_link(links, field)
    if old is not None and not covers(old, load_bits(field, 8)):
        was_running = pause_collector()
        links.displaced = links.displaced or []
        resume_collector(was_running)
        links.displaced.append(old)


@cython.cfunc
@cython.inline
def replace_link(links: Links, field: i64, link: Share | None, dropped: list[Any]) -> cython.void:
    note_if_displaced(links, field)
    set_link(links, field, link, dropped)


@cython.cfunc
def find_displaced(
    links: Links, start: i64, end: i64, has_neighbours: cython.bint, dropped: list[Any]
) -> cython.void:
    """Looks through the bytes for the targets of displaced links, and drops those that are nowhere.
    It waits for enough of them to pay for the search. The table may serve other bytes too."""
    if not links.displaced:
        return
    link: Share
    was_running = pause_collector()
    try:
        extent = (start, end) if has_neighbours else None
        links.waiting = links.waiting or {}
        lost: list[Any] = links.waiting.setdefault(extent, [])
        for link in links.displaced:
            lost.append(link)
            if links.by_target is not None:
                links.by_target.setdefault(link.start, link)
        links.displaced = None
        if (end - start) >> 3 > 1024 * len(lost):
            return
        del links.waiting[extent]
        field: i64
        linked = linked_fields(links, start, end - 7)
        for field in linked:
            if not covers(get_link(links, field), load_bits(field, 8)):
                lost.append(get_link(links, field))
                set_link(links, field, None, dropped)
        dropped.append(links.by_target)
        dropped.append(lost)
        links.by_target = None
        by_start = {link.start: link for link in sorted(lost, key=reach_of)}
        starts = sorted(by_start)
        for field in linked + list(range((start + 7) & ~7, end - 7, 8)):
            address: i64 = load_bits(field, 8)
            if address >= starts[0] and get_link(links, field) is None:
                link = by_start[starts[bisect_right(starts, address) - 1]]
                if covers(link, address):
                    set_link(links, field, link, dropped)
    finally:
        resume_collector(was_running)


def reach_of(link: Share) -> Any:
    return link.end
