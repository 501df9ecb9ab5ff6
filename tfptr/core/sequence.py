"""Position..limit as a Python sequence."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import bounded_part, part_at
from tfptr.core.allocation import scratch
from tfptr.core.c_api import (
    HUGE,
    Class,
    P,
    PySlice_AdjustIndices,
    PySlice_Unpack,
    i64,
    plus,
    times,
)
from tfptr.core.layout import as_i64
from tfptr.core.pointer import Pointer
from tfptr.core.share import NARROWED, is_open, same_extent, whole_of
from tfptr.core.state import (
    checked_end,
    layout_of,
    memory_at_position,
    null_error,
    pointer_to,
    position_address,
    share_in,
    unknown_size,
)
from tfptr.errors import ArgumentError, BoundsError
from tfptr.runtime import as_slice


@cython.cfunc
def lacks_length(pointer: Pointer) -> cython.bint:
    """As a pointer is that C gave, or that was read from a field."""
    share = share_in(pointer)
    if pointer._limit or pointer._capacity:
        return False
    if share.is_sized or (share.is_stated and not share.is_text):
        return share.end - position_address(pointer) >= pointer._layout.size
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def elements_left(pointer: Pointer) -> i64:
    return max(0, plus(pointer._limit, -max(pointer._position, -HUGE)))


@cython.ccall
@cython.inline
@cython.exceptval(-1, check=False)
def length_of(pointer: Pointer) -> i64:
    """Raises if the pointer is null, or nothing has said how long it is."""
    if not pointer._address or not is_open(share_in(pointer)):
        raise null_error(pointer)
    if not pointer._limit and lacks_length(pointer):
        raise unknown_size(pointer)
    return elements_left(pointer)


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
@cython.inline
def states_size(pointer: Pointer, stop: i64) -> cython.bint:
    """Whether `p[:stop]` says what tfptr does not know. A struct from C may be the first of
    many."""
    if not pointer._limit:
        return lacks_length(pointer)
    share = share_in(pointer)
    return not (share.is_sized or share.is_stated or share.is_text) and stop > elements_left(
        pointer
    )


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


@cython.cfunc
@cython.inline
def unpack_slice(
    key: Any, start: cython.pointer[cython.Py_ssize_t], stop: cython.pointer[cython.Py_ssize_t]
) -> cython.bint:
    """Whether its step is 1."""
    step: cython.Py_ssize_t = 0
    try:
        PySlice_Unpack(key, start, stop, cython.address(step))
    except (TypeError, ValueError):
        as_slice(key, 0)  # raises the same, as an error of ours
        raise
    return step == 1


@cython.ccall
def slice_of(pointer: Pointer, key: Any) -> Any:
    start: cython.Py_ssize_t = 0
    stop: cython.Py_ssize_t = 0
    if not unpack_slice(key, cython.address(start), cython.address(stop)):
        raise ArgumentError("a pointer cannot skip elements; slice p.numpy() for a step")
    size: i64 = pointer._layout.size
    if min(start, stop) >= 0 and key.stop is not None and states_size(pointer, stop):
        return stated_part(pointer, times(start, size), max(0, stop - start))
    count: i64 = PySlice_AdjustIndices(
        length_of(pointer), cython.address(start), cython.address(stop), 1
    )
    if not count:  # to JavaCPP's calls, a limit of 0 alone would mean an unknown size
        return bounded_part(type(pointer), pointer, times(start, size), 0)
    return part_at(type(pointer), pointer, times(start, size), times(count, size), count)


@cython.no_gc_clear
@cython.cclass
class Array(Pointer):
    """The compiled part of the pointers to allocatable elements. A subclass says how to get and
    put the element at an offset, and how to assign to a slice."""

    def __len__(self) -> int:
        return elements_left(self)

    def __getitem__(self, key: Any, /) -> Any:
        return (
            slice_of(self, key) if type(key) is slice else self._get_at(offset_of_item(self, key))
        )

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if type(key) is slice:
            self._set_slice(key, value)
        else:
            self._put_at(offset_of_item(self, key), value)

    def _get_at(self, offset: Any) -> Any:
        raise NotImplementedError

    def _put_at(self, offset: Any, value: Any) -> None:
        raise NotImplementedError

    def _set_slice(self, key: Any, values: Any) -> None:
        raise NotImplementedError


@cython.ccall
def staged(cls: Class[P], values: list[Any]) -> P:
    """The values in scratch memory, from where one call can then copy them all or none."""
    elements: Any = scratch(cls, len(values))
    offset: i64 = 0
    for value in tuple(values):
        elements._put_at(offset, value)
        offset += layout_of(cls).size
    return elements  # type: ignore[no-any-return]
