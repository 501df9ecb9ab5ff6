"""A session's settings and a run's options, as the protocol buffers that TensorFlow takes."""

from __future__ import annotations

from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING, Any

from tfptr.batching import as_timeout
from tfptr.errors import ArgumentError
from tfptr.runtime import as_integer, native_allocator
from tfptr.tf import protos
from tfptr.tf.library import api, c_text, checked, forbid_use_after_fork, owned

if TYPE_CHECKING:
    from tfptr.core import Resource

_MAX_THREADS = 1024  # TensorFlow aborts when the system refuses it a thread
_FOREVER = 10**9  # seconds; more would overflow TensorFlow's arithmetic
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
        if self.timeout is not None:
            proto.operation_timeout_in_ms = _milliseconds(self.timeout)
        _check_counts(proto)

        # The calling thread is asked for run by run, and the session keeps a pool for runs with a
        # timeout, which cannot stop ops in the very thread that would notice it.
        self.insists_on_calling_thread = proto.inter_op_parallelism_threads < 0
        if self.insists_on_calling_thread:
            proto.ClearField("inter_op_parallelism_threads")
        self.prefers_calling_thread = not (
            target
            or proto.HasField("inter_op_parallelism_threads")
            or proto.session_inter_op_thread_pool
            or proto.operation_timeout_in_ms
        )
        self.config: bytes = proto.SerializeToString()

    def native(self) -> Resource:
        """A TF_SessionOptions."""
        forbid_use_after_fork()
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


def run_options(in_calling_thread: bool, timeout: float | None, given: Any) -> protos.InBuffer:
    milliseconds = 0 if timeout is None else _milliseconds(timeout)
    if given is None:
        return _plain_run_options(in_calling_thread and not milliseconds, milliseconds)
    proto = protos.parse("RunOptions", protos.serialized(given, "the options"))
    proto.timeout_in_ms = milliseconds or min(proto.timeout_in_ms, 1000 * _FOREVER)
    if in_calling_thread and not proto.timeout_in_ms and not proto.inter_op_thread_pool:
        proto.inter_op_thread_pool = _CALLING_THREAD
    return protos.InBuffer(proto.SerializeToString())


@lru_cache(64)
def _plain_run_options(in_calling_thread: bool, milliseconds: int) -> protos.InBuffer:
    pool = _CALLING_THREAD if in_calling_thread else 0
    proto = protos.message("RunOptions")(timeout_in_ms=milliseconds, inter_op_thread_pool=pool)
    return protos.InBuffer(proto.SerializeToString())
