"""A `Batcher`'s requests, and how their answers reach threads and event loops."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from contextlib import suppress
from math import inf
from threading import Lock
from time import monotonic
from typing import Any

from tfptr.batching.errors import DeadlineExceededError


class Request:
    """`future` is asyncio's if there is an `outbox`, and else a thread's, or a `Reply`."""

    __slots__ = ("arrival", "deadline", "future", "inputs", "key", "outbox")

    inputs: dict[str, Any]
    key: object  # the same for those that may share a batch
    arrival: float
    deadline: float
    future: Any
    outbox: Outbox | None

    def claim(self) -> bool:
        """Whether its caller still wants it. After this, a thread can no longer cancel it."""
        if self.outbox is not None:
            return not self.future.done()
        try:
            return bool(self.future.set_running_or_notify_cancel())
        except RuntimeError:  # the caller has given it a result
            return False


class Outbox:
    """Answers on their way to one event loop. Waking the loop hands it the GIL, which costs more
    than a small batch, so this does not wake one that is already coming."""

    def __init__(self, loop: Any) -> None:
        self.loop, self.is_expected = loop, False
        self.batches: deque[tuple[list[tuple[Any, Any]], bool]] = deque()

    def send(self, answers: list[tuple[Any, Any]], failed: bool) -> None:
        self.batches.append((answers, failed))
        if not self.is_expected:
            self.is_expected = True
            with suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._empty)

    def _empty(self) -> None:
        self.is_expected = False
        try:
            while self.batches:
                _settle(*self.batches[0])
                self.batches.popleft()
        except BaseException:  # an interrupt, after which the loop may run again
            self.loop.call_soon(self._empty)
            raise


class Reply:
    """As much of a future as one waiting thread needs. An interrupt can leave a real future's lock
    held, and the serving thread would then wait for it for ever."""

    __slots__ = ("answer", "errors", "is_withdrawn", "pending")

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.is_withdrawn, self.pending = False, Lock()
        self.pending.acquire()

    def set_running_or_notify_cancel(self) -> bool:
        return not self.is_withdrawn

    def done(self) -> bool:
        return self.is_withdrawn

    def set_result(self, answer: Any) -> None:
        self.answer = answer
        self.pending.release()

    def set_exception(self, error: BaseException) -> None:
        self.errors.append(error)
        self.pending.release()

    def wait(self, deadline: float) -> Any:
        if not self.pending.acquire(
            True, -1 if deadline == inf else max(0, deadline - monotonic())
        ):
            raise expired()
        if self.errors:
            raise self.errors.pop()  # if this kept it, its traceback would make a cycle
        return self.answer


def expired() -> DeadlineExceededError:
    return DeadlineExceededError("the request's timeout passed before it was answered")


def expire(future: Any) -> None:
    _settle([(future, expired())], True)


def _settle(answers: list[tuple[Any, Any]], failed: bool) -> None:
    for future, answer in answers:
        if not future.done():
            if failed:
                future.set_exception(answer)
            else:
                future.set_result(answer)


def deliver(requests: list[Request], answers: list[Any], failed: bool = False) -> None:
    """Gives each request its answer, or its exception."""
    by_outbox: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)
    for request, answer in zip(requests, answers, strict=True):
        by_outbox[request.outbox].append((request.future, answer))
        request.future = None  # an exception's traceback leads back to the request
    for pair in by_outbox.pop(None, ()):
        try:
            _settle([pair], failed)
        except BaseException as error:  # from a callback, which must not end the serving thread
            sys.excepthook(type(error), error, error.__traceback__)
    while by_outbox:
        outbox, pairs = by_outbox.popitem()
        outbox.send(pairs, failed)
