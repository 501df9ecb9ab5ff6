"""`Struct` and `Pair`: pointer classes declared from a cffi struct type."""

from __future__ import annotations

from functools import cache
from types import new_class
from typing import TYPE_CHECKING, Any, ClassVar, overload

from _cffi_backend import new_array_type, new_pointer_type

from tfptr.errors import ArgumentError, ArgumentTypeError, MismatchError
from tfptr.pointers import fields as access
from tfptr.pointers.arguments import MISSING, as_list, is_integer, wrong_type
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.c_types import as_ctype, pointer_class_for, scalar_for
from tfptr.pointers.foreign import wrap_buffer
from tfptr.pointers.functions import FunctionPointer
from tfptr.pointers.pointer import Pointer, as_pointer_class
from tfptr.pointers.runtime import ffi as runtime_ffi

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import SupportsIndex

    from typing_extensions import Self

# The newest class declared for each struct type.
_declared: dict[Any, type[Struct]] = {}


class Struct(ArrayPointer):
    """A pointer to C structs, with JavaCPP's accessors. Declare one from your own cffi type:

        class Point(tfptr.Struct, ctype=ffi.typeof("struct point")): ...

        Point().x(1).y(2).x()

    Point()           one zeroed struct
    Point(n)          n of them; the position says which one the accessors use
    Point(p)          a cast, of a Pointer or a cffi pointer
    Point(buffer)     the memory of a structured array or of plain bytes, with no copy

    A pointer field pins what is stored in it. A struct field reads as a reference, and an array
    field takes an index. `fields={"next": Node}` sets the class that a field is read as. A field
    named like a Pointer method gets a trailing underscore, as in `position_()`.
    """

    __slots__ = ()
    _links_when_shared = True

    _ctype: ClassVar[Any] = None
    _accesses: ClassVar[dict[str, tuple[int, access.Access]]] = {}

    def __init_subclass__(
        cls,
        ctype: object = None,
        ffi: Any = None,
        fields: Mapping[str, type[Pointer] | access.Access] | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        if ctype is None:
            return
        struct = cls._ctype = as_ctype(ctype, ffi, ("struct", "union"))
        if struct.fields is None:
            raise ArgumentError(f"{struct.cname} is opaque; subclass Pointer for it")
        members, chosen = dict(struct.fields), dict(fields or {})
        if unknown := chosen.keys() - members.keys():
            raise ArgumentError(f"{struct.cname} has no field {unknown.pop()!r}, only {[*members]}")
        cls._size, cls._accesses = max(1, runtime_ffi.sizeof(struct)), {}
        _declared[struct] = cls
        for name, member in members.items():
            how = _access_for(struct, name, member, chosen.get(name))
            cls._accesses[name] = (member.offset, how)
            method = f"{name}_" if hasattr(Struct, name) else name
            if method not in vars(cls):
                accessor = how.accessor(member.offset)
                accessor.__name__, accessor.__qualname__ = method, f"{cls.__qualname__}.{method}"
                accessor.__doc__ = f"Gets or sets `{runtime_ffi.getctype(member.type, name)}`."
                setattr(cls, method, accessor)

    @classmethod
    def _check_declared(cls) -> None:
        if cls._ctype is None:
            raise ArgumentTypeError(f"declare a subclass of {cls.__name__} with ctype=")

    def __init__(self, source: object = MISSING, /, *, allocator: object = None) -> None:
        self._check_declared()
        if source is MISSING or is_integer(source):
            self._allocate(1 if source is MISSING else source, allocator)._initialize()
            return
        if allocator is not None:
            raise ArgumentError("allocator= is for new memory, but this pointer shares memory")
        if hasattr(type(source), "dtype") and (dtype := source.dtype) != self._dtype():  # type: ignore[attr-defined]
            raise MismatchError(f"expected dtype {self._dtype()}, not {dtype}")
        if not self._point_at(source):
            name = type(self).__name__
            raise wrong_type(f"{name}'s argument", "a size, a Pointer or a buffer", source)

    @classmethod
    def _scratch(cls, count: int = 1) -> Self:
        """Zeroed structs for staging a change, which no scope or figure sees."""
        lease = wrap_buffer(memoryview(bytearray(count * cls._size)), cls.__name__, cls._size, None)
        return cls._over(lease, lease.start, count)

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return cls._accesses[name][0] if name in cls._accesses else -1

    @classmethod
    def _dtype(cls) -> Any:
        return _dtype_for(cls._ctype)

    @classmethod
    def _c_types(cls) -> tuple[Any, Any]:
        return _pointer_and_array_types(cls._ctype)

    def __buffer__(self, flags: int, /) -> memoryview:
        return memoryview(self.numpy())  # type: ignore[arg-type]

    def _element(self, index: int) -> Self:
        address, _ = self._shared_access(index * self._size, self._size)
        return self._over(self._share(), address, 1)

    def _set_element(self, index: int, value: object) -> None:
        access.StructAccess(lambda: type(self)).write(self, index * self._size, value)

    def _set_slice(self, indices: range, values: Any) -> None:
        given = as_list(values, "the values")
        if len(given) != len(indices):
            raise ArgumentError(f"cannot assign {len(given)} values to {len(indices)} elements")
        staged = self._scratch(len(given))
        for index, value in enumerate(given):
            staged._set_element(index, value)
        for index, value in zip(indices, staged, strict=True):
            self._set_element(index, value)

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> Self: ...
    @overload
    def __getitem__(self, key: slice, /) -> Self: ...
    def __getitem__(self, key: object, /) -> Any:
        return self._get_item(key)

    def __setitem__(self, key: SupportsIndex | slice, value: Any, /) -> None:
        self._set_item(key, value)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if _holds_pointers(self._ctype):
            return super().__reduce_ex__(protocol)
        return self._reduce_by_value(protocol)


class Pair(Struct):
    """A `std::pair`: a Struct whose two fields are `first` and `second`.

    `SomePair(first, second)` makes one with both values; the other constructors are Struct's.
    """

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._ctype is not None and list(cls._accesses) != ["first", "second"]:
            raise ArgumentError(f"a Pair's fields must be first and second, not {[*cls._accesses]}")

    def __init__(
        self, first: object = MISSING, second: object = MISSING, *, allocator: object = None
    ) -> None:
        if second is MISSING:
            super().__init__(first, allocator=allocator)
        else:
            self._check_declared()
            staged = self._scratch()._set_both(first, second)
            self._allocate(1, allocator)._copy_from(staged, self._size)

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return -1  # JavaCPP records no offsets for the standard library's classes

    def _set_both(self, *values: object) -> Self:
        for (offset, how), value in zip(self._accesses.values(), values, strict=True):
            how.write(self, offset, value)
        return self

    def put(self, first: Any, second: object = MISSING, /) -> Self:
        """`put(first, second)` sets both; `put(pair)` assigns; `put(pointer)` copies raw bytes."""
        if second is not MISSING:
            first = self._scratch()._set_both(first, second)
        elif getattr(first, "_ctype", None) is not self._ctype:
            return self._put_pointer(first)
        self._copy_from(first, self._size)
        return self


def _access_for(struct: Any, name: str, member: Any, chosen: Any) -> access.Access:
    ctype = member.type
    if isinstance(chosen, access.Access):
        return chosen
    if member.bitsize >= 0 or (ctype.kind == "primitive" and scalar_for(ctype) is None):
        return access.CffiAccess(new_pointer_type(struct), name, ctype)
    return _value_access(ctype, chosen and as_pointer_class(chosen))


def _value_access(ctype: Any, chosen: type[Pointer] | None) -> access.Access:
    def class_of(item: Any) -> Callable[[], type[Pointer]]:
        return (lambda: chosen) if chosen else (lambda: _class_pointing_to(item))

    if (scalar := scalar_for(ctype)) is not None:
        return access.NumberAccess(scalar)
    if ctype.kind == "pointer":
        return access.PointerAccess(class_of(ctype.item), accepts_any=chosen is None)
    if ctype.kind == "function":
        return access.PointerAccess(
            (lambda: chosen) if chosen else (lambda: _function_class(ctype))
        )
    if ctype.kind in ("struct", "union"):
        return access.StructAccess(class_of(ctype))
    if ctype.kind != "array":
        raise ArgumentError(f"arrays of {ctype.cname} are not supported")
    innermost = ctype.item
    while innermost.kind == "array":
        innermost = innermost.item
    element, size = _value_access(ctype.item, chosen), runtime_ffi.sizeof(ctype.item)
    is_struct = innermost.kind in ("struct", "union")
    kind = class_of(innermost) if is_struct else lambda: pointer_class_for(innermost)
    return access.ArrayAccess(element, size, ctype.length, kind)


def _class_pointing_to(item: Any) -> type[Pointer]:
    if item.kind not in ("struct", "union") or item.fields is None:
        return pointer_class_for(item)
    return _declared.get(item) or new_class(item.cname.split()[-1], (Struct,), {"ctype": item})


@cache
def _function_class(ctype: Any) -> type[Pointer]:
    return new_class("Function", (FunctionPointer,), {"ctype": ctype})


@cache
def _pointer_and_array_types(ctype: Any) -> tuple[Any, Any]:
    pointer = new_pointer_type(ctype)
    return pointer, new_array_type(pointer, None)


def _holds_pointers(ctype: Any) -> bool:
    if ctype.kind in ("struct", "union"):
        return any(_holds_pointers(member.type) for _, member in ctype.fields)
    return (
        _holds_pointers(ctype.item)
        if ctype.kind == "array"
        else ctype.kind in ("pointer", "function")
    )


@cache
def _dtype_for(ctype: Any) -> Any:
    """Pointers appear as unsigned integers. Bit fields and flexible arrays have no place."""
    import numpy

    if ctype.kind == "array":
        if ctype.item.cname == "char":
            return numpy.dtype(f"S{ctype.length}")
        return numpy.dtype((_dtype_for(ctype.item), (ctype.length,)))
    if ctype.kind in ("pointer", "function"):
        return numpy.dtype(numpy.uintp)
    size = runtime_ffi.sizeof(ctype)
    if ctype.kind not in ("struct", "union"):
        scalar = scalar_for(ctype)
        other = "g" if ctype.cname == "long double" else f"c{size}"
        return numpy.dtype(scalar.name if scalar else other)
    members = {
        name: (_dtype_for(member.type), member.offset)
        for name, member in ctype.fields
        if member.bitsize == -1 and (member.type.kind != "array" or member.type.length)
    }
    formats, offsets = zip(*members.values(), strict=True) if members else ((), ())
    layout: Any = {"names": [*members], "formats": formats, "offsets": offsets, "itemsize": size}
    return numpy.dtype(layout)
