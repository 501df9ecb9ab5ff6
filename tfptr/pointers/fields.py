"""JavaCPP-style accessors for the fields of a C struct: `p.x()` reads, and `p.x(v)` writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from tfptr.errors import ArgumentTypeError, BoundsError, NullPointerError, RangeError
from tfptr.pointers.arguments import MISSING, as_integer, wrong_type
from tfptr.pointers.c_types import scalar_for
from tfptr.pointers.core import PointerCore
from tfptr.pointers.functions import FunctionPointer
from tfptr.pointers.runtime import ADDRESS_SPACE, ffi

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.pointers.pointer import Pointer
    from tfptr.pointers.scalars import Scalar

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
    def __init__(self, scalar: Scalar) -> None:
        self.scalar = scalar

    def read(self, pointer: Any, offset: int) -> Any:
        address, _held = pointer._access(offset, self.scalar.size)
        return self.scalar.unpack_from(ADDRESS_SPACE, address)[0]

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        size = self.scalar.size
        address, _held = pointer._access(offset, size, True)
        ADDRESS_SPACE[address : address + size] = self.scalar.pack(value)

    def accessor(self, offset: int) -> Callable[..., Any]:
        size, unpack_from, pack = self.scalar.size, self.scalar.unpack_from, self.scalar.pack

        def access(pointer: Any, value: Any = MISSING, /) -> Any:  # both of the above, spelled out
            if value is MISSING:
                address, _held = pointer._access(offset, size)
                return unpack_from(ADDRESS_SPACE, address)[0]
            address, _held = pointer._access(offset, size, True)
            ADDRESS_SPACE[address : address + size] = pack(value)
            return pointer

        return access


class CffiAccess(Access):
    """Bit fields, long double and complex numbers, which cffi knows how to convert."""

    def __init__(self, struct_pointer: Any, name: str, ctype: Any) -> None:
        self.struct_pointer, self.name, self.scalar = struct_pointer, name, scalar_for(ctype)

    def read(self, pointer: Any, offset: int) -> Any:
        address, _held = pointer._access(0, pointer._size)
        return getattr(ffi.cast(self.struct_pointer, address), self.name)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        address, _held = pointer._access(0, pointer._size, True)
        if self.scalar is not None:
            self.scalar.pack(value)
        try:
            setattr(ffi.cast(self.struct_pointer, address), self.name, value)
        except OverflowError as error:
            raise RangeError(f"{self.name}: {error}") from None
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: {error}") from None


class PointerAccess(Access):
    """`kind` is called on first use, so that a struct can point to one declared later."""

    def __init__(self, kind: Callable[[], type[Pointer]], accepts_any: bool = False) -> None:
        self.kind, self.accepts_any = kind, accepts_any

    def read(self, pointer: Any, offset: int) -> Any:
        return self.kind()._load(pointer, offset)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        kind = self.kind()
        if issubclass(kind, FunctionPointer):
            value = kind._compatible(value)
        pointer._store(offset, value, PointerCore if self.accepts_any else kind)


class StructAccess(Access):
    """Reading gives a reference into the outer struct, and writing copies."""

    def __init__(self, kind: Callable[[], type[Pointer]]) -> None:
        self.kind = kind

    def read(self, pointer: Any, offset: int) -> Any:
        kind = self.kind()
        address, _ = pointer._shared_access(offset, kind._size)
        return kind._over(pointer._share(), address)

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        kind = self.kind()
        if value is None:
            raise NullPointerError(f"cannot copy a {kind.__name__} from None")
        if getattr(value, "_ctype", None) is not getattr(kind, "_ctype", MISSING):
            raise wrong_type("the value", f"a {kind.__name__}", value)
        pointer._copy_from(value, kind._size, offset)


class ArrayAccess(Access):
    """`p.x()` points to the elements, `p.x(i)` reads one, and `p.x(i, v)` writes one."""

    def __init__(self, element: Access, size: int, count: int | None, kind: Any) -> None:
        self.element, self.size, self.count, self.kind = element, size, count, kind

    def read(self, pointer: Any, offset: int) -> Any:
        kind, size = self.kind(), self.size * (self.count or 0)
        address, _ = pointer._shared_access(offset, size)
        return kind._over(pointer._share(), address, size // kind._size)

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
