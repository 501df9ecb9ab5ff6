"""`Arena`: bump allocation, released all at once."""

from __future__ import annotations

from functools import lru_cache, partial
from itertools import repeat, starmap
from typing import TYPE_CHECKING, Any, TypeVar

from tfptr.errors import ArgumentTypeError, NullPointerError
from tfptr.pointers.allocation import native_allocator, obtain
from tfptr.pointers.arguments import as_count, wrong_type
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.core import COLD
from tfptr.pointers.lease import WRAPPED, Lease
from tfptr.pointers.memory import Memory, unless_exiting
from tfptr.pointers.runtime import LOCK, LONG_JOB, lib, without_gil
from tfptr.pointers.watchers import arenas, tell_tracers, tracers

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

P = TypeVar("P", bound=ArrayPointer)

_allocate_without_gil = without_gil("tfp_py_arena_allocate")

# Small allocations are cut from runs of equal cells, so that most need no call into C.
_ALIGNMENT = 64
_MAX_CELL = 512
_MAX_RUN_BYTES = 16 << 10


# Endless objects of a class with no fields set. They come faster so than from calls to `__new__`.
_blanks: Callable[[type], Iterator[Any]] = lru_cache(256)(
    lambda kind: starmap(object.__new__, repeat((kind,)))
)


class _Run:
    """The unused cells of one size, and how many to fetch next."""

    __slots__ = ("addresses", "refill")

    def __init__(self) -> None:
        self.addresses: list[int] = []
        self.refill = 1

    def take(self, cycle: _Cycle, cell: int) -> int:
        """An address, or 0 if no run could be had. Hold the cycle's Memory."""
        if self.addresses:
            try:
                return self.addresses.pop()
            except IndexError:  # another thread took the last one
                pass
        size = self.refill * cell
        first: int = lib.tfp_py_arena_allocate(cycle.arena, size)
        if first < 0:
            return 0
        self.addresses += range(first + size - cell, first, -cell)
        self.refill = min(4 * self.refill, _MAX_RUN_BYTES // cell)
        return first


class _Cycle(Lease):
    """All that an arena allocates between two resets. Its Memory frees the C arena."""

    __slots__ = ("arena", "runs")

    def __init__(self, arena: int) -> None:
        memory = Memory() if arena else None
        if memory is not None:
            memory.finalizers = (unless_exiting(lib.tfp_py_arena_free, arena),)
        super().__init__(WRAPPED, memory, 0, 0)
        self.arena = arena
        self.runs: dict[int, _Run] = {}  # by cell size

    def _revoke(self) -> None:
        if self.dependents:  # they are leases on single pointers, which should say why they ended
            for reference in self.dependents.copy().values():
                if (lease := reference()) is not None and lease.memory is not None:
                    lease.notes = lease.notes or self.notes
        super()._revoke()

    def fetch(self, size: int) -> int:
        """The address of `size` zeroed bytes, or 0 after a reset. Hold the Memory."""
        allocate = lib.tfp_py_arena_allocate if size < LONG_JOB else _allocate_without_gil

        def attempt() -> int:
            address: int = allocate(self.arena, size)
            return 0 if address == -lib.TFP_CLOSED else address

        return obtain(size, attempt)


_NOT_STARTED = _Cycle(0)
_NOTHING_YET: tuple[Any, Any, list[int], _Cycle, Any] = (object(), None, [], _NOT_STARTED, None)


class Arena:
    """Hands out zeroed, 64-byte aligned pointers quickly, and ends them all at once.

    The accounting sees the arena's chunks, not its pointers, and scopes do not take them. A view
    that outlives a reset pins that cycle's memory. `allocator` supplies the chunks.
    """

    __slots__ = ("__weakref__", "_allocator", "_closed", "_cycle", "_latest")

    def __init__(self, *, allocator: object = None) -> None:
        self._allocator = native_allocator(allocator)
        self._cycle = _NOT_STARTED
        # The last class and count, their run's cells, the cycle, and blank pointers of that class.
        self._latest = _NOTHING_YET
        self._closed = False
        arenas[id(self)] = self

    def allocate(self, kind: type[P], count: SupportsIndex = 1) -> P:
        """`count` elements of a typed pointer or Struct class, valid until `reset` or `close`."""
        latest_kind, latest_count, addresses, cycle, blanks = self._latest
        if kind is latest_kind and count is latest_count:
            pointer: P = next(blanks)  # `_over`, spelled out for speed
            pointer._handle = pointer._position = 0
            pointer._lease = cycle
            pointer._length = COLD
            pointer._limit = pointer._capacity = latest_count  # type: ignore[assignment]
            try:
                pointer._address = addresses.pop()
                return pointer
            except IndexError:  # the run is used up
                pass
        return self._allocate(kind, count)

    def _allocate(self, kind: type[P], count: SupportsIndex) -> P:
        if not (isinstance(kind, type) and issubclass(kind, ArrayPointer)):
            raise ArgumentTypeError(f"an arena allocates typed pointers and Structs, not {kind!r}")
        kind._check_declared()
        elements = count if type(count) is int and count >= 0 else as_count(count, "the count")
        size, is_plain = elements * kind._size, kind._initialize is ArrayPointer._initialize
        address = 0
        while not address:  # 0 means that another thread has reset the arena
            cycle, _held = self._current()
            if size <= _MAX_CELL and is_plain:
                cell = (size or 1) + _ALIGNMENT - 1 & -_ALIGNMENT
                run = cycle.runs.get(cell) or cycle.runs.setdefault(cell, _Run())
                address = run.take(cycle, cell)
                self._latest = (kind, elements, run.addresses, cycle, _blanks(kind))
                if tracers or self._cycle is not cycle:  # another thread may have reset it since
                    self._latest = _NOTHING_YET
            address = address or cycle.fetch(size)
        pointer = kind._over(cycle, address, elements)
        if not is_plain:
            pointer._initialize()
        if tracers:
            tell_tracers(pointer)
        return pointer

    def _leave_short_path(self) -> None:
        self._latest = _NOTHING_YET

    def _current(self) -> tuple[_Cycle, Memory]:
        while True:
            cycle, allocator = self._cycle, self._allocator
            if (memory := cycle.memory) is not None:
                return cycle, memory
            if self._closed:
                raise NullPointerError("this Arena has been closed")
            arena = partial(lib.tfp_py_arena_new, allocator[0])
            fresh = _Cycle(obtain(0, lambda: arena() or -lib.TFP_NO_MEMORY))  # noqa: B023
            with LOCK:
                if self._cycle is cycle and not self._closed:
                    self._cycle = fresh

    def defer(self, cleanup: Callable[[], object], /) -> None:
        """Has `cleanup()` called once, newest first, when this cycle's memory is released."""
        if not callable(cleanup):
            raise wrong_type("the cleanup", "a callable", cleanup)
        self._current()[1].on_release(cleanup)

    def reset(self) -> None:
        """Makes every pointer allocated so far null, and releases their memory."""
        self._end("its arena has been reset")

    def close(self) -> None:
        """As `reset`, and refuses further allocations. It never fails."""
        self._closed = True
        self._end("its arena has been closed")
        self._allocator = native_allocator(None)

    def _end(self, reason: str) -> None:
        with LOCK:
            cycle, self._cycle = self._cycle, _NOT_STARTED
        self._latest = _NOTHING_YET
        for run in list(cycle.runs.values()):
            run.addresses.clear()
        held = cycle.memory
        if held is not None:
            lib.tfp_py_arena_seal(cycle.arena)
            cycle.close(reason)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Arena, {'closed' if self._closed else 'open'}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("cannot pickle or copy an Arena")
