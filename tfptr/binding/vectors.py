"""`std::vector`s of pointers and of pairs, in libstdc++'s layout."""

from __future__ import annotations

from operator import methodcaller
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from tfptr import core
from tfptr.binding.pairs import Pair, staged_pairs
from tfptr.binding.vector_base import HEADER_LAYOUT, Vector
from tfptr.binding.vector_iterator import VectorIterator
from tfptr.core import Call, as_pointer_class, layout_of
from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, NullPointerError
from tfptr.pointers import Pointer
from tfptr.runtime import (
    MISSING,
    as_count,
    as_index,
    as_list,
    as_slice,
    is_integer,
    wrong_type,
)

if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable, Iterable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

E = TypeVar("E", bound=Pointer)
T = TypeVar("T")
First = TypeVar("First")
Second = TypeVar("Second")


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
            core.declare_class(cls, HEADER_LAYOUT)
            members = {"__slots__": (), "__doc__": VectorIterator.__doc__}
            members |= {
                "__qualname__": f"{cls.__qualname__}.Iterator",
                "__module__": cls.__module__,
            }
            cls.Iterator = type("Iterator", (VectorIterator,), members)  # type: ignore[assignment]

    def __init__(self, source: Any = MISSING, /, *more: E | None) -> None:
        core.concrete_class(type(self))
        if source is MISSING or (is_integer(source) and not more):
            self._create(
                methodcaller("resize", 0 if source is MISSING else as_count(source, "the size"))
            )
        elif more or self._is_element(source):
            self._create(methodcaller("put_pointers", 0, 0, (source, *more), self._element))
        elif source is None or isinstance(source, Pointer):
            core.cast_from(self, source)
        else:
            self._create(
                methodcaller("put_pointers", 0, 0, as_list(source, "the elements"), self._element)
            )

    def _is_element(self, value: object) -> bool:
        return isinstance(value, self._element) and not isinstance(value, Vector)

    @overload
    def get(self, /) -> list[E | None]: ...
    @overload
    def get(self, index: SupportsIndex, /) -> E | None: ...
    def get(self, index: SupportsIndex = MISSING, /) -> Any:
        """Element `index`, or a list of them all. Null is None."""
        if index is MISSING:
            return self._storage().pointers(self._element)
        return self._storage().pointer(self._element, index)

    def put(self, first: Any, /, *more: Any) -> Self:
        """`put(i, element)` sets one element. `put(element)`, `put(list)`, `put(a, b)` and
        `put(vector)` replace the whole contents."""
        if len(more) == 1 and is_integer(first):
            self._storage().put_pointers(first, 1, more, self._element)
        elif more or first is None or self._is_element(first):
            self._storage().put_pointers(0, None, (first, *more), self._element)
        elif isinstance(first, Vector):
            self._assign(first)
        elif isinstance(first, Pointer):
            super().put(first)
        else:
            elements = first if type(first) is list else as_list(first, "the elements")
            self._storage().put_pointers(0, None, elements, self._element)
        return self

    def push_back(self, element: E | None, /) -> Self:
        """Appends an element."""
        self._storage().put_pointers(None, 0, (element,), self._element)
        return self

    def pop_back(self) -> E | None:
        """Removes the last element and returns it."""
        return Call(self._storage().pop, self._element).result

    def begin(self) -> VectorIterator[E]:
        """An iterator at the first element."""
        storage = self._storage()
        return self.Iterator._of(self)._move_to(storage, 0)

    def end(self) -> VectorIterator[E]:
        """An iterator just past the last element."""
        storage = self._storage()
        return self.Iterator._of(self)._move_to(storage, storage.size)

    def _edit_at(self, position: object, removed: int, added: list[object]) -> VectorIterator[E]:
        storage = self._storage()
        if position is None:
            raise NullPointerError("the position is None")
        if not isinstance(position, VectorIterator):
            raise wrong_type("the position", f"a {self.Iterator.__qualname__}", position)
        _, generation, index = position._place(storage)
        # First, so that a refusal leaves the vector as it was.
        result: VectorIterator[E] = self.Iterator._of(self)
        try:
            storage.put_pointers(index, removed, added, self._element, generation)
        except BaseException:
            result.deallocate()
            raise
        return result._move_to(storage, index)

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
        storage = self._storage()
        if isinstance(key, slice):
            return storage.pointers(self._element, as_slice(key, storage.size))
        return storage.pointer(self._element, as_index(key, storage.size))

    def __setitem__(self, key: SupportsIndex, element: E | None, /) -> None:
        self.put(as_index(key, self.size()), element)

    def __iter__(self) -> abc.Iterator[E | None]:
        return core.VectorLoop(self, self._storage(), self._element)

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
            cls._element, cls._element_size = element, layout_of(element).size
            core.declare_class(cls, HEADER_LAYOUT)

    def __init__(self, source: Any = MISSING, seconds: Iterable[Second] = MISSING, /) -> None:
        core.concrete_class(type(self))
        if seconds is not MISSING:
            staged = self._staged(source, seconds)
            self._create(methodcaller("put_elements", 0, 0, staged, len(staged)))
        elif source is MISSING or is_integer(source):
            self._create(
                methodcaller("resize", 0 if source is MISSING else as_count(source, "the size"))
            )
        elif source is None or isinstance(source, Pointer):
            core.cast_from(self, source)
        else:
            raise wrong_type("the argument", "a size, a Pointer, or one of two lists", source)

    def _staged(self, firsts: object, seconds: object) -> Pair:
        pairs = zip(as_list(firsts, "the firsts"), as_list(seconds, "the seconds"), strict=False)
        return staged_pairs(self._element, list(pairs))

    def _with_pair(self, index: object, use: Callable[[Any], T]) -> T:
        """Calls `use` with a reference to a pair; again, if another thread has moved it
        meanwhile."""
        while True:
            storage = self._storage()
            generation = storage.generation
            try:
                result = use(storage.reference(self._element, index))
                if storage.generation == generation:
                    return result
            except NullPointerError:
                if storage.generation == generation:
                    raise

    @overload
    def first(self, index: SupportsIndex, /) -> First: ...
    @overload
    def first(self, index: SupportsIndex, value: First, /) -> Self: ...
    def first(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the first of pair `index`."""
        result = self._with_pair(index, methodcaller("first", value))
        return result if value is MISSING else self

    @overload
    def second(self, index: SupportsIndex, /) -> Second: ...
    @overload
    def second(self, index: SupportsIndex, value: Second, /) -> Self: ...
    def second(self, index: SupportsIndex, value: Any = MISSING, /) -> Any:
        """Gets or sets the second of pair `index`. A struct is read as a reference."""
        result = self._with_pair(index, methodcaller("second", value))
        return result if value is MISSING else self

    def put(self, source: Any, seconds: Iterable[Second] = MISSING, /) -> Self:
        """`put(firsts, seconds)` sets the leading pairs, and never resizes. `put(vector)` replaces
        the whole contents."""
        if seconds is MISSING:
            return self._assign(source) if isinstance(source, Vector) else super().put(source)
        storage, staged = self._storage(), self._staged(source, seconds)
        if len(staged) > storage.size:
            raise BoundsError(
                f"{len(staged)} pairs do not fit a vector of {storage.size}; resize it first"
            )
        storage.put_elements(0, len(staged), staged, len(staged))
        return self

    def __getitem__(self, index: SupportsIndex, /) -> tuple[First, Second]:
        return self._with_pair(
            as_index(index, self.size()), lambda pair: (pair.first(), pair.second())
        )

    def __setitem__(self, index: SupportsIndex, pair: tuple[First, Second], /) -> None:
        values = as_list(pair, "the value")
        if len(values) != 2:
            raise ArgumentError(f"a pair has two values, not {len(values)}")
        staged = staged_pairs(self._element, [values])
        self._storage().put_elements(as_index(index, self.size()), 1, staged, 1)

    def __iter__(self) -> Iterator[tuple[First, Second]]:
        return map(self.__getitem__, core.VectorLoop(self, self._storage(), None))


def copy_of_pairs(vector: PairVector[Any, Any]) -> Any:
    """An array of the vector's Pair class, taken in one step. No scope or figure sees it."""
    return vector._storage().snapshot(vector._element)
