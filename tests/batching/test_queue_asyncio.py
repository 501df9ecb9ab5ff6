"""The awaitable calls, and what waiting costs."""

import asyncio
import gc
import os
import random
import threading
import time

import pytest

import tfptr
from tfptr import PaddingFIFOQueue as Queue


def scalars(capacity=-1):
    return Queue([int], shapes=[[]], capacity=capacity)


def test_every_call_has_an_awaitable_form():
    queue = scalars(1)

    async def produce():
        with queue:
            await queue.aenqueue(0)
            await queue.aenqueue(1)
            await queue.aenqueue_many(range(2, 10))

    async def main():
        producer = asyncio.create_task(produce())
        got = [await queue.adequeue(), await queue.adequeue_many(2), await queue.adequeue_up_to(2)]
        got.append(await queue.adequeue_batch(2, None))
        got += [batch async for batch in queue.abatches(2)]
        await producer
        return [each.tolist() for each in got]

    assert asyncio.run(main()) == [0, [1, 2], [3, 4], [5, 6], [7, 8], [9]]


def test_times_and_errors():
    queue = scalars(2)

    async def main():
        with pytest.raises(tfptr.DeadlineExceededError):
            await queue.adequeue(timeout=0.01)
        threading.Timer(0.02, queue.enqueue, (1,)).start()
        assert (await queue.adequeue_batch(9, 0.01)).tolist() == [1]
        with pytest.raises(TimeoutError, match="2 of 3"):
            await queue.aenqueue_many([1, 2, 3], 0.01)
        queue.close(error=OSError())
        with pytest.raises(tfptr.OutOfRangeError, match="OSError"):
            async for batch in queue.abatches(9):
                assert batch.tolist() == [1, 2]

    asyncio.run(main())


def test_consumers_cancelled_after_they_were_served_put_everything_back_in_order():
    queue = scalars()

    async def main():
        tasks = [asyncio.create_task(queue.adequeue_many(2)) for _ in range(3)]
        await asyncio.sleep(0)
        queue.enqueue_many(range(7))
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(main())
    assert queue.dequeue_many(7, timeout=0).tolist() == list(range(7))


def test_random_cancellations_lose_no_element():
    queue, got, rng = scalars(4), [], random.Random(0)

    def produce():
        with queue:
            for number in range(3000):
                queue.enqueue(number)

    async def take():
        got.extend((await queue.adequeue_batch(rng.randint(1, 9), 0.0002)).tolist())

    async def main():
        while not queue.is_closed() or queue.size():
            tasks = [asyncio.create_task(take()) for _ in range(6)]
            for task in rng.sample(tasks, 4):
                await asyncio.sleep(0)
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    producer = threading.Thread(target=produce)
    producer.start()
    asyncio.run(main())
    producer.join()
    assert sorted(got) == list(range(3000))


def test_a_cancelled_enqueue_says_how_many_got_in():
    queue = scalars(2)

    async def produce():
        try:
            await queue.aenqueue_many(range(5))
        except asyncio.CancelledError as error:
            return error.enqueued

    async def main():
        task = asyncio.create_task(produce())
        await asyncio.sleep(0)
        task.cancel()
        return await task

    assert asyncio.run(main()) == queue.size() == 2


def test_waiting_tasks_need_no_thread_and_few_descriptors():
    queue = scalars()

    async def main():
        threads, descriptors = threading.active_count(), len(os.listdir("/proc/self/fd"))
        tasks = [asyncio.create_task(queue.adequeue()) for _ in range(5000)]
        await asyncio.sleep(0)
        assert threading.active_count() == threads
        assert len(os.listdir("/proc/self/fd")) <= descriptors + 2
        queue.enqueue_many(range(5000))
        assert await asyncio.gather(*tasks) == list(range(5000))
        assert len(os.listdir("/proc/self/fd")) <= descriptors

    asyncio.run(main())


def test_a_loop_that_is_closed_under_a_waiter_gives_up_its_claim():
    queue, loop = scalars(), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it would report the pending task
    loop.create_task(queue.adequeue_many(2))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    queue.enqueue(1)
    del loop
    gc.collect()
    assert queue.dequeue(timeout=0) == 1


def test_waiting_threads_never_wake():
    def wake_ups(thread):
        with open(f"/proc/self/task/{thread.native_id}/status") as status:
            return [line for line in status if line.startswith("voluntary")]

    queue = scalars()
    queue.enqueue(0)
    waiter = threading.Thread(target=queue.dequeue_many, args=(2,))
    waiter.start()
    while queue.size():
        time.sleep(0.001)
    time.sleep(0.3)
    before = wake_ups(waiter)
    time.sleep(0.2)
    after = wake_ups(waiter)
    queue.enqueue(1)
    waiter.join()
    assert before == after
