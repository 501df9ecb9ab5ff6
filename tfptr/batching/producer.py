"""`Producer`: a queue's enqueue calls, in another process. See csrc/binding/rings.h."""

from __future__ import annotations

import errno
import os
from collections import deque
from contextlib import suppress
from functools import partial
from math import inf
from threading import RLock
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tfptr.batching.arguments import as_timeout
from tfptr.batching.awaiting import wake
from tfptr.batching.errors import CancelledError, DeadlineExceededError
from tfptr.batching.queue import PaddingFIFOQueue
from tfptr.batching.readiness import add_reader, remove_reader, wait_readable
from tfptr.batching.transfer import ProducerBase, Sending
from tfptr.core import Resource
from tfptr.errors import ArgumentError, NullPointerError, OutOfMemoryError
from tfptr.runtime import lib, wrong_type

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

    from typing_extensions import Self

# A timeout is for a full queue, so the queue's process has at least this long to do its part.
_TRANSIT_PATIENCE = 2.0
# Threads that wait on one producer share its channel, and one can take a wake-up from another.
_LONGEST_PAUSE = 0.25

_ENDINGS = {
    lib.TFP_PY_QUEUE_CLOSED: "the queue is closed",
    lib.TFP_PY_CONSUMER_DIED: "the queue's process has ended",
    lib.TFP_PY_QUEUE_GONE: "the queue is closed, or its process has ended",
    lib.TFP_PY_INHERITED: "this enqueue began in the parent of this process",
    lib.TFP_PY_PRODUCER_CLOSED: "this producer is closed; `with producer:` opens it again",
}


class Producer(ProducerBase):
    """A way into a `PaddingFIFOQueue`, to give to other processes. `queue.producer()` makes one.

        def work(producer, lines):
            with producer:
                for line in lines:
                    producer.enqueue(tokenise(line))

    Each process that receives it has a copy of its own to close, which leaves the queue open. If
    the process ends first, the queue is closed with a ProducerError, after what was accepted.
    """

    __slots__ = ("__weakref__", "_blocks", "_closed_in", "_description", "_tasks")

    _closed_in: int  # the id of a process, or 0
    _description: tuple[Any, ...]

    def __init__(self, queue: PaddingFIFOQueue) -> None:
        from tfptr.batching.children import inlet_of

        if not isinstance(queue, PaddingFIFOQueue):
            raise wrong_type("the queue", "a PaddingFIFOQueue", queue)
        description = queue.dtypes, queue.shapes, queue.names, queue._longest()
        self._describe(inlet_of(queue), description)

    def _describe(self, inlet: int, description: tuple[Any, ...]) -> None:
        from tfptr.batching.children import remember

        if self._model is not None:
            raise ArgumentError("this producer is already open")
        dtypes, shapes, names, longest = self._description = description
        self._closed_in = 0
        # By process, since a child is in none of its parent's.
        self._blocks: dict[int, _Blocks] = {}
        self._tasks: dict[AbstractEventLoop, deque[Future[None]]] = {}
        pad_to = [longest] if longest else None
        self._open(PaddingFIFOQueue(dtypes, shapes=shapes, names=names, pad_to=pad_to), inlet)
        remember(self)

    def _model_queue(self) -> PaddingFIFOQueue:
        if self._model is None:
            raise NullPointerError("this Producer has not been opened")
        return self._model  # type: ignore[return-value]

    def _connect(self, old: Resource | None) -> Resource:
        """From now on, the queue notices if this process dies."""
        from tfptr.batching.children import disconnect_after_tasks

        model = self._model_queue()
        if self._closed_in == os.getpid():
            raise CancelledError(_ENDINGS[lib.TFP_PY_PRODUCER_CLOSED])
        new = Resource(lib.tfp_py_producer_free, model)
        if (result := new.acquire(lib.tfp_py_producer_new, self._inlet, model._shared.address)) < 0:
            raise OSError(-result, f"cannot reach the queue: {os.strerror(-result)}")
        self._replace(old, new)
        disconnect_after_tasks()
        return self._connection() or new

    def _is_connected(self) -> bool:
        connection = self._connection()
        return connection is not None and not lib.tfp_py_producer_is_inherited(connection.address)

    def _own_connection(self) -> Resource:
        connection = self._connection()
        if connection is None or lib.tfp_py_producer_is_inherited(connection.address):
            return self._connect(connection)
        return connection  # type: ignore[no-any-return]

    # ---- Enqueueing ----

    def enqueue_many(self, vals: Any, timeout: float | None = None) -> None:
        """Enqueues one element for each index of the first dimension.

        After a timeout, a close or an interrupt, the exception's `enqueued` is how many got in.
        """
        self._send(vals, timeout, True)

    async def aenqueue(self, vals: Any, timeout: float | None = None) -> None:
        """`enqueue`, for asyncio."""
        await self._asend(vals, timeout, False)

    async def aenqueue_many(self, vals: Any, timeout: float | None = None) -> None:
        """`enqueue_many`, for asyncio."""
        await self._asend(vals, timeout, True)

    def _send(self, vals: Any, timeout: Any, many: bool) -> None:
        deadline, sending = _deadline(timeout), Sending(self._model_queue(), vals, many)
        try:
            attempt = _Attempt(self, sending, deadline)
            while (pause := attempt.step()) is not None:
                wait_readable(attempt.channel, pause)
        except BaseException as error:
            vars(error)["enqueued"] = sending.accepted
            raise

    async def _asend(self, vals: Any, timeout: Any, many: bool) -> None:
        """The tasks of a loop take turns, and only the first listens to the channel."""
        from asyncio import get_running_loop

        deadline, sending = _deadline(timeout), Sending(self._model_queue(), vals, many)
        loop = get_running_loop()
        line, turn = self._tasks.setdefault(loop, deque()), loop.create_future()
        try:
            line.append(turn)
            attempt = _Attempt(self, sending, deadline)
            if line[0] is not turn:
                await _woken(loop, turn, deadline - perf_counter(), None)
                if line[0] is not turn:
                    raise attempt.timed_out()
            while (pause := attempt.step()) is not None:
                await _woken(loop, loop.create_future(), pause, attempt.channel)
        except BaseException as error:
            vars(error)["enqueued"] = sending.accepted
            raise
        finally:
            line.remove(turn)
            if not line:
                del self._tasks[loop]
            elif not loop.is_closed():
                wake(line[0])

    # ---- Closing ----

    def close(self, error: BaseException | None = None) -> None:
        """Ends this copy, and leaves the queue open. With an `error`, it closes the queue too, with
        a ProducerError that quotes it."""
        if error is not None and not isinstance(error, BaseException):
            raise wrong_type("the error", "an exception", error)
        self._model_queue()
        words = "" if error is None else f"{type(error).__name__}: {error}".replace("\0", " ")
        # It connects if it has not, or the queue would go on waiting for this process.
        connection = (
            self._connection() if self._closed_in == os.getpid() else self._own_connection()
        )
        self._closed_in = os.getpid()
        if connection is not None:
            lib.tfp_py_producer_close(connection.address, words.encode(errors="replace"))

    def __enter__(self) -> Self:
        """Opens it again if it is closed, since a pool gives one copy to a whole chunk of calls."""
        blocks = self._own_blocks()
        with blocks.lock:
            if self._closed_in:
                self._replace(self._connection(), None)
                self._closed_in = 0
            self._own_connection()
            blocks.count += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """The last block to end closes it, and so does any that raises."""
        blocks = self._own_blocks()
        with blocks.lock:
            blocks.count = max(blocks.count - 1, 0)
            if error is not None or not blocks.count:
                self.close(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _own_blocks(self) -> _Blocks:
        self._model_queue()
        return self._blocks.setdefault(os.getpid(), _Blocks())

    def __repr__(self) -> str:
        if self._model is None:
            return "<Producer, not opened>"
        closed = ", closed" * (self._closed_in == os.getpid())
        return f"<Producer of {self._model_queue()._describe_components()}{closed}>"

    def __reduce__(self) -> Any:
        from tfptr.batching.children import watch_spawned_child

        self._model_queue()
        watch_spawned_child(self._inlet)
        return _received, (self._inlet, self._description)


class _Blocks:
    """The `with` blocks that use one producer, on any threads."""

    def __init__(self) -> None:
        self.lock, self.count = RLock(), 0


def _received(inlet: int, description: tuple[Any, ...]) -> Producer:
    producer = Producer.__new__(Producer)
    producer._describe(inlet, description)
    with suppress(OSError):  # it would break a pool; the first use tries again
        producer._own_connection()
    return producer


def _deadline(timeout: Any) -> float:
    seconds = as_timeout(timeout)
    return inf if seconds is None else perf_counter() + seconds


class _Attempt:
    """Decides, between its waits, how an enqueue goes on."""

    def __init__(self, producer: Producer, sending: Sending, deadline: float) -> None:
        self.model, self.sending, self.deadline = producer._model_queue(), sending, deadline
        self.connection = producer._own_connection()
        self.channel = lib.tfp_py_producer_channel(self.connection.address)
        self.progress, self.progress_time = -1, 0.0

    def step(self) -> float | None:
        """None when all are in; else the seconds for which to wait on the channel."""
        detail, outcome = divmod(self.sending.put(self.connection), lib.TFP_PY_OUTCOMES)
        if not outcome:
            return None
        now, end = perf_counter(), self.deadline
        if outcome == lib.TFP_PY_IN_TRANSIT:
            if self.progress != self.sending.accepted:
                self.progress, self.progress_time = self.sending.accepted, now
            end = max(end, self.progress_time + _TRANSIT_PATIENCE)
        elif outcome != lib.TFP_PY_NO_ROOM:
            raise self._failure(outcome, detail)
        if now >= end and outcome == lib.TFP_PY_IN_TRANSIT:
            raise DeadlineExceededError("the queue's process had not taken the element in time")
        if now >= end:
            raise self.timed_out()
        return min(end - now, _LONGEST_PAUSE)

    def timed_out(self) -> Exception:
        accepted = self.sending.accepted
        count = self.sending.shapes()[0][0] if accepted else 0
        return self.model._enqueue_error(lib.TFP_TIMEOUT, accepted, count)

    def _failure(self, outcome: int, detail: int) -> Exception:
        if outcome == lib.TFP_PY_MISFIT:
            return self.model._shape_error(self.sending.shapes(), detail, self.sending.many)
        if outcome in _ENDINGS:
            return CancelledError(_ENDINGS[outcome])
        if detail == errno.ENOMEM:
            return OutOfMemoryError("the system refused the memory to send this element in")
        return OSError(detail, f"cannot reach the queue: {os.strerror(detail)}")


async def _woken(
    loop: AbstractEventLoop, future: Future[None], seconds: float, channel: int | None
) -> None:
    """Waits until the future is done, the time has passed, or the channel is readable."""
    timer = None if seconds == inf else loop.call_later(seconds, wake, future)
    process = os.getpid()
    try:
        if channel is not None:
            add_reader(loop, channel, partial(wake, future))
        await future
    finally:
        if timer:
            timer.cancel()
        if channel is not None and process == os.getpid():  # a forked child shares the selector
            remove_reader(loop, channel)
