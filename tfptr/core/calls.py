"""`Function`: a C function that takes tfptr's objects, checks them, and pins them for the call."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import c_address, pin_of
from tfptr.core.arguments import Argument, find_address, finish_arguments, pointer_from_call
from tfptr.core.c_api import (
    FREE_THREADED,
    MAX_ARGUMENTS,
    Borrowed,
    Bytes,
    CallFrame,
    Done,
    Dynamic,
    PyType_IsSubtype,
    PyVectorcall_NARGS,
    address_bits,
    call_one,
    i64,
    items_of,
    memcpy,
    nearest_i64,
    new_tuple,
    set_item,
    swap_call_state,
    use_vectorcall,
)
from tfptr.core.conversion import (
    Conversion,
    record_at,
    record_from_c,
    value_for_c,
)
from tfptr.core.fields import Record
from tfptr.core.handle import c_pointer
from tfptr.core.holders import CData
from tfptr.core.layout import number_bits, read_number
from tfptr.core.pointer import Pointer
from tfptr.core.state import reach
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, RangeError
from tfptr.runtime import ffi, lib

c_call = cython.declare(Dynamic, lib.tfp_py_call)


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
    floats: i64  # as csrc/binding/calls.h has them; -1 if only cffi can make the call
    words: i64  # that the arguments of a direct call take, if one is a struct; else 0
    may_free: cython.bint
    is_free: cython.bint
    points_back: cython.bint  # it may give a pointer into one of its arguments

    def __init__(self, native: Any, address: i64, name: Any, signature: Any, check: Any) -> None:
        self.native, self.address, self.name, self.check = native, address, name, check
        self.parameters, self.extra, self.result, self.floats = signature
        self.last_frame = 0
        self.may_free, self.is_free = len(self.parameters) == 1, name == "free"
        self.points_back = self.result.is_pointer
        conversion: Conversion
        for conversion in self.parameters:
            self.points_back |= conversion.holds_pointers
            if conversion.is_record and self.floats >= 0:
                self.words = (self.words or len(self.parameters)) + (conversion.least_size > 8)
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
            if conversion.number is not None:
                if type(value) is not int and type(value) is not float:
                    value = value_for_c(conversion, value)
                frame.words[index] = number_bits(conversion.number, value)
            elif conversion.is_pointer and (
                isinstance(value, Pointer) or not PyType_IsSubtype(type(value), CData)
            ):
                pin = find_address(function, conversion, value, cython.address(frame.words[index]))
            elif is_unguarded_record(conversion, value):
                pin = reach(
                    value, 0, conversion.least_size, False, cython.address(frame.words[index])
                )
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
    frame.count = count
    if function.words and objects is None:
        spread_records(function, cython.address(frame))
    return run_call(function, cython.address(frame), objects, pins)


@cython.cfunc
def is_unguarded_record(conversion: Conversion, value: Any) -> cython.bint:
    """A Struct of that type. One that a handle could end needs a view instead of a mere pin."""
    if not conversion.is_record or not isinstance(value, Record):
        return False
    record: Pointer = value
    return record._layout.pointer_type is conversion.pointer_type and pin_of(record).guard is None


@cython.cfunc
def spread_records(function: Function, frame: cython.pointer[CallFrame]) -> Done:
    """Replaces the address of each struct with the one or two words that it holds."""
    index: i64
    word: i64 = function.words
    for index in range(frame.count - 1, -1, -1):
        conversion: Conversion = cython.cast(Conversion, function.parameters[index])
        given: i64 = frame.words[index]
        word -= 1 + (conversion.is_record and conversion.least_size > 8)
        frame.words[word] = given
        if conversion.is_record:
            target: Bytes = cython.cast(Bytes, cython.address(frame.words[word]))
            memcpy(target, cython.cast(Bytes, given), conversion.least_size)
    frame.count = function.words


@cython.cfunc
def call_with_address(function: Function, address: i64) -> Any:
    """For a function of one pointer, which is not checked."""
    frame: CallFrame = cython.declare(CallFrame)
    frame.count, frame.words[0] = 1, address
    return run_call(function, cython.address(frame), None, None)


@cython.cfunc
@cython.inline
def run_call(
    function: Function,
    frame: cython.pointer[CallFrame],
    objects: list[Any] | None,
    pins: list[Any] | None,
) -> Any:
    is_direct: cython.bint = function.floats >= 0 and objects is None
    frame.function, frame.floats = function.address, function.floats
    outer = swap_call_state(True)
    try:
        if is_direct:
            result = call_one(c_call, frame_key(function, cython.cast(i64, frame)))
        else:
            result = call_through_cffi(function, frame, objects)
    finally:
        state = swap_call_state(outer)
    if pins is not None or state is not True:
        finish_arguments(pins or [], state)
    conversion, returned = function.result, cython.cast(i64, cython.address(frame.result[0]))
    if conversion.is_pointer:
        address: i64 = frame.result[0] if is_direct else address_bits(call_one(c_address, result))
        result = pointer_from_call(conversion, address, pins)
    elif conversion.is_record:
        result = record_at(conversion, returned) if is_direct else record_from_c(conversion, result)
    elif is_direct and conversion.number is not None:
        result = read_number(conversion.number, returned)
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
            if conversion.number is not None:
                word: i64 = cython.cast(i64, cython.address(frame.words[index]))
                value = read_number(conversion.number, word)
            elif conversion.is_record:
                value = ffi.cast(conversion.pointer_type, frame.words[index])[0]
        set_item(values, index, call_one(c_pointer, frame.words[index]) if value is None else value)
    try:
        return function.native(*values)
    except (TypeError, OverflowError) as error:  # cffi checks its own objects
        kind = RangeError if isinstance(error, OverflowError) else ArgumentTypeError
        raise kind(f"{function.name}: {error}") from None
