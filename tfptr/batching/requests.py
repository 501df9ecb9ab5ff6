"""A `Batcher`'s requests, and how their answers reach their callers. It is compiled into
`scheduling`."""

from __future__ import annotations

from collections import deque
from typing import Any

import cython
from numpy import ndarray

from tfptr.batching.transfer import unmasked_array
from tfptr.core.c_api import Dynamic

MAX_KNOWN = cython.declare(cython.Py_ssize_t, 4096)


@cython.final
@cython.no_gc
@cython.cclass
class Request:
    """`future` is asyncio's if there is an `outbox`, and else one of futures.py. Whoever takes it
    out must settle it."""

    inputs = cython.declare(Dynamic, visibility="readonly")
    server = cython.declare(Dynamic, visibility="readonly")
    is_refused = cython.declare(cython.bint, visibility="readonly")  # it expired without room
    key: Any  # the same for those that may share a batch
    arrival: cython.double
    deadline: cython.double
    future: Any
    outbox: Outbox | None
    admission: Any  # a lock to release when it no longer waits for room
    chain: Chain | None
    before: Request | None
    after: Request | None
    older: Request | None  # of all that are in `Groups`
    newer: Request | None

    def __lt__(self, other: Request) -> bool:
        return self.deadline < other.deadline


@cython.final
@cython.no_gc
@cython.cclass
class Chain:
    """Requests in order of arrival. Any of them can leave in constant time."""

    first: Request
    last: Request | None
    count: cython.Py_ssize_t


@cython.cfunc
def link(chain: Chain, request: Request) -> cython.void:
    if chain.last is None:
        chain.first = request
    else:
        chain.last.after = request
    request.chain, request.before, chain.last = chain, chain.last, request
    chain.count += 1


@cython.cfunc
def unlink(chain: Chain, request: Request) -> cython.void:
    if request.before is None:
        chain.first = request.after  # type: ignore[assignment]
    else:
        request.before.after = request.after
    if request.after is None:
        chain.last = request.before
    else:
        request.after.before = request.before
    request.chain = request.before = request.after = None
    chain.count -= 1


@cython.final
@cython.cclass
class Groups:
    """Accepted requests, in a chain for each key."""

    chains: dict[Any, Chain]
    max_size: cython.Py_ssize_t
    count: cython.Py_ssize_t  # of requests
    full_count: cython.Py_ssize_t  # of the chains that can fill a batch
    oldest: Request
    newest: Request | None

    def __init__(self, max_size: int) -> None:
        self.chains, self.max_size = {}, max_size

    @cython.cfunc
    def add(self, request: Request) -> cython.void:
        chain: Chain | None = self.chains.get(request.key)
        if chain is None:
            chain = self.chains[request.key] = Chain.__new__(Chain)
        link(chain, request)
        self.count += 1
        self.full_count += chain.count == self.max_size
        if self.newest is None:
            self.oldest = request
        else:
            self.newest.newer = request
        request.older, self.newest = self.newest, request

    @cython.cfunc
    def remove(self, request: Request) -> cython.void:
        chain: Chain = cython.cast(Chain, request.chain)
        self.count -= 1
        self.full_count -= chain.count == self.max_size
        unlink(chain, request)
        if not chain.count:
            del self.chains[request.key]
        if request.older is None:
            self.oldest = request.newer  # type: ignore[assignment]
        else:
            request.older.newer = request.newer
        if request.newer is None:
            self.newest = request.older
        else:
            request.newer.older = request.older
        request.older = request.newer = None

    @cython.cfunc
    def fullest(self) -> Chain:
        """The one with the largest batch, and of those the one with the oldest request."""
        best: Chain = cython.cast(Chain, self.oldest.chain)
        if best.count >= self.max_size:
            return best
        chain: Chain
        for chain in self.chains.values():
            gain = min(chain.count, self.max_size) - min(best.count, self.max_size)
            if gain > 0 or (not gain and chain.first.arrival < best.first.arrival):
                best = chain
        return best


@cython.cfunc
def read_inputs(request: Request, given: dict[str, Any], collator: Any, model: Any) -> cython.void:
    """Only the first request with some names, types and shapes needs the collator's checks."""
    arrays: dict[str, Any] = {}
    form: list[Any] = []
    for name, value in given.items():
        if type(value) is not ndarray:
            value = None if model.specs else inferred_array(value)
        if value is None:
            request.inputs, request.key = collator.read(given, model)
            return
        arrays[name] = value
        form.append(name)
        form.append(value.dtype)
        form.append(value.shape)
    known: dict[Any, Any] = model.known
    request.key = known.get(exact := tuple(form))
    if request.key is not None:
        for name, value in given.items():
            if type(value) is ndarray:
                arrays[name] = value.copy()  # the caller may reuse its own
        request.inputs = arrays
        return
    request.inputs, request.key = collator.read(given, model)
    for name, value in arrays.items():
        if value.dtype != request.inputs[name].dtype or value.dtype.hasobject:
            return  # the next one's values need a look too
    if len(known) >= MAX_KNOWN:
        known.clear()
    known[exact] = request.key


@cython.cfunc
def inferred_array(value: Any) -> Any:
    """None for whatever the collator has more to say about."""
    if type(value) not in (list, tuple, int, float, bool):
        return None
    try:
        array = unmasked_array(value)
    except (ValueError, TypeError):
        return None
    return array if array is not None and array.size else None


@cython.final
@cython.cclass
class Outbox:
    """Answers on their way to one event loop. Waking the loop hands it the GIL, which costs more
    than a small batch, so this does not wake one that is already coming."""

    loop: Any
    batches: Any
    is_expected: cython.bint

    def __init__(self, loop: Any) -> None:
        self.loop, self.batches = loop, deque()

    @cython.cfunc
    def send(self, answers: list[Any], failed: cython.bint) -> cython.void:
        """`answers` has each future, followed by its answer."""
        self.batches.append((answers, failed))
        with cython.critical_section(self):
            was_expected, self.is_expected = self.is_expected, True
        try:
            if not was_expected:
                self.loop.call_soon_threadsafe(self.empty)
        except RuntimeError:  # the loop is closed
            self.batches.clear()
            self.is_expected = False

    def empty(self) -> None:
        answers: list[Any]
        with cython.critical_section(self):
            self.is_expected = False
        try:
            while self.batches:
                answers, failed = self.batches[0]
                for index in range(0, len(answers), 2):
                    future = answers[index]
                    if future.done():
                        continue
                    if failed:
                        future.set_exception(answers[index + 1])
                        future.exception()  # or asyncio logs it, if its task is never resumed
                    else:
                        future.set_result(answers[index + 1])
                self.batches.popleft()
        except BaseException:  # an interrupt, after which the loop may run again
            self.loop.call_soon(self.empty)
            raise


@cython.ccall
def deliver(requests: list[Request], answers: list[Any], failed: cython.bint) -> cython.void:
    """Gives each request its answer, or its exception, unless it has had one."""
    by_outbox: dict[Outbox, list[Any]] = {}
    request: Request
    outbox: Outbox | None
    for index in range(len(requests)):
        request = requests[index]
        with cython.critical_section(request):
            future, outbox = request.future, request.outbox
            request.future = request.outbox = None
        if outbox is not None:
            if (pairs := by_outbox.get(outbox)) is None:
                pairs = by_outbox[outbox] = []
            pairs.append(future)
            pairs.append(answers[index])
        elif future is not None:
            future.settle(answers[index], failed)
    for outbox, pairs in by_outbox.items():
        outbox.send(pairs, failed)


@cython.ccall
def forget(requests: list[Request]) -> cython.void:
    """For those that have ended. The heap of deadlines, or a future, may hold them for long."""
    request: Request
    for request in requests:
        with cython.critical_section(request):
            _dropped_later = request.future, request.outbox, request.inputs, request.server
            request.future = request.outbox = request.inputs = request.server = None
