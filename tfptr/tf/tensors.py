"""Arrays to and from the requests and results of csrc/binding/tensorflow.h."""

from __future__ import annotations

from math import prod
from struct import Struct, iter_unpack, pack
from typing import TYPE_CHECKING, Any

import numpy
from numpy import ndarray

from tfptr.core import Memory, Resource, new_view
from tfptr.runtime import ffi, lib
from tfptr.tf.conversion import contiguous
from tfptr.tf.dtypes import BY_CODE, STRING, DType
from tfptr.tf.errors import UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = tuple[int | None, ...] | None

INLINE_BYTES = 8192  # below this, two more copies cost less than asking NumPy for an address
RESULT_SIZE: int = ffi.sizeof("tfp_py_tf_result")

_MEMORY = ffi.buffer(ffi.cast("char *", 0), 1 << 62)  # a slice of it is a bytes object
_STRING_BYTES = 24
_DIMS_IN_RESULT = 6
_DATA_OFFSET: int = ffi.offsetof("tfp_py_tf_result", "data")
_read_result = Struct(f"iiP16x{_DIMS_IN_RESULT}q").unpack_from


def head(source: int, dtype: DType, shape: tuple[int, ...], size: int, address: int = 0) -> bytes:
    return pack(f"4qP{len(shape)}q", source, dtype.code, len(shape), size, address, *shape)


class Request:
    """The inputs of one call."""

    __slots__ = ("held", "parts", "size")

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.held: list[object] = []  # whatever `parts` has the address of
        self.size = 0  # the bytes that the call will allocate

    def add_array(self, array: NDArray[Any], dtype: DType) -> None:
        if dtype is STRING:
            items = array.ravel().tolist()
            self.parts.append(head(lib.TFP_PY_TF_STRINGS, dtype, array.shape, len(items)))
            self.parts.append(pack(f"{len(items)}q", *map(len, items)))
            self.parts += items
            self.size += len(items) * _STRING_BYTES
            return
        size = array.nbytes
        self.size += size
        if size <= INLINE_BYTES:
            self.parts += head(lib.TFP_PY_TF_INLINE, dtype, array.shape, size), array.tobytes()
        else:
            array = contiguous(array)
            self.held.append(array)
            self.parts.append(head(lib.TFP_PY_TF_COPY, dtype, array.shape, size, array.ctypes.data))


def take_arrays(results: Any, view: bool = False) -> list[NDArray[Any]]:
    """Writable arrays that nothing else can reach. With `view`, a shared one is not copied.

    If this raises, give `results` to `tfp_py_tf_discard_results`.
    """
    buffer, arrays = ffi.buffer(results), []
    for offset in range(0, len(buffer), RESULT_SIZE):
        fields = _read_result(buffer, offset)
        try:
            if fields[2]:
                array = _take_large(results, offset // RESULT_SIZE, view)
            else:
                shape, dtype = fields[3 : 3 + fields[1]], BY_CODE[fields[0]].numpy
                array = ndarray(shape, dtype, buffer, offset + _DATA_OFFSET)
        except ValueError as error:
            raise UnsupportedError(f"NumPy cannot hold this result: {error}") from None
        arrays.append(array)
    return arrays


def _take_large(results: Any, index: int, view: bool) -> NDArray[Any]:
    result, owner = results[index], Resource(lib.tfp_py_tf_delete_tensor)
    owner.acquire(lib.tfp_py_tf_take_tensor, results, index)
    dtype, rank = BY_CODE[result.type], result.rank
    if rank <= _DIMS_IN_RESULT:
        shape = ffi.unpack(result.dims, rank)
    else:
        tensor = ffi.cast("void *", owner.address)
        shape = [lib.tfp_py_tf.TF_Dim(tensor, axis) for axis in range(rank)]
    count = prod(shape)
    if not count:
        return numpy.empty(shape, dtype.numpy)
    if dtype is STRING:
        return _read_strings(result.address, count).reshape(shape)
    buffer = new_view(Memory(parent=owner), result.address, count * dtype.numpy.itemsize)
    if view:
        return numpy.frombuffer(memoryview(buffer).toreadonly(), dtype.numpy).reshape(shape)
    array: NDArray[Any] = ndarray(shape, dtype.numpy, buffer)  # type: ignore[arg-type]
    return array if result.unshared else array.copy()


def _read_strings(address: int, count: int) -> NDArray[Any]:
    texts = ffi.new("tfp_text[]", count)
    lib.tfp_py_tf_find_strings(address, count, texts)
    strings = numpy.empty(count, object)
    spans = iter_unpack("NP", ffi.buffer(texts))
    strings[:] = [_MEMORY[start : start + length] for length, start in spans]
    return strings


def shape_text(shape: Shape) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
