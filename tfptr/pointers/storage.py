"""A vector's elements: the C vector, the pointers stored in it, and who may still refer to them."""

from __future__ import annotations

from struct import Struct
from typing import TYPE_CHECKING, Any

from tfptr.pointers.allocation import obtain
from tfptr.pointers.lease import BORROWED, Lease, Link
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import ADDRESS_SPACE, LOCK, WORD, ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

STALE = "its vector has moved, shrunk or been closed"

_HEADER = Struct("PPP")
_push = lib.tfp_py_vector_push


class _WordLinks:
    """A vector's list of links, as the mapping by address that a Memory has."""

    def __init__(self, links: list[Link | None], begin: int) -> None:
        self._links, self._begin = links, begin

    def _index(self, field: int) -> int:
        index, misalignment = divmod(field - self._begin, WORD.size)
        return -1 if misalignment else index

    def get(self, field: int) -> Link | None:
        index = self._index(field)
        found = self._links[index : index + 1] if index >= 0 else None
        return found[0] if found else None

    def pop(self, field: int, default: None) -> Link | None:
        with LOCK:
            link = self.get(field)
            if link is not None:
                self._links[self._index(field)] = None
        return link

    def __setitem__(self, field: int, link: Link) -> None:
        index = self._index(field)
        if index >= 0:
            with LOCK:
                self._links.extend([None] * (index + 1 - len(self._links)))
                self._links[index] = link

    def values(self) -> list[Link]:
        return [link for link in list(self._links) if link]

    def __contains__(self, field: int) -> bool:
        return self.get(field) is not None

    def __len__(self) -> int:
        return len(self._links)

    def __iter__(self) -> Iterator[int]:
        return (self._begin + WORD.size * i for i, link in enumerate(list(self._links)) if link)


class Storage:
    """The payload of a vector's Memory. Use it only while holding that Memory.

    Read `size`, `begin` and `links` together under LOCK.
    """

    __slots__ = ("_header", "_lease", "begin", "element_size", "generation", "links", "size")

    def __init__(self, address: int, element_size: int) -> None:
        self._header = address
        self._lease: Lease | None = None
        self.element_size = element_size
        self.begin = self.size = 0
        self.generation = 0  # changes when references to elements go stale
        self.links: list[Link | None] = []  # one for each word; missing ones at the end are None

    def own_bytes(self) -> int:
        """The size of the storage, used or not."""
        begin, _, storage_end = _HEADER.unpack_from(ADDRESS_SPACE, self._header)
        return int(storage_end - begin)

    def invalidate(self) -> object:
        """Ends every reference to an element. Drop the result outside the lock."""
        lease, self._lease = self._lease, None
        self.generation += 1
        memory = lease and lease.memory
        if lease is not None:
            lease.close(STALE)
        return memory

    def elements(self) -> Lease:
        """The lease that references to elements share. Needs the lock, and an element."""
        if self._lease is None:
            memory = Memory(lib.tfp_py_pin_owner(self.begin))
            memory.links = _WordLinks(self.links, self.begin)  # type: ignore[assignment]
            self._lease = Lease(BORROWED, memory, self.begin, self.begin)
        if self._lease.end != self.begin + self.size * self.element_size:
            self._lease.end, self._lease._buffer = self.begin + self.size * self.element_size, None
        return self._lease

    def splice(
        self,
        plan: Callable[[int], tuple[int, int, int]],
        data: bytes | None = None,
        links: list[Link | None] | None = None,
    ) -> None:
        """Replaces some elements with `data`, or with zeros. `plan` runs under the lock; given the
        size, it raises or returns the index, and how many elements to remove and to add."""
        dropped: list[object] = []
        wanted = 0

        def attempt() -> int:
            nonlocal wanted
            with LOCK:
                index, removed, added = plan(self.size)
                wanted = (self.size - removed + added) * self.element_size
                if wanted >> 62:
                    return -int(lib.TFP_NO_MEMORY)
                try:
                    begin: int = lib.tfp_py_vector_splice(
                        self._header, self.element_size, index, removed, data or ffi.NULL, added
                    )
                    if begin >= 0:
                        dropped.extend(self._record(begin, index, removed, added, links or []))
                except BaseException:
                    dropped.append(self._reread())
                    raise
                return begin

        if attempt() < 0:
            obtain(wanted, attempt)

    def push(self, word: int, link: Link | None) -> None:
        """Appends to a vector of pointers."""
        with LOCK:
            if self._lease is None and len(self.links) == self.size:
                try:
                    begin = _push(self._header, word)
                    if begin > 0:
                        if begin != self.begin:
                            self.begin, self.generation = begin, self.generation + 1
                        self.size += 1
                        self.links.append(link)
                        return
                except BaseException:
                    self._reread()
                    raise
        self.splice(lambda size: (size, 0, 1), WORD.pack(word), [link])

    def _reread(self) -> object:
        """Ctrl-C can land between C's change and our record of it, when `begin` has been freed."""
        self.begin, end, _ = _HEADER.unpack_from(ADDRESS_SPACE, self._header)
        self.size = (end - self.begin) // self.element_size
        return self.invalidate()

    def _record(
        self, begin: int, index: int, removed: int, added: int, links: list[Any]
    ) -> list[object]:
        words = self.element_size // WORD.size
        shifted = added != removed and index + removed < self.size
        stale = None
        if begin != self.begin or shifted or added < removed:
            if self._lease is not None and begin != self.begin:
                self.links = list(self.links)  # views of the old storage keep the old targets
            stale = self.invalidate()
        self.begin, self.size = begin, self.size - removed + added
        first, last = index * words, (index + removed) * words
        if last < len(self.links):
            links = links + [None] * (added * words - len(links))
        elif links:
            self.links.extend([None] * (first - len(self.links)))
        replaced, self.links[first:last] = self.links[first:last], links
        return [stale, replaced]
