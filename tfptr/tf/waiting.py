"""Keeps Ctrl-C working while TensorFlow waits.

Python runs signal handlers only on the main thread, and not while that thread is inside C. So a
call of the main thread's that may never return is made on a stand-in thread instead.
"""

from __future__ import annotations

import os
import sys
import threading
from _thread import start_new_thread
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from tfptr.core import Resource
from tfptr.tf.errors import Code, status_error

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")
Outbox = SimpleQueue[list[Any]]

# A signal that the system delivers to another thread does not wake the main one.
_SIGNAL_CHECK_SECONDS = 0.1

# There, what a thread made is freed only when that thread runs or has ended, so none is kept idle.
_FREE_THREADED = "t" in sys.abiflags

_STOP = 1

_idle: list[_StandIn] = []
os.register_at_fork(after_in_child=_idle.clear)


class _StandIn(Resource):
    """A daemon thread. It ends once this object has gone and its work is done."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        super().__init__(self._inbox.put)
        self.address = _STOP  # so going puts this in the inbox
        start_new_thread(_serve, (self._inbox,))  # an interrupt can break Thread.start

    def submit(self, work: Callable[[], object]) -> Outbox:
        outbox: Outbox = SimpleQueue()
        self._inbox.put([work, outbox])
        return outbox


def _serve(inbox: SimpleQueue[Any]) -> None:
    while (job := inbox.get()) != _STOP:
        outbox = job.pop()
        outbox.put(_attempt(job))
        del outbox


def _attempt(job: list[Callable[[], object]]) -> list[Any]:
    """[result, error]. Nothing here still holds the work's arguments when the caller wakes."""
    try:
        return [job.pop()(), None]
    except BaseException as error:
        return [None, error.with_traceback(None)]


def _receive(outbox: Outbox, limit: float | None) -> list[Any]:
    deadline = inf if limit is None else monotonic() + limit
    while True:
        try:
            return outbox.get(timeout=max(0, min(_SIGNAL_CHECK_SECONDS, deadline - monotonic())))
        except Empty:
            if monotonic() >= deadline:
                raise status_error(Code.DEADLINE_EXCEEDED, "no answer came in time") from None


def holding(lock: threading.RLock, work: Callable[[], T]) -> T:
    """`work()` under a lock. From Python 3.14 on, an interrupt can make `with` keep one."""
    try:
        lock.acquire()
        return work()
    finally:
        try:
            lock.release()
        except RuntimeError:  # the wait for it was interrupted
            pass


def interruptibly(
    work: Callable[[], T], limit: float | None = None, abandoned: list[Outbox] | None = None
) -> T:
    """`work()`, unless a signal handler raises or `limit` seconds pass. The work then goes on
    alone, and where its reply will arrive is added to `abandoned`."""
    if limit is None and threading.get_ident() != threading.main_thread().ident:
        return work()
    try:
        stand_in = _idle.pop()
    except IndexError:
        stand_in = _StandIn()
    outbox = stand_in.submit(work)
    try:
        reply = _receive(outbox, limit)
    except BaseException:
        if abandoned is not None:
            abandoned.append(outbox)
        raise
    if not (_idle or _FREE_THREADED):
        _idle.append(stand_in)
    if reply[1] is not None:
        raise reply.pop()
    result: T = reply[0]
    return result


def resume(abandoned: list[Outbox], limit: float | None) -> Any:
    """The result of the oldest abandoned work that does not fail; None if there is none."""
    while True:
        try:
            outbox = abandoned.pop(0)
        except IndexError:
            return None
        try:
            result, error = _receive(outbox, limit)
        except BaseException:
            abandoned.insert(0, outbox)
            raise
        if error is None:
            return result
