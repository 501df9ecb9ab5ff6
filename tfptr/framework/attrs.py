"""`PaddingFIFOQueue.Attrs`: a queue's optional attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding import Field, Struct
from tfptr.errors import Error, NullPointerError
from tfptr.framework.dims import describe
from tfptr.framework.shapes import PartialTensorShape, as_dims, shapes_part
from tfptr.pointers import BytePointer, Pointer, reduce_by_value, stored_offsets
from tfptr.runtime import LONG_MAX, address_of, as_list, as_long, encode_text, ffi, wrong_type

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.framework.dims import Dims

_LENGTH = core.Layout(code="N")
_DEFAULTS = bytes(ffi.buffer(ffi.new("tfp_queue_attrs *", {"capacity_": -1})))
_TERMINATOR = ffi.new("char[1]")
_NO_TEXT = core.fixed_share(core.Memory(), address_of(_TERMINATOR), address_of(_TERMINATOR), True)


class _SpanAccess(core.Access):
    """A pointer and a length, read as one pointer whose capacity is that length."""

    def __init__(self, kind: type[Pointer], ctype: str) -> None:
        self.kind = kind
        self.data, self.length = ffi.offsetof(ctype, "data"), ffi.offsetof(ctype, "length")

    def _read(self, pointer: Any, offset: int) -> Any:
        target = core.load(self.kind, pointer, offset + self.data)
        length = core.get_number(pointer, _LENGTH, offset + self.length)
        if target is None or not length:
            return None
        return core.pointer_to(
            self.kind, core.share_of(target), core.raw_address(target), min(length, LONG_MAX)
        )

    def store(self, pointer: Any, offset: int, target: Pointer | None, length: int) -> None:
        stored = target if length else None
        core.store(pointer, offset + self.data, stored, Pointer, offset + self.length, length)

    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        """Stores None, or pins position..limit of a pointer of the span's own class."""
        length = 0 if value is None else self.length_of(value)
        if length:
            core.view(value, 0, length * value.sizeof())
        self.store(pointer, offset, value, length)

    def length_of(self, value: Any) -> int:
        core.pin_of(value)
        return core.range_size(value) // int(value.sizeof())


class _TextAccess(_SpanAccess):
    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        if isinstance(value, (str, bytes)):
            text = encode_text(value) if isinstance(value, str) else bytes(value)
            self.store(pointer, offset, core.new_part(BytePointer, text), len(text))
        elif value is None or isinstance(value, BytePointer):
            super()._write(pointer, offset, value)
        else:
            raise wrong_type("the name", "a str, bytes or a BytePointer", value)

    def length_of(self, value: Any) -> int:
        return core.text_length(value)

    def _read(self, pointer: Any, offset: int) -> Any:
        text = super()._read(pointer, offset)
        return core.pointer_to(BytePointer, _NO_TEXT, _NO_TEXT.start) if text is None else text


class _ShapesAccess(_SpanAccess):
    def _write(self, pointer: Any, offset: int, value: Any) -> None:
        if type(value) is not list:
            if value is None or isinstance(value, PartialTensorShape):
                return super()._write(pointer, offset, value)
            if isinstance(value, (Pointer, set, dict, range)) or getattr(value, "ndim", 1) == 0:
                raise wrong_type("the shapes", "a PartialTensorShape or a list of shapes", value)
            value = as_list(value, "the shapes")
        shapes = list(map(as_dims, value))
        self.store(pointer, offset, shapes_part(shapes), len(shapes))


class Attrs(
    Struct,
    ctype="tfp_queue_attrs",
    defaults=_DEFAULTS,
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

    def _changed(self, setter: Any, value: object) -> Self:
        if value is None:
            raise NullPointerError(f"the {setter.__name__.rstrip('_')} cannot be None")
        copy = core.duplicate(self)
        try:
            setter(copy, value)
        except BaseException:
            copy.deallocate()
            raise
        return copy

    def Shapes(self, shapes: Any, /) -> Self:
        """A copy with these shapes, one for each component: a list of shapes or of plain lists,
        which is copied, or position..limit of a PartialTensorShape."""
        return self._changed(Attrs.shapes_, shapes)

    def Capacity(self, capacity: int, /) -> Self:
        """A copy that holds at most so many elements; a negative number is no bound."""
        return self._changed(Attrs.capacity_, as_long(capacity, "the capacity"))

    def Container(self, name: str | bytes | BytePointer, /) -> Self:
        """A copy in this container. Queues are shared only within one."""
        return self._changed(Attrs.container_, name)

    def SharedName(self, name: str | bytes | BytePointer, /) -> Self:
        """A copy with this shared name. Queues that have the same one are one queue."""
        return self._changed(Attrs.shared_name_, name)

    def __repr__(self) -> str:
        try:
            shapes, capacity, container, shared_name = attrs_value(self)
        except Error:
            return super().__repr__()
        return (
            f"{type(self).__qualname__}(shapes=[{', '.join(map(describe, shapes))}], "
            f"capacity={capacity}, container={container.decode(errors='replace')!r}, "
            f"shared_name={shared_name.decode(errors='replace')!r})"
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_by_value(self, protocol)

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        size = len(_DEFAULTS)
        return [
            attrs_value(core.part_of(Attrs, self, offset, size, 1))
            for offset in stored_offsets(self)
        ]

    def _unpickle_contents(self, contents: Any) -> None:
        core.allocate(self, len(contents))
        for element, (shapes, capacity, container, name) in zip(self, contents, strict=True):
            element.shapes_(shapes).capacity_(capacity).container_(container).shared_name_(name)


def attrs_value(attrs: Attrs) -> tuple[list[Dims], int, bytes, bytes]:
    """The shapes, capacity, container and shared name, as plain values."""
    shapes = attrs.shapes_()
    return (
        [] if shapes is None else shapes._all_dims(),
        attrs.capacity_(),
        bytes(attrs.container_()),
        bytes(attrs.shared_name_()),
    )


Attrs.__qualname__ = "PaddingFIFOQueue.Attrs"
