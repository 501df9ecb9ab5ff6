"""What a thread waits on for a `Batcher`'s answer.

The standard library takes its locks in Python code, where an interrupt can leave one held. The
serving thread would then wait for it for ever, so these classes use none of those.
"""

from __future__ import annotations

import _thread
import sys
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

_LOCK_PATIENCE = 0.25  # seconds


class Reply:
    """As much of a future as one waiting thread needs."""

    __slots__ = ("answers", "failed", "pending")

    def __init__(self) -> None:
        self.pending = threading.Lock()
        self.pending.acquire()

    def claim(self) -> bool:
        return True

    def settle(self, answer: Any, failed: bool) -> None:
        self.answers, self.failed = [answer], failed
        self.pending.release()

    def wait(self) -> Any:
        self.pending.acquire()
        if self.failed:
            raise self.answers.pop()  # if this kept it, its traceback would make a cycle
        return self.answers.pop()


class _Event:
    """As `threading.Event`, with a lock for each waiter and none in common."""

    __slots__ = ("is_raised", "sleepers")

    def __init__(self) -> None:
        self.is_raised = False
        self.sleepers: list[Any] = []

    def set(self) -> None:
        self.is_raised = True
        with suppress(IndexError):  # another thread took the last
            while self.sleepers:
                self.sleepers.pop().release()

    def clear(self) -> None:
        self.is_raised = False

    def wait(self, timeout: float | None = None) -> bool:
        if not self.is_raised and (timeout is None or timeout > 0):
            sleeper = threading.Lock()
            sleeper.acquire()
            self.sleepers.append(sleeper)
            if not self.is_raised:
                sleeper.acquire(True, -1 if timeout is None else timeout)
            with suppress(ValueError):
                self.sleepers.remove(sleeper)
        return self.is_raised


class _Condition(_thread.RLock):  # type: ignore[misc]
    """`with` enters and leaves it in C. `Answer` waits for `done` before it takes this."""

    __slots__ = ("done",)

    done: _Event

    def notify_all(self) -> None:
        self.done.set()

    def wait(self, timeout: float | None) -> None:
        pass


class _Waiters(list[Any]):
    """Those of `concurrent.futures.wait` and `as_completed`, whose events nobody has used yet."""

    def append(self, waiter: Any) -> None:
        if type(waiter.event) is not _Event:
            waiter.event = _Event()
        super().append(waiter)


class Answer(Future[Any]):
    """What `submit` returns."""

    def __init__(self, withdraw: Callable[[], None]) -> None:
        super().__init__()
        self._guard = guard = _Condition()
        guard.done = _Event()
        vars(self).update(_condition=guard, _waiters=_Waiters())
        self._withdraw, self._is_claimed, self._is_stuck = withdraw, False, False

    def result(self, timeout: float | None = None) -> Any:
        try:
            self._guard.done.wait(timeout)
            return super().result(0)
        finally:
            del self  # it holds the exception, whose traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._guard.done.wait(timeout)
        return super().exception(0)

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._guard:
            self._claim()  # which tells `concurrent.futures.wait`
        self._withdraw()
        return True

    def _claim(self) -> bool:
        if self._is_claimed or (self.done() and not self.cancelled()):
            return False
        self._is_claimed = True
        return self.set_running_or_notify_cancel()

    def _lock(self) -> bool:
        """False if an interrupt in `concurrent.futures.wait` seems to have left it held."""
        self._is_stuck = not self._guard.acquire(True, 0 if self._is_stuck else _LOCK_PATIENCE)
        return not self._is_stuck

    def claim(self) -> bool:
        """Whether its caller still wants it. After this, it cannot be cancelled."""
        if not self._lock():
            return True
        try:
            return self._claim()
        finally:
            self._guard.release()

    def settle(self, answer: Any, failed: bool) -> None:
        if self._lock():
            self._guard.release()
            self._set(answer, failed)
        else:
            _thread.start_new_thread(self._set, (answer, failed))

    def _set(self, answer: Any, failed: bool) -> None:
        try:
            (self.set_exception if failed else self.set_result)(answer)
        except InvalidStateError:  # the caller has cancelled it, or given it a result
            pass
        except BaseException as error:  # from a callback, which must not end the thread
            sys.excepthook(type(error), error, error.__traceback__)
