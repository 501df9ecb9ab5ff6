"""The queue among threads, signals, forks and interpreter exit."""

import itertools
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfptr
from tests.batching.support import scalars
from tests.process.sharing import soon
from tfptr import PaddingFIFOQueue as Queue


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def test_a_batch_may_exceed_the_capacity(pool):
    queue = scalars(2)
    batch = pool.submit(queue.dequeue_many, 7, 30)
    queue.enqueue_many(range(6), timeout=30)
    assert queue.size() == 0
    queue.enqueue(6)
    assert batch.result().tolist() == list(range(7))


def test_a_waiting_consumer_keeps_its_place(pool):
    queue = scalars()
    queue.enqueue(0)
    first = pool.submit(queue.dequeue_many, 3, 30)
    soon(lambda: queue.size() == 0)
    queue.enqueue(1)
    with pytest.raises(TimeoutError):
        queue.dequeue(timeout=0.12)
    queue.enqueue_many([2, 3])
    assert (first.result().tolist(), queue.dequeue()) == ([0, 1, 2], 3)


def test_a_timeout_loses_nothing():
    queue = scalars(3)
    with pytest.raises(TimeoutError, match="3 of 5") as error:
        queue.enqueue_many(range(5), timeout=np.float32(0.01))
    assert error.value.enqueued == 3
    start = time.perf_counter()
    with pytest.raises(tfptr.DeadlineExceededError):
        queue.dequeue_up_to(4, timeout=0.07)
    assert time.perf_counter() - start >= 0.07
    assert queue.dequeue_many(3, timeout=float("inf")).tolist() == [0, 1, 2]


def test_max_wait_runs_from_the_first_element(pool):
    queue = scalars()
    batch = pool.submit(queue.dequeue_batch, 8, 0.06, 30)
    time.sleep(0.1)
    start = time.monotonic()
    queue.enqueue_many([1, 2])
    assert batch.result().tolist() == [1, 2]
    assert time.monotonic() - start >= 0.06
    queue.enqueue_many(range(3))
    assert queue.dequeue_batch(2, max_wait=600).tolist() == [0, 1]
    assert queue.dequeue_batch(2, max_wait=600, timeout=0.01).tolist() == [2]


@pytest.mark.parametrize("cancel", [False, True])
def test_close_and_a_waiting_enqueue(pool, cancel):
    queue = scalars(1)
    pending = pool.submit(queue.enqueue_many, [1, 2, 3], 30)
    soon(queue.size)
    queue.close(cancel)
    assert queue.dequeue_up_to(5).tolist() == ([1] if cancel else [1, 2, 3])
    assert isinstance(pending.exception(), tfptr.CancelledError if cancel else type(None))


@pytest.mark.parametrize("cancel", [False, True])
def test_each_accepted_element_arrives_once_and_in_order(pool, cancel):
    queue = Queue([np.int32], Queue.Shapes([[-1]]).Capacity(8))
    enough = threading.Event()

    def produce(producer):
        rng, sent = random.Random(producer), 0
        while True:
            count, timeout = rng.randint(1, 3), rng.choice([None, 0, 0.0005])
            rows = np.int32([[producer, sent + i, *[9] * (sent % 3)] for i in range(count)])
            try:
                queue.enqueue(rows[0], timeout) if count == 1 else queue.enqueue_many(rows, timeout)
                sent += count
            except TimeoutError as error:
                sent += error.enqueued
            except tfptr.CancelledError as error:
                return [[producer, i] for i in range(sent + error.enqueued)]

    def consume(seed):
        rng, received = random.Random(seed), []
        calls = [queue.dequeue_many, queue.dequeue_up_to, lambda n, t: queue.dequeue_batch(n, 0, t)]
        while True:
            call = rng.choice(calls)
            try:
                received += call(rng.randint(1, 12), rng.choice([0, 0.001]))[:, :2].tolist()
            except TimeoutError:
                pass
            except EOFError:
                if call is not calls[0]:
                    return received
            if len(received) > 500:
                enough.set()

    sent, received = pool.map(produce, range(8)), pool.map(consume, range(8))
    assert enough.wait(60) or queue.close(True)
    queue.close(cancel)
    sent, received = list(sent), list(received)
    assert sorted(itertools.chain(*received)) == list(itertools.chain(*sent))
    for rows in received:
        assert sorted(rows, key=lambda row: row[0]) == sorted(rows)


def test_close_races_with_every_call(pool):
    def hammer(attrs, role):
        queue, moved = Queue([int], attrs), 0
        try:
            for _ in range(20):
                moved += 1 if role % 2 and not queue.enqueue(1) else -len(queue.dequeue_batch(2, 0))
        except (tfptr.CancelledError, EOFError):
            pass
        queue.close(cancel_pending_enqueues=True)
        return moved

    for round_ in range(60):
        attrs = Queue.Shapes([[]]).Capacity(2).SharedName(f"race{round_}")
        queue = Queue([int], attrs)
        assert sum(pool.map(hammer, [attrs] * 4, range(4))) == queue.size()


@pytest.mark.parametrize("call", ["dequeue_many(3)", "dequeue_batch(3, 600)", "enqueue(9)"])
def test_ctrl_c_ends_a_wait_and_loses_nothing(run_python, call):
    run_python(f"""
        import os, signal, threading, tfptr
        signal.signal(signal.SIGINT, signal.default_int_handler)
        queue = tfptr.PaddingFIFOQueue([int], tfptr.PaddingFIFOQueue.Shapes([[]]).Capacity(2))
        queue.enqueue_many([1, 2])
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            queue.{call}
        except KeyboardInterrupt as interrupt:
            assert vars(interrupt) == ({{"enqueued": 0}} if "{call}" == "enqueue(9)" else {{}})
            assert queue.dequeue_batch(9, 0).tolist() == [1, 2]
        else:
            raise AssertionError("not interrupted")
    """)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 runs handlers between any two steps")
@pytest.mark.parametrize("with_lengths", [False, True])
def test_an_interrupt_at_any_moment_of_a_dequeue_loses_nothing(run_python, with_lengths):
    run_python(f"""
        import signal, tfptr
        queue = tfptr.PaddingFIFOQueue([int], tfptr.PaddingFIFOQueue.Shapes([[]]))
        queue.enqueue_many(range(200_000))
        armed, interrupts, batches = False, 0, []

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        while queue.size():
            try:
                armed = True
                batches += [queue.dequeue_many(4, 0, {with_lengths})]
                armed = False
            except KeyboardInterrupt:
                interrupts += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        rows = [batch[0] if {with_lengths} else batch for batch in batches]
        assert interrupts and [n for row in rows for n in row.tolist()] == list(range(200_000))
        del batches, rows
        assert tfptr.stats().live_bytes == 0
    """)


BLOCKED_THREADS = """
    import os, threading, time, warnings, tfptr
    attrs = tfptr.PaddingFIFOQueue.Shapes([[]]).Capacity(1)
    short, full = tfptr.PaddingFIFOQueue([int], attrs), tfptr.PaddingFIFOQueue([int], attrs)
    short.enqueue(1)
    threading.Thread(target=short.dequeue_many, args=(2,), daemon=True).start()
    threading.Thread(target=full.enqueue_many, args=([1, 2],), daemon=True).start()
    while short.size() or not full.size():
        time.sleep(0.001)
"""


def test_exit_is_clean_with_blocked_daemon_threads(run_python):
    assert run_python(BLOCKED_THREADS + "    print('exiting')") == "exiting\n"


def test_a_forked_child_has_the_elements_and_no_waiters(run_python):
    run_python(
        BLOCKED_THREADS
        + """
    warnings.simplefilter("ignore", DeprecationWarning)
    if not (child := os.fork()):
        assert short.dequeue(timeout=5) == full.dequeue(timeout=5) == 1
        full.enqueue(7, timeout=5)
        assert full.dequeue() == 7
        raise SystemExit
    assert os.waitpid(child, 0)[1] == 0
    assert full.dequeue_many(2).tolist() == [1, 2]
    """
    )
