"""What stands behind a real `TensorHandle`: one of TensorFlow's eager handles."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

import numpy

from tfptr import core, pointers
from tfptr.errors import ArgumentError
from tfptr.framework import EagerTensor, TensorHandle
from tfptr.pointers import BytePointer, Pointer
from tfptr.runtime import (
    WORD_SIZE,
    as_flag,
    deliver_messages,
    ffi,
    lib,
    native_allocator,
    wrong_type,
)
from tfptr.tf.caching import cached_property
from tfptr.tf.calls import NativeHandle, Request, converted, read_handle, wrap
from tfptr.tf.conversion import as_array, is_plain
from tfptr.tf.dtypes import STRING, DType, as_dtype
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.library import api, checked, text
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from numpy.typing import NDArray

H = TypeVar("H", bound=TensorHandle)

ALIGNMENT = 64

_POINTER_CLASSES: dict[str, Any] = {
    "float32": pointers.FloatPointer,
    "float64": pointers.DoublePointer,
    "int16": pointers.ShortPointer,
    "int32": pointers.IntPointer,
    "int64": pointers.LongPointer,
    "uint16": pointers.CharPointer,
    "uint64": pointers.SizeTPointer,
    "bool": pointers.BoolPointer,
}


class Handle(Uncopyable, NativeHandle, EagerTensor):
    def _ask(self, function: Any, *arguments: int) -> Any:
        return checked(function, ffi.cast("void *", self.address), *arguments)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        rank = self._ask(api().TFE_TensorHandleNumDims)
        return tuple(self._ask(api().TFE_TensorHandleDim, axis) for axis in range(rank))

    @property
    def dtype(self) -> Any:
        return self.type.public

    @property
    def device(self) -> str:
        return text(self._ask(api().TFE_TensorHandleDeviceName))

    def own_bytes(self) -> int:
        """What a trace shows. Strings and resources count as one pointer each."""
        return prod(self.shape) * (self.type.numpy.itemsize if self.type.has_array else WORD_SIZE)

    def array(self, copy: bool) -> NDArray[Any]:
        if not self.type.has_array:
            raise UnsupportedError(f"a {self.type.name} tensor has no NumPy form")
        if self.type is STRING and not copy:
            raise ArgumentError("strings cannot be viewed without a copy")
        array: NDArray[Any] = read_handle(self, not copy)
        if not copy:
            array.flags.writeable = False
        return array

    def pointer(self, allocator: object) -> Pointer:
        if self.type is STRING:
            raise UnsupportedError("strings do not fit one Pointer; use numpy()")
        array = self.array(False).reshape(-1)
        kind = _POINTER_CLASSES.get(self.type.name, BytePointer)
        pointer: Pointer = kind(array.nbytes // Pointer.sizeof(kind), allocator=allocator)
        pointer.numpy().view(numpy.uint8)[:] = array.view(numpy.uint8)
        return pointer

    def __str__(self) -> str:
        return f"{self.type.name}{list(self.shape)}"


def from_array(kind: type[H], value: Any, dtype: Any, copy: object, allocator: object) -> H:
    api()
    wanted = None if dtype is None else as_dtype(dtype)
    handle: H
    if as_flag(copy, "copy"):
        request = _request(*converted(value, wanted, "the array"))
        request.point_at(allocator=native_allocator(allocator))
        handle = wrap(request.new_handle(Handle), kind)
        lib.tfp_py_track(core.pin_of(handle).block, request.size)
    else:
        handle = wrap(_share(value, wanted, allocator), kind)
    return handle


def _message_deliverer() -> core.Memory:
    """The parent of a Handle that shares an array. Deleting the handle posts the array's release to
    the inbox; this goes just after, and delivers that on the thread that closed the handle."""
    memory = core.Memory()
    core.on_release(memory, core.Finalizer(deliver_messages))
    return memory


def from_pointer(
    kind: type[H], pointer: Any, shape: Any, dtype: Any, copy: object, allocator: object
) -> H:
    if not isinstance(pointer, Pointer) or isinstance(pointer, TensorHandle):
        raise wrong_type("the source", "a Pointer to numbers", pointer)
    if dtype is None and not core.layout_of(pointer).kind:
        raise ArgumentError(f"a {type(pointer).__name__} has no element type; give a dtype")
    array = pointer.numpy()
    try:
        if dtype is not None:
            array = array.view(as_dtype(dtype).numpy)
        array = array if shape is None else array.reshape(shape)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read {array.nbytes} bytes in that way: {error}") from None
    return from_array(kind, array, dtype, copy, allocator)


def _request(array: Any, dtype: DType) -> Request:
    request = Request()
    request.add(array, dtype)
    return request


def _share(value: Any, wanted: DType | None, allocator: object) -> Any:
    if allocator is not None:
        raise ArgumentError("copy=False allocates nothing, so it takes no allocator")
    if is_plain(value) or isinstance(value, (numpy.generic, TensorHandle)):
        raise _cannot_share(f"it is a {type(value).__name__}, not an array")
    array, dtype = as_array(value, wanted, "the array")
    if dtype is STRING:
        raise _cannot_share("TensorFlow keeps strings in a form of its own")
    if not array.size:
        return _request(array, dtype).new_handle(Handle)
    address = array.ctypes.data
    if address != numpy.asarray(value).ctypes.data:
        raise _cannot_share(f"it would have to be converted to native {dtype.name}")
    if not array.flags.c_contiguous:
        raise _cannot_share("it is not C-contiguous")
    if address % ALIGNMENT:
        raise _cannot_share(
            f"it is not aligned to {ALIGNMENT} bytes, as arrays such as "
            "tfptr.FloatPointer(n).numpy() are"
        )
    if not array.flags.writeable:
        raise _cannot_share("it is read-only, and ops such as InplaceAdd write to their input")
    return _request(array, dtype).share(Handle, _message_deliverer())


def _cannot_share(reason: str) -> ArgumentError:
    return ArgumentError(f"copy=False cannot share this memory: {reason}")
