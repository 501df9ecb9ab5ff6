"""What a `Batcher` counts."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tfptr.batching.scheduling import Scheduler


class BatcherStats(NamedTuple):
    """A `Batcher`'s figures. A wait runs from a request's arrival to the start of its batch."""

    answered: int
    failed: int
    cancelled: int  # dropped before it was computed
    expired: int  # likewise
    refused: int  # because the Batcher was full
    waiting: int
    batches: int  # calls of the function, retries included
    batch_sizes: dict[int, int]  # how many batches had each number of requests
    median_wait: float  # seconds, of the last 4,096 requests
    p99_wait: float
    longest_wait: float
    padding_share: float  # of all the positions that the function was given, from 0 to 1


class Tally:
    """Only the serving thread changes it."""

    def __init__(self) -> None:
        self.answered = self.failed = 0
        self.batch_sizes: dict[int, int] = {}
        self.positions = (0, 0)  # those that requests filled, and all

    def add_batch(self, size: int, used: int, total: int) -> None:
        self.batch_sizes[size] = self.batch_sizes.get(size, 0) + 1
        self.positions = (self.positions[0] + used, self.positions[1] + total)

    def read(self, scheduler: Scheduler) -> BatcherStats:
        sizes = dict(sorted(self.batch_sizes.copy().items()))
        waits, (used, total) = sorted(scheduler.waits.copy()) or [0.0], self.positions
        return BatcherStats(
            self.answered,
            self.failed,
            *scheduler.counts(),
            sum(sizes.values()),
            sizes,
            (waits[len(waits) // 2] + waits[(len(waits) - 1) // 2]) / 2,
            waits[len(waits) * 99 // 100],
            waits[-1],
            1 - used / total if total else 0.0,
        )
