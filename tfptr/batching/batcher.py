"""`Batcher`: a function of batches, as a function of single requests."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, Literal
from weakref import ref

from tfptr.batching.arguments import as_positive, as_timeout
from tfptr.batching.errors import CancelledError
from tfptr.errors import ArgumentError, ArgumentTypeError, Error
from tfptr.runtime import MISSING

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from concurrent.futures import Future

    from typing_extensions import Self

    from tfptr.batching.scheduling import Request
    from tfptr.batching.statistics import BatcherStats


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
        from tfptr.batching.collation import Collator
        from tfptr.batching.futures import Answer, Reply
        from tfptr.batching.opening import lengths_in
        from tfptr.batching.scheduling import Scheduler
        from tfptr.batching.serving import Server, serve, unfinished

        self._new_answer, self._new_reply = Answer, Reply
        sizes = lengths_in(allowed_sizes, "allowed_sizes")
        size = max(sizes, default=32) if max_size is None else as_positive(max_size, "max_size")
        if sizes and size > sizes[-1]:
            raise ArgumentError(f"max_size is {size}, but allowed_sizes goes up to {sizes[-1]}")
        if not isinstance(when_full, str) or when_full not in ("wait", "refuse"):
            raise ArgumentError(f"when_full must be 'wait' or 'refuse', not {when_full!r}")
        shaping = {"pad_side": pad_side, "pad_to": pad_to, "pad_to_multiple": pad_to_multiple}
        collator = Collator(padding_values, masks, trim, buckets, **shaping)
        self._server = Server(collator.model_for(function), collator, sizes)
        self._scheduler = scheduler = Scheduler(
            size,
            as_timeout(max_wait, "max_wait"),
            as_positive(capacity, "capacity"),
            when_full == "refuse",
            as_timeout(timeout),
        )
        self._read, self._swapping = partial(scheduler.read, self._server), Lock()
        self._thread = Thread(
            target=serve,
            args=(scheduler, ref(self, scheduler.close)),
            name="tfptr batcher",
            daemon=True,
        )
        self._thread.start()
        unfinished.add(scheduler)

    # ---- Requests ----

    def __call__(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Any:
        """The answer to one request. Its inputs go by keyword, or in a dict, with no batch
        dimension. After `timeout` seconds it raises DeadlineExceededError."""
        self._check_thread("wait for an answer")
        request, reply = self._read(inputs, named, timeout), self._new_reply()
        try:
            self._scheduler.enter(self._server, request, reply, False)
            return reply.wait()
        except BaseException:
            self._scheduler.withdraw(request)
            raise

    def submit(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Future[Any]:
        """Returns once the request is accepted. Cancel the future to withdraw it."""
        request = self._read(inputs, named, timeout)
        future = self._new_answer(partial(self._scheduler.withdraw, request))
        try:
            self._scheduler.enter(self._server, request, future, True)
            return future
        except BaseException:
            self._scheduler.withdraw(request)
            raise

    def acall(
        self, inputs: Mapping[str, Any] | None = None, /, *, timeout: Any = MISSING, **named: Any
    ) -> Coroutine[Any, Any, Any]:
        """A call, for asyncio. The inputs are copied now. Cancelling it withdraws the request."""
        try:
            return self._await(self._read(inputs, named, timeout))
        except Exception as error:
            return _fail(error)  # when awaited, so that it fails alone in a `gather`

    async def _await(self, request: Request) -> Any:
        try:
            return await self._scheduler.enter_task(self._server, request)
        except BaseException:
            self._scheduler.withdraw(request)
            raise

    def _check_thread(self, action: str) -> None:
        self._scheduler.check_process()
        if self._scheduler.is_own_thread():
            raise Error(f"a Batcher's own function or callback cannot {action}")

    # ---- Control ----

    def swap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Gives later batches to `function`. Returns the old one, once it is no longer running."""
        self._check_thread("swap it")
        if self._scheduler.is_closed:
            raise CancelledError("the Batcher is closed")
        server = self._server
        new = server.collator.model_for(function)
        with self._swapping:
            old, server.model = server.model, new
        with server.running:
            return old.function  # type: ignore[no-any-return]

    def stats(self) -> BatcherStats:
        """Counts, batch sizes, waiting times and the share of padding, since it was made."""
        return self._server.tally.read(self._scheduler)

    def close(self) -> None:
        """Refuses later requests, and returns when every accepted one has been answered."""
        self._scheduler.close()
        if not self._scheduler.is_own_thread():
            self._join()

    def _join(self) -> None:
        from tfptr.batching.serving import wait_for_end

        self._thread.join()
        # Before Python 3.13, an interrupted join makes every later one return at once.
        wait_for_end(self._scheduler)

    async def aclose(self) -> None:
        """`close`, for asyncio."""
        from asyncio import get_running_loop

        self._scheduler.close()
        await get_running_loop().run_in_executor(None, self._join)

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
