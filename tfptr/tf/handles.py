"""What stands behind a real `TensorHandle`: one of TensorFlow's eager handles."""

from __future__ import annotations

from functools import cached_property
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
    without_gil,
    wrong_type,
)
from tfptr.tf.conversion import as_array, is_plain
from tfptr.tf.dtypes import BY_CODE, STRING, DType, as_dtype
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.library import api, checked, perform, text
from tfptr.tf.tensors import Request, head, take_arrays
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from numpy.typing import NDArray

H = TypeVar("H", bound=TensorHandle)

ALIGNMENT = 64

_ONE_RESULT = ffi.typeof("tfp_py_tf_result[1]")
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

_new_handle = without_gil("tfp_py_tf_new_handle")
_take_handle, _delete_handle = lib.tfp_py_tf_take_handle, lib.tfp_py_tf_delete_handle


class Handle(core.Resource, Uncopyable, EagerTensor):
    """Owns a TFE_TensorHandle, which it takes out of an array of `tfp_py_tf_handle`."""

    def __init__(self, made: Any, index: int, parent: object = None) -> None:
        core.Resource.__init__(self, _delete_handle, parent)
        self.acquire(_take_handle, made, index)
        self.type = BY_CODE[made[index].type]

    def _ask(self, function: Any, *arguments: int) -> Any:
        return checked(function, ffi.cast("void *", self.address), *arguments)

    @cached_property
    def head(self) -> bytes:
        """This handle as an input in a request."""
        return head(lib.TFP_PY_TF_HANDLE, self.type, (), 0, self.address)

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
        results = ffi.new(_ONE_RESULT)
        try:
            perform(0, lib.tfp_py_tf_read, self.address, results)
            [array] = take_arrays(results, not copy)
        except BaseException:
            lib.tfp_py_tf_discard_results(results, 1)
            raise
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


def wrap(handle: Handle, kind: Any = TensorHandle) -> Any:
    return core.own_object(core.blank(kind), handle, handle.address)


def from_array(kind: type[H], value: Any, dtype: Any, copy: object, allocator: object) -> H:
    api()
    wanted = None if dtype is None else as_dtype(dtype)
    made = ffi.new("tfp_py_tf_handle *")
    handle: H
    try:
        if as_flag(copy, "copy"):
            size = _copy(*as_array(value, wanted, "the array"), allocator, made)
            handle = wrap(Handle(made, 0), kind)
            lib.tfp_py_track(core.pin_of(handle).block, size)
        else:
            _share(value, wanted, allocator, made)
            handle = wrap(Handle(made, 0, _message_deliverer()), kind)
    except BaseException:
        lib.tfp_py_tf_discard_handles(made, 1)
        raise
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


def _copy(array: NDArray[Any], dtype: DType, allocator: object, made: Any) -> int:
    request = Request()
    request.add_array(array, dtype)
    perform(request.size, _new_handle, b"".join(request.parts), native_allocator(allocator), made)
    return request.size


def _share(value: Any, wanted: DType | None, allocator: object, made: Any) -> None:
    if allocator is not None:
        raise ArgumentError("copy=False allocates nothing, so it takes no allocator")
    if is_plain(value) or isinstance(value, (numpy.generic, TensorHandle)):
        raise _cannot_share(f"it is a {type(value).__name__}, not an array")
    array, dtype = as_array(value, wanted, "the array")
    if dtype is STRING:
        raise _cannot_share("TensorFlow keeps strings in a form of its own")
    if not array.size:
        _copy(array, dtype, None, made)
        return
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
    request = head(lib.TFP_PY_TF_COPY, dtype, array.shape, array.nbytes, address)
    perform(0, core.lend, array, lib.tfp_py_tf_share, request, made)


def _cannot_share(reason: str) -> ArgumentError:
    return ArgumentError(f"copy=False cannot share this memory: {reason}")
