"""Deallocation on other threads, and stopping those threads for a fork or at exit.

The runtime's own thread never enters Python, so `background=True` deallocators that are Python
code have a Python thread, the courier. It, too, starts on first need.
"""

from __future__ import annotations

import atexit
import os
import time
from _queue import Empty, SimpleQueue
from _thread import allocate_lock, get_ident
from typing import TYPE_CHECKING

from tfptr.pointers import mailbox
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import LOCK, lib, without_gil

if TYPE_CHECKING:
    from threading import Thread

_MAX_BACKLOG = 1024
_MAX_BACKLOG_BYTES = 256 << 20

_drain_worker = without_gil("tfp_drain")
_pause_worker = without_gil("tfp_py_pause_worker")
_run_worker_backlog = without_gil("tfp_py_run_backlog")
_set_background = without_gil("tfp_set_background")


def _moved(source: Memory, kind: type[Memory]) -> Memory:
    """A new Memory that has taken all of `source`'s duties."""
    target = kind(source.pin, source.parent)
    target.links, target.finalizers = source.links, source.finalizers
    source.pin, source.parent, source.finalizers, source.links = 0, None, (), {}
    return target


class _Courier:
    """A thread that releases each Memory that it is sent."""

    def __init__(self) -> None:
        self.parcels: SimpleQueue[Memory | None] = SimpleQueue()
        self.sizes: dict[int, int] = {}
        self.thread: Thread | None = None

    def start(self) -> None:
        from threading import Thread

        with LOCK:
            if self.thread is not None or not lib.tfp_background():
                return
            self.parcels = SimpleQueue()
            thread = Thread(target=self._run, args=(self.parcels,), name="tfptr-courier")
            thread.daemon = True
            self.thread = thread
        try:
            thread.start()
        except RuntimeError:  # no threads to be had; callers then free for themselves
            self.thread = None
            self.run_backlog()

    def _run(self, parcels: SimpleQueue[Memory | None]) -> None:
        while (parcel := parcels.get()) is not None:
            self._release(parcel)

    def _release(self, parcel: Memory) -> None:
        # Dropping the parcel would not do: its sender may still hold it, and free-threaded Python
        # leaves an object's end to the thread that made it.
        _moved(parcel, type(parcel))
        self.sizes.pop(id(parcel), None)

    def send(self, parcel: Memory, size: int) -> None:
        """Safe inside a finalizer. A parcel that is refused is dropped by the caller."""
        sizes = self.sizes
        if len(sizes) < _MAX_BACKLOG and sum(sizes.copy().values()) < _MAX_BACKLOG_BYTES:
            with LOCK:
                if self.thread is not None:
                    sizes[id(parcel)] = size
                    self.parcels.put(parcel)

    def run_backlog(self) -> None:
        parcels = self.parcels
        try:
            while (parcel := parcels.get_nowait()) is not None:
                self._release(parcel)
            parcels.put(None)
        except Empty:
            pass

    def wait(self) -> None:
        thread = self.thread
        if thread is None or thread.ident == get_ident() or not self.sizes:
            return
        reached = allocate_lock()
        reached.acquire()
        marker = Memory()
        marker.finalizers = (reached.release,)
        with LOCK:
            if self.thread is not thread:
                return
            self.parcels.put(marker)
        reached.acquire()

    def stop(self) -> None:
        with LOCK:
            thread, self.thread = self.thread, None
            if thread is not None:
                self.parcels.put(None)
        if thread is None or thread.ident in (None, get_ident()):
            return
        thread.join()
        # The system lists a thread for a moment longer, and Python warns of a fork if it does.
        deadline = time.monotonic() + 0.1
        while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
            time.sleep(0)


courier = _Courier()


class BackgroundMemory(Memory):
    """Memory whose Python finalizers run on the courier, or whose C deallocator on the worker."""

    __slots__ = ()
    _always_finalize = True

    def finalize(self) -> None:
        if not self.finalizers and not self.links:
            return
        # Stored pointers must outlast a C deallocator, which may follow them: so the parcel waits.
        size = lib.tfp_py_size(self.pin) if self.pin else 0
        courier.send(_moved(self, _WaitingMemory if self.links else Memory), size)


class _WaitingMemory(Memory):
    __slots__ = ()

    def __del__(self) -> None:
        has_duties = self.pin
        super().__del__()
        if has_duties:
            _drain_worker()


def drain() -> None:
    """Returns once every deallocation that is already due has happened."""
    mailbox.collect()
    courier.wait()
    _drain_worker()


def run_backlog() -> None:
    """Does the deallocations that are due on this thread, waiting for none that has begun."""
    mailbox.collect()
    courier.run_backlog()
    _run_worker_backlog()


def set_enabled(enabled: bool) -> None:
    _set_background(enabled)
    if not enabled:
        courier.stop()


def _stop_threads() -> None:
    courier.stop()
    _pause_worker()


def _stop_for_good() -> None:
    lib.tfp_py_mailbox_close()
    mailbox.collect()
    set_enabled(False)


os.register_at_fork(
    before=_stop_threads,
    after_in_parent=lib.tfp_py_resume_worker,
    after_in_child=courier.__init__,  # type: ignore[misc]
)
atexit.register(_stop_for_good)
