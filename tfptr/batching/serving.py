"""A `Batcher`'s serving thread: computing a batch, and what if that fails."""

from __future__ import annotations

import atexit
from bisect import bisect_left
from concurrent.futures import CancelledError
from threading import Lock, get_ident
from time import sleep
from typing import TYPE_CHECKING

from tfptr.batching.errors import BatchError
from tfptr.batching.scheduling import deliver, forget
from tfptr.batching.statistics import Tally

if TYPE_CHECKING:
    from tfptr.batching.collation import Collator
    from tfptr.batching.model import Model
    from tfptr.batching.scheduling import Request, Scheduler

_SIGNALS = StopIteration, StopAsyncIteration, CancelledError  # callers would misread these

unfinished: set[Scheduler] = set()


def wait_for_end(scheduler: Scheduler) -> None:
    while scheduler.is_serving():
        sleep(0.005)


@atexit.register
def _finish_at_exit() -> None:
    """The threads are daemons, or an idle one would keep the process alive."""
    for scheduler in unfinished.copy():
        scheduler.close()
        wait_for_end(scheduler)


def serve(scheduler: Scheduler, reference: object) -> None:
    """It keeps the weak reference to the Batcher, whose callback closes the scheduler. It reaches
    the function only through requests, since the function may refer to the Batcher."""
    scheduler.threads.add(get_ident())
    try:
        while requests := scheduler.next_batch():
            requests[0].server.answer(requests)
            forget(requests)
    finally:
        scheduler.end()
        unfinished.discard(scheduler)


class Server:
    def __init__(self, model: Model, collator: Collator, allowed_sizes: list[int]) -> None:
        self.model, self.collator, self.allowed_sizes = model, collator, allowed_sizes
        self.tally = Tally()
        self.running = Lock()  # a new one for each batch, so that whoever waits for it gets it

    def answer(self, requests: list[Request]) -> None:
        """A batch that raises is tried again in halves, until the bad requests are alone."""
        running = Lock()
        with running:
            self.running = running
            parts, model = [requests], self.model
            while parts:
                part = parts.pop()
                if not self._attempt(part, model):
                    parts += part[len(part) // 2 :], part[: len(part) // 2]

    def _attempt(self, requests: list[Request], model: Model) -> bool:
        """Whether the requests now have their answers, or their errors."""
        rows = [request.inputs for request in requests]
        index = bisect_left(self.allowed_sizes, len(rows))
        filler = rows[:1] * (self.allowed_sizes[index] - len(rows) if self.allowed_sizes else 0)
        may_be_one_request = len(rows) > 1
        try:
            batch = self.collator.join(rows + filler, model)
            self.tally.add_batch(len(rows), *self.collator.count_positions(rows, batch))
            result = model.function(**batch)
            may_be_one_request = False
            answers = self.collator.split(result, rows, batch)
        except BaseException as error:
            if may_be_one_request:
                return False
            self.tally.failed += len(requests)
            deliver(requests, [_as_failure(error) for _ in requests], True)
        else:
            self.tally.answered += len(requests)
            deliver(requests, answers, False)
        return True


def _as_failure(error: BaseException) -> BaseException:
    """Callers cannot share one exception, and must not get one that ends their loop or program."""
    if type(error) is BatchError:
        return BatchError(*error.args)
    if isinstance(error, Exception) and not isinstance(error, _SIGNALS):
        return error
    failure = BatchError(f"the function raised {error!r}")
    failure.__cause__ = error
    return failure
