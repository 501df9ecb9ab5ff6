"""Memory that a struct points to and owns, such as the text of a name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfptr.pointers import links
from tfptr.pointers.memory import Part
from tfptr.pointers.runtime import WORD

if TYPE_CHECKING:
    from tfptr.pointers.lease import Link
    from tfptr.pointers.pointer import Pointer


def stored_part(part: Pointer) -> tuple[int, Link]:
    """The address and the link that a field gets for `part`."""
    lease, memory = part._held()
    return lease.start, (Part(memory, part), lease.link(memory)[1])


def store_part(holder: Pointer, offset: int, part: Pointer) -> None:
    field, memory = holder._shared_access(offset, WORD.size, True)
    links.store(memory, field, *stored_part(part))
