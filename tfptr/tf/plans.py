"""A native session, and the runs that have been prepared on it."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from tfptr.batching import as_timeout
from tfptr.binding import payload_of
from tfptr.core import Call, Resource
from tfptr.framework import TensorHandle
from tfptr.runtime import ffi, lib, native_allocator, without_gil
from tfptr.tf import protos
from tfptr.tf.conversion import as_array
from tfptr.tf.dtypes import STRING, DType
from tfptr.tf.errors import DeadlineExceededError, InputError, UnsupportedError
from tfptr.tf.handles import Handle
from tfptr.tf.library import api, check, closed_error, new_status, perform
from tfptr.tf.options import run_options
from tfptr.tf.tensors import INLINE_BYTES, Request, Shape, shape_text, take_arrays
from tfptr.tf.waiting import Outbox, interruptibly, resume

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tfptr.tf.nodes import Endpoint, NativeGraph, Node
    from tfptr.tf.options import Settings

# TensorFlow waits for ever for a server that is down, whatever a run's options say. This is how
# long past a timeout, or into closing, tfptr waits for TensorFlow.
_REMOTE_GRACE_SECONDS = 2.0
_MAX_KNOWN_SHAPES = 512

_run = without_gil("tfp_py_tf_run")
_run_plain = without_gil("tfp_py_tf_run_plain")
_close = without_gil("tfp_py_tf_close")
_drop = without_gil("tfp_py_tf_drop_session")
_delete_status, _discard = lib.tfp_py_tf_delete_status, lib.tfp_py_tf_discard_results
_new, _NULL = ffi.new, ffi.NULL


class NativeSession:
    """Owns a TF_Session."""

    def __init__(self, graph: NativeGraph, settings: Settings) -> None:
        state = lib.TFP_PY_TF_USER | (lib.TFP_PY_TF_REMOTE if settings.target else 0)
        self.pointer = ffi.new("tfp_py_tf_session *", (_NULL, state))
        self.graph, self.settings = graph, settings
        self._owner = Resource(_drop, graph)
        self._owner.address = self.pointer

    def open(self, create: Callable[..., Any], *arguments: Any) -> None:
        """Takes the session that the C function `create(*arguments, status)` returns."""
        status = new_status()
        self.pointer.session = Call(create, *arguments, status.address).result
        check(status)

    def is_closed(self) -> bool:
        return bool(lib.tfp_py_tf_state(self.pointer) & lib.TFP_PY_TF_CLOSED)

    def close(self, cancel: bool) -> None:
        if lib.tfp_py_tf_forked:
            return
        deadline = None
        if self.settings.target:
            with suppress(DeadlineExceededError):
                interruptibly(partial(_close, self.pointer, cancel), _REMOTE_GRACE_SECONDS)
            deadline = monotonic() + _REMOTE_GRACE_SECONDS / 2 if cancel else None
        else:
            _close(self.pointer, cancel)
        pause = 1e-4
        while not lib.tfp_py_tf_state(self.pointer) & lib.TFP_PY_TF_DELETED:
            if deadline is not None and monotonic() > deadline:
                return
            sleep(pause)
            pause = min(2 * pause, 0.02)

    def wait_for(
        self, work: Callable[[], Any], timeout: float | None, abandoned: list[Outbox] | None = None
    ) -> Any:
        """Does work that may take for ever, or else finishes the same work that was `abandoned`."""
        api()
        timeout = self.settings.timeout if timeout is None else timeout
        if abandoned and not self.is_closed() and (result := resume(abandoned, timeout)):
            return result
        if timeout is None or not self.settings.target:
            return interruptibly(work, None, abandoned)
        return interruptibly(work, timeout + _REMOTE_GRACE_SECONDS, abandoned)


class Port:
    """A tensor that a run feeds, and the checks on its values."""

    __slots__ = ("dtype", "endpoint", "heads", "shape", "type", "what")

    def __init__(self, endpoint: Endpoint, shape: Shape, what: str) -> None:
        self.endpoint, self.shape, self.what = endpoint, shape, what
        self.type: DType = _array_type(endpoint, "fed")
        self.dtype = self.type.numpy
        self.heads: dict[tuple[int, ...], bytes] = {}  # for the small shapes that have passed

    def add(self, value: Any, request: Request) -> None:
        if isinstance(value, TensorHandle):
            handle = payload_of(value, Handle)
            if handle.type is not self.type:
                raise InputError(f"{self.what} must be {self.type.name}, not {handle.type.name}")
            self._check(handle.shape)
            request.parts.append(handle.head)
            request.held.append(handle)
            return
        if type(value) is not ndarray or value.dtype is not self.dtype or self.type is STRING:
            value = as_array(value, self.type, self.what)[0]
        self._check(value.shape)
        request.add_array(value, self.type)
        if value.nbytes <= INLINE_BYTES and self.type is not STRING:
            if len(self.heads) < _MAX_KNOWN_SHAPES:
                self.heads[value.shape] = request.parts[-2]

    def _check(self, shape: tuple[int, ...]) -> None:
        wanted = self.shape
        if wanted is None or (
            len(wanted) == len(shape)
            and all(size in (None, found) for size, found in zip(wanted, shape, strict=True))
        ):
            return
        raise InputError(
            f"{self.what} must have the shape {shape_text(wanted)}, not {shape_text(shape)}"
        )


def _array_type(endpoint: Endpoint, use: str) -> DType:
    dtype = endpoint.type
    if not dtype.has_array:
        raise UnsupportedError(f"{endpoint.name!r} is a {dtype.name} tensor and cannot be {use}")
    return dtype


class Plan:
    """Which tensors a run feeds and fetches, and which ops it runs, all checked."""

    def __init__(
        self,
        session: NativeSession,
        ports: list[Port],
        fetches: list[Endpoint],
        targets: list[Node],
    ) -> None:
        for fetch in fetches:
            _array_type(fetch, "fetched")
        self._session, self._ports = session, ports
        # TensorFlow refuses to fetch what it is fed, so those are answered here.
        fed = {port.endpoint.name: index for index, port in enumerate(ports)}
        self._echoes = {i: fed[each.name] for i, each in enumerate(fetches) if each.name in fed}
        fetches = [fetch for fetch in fetches if fetch.name not in fed]
        self._has_work = bool(fetches or targets)
        # One run cannot be cancelled, so an interrupted dequeue will still take its elements.
        # The next run of the same plan gets them.
        only_dequeues = all(fetch.node.type.startswith("QueueDequeue") for fetch in fetches)
        self._abandoned: list[Outbox] | None = (
            [] if only_dequeues and not (ports or targets) else None
        )
        self._arrays = (
            ffi.new("tfp_output[]", [port.endpoint.struct for port in ports]),
            ffi.new("tfp_output[]", [fetch.struct for fetch in fetches]),
            ffi.new("void *[]", [target.pointer for target in targets]),
        )
        counts = len(ports), len(fetches), len(targets)
        self._pointer = ffi.new("tfp_py_tf_plan *", (session.pointer, *self._arrays, *counts))
        self._result_count = len(fetches)
        self._results_type = ffi.typeof(f"tfp_py_tf_result[{len(fetches)}]")

        settings = session.settings
        names = [node.name for node in (*targets, *(fetch.node for fetch in fetches))]
        can_wait = not session.graph.open_ended.nodes.isdisjoint(names)
        self._open_ended = can_wait or bool(settings.target)
        # With no pool, the ops that follow a dequeue would run inside the enqueue that woke it.
        self._in_calling_thread = settings.prefers_calling_thread and (
            settings.insists_on_calling_thread or not can_wait
        )
        self._options = run_options(self._in_calling_thread, None, None)
        self._pointer.plain_options = self._options.pointer
        self._plain = self._has_work and not (
            self._open_ended or self._echoes or settings.allocator is not None
        )

    def __call__(self, values: Sequence[Any]) -> list[NDArray[Any]]:
        """`run` with no options, as short as it can be for small arrays of known shapes."""
        parts: list[bytes] = []
        for port, value in zip(self._ports, values):  # noqa: B905
            if (
                type(value) is not ndarray
                or value.dtype is not port.dtype
                or (head := port.heads.get(value.shape)) is None
            ):
                return self.run(values)
            parts += head, value.tobytes()
        if not self._plain:
            return self.run(values)
        results, status = _new(self._results_type), Resource(_delete_status)
        try:
            outcome = status.acquire(_run_plain, self._pointer, b"".join(parts), results)
            if not outcome:
                return take_arrays(results)
        except BaseException:
            _discard(results, self._result_count)
            raise
        if outcome > 0:
            check(status)
        return self.run(values)  # nothing has run; this reclaims memory, or explains

    def run(
        self,
        values: Sequence[Any],
        timeout: Any = None,
        options: Any = None,
        metadata: Any = None,
        allocator: object = None,
    ) -> list[NDArray[Any]]:
        timeout, request = as_timeout(timeout), Request()
        for port, value in zip(self._ports, values, strict=True):
            port.add(value, request)
        buffer = self._options
        if timeout is not None or options is not None:
            buffer = run_options(self._in_calling_thread, timeout, options)
        default = self._session.settings.allocator if allocator is None else None
        source = default or native_allocator(allocator)
        out = None if metadata is None else protos.OutBuffer(metadata, "metadata")
        request.held += buffer, out
        arguments = b"".join(request.parts), source, buffer.pointer, out.pointer if out else _NULL
        arrays: list[NDArray[Any]] = []
        if not self._has_work:
            if self._session.is_closed() or lib.tfp_py_tf_forked:
                raise closed_error()
        elif self._open_ended:
            work = partial(self._invoke, request, arguments)
            arrays = self._session.wait_for(work, timeout, self._abandoned)
        else:
            arrays = self._invoke(request, arguments)
        for position, index in self._echoes.items():
            port = self._ports[index]
            arrays.insert(position, as_array(values[index], port.type, port.what)[0].copy())
        return arrays

    def _invoke(self, request: Request, arguments: tuple[Any, ...]) -> list[NDArray[Any]]:
        results = _new(self._results_type)
        try:
            perform(request.size, _run, self._pointer, *arguments, results)
            return take_arrays(results)
        except BaseException:
            _discard(results, self._result_count)
            raise
