"""Shared pointers and producers, beside the usual ways between processes.

A worker sends for as long as it is let, and the time is the consumer's for each padded batch. Every
queue holds the same number of elements.
"""

import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from itertools import cycle
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from pydoc_data.topics import topics
from statistics import median
from time import perf_counter

import numpy as np
import pytest

import tfptr
from benchmarks.harness import row, rows
from benchmarks.test_queue import BATCH, images, pad_images, pad_sequences, sequences
from examples.batching import token_batches, tokenise

SECTION = "Across processes"
STANDARD, FIFO, WHOLE = "multiprocessing.Queue", "faster-fifo", "a worker that sends whole batches"
ARRAY, KEPT_OPEN = "a NumPy array", "shared_memory, kept open by the worker"
FORK = multiprocessing.get_context("fork")
FLOATS = 16 << 20

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def last_of_array(array):
    return float(array[-1])


def last_of_pointer(pointer):
    return float(pointer.numpy()[-1])


def last_of_block(block):
    try:
        return float(np.ndarray(FLOATS, np.float32, block.buf)[-1])
    finally:
        block.close()


open_block = cache(SharedMemory)


def last_of_open_block(name):
    return float(np.ndarray(FLOATS, np.float32, open_block(name).buf)[-1])


@cache
def round_trips():
    """Seconds, by contender. A pool's own round trip is most of the time, and varies fivefold with
    the cores that its threads land on. So all take turns in one pool.

    The worker starts first, so it does not inherit the memory."""
    resource_tracker.ensure_running()  # or the worker would start one of its own
    with FORK.Pool(1) as pool, closing(SharedMemory(create=True, size=4 * FLOATS)) as block:
        pointer, array = tfptr.FloatPointer.shared(FLOATS), np.full(FLOATS, 7, np.float32)
        pointer.numpy()[:] = np.ndarray(FLOATS, np.float32, block.buf)[:] = array
        jobs = {
            "tfptr": (last_of_pointer, pointer),
            "shared_memory": (last_of_block, block),
            KEPT_OPEN: (last_of_open_block, block.name),
        }
        seconds = defaultdict(list)
        for turns, count in (jobs.items(), 2000), ([(ARRAY, (last_of_array, array))], 7):
            for contender, (function, given) in [*turns] * count:
                start = perf_counter()
                assert pool.apply(function, (given,)) == 7
                seconds[contender].append(perf_counter() - start)
        block.unlink()
    return seconds


@row(
    SECTION,
    "64 MiB to a pool's worker, and an answer",
    ["tfptr", ARRAY, "shared_memory", KEPT_OPEN],
    {ARRAY: 100, "shared_memory": 1},
)
def test_memory_to_a_worker(contender, measure):
    measure.reported(lambda: median(round_trips()[contender]), rounds=1)


def fill_pointer(pointer):
    pointer.numpy()[:] = 7


def fill_block(block):
    np.frombuffer(block.buf, np.float32)[:] = 7
    block.close()


@rows(
    *(
        (SECTION, f"a worker fills {work}", ["tfptr", "shared_memory"], None, case)
        for work, case in [
            ("the same 64 MiB each time", (FLOATS, False)),
            ("a new 64 MiB each time", (FLOATS, True)),
            ("a new 4 KiB each time", (1024, True)),
        ]
    )
)
def test_a_worker_fills_memory(contender, case, measure):
    count, is_new = case

    @contextmanager
    def memory():
        if contender == "tfptr":
            yield fill_pointer, tfptr.FloatPointer.shared(count)
        else:
            with closing(SharedMemory(create=True, size=4 * count)) as block:
                yield fill_block, block
            block.unlink()

    def run():
        with memory() if is_new else nullcontext(lasting) as (function, given):
            pool.apply(function, (given,))

    resource_tracker.ensure_running()
    with FORK.Pool(1) as pool, memory() as lasting:
        measure.statement("run()", {"run": run})


def send_each(put, items):
    for item in cycle(items):
        put(item)


def send_whole(put, items, pad):
    while True:
        put(pad(items))


@contextmanager
def fed_queue(contender, items, pad, capacity):
    """A function that gives the next batch."""
    target, more = send_each, ()
    if contender == "tfptr":
        shape = [None, None, 3] if items[0].ndim == 3 else [None]
        queue = tfptr.PaddingFIFOQueue([items[0].dtype], shapes=[shape], capacity=capacity)
        put = queue.producer().enqueue

        def get():
            return queue.dequeue_many(BATCH)
    elif contender == FIFO:
        size = capacity * (sum(item.nbytes for item in items) // len(items) + 200)
        queue = pytest.importorskip("faster_fifo").Queue(size)

        def put(item):
            queue.put(item, timeout=60)

        def get():
            got = []
            while len(got) < BATCH:
                got += queue.get_many(max_messages_to_get=BATCH - len(got))
            return pad(got)
    elif contender == WHOLE:
        queue, target, more = FORK.Queue(capacity // BATCH), send_whole, (pad,)
        put, get = queue.put, queue.get
    else:
        queue = FORK.Queue(capacity)
        put = queue.put

        def get():
            return pad([queue.get() for _ in range(BATCH)])

    worker = FORK.Process(target=target, args=(put, items, *more))
    worker.start()
    try:
        yield get
    finally:
        worker.kill()
        worker.join()


@rows(
    (
        SECTION,
        "32 sequences of 1 to 128 int32 from a worker, and a batch",
        ["tfptr", FIFO, STANDARD, WHOLE],
        {FIFO: 20, STANDARD: 20, WHOLE: 2},
        (sequences, pad_sequences, 1024, 500),
    ),
    (
        SECTION,
        "32 images of about 600 kB from a worker, and a batch",
        ["tfptr", FIFO, STANDARD, WHOLE],
        {FIFO: 1.5, STANDARD: 5},
        (images, pad_images, 64, 10),
    ),
)
def test_elements_from_a_worker(contender, case, measure):
    make, pad, capacity, count = case
    items = make(BATCH)
    with fed_queue(contender, items, pad, capacity) as get:
        assert np.array_equal(get(), pad(items))
        measure.call(lambda: [len(get()) for _ in range(count)], per=count, rounds=9)


class Lines:
    """A dataset for PyTorch, with the lines that have any token."""

    def __init__(self, file):
        self.lines = [line for line in file.read_bytes().split(b"\n") if line.strip()]

    def __len__(self):
        return len(self.lines)

    def __getitem__(self, index):
        return tokenise(self.lines[index])


def tokenise_and_pad(lines):
    return pad_sequences([tokenise(line) for line in lines])


@row(
    SECTION,
    "examples/batching.py with two workers, per line",
    ["tfptr", "DataLoader", "DataLoader, with NumPy batches", "ProcessPoolExecutor.map"],
)
def test_tokenising_a_file(contender, measure, tmp_path):
    """Python's reference manual, ten times over. Only tfptr sorts the lines into buckets."""
    file = tmp_path / "manual.txt"
    file.write_text("".join(topics.values()) * 10, encoding="utf-8")
    torch = pytest.importorskip("torch") if contender.startswith("DataLoader") else None

    def batches():
        if contender == "tfptr":
            yield from token_batches(file, 2, BATCH, tfptr.LongPointer.shared(16))
        elif torch:
            convert = torch.from_numpy if contender == "DataLoader" else np.asarray
            yield from torch.utils.data.DataLoader(
                Lines(file), BATCH, num_workers=2, collate_fn=lambda it: convert(pad_sequences(it))
            )
        else:
            lines = Lines(file).lines
            parts = [lines[start : start + BATCH] for start in range(0, len(lines), BATCH)]
            with ProcessPoolExecutor(2) as pool:
                yield from pool.map(tokenise_and_pad, parts, chunksize=16)

    def run():
        assert sum(map(len, batches())) == count

    count = len(Lines(file))
    measure.call(run, per=count, rounds=3)
