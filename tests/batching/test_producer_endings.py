"""Producers at the end of a pool's task, of a `with` block, and of the queue's process."""

import asyncio
import multiprocessing
import time

import pytest

import tfptr
from tests.batching import producing

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def test_a_pool_may_kill_a_worker_whose_task_has_finished():
    queue = tfptr.PaddingFIFOQueue([int], shapes=[[]])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(producing.keep, (queue.producer(),))  # so that it is certainly not dropped
        pool.map(producing.send_kept, range(3), 1)
    time.sleep(0.05)
    assert not queue.is_closed() and queue.dequeue_many(3, timeout=0).tolist() == [0, 1, 2]
    queue.close()


def test_the_last_block_closes_a_producer():
    async def block():
        async with producer:
            await producer.aenqueue(0)

    with tfptr.PaddingFIFOQueue([int], shapes=[[]]) as queue, queue.producer() as producer:
        asyncio.run(block())
        producer.enqueue(1)
        assert repr(producer) == "<Producer of int64[]>"
    assert repr(producer) == "<Producer of int64[], closed>" and queue.size() == 2


@pytest.mark.parametrize("ending", ["raise KeyError", "pass"])
@pytest.mark.parametrize(
    "start",
    [
        "fork.Process(target=send, args=arguments).start()",
        "pool = ProcessPoolExecutor(1, fork); pool.submit(send, *arguments)",
    ],
)
def test_a_program_ends_though_a_producer_waits_for_room(run_python, start, ending):
    run_python(f"""
    import atexit, multiprocessing, os, signal
    atexit.register(os._exit, 0)  # the last thing to run
    from concurrent.futures import ProcessPoolExecutor
    import tfptr
    from tests.batching.producing import send

    signal.alarm(20)
    os.close(2), os.open(os.devnull, os.O_WRONLY)
    fork = multiprocessing.get_context("fork")
    queue = tfptr.PaddingFIFOQueue([int], shapes=[[]], capacity=1)
    arguments = queue.producer(), range(9)
    {start}
    queue.dequeue()
    {ending}
    """)


@pytest.mark.parametrize("early", ["queue.producer()", "None"])
def test_a_consumer_on_a_thread_may_outlast_the_main_one(run_python, early):
    script = f"""
    import threading, tfptr
    queue = tfptr.PaddingFIFOQueue([int], shapes=[[]])
    producer = {early}

    def consume():
        threading.main_thread().join()
        (producer or queue.producer()).enqueue(7)
        print(queue.dequeue())

    threading.Thread(target=consume).start()
    """
    assert run_python(script).strip() == "7"
