"""`Batcher`: a function of batches, as a function of single requests."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from math import inf
from os import getpid
from threading import Lock, Thread, get_ident
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, Literal
from weakref import ref

from tfptr.batching.arguments import as_positive, as_timeout
from tfptr.batching.awaiting import complete
from tfptr.batching.errors import CancelledError, DeadlineExceededError, QueueFullError
from tfptr.batching.requests import Outbox, Reply, Request, expire
from tfptr.batching.serving import Server
from tfptr.errors import ArgumentError, ArgumentTypeError, Error
from tfptr.runtime import MISSING, wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from concurrent.futures import Future

    from typing_extensions import Self

    from tfptr.batching.statistics import BatcherStats

_REFUSALS = (CancelledError, DeadlineExceededError)


class Batcher:
    """Gathers the requests of threads and asyncio tasks into batches for one function.

        with Batcher(model, max_size=32, max_wait=0.002, masks={"mask": "ids"}) as batcher:
            answer = batcher(ids=[7, 8, 9])

    `function` takes arrays by keyword, and returns an array or a dict of arrays with a row for each
    request. A batch leaves when it has `max_size` requests, or its oldest has waited `max_wait`
    seconds. `allowed_sizes` fills it up to one of those sizes.

    Only equal shapes share a batch, unless `padding_values` or `masks` allows an input's length to
    be padded. `masks` names inputs to make, which are false at another's padding. `trim` names the
    input to whose length the result is cut, or one for each output. `buckets` and the `pad_`
    options are the queue's.

    With `capacity` requests waiting, another waits for room, or raises QueueFullError if
    `when_full` is "refuse". `timeout` is the default for each request.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        max_size: int | None = None,
        max_wait: float | None = 0.002,
        *,
        allowed_sizes: Iterable[int] | None = None,
        padding_values: Any = None,
        masks: Mapping[str, str] | None = None,
        trim: str | Mapping[str, str] | None = None,
        buckets: Iterable[int] | None = None,
        pad_side: Literal["left", "right"] = "right",
        pad_to: Iterable[int] | None = None,
        pad_to_multiple: int | None = None,
        capacity: int = 1024,
        when_full: Literal["wait", "refuse"] = "wait",
        timeout: float | None = None,
    ) -> None:
        # `import tfptr` must not import these, or NumPy.
        from asyncio import get_running_loop
        from concurrent.futures import Future

        from tfptr.batching.collation import Collator, Model
        from tfptr.batching.opening import lengths_in

        self._running_loop, self._new_future = get_running_loop, Future
        sizes = lengths_in(allowed_sizes, "allowed_sizes")
        size = max(sizes, default=32) if max_size is None else as_positive(max_size, "max_size")
        if sizes and size > sizes[-1]:
            raise ArgumentError(f"max_size is {size}, but allowed_sizes goes up to {sizes[-1]}")
        if not isinstance(when_full, str) or when_full not in ("wait", "refuse"):
            raise ArgumentError(f"when_full must be 'wait' or 'refuse', not {when_full!r}")
        shaping = {"pad_side": pad_side, "pad_to": pad_to, "pad_to_multiple": pad_to_multiple}
        self._server = server = Server(
            Model(function),
            Collator(padding_values, masks, trim, buckets, **shaping),
            size,
            as_timeout(max_wait, "max_wait"),
            sizes,
            as_positive(capacity, "capacity"),
        )
        self._timeout, self._refuses = as_timeout(timeout), when_full == "refuse"
        self._next_ticket, self._process = count().__next__, getpid()
        self._outbox = Outbox(None)  # of the latest event loop
        self._refused, self._lock = 0, Lock()
        # The thread does not refer to this object, and ends if it is dropped.
        self._thread = Thread(
            target=_serve,
            args=(server, ref(self, server.tickets._abandon)),
            name="tfptr batcher",
            daemon=True,
        )
        self._thread.start()

    # ---- Requests ----

    def __call__(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Any:
        """The answer to one request. Its inputs go by keyword, or in a dict, with no batch
        dimension. After `timeout` seconds it raises DeadlineExceededError."""
        self._check_thread("wait for an answer")
        reply = Reply()
        try:
            return reply.wait(self._submit(self._request(inputs, named, timeout, reply, None)))
        finally:
            reply.is_withdrawn = True

    def submit(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Future[Any]:
        """Returns once the request is accepted. Cancel the future to withdraw it."""
        future: Future[Any] = self._new_future()
        self._submit(self._request(inputs, named, timeout, future, None))
        return future

    def acall(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Coroutine[Any, Any, Any]:
        """A call, for asyncio. The inputs are copied now. Cancelling it withdraws the request."""
        try:
            return self._await(self._request(inputs, named, timeout, None, None))
        except Exception as error:
            return _fail(error)  # when awaited, so that it fails alone in a `gather`

    async def _await(self, request: Request) -> Any:
        loop, server, ticket = self._running_loop(), self._server, self._next_ticket()
        future, timer = loop.create_future(), None
        if (outbox := self._outbox).loop is not loop:
            outbox = self._outbox = Outbox(loop)
        request.future, request.outbox = future, outbox
        try:
            server.by_ticket[ticket] = request
            if transfer := server.tickets._start_enqueue(ticket, self._patience(request), False):
                try:
                    await complete(transfer)
                except _REFUSALS as error:
                    raise self._refusal(error) from None
            if request.deadline != inf:
                timer = loop.call_later(request.deadline - monotonic(), expire, future)
            return await future
        except BaseException:
            if not future.done():  # it never came to wait for its answer
                server.by_ticket.pop(ticket, None)
                with suppress(RuntimeError):  # the loop is closed
                    future.cancel()
            raise
        finally:
            if timer:
                timer.cancel()
            del future, request  # it holds the exception, whose traceback holds this frame

    def _request(self, inputs: Any, named: Any, timeout: Any, future: Any, outbox: Any) -> Request:
        self._check_process()
        if inputs is not None:
            if not isinstance(inputs, Mapping) or {*map(type, inputs)} - {str}:
                raise wrong_type("a request's inputs", "keywords, or a dict by name", inputs)
            named = {**inputs, **named}
        seconds = self._timeout if timeout is MISSING else as_timeout(timeout)
        server, request = self._server, Request()
        request.inputs, request.key = server.collator.read(named, server.model)
        request.future, request.outbox = future, outbox
        request.arrival = now = monotonic()
        request.deadline = inf if seconds is None else now + seconds
        return request

    def _patience(self, request: Request) -> float | None:
        """How long it may wait for room."""
        if self._refuses_here():
            return 0
        return None if request.deadline == inf else request.deadline - request.arrival

    def _submit(self, request: Request) -> float:
        """Returns its deadline."""
        server, ticket = self._server, self._next_ticket()
        try:
            server.by_ticket[ticket] = request
            server.tickets.enqueue(ticket, self._patience(request))
        except BaseException as error:
            server.by_ticket.pop(ticket, None)
            if isinstance(error, _REFUSALS):
                raise self._refusal(error) from None
            raise
        return request.deadline

    def _refusal(self, error: Error) -> Error:
        if isinstance(error, CancelledError):
            return CancelledError("the Batcher is closed")
        with self._lock:
            self._refused += 1
        if self._refuses_here():
            return QueueFullError("the Batcher is full")
        return DeadlineExceededError("the Batcher was still full at the request's timeout")

    def _check_process(self) -> None:
        if getpid() != self._process:
            raise Error("a Batcher's thread does not survive a fork; make it in this process")

    def _is_serving_thread(self) -> bool:
        return get_ident() == self._thread.ident and not self._server.has_ended

    def _refuses_here(self) -> bool:
        """The serving thread would wait for room that only it can make."""
        return self._refuses or self._is_serving_thread()

    def _check_thread(self, action: str) -> None:
        if self._is_serving_thread():
            raise Error(f"a Batcher's own function or callback cannot {action}")

    # ---- Control ----

    def swap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Gives later batches to `function`. Returns the old one, once it is no longer running."""
        self._check_thread("swap it")
        self._check_process()
        server = self._server
        new = type(server.model)(function)
        with self._lock:
            old, server.model = server.model, new
        with server.running:
            return old.function  # type: ignore[no-any-return]

    def stats(self) -> BatcherStats:
        """Counts, batch sizes, waiting times and the share of padding, since it was made."""
        server = self._server
        return server.tally.read(self._refused, len(server.by_ticket) + server.grouped)

    def close(self) -> None:
        """Refuses later requests, and returns when every accepted one has been answered."""
        self._server.tickets._abandon()
        if not self._is_serving_thread():
            self._join()

    def _join(self) -> None:
        self._thread.join()
        # Before Python 3.13, an interrupted join makes every later one return at once.
        while not self._server.has_ended and getpid() == self._process:
            sleep(0.005)

    async def aclose(self) -> None:
        """`close`, for asyncio."""
        self._server.tickets._abandon()
        await self._running_loop().run_in_executor(None, self._join)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("cannot pickle or copy a Batcher")


async def _fail(error: Exception) -> None:
    try:
        raise error
    finally:
        del error  # its traceback holds this frame


def _serve(server: Server, reference: object) -> None:
    """It keeps the weak reference, whose callback would otherwise go with the Batcher."""
    try:
        server.serve()
    finally:
        server.has_ended = True
