"""`VectorIterator`: a place in a vector of pointers, which knows when it has gone stale."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tfptr.errors import ArgumentError, NullPointerError
from tfptr.pointers.opaque import payload_of
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.runtime import ADDRESS_SPACE, LOCK, WORD
from tfptr.pointers.storage import STALE, Storage
from tfptr.pointers.vector_base import checked_index

if TYPE_CHECKING:
    from typing_extensions import Self

    from tfptr.pointers.vectors import PointerVector

E = TypeVar("E", bound=Pointer)


class Cursor:
    """The payload of an iterator. It holds its vector as a cast does."""

    def __init__(self, vector: PointerVector[Any], generation: int, index: int) -> None:
        self.vector, self.generation, self.index = vector, generation, index

    def checked(self, storage: Storage) -> int:
        """Needs the lock."""
        if self.vector._storage()[0] is not storage:
            raise ArgumentError("this iterator belongs to another vector")
        if storage.generation != self.generation:
            raise NullPointerError(f"this iterator is stale: {STALE}")
        return self.index


class VectorIterator(Pointer, Generic[E]):
    """A position in a vector, from its `begin`, `end`, `insert` or `erase`. It raises once the
    vector's elements have moved or it has shrunk. The constructor makes a null one, or a cast."""

    __slots__ = ()
    _size = WORD.size

    def _cursor(self) -> tuple[Cursor, Storage, object]:
        cursor, memory = payload_of(self, Cursor)
        storage, vector_memory = cursor.vector._storage()
        return cursor, storage, (memory, vector_memory)

    def _publish(self, storage: Storage, index: int) -> None:
        """Writes the element's address, which is all that a C++ iterator holds."""
        WORD.pack_into(ADDRESS_SPACE, self._share().start, storage.begin + index * WORD.size)

    def get(self) -> E | None:
        """The element here."""
        cursor, storage, _held = self._cursor()
        element: E | None = cursor.vector._read(lambda size: cursor.checked(storage))
        return element

    def increment(self) -> Self:
        """Moves to the next element."""
        cursor, storage, _held = self._cursor()
        with LOCK:
            cursor.index = checked_index(cursor.checked(storage), storage.size) + 1
            self._publish(storage, cursor.index)
        return self

    def equals(self, other: object, /) -> bool:
        """Whether both are at the same place in the same vector."""
        if not isinstance(other, VectorIterator):
            return super().equals(other)
        (mine, storage, _held), (theirs, their_storage, _also) = self._cursor(), other._cursor()
        with LOCK:
            same_index = mine.checked(storage) == theirs.checked(their_storage)
        return same_index and storage is their_storage

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, VectorIterator):
            return NotImplemented
        return self is other or (bool(self) and bool(other) and self.equals(other))

    __hash__ = None  # type: ignore[assignment]
