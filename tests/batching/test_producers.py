"""Producers, one promise at a time. A producer works in the queue's own process too."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import tfptr
from tests.batching import producing
from tests.batching.support import scalars
from tests.process.sharing import FORK, METHODS, descriptors, shared_bytes, soon
from tests.support import Ledger
from tfptr import PaddingFIFOQueue as Queue

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.usefixtures("leaves_nothing_shared"),
]


def start(context, target, *arguments):
    child = context.Process(target=target, args=arguments, daemon=True)
    child.start()
    return child


def drain(queue):
    """The elements, and the text of the error that closed the queue."""
    got = []
    try:
        for batch in queue.batches(8, timeout=30):
            got += batch.tolist()
    except tfptr.OutOfRangeError as end:
        assert isinstance(end.__cause__, tfptr.ProducerError) and str(end.__cause__) in str(end)
        return got, str(end.__cause__)
    return got, None


@pytest.mark.parametrize("method", METHODS)
def test_workers_feed_one_bucketed_queue(method):
    context = multiprocessing.get_context(method)
    shapes = {"owner": [], "row": [None]}
    queue = Queue({"owner": int, "row": np.int32}, shapes=shapes, capacity=16, buckets=[20])
    producer, got = queue.producer(), {owner: ([], []) for owner in range(4)}

    def feed():
        with queue, ProcessPoolExecutor(1, context) as pool:
            children = [start(context, producing.send_rows, producer, it, 500) for it in (0, 1)]
            list(pool.map(partial(producing.send_rows, producer, count=500), (2, 3), chunksize=2))
            for child in children:
                child.join()

    feeder = threading.Thread(target=feed)
    feeder.start()
    for batch, mask in queue.batches(8, max_tokens=200, with_mask=True, timeout=60):
        lengths, numbers = mask["row"].sum(1), batch["row"][:, 0]
        assert batch["row"].size <= 200 and len({*(lengths > 20)}) == 1
        assert (lengths == numbers % 40 + 1).all()
        for owner, number in zip(batch["owner"], numbers.tolist(), strict=True):
            got[owner][number % 40 >= 20].append(number)
    feeder.join()
    expected = tuple([it for it in range(500) if (it % 40 >= 20) == long] for long in (False, True))
    assert all(each == expected for each in got.values())


def test_every_kind_of_component_arrives_as_it_would_from_a_thread():
    types = [bytes, "S", "S4", bool, np.float16, np.complex64, np.uint8, int, bytes]
    shapes = [[None], [], [], [None, 2], [], [None], [None], [0], []]
    rows = [
        ["a", b"\0b", ""],
        "word",
        b"abc",
        [[True, False]],
        0.5,
        [1j],
        np.arange(9)[::2],
        [],
        b"",
    ]
    empty = [[], "", "", np.empty((0, 2), bool), 1, [], b"xyz", [], "é"]
    direct, fed = Queue(types, shapes=shapes), Queue(types, shapes=shapes)
    for target in direct, pickle.loads(pickle.dumps(fed.producer())):
        target.enqueue(rows)
        target.enqueue(tuple(empty))
        target.enqueue_many([[each] * 2 for each in rows])
    assert repr(fed.dequeue_many(4, timeout=0)) == repr(direct.dequeue_many(4))


@pytest.mark.parametrize(
    ("call", "element", "timeout"),
    [
        ("enqueue", ([1], [1]), None),
        ("enqueue", ([1.5], 1), None),
        ("enqueue", ([1] * 5, 1), None),
        ("enqueue", {"a": [1], "c": 1}, None),
        ("enqueue", ([1], 1), -1),
        ("enqueue_many", ([[1]], [1, 2]), None),
    ],
)
def test_it_refuses_what_the_queue_would_in_the_same_words(call, element, timeout):
    queue, messages = Queue({"a": int, "b": int}, shapes=[[None], []], pad_to=[4]), []
    producer = queue.producer()
    producer.enqueue(([1], 1))
    for target in queue, producer:
        with pytest.raises(tfptr.ArgumentError) as refusal:
            getattr(target, call)(element, timeout)
        messages.append((refusal.type, str(refusal.value)))
    assert messages[0] == messages[1] and queue.size() == 1
    del refusal


def test_the_capacity_holds_across_producers_and_threads():
    queue = scalars(3)
    first, second = queue.producer(), queue.producer()
    first.enqueue(0, timeout=0)
    queue.enqueue(1)
    with pytest.raises(tfptr.DeadlineExceededError, match="1 of 2") as late:
        second.enqueue_many([2, 9], timeout=0.01)
    assert late.value.enqueued == 1
    del late
    for target in first, queue:
        with pytest.raises(tfptr.DeadlineExceededError):
            target.enqueue(9, timeout=0)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(first.enqueue_many, range(3, 20))
        assert queue.dequeue() == 0
        soon(lambda: queue.size() == 3)
        assert queue.dequeue_many(19, timeout=30).tolist() == list(range(1, 20))
        waiting.result()


def test_it_holds_while_a_local_enqueue_races_a_producers():
    def flood():
        with producer, suppress(tfptr.CancelledError):
            while True:
                with suppress(tfptr.DeadlineExceededError):
                    producer.enqueue(0, timeout=0)

    with scalars(2) as queue:
        producer = queue.producer()
        child = start(multiprocessing.get_context("fork"), flood)
        soon(queue.size)
        for _ in range(20_000):
            queue.dequeue(timeout=0)
            with suppress(tfptr.DeadlineExceededError):
                queue.enqueue(1, timeout=0)
            assert queue.size() <= 2
            soon(queue.size)
    child.join()


def test_max_wait_counts_from_the_enqueue_and_takes_all_that_has_come():
    queue = scalars()
    with queue.producer() as producer, ThreadPoolExecutor(1) as pool:
        producer.enqueue(0)
        time.sleep(0.3)
        began = time.monotonic()
        assert queue.dequeue_batch(9, 0.3).tolist() == [0] and time.monotonic() - began < 0.29
        waiting = pool.submit(queue.dequeue_batch, 9, 0.5)
        for number in range(3):
            time.sleep(0.01)
            producer.enqueue(number)
        assert waiting.result().tolist() == [0, 1, 2]


def test_elements_of_any_size_get_through():
    queue, sizes = (
        Queue([np.uint8], shapes=[[None]]),
        [9, 3 << 20, 9, 70 << 20, 0, 1 << 19, 70 << 20],
    )
    with queue.producer() as producer:
        for size in sizes:
            producer.enqueue(np.resize(np.arange(251, dtype=np.uint8), size), timeout=30)
        for size in sizes:
            row = queue.dequeue(timeout=0)
            assert len(row) == size and (not size or row[-1] == (size - 1) % 251)
        producer.enqueue_many(np.ones((30_000, 100), np.uint8), timeout=30)
        assert queue.dequeue_many(30_000, timeout=0).all()


def test_closing_a_producer_leaves_the_queue_open():
    queue = scalars()
    producer = queue.producer()
    start(FORK, producing.send, producer, [0]).join()
    start(FORK, tfptr.Producer.close, producer).join()
    producing.send_one(producer, 1)
    with pytest.raises(tfptr.CancelledError, match="producer is closed"):
        producer.enqueue(9)
    producer.close()
    start(FORK, lambda: (producer.enqueue(2), producer.close())).join()
    queue.producer().enqueue(3)
    assert not queue.is_closed()
    queue.close()
    assert drain(queue) == ([0, 1, 2, 3], None)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ending", ["return", "raise", "exit", "with"])
def test_a_process_that_leaves_it_open_closes_the_queue(method, ending):
    queue = scalars()
    child = start(
        multiprocessing.get_context(method), producing.leave_open, queue.producer(), ending
    )
    words = "closed its producer after KeyError: 'no such word'"
    words = words if ending == "with" else "ended without closing its producer"
    assert drain(queue) == ([1], f"process {child.pid} {words}")
    child.join()
    queue.close()
    with pytest.raises(tfptr.CancelledError, match="closed"):
        queue.producer().enqueue(1)


@pytest.mark.parametrize("method", METHODS)
def test_so_does_one_that_dies_before_it_has_begun(method):
    queue = scalars()
    child = start(multiprocessing.get_context(method), producing.idle, queue.producer())
    child.kill()
    assert drain(queue) == ([], f"process {child.pid} ended without closing its producer")
    child.join()


@pytest.mark.parametrize("method", METHODS)
def test_a_pools_workers_close_the_producer_that_they_were_started_with(method):
    context, queue = multiprocessing.get_context(method), scalars()
    options = {"initializer": producing.keep, "initargs": (queue.producer(),)}
    with ProcessPoolExecutor(2, context, **options) as executor:
        executor.submit(producing.send_kept, 0).result()
    with context.Pool(2, maxtasksperchild=1, **options) as pool:
        pool.map(producing.send_kept, [1], 1)
        pool.close()
        pool.join()
    time.sleep(0.05)  # for the threads that watch children
    queue.close()
    assert drain(queue) == ([0, 1], None)


def test_but_not_a_worker_that_fails():
    queue = scalars()
    with FORK.Pool(1, producing.keep, (queue.producer(),)) as pool:
        pool.map_async(producing.send_kept, [1, -1])
        got, error = drain(queue)
    assert got == [1] and "without closing" in error


def test_a_producers_own_child_does_not_hide_its_death():
    def parent():
        producer.enqueue(1)
        ours.close()
        if not os.fork():
            theirs.poll(60)

    queue, (ours, theirs) = scalars(), FORK.Pipe()
    producer = queue.producer()
    child = start(FORK, parent)
    got, error = drain(queue)
    assert got == [1] and "without closing" in error
    ours.close()
    child.join()


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_waiting_producer_raises_when_the_queue_goes(ending):
    queue = scalars(1)
    producer = queue.producer()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(producer.enqueue_many, [1, 2])
        soon(queue.size)
        if ending == "close":
            queue.close()
            assert drain(queue) == ([1], None)
        del queue
        error = waiting.exception(30)
    assert isinstance(error, tfptr.CancelledError) and error.enqueued == 1
    with pytest.raises(tfptr.CancelledError, match="closed"):
        pickle.loads(pickle.dumps(producer)).enqueue(1)


def test_a_refusal_of_memory_reaches_the_consumer_and_loses_nothing():
    queue, ledger = Queue([np.uint8], shapes=[[None]]), Ledger()
    with queue, queue.producer() as producer:
        ledger.allow(1000)
        producer.enqueue(np.ones(5000, np.uint8))
    with pytest.raises(tfptr.OutOfMemoryError, match="max_bytes"):
        queue.dequeue()
    tfptr.configure(max_bytes=0)
    assert [batch.sum() for batch in queue.batches(2, timeout=30)] == [5000]


def test_a_timeout_holds_while_the_queues_process_is_stopped(monkeypatch):
    def consume():
        queue = scalars()
        theirs.send(queue.producer())
        time.sleep(60)

    monkeypatch.setattr("tfptr.batching.producer._TRANSIT_PATIENCE", 0.05)
    ours, theirs = FORK.Pipe()
    child = start(FORK, consume)
    message = ours.recv_bytes()
    os.kill(child.pid, signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    with pickle.loads(message) as producer:
        with pytest.raises(tfptr.DeadlineExceededError, match="had not taken"):
            producer.enqueue(1, timeout=0)
        child.kill()
        with pytest.raises(tfptr.CancelledError, match="process has ended"):
            producer.enqueue(1)
    child.join()


def test_tasks_wait_their_turns_and_can_give_up():
    queue = scalars(1)
    producer = queue.producer()

    async def main():
        tasks = [asyncio.create_task(producer.aenqueue(number)) for number in range(200)]
        with pytest.raises(tfptr.DeadlineExceededError):
            await asyncio.sleep(0.01)
            await producer.aenqueue_many([9], timeout=0.01)
        for task in tasks[1:100]:
            task.cancel()
        return (await queue.adequeue_many(101, timeout=30)).tolist()

    assert asyncio.run(main()) == [0, *range(100, 200)]


def test_threads_share_a_producer():
    queue = Queue([int, int], shapes=[[], []], capacity=5)
    with queue.producer() as producer, ThreadPoolExecutor(4) as pool:
        for owner in range(4):
            pool.submit(lambda me: [producer.enqueue((me, it)) for it in range(500)], owner)
        owners, numbers = queue.dequeue_many(2000, timeout=60)
    assert all(numbers[owners == owner].tolist() == list(range(500)) for owner in range(4))


def test_many_short_lived_producers_leave_nothing():
    queue = scalars()
    producer = queue.producer()
    with FORK.Pool(2) as pool:
        before = len(descriptors())
        pool.map(partial(producing.send_one, producer), range(1000), 1)
        soon(lambda: len(descriptors()) <= before and shared_bytes() <= 4096)
    assert (
        sorted(queue.dequeue_many(1000, timeout=0)) == list(range(1000)) and not queue.is_closed()
    )


def test_a_forked_copy_of_the_queue_is_apart():
    def child():
        with queue.producer() as own:
            own.enqueue(2)
        queue.close()
        assert drain(queue) == ([1, 2], None)

    queue = scalars()
    with queue.producer() as producer:
        producer.enqueue(1)
        assert queue.size() == 1
        process = start(FORK, child)
        process.join()
        producer.enqueue(3)
    assert process.exitcode == 0 and queue.dequeue_many(2, timeout=0).tolist() == [1, 3]


def test_an_idle_queue_and_producer_use_no_processor():
    queue = scalars(0)
    with ThreadPoolExecutor(2) as pool, queue:
        pool.submit(queue.producer().enqueue, 1), pool.submit(queue.dequeue)
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.4)
        assert time.process_time() - before < 0.02
