"""`Memory`: the object whose life is a pin, and the pointers stored in the bytes it keeps."""

from __future__ import annotations

from _thread import _local
from gc import is_finalized
from sys import is_finalizing, modules
from typing import TYPE_CHECKING, Any, ClassVar

from tfptr.pointers.runtime import LOCK, lib, without_gil

if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Self

    from tfptr.pointers.lease import Link

unpin_slowly = without_gil("tfp_py_unpin_slowly")


class _Nesting(_local):
    """How deep this thread is in releases, and what the outermost must drop for the deepest."""

    LIMIT = 32

    def __init__(self) -> None:
        self.depth = 0
        self.postponed: list[object] = []

    def run(self, release: Callable[[], None]) -> None:
        self.depth += 1
        try:
            release()
        finally:
            try:
                while self.depth == 1 and self.postponed:
                    self.postponed.pop()
            finally:
                self.depth -= 1


class Part:
    """What a link holds to keep open, and not only pin, memory that belongs to its struct."""

    __slots__ = ("memory", "pointer")

    def __init__(self, memory: Memory, pointer: Any) -> None:
        self.memory, self.pointer = memory, pointer


class Memory:
    """Keeps some bytes valid for as long as anything refers to it.

    Views, stored pointers and calls in progress hold one; closing a pointer only drops the hold of
    its `Lease`. The last holder to go runs the finalizers, newest first, and then unpins the block.
    """

    __slots__ = ("finalizers", "heir", "links", "parent", "payload", "pin")
    heir: Memory | None  # unset until `_bequeath`

    _always_finalize = False

    # Class attributes, because module globals may be gone when the interpreter drops the last one.
    _abandoned: ClassVar[list[Memory]] = []
    _collector_called = staticmethod(is_finalized)
    _exiting = staticmethod(is_finalizing)
    _nesting = _Nesting()
    _package = modules[__package__]  # at exit it is cleared just before the modules in it
    _unpin = staticmethod(lib.tfp_py_unpin)
    _unpin_slowly = staticmethod(unpin_slowly)

    def __init__(self, pin: int = 0, parent: object = None) -> None:
        self.pin = pin
        self.parent = parent  # whatever else must outlive the bytes
        self.links: dict[int, Link] = {}  # by the address of the field that holds each pointer
        self.finalizers: tuple[Callable[[], object], ...] = ()
        self.payload: Any = None  # the Python side of an opaque object

    def __del__(self) -> None:
        collected = self._collector_called(self)
        must_wait = collected and not hasattr(self, "heir")
        try:
            if self.finalizers or self._always_finalize:
                if self._package.__spec__ is None:  # the system takes it from here
                    self.pin = 0
                elif not must_wait or self._exiting():  # at exit, later would be too late
                    self._finalize_unnested()
        finally:
            if must_wait:
                self._bequeath()
            elif pin := self.pin:
                self.pin = 0
                if self._unpin(pin):
                    self._unpin_slowly(pin)
            if not collected and (
                self.links or self.parent is not None or self.payload is not None
            ):
                self._let_go_unnested()

    def _let_go_unnested(self) -> None:
        """What this holds may hold a chain of others, and Python's own bound on freeing those
        recursively is too high for a small stack."""
        nesting = self._nesting
        if nesting.depth >= nesting.LIMIT:
            nesting.postponed.append((self.links, self.parent, self.payload))
        nesting.run(self._let_go)

    def _let_go(self) -> None:
        self.links, self.parent, self.payload = {}, None, None

    def _finalize_unnested(self) -> None:
        """Deallocators may release others to any depth: past a few dozen levels, the inner ones run
        after the outer ones have returned."""
        nesting = self._nesting
        if nesting.depth >= nesting.LIMIT:
            nesting.postponed.append(self._bequeath())
            self.heir = None
        else:
            nesting.run(self.finalize)

    def _bequeath(self) -> Self:
        """The collector finalizes a whole cycle before it frees any of it, so another `__del__` may
        yet read a view, or keep one. A new object is no part of that garbage: it takes over the
        duties, and goes only when this one is really torn down."""
        heir = object.__new__(type(self))
        heir.pin, heir.finalizers = self.pin, self.finalizers
        heir.heir = heir.payload = None
        runs_code = (
            self.finalizers or self._always_finalize or (self.pin and self.parent is not None)
        )
        heir.links, heir.parent = (self.links, self.parent) if runs_code else ({}, None)
        self.pin, self.finalizers = 0, ()
        self.heir = heir
        return heir

    def keeper(self) -> Memory:
        """The object that now has this one's pin and finalizers."""
        return getattr(self, "heir", None) or self

    def on_release(self, *finalizers: Callable[[], object]) -> None:
        """Adds finalizers to a Memory that others may be using. The last runs first."""
        with LOCK:
            self.keeper().finalizers += finalizers

    def finalize(self) -> None:
        """Runs every finalizer once. What they raise ends in `sys.unraisablehook`."""
        failure = None
        while finalizers := self.finalizers:
            self.finalizers = ()
            for finalizer in finalizers[::-1]:
                try:
                    finalizer()
                except BaseException as error:
                    if error is not failure:
                        error.__context__ = error.__context__ or failure
                    failure = error
        if failure is not None:
            try:
                raise failure
            finally:
                del failure  # the traceback holds this frame

    def disown_parts(self) -> None:
        """Takes what belongs to these bytes, such as the text of a name, out of the accounting."""
        for held, _ in list(self.links.values()):
            if type(held) is Part:
                held.pointer.deallocate(False)

    def abandon(self) -> None:
        """Gives the bytes, and all that they point to, to C code for good."""
        keeper = self.keeper()
        keeper.pin, keeper.finalizers = 0, ()
        self._abandoned.append(self)

    def neighbour(self) -> Memory:
        """For foreign bytes that these point to. It pins this one, whose deallocator may well free
        them, and shares its links, so that what is stored there outlives a temporary pointer."""
        root = self.parent if isinstance(self.parent, Memory) and self.is_neighbour() else self
        neighbour = Memory(0, root)
        if type(root.links) is dict:
            neighbour.links = root.links
        return neighbour

    def is_neighbour(self) -> bool:
        return getattr(self.parent, "links", None) is self.links and not self.finalizers

    def linked_fields(self, address: int, size: int) -> list[int]:
        """The fields in a range of bytes that hold a pointer stored through tfptr."""
        links = self.links
        if size < len(links):
            return [field for field in range(address, address + size) if field in links]
        return [field for field in list(links) if address <= field < address + size]


def unless_exiting(free: Callable[[int], object], address: int) -> Callable[[], object]:
    """A finalizer that only returns memory. At exit it leaves that to the system, so that every
    `__del__` still finds its views valid."""
    exiting = is_finalizing
    return lambda: exiting() or free(address)


# Stands in where bytes need no pin and hold no stored pointers. Nothing is ever added to it.
UNPINNED = Memory()
