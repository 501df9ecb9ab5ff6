"""Pointers to memory that `multiprocessing` passes by reference. See csrc/binding/shared.h.

This module imports `multiprocessing`, so it is imported only with the first such pointer.
"""

from __future__ import annotations

import errno
import os
import pickle
import sys
import warnings
from multiprocessing import parent_process, util
from multiprocessing.reduction import ForkingPickler
from time import monotonic, sleep
from typing import Any, TypeVar

from tfptr import core
from tfptr.core import Resource, layout_of
from tfptr.errors import ArgumentTypeError, Error, NullPointerError
from tfptr.pointers.arrays import ArrayPointer, reduce_by_value, state_of, stored_offsets
from tfptr.pointers.pointer import Pointer
from tfptr.runtime import MAX_SIZE, as_count, ffi, lib, refusal

A = TypeVar("A", bound=ArrayPointer)

_PATIENCE = 30.0  # seconds that an exiting child waits for the next of its loans to be taken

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


def _owner(cls: type[A], region: Resource, size: int) -> A:
    address = lib.tfp_py_region_data(region.address)
    return core.take_address(cls, region, address, size, 0, True, False)  # type: ignore[return-value]


# ---- Between processes ----


def _reducer_override(pickler: ForkingPickler, value: object) -> Any:
    """`ForkingPickler.register` takes one class at a time, and would keep each for ever."""
    if issubclass(type(value), ArrayPointer) and (reduced := _lend(pickler, value)):  # type: ignore[arg-type]
        return reduced
    return NotImplemented if _other_override is None else _other_override(pickler, value)


def _dump(pickler: ForkingPickler, value: object) -> None:
    """Nobody will receive a message that could not be pickled, so its loans are taken back."""
    try:
        _other_dump(pickler, value)
    except BaseException:
        for loan in vars(pickler).pop("_tfptr_loans", ()):
            Resource(lib.tfp_py_region_free).acquire(lib.tfp_py_region_borrow, loan)
        raise


def _lend(pickler: ForkingPickler, pointer: ArrayPointer) -> Any:
    """None unless its bytes are shared, however it came to point at them."""
    if not pointer._is_plain_data():
        return None
    if not pointer:
        return _reduce_null(pointer)
    _pin, offsets, loan = core.pin_of(pointer), stored_offsets(pointer), ffi.new("tfp_py_loan *")
    size = offsets.stop - offsets.start
    result = lib.tfp_py_lend(core.raw_address(pointer), size, loan) if size else -errno.ENOENT
    if result == -errno.ENOENT:
        return None
    _check(result, size)
    vars(pickler).setdefault("_tfptr_loans", []).append(loan)
    place = (loan.id, loan.process, loan.ticket, loan.offset, loan.size)
    make_blank, arguments, _ = reduce_by_value(core.blank(type(pointer)), pickle.DEFAULT_PROTOCOL)
    recipe = make_blank, arguments, place, core.share_of(pointer).is_readonly
    return receive, recipe, state_of(pointer, None), None, None, restore


def _reduce_null(pointer: ArrayPointer) -> Any:
    try:
        return pointer.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except NullPointerError as error:
        raise NullPointerError(
            f"{error}. Queues and pools send it later, on a thread of their own, so drop a pointer "
            "that you have given them rather than close it"
        ) from None


def receive(make_blank: Any, arguments: Any, place: tuple[int, ...], is_readonly: bool) -> Any:
    blank = make_blank(*arguments)
    try:
        return _borrow(type(blank), place, is_readonly)
    except (Error, OSError) as error:
        # A Pool would lose the message, and wait for it for ever. The frame between is its queue's.
        reader = sys._getframe(1).f_back
        if reader is None or reader.f_globals.get("__name__") != "multiprocessing.pool":
            raise
        problem = f"a shared {type(blank).__name__} has arrived as a null pointer: {error}"
        warnings.warn(problem, RuntimeWarning, stacklevel=1)
        return blank


def restore(pointer: ArrayPointer, state: tuple[Any, ...]) -> None:
    if pointer:
        pointer.__setstate__(state)


def _borrow(cls: type[A], place: tuple[int, ...], is_readonly: bool) -> A:
    loan, region = ffi.new("tfp_py_loan *", place), Resource(lib.tfp_py_region_free)
    result = region.acquire(lib.tfp_py_region_borrow, loan)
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


def _wait_for_borrowers() -> None:
    """What a child has sent goes with it, unless it has been received."""
    parent, fewest, since = parent_process(), None, monotonic()
    while (count := lib.tfp_py_open_loans()) and parent is not None and parent.is_alive():
        if count != fewest:
            fewest, since = count, monotonic()
        if monotonic() - since > _PATIENCE:
            warnings.warn(
                f"process {os.getpid()} is ending, but shared pointers that it sent have not been "
                "received; receive them before you join it",
                RuntimeWarning,
                stacklevel=1,
            )
            return
        sleep(0.002)


def _wait_at_exit(_: object = None) -> None:
    util.Finalize(None, _wait_for_borrowers, exitpriority=-100)  # after the queues have flushed


lib.tfp_py_shared_start()
ForkingPickler.reducer_override = _reducer_override  # type: ignore[assignment]
ForkingPickler.dump = _dump  # type: ignore[assignment]
_wait_at_exit()
util.register_after_fork(util, _wait_at_exit)
