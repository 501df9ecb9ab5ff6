"""`Struct`: a pointer class that is declared from a cffi struct type."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, overload

from _cffi_backend import new_array_type, new_pointer_type

from tfptr import core
from tfptr.binding import classes
from tfptr.binding import fields as access
from tfptr.binding.c_types import (
    as_ctype,
    element_of,
    is_opaque,
    is_record,
    number_layout_for,
    pointer_class_for,
)
from tfptr.binding.conversions import FunctionConversion, PointerConversion, is_user_data
from tfptr.core import BASE_LAYOUT, Layout, as_pointer_class, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, MismatchError
from tfptr.pointers import ArrayPointer, Pointer, ctypes_types, defer, point_at, reduce_by_value
from tfptr.runtime import MISSING, is_integer, wrong_type
from tfptr.runtime import ffi as runtime_ffi

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import SupportsIndex

    from typing_extensions import Self


class Struct(core.Record, ArrayPointer, layout=BASE_LAYOUT):
    """A pointer to C structs, with JavaCPP's accessors. Declare one from your own cffi type:

        class Point(tfptr.Struct, ctype=ffi.typeof("struct point")): ...

        point = Point().x(1)
        point.y = point.x() + 1

    Point()           one zeroed struct
    Point(n)          n of them; the position says which one the accessors use
    Point(p)          a cast, of a Pointer, or of a cffi pointer or struct
    Point(buffer)     the memory of a structured array or of plain bytes, with no copy

    A pointer field pins what is stored in it. A struct field reads as a reference, and an array
    field takes an index. `fields={"next": Node}` sets the class that a field is read as. A field
    named like a Pointer method gets a trailing underscore, as in `position_()`.
    """

    __slots__ = ()

    _ctype: ClassVar[Any] = None
    _accesses: ClassVar[dict[str, tuple[int, core.Access]]] = {}

    def __init_subclass__(
        cls,
        ctype: object = None,
        ffi: Any = None,
        fields: Mapping[str, type[Pointer] | core.Access] | None = None,
        defaults: bytes | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        if ctype is None:
            return
        struct = cls._ctype = as_ctype(ctype, ffi, ("struct", "union"))
        if is_opaque(struct):
            raise ArgumentError(f"{struct.cname} is opaque; declare a tfptr.Handle for it")
        members, chosen = dict(struct.fields), dict(fields or {})
        if unknown := chosen.keys() - members.keys():
            raise ArgumentError(f"{struct.cname} has no field {unknown.pop()!r}, only {[*members]}")
        layout = _struct_layout(struct, defaults)
        core.declare_class(cls, layout)
        cls._accesses, layout.setters = {}, {}
        classes.declare(struct, cls)
        classes.declare(layout.pointer_type, cls)
        for index, (name, member) in enumerate(members.items()):
            how = _access_for(cls, index, chosen.get(name))
            setter = cls._accesses[name] = (member.offset, how)
            method = f"{name}_" if hasattr(Struct, name) else name
            if method not in vars(cls):
                accessor = how.accessor(member.offset)
                accessor.__name__, accessor.__qualname__ = method, f"{cls.__qualname__}.{method}"
                accessor.__doc__ = f"Gets or sets `{runtime_ffi.getctype(member.type, name)}`."
                setattr(cls, method, accessor)
            elif not callable(vars(cls)[method]):
                continue
            elif member.type.kind != "array":
                setter = vars(cls)[method]
            layout.setters[name] = layout.setters[method] = setter

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        name = core.concrete_class(type(self)).__name__
        if more:
            raise ArgumentTypeError(f"a {name} takes one argument")
        if source is MISSING or is_integer(source):
            self._allocate(1 if source is MISSING else source, allocator)
            return
        if allocator is not None:
            raise ArgumentError("allocator= is for new memory, but this pointer shares memory")
        if hasattr(type(source), "dtype") and source.dtype != self._dtype():
            raise MismatchError(f"expected dtype {self._dtype()}, not {source.dtype}")
        if isinstance(source, runtime_ffi.CData) and is_record(ctype := runtime_ffi.typeof(source)):
            if ctype is not self._ctype:
                raise ArgumentTypeError(f"expected {self._ctype.cname}, not {ctype.cname}")
        if not point_at(self, source):
            raise wrong_type(f"{name}'s argument", "a size, a Pointer or a buffer", source)

    def _allocate(self, count: object, allocator: object) -> None:
        core.allocate(self, count, allocator)

    def _check_attribute(self, name: str) -> None:
        """A name that is nearly a field's is taken for a slip."""
        if not name.startswith("_") and not hasattr(self, name):
            _check_spelling(name, tuple(layout_of(self).setters or ()))

    def defer(self, destructor: Callable[[Self], object], /) -> Self:
        """Has a function called once with this struct, just before its memory is freed.

        It is a C function that takes a pointer to the struct, or a Python callable. The newest runs
        first, and the pointers that are stored in the struct are still valid then.
        """
        defer(self, destructor)
        return self

    def _ctypes_type(self) -> Any:
        return ctypes_types.for_structs(layout_of(self).size)

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return cls._accesses[name][0] if name in cls._accesses else -1

    @classmethod
    def _is_plain_data(cls) -> bool:
        return super()._is_plain_data() and not _holds_pointers(cls._ctype)

    def _dtype(self) -> Any:
        return _dtype_for(self._ctype)

    def _exporter(self) -> Any:
        return self.numpy()

    def _get_at(self, offset: int) -> Self:
        return core.part_of(type(self), self, offset, layout_of(self).size, 1)

    def _put_at(self, offset: int, value: object) -> None:
        access.copy_struct(type(self), self, offset, value)

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: SupportsIndex, /) -> Self: ...
        @overload
        def __getitem__(self, key: slice, /) -> Self: ...

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if _holds_pointers(self._ctype):
            return super().__reduce_ex__(protocol)
        return reduce_by_value(self, protocol)


classes.bases["Struct"] = Struct


@lru_cache(1024)
def _check_spelling(name: str, fields: tuple[str, ...]) -> None:
    from difflib import get_close_matches

    for field in get_close_matches(name, fields, 1, 0.75):
        raise AttributeError(f"there is no field {name!r}; did you mean {field!r}?")


def _access_for(owner: type[Struct], index: int, chosen: Any) -> core.Access:
    members = owner._ctype.fields
    name, member = members[index]
    ctype = member.type
    if isinstance(chosen, core.Access):
        return chosen
    if member.bitsize >= 0 or (ctype.kind == "primitive" and number_layout_for(ctype) is None):
        return access.CffiAccess(layout_of(owner).pointer_type, name, member)
    takes_objects = is_user_data([each.type for _, each in members], index)
    return _value_access(ctype, chosen and as_pointer_class(chosen), takes_objects)


def _class_of(ctype: Any, chosen: type[Pointer] | None) -> Callable[[], type[Pointer]]:
    """A field settles on a class when it is declared or, if there is none yet, when first read."""
    fixed = chosen or classes.declared(ctype)
    is_unknown = ctype.kind == "pointer" and is_record(ctype.item) and is_opaque(ctype.item)

    def find() -> type[Pointer]:
        return classes.declared(ctype) or (
            Pointer if is_unknown else classes.shown_classes(ctype)[0]
        )

    return cache(lambda: fixed or find())


def _value_access(ctype: Any, chosen: type[Pointer] | None, takes_objects: bool) -> core.Access:
    if (layout := number_layout_for(ctype)) is not None:
        return core.Access(layout)
    if ctype.kind == "pointer" and chosen is not None:
        return access.ChosenPointerAccess(chosen)
    if ctype.kind == "pointer":
        conversion = PointerConversion(ctype, "field", takes_objects)
        return core.Access(None, _class_of(ctype, None), conversion)
    if ctype.kind == "function":
        return core.Access(
            None, _class_of(ctype, chosen), FunctionConversion(ctype, "field", chosen)
        )
    if is_record(ctype):
        return access.StructAccess(_class_of(ctype, chosen))
    if ctype.kind != "array":
        raise ArgumentError(f"arrays of {ctype.cname} are not supported")
    element = element_of(ctype)
    kind = _class_of(element, chosen) if is_record(element) else lambda: pointer_class_for(element)
    return access.ArrayAccess(_value_access(ctype.item, chosen, False), ctype, kind)


def _struct_layout(ctype: Any, defaults: bytes | None) -> Layout:
    layout = Layout(max(1, runtime_ffi.sizeof(ctype)))
    if defaults is not None and len(defaults) != layout.size:
        raise ArgumentError(f"defaults has {len(defaults)} bytes, but the struct has {layout.size}")
    layout.pointer_type = new_pointer_type(ctype)
    layout.array_type = new_array_type(layout.pointer_type, None)
    layout.allocates, layout.defaults = True, defaults
    return layout


def _holds_pointers(ctype: Any) -> bool:
    if is_record(element := element_of(ctype)):
        return any(_holds_pointers(member.type) for _, member in element.fields)
    return element.kind in ("pointer", "function")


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
    if not is_record(ctype):
        layout = number_layout_for(ctype)
        return numpy.dtype(layout.name if layout else numpy.longdouble)
    size = runtime_ffi.sizeof(ctype)
    members = {
        name: (_dtype_for(member.type), member.offset)
        for name, member in ctype.fields
        if member.bitsize == -1 and (member.type.kind != "array" or member.type.length)
    }
    formats, offsets = zip(*members.values(), strict=True) if members else ((), ())
    fields: Any = {"names": [*members], "formats": formats, "offsets": offsets, "itemsize": size}
    return numpy.dtype(fields)
