"""Waiting for a `Transfer` that is in line. It is interpreted, so that signal handlers run here."""

from __future__ import annotations

import os
import select
from threading import get_ident, main_thread
from types import BuiltinFunctionType
from typing import TYPE_CHECKING

from tfptr.batching.arguments import NO_END
from tfptr.batching.readiness import wait_readable
from tfptr.core import Resource
from tfptr.runtime import lib

if TYPE_CHECKING:
    from tfptr.batching.transfer import Transfer

# Only the main thread runs signal handlers, so only it wakes to look for them.
_SIGNAL_PAUSE = 50_000_000


def new_bell() -> Resource:
    """See csrc/binding/queues.h."""
    bell = Resource(lib.tfp_py_bell_free)
    if (result := bell.acquire(lib.tfp_py_bell_new)) < 0:
        raise OSError(-result, os.strerror(-result))
    return bell


def wait(transfer: Transfer) -> None:
    if not isinstance(getattr(select, "poll", select.select), BuiltinFunctionType):
        return _wait_in_greenlet(transfer)
    pause = _SIGNAL_PAUSE if get_ident() == main_thread().ident else NO_END
    while transfer.waits(pause):
        pass


def _wait_in_greenlet(transfer: Transfer) -> None:
    """gevent has replaced `select.poll` with one that lets this thread's other greenlets run."""
    bell = new_bell()
    transfer.attach(bell)
    while transfer.waits(0):
        wait_readable(lib.tfp_py_bell_descriptor(bell.address), transfer.patience())
        lib.tfp_py_bell_take(bell.address)
