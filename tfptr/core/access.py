"""Reading, writing and copying through a pointer. Offsets and sizes are in bytes, from its
position.

Each call checks all that it touches, and changes all of it or nothing.
"""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import (
    HUGE,
    Bytes,
    Class,
    Done,
    P,
    PyBuffer_IsContiguous,
    PyBytes_FromStringAndSize,
    i64,
    memchr,
    memcmp,
    plus,
    times,
)
from tfptr.core.layout import Layout, as_i64, as_size
from tfptr.core.links import (
    link_to,
    load_link,
    long_job,
    observe,
    share_from,
    store_link,
    write_bytes,
)
from tfptr.core.memory import Memory, count_pin, new_memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, NARROWED, Share, notes_of, same_extent, whole_of
from tfptr.core.state import (
    as_pointer,
    layout_of,
    memory_at_position,
    null_error,
    pointer_to,
    position_address,
    reach,
    reach_briefly,
    reach_in,
    share_in,
    unknown_size,
)
from tfptr.core.views import View, export_of, new_view
from tfptr.errors import ArgumentError
from tfptr.runtime import as_integer, wrong_type

# The source of bytes that hold no stored pointers.
NO_LINKS = cython.declare(Memory, new_memory(None, None))


@cython.ccall
@cython.exceptval(-1, check=False)
def range_size(pointer: Pointer) -> i64:
    """The bytes that bulk calls cover: position..limit, or one element if there is no limit."""
    position: i64 = pointer._position
    limit: i64 = pointer._limit
    if not limit:
        share = share_in(pointer)
        return 0 if share.is_sized and share.start == share.end else pointer._layout.size
    if limit < position:
        raise ArgumentError(f"the limit ({limit}) is below the position ({position})")
    return times(plus(limit, -max(position, -HUGE)), pointer._layout.size)


@cython.ccall
@cython.exceptval(-1, check=False)
def room(pointer: Pointer) -> i64:
    """The bytes from the position to the end of the extent."""
    address: i64 = 0
    share = share_in(pointer)
    reach_in(pointer, share, 0, 0, False, cython.address(address), True)
    return share.end - address


@cython.cfunc
def window_of(pointer: Pointer, layout: Layout | None) -> View:
    """A view of position..limit."""
    address: i64 = 0
    size: i64 = pointer._layout.size
    share = share_in(pointer)
    if pointer._limit:
        size = range_size(pointer)
    elif share.is_text and not share.is_sized:  # measuring its text has not given it a size
        raise unknown_size(pointer)
    elif pointer._capacity or (share.is_sized and room(pointer) < size):
        size = 0  # otherwise, as in JavaCPP, a pointer with no size stands for one element
    memory = reach_in(pointer, share, 0, size, False, cython.address(address))
    return new_view(memory, address, size, share.is_readonly, layout)


@cython.ccall
def view(pointer: Pointer, offset: Any, size: Any, writes: cython.bint = False) -> View:
    """A buffer of those bytes, with their `address` and `memory`. It pins them while it lives."""
    address: i64 = 0
    count: i64 = as_i64(size, "the size")
    share = share_in(pointer)
    memory = reach_in(
        pointer, share, as_i64(offset, "the offset"), count, writes, cython.address(address)
    )
    return new_view(memory, address, count, share.is_readonly)


@cython.ccall
def view_at_position(pointer: Pointer, is_for_call: cython.bint = False) -> View | None:
    """An empty view, for giving the position's address to C. None if the pointer is null without
    having been closed. One that is only for a call does not keep a handle from being closed."""
    address: i64 = 0
    if not pointer._address:
        return None
    memory = memory_at_position(pointer, share_in(pointer), cython.address(address))
    empty = new_view(memory, address, 0)
    if is_for_call and empty.is_pin and not memory.is_loan:
        empty.is_pin = not count_pin(memory, -1)
    return empty


def read(pointer: Pointer, offset: Any, size: Any) -> bytes:
    address: i64 = 0
    count: i64 = as_i64(size, "the size")
    _pin = reach_briefly(
        pointer, as_i64(offset, "the offset"), count, False, cython.address(address)
    )
    return PyBytes_FromStringAndSize(cython.cast(Bytes, address), count)


@cython.cfunc
def write_from(pointer: Pointer, offset: i64, source: Memory | None, origin: i64, size: i64) -> Any:
    address: i64 = 0
    share = share_in(pointer)
    is_brief: cython.bint = size < long_job and (source is None or source is NO_LINKS)
    is_brief &= share.is_owner  # C's memory may have links
    memory = reach_in(pointer, share, offset, size, True, cython.address(address), is_brief)
    return write_bytes(share, memory, address, source, origin, size)


@cython.ccall
def write(pointer: Pointer, offset: Any, data: Any) -> Done:
    """Copies in the bytes of a contiguous buffer."""
    export = export_of(data)
    if not PyBuffer_IsContiguous(cython.address(export.buffer), b"C"):
        raise ArgumentError("the bytes to write must be contiguous")
    origin: i64 = cython.cast(i64, export.buffer.buf)
    write_from(pointer, as_i64(offset, "the offset"), NO_LINKS, origin, export.buffer.len)


@cython.ccall
def fill(pointer: Pointer, byte: Any, size: Any) -> cython.void:
    low_byte: i64 = (byte if type(byte) is int else as_integer(byte, "the byte")) & 0xFF
    write_from(pointer, 0, None, low_byte, as_size(size))


@cython.ccall
def copy(target: Pointer, offset: Any, source: Pointer, size: Any) -> Done:
    """memmove from the position of `source`, taking the stored pointers along."""
    origin: i64 = 0
    count: i64 = as_size(size)
    memory = reach(source, 0, count, False, cython.address(origin))
    write_from(target, as_i64(offset, "the offset"), memory, origin, count)


def scatter(target: Pointer, indices: Any, source: Pointer) -> None:
    """Copies consecutive elements of `source` to a range of indices of `target`."""
    size: i64 = target._layout.size
    count: i64 = len(indices)
    first: i64 = as_i64(indices.start if count else 0, "the index")
    step: i64 = as_i64(indices.step, "the step")
    origin: i64 = 0
    to: i64 = 0
    share = share_in(target)
    from_memory = reach(source, 0, times(count, size), False, cython.address(origin))
    if step == 1 or count < 2:
        write_from(target, times(first, size), from_memory, origin, count * size)
        return
    reach_in(target, share, times(indices[count - 1], size), size, True, cython.address(to))
    memory = reach_in(target, share, times(first, size), size, True, cython.address(to))
    dropped = []  # kept to the end, so that no deallocator finds the work half done
    for first in range(count):
        replaced = write_bytes(
            share, memory, to + first * step * size, from_memory, origin + first * size, size
        )
        if replaced is not None:
            dropped.append(replaced)


def compare(one: Any, other: Any, size: Any) -> int:
    first, second = as_pointer(one, "the first pointer"), as_pointer(other, "the second pointer")
    left: i64 = 0
    right: i64 = 0
    count: i64 = as_size(size)
    _pin = reach_briefly(first, 0, count, False, cython.address(left))
    _other_pin = reach_briefly(second, 0, count, False, cython.address(right))
    if count < long_job:
        return memcmp(cython.cast(Bytes, left), cython.cast(Bytes, right), count)
    with cython.nogil:
        order: cython.int = memcmp(cython.cast(Bytes, left), cython.cast(Bytes, right), count)
    return order


@cython.ccall
@cython.exceptval(-2, check=False)
def find(pointer: Pointer, byte: cython.int, size: Any) -> i64:
    """The offset of the first such byte among `size`, or -1."""
    start: i64 = 0
    count: i64 = as_i64(size, "the size")
    _pin = reach_briefly(pointer, 0, count, False, cython.address(start))
    if count < long_job:
        found: i64 = cython.cast(i64, memchr(cython.cast(Bytes, start), byte, count))
    else:
        with cython.nogil:
            found = cython.cast(i64, memchr(cython.cast(Bytes, start), byte, count))
    return found - start if found else -1


# ---- Other pointers to the same bytes ----


def part_of(cls: Class[P], pointer: Pointer, offset: Any, size: Any, capacity: i64) -> P:
    """A cast to some of the bytes."""
    return part_at(cls, pointer, as_i64(offset, "the offset"), as_i64(size, "the size"), capacity)


@cython.cfunc
@cython.inline
def part_at(cls: Class[P], pointer: Pointer, offset: i64, size: i64, capacity: i64) -> P:
    address: i64 = 0
    share = share_in(pointer)
    reach_in(pointer, share, offset, size, False, cython.address(address), True)
    return pointer_to(cls, share, address, capacity)


@cython.ccall
def bounded_part(
    cls: Class[P], pointer: Pointer, offset: i64, size: i64, is_text: cython.bint = False
) -> P:
    """As `part_of`, and it can reach no other bytes. A size of -1 stands for all that follow."""
    address: i64 = 0
    share = share_in(pointer)
    reach_in(pointer, share, offset, max(size, 0), False, cython.address(address))
    part = same_extent(NARROWED, share, None, whole_of(share))
    part.start, part.is_text = address, is_text
    if size >= 0:
        part.end, part.is_sized = address + size, True
    return pointer_to(cls, part, address, (part.end - address) // layout_of(cls).size)


@cython.ccall
def pinning_pointer(
    cls: Class[P], pointer: Pointer, offset: i64, keeps_open: cython.bint = False
) -> P:
    """A pointer to the same memory that owns nothing and pins it, as one read from a field does."""
    address: i64 = 0
    share = share_in(pointer)
    memory = reach_in(pointer, share, offset, 0, False, cython.address(address))
    if not keeps_open:
        return pointer_to(cls, share_from(checked_link(pointer, share), memory, address), address)
    link = same_extent(FIXED, share, memory, None)
    notes_of(link).kept = share
    return pointer_to(cls, link, address)


# ---- Stored pointers ----


@cython.cfunc
@cython.inline
def checked_link(pointer: Pointer, share: Share) -> Share:
    link = link_to(share)
    if link is None:
        raise null_error(pointer)
    return link


@cython.cfunc
@cython.inline
def link_for_storing(target: Any, expected: Any, address: cython.pointer[i64]) -> Share | None:
    """Finds what a field gets for a pointer of the class `expected`, or for None."""
    address[0] = 0
    if target is None:
        return None
    if type(target) is not expected and not isinstance(target, expected):
        raise wrong_type("the value", f"a {expected.__name__} or None", target)
    pointer: Pointer = cython.cast(Pointer, target)
    if not pointer._address:
        return None
    share = share_in(pointer)
    link = checked_link(pointer, share)
    address[0] = position_address(pointer)
    if not link.start <= address[0] <= link.end:  # allowed only where foreign memory is unknown
        memory_at_position(pointer, share, address)
        link = same_extent(FIXED, link, link.memory, link.parent)
        link.start = link.end = address[0]
    return link


@cython.ccall
def store(
    pointer: Pointer,
    offset: Any,
    target: Any,
    expected: Any,
    length_offset: Any = None,
    length: i64 = 0,
) -> Done:
    """Stores a pointer of the class `expected`, or None; and with it, perhaps, a length."""
    field: i64 = 0
    length_at: i64 = 0
    address: i64 = 0
    share = share_in(pointer)
    memory = reach_in(pointer, share, as_i64(offset, "the offset"), 8, True, cython.address(field))
    if length_offset is not None:
        reach_in(pointer, share, length_offset, 8, True, cython.address(length_at))
    observe(memory, field, 8)
    link = link_for_storing(target, expected, cython.address(address))
    store_link(share, memory, field, address, link, length_at, length)


@cython.ccall
def load(cls: Class[P], pointer: Pointer, offset: Any) -> P | None:
    """The pointer in a field, as an object of `cls`; None if it is null."""
    field: i64 = 0
    address: i64 = 0
    memory = reach(pointer, as_i64(offset, "the offset"), 8, False, cython.address(field))
    observe(memory, field, 8)
    link = load_link(memory, field, cython.address(address))
    return pointer_to(cls, share_from(link, memory, address), address) if address else None
