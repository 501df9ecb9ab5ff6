"""`Pair`: C++'s `std::pair`, as a Struct."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding.structs import Struct
from tfptr.core import layout_of
from tfptr.errors import ArgumentError
from tfptr.runtime import MISSING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from typing_extensions import Self


class Pair(Struct):
    """A `std::pair`: a Struct whose two fields are `first` and `second`.

    `SomePair(first, second)` makes one with both values; the other constructors are Struct's.
    """

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._ctype is not None and list(cls._accesses) != ["first", "second"]:
            raise ArgumentError(f"a Pair's fields must be first and second, not {[*cls._accesses]}")

    def __init__(
        self, first: object = MISSING, second: object = MISSING, *, allocator: object = None
    ) -> None:
        if second is MISSING:
            super().__init__(first, allocator=allocator)
        else:
            staged = staged_pairs(core.concrete_class(type(self)), [(first, second)])
            core.copy(core.allocate(self, 1, allocator), 0, staged, layout_of(self).size)

    @classmethod
    def _offset_of(cls, name: str) -> int:
        return -1  # JavaCPP records no offsets for the standard library's classes

    def put(self, first: Any, second: object = MISSING, /) -> Self:
        """`put(first, second)` sets both; `put(pair)` assigns; `put(pointer)` copies raw bytes."""
        if second is not MISSING:
            first = staged_pairs(type(self), [(first, second)])
        elif getattr(first, "_ctype", None) is not self._ctype:
            return super().put(first)
        core.copy(self, 0, first, layout_of(self).size)
        return self


def staged_pairs(cls: type[Pair], pairs: Sequence[Sequence[object]]) -> Pair:
    """The pairs in scratch memory, from where one call can then copy them all or none."""
    staged = core.scratch(cls, len(pairs))
    for index, values in enumerate(pairs):
        for (offset, how), value in zip(cls._accesses.values(), values, strict=True):
            how.write(staged.position(index), offset, value)
    return staged.position(0)
