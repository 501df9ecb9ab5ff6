"""The Python end of csrc/binding/inbox.h: background deallocators, and the calls of C threads."""

from __future__ import annotations

from collections import deque
from operator import attrgetter
from typing import Any

import cython

from tfptr.core.c_api import Borrowed, Dynamic, Py_DECREF, Py_INCREF, atomic_add, i64
from tfptr.core.interrupts import run_each
from tfptr.core.memory import Memory, abandoned, finish
from tfptr.errors import OutOfMemoryError
from tfptr.runtime import ffi, lib

take_message = cython.declare(Dynamic, lib.tfp_py_inbox_take)
recipient_of = cython.declare(Dynamic, attrgetter("recipient"))

# With this much waiting, a thread that lets go does the work itself.
MAX_BACKLOG = cython.declare(i64, 1024)
MAX_BACKLOG_BYTES = cython.declare(i64, 256 << 20)

backlog = cython.declare(Dynamic, deque())
backlog_count = cython.declare(i64, 0)  # with the one that is running
backlog_bytes = cython.declare(i64, 0)

LENT = cython.declare(i64, lib.TFP_PY_LENT)


@cython.cfunc
def send_to_background(memory: Memory) -> cython.bint:
    """False if the caller must release it."""
    if backlog_count >= MAX_BACKLOG or backlog_bytes >= MAX_BACKLOG_BYTES:
        return False
    size = lib.tfp_py_size(memory.block)
    atomic_add(cython.address(backlog_count), 1)
    atomic_add(cython.address(backlog_bytes), size)
    entry = (memory, size)
    backlog.append(entry)
    if not lib.tfp_py_inbox_wake():
        try:
            backlog.remove(entry)
        except ValueError:  # another thread is seeing to it
            return True
        release_entry(entry)
    return True


@cython.cfunc
def release_entry(entry: tuple[Any, ...]) -> cython.void:
    finish(entry[0])
    atomic_add(cython.address(backlog_count), -1)
    atomic_add(cython.address(backlog_bytes), -entry[1])


@cython.cfunc
def forget_backlog() -> cython.void:
    """For the child of a fork: those deallocators are the parent's to run."""
    global backlog_count, backlog_bytes
    backlog_count = backlog_bytes = 0
    abandoned.extend(backlog)
    backlog.clear()


@cython.ccall
def deliver_messages() -> cython.void:
    while lib.tfp_py_inbox_has_messages():
        # A gate's owner delivers all that wait before it goes. It must not go between these lines.
        with cython.critical_section(backlog):
            message = take_message()
            address: i64 = recipient_of(message)
            recipient = (
                cython.cast(object, cython.cast(Borrowed, address & ~LENT)) if address else None
            )
        if address & LENT:
            Py_DECREF(recipient)
        elif address:
            run_each([recipient], (message.data, message.length))


def serve_inbox() -> None:
    deliver_messages()
    while backlog:
        try:
            entry = backlog.popleft()
        except IndexError:
            return
        release_entry(entry)


def lend(kept: Any, function: Any, *arguments: Any) -> Any:
    """Keeps `kept` alive for C, and returns `function(envelope, *arguments)`. That C function must
    see to it that `tfp_py_post` is called with the envelope, once, on any thread."""
    envelope = lib.tfp_py_envelope_new(id(kept) | LENT)
    if not envelope:
        raise OutOfMemoryError("the system is out of memory")
    Py_INCREF(kept)
    return function(envelope, *arguments)


@cython.final
@cython.cclass
class Gate:
    """A `void (*)(void *, size_t)` that any thread may call at any time. A Python thread's call
    goes to the C function `callback`, and another's is queued for `recipient(data, length)`.

    `address` is 0 if the system allows none. Give `close` to `on_release`.
    """

    address = cython.declare(i64, visibility="readonly")
    recipient: Any

    def __init__(self, callback: Any, recipient: Any) -> None:
        self.recipient = recipient
        self.address = lib.tfp_py_gate_open(callback, id(recipient))

    def close(self, memory: Any = None) -> None:
        if self.address:
            address, self.address = self.address, 0
            lib.tfp_py_gate_close(address)
            deliver_messages()
            with cython.critical_section(backlog):  # waits for a thread that has just taken one
                pass

    def __dealloc__(self) -> None:
        if self.address:  # C has never had it
            lib.tfp_py_gate_close(self.address)


ffi.def_extern(name="tfp_py_deliver_messages")(deliver_messages)
ffi.def_extern(name="tfp_py_serve_inbox")(serve_inbox)
lib.tfp_py_inbox_open(lib.tfp_py_serve_inbox)
