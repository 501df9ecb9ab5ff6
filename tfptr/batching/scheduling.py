"""Which of a `Batcher`'s requests are accepted, which make the next batch, and which expire.

It is compiled for speed, and so that no interrupt can leave a change half made. Its critical
sections make no object that the collector tracks, since a collection can run any code.
"""

from __future__ import annotations

import _thread
import threading
from asyncio import get_running_loop
from collections import deque
from collections.abc import Mapping
from heapq import heapify, heappop, heappush
from time import perf_counter  # on Windows, `monotonic` can move in steps of 16 ms
from typing import TYPE_CHECKING, Any

import cython

from tfptr.batching.arguments import as_timeout
from tfptr.batching.errors import CancelledError, DeadlineExceededError, QueueFullError
from tfptr.core.c_api import Dynamic, i64
from tfptr.errors import Error
from tfptr.runtime import MISSING, register_at_fork, wrong_type

if TYPE_CHECKING:
    from tfptr.batching.requests import Chain, Groups, Outbox, link, read_inputs, unlink
    from tfptr.batching.requests import Request as Request
    from tfptr.batching.requests import deliver as deliver
    from tfptr.batching.requests import forget as forget

NEVER = cython.declare(cython.double, float("inf"))
RECENT_WAITS = 4096

forks = cython.declare(i64, 0)  # between the first process and this one


def count_fork() -> None:
    global forks
    forks += 1


register_at_fork(after_in_child=count_fork)


def no_room_in_time() -> Exception:
    return DeadlineExceededError("the Batcher was still full at the request's timeout")


@cython.cfunc
def expiry(request: Request) -> Any:
    if request.is_refused:
        return no_room_in_time()
    return DeadlineExceededError("the request's timeout passed before it was answered")


@cython.cfunc
def held_lock() -> Any:
    lock = threading.Lock()
    lock.acquire()
    return lock


@cython.cfunc
def wake(lock: Any) -> cython.void:
    if lock is not None and lock.locked():
        lock.release()


@cython.cfunc
def sleep_until(lock: Any, time: cython.double) -> cython.void:
    lock.acquire(True, -1 if time == NEVER else min(max(time - perf_counter(), 0), 3600))


@cython.final
@cython.cclass
class Scheduler:
    """Only its requests refer to the function, so its idle threads keep nothing of the user's."""

    max_size: cython.Py_ssize_t
    max_wait: cython.double
    capacity: i64
    refuses: cython.bint
    timeout: Any  # of a request that gives none
    forks: i64

    accepted: Groups
    blocked: Chain  # those that wait for room
    is_busy: cython.bint  # with a batch
    is_closed = cython.declare(cython.bint, visibility="readonly")
    outbox: Outbox | None  # of the latest event loop
    server_bell: Any
    threads = cython.declare(Dynamic, visibility="readonly")  # the ids of its own

    deadlines: list[Request]  # a heap, which may still have requests that have ended
    deadlines_limit: cython.Py_ssize_t
    alarm: cython.double  # when the timer thread will look at it
    timer_bell: Any  # None until some request has a timeout
    timer_running: Any
    is_ending: cython.bint
    has_ended: cython.bint

    cancelled: i64
    expired: i64
    refused: i64
    waits = cython.declare(Dynamic, visibility="readonly")

    def __init__(
        self, max_size: int, max_wait: Any, capacity: int, refuses: bool, timeout: Any
    ) -> None:
        self.timeout = timeout
        self.max_size, self.max_wait = max_size, NEVER if max_wait is None else max_wait
        self.capacity, self.refuses, self.forks = capacity, refuses, forks
        self.accepted, self.blocked = Groups(max_size), Chain()
        self.server_bell, self.threads = held_lock(), set()
        self.deadlines, self.alarm, self.waits = [], NEVER, deque(maxlen=RECENT_WAITS)

    # ---- For callers ----

    @cython.ccall
    def check_process(self) -> cython.void:
        if self.forks != forks:
            raise Error("a Batcher's thread does not survive a fork; make it in this process")

    def read(self, server: Any, inputs: Any, given: dict[str, Any], timeout: Any) -> Request:
        """A request, with a copy of its inputs: those in `inputs`, and those given by keyword."""
        if inputs is not None:
            if not isinstance(inputs, Mapping) or {*map(type, inputs)} - {str}:
                raise wrong_type("a request's inputs", "keywords, or a dict by name", inputs)
            given = {**inputs, **given}
        seconds = self.timeout if timeout is MISSING else as_timeout(timeout)
        self.check_process()
        request: Request = Request.__new__(Request)
        read_inputs(request, given, server.collator, server.model)
        request.arrival = perf_counter()
        request.deadline = NEVER if seconds is None else request.arrival + seconds
        return request

    def enter_task(self, server: Any, request: Request) -> Any:
        """Returns the future to await."""
        self.check_process()
        loop = get_running_loop()
        future = loop.create_future()
        with cython.critical_section(self):
            outbox = self.outbox
        if outbox is None or outbox.loop is not loop:
            made: Outbox = Outbox(loop)
            with cython.critical_section(self):
                self.outbox = made
            outbox = made
        request.outbox = outbox
        self.enter(server, request, future, False)
        return future

    @cython.ccall
    def enter(self, server: Any, request: Request, future: Any, waits: cython.bint) -> cython.void:
        """If it finds no room and `waits`, this returns when it has some."""
        admission = held_lock() if waits else None
        if request.deadline != NEVER and self.timer_bell is None:
            self.start_timer()
        request.server, request.future = server, future
        with cython.critical_section(self):
            is_closed = self.is_closed
            has_room: cython.bint = self.has_room()
            # Its own threads would wait for room that only they can make.
            if is_closed or (not has_room and (self.refuses or self.is_own_thread())):
                self.refused += not is_closed
                is_refused = True
            else:
                is_refused = False
                if has_room:
                    self.accept(request)
                else:
                    request.admission = admission
                    link(self.blocked, request)
                if request.deadline != NEVER:
                    self.add_deadline(request)
        if is_refused:
            forget([request])
            if is_closed:
                raise CancelledError("the Batcher is closed")
            raise QueueFullError("the Batcher is full")
        if admission is not None and not has_room:
            admission.acquire()
            if request.is_refused:
                raise no_room_in_time()

    def withdraw(self, request: Request) -> None:
        """It does nothing to one whose batch has begun."""
        if self.forks != forks:
            return
        with cython.critical_section(self):
            was_waiting = request.chain is not None
            if was_waiting:
                self.cancelled += 1
                self.remove(request)
                self.admit()
        if was_waiting:
            forget([request])

    def close(self, reference: Any = None) -> None:
        """As a weak reference's callback, this cannot swallow an interrupt."""
        with cython.critical_section(self):
            self.is_closed = True
            wake(self.server_bell)

    @cython.ccall
    def is_own_thread(self) -> cython.bint:
        return threading.get_ident() in self.threads

    def counts(self) -> tuple[int, int, int, int]:
        """Of the requests that are cancelled, expired, refused and waiting."""
        return self.cancelled, self.expired, self.refused, self.accepted.count + self.blocked.count

    # ---- Inside the critical section ----

    @cython.cfunc
    def has_room(self) -> cython.bint:
        """The batch that an idle server is gathering takes none."""
        return self.accepted.count - (0 if self.is_busy else self.max_size) < self.capacity

    @cython.cfunc
    def accept(self, request: Request) -> cython.void:
        self.accepted.add(request)
        if not self.is_busy:
            if self.accepted.count == 1 or self.accepted.full_count or not self.has_room():
                wake(self.server_bell)

    @cython.cfunc
    def remove(self, request: Request) -> cython.void:
        if request.chain is self.blocked:
            unlink(self.blocked, request)
            wake(request.admission)
        else:
            self.accepted.remove(request)

    @cython.cfunc
    def admit(self) -> cython.void:
        while self.blocked.count and self.has_room():
            request = self.blocked.first
            self.remove(request)
            self.accept(request)

    @cython.cfunc
    def add_deadline(self, request: Request) -> cython.void:
        if len(self.deadlines) > self.deadlines_limit:
            kept: cython.Py_ssize_t = 0
            other: Request
            for other in self.deadlines:
                if other.future is not None:
                    self.deadlines[kept] = other
                    kept += 1
            del self.deadlines[kept:]
            heapify(self.deadlines)
            self.deadlines_limit = 2 * kept + 64
        heappush(self.deadlines, request)
        if request.deadline < self.alarm:
            self.alarm = request.deadline
            wake(self.timer_bell)

    @cython.cfunc
    def take_due(self, now: cython.double, taken: list[Request]) -> cython.double:
        """Fills `taken`, or returns when to look again."""
        if not self.accepted.count:
            return NEVER
        due: cython.double = self.accepted.oldest.arrival + self.max_wait
        if due <= now or self.is_closed:
            group: Chain = cython.cast(Chain, self.accepted.oldest.chain)
        elif self.accepted.full_count or not self.has_room():
            group = self.accepted.fullest()
        else:
            return due
        while group.count and len(taken) < self.max_size:
            taken.append(group.first)
            self.remove(group.first)
        self.is_busy = True
        self.admit()
        return now

    # ---- The serving thread ----

    def next_batch(self) -> list[Request] | None:
        """Waits for one; None once it is closed and has no more."""
        while True:
            taken: list[Request] = []
            now: cython.double = perf_counter()
            with cython.critical_section(self):
                self.is_busy = False
                self.admit()
                next_look = self.take_due(now, taken)
                is_over = self.is_closed and not self.accepted.count
            if not taken and is_over:
                return None
            if not taken:
                sleep_until(self.server_bell, next_look)
            elif taken := self.still_wanted(taken, now):
                return taken

    @cython.cfunc
    def still_wanted(self, taken: list[Request], now: cython.double) -> list[Request]:
        """After this, a thread can no longer cancel them."""
        wanted: list[Request] = []
        request: Request
        live_outbox: Outbox | None = None
        for request in taken:
            with cython.critical_section(request):
                future, outbox = request.future, request.outbox
            is_late: cython.bint = future is None or now > request.deadline
            if outbox is not None and outbox is not live_outbox and not outbox.loop.is_closed():
                live_outbox = outbox
            if is_late:
                deliver([request], [expiry(request)], True)
            elif future.claim() if outbox is None else outbox is live_outbox and not future.done():
                wanted.append(request)
                self.waits.append(max(now - request.arrival, 0))
                continue
            with cython.critical_section(self):
                self.expired += is_late
                self.cancelled += not is_late
            forget([request])
        return wanted

    def end(self) -> None:
        """Waits for the timer thread, which may be giving a request its error."""
        with cython.critical_section(self):
            self.is_ending, running = True, self.timer_running
            wake(self.timer_bell)
        if running is not None:
            running.acquire()
        self.threads.clear()
        self.has_ended = True

    def is_serving(self) -> bool:
        return not self.has_ended and self.forks == forks

    # ---- The timer thread, which ends requests on time while the function runs ----

    @cython.cfunc
    def start_timer(self) -> cython.void:
        bell, running = held_lock(), held_lock()
        with cython.critical_section(self):
            is_first: cython.bint = self.timer_bell is None and not self.is_ending
            if is_first:
                self.timer_bell, self.timer_running = bell, running
        try:
            if is_first:
                _thread.start_new_thread(self.keep_time, ())
        except RuntimeError:
            self.timer_bell = self.timer_running = None
            running.release()
            raise

    def keep_time(self) -> None:
        self.threads.add(threading.get_ident())
        try:
            while not self.is_ending:
                sleep_until(self.timer_bell, self.expire())
        finally:
            self.threads.discard(threading.get_ident())
            self.timer_running.release()

    @cython.cfunc
    def expire(self) -> cython.double:
        """Returns when to look again."""
        late: list[Request] = []
        dropped: list[Request] = []
        request: Request
        now: cython.double = perf_counter()
        with cython.critical_section(self):
            while self.deadlines and cython.cast(Request, self.deadlines[0]).deadline <= now:
                late.append(request := heappop(self.deadlines))
                if request.chain is not None:
                    request.is_refused = request.chain is self.blocked
                    self.refused += request.is_refused
                    self.expired += not request.is_refused
                    self.remove(request)
                    dropped.append(request)
            self.admit()
            self.alarm = NEVER
            if self.deadlines:
                self.alarm = cython.cast(Request, self.deadlines[0]).deadline
            alarm = self.alarm
        deliver(late, [expiry(request) for request in late], True)
        forget(dropped)
        return alarm
