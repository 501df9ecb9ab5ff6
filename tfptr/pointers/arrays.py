"""`ArrayPointer`: what pointers to allocatable elements share. They are Python sequences."""

from __future__ import annotations

from copyreg import __newobj__ as new_instance  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError
from tfptr.pointers.allocation import new_block
from tfptr.pointers.arguments import LONG_MAX, as_count, as_index, as_slice
from tfptr.pointers.foreign import buffer_address
from tfptr.pointers.lease import pinned_buffer
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import lib

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

PICKLE_FORMAT = 1


class ArrayPointer(Pointer):
    __slots__ = ()

    def _allocate(self, count: object, allocator: object = None, zeroed: bool = True) -> Self:
        elements = as_count(count, "the size")
        return self._own(new_block(elements * self._size, zeroed, allocator), elements)

    @classmethod
    def _unlisted(cls, count: int, zeroed: bool = False, allocator: object = None) -> Self:
        """Memory that is part of another object: in the bytes, but in no count and no scope."""
        pointer = cls._over(None, 0, count)
        pointer._handle = new_block(count * cls._size, zeroed, allocator, lib.TFP_UNCOUNTED)
        return pointer

    def _initialize(self) -> None:
        """Gives zeroed elements their default values."""

    def _element(self, index: int) -> Any:
        """Element `index` from the position."""
        raise NotImplementedError

    def _set_element(self, index: int, value: Any) -> None:
        raise NotImplementedError

    def _set_slice(self, indices: range, values: Any) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return min(max(0, self._limit - self._position), LONG_MAX)

    def _checked_length(self) -> int:
        if not self.address():
            raise self._null_error()
        return self.__len__()

    def _slice(self, key: slice) -> Self:
        lease, length, size = self._share(), self._limit - self._position, self._size
        indices = as_slice(key, length if length < LONG_MAX else LONG_MAX)
        if indices.step != 1:
            raise ArgumentError("a pointer cannot skip elements; slice p.numpy() for a step")
        count = len(indices)
        address, _ = self._access(indices.start * size, count * size)
        if count:
            return self._over(lease, address, count)
        # A limit of 0 means one element to JavaCPP's calls, so an empty slice is 1..1.
        return self._over(lease, address - size, 1).position(1)

    def _get_item(self, key: object) -> Any:
        if type(key) is slice:
            return self._slice(key)
        return self._element(as_index(key, self._checked_length()))

    def _set_item(self, key: object, value: Any) -> None:
        if isinstance(key, slice):
            indices = as_slice(key, self._checked_length())
            reach = max(indices[0], indices[-1]) + 1 if indices else 0
            self._access(0, reach * self._size, True)  # before a value is repeated that often
            self._set_slice(indices, value)
        else:
            self._set_element(as_index(key, self._checked_length()), value)

    def __iter__(self) -> Iterator[Any]:
        return map(self._element, range(self._checked_length()))

    # ---- Pickling by value, for the subclasses that allow it ----

    def _stored_count(self) -> int:
        """How many elements, from element 0, make up the pointer's value."""
        lease, _ = self._held()
        if not lease.sized and lease.start == lease.end:
            raise self._bounds_error(lease, self._address, self._size)
        reachable = max(0, (lease.end - self._address) // self._size)
        return min(max(self._capacity, self._limit) or reachable, reachable)

    def _stored_bytes(self, protocol: SupportsIndex) -> Any:
        size = self._stored_count() * self._size
        address, memory = self._shared_access(-self._position * self._size, size)
        buffer = pinned_buffer(memory, address, size)
        if int(protocol) < 5:
            return bytes(buffer)
        from pickle import PickleBuffer

        return PickleBuffer(memoryview(buffer).toreadonly() if self._share().readonly else buffer)

    def _reduce_by_value(self, protocol: SupportsIndex) -> Any:
        self._share()
        contents = self._pickle_contents(protocol) if self._address else None
        fields = (self._position, self._limit, self._capacity)
        state = (PICKLE_FORMAT, contents, *fields, getattr(self, "__dict__", None) or None)
        return new_instance, (type(self),), state

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        return self._stored_bytes(protocol)

    def _unpickle_contents(self, contents: Any) -> None:
        view = memoryview(contents)
        self._allocate(view.nbytes // self._size, None, False)
        self._write_from(buffer_address(view), view.nbytes)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != PICKLE_FORMAT:
            raise ArgumentError(f"this pickle has format {state[0]!r}, from a newer tfptr")
        _, contents, position, limit, capacity, attributes = state
        if contents is None:
            self._cast(None)
        else:
            self._unpickle_contents(contents)
        if capacity != self._capacity:
            self.capacity(capacity)
        self.position(position).limit(limit)
        if attributes:
            vars(self).update(attributes)
