"""A pointer's state, and the checked way from a pointer to its bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, overload

from tfptr.errors import ArgumentError, BoundsError, Error, NullPointerError, ReadOnlyError
from tfptr.pointers import links
from tfptr.pointers.arguments import LONG_MAX, MISSING, as_long, as_long_count, wrong_type
from tfptr.pointers.lease import NULL_LEASE, OWNED, WRAPPED, Lease, Link
from tfptr.pointers.memory import UNPINNED, Memory, unpin_slowly
from tfptr.pointers.runtime import LOCK, WORD, lib
from tfptr.pointers.watchers import announce, listening

if TYPE_CHECKING:
    from typing import SupportsIndex

    from typing_extensions import Self

# A memoryview makes element access several times faster, but is larger than a small pointer. So a
# pointer gets one only after this many accesses at the same position.
COLD = -8

_drop = lib.tfp_py_drop
_inline_data = lib.tfp_py_inline_data
_new_object = object.__new__


class PointerCore:
    """The fields of every pointer.

    A new owner is only a `_handle`, and a pointer from an arena refers to the lease of the arena's
    whole cycle; either spans exactly its capacity. Most never need more. The first cast, view or
    store gives one a `Lease` of its own, in `_share`.
    """

    __slots__ = (
        "__weakref__",
        "_address",  # unset while `_lease` is None
        "_capacity",
        "_handle",  # 0 unless this is the pointer that the block was made for
        "_items",  # a busy pointer's elements, from its position to the end of its extent
        "_lease",
        "_length",  # limit - position while `_items` is set; until then, counts up from COLD
        "_limit",
        "_position",
    )
    _address: int
    _capacity: int
    _handle: int
    _items: Any
    _lease: Lease | None
    _length: int
    _limit: int
    _position: int

    _size: ClassVar[int] = 1

    def __del__(self) -> None:
        try:
            handle = self._handle
            if handle:
                self._handle = 0  # a finalizer in the same garbage may still use this pointer
                if _drop(handle):
                    unpin_slowly(handle)
        except (AttributeError, TypeError):  # the constructor failed, or Python is shutting down
            pass

    # ---- Making ----

    def _bind(self, lease: Lease | None, address: int, capacity: int = 0, handle: int = 0) -> None:
        self._handle = handle
        self._lease = lease
        self._address = address
        self._length = COLD
        self._position = 0
        self._limit = self._capacity = capacity

    def _own(self, handle: int, capacity: int) -> Self:
        self._handle = handle
        self._lease = None
        self._length = COLD
        self._position = 0
        self._limit = self._capacity = capacity
        if listening:
            announce(self)
        return self

    @classmethod
    def _over(cls, lease: Lease | None, address: int, capacity: int = 0) -> Self:
        pointer = _new_object(cls)  # `_bind`, spelled out: reading a vector makes thousands
        pointer._lease = lease
        pointer._address = address
        pointer._length = COLD
        pointer._handle = pointer._position = 0
        pointer._limit = pointer._capacity = capacity
        return pointer

    def _cast(self, source: PointerCore | None) -> None:
        if source is None:
            self._bind(NULL_LEASE, 0)
            return
        self._lease = source._share()
        self._handle = 0
        self._length = COLD
        self._address, self._capacity = source._address, source._capacity
        self._position, self._limit = source._position, source._limit

    # ---- Sharing ----

    def _share(self) -> Lease:
        unshared = self._lease
        if type(unshared) is Lease:
            return unshared
        if unshared is None:
            lease = self._lease_on_block()
            self._address = lease.start
        else:
            end = self._address + self._capacity * self._size
            lease = Lease(WRAPPED, unshared.memory, self._address, end)
            lease.notes = unshared.notes if lease.memory is None else None
            unshared.add_dependent(lease)
        with LOCK:
            if self._lease is unshared:
                self._lease = lease
        if lease.handle and lib.tfp_py_count(lease.handle) < 0:
            lease.close()  # another thread closed the block before it could see the lease
        return lease if self._lease is lease else self._share()

    def _lease_on_block(self) -> Lease:
        handle = self._handle
        address = handle and lib.tfp_py_share(handle)
        if not address:
            address = lib.tfp_py_data(handle) if handle else 1
            return Lease(OWNED, None, address, address)
        end = address + lib.tfp_py_size(handle)
        lease = Lease(OWNED, self._new_memory(handle, address, end), address, end)
        lease.handle = handle
        return lease

    def _new_memory(self, handle: int, start: int, end: int) -> Memory:
        return Memory(handle)

    def _revoke(self) -> None:
        self._length = COLD
        self._items = None

    # ---- Reaching the bytes ----

    def _access(self, offset: int, size: int, write: bool = False) -> tuple[int, Memory]:
        """The address of `size` bytes, `offset` bytes past the position, and the Memory to hold
        while using them."""
        start = self._position * self._size + offset
        extent = self._capacity * self._size  # read first: it changes only after `_lease` does
        lease = self._lease
        if type(lease) is not Lease:
            if 0 <= start <= extent - size:
                if lease is None:
                    if address := _inline_data(self._handle):
                        return address + start, UNPINNED
                elif (memory := lease.memory) is not None:
                    return self._address + start, memory
            lease = self._share()
        memory, address = lease.memory, self._address
        if memory is None or not address:
            raise self._null_error()
        address += start
        if not lease.start <= address <= lease.end - size:
            raise self._bounds_error(lease, address, size)
        if write and lease.readonly:
            raise ReadOnlyError(f"this {type(self).__name__} points to read-only memory")
        return address, memory

    def _shared_access(self, offset: int, size: int, write: bool = False) -> tuple[int, Memory]:
        """As `_access`, with a Memory that really pins the bytes and can hold links."""
        if type(self._lease) is not Lease:
            self._share()
        return self._access(offset, size, write)

    def _held(self) -> tuple[Lease, Memory]:
        lease = self._share()
        memory = lease.memory
        if memory is None or not self._address:
            raise self._null_error()
        return lease, memory

    def _room(self) -> int:
        """The bytes from the position to the end of the extent."""
        address, _ = self._access(0, 0)
        lease = self._lease
        if type(lease) is Lease:
            return lease.end - address
        return (self._capacity - self._position) * self._size

    def _range_bytes(self) -> int:
        """The bytes that bulk calls cover: position..limit, or one element if there is no limit."""
        position, limit = self._position, self._limit
        if limit <= 0:
            lease = self._share()
            is_empty = lease.sized and lease.start == lease.end
            return 0 if is_empty else self._size
        if limit < position:
            raise ArgumentError(f"the limit ({limit}) is below the position ({position})")
        return (limit - position) * self._size

    def _null_error(self) -> NullPointerError:
        lease, name = self._share(), type(self).__name__
        if not self._address:
            return NullPointerError(f"this {name} is null")
        notes = lease.notes
        reason = (notes and notes.reason) or "it has been closed"
        return NullPointerError(f"this {name} is null: {reason}{notes.history if notes else ''}")

    def _bounds_error(self, lease: Lease, address: int, size: int) -> Error:
        name, extent, first = type(self).__name__, lease.end - lease.start, address - lease.start
        if not lease.sized and not extent:
            return BoundsError(
                f"this {name} points to foreign memory of unknown size; "
                "state the size with capacity(n) or adopt()"
            )
        return BoundsError(
            f"bytes {first} to {first + size} are outside the {extent} that this {name} can reach"
        )

    # ---- Stored pointers ----

    def _stored(self) -> tuple[int, Link | None]:
        """The address that a field gets for this pointer, and the link that pins it."""
        lease = self._share()
        memory, address = lease.memory, self._address
        if not address:
            return 0, None
        if memory is None:
            raise self._null_error()
        address += self._position * self._size
        if not lease.start <= address <= lease.end:
            if lease.sized:
                raise self._bounds_error(lease, address, 0)
            lease = links.foreign_lease(memory, checked_end(address, 0))
        return address, lease.link(memory)

    def _store(self, offset: int, pointer: object, expected: type[PointerCore]) -> None:
        field, memory = self._shared_access(offset, WORD.size, True)
        links.store(memory, field, *stored(pointer, expected))

    @classmethod
    def _load(cls, holder: PointerCore, offset: int) -> Self | None:
        field, memory = holder._shared_access(offset, WORD.size)
        address, lease = links.load(memory, field)
        return cls._over(lease, address) if address else None

    # ---- JavaCPP's fields ----

    def address(self) -> int:
        """The address of element 0, whatever the position; 0 once the pointer is closed."""
        lease, handle = self._lease, self._handle
        if handle and lib.tfp_py_count(handle) < 0:  # a lease made during a close lags a moment
            return 0
        if lease is None:
            return handle and lib.tfp_py_data(handle)
        return 0 if lease.memory is None else self._address

    def isNull(self: PointerCore | None, pointer: PointerCore | None = MISSING) -> bool:
        """Whether the pointer is null or closed. `Pointer.isNull(p)` also takes None."""
        subject = self if pointer is MISSING else pointer
        return subject is None or not as_pointer(subject, "the argument").address()

    def setNull(self) -> None:
        """Makes this one pointer null, and frees nothing."""
        self._share()
        self._address = 0
        self._revoke()

    @overload
    def position(self, /) -> int: ...
    @overload
    def position(self, position: SupportsIndex, /) -> Self: ...
    def position(self, position: SupportsIndex = MISSING, /) -> int | Self:
        """Gets or sets the element at which `get`, `put`, views and C calls start."""
        if position is MISSING:
            return self._position
        if type(position) is not int or not 0 <= position <= LONG_MAX:
            position = as_long(position, "the position")
        self._position = position
        self._length = COLD
        self._items = None
        return self

    @overload
    def limit(self, /) -> int: ...
    @overload
    def limit(self, limit: SupportsIndex, /) -> Self: ...
    def limit(self, limit: SupportsIndex = MISSING, /) -> int | Self:
        """Gets or sets the element at which views, indexing and bulk calls end."""
        if limit is MISSING:
            return self._limit
        self._limit = as_long_count(limit, "the limit")
        self._revoke()
        return self

    @overload
    def capacity(self, /) -> int: ...
    @overload
    def capacity(self, capacity: SupportsIndex, /) -> Self: ...
    def capacity(self, capacity: SupportsIndex = MISSING, /) -> int | Self:
        """Gets the capacity, or sets it and the limit.

        It never widens an allocation whose size is known. On foreign memory it is your statement
        that so many elements exist, and tfptr believes it.
        """
        if capacity is MISSING:
            return self._capacity
        count = as_long_count(capacity, "the capacity")
        lease = self._share()
        if not lease.sized and self._address:
            lease.end = max(lease.end, checked_end(self._address, count * self._size))
        self._limit = self._capacity = count
        self._revoke()
        return self


def as_pointer(value: object, what: str) -> PointerCore:
    if isinstance(value, PointerCore):
        return value
    if value is None:
        raise NullPointerError(f"{what} is None")
    raise wrong_type(what, "a Pointer", value)


def stored(pointer: object, expected: type[PointerCore]) -> tuple[int, Link | None]:
    """What a field of type `expected` gets for `pointer`, which may be None."""
    if pointer is None:
        return 0, None
    if not isinstance(pointer, expected):
        raise wrong_type("the value", f"a {expected.__name__} or None", pointer)
    return pointer._stored()


def checked_end(address: int, size: int) -> int:
    """The end of foreign memory of a stated size, if any process could have it."""
    if not 0 < address <= address + size <= 1 << 57:
        raise ArgumentError(f"no memory has {size} bytes at address {address:#x}")
    return address + size
