"""`PointerPointer`: an array of pointers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, overload

from tfptr import core
from tfptr.core import layout_of
from tfptr.pointers import ctypes_types, typed
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.foreign import buffer_of
from tfptr.pointers.numbers import number_layout
from tfptr.pointers.pointer import Pointer, point_at
from tfptr.runtime import MISSING, WORD_SIZE, as_integer, as_list, is_integer, wrong_type

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from os import PathLike
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.pointers.numbers import NumberPointer

P = TypeVar("P", bound=Pointer)

_ROW_CLASSES: tuple[type[NumberPointer[Any, Any]], ...] = (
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
        if view is not None and view.ndim and layout_of(kind).matches(view.format, view.itemsize):
            return core.allocate_copy(kind(), view if view.c_contiguous else view.tobytes())
    raise wrong_type("each element", "a Pointer, a text, bytes, a typed array or None", value)


def pointers_layout(classes: list[type[Pointer]]) -> core.Layout:
    """The elements are read as the first of `classes`."""
    layout = number_layout("Q", "void *")
    layout.array_type = None  # cffi converts `void *` to any `T **`, and `void **` to none
    layout.classes = classes
    return layout


class PointerPointer(core.Pointers, ArrayPointer, layout=pointers_layout([Pointer])):
    """A pointer to pointers. Each one stored here pins its target until it is replaced.

    PointerPointer(n)                   n null pointers
    PointerPointer([p, None, q])        those pointers; so is PointerPointer(p, q)
    PointerPointer(["a", "b"])          copies of texts, as for argv; a charset may follow the list
    PointerPointer([b"ab", array])      copies of bytes or of typed arrays
    PointerPointer(p)                   a cast
    """

    __slots__ = ()

    def _construct(self, source: Any, more: tuple[Any, ...], allocator: Any) -> None:
        if is_integer(source) and not more:
            core.allocate(self, source, allocator)
            return
        if isinstance(source, (list, tuple)) and len(more) <= 1:
            entries = [self._entry(value, *more) for value in source] if more else list(source)
        elif more or isinstance(source, (str, bytes)):
            entries = [source, *more]
        elif point_at(self, source):
            return
        else:
            entries = as_list(source, "the argument")
        scratch = core.staged(PointerPointer, entries)
        core.copy(
            core.allocate(self, len(entries), allocator), 0, scratch, len(entries) * WORD_SIZE
        )

    def _ctypes_type(self) -> Any:
        return ctypes_types.for_pointers()

    def _entry(self, value: object, charset: str = "utf-8") -> Pointer | None:
        if value is None or isinstance(value, Pointer):
            return value
        return core.pinning_pointer(Pointer, _copy_of(value, charset), 0, True)

    def _put_all(self, values: list[Any]) -> Self:
        core.copy(self, 0, core.staged(PointerPointer, values), len(values) * WORD_SIZE)
        return self

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __getitem__(self, key: SupportsIndex, /) -> Pointer | None: ...
        @overload
        def __getitem__(self, key: slice, /) -> Self: ...

        @overload  # type: ignore[no-overload-impl, override]
        def get(self, index: SupportsIndex = 0, /) -> Pointer | None: ...
        @overload
        def get(self, kind: type[P], index: SupportsIndex = 0, /) -> P | None: ...

        def put(self, first: Any, /, *more: Any) -> Self: ...

        def __iter__(self) -> Iterator[Pointer | None]: ...

    def _put(self, first: Any, more: tuple[Any, ...]) -> None:
        if is_integer(first) and len(more) == 1:
            self._put_at(as_integer(first, "the index") * WORD_SIZE, more[0])
        else:
            is_list = isinstance(first, (list, tuple)) and not more
            self._put_all(list(first if is_list else (first, *more)))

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
            entries = [self._entry(text) for text in (texts, *rest)]
        else:
            entries = [self._entry(text, *rest[:1]) for text in as_list(texts, "the texts")]
        return self._put_all(entries)
