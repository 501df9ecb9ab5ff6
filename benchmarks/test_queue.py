"""The padding queue, beside queue.Queue with a NumPy loop, tf.data and tf.queue.

queue.Queue holds references, so it copies each element once, into the batch. tfptr also copies it
on the way in, which frees the producer to reuse its buffer; "copying" marks a peer that does too.
"""

import pickle
import queue
import threading

import numpy as np
import pytest

from benchmarks.harness import row, rows
from tfptr import PaddingFIFOQueue

SECTION = "The queue"
STANDARD, COPYING = "queue.Queue + NumPy", "queue.Queue + NumPy, copying"
BATCH = 32


def sequences(count, longest=128):
    lengths = np.random.default_rng(0).integers(1, longest + 1, count)
    return [np.arange(length, dtype=np.int32) for length in lengths]


def images(count):
    sides = np.random.default_rng(0).integers(384, 513, (count, 2))
    return [np.full((height, width, 3), 7, np.uint8) for height, width in sides]


def pad_sequences(items):
    batch = np.zeros((len(items), max(map(len, items))), np.int32)
    for index, item in enumerate(items):
        batch[index, : len(item)] = item
    return batch


def pad_images(items):
    batch = np.zeros(
        (len(items), *map(max, zip(*(item.shape for item in items), strict=True))), np.uint8
    )
    for index, item in enumerate(items):
        batch[index, : item.shape[0], : item.shape[1]] = item
    return batch


def open_queue(contender, example, pad, capacity):
    """A function that enqueues one element, and one that dequeues a padded batch."""
    shape = [None, None, 3] if example.ndim == 3 else [None]
    if contender == "tfptr":
        ours = PaddingFIFOQueue(
            [example.dtype], PaddingFIFOQueue.Shapes([shape]).Capacity(capacity)
        )
        return ours.enqueue, ours.dequeue_many
    if contender == "tf.queue":
        tf = pytest.importorskip("tensorflow")
        theirs = tf.queue.PaddingFIFOQueue(capacity, [example.dtype], [shape])
        return theirs.enqueue, lambda count: theirs.dequeue_many(count).numpy()
    standard = queue.Queue(capacity)
    put = standard.put if contender == STANDARD else lambda item: standard.put(item.copy())
    return put, lambda count: pad([standard.get() for _ in range(count)])


def cached_batches(items):
    """It has no enqueue to pay for: the elements are already tensors in its cache."""
    tf = pytest.importorskip("tensorflow")
    spec = tf.TensorSpec([None, None, 3] if items[0].ndim == 3 else [None], items[0].dtype)
    dataset = tf.data.Dataset.from_generator(lambda: items, output_signature=spec)
    return iter(dataset.cache().repeat().padded_batch(len(items))).__next__


@rows(
    (
        SECTION,
        "32 sequences of 1 to 128 int32, and a batch",
        ["tfptr", STANDARD, "tf.data", "tf.queue"],
        {STANDARD: 3, "tf.data": 3, "tf.queue": 30},
        (lambda: sequences(BATCH), pad_sequences),
    ),
    (
        SECTION,
        "256 sequences of 1 to 2,048 int32, and a batch",
        ["tfptr", STANDARD, "tf.data"],
        None,
        (lambda: sequences(256, 2048), pad_sequences),
    ),
    (
        SECTION,
        "32 images of about 600 kB, and a batch",
        ["tfptr", STANDARD, COPYING, "tf.data", "tf.queue"],
        None,
        (lambda: images(BATCH), pad_images),
    ),
)
def test_one_thread(contender, case, measure):
    items, pad = case[0](), case[1]
    if contender == "tf.data":
        run = cached_batches(items)
    else:
        enqueue, dequeue = open_queue(contender, items[0], pad, len(items))

        def run():
            for item in items:
                enqueue(item)
            return dequeue(len(items))

    assert np.array_equal(run(), pad(items))
    measure.statement("run()", {"run": run})


@rows(
    *(
        (
            SECTION,
            f"32 sequences as {work}, and a batch",
            ["tfptr", STANDARD],
            {STANDARD: goal},
            form,
        )
        for work, goal, form in [
            ("(ticket, unpickled array)", 5, lambda item: pickle.loads(pickle.dumps(item))),
            ("(ticket, list)", 3, np.ndarray.tolist),
        ]
    )
)
def test_elements_as_servers_give_them(contender, case, measure):
    items = list(enumerate(map(case, sequences(BATCH))))
    ours, standard = PaddingFIFOQueue([int, np.int32], shapes=[[], [None]]), queue.Queue()
    enqueue = ours.enqueue if contender == "tfptr" else standard.put

    def run():
        for item in items:
            enqueue(item)
        if contender == "tfptr":
            return ours.dequeue_many(BATCH)
        tickets, rows = zip(*[standard.get() for _ in items], strict=True)
        return tickets, pad_sequences(rows)

    assert np.array_equal(run()[1], pad_sequences(sequences(BATCH)))
    measure.statement("run()", {"run": run})


@row(
    SECTION,
    "4 producer threads, per batch of 32 sequences",
    ["tfptr", STANDARD, "tf.queue"],
    {STANDARD: 2},
)
def test_several_producers(contender, measure):
    batches = 16 if contender == "tf.queue" else 400
    items = sequences(batches * BATCH // 4)
    enqueue, dequeue = open_queue(contender, items[0], pad_sequences, 8 * BATCH)

    def produce():
        for item in items:
            enqueue(item)

    def run():
        threads = [threading.Thread(target=produce) for _ in range(4)]
        for thread in threads:
            thread.start()
        for _ in range(batches):
            dequeue(BATCH)
        for thread in threads:
            thread.join()

    measure.call(run, per=batches, rounds=7)
