"""How a queue's calls fail, under TensorFlow's names."""

from tfptr.errors import Error


class CancelledError(Error, RuntimeError):
    """The queue is closed. `enqueued` is how many of the call's elements got in before that."""

    enqueued = 0


class OutOfRangeError(Error, EOFError):
    """The queue is closed, and has fewer elements than the call needs."""


class DeadlineExceededError(Error, TimeoutError):
    """A call's timeout passed. `enqueued` is how many of an enqueue's elements got in."""

    enqueued = 0


class ProducerError(Error, RuntimeError):
    """Why a queue was closed: a producer's process died or failed."""


class QueueFullError(Error, RuntimeError):
    """A `Batcher` that refuses when it is full was full."""


class BatchError(Error, RuntimeError):
    """A `Batcher`'s function gave a result that does not fit its batch, or tried to exit."""
