"""Random sequences of calls, against a plain model and against TensorFlow's own queue."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import tfptr
from tfptr import PaddingFIFOQueue as Queue

rows = st.lists(st.integers(-9, 9), max_size=4)


class QueueMachine(RuleBasedStateMachine):
    @initialize(capacity=st.sampled_from([-1, 0, 2, 5]))
    def open(self, capacity):
        self.tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
        attrs = Queue.Shapes([[-1], []]).Capacity(capacity)
        self.queue = Queue(["i2", bytes], attrs, padding_values=[77, None], allocator=self.tracker)
        self.capacity = 1000 if capacity < 0 else capacity
        self.model, self.closed = [], False

    @rule(row=rows, word=st.binary(max_size=3), count=st.none() | st.integers(0, 4))
    def enqueue(self, row, word, count):
        offered = 1 if count is None else count
        fitting = 0 if self.closed else min(offered, self.capacity - len(self.model))
        self.model += [(row, word)] * fitting
        refusal = tfptr.CancelledError if self.closed else TimeoutError
        try:
            if count is None:
                self.queue.enqueue((row, word), timeout=0)
            else:
                self.queue.enqueue_many((np.tile(np.int8(row), (count, 1)), [word] * count), 0)
        except refusal as error:
            assert error.enqueued == fitting < offered
        else:
            assert fitting == offered

    def expect(self, call, count):
        """`count` is None if the call must fail."""
        if count is None:
            with pytest.raises(EOFError if self.closed else TimeoutError):
                call(timeout=0)
            return
        taken, self.model = self.model[:count], self.model[count:]
        (padded, words), (lengths, _) = call(timeout=0, with_lengths=True)
        width = max((len(row) for row, _ in taken), default=0)
        assert padded.reshape(count, width).tolist() == [(r + [77] * 4)[:width] for r, _ in taken]
        assert words.ravel().tolist() == [word for _, word in taken]
        assert lengths.ravel().tolist() == [len(row) for row, _ in taken]

    @rule()
    def dequeue(self):
        self.expect(self.queue.dequeue, 1 if self.model else None)

    @rule(n=st.integers(0, 4))
    def dequeue_many(self, n):
        count = n if n <= len(self.model) else None
        self.expect(lambda **options: self.queue.dequeue_many(n, **options), count)

    @rule(n=st.integers(0, 4))
    def dequeue_up_to(self, n):
        count = n if n <= len(self.model) else (self.closed and len(self.model)) or None
        self.expect(lambda **options: self.queue.dequeue_up_to(n, **options), count)

    @rule(n=st.integers(1, 4), max_wait=st.sampled_from([0, 60]))
    def dequeue_batch(self, n, max_wait):
        count = min(n, len(self.model)) or None
        self.expect(lambda **options: self.queue.dequeue_batch(n, max_wait, **options), count)

    @precondition(lambda self: len(self.model) > 1)
    @rule()
    def close(self):
        self.queue.close(cancel_pending_enqueues=self.closed)
        self.closed = True

    @invariant()
    def agrees(self):
        assert (self.queue.size(), self.queue.is_closed()) == (len(self.model), self.closed)
        assert bool(self.tracker.GetSizes()[2]) == bool(self.model)


TestQueueMachine = QueueMachine.TestCase


@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_random_sequences_match_tensorflow(run_python):
    output = run_python(None, "tests/batching/queue_against_tensorflow.py", quiet=False)
    assert output.split() == [
        "Cancelled",
        "DeadlineExceeded",
        "InvalidArgument",
        "OutOfRange",
        "ok",
    ]
