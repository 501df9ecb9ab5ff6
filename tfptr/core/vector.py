"""`Storage`: a vector's elements, the pointers stored in them, and who may still refer to them."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import link_for_storing
from tfptr.core.allocation import scratch
from tfptr.core.c_api import (
    Class,
    Done,
    P,
    PyBytes_AS_STRING,
    PyBytes_FromStringAndSize,
    i64,
    load_bits,
    pause_collector,
    resume_collector,
    store_bits,
    swap_item,
)
from tfptr.core.holders import table_of
from tfptr.core.layout import as_i64
from tfptr.core.links import carried_links, share_from, write_linked
from tfptr.core.memory import Memory, new_memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, Share, new_share, revoke
from tfptr.core.splicing import splice
from tfptr.core.state import layout_of, pointer_to, reach
from tfptr.core.table import (
    Links,
    link_for,
    new_links,
)
from tfptr.errors import BoundsError, NullPointerError
from tfptr.runtime import lib

STALE = "its vector has moved, shrunk or been closed"
TO_THE_END = cython.declare(i64, -1)  # as an index, or as the number of elements to remove


@cython.final
@cython.no_gc_clear
@cython.cclass
class Storage:
    """The payload of a vector's Memory, whose bytes are the `tfp_vector`."""

    header: i64
    header_pin: Memory  # for a caller who is still using this when the vector is closed
    element_size = cython.declare(i64, visibility="readonly")
    begin = cython.declare(i64, visibility="readonly")
    size = cython.declare(i64, visibility="readonly")
    generation = cython.declare(i64, visibility="readonly")  # changes when references go stale
    elements: Memory  # has the block
    references: Share | None
    is_disowned: cython.bint

    def __init__(self, element_size: i64, header: i64) -> None:
        self.header, self.element_size, self.elements = header, element_size, empty_elements()
        self.header_pin = new_memory(lib.tfp_py_pin(header), None)

    def __dealloc__(self) -> None:
        if self.elements.block is not None:
            lib.tfp_py_close(self.elements.block)

    def own_bytes(self) -> int:
        """The size of the storage, used or not."""
        block = current_elements(self).block
        return 0 if block is None else lib.tfp_py_size(block)

    def disown(self) -> None:
        self.is_disowned = True
        elements = current_elements(self)
        if elements.block is not None:
            lib.tfp_py_disown(elements.block)

    def invalidate(self) -> None:
        """Ends every reference to an element."""
        with cython.critical_section(self):
            references, self.references = self.references, None
            self.generation += 1
        if references is not None:
            revoke(references, STALE)

    def reference(self, cls: Any, index: Any) -> Any:
        """A pointer to one element, which is null once the elements have moved or shrunk."""
        at: i64 = as_i64(index, "the index")
        fresh = new_share(FIXED, None, 0, 0)
        fresh.is_lent = True
        with cython.critical_section(self):
            begin, size = self.begin, self.size
            if self.references is None:
                fresh.memory, fresh.start, self.references = self.elements, begin, fresh
            references = self.references
            references.end = begin + size * self.element_size
        check_range(at, 1, size)
        return pointer_to(cls, references, begin + at * self.element_size)

    def pointer(self, cls: Class[P], index: Any, generation: i64 = -1) -> P | None:
        """One element of a vector of pointers."""
        return element_at(self, cls, as_i64(index, "the index"), generation)  # type: ignore[no-any-return]

    def pointers(self, cls: Class[P], indices: Any = None) -> list[P | None]:
        """The elements of a vector of pointers at a range of indices, or all of them."""
        first: i64 = 0 if indices is None else as_i64(indices.start, "the index")
        step: i64 = 1 if indices is None else as_i64(indices.step, "the step")
        wanted: i64 = -1 if indices is None else len(indices)
        index: i64
        address: i64
        is_done: cython.bint = False
        while not is_done:
            elements, seen = current_elements(self), self.generation
            size: i64 = self.size
            count: i64 = size if wanted < 0 else wanted
            if count:
                check_range(first, 1, size)
                check_range(first + (count - 1) * step, 1, size)
            found: list[Any] = [None] * count
            words = PyBytes_FromStringAndSize(cython.NULL, 8 * count)
            copy: i64 = cython.cast(i64, PyBytes_AS_STRING(words))
            links = table_of(elements)
            with cython.critical_section(self, links):
                is_done = is_unchanged(self, elements, seen, size)
                for index in range(count if is_done else 0):
                    field: i64 = self.begin + 8 * (first + index * step)
                    address = load_bits(field, 8)
                    store_bits(copy + 8 * index, 8, address)
                    if address:
                        swap_item(found, index, link_for(links, field, address))
        was_running = pause_collector()  # it would find no garbage among these
        try:
            for index in range(count):
                address = load_bits(copy + 8 * index, 8)
                if address:
                    share = share_from(cython.cast(Share, found[index]), elements, address)
                    swap_item(found, index, pointer_to(cls, share, address))
        finally:
            resume_collector(was_running)
        return found

    def pop(self, cls: Class[P]) -> P | None:
        """Removes the last element of a vector of pointers, and returns it."""
        while True:
            size, generation = self.size, self.generation
            check_range(size - 1, 1, size)
            try:
                last = self.pointer(cls, size - 1, generation)
                if splice(self, size - 1, 1, 0, 0, None, generation, size):
                    return last
            except (NullPointerError, BoundsError):  # another thread has changed the vector
                pass

    def resize(self, count: Any) -> None:
        wanted: i64 = as_i64(count, "the size")
        while True:
            size: i64 = self.size
            kept: i64 = min(size, wanted)
            if splice(self, kept, size - kept, wanted - kept, 0, None, -1, size):
                return

    def put_pointers(
        self, index: Any, removed: Any, targets: Any, cls: Any, generation: i64 = -1
    ) -> None:
        """Replaces `removed` elements at `index` with pointers of the class `cls`, or None. An
        index of None is the end, and removing None is removing all."""
        links: list[Any] = list(targets)
        words: bytes = PyBytes_FromStringAndSize(cython.NULL, 8 * len(links))
        data: i64 = cython.cast(i64, PyBytes_AS_STRING(words))
        address: i64 = 0
        at: cython.Py_ssize_t
        for at in range(len(links)):
            swap_item(links, at, link_for_storing(links[at], cls, cython.address(address)))
            store_bits(data + 8 * at, 8, address)
        splice(
            self,
            index_in(self, index),
            TO_THE_END if removed is None else removed,
            len(links),
            data,
            links,
            generation,
            -1,
        )

    def put_elements(self, index: Any, removed: Any, source: Pointer, count: i64) -> None:
        """Likewise with `count` elements from `source`, which no other thread may have."""
        data: i64 = 0
        size: i64 = count * self.element_size
        memory = reach(source, 0, size, False, cython.address(data))
        links = [None] * (size // 8 if memory.links is not None else 0)
        for offset, link in carried_links(memory.links, data, data + size):
            links[offset // 8] = link
        splice(
            self,
            index_in(self, index),
            TO_THE_END if removed is None else removed,
            count,
            data,
            links,
            -1,
            -1,
        )

    def snapshot(self, cls: Any) -> Any:
        """A copy of the elements, as a pointer of `cls` that no scope or figure sees."""
        while True:
            elements, size = current_elements(self), self.size
            copy: Pointer = scratch(cls, size * self.element_size // layout_of(cls).size)
            links = table_of(cython.cast(Memory, copy._share.memory))
            dropped: list[Any] = []
            with cython.critical_section(self, elements.links):
                if self.elements is elements and self.size == size:
                    write_linked(
                        links,
                        copy._address,
                        elements,
                        self.begin,
                        size * self.element_size,
                        dropped,
                    )
                    return copy


@cython.cfunc
@cython.inline
def element_at(storage: Storage, cls: Any, index: i64, generation: i64) -> Any:
    address: i64 = 0
    link: Share | None = None
    is_current: cython.bint = False
    while not is_current:
        elements, seen, size = current_elements(storage), storage.generation, storage.size
        check_generation(generation, seen)
        check_range(index, 1, size)
        links = cython.cast(Links, elements.links)
        with cython.critical_section(storage, links):
            is_current = is_unchanged(storage, elements, seen, size)
            address = load_bits(storage.begin + 8 * index, 8) if is_current else 0
            link = link_for(links, storage.begin + 8 * index, address) if address else None
    return pointer_to(cls, share_from(link, elements, address), address) if address else None


@cython.cfunc
def empty_elements() -> Memory:
    elements = new_memory(None, None)
    elements.links = new_links()
    return elements


@cython.cfunc
@cython.inline
def current_elements(storage: Storage) -> Memory:
    with cython.critical_section(storage):
        return storage.elements


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_unchanged(storage: Storage, elements: Memory, generation: i64, size: i64) -> cython.bint:
    return (
        storage.elements is elements and storage.generation == generation and storage.size == size
    )


@cython.cfunc
@cython.inline
def check_range(index: i64, count: i64, size: i64) -> Done:
    if index < 0 or count > size - index:
        raise BoundsError(
            f"index {index + max(count - 1, 0)} is out of range for a vector of {size}"
        )


@cython.cfunc
@cython.inline
@cython.exceptval(-2, check=False)
def index_in(storage: Storage, index: Any) -> i64:
    if index is None:
        return TO_THE_END
    at: i64 = as_i64(index, "the index")
    if at < 0:
        check_range(at, 1, storage.size)
    return at


@cython.cfunc
@cython.inline
def check_generation(expected: i64, generation: i64) -> Done:
    if expected >= 0 and expected != generation:
        raise NullPointerError(f"this iterator is stale: {STALE}")
