"""`Function`: a C function that takes tfptr's objects, checks them, and pins them for the call."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import c_address, pin_of
from tfptr.core.c_api import (
    Done,
    Dynamic,
    address_bits,
    call_one,
    i64,
    load_bits,
    new_tuple,
    set_item,
    swap_call_state,
)
from tfptr.core.callbacks import Watch, begin_watch, end_watch
from tfptr.core.conversion import (
    AS_FUNCTION,
    AS_HANDLE,
    AS_POINTERS,
    AS_RECEIVER,
    Conversion,
    as_target,
    pin_for_c,
    pointer_from_c,
    text_bytes,
    value_for_c,
    verdict_on,
)
from tfptr.core.handle import Destructor, Handle, c_pointer, own_handle
from tfptr.core.holders import CData
from tfptr.core.interrupts import raise_first
from tfptr.core.links import store_link
from tfptr.core.memory import Memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, MANAGED, Share, is_unclaimed, root_of, same_extent
from tfptr.core.state import pointer_to, share_in
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, RangeError
from tfptr.runtime import ffi, lib

NULL_POINTER = cython.declare(Dynamic, ffi.NULL)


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
    is_child: cython.bint
    watch: Watch | None

    def __dealloc__(self) -> None:
        if self.verdict == AS_RECEIVER:
            self.pointer._is_receiving = False


@cython.final
@cython.cclass
class Function:
    """`native` is cffi's function. `extra` converts what a variadic one is given besides."""

    native = cython.declare(Dynamic, visibility="readonly")
    name = cython.declare(Dynamic, visibility="readonly")
    address: i64
    parameters: tuple[Any, ...]
    extra: Any
    result: Conversion
    check: Any
    may_free: cython.bint
    is_free: cython.bint
    points_back: cython.bint  # it may give a pointer into one of its arguments

    def __init__(self, native: Any, address: i64, name: Any, signature: Any, check: Any) -> None:
        self.native, self.address, self.name, self.check = native, address, name, check
        self.parameters, self.extra, self.result = signature
        self.may_free, self.is_free = len(self.parameters) == 1, name == "free"
        self.points_back = self.result.is_pointer
        for conversion in self.parameters:
            self.points_back |= cython.cast(Conversion, conversion).holds_pointers

    def __repr__(self) -> str:
        return f"<C function {self.name}: {ffi.typeof(self.native).cname}>"

    def __call__(self, *arguments: Any) -> Any:
        count: i64 = len(arguments)
        declared: i64 = len(self.parameters)
        if count != declared and (count < declared or self.extra is None):
            least = "" if self.extra is None else "at least "
            raise ArgumentTypeError(f"{self.name} takes {least}{declared} arguments, not {count}")
        values: tuple[Any, ...] = new_tuple(count)
        pins: list[Any] = []
        index: i64 = 0
        try:
            for index in range(count):
                value = arguments[index]
                conversion: Conversion = (
                    cython.cast(Conversion, self.parameters[index])
                    if index < declared
                    else self.extra(value)
                )
                if conversion.is_pointer:
                    set_item(values, index, pointer_for_c(self, conversion, value, pins))
                    continue
                set_item(values, index, value_for_c(conversion, value))
                if conversion.is_record and isinstance(value, Pointer):
                    pins.append(pin_of(value))  # for the pointers that are stored in it
        except Error as error:
            raise type(error)(f"argument {index + 1} of {self.name}: {error}") from None
        outer = swap_call_state(True)
        try:
            result = self.native(*values)
        except (TypeError, OverflowError) as error:  # cffi checks its own objects
            kind = RangeError if isinstance(error, OverflowError) else ArgumentTypeError
            raise kind(f"{self.name}: {error}") from None
        finally:
            state = swap_call_state(outer)
        result = finish_call(self, result, pins, state)
        return result if self.check is None else self.check(result, self.name)


@cython.cfunc
@cython.inline
def pointer_for_c(function: Function, conversion: Conversion, value: Any, pins: list[Any]) -> Any:
    if not isinstance(value, Pointer):
        if value is None:
            return NULL_POINTER
        if type(value) is CData:
            return value
        if type(value) is bytes and conversion.takes_bytes and not function.points_back:
            return value
        if type(value) is str and conversion.takes_text and not function.points_back:
            return text_bytes(value)
        if isinstance(value, CData):
            return value
        value = as_target(conversion, value)
    pointer: Pointer = cython.cast(Pointer, value)
    share, verdict = share_in(pointer), verdict_on(conversion, pointer)
    if verdict == AS_RECEIVER:
        return begin_receiving(cython.cast(Handle, pointer), pins)
    address: i64 = 0
    memory = pin_for_c(conversion, pointer, share, verdict, cython.address(address))
    if memory is None:
        return NULL_POINTER
    if function.may_free and not memory.is_disowned:
        check_not_freeing(function, pointer, share, memory)
    if verdict == AS_FUNCTION or (function.points_back and verdict != AS_HANDLE):
        argument: Argument = Argument.__new__(Argument)
        argument.pointer, argument.share, argument.memory = pointer, share, memory
        argument.verdict, argument.address = verdict, address
        argument.watch = begin_watch(memory, True) if verdict == AS_FUNCTION else None
        pins.append(argument)
    else:
        pins.append(memory)
    if verdict == AS_HANDLE and memory.guard is not None and memory.guard.cdata is not None:
        return memory.guard.cdata
    return call_one(c_pointer, address)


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
def begin_receiving(handle: Handle, pins: list[Any]) -> Any:
    argument: Argument = Argument.__new__(Argument)
    with cython.critical_section(handle):
        parent = handle._pending
        is_empty: cython.bint = not handle._address and not handle._is_receiving
        handle._is_receiving |= is_empty
    if not is_empty:
        name = type(handle).__name__
        raise ArgumentError(f"this {name} is, or has been, in use; pass an empty {name}()")
    argument.pointer, argument.verdict = handle, AS_RECEIVER
    if parent is not None:
        argument.memory, argument.is_child = pin_of(parent), isinstance(parent, Handle)
    pins.append(argument)
    return call_one(c_pointer, cython.cast(i64, cython.address(argument.address)))


@cython.cfunc
@cython.inline
def finish_call(function: Function, result: Any, pins: list[Any], state: Any) -> Any:
    """Every handle gets what C made for it, whatever has failed."""
    failures: list[Any] | None = None if state is True else [error for _, error in state]
    for pin in pins:
        if type(pin) is Argument:
            try:
                finish_argument(pin, pins)
            except BaseException as error:
                failures = [*(failures or ()), error]
    if failures:
        del pins[:]
        raise_first(failures)
    if function.result.is_pointer:
        address: i64 = address_bits(call_one(c_address, result))
        inner = None if function.result.is_function else share_around(address, pins)
        result = (
            pointer_from_c(function.result, address)
            if inner is None
            else pointer_to(
                function.result.classes[0], inner, address, function.result.least_size != 0
            )
        )
    elif function.result.is_record:
        result = function.result._from_value(result)
    return result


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
                argument.verdict != AS_RECEIVER
                and share.start <= address < share.end
                and root_of(share).origin == MANAGED
            ):
                if argument.memory.is_loan:
                    return same_extent(FIXED, share, None, root_of(share))
                return same_extent(FIXED, share, argument.memory, None)
    return None
