"""Signals at random moments in every call of the queue, and waits under gevent."""

import sys
from importlib.util import find_spec

import pytest

from tests.support import SANITIZED

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="3.10 runs handlers between any two steps"
)

# `interrupted(step)` repeats a step under a timer, and checks that each signal reached it.
HARNESS = """
    import gc, random, signal, time, numpy as np, tfptr
    from tfptr import PaddingFIFOQueue as Queue
    gc.disable()
    random.seed(0)

    def interrupt(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)

    # In a function of its own, since 3.13 can leave a loop's jump outside the enclosing `try`.
    def repeat(step):
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-4))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            step()
        # The signal is on its way. While a thread is being started it goes to one of NumPy's, and
        # 3.11 then notices it only after giving up the GIL.
        for _ in range(2000):
            time.sleep(1e-4)

    def interrupted(step, after=lambda error: None, times=600):
        for _ in range(times):
            try:
                repeat(step)
            except KeyboardInterrupt as error:
                after(error)
            else:
                raise AssertionError("a signal was swallowed")

    def program():
"""
NOTHING_LEFT = """
    program()
    figures = tfptr.stats()
    assert figures.live_bytes == figures.pinned_bytes == 0, figures
"""


@pytest.fixture
def run_interrupted(run_python):
    return lambda body: run_python(HARNESS + body + NOTHING_LEFT)


@pytest.mark.parametrize("word", ["int", "bytes", "np.bytes_"])
@pytest.mark.parametrize(
    "call",
    [
        "queue.dequeue()",
        "queue.dequeue_many(3, with_lengths=True)[0]",
        "queue.dequeue_up_to(2, 1.0)",
        "queue.dequeue_batch(10**6, 1e-4)",
        "first(queue.batches(2))",
    ],
)
def test_a_dequeue_gives_its_elements_or_leaves_them(run_interrupted, call, word):
    run_interrupted(f"""
        queue = Queue([int, {word}], Queue.Shapes([[], []]))
        got, sent = [], 0

        def first(batches):
            for batch in batches:
                return batch

        def step():
            nonlocal got
            if queue.size():
                got += [{call}]

        def refill(error=None):
            nonlocal sent
            while queue.size() < 600:
                queue.enqueue((sent, {1 if word == "int" else b"x"!r}))
                sent += 1

        refill()
        interrupted(step, refill, 300)
        got.append(queue.dequeue_batch(sent, 0))
        assert np.concatenate([np.ravel(batch[0]) for batch in got]).tolist() == [*range(sent)]
    """)


# A call that waits sees a signal only twenty times a second, so a small queue gets fewer.
ROOMY_AND_FULL = pytest.mark.parametrize(("capacity", "times"), [(-1, 500), (10, 8)])


@ROOMY_AND_FULL
@pytest.mark.parametrize("row", ["[7] * 9", "np.full(9, 7, 'i2')", "np.full(9000, 7)"])
def test_an_enqueue_is_whole_or_absent(run_interrupted, row, capacity, times):
    run_interrupted(f"""
        queue, row = Queue([int, bytes], Queue.Shapes([[-1], []]).Capacity({capacity})), {row}

        def check(error):
            assert error.__dict__.get("enqueued", 0) == 0
            rows, words = queue.dequeue_many(queue.size(), timeout=0)
            assert (rows == 7).all() and (words == b"word").all()

        interrupted(lambda: queue.enqueue((row, "word")), check, {times})
    """)


@ROOMY_AND_FULL
@pytest.mark.parametrize("sender", ["queue", "queue.producer()"])
def test_enqueue_many_says_how_many_got_in(run_interrupted, sender, capacity, times):
    run_interrupted(f"""
        queue, sent = Queue([int], Queue.Shapes([[]]).Capacity({capacity})), 0
        sender = {sender}

        def step():
            nonlocal sent
            sender.enqueue_many(range(7))
            sent += 7

        def check(error):
            nonlocal sent
            assert queue.size() == sent + getattr(error, "enqueued", 0)
            queue.dequeue_many(queue.size(), timeout=0)
            sent = 0

        interrupted(step, check, {times})
    """)


def test_making_and_closing_producers(run_interrupted):
    run_interrupted("""
        from tests.process.sharing import nothing_is_shared
        queue = Queue([int], shapes=[[]])

        def step():
            Queue([int], shapes=[[]]).producer()
            with queue.producer() as producer:
                producer.enqueue(1)

        def check(error):
            nonlocal queue
            if queue.is_closed():  # the `with` has passed the interrupt on
                assert "KeyboardInterrupt" in str(queue._shared.cause())
                queue = Queue([int], shapes=[[]])

        step()
        interrupted(step, check, 300)
        del queue
        assert nothing_is_shared()
    """)


def test_making_closing_and_dropping(run_interrupted):
    run_interrupted("""
        attrs = Queue.Shapes([[-1]]).SharedName("rows")

        def step():
            queue = Queue([int], attrs)
            queue.enqueue([1, 2])
            Queue([int], attrs).close(error=OSError())
            assert queue.is_closed() and queue.size() == 1

        step()  # the first queue imports modules, and CPython's importer can swallow a signal
        interrupted(step)
        assert not Queue([int], attrs).is_closed()
    """)


@pytest.mark.skipif(not find_spec("gevent"), reason="gevent is not installed")
@pytest.mark.skipif(SANITIZED, reason="greenlet copies stacks, with the sanitizer's red zones")
def test_a_wait_lets_other_greenlets_run(run_python, monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "1")  # or gevent turns it on, with a warning
    run_python("""
        from gevent import monkey; monkey.patch_all()
        import gevent, tfptr
        queue = tfptr.PaddingFIFOQueue([int], tfptr.PaddingFIFOQueue.Shapes([[]]).Capacity(1))
        consumer = gevent.spawn(lambda: [queue.dequeue_batch(9, 0.01).tolist() for _ in "ab"])
        for number in range(2):
            gevent.sleep(0.05)
            queue.enqueue(number)
        assert consumer.get(30) == [[0], [1]]
        producer = gevent.spawn(queue.enqueue_many, range(3))
        gevent.sleep(0.01)
        producer.kill()
        assert queue.dequeue_up_to(1).tolist() == [0]
        try:
            queue.dequeue(timeout=0.01)
        except TimeoutError:
            assert tfptr.stats().live_bytes == 0
        else:
            raise AssertionError("a killed producer went on")
    """)


@pytest.mark.skipif(not find_spec("gevent"), reason="gevent is not installed")
@pytest.mark.skipif(SANITIZED, reason="greenlet copies stacks, with the sanitizer's red zones")
def test_batchers_and_producers_let_other_greenlets_run(run_python, monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "1")
    run_python("""
        from gevent import monkey; monkey.patch_all()
        import gevent, tfptr
        with tfptr.Batcher(lambda x: -x, 2, None, capacity=1, timeout=30) as batcher:
            calls = [gevent.spawn(batcher, x=number) for number in range(7)]
            assert batcher.submit(x=[1], timeout=0.01).exception() is not None
            assert batcher.submit(x=7).result() == -7
            assert [call.get(30) for call in calls] == [-number for number in range(7)]
        queue = tfptr.PaddingFIFOQueue([int], shapes=[[]], capacity=1)
        gevent.spawn(queue.producer().enqueue_many, range(3))
        assert [queue.dequeue(timeout=30) for _ in range(3)] == [0, 1, 2]
    """)


def test_an_interrupted_caller_leaves_a_batcher_serving(run_interrupted):
    run_interrupted("""
        with tfptr.Batcher(lambda x: -x, max_wait=0, padding_values=0, trim="x") as batcher:

            def step():
                assert batcher(x=[1, 2]).tolist() == [-1, -2]
                batcher.submit(x=[3])

            interrupted(step)
            step()
        assert batcher.stats().waiting == 0
    """)


@pytest.mark.parametrize(
    "wait",
    ["f.result(); f.done(); f.exception()", "f.cancel()", "wait([f])", "[*as_completed([f])]"],
)
def test_an_interrupted_future_cannot_stall_a_batcher(run_interrupted, wait):
    run_interrupted(f"""
        from concurrent.futures import as_completed, wait
        from tests.interrupting import Countdown
        from tfptr.batching import futures
        futures._LOCK_PATIENCE = 0.005
        import time
        with tfptr.Batcher(lambda x: time.sleep(0.002) or -x, 1) as batcher:
            for moment in range(60):
                names = {{"f": batcher.submit(x=1), "wait": wait, "as_completed": as_completed}}
                Countdown(moment).run(compile({wait!r}, "", "exec"), names)
                assert batcher.submit(x=2).result(10) == -2
    """)


def test_a_batcher_answers_after_an_interrupted_swap_or_close(run_interrupted):
    run_interrupted("""
        batcher = tfptr.Batcher(lambda x: -x, max_wait=0)

        def step():
            batcher.swap(lambda x: -x)
            batcher.stats()

        interrupted(step, times=200)
        assert batcher(x=[1]).tolist() == [-1]
        last = batcher.submit(x=[2])
        interrupted(batcher.close, times=50)
        batcher.close()
        assert last.result(10).tolist() == [-2]
    """)
