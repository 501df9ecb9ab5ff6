"""A run that has been prepared on a session."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tfptr.core import Call
from tfptr.runtime import ffi, native_allocator
from tfptr.tf import ops, protos
from tfptr.tf.calls import Port, Runner
from tfptr.tf.conversion import as_array
from tfptr.tf.depths import LOOPS, WAITS
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.library import closed_error
from tfptr.tf.options import run_options
from tfptr.tf.waiting import Job, needs_stand_in

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.tf.dtypes import DType, Shape
    from tfptr.tf.native_session import NativeSession
    from tfptr.tf.nodes import Endpoint, Node

T = TypeVar("T")

_TAKES = ("QueueDequeue", "IteratorGetNext")


class Feed(NamedTuple):
    """A tensor that a run feeds, the shape that its values must have, and its name in messages."""

    endpoint: Endpoint
    shape: Shape
    what: str


def _array_type(endpoint: Endpoint, use: str) -> DType:
    dtype = endpoint.type
    if not dtype.has_array:
        raise UnsupportedError(f"{endpoint.name!r} is a {dtype.name} tensor and cannot be {use}")
    return dtype


def _only_takes(fetches: list[Endpoint]) -> bool:
    """Whether they depend on nothing but elements that are taken, and so cannot go stale."""
    pending, seen = [fetch.node for fetch in fetches], set()
    while pending:
        node = pending.pop()
        if node.address not in seen and not node.type.startswith(_TAKES):
            if not ops.is_stateless(node.type):
                return False
            seen.add(node.address)
            pending += node.needs()
    return True


class Plan(Runner):
    """Which tensors a run feeds and fetches, and which ops it runs, all checked."""

    def __init__(
        self,
        session: NativeSession,
        feeds: list[Feed],
        fetches: list[Endpoint],
        targets: list[Node],
    ) -> None:
        ports = [Port(_array_type(each.endpoint, "fed"), each.shape, each.what) for each in feeds]
        for fetch in fetches:
            _array_type(fetch, "fetched")
        self._session, settings = session, session.settings
        # TensorFlow refuses to fetch what it is fed, so those are answered here.
        fed = {feed.endpoint.name: index for index, feed in enumerate(feeds)}
        self._echoes = {i: fed[each.name] for i, each in enumerate(fetches) if each.name in fed}
        fetches = [fetch for fetch in fetches if fetch.name not in fed]
        self._has_work = bool(fetches or targets)
        self._arrays = (
            ffi.new("tfp_output[]", [feed.endpoint.struct for feed in feeds]),
            ffi.new("tfp_output[]", [fetch.struct for fetch in fetches]),
            ffi.new("void *[]", [target.pointer for target in targets]),
        )
        counts = len(feeds), len(fetches), len(targets)
        fields = session.pointer, *self._arrays, *counts
        pointer = self._pointer = ffi.new("tfp_py_tf_plan *", fields)

        nodes = *targets, *(fetch.node for fetch in fetches)
        depth = max((session.graph.depths.nodes.get(node.name, 1) for node in nodes), default=0)
        pointer.schedule.depth = int(min(depth, LOOPS))
        pointer.schedule.prefers_here = settings.prefers_calling_thread
        self._may_wait, self._open_ended = depth == WAITS, depth >= LOOPS or bool(settings.target)
        # One run cannot be cancelled, so an interrupted dequeue will still take its elements.
        # The next run of the same plan gets them.
        self._keeps_results = self._may_wait and not (feeds or targets) and _only_takes(fetches)
        self._abandoned: list[Job] = []
        self._options = run_options(settings, None, None)
        is_plain = self._has_work and not (self._open_ended or self._echoes)
        is_plain &= settings.allocator is None and settings.timeout is None
        super().__init__(ports, (pointer, *self._options.pointers()), is_plain)

    def run(
        self,
        values: list[Any],
        arrange: Callable[[list[Any]], T],
        timeout: Any = None,
        options: Any = None,
        metadata: Any = None,
        allocator: object = None,
    ) -> T:
        """`arrange(results)`. Return that at once: an interrupt before then loses no element."""
        session, chosen = self._session, self._options
        if timeout is not None or options is not None:
            chosen = run_options(session.settings, timeout, options)
        elif self.is_plain and metadata is None and allocator is None:
            return arrange(self.run_plain(values))
        deadline, request = session.deadline(chosen.timeout, self._may_wait), self.request(values)
        default = session.settings.allocator if allocator is None else None
        out = None if metadata is None else protos.OutBuffer(metadata, "metadata")
        request.hold(chosen, out)
        source = default or native_allocator(allocator)
        request.point_at(source, *chosen.pointers(), out and out.pointer)
        claimed: list[Job] = []
        try:
            arrays: list[Any] = []
            if not self._has_work:
                if session.is_closed():
                    raise closed_error()
            elif self._resume(claimed, deadline):
                arrays = claimed[0].results[0]
            elif (self._open_ended or deadline < inf) and needs_stand_in(deadline):
                claimed.append(Job(partial(self.invoke, request)))
                del request  # the job lets go of the inputs as soon as it is done
                arrays = session.finish(claimed[0], deadline)
            else:
                arrays = self.invoke(request)
            for position, index in self._echoes.items():
                port = self.ports[index]
                arrays.insert(position, as_array(values[index], port.type, port.what)[0].copy())
            return arrange(arrays)
        except BaseException:
            for job in claimed:
                job.withdraw()  # first, or the next run could wait for one that never started
            if self._keeps_results:
                self._abandoned[:0] = claimed
            raise

    def _resume(self, claimed: list[Job], deadline: float) -> bool:
        """Moves the oldest abandoned run that succeeds to `claimed`, if there is one."""
        while self._abandoned and not self._session.is_closed():
            try:
                claimed += [Call(self._abandoned.pop, 0).result]
            except IndexError:  # another thread has taken it
                break
            claimed[0].wait(deadline)
            if claimed[0].results:
                return True
            claimed.clear()
        return False
