"""The fields of structs: their accessors, and assignment to them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.access import load, part_at, store
from tfptr.core.c_api import Done, generic_assign, i64, plus, times
from tfptr.core.conversion import Conversion, target_to_store
from tfptr.core.layout import Layout, as_i64
from tfptr.core.numbers import get_at, put_at
from tfptr.core.pointer import Pointer
from tfptr.core.state import layout_of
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

    def array_accessor(self, offset: i64, size: i64, count: i64, others: Any) -> Callable[..., Any]:
        """Likewise for `count` values of `size` bytes, which takes an index first. `others` gets
        the calls in which that is not an int within them."""

        def access(pointer: Pointer, index: Any = MISSING, value: Any = MISSING, /) -> Any:
            at: i64 = as_i64(index, "the index") if type(index) is int else -1
            if not 0 <= at < count:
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
    else:
        access._write(pointer, offset, value)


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
