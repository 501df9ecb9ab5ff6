"""From Python's objects to tensors, with no copy but a list's. It is compiled into `transfer`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import (
    Bytes,
    Dynamic,
    PyBUF_STRIDES,
    PyBuffer_IsContiguous,
    i64,
    isinf,
    store_bits,
)
from tfptr.errors import ArgumentError

if TYPE_CHECKING:
    from tfptr.batching.c_types import (
        Doubles,
        Floats,
        PyBuffer_Release,
        PyLong_AsLongLongAndOverflow,
        PyObject_GetBuffer,
        Sizes,
        Tensors,
        Text,
    )

ndarray = cython.declare(Dynamic, None)  # NumPy is imported with the first queue


@cython.final
@cython.no_gc
@cython.freelist(16)
@cython.cclass
class Value:
    """Keeps the bytes and the shape of one tensor valid."""

    buffer: cython.Py_buffer
    length: i64  # of a list
    text: Text
    kept: Any
    previous: Value | None  # of the same element

    def __dealloc__(self) -> None:
        PyBuffer_Release(cython.address(self.buffer))


@cython.cclass
class Reader:
    """Reads a component's ordinary values as they are. The rest, and whatever must be refused, goes
    to `convert`. `stored` is the dtype of the items that C sees."""

    dtype = cython.declare(Dynamic, visibility="readonly")
    stored = cython.declare(Dynamic, visibility="readonly")
    is_plain: cython.bint  # C's items are the user's
    takes_bytes: cython.bint  # any at all
    dtype_class: Any  # if its dtypes differ only in byte order
    scalar_class: Any
    number_class: Any  # Python's int, float or bool, if `store` can write it
    size: i64
    least: i64
    most: i64

    def __init__(self, dtype: Any, stored: Any) -> None:
        global ndarray
        if ndarray is None:
            ndarray = import_module("numpy").ndarray
        self.dtype, self.stored, self.size = dtype, stored, stored.itemsize
        self.is_plain, self.takes_bytes = dtype is stored, dtype.kind == "O"
        if dtype.kind not in "SO":
            self.dtype_class = type(dtype)
        if dtype.kind in "biufc":
            self.scalar_class = dtype.type
        if dtype.kind in "biu":
            count = 1 << 8 * dtype.itemsize
            least = -count // 2 if dtype.kind == "i" else 0
            self.least, self.most = least, min(least + count, 1 << 63) - 1
            self.number_class = bool if dtype.kind == "b" else int
        elif dtype.char in "fd":
            self.number_class = float

    def convert(self, value: Any, kept: list[object]) -> Any:
        """A contiguous array of `stored` items, valid while `kept` is."""
        raise NotImplementedError

    def result(self, items: Any, allocator: Any) -> Any:
        """What the user gets for an array of `stored` items, where those are not the user's."""
        raise NotImplementedError


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def store(reader: Reader, number: Any, target: Bytes) -> cython.bint:
    if type(number) is not reader.number_class:
        return False
    if type(number) is float:
        real: cython.double = number
        if reader.size == 8:
            cython.cast(Doubles, target)[0] = real
            return True
        rounded: cython.float = cython.cast(cython.float, real)
        cython.cast(Floats, target)[0] = rounded
        return not isinf(rounded)
    overflow: cython.int = 0
    integer: i64 = PyLong_AsLongLongAndOverflow(number, cython.address(overflow))
    store_bits(cython.cast(i64, target), reader.size, integer)
    return not overflow and reader.least <= integer <= reader.most


@cython.cfunc
def read_list(reader: Reader, items: list[Any], value: Value, tensor: Tensors) -> cython.bint:
    count: i64 = len(items)
    value.kept = bytearray(count * reader.size)
    target: Bytes = value.kept
    for item in items:
        if value.length == count or not store(reader, item, target + value.length * reader.size):
            return False
        value.length += 1
    tensor.data, tensor.rank, tensor.dims = target, 1, cython.address(value.length)
    return True


@cython.cfunc
@cython.inline
def read_buffer(source: Any, value: Value, tensor: Tensors) -> cython.bint:
    """It asks for no format, which NumPy is slow to write, and cannot write for bfloat16."""
    buffer: cython.pointer[cython.Py_buffer] = cython.address(value.buffer)
    PyObject_GetBuffer(source, buffer, PyBUF_STRIDES)
    tensor.data, tensor.rank = buffer.buf, buffer.ndim
    tensor.dims = cython.cast(Sizes, buffer.shape)
    is_dense_row: cython.bint = buffer.ndim == 1 and buffer.strides[0] == buffer.itemsize
    if is_dense_row or PyBuffer_IsContiguous(buffer, b"C"):
        return True
    PyBuffer_Release(buffer)
    return False


@cython.cfunc
@cython.inline
def read(reader: Reader, given: Any, tensor: Tensors, previous: Value | None) -> Value | None:
    """Fills the tensor, which is valid while the result is. That also keeps `previous`."""
    # A scalar has no dimensions, so its bytes can lie where the pointer to them would.
    if store(reader, given, cython.cast(Bytes, cython.address(tensor.dims))):
        tensor.data, tensor.rank = cython.address(tensor.dims), 0
        return previous
    value: Value = Value.__new__(Value)
    value.previous = previous
    if type(given) is ndarray:
        dtype = given.dtype
        if dtype is reader.dtype or (type(dtype) is reader.dtype_class and dtype.isnative):
            if reader.is_plain and read_buffer(given, value, tensor):
                return value
    elif type(given) is list or type(given) is tuple:
        if read_list(reader, given if type(given) is list else list(given), value, tensor):
            return value
    elif type(given) is reader.scalar_class and read_buffer(given, value, tensor):
        return value
    elif type(given) is bytes and reader.takes_bytes:
        value.kept = given
        value.text.length, value.text.data = len(given), cython.cast(Bytes, given)
        tensor.data, tensor.rank = cython.address(value.text), 0
        return value
    value.kept = []
    if not read_buffer(reader.convert(given, value.kept), value, tensor):
        raise ArgumentError("the array changed while it was being enqueued")
    return value
