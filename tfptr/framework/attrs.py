"""`PaddingFIFOQueue.Attrs`: a queue's optional attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr.errors import Error, NullPointerError
from tfptr.framework.parts import stored_part
from tfptr.framework.shapes import PartialTensorShape, as_dims, describe
from tfptr.pointers import links
from tfptr.pointers.arguments import as_list, as_long, encode_text, wrong_type
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.fields import Access, Field, NumberAccess
from tfptr.pointers.lease import BORROWED, Lease
from tfptr.pointers.memory import UNPINNED, Memory
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import ADDRESS_SPACE, WORD, address_of, ffi, lib, view_at
from tfptr.pointers.scalars import INT64, UINT64
from tfptr.pointers.structs import Struct

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.framework.shapes import Dims

_LENGTH = NumberAccess(UINT64)
_DEFAULTS = bytes(ffi.buffer(ffi.new("tfp_queue_attrs *", {"capacity_": -1})))
_TERMINATOR = ffi.new("char[1]")
_EMPTY_TEXT = Lease(BORROWED, UNPINNED, address_of(_TERMINATOR), address_of(_TERMINATOR), True)

_copy = lib.tfp_py_copy
_new_object = object.__new__


class _SpanAccess(Access):
    """A pointer and a length, read as one pointer whose capacity is that length."""

    def __init__(self, kind: type[Pointer], ctype: str) -> None:
        self.kind = kind
        self.data, self.length = ffi.offsetof(ctype, "data"), ffi.offsetof(ctype, "length")

    def span_of(self, value: Any) -> tuple[Any, int]:
        raise NotImplementedError

    def read(self, pointer: Any, offset: int) -> Any:
        target = self.kind._load(pointer, offset + self.data)
        length = _LENGTH.read(pointer, offset + self.length)
        if target is None or not length:
            return None
        target._limit = target._capacity = length
        return target

    def write(self, pointer: Any, offset: int, value: Any) -> None:
        field, memory = pointer._shared_access(offset, 2 * WORD.size, True)
        target, length = (None, 0) if value is None else self.span_of(value)
        address, link = 0, None
        if target is not None and length:
            target._access(0, length * target._size)
            address, link = target._stored() if target is value else stored_part(target)
        links.store(memory, field + self.data, address, link)
        WORD.pack_into(ADDRESS_SPACE, field + self.length, length)


class _TextAccess(_SpanAccess):
    def span_of(self, value: Any) -> tuple[Any, int]:
        if isinstance(value, BytePointer):
            return value, value._text_length()
        if not isinstance(value, (str, bytes)):
            raise wrong_type("the name", "a str, bytes or a BytePointer", value)
        text = encode_text(value) if isinstance(value, str) else value
        copy = BytePointer._unlisted(len(text))
        return copy.put(text), len(text)

    def read(self, pointer: Any, offset: int) -> Any:
        text = super().read(pointer, offset)
        return BytePointer._over(_EMPTY_TEXT, _EMPTY_TEXT.start) if text is None else text


class _ShapesAccess(_SpanAccess):
    def span_of(self, value: Any) -> tuple[Any, int]:
        if isinstance(value, PartialTensorShape):
            value._held()
            return value, value._range_bytes() // value._size
        if isinstance(value, (Pointer, set, dict, range)) or getattr(value, "ndim", 1) == 0:
            raise wrong_type("the shapes", "a PartialTensorShape or a list of shapes", value)
        shapes = [as_dims(shape) for shape in as_list(value, "the shapes")]
        return PartialTensorShape._array_of(shapes), len(shapes)


class Attrs(
    Struct,
    ctype="tfp_queue_attrs",
    fields={
        "shapes_": _ShapesAccess(PartialTensorShape, "tfp_shape_span"),
        "container_": _TextAccess(BytePointer, "tfp_text"),
        "shared_name_": _TextAccess(BytePointer, "tfp_text"),
    },
):
    """A queue's shapes, capacity, container and shared name.

    `Shapes`, `Capacity`, `Container` and `SharedName` return a changed copy, so they chain. The
    fields `shapes_`, `capacity_`, `container_` and `shared_name_` read and write in place. A str is
    copied; a BytePointer or PartialTensorShape is pinned. `Attrs(n)` is n of them, and `Attrs(p)`
    is a cast.
    """

    __slots__ = ()

    shapes_: Field[PartialTensorShape | None, Attrs]
    capacity_: Field[int, Attrs]
    container_: Field[BytePointer, Attrs]
    shared_name_: Field[BytePointer, Attrs]

    def __init__(self, *source: object, allocator: object = None) -> None:
        if not source and allocator is None and (handle := _copy(_DEFAULTS, len(_DEFAULTS))):
            self._own(handle, 1)
        else:
            super().__init__(*source, allocator=allocator)

    def _initialize(self) -> None:
        size = self._capacity * self._size
        address, _held = self._access(0, size, True)
        words = view_at(address, size).cast("q")
        stride, first = self._size // INT64.size, self._offset_of("capacity_") // INT64.size
        words[first::stride] = memoryview(INT64.pack(-1) * self._capacity).cast("q")

    def _new_memory(self, handle: int, start: int, end: int) -> Memory:
        """Links the texts that the one-call setters put after the struct."""
        memory = Memory(handle)
        if text_bytes := lib.tfp_py_attrs_text_bytes(handle):
            for name in ("container_", "shared_name_"):
                field = start + self._offset_of(name) + ffi.offsetof("tfp_text", "data")
                memory.links[field] = (None, Lease(BORROWED, None, end, end + text_bytes))
        return memory

    def _quick_source(self) -> int:
        return self._handle if self._lease is None and not self._position else 0

    def _changed(self, handle: int, field: str, value: object) -> Self:
        copy = _new_object(type(self))
        if handle:
            return copy._own(handle, 1)
        if value is None:
            raise NullPointerError(f"the {field.rstrip('_')} cannot be None")
        staged = self._scratch()
        staged._copy_from(self, self._size)
        getattr(staged, field)(value)
        copy._allocate(1, None, False)._copy_from(staged, self._size)
        return copy

    def Shapes(self, shapes: Any, /) -> Self:
        """A copy with these shapes, one for each component: a list of shapes or of plain lists,
        which is copied, or position..limit of a PartialTensorShape."""
        return self._changed(0, "shapes_", shapes)

    def Capacity(self, capacity: int, /) -> Self:
        """A copy that holds at most so many elements; a negative number is no bound."""
        number = as_long(capacity, "the capacity")
        handle = lib.tfp_py_attrs_with_capacity(self._quick_source(), number)
        return self._changed(handle, "capacity_", number)

    def Container(self, name: str | bytes | BytePointer, /) -> Self:
        """A copy in this container. Queues are shared only within one."""
        return self._with_text(lib.tfp_py_attrs_with_container, "container_", name)

    def SharedName(self, name: str | bytes | BytePointer, /) -> Self:
        """A copy with this shared name. Queues that have the same one are one queue."""
        return self._with_text(lib.tfp_py_attrs_with_shared_name, "shared_name_", name)

    def _with_text(self, quick: Any, field: str, name: object) -> Self:
        if type(name) is str:
            name = name.encode() if name.isascii() else encode_text(name)
        handle = quick(self._quick_source(), name, len(name)) if type(name) is bytes else 0
        return self._changed(handle, field, name)

    def _value(self) -> tuple[list[Dims], int, bytes, bytes]:
        """The shapes, capacity, container and shared name, as plain values."""
        shapes = self.shapes_()
        return (
            [] if shapes is None else shapes._all_dims(),
            self.capacity_(),
            bytes(self.container_()),
            bytes(self.shared_name_()),
        )

    def __repr__(self) -> str:
        try:
            shapes, capacity, container, shared_name = self._value()
        except Error:
            return super().__repr__()
        return (
            f"{type(self).__qualname__}(shapes=[{', '.join(map(describe, shapes))}], "
            f"capacity={capacity}, container={container.decode(errors='replace')!r}, "
            f"shared_name={shared_name.decode(errors='replace')!r})"
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._reduce_by_value(protocol)

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        indices = range(-self._position, self._stored_count() - self._position)
        return [self._element(index)._value() for index in indices]

    def _unpickle_contents(self, contents: Any) -> None:
        self._allocate(len(contents))
        for element, (shapes, capacity, container, name) in zip(self, contents, strict=True):
            element.shapes_(shapes).capacity_(capacity).container_(container).shared_name_(name)


Attrs.__qualname__ = "PaddingFIFOQueue.Attrs"
