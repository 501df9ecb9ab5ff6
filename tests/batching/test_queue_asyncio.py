"""The awaitable calls, and what waiting costs."""

import asyncio
import gc
import os
import random
import threading
import time

import pytest

import tfptr
from tests.batching.support import scalars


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


@pytest.mark.parametrize("is_served_first", [False, True])
def test_a_loop_that_is_closed_under_its_waiters_takes_and_gives_nothing(is_served_first):
    queue, full, loop = scalars(), scalars(1), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it would report the pending tasks
    calls = queue.adequeue(), queue.adequeue(), full.aenqueue_many([1, 2])
    tasks = [loop.create_task(call) for call in calls]
    loop.run_until_complete(asyncio.sleep(0))
    if is_served_first:
        queue.enqueue_many([1, 2])
    loop.close()
    if not is_served_first:
        queue.enqueue_many([1, 2])
    assert queue.dequeue_many(2, timeout=0).tolist() == [1, 2]
    assert full.dequeue_batch(9, 0).tolist() == [1]
    del tasks, calls, loop
    gc.collect()
    assert queue.size() == 0


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("other_is_a_thread", [False, True])
def test_the_end_waits_for_an_element_that_may_come_back(cancels, other_is_a_thread):
    queue = scalars()

    async def drain():
        if other_is_a_thread:
            return await asyncio.to_thread(lambda: [it.tolist() for it in queue.batches(1)])
        return [it.tolist() async for it in queue.abatches(1)]

    async def main():
        first, other = asyncio.create_task(queue.adequeue()), asyncio.create_task(drain())
        await asyncio.sleep(0.02)
        queue.enqueue(7)
        queue.close()
        if cancels:
            first.cancel()
        return await other

    assert asyncio.run(main()) == ([[7]] if cancels else [])


def test_a_thread_does_not_wait_for_its_own_task_at_the_end():
    queue = scalars()

    async def main():
        task = asyncio.create_task(queue.adequeue())
        await asyncio.sleep(0)
        threading.Timer(0.02, lambda: (queue.enqueue(7), queue.close())).start()
        for _ in "ab":
            with pytest.raises(tfptr.OutOfRangeError):
                queue.dequeue(timeout=30)
        return await task

    assert asyncio.run(main()) == 7


def test_a_forked_child_leaves_its_parents_wake_up_alone(run_python):
    run_python("""
        import asyncio, os, warnings, tfptr
        warnings.simplefilter("ignore", DeprecationWarning)

        async def main():
            queue = tfptr.PaddingFIFOQueue([int], shapes=[[]])
            waiter = queue.adequeue()
            task = asyncio.create_task(waiter)
            await asyncio.sleep(0)
            queue.enqueue(7)
            if not (child := os.fork()):
                waiter.close()
                os._exit(queue.size() != 1)
            assert os.waitpid(child, 0)[1] == 0
            assert await asyncio.wait_for(task, 10) == 7

        asyncio.run(main())
    """)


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
