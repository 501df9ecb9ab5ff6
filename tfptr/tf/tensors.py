"""Arrays to and from a call of csrc/binding/tensorflow.h. It is compiled into `calls`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import cython
from numpy import empty, frombuffer, ndarray

from tfptr.core import Memory, Resource, lend, new_view
from tfptr.core.c_api import (
    DONE,
    Bytes,
    Done,
    Dynamic,
    PyBytes_FromStringAndSize,
    call_one,
    i64,
    memcpy,
    nearest_i64,
    times,
)
from tfptr.errors import OutOfMemoryError
from tfptr.runtime import ffi, lib, reclaim
from tfptr.tf.conversion import contiguous
from tfptr.tf.dtypes import BY_CODE, STRING
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.library import failure

if TYPE_CHECKING:
    from tfptr.tf.c_types import (
        ARRAY,
        C_CONTIGUOUS,
        FEW_BYTES,
        HANDLE,
        STRINGS,
        Address,
        Arguments,
        FewBytes,
        Input,
        Results,
        Sizes,
        Text,
        Texts,
        fields_of,
        free,
        input_size,
        item_size,
        malloc,
        new_empty_array,
        result_size,
        text_of,
        text_size,
    )
    from tfptr.tf.lists import MAX_RANK, Strings

c_run = cython.declare(Dynamic, lib.tfp_py_tf_run)
c_execute = cython.declare(Dynamic, lib.tfp_py_tf_execute)
c_read = cython.declare(Dynamic, lib.tfp_py_tf_read)
c_delete_handle = cython.declare(Dynamic, lib.tfp_py_tf_delete_handle)
c_delete_tensor = cython.declare(Dynamic, lib.tfp_py_tf_delete_tensor)
c_delete_status = cython.declare(Dynamic, lib.tfp_py_tf_delete_status)

numpy_table = cython.declare(Dynamic, import_module("numpy._core._multiarray_umath")._ARRAY_API)
numpy_types = cython.declare(dict[Any, Any], {})  # by TensorFlow's code

STRING_CODE = cython.declare(i64, STRING.code)
STRING_BYTES = cython.declare(i64, 24)


@cython.no_gc
@cython.cclass
class NativeHandle:
    """Owns a TFE_TensorHandle. `parent` is kept until that has been deleted."""

    address = cython.declare(Dynamic, visibility="readonly")
    type = cython.declare(Dynamic, visibility="readonly")
    parent: Any

    def __dealloc__(self) -> None:
        if self.address is not None:
            call_one(c_delete_handle, self.address)


@cython.final
@cython.no_gc
@cython.freelist(8)
@cython.cclass
class Request:
    """The inputs of one call, and then its results. Those that are not taken go with it."""

    size = cython.declare(i64, visibility="readonly")  # the bytes that the call will allocate
    held: list[Any]  # whatever `call` has the address of
    call: Arguments
    used: i64  # of the bytes at `call.inputs`
    room: i64
    result_count: i64
    status: i64
    few: FewBytes

    def __cinit__(self) -> None:
        self.held = []
        self.call.inputs = cython.address(self.few[0])
        self.room = FEW_BYTES

    def __dealloc__(self) -> None:
        index: i64
        for index in range(self.result_count):
            if self.call.results[index].tensor:
                c_delete_tensor(self.call.results[index].tensor)
            if self.call.results[index].handle:
                c_delete_handle(self.call.results[index].handle)
        if self.status:
            c_delete_status(self.status)
        free(self.call.results)
        if self.room > FEW_BYTES:
            free(self.call.inputs)

    def add(self, array: Any, dtype: Any) -> None:
        """`array` is what `converted` gave for `dtype`."""
        add_array(self, array, dtype.code)

    def point_at(
        self,
        allocator: Any = None,
        options: Any = None,
        options_here: Any = None,
        metadata: Any = None,
        cancellation: Any = None,
    ) -> None:
        """Sets these fields of the call from cffi's pointers."""
        self.call.allocator, self.call.metadata = hold(self, allocator), hold(self, metadata)
        self.call.options, self.call.options_here = hold(self, options), hold(self, options_here)
        self.call.cancellation = hold(self, cancellation)

    def hold(self, *owners: object) -> None:
        self.held.append(owners)

    def new_handle(self, kind: Any) -> Any:
        """A handle on a copy of the one input."""
        perform(self, lib.tfp_py_tf_new_handle, 0, 1)
        return take_handle(self, 0, kind, None)

    def share(self, kind: Any, parent: Any) -> Any:
        """A handle on the very bytes of the one input."""
        expect_results(self, 1)
        call = cython.cast(i64, cython.address(self.call))
        check_outcome(self, lend(self.held[0], lib.tfp_py_tf_share, call))
        return take_handle(self, 0, kind, parent)


@cython.cfunc
def hold(request: Request, pointer: Any) -> Address:
    request.held.append(pointer)
    return address_in(pointer)


@cython.cfunc
def address_in(pointer: Any) -> Address:
    """Of cffi's pointer, or of None."""
    address: i64 = 0 if pointer is None else int(ffi.cast("uintptr_t", pointer))
    return cython.cast(Address, address)


@cython.cfunc
def allocate(size: i64) -> Bytes:
    made: Bytes = cython.cast(Bytes, malloc(size + 1))
    if not made:
        raise OutOfMemoryError(f"the system refused {size} bytes for a call of TensorFlow")
    return made


# ---- Inputs ----


@cython.cfunc
def reserve(request: Request, size: i64) -> Done:
    if request.used + size > request.room:
        room: i64 = max(request.used + size, 2 * request.room)
        larger: Bytes = allocate(room)
        memcpy(larger, request.call.inputs, request.used)
        if request.room > FEW_BYTES:
            free(request.call.inputs)
        request.call.inputs, request.room = larger, room


@cython.cfunc
@cython.inline
def write(request: Request, source: Address, size: i64) -> Done:
    reserve(request, size)
    if size:
        memcpy(request.call.inputs + request.used, source, size)
    request.used += size


@cython.cfunc
def add_handle(request: Request, handle: NativeHandle) -> Done:
    head = cython.declare(Input)
    head.source, head.address = HANDLE, nearest_i64(handle.address)
    head.type = head.rank = head.size = 0
    request.held.append(handle)
    write(request, cython.address(head), input_size())


@cython.cfunc
def add_array(request: Request, array: Any, code: i64) -> Done:
    """`array` is an ndarray of that type, or Strings."""
    if code == STRING_CODE:
        return add_strings(request, array)
    if not fields_of(array).flags & C_CONTIGUOUS:
        array = contiguous(array)
    head = cython.declare(Input)
    head.source, head.type, head.rank = ARRAY, code, fields_of(array).rank
    head.size = item_size(array) * product(cython.cast(Sizes, fields_of(array).dims), head.rank)
    head.address = cython.cast(i64, fields_of(array).data)
    request.held.append(array)
    write(request, cython.address(head), input_size())
    write(request, fields_of(array).dims, 8 * head.rank)
    request.size += head.size
    request.call.size += head.size


@cython.cfunc
def add_strings(request: Request, strings: Strings) -> Done:
    head = cython.declare(Input)
    head.source, head.type, head.rank = STRINGS, STRING_CODE, len(strings.shape)
    head.size, head.address = len(strings.items), 0
    write(request, cython.address(head), input_size())
    length: i64
    for length in strings.shape:
        write(request, cython.address(length), 8)
    # The call reads the characters where they are, which is safe because they cannot change.
    request.held.append(strings)
    reserve(request, head.size * text_size())
    text = cython.declare(Text)
    size = cython.declare(cython.Py_ssize_t)
    characters: i64 = 0
    for item in strings.items:
        text.data = text_of(item, cython.address(size))
        text.length = size
        write(request, cython.address(text), text_size())
        characters += size
    request.size += head.size * STRING_BYTES
    request.call.size += head.size * STRING_BYTES + characters


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def product(dims: Sizes, rank: i64) -> i64:
    count: i64 = 1
    axis: i64
    for axis in range(rank):
        count = times(count, dims[axis])
    return count


# ---- The call ----


@cython.cfunc
def expect_results(request: Request, count: i64) -> Done:
    request.call.results = cython.cast(Results, allocate(count * result_size()))
    index: i64
    for index in range(count):
        request.call.results[index].tensor = request.call.results[index].handle = 0
    request.result_count = count


@cython.cfunc
def perform(request: Request, function: Any, subject: i64, result_count: i64) -> Done:
    """Makes the call, once for each request. If memory for the inputs is refused, this reclaims
    some and tries again."""
    expect_results(request, result_count)
    request.call.subject = subject
    call: Dynamic = cython.cast(i64, cython.address(request.call))
    outcome: i64 = nearest_i64(call_one(function, call))
    if outcome < 0 and outcome != -lib.TFP_CLOSED and reclaim(-outcome, request.size):
        outcome = nearest_i64(call_one(function, call))
    check_outcome(request, outcome)


@cython.cfunc
@cython.inline
def check_outcome(request: Request, outcome: i64) -> Done:
    if not outcome:
        return DONE
    request.status = max(outcome, 0)
    raise failure(outcome, request.size)


# ---- Results ----


@cython.cfunc
def take_handle(request: Request, index: i64, kind: Any, parent: Any) -> NativeHandle:
    result: Results = request.call.results + index
    handle: NativeHandle = kind()
    handle.type, handle.parent = BY_CODE[result.type], parent
    handle.address = result.handle
    result.handle = 0
    return handle


@cython.cfunc
def take_array(request: Request, index: i64, as_view: cython.bint) -> Any:
    """A writable array that nothing else can reach; or else a read-only view, with no copy."""
    result: Results = request.call.results + index
    if result.rank > MAX_RANK:
        raise UnsupportedError(f"NumPy cannot hold a result of {result.rank} dimensions")
    dtype = numpy_types.get(result.type)
    if dtype is None:
        dtype = numpy_types[result.type] = BY_CODE[result.type].numpy
    count: i64 = product(result.dims, result.rank)
    if result.tensor and count:
        return take_tensor(result, dtype, count, as_view)
    try:
        array = new_empty_array(numpy_table, dtype, result.rank, result.dims)
    except ValueError as error:
        raise UnsupportedError(f"NumPy cannot hold this result: {error}") from None
    memcpy(fields_of(array).data, result.data, count * item_size(array))
    return array


@cython.cfunc
def take_tensor(result: Results, dtype: Any, count: i64, as_view: cython.bint) -> Any:
    shape = [result.dims[axis] for axis in range(result.rank)]
    if result.type == STRING_CODE:
        return read_strings(result.address, count).reshape(shape)
    owner = Resource(c_delete_tensor)
    owner.address = result.tensor
    result.tensor = 0
    buffer: Any = new_view(Memory(parent=owner), result.address, count * dtype.itemsize)
    if as_view:
        return frombuffer(memoryview(buffer).toreadonly(), dtype).reshape(shape)
    array: Any = ndarray(shape, dtype, buffer)
    return array if result.unshared else array.copy()


@cython.cfunc
def read_strings(address: i64, count: i64) -> Any:
    texts = ffi.new("tfp_text[]", count)
    lib.tfp_py_tf_find_strings(address, count, texts)
    spans: Texts = cython.cast(Texts, address_in(texts))
    strings = empty(count, object)
    strings[:] = [
        PyBytes_FromStringAndSize(spans[index].data, spans[index].length) for index in range(count)
    ]
    return strings


def read_handle(handle: NativeHandle, as_view: cython.bint) -> Any:
    request: Request = Request.__new__(Request)
    perform(request, c_read, nearest_i64(handle.address), 1)
    return take_array(request, 0, as_view)
