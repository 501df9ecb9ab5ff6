"""`Vector`: what vectors of pointers and of pairs share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from tfptr.errors import ArgumentTypeError, BoundsError, NullPointerError
from tfptr.pointers.allocation import new_block
from tfptr.pointers.arguments import (
    as_count,
    wrong_type,
)
from tfptr.pointers.memory import Memory, unless_exiting
from tfptr.pointers.opaque import payload_of
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import LOCK, WORD, ffi, lib, read_bytes
from tfptr.pointers.storage import STALE, Storage
from tfptr.pointers.watchers import announce, listening

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.pointers.lease import Lease, Link


def sealed_block(pointer: Pointer, payload: Callable[[int], object]) -> tuple[Lease, Memory]:
    """Makes `pointer` own one element that raw calls can read but not write."""
    pointer._bind(None, 0, 1, new_block(pointer._size, True))
    lease, memory = pointer._held()
    lease.readonly = True
    memory.payload = payload(lease.start)
    if listening:
        announce(pointer)
    return lease, memory


def checked_index(index: int, size: int) -> int:
    if not 0 <= index < size:
        raise BoundsError(f"index {index} is out of range for a vector of {size}")
    return index


class Vector(Pointer):
    """What both kinds of vector share."""

    __slots__ = ()
    _size = ffi.sizeof("tfp_vector")

    _element: ClassVar[Any] = None
    _element_size: ClassVar[int] = WORD.size

    @classmethod
    def _check_declared(cls) -> None:
        if cls._element is None:
            raise ArgumentTypeError(f"declare a subclass of {cls.__name__} with element=")

    def _create(self, count: int = 0, data: bytes | None = None, held: Any = None) -> None:
        lease, memory = sealed_block(self, lambda address: Storage(address, self._element_size))
        storage = memory.payload
        memory.on_release(unless_exiting(lib.tfp_py_vector_destroy, lease.start))
        lease.annotate().on_close += (storage.invalidate,)
        try:
            if count:
                storage.splice(lambda size: (0, 0, count), data, held)
        except BaseException:
            self.deallocate()
            raise

    def _disown(self) -> None:
        super()._disown()
        memory = self._share().memory
        if memory is not None and isinstance(memory.payload, Storage):
            with LOCK:
                lib.tfp_py_vector_account(self._share().start)

    def _storage(self) -> tuple[Storage, Memory]:
        storage, memory = payload_of(self, Storage)
        if storage.element_size != self._element_size:
            raise ArgumentTypeError(
                f"this {type(self).__name__} is a cast of another kind of vector"
            )
        return storage, memory

    def _contents(self) -> tuple[bytes, list[Link | None], int]:
        """A copy of the elements and of their links, and the generation that they belong to."""
        storage, _held = self._storage()
        with LOCK:
            begin, size = storage.begin, storage.size * storage.element_size
            data = read_bytes(begin, size)
            # A pointer into the old storage itself must not follow the copy.
            held = [link if link and link[0] is not None else None for link in storage.links]
            return data, held, storage.generation

    def _replace_all(self, data: bytes, held: list[Link | None]) -> Self:
        storage, _held = self._storage()
        storage.splice(lambda size: (0, size, len(data) // self._element_size), data, held)
        return self

    def _assign(self, other: Vector) -> Self:
        if other._element is not self._element:
            raise wrong_type("the source", f"a {type(self).__name__}", other)
        return self._replace_all(*other._contents()[:2])

    def _unchanged(self, items: Iterable[Any], generation: int) -> Iterator[Any]:
        (storage, _), lease = self._storage(), self._share()
        del _  # an unfinished loop must not pin a closed vector
        for item in items:
            if storage.generation != generation or lease.memory is None:
                raise NullPointerError(f"cannot go on iterating: {STALE}")
            yield item

    def size(self) -> int:
        """The number of elements."""
        return self._storage()[0].size

    def __len__(self) -> int:
        return self.size()

    def __bool__(self) -> bool:
        return not self.isNull() and self.size() > 0

    def empty(self) -> bool:
        """Whether there are no elements."""
        return not self.size()

    def resize(self, size: SupportsIndex, /) -> None:
        """Drops the elements past `size`, or appends zeroed ones."""
        wanted = as_count(size, "the size")
        storage, _held = self._storage()
        storage.splice(lambda old: (min(old, wanted), max(0, old - wanted), max(0, wanted - old)))

    def clear(self) -> None:
        """Drops every element."""
        self.resize(0)
