"""A `for` loop over a vector."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import open_memory
from tfptr.core.c_api import i64
from tfptr.core.pointer import Pointer
from tfptr.core.state import share_in
from tfptr.core.vector import STALE, Storage
from tfptr.errors import NullPointerError


@cython.final
@cython.cclass
class VectorLoop:
    """Gives `items` for as long as the vector has not moved or shrunk. It holds the pointer and not
    the storage, so that an unfinished loop keeps nothing of a closed vector."""

    vector: Pointer
    items: Any
    generation: i64

    def __init__(self, vector: Pointer, items: Any, generation: i64) -> None:
        self.vector, self.items, self.generation = vector, iter(items), generation

    def __iter__(self) -> VectorLoop:
        return self

    def __next__(self) -> Any:
        item = next(self.items)
        storage = open_memory(self.vector, share_in(self.vector)).payload
        if (
            type(storage) is not Storage
            or cython.cast(Storage, storage).generation != self.generation
        ):
            raise NullPointerError(f"cannot go on iterating: {STALE}")
        return item
