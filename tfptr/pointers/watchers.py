"""Who wants to hear of new owning pointers: open scopes and running traces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

# The ids of whatever is listening. While it is empty, an allocation pays one test for all of this.
listening: set[int] = set()

# Called with each new owning pointer while anything is listening.
handlers: list[Callable[[Any], None]] = []

# By a pointer's key, weak references to the scopes that it is attached to.
scopes_of: dict[int, tuple[Callable[[], Any], ...]] = {}


def announce(pointer: object) -> None:
    for handler in handlers:
        handler(pointer)


def leave_scopes(key: int) -> None:
    for reference in scopes_of.pop(key, ()):
        scope = reference()
        if scope is not None:
            scope._forget(key)
