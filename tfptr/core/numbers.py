"""Single numbers through a pointer: the elements of typed pointers, and the fields of structs."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import NO_LINKS, bounded_part, part_at, text_length, write, write_from
from tfptr.core.c_api import (
    Bytes,
    Done,
    PyBuffer_IsContiguous,
    PyObject_CheckBuffer,
    PySlice_AdjustIndices,
    PySlice_Unpack,
    PyUnicode_Decode,
    i64,
    plus,
    store_bits,
    times,
    u64,
)
from tfptr.core.layout import Layout, as_i64, encode_number, number_bits, read_number
from tfptr.core.links import move_or_fill_all
from tfptr.core.pointer import Pointer
from tfptr.core.share import NARROWED, memory_in, same_extent, whole_of
from tfptr.core.state import (
    checked_end,
    memory_at_position,
    null_error,
    pointer_to,
    position_address,
    reach,
    reach_in,
    share_in,
    unknown_size,
)
from tfptr.core.views import export_of, holds
from tfptr.errors import ArgumentError, BoundsError
from tfptr.runtime import MISSING, as_long_count, as_slice, as_span


@cython.cfunc
@cython.inline
def get_at(pointer: Pointer, layout: Layout, offset: i64) -> Any:
    address: i64 = 0
    _pin = reach_in(pointer, share_in(pointer), offset, layout.size, False, cython.address(address))
    return read_number(layout, address)


@cython.cfunc
@cython.inline
def put_at(pointer: Pointer, layout: Layout, offset: i64, value: Any) -> Done:
    address: i64 = 0
    if layout.codec is not None:
        return write(pointer, offset, encode_number(layout, value))
    bits: u64 = number_bits(layout, value)
    _pin = reach_in(pointer, share_in(pointer), offset, layout.size, True, cython.address(address))
    store_bits(address, layout.size, bits)


def get_number(pointer: Pointer, layout: Layout, offset: Any) -> Any:
    return get_at(pointer, layout, as_i64(offset, "the offset"))


def put_number(pointer: Pointer, layout: Layout, offset: Any, value: Any) -> None:
    put_at(pointer, layout, as_i64(offset, "the offset"), value)


def get_numbers(pointer: Pointer, count: Any) -> list[Any]:
    """`count` elements from the position."""
    layout, total = pointer._layout, as_i64(count, "the count")
    address: i64 = 0
    _pin = reach(pointer, 0, times(total, layout.size), False, cython.address(address))
    return [read_number(layout, address + index * layout.size) for index in range(total)]


def get_text(pointer: Pointer, encoding: bytes, unit: i64 = 1) -> str:
    address: i64 = 0
    size: i64 = times(text_length(pointer, unit), pointer._layout.size)
    _pin = reach(pointer, 0, size, False, cython.address(address))
    return PyUnicode_Decode(cython.cast(Bytes, address), size, encoding, b"replace")


def put_text(pointer: Pointer, units: bytes, unit: i64 = 1) -> None:
    """Writes encoded text and a terminator, and sets the limit to the end of the text."""
    limit = as_long_count(pointer._position + len(units) // pointer._layout.size, "the limit")
    write(pointer, 0, units + bytes(unit * pointer._layout.size))
    pointer._limit = limit


# ---- Position..limit as a Python sequence ----


@cython.cfunc
def lacks_length(pointer: Pointer) -> cython.bint:
    """As a pointer is that C gave, or that was read from a field."""
    share = share_in(pointer)
    if pointer._limit or pointer._capacity:
        return False
    if share.is_sized or (share.is_stated and not share.is_text):
        return share.end - position_address(pointer) >= pointer._layout.size
    return True


@cython.ccall
@cython.inline
@cython.exceptval(-1, check=False)
def length_of(pointer: Pointer) -> i64:
    """Raises if the pointer is null, or nothing has said how long it is."""
    if not pointer._address or memory_in(share_in(pointer)) is None:
        raise null_error(pointer)
    if not pointer._limit and lacks_length(pointer):
        raise unknown_size(pointer)
    return max(0, plus(pointer._limit, -max(pointer._position, -0x7FFF_FFFF_FFFF_FFFF)))


@cython.ccall
@cython.inline
@cython.exceptval(-1, check=False)
def offset_of_item(pointer: Pointer, key: Any) -> i64:
    """For a Python index, where -1 is the last element."""
    length, index = length_of(pointer), as_i64(key, "the index")
    if not -length <= index < length:
        raise BoundsError(f"index {key} is out of range for {length} elements")
    return times(index + length if index < 0 else index, pointer._layout.size)


@cython.cfunc
def stated_part(pointer: Pointer, offset: i64, count: i64) -> Any:
    """For `p[:n]`, which says how much C wrote. It is believed of the slice alone."""
    share, size = share_in(pointer), times(count, pointer._layout.size)
    if share.is_sized:
        return bounded_part(type(pointer), pointer, offset, size)
    address: i64 = 0
    memory_at_position(pointer, share, cython.address(address))
    part = same_extent(NARROWED, share, None, whole_of(share))
    part.start, part.is_stated = plus(address, offset), True
    part.end = checked_end(part.start, size)
    part.is_sized = not count  # or a limit of 0 would make it a text of unknown length
    return pointer_to(type(pointer), part, part.start, count)


@cython.ccall
def slice_of(pointer: Pointer, key: Any) -> Any:
    start: cython.Py_ssize_t = 0
    stop: cython.Py_ssize_t = 0
    step: cython.Py_ssize_t = 0
    try:
        PySlice_Unpack(key, cython.address(start), cython.address(stop), cython.address(step))
    except (TypeError, ValueError):
        as_slice(key, 0)  # raises the same, as an error of ours
        raise
    if step != 1:
        raise ArgumentError("a pointer cannot skip elements; slice p.numpy() for a step")
    size: i64 = pointer._layout.size
    if (
        not pointer._limit
        and min(start, stop) >= 0
        and key.stop is not None
        and lacks_length(pointer)
    ):
        return stated_part(pointer, times(start, size), max(0, stop - start))
    count: i64 = PySlice_AdjustIndices(
        length_of(pointer), cython.address(start), cython.address(stop), 1
    )
    if not count:  # to JavaCPP's calls, a limit of 0 alone would mean an unknown size
        return bounded_part(type(pointer), pointer, times(start, size), 0)
    return part_at(type(pointer), pointer, times(start, size), times(count, size), count)


@cython.cfunc
def copy_array(
    pointer: Pointer, array: Any, offset: Any, length: Any, into_pointer: cython.bint
) -> cython.bint:
    """Copies to or from a contiguous buffer of the pointer's own numbers. False for anything
    else."""
    if isinstance(array, Pointer) or not PyObject_CheckBuffer(array):
        return False
    export, size = export_of(array), pointer._layout.size
    buffer: cython.pointer[cython.Py_buffer] = cython.address(export.buffer)
    if not (buffer.ndim and holds(export, pointer._layout) and PyBuffer_IsContiguous(buffer, b"C")):
        return False
    start: i64 = 0
    count: i64 = buffer.len // size
    if offset is not None or length is not None:
        start, count = as_span(count, offset, length)
    elements: i64 = cython.cast(i64, buffer.buf) + start * size
    if into_pointer:
        write_from(pointer, 0, NO_LINKS, elements, count * size)
    elif not buffer.readonly:
        _pin = reach(pointer, 0, count * size, False, cython.address(start))
        move_or_fill_all(elements, True, start, count * size)
    return into_pointer or not buffer.readonly


@cython.no_gc_clear
@cython.cclass
class Numbers(Pointer):
    """The compiled part of the typed pointers."""

    @cython.binding(False)
    def get(self, first: Any = 0, offset: Any = None, length: Any = None, /) -> Any:
        """get($self, first=0, offset=None, length=None, /)\n--\n
        `get()` and `get(i)` read the element at, or `i` past, the position.

        `get(array)` and `get(array, offset, length)` fill a list or a writable buffer from the
        position, and return the pointer. Only the allocation bounds them, not the limit.
        """
        if type(first) is not int or offset is not None or length is not None:
            return (
                self
                if copy_array(self, first, offset, length, False)
                else self._get(first, offset, length)
            )
        return get_at(self, self._layout, times(as_i64(first, "the index"), self._layout.size))

    @cython.binding(False)
    def put(self, first: Any, value: Any = MISSING, /, *more: Any) -> Any:
        """put($self, first, value=..., /, *more)\n--\n
        `put(v)` and `put(i, v)` write the element at, or `i` past, the position.

        `put(array)`, `put(array, offset, length)` and `put(a, b, c)` write several from the
        position, and `put(pointer)` copies the bytes of that pointer's position..limit. A value
        that does not fit raises, and then nothing is written. Returns the pointer.
        """
        layout = self._layout
        if value is MISSING and (type(first) is int or type(first) is float):
            put_at(self, layout, 0, first)
        elif type(first) is int and not more:
            put_at(self, layout, times(as_i64(first, "the index"), layout.size), value)
        elif (
            len(more) > 1
            or (value is MISSING) == bool(more)
            or not copy_array(self, first, value if more else None, more[0] if more else None, True)
        ):
            self._put(first, value, more)
        return self

    def __getitem__(self, key: Any, /) -> Any:
        if type(key) is slice:
            return slice_of(self, key)
        return get_at(self, self._layout, offset_of_item(self, key))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if type(key) is slice:
            self._set_slice(key, value)
        else:
            put_at(self, self._layout, offset_of_item(self, key), value)

    def _get(self, array: Any, offset: Any, length: Any) -> Any:
        raise NotImplementedError

    def _put(self, first: Any, value: Any, more: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def _set_slice(self, key: Any, values: Any) -> None:
        raise NotImplementedError
