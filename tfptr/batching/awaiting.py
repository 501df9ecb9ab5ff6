"""Waiting in asyncio. All the waiting calls of one loop share one bell, and no thread."""

from __future__ import annotations

from os import getpid
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tfptr.batching.readiness import add_reader, remove_reader
from tfptr.batching.transfer import Listener
from tfptr.batching.waiting import new_bell
from tfptr.core import Call
from tfptr.runtime import lib

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

    from tfptr.batching.transfer import Transfer


def wake(future: Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


class _Waiters:
    """It listens for as long as any call of its loop waits."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.loop, self.bell, self.process = loop, new_bell(), getpid()
        self.descriptor = lib.tfp_py_bell_descriptor(self.bell.address)
        self.futures: dict[int, Future[None] | None] = {}  # by call
        self.transfers: dict[int, Transfer] = {}
        add_reader(loop, self.descriptor, Listener(self._answer, self.transfers))

    def _answer(self) -> None:
        try:
            while call := lib.tfp_py_bell_take(self.bell.address):
                wake(self.futures.get(call))
        except BaseException:  # an interrupt may have taken one call's turn
            for future in self.futures.values():
                wake(future)
            raise

    async def wait(self, transfer: Transfer) -> None:
        call, timer = transfer.call, None
        try:
            self.futures[call], self.transfers[call] = None, transfer
            transfer.attach(self.bell)
            while transfer.waits(0):
                future = self.futures[call] = self.loop.create_future()
                if timer:
                    timer.cancel()
                if (seconds := transfer.patience()) is not None:
                    timer = self.loop.call_later(seconds, wake, future)
                await future
        finally:
            del self.futures[call], self.transfers[call]
            if timer:
                timer.cancel()
            # The child of a fork shares the loop's selector with its parent.
            if not self.futures and self.process == getpid():
                _waiters_by_loop.pop((id(self.loop), self.process), None)
                remove_reader(self.loop, self.descriptor)


_waiters_by_loop: WeakValueDictionary[tuple[int, int], _Waiters] = WeakValueDictionary()


def _waiters() -> _Waiters:
    from asyncio import get_running_loop  # `import tfptr` must not import it

    loop = get_running_loop()
    key = id(loop), getpid()
    return _waiters_by_loop.get(key) or _waiters_by_loop.setdefault(key, _Waiters(loop))


async def complete(transfer: Transfer) -> Any:
    """The transfer's result. Any exception undoes it, a cancellation too."""
    try:
        if transfer.waits(0):
            await _waiters().wait(transfer)
        return Call(transfer.finish).result
    except BaseException as error:
        transfer.undo(error)
        raise
