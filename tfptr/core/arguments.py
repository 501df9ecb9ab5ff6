"""The pointers that a call is given: pinning them, and seeing to what C leaves in them."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import pin_of
from tfptr.core.c_api import (
    Done,
    PyBytes_AS_STRING,
    atomic_add,
    i64,
    load_bits,
)
from tfptr.core.callbacks import watchers_in
from tfptr.core.calls import Function
from tfptr.core.conversion import (
    AS_FUNCTION,
    AS_HANDLE,
    AS_POINTERS,
    AS_RECEIVER,
    Conversion,
    as_target,
    buffer_for_c,
    bytes_for_c,
    pin_for_c,
    pointer_from_c,
    verdict_on,
)
from tfptr.core.handle import (
    Destructor,
    Handle,
    Reference,
    hold_alone,
    move_handle,
    own_handle,
    owns_object,
)
from tfptr.core.interrupts import raise_first
from tfptr.core.links import store_link
from tfptr.core.memory import Guard, Memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, MANAGED, Share, is_unclaimed, memory_of, root_of, same_extent
from tfptr.core.state import pointer_to, position_address, share_in
from tfptr.core.watches import Watch, begin_watch, end_watch
from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.runtime import lib

AS_REPLACED = cython.declare(cython.int, -1)  # beside the verdicts: a handle that C may change


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
@cython.cclass
class Argument:
    """A pointer that needs more than a pin: there is something to do when the call returns."""

    pointer: Pointer
    share: Share
    memory: Memory  # for a receiver, its parent's or None
    verdict: cython.int
    address: i64  # for a receiver, C writes this
    terminator: i64  # the null that follows a list's pointers
    is_child: cython.bint
    watch: Watch | None
    loans: Guard | None  # that counts this call

    def __dealloc__(self) -> None:
        if self.loans is not None:
            atomic_add(cython.address(self.loans.calls), -1)
        if self.verdict == AS_RECEIVER:
            self.pointer._is_receiving = False


@cython.cfunc
@cython.inline
def find_address(
    function: Function, conversion: Conversion, value: Any, address: cython.pointer[i64]
) -> Any:
    """Returns what keeps the address valid."""
    address[0] = 0
    size: i64 = 0
    if not isinstance(value, Pointer):
        if value is None:
            return None
        if type(value) is Reference:
            return begin_replacing(conversion, cython.cast(Reference, value).handle, address)
        if conversion.holds_pointers and (listed := begin_listed(conversion, value)) is not None:
            address[0] = cython.cast(i64, cython.address(listed.address))
            return listed
        if not function.points_back and not function.is_free:  # so it needs no pointer
            if (data := bytes_for_c(conversion, value, cython.address(size))) is not None:
                address[0] = cython.cast(i64, PyBytes_AS_STRING(data))
                return data
            if (buffer := buffer_for_c(conversion, value)) is not None:
                address[0] = buffer.start
                return buffer
        value = as_target(conversion, value)
    pointer: Pointer = cython.cast(Pointer, value)
    share, verdict = share_in(pointer), verdict_on(conversion, pointer)
    if verdict == AS_RECEIVER:
        return begin_receiving(cython.cast(Handle, pointer), address)
    memory = pin_for_c(conversion, pointer, share, verdict, address)
    if memory is None:
        return None
    if function.may_free and not memory.is_disowned:
        check_not_freeing(function, pointer, share, memory)
    needs_more: cython.bint = verdict == AS_FUNCTION or memory.is_loan
    if not needs_more and (verdict == AS_HANDLE or not function.points_back):
        return memory
    argument: Argument = Argument.__new__(Argument)
    argument.pointer, argument.share, argument.memory = pointer, share, memory
    argument.verdict, argument.address = verdict, address[0]
    if memory.is_loan:
        argument.loans = memory.guard
        atomic_add(cython.address(cython.cast(Guard, argument.loans).calls), 1)
    argument.watch = begin_watch(watchers_in(memory), True) if verdict == AS_FUNCTION else None
    return argument


@cython.cfunc
@cython.inline
def check_not_freeing(function: Function, pointer: Pointer, share: Share, memory: Memory) -> Done:
    """Calling the destructor by hand would free the memory twice."""
    frees: cython.bint = False
    if memory.guard is not None and memory.guard.destructor is not None:
        frees = cython.cast(Destructor, memory.guard.destructor).address == function.address
    elif function.is_free:
        frees = not is_unclaimed(share)
    elif memory.serial and memory.block is not None:
        frees = lib.tfp_py_deallocator(memory.block) == function.address
    if frees:
        raise ArgumentError(f"this {type(pointer).__name__} frees itself; call its close() instead")


@cython.cfunc
def begin_receiving(handle: Handle, address: cython.pointer[i64]) -> Argument:
    argument: Argument = Argument.__new__(Argument)
    with cython.critical_section(handle):
        parent = handle._pending
        is_empty: cython.bint = not handle._address and not handle._is_receiving
        handle._is_receiving |= is_empty
    if not is_empty:
        name = type(handle).__name__
        raise ArgumentError(
            f"this {name} is, or has been, in use; pass an empty one, or by_reference()"
        )
    argument.pointer, argument.verdict = handle, AS_RECEIVER
    if parent is not None:
        argument.memory, argument.is_child = pin_of(parent), isinstance(parent, Handle)
    address[0] = cython.cast(i64, cython.address(argument.address))
    return argument


@cython.cfunc
def begin_replacing(
    conversion: Conversion, handle: Handle, address: cython.pointer[i64]
) -> Argument:
    """For `handle.by_reference()`."""
    if verdict_on(conversion, handle) != AS_RECEIVER:
        raise ArgumentTypeError("by_reference() is for a pointer to a pointer")
    if not handle._address:
        return begin_receiving(handle, address)
    argument: Argument = Argument.__new__(Argument)
    argument.memory, argument.share = hold_alone(handle), share_in(handle)
    argument.pointer, argument.verdict, argument.address = handle, AS_REPLACED, handle._address
    address[0] = cython.cast(i64, cython.address(argument.address))
    return argument


@cython.cfunc
def begin_listed(conversion: Conversion, value: Any) -> Argument | None:
    """For `[handle]`. C may only read that, but if it frees or moves the object, the handle must
    follow."""
    if (type(value) is not list and type(value) is not tuple) or len(value) != 1:
        return None
    [handle] = value
    if not isinstance(handle, Handle):
        return None
    share = share_in(handle)
    memory = memory_of(share)
    if memory is None or not owns_object(share, memory) or position_address(handle) != share.start:
        return None
    if verdict_on(conversion, handle) != AS_RECEIVER:
        return None
    argument: Argument = Argument.__new__(Argument)
    argument.pointer, argument.share, argument.memory = handle, share, memory
    argument.verdict, argument.address = AS_REPLACED, share.start
    return argument


@cython.cfunc
def finish_arguments(pins: list[Any], state: Any) -> Done:
    """Every handle gets what C made for it, whatever has failed."""
    failures: list[Any] = [] if state is True else [error for _, error in state]
    for pin in pins:
        if type(pin) is Argument:
            try:
                finish_argument(pin, pins)
            except BaseException as error:
                failures.append(error)
    if failures:
        raise_first(failures)


@cython.cfunc
@cython.inline
def pointer_from_call(conversion: Conversion, address: i64, pins: list[Any] | None) -> Any:
    if pins is not None and not conversion.is_function:
        inner = share_around(address, pins)
        if inner is not None:
            return pointer_to(conversion.classes[0], inner, address, conversion.least_size != 0)
    return pointer_from_c(conversion, address)


@cython.cfunc
def finish_argument(argument: Argument, pins: list[Any]) -> Done:
    if argument.watch is not None and (failure := end_watch(argument.watch)) is not None:
        raise failure
    if argument.verdict == AS_RECEIVER and argument.address:
        own_handle(
            cython.cast(Handle, argument.pointer),
            argument.address,
            argument.memory,
            argument.is_child,
        )
    elif argument.verdict == AS_REPLACED:
        move_handle(
            cython.cast(Handle, argument.pointer), argument.share, argument.memory, argument.address
        )
    elif argument.verdict == AS_POINTERS and argument.share.end - argument.address >= 8:
        address: i64 = load_bits(argument.address, 8)
        if not argument.share.is_readonly and (inner := share_around(address, pins)) is not None:
            store_link(argument.share, argument.memory, argument.address, address, inner, 0, 0)


@cython.cfunc
def share_around(address: i64, pins: list[Any]) -> Share | None:
    """If the address is in an argument, as `strchr`'s is, a share with that one's bounds."""
    for pin in pins:
        if type(pin) is Argument:
            argument: Argument = pin
            share = argument.share
            if (
                argument.verdict not in (AS_RECEIVER, AS_REPLACED)
                and share.start <= address < share.end
                and root_of(share).origin == MANAGED
            ):
                if argument.memory.is_loan:
                    return same_extent(FIXED, share, None, root_of(share))
                return same_extent(FIXED, share, argument.memory, None)
    return None
