"""`Session`: runs a graph, here or on a TensorFlow server."""

from __future__ import annotations

from collections.abc import Mapping
from struct import Struct
from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding import copy_of_pairs
from tfptr.errors import ArgumentError, NullPointerError
from tfptr.framework import (
    Device,
    DeviceVector,
    TensorHandle,
    TensorHandleTF_OutputPairVector,
    TF_Operation,
    TF_Output,
)
from tfptr.runtime import as_flag, ffi, lib, without_gil, wrong_type
from tfptr.tf.graph import Graph
from tfptr.tf.library import api, checked, failure, text
from tfptr.tf.native_session import NativeSession
from tfptr.tf.nodes import OutputOf
from tfptr.tf.options import Settings, run_options
from tfptr.tf.plans import Feed, Plan
from tfptr.tf.uncopyable import Uncopyable
from tfptr.tf.waiting import interruptibly

if TYPE_CHECKING:
    from collections.abc import Iterator

    from typing_extensions import Self

    from tfptr.framework import TF_Buffer

_MAX_DEPTH = 100

_FEED = Struct("PPi4x")
_OUTPUT_SIZE = ffi.sizeof("tfp_output")
_read_output = Struct("Pi").unpack_from
_list_devices = without_gil("tfp_py_tf_list_devices")


class Session(Uncopyable):
    """Runs a graph. Any number of threads may run one session at once.

    target             "grpc://host:port" for a TensorFlow server; by default, this process
    inter_op_threads   the threads that run ops side by side: 0 is TensorFlow's shared pool, -1 the
                       calling thread wherever that is safe, and more a pool for this session. By
                       default each run goes to whichever of the first two has been quicker.
    intra_op_threads   the threads that one op may use. All sessions share them, so only the
                       process's first can choose; another number raises.
    cpu_devices        how many CPU devices there are
    timeout            seconds, for each run that has no timeout of its own
    config             a ConfigProto for all else: a TF_Buffer, bytes or a protocol buffer
    allocator          where feeds are copied to: an Allocator or a WrappedAllocator

    Thread and device counts above 1,024 raise ArgumentError. A `with` block closes the session, and
    so does dropping it. `session.graph` is its graph.
    """

    graph: Graph

    def __init__(
        self,
        graph: Graph,
        target: str = "",
        *,
        inter_op_threads: int | None = None,
        intra_op_threads: int | None = None,
        cpu_devices: int | None = None,
        timeout: float | None = None,
        config: Any = None,
        allocator: object = None,
    ) -> None:
        settings = Settings(
            target, inter_op_threads, intra_op_threads, cpu_devices, timeout, config, allocator
        )
        if not isinstance(graph, Graph):
            raise wrong_type("the graph", "a Graph", graph)
        self._open(graph, settings)

    def _open(self, graph: Graph, settings: Settings) -> Self:
        self._native, self.graph = NativeSession(graph._native, settings), graph
        self._owner = self._native.open()
        self._plans: dict[tuple[Any, ...], tuple[Plan, list[bool] | None]] = {}
        return self

    def run(
        self,
        fetches: Any = (),
        feeds: Any = None,
        targets: Any = None,
        *,
        timeout: float | None = None,
        options: Any = None,
        metadata: TF_Buffer | None = None,
        allocator: object = None,
    ) -> Any:
        """Computes `fetches` and runs `targets`. Returns NumPy arrays, arranged as `fetches` is.

        fetches     a tensor (a name, a TF_Output or an operation with one output), or lists, tuples
                    and dicts of them. An operation with no output is run, and gives None.
        feeds       a dict from tensors to arrays, lists or TensorHandles; or a
                    TensorHandleTF_OutputPairVector
        targets     an operation, or a list of them, to run without fetching anything
        timeout     seconds; then DeadlineExceededError
        options     a RunOptions: a TF_Buffer, bytes or a protocol buffer
        metadata    an empty TF_Buffer, which gets the run's RunMetadata
        allocator   where this run's feeds are copied to

        Raises UnknownNameError for a name that the graph lacks, InputError for a feed of the wrong
        dtype or shape, UnsupportedError for a resource or variant, NullPointerError once the
        session is closed, and StatusError if TensorFlow fails.
        """
        fed, values = _split(feeds)
        single = not isinstance(fetches, (dict, list, tuple))
        wanted = [fetches] if single else list(_flatten(fetches))
        targeted = [] if targets is None else [*_flatten(targets)]
        key = (len(fed), len(wanted), *map(self._key, (*fed, *wanted, *targeted)))
        plan, has_value = self._plans.get(key) or self._prepare(fed, wanted, targeted)

        def arrange(arrays: list[Any]) -> Any:
            if has_value is not None:
                found = iter(arrays)
                arrays = [next(found) if is_tensor else None for is_tensor in has_value]
            return arrays[0] if single else _arrange(fetches, iter(arrays))

        return plan.run(values, arrange, timeout, options, metadata, allocator)

    def _key(self, reference: Any) -> object:
        """A TF_Output's bytes will do: a plan is stored only under those of a checked one."""
        if type(reference) is str:
            return reference
        if type(reference) is OutputOf:
            return core.raw_address(reference.operation), reference.number
        if type(reference) is TF_Output:
            return _read_output(core.read(reference, 0, _OUTPUT_SIZE))
        node, index = self._native.graph.locate(reference)
        return node.address, index

    def _prepare(
        self, fed: Any, wanted: list[Any], targeted: list[Any]
    ) -> tuple[Plan, list[bool] | None]:
        graph = self._native.graph
        references = [*fed, *wanted, *targeted]
        located = list(map(graph.locate, references))
        keys = [
            given if type(given) is str else (node.address, index)
            for given, (node, index) in zip(references, located, strict=True)
        ]
        key, first_target = (len(fed), len(wanted), *keys), len(fed) + len(wanted)
        endpoints = [node.endpoint(index) for node, index in located[: len(fed)]]
        feeds = [Feed(each, each.shape, f"the feed {each.name!r}") for each in endpoints]
        fetches, targets, has_value = [], [node for node, _ in located[first_target:]], []
        for node, index in located[len(fed) : first_target]:
            has_value.append(index is not None or node.output_count > 0)
            if has_value[-1]:
                fetches.append(node.endpoint(index))
            else:
                targets.append(node)
        plan = Plan(self._native, feeds, fetches, targets)
        prepared = self._plans[key] = plan, None if all(has_value) else has_value
        return prepared

    def devices(self, *, timeout: float | None = None) -> DeviceVector:
        """The devices that this session can use, those of every remote task included.

        Raises DeadlineExceededError if a server has not answered within `timeout` seconds, or
        within the session's own timeout.
        """
        native = self._native
        deadline = native.deadline(run_options(native.settings, timeout, None).timeout, True)
        described = interruptibly(lambda: _describe_devices(native), deadline)
        return DeviceVector([Device(*each) for each in described])

    def close(self, cancel: bool = True) -> None:
        """Refuses new runs, cancels those in progress, waits until they have ended, and frees the
        session. With `cancel=False` they are left to finish. Results stay valid."""
        self._native.close(as_flag(cancel, "cancel"))

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._native.is_closed()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _describe_devices(session: NativeSession) -> list[tuple[str, str, int]]:
    table, out = api(), ffi.new("void **")
    try:
        status = core.Resource(lib.tfp_py_tf_delete_status)
        if outcome := status.acquire(_list_devices, session.pointer, out):
            raise failure(outcome, 0)
        return [
            (
                text(checked(table.TF_DeviceListName, out[0], index)),
                text(checked(table.TF_DeviceListType, out[0], index)),
                checked(table.TF_DeviceListMemoryBytes, out[0], index),
            )
            for index in range(table.TF_DeviceListCount(out[0]))
        ]
    finally:
        table.TF_DeleteDeviceList(out[0])


def _split(feeds: Any) -> tuple[Any, list[Any]]:
    """The tensors to feed, and their values."""
    if type(feeds) is dict or isinstance(feeds, Mapping):
        return feeds, list(feeds.values())
    if isinstance(feeds, TensorHandleTF_OutputPairVector):
        return _read_feed_list(feeds)
    if feeds is None:
        return (), []
    raise wrong_type("the feeds", "a dict or a TensorHandleTF_OutputPairVector", feeds)


def _read_feed_list(feeds: TensorHandleTF_OutputPairVector) -> tuple[list[OutputOf], list[Any]]:
    """From one snapshot, which is several times quicker than a reference to each pair."""
    pairs = copy_of_pairs(feeds)
    outputs: list[OutputOf] = []
    handles: list[TensorHandle] = []
    for number, (*_, index) in enumerate(_FEED.iter_unpack(pairs.asByteBuffer())):
        handle = core.load(TensorHandle, pairs, number * _FEED.size)
        operation = core.load(TF_Operation, pairs, number * _FEED.size + 8)
        if handle is None:
            raise NullPointerError(f"feed {number} of the list has no TensorHandle")
        if operation is None:
            raise NullPointerError(f"feed {number} of the list has no operation")
        if not (core.share_of(handle).is_sized and core.share_of(operation).is_sized):
            raise ArgumentError(f"feed {number} of the list was not put there through tfptr")
        handles.append(handle)
        outputs.append(OutputOf(operation, index))
    return outputs, handles


def _flatten(nest: Any, depth: int = 0) -> Iterator[Any]:
    if not isinstance(nest, (dict, list, tuple)):
        yield nest
    elif depth > _MAX_DEPTH:
        raise ArgumentError(f"fetches and targets nest at most {_MAX_DEPTH} deep")
    else:
        for each in nest.values() if isinstance(nest, dict) else nest:
            yield from _flatten(each, depth + 1)


def _arrange(nest: Any, arrays: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        return {key: _arrange(each, arrays) for key, each in nest.items()}
    if isinstance(nest, (list, tuple)):
        items = [_arrange(each, arrays) for each in nest]
        return items if isinstance(nest, list) else getattr(nest, "_make", tuple)(items)
    return next(arrays)
