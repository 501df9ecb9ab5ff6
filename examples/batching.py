"""Batches the lines of a text file, as an input pipeline would for a model.

Usage: python examples/batching.py FILE [--processes N | --threads N] [--batch-size N]

Processes tokenise the lines into bucketed batches. Threads, the default, enqueue their bytes.
"""

import argparse
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import tfptr
from tfptr import LongPointer, PaddingFIFOQueue, Producer

TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")
LONGEST, BUCKETS = 512, [4, 8, 16, 32, 64, 128, 256]


# ---- Processes ----


def tokenise(line: bytes) -> list[int]:
    """Each word or mark is hashed to an id, and 0 is left for the padding."""
    return [1 + zlib.crc32(token) % 32767 for token in TOKEN.findall(line)[:LONGEST]]


def tokenise_share(
    producer: Producer, file: Path, first: int, step: int, done: LongPointer
) -> None:
    """`done` is shared, so the parent sees how many bytes this worker has finished."""
    with producer, file.open("rb") as lines:
        for line in islice(lines, first, None, step):
            if tokens := tokenise(line):
                producer.enqueue(tokens)
            done[0] += len(line)


def token_batches(file: Path, workers: int, size: int, done: LongPointer) -> Iterator[Any]:
    queue = PaddingFIFOQueue([np.int32], shapes=[[None]], capacity=4096, buckets=BUCKETS)

    def close_after(jobs: list[Any]) -> None:
        with queue:  # a job's exception reaches the consumer
            for job in jobs:
                job.result()

    with ProcessPoolExecutor(workers) as pool, ThreadPoolExecutor(1) as closer, queue:
        jobs = [
            pool.submit(tokenise_share, queue.producer(), file, i, workers, done[8 * i :])
            for i in range(workers)  # each count has a cache line to itself
        ]
        closer.submit(close_after, jobs)
        yield from queue.batches(size)


@contextmanager
def reopenable(file: Path) -> Iterator[Path]:
    """Each worker opens the file again, so a pipe is saved first."""
    with file.open("rb") as source, TemporaryDirectory() as folder:
        if not (path := file.resolve()).is_file():
            with (path := Path(folder, file.name)).open("wb") as copy:
                shutil.copyfileobj(source, copy)
        yield path


def with_processes(file: Path, workers: int, size: int) -> None:
    done, total = LongPointer.shared(8 * workers), file.stat().st_size
    batches = rows = tokens = padded = 0
    start = shown = time.perf_counter()

    def show_progress(end: str) -> None:
        share = sum(done) / total if total else 1
        print(f"\r{share:4.0%} of {file.name}, {rows} lines", end=end, flush=True)

    for batch in token_batches(file, workers, size, done):
        batches += 1
        rows += len(batch)
        tokens += int(np.count_nonzero(batch))
        padded += batch.size
        if time.perf_counter() > shown + 0.1:
            shown = time.perf_counter()
            show_progress("")
    show_progress("\n")
    print(f"{rows} lines in {batches} batches, from {workers} processes")
    print(f"{tokens} tokens, padded to {padded}")
    print(f"throughput: {rows / (time.perf_counter() - start):,.0f} lines/s")


# ---- Threads ----


def produce(queue: PaddingFIFOQueue, lines: list[bytes]) -> None:
    for line in lines:
        queue.enqueue(np.frombuffer(line, np.uint8))


def feed(queue: PaddingFIFOQueue, lines: list[bytes], threads: int) -> None:
    """Leaving the `with` closes the queue, and hands a producer's exception to the consumer."""
    with queue, ThreadPoolExecutor(threads) as pool:
        for job in [pool.submit(produce, queue, lines[i::threads]) for i in range(threads)]:
            job.result()


def with_threads(file: Path, threads: int, size: int) -> None:
    lines = file.read_bytes().splitlines()
    tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
    attrs = PaddingFIFOQueue.Shapes([[-1]]).Capacity(1024)
    queue = PaddingFIFOQueue([np.uint8], attrs, allocator=tracker)

    batches = rows = text_bytes = padded_bytes = 0
    start = time.perf_counter()
    with ThreadPoolExecutor(1) as feeder, queue:  # an error here cancels the producers
        feeder.submit(feed, queue, lines, threads)
        for batch, lengths in queue.batches(size, with_lengths=True):
            batches += 1
            rows += len(batch)
            text_bytes += int(lengths.sum())
            padded_bytes += batch.nbytes
    seconds = time.perf_counter() - start

    print(f"{rows} lines in {batches} batches, from {threads} threads")
    print(f"{text_bytes} bytes of text, padded to {padded_bytes}")
    print(f"throughput: {rows / seconds:,.0f} lines/s, {text_bytes / seconds / 1e6:.1f} MB/s")
    print(f"tracker's peak: {tracker.GetSizes()[1]} bytes")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    workers = parser.add_mutually_exclusive_group()
    workers.add_argument("--processes", type=positive, help="that tokenise")
    workers.add_argument("--threads", type=positive, help="that enqueue bytes (default 4)")
    parser.add_argument("--batch-size", type=positive, default=32, help="lines (default 32)")
    arguments = parser.parse_args()
    file, size = arguments.file, arguments.batch_size
    try:
        if arguments.processes:
            with reopenable(file) as path:
                with_processes(path, arguments.processes, size)
        else:
            with_threads(file, arguments.threads or 4, size)
    except OSError as error:
        parser.error(f"cannot read {file}: {error.strerror or error}")
    except tfptr.OutOfRangeError as error:
        parser.exit(1, f"\n{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "\n")


if __name__ == "__main__":
    main()
