"""`Vector`: what vectors of pointers and of pairs share."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from tfptr import core
from tfptr.core import BASE_LAYOUT, Storage, payload_of
from tfptr.errors import ArgumentTypeError
from tfptr.pointers import Pointer, byte_layout
from tfptr.runtime import WORD_SIZE, as_count, ffi, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

HEADER_LAYOUT = byte_layout(ffi.sizeof("tfp_vector"))


class Vector(Pointer, layout=BASE_LAYOUT):
    """What both kinds of vector share."""

    __slots__ = ()

    _element: ClassVar[Any] = None
    _element_size: ClassVar[int] = WORD_SIZE

    def _create(self, fill: Callable[[Storage], object]) -> None:
        core.own_sealed(self, partial(Storage, self._element_size))
        try:
            storage = self._storage()
            core.notes_of(core.share_of(self)).on_close.append(storage.invalidate)
            fill(storage)
        except BaseException:
            self.deallocate()
            raise

    def _storage(self) -> Storage:
        storage = payload_of(self, Storage)
        if storage.element_size != self._element_size:
            raise ArgumentTypeError(
                f"this {type(self).__name__} is a cast of another kind of vector"
            )
        return storage

    def _assign(self, other: Vector) -> Self:
        if other._element is not self._element:
            raise wrong_type("the source", f"a {type(self).__name__}", other)
        copy = other._storage().snapshot(Pointer)
        self._storage().put_elements(0, None, copy, copy.capacity() // self._element_size)
        return self

    def size(self) -> int:
        """The number of elements."""
        return self._storage().size

    def __len__(self) -> int:
        return self.size()

    def __bool__(self) -> bool:
        return not self.isNull() and self.size() > 0

    def empty(self) -> bool:
        """Whether there are no elements."""
        return not self.size()

    def resize(self, size: SupportsIndex, /) -> None:
        """Drops the elements past `size`, or appends zeroed ones."""
        self._storage().resize(as_count(size, "the size"))

    def clear(self) -> None:
        """Drops every element."""
        self.resize(0)
