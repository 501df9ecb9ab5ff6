"""A small inference server: python examples/serve_model.py [SAVED_MODEL]

Client threads submit requests of different lengths, a PaddingFIFOQueue pads them into batches, and
a SavedModel answers each batch in one call. With no model given, stock TensorFlow first writes a
small one, in another process; this process never imports it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any

import numpy as np

import tfptr
import tfptr.tf

MAKE_MODEL = """
import sys, tensorflow as tf
module = tf.Module()
module.squares = tf.Variable(tf.range(100) ** 2)  # token 0, the padding, adds nothing
module.score = tf.function(
    lambda tokens: {"score": tf.reduce_sum(tf.gather(module.squares, tokens), 1)},
    input_signature=[tf.TensorSpec([None, None], tf.int32, "tokens")],
    autograph=False,
)
tf.saved_model.save(module, sys.argv[1], module.score)
"""

Arrays = Mapping[str, Any]


class Server:
    """Batches the requests of many threads for a signature whose first dimension is the batch."""

    def __init__(self, signature: tfptr.tf.Signature, allocator: tfptr.WrappedAllocator) -> None:
        self.signature, self.allocator = signature, allocator
        self.batches = 0
        self._tickets = count()
        self._waiting: dict[int, Future[Arrays]] = {}
        specs = signature.inputs.values()
        # Each element is a ticket, which leads back to its client, and then the inputs.
        self.queue = tfptr.PaddingFIFOQueue(
            [np.int64, *(bytes if spec.dtype == object else spec.dtype for spec in specs)],
            tfptr.PaddingFIFOQueue.Shapes([(), *map(request_shape, specs)]).Capacity(256),
        )

    def submit(self, inputs: Arrays) -> Future[Arrays]:
        ticket = next(self._tickets)
        answer = self._waiting[ticket] = Future()
        self.queue.enqueue((ticket, *(inputs[name] for name in self.signature.inputs)))
        return answer

    def serve(self, batch_size: int) -> None:
        """Answers until the queue is closed."""
        for tickets, *columns in self.queue.batches(batch_size, max_wait=0.001):
            answers = [self._waiting.pop(ticket) for ticket in tickets.tolist()]
            inputs = dict(zip(self.signature.inputs, columns, strict=True))
            try:
                # A tracker keeps a record of every allocation, so it measures one batch only.
                allocator = None if self.batches else self.allocator
                outputs = self.signature.run(inputs, allocator=allocator)
                rows = [{k: v[row] for k, v in outputs.items()} for row in range(len(answers))]
            except (tfptr.Error, IndexError) as error:
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, row in zip(answers, rows, strict=True):
                    answer.set_result(row)
            self.batches += 1


def request_shape(spec: tfptr.tf.TensorSpec) -> tuple[int | None, ...]:
    return (None,) if spec.shape is None else spec.shape[1:]


def client(server: Server, seed: int, requests: int, check: bool) -> None:
    """Sends random requests, a few at a time."""
    random = np.random.default_rng(seed)

    def random_input(spec: tfptr.tf.TensorSpec, length: int) -> Any:
        values = random.integers(1, 100, [size or length for size in request_shape(spec)])
        return np.asarray(values, bytes if spec.dtype == object else spec.dtype)

    for first in range(0, requests, 8):
        sent = []
        for length in random.integers(1, 129, min(8, requests - first)).tolist():
            inputs = {k: random_input(spec, length) for k, spec in server.signature.inputs.items()}
            sent.append((inputs, server.submit(inputs)))
        for inputs, answer in sent:
            outputs = answer.result()
            if check and outputs["score"] != (inputs["tokens"] ** 2).sum():
                raise AssertionError(f"a wrong answer: {outputs} for {inputs}")


def demonstrate(signature: tfptr.tf.Signature, requests: int, clients: int, check: bool) -> None:
    print(f"serving {signature}")
    tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
    server = Server(signature, tfptr.WrappedAllocator(tfptr.cpu_allocator(), tracker))

    def send(total: int) -> None:
        shares = [len(range(index, total, clients)) for index in range(clients)]
        list(pool.map(client, [server] * clients, count(), shares, [check] * clients))

    with ThreadPoolExecutor(clients + 1) as pool, server.queue:
        serving = pool.submit(server.serve, 32)
        send(1000)  # warms up TensorFlow and the allocators
        resident, batches = tfptr.Pointer.physicalBytes(), server.batches
        start = time.perf_counter()
        send(requests)
        seconds, growth = time.perf_counter() - start, tfptr.Pointer.physicalBytes() - resident
    serving.result()

    print(
        f"{requests} requests answered{' correctly' * check} in {server.batches - batches} "
        f"batches: {requests / seconds:.0f} a second"
    )
    print(f"the first batch's feeds took {tracker.GetSizes()[1]} bytes")
    print(f"resident memory grew by {growth / 2**20:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a SavedModel folder")
    parser.add_argument("--signature", default="serving_default")
    parser.add_argument("--tags", default="serve", help="separated by commas")
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=8)
    options = parser.parse_args()
    if min(options.requests, options.clients) < 1:
        parser.error("--requests and --clients must be at least 1")

    try:
        print(f"TensorFlow {tfptr.tf.version()}")
        with tempfile.TemporaryDirectory() as folder:
            if options.model is None:
                subprocess.run([sys.executable, "-c", MAKE_MODEL, folder], check=True)
            with tfptr.tf.load_saved_model(options.model or folder, options.tags) as model:
                signature = model.signatures[options.signature]
                if not signature.inputs:
                    parser.error(f"{signature} has no input to batch")
                demonstrate(signature, options.requests, options.clients, options.model is None)
    except (tfptr.Error, IndexError) as error:
        parser.error(str(error))
    print(f"native memory at the end: {tfptr.Pointer.totalBytes()} bytes")


if __name__ == "__main__":
    main()
