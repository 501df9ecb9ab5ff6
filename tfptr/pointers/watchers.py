"""Who hears of new owning pointers: the open scopes of the thread or task, and running traces."""

from __future__ import annotations

import sys
from _thread import _local
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr.pointers.runtime import lib

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.pointers.scope import PointerScope

# The ids of running traces, and of scopes that are open or hold pointers. While it is empty,
# allocating and closing pay one test for all of this.
listening: set[int] = set()

# One for each running trace, called with each new owner.
tracers: list[Callable[[Any], None]] = []

# Innermost first. A task or thread that inherits the context also inherits scopes not its own.
scope_stack: ContextVar[tuple[PointerScope, ...]] = ContextVar("tfptr_scopes", default=())

# By a pointer's key, weak references to the scopes that it is attached to.
scopes_of: dict[int, tuple[ref[PointerScope], ...]] = {}

# Scopes with new pointers that `scopes_of` does not list yet. Most are never looked up before their
# scope closes, so they are indexed only when something asks.
unindexed: dict[int, ref[PointerScope]] = {}

_retain = lib.tfp_py_retain
_modules = sys.modules


class _ThreadIdentity(_local):
    """A thread's id is reused after it ends; this token is not."""

    def __init__(self) -> None:
        self.token = object()


_thread = _ThreadIdentity()


def current_runner() -> object:
    """Stands for the running asyncio task, or else for the thread."""
    if "asyncio" in _modules:
        try:
            if loop := _modules["asyncio"]._get_running_loop():
                task = _modules["asyncio"].current_task(loop)
                return ref(task) if task else _thread.token  # all callers get the same reference
        except AttributeError:  # asyncio is still being imported
            pass
    return _thread.token


def tell_tracers(pointer: Any) -> None:
    for tracer in tuple(tracers):
        tracer(pointer)


def announce(pointer: Any) -> None:
    """Tells the traces of a new owner, and attaches it to the innermost scope that takes it."""
    if tracers:
        tell_tracers(pointer)
    for scope in scope_stack.get():
        if scope._runner is current_runner() and (
            not scope._classes or isinstance(pointer, scope._classes)
        ):
            _retain(pointer._handle)
            scope._recent.append(pointer)
            if scope._is_indexed:
                scope._is_indexed = False
                unindexed[id(scope)] = scope._only_here[0]
            return


def index_scopes() -> None:
    """Brings `scopes_of`, and every scope's members, up to date."""
    while unindexed:
        try:
            scope = unindexed.popitem()[1]()
        except KeyError:  # another thread took the last one
            break
        if scope is not None:
            scope._index()


def leave_scopes(key: int) -> None:
    if unindexed:
        index_scopes()
    for reference in scopes_of.pop(key, ()):
        scope = reference()
        if scope is not None:
            scope._forget(key)
