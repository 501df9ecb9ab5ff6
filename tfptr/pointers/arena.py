"""`Arena`: bump allocation, released all at once."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from tfptr.errors import ArgumentTypeError, NullPointerError
from tfptr.pointers.allocation import native_allocator, obtain
from tfptr.pointers.arguments import as_count, wrong_type
from tfptr.pointers.arrays import ArrayPointer
from tfptr.pointers.lease import WRAPPED, Lease
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import LOCK, LONG_JOB, lib, without_gil

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

P = TypeVar("P", bound=ArrayPointer)

_quick = lib.tfp_py_arena_quick
_allocate_without_gil = without_gil("tfp_py_arena_allocate")
_new_object = object.__new__

# The element sizes of classes whose zeroed bytes need nothing more, learnt as they are used.
_plain_sizes: dict[type, int] = {}


class _Cycle(Lease):
    """All that an arena allocates between two resets. Its Memory frees the C arena."""

    __slots__ = ("arena",)

    def __init__(self, arena: int) -> None:
        memory = Memory() if arena else None
        if memory is not None:
            memory.finalizers = (partial(lib.tfp_py_arena_free, arena),)
        super().__init__(WRAPPED, memory, 0, 0)
        self.arena = arena


_NOT_STARTED = _Cycle(0)


class Arena:
    """Hands out zeroed, 64-byte aligned pointers quickly, and ends them all at once.

    The accounting sees the arena's chunks, not its pointers, and scopes do not take them. A view
    that outlives a reset pins that cycle's memory. `allocator` supplies the chunks.
    """

    __slots__ = ("__weakref__", "_allocator", "_closed", "_cycle")

    def __init__(self, *, allocator: object = None) -> None:
        self._allocator = native_allocator(allocator)
        self._cycle = _NOT_STARTED
        self._closed = False

    def allocate(self, kind: type[P], count: SupportsIndex = 1, /) -> P:
        """`count` elements of a typed pointer or Struct class, valid until `reset` or `close`."""
        cycle = self._cycle
        held = cycle.memory
        if held is not None and type(count) is int:
            try:
                address = _quick(cycle.arena, count * _plain_sizes[kind])
            except (KeyError, OverflowError, TypeError):
                address = 0
            if address:  # `_over`, spelled out for speed
                pointer = _new_object(kind)
                pointer._lease = cycle
                pointer._address = address
                pointer._items = None
                pointer._handle = pointer._position = pointer._uses = 0
                pointer._limit = pointer._capacity = count
                return pointer
        return self._allocate(kind, count)

    def _allocate(self, kind: type[P], count: SupportsIndex) -> P:
        if not (isinstance(kind, type) and issubclass(kind, ArrayPointer)):
            raise ArgumentTypeError(f"an arena allocates typed pointers and Structs, not {kind!r}")
        elements = as_count(count, "the count")
        size = elements * kind._size
        allocate = lib.tfp_py_arena_allocate if size < LONG_JOB else _allocate_without_gil

        def attempt() -> int:
            address: int = allocate(cycle.arena, size)
            return 0 if address == -lib.TFP_CLOSED else address

        address = 0
        while not address:  # 0 means that another thread has reset the arena
            cycle, _held = self._current()
            address = obtain(size, attempt)
        pointer = kind._over(cycle, address, elements)
        if kind._initialize is not ArrayPointer._initialize:
            pointer._initialize()
        elif kind.__module__ == "tfptr" or len(_plain_sizes) < 256:
            _plain_sizes[kind] = kind._size
        return pointer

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
        _, memory = self._current()
        with LOCK:
            memory.finalizers += (cleanup,)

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
