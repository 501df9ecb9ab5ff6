"""Pointers to memory that `multiprocessing` passes by reference. See csrc/binding/shared.h.

This module imports `multiprocessing`, so it is imported only with the first such pointer.
"""

from __future__ import annotations

import errno
import os
import pickle
import sys
import warnings
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

from tfptr import core
from tfptr.core import Resource, layout_of
from tfptr.errors import ArgumentTypeError, Error, NullPointerError
from tfptr.pointers import loans
from tfptr.pointers.arrays import ArrayPointer, public_classes, state_of, stored_offsets
from tfptr.pointers.pointer import Pointer
from tfptr.runtime import MAX_SIZE, as_count, lib, refusal

A = TypeVar("A", bound=ArrayPointer)
P = TypeVar("P", bound=Pointer)

# Another library may have put its own there.
_other_override = getattr(ForkingPickler, "reducer_override", None)
_other_dump = ForkingPickler.dump


def allocate_shared(cls: type[A], count: object) -> A:
    layout = layout_of(core.concrete_class(cls))
    if not cls._is_plain_data():
        raise ArgumentTypeError(
            f"a {cls.__name__} cannot be shared: it holds addresses, which would mean nothing in "
            "another process"
        )
    elements, region = as_count(count, "the size"), Resource(lib.tfp_py_region_free)
    if (size := elements * layout.size) > MAX_SIZE:
        raise refusal(lib.TFP_NO_MEMORY, size)
    _check(region.acquire(lib.tfp_py_region_new, size), size)
    pointer = _owner(cls, region, size)
    if layout.defaults is not None:
        core.write(pointer, 0, layout.defaults * elements)
    return pointer


def _check(result: int, size: int) -> None:
    if result == -errno.ENOMEM:
        raise refusal(lib.TFP_NO_MEMORY, size)
    if result < 0:
        raise OSError(-result, f"cannot open shared memory: {os.strerror(-result)}")


def _owner(cls: type[P], region: Resource, size: int) -> P:
    address = lib.tfp_py_region_data(region.address)
    return core.take_address(cls, region, address, size, 0, True, False)  # type: ignore[return-value]


# ---- Between processes ----


def _reducer_override(pickler: ForkingPickler, value: object) -> Any:
    """`ForkingPickler.register` takes one class at a time, and would keep each for ever."""
    cls = type(value)
    if cls is Pointer or (issubclass(cls, ArrayPointer) and cls._is_plain_data()):
        if reduced := _lend(pickler, value):  # type: ignore[arg-type]
            return reduced
    return NotImplemented if _other_override is None else _other_override(pickler, value)


def _dump(pickler: ForkingPickler, value: object) -> None:
    """Nobody will receive a message that could not be pickled, so its loans are taken back."""
    try:
        _other_dump(pickler, value)
    except BaseException:
        for token in vars(pickler).pop("_tfptr_loans", ()):
            loans.cancel(token)
        raise


def _lend(pickler: ForkingPickler, pointer: Pointer) -> Any:
    """None unless its bytes are shared, however it came to point at them."""
    if not pointer:
        return _reduce_null(pointer)
    _pin, share, cls = core.pin_of(pointer), core.share_of(pointer), type(pointer)
    if share.start == share.end:
        return None
    offsets = stored_offsets(pointer)
    size = offsets.stop - offsets.start
    token = loans.lend(core.raw_address(pointer), size) if size else -errno.ENOENT
    if isinstance(token, int):
        if token != -errno.ENOENT:
            _check(token, size)
        return None
    vars(pickler).setdefault("_tfptr_loans", []).append(token)
    # A name is quicker to pickle than a class.
    kind = cls.__qualname__ if public_classes.get(cls.__qualname__) is cls else cls
    state = state_of(pointer, None)
    if state[-1] is None:
        return receive, (kind, token, share.is_readonly, state)
    # Its attributes may refer to it, so they come after it.
    return receive, (kind, token, share.is_readonly, None), state, None, None, restore


def _reduce_null(pointer: Pointer) -> Any:
    try:
        return pointer.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except NullPointerError as error:
        raise NullPointerError(
            f"{error}. Queues and pools send it later, on a thread of their own, so drop a pointer "
            "that you have given them rather than close it"
        ) from None


def receive(kind: Any, token: bytes, is_readonly: bool, state: tuple[Any, ...] | None) -> Pointer:
    cls: type[Pointer] = public_classes.get(kind, kind)
    try:
        pointer = _borrow(cls, token, is_readonly)
    except (Error, OSError) as error:
        # A Pool would lose the message, and wait for it for ever. The frame between is its queue's.
        reader = sys._getframe(1).f_back
        if reader is None or reader.f_globals.get("__name__") != "multiprocessing.pool":
            raise
        problem = f"a shared {cls.__name__} has arrived as a null pointer: {error}"
        warnings.warn(problem, RuntimeWarning, stacklevel=1)
        return core.blank(cls)
    if state is not None:
        restore(pointer, state)
    return pointer


def restore(pointer: Pointer, state: tuple[Any, ...]) -> None:
    if pointer:
        set_state: Any = getattr(type(pointer), "__setstate__", ArrayPointer.__setstate__)
        set_state(pointer, state)


def _borrow(cls: type[P], token: bytes, is_readonly: bool) -> P:
    region = Resource(lib.tfp_py_region_free)
    result, loan = loans.take(token, region)
    if result == -errno.ENOENT:
        raise NullPointerError(
            f"the memory of a shared {cls.__name__} has gone: process {loan.process}, which "
            "sent it, ended before it was received"
        )
    _check(result, loan.size)
    owner = _owner(cls, region, loan.size)
    if is_readonly:
        return Pointer(memoryview(core.view(owner, 0, loan.size)).toreadonly()).getPointer(cls)
    return owner


ForkingPickler.reducer_override = _reducer_override  # type: ignore[assignment]
ForkingPickler.dump = _dump  # type: ignore[assignment]
