"""A *loan* keeps shared memory while a message that refers to it is on its way.

The message has the loan's *token*, and whoever unpickles that takes the loan. This module sees to
the loans that would otherwise never be taken, or be taken too late.
"""

from __future__ import annotations

import errno
import os
import re
import select
import sys
import threading
import warnings
from contextlib import suppress
from functools import partialmethod
from multiprocessing import connection, parent_process, util
from multiprocessing.reduction import ForkingPickler
from time import monotonic, sleep
from typing import Any

from tfptr.core import Resource
from tfptr.pointers import keeper
from tfptr.runtime import ffi, lib, register_at_fork

_LOAN = ffi.typeof("tfp_py_loan *")
_MARK = b"\x93tfptr\x00\xa7"  # by which tokens are found in a pipe

# A token is a loan, the key of its sender's keeper, and the mark.
_KEY = slice(ffi.sizeof("tfp_py_loan"), ffi.sizeof("tfp_py_loan") + keeper.KEY_SIZE)
_TOKEN = re.compile(b".{%d}%b" % (_KEY.stop, _MARK), re.DOTALL)

# Seconds for which an exiting child waits for the next of its loans to be taken.
_BEFORE_KEEPER, _WITHOUT_KEEPER = 0.05, 30.0

_key: bytes


def _draw_key() -> None:
    global _key
    _key = os.urandom(keeper.KEY_SIZE)


def lend(address: int, size: int) -> bytes | int:
    """The token, or a negated errno."""
    loan = ffi.new(_LOAN)
    return lib.tfp_py_lend(address, size, loan) or ffi.buffer(loan)[:] + _key + _MARK


def take(token: bytes, region: Resource) -> tuple[int, Any]:
    """Gives `region` the memory. Returns its address or a negated errno, and the loan."""
    loan = ffi.from_buffer(_LOAN, token)
    result = region.acquire(lib.tfp_py_region_borrow, loan)
    # A process that has ended, and has not been joined, refuses a look at its descriptors.
    has_ended = result in (-errno.ENOENT, -errno.EACCES)
    if has_ended and (process := keeper.find(loan.process, token[_KEY])):
        kept = ffi.new(_LOAN, loan[0])
        kept.process = process
        result = region.acquire(lib.tfp_py_region_borrow, kept)
    keeper.reap()
    return result, loan


def cancel(token: bytes) -> None:
    take(token, Resource(lib.tfp_py_region_free))


# ---- Messages that nobody can read ----


def _cancel_all(messages: bytes | memoryview) -> None:
    for token in _TOKEN.findall(messages):
        cancel(token)


def _send(end: Any, obj: object) -> None:
    """A connection's. If the other end has closed, the loans in the message are cancelled."""
    end._check_closed()
    end._check_writable()
    message = ForkingPickler.dumps(obj)
    try:
        end._send_bytes(message)
    except ConnectionError:
        # A longer one may be partly in a pipe, where its loans would be found a second time.
        if end.readable or 4 + len(message) <= select.PIPE_BUF:
            _cancel_all(message)
        raise


def _events(descriptor: int) -> int:
    """POLLIN at a pipe's reading end with bytes, POLLERR at a writing end with no reader."""
    state = select.poll()
    state.register(descriptor, select.POLLIN)
    return sum(events for _, events in state.poll(0)) & (select.POLLIN | select.POLLERR)


def _reopen(descriptor: int, mode: int) -> int:
    return os.open(f"/proc/self/fd/{descriptor}", mode | os.O_NONBLOCK)


def _close(end: Any, close: Any, is_finalizing: Any = sys.is_finalizing) -> None:
    """A connection's. If no process can read its pipe any more, the loans in that are cancelled."""
    probe = None
    try:
        if end.readable != end.writable and not is_finalizing():
            with suppress(OSError):
                own = end.fileno()
                if _events(own) and os.readlink(f"/proc/self/fd/{own}").startswith("pipe:"):
                    probe = open(_reopen(own, os.O_WRONLY), "wb", 0)
    finally:
        close(end)
    if probe is not None:
        with probe, suppress(OSError):
            if _events(probe.fileno()):
                with open(_reopen(probe.fileno(), os.O_RDONLY), "rb", 0) as pipe:
                    unread = pipe.readall() or b""
                _cancel_all(unread)


# ---- Messages that outlive their sender ----


def _open_loans() -> list[Any]:
    room = lib.tfp_py_open_loans(ffi.NULL, 0)
    loans = ffi.new("tfp_py_open_loan[]", room)
    count = min(lib.tfp_py_open_loans(loans, room), room)
    return [(it.descriptor, it.counter, it.count) for it in loans[0:count]]


def _leave_to_keeper(loans: list[Any], parent: int) -> bool:
    counters: keeper.Counters = {}
    for descriptor, offset, _ in loans:
        counters.setdefault(descriptor, []).append(offset)
    return -1 not in counters and keeper.start(_key, counters, parent)


def _settle_loans() -> None:
    """What a child has sent would go with it, unless it has been received."""
    parent, fewest, since, has_tried = parent_process(), None, monotonic(), False
    while parent is not None and (loans := _open_loans()) and parent.is_alive():
        if (count := sum(each[2] for each in loans)) != fewest:
            fewest, since, has_tried = count, monotonic(), False
        if monotonic() - since > _BEFORE_KEEPER and not has_tried:
            if _leave_to_keeper(loans, parent.pid or 0):
                return
            has_tried = True
        if monotonic() - since > _WITHOUT_KEEPER:
            warnings.warn(
                f"process {os.getpid()} is ending, but shared pointers that it sent have not been "
                "received; receive them before you join it",
                RuntimeWarning,
                stacklevel=1,
            )
            return
        sleep(0.002)


def _threads_awaited() -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each.is_alive() and not each.daemon]


def _settle_after_threads() -> None:
    while others := {*_threads_awaited()} - {threading.current_thread()}:
        others.pop().join()
    _settle_loans()


def _settle_last() -> None:
    """Older Pythons join a child's threads only after its finalizers, so those may still send."""
    if parent_process() and {*_threads_awaited()} - {threading.main_thread()}:
        threading.Thread(target=_settle_after_threads, name="tfptr-loans", daemon=False).start()
    else:
        _settle_loans()


def _settle_at_exit(_: object = None) -> None:
    util.Finalize(None, _settle_last, exitpriority=-100)  # after the queues have flushed


lib.tfp_py_shared_start()
_draw_key()
register_at_fork(after_in_child=_draw_key)
if util.is_exiting():  # too late for a finalizer
    _settle_last()
else:
    _settle_at_exit()
util.register_after_fork(util, _settle_at_exit)
if sys.platform == "linux":  # elsewhere a pipe cannot be opened again
    _connection: Any = connection.Connection
    _connection._close = partialmethod(_close, _connection._close)
    _connection.send = _send
