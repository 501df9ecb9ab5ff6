"""Helpers for tests of code that uses tfptr."""

from __future__ import annotations

import gc
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfptr.pointers import background
from tfptr.pointers.settings import stats

if TYPE_CHECKING:
    from collections.abc import Iterator

__all__ = ["assert_no_leaks"]


def _held() -> tuple[int, int, int, int]:
    background.drain()
    figures = stats()
    return figures.live_bytes, figures.live_count, figures.pinned_bytes, figures.pinned_count


@contextmanager
def assert_no_leaks(*, locate: bool = True) -> Iterator[None]:
    """Fails if the block ends holding more native memory than it began with."""
    if any(_held()):
        gc.collect()
    before = _held()
    yield
    if _held() != before:
        gc.collect()
    after = _held()
    if any(now > then for now, then in zip(after, before, strict=True)):
        raise AssertionError(f"native memory leaked: {before} -> {after}")
