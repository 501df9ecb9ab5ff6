"""`Lease`: what a pointer shares with its casts. It is their extent and their right to use it."""

from __future__ import annotations

from ctypes import c_char
from typing import TYPE_CHECKING, Any, Optional
from weakref import ref

from tfptr.pointers.runtime import LOCK, ffi, lib

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.pointers.memory import Memory

# Who ends a lease.
OWNED = "owned"  # its block's count does
WRAPPED = "wrapped"  # close() does: a Python buffer, or part of an arena
BORROWED = "borrowed"  # nobody: it was read from a field, and pins what it points to
FOREIGN = "foreign"  # a C library's memory: only a deallocator that is run on it
ADOPTED = "adopted"  # the same, and close()
MALLOC = "malloc"  # Pointer.free
CARRIED = "carried"  # the data of a TF_Buffer that tfptr made: its deallocator
TAKEN = "taken"  # it had no owner, and a deallocator has since been found for it

# These have no owner to pin against, so whichever alias frees them ends them for all.
OWNERLESS = (FOREIGN, ADOPTED, MALLOC, TAKEN)

# Nothing will free these, so they can be given a deallocator.
UNCLAIMED = (FOREIGN, ADOPTED, MALLOC)

_CHAR_POINTER = ffi.typeof("char *")


class _Anchor(c_char * (1 << 62)):  # type: ignore[misc]
    """Exports any address as a buffer that holds a Memory. ffi.gc could do that too, but the cycle
    collector makes it let go while other finalizers can still use the view."""

    __slots__ = ("memory",)


_anchor_at, _from_buffer, _buffer = _Anchor.from_address, ffi.from_buffer, ffi.buffer


def pinned_pointer(ctype: Any, memory: Memory, address: int) -> Any:
    """A cffi pointer that keeps `memory` alive."""
    anchor = _anchor_at(address)
    anchor.memory = memory
    return _from_buffer(ctype, anchor)


def pinned_buffer(memory: Memory, address: int, size: int) -> Any:
    """A writable buffer that keeps `memory` alive."""
    return _buffer(pinned_pointer(_CHAR_POINTER, memory, address), size)


class Lease:
    """The bytes from `start` to `end`, usable while `memory` is set.

    A reader takes `memory` into a local first and keeps it there until done. Closing then cannot
    free the bytes under it, on any thread, and no access needs a lock.
    """

    __slots__ = (
        "__weakref__",
        "_buffer",
        "_link",
        "dependents",
        "end",
        "handle",
        "kind",
        "memory",
        "notes",
        "readonly",
        "sized",
        "start",
    )

    _drop = staticmethod(lib.tfp_py_drop)

    def __init__(
        self,
        kind: str,
        memory: Memory | None,
        start: int,
        end: int,
        readonly: bool = False,
        sized: bool = True,
    ) -> None:
        self.kind = kind
        self.memory = memory
        self.start = start
        self.end = end
        self.readonly = readonly
        self.sized = sized  # if not, `end` is what the user has stated so far
        self.handle = 0
        self._buffer: Any = None
        self._link: Link | None = None
        # Weak references to what must be told of the end, by id: pointers and other leases.
        self.dependents: dict[int, Callable[[], Any]] | None = None
        self.notes: Notes | None = None

    def __del__(self) -> None:
        handle, self.handle = self.handle, 0
        if handle:
            memory, notes = self.memory, self.notes
            if notes is not None:
                notes.deallocator = None  # it may refer to the pointer, and so make a cycle
                if memory is not None and notes.disowned:
                    memory.abandon()
            self._revoke()
            self._drop(handle)  # never slow: `memory` still pins the block

    def annotate(self) -> Notes:
        if self.notes is None:
            notes = Notes()
            with LOCK:
                self.notes = self.notes or notes
        return self.notes

    def add_dependent(self, dependent: Any) -> None:
        """Has `dependent._revoke()` called when this lease ends, or now if it has."""
        if self.dependents is None:
            with LOCK:
                if self.dependents is None:
                    self.dependents = {}
        self.dependents[id(dependent)] = ref(dependent)
        if self.memory is None:
            dependent._revoke()

    def _revoke(self) -> None:
        self.memory = self._buffer = self._link = None
        if self.dependents:
            for reference in list(self.dependents.values()):
                dependent = reference()
                if dependent is not None:
                    dependent._revoke()

    def close(self, reason: str = "") -> None:
        memory = self.memory  # held to the end, so that deallocators find the pointer null
        if memory is None:
            return
        if reason:
            self.annotate().reason = reason
        self._revoke()
        if self.notes is not None:
            callbacks, self.notes.on_close = self.notes.on_close, ()
            self.notes.deallocator = None
            for callback in callbacks:
                callback()

    def buffer(self, memory: Memory) -> Any:
        """The whole extent as a buffer that pins `memory`, which the caller took from here."""
        buffer = self._buffer
        if buffer is None or not self.sized:
            buffer = pinned_buffer(memory, self.start, self.end - self.start)
            if self.readonly:  # not kept, since threads must not share a memoryview
                return memoryview(buffer).toreadonly()
            self._buffer = buffer
            if self.memory is None:
                self._buffer = None
        return buffer

    def borrow(self, memory: Memory | None) -> Lease:
        """The same extent, under a lease that outlives this one."""
        return Lease(BORROWED, memory, self.start, self.end, self.readonly, self.sized)

    def link(self, memory: Memory) -> Link:
        """What a field keeps while it holds a pointer into this lease."""
        link = self._link
        if link is not None and self.sized:
            return link
        if self.kind is BORROWED or self.kind in OWNERLESS:
            return memory, self
        link = self._link = (memory, self.borrow(memory))
        if self.memory is None:
            self._link = None
        return link


class Notes:
    """What few leases need."""

    def __init__(self) -> None:
        self.reason = ""  # why it ended, to finish "the pointer is null: ..."
        self.history = ""  # where it was allocated and freed, while tracing
        self.on_close: tuple[Callable[[], object], ...] = ()
        self.disowned = False
        self.deallocator: object = None
        self.native_deallocator = 0


# What is held, and the lease that a pointer read from the field gets. A pointer into the field's
# own Memory holds None, which would otherwise be a cycle, and its lease gives only the extent.
Link = tuple[Optional[object], Lease]  # noqa: UP045

NULL_LEASE = Lease(BORROWED, None, 0, 0)
