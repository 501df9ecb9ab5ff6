"""`std::vector`s of pointers and of pairs, in libstdc++'s layout."""

from __future__ import annotations

from functools import partial
from itertools import zip_longest
from operator import methodcaller
from struct import pack
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, NullPointerError
from tfptr.pointers import links
from tfptr.pointers.arguments import (
    MISSING,
    as_count,
    as_index,
    as_integer,
    as_list,
    as_slice,
    is_integer,
    wrong_type,
)
from tfptr.pointers.core import COLD, PointerCore, stored
from tfptr.pointers.memory import Memory
from tfptr.pointers.pointer import Pointer, as_pointer_class
from tfptr.pointers.runtime import LOCK, WORD, read_bytes
from tfptr.pointers.storage import Storage
from tfptr.pointers.structs import Pair
from tfptr.pointers.vector_base import Vector, checked_index, sealed_block
from tfptr.pointers.vector_iterator import Cursor, VectorIterator

if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable, Iterable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.pointers.lease import Link

E = TypeVar("E", bound=Pointer)
T = TypeVar("T")
First = TypeVar("First")
Second = TypeVar("Second")

_new_object = object.__new__


class PointerVector(Vector, Generic[E]):
    """A `std::vector<T *>`. Each element pins its target. Declare one for your own class:

        class NodeVector(PointerVector[Node], element=Node): ...

    NodeVector()            empty
    NodeVector(n)           n null elements
    NodeVector([a, b])      those elements; so are NodeVector(a, b) and NodeVector(a)
    NodeVector(p)           a cast of any other pointer
    """

    __slots__ = ()

    Iterator: TypeAlias = VectorIterator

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
        self._check_declared()
        if source is MISSING or (is_integer(source) and not more):
            self._create(0 if source is MISSING else as_count(source, "the size"))
        elif more or (isinstance(source, self._element) and not isinstance(source, Vector)):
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

    def _decode(self, addresses: list[int], held: list[Link | None]) -> list[E | None]:
        kind = self._element
        elements: list[E | None] = []
        for address, link in zip_longest(addresses, held[: len(addresses)]):
            if not address:
                elements.append(None)
                continue
            if link is None or not (lease := link[1]).start <= address <= lease.end:
                lease = links.foreign_lease(Memory(), address)  # C code has put it there
            element = _new_object(kind)  # `_over`, spelled out for speed
            element._lease = lease
            element._address = address
            element._length = COLD
            element._handle = element._position = element._limit = element._capacity = 0
            elements.append(element)
        return elements

    def _all(self) -> tuple[list[E | None], int]:
        data, held, generation = self._contents()
        return self._decode(memoryview(data).cast("P").tolist(), held), generation

    def _read(self, locate: Callable[[int], int]) -> E | None:
        storage, _held = self._storage()
        with LOCK:
            index = checked_index(locate(storage.size), storage.size)
            address = links.read_word(storage.begin + index * WORD.size)
            held = storage.links[index : index + 1]
        return self._decode([address], held)[0]

    def _write(self, locate: Callable[[int], int], value: object) -> Self:
        storage, _held = self._storage()
        storage.splice(
            lambda size: (checked_index(locate(size), size), 1, 1), *self._encode([value])
        )
        return self

    @overload
    def get(self, /) -> list[E | None]: ...
    @overload
    def get(self, index: SupportsIndex, /) -> E | None: ...
    def get(self, index: SupportsIndex = MISSING, /) -> Any:
        """Element `index`, or a list of them all. Null is None."""
        if index is MISSING:
            return self._all()[0]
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
        storage.push(*stored(element, self._element))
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
        cursor = Cursor(self._over(self._share(), self._address), generation, index)
        _, _held = sealed_block(iterator, lambda address: cursor)
        iterator._publish(storage, index)
        return iterator

    def begin(self) -> VectorIterator[E]:
        """An iterator at the first element."""
        storage, _held = self._storage()
        return self._iterator(storage, storage.generation, 0)

    def end(self) -> VectorIterator[E]:
        """An iterator just past the last element."""
        storage, _held = self._storage()
        with LOCK:
            generation, size = storage.generation, storage.size
        return self._iterator(storage, generation, size)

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
            return checked_index(cursor.checked(storage), size + len(added)), removed, len(added)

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
        if not isinstance(key, slice):
            return self._read(partial(as_index, as_integer(key, "the index")))
        data, held, _ = self._contents()
        addresses = memoryview(data).cast("P")
        held += [None] * (len(addresses) - len(held))
        as_slice(key, len(held))
        return self._decode(addresses[key].tolist(), held[key])

    def __setitem__(self, key: SupportsIndex, element: E | None, /) -> None:
        self._write(partial(as_index, as_integer(key, "the index")), element)

    def __iter__(self) -> abc.Iterator[E | None]:
        return self._unchanged(*self._all())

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
        self._check_declared()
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
        return len(pairs), read_bytes(lease.start, lease.end - lease.start), held

    def _with_pair(
        self, locate: Callable[[int, int], int], index: object, use: Callable[[Any], T]
    ) -> T:
        """Calls `use` with a reference to a pair, while no other thread can move it."""
        storage, _held = self._storage()
        position, words = as_integer(index, "the index"), self._element_size // WORD.size
        with LOCK:
            position = locate(position, storage.size)
            # What a write replaces may have a deallocator, which must not run under the lock.
            _replaced = storage.links[position * words : (position + 1) * words]
            lease = storage.elements()
            return use(self._element._over(lease, lease.start + position * self._element_size))

    @overload
    def first(self, index: SupportsIndex, /) -> First: ...
    @overload
    def first(self, index: SupportsIndex, value: First, /) -> Self: ...
    def first(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the first of pair `index`."""
        result = self._with_pair(checked_index, index, methodcaller("first", value))
        return result if value is MISSING else self

    @overload
    def second(self, index: SupportsIndex, /) -> Second: ...
    @overload
    def second(self, index: SupportsIndex, value: Second, /) -> Self: ...
    def second(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the second of pair `index`. A struct is read as a reference."""
        result = self._with_pair(checked_index, index, methodcaller("second", value))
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
        return self._with_pair(as_index, index, lambda pair: (pair.first(), pair.second()))

    def __setitem__(self, index: SupportsIndex, pair: tuple[First, Second], /) -> None:
        values = as_list(pair, "the value")
        if len(values) != 2:
            raise ArgumentError(f"a pair has two values, not {len(values)}")
        staged = self._element._scratch()._set_both(*values)
        self._with_pair(as_index, index, methodcaller("put", staged))

    def __iter__(self) -> Iterator[tuple[First, Second]]:
        storage, _held = self._storage()
        return map(self.__getitem__, self._unchanged(range(storage.size), storage.generation))
