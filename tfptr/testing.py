"""Helpers for tests of code that uses tfptr."""

from __future__ import annotations

import gc
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from tfptr.runtime import drain, stats
from tfptr.tracing import trace

if TYPE_CHECKING:
    from collections.abc import Iterator

__all__ = ["assert_no_leaks"]


def _held() -> tuple[int, int]:
    drain()
    figures = stats()
    return figures.live_bytes + figures.pinned_bytes, figures.live_count + figures.pinned_count


@contextmanager
def assert_no_leaks(*, locate: bool = True) -> Iterator[None]:
    """Raises AssertionError if native memory allocated in the block is still held at its end.

    Use it as a `with` block, in a fixture, or as the decorator `@assert_no_leaks()`. The message
    says where each leaked pointer was allocated. `locate=False` compares only the totals, which
    leaves allocation at full speed.
    """
    if any(_held()):
        gc.collect()  # or the block could pass by collecting someone else's garbage
    bytes_before, count_before = _held()
    traced = trace()
    with traced if locate else nullcontext():
        yield
    for last_look in (False, True):
        size, count = _held()
        leaks = [leak for leak in traced.leaks() if not leak.held_by.startswith("disowned")]
        if size <= bytes_before and count <= count_before and not leaks:
            return
        if not last_look:
            gc.collect()
    change = f"{size - bytes_before:+} bytes and {count - count_before:+} blocks"
    raise AssertionError(
        f"native memory leaked: {change}\n{traced.report() if leaks else ''}".strip()
    )
