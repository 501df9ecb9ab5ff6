"""Waiting in asyncio. All the waiting calls of one loop share one bell, and no thread."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tfptr.batching.waiting import new_bell
from tfptr.core import Call
from tfptr.runtime import lib

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

    from tfptr.batching.transfer import Transfer


def _wake(future: Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


class _Waiters:
    """It listens for as long as any call of its loop waits."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.loop, self.bell = loop, new_bell()
        self.descriptor = lib.tfp_py_bell_descriptor(self.bell.address)
        self.futures: dict[int, Future[None] | None] = {}  # by call
        loop.add_reader(self.descriptor, self._answer)

    def _answer(self) -> None:
        try:
            while call := lib.tfp_py_bell_take(self.bell.address):
                _wake(self.futures.get(call))
        except BaseException:  # an interrupt may have taken one call's turn
            for future in self.futures.values():
                _wake(future)
            raise

    async def wait(self, transfer: Transfer) -> None:
        call, timer = transfer.call, None
        try:
            self.futures[call] = None
            transfer.attach(self.bell)
            while transfer.waits(0):
                future = self.futures[call] = self.loop.create_future()
                if timer:
                    timer.cancel()
                if (seconds := transfer.patience()) is not None:
                    timer = self.loop.call_later(seconds, _wake, future)
                await future
        finally:
            del self.futures[call]
            if timer:
                timer.cancel()
            if not self.futures:
                _waiters_by_loop.pop(id(self.loop), None)
                self.loop.remove_reader(self.descriptor)


# Weak, so that the calls of a loop that was closed under them are collected, and leave their lines.
_waiters_by_loop: WeakValueDictionary[int, _Waiters] = WeakValueDictionary()


def _waiters() -> _Waiters:
    from asyncio import get_running_loop  # `import tfptr` must not import it

    loop = get_running_loop()
    return _waiters_by_loop.get(id(loop)) or _waiters_by_loop.setdefault(id(loop), _Waiters(loop))


async def complete(transfer: Transfer) -> Any:
    """The transfer's result. Any exception undoes it, a cancellation too."""
    try:
        if transfer.waits(0):
            await _waiters().wait(transfer)
        return Call(transfer.finish).result
    except BaseException as error:
        transfer.undo(error)
        raise
