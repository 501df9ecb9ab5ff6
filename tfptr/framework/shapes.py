"""TensorFlow's PartialTensorShape, in TensorFlow's own bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding import Struct
from tfptr.errors import ArgumentError, BoundsError, Error
from tfptr.framework.dims import (
    MAX_RANK,
    Dims,
    checked_dims,
    compatible,
    describe,
    element_count,
    pack_shapes,
    read_dims,
)
from tfptr.pointers import BytePointer, stored_offsets
from tfptr.runtime import as_integer, as_list, is_integer, wrong_type

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import SupportsIndex

    from typing_extensions import Self

_UNKNOWN, _ = pack_shapes([None])


def as_dims(shape: Any) -> Dims:
    """The value of a PartialTensorShape, or of a list of sizes in which None is also unknown."""
    if type(shape) is not list and type(shape) is not tuple:
        if shape is None:
            return None
        if isinstance(shape, PartialTensorShape):
            return shape._dims()
        if is_integer(shape) or getattr(shape, "ndim", 1) != 1 or isinstance(shape, (set, dict)):
            raise wrong_type("a shape", "a PartialTensorShape or a list of sizes", shape)
        shape = as_list(shape[: MAX_RANK + 1] if isinstance(shape, range) else shape, "a shape")
    return checked_dims(shape)


class PartialTensorShape(Struct, ctype="tfp_shape", defaults=_UNKNOWN):
    """A shape whose rank and dimensions may be unknown.

    PartialTensorShape([-1, 3])    these dimensions; -1 and None are unknown
    PartialTensorShape()           unknown rank
    PartialTensorShape(n)          n shapes of unknown rank; the position says which one is used
    PartialTensorShape(p)          a cast

    Methods that take a shape also take a list. `==` compares values; `equals` compares addresses.
    """

    __slots__ = ()

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        is_size_array = getattr(getattr(source, "dtype", None), "kind", "V") != "V"
        if not more and (
            isinstance(source, (list, tuple, range)) or (is_size_array and not is_integer(source))
        ):
            self._allocate_all([as_dims(source)], allocator)
        else:
            super()._construct(source, more, allocator)

    def _allocate_all(self, shapes: Sequence[Dims], allocator: object = None) -> None:
        data, parts = pack_shapes(shapes)
        _store_parts(core.allocate_copy(self, data, allocator), parts)

    @classmethod
    def _of(cls, dims: Dims) -> Self:
        return cls() if dims is None else cls(dims)

    def _dims(self, offset: int = 0) -> Dims:
        return read_dims(self, offset)

    def _all_dims(self) -> list[Dims]:
        """The values of position..limit."""
        core.pin_of(self)
        return [self._dims(offset) for offset in range(0, core.range_size(self), len(_UNKNOWN))]

    # ---- TensorFlow's methods ----

    def unknown_rank(self) -> bool:
        """Whether even the number of dimensions is unknown."""
        return self._dims() is None

    def dims(self) -> int:
        """The rank, or -1 if it is unknown."""
        dims = self._dims()
        return -1 if dims is None else len(dims)

    def dim_size(self, index: SupportsIndex, /) -> int:
        """The size of one dimension, or -1 if it is unknown."""
        dims, axis = self._dims(), as_integer(index, "the dimension")
        if dims is None or not 0 <= axis < len(dims):
            raise BoundsError(f"the shape {describe(dims)} has no dimension {axis}")
        return dims[axis]

    def dim_sizes(self) -> list[int]:
        """Every size, with -1 for the unknown ones; empty if the rank is unknown."""
        return list(self._dims() or ())

    def num_elements(self) -> int:
        """The product of the sizes, or -1 unless all are known."""
        return element_count(self._dims())

    def IsFullyDefined(self) -> bool:
        """Whether the rank and every size are known."""
        return self.num_elements() >= 0

    def AsTensorShape(self) -> tuple[int, ...] | None:
        """The sizes as NumPy takes them, or None unless all are known."""
        dims = self._dims()
        return dims if element_count(dims) >= 0 else None

    def IsIdenticalTo(self, shape: Any, /) -> bool:
        """Whether the two have the same sizes and the same unknowns."""
        return self._dims() == as_dims(shape)

    def IsCompatibleWith(self, shape: Any, /) -> bool:
        """Whether one array could have both shapes."""
        return compatible(self._dims(), as_dims(shape))

    def MergeWith(self, shape: Any, result: PartialTensorShape | None = None, /) -> Self:
        """A new shape with all that either knows, also assigned to `result` if that is given.
        Raises if the two are not compatible."""
        first, second = self._dims(), as_dims(shape)
        if not compatible(first, second):
            raise ArgumentError(f"{describe(first)} and {describe(second)} are not compatible")
        if not isinstance(result, (PartialTensorShape, type(None))):
            raise wrong_type("the result", "a PartialTensorShape", result)
        if first is None or second is None:
            merged = self._of(second if first is None else first)
        else:
            merged = self._of(tuple(map(max, first, second)))
        if result is not None:
            core.copy(result, 0, merged, len(_UNKNOWN))
        return merged

    def Concatenate(self, shape: Any, /) -> Self:
        """A new shape with one more size, or with another shape's, at the end."""
        first, second = self._dims(), as_dims([shape] if is_integer(shape) else shape)
        return self._of(None if first is None or second is None else first + second)

    def DebugString(self) -> str:
        """As in "[?,3]", or "<unknown>"."""
        return describe(self._dims())

    # ---- Python's protocols ----

    def _value(self) -> list[Dims] | None:
        try:
            return self._all_dims()
        except Error:
            return None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PartialTensorShape) and (value := self._value()) is not None:
            return value == other._value()
        return super().__eq__(other)

    def __hash__(self) -> int:
        value = self._value()
        return super().__hash__() if value is None else hash(tuple(value))

    def __repr__(self) -> str:
        name, value = type(self).__name__, self._value() if len(self) <= 16 else None
        if value is None:
            return super().__repr__()
        if len(value) != 1:
            return f"<{len(value)} of {name}: {', '.join(map(describe, value))}>"
        return f"{name}({'' if value[0] is None else list(value[0])})"

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        return list(map(self._dims, stored_offsets(self)))

    def _unpickle_contents(self, contents: Any) -> None:
        self._allocate_all([as_dims(dims) for dims in contents])


def shapes_part(shapes: Sequence[Dims]) -> PartialTensorShape:
    """Shapes that are a part of another object."""
    data, parts = pack_shapes(shapes)
    return _store_parts(core.new_part(PartialTensorShape, data), parts)


def _store_parts(shapes: PartialTensorShape, parts: dict[int, BytePointer]) -> PartialTensorShape:
    for offset, part in parts.items():
        core.store(shapes, offset, part, BytePointer)
    return shapes


# Writing one of these alone would leave the bytes at odds with each other.
for _field in ("packed_dims", "rank", "encoding"):
    delattr(PartialTensorShape, _field)
    del core.layout_of(PartialTensorShape).setters[_field]
