"""`Function`: a C function that takes tfptr's objects, checks them, and pins them for the call."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import c_address, pin_of
from tfptr.core.c_api import (
    FREE_THREADED,
    MAX_ARGUMENTS,
    Borrowed,
    CallFrame,
    Done,
    Dynamic,
    PyBytes_AS_STRING,
    PyType_IsSubtype,
    PyVectorcall_NARGS,
    address_bits,
    atomic_add,
    call_one,
    i64,
    items_of,
    load_bits,
    nearest_i64,
    new_tuple,
    set_item,
    swap_call_state,
    use_vectorcall,
)
from tfptr.core.callbacks import watchers_in
from tfptr.core.conversion import (
    AS_FUNCTION,
    AS_HANDLE,
    AS_POINTERS,
    AS_RECEIVER,
    Conversion,
    as_target,
    copy_for_c,
    pin_for_c,
    pointer_from_c,
    record_from_c,
    value_for_c,
    verdict_on,
)
from tfptr.core.handle import (
    Destructor,
    Handle,
    Reference,
    c_pointer,
    hold_alone,
    move_handle,
    own_handle,
)
from tfptr.core.holders import CData
from tfptr.core.interrupts import raise_first
from tfptr.core.layout import number_bits, read_number
from tfptr.core.links import store_link
from tfptr.core.memory import Guard, Memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, MANAGED, Share, is_unclaimed, root_of, same_extent
from tfptr.core.state import pointer_to, share_in
from tfptr.core.watches import Watch, begin_watch, end_watch
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, RangeError
from tfptr.runtime import ffi, lib

AS_REPLACED = cython.declare(cython.int, -1)  # beside the verdicts: a handle that C may change

c_call = cython.declare(Dynamic, lib.tfp_py_call)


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
    loans: Guard | None  # that counts this call

    def __dealloc__(self) -> None:
        if self.loans is not None:
            atomic_add(cython.address(self.loans.calls), -1)
        if self.verdict == AS_RECEIVER:
            self.pointer._is_receiving = False


@cython.final
@cython.cclass
class Function:
    """A C function. It checks each argument against its type, and pins it for the call."""

    vectorcall: Borrowed
    native = cython.declare(Dynamic, visibility="readonly")  # cffi's
    name = cython.declare(Dynamic, visibility="readonly")
    address: i64
    parameters: tuple[Any, ...]
    extra: Any  # for a variadic function, gives the Conversion of a further argument
    result: Conversion
    check: Any
    last_frame: Any  # an address on the stack, which a loop repeats
    takes_words: cython.bint  # see csrc/binding/calls.h
    may_free: cython.bint
    is_free: cython.bint
    points_back: cython.bint  # it may give a pointer into one of its arguments

    def __init__(self, native: Any, address: i64, name: Any, signature: Any, check: Any) -> None:
        self.native, self.address, self.name, self.check = native, address, name, check
        self.parameters, self.extra, self.result, self.takes_words = signature
        self.last_frame = 0
        self.may_free, self.is_free = len(self.parameters) == 1, name == "free"
        self.points_back = self.result.is_pointer
        for conversion in self.parameters:
            self.points_back |= cython.cast(Conversion, conversion).holds_pointers
        use_vectorcall(self, cython.address(self.vectorcall), call_function)

    @property
    def __name__(self) -> Any:
        return self.name

    def __repr__(self) -> str:
        return f"<C function {self.name}: {ffi.typeof(self.native).cname}>"

    def __call__(self, *arguments: Any) -> Any:
        return call_function(self, items_of(arguments), len(arguments), cython.NULL)


@cython.cfunc
def call_function(
    callee: Any, arguments: cython.pointer[Borrowed], flagged_count: cython.size_t, names: Borrowed
) -> Any:
    function: Function = cython.cast(Function, callee)
    count: i64 = PyVectorcall_NARGS(flagged_count)
    declared: i64 = len(function.parameters)
    if count != declared or names != cython.NULL or count > MAX_ARGUMENTS:
        check_count(function, count, names != cython.NULL)
    frame: CallFrame = cython.declare(CallFrame)
    objects: list[Any] | None = None  # the arguments that only cffi can pass, by index
    first_pin: Dynamic = None  # with these two, most calls need no list
    second_pin: Dynamic = None
    pins: list[Any] | None = None
    conversion: Conversion
    index: i64 = 0
    try:
        for index in range(count):
            value = cython.cast(object, arguments[index])
            if index < declared:
                conversion = cython.cast(Conversion, function.parameters[index])
            else:
                conversion = function.extra(value)
            pin: Dynamic = None
            if conversion.is_integer:
                if type(value) is not int:
                    value = value_for_c(conversion, value)
                frame.words[index] = number_bits(conversion.number, value)
            elif conversion.is_pointer and (
                isinstance(value, Pointer) or not PyType_IsSubtype(type(value), CData)
            ):
                pin = find_address(function, conversion, value, cython.address(frame.words[index]))
            else:
                objects = objects or [None] * count
                if conversion.is_record and isinstance(value, Pointer):
                    pin = pin_of(value)
                objects[index] = value if conversion.is_pointer else value_for_c(conversion, value)
            if pin is None:
                continue
            if second_pin is None and type(pin) is not Argument:
                first_pin, second_pin = pin, first_pin
            elif pins is None:
                pins = [pin]
            else:
                pins.append(pin)
    except Error as error:
        raise type(error)(f"argument {index + 1} of {function.name}: {error}") from None
    is_direct: cython.bint = function.takes_words and objects is None
    frame.function, frame.count, frame.result = function.address, count, 0
    outer = swap_call_state(True)
    try:
        if is_direct:
            result = call_one(c_call, frame_key(function, cython.cast(i64, cython.address(frame))))
        else:
            result = call_through_cffi(function, cython.address(frame), objects)
    finally:
        state = swap_call_state(outer)
    if pins is not None or state is not True:
        finish_arguments(pins or [], state)
    conversion = function.result
    if conversion.is_pointer:
        address: i64 = frame.result if is_direct else address_bits(call_one(c_address, result))
        result = pointer_from_call(conversion, address, pins)
    elif conversion.is_record:
        result = record_from_c(conversion, result)
    elif is_direct and conversion.is_integer:
        result = read_number(conversion.number, cython.cast(i64, cython.address(frame.result)))
    return result if function.check is None else function.check(result, function.name)


@cython.cfunc
@cython.inline
def frame_key(function: Function, address: i64) -> Any:
    if FREE_THREADED:  # where replacing it would be a race
        return address
    if nearest_i64(function.last_frame) != address:
        function.last_frame = address
    return function.last_frame


@cython.cfunc
def check_count(function: Function, count: i64, has_keywords: cython.bint) -> Done:
    name, declared = function.name, len(function.parameters)
    if has_keywords:
        raise ArgumentTypeError(f"{name} takes no keywords")
    if count > MAX_ARGUMENTS:
        raise ArgumentError(f"a call can have {MAX_ARGUMENTS} arguments, not {count}")
    if count < declared or function.extra is None:
        least = "" if function.extra is None else "at least "
        raise ArgumentTypeError(
            f"{name} takes {least}{declared} argument{'s' * (declared != 1)}, not {count}"
        )


@cython.cfunc
def call_through_cffi(function: Function, frame: cython.pointer[CallFrame], objects: Any) -> Any:
    index: i64
    values: tuple[Any, ...] = new_tuple(frame.count)
    for index in range(frame.count):
        value: Dynamic = None if objects is None else objects[index]
        if value is None and index < len(function.parameters):
            conversion: Conversion = cython.cast(Conversion, function.parameters[index])
            if conversion.is_integer:
                word: i64 = cython.cast(i64, cython.address(frame.words[index]))
                value = read_number(conversion.number, word)
        set_item(values, index, call_one(c_pointer, frame.words[index]) if value is None else value)
    try:
        return function.native(*values)
    except (TypeError, OverflowError) as error:  # cffi checks its own objects
        kind = RangeError if isinstance(error, OverflowError) else ArgumentTypeError
        raise kind(f"{function.name}: {error}") from None


@cython.cfunc
@cython.inline
def find_address(
    function: Function, conversion: Conversion, value: Any, address: cython.pointer[i64]
) -> Any:
    """Returns what keeps the address valid."""
    address[0] = 0
    if not isinstance(value, Pointer):
        if value is None:
            return None
        if type(value) is Reference:
            return begin_replacing(conversion, cython.cast(Reference, value).handle, address)
        if not function.points_back:
            is_bytes: cython.bint = type(value) is bytes and conversion.takes_bytes
            data = value if is_bytes else copy_for_c(conversion, value)
            if data is not None:
                address[0] = cython.cast(i64, PyBytes_AS_STRING(data))
                return data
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
