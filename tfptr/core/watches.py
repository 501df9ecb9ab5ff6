"""Who waits for a callback's exception when C is not serving a `Function` on the same thread.

A watch is a `with callback:` block, or a call that was given the callback. The innermost on the
failing thread gets the exception. If there is none, each other thread's innermost does.
"""

from __future__ import annotations

from _thread import get_ident
from typing import Any

import cython

from tfptr.core.c_api import Dynamic, i64
from tfptr.core.interrupts import is_interrupt, raise_again, report_unraisable
from tfptr.core.scope_blocks import calling_frame
from tfptr.runtime import register_at_fork

# In the child of a fork, only the forking thread's older watches have anyone to end them.
forks = cython.declare(i64, 0)
forking_thread = cython.declare(Dynamic, None)


@cython.final
@cython.cclass
class Watcher:
    thread: Any
    forks: i64
    is_call: cython.bint
    failure: Any


@cython.final
@cython.cclass
class Watchers:
    """Those of one callback, oldest first."""

    members: list[Any]
    failures: i64  # how many of them have one

    def __cinit__(self) -> None:
        self.members = []


@cython.final
@cython.no_gc_clear
@cython.cclass
class Watch:
    """Ends when it goes, if nothing ended it before."""

    watchers: Watchers | None
    watcher: Watcher

    def __dealloc__(self) -> None:
        failure = end_watch(self)
        if failure is not None and is_interrupt(failure):
            raise_again(failure)
        elif failure is not None:
            report_unraisable(failure)


@cython.cfunc
def begin_watch(watchers: Watchers | None, is_call: cython.bint) -> Watch:
    watch: Watch = Watch.__new__(Watch)
    if watchers is not None:
        watcher: Watcher = Watcher.__new__(Watcher)
        watcher.thread, watcher.forks, watcher.is_call = get_ident(), forks, is_call
        watch.watchers, watch.watcher = watchers, watcher
        with cython.critical_section(watchers):
            watchers.members.append(watcher)
    return watch


@cython.cfunc
def end_watch(watch: Watch) -> Any:
    """The exception that the watcher must raise, or None."""
    watchers: Watchers | None = watch.watchers
    watch.watchers = None
    if watchers is None:
        return None
    with cython.critical_section(watchers):
        watchers.members.remove(watch.watcher)
        failure, watch.watcher.failure = watch.watcher.failure, None
        watchers.failures -= failure is not None
    return failure


@cython.cfunc
def watchers_for(watchers: Watchers, takes_others: cython.bint) -> list[Any]:
    """Those that a failure on this thread concerns. Another thread's call has to do only with C's
    own threads, which have no Python frames."""
    watcher: Watcher
    innermost: dict[Any, Any] = {}
    thread, is_from_c = get_ident(), calling_frame() is None
    with cython.critical_section(watchers):
        members = list(watchers.members)
    for watcher in members:
        is_alive = watcher.forks == forks or watcher.thread == forking_thread
        if is_alive and (watcher.thread == thread or is_from_c or not watcher.is_call):
            innermost[watcher.thread] = watcher
    if thread in innermost:
        return [innermost[thread]]
    return list(innermost.values()) if takes_others or is_from_c else []


@cython.cfunc
def give_to_watchers(watchers: Watchers, error: Any) -> cython.bint:
    """False if no one has taken it."""
    watcher: Watcher
    is_taken: cython.bint = False
    for watcher in watchers_for(watchers, not is_interrupt(error)):
        with cython.critical_section(watchers):
            if watcher.failure is None and watcher in watchers.members:
                watcher.failure, is_taken = error, True
                watchers.failures += 1
    return is_taken


@cython.cfunc
def pending_failure(watchers: Watchers, takes: cython.bint) -> Any:
    """One that stops the callback on this thread, or None. With `takes`, it is only one of this
    thread's own, which is then the caller's to raise."""
    watcher: Watcher
    thread = get_ident()
    for watcher in watchers_for(watchers, True):
        is_own: cython.bint = watcher.thread == thread
        with cython.critical_section(watchers):
            failure = watcher.failure
            if failure is not None and takes and is_own:
                watcher.failure = None
                watchers.failures -= 1
        if failure is not None and (is_own or not takes):
            return failure
    return None


def note_fork() -> None:
    global forks, forking_thread
    forks, forking_thread = forks + 1, get_ident()


register_at_fork(after_in_child=note_fork)
