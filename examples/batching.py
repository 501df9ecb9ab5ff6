"""Batches the lines of a text file on several threads, as an input pipeline would for a model.

Usage: python examples/batching.py FILE [--threads N] [--batch-size N]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfptr
from tfptr import PaddingFIFOQueue


def produce(queue: PaddingFIFOQueue, lines: list[bytes]) -> None:
    for line in lines:
        queue.enqueue(np.frombuffer(line, np.uint8))


def feed(queue: PaddingFIFOQueue, lines: list[bytes], threads: int) -> None:
    """Leaving the `with` closes the queue, and hands a producer's exception to the consumer."""
    with queue, ThreadPoolExecutor(threads) as pool:
        for job in [pool.submit(produce, queue, lines[i::threads]) for i in range(threads)]:
            job.result()


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--threads", type=positive, default=4, help="producers (default 4)")
    parser.add_argument("--batch-size", type=positive, default=32, help="lines (default 32)")
    arguments = parser.parse_args()
    try:
        lines = arguments.file.read_bytes().splitlines()
    except OSError as error:
        parser.error(f"cannot read {arguments.file}: {error.strerror}")

    tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
    attrs = PaddingFIFOQueue.Shapes([[-1]]).Capacity(1024)
    queue = PaddingFIFOQueue([np.uint8], attrs, allocator=tracker)

    batches = rows = text_bytes = padded_bytes = 0
    start = time.perf_counter()
    with ThreadPoolExecutor(1) as feeder, queue:  # an error here cancels the producers
        feeder.submit(feed, queue, lines, arguments.threads)
        for batch, lengths in queue.batches(arguments.batch_size, with_lengths=True):
            batches += 1
            rows += len(batch)
            text_bytes += int(lengths.sum())
            padded_bytes += batch.nbytes
    seconds = time.perf_counter() - start

    print(f"{rows} lines in {batches} batches, from {arguments.threads} threads")
    print(f"{text_bytes} bytes of text, padded to {padded_bytes}")
    print(f"throughput: {rows / seconds:,.0f} lines/s, {text_bytes / seconds / 1e6:.1f} MB/s")
    print(f"tracker's peak: {tracker.GetSizes()[1]} bytes")


if __name__ == "__main__":
    main()
