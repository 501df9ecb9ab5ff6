"""A session's settings and a run's options, as the protocol buffers that TensorFlow takes."""

from __future__ import annotations

from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

from tfptr.batching import as_timeout
from tfptr.errors import ArgumentError
from tfptr.runtime import as_integer, native_allocator
from tfptr.tf import pools, protos
from tfptr.tf.library import api, c_text, checked, owned

if TYPE_CHECKING:
    from tfptr.core import Resource

_MAX_THREADS = 1024  # TensorFlow aborts when the system refuses it a thread
_CALLING_THREAD = -1


def _milliseconds(seconds: float) -> int:
    return max(1, ceil(seconds * 1000))  # to TensorFlow, 0 is no timeout


def _in_range(value: object, what: str, least: int) -> int:
    number = as_integer(value, what)
    if not least <= number <= _MAX_THREADS:
        raise ArgumentError(f"{what} must be from {least} to {_MAX_THREADS}, not {number}")
    return number


class Settings:
    """The keyword arguments that `Session` and `load_saved_model` share, checked."""

    def __init__(
        self,
        target: str,
        inter_op_threads: int | None,
        intra_op_threads: int | None,
        cpu_devices: int | None,
        timeout: float | None,
        config: Any,
        allocator: object,
        for_model: bool = False,
    ) -> None:
        api()
        self.target = c_text(target, "the target")
        if target and not target.startswith("grpc://"):
            raise ArgumentError(f"the target must be '' or 'grpc://host:port', not {target!r}")
        self.timeout = as_timeout(timeout)
        self.allocator = None if allocator is None else native_allocator(allocator)

        given = b"" if config is None else protos.serialized(config, "the config")
        proto = protos.parse("ConfigProto", given)
        if inter_op_threads is not None:
            threads = _in_range(inter_op_threads, "inter_op_threads", _CALLING_THREAD)
            proto.inter_op_parallelism_threads = threads
            # The shared pool keeps the size that the process's first session gave it.
            proto.use_per_session_threads = threads > 0
        if intra_op_threads is not None:
            proto.intra_op_parallelism_threads = _in_range(intra_op_threads, "intra_op_threads", 0)
        if cpu_devices is not None:
            proto.device_count.add(key="CPU", value=_in_range(cpu_devices, "cpu_devices", 1))
        _check_counts(proto)
        if for_model and not proto.HasField("allow_soft_placement"):
            proto.allow_soft_placement = True  # as in stock TensorFlow, for a model from a GPU

        # A timeout is given run by run, so that it is not one for loading. A server's also bounds
        # the making of the session.
        if self.timeout is None and timeout is None and proto.operation_timeout_in_ms > 0:
            self.timeout = as_timeout(proto.operation_timeout_in_ms / 1000)
        proto.ClearField("operation_timeout_in_ms")
        if target and self.timeout is not None:
            proto.operation_timeout_in_ms = _milliseconds(self.timeout)

        # So is the calling thread, and the session keeps a pool for the runs that need one.
        self.prefers_calling_thread = proto.inter_op_parallelism_threads < 0
        if self.prefers_calling_thread:
            proto.ClearField("inter_op_parallelism_threads")
        self.allows_calling_thread = not (
            target
            or proto.HasField("inter_op_parallelism_threads")
            or proto.session_inter_op_thread_pool
        )
        self._intra_op_threads = 0 if target else proto.intra_op_parallelism_threads
        self.config: bytes = proto.SerializeToString()

    def native(self) -> Resource:
        """A TF_SessionOptions."""
        pools.start(self._intra_op_threads)
        table = api()
        options = owned(table.TF_DeleteSessionOptions, table.TF_NewSessionOptions)
        table.TF_SetTarget(options.address, self.target)
        checked(table.TF_SetConfig, options.address, self.config, len(self.config))
        return options


def _check_counts(config: Any) -> None:
    _in_range(config.inter_op_parallelism_threads, "the config's inter-op threads", -(2**31))
    _in_range(config.intra_op_parallelism_threads, "the config's intra-op threads", 0)
    for pool in config.session_inter_op_thread_pool:
        _in_range(pool.num_threads, "the threads in a pool of the config", 0)
    for entry in config.device_count:
        _in_range(entry.value, f"the config's {entry.key} count", int(entry.key == "CPU"))


class RunOptions(NamedTuple):
    on_pool: protos.InBuffer | None
    here: protos.InBuffer | None  # None if the run may not be made in the calling thread
    timeout: float | None

    def pointers(self) -> tuple[Any, Any]:
        return self.on_pool and self.on_pool.pointer, self.here and self.here.pointer


def run_options(settings: Settings, timeout: Any, given: Any) -> RunOptions:
    """A run's own timeout comes before that of its options, and that before the session's."""
    data = b"" if given is None else protos.serialized(given, "the options")
    seconds = as_timeout(timeout)
    if timeout is None:
        own = protos.parse("RunOptions", data).timeout_in_ms if data else 0
        seconds = as_timeout(own / 1000) if own > 0 else settings.timeout
    return _run_options(settings.allows_calling_thread, seconds, data)


@lru_cache(64)
def _run_options(allows_calling_thread: bool, timeout: float | None, data: bytes) -> RunOptions:
    proto = protos.parse("RunOptions", data)
    proto.ClearField("timeout_in_ms")
    if timeout is not None:
        proto.timeout_in_ms = _milliseconds(timeout)
    pool = proto.inter_op_thread_pool
    if pool == _CALLING_THREAD:
        proto.ClearField("inter_op_thread_pool")
    on_pool = protos.InBuffer(proto.SerializeToString()) if proto.ByteSize() else None
    if not (pool == _CALLING_THREAD or (allows_calling_thread and not pool)):
        return RunOptions(on_pool, None, timeout)
    proto.inter_op_thread_pool = _CALLING_THREAD
    return RunOptions(on_pool, protos.InBuffer(proto.SerializeToString()), timeout)
