"""`ArrayPointer`: what pointers to allocatable elements share. They are Python sequences."""

from __future__ import annotations

from copyreg import __newobj__ as new_instance  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.core import layout_of
from tfptr.errors import ArgumentError
from tfptr.pointers.pointer import Pointer
from tfptr.runtime import as_list, as_slice

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

PICKLE_FORMAT = 1

# tfptr's own classes, which pickles name in this way so that their files are free to move.
public_classes: dict[str, type] = {}


class ArrayPointer(core.Array, Pointer):
    """A subclass that pickles by value can say how to do that."""

    __slots__ = ()

    @classmethod
    def shared(cls, count: SupportsIndex = 1) -> Self:
        """`count` zeroed elements, which `multiprocessing` passes to other processes by reference.
        The system frees them when no process has them any more."""
        from tfptr.pointers.shared import allocate_shared

        return allocate_shared(cls, count)

    @classmethod
    def _is_plain_data(cls) -> bool:
        """Whether its bytes are its whole value, and mean the same in any process."""
        pickles = cls.__reduce_ex__ is not Pointer.__reduce_ex__
        return pickles and cls._pickle_contents is ArrayPointer._pickle_contents

    def __iter__(self) -> Iterator[Any]:
        size = layout_of(self).size
        return map(self._get_at, range(0, core.length_of(self) * size, size))

    def _set_slice(self, key: slice, value: Any) -> None:
        indices = as_slice(key, core.length_of(self))
        check_assignment(self, indices)
        values = as_list(value, "the values")
        if len(values) != len(indices):
            raise ArgumentError(f"cannot assign {len(values)} values to {len(indices)} elements")
        core.scatter(self, indices, core.staged(type(self), values))

    def _pickle_contents(self, protocol: SupportsIndex) -> Any:
        return stored_bytes(self, protocol)

    def _unpickle_contents(self, contents: Any) -> None:
        core.allocate_copy(self, contents)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != PICKLE_FORMAT:
            raise ArgumentError(f"this pickle has format {state[0]!r}, from a newer tfptr")
        _, contents, position, limit, capacity, attributes = state
        if contents is not None:
            self._unpickle_contents(contents)
        self.capacity(capacity).position(position).limit(limit)
        if attributes:
            vars(self).update(attributes)


def check_assignment(pointer: Pointer, indices: range) -> None:
    reach = max(indices[0], indices[-1]) + 1 if indices else 0
    core.view(pointer, 0, reach * layout_of(pointer).size, True)


def stored_offsets(pointer: Pointer) -> range:
    """From the position, the offset of each element that makes up the pointer's value."""
    share, size, position = core.share_of(pointer), layout_of(pointer).size, pointer.position()
    core.pin_of(pointer)
    if not share.is_sized and share.start == share.end:
        core.view(pointer, 0, size)  # raises
    reachable = max(0, (share.end - core.raw_address(pointer)) // size)
    count = min(max(pointer.capacity(), pointer.limit()) or reachable, reachable)
    return range(-position * size, (count - position) * size, size)


def stored_bytes(pointer: Pointer, protocol: SupportsIndex) -> Any:
    offsets = stored_offsets(pointer)
    view = core.view(pointer, offsets.start, offsets.stop - offsets.start)
    if int(protocol) < 5:
        return bytes(view)
    from pickle import PickleBuffer

    return PickleBuffer(view)


def state_of(pointer: Pointer, contents: Any) -> tuple[Any, ...]:
    fields = (pointer.position(), pointer.limit(), pointer.capacity())
    return PICKLE_FORMAT, contents, *fields, getattr(pointer, "__dict__", None) or None


def reduce_by_value(pointer: ArrayPointer, protocol: SupportsIndex) -> Any:
    contents = pointer._pickle_contents(protocol) if core.raw_address(pointer) else None
    state = state_of(pointer, contents)
    cls = type(pointer)
    if public_classes.get(cls.__qualname__) is cls:
        return blank_pointer, (cls.__qualname__,), state
    return new_instance, (cls,), state


def blank_pointer(name: str) -> Any:
    """Pickles call this, as `tfptr.blank_pointer`."""
    return core.blank(public_classes[name])
