"""A native session's life: opening, closing, and the runs that outlast their callers."""

from __future__ import annotations

import atexit
import sys
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from tfptr.core import Call, Resource
from tfptr.runtime import ffi, lib, without_gil
from tfptr.tf.errors import DeadlineExceededError
from tfptr.tf.library import api, check, new_status
from tfptr.tf.waiting import Job, deadline_after, interruptibly, poll

if TYPE_CHECKING:
    from tfptr.tf.nodes import NativeGraph
    from tfptr.tf.options import Settings

# How long past a timeout, or into closing, tfptr waits for TensorFlow. It waits for ever for a
# server that is down, whatever a run's options say. It does cancel a wait on a queue, and a caller
# should not hear of the timeout before that.
_REMOTE_GRACE_SECONDS = 2.0
_QUEUE_GRACE_SECONDS = 0.25

# With this many runs still going after their timeouts, a session starts no more that have one.
_MAX_OVERDUE = 4

_close = without_gil("tfp_py_tf_close")
_drop = without_gil("tfp_py_tf_drop_session")

# The sessions of the local runs that nobody waits for any more.
_unattended: WeakKeyDictionary[Job, ref[NativeSession]] = WeakKeyDictionary()


@atexit.register
def _end_unattended_runs() -> None:
    """A kernel that runs while the process destroys TensorFlow's globals would crash it."""
    for job, reference in list(_unattended.items()):
        if not job.is_done and (session := reference()) is not None:
            session.close(cancel=True)


class NativeSession:
    """A TF_Session, with what its runs need of it."""

    def __init__(self, graph: NativeGraph, settings: Settings) -> None:
        state = lib.TFP_PY_TF_USER | (lib.TFP_PY_TF_REMOTE if settings.target else 0)
        self.pointer = ffi.new("tfp_py_tf_session *", (ffi.NULL, state))
        self.graph, self.settings = graph, settings
        self._overdue: list[ref[Job]] = []

    def open(self) -> Resource:
        """Returns the owner, which closes the session as it goes. Runs must not hold that, or one
        that was abandoned on an empty queue would keep the session for ever."""
        owner, options, status = Resource(_drop, self), self.settings.native(), new_status()
        owner.address = self.pointer
        arguments = self.graph.pointer, options.address, status.address
        self.pointer.session = Call(api().TF_NewSession, *arguments).result
        check(status)
        return owner

    def is_closed(self) -> bool:
        return bool(lib.tfp_py_tf_state(self.pointer) & lib.TFP_PY_TF_CLOSED)

    def _is_deleted(self) -> bool:
        return bool(lib.tfp_py_tf_state(self.pointer) & lib.TFP_PY_TF_DELETED)

    def close(self, cancel: bool) -> None:
        if lib.tfp_py_tf_forked:
            return
        if not self.settings.target:
            _close(self.pointer, cancel)
            poll(self._is_deleted, inf)
        elif not sys.is_finalizing():  # by then no thread could wait for the server in our place
            work = partial(_close, self.pointer, cancel)
            with suppress(DeadlineExceededError):
                interruptibly(work, deadline_after(_REMOTE_GRACE_SECONDS))
            with suppress(DeadlineExceededError):
                poll(self._is_deleted, deadline_after(_REMOTE_GRACE_SECONDS / 2 if cancel else inf))

    def deadline(self, timeout: float | None, may_wait: bool = False) -> float:
        """When to stop waiting for a call that has this timeout."""
        api()
        grace = _REMOTE_GRACE_SECONDS if self.settings.target else _QUEUE_GRACE_SECONDS * may_wait
        return deadline_after(timeout) + grace

    def finish(self, job: Job, deadline: float) -> Any:
        """As `job.finish`, but work that nobody waits for cannot pile up."""
        if self.settings.target:
            return job.finish(deadline)
        if deadline < inf and self._overdue:
            poll(self._has_room, deadline)
        try:
            return job.finish(deadline)
        except BaseException as error:
            if not job.is_done:
                _unattended[job] = ref(self)
                if isinstance(error, DeadlineExceededError):
                    self._overdue.append(ref(job))
            raise

    def _has_room(self) -> bool:
        for each in self._overdue[:]:
            if (job := each()) is None or job.is_done:
                with suppress(ValueError):  # another thread has removed it
                    self._overdue.remove(each)
        return len(self._overdue) < _MAX_OVERDUE
