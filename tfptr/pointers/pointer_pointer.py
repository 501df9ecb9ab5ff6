"""`PointerPointer`: an array of pointers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, overload

from tfptr.errors import ArgumentError
from tfptr.pointers import links, scalars, typed
from tfptr.pointers.arguments import MISSING, as_integer, as_list, is_integer, wrong_type
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.core import PointerCore
from tfptr.pointers.foreign import buffer_of, holds
from tfptr.pointers.pointer import Pointer, as_concrete_class
from tfptr.pointers.runtime import WORD

if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.pointers.lease import Link
    from tfptr.pointers.numbers import NumberPointer

P = TypeVar("P", bound=Pointer)

_ROW_CLASSES: tuple[type[NumberPointer[Any]], ...] = (
    BytePointer,
    typed.ShortPointer,
    typed.IntPointer,
    typed.LongPointer,
    typed.FloatPointer,
    typed.DoublePointer,
    typed.CharPointer,
)


def _copy_of(value: Any, charset: str) -> Pointer:
    if isinstance(value, str):
        return BytePointer(value, charset)
    if hasattr(value, "__fspath__"):
        return BytePointer(value)
    view = buffer_of(value)
    for kind in _ROW_CLASSES:
        if view is not None and view.ndim and holds(view, kind._scalar):
            row = kind()
            row._construct_copy(view, None)
            return row
    raise wrong_type("each element", "a Pointer, a text, bytes, a typed array or None", value)


def _entry(value: object, charset: str = "utf-8") -> tuple[int, Link | None]:
    if value is None:
        return 0, None
    if isinstance(value, PointerCore):
        return value._stored()
    copy = _copy_of(value, charset)
    address, link = copy._stored()
    # The link holds the copy itself, which so stays open and counted while it is stored.
    return address, link and ((link[0], copy), link[1])


class PointerPointer(ArrayPointer):
    """A pointer to pointers. Each one stored here pins its target until it is replaced.

    PointerPointer(n)                   n null pointers
    PointerPointer([p, None, q])        those pointers; so is PointerPointer(p, q)
    PointerPointer(["a", "b"])          copies of texts, as for argv; a charset may follow the list
    PointerPointer([b"ab", array])      copies of bytes or of typed arrays
    PointerPointer(p)                   a cast
    """

    __slots__ = ()
    _scalar = scalars.ADDRESS
    _size = WORD.size

    def __init__(self, source: Any = None, /, *more: Any, allocator: object = None) -> None:
        if is_integer(source) and not more:
            self._allocate(source, allocator)
            return
        if isinstance(source, (list, tuple)) and len(more) <= 1:
            entries = [_entry(value, *more) for value in source]
        elif more or isinstance(source, (str, bytes)):
            entries = [_entry(value) for value in (source, *more)]
        elif self._point_at(source):
            return
        else:
            entries = [_entry(value) for value in as_list(source, "the argument")]
        self._allocate(len(entries), allocator)._store_all(range(len(entries)), entries)

    @classmethod
    def _c_types(cls) -> tuple[Any, Any]:
        return Pointer._c_types()  # cffi converts `void *` to any `T **`, and `void **` to none

    def _store_all(self, indices: range, entries: list[tuple[int, Link | None]]) -> Self:
        low, high = sorted((indices[0], indices[-1])) if indices else (0, -1)
        start, memory = self._shared_access(low * WORD.size, (high - low + 1) * WORD.size, True)
        for index, entry in zip(indices, entries, strict=True):
            links.store(memory, start + (index - low) * WORD.size, *entry)
        return self

    def _element(self, index: int) -> Pointer | None:
        return Pointer._load(self, index * WORD.size)

    def _set_element(self, index: int, value: object) -> None:
        self._store_all(range(index, index + 1), [_entry(value)])

    def _set_slice(self, indices: range, values: Any) -> None:
        entries = [_entry(value) for value in as_list(values, "the values")]
        if len(entries) != len(indices):
            raise ArgumentError(f"cannot assign {len(entries)} values to {len(indices)} elements")
        self._store_all(indices, entries)

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> Pointer | None: ...
    @overload
    def __getitem__(self, key: slice, /) -> Self: ...
    def __getitem__(self, key: object, /) -> Any:
        return self._get_item(key)

    def __setitem__(self, key: SupportsIndex | slice, value: object, /) -> None:
        self._set_item(key, value)

    @overload
    def get(self, index: SupportsIndex = 0, /) -> Pointer | None: ...
    @overload
    def get(self, kind: type[P], index: SupportsIndex = 0, /) -> P | None: ...
    def get(self, first: Any = 0, index: SupportsIndex = 0, /) -> Any:
        """The pointer at, or `index` past, the position, as a Pointer or a given class; None for
        null. It owns nothing, and pins what it points to."""
        kind, index = (
            (as_concrete_class(first), index) if isinstance(first, type) else (Pointer, first)
        )
        return kind._load(self, as_integer(index, "the index") * WORD.size)

    def put(self, first: Any, /, *more: Any) -> Self:
        """`put(p)` and `put(i, p)` store one pointer; `put(list)` and `put(p, q)` several, from the
        position. Texts, bytes and typed arrays are copied."""
        if is_integer(first) and len(more) == 1:
            self._set_element(as_integer(first, "the index"), more[0])
            return self
        values = first if isinstance(first, (list, tuple)) and not more else (first, *more)
        return self._store_all(range(len(values)), [_entry(value) for value in values])

    def getString(self, index: SupportsIndex = 0, charset: str = "utf-8", /) -> str | None:
        """The zero-terminated text that element `index` points to; None for null."""
        string = self.get(BytePointer, index)
        return None if string is None else string.getString(charset)

    def putString(
        self,
        texts: Iterable[str | PathLike[str] | None] | str,
        second: Any = MISSING,
        /,
        *more: str,
    ) -> Self:
        """Stores copies of texts from the position: `putString(list)`, `putString(list, charset)`
        or `putString("a", "b")`."""
        rest = () if second is MISSING else (second, *more)
        if isinstance(texts, str):
            entries = [_entry(text) for text in (texts, *rest)]
        else:
            entries = [_entry(text, *rest[:1]) for text in as_list(texts, "the texts")]
        return self._store_all(range(len(entries)), entries)
