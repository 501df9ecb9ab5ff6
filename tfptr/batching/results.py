"""From a dequeue's columns to arrays. It is compiled into `transfer`."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import cython

from tfptr.batching.traced import traced_buffer
from tfptr.core import is_tracing
from tfptr.core.c_api import Bytes, Dynamic, call_one, i64
from tfptr.runtime import lib

if TYPE_CHECKING:
    from tfptr.batching.c_types import BlockField, Columns, PyBuffer_FillInfo, Sizes
    from tfptr.batching.reading import Reader, ndarray
    from tfptr.batching.transfer import QueueBase, Transfer

c_open = cython.declare(Dynamic, lib.tfp_py_result_open)
c_release = cython.declare(Dynamic, lib.tfp_py_result_release)


@cython.final
@cython.no_gc
@cython.cclass
class Result:
    """The bytes of an array that has left a queue. It holds their block."""

    block: Any
    data: i64
    size: i64

    def __getbuffer__(self, buffer: cython.pointer[cython.Py_buffer], flags: cython.int) -> None:
        buffer.obj = None
        PyBuffer_FillInfo(buffer, self, cython.cast(Bytes, self.data), self.size, 0, flags)

    def __dealloc__(self) -> None:
        if self.block is not None:
            call_one(c_release, self.block)


@cython.cfunc
def take_array(block: BlockField, data: i64, size: i64, shape: Any, dtype: Any) -> Any:
    """Takes over a column's block. `data` is 0 for the start of it."""
    result: Result = Result.__new__(Result)
    result.block = cython.cast(i64, block[0])
    block[0] = cython.NULL
    start = call_one(c_open, result.block)
    result.data, result.size = data or start, size
    return ndarray(shape, dtype, traced_buffer(result) if is_tracing() else result)


@cython.cfunc
def shape_at(dims: Sizes, rank: cython.int) -> tuple[int, ...]:
    return tuple([dims[axis] for axis in range(rank)])


@cython.cfunc
def read_columns(transfer: Transfer) -> Any:
    queue: QueueBase = transfer.queue
    column = cython.cast(Columns, cython.cast(i64, transfer.call))
    arrays, lengths, masks = [], [], []
    reader: Reader
    for reader in queue._components:
        shape = shape_at(column.dims, column.rank)
        items = take_array(
            cython.address(column.block),
            cython.cast(i64, column.data),
            column.size,
            shape,
            reader.stored,
        )
        if not reader.is_plain:
            items = reader.result(items, lib.tfp_queue_describe(queue._shared.native).allocator)
        arrays.append(items)
        if column.mask:
            outline = shape[: column.mask_rank]
            masks.append(take_array(cython.address(column.mask), 0, prod(outline), outline, "?"))
        if column.lengths:
            rank: i64 = column.rank - transfer.is_batch
            size: i64 = 8 * rank * (column.dims[0] if transfer.is_batch else 1)
            shape = (*shape[: transfer.is_batch], rank)
            lengths.append(take_array(cython.address(column.lengths), 0, size, shape, "i8"))
        column += 1
    if not lengths and not masks:
        return as_element(queue, arrays)
    return tuple([as_element(queue, each) for each in (arrays, lengths, masks) if each])


@cython.cfunc
def as_element(queue: QueueBase, arrays: list[Any]) -> Any:
    if queue._names is not None:
        return {queue._names[index]: arrays[index] for index in range(len(arrays))}
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
