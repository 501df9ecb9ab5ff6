"""A `Batcher`'s serving thread: which requests make the next batch, and what if it fails.

A request is accepted in one step, when its ticket enters a `PaddingFIFOQueue`. That queue also
makes callers wait for room, keeps their order, and drains on closing, so they need no lock. All the
rest belongs to the serving thread.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from math import inf
from threading import Lock
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from tfptr.batching.errors import BatchError, DeadlineExceededError, OutOfRangeError
from tfptr.batching.queue import PaddingFIFOQueue
from tfptr.batching.requests import Request, deliver, expired
from tfptr.batching.statistics import Tally

if TYPE_CHECKING:
    from tfptr.batching.collation import Collator, Model


class Server:
    def __init__(
        self,
        model: Model,
        collator: Collator,
        max_size: int,
        max_wait: float | None,
        allowed_sizes: list[int],
        capacity: int,
    ) -> None:
        self.model, self.collator = model, collator
        self.max_size, self.allowed_sizes = max_size, allowed_sizes
        self.max_wait = inf if max_wait is None else max_wait
        self.tickets = PaddingFIFOQueue([int], shapes=[[]], capacity=capacity)
        self.by_ticket: dict[int, Request] = {}
        self.groups: dict[Any, deque[Request]] = {}  # by key, in order of arrival
        self.grouped, self.max_grouped = 0, max(capacity, max_size)
        self.is_draining = self.has_ended = False
        self.tally = Tally()
        self.running = Lock()  # a new one for each batch, so that whoever waits for it gets it

    def serve(self) -> None:
        while self.groups or not self.is_draining:
            if (group := self._due_group()) is not None:
                self.running = Lock()
                with self.running:
                    self._answer(self._take(group), self.model)

    # ---- Scheduling ----

    def _due_group(self) -> deque[Request] | None:
        """The group to run now; or None, after waiting for something to change."""
        if not self.groups:
            self._receive(self.max_size, self.max_wait, inf)
            return None
        oldest = min(self.groups.values(), key=lambda group: group[0].arrival)
        patience = oldest[0].arrival + self.max_wait - monotonic()
        if patience <= 0 or self.is_draining:
            while len(oldest) < self.max_size and self.grouped < self.max_grouped:
                if not self._receive(self.max_size - len(oldest), 0, 0):
                    break
            return oldest
        largest = max(self.groups.values(), key=len)
        if len(largest) >= self.max_size or self.grouped >= self.max_grouped:
            return largest
        self._receive(self.max_size - len(largest), inf, patience)
        return None

    def _receive(self, count: int, max_wait: float, timeout: float) -> bool:
        """Sorts more requests into groups. Until it has `count` of them, it sleeps in C."""
        try:
            tickets = self.tickets.dequeue_batch(count, max_wait, timeout).tolist()
        except DeadlineExceededError:
            return False
        except OutOfRangeError:
            self.is_draining = True
            return False
        except MemoryError:  # the tickets stay, until the program frees something
            sleep(0.01)
            return False
        for ticket in tickets:
            if (request := self.by_ticket.pop(ticket, None)) is not None:
                if (group := self.groups.get(request.key)) is None:
                    group = self.groups[request.key] = deque()
                group.append(request)
                self.grouped += 1
        return True

    def _take(self, group: deque[Request]) -> list[Request]:
        """The group's next batch, less what nobody waits for any more."""
        key, now, tally = group[0].key, monotonic(), self.tally
        taken: list[Request] = []
        while group and len(taken) < self.max_size:
            request = group.popleft()
            self.grouped -= 1
            is_wanted = request.claim()
            if now > request.deadline:
                tally.expired += 1
                deliver([request], [expired()], failed=True)
            elif is_wanted:
                taken.append(request)
            else:
                tally.cancelled += 1
        if not group:
            del self.groups[key]
        tally.waits.extend([now - request.arrival for request in taken])
        return taken

    # ---- Computing ----

    def _answer(self, requests: list[Request], model: Model) -> None:
        """A batch that raises is tried again in halves, until the bad requests are alone."""
        parts = [requests] if requests else []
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
            deliver(requests, [_as_failure(error) for _ in requests], failed=True)
        else:
            self.tally.answered += len(requests)
            deliver(requests, answers)
        return True


def _as_failure(error: BaseException) -> BaseException:
    """Callers cannot share one exception, and must not get one that ends their loop or program."""
    if type(error) is BatchError:
        return BatchError(*error.args)
    if isinstance(error, Exception) and not isinstance(error, (StopIteration, StopAsyncIteration)):
        return error
    failure = BatchError(f"the function raised {error!r}")
    failure.__cause__ = error
    return failure
