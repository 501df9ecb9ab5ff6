"""JavaCPP-style accessors for the fields of a C struct: `p.x()` reads, and `p.x(v)` writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from tfptr import core
from tfptr.binding.c_types import number_layout_for
from tfptr.binding.functions import FunctionPointer, fit_for_field
from tfptr.core import Layout, layout_of
from tfptr.errors import ArgumentTypeError, BoundsError, NullPointerError, RangeError
from tfptr.pointers import Pointer
from tfptr.runtime import MISSING, as_integer, ffi, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable

Value = TypeVar("Value")
Owner = TypeVar("Owner", covariant=True)


class Field(Protocol[Value, Owner]):
    """The type of an accessor, to annotate a Struct with: `x: Field[int, Point]`."""

    @overload
    def __call__(self) -> Value: ...
    @overload
    def __call__(self, value: Value, /) -> Owner: ...


class Access:
    """How to read and write a value of one C type, at an offset from a pointer's position."""

    def read(self, pointer: Any, offset: int) -> Any:
        raise NotImplementedError

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        raise NotImplementedError

    def accessor(self, offset: int) -> Callable[..., Any]:
        read, write = self.read, self.write

        def access(pointer: Any, value: Any = MISSING, /) -> Any:
            if value is MISSING:
                return read(pointer, offset)
            write(pointer, offset, value)
            return pointer

        return access


class NumberAccess(Access):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def read(self, pointer: Any, offset: int) -> Any:
        return core.get_number(pointer, self.layout, offset)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        core.put_number(pointer, self.layout, offset, value)

    def accessor(self, offset: int) -> Callable[..., Any]:
        return core.field_accessor(self.layout, offset)


class CffiAccess(Access):
    """Bit fields, long double and complex numbers, which cffi knows how to convert."""

    def __init__(self, struct_pointer: Any, name: str, ctype: Any) -> None:
        self.struct_pointer, self.name, self.layout = struct_pointer, name, number_layout_for(ctype)

    def _struct(self, pointer: Any, writes: bool) -> Any:
        return ffi.from_buffer(
            self.struct_pointer, core.view(pointer, 0, layout_of(pointer).size, writes)
        )

    def read(self, pointer: Any, offset: int) -> Any:
        return getattr(self._struct(pointer, False), self.name)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        struct = self._struct(pointer, True)
        if self.layout is not None:
            self.layout.pack([value])
        try:
            setattr(struct, self.name, value)
        except OverflowError as error:
            raise RangeError(f"{self.name}: {error}") from None
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: {error}") from None


class PointerAccess(Access):
    """`kind` is called on first use, so that a struct can point to one declared later."""

    def __init__(self, kind: Callable[[], type[Pointer]], accepts_any: bool = False) -> None:
        self.kind, self.accepts_any = kind, accepts_any

    def read(self, pointer: Any, offset: int) -> Any:
        return core.load(self.kind(), pointer, offset)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        kind = self.kind()
        if issubclass(kind, FunctionPointer):
            value = fit_for_field(kind, value)
        core.store(pointer, offset, value, Pointer if self.accepts_any else kind)


class StructAccess(Access):
    """Reading gives a reference into the outer struct, and writing copies."""

    def __init__(self, kind: Callable[[], type[Pointer]]) -> None:
        self.kind = kind

    def read(self, pointer: Any, offset: int) -> Any:
        kind = self.kind()
        return core.part_of(kind, pointer, offset, layout_of(kind).size, 0)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        kind = self.kind()
        if value is None:
            raise NullPointerError(f"cannot copy a {kind.__name__} from None")
        if getattr(value, "_ctype", None) is not getattr(kind, "_ctype", MISSING):
            raise wrong_type("the value", f"a {kind.__name__}", value)
        core.copy(pointer, offset, value, layout_of(kind).size)


class ArrayAccess(Access):
    """`p.x()` points to the elements, `p.x(i)` reads one, and `p.x(i, v)` writes one."""

    def __init__(self, element: Access, size: int, count: int | None, kind: Any) -> None:
        self.element, self.size, self.count, self.kind = element, size, count, kind

    def read(self, pointer: Any, offset: int) -> Any:
        kind, size = self.kind(), self.size * (self.count or 0)
        return core.part_of(kind, pointer, offset, size, size // layout_of(kind).size)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        raise ArgumentTypeError("cannot assign a whole array; write through the pointer to it")

    def accessor(self, offset: int) -> Callable[..., Any]:
        def access(pointer: Any, index: Any = MISSING, value: Any = MISSING, /) -> Any:
            if index is MISSING:
                return self.read(pointer, offset)
            position = as_integer(index, "the index")
            if position < 0 or (self.count and position >= self.count):
                raise BoundsError(f"index {position} is out of range for {self.count} elements")
            if value is MISSING:
                return self.element.read(pointer, offset + position * self.size)
            self.element.write(pointer, offset + position * self.size, value)
            return pointer

        return access
