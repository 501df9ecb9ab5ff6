"""The padding queue and `Batcher`, and the rules for values and timeouts that they share."""

from tfptr.batching.arguments import as_timeout
from tfptr.batching.batcher import Batcher
from tfptr.batching.conversion import cast_numbers, to_array
from tfptr.batching.errors import (
    BatchError,
    CancelledError,
    DeadlineExceededError,
    OutOfRangeError,
    ProducerError,
    QueueFullError,
)
from tfptr.batching.producer import Producer
from tfptr.batching.queue import PaddingFIFOQueue
from tfptr.batching.statistics import BatcherStats

__all__ = [
    "BatchError",
    "Batcher",
    "BatcherStats",
    "CancelledError",
    "DeadlineExceededError",
    "OutOfRangeError",
    "PaddingFIFOQueue",
    "Producer",
    "ProducerError",
    "QueueFullError",
    "as_timeout",
    "cast_numbers",
    "to_array",
]
