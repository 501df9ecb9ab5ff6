"""Who hears of new owning pointers: the open scopes of the thread or task, and running traces."""

from __future__ import annotations

import sys
from _thread import _local
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary, ref

from tfptr.pointers.runtime import LOCK

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.pointers.arena import Arena
    from tfptr.pointers.scope import PointerScope

# The ids of running traces, and of scopes that are open or hold pointers. While it is empty,
# allocating and closing pay one test for all of this.
listening: set[int] = set()

# One for each running trace, called with each new owner.
tracers: list[Callable[[Any], None]] = []

# By id. An arena's short path tells no tracer, so a trace that starts must close it.
arenas: WeakValueDictionary[int, Arena] = WeakValueDictionary()

# Innermost first. A task or thread that inherits the context also inherits scopes not its own.
scope_stack: ContextVar[tuple[PointerScope, ...]] = ContextVar("tfptr_scopes", default=())

# By a pointer's key, weak references to the scopes that it is attached to.
scopes_of: dict[int, tuple[ref[PointerScope], ...]] = {}

# Scopes with new pointers that are neither in `scopes_of` nor retained yet. Releasing one closes it
# either way, and most see nothing else, so that work waits until something asks.
unindexed: dict[Callable[[], PointerScope | None], None] = {}

# Is in `unindexed` while a scope is being indexed, under the lock. It reads as a dead reference.
INDEXING: Callable[[], None] = type(None)

_modules = sys.modules


class _ThreadIdentity(_local):
    """A thread's id is reused after it ends; this token is not."""

    def __init__(self) -> None:
        self.token = object()


_thread = _ThreadIdentity()


def _running_loop() -> Any:
    """Gives way to asyncio's own function, once asyncio has been imported far enough to have it."""
    global _running_loop
    function = getattr(_modules.get("asyncio"), "_get_running_loop", None)
    if function is None:
        return None
    _running_loop = function
    return function()


def current_runner() -> object:
    """Stands for the running asyncio task, or else for the thread."""
    loop = _running_loop()
    task = None if loop is None else _modules["asyncio"].current_task(loop)
    return _thread.token if task is None else ref(task)  # all callers get the same reference


def tell_tracers(pointer: Any) -> None:
    for tracer in tuple(tracers):
        tracer(pointer)


def announce(pointer: Any) -> None:
    """Tells the traces of a new owner, and attaches it to the innermost scope that takes it."""
    if tracers:
        tell_tracers(pointer)
    in_loop = "asyncio" in _modules and _running_loop() is not None
    runner = current_runner() if in_loop else _thread.token
    for scope in scope_stack.get():
        if scope._runner is runner and (not scope._classes or isinstance(pointer, scope._classes)):
            scope._recent.append(pointer)
            unindexed[scope._reference] = None
            return


def index_scopes() -> None:
    """Brings `scopes_of`, every scope's members and their counts up to date."""
    if not unindexed:
        return
    with LOCK:
        scopes = [reference() for reference in list(unindexed)]
        for scope in filter(None, scopes):
            scope._index()
    del scopes  # outside the lock, since a scope's last reference may free its pointers


def leave_scopes(key: int) -> None:
    if unindexed:
        stack = scope_stack.get()
        if stack and stack[0]._drop_newest(key) is not None:
            return
        index_scopes()
    for reference in scopes_of.pop(key, ()):
        scope = reference()
        if scope is not None:
            scope._forget(key)
