"""Waiting until a descriptor can be read. On Windows it is a socket, there is no `poll`, and
asyncio's default loop cannot watch one."""

from __future__ import annotations

import select
from _thread import allocate_lock, start_new_thread
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary, ref

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, TimerHandle
    from collections.abc import Callable

_LOOK_UP_SECONDS = 0.05  # how soon a watching thread notices that it is no longer wanted
_NEVER = 1e9

# By loop and descriptor. The timer of a callback makes the loop its only owner, as it is of any
# other reader: closing the loop must drop it.
_timers: WeakValueDictionary[tuple[int, int], TimerHandle] = WeakValueDictionary()


def wait_readable(descriptor: int, seconds: float | None) -> bool:
    """It goes through the `select` module's names, which gevent may have replaced."""
    if not hasattr(select, "poll"):
        return bool(select.select([descriptor], [], [], seconds)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(None if seconds is None else seconds * 1000))


def add_reader(loop: AbstractEventLoop, descriptor: int, callback: Callable[[], object]) -> None:
    try:
        loop.add_reader(descriptor, callback)
    except NotImplementedError:
        owned = partial(callback)
        _timers[id(loop), descriptor] = loop.call_later(_NEVER, owned)
        start_new_thread(_watch, (loop, descriptor, ref(owned)))


def remove_reader(loop: AbstractEventLoop, descriptor: int) -> None:
    try:
        loop.remove_reader(descriptor)
    except NotImplementedError:
        if timer := _timers.pop((id(loop), descriptor), None):
            timer.cancel()


def _watch(loop: AbstractEventLoop, descriptor: int, callback: ref[partial[object]]) -> None:
    idle = allocate_lock()

    def answer() -> None:
        try:
            if (alive := callback()) is not None:
                alive()
        finally:
            idle.release()

    with suppress(OSError, RuntimeError):  # the descriptor or the loop has been closed
        while callback() is not None:
            if idle.acquire(timeout=_LOOK_UP_SECONDS):
                if wait_readable(descriptor, _LOOK_UP_SECONDS):
                    loop.call_soon_threadsafe(answer)
                else:
                    idle.release()
