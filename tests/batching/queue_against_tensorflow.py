"""Runs seeded sequences on both queues, and prints the kinds of outcome that they agreed on."""

import random

import numpy as np
import tensorflow as tf

import tfptr

TYPES = [
    np.bool_,
    np.int8,
    np.int32,
    np.int64,
    np.uint8,
    np.float16,
    np.float64,
    np.complex64,
    object,
]
SHAPES = [[], [-1], [2], [-1, 2], [2, -1], [-1, -1], [-1, 1, -1]]
ERRORS = {
    "InvalidArgument": (tf.errors.InvalidArgumentError, tfptr.ArgumentError),
    "Cancelled": (tf.errors.CancelledError, tfptr.CancelledError),
    "OutOfRange": (tf.errors.OutOfRangeError, tfptr.OutOfRangeError),
    "DeadlineExceeded": (tf.errors.DeadlineExceededError, tfptr.DeadlineExceededError),
}


class Reference:
    """tf.queue in a session, which is what gives its calls a timeout."""

    def __init__(self, types, shapes, capacity):
        with tf.Graph().as_default():
            shapes = [[None if size < 0 else size for size in shape] for shape in shapes]
            queue = tf.queue.PaddingFIFOQueue(capacity, types, shapes)
            self.values = [tf.compat.v1.placeholder(dtype) for dtype in queue.dtypes]
            self.count = tf.compat.v1.placeholder(tf.int32, [])
            self.operations = {
                "enqueue": queue.enqueue(self.values),
                "enqueue_many": queue.enqueue_many(self.values),
                "dequeue": queue.dequeue(),
                "dequeue_many": queue.dequeue_many(self.count),
                "dequeue_up_to": queue.dequeue_up_to(self.count),
                "size": queue.size(),
                "is_closed": queue.is_closed(),
                "close": queue.close(),
                "cancel": queue.close(cancel_pending_enqueues=True),
            }
            self.session = tf.compat.v1.Session()

    def run(self, name, argument=None, blocks=False):
        feeds = {}
        if argument is not None:
            is_count = isinstance(argument, int)
            feeds = (
                {self.count: argument}
                if is_count
                else dict(zip(self.values, argument, strict=True))
            )
        options = tf.compat.v1.RunOptions(timeout_in_ms=100 if blocks else 60_000)
        return self.session.run(self.operations[name], feeds, options=options)


def run_ours(queue, name, argument):
    if name == "cancel":
        return queue.close(cancel_pending_enqueues=True)
    if name in ("size", "is_closed", "close"):
        return getattr(queue, name)()
    if isinstance(argument, list) and len(argument) == 1:
        (argument,) = argument
    return getattr(queue, name)(*([] if argument is None else [argument]), timeout=0)


def outcome(call, *arguments):
    try:
        result = call(*arguments)
    except Exception as error:
        return next(name for name, kinds in ERRORS.items() if isinstance(error, kinds)), None
    values = result if isinstance(result, (list, tuple)) else [result]
    arrays = [np.asarray(each, object if isinstance(each, bytes) else None) for each in values]
    return "ok", [(array.shape, array.tolist(), array.ndim and array.dtype) for array in arrays]


def random_array(rng, dtype, shape, leading):
    dims = [rng.randint(0, 3) if size < 0 else size for size in shape]
    if rng.random() < 0.04:
        dims = [*dims, 1] if rng.random() < 0.5 else [size + 1 for size in dims]
    dims = leading + dims
    numbers = [rng.randint(0, 100) for _ in range(int(np.prod(dims)))]
    items = [b"a\0b\0"[: number % 5] for number in numbers] if dtype is object else numbers
    return np.array(items, dtype).reshape(dims)


def compare(seed, seen):
    rng = random.Random(seed)
    types = rng.choices(TYPES, k=rng.randint(1, 3))
    shapes, capacity = rng.choices(SHAPES, k=len(types)), rng.choice([-1, 4, 9])
    ours = tfptr.PaddingFIFOQueue(types, tfptr.PaddingFIFOQueue.Shapes(shapes).Capacity(capacity))
    theirs, may_block = Reference(types, shapes, capacity), seed % 3 == 0
    for step in range(80):
        names = ["enqueue", "enqueue", "enqueue_many", "dequeue", "dequeue_many", "dequeue_up_to"]
        name = rng.choice([*names, "size", "is_closed", *["close", "cancel"] * (step > 55)])
        size, closed = int(theirs.run("size")), theirs.run("is_closed")
        count, argument = 1, None
        if name.startswith("enqueue"):
            leading = [count := rng.randint(0, 3)] if name == "enqueue_many" else []
            argument = [
                random_array(rng, *each, leading) for each in zip(types, shapes, strict=True)
            ]
        elif name.startswith("dequeue_"):
            argument = count = rng.randint(-1, 4)
        overflows = name.startswith("enqueue") and 0 <= capacity < size + count
        runs_dry = name.startswith("dequeue") and count > size
        blocks = not closed and (overflows or runs_dry)
        # A timed-out dequeue that has taken elements loses them in TensorFlow, and not here.
        if blocks and (not may_block or (runs_dry and size)):
            continue
        may_block = may_block and not (blocks and rng.random() < 0.5)
        expected = outcome(theirs.run, name, argument, blocks)
        actual = outcome(run_ours, ours, name, argument)
        assert actual == expected, (seed, step, name, argument, actual, expected)
        seen.add(expected[0])
    theirs.session.close()


if __name__ == "__main__":
    kinds = set()
    for seed in range(30):
        compare(seed, kinds)
    print(*sorted(kinds))
