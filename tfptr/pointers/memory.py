"""`Memory`: the object whose life is a pin, and the pointers stored in the bytes it keeps."""

from __future__ import annotations

from gc import is_finalized
from typing import TYPE_CHECKING, Any

from tfptr.pointers.runtime import lib, without_gil

if TYPE_CHECKING:
    from collections.abc import Callable

    from tfptr.pointers.lease import Link

unpin_slowly = without_gil("tfp_py_unpin_slowly")


class Memory:
    """Keeps some bytes valid for as long as anything refers to it.

    Views, stored pointers and calls in progress hold one; closing a pointer only drops the hold of
    its `Lease`. The last holder to go runs the finalizers, newest first, and then unpins the block.
    """

    __slots__ = ("finalizers", "links", "parent", "payload", "pin")

    _always_finalize = False

    # Class attributes, because module globals may be gone when the interpreter drops the last one.
    _collector_called = staticmethod(is_finalized)
    _unpin = staticmethod(lib.tfp_py_unpin)
    _unpin_slowly = staticmethod(unpin_slowly)

    def __init__(self, pin: int = 0, parent: object = None) -> None:
        self.pin = pin
        self.parent = parent  # whatever else must outlive the bytes
        self.links: dict[int, Link] = {}  # by the address of the field that holds each pointer
        self.finalizers: tuple[Callable[[], object], ...] = ()
        self.payload: Any = None  # the Python side of an opaque object

    def __del__(self) -> None:
        try:
            if self.finalizers or self._always_finalize:
                self.finalize()
        finally:
            pin, self.pin = self.pin, 0
            if pin and self._collector_called(self):
                # Other finalizers in the same garbage may still read a view. A new object is not
                # part of that garbage, so it goes only when this one is really torn down.
                self.parent = (self.parent, Memory(pin))
            elif pin and self._unpin(pin):
                self._unpin_slowly(pin)

    def finalize(self) -> None:
        """Runs every finalizer once. What they raise ends in `sys.unraisablehook`."""
        finalizers, self.finalizers = self.finalizers, ()
        failure = None
        for finalizer in reversed(finalizers):
            try:
                finalizer()
            except BaseException as error:
                error.__context__ = error.__context__ or failure
                failure = error
        if failure is not None:
            try:
                raise failure
            finally:
                del failure  # the traceback holds this frame

    def abandon(self) -> None:
        """Gives the bytes, and all that they point to, to C code for good."""
        self.pin, self.finalizers = 0, ()
        _abandoned.append(self)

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


_abandoned: list[Memory] = []

# Stands in where bytes need no pin and hold no stored pointers. Nothing is ever added to it.
UNPINNED = Memory()
