"""The elements of a `PointerPointer`, one at a time."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import load, store
from tfptr.core.c_api import i64, is_index, times
from tfptr.core.layout import as_i64
from tfptr.core.pointer import Pointer
from tfptr.core.sequence import Array, length_of
from tfptr.core.state import concrete_class
from tfptr.runtime import MISSING


@cython.no_gc_clear
@cython.cclass
class Pointers(Array):
    """The compiled part of `tfptr.PointerPointer`."""

    def get(self, first: Any = 0, index: Any = 0, /) -> Any:
        """The pointer at, or `index` past, the position, as a Pointer or a given class; None for
        null. It owns nothing, and pins what it points to."""
        if isinstance(first, type):
            return load(concrete_class(first), self, times(as_i64(index, "the index"), 8))
        return load(self._layout.classes[0], self, times(as_i64(first, "the index"), 8))

    def put(self, first: Any, value: Any = MISSING, /, *more: Any) -> Any:
        """`put(p)` and `put(i, p)` store one pointer; `put(list)` and `put(p, q)` several, from the
        position. Texts, bytes and typed arrays are copied."""
        if value is MISSING and isinstance(first, Pointer):
            store(self, 0, first, Pointer)
        elif value is not MISSING and not more and is_index(first):
            self._put_at(times(as_i64(first, "the index"), 8), value)
        else:
            self._put(first, () if value is MISSING else (value, *more))
        return self

    def _get_at(self, offset: Any) -> Any:
        return load(self._layout.classes[0], self, offset)

    def _put_at(self, offset: Any, value: Any) -> None:
        is_pointer: cython.bint = value is None or isinstance(value, Pointer)
        store(self, offset, value if is_pointer else self._entry(value), Pointer)

    def _entry(self, value: Any) -> Any:
        raise NotImplementedError

    def _put(self, first: Any, more: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def __iter__(self) -> Any:
        elements: Elements = Elements.__new__(Elements)
        elements.pointer, elements.end = self, times(length_of(self), 8)
        return elements


@cython.final
@cython.freelist(4)
@cython.cclass
class Elements:
    pointer: Pointer
    offset: i64
    end: i64

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if self.offset >= self.end:
            raise StopIteration
        self.offset += 8
        return load(self.pointer._layout.classes[0], self.pointer, self.offset - 8)
