"""What producers need of `multiprocessing`, which is imported only with the first of them.

A queue notices the death of a process that has connected to it. A child that was given a producer
can also die before that, as when it cannot import its program, so a thread watches it until then.

A process's end is the other half. `multiprocessing` has no public hooks for it, or for the end of a
pool's task, so this reads some of its private state.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing import connection, context, current_process, parent_process, util
from time import sleep
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr.batching.errors import CancelledError
from tfptr.batching.transfer import inlets_given_to, watch_forked_child
from tfptr.core import Resource
from tfptr.runtime import lib, register_at_fork

if TYPE_CHECKING:
    from tfptr.batching.producer import Producer
    from tfptr.batching.queue import PaddingFIFOQueue
    from tfptr.batching.transfer import Shared

_queues: dict[int, ref[Shared]] = {}  # by the id of the inlet
_producers: dict[int, ref[Producer]] = {}  # by id

_POOL, _EXECUTOR = "multiprocessing.pool", "concurrent.futures.process"


def inlet_of(queue: PaddingFIFOQueue) -> int:
    """The id by which other processes find the queue."""
    queue._native()
    shared = queue._shared
    if result := shared.open_inlet(Resource(lib.tfp_py_inlet_free)):
        raise OSError(-result, f"cannot open the queue to other processes: {os.strerror(-result)}")
    inlet: int = lib.tfp_py_inlet_id(shared.inlet)
    _queues[inlet] = ref(shared, partial(_queues.pop, inlet))  # no Python code, to be interrupted
    return inlet


def _has_arrived(inlet: int, process: int, has_died: bool) -> bool:
    """Or can no longer matter."""
    reference = _queues.get(inlet)
    shared = None if reference is None else reference()
    if shared is None or lib.tfp_queue_is_closed(shared.native):
        return True
    if has_died:
        lib.tfp_py_inlet_listen(shared.inlet)
    if has_died and not lib.tfp_py_inlet_has_met(shared.inlet, process):
        lib.tfp_py_inlet_report_death(shared.inlet, process)
    return has_died or lib.tfp_py_inlet_has_met(shared.inlet, process)


def _watch(inlet: int, child: Any) -> None:
    """`child` is a `Popen` of multiprocessing, which is still launching, and may fail to."""
    pause = 0.001
    while not (hasattr(child, "pid") and hasattr(child, "sentinel")):
        if pause > 30:
            return
        sleep(pause := 1.5 * pause)
    has_died = False
    while not _has_arrived(inlet, child.pid, has_died):
        try:
            has_died = child.returncode is not None or bool(connection.wait([child.sentinel], 0.25))
        except (OSError, ValueError):  # it has been joined and closed
            has_died = True


def watch_spawned_child(inlet: int) -> None:
    if inlet in _queues and (child := context.get_spawning_popen()) is not None:
        _thread.start_new_thread(_watch, (inlet, child))


# ---- A pool's workers ----


def remember(producer: Producer) -> None:
    _producers[id(producer)] = ref(producer, partial(_producers.pop, id(producer)))


def _living_producers() -> list[Producer]:
    return [it for reference in _producers.copy().values() if (it := reference()) is not None]


def _pool_module(process: Any) -> str | None:
    module = getattr(getattr(process, "_target", None), "__module__", None)
    return module if module in (_POOL, _EXECUTOR) else None


def disconnect_after_tasks() -> None:
    """A `Pool` may kill a worker once it has its result, before that drops the task's arguments."""
    process: Any = current_process()
    if _pool_module(process) == _POOL:
        results = process._args[1]._writer
        if "send_bytes" not in vars(results):
            results.send_bytes = partial(_send_result, results.send_bytes, inlets_given_to(process))


def _send_result(send: Any, lasting: set[int], message: bytes) -> None:
    for producer in _living_producers():
        if producer._inlet not in lasting:
            producer._replace(producer._connection(), None)  # it connects again if it is used
    send(message)


def _close_in_retiring_worker() -> None:
    """A worker has no place of its own to close a producer that outlives its tasks. `threading`
    calls this from `Process._bootstrap`, which alone knows how the process ended."""
    if not _pool_module(process := current_process()):
        return
    frame: Any = sys._getframe()
    while frame and frame.f_locals.get("self") is not process:
        frame = frame.f_back
    if frame and frame.f_locals.get("exitcode") == 0:
        lasting = inlets_given_to(process)
        for producer in _living_producers():
            if producer._is_connected() or producer._inlet in lasting:
                producer.close()


# ---- Exit ----


def _close_queues() -> None:
    """Python is about to join children, which may be waiting for room. Unless the program has
    failed, its other threads may still mean to make some."""
    has_failed = sys.exc_info()[1] is not None or (
        not parent_process() and hasattr(sys, "last_value")
    )
    others = {*threading.enumerate()} - {threading.current_thread()}
    if has_failed or all(it.daemon or type(it).__module__ == _EXECUTOR for it in others):
        for reference in _queues.copy().values():
            if (shared := reference()) is not None and not lib.tfp_queue_is_closed(shared.native):
                shared.cause(CancelledError("the queue's process is ending"))
                lib.tfp_queue_close(shared.native, True)


def _prepare_for_exit(_: object = None) -> None:
    util.Finalize(None, _close_queues, exitpriority=100)
    # Or the end of a program that failed would drop its producers, and so close them.
    util.Finalize(None, lib.tfp_py_producers_stay_open, exitpriority=100)


register_at_fork(
    after_in_parent=partial(watch_forked_child, _queues, _watch), after_in_child=_queues.clear
)
atexit.register(lib.tfp_py_producers_stay_open)
with suppress(RuntimeError):  # it is already exiting
    import_module(_EXECUTOR)  # its hook joins its workers, and the last to be registered runs first
    for _hook in _close_in_retiring_worker, _close_queues:
        threading._register_atexit(_hook)  # type: ignore[attr-defined]
util.register_after_fork(util, _prepare_for_exit)
_prepare_for_exit()
