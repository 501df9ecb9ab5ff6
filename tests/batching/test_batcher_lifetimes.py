"""What a `Batcher` does when its callers, their loops and its owner go away."""

import asyncio
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import tfptr
from tests.batching.support import Recorder
from tfptr import Batcher


@contextmanager
def busy(**options):
    """A Batcher whose function is held inside its first batch."""
    recorder = Recorder(held=True)
    with Batcher(recorder, 1, **options) as batcher:
        batcher.submit(x=0, timeout=None)
        assert recorder.entered.wait(30)
        try:
            yield batcher, recorder
        finally:
            recorder.go.set()


def test_cancelled_and_expired_requests_give_up_their_room():
    async def main():
        task = asyncio.create_task(batcher.acall(x=4))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(0)
        with pytest.raises(tfptr.DeadlineExceededError):
            await batcher.acall(x=5, timeout=0.001)

    with busy(capacity=1, when_full="refuse") as (batcher, recorder):
        cancelled = batcher.submit(x=1)
        assert cancelled.cancel() and wait([cancelled], 0).done
        assert isinstance(batcher.submit(x=2, timeout=0.001).exception(30), TimeoutError)
        with pytest.raises(tfptr.DeadlineExceededError):
            batcher(x=3, timeout=0.001)
        asyncio.run(main())
        batcher.submit(x=6)
    assert recorder.rows() == [[0], [6]]
    assert batcher.stats()[:6] == (2, 0, 2, 3, 0, 0)


def test_a_caller_gets_the_room_of_a_request_that_expires():
    with busy(capacity=1) as (batcher, recorder):
        batcher.submit(x=1, timeout=0.02)
        batcher.submit(x=2, timeout=30)
    assert recorder.rows() == [[0], [2]]


def test_tasks_that_are_cancelled_while_they_wait_for_room_are_counted():
    async def main():
        tasks = [asyncio.create_task(batcher.acall(x=1)) for _ in range(5)]
        await asyncio.sleep(0)
        assert batcher.stats().waiting == 5
        for task in tasks:
            task.cancel()

    with busy(capacity=1) as (batcher, _):
        asyncio.run(main())
        assert batcher.stats()[:6] == (0, 0, 5, 0, 0, 0)


def test_a_timeout_ends_a_request_whose_batch_has_begun():
    recorder = Recorder(held=True)
    with Batcher(recorder, 1) as batcher:
        assert isinstance(batcher.submit(x=1, timeout=0.05).exception(30), TimeoutError)
        recorder.go.set()


def test_long_timeouts_keep_nothing_of_answered_requests():
    with Batcher(lambda x: x, 8, 0, timeout=1000) as batcher:
        for round in range(6):
            if round == 1:
                before = sys.getallocatedblocks()
            wait([batcher.submit(x=1) for _ in range(1000)])
            gc.collect(1)
        assert sys.getallocatedblocks() - before < 8000  # of which the recent waits are 3,096


def test_an_error_for_a_task_that_has_gone_is_not_logged():
    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, it: logged.append(it["message"]))
        for turns in range(40):
            tasks = [asyncio.create_task(batcher.acall(x=13)) for _ in range(4)]
            for _ in range(turns % 8):
                await asyncio.sleep(0)
                threading.Event().wait(0.0005)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        gc.collect()

    logged = []
    with Batcher(Recorder(), 1, capacity=1) as batcher:
        asyncio.run(main())
    assert batcher.stats().failed and not logged


def test_the_requests_of_a_closed_loop_are_dropped():
    with busy() as (batcher, recorder):
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # it would report the pending task
        task = loop.create_task(batcher.acall(x=1))
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
        recorder.go.set()
        assert asyncio.run(batcher.acall(x=2)) == 4
    assert recorder.rows() == [[0], [2]] and batcher.stats().cancelled == 1 and not task.done()


def test_an_owner_whose_method_is_the_function_answers_and_is_dropped():
    class Owner:
        def __init__(self):
            self.batcher = Batcher(self.double, max_wait=0.05, timeout=1000)

        def double(self, x):
            return 2 * x

    owner = Owner()
    thread, reference, future = owner.batcher._thread, weakref.ref(owner), owner.batcher.submit(x=1)
    del owner
    gc.collect()
    assert future.result(30) == 2
    for _ in range(100):
        gc.collect()
        thread.join(0.05)
        if not thread.is_alive():
            break
    assert reference() is None and not thread.is_alive()


def test_concurrent_swaps_return_each_function_once_and_never_while_it_runs():
    class Version:
        is_retired = False

        def __call__(self, x):
            threading.Event().wait(0.0002)
            return np.full(len(x), self.is_retired)

    def swap(new):
        old = batcher.swap(new)
        old.is_retired = True
        return old, batcher.submit(x=1)

    first, *later = versions = [Version() for _ in range(200)]
    with Batcher(first, 2, 0) as batcher, ThreadPoolExecutor(4) as pool:
        returned, futures = zip(*pool.map(swap, later), strict=True)
        assert not any(future.result(30) for future in futures)
        assert {*returned, batcher.swap(abs)} == {*versions}


def test_what_was_accepted_is_answered_before_the_program_exits(run_python):
    script = """
    import tfptr
    batcher, idle = tfptr.Batcher(lambda x: x + 1, max_wait=None), tfptr.Batcher(abs)
    batcher.submit(x=1).add_done_callback(lambda future: print(future.result()))
    """
    assert run_python(script).strip() == "2"


def test_closing():
    async def main():
        async with Batcher(Recorder(), max_wait=None) as batcher:
            task = asyncio.create_task(batcher.acall(x=1))
            await asyncio.sleep(0)
        with pytest.raises(tfptr.CancelledError, match="Batcher is closed"):
            await batcher.acall(x=2)
        with pytest.raises(tfptr.CancelledError, match="Batcher is closed"):
            batcher(x=2)
        batcher.close()
        return await task

    assert asyncio.run(main()) == 2


def test_a_dropped_batcher_answers_and_ends_its_thread():
    gc.disable()
    try:
        before = set(threading.enumerate())
        batcher = Batcher(Recorder(), max_wait=None)
        (thread,) = set(threading.enumerate()) - before
        future = batcher.submit(x=1)
        del batcher
        assert future.result(30) == 2
        thread.join(30)
        assert not thread.is_alive()
    finally:
        gc.enable()


def test_a_forked_child_is_told(run_python):
    run_python("""
        import os, warnings, tfptr
        warnings.simplefilter("ignore", DeprecationWarning)
        batcher = tfptr.Batcher(lambda x: x)
        if not (child := os.fork()):
            told = 0
            for call in batcher, batcher.submit, lambda x: batcher.swap(abs):
                try:
                    call(x=1)
                except tfptr.Error as error:
                    told += "fork" in str(error)
            batcher.close()
            os._exit(told != 3)
        assert os.waitpid(child, 0)[1] == 0 and batcher(x=1) == 1
    """)


def test_close_waits_for_the_answers_after_an_interrupted_close(run_python):
    run_python("""
        import signal, time, tfptr
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        batcher = tfptr.Batcher(lambda x: time.sleep(0.3) or x)
        future = batcher.submit(x=1)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            batcher.close()
        except KeyboardInterrupt:
            batcher.close()
        assert future.done()
    """)
