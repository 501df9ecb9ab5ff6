"""`Pointer`, the base of every class."""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, overload

from tfptr import core
from tfptr.core import Call, Layout, as_pointer, as_pointer_class, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError
from tfptr.pointers import ctypes_types, deallocators, process
from tfptr.pointers.destructors import deallocation
from tfptr.pointers.foreign import (
    LIBC_FREE,
    buffer_address,
    buffer_of,
    c_extent,
    is_c_pointer,
    is_python_owned,
    pointer_type_of,
)
from tfptr.pointers.registry import number_class
from tfptr.runtime import (
    MISSING,
    WORD_SIZE,
    as_count,
    as_flag,
    as_integer,
    ffi,
    wrong_type,
)

if TYPE_CHECKING:
    from typing import SupportsIndex

    import numpy as np
    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import Self

    from tfptr.pointers.numbers import NumberPointer, Scalar

P = TypeVar("P", bound="Pointer")


def byte_layout(size: int = 1) -> Layout:
    """For elements that views show as plain bytes, and cffi as `void`."""
    layout = Layout(size)
    layout.pointer_type = ffi.typeof("void *")
    return layout


class Pointer(core.Pointer):
    """An address with a position, a limit and a capacity, and perhaps a share in its ownership.

    Pointer()          null
    Pointer(p)         a cast: the same address and fields, and the same count
    Pointer(buffer)    the memory of an array, mmap, bytearray or DLPack tensor, with no copy
    Pointer(cdata)     what a cffi or ctypes pointer or a PyCapsule points to, of unknown size

    Every access is checked, and a call that raises has changed nothing. A method that touches the
    bytes raises NullPointerError if the pointer is null or closed, BoundsError if it would leave
    the allocation, and ReadOnlyError if it would write to read-only memory. An argument of the
    wrong type raises ArgumentTypeError, and a number that does not fit raises RangeError.
    """

    __slots__ = ()

    Deallocator: TypeAlias = deallocators.Deallocator
    ReferenceCounter: TypeAlias = deallocators.ReferenceCounter
    NativeDeallocator: TypeAlias = deallocators.NativeDeallocator
    CustomDeallocator: TypeAlias = deallocators.CustomDeallocator

    _ctypes_names: ClassVar[tuple[str, ...]] = ()  # of the elements, as ctypes may declare them

    def __init_subclass__(cls, layout: Layout | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        core.declare_class(cls, layout)

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        if more or allocator is not None:
            raise ArgumentTypeError(f"a {type(self).__name__} takes one argument, and no allocator")
        if not point_at(self, source):
            raise wrong_type(f"{type(self).__name__}'s argument", "a Pointer or a buffer", source)

    def isNull(self: Pointer | None, pointer: Pointer | None = MISSING) -> bool:
        """Whether the pointer is null or closed. `Pointer.isNull(p)` also takes None."""
        subject = self if pointer is MISSING else pointer
        return subject is None or not as_pointer(subject, "the argument").address()

    def put(self, source: Any, /) -> Self:
        """Copies the bytes of `source`'s position..limit to this position."""
        core.copy(self, 0, as_pointer(source, "the source"), core.range_size(source))
        return self

    # ---- Layout ----

    def sizeof(self: Pointer | type[Pointer], kind: type[Pointer] | None = None, /) -> int:
        """The size of one element, of `p.sizeof()` or of `Pointer.sizeof(SomeClass)`."""
        if kind is None and isinstance(self, Pointer):
            return layout_of(self).size
        chosen = as_pointer_class(self if kind is None else kind)
        return WORD_SIZE if chosen is Pointer else layout_of(chosen).size

    def offsetof(self: Pointer | type[Pointer], *arguments: Any) -> int:
        """A field's offset, by `p.offsetof(name)` or `Pointer.offsetof(SomeClass, name)`; or -1."""
        *_, subject, name = (None, self, *arguments)
        if not isinstance(name, str):
            raise wrong_type("the field's name", "a str", name)
        kind: Any = type(subject) if isinstance(subject, Pointer) else as_pointer_class(subject)
        return int(kind._offset_of(name))

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return -1

    @overload
    @staticmethod
    def of(dtype: type[Scalar] | np.dtype[Scalar], /) -> type[NumberPointer[Any, Scalar]]: ...
    @overload
    @staticmethod
    def of(dtype: DTypeLike, /) -> type[NumberPointer[Any, Any]]: ...
    @staticmethod
    def of(dtype: Any, /) -> Any:
        """The typed pointer class for a NumPy number type, such as `np.uint32` or "complex64"."""
        return (
            number_class(dtype)
            if type(dtype) in (type, str)
            else number_class(core.as_dtype(dtype))
        )

    # ---- Ownership ----

    @classmethod
    def _adopt(cls, address: Any, count: Any, deallocator: Any, background: Any) -> Any:
        start, known_size = _adoptable(address)
        in_background = as_flag(background, "background")
        is_sized = count is not None or known_size is not None
        size = (
            known_size or 0 if count is None else as_count(count, "the count") * layout_of(cls).size
        )
        if known_size is not None and size > known_size:
            raise ArgumentError(f"cannot adopt {size} bytes of an object that has {known_size}")
        if deallocator is None:
            return core.borrow(cls, address, start, size, is_sized)
        types = [pointer_type_of(address), None if cls is Pointer else layout_of(cls).pointer_type]
        function, finalizer = deallocation(deallocator, start, types)
        if (function == LIBC_FREE and is_python_owned(address)) or core.is_owning_capsule(address):
            raise ArgumentError("this object frees its own memory; adopt it with no deallocator")
        if not isinstance(address, Pointer):
            return core.take_address(
                cls, address, start, size, function or finalizer, is_sized, in_background
            )
        owner = core.take_pointer(
            core.blank(cls), address, start, size, finalizer, (is_sized, in_background)
        )
        core.notes_of(core.share_of(owner)).deallocator = function
        return owner

    def disown(self) -> int:
        """Hands the memory over to C code, and returns its address.

        No close, scope or drop frees it afterwards, nor anything that is stored in it, and its
        deallocator never runs. It leaves the accounting. The pointer stays usable until you close
        it.
        """
        return Call(core.disown, self).result

    def deallocate(self, deallocate: bool = True, /) -> None:
        """Closes the pointer whatever its count.

        `deallocate(False)` is JavaCPP's weaker form of `disown()`: dropping the pointer then frees
        nothing, but closing it still does. On a cast it does nothing.
        """
        core.deallocate(self, deallocate is True or as_flag(deallocate, "the argument"))

    @overload
    def deallocator(self, /) -> Deallocator | None: ...
    @overload
    def deallocator(self, deallocator: Deallocator | None, /) -> Self: ...
    def deallocator(self, deallocator: Deallocator | None = MISSING, /) -> Any:
        """Gets the deallocator, or adds one, which makes the pointer an owner if it was not.

        Earlier deallocators still run, after the new one, when the memory goes. None closes the
        pointer.
        """
        if deallocator is MISSING:
            return deallocators.deallocator_of(self)
        if deallocator is None:
            core.deallocate(self, True)
        else:
            deallocators.add_deallocator(self, deallocator)
        return self

    @staticmethod
    def withDeallocator(pointer: P) -> P:
        """Has the static method `deallocate(p)` of the pointer's class free it."""
        deallocator = deallocators.CustomDeallocator(pointer)
        return pointer.deallocator(deallocator)

    # ---- Other libraries ----

    def _dtype(self) -> Any:
        import numpy

        return numpy.dtype(layout_of(self).name or "B")

    def capsule(self, name: str | bytes | None = None) -> Any:
        """A PyCapsule of the position's address, for an extension module. It pins the memory."""
        return core.new_capsule(self, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy

        return numpy.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    if TYPE_CHECKING or sys.version_info < (3, 12):  # later versions add it themselves

        def __buffer__(self, flags: int, /) -> memoryview:
            return memoryview(self)

    @property
    def _as_parameter_(self) -> Any:
        """What ctypes passes for this pointer. It pins the memory during the call."""
        view = core.view_at_position(self, True)
        if view is None:
            return None
        parameter = ctypes.cast(view.address, self._ctypes_type())
        vars(parameter)["tfptr_view"] = view
        return parameter

    def _ctypes_type(self) -> Any:
        return ctypes_types.for_numbers(self._ctypes_names) or ctypes_types.for_structs(None)

    # ---- Identity ----

    def equals(self, other: object, /) -> bool:
        """JavaCPP's equality: the same address and position, and the same class unless one of the
        two is a plain Pointer. A null pointer equals None."""
        if other is None:
            return self.isNull()
        if not isinstance(other, Pointer):
            return False
        related = type(other) is type(self) or Pointer in (type(self), type(other))
        return related and (self.address(), self.position()) == (other.address(), other.position())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pointer):
            return NotImplemented
        return self.equals(other) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return hash(core.raw_address(self))  # so that a closed pointer can still be found in a set

    def hashCode(self) -> int:
        """The low 32 bits of the address, as a Java int."""
        return (self.address() + 2**31) % 2**32 - 2**31

    def toString(self) -> str:
        """The class, address, position, limit and capacity."""
        return (
            f"{type(self).__qualname__}[address={self.address():#x},position={self.position()},"
            f"limit={self.limit()},capacity={self.capacity()}]"
        )

    def __repr__(self) -> str:
        return Pointer.toString(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        raise ArgumentTypeError(
            f"cannot pickle or copy a {type(self).__name__}: it is a raw address, which would mean "
            "nothing elsewhere; cast it to a typed pointer to copy the bytes"
        )

    # ---- The C library ----

    @staticmethod
    def malloc(size: SupportsIndex, /) -> Pointer | None:
        """C's malloc; None if that fails. Only `Pointer.free`, or C code, frees the result."""
        return Call(core.malloc, Pointer, as_count(size, "the size"), False).result

    @staticmethod
    def calloc(count: SupportsIndex, size: SupportsIndex, /) -> Pointer | None:
        """As `malloc`, for `count` zeroed elements of `size` bytes."""
        total = as_count(count, "the count") * as_count(size, "the size")
        return Call(core.malloc, Pointer, total, True).result

    @staticmethod
    def realloc(pointer: Pointer | None, size: SupportsIndex, /) -> Pointer | None:
        """A copy of malloc'ed memory with a new size; frees the old unless it returns None."""
        count = as_count(size, "the size")
        if is_unset(pointer):
            return Call(core.malloc, Pointer, count, False).result
        return Call(core.realloc, Pointer, pointer, count).result

    @staticmethod
    def free(pointer: Pointer | None, /) -> None:
        """Frees memory from `malloc`, `calloc` or `realloc`, once its views have gone."""
        if pointer is not None and not is_unset(pointer):
            core.free(pointer)

    @staticmethod
    def memchr(pointer: Pointer, byte: SupportsIndex, size: SupportsIndex, /) -> Pointer | None:
        """A pointer to the first such byte among `size` from the position, or None."""
        count, wanted = as_count(size, "the size"), as_integer(byte, "the byte") & 0xFF
        offset = core.find(as_pointer(pointer, "the pointer"), wanted, count)
        return None if offset < 0 else core.pinning_pointer(Pointer, pointer, offset)

    @staticmethod
    def memcmp(first: Pointer, second: Pointer, size: SupportsIndex, /) -> int:
        """Compares `size` bytes from each position: negative, zero or positive."""
        return core.compare(first, second, size)

    @staticmethod
    def memmove(target: P, source: Pointer, size: SupportsIndex, /) -> P:
        """Copies `size` bytes between the positions, which may overlap. Returns `target`."""
        core.copy(as_pointer(target, "the target"), 0, as_pointer(source, "the source"), size)
        return target

    memcpy = memmove

    @staticmethod
    def memset(target: P, byte: SupportsIndex, size: SupportsIndex, /) -> P:
        """Sets `size` bytes from the position. Returns `target`."""
        core.fill(as_pointer(target, "the target"), byte, size)
        return target

    @staticmethod
    def getDirectBufferAddress(buffer: object, /) -> int:
        """The address of a contiguous buffer's first byte; 0 for None or any other buffer."""
        view = None if buffer is None else buffer_of(buffer)
        if view is None and buffer is not None:
            raise wrong_type("the argument", "a buffer", buffer)
        return buffer_address(view) if view is not None and view.c_contiguous else 0

    # ---- The whole process ----

    totalBytes = staticmethod(process.totalBytes)
    totalCount = staticmethod(process.totalCount)
    maxBytes = staticmethod(process.maxBytes)
    maxPhysicalBytes = staticmethod(process.maxPhysicalBytes)
    physicalBytes = staticmethod(process.physicalBytes)
    physicalBytesInaccurate = staticmethod(process.physicalBytesInaccurate)
    totalPhysicalBytes = staticmethod(process.totalPhysicalBytes)
    availablePhysicalBytes = staticmethod(process.availablePhysicalBytes)
    trimMemory = staticmethod(process.trimMemory)
    deallocateReferences = staticmethod(process.deallocateReferences)
    interruptDeallocatorThread = staticmethod(process.interruptDeallocatorThread)
    formatBytes = staticmethod(process.formatBytes)
    parseBytes = staticmethod(process.parseBytes)


core.declare_class(Pointer, byte_layout())


def point_at(pointer: Pointer, source: object) -> bool:
    """The constructors that allocate nothing. False if `source` suits none of them."""
    if source is None or source is MISSING or isinstance(source, Pointer):
        core.cast_from(pointer, source if isinstance(source, Pointer) else None)
    elif is_c_pointer(source):
        core.point_at(pointer, source, *c_extent(source))
    else:
        view = buffer_of(source)
        return view is not None and core.wrap(pointer, view)
    return True


def is_unset(pointer: object) -> bool:
    """None, or a pointer that is null without ever having been closed."""
    return pointer is None or not core.raw_address(as_pointer(pointer, "the pointer"))


def _adoptable(source: object) -> tuple[int, int | None]:
    """The address in `source`, and the size if it is known."""
    if isinstance(source, Pointer):
        core.pin_of(source)
        is_sized = core.share_of(source).is_sized
        return core.position_address(source), core.room(source) if is_sized else None
    if source is None or not (extent := c_extent(source))[0]:
        raise NullPointerError("cannot adopt a null pointer")
    return extent
