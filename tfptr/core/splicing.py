"""Replacing some of a vector's elements, and moving their links to match."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import (
    Done,
    Dynamic,
    i64,
    load_bits,
    pause_collector,
    resume_collector,
    times,
)
from tfptr.core.holders import table_of
from tfptr.core.links import link_within
from tfptr.core.memory import LARGEST
from tfptr.core.share import FIXED, Share, revoke, same_extent
from tfptr.core.table import (
    find_displaced,
    get_link,
    linked_fields,
    note_if_displaced,
    set_link,
)
from tfptr.core.vector import (
    STALE,
    TO_THE_END,
    Storage,
    check_generation,
    check_range,
    current_elements,
    empty_elements,
    is_unchanged,
)
from tfptr.runtime import lib, reclaim, refusal

c_splice = cython.declare(Dynamic, lib.tfp_py_vector_splice)


@cython.cfunc
def splice(
    storage: Storage,
    index: i64,
    removed: i64,
    added: i64,
    data: i64,
    links: list[Any] | None,
    generation: i64,
    expected_size: i64,
) -> cython.bint:
    """Replaces elements with those at `data`, whose words have these links, or with zeros. False,
    with nothing done, if there is an `expected_size` and the vector has another."""
    dropped: list[Any] = []
    has_reclaimed: cython.bint = False
    while True:
        elements, seen = current_elements(storage), storage.generation
        size: i64 = storage.size
        if expected_size >= 0 and size != expected_size:
            return False
        check_generation(generation, seen)
        at: i64 = size if index == TO_THE_END else index
        gone: i64 = size - at if removed == TO_THE_END else removed
        check_range(at, gone, size)
        wanted: i64 = times(size - gone + min(added, LARGEST + 1), storage.element_size)
        status: i64 = -lib.TFP_NO_MEMORY if wanted > LARGEST else 0
        references = None
        with cython.critical_section(storage, elements.links):
            is_current: cython.bint = is_unchanged(storage, elements, seen, size)
            if is_current and not status:
                note_removed(storage, at, gone)
                status = c_splice(storage.header, storage.element_size, at, gone, data, added)
            if is_current and not status:
                references = record_splice(storage, at, gone, added, links, dropped)
        if not is_current:
            continue
        if not status:
            if references is not None:
                revoke(references, STALE)
            return True
        if has_reclaimed or wanted > LARGEST or not reclaim(-status, wanted):
            raise refusal(-status, wanted)
        has_reclaimed = True


@cython.cfunc
def note_removed(storage: Storage, at: i64, gone: i64) -> Done:
    links = table_of(storage.elements)
    field: i64 = storage.begin + at * storage.element_size
    end: i64 = field + gone * storage.element_size
    end = end if links.pages else field
    while field + 8 <= end:
        note_if_displaced(links, field)
        field += 1 if links.has_unaligned else 8


@cython.cfunc
def record_splice(
    storage: Storage,
    at: i64,
    gone: i64,
    added: i64,
    added_links: list[Any] | None,
    dropped: list[Any],
) -> Share | None:
    """Brings the links up to date with what C has done. Returns the references, if they are
    stale."""
    width, old_begin, old_size = storage.element_size, storage.begin, storage.size
    begin: i64 = load_bits(storage.header, 8)
    old = storage.elements
    links = table_of(old)
    tail: i64 = old_begin + (at + gone) * width
    shift: i64 = (added - gone) * width
    field: i64
    link: Share | None
    was_running = pause_collector()
    try:
        moving = []
        if begin != old_begin or shift:
            first: i64 = old_begin if begin != old_begin else old_begin + at * width
            fields = linked_fields(links, first, old_begin + old_size * width)
            moving = [(field, get_link(links, field)) for field in fields]
        if begin != old_begin:  # views of the old storage keep the old targets
            dropped.append(old)
            storage.elements = empty_elements()
            storage.elements.block = lib.tfp_py_pin(begin)
            waiting = [each for lost in (links.waiting or {}).values() for each in lost]
            displaced, links = links.displaced or [], table_of(storage.elements)
            links.displaced = waiting + displaced
            if storage.is_disowned:
                lib.tfp_py_disown(begin)
            else:
                lib.tfp_py_track(begin, lib.tfp_py_size(begin))
        else:
            for field, _ in moving:
                set_link(links, field, None, dropped)
        for field, link in moving:
            if field >= tail or field < old_begin + at * width:
                if link is not None and link.is_inward and begin != old_begin:
                    link = same_extent(FIXED, link, old, None)
                set_link(
                    links,
                    field - old_begin + begin + (shift if field >= tail else 0),
                    link,
                    dropped,
                )
        start: i64 = begin + at * width
        word: i64
        if added_links:
            for word in range(len(added_links)):
                link = link_within(cython.cast(Share, added_links[word]), links)
                set_link(links, start + 8 * word, link, dropped)
        elif not shift:
            for field in linked_fields(links, start, start + added * width):
                set_link(links, field, None, dropped)
    finally:
        resume_collector(was_running)
    storage.begin, storage.size = begin, old_size - gone + added
    find_displaced(links, begin, begin + storage.size * width, False, dropped)
    if begin == old_begin and (not shift or (shift > 0 and at + gone == old_size)):
        return None
    references, storage.references = storage.references, None
    storage.generation += 1
    return references
