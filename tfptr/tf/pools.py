"""TensorFlow's thread pools. They are the whole process's, and stock TensorFlow shares them."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from tfptr.errors import ArgumentError
from tfptr.runtime import lib, register_at_fork
from tfptr.tf.library import api, version

_OWN_POOLS = "TF_OVERRIDE_GLOBAL_THREADPOOL"
_FORKED_WITHOUT_EXEC = 0x40  # in the flags of /proc/self/stat

_started: dict[str, int] = {}  # the size of the intra-op pool, once there is one


def start(intra_op_threads: int = 0) -> None:
    """Call before anything that starts the pools. 0 threads means any number."""
    if not _started:
        stock_threads = _threads_of_stock_tensorflow()
        if stock_threads is not None and _pools_were_left_in_a_parent():
            lib.tfp_py_tf_forked = True
        register_at_fork(after_in_child=partial(setattr, lib, "tfp_py_tf_forked", True))
        first = intra_op_threads if stock_threads is None else stock_threads
        _started.setdefault("threads", first or _default_threads())
    api()  # raises after a fork
    has_own_pool = os.environ.get(_OWN_POOLS, "").lower() in ("1", "true")
    if intra_op_threads not in (0, _started["threads"]) and not has_own_pool:
        raise ArgumentError(
            f"intra_op_threads cannot be {intra_op_threads}: all sessions and ops share one pool, "
            f"which has already started with {_started['threads']} threads. Give that number to "
            f"the process's first session, or start the process with {_OWN_POOLS}=1 for a pool in "
            "each session"
        )


def _default_threads() -> int:
    chosen = os.environ.get("TF_NUM_INTRAOP_THREADS", "").strip()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return (int(chosen) if chosen.isdecimal() else 0) or cores


def _threads_of_stock_tensorflow() -> int | None:
    """Its setting for intra-op threads, if it has run an op or made a session. It has no public way
    to ask that starts nothing."""
    eager: Any = sys.modules.get("tensorflow.python.eager.context")
    context = getattr(eager, "_context", None)
    if getattr(context, "_initialized", False):
        return int(eager.context().intra_op_parallelism_threads)
    sessions = sys.modules.get("tensorflow.python.client.session")
    counter = getattr(sessions, "_python_session_create_counter", None)
    return 0 if counter is not None and counter.get_cell().value() else None


def _pools_were_left_in_a_parent() -> bool:
    """For pools that have been started. No handler can tell, since the fork may have come before
    tfptr was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        threads = list(Path("/proc/self/task").iterdir())
    except OSError:
        return False
    if not flags & _FORKED_WITHOUT_EXEC:
        return False
    if tuple(map(int, version().split(".")[:2])) < (2, 22):  # its threads may have no names
        return len(threads) <= len(sys._current_frames())
    return not any(_name_of(thread).startswith(b"tf_") for thread in threads)


def _name_of(thread: Path) -> bytes:
    try:
        return (thread / "comm").read_bytes()
    except OSError:  # it has ended
        return b""
