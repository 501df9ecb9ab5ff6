"""`trace()`: where pointers were allocated, where they were freed, and which are still there."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr import core
from tfptr.core import Call
from tfptr.runtime import lib

if TYPE_CHECKING:
    from tfptr.tracing.report import Leak

TRACEMALLOC_DOMAIN: int = lib.TFP_PY_TRACEMALLOC_DOMAIN
"""The domain under which `tracemalloc` lists tfptr's memory, for a `tracemalloc.DomainFilter`."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_SAMPLES = 200_000
_MAX_UNREAD_EVENTS = 1000


def _calling_line() -> tuple[str, int]:
    """The innermost line that is the user's."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__") in ("contextlib", "copy")
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _size_of(share: core.Share) -> int:
    """A pointer's own bytes, and those that belong to it: a buffer's data, a vector's storage."""
    size, memory = share.end - share.start, core.memory_of(share)
    if memory is None or memory.block is None:  # an arena's pointers share their Memory
        return size
    size += sum(map(_size_of, core.parts_of(memory)))
    return size + getattr(memory.payload, "own_bytes", int)()


class Allocation:
    """One traced pointer. It refers to nothing strongly, so tracing changes no lifetime."""

    def __init__(self, kind: str, share: core.Share, memory: core.Memory) -> None:
        self.file, self.line = _calling_line()
        self.kind, self.share, self.memory = kind, ref(share), id(memory)
        self.size = _size_of(share)
        self.needs_free = core.is_from_malloc(share)
        self.is_listed = self.closed = False
        self.fate = 0  # once its Memory has gone, what `Memory.fate` was

    def note_closing(self) -> None:
        share = self.share()
        if share is not None and not self.closed:
            file, line = _calling_line()
            history = f"; allocated at {self.file}:{self.line}, freed at {file}:{line}"
            core.notes_of(share).history = history
        self.closed = True


class Trace(core.Tracer):
    """Records the owning pointers that any thread makes inside its `with` block.

    It goes on following those pointers after the block, so `report()` is always current.
    """

    def __init__(self) -> None:
        self._live: dict[Allocation, None] = {}
        # What has happened since the last sample: (nanoseconds, bytes, count) or, from the core,
        # (nanoseconds, an Allocation, its fate). Adding one is a single step for threads and
        # signals.
        self._events: list[tuple[int, Any, Any]] = []
        self._samples = [(perf_counter_ns(), 0, 0)]  # nanoseconds, bytes, count
        self._sampling = allocate_lock()

    def _record(self, pointer: core.Pointer) -> None:
        share = core.share_of(pointer)
        memory = core.memory_of(share)
        if memory is None:
            return
        allocation = Allocation(type(pointer).__qualname__, share, memory)
        for each in {share, core.root_of(share)}:
            core.notes_of(each).on_close.append(allocation.note_closing)
        core.log_release(memory, self._events, allocation)
        event = (perf_counter_ns(), allocation.size, 1)
        self._live[allocation], allocation.is_listed = None, True
        self._events.append(event)
        if len(self._events) > _MAX_UNREAD_EVENTS:
            self._take_samples(waits=False)

    def _stopped(self) -> None:
        self._events.append((perf_counter_ns(), 0, 0))

    def _take_samples(self, waits: bool = True) -> None:
        if not Call(self._sampling.acquire, waits).result:
            return
        try:
            events, (time, size, count), samples = self._events[:], self._samples[-1], []
            for when, subject, change in events:
                if isinstance(subject, Allocation):
                    subject.fate = change
                    if change or not subject.is_listed:
                        continue
                    self._live.pop(subject, None)
                    subject, change = -subject.size, -1
                time, size, count = max(time, when), size + subject, count + change
                samples.append((time, size, count))
            samples, taken = self._samples + samples, len(events)
            while len(samples) > _MAX_SAMPLES:
                samples = _thinned(samples)
            self._samples = samples
            del self._events[:taken]
        finally:
            self._sampling.release()

    def _measure_again(self) -> None:
        """Vectors grow, and structs are given parts, after they are recorded."""
        self._take_samples()
        for allocation in list(self._live):
            share = allocation.share()
            if share is not None and core.memory_of(share) is not None:
                now, size = perf_counter_ns(), _size_of(share)
                if growth := size - allocation.size:
                    allocation.size = size
                    self._events.append((now, growth, 0))
        self._take_samples()

    def leaks(self) -> list[Leak]:
        """What is still allocated, grouped by line, class and holder; the most bytes first.

        Each row is a named tuple. `file` and `line` say where its pointers were allocated, `kind`
        is their class's name, `pointers` their number and `bytes` their total size. `held_by` says
        what keeps them, such as "open" or "closed, pinned by a view".
        """
        from tfptr.tracing.report import leaks

        self._measure_again()
        return leaks(list(self._live))

    def report(self) -> str:
        """`leaks()` as a table: file and line, class, count, bytes, and what holds or pins it."""
        from tfptr.tracing.report import table

        return table(self.leaks())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the traced bytes and count over time as Trace Event JSON, which Perfetto opens.

        A long trace is thinned to 200,000 samples, with its peaks kept. Raises OSError if the file
        cannot be written.
        """
        from tfptr.tracing.report import write_events

        self._measure_again()
        write_events(path, self._samples)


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
