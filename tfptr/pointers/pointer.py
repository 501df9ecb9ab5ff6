"""`Pointer`, the base of every class."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from tfptr.errors import ArgumentTypeError
from tfptr.pointers import background, deallocators, raw, settings
from tfptr.pointers.arguments import LONG_MAX, as_count, as_integer, as_long, wrong_type
from tfptr.pointers.core import PointerCore, as_pointer, checked_end
from tfptr.pointers.foreign import (
    buffer_address,
    buffer_of,
    c_extent,
    is_c_pointer,
    is_scalar,
    wrap_buffer,
)
from tfptr.pointers.lease import FOREIGN, WRAPPED, Lease
from tfptr.pointers.lifetime import PointerLifetime
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import WORD, compare_bytes, find_byte, lib
from tfptr.pointers.views import PointerViews
from tfptr.pointers.watchers import tell_tracers

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Self

P = TypeVar("P", bound="Pointer")


class Pointer(PointerLifetime, raw.PointerBytes, PointerViews):
    """An address with a position, a limit and a capacity, and perhaps a share in its ownership.

    Pointer()          null
    Pointer(p)         a cast: the same address and fields, and the same count
    Pointer(buffer)    the memory of an array, mmap, bytearray or DLPack tensor, with no copy
    Pointer(cdata)     what a cffi or ctypes pointer points to, of unknown size

    Every access is checked against the true extent of the allocation.
    """

    __slots__ = ()

    Deallocator: TypeAlias = deallocators.Deallocator
    ReferenceCounter: TypeAlias = deallocators.ReferenceCounter
    NativeDeallocator: TypeAlias = deallocators.NativeDeallocator
    CustomDeallocator: TypeAlias = deallocators.CustomDeallocator

    def __init__(self, source: object = None, /) -> None:
        if not self._point_at(source):
            raise wrong_type(f"{type(self).__name__}'s argument", "a Pointer or a buffer", source)

    def _point_at(self, source: object) -> bool:
        """The constructors that allocate nothing. False if `source` suits none of them."""
        if source is None or isinstance(source, PointerCore):
            self._cast(source)
        elif is_c_pointer(source):
            self._point_at_c(source)
        elif (view := buffer_of(source)) is not None and not is_scalar(view):
            lease = wrap_buffer(view, type(self).__name__, self._size, self._scalar)
            self._bind(lease, lease.start, view.nbytes // self._size)
        else:
            return False
        return True

    def _point_at_c(self, source: object) -> None:
        address, size = c_extent(source)
        if not address:
            self._cast(None)
            return
        kind, end = FOREIGN if size is None else WRAPPED, checked_end(address, size or 0)
        lease = Lease(kind, Memory(0, source), address, end, False, size is not None)
        self._bind(lease, address, (size or 0) // self._size)

    # ---- Layout ----

    @classmethod
    def _check_declared(cls) -> None:
        """Raises if the class is only a base, from which to declare others."""

    def sizeof(self: Pointer | type[Pointer], kind: type[Pointer] | None = None, /) -> int:
        """The size of one element, of `p.sizeof()` or of `Pointer.sizeof(SomeClass)`."""
        if kind is None and isinstance(self, Pointer):
            return self._size
        chosen = as_pointer_class(self if kind is None else kind)
        return WORD.size if chosen is Pointer else chosen._size

    def offsetof(self: Pointer | type[Pointer], *arguments: Any) -> int:
        """A field's offset, by `p.offsetof(name)` or `Pointer.offsetof(SomeClass, name)`; or -1."""
        *_, subject, name = (None, self, *arguments)
        if not isinstance(name, str):
            raise wrong_type("the field's name", "a str", name)
        kind = type(subject) if isinstance(subject, Pointer) else as_pointer_class(subject)
        return kind._offset_of(name)

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return -1

    # ---- Other pointers to the same memory ----

    @overload
    def getPointer(self, index: SupportsIndex = 0, /) -> Self: ...
    @overload
    def getPointer(self, kind: type[P], index: SupportsIndex = 0, /) -> P: ...
    def getPointer(self, first: Any = 0, index: SupportsIndex = 0, /) -> Any:
        """A cast whose address is `index` elements on. Given a class, it is of that class, with
        the position, limit and capacity converted to its elements."""
        if (
            type(first) is int
            and 0 <= first <= self._limit <= self._capacity
            and self._position >= 0
        ):
            lease = self._share()  # `offsetAddress`, spelled out for the usual case
            address = self._address and (self._address + first * self._size or -1)
            moved = self._over(lease, address, self._capacity - first)
            moved._position, moved._limit = self._position, self._limit - first
            return moved
        if isinstance(first, type):
            kind = as_concrete_class(first)
        else:
            kind, index = type(self), first
        pointer = kind._over(self._share(), self._address, self._capacity)
        pointer._position, pointer._limit = self._position, self._limit
        if kind is first or kind is Pointer:  # JavaCPP's subclasses override only the other form
            pointer._position = max(0, self._position)
        if kind is not type(self):
            size, new_size = self._size, kind._size
            pointer._position = pointer._position * size // new_size
            pointer._limit = pointer._limit * size // new_size
            pointer._capacity = pointer._capacity * size // new_size
        return pointer if type(index) is int and not index else pointer.offsetAddress(index)

    def offsetAddress(self, index: SupportsIndex, /) -> Self:
        """Moves this pointer's address by `index` elements, and its limit and capacity back."""
        steps = as_long(index, "the index")
        self._share()
        if self._address:
            self._address = self._address + steps * self._size or -1
        self._limit = min(max(0, self._limit - steps), LONG_MAX)
        self._capacity = min(max(0, self._capacity - steps), LONG_MAX)
        self._revoke()
        return self

    def put(self, source: Any, /) -> Self:
        """Copies the bytes of `source`'s position..limit to this position."""
        return self._put_pointer(source)

    # ---- Identity ----

    def equals(self, other: object, /) -> bool:
        """JavaCPP's equality: the same address and position, and the same class unless one of the
        two is a plain Pointer. A null pointer equals None."""
        if other is None:
            return self.isNull()
        if not isinstance(other, Pointer):
            return False
        related = type(other) is type(self) or Pointer in (type(self), type(other))
        return related and (self.address(), self._position) == (other.address(), other._position)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pointer):
            return NotImplemented
        return self.equals(other) and hash(self) == hash(other)

    def __hash__(self) -> int:
        # The address before closing, so that a closed pointer can still be found in a set.
        if self._lease is None:
            return hash(self._handle and lib.tfp_py_data(self._handle))
        return hash(self._address)

    def hashCode(self) -> int:
        """The low 32 bits of the address, as a Java int."""
        return (self.address() + 2**31) % 2**32 - 2**31

    def __bool__(self) -> bool:
        return self.address() != 0

    def toString(self) -> str:
        """The class, address, position, limit and capacity."""
        return (
            f"{type(self).__qualname__}[address={self.address():#x},position={self._position},"
            f"limit={self._limit},capacity={self._capacity}]"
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
        return _at_start(raw.malloc_lease(as_count(size, "the size"), False))

    @staticmethod
    def calloc(count: SupportsIndex, size: SupportsIndex, /) -> Pointer | None:
        """As `malloc`, for `count` zeroed elements of `size` bytes."""
        total = as_count(count, "the count") * as_count(size, "the size")
        return _at_start(raw.malloc_lease(total, True))

    @staticmethod
    def realloc(pointer: Pointer | None, size: SupportsIndex, /) -> Pointer | None:
        """A copy of malloc'ed memory with a new size; frees the old unless it returns None."""
        return _at_start(raw.realloc_lease(pointer, size))

    @staticmethod
    def free(pointer: Pointer | None, /) -> None:
        """Frees memory from `malloc`, `calloc` or `realloc`, once its views have gone."""
        raw.free(pointer)

    @staticmethod
    def memchr(pointer: Pointer, byte: SupportsIndex, size: SupportsIndex, /) -> Pointer | None:
        """A pointer to the first such byte among `size` from the position, or None."""
        count, wanted = as_count(size, "the size"), as_integer(byte, "the byte") & 0xFF
        start, memory = as_pointer(pointer, "the pointer")._shared_access(0, count)
        found = find_byte(start, wanted, count)
        return Pointer._over(pointer._share().link(memory)[1], found) if found else None

    @staticmethod
    def memcmp(first: Pointer, second: Pointer, size: SupportsIndex, /) -> int:
        """Compares `size` bytes from each position: negative, zero or positive."""
        count = as_count(size, "the size")
        left, _held = as_pointer(first, "the first pointer")._access(0, count)
        right, _also_held = as_pointer(second, "the second pointer")._access(0, count)
        return compare_bytes(left, right, count)

    @staticmethod
    def memmove(target: P, source: Pointer, size: SupportsIndex, /) -> P:
        """Copies `size` bytes between the positions, which may overlap. Returns `target`."""
        as_pointer(target, "the target")
        target._copy_from(as_pointer(source, "the source"), as_count(size, "the size"))
        return target

    memcpy = memmove

    @staticmethod
    def memset(target: P, byte: SupportsIndex, size: SupportsIndex, /) -> P:
        """Sets `size` bytes from the position. Returns `target`."""
        as_pointer(target, "the target")
        target._fill(byte, as_count(size, "the size"))
        return target

    @staticmethod
    def getDirectBufferAddress(buffer: object, /) -> int:
        """The address of a contiguous buffer's first byte; 0 for None or any other buffer."""
        view = None if buffer is None else buffer_of(buffer)
        if view is None and buffer is not None:
            raise wrong_type("the argument", "a buffer", buffer)
        return buffer_address(view) if view is not None and view.c_contiguous else 0

    # ---- The whole process ----

    @staticmethod
    def totalBytes() -> int:
        """The bytes of all open, owning pointers and containers."""
        return settings.stats().live_bytes

    @staticmethod
    def totalCount() -> int:
        """The number of open, owning pointers."""
        return settings.stats().live_count

    @staticmethod
    def maxBytes() -> int:
        """The `max_bytes` setting; 0 is no limit."""
        return int(lib.tfp_max_bytes())

    @staticmethod
    def maxPhysicalBytes() -> int:
        """The `max_physical_bytes` setting; 0 is no limit."""
        return int(lib.tfp_max_physical_bytes())

    @staticmethod
    def physicalBytes() -> int:
        """The process's anonymous resident memory. Mapped files do not count."""
        return int(lib.tfp_physical_bytes())

    @staticmethod
    def physicalBytesInaccurate(maxSize: SupportsIndex = 0, /) -> int:
        """The same as `physicalBytes`, which is already cheap."""
        as_integer(maxSize, "maxSize")
        return Pointer.physicalBytes()

    @staticmethod
    def totalPhysicalBytes() -> int:
        """The machine's memory, or the limit of the process's cgroup if that is less."""
        return int(lib.tfp_total_physical_bytes())

    @staticmethod
    def availablePhysicalBytes() -> int:
        """How much more memory the machine, and the process's cgroup, could give."""
        return int(lib.tfp_available_physical_bytes())

    @staticmethod
    def trimMemory() -> bool:
        """Returns free memory to the system, and says whether there was any."""
        background.drain()
        return settings.trim()

    @staticmethod
    def deallocateReferences() -> None:
        """Waits for the deallocations that other threads have been given."""
        background.drain()

    @staticmethod
    def interruptDeallocatorThread() -> None:
        """Finishes and stops the deallocator thread, until `configure(background=True)`."""
        background.set_enabled(False)

    @staticmethod
    def formatBytes(size: SupportsIndex, /) -> str:
        """A size as "1023", "100K", "102399M" and so on."""
        return settings.format_size(as_long(size, "the size"))

    @staticmethod
    def parseBytes(text: str, relativeMultiple: SupportsIndex | None = None, /) -> int:
        """Reads "512M", "1.5 GiB", or "50%" of `relativeMultiple` or of the machine's memory."""
        whole: Any = Pointer.totalPhysicalBytes() if relativeMultiple is None else relativeMultiple
        return settings.parse_size(text, whole)


def as_pointer_class(value: Any) -> type[Pointer]:
    if not (isinstance(value, type) and issubclass(value, Pointer)):
        raise ArgumentTypeError(f"expected a Pointer class, not {value!r}")
    return value


def as_concrete_class(value: Any) -> type[Pointer]:
    kind = as_pointer_class(value)
    kind._check_declared()
    return kind


def _at_start(lease: Lease | None) -> Pointer | None:
    if lease is None:
        return None
    pointer = Pointer._over(lease, lease.start)
    tell_tracers(pointer)
    return pointer
