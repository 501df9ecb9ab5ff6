"""`TF_Buffer`: bytes, their length, and the function that frees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, overload

from tfptr.errors import ArgumentError, NullPointerError
from tfptr.framework.buffer_data import (
    FIELDS,
    BufferMemory,
    Data_deallocator_Pointer_long,
    link_data,
    release_element,
    stated_by_length,
)
from tfptr.pointers.allocation import NO_RECLAIM, obtain
from tfptr.pointers.arguments import MISSING, as_count, as_flag, encode_text, wrong_type
from tfptr.pointers.core import PointerCore
from tfptr.pointers.fields import Field, NumberAccess, PointerAccess
from tfptr.pointers.foreign import buffer_address, buffer_of, is_scalar
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import LONG_JOB, WORD, lib, without_gil
from tfptr.pointers.scalars import UINT64
from tfptr.pointers.structs import Struct

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Buffer, Self

    from tfptr.pointers.lease import Lease
    from tfptr.pointers.memory import Memory

_from_bytes = lib.tfp_py_buffer_from_bytes
_copy_without_gil = without_gil("tfp_py_buffer_copy")
_close = lib.tfp_py_close
_new_object = object.__new__
_DataDeallocator: TypeAlias = Data_deallocator_Pointer_long
_LENGTH = NumberAccess(UINT64)


class AbstractTF_Buffer(Struct):
    """The factories and `delete` that JavaCPP gives TF_Buffer."""

    __slots__ = ()

    if TYPE_CHECKING:
        DeleteDeallocator: TypeAlias = "_DeleteDeallocator"

    @staticmethod
    def newBuffer() -> TF_Buffer:
        """An empty buffer, as for an out-parameter."""
        return _new_object(TF_Buffer)._own(_new_buffers(1), 0)

    @staticmethod
    def newBufferFromString(contents: Buffer | str | Pointer, /) -> TF_Buffer:
        """A buffer that owns a copy of bytes, of UTF-8 text, or of a pointer's position..limit."""
        handle = _from_bytes(contents, len(contents)) if type(contents) is bytes else 0
        return _new_object(TF_Buffer)._own(handle or _copy_to_buffer(contents), 0)

    def delete(self) -> None:
        """Closes the buffer whatever its count. Each element's data_deallocator runs once."""
        self._end(_close)


def _new_buffers(count: int) -> int:
    size = count * FIELDS.size
    return obtain(size, lambda: lib.tfp_py_buffers(size, NO_RECLAIM))


def _copy_to_buffer(contents: Any) -> int:
    if contents is None:
        raise NullPointerError("cannot make a buffer from None")
    if isinstance(contents, PointerCore):
        size = contents._range_bytes() if contents._limit else 0
        address, _held = contents._access(0, size or not contents._share().sized)
    else:
        view = buffer_of(encode_text(contents) if isinstance(contents, str) else contents)
        if view is None or is_scalar(view):
            raise wrong_type("the contents", "bytes, a text or a Pointer", contents)
        view = view if view.c_contiguous else memoryview(view.tobytes())
        address, size = buffer_address(view), view.nbytes
    copy = lib.tfp_py_buffer_copy if size < LONG_JOB else _copy_without_gil
    return obtain(size, lambda: copy(size, NO_RECLAIM, address))


class TF_Buffer(
    AbstractTF_Buffer,
    ctype="tfp_buffer",
    fields={"data_deallocator": PointerAccess(lambda: Data_deallocator_Pointer_long)},
):
    """TensorFlow's TF_Buffer.

    TF_Buffer()                           one empty buffer; TF_Buffer(n) is n of them
    TF_Buffer(p)                          a cast
    TF_Buffer.newBufferFromString(data)   one that owns a copy

    `bytes(buffer)` copies the data out. When an owning TF_Buffer goes, the data_deallocator of each
    element runs once, after the last view of its data.
    """

    __slots__ = ()

    Data_deallocator_Pointer_long: TypeAlias = _DataDeallocator

    data_deallocator: Field[Data_deallocator_Pointer_long | None, TF_Buffer]

    def _allocate(self, count: object, allocator: object = None, zeroed: bool = True) -> Self:
        if allocator is not None:
            raise ArgumentError("a TF_Buffer takes no allocator; give one to its data")
        elements = as_count(count, "the size")
        return self._own(_new_buffers(elements), elements)

    def _initialize(self) -> None:
        if not self._handle:
            raise ArgumentError("an arena cannot run a TF_Buffer's deallocator; use a scope")

    def _new_memory(self, handle: int, start: int, end: int) -> Memory:
        return BufferMemory(handle, start, end)

    def _lease_on_block(self) -> Lease:
        lease = super()._lease_on_block()
        if isinstance(lease.memory, BufferMemory):
            lease.annotate().on_close = (lease.memory.note_closing,)
        return lease

    def _link_data(self) -> None:
        element, memory = self._shared_access(0, self._size)
        if isinstance(memory, BufferMemory) and element in memory.elements:
            link_data(memory, element)

    @overload
    def data(self, /) -> Pointer | None: ...
    @overload
    def data(self, data: Pointer | None, /) -> Self: ...
    def data(self, data: Pointer | None = MISSING, /) -> Any:
        """Gets or sets the data pointer. As in JavaCPP, the result has no capacity of its own:
        read it as `BytePointer(b.data()).capacity(b.length())`. It outlives a buffer that is
        dropped, and is null once the data has been freed by closing the buffer."""
        self._link_data()
        if data is not MISSING:
            self._store(0, data, Pointer)
            return self
        pointer = Pointer._load(self, 0)
        if pointer is not None:
            stated_by_length(pointer._share(), self.length())
        return pointer

    @overload
    def length(self, /) -> int: ...
    @overload
    def length(self, length: SupportsIndex, /) -> Self: ...
    def length(self, length: SupportsIndex = MISSING, /) -> Any:
        """Gets or sets the length of the data, in bytes."""
        if length is MISSING:
            return _LENGTH.read(self, WORD.size)
        self._link_data()  # the old length is the true extent of data that C code put here
        _LENGTH.write(self, WORD.size, length)
        return self

    def _contents(self) -> Pointer | None:
        """The data, with its length as the capacity."""
        data, length = self.data(), self.length()
        if data is None:
            if length:
                raise NullPointerError(f"this TF_Buffer has a length of {length} but no data")
            return None
        data._access(0, length)
        return data.capacity(length) if length else None

    def __bytes__(self) -> bytes:
        contents = self._contents()
        return b"" if contents is None else bytes(contents)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._reduce_by_value(protocol)

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        from tfptr.pointers.byte_pointer import BytePointer

        cursor = self.getPointer()
        parts = [cursor.position(index)._contents() for index in range(self._stored_count())]
        return [part and BytePointer(part)._stored_bytes(protocol) for part in parts]

    def _unpickle_contents(self, contents: Any) -> None:
        self._allocate(len(contents))
        for index, part in enumerate(contents):
            if part is not None:
                owner = TF_Buffer._over(None, 0, 1)
                owner._handle = _copy_to_buffer(part)
                self._copy_from(owner, self._size, index * self._size)
                owner.data_deallocator(None)


class DeleteDeallocator(TF_Buffer):
    """A cast of a buffer that is also a Deallocator: it runs the buffer's data_deallocator."""

    __slots__ = ()

    def __init__(self, buffer: TF_Buffer, /) -> None:
        if not isinstance(buffer, Pointer):
            raise wrong_type("the buffer", "a TF_Buffer", buffer)
        self._cast(buffer)

    def deallocate(self, deallocate: bool = True, /) -> None:
        """Deletes the buffer, and makes this cast null."""
        if self.referenceCount() >= 0:
            super().deallocate(deallocate)
        elif as_flag(deallocate, "the argument") and not self.isNull():
            element, memory = self._shared_access(0, self._size, True)
            release_element(memory, element)
            self.setNull()


_DeleteDeallocator: TypeAlias = DeleteDeallocator
AbstractTF_Buffer.DeleteDeallocator = DeleteDeallocator
DeleteDeallocator.__qualname__ = "AbstractTF_Buffer.DeleteDeallocator"
Data_deallocator_Pointer_long.__qualname__ = "TF_Buffer.Data_deallocator_Pointer_long"
