"""`std::vector`s of pointers and of pairs, in libstdc++'s layout."""

from __future__ import annotations

from struct import pack
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, NullPointerError
from tfptr.pointers import links
from tfptr.pointers.allocation import new_block
from tfptr.pointers.arguments import (
    MISSING,
    as_count,
    as_index,
    as_integer,
    as_list,
    is_integer,
    wrong_type,
)
from tfptr.pointers.core import PointerCore, stored
from tfptr.pointers.memory import Memory
from tfptr.pointers.opaque import payload_of
from tfptr.pointers.pointer import Pointer, as_pointer_class
from tfptr.pointers.runtime import ADDRESS_SPACE, LOCK, WORD, ffi
from tfptr.pointers.storage import STALE, Storage
from tfptr.pointers.structs import Pair
from tfptr.pointers.watchers import announce, listening

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.pointers.lease import Lease, Link

E = TypeVar("E", bound=Pointer)
First = TypeVar("First")
Second = TypeVar("Second")


def _sealed_block(pointer: Pointer, payload: Callable[[int], object]) -> tuple[Lease, Memory]:
    """Makes `pointer` own one element that raw calls can read but not write."""
    pointer._bind(None, 0, 1, new_block(pointer._size, True))
    lease, memory = pointer._held()
    lease.readonly = True
    memory.payload = payload(lease.start)
    if listening:
        announce(pointer)
    return lease, memory


def _checked_index(index: int, size: int) -> int:
    if not 0 <= index < size:
        raise BoundsError(f"index {index} is out of range for a vector of {size}")
    return index


class Vector(Pointer):
    """What both kinds of vector share."""

    __slots__ = ()
    _size = ffi.sizeof("tfp_vector")

    _element: ClassVar[Any] = None
    _element_size: ClassVar[int] = WORD.size

    def _create(self, count: int = 0, data: bytes | None = None, held: Any = None) -> None:
        if self._element is None:
            raise ArgumentTypeError(f"declare a subclass of {type(self).__name__} with element=")
        lease, memory = _sealed_block(self, lambda address: Storage(address, self._element_size))
        storage = memory.payload
        memory.finalizers += (storage.destroy,)
        lease.annotate().on_close += (storage.invalidate,)
        try:
            if count:
                storage.splice(lambda size: (0, 0, count), data, held)
        except BaseException:
            self.deallocate()
            raise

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
            data = ADDRESS_SPACE[begin : begin + size].tobytes()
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


class _Cursor:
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

    def _cursor(self) -> tuple[_Cursor, Storage, object]:
        cursor, memory = payload_of(self, _Cursor)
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
            cursor.index = _checked_index(cursor.checked(storage), storage.size) + 1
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


class PointerVector(Vector, Generic[E]):
    """A `std::vector<T *>`. Each element pins its target. Declare one for your own class:

        class NodeVector(PointerVector[Node], element=Node): ...

    NodeVector()            empty
    NodeVector(n)           n null elements
    NodeVector([a, b])      those elements; so are NodeVector(a, b) and NodeVector(a)
    NodeVector(p)           a cast of any other pointer
    """

    __slots__ = ()

    Iterator = VectorIterator

    def __init_subclass__(cls, element: type[Pointer] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if element is not None:
            cls._element = as_pointer_class(element)
            members = {"__slots__": (), "__doc__": VectorIterator.__doc__}
            members |= {
                "__qualname__": f"{cls.__qualname__}.Iterator",
                "__module__": cls.__module__,
            }
            cls.Iterator = type("Iterator", (VectorIterator,), members)  # type: ignore[assignment]

    def __init__(self, source: Any = MISSING, /, *more: E | None) -> None:
        if source is MISSING or (is_integer(source) and not more):
            self._create(0 if source is MISSING else as_count(source, "the size"))
        elif more or (isinstance(source, self._element or ()) and not isinstance(source, Vector)):
            self._create(1 + len(more), *self._encode((source, *more)))
        elif source is None or isinstance(source, PointerCore):
            self._cast(source)
        else:
            elements = as_list(source, "the elements")
            self._create(len(elements), *self._encode(elements))

    def _encode(self, elements: Iterable[object]) -> tuple[bytes, list[Link | None]]:
        kind = self._element
        addresses: list[int] = []
        held: list[Link | None] = []
        for element in elements:
            # A pointer that has been stored before, and not moved, has its link ready.
            lease = element._lease if type(element) is kind else None  # type: ignore[attr-defined]
            link = lease and lease._link
            if link and element._address == lease.start and not element._position:  # type: ignore[attr-defined, union-attr]
                addresses.append(lease.start)  # type: ignore[union-attr]
            else:
                address, link = stored(element, kind)
                addresses.append(address)
            held.append(link)
        return pack(f"{len(addresses)}P", *addresses), held

    def _decode(self, data: bytes, held: list[Link | None]) -> list[E | None]:
        addresses = memoryview(data).cast("P").tolist()
        held += [None] * (len(addresses) - len(held))
        over = self._element._over
        return [
            over(link[1] if link else links.foreign_lease(Memory(), address), address)
            if address
            else None
            for address, link in zip(addresses, held, strict=True)
        ]

    def _read(self, locate: Callable[[int], int]) -> E | None:
        storage, _held = self._storage()
        with LOCK:
            index = _checked_index(locate(storage.size), storage.size)
            address = links.read_word(storage.begin + index * WORD.size)
            held = storage.links[index : index + 1]
        return self._decode(WORD.pack(address), held)[0]

    def _write(self, locate: Callable[[int], int], value: object) -> Self:
        storage, _held = self._storage()
        storage.splice(
            lambda size: (_checked_index(locate(size), size), 1, 1), *self._encode([value])
        )
        return self

    @overload
    def get(self, /) -> list[E | None]: ...
    @overload
    def get(self, index: SupportsIndex, /) -> E | None: ...
    def get(self, index: SupportsIndex = MISSING, /) -> Any:
        """Element `index`, or a list of them all. Null is None."""
        if index is MISSING:
            return self._decode(*self._contents()[:2])
        position = as_integer(index, "the index")
        return self._read(lambda size: position)

    def put(self, first: Any, /, *more: Any) -> Self:
        """`put(i, element)` sets one element. `put(element)`, `put(list)`, `put(a, b)` and
        `put(vector)` replace the whole contents."""
        if is_integer(first) and len(more) == 1:
            position = as_integer(first, "the index")
            return self._write(lambda size: position, more[0])
        if (
            more
            or first is None
            or (isinstance(first, self._element) and not isinstance(first, Vector))
        ):
            return self._replace_all(*self._encode((first, *more)))
        if isinstance(first, Vector):
            return self._assign(first)
        if isinstance(first, PointerCore):
            return self._put_pointer(first)
        return self._replace_all(*self._encode(as_list(first, "the elements")))

    def push_back(self, element: E | None, /) -> Self:
        """Appends an element."""
        storage, _held = self._storage()
        storage.splice(lambda size: (size, 0, 1), *self._encode([element]))
        return self

    def pop_back(self) -> E | None:
        """Removes the last element and returns it."""
        storage, _held = self._storage()
        taken: list[E | None] = []

        def plan(size: int) -> tuple[int, int, int]:
            taken.append(self._read(lambda size: size - 1))
            return size - 1, 1, 0

        storage.splice(plan)
        return taken.pop()

    def _iterator(self, storage: Storage, generation: int, index: int) -> VectorIterator[E]:
        iterator: VectorIterator[E] = object.__new__(self.Iterator)
        cursor = _Cursor(self._over(self._share(), self._address), generation, index)
        _, _held = _sealed_block(iterator, lambda address: cursor)
        iterator._publish(storage, index)
        return iterator

    def begin(self) -> VectorIterator[E]:
        """An iterator at the first element."""
        storage, _held = self._storage()
        return self._iterator(storage, storage.generation, 0)

    def end(self) -> VectorIterator[E]:
        """An iterator just past the last element."""
        storage, _held = self._storage()
        return self._iterator(storage, storage.generation, storage.size)

    def _edit_at(self, position: object, removed: int, added: list[object]) -> VectorIterator[E]:
        storage, _held = self._storage()
        if position is None:
            raise NullPointerError("the position is None")
        if not isinstance(position, VectorIterator):
            raise wrong_type("the position", f"a {self.Iterator.__qualname__}", position)
        cursor, data = position._cursor()[0], self._encode(added)
        # Made first, so that a refused allocation leaves the vector as it was.
        result = self._iterator(storage, -1, cursor.index)

        def plan(size: int) -> tuple[int, int, int]:
            return _checked_index(cursor.checked(storage), size + len(added)), removed, len(added)

        try:
            storage.splice(plan, *data)
        except BaseException:
            result.deallocate()
            raise
        moved, _, _also_held = result._cursor()
        moved.generation = storage.generation
        result._publish(storage, moved.index)
        return result

    def insert(self, position: VectorIterator[E], element: E | None, /) -> VectorIterator[E]:
        """Inserts before `position`, and returns an iterator at the new element."""
        return self._edit_at(position, 0, [element])

    def erase(self, position: VectorIterator[E], /) -> VectorIterator[E]:
        """Removes the element at `position`, and returns an iterator at the next."""
        return self._edit_at(position, 1, [])

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> E | None: ...
    @overload
    def __getitem__(self, key: slice, /) -> list[E | None]: ...
    def __getitem__(self, key: Any, /) -> Any:
        return self.get()[key] if isinstance(key, slice) else self._read(lambda n: as_index(key, n))

    def __setitem__(self, key: SupportsIndex, element: E | None, /) -> None:
        self._write(lambda size: as_index(key, size), element)

    def __iter__(self) -> Iterator[E | None]:  # type: ignore[valid-type]
        data, held, generation = self._contents()
        return self._unchanged(self._decode(data, held), generation)

    def toString(self) -> str:
        """The elements, as Java's `Arrays.toString` shows them."""
        return f"[{', '.join('null' if each is None else each.toString() for each in self.get())}]"

    def __repr__(self) -> str:
        try:
            return f"{type(self).__name__}({self.get()!r})"
        except (NullPointerError, ArgumentTypeError):
            return super().__repr__()


class PairVector(Vector, Generic[First, Second]):
    """A `std::vector<std::pair<A, B>>`. Declare one for your own Pair class:

        class EdgeVector(PairVector[Node, Weight], element=Edge): ...

    EdgeVector()                    empty
    EdgeVector(n)                   n zeroed pairs
    EdgeVector(firsts, seconds)     as many pairs as the shorter list has
    EdgeVector(p)                   a cast

    Indexing and iteration give (first, second) tuples.
    """

    __slots__ = ()

    def __init_subclass__(cls, element: type[Pair] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if element is not None:
            if not issubclass(as_pointer_class(element), Pair):
                raise ArgumentTypeError(f"element must be a Pair class, not {element.__name__}")
            cls._element, cls._element_size = element, element._size

    def __init__(self, source: Any = MISSING, seconds: Iterable[Second] = MISSING, /) -> None:
        if seconds is not MISSING:
            self._create(*self._encode(source, seconds))
        elif source is MISSING or is_integer(source):
            self._create(0 if source is MISSING else as_count(source, "the size"))
        elif source is None or isinstance(source, PointerCore):
            self._cast(source)
        else:
            raise wrong_type("the argument", "a size, a Pointer, or one of two lists", source)

    def _encode(self, firsts: object, seconds: object) -> tuple[int, bytes, list[Link | None]]:
        pairs = [*zip(as_list(firsts, "the firsts"), as_list(seconds, "the seconds"), strict=False)]
        staged = self._element._scratch(len(pairs))
        for index, pair in enumerate(pairs):
            staged.position(index)._set_both(*pair)
        lease, memory = staged._held()
        fields = range(lease.start, lease.end, WORD.size) if memory.links else ()
        held = [memory.links.get(field) for field in fields]
        return len(pairs), ADDRESS_SPACE[lease.start : lease.end].tobytes(), held

    def _pair(self, index: object, python_index: bool = False) -> Any:
        """A reference to a pair, which goes stale when the vector moves or shrinks."""
        storage, _held = self._storage()
        position = as_integer(index, "the index")
        with LOCK:
            position = (as_index if python_index else _checked_index)(position, storage.size)
            lease = storage.elements()
            return self._element._over(lease, lease.start + position * self._element_size)

    @overload
    def first(self, index: SupportsIndex, /) -> First: ...
    @overload
    def first(self, index: SupportsIndex, value: First, /) -> Self: ...
    def first(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the first of pair `index`."""
        result = self._pair(index).first(value)
        return result if value is MISSING else self

    @overload
    def second(self, index: SupportsIndex, /) -> Second: ...
    @overload
    def second(self, index: SupportsIndex, value: Second, /) -> Self: ...
    def second(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the second of pair `index`. A struct is read as a reference."""
        result = self._pair(index).second(value)
        return result if value is MISSING else self

    def put(self, source: Any, seconds: Iterable[Second] = MISSING, /) -> Self:
        """`put(firsts, seconds)` sets the leading pairs, and never resizes. `put(vector)` replaces
        the whole contents."""
        if seconds is MISSING:
            return self._assign(source) if isinstance(source, Vector) else self._put_pointer(source)
        storage, _held = self._storage()
        count, data, held = self._encode(source, seconds)

        def plan(size: int) -> tuple[int, int, int]:
            if count > size:
                raise BoundsError(f"{count} pairs do not fit a vector of {size}; resize it first")
            return 0, count, count

        storage.splice(plan, data, held)
        return self

    def __getitem__(self, index: SupportsIndex, /) -> tuple[First, Second]:
        pair = self._pair(index, True)
        return pair.first(), pair.second()

    def __setitem__(self, index: SupportsIndex, pair: tuple[First, Second], /) -> None:
        values = as_list(pair, "the value")
        if len(values) != 2:
            raise ArgumentError(f"a pair has two values, not {len(values)}")
        self._pair(index, True).put(*values)

    def __iter__(self) -> Iterator[tuple[First, Second]]:
        storage, _held = self._storage()
        return map(self.__getitem__, self._unchanged(range(storage.size), storage.generation))
