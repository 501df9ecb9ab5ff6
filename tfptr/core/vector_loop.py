"""A `for` loop over a vector."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import i64
from tfptr.core.pointer import Pointer
from tfptr.core.share import memory_in
from tfptr.core.state import null_error, share_in
from tfptr.core.vector import STALE, Storage, element_at
from tfptr.errors import NullPointerError


@cython.final
@cython.cclass
class VectorLoop:
    """Gives the elements as pointers of `cls` or, with no class, their indices, for as long as the
    vector has not moved or shrunk. It holds the pointer and not the storage, so that an unfinished
    loop keeps nothing of a closed vector."""

    vector: Pointer
    cls: Any
    generation: i64
    index: i64
    size: i64

    def __init__(self, vector: Pointer, storage: Storage, cls: Any) -> None:
        self.vector, self.cls = vector, cls
        self.generation, self.size = storage.generation, storage.size

    def __iter__(self) -> VectorLoop:
        return self

    def __next__(self) -> Any:
        index: i64 = self.index
        if index >= self.size:
            raise StopIteration
        memory = memory_in(share_in(self.vector))
        if memory is None or not self.vector._address:
            raise null_error(self.vector)
        storage: Storage = cython.cast(Storage, memory.payload)
        if type(storage) is not Storage or storage.generation != self.generation:
            raise NullPointerError(f"cannot go on iterating: {STALE}")
        self.index = index + 1
        return index if self.cls is None else element_at(storage, self.cls, index, self.generation)
