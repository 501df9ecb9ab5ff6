"""Numbers through a pointer: the elements of typed pointers, and the fields of structs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.access import NO_LINKS, copy, range_size, write, write_from
from tfptr.core.allocation import allocate_elements
from tfptr.core.c_api import (
    Done,
    PySlice_AdjustIndices,
    i64,
    is_index,
    store_bits,
    times,
    u64,
)
from tfptr.core.layout import Layout, as_i64, encode_number, number_bits, read_number
from tfptr.core.links import move_or_fill_all
from tfptr.core.pointer import Pointer
from tfptr.core.sequence import (
    Array,
    elements_left,
    length_of,
    offset_of_item,
    slice_of,
    unpack_slice,
)
from tfptr.core.state import new_pointer, reach, reach_briefly, reach_in, share_in
from tfptr.core.views import elements_in
from tfptr.runtime import MISSING, as_span

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Self


@cython.cfunc
@cython.inline
def get_at(pointer: Pointer, layout: Layout, offset: i64) -> Any:
    address: i64 = 0
    is_brief: cython.bint = layout.codec is None
    _pin = reach_in(
        pointer, share_in(pointer), offset, layout.size, False, cython.address(address), is_brief
    )
    return read_number(layout, address)


@cython.cfunc
@cython.inline
def put_at(pointer: Pointer, layout: Layout, offset: i64, value: Any) -> Done:
    address: i64 = 0
    if layout.codec is not None:
        return write(pointer, offset, encode_number(layout, value))
    bits: u64 = number_bits(layout, value)
    _pin = reach_in(
        pointer, share_in(pointer), offset, layout.size, True, cython.address(address), True
    )
    store_bits(address, layout.size, bits)


def get_number(pointer: Pointer, layout: Layout, offset: Any) -> Any:
    return get_at(pointer, layout, as_i64(offset, "the offset"))


def put_number(pointer: Pointer, layout: Layout, offset: Any, value: Any) -> None:
    put_at(pointer, layout, as_i64(offset, "the offset"), value)


def get_numbers(pointer: Pointer, count: Any) -> list[Any]:
    """`count` elements from the position."""
    layout: Layout = pointer._layout
    total: i64 = as_i64(count, "the count")
    address: i64 = 0
    _pin = reach(pointer, 0, times(total, layout.size), False, cython.address(address))
    numbers: list[Any] = [None] * total
    at: i64
    for at in range(total):
        numbers[at] = read_number(layout, address + at * layout.size)
    return numbers


def offset_accessors(layout: Layout) -> tuple[Any, Any]:
    """Methods that read and write a number at the position, or some bytes past it."""

    def get(self: Pointer, offset: Any = 0, /) -> Any:
        return get_at(self, layout, as_i64(offset, "the offset"))

    def put(self: Pointer, first: Any, value: Any = MISSING, /) -> Any:
        if value is MISSING:
            put_at(self, layout, 0, first)
        else:
            put_at(self, layout, as_i64(first, "the offset"), value)
        return self

    return get, put


@cython.cfunc
def copy_array(
    pointer: Pointer, array: Any, offset: Any, length: Any, into_pointer: cython.bint
) -> cython.bint:
    """Copies to or from what `elements_in` accepts. False for anything else."""
    is_whole: cython.bint = offset is None and length is None
    if isinstance(array, Pointer):
        return False
    buffer: cython.Py_buffer = cython.declare(cython.Py_buffer)
    holder = elements_in(array, pointer._layout, cython.address(buffer), into_pointer and is_whole)
    if holder is None:
        return False
    size: i64 = pointer._layout.size
    start: i64 = 0
    count: i64 = cython.cdiv(buffer.len, size)
    if not is_whole:
        start, count = as_span(count, offset, length)
    elements: i64 = cython.cast(i64, buffer.buf) + start * size
    if into_pointer:
        write_from(pointer, 0, NO_LINKS, elements, count * size)
    elif not buffer.readonly:
        _pin = reach_briefly(pointer, 0, count * size, False, cython.address(start))
        move_or_fill_all(elements, True, start, count * size)
    return into_pointer or not buffer.readonly


@cython.cfunc
def copy_to_slice(pointer: Pointer, key: Any, values: Any) -> cython.bint:
    """Likewise, for a slice with no step and just as many values."""
    start: cython.Py_ssize_t = 0
    stop: cython.Py_ssize_t = 0
    if not unpack_slice(key, cython.address(start), cython.address(stop)):
        return False
    count: i64 = PySlice_AdjustIndices(
        length_of(pointer), cython.address(start), cython.address(stop), 1
    )
    if isinstance(values, Pointer) and not elements_left(values):
        return False
    buffer: cython.Py_buffer = cython.declare(cython.Py_buffer)
    holder, size = (
        elements_in(values, pointer._layout, cython.address(buffer)),
        pointer._layout.size,
    )
    if holder is None or buffer.len != times(count, size):
        return False
    write_from(pointer, times(start, size), NO_LINKS, cython.cast(i64, buffer.buf), buffer.len)
    return True


@cython.no_gc_clear
@cython.cclass
class Numbers(Array):
    """The compiled part of the typed pointers."""

    @classmethod
    def uninitialized(cls, count: SupportsIndex, *, allocator: Any = None) -> Self:
        """`count` elements that hold whatever was there before, 64-byte aligned."""
        pointer = new_pointer(cls)
        allocate_elements(pointer, count, False, allocator, False)
        return pointer  # type: ignore[return-value]

    @cython.binding(False)
    def get(self, first: Any = 0, offset: Any = None, length: Any = None, /) -> Any:
        """get($self, first=0, offset=None, length=None, /)\n--\n
        `get()` and `get(i)` read the element at, or `i` past, the position.

        `get(array)` and `get(array, offset, length)` fill a list or a writable buffer from the
        position, and return the pointer. Only the allocation bounds them, not the limit.
        """
        if not is_index(first) or offset is not None or length is not None:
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
        if value is MISSING and (type(first) is float or is_index(first)):
            put_at(self, layout, 0, first)
        elif not more and is_index(first):
            put_at(self, layout, times(as_i64(first, "the index"), layout.size), value)
        elif value is MISSING and isinstance(first, Pointer):
            copy(self, 0, first, range_size(first))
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
        if type(key) is not slice:
            put_at(self, self._layout, offset_of_item(self, key), value)
        elif not copy_to_slice(self, key, value):
            self._set_slice(key, value)

    def _get(self, array: Any, offset: Any, length: Any) -> Any:
        raise NotImplementedError

    def _put(self, first: Any, value: Any, more: tuple[Any, ...]) -> None:
        raise NotImplementedError
