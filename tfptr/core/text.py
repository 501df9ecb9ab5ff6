"""Zero-terminated text: finding its end, reading it and writing it."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import NO_LINKS, range_size, room, write, write_from
from tfptr.core.allocation import allocate_elements
from tfptr.core.c_api import (
    HUGE,
    Bytes,
    Done,
    PyBytes_AS_STRING,
    PyUnicode_Decode,
    end_of_mapped_page,
    i64,
    load_bits,
    memchr,
    plus,
    strnlen,
    times,
)
from tfptr.core.layout import as_i64
from tfptr.core.pointer import Pointer
from tfptr.core.share import Share
from tfptr.core.state import (
    as_field,
    bounds_error,
    memory_at_position,
    position_address,
    reach_briefly,
    reach_in,
    share_in,
)
from tfptr.errors import BoundsError
from tfptr.runtime import (
    as_long_count,
    encode_text,
)

SMALLEST_PAGE = cython.declare(i64, 4096)


@cython.cfunc
def measure_text(pointer: Pointer, share: Share, size: i64, most: i64) -> cython.void:
    """Reading C's memory as text states that it is terminated, and so how far it goes."""
    address: i64 = 0
    if not pointer._address:
        return
    memory = memory_at_position(pointer, share, cython.address(address))
    end: i64 = address
    mapped: i64 = share.end if address >= share.start else address
    if memory.is_vouched and address == share.start:
        mapped = max(mapped, (address | SMALLEST_PAGE - 1) + 1)
    while (end - address) // size < most:
        while end + size > mapped:  # raw bytes that were taken for an address need not crash
            mapped = end_of_mapped_page(max(mapped, end))
            if not mapped:
                raise BoundsError(f"this {type(pointer).__name__} points to no terminated text")
        if size == 1:
            end += strnlen(cython.cast(Bytes, end), min(mapped - end, most - (end - address)) - 1)
        end += size
        if not load_bits(end - size, size):
            break
    share.end, share.is_text = max(share.end, end), True


@cython.cfunc
@cython.exceptval(-1, check=False)
def units_before_zero(pointer: Pointer, size: i64, count: i64) -> i64:
    """Among `count` units of `size` bytes."""
    address: i64 = 0
    length: i64 = 0
    _pin = reach_briefly(pointer, 0, count * size, False, cython.address(address))
    if size == 1:
        length = cython.cast(i64, memchr(cython.cast(Bytes, address), 0, count))
        return length - address if length else count
    while length < count and load_bits(address + length * size, size):
        length += 1
    return length


@cython.ccall
@cython.exceptval(-1, check=False)
def terminated_length(pointer: Pointer, most: Any = None, unit: i64 = 1) -> i64:
    """The units before the terminator, which must come within the extent or `most`. A unit of the
    encoding is `unit` elements."""
    size: i64 = unit * pointer._layout.size
    share = share_in(pointer)
    count: i64 = HUGE if most is None else as_i64(most, "the count")
    if not share.is_sized and (share.is_text or share.start == share.end):
        measure_text(pointer, share, size, count)
    available: i64 = room(pointer) // size
    length: i64 = units_before_zero(pointer, size, min(available, count))
    if length == available and length != count:
        if not available and not share.is_sized:
            raise bounds_error(pointer, share, position_address(pointer), size)
        raise BoundsError(
            f"this {type(pointer).__name__} has no terminator in its {available * unit} elements"
        )
    return length


@cython.ccall
@cython.exceptval(-1, check=False)
def text_length(pointer: Pointer, unit: i64 = 1) -> i64:
    """The elements of position..limit or, if that is empty, up to the terminator. The text of a
    `char[N]` ends at whichever comes first."""
    share, size = share_in(pointer), pointer._layout.size
    has_range: cython.bint = pointer._limit > pointer._position
    if share.is_sized and share.is_text:
        extent: i64 = range_size(pointer) if has_range else room(pointer)
        return unit * units_before_zero(pointer, unit * size, extent // (unit * size))
    if has_range:
        return range_size(pointer) // size
    return (
        unit * terminated_length(pointer, None, unit) if not share.is_sized or room(pointer) else 0
    )


def get_text(pointer: Pointer, encoding: bytes, unit: i64 = 1) -> str:
    address: i64 = 0
    size: i64 = times(text_length(pointer, unit), pointer._layout.size)
    is_brief: cython.bint = encoding == b"utf-8"  # another codec may be written in Python
    _pin = reach_in(pointer, share_in(pointer), 0, size, False, cython.address(address), is_brief)
    return PyUnicode_Decode(cython.cast(Bytes, address), size, encoding, b"replace")


def put_text(pointer: Pointer, units: bytes, unit: i64 = 1) -> None:
    """Writes encoded text and a terminator, and sets the limit to the end of the text."""
    end: i64 = plus(pointer._position, len(units) // pointer._layout.size)
    limit: i64 = as_field(end, "the limit", as_long_count)
    write(pointer, 0, units + b"\0\0\0\0"[: unit * pointer._layout.size])
    pointer._limit = limit


@cython.ccall
def allocate_text(pointer: Pointer, text: Any, allocator: Any = None, unit: i64 = 1) -> Done:
    """Makes `pointer` the owner of a str or its bytes. A terminator of `unit` elements is past
    the limit."""
    size: i64 = pointer._layout.size
    units: bytes = text if type(text) is bytes else encode_units(pointer, text)
    allocate_elements(pointer, len(units) // size + unit, True, allocator, False)
    write_from(pointer, 0, NO_LINKS, cython.cast(i64, PyBytes_AS_STRING(units)), len(units))
    pointer._limit -= unit


@cython.ccall
def encode_units(pointer: Pointer, text: Any) -> bytes:
    if not isinstance(text, str):
        return encode_text(text)
    if pointer._layout.size > 1:
        return text.encode(pointer._layout.encoding, "surrogatepass")
    try:
        return cython.cast(str, text).encode()
    except UnicodeError:
        return encode_text(text)  # raises the same, as an error of ours
