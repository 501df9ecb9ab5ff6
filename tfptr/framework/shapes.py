"""TensorFlow's PartialTensorShape, in TensorFlow's own bytes."""

from __future__ import annotations

import struct
from math import prod
from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding import Struct
from tfptr.errors import ArgumentError, BoundsError, Error, RangeError
from tfptr.pointers import BytePointer, stored_offsets
from tfptr.runtime import LONG_MAX, as_integer, as_list, as_long, is_integer, wrong_type

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import SupportsIndex

    from typing_extensions import Self

# The sizes, with -1 for each unknown one; None if the rank is unknown.
Dims = tuple[int, ...] | None

MAX_RANK = 254
_UNKNOWN_RANK = 255

_LAYOUT = struct.Struct("14sBBq")  # dimensions, rank, encoding, element count
_UNKNOWN = _LAYOUT.pack(b"", _UNKNOWN_RANK, 0, -1)

# By encoding: the layout for each rank that fits, and the value that stands for unknown.
_PACKINGS = (
    ([struct.Struct(f"={rank}H{14 - 2 * rank}xBBq") for rank in range(7)], 0xFFFF),
    ([struct.Struct(f"={rank}I{14 - 4 * rank}xBBq") for rank in range(4)], 0xFFFFFFFF),
)
_OUT_OF_LINE = len(_PACKINGS)
# Other shapes point to an absl::InlinedVector<int64_t, 4>: twice the size plus one if the elements
# are on the heap, then their address and capacity. Ours always has them right behind it.
_VECTOR = struct.Struct("QQQ16x")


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
    if len(shape) > MAX_RANK:
        raise ArgumentError(f"a shape has at most {MAX_RANK} dimensions")
    dims, count = [], 1
    for size in shape:
        if size is None:
            size = -1
        elif type(size) is not int or not -1 <= size <= LONG_MAX:
            size = as_long(size, "a dimension")
        if size < -1:
            raise ArgumentError(f"a dimension is a size, or -1 or None if unknown, not {size}")
        dims.append(size)
        if size >= 0 and count <= LONG_MAX:  # neither an unknown size nor a later 0 excuses it
            count *= size
    if count > LONG_MAX:
        raise RangeError(f"the shape {describe(dims)} overflows: more than 2**63 - 1 elements")
    return tuple(dims)


def describe(dims: Sequence[int] | None) -> str:
    """As TensorFlow prints a shape."""
    if dims is None:
        return "<unknown>"
    return f"[{','.join('?' if size < 0 else str(size) for size in dims)}]"


def compatible(first: Dims, second: Dims) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        one == other or min(one, other) < 0 for one, other in zip(first, second, strict=True)
    )


def _element_count(dims: Dims) -> int:
    return -1 if dims is None or -1 in dims else prod(dims)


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
        data, parts = _pack_all(shapes)
        _store_parts(core.allocate_copy(self, data, allocator), parts)

    @classmethod
    def _of(cls, dims: Dims) -> Self:
        return cls() if dims is None else cls(dims)

    def _dims(self, offset: int = 0) -> Dims:
        packed = core.read(self, offset, _LAYOUT.size)
        _, rank, encoding, _ = _LAYOUT.unpack(packed)
        if rank == _UNKNOWN_RANK:
            return None
        if encoding < _OUT_OF_LINE and rank < len(_PACKINGS[encoding][0]):
            layouts, unknown = _PACKINGS[encoding]
            sizes = layouts[rank].unpack(packed)[:rank]
            return tuple(-1 if size == unknown else size for size in sizes)
        # Raw bytes may have been written here, so only an address that tfptr stored is followed.
        vector = core.load(BytePointer, self, offset) if encoding == _OUT_OF_LINE else None
        if vector is None or core.room(vector) != _VECTOR.size + 8 * rank:
            raise ArgumentError("these bytes are not a PartialTensorShape that tfptr can read")
        return as_dims(struct.unpack(f"{rank}q", core.read(vector, _VECTOR.size, 8 * rank)))

    def _all_dims(self) -> list[Dims]:
        """The values of position..limit."""
        core.pin_of(self)
        return [self._dims(offset) for offset in range(0, core.range_size(self), _LAYOUT.size)]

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
        return _element_count(self._dims())

    def IsFullyDefined(self) -> bool:
        """Whether the rank and every size are known."""
        return self.num_elements() >= 0

    def AsTensorShape(self) -> tuple[int, ...] | None:
        """The sizes as NumPy takes them, or None unless all are known."""
        dims = self._dims()
        return dims if _element_count(dims) >= 0 else None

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
            core.copy(result, 0, merged, _LAYOUT.size)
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
    data, parts = _pack_all(shapes)
    return _store_parts(core.new_part(PartialTensorShape, data), parts)


def _pack_all(shapes: Sequence[Dims]) -> tuple[bytes, dict[int, BytePointer]]:
    """The shapes' bytes and, by offset, the sizes that do not fit in them."""
    packed, parts = [], {}
    for index, dims in enumerate(shapes):
        if dims is None:
            packed.append(_UNKNOWN)
            continue
        rank, count, largest = len(dims), _element_count(dims), max(dims) if dims else 0
        for encoding, (layouts, unknown) in enumerate(_PACKINGS):
            if rank < len(layouts) and largest < unknown:
                packed.append(
                    layouts[rank].pack(*map(unknown.__and__, dims), rank, encoding, count)
                )
                break
        else:
            packed.append(_LAYOUT.pack(b"", rank, _OUT_OF_LINE, count))
            vector = core.new_part(
                BytePointer, bytes(_VECTOR.size) + struct.pack(f"{rank}q", *dims)
            )
            core.write(vector, 0, _VECTOR.pack(2 * rank + 1, vector.address() + _VECTOR.size, rank))
            parts[index * _LAYOUT.size] = vector
    return b"".join(packed), parts


def _store_parts(shapes: PartialTensorShape, parts: dict[int, BytePointer]) -> PartialTensorShape:
    for offset, part in parts.items():
        core.store(shapes, offset, part, BytePointer)
    return shapes


# Writing one of these alone would leave the bytes at odds with each other.
for _field in ("packed_dims", "rank", "encoding"):
    delattr(PartialTensorShape, _field)
