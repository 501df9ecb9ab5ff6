"""Keeps Ctrl-C and timeouts working while TensorFlow waits or works.

Python runs signal handlers only on the main thread, and not while that thread is inside C. So a
call of the main thread's that may never return is made on a stand-in thread instead. So is any
thread's call that has a deadline, since TensorFlow finishes the ops of a run that has timed out.
Under gevent a stand-in is still a real thread, and waiting for it lets other greenlets run.
"""

from __future__ import annotations

import _thread
import sys
import threading
import time
from _queue import SimpleQueue  # gevent replaces `queue`'s with one that is not for real threads
from contextlib import suppress
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from tfptr.core import Call, Resource
from tfptr.runtime import register_at_fork
from tfptr.tf.errors import Code, status_error

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")

# A signal that the system delivers to another thread does not wake the main one.
_SIGNAL_CHECK_SECONDS = 0.1

# There, what a thread made is freed only when that thread runs or has ended, so none is kept idle.
_FREE_THREADED = "t" in getattr(sys, "abiflags", "")

_STOP = 1
_MAX_IDLE = 16

_idle: list[_StandIn] = []
register_at_fork(after_in_child=_idle.clear)


def _gevent() -> Any:
    """Its `monkey` module, if that has made threads into greenlets."""
    monkey: Any = sys.modules.get("gevent.monkey")
    return monkey if monkey and monkey.is_object_patched("_thread", "start_new_thread") else None


class Job:
    """Work for a stand-in. An interrupt can come anywhere, so waiting for it uses nothing up."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = [work]  # whoever takes it decides whether it runs
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self._stand_in: _StandIn | None = None
        self.is_done = False
        self.results: list[Any] = []  # has the result, if the work returns
        self._errors: list[BaseException] = []

    def start(self) -> None:
        self._stand_in = stand_in = _free_stand_in()
        if stand_in is None:
            self.run()
        else:
            stand_in.inbox.put(self)

    def run(self) -> None:
        """Nothing here still holds the work's arguments when the caller wakes."""
        try:
            self.results.append(self._work.pop()())
        except BaseException as error:
            self._errors.append(error.with_traceback(None))
        if len(_idle) < _MAX_IDLE and self._stand_in and not _FREE_THREADED:
            _idle.append(self._stand_in)
        self._stand_in, self.is_done = None, True
        self._running.release()

    def withdraw(self) -> None:
        """Keeps the work from being done, if it has not begun."""
        with suppress(IndexError):
            _, self.is_done = Call(self._work.pop).result, True

    def wait(self, deadline: float) -> None:
        while not self.is_done:
            if self._running.acquire(timeout=min(_SIGNAL_CHECK_SECONDS, _time_left(deadline))):
                self._running.release()

    def finish(self, deadline: float) -> Any:
        """Starts the work, and gives its result. If the wait is cut short, it goes on alone."""
        try:
            self.start()
            self.wait(deadline)
        except BaseException:
            self.withdraw()
            raise
        if self._errors:
            raise self._errors.pop()
        return self.results[0]


class _StandIn(Resource):
    """A daemon thread. It ends once this object has gone and its work is done."""

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        super().__init__(self.inbox.put)
        self.address = _STOP  # so going puts this in the inbox
        start = _thread.start_new_thread
        if monkey := _gevent():
            start = monkey.get_original("_thread", "start_new_thread")
        start(_serve, (self.inbox,))  # an interrupt can break Thread.start


def _free_stand_in() -> _StandIn | None:
    """None as Python exits: it then stops other threads, and from 3.12 on refuses new ones."""
    if sys.is_finalizing():
        return None
    with suppress(IndexError):
        return _idle.pop()
    with suppress(RuntimeError):
        return _StandIn()
    return None


def _serve(inbox: SimpleQueue[Any]) -> None:
    while (job := inbox.get()) != _STOP:
        job.run()
        del job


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


def deadline_after(seconds: float | None) -> float:
    return inf if seconds is None else monotonic() + seconds


def _time_left(deadline: float) -> float:
    if (left := deadline - monotonic()) <= 0:
        raise status_error(Code.DEADLINE_EXCEEDED, "no answer came in time")
    return left


def poll(condition: Callable[[], bool], deadline: float) -> None:
    """Waits for a condition that nothing announces."""
    pause = 1e-4
    while not condition():
        time.sleep(min(pause, _time_left(deadline)))
        pause = min(2 * pause, 0.005)


def needs_stand_in(deadline: float) -> bool:
    is_main = threading.get_ident() == threading.main_thread().ident
    return deadline < inf or is_main or _gevent() is not None


def interruptibly(work: Callable[[], T], deadline: float = inf) -> T:
    """`work()`, unless a signal handler raises or the deadline passes."""
    return Job(work).finish(deadline) if needs_stand_in(deadline) else work()
