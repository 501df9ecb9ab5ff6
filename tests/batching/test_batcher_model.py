"""Random traffic, against a model of who must get what.

Each request carries its own number, so an answer, an error and a row that was computed can all be
traced to their request.
"""

import asyncio
import threading
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import tfptr

POISON = -1
REQUESTS = st.tuples(
    st.sampled_from([1, 2, 40]),
    st.sampled_from([False, False, True]),
    st.sampled_from([None, None, 0, 0.001]),
    st.booleans(),
)


class Sent:
    def __init__(self, row, future, timeout, version):
        self.row, self.future, self.timeout, self.version = row, future, timeout, version
        self.cancelled = self.must_not_run = False
        self.endings = 0
        future.add_done_callback(self.ended)

    def ended(self, future):
        self.endings += 1


class BatcherMachine(RuleBasedStateMachine):
    @initialize(
        max_size=st.sampled_from([1, 3, 8]),
        max_wait=st.sampled_from([0, 0.001, None]),
        capacity=st.sampled_from([2, 100]),
        padded=st.booleans(),
    )
    def open(self, max_size, max_wait, capacity, padded):
        self.loop, self.go = asyncio.new_event_loop(), threading.Event()
        self.go.set()
        self.sent, self.computed, self.successes = [], set(), Counter()
        self.version, self.refused, self.closed = 0, 0, False
        options = {"masks": {"mask": "x"}, "trim": {"echo": "x"}} if padded else {}
        self.batcher = tfptr.Batcher(
            self.function(0), max_size, max_wait, capacity=capacity, when_full="refuse", **options
        )

    def function(self, version):
        def compute(x, mask=None):
            self.computed.update(x[:, 0].tolist())
            assert self.go.wait(30)
            if (poisoned := x[(x == POISON).any(1), 0]).size:
                raise KeyError(int(poisoned[0]))
            self.successes.update(x[:, 0].tolist())
            return {"echo": x, "version": np.full(len(x), version)}

        return compute

    def turn_loop(self):
        self.loop.run_until_complete(asyncio.sleep(0))

    @rule(requests=st.lists(REQUESTS, min_size=1, max_size=5))
    def send_some(self, requests):
        for request in requests:
            self.send(*request)

    def send(self, length, bad, timeout, as_task):
        row = [len(self.sent), *[POISON if bad else 7] * length]
        try:
            if as_task:
                future = self.loop.create_task(self.batcher.acall(x=row, timeout=timeout))
                self.turn_loop()
                if future.done() and isinstance(future.exception(), RuntimeError):
                    future.result()
            else:
                future = self.batcher.submit(x=row, timeout=timeout)
        except tfptr.QueueFullError:
            self.refused += 1
        except tfptr.CancelledError:
            assert self.closed
        else:
            assert not self.closed
            self.sent.append(Sent(row, future, timeout, self.version))

    @rule(back=st.integers(1, 3))
    def cancel(self, back):
        for sent in self.sent[-back:][:1]:
            if sent.future.cancel():
                sent.cancelled = True
                sent.must_not_run = not isinstance(sent.future, asyncio.Task)

    @rule()
    def hold_or_release(self):
        self.go.clear() if self.go.is_set() else self.go.set()

    @rule()
    def let_time_pass(self):
        self.loop.run_until_complete(asyncio.sleep(0.001))

    @rule()
    def swap(self):
        self.go.set()
        self.version += not self.closed
        with pytest.raises(tfptr.CancelledError) if self.closed else nullcontext():
            self.batcher.swap(self.function(self.version))

    @rule()
    def close_after_some_traffic(self):
        if len(self.sent) > 15:  # not a precondition, since threads decide how many were accepted
            self.close()

    def close(self):
        self.go.set()
        self.batcher.close()
        self.closed = True

    def teardown(self):
        if not hasattr(self, "batcher"):
            return
        self.close()
        for _ in range(4):  # an answer takes some turns to reach a task's callback
            self.turn_loop()
        self.loop.close()
        for number, sent in enumerate(self.sent):
            self.check(number, sent)
        stats = self.batcher.stats()
        assert stats.answered + stats.failed + stats.cancelled + stats.expired == len(self.sent)
        assert (stats.answered, stats.refused) == (self.successes.total(), self.refused)
        assert stats.waiting == 0

    def check(self, number, sent):
        assert sent.endings == 1 and self.successes[number] <= 1
        assert not (sent.must_not_run and number in self.computed)
        if sent.future.cancelled():
            assert sent.cancelled
        elif isinstance(error := sent.future.exception(), tfptr.DeadlineExceededError):
            assert sent.timeout is not None
        elif POISON in sent.row:
            assert isinstance(error, KeyError) and error.args == (number,)
        else:
            answer = sent.future.result()
            assert answer["echo"].tolist() == sent.row
            assert sent.version <= answer["version"] <= self.version


TestBatcherMachine = BatcherMachine.TestCase
