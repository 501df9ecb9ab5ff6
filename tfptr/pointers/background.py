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


class _Courier:
    """A thread that drops what it is sent. A dropped Memory does the rest."""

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
        while parcels.get() is not None:
            pass

    def send(self, parcel: Memory, size: int) -> None:
        """Safe inside a finalizer. A parcel that is refused is dropped by the caller."""
        sizes, key = self.sizes, id(parcel)
        if len(sizes) < _MAX_BACKLOG and sum(list(sizes.values())) < _MAX_BACKLOG_BYTES:
            with LOCK:
                if self.thread is not None:
                    sizes[key] = size
                    parcel.finalizers = (lambda: sizes.pop(key, None), *parcel.finalizers)
                    self.parcels.put(parcel)

    def run_backlog(self) -> None:
        parcels = self.parcels
        try:
            while parcels.get_nowait() is not None:
                pass
            parcels.put(None)
        except Empty:
            pass

    def wait(self) -> None:
        thread = self.thread
        if thread is None or thread.ident == get_ident() or not self.sizes:
            return
        reached = allocate_lock()
        reached.acquire()
        marker = [Memory()]
        marker[0].finalizers = (reached.release,)
        with LOCK:
            if self.thread is thread:
                self.parcels.put(marker.pop())
        marker.clear()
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
        parcel = (
            _WaitingMemory(self.pin, self.parent) if self.links else Memory(self.pin, self.parent)
        )
        parcel.links, parcel.finalizers = self.links, self.finalizers
        size = lib.tfp_py_size(self.pin) if self.pin else 0
        self.pin, self.finalizers, self.links = 0, (), {}
        courier.send(parcel, size)


class _WaitingMemory(Memory):
    __slots__ = ()

    def __del__(self) -> None:
        super().__del__()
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
