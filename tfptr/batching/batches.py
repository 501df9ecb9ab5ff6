"""The iterator over a queue's batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr.batching.arguments import as_batch_size, as_positive, as_timeout
from tfptr.batching.awaiting import complete
from tfptr.batching.errors import OutOfRangeError
from tfptr.core import Call
from tfptr.runtime import as_flag, lib

if TYPE_CHECKING:
    from typing_extensions import Self

    from tfptr.batching.queue import PaddingFIFOQueue

_BATCH = lib.TFP_DEQUEUE_BATCH


class Batches:
    """Not a generator, which an exception would end for good."""

    def __init__(
        self,
        queue: PaddingFIFOQueue,
        size: Any,
        max_wait: Any,
        timeout: Any,
        with_lengths: Any,
        with_mask: Any,
        max_tokens: Any,
    ) -> None:
        times = as_timeout(max_wait, "max_wait"), as_timeout(timeout)
        flags = as_flag(with_lengths, "with_lengths"), as_flag(with_mask, "with_mask")
        tokens = None if max_tokens is None else as_positive(max_tokens, "max_tokens")
        self._queue, self._request = queue, (_BATCH, as_batch_size(size), *times, *flags, tokens)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return Call(self._queue._dequeue, self._request).result
        except OutOfRangeError as end:
            if end.__cause__ is None:
                raise StopIteration from None
            raise

    async def __anext__(self) -> Any:
        try:
            return await complete(self._queue._start_dequeue(self._request))
        except OutOfRangeError as end:
            if end.__cause__ is None:
                raise StopAsyncIteration from None
            raise
