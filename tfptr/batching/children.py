"""What producers need of `multiprocessing`, which is imported only with the first of them.

A queue notices the death of a process that has connected to it. A child that was given a producer
can also die before that, as when it cannot import its program, so a thread watches it until then.

A pool's worker has no place to close a producer that outlives its tasks, so it closes them all if
it ends normally.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing import connection, context, current_process, util
from time import sleep
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr.batching.transfer import inlets_given_to, watch_forked_child
from tfptr.core import Resource
from tfptr.runtime import lib, register_at_fork

if TYPE_CHECKING:
    from tfptr.batching.producer import Producer
    from tfptr.batching.queue import PaddingFIFOQueue
    from tfptr.batching.transfer import Shared

_queues: dict[int, ref[Shared]] = {}  # by the id of the inlet
_producers: dict[int, ref[Producer]] = {}  # by id

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")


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


def remember(producer: Producer) -> None:
    _producers[id(producer)] = ref(producer, partial(_producers.pop, id(producer)))


def _close_in_retiring_worker() -> None:
    """`threading` calls this from `Process._bootstrap`, which alone knows how the process ended."""
    process = current_process()
    if getattr(getattr(process, "_target", None), "__module__", None) not in _POOLS:
        return
    frame: Any = sys._getframe()
    while frame and frame.f_locals.get("self") is not process:
        frame = frame.f_back
    if frame and frame.f_locals.get("exitcode") == 0:
        expected = inlets_given_to(process)
        for reference in _producers.copy().values():
            if (producer := reference()) is None:
                continue
            if producer._is_connected() or producer._inlet in expected:
                producer.close()


def _stay_open_at_exit(_: object = None) -> None:
    """Or the end of a program that failed would drop its producers, and so close them."""
    util.Finalize(None, lib.tfp_py_producers_stay_open, exitpriority=100)


register_at_fork(
    after_in_parent=partial(watch_forked_child, _queues, _watch), after_in_child=_queues.clear
)
atexit.register(lib.tfp_py_producers_stay_open)
with suppress(RuntimeError):  # it is already exiting
    threading._register_atexit(_close_in_retiring_worker)  # type: ignore[attr-defined]
util.register_after_fork(util, _stay_open_at_exit)
_stay_open_at_exit()
