"""The kinds of field that a C struct may have, beyond the usual ones that `core.Access` knows."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from _cffi_backend import new_pointer_type

from tfptr import core
from tfptr.binding.c_types import CHARACTERS, number_layout_for, plain_number_layout
from tfptr.binding.conversions import PointerConversion
from tfptr.core import Access, layout_of
from tfptr.errors import ArgumentTypeError, BoundsError, NullPointerError, RangeError
from tfptr.pointers import Pointer
from tfptr.runtime import LONG_MAX, MISSING, as_integer, as_list, ffi, is_iterable, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

Value = TypeVar("Value", covariant=True)
Owner = TypeVar("Owner", covariant=True)


class Field(Protocol[Value, Owner]):
    """The type of an accessor, to annotate a Struct with: `x: Field[int, Point]`."""

    @overload
    def __call__(self) -> Value: ...
    @overload
    def __call__(self, value: object, /) -> Owner: ...
    @overload
    def __call__(self, index: SupportsIndex, value: object, /) -> Owner: ...

    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...
    def __set__(self, instance: object, value: object, /) -> None: ...


class CffiAccess(Access):
    """Bit fields and long doubles, which cffi converts where the core does not."""

    def __init__(self, struct_pointer: Any, name: str, member: Any) -> None:
        self.struct_pointer, self.name = struct_pointer, name
        self.span = slice(member.offset, member.offset + ffi.sizeof(member.type))
        self.layout, unit = number_layout_for(member.type), plain_number_layout(member.type)
        # In a packed struct, the integer around a bit field may reach past the end.
        if unit is not None and member.offset + unit.size <= ffi.sizeof(struct_pointer.item):
            self.unit, self.shift, self.width = unit, member.bitshift, member.bitsize

    def _padded_copy(self, view: Any) -> Any:
        """cffi reads and writes that whole integer, so it gets a copy with room for it."""
        return ffi.from_buffer(self.struct_pointer, bytearray(view) + bytes(8))

    def _read(self, pointer: Any, offset: int) -> Any:
        return getattr(self._padded_copy(core.view(pointer, 0, layout_of(pointer).size)), self.name)

    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        view = core.view(pointer, 0, layout_of(pointer).size, True)
        struct = self._padded_copy(view)
        if self.layout is not None:
            self.layout.pack([value])
        try:
            setattr(struct, self.name, value)
        except OverflowError as error:
            raise RangeError(f"{self.name}: {error}") from None
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: {error}") from None
        memoryview(view)[self.span] = ffi.buffer(struct, view.size)[self.span]


class ChosenPointerAccess(Access):
    """For a field that takes only pointers of the class that it is read as."""

    def __init__(self, cls: type[Pointer]) -> None:
        self.cls = cls

    def _read(self, pointer: Any, offset: int) -> Any:
        return core.load(self.cls, pointer, offset)

    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        core.store(pointer, offset, value, self.cls)


class StructAccess(Access):
    """Reading gives a reference into the outer struct, and writing copies."""

    def __init__(self, kind: Callable[[], type[Pointer]]) -> None:
        super().__init__(kind=kind)
        self.kind = kind

    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        copy_struct(self.kind(), pointer, offset, value)


def copy_struct(cls: Any, pointer: Any, offset: int, value: Any) -> None:
    if value is None:
        raise NullPointerError(f"cannot copy a {cls.__name__} from None")
    if getattr(value, "_ctype", None) is not getattr(cls, "_ctype", MISSING):
        raise wrong_type("the value", f"a {cls.__name__}", value)
    core.copy(pointer, offset, value, layout_of(cls).size)


class ArrayAccess(Access):
    """`p.x()` points to the elements, `p.x(i)` reads one, `p.x(i, v)` writes one, and `p.x(values)`
    writes them all. A flexible array has no length, and goes on to the end of the allocation."""

    def __init__(self, element: Access, ctype: Any, kind: Callable[[], type[Pointer]]) -> None:
        self.element, self.kind = element, kind
        self.size, self.count = ffi.sizeof(ctype.item), ctype.length or None
        self.numbers = number_layout_for(ctype.item)
        self.is_text = ctype.item.cname in CHARACTERS
        if self.numbers is not None and self.count is not None:
            self.elements = PointerConversion(new_pointer_type(ctype.item), "field")
            self.room = self.size * self.count

    def _read(self, pointer: Any, offset: int) -> Any:
        size = -1 if self.count is None else self.size * self.count
        return core.bounded_part(self.kind(), pointer, offset, size, self.is_text)

    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        """As in a C initialiser, the elements that are left over become zero."""
        member = self._read(pointer, offset)
        room, is_text = core.room(member), isinstance(value, str) or hasattr(value, "__fspath__")
        if is_text and layout_of(member).encoding:
            data = core.encode_units(member, os.fsdecode(value)) + bytes(layout_of(member).size)
        elif isinstance(value, (bytes, bytearray)) and layout_of(member).size == 1:
            data = bytes(value)
        elif self.numbers is not None:
            data = self.numbers.pack(as_list(value, "the values"))
        else:
            data, values = None, as_list(value, "the values")
        size = self.size * len(values) if data is None else len(data)
        if size > room:
            note = " with its terminator" if is_text else ""
            raise BoundsError(f"the array has {room} bytes, but this needs {size}{note}")
        written = size if self.count is None else room
        if data is not None:
            core.write(member, 0, data.ljust(written, b"\0"))
            return
        staged = core.scratch(Pointer, written)
        for index, each in enumerate(values):
            self.element.write(staged, index * self.size, each)
        core.copy(member, 0, staged, written)

    def accessor(self, offset: int) -> Callable[..., Any]:
        def access(pointer: Any, index: Any, value: Any) -> Any:
            if index is MISSING:
                return self._read(pointer, offset)
            if value is MISSING and (is_iterable(index) or isinstance(index, os.PathLike)):
                self._write(pointer, offset, index)
                return pointer
            position = as_integer(index, "the index")
            if not 0 <= position < count:
                raise BoundsError(f"index {position} is out of range for {self.count} elements")
            return by_index(pointer, position, value)

        count = self.count or LONG_MAX
        by_index = self.element.array_accessor(self, offset, self.size, count, access)
        return by_index
