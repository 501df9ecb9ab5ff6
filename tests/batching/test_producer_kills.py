"""Kills producers and consumers at random moments. Each script runs in a small process of its own,
which forks quickly."""

import pytest

HARNESS = """
    import os, random, signal, time, warnings
    from multiprocessing import get_context
    import numpy as np, tfptr
    from tests.batching.producing import numbered_row
    from tests.process.sharing import descriptors, nothing_is_shared, soon

    warnings.simplefilter("ignore", DeprecationWarning)
    context, rng = get_context("fork"), random.Random(0)

    def new_queue():
        capacity = rng.choice([1, 8, 300])
        return tfptr.PaddingFIFOQueue([int, np.int32], shapes=[[], [None]], capacity=capacity)

    def produce(producer, owner, returned):
        try:
            while True:
                producer.enqueue((owner, numbered_row(returned[owner])), timeout=30)
                returned[owner] += 1
        except tfptr.CancelledError:
            producer.close()

    def start(target, *arguments):
        child = context.Process(target=target, args=arguments)
        child.start()
        return child

    def repeat(trial, times):
        trial()
        soon(nothing_is_shared)
        before = len(descriptors())
        for _ in range(times):
            trial()
        soon(lambda: nothing_is_shared() and len(descriptors()) <= before)
        soon(lambda: len(os.listdir("/proc/self/task")) <= 3)
        assert tfptr.stats().live_bytes == 0
"""


@pytest.fixture
def run(run_python):
    return lambda script: run_python(HARNESS + script, env={"OPENBLAS_NUM_THREADS": "1"})


def test_what_a_killed_producer_had_enqueued_arrives_once_and_whole(run):
    run("""
    def trial():
        queue, returned, got = new_queue(), tfptr.LongPointer.shared(2), [0, 0]
        children = [start(produce, queue.producer(), owner, returned) for owner in (0, 1)]
        moment, is_alive = time.monotonic() + rng.uniform(0, 0.012), True
        try:
            while True:
                if is_alive and time.monotonic() > moment:
                    is_alive = children[0].kill()
                try:
                    (owners, rows), (_, lengths) = queue.dequeue_batch(
                        rng.randint(1, 9), 0, 0.001 if is_alive else 30, with_lengths=True
                    )
                except tfptr.DeadlineExceededError:
                    assert is_alive
                    continue
                for owner, row, (length,) in zip(owners, rows, lengths):
                    assert np.array_equal(row[:length], numbered_row(got[owner]))
                    got[owner] += 1
        except tfptr.OutOfRangeError as end:
            assert f"process {children[0].pid} ended without closing" in str(end), end
        for child in children:
            child.join(30)
        assert [child.exitcode for child in children] == [-signal.SIGKILL, 0]
        # The one that was killed may not have lived to count its last.
        assert got[0] - returned[0] in (0, 1) and got[1] == returned[1], (got, returned.tolist())

    repeat(trial, 200)
    """)


def test_producers_raise_when_their_consumer_is_killed(run):
    run("""
    def consume(pipe, is_reading):
        queue = new_queue()
        pipe.send(queue.producer())
        while is_reading:
            queue.dequeue()
        time.sleep(60)

    def trial():
        (ours, theirs), returned = context.Pipe(), tfptr.LongPointer.shared(2)
        rng.random()
        consumer = start(consume, theirs, rng.random() < 0.7)
        producer = ours.recv()
        other = start(produce, producer, 1, returned)
        signal.signal(signal.SIGALRM, lambda *_: consumer.kill())
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.012))
        produce(producer, 0, returned)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        for child in consumer, other:
            child.join(30)
        assert (consumer.exitcode, other.exitcode) == (-signal.SIGKILL, 0)

    repeat(trial, 150)
    """)
