"""The fields of structs: their accessors, and assignment to them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.access import NO_LINKS, load, part_at, store, write_from
from tfptr.core.adoption import open_memory
from tfptr.core.c_api import (
    Bytes,
    Done,
    PyBytes_AS_STRING,
    PyBytes_FromStringAndSize,
    generic_assign,
    i64,
    load_bits,
    memcpy,
    memset,
    plus,
    store_bits,
    times,
    u64,
)
from tfptr.core.conversion import Conversion, bytes_for_c, target_to_store
from tfptr.core.layout import Layout, as_i64, number_bits, read_number
from tfptr.core.numbers import get_at, put_at
from tfptr.core.pointer import Pointer
from tfptr.core.state import layout_of, memory_at_position, reach_briefly, share_in
from tfptr.core.user_data import is_token, user_object
from tfptr.runtime import MISSING

if TYPE_CHECKING:
    from collections.abc import Callable


@cython.cclass
class Access:
    """How to read and write a value of one C type, at an offset from a pointer's position.

    It is a `number`; or else a pointer with a `conversion`, or a struct with none, that is read as
    the class `kind()`. That is called on first use, so that a struct can point to one declared
    later. A subclass supplies the other cases, and the writing of structs.
    """

    number: Layout | None
    conversion: Conversion | None
    kind: Any
    cls: Any
    # A bit field is `width` bits of an integer of the type `unit`, above its lowest `shift`.
    unit = cython.declare(Layout, visibility="public")
    shift = cython.declare(i64, visibility="public")
    width = cython.declare(i64, visibility="public")
    # An array of numbers has `room` bytes, and takes what a pointer to its `elements` does.
    elements = cython.declare(Conversion, visibility="public")
    room = cython.declare(i64, visibility="public")

    def __init__(self, number: Any = None, kind: Any = None, conversion: Any = None) -> None:
        self.number, self.kind, self.conversion = number, kind, conversion

    def _read(self, pointer: Any, offset: Any) -> Any:
        raise NotImplementedError

    def _write(self, pointer: Any, offset: Any, value: Any) -> None:
        raise NotImplementedError

    def read(self, pointer: Pointer, offset: Any) -> Any:
        return read_field(self, pointer, as_i64(offset, "the offset"))

    def write(self, pointer: Pointer, offset: Any, value: Any) -> None:
        write_field(self, pointer, as_i64(offset, "the offset"), value)

    def accessor(self, offset: i64) -> Callable[..., Any]:
        """A method that reads the value at `offset`, or writes it and returns the pointer."""

        def access(pointer: Pointer, value: Any = MISSING, /) -> Any:
            if value is MISSING:
                return read_field(self, pointer, offset)
            write_field(self, pointer, offset, value)
            return pointer

        return access

    def handle_accessor(self, offset: i64) -> Callable[..., Any] | None:
        """Likewise for a handle, which vouches for its object. None unless the value is a plain
        number: any other may need the struct to be lent."""
        if self.number is None or self.number.codec is not None:
            return None

        def access(handle: Pointer, value: Any = MISSING, /) -> Any:
            number: Layout = cython.cast(Layout, self.number)
            bits: u64 = 0 if value is MISSING else number_bits(number, value)
            address: i64 = 0
            share = share_in(handle)
            _pin = open_memory(handle, share)
            memory_at_position(handle, share, cython.address(address))
            if value is MISSING:
                return read_number(number, address + offset)
            store_bits(address + offset, number.size, bits)
            return handle

        return access

    def array_accessor(
        self, array: Access, offset: i64, size: i64, count: i64, others: Any
    ) -> Callable[..., Any]:
        """Likewise for an `array` of `count` values of `size` bytes, which takes an index first.
        `others` gets the calls in which that is neither an int within them nor a usual whole."""

        def access(pointer: Pointer, index: Any = MISSING, value: Any = MISSING, /) -> Any:
            at: i64 = as_i64(index, "the index") if type(index) is int else -1
            if not 0 <= at < count:
                if value is MISSING and write_array(array, pointer, offset, index):
                    return pointer
                return others(pointer, index, value)
            if value is MISSING:
                return read_field(self, pointer, plus(offset, times(at, size)))
            write_field(self, pointer, plus(offset, times(at, size)), value)
            return pointer

        return access


@cython.cfunc
@cython.inline
def read_field(access: Access, pointer: Pointer, offset: i64) -> Any:
    if access.number is not None:
        return get_at(pointer, access.number, offset)
    return read_other(access, pointer, offset)


@cython.cfunc
def read_other(access: Access, pointer: Pointer, offset: i64) -> Any:
    if access.width:
        address: i64 = 0
        _pin = reach_briefly(pointer, offset, access.unit.size, False, cython.address(address))
        bits: u64 = bits_in(access, load_bits(address, access.unit.size) >> access.shift)
        if access.unit.kind == ord("i"):
            return cython.cast(i64, bits)
        return bits
    if access.kind is None:
        return access._read(pointer, offset)
    if access.cls is None:
        chosen = access.kind()
        with cython.critical_section(access):
            access.cls = chosen if access.cls is None else access.cls
    if access.conversion is None:
        return part_at(access.cls, pointer, offset, layout_of(access.cls).size, 0)
    found: Pointer | None = load(access.cls, pointer, offset)
    return user_object(found._address) if found is not None and is_token(found._address) else found


@cython.cfunc
@cython.inline
def write_field(access: Access, pointer: Pointer, offset: i64, value: Any) -> Done:
    if access.number is not None:
        put_at(pointer, access.number, offset, value)
    elif access.conversion is not None:
        store(pointer, offset, target_to_store(access.conversion, value), Pointer)
    elif not (
        write_bits(access, pointer, offset, value) or write_array(access, pointer, offset, value)
    ):
        access._write(pointer, offset, value)


@cython.cfunc
@cython.exceptval(check=False)
def bits_in(access: Access, bits: u64) -> u64:
    """As many of the lowest bits as the bit field has, widened to 64."""
    unused: i64 = 64 - access.width
    if access.unit.kind == ord("i"):
        return cython.cast(i64, bits << unused) >> unused
    return bits << unused >> unused


@cython.cfunc
def write_bits(access: Access, pointer: Pointer, offset: i64, value: Any) -> cython.bint:
    """False unless this is a bit field, and the value fits."""
    if not access.width:
        return False
    bits: u64 = number_bits(access.unit, value)
    if bits_in(access, bits) != bits:
        return False
    address: i64 = 0
    _pin = reach_briefly(pointer, offset, access.unit.size, True, cython.address(address))
    old: u64 = load_bits(address, access.unit.size)
    unused: i64 = 64 - access.width
    changed: u64 = (old >> access.shift ^ bits) << unused >> unused
    store_bits(address, access.unit.size, old ^ changed << access.shift)
    return True


@cython.cfunc
def write_array(access: Access, pointer: Pointer, offset: i64, value: Any) -> cython.bint:
    """False unless this is an array of numbers, given a list, bytes or a text that fits."""
    kind = type(value)
    if not access.room or not (
        # Unlike a pointer, an array takes null characters, and has other rules for surrogates.
        value.isprintable() if kind is str else kind is list or kind is tuple or kind is bytes
    ):
        return False
    size: i64 = 0
    data = bytes_for_c(access.elements, value, cython.address(size))
    size -= data is value  # bytes need no terminator
    if data is None or size > access.room:
        return False
    padded: bytes = PyBytes_FromStringAndSize(cython.NULL, access.room)
    start: i64 = cython.cast(i64, PyBytes_AS_STRING(padded))
    memcpy(cython.cast(Bytes, start), PyBytes_AS_STRING(data), size)
    memset(cython.cast(Bytes, start + size), 0, access.room - size)
    write_from(pointer, offset, NO_LINKS, start, access.room)
    return True


@cython.no_gc_clear
@cython.cclass
class Record(Pointer):
    """The compiled part of `tfptr.Struct`."""

    def __setattr__(self, name: str, value: Any) -> None:
        setter = self._layout.setters.get(name) if self._layout.setters is not None else None
        if type(setter) is tuple:
            access: Access = cython.cast(Access, cython.cast(tuple, setter)[1])
            offset: i64 = as_i64(cython.cast(tuple, setter)[0], "the offset")
            write_field(access, self, offset, value)
        elif setter is not None:
            setter(self, value)
        else:
            self._check_attribute(name)
            generic_assign(self, name, value)

    def _check_attribute(self, name: str) -> None:
        raise NotImplementedError
