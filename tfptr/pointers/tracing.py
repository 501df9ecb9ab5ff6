"""`trace()`: where pointers were allocated, where they were freed, and which are still there."""

from __future__ import annotations

import os
import sys
from ctypes import c_void_p, cast, pythonapi
from functools import partial
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr.errors import ArgumentError
from tfptr.pointers.core import PointerCore
from tfptr.pointers.lease import CARRIED, MALLOC, WRAPPED, Lease, pinned_buffer
from tfptr.pointers.memory import Memory, Part
from tfptr.pointers.runtime import LOCK, address_of, ffi, lib
from tfptr.pointers.watchers import arenas, listening, tell_tracers, tracers

if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Self

    from tfptr.pointers.trace_report import Leak

TRACEMALLOC_DOMAIN: int = lib.TFP_PY_TRACEMALLOC_DOMAIN

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_SAMPLES = 200_000

lib.tfp_py_tracemalloc_connect(
    cast(pythonapi.PyTraceMalloc_Track, c_void_p).value,
    cast(pythonapi.PyTraceMalloc_Untrack, c_void_p).value,
)


def _calling_line() -> tuple[str, int]:
    """The innermost line that is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") in ("contextlib", "copy")
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _size_of(lease: Lease) -> int:
    """A pointer's own bytes, and those that belong to it: a buffer's data, a vector's storage."""
    size, memory = lease.end - lease.start, lease.memory
    if memory is None or not lease.handle:
        return size
    for held, target in list(memory.links.values()):
        if type(held) is Part:
            size += _size_of(held.pointer._share())
        elif target.kind is CARRIED:
            size += target.end - target.start
    own_bytes: Callable[[], int] = getattr(memory.payload, "own_bytes", int)
    return size + own_bytes()


class _Labelled(PointerCore):
    """Stands for memory that the user gets with no pointer."""

    label: str


def traced_buffer(buffer: Any, label: str) -> Any:
    """The same bytes, which running traces list under `label` for as long as the result lives."""
    address = address_of(ffi.from_buffer(buffer))
    lease = Lease(WRAPPED, Memory(0, buffer), address, address + len(buffer))
    pointer = _Labelled._over(lease, address)
    pointer.label = label
    tell_tracers(pointer)
    return pinned_buffer(Memory(0, pointer), address, len(buffer))


class Allocation:
    """One traced pointer. It refers to nothing strongly, so tracing changes no lifetime."""

    __slots__ = ("closed", "file", "kind", "lease", "line", "needs_free", "size")

    def __init__(self, pointer: Any, lease: Lease) -> None:
        self.file, self.line = _calling_line()
        self.kind = pointer.label if type(pointer) is _Labelled else type(pointer).__qualname__
        self.size = _size_of(lease)
        self.lease = ref(lease)
        self.needs_free = lease.kind is MALLOC
        self.closed = False

    def note_closing(self) -> None:
        lease = self.lease()
        if lease is not None and not self.closed:
            file, line = _calling_line()
            history = f"; allocated at {self.file}:{self.line}, freed at {file}:{line}"
            lease.annotate().history = history
        self.closed = True


def _note_reset(cycle: ref[Any], allocations: list[Allocation]) -> None:
    for allocation in allocations:
        if (lease := allocation.lease()) is not None:
            lease.annotate().reason = cycle().annotate().reason  # type: ignore[union-attr]
        allocation.note_closing()


class Trace:
    """Records the owning pointers that any thread makes inside its `with` block.

    It goes on following those pointers after the block, so `report()` is always current.
    """

    def __init__(self) -> None:
        # By the id of their Memory. Only the pointers of one arena cycle share one.
        self._allocations: dict[int, list[Allocation]] = {}
        self._never_freed: list[Allocation] = []
        self._bytes = self._count = 0
        self._samples: list[tuple[int, int, int]] = []  # nanoseconds, bytes, count
        self._sample(0, 0)

    def __enter__(self) -> Self:
        if id(self) in listening:
            raise ArgumentError("this trace is already running; make another to nest them")
        tracers.append(self._record)
        listening.add(id(self))
        for reference in arenas.valuerefs():
            if (arena := reference()) is not None:
                arena._leave_short_path()
        return self

    def __exit__(self, *exception: object) -> None:
        if id(self) in listening:
            listening.discard(id(self))
            tracers.remove(self._record)
            self._sample(0, 0)

    def _record(self, pointer: Any) -> None:
        unshared, lease = pointer._lease, pointer._share()
        memory = lease.memory
        if memory is None:
            return
        allocation, fresh = Allocation(pointer, lease), []  # type: ignore[var-annotated]
        lease.annotate().on_close += (allocation.note_closing,)
        group = self._allocations.setdefault(id(memory), fresh)
        group.append(allocation)
        if group is fresh:
            memory.on_release(partial(self._released, id(memory)))
            if unshared is not None and unshared is not lease:
                unshared.annotate().on_close += (partial(_note_reset, ref(unshared), group),)
        self._sample(allocation.size, 1)

    def _released(self, key: int) -> None:
        for allocation in self._allocations.pop(key, ()):
            if allocation.needs_free and not allocation.closed:
                self._never_freed.append(allocation)
            else:
                self._sample(-allocation.size, -1)

    def _measure_again(self) -> None:
        """Vectors grow, and structs are given parts, after they are recorded."""
        for group in list(self._allocations.values()):
            allocation = group[0]  # an arena's many keep their sizes
            lease = allocation.lease()
            if lease is not None and (_held := lease.memory) is not None:
                size = _size_of(lease)
                with LOCK:
                    growth, allocation.size = size - allocation.size, size
                if growth:
                    self._sample(growth, 0)

    def _sample(self, size: int, count: int) -> None:
        with LOCK:
            self._bytes += size
            self._count += count
            self._samples.append((perf_counter_ns(), self._bytes, self._count))
            if len(self._samples) > _MAX_SAMPLES:
                self._samples = _thinned(self._samples)

    def leaks(self) -> list[Leak]:
        """What is still allocated, grouped by line, class and holder; the most bytes first."""
        from tfptr.pointers.trace_report import leaks

        self._measure_again()
        return leaks(dict(self._allocations), list(self._never_freed))

    def report(self) -> str:
        """`leaks()` as a table: file and line, class, count, bytes, and what holds or pins it."""
        from tfptr.pointers.trace_report import table

        return table(self.leaks())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the traced bytes and count over time as Trace Event JSON, which Perfetto opens."""
        from tfptr.pointers.trace_report import write_events

        self._measure_again()
        write_events(path, list(self._samples))


def _thinned(samples: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Half as many samples, with every peak and trough: the extremes of each four."""
    kept = samples[:1]
    for start in range(1, len(samples) - 1, 4):
        group = sorted(samples[start : min(start + 4, len(samples) - 1)], key=lambda each: each[1])
        kept += sorted({group[0], group[-1]})
    return kept + samples[-1:]


def trace() -> Trace:
    """Finds leaks: `with tfptr.trace() as t: ...`, then `print(t.report())`.

    A pointer that was traced also says, if it is used after closing, where it was allocated and
    freed. Tracing slows allocation while it runs and costs nothing otherwise.
    """
    return Trace()
