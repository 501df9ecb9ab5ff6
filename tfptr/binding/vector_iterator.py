"""`VectorIterator`: a place in a vector of pointers, which knows when it has gone stale."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from tfptr import core
from tfptr.core import STALE, payload_of
from tfptr.errors import ArgumentError, BoundsError, NullPointerError
from tfptr.pointers import Pointer, byte_layout
from tfptr.runtime import WORD_SIZE, ffi

if TYPE_CHECKING:
    from typing_extensions import Self

    from tfptr.binding.vectors import PointerVector

E = TypeVar("E", bound=Pointer)


class Cursor:
    """The payload of an iterator. It holds its vector as a cast does."""

    def __init__(self, vector: PointerVector[Any]) -> None:
        self.vector, self.generation = vector, -1


class Place(NamedTuple):
    storage: core.Storage
    generation: int
    index: int  # type: ignore[assignment]


class VectorIterator(Pointer, Generic[E], layout=byte_layout(WORD_SIZE)):
    """A position in a vector, from its `begin`, `end`, `insert` or `erase`. It raises once the
    vector's elements have moved or it has shrunk. The constructor makes a null one, or a cast."""

    __slots__ = ()

    @classmethod
    def _of(cls, vector: PointerVector[Any]) -> Self:
        """Stale until it is moved."""
        cast = core.pointer_to(type(vector), core.share_of(vector), core.raw_address(vector))
        return core.own_sealed(core.blank(cls), lambda address: Cursor(cast))

    def _element_address(self) -> Any:
        """A pointer to the iterator's bytes. As in C++, they are all that says where it is."""
        view = core.view(self, 0, WORD_SIZE)
        return ffi.from_buffer("intptr_t *", core.new_view(view.memory, view.address, WORD_SIZE))

    def _move_to(self, storage: core.Storage, index: int) -> Self:
        generation, cursor = storage.generation, payload_of(self, Cursor)
        self._element_address()[0] = storage.begin + index * WORD_SIZE
        cursor.generation = generation
        return self

    def _place(self, expected: core.Storage | None = None) -> Place:
        cursor = payload_of(self, Cursor)
        storage = cursor.vector._storage()
        if expected is not None and storage is not expected:
            raise ArgumentError("this iterator belongs to another vector")
        index = (self._element_address()[0] - storage.begin) // WORD_SIZE
        if storage.generation != cursor.generation:
            raise NullPointerError(f"this iterator is stale: {STALE}")
        return Place(storage, cursor.generation, index)

    def get(self) -> E | None:
        """The element here."""
        storage, generation, index = self._place()
        element: type[E] = payload_of(self, Cursor).vector._element
        return storage.pointer(element, index, generation)

    def increment(self) -> Self:
        """Moves to the next element."""
        storage, _, index = self._place()
        if index >= storage.size:
            raise BoundsError(f"index {index} is out of range for a vector of {storage.size}")
        self._element_address()[0] += WORD_SIZE
        return self

    def equals(self, other: object, /) -> bool:
        """Whether both are at the same place in the same vector."""
        if not isinstance(other, VectorIterator):
            return super().equals(other)
        return self._place() == other._place()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, VectorIterator):
            return NotImplemented
        return self is other or (bool(self) and bool(other) and self.equals(other))

    __hash__ = None  # type: ignore[assignment]
