"""A pointer's fields as the rest of the core reaches them, and the checked way to its bytes."""

from __future__ import annotations

from _thread import get_ident
from typing import Any

import cython

from tfptr.core.c_api import (
    FREE_THREADED,
    HUGE,
    Class,
    Done,
    P,
    PyType_IsSubtype,
    i64,
    layout_in,
    new_instance,
    plus,
    times,
)
from tfptr.core.exit import AT_EXIT, exiting_thread
from tfptr.core.layout import Layout, as_i64
from tfptr.core.links import long_job
from tfptr.core.memory import Memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import (
    FIXED,
    Share,
    is_open,
    memory_in,
    new_share,
    root_of,
    whole_of,
)
from tfptr.errors import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    NullPointerError,
    ReadOnlyError,
)
from tfptr.runtime import wrong_type

NO_SHARE = cython.declare(Share, new_share(FIXED, None, 0, 0))  # type: ignore[has-type]

BASE_LAYOUT = Layout()  # of a class that is only there to declare others from
UNDECLARED = cython.declare(Layout, BASE_LAYOUT)


@cython.cfunc
@cython.inline
def is_pointer_class(kind: Any) -> cython.bint:
    return isinstance(kind, type) and PyType_IsSubtype(kind, Pointer)


@cython.ccall
def as_pointer_class(kind: Any) -> Any:
    if not is_pointer_class(kind):
        raise ArgumentTypeError(f"expected a Pointer class, not {kind!r}")
    return kind


@cython.ccall
def concrete_class(kind: Any) -> Any:
    if layout_in(as_pointer_class(kind)) is UNDECLARED:
        raise ArgumentTypeError(f"declare a subclass of {kind.__name__} with ctype= or element=")
    return kind


@cython.ccall
def layout_of(subject: Any) -> Layout:
    """Of a pointer, or of its class."""
    return layout_in(subject if isinstance(subject, type) else type(subject))


@cython.cfunc
@cython.inline
def new_pointer(cls: Any) -> Pointer:
    return cython.cast(Pointer, new_instance(cls))


def blank(cls: Class[P]) -> P:
    """A null pointer of a class, whose constructor has not run."""
    return pointer_to(cls, NO_SHARE, 0)


@cython.cfunc
@cython.inline
def share_in(pointer: Pointer) -> Share:
    if not FREE_THREADED:
        return pointer._share
    with cython.critical_section(pointer):
        return pointer._share


def share_of(pointer: Pointer) -> Share:
    return share_in(pointer)


def raw_address(pointer: Pointer) -> int:
    """The address of element 0, which closing does not change."""
    return pointer._address


@cython.cfunc
@cython.inline
def bind(pointer: Pointer, share: Share, address: i64, capacity: i64) -> Done:
    with cython.critical_section(pointer):
        replaced, pointer._share = pointer._share, share
        pointer._address, pointer._position, pointer._is_original = address, 0, False
        pointer._limit = pointer._capacity = capacity
    del replaced  # outside the section, since that can run any code


@cython.ccall
@cython.inline
def pointer_to(cls: Class[P], share: Share, address: i64, capacity: i64 = 0) -> P:
    pointer = new_pointer(cls)
    pointer._share, pointer._address = share, address
    pointer._limit = pointer._capacity = capacity
    return pointer  # type: ignore[return-value]


@cython.ccall
def cast_from(pointer: Pointer, source: Pointer | None) -> Done:
    if source is None:
        return bind(pointer, NO_SHARE, 0, 0)
    position: i64 = source._position
    limit: i64 = source._limit
    bind(pointer, share_in(source), source._address, source._capacity)
    pointer._position, pointer._limit = position, limit


@cython.cfunc
def move_address(pointer: Pointer, steps: i64) -> Done:
    if pointer._address:
        pointer._address = plus(pointer._address, times(steps, pointer._layout.size)) or -1
    back: i64 = -max(steps, -HUGE)
    pointer._limit = max(0, plus(pointer._limit, back))
    pointer._capacity = max(0, plus(pointer._capacity, back))


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=True)
def as_field(value: Any, what: Any, check: Any) -> i64:
    """`check(value, what)`, which is needed only for an unusual number."""
    number: i64 = as_i64(value, what)
    return number if 0 <= number <= HUGE >> 1 else check(value, what)


@cython.ccall
@cython.exceptval(-1, check=False)
def checked_end(address: i64, size: i64) -> i64:
    """The end of foreign memory of a stated size, if any process could have it."""
    if address <= 0 or size < 0 or plus(address, size) > cython.cast(i64, 1) << 57:
        raise ArgumentError(f"no memory has {size} bytes at address {address:#x}")
    return address + size


@cython.cfunc
def state_size(pointer: Pointer, count: i64) -> Done:
    """Believes that foreign memory has so many elements."""
    share = share_in(pointer)
    if not share.is_sized and pointer._address:
        end: i64 = checked_end(pointer._address, times(count, pointer._layout.size))
        share.end, share.is_text, share.is_stated = max(share.end, end), False, True


# ---- Reaching the bytes ----


@cython.ccall
@cython.inline
@cython.exceptval(check=False)
def position_address(pointer: Pointer) -> i64:
    """Unchecked."""
    return plus(pointer._address, times(pointer._position, pointer._layout.size))


@cython.cfunc
def reach(
    pointer: Pointer, offset: i64, size: i64, writes: cython.bint, found: cython.pointer[i64]
) -> Memory:
    """Finds the address of `size` bytes, `offset` bytes past the position. They are valid for as
    long as the caller keeps the result."""
    return reach_in(pointer, share_in(pointer), offset, size, writes, found)


@cython.cfunc
@cython.inline
def reach_briefly(
    pointer: Pointer, offset: i64, size: i64, writes: cython.bint, found: cython.pointer[i64]
) -> Memory:
    """As `reach`, for a caller that runs no other code until it is done with the bytes. From
    `long_job` bytes it may give up the GIL."""
    return reach_in(pointer, share_in(pointer), offset, size, writes, found, size < long_job)


@cython.cfunc
@cython.inline
def reach_in(
    pointer: Pointer,
    share: Share,
    offset: i64,
    size: i64,
    writes: cython.bint,
    found: cython.pointer[i64],
    is_brief: cython.bint = False,
) -> Memory:
    memory = memory_in(share, is_brief)
    found[0] = plus(position_address(pointer), offset)
    is_inside: cython.bint = share.start <= found[0] and 0 <= size <= share.end - found[0]
    if memory is None or not pointer._address or not is_inside or (writes and share.is_readonly):
        refuse_access(pointer, share, found[0], size, is_inside)
    return cython.cast(Memory, memory)


@cython.cfunc
def refuse_access(
    pointer: Pointer, share: Share, address: i64, size: i64, is_inside: cython.bint
) -> Done:
    if not is_open(share) or not pointer._address:
        raise null_error(pointer)
    if not is_inside:
        raise bounds_error(pointer, share, address, size)
    raise ReadOnlyError(f"this {type(pointer).__name__} points to read-only memory")


@cython.cfunc
def memory_at_position(pointer: Pointer, share: Share, found: cython.pointer[i64]) -> Memory:
    """As `reach`, for giving the address away. In foreign memory it may lie anywhere."""
    if share.is_sized:
        return reach_in(pointer, share, 0, 0, False, found)
    memory = memory_in(share)
    if memory is None:
        raise null_error(pointer)
    found[0] = checked_end(position_address(pointer), 0)
    return memory


@cython.ccall
def null_error(pointer: Pointer) -> Any:
    message = f"this {type(pointer).__name__} is null"
    if not pointer._address:
        return NullPointerError(message)
    share = whole_of(share_in(pointer))
    notes, history = root_of(share).notes, share.notes and share.notes.history
    reason = None if notes is None else notes.reason
    if reason is AT_EXIT and get_ident() != exiting_thread:
        return SystemExit()  # a daemon thread is about to be stopped anyway, and this is silent
    return NullPointerError(f"{message}: {reason or 'it has been closed'}{history or ''}")


@cython.cfunc
def unknown_size(pointer: Pointer) -> Any:
    name = type(pointer).__name__
    if share_in(pointer).is_sized:
        return BoundsError(f"this {name} has no capacity yet; state one with capacity(n)")
    return BoundsError(
        f"this {name} points to foreign memory of unknown size; "
        "state the size with capacity(n) or adopt()"
    )


@cython.ccall
def bounds_error(pointer: Pointer, share: Share, address: Any, size: Any) -> Any:
    name, extent, first = type(pointer).__name__, share.end - share.start, address - share.start
    if not share.is_sized and not extent:
        return unknown_size(pointer)
    return BoundsError(
        f"bytes {first} to {first + size} are outside the {extent} that this {name} can reach"
    )


@cython.ccall
def as_pointer(value: Any, what: Any) -> Pointer:
    if isinstance(value, Pointer):
        return value
    if value is None:
        raise NullPointerError(f"{what} is None")
    raise wrong_type(what, "a Pointer", value)
