"""The padding queue."""

from tfptr.batching.errors import CancelledError, DeadlineExceededError, OutOfRangeError
from tfptr.batching.queue import PaddingFIFOQueue

__all__ = ["CancelledError", "DeadlineExceededError", "OutOfRangeError", "PaddingFIFOQueue"]
