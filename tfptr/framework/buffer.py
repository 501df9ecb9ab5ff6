"""`TF_Buffer`: bytes, their length, and the function that frees them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from tfptr import core
from tfptr.binding import Field, FunctionPointer, Struct
from tfptr.core import Code, code_of
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError
from tfptr.framework.buffer_data import (
    allocate_buffers,
    allocate_filled,
    release_data,
    release_element,
)
from tfptr.pointers import (
    Pointer,
    buffer_of,
    is_scalar,
    is_unset,
    reduce_by_value,
    stored_bytes,
    stored_offsets,
)
from tfptr.runtime import (
    MISSING,
    WORD_SIZE,
    as_count,
    as_flag,
    as_long_count,
    encode_text,
    wrong_type,
)

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Buffer, Self

_LENGTH = core.Layout(code="N")


class Data_deallocator_Pointer_long(FunctionPointer, ctype="void (*)(void *, size_t)"):
    """Frees a TF_Buffer's data: `call(data, length)`.

    Make one from a Python callable, from a C function of cffi or ctypes, or by subclassing it with
    a `call` method. When a C thread calls Python code through it, a thread of tfptr's makes the
    call.
    """

    __slots__ = ()

    _stops = False  # each call has other data to free

    def _publish(self, code: Code, callback: int) -> None:
        gate = core.Gate(callback, code.native)
        core.own_object(self, code, gate.address or callback, gate.close)

    def _invoke(self, *arguments: Any) -> None:
        if len(arguments) != 2:
            raise ArgumentTypeError("a data deallocator takes the data and its length")
        data, length = arguments[0], as_long_count(arguments[1], "the length")
        address, share = 0, None
        if not is_unset(data):
            core.view_at_position(data)  # raises if it is closed, or outside its memory
            address, share = core.position_address(data), core.share_of(data)
        if not release_data(code_of(self), self.address(), share, address, length, False, False):
            raise ArgumentError("this deallocator did not allocate that data, and cannot free it")


_DataDeallocator: TypeAlias = Data_deallocator_Pointer_long


class AbstractTF_Buffer(Struct):
    """The factories and `delete` that JavaCPP gives TF_Buffer."""

    __slots__ = ()

    if TYPE_CHECKING:
        DeleteDeallocator: TypeAlias = "_DeleteDeallocator"

    @staticmethod
    def newBuffer() -> TF_Buffer:
        """An empty buffer, as for an out-parameter."""
        return allocate_buffers(TF_Buffer, 1, 0)

    @staticmethod
    def newBufferFromString(contents: Buffer | str | Pointer, /) -> TF_Buffer:
        """A buffer that owns a copy of bytes, of UTF-8 text, or of a pointer's position..limit."""
        return allocate_filled(
            TF_Buffer, contents if type(contents) is bytes else _bytes_in(contents)
        )

    def delete(self) -> None:
        """Closes the buffer whatever its count. Each element's data_deallocator runs once."""
        core.deallocate(self, True)


def _bytes_in(contents: Any) -> bytes | core.View:
    if contents is None:
        raise NullPointerError("cannot make a buffer from None")
    if isinstance(contents, Pointer):
        size = core.range_size(contents) if contents.limit() else 0
        if not core.share_of(contents).is_sized:
            core.view(contents, 0, 1)  # raises if the size is unknown, which is not 0
        return core.view(contents, 0, size)
    if isinstance(contents, str):
        return encode_text(contents)
    view = buffer_of(contents)
    if view is None or is_scalar(view):
        raise wrong_type("the contents", "bytes, a text or a Pointer", contents)
    return core.view(Pointer(view), 0, view.nbytes) if view.c_contiguous else view.tobytes()


class TF_Buffer(
    AbstractTF_Buffer,
    ctype="tfp_buffer",
    fields={"data_deallocator": Data_deallocator_Pointer_long},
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

    def _allocate(self, count: object, allocator: object) -> None:
        if allocator is not None:
            raise ArgumentError("a TF_Buffer takes no allocator; give one to its data")
        elements = as_count(count, "the size")
        allocate_buffers(self, elements, elements)

    @overload
    def data(self, /) -> Pointer | None: ...
    @overload
    def data(self, data: Pointer | None, /) -> Self: ...
    def data(self, data: Pointer | None = MISSING, /) -> Any:
        """Gets or sets the data pointer. As in JavaCPP, the result has no capacity of its own:
        read it as `BytePointer(b.data()).capacity(b.length())`. It outlives a buffer that is
        dropped, and is null once the data has been freed by closing the buffer."""
        if data is not MISSING:
            core.store(self, 0, data, Pointer)
            return self
        pointer, length = core.load(Pointer, self, 0), self.length()
        if pointer is not None and (share := core.share_of(pointer)).start == share.end:
            # Foreign data is as long as its buffer says, if it can be.
            with suppress(ArgumentError):
                pointer.capacity(length).capacity(0)
        return pointer

    @overload
    def length(self, /) -> int: ...
    @overload
    def length(self, length: SupportsIndex, /) -> Self: ...
    def length(self, length: SupportsIndex = MISSING, /) -> Any:
        """Gets or sets the length of the data, in bytes."""
        if length is MISSING:
            return core.get_number(self, _LENGTH, WORD_SIZE)
        core.load(Pointer, self, 0)  # notes the old length: the true extent of data that C put here
        core.put_number(self, _LENGTH, WORD_SIZE, length)
        return self

    def _contents(self) -> Pointer | None:
        """The data, with its length as the capacity."""
        data, length = self.data(), self.length()
        if data is None:
            if length:
                raise NullPointerError(f"this TF_Buffer has a length of {length} but no data")
            return None
        core.view(data, 0, length)
        return data.capacity(length) if length else None

    def __bytes__(self) -> bytes:
        contents = self._contents()
        return b"" if contents is None else bytes(contents)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduce_by_value(self, protocol)

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        size = self.sizeof()
        parts = [
            core.part_of(TF_Buffer, self, offset, size, 1)._contents()
            for offset in stored_offsets(self)
        ]
        return [part and stored_bytes(part, protocol) for part in parts]

    def _unpickle_contents(self, contents: Any) -> None:
        self._allocate(len(contents), None)
        for index, part in enumerate(contents):
            if part is not None:
                with core.unscoped(), TF_Buffer.newBufferFromString(part) as owner:
                    self[index] = owner
                    owner.data_deallocator(None)


core.layout_of(TF_Buffer).allocates = False  # its elements need their deallocators run
TF_Buffer.data_deallocator.__doc__ = (
    "Gets or sets the function that frees the data. With None, nothing frees it."
)


class DeleteDeallocator(TF_Buffer):
    """A cast of a buffer that is also a Deallocator: it runs the buffer's data_deallocator."""

    __slots__ = ()

    def __init__(self, buffer: TF_Buffer, /) -> None:
        if not isinstance(buffer, Pointer):
            raise wrong_type("the buffer", "a TF_Buffer", buffer)
        core.cast_from(self, buffer)

    def deallocate(self, deallocate: bool = True, /) -> None:
        """Deletes the buffer, and makes this cast null."""
        if self.referenceCount() >= 0:
            super().deallocate(deallocate)
        elif as_flag(deallocate, "the argument") and not self.isNull():
            element = core.view(self, 0, self.sizeof(), True)
            release_element(element.memory, element.address, False, False)
            self.setNull()


_DeleteDeallocator: TypeAlias = DeleteDeallocator
AbstractTF_Buffer.DeleteDeallocator = DeleteDeallocator
DeleteDeallocator.__qualname__ = "AbstractTF_Buffer.DeleteDeallocator"
Data_deallocator_Pointer_long.__qualname__ = "TF_Buffer.Data_deallocator_Pointer_long"
