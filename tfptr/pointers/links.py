"""Pointers stored in native memory: each pins its target, and remembers its extent, while there."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfptr.pointers.lease import FOREIGN, Lease, Link
from tfptr.pointers.runtime import ADDRESS_SPACE, LOCK, WORD, move_bytes

if TYPE_CHECKING:
    from tfptr.pointers.memory import Memory


def read_word(field: int) -> int:
    word: int = WORD.unpack_from(ADDRESS_SPACE, field)[0]
    return word


def rehomed(link: Link, source: Memory | None, target: Memory) -> Link:
    """`link`, taken from `source`, as `target` must keep it."""
    hold, lease = link
    if hold is None:
        hold, lease = source, lease.borrow(source)
    pointee = lease.memory
    if pointee is target or (
        pointee
        and pointee.links is target.links
        and (pointee.is_neighbour() or target.parent is pointee)
    ):
        return None, lease.borrow(None)
    return hold, lease


def store(memory: Memory, field: int, address: int, link: Link | None) -> None:
    links = memory.links
    link = link and rehomed(link, None, memory)
    word = WORD.pack(address)
    with LOCK:
        replaced = links.pop(field, None)
        if link:
            links[field] = link
        ADDRESS_SPACE[field : field + WORD.size] = word
    del replaced  # outside the lock, since it may run a deallocator


def known_lease(link: Link | None, memory: Memory, address: int) -> Lease | None:
    """The lease for an address read from a field, unless C code has since changed the field."""
    if link is None or not link[1].start <= address <= link[1].end:
        return None
    return link[1] if link[0] is not None else link[1].borrow(memory)


def load(memory: Memory, field: int) -> tuple[int, Lease | None]:
    """The address in a field and a lease on it; no lease if it is null."""
    with LOCK:
        address, link = read_word(field), memory.links.get(field)
    if not address:
        return 0, None
    return address, known_lease(link, memory, address) or foreign_lease(memory.neighbour(), address)


def foreign_lease(memory: Memory, address: int) -> Lease:
    return Lease(FOREIGN, memory, address, address, False, False)


def unlink(memory: Memory, address: int, size: int) -> list[Link | None]:
    """Forgets the pointers in bytes about to be overwritten. Hold the result until they are."""
    return [memory.links.pop(field, None) for field in memory.linked_fields(address, size)]


def copy(target: Memory, to: int, source: Memory, origin: int, size: int) -> None:
    """memmove, taking the stored pointers along."""
    carried = {
        field - origin + to: rehomed(link, source, target)
        for field in source.linked_fields(origin, size)
        if field + WORD.size <= origin + size and (link := source.links.get(field))
    }
    replaced = unlink(target, to, size)
    for field, link in carried.items():
        target.links[field] = link
    move_bytes(to, origin, size)
    del replaced
