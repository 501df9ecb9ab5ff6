"""The sizes of a shape as plain values, and as TensorFlow's bytes. It is compiled for speed.

A shape has 14 bytes of sizes, its rank, its encoding and its number of elements. The sizes are up
to six of 16 bits, or three of 32, where all ones is unknown. Any others are out of line.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import cython

from tfptr import core
from tfptr.core.c_api import HUGE, PyBytes_AS_STRING, i64, load_bits, nearest_i64, store_bits
from tfptr.errors import ArgumentError, RangeError
from tfptr.pointers import BytePointer
from tfptr.runtime import LONG_MAX, as_long

if TYPE_CHECKING:
    from collections.abc import Sequence

# The sizes, with -1 for each unknown one; None if the rank is unknown.
Dims = tuple[int, ...] | None

MAX_RANK = 254

SIZE = cython.declare(i64, 24)
RANK_AT = cython.declare(i64, 14)
ENCODING_AT = cython.declare(i64, 15)
COUNT_AT = cython.declare(i64, 16)
UNKNOWN_RANK = cython.declare(i64, 255)
OUT_OF_LINE = cython.declare(i64, 2)  # the encodings before it have sizes of `2 << encoding` bytes

# Such a shape points to an absl::InlinedVector<int64_t, 4>: twice the size plus one if the elements
# are on the heap, then their address and capacity. Ours always has them right behind it.
VECTOR = struct.Struct("QQQ16x")


def checked_dims(sizes: Any) -> Dims:
    """Of a list or a tuple, in which None is also unknown."""
    if len(sizes) > MAX_RANK:
        raise ArgumentError(f"a shape has at most {MAX_RANK} dimensions")
    dims: list[Any] = []
    count: Any = 1
    for size in sizes:
        if type(size) is not int or not -1 <= nearest_i64(size) < HUGE:
            size = -1 if size is None else as_long(size, "a dimension")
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


@cython.ccall
def element_count(dims: Any) -> i64:
    """Of checked sizes; -1 unless all are known."""
    if dims is None:
        return -1
    count: i64 = 1
    for size in dims:
        if size < 0:
            return -1
        count *= nearest_i64(size)
    return count


@cython.cfunc
@cython.exceptval(check=False)
def fits(rank: i64, largest: i64, encoding: i64) -> cython.bint:
    return rank <= 6 >> encoding and largest < (0xFFFF_FFFF if encoding else 0xFFFF)


def pack_shapes(shapes: Any) -> tuple[bytes, dict[int, BytePointer]]:
    """The bytes of checked shapes and, by offset, the sizes that do not fit in them."""
    data = bytearray(SIZE * len(shapes))
    start: i64 = cython.cast(i64, cython.cast(cython.p_char, data))
    parts: dict[Any, Any] = {}
    index: i64
    axis: i64
    for index in range(len(shapes)):
        dims, at = shapes[index], start + index * SIZE
        store_bits(at + COUNT_AT, 8, element_count(dims))
        if dims is None:
            store_bits(at + RANK_AT, 1, UNKNOWN_RANK)
            continue
        rank: i64 = len(dims)
        largest: i64 = 0
        for size in dims:
            largest = max(largest, nearest_i64(size))
        encoding: i64 = 0
        while encoding < OUT_OF_LINE and not fits(rank, largest, encoding):
            encoding += 1
        store_bits(at + RANK_AT, 1, rank)
        store_bits(at + ENCODING_AT, 1, encoding)
        if encoding == OUT_OF_LINE:
            parts[index * SIZE] = new_vector(dims)
        else:
            for axis in range(rank):
                store_bits(at + (2 << encoding) * axis, 2 << encoding, nearest_i64(dims[axis]))
    return bytes(data), parts


@cython.cfunc
def new_vector(dims: Any) -> Any:
    rank = len(dims)
    vector = core.new_part(BytePointer, bytes(VECTOR.size) + struct.pack(f"{rank}q", *dims))
    core.write(vector, 0, VECTOR.pack(2 * rank + 1, vector.address() + VECTOR.size, rank))
    return vector


def read_dims(pointer: Any, offset: Any) -> Dims:
    packed: bytes = core.read(pointer, offset, SIZE)
    at: i64 = cython.cast(i64, PyBytes_AS_STRING(packed))
    rank: i64 = load_bits(at + RANK_AT, 1)
    encoding: i64 = load_bits(at + ENCODING_AT, 1)
    if rank == UNKNOWN_RANK:
        return None
    if encoding < OUT_OF_LINE and fits(rank, 0, encoding):
        sizes = struct.unpack_from(f"={rank}{'I' if encoding else 'H'}", packed)
        return tuple([size if fits(rank, size, encoding) else -1 for size in sizes])
    # Raw bytes may have been written here, so only an address that tfptr stored is followed.
    vector = core.load(BytePointer, pointer, offset) if encoding == OUT_OF_LINE else None
    if vector is None or core.room(vector) != VECTOR.size + 8 * rank:
        raise ArgumentError("these bytes are not a PartialTensorShape that tfptr can read")
    return checked_dims(struct.unpack(f"{rank}q", core.read(vector, VECTOR.size, 8 * rank)))
