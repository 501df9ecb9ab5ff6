"""Python functions as C calls them, and where their exceptions go.

Each thread has a call state. It is None unless C is running for a `Function`; then it is True, or a
list of (callback, exception) for the callbacks that have failed under that call. A callback puts
the state aside while its Python code runs.
"""

from __future__ import annotations

from _thread import get_ident
from collections import deque
from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.adoption import keep_library, open_memory, pin_of
from tfptr.core.c_api import (
    DONE,
    FREE_THREADED,
    Borrowed,
    Done,
    Dynamic,
    Py_REFCNT,
    call_one,
    i64,
    interrupt_is_pending,
    nearest_i64,
    new_tuple,
    set_item,
    swap_call_state,
)
from tfptr.core.conversion import (
    Conversion,
    as_target,
    pin_for_c,
    pointer_from_c,
    record_from_c,
    value_for_c,
    verdict_on,
)
from tfptr.core.handle import c_pointer
from tfptr.core.interrupts import has_not_begun, is_interrupt, raise_again, report_unraisable
from tfptr.core.memory import Memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import is_unclaimed, memory_of
from tfptr.core.state import position_address, share_in
from tfptr.core.table import Links, new_links
from tfptr.core.user_data import is_token
from tfptr.core.watches import Watchers, begin_watch, end_watch, give_to_watchers, pending_failure
from tfptr.errors import ArgumentTypeError, Error, NullPointerError
from tfptr.runtime import ffi

if TYPE_CHECKING:
    from typing import ClassVar

    from typing_extensions import Self

# The entries of the latest callbacks to go. If C calls one, the program gets an error.
MAX_RETIRED = cython.declare(i64, 1024)
retired = cython.declare(Dynamic, deque())
# By cffi's type, an entry that has served that time, for the next callback to use.
spare_entries = cython.declare(dict[Any, Any], {})

MAX_INTERRUPTS = cython.declare(i64, 64)  # of one call


@cython.final
@cython.no_gc_clear
@cython.cclass
class Callback:
    """A Python function with its signature, and its state."""

    function: Any
    parameters: tuple[Any, ...]
    result: Conversion | None  # None for void
    stops: cython.bint  # after a failure
    links: Links  # for what it stores through `T **` arguments
    results: dict[Any, Any]  # by thread, the memory of the latest, which C may still use
    watchers: Watchers
    was_interrupted: cython.bint  # with no watcher; it stops until the program has the interrupt

    def __init__(self, function: Any, parameters: Any, result: Any, stops: cython.bint) -> None:
        self.function, self.parameters, self.result = function, parameters, result
        self.stops, self.links, self.results, self.watchers = stops, new_links(), {}, Watchers()


@cython.final
@cython.no_gc
@cython.cclass
class Entry:
    """What `ffi.callback` calls. It outlives its Callback, out of the collector's sight."""

    callback: Borrowed
    native: Any
    ctype: Any
    address: Any
    error: Any  # what C gets after a failure
    name: Any

    def __call__(self, *arguments: Any) -> Any:
        callback: Callback | None = None
        with cython.critical_section(self):
            if self.callback != cython.NULL:
                callback = cython.cast(Callback, self.callback)
        on_error = self.error  # the entry may be reused before this returns
        value: Dynamic = None
        shown: Dynamic = None
        interrupt: Dynamic = None
        has_value: cython.bint = False
        is_running: cython.bint = False
        state = swap_call_state(None)
        try:
            if callback is None:
                raise NullPointerError(
                    f"C called a {self.name} that no longer exists; hold it with a handle's keep()"
                )
            if callback.stops and type(state) is list and has_failed(callback, state):
                return on_error
            if callback.was_interrupted:
                if interrupt_is_pending():
                    return on_error
                callback.was_interrupted = False
            if callback.watchers.failures:
                if (failure := pending_failure(callback.watchers, state is not None)) is not None:
                    state = state and with_failure(state, callback, failure)
                    return on_error
            # After an interrupt that came before or after the function ran, this tries again.
            for _ in range(MAX_INTERRUPTS):
                try:
                    if not has_value:
                        shown = arguments_from_c(callback, arguments)
                        is_running = True
                        value = callback.function(*shown)
                        is_running, has_value = False, True
                    value, shown = result_for_c(callback, value), None
                    if callback.results:
                        forget_held_handle(callback)
                    return value
                except BaseException as error:
                    if has_value and isinstance(error, Error):
                        name = getattr(callback.function, "__qualname__", self.name)
                        raise type(error)(f"the result of {name}: {error}") from None
                    if not is_interrupt(error):
                        raise
                    if is_running and not has_not_begun(callback.function, error):
                        raise
                    interrupt, is_running = error, False
            return on_error
        except BaseException as error:
            state = report_failure(callback, state, error)
            return on_error
        finally:
            if interrupt is not None:
                state = report_failure(callback, state, interrupt)
            swap_call_state(state)


@cython.cfunc
def arguments_from_c(callback: Callback, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    index: i64
    shown: tuple[Any, ...] = new_tuple(len(arguments))
    for index in range(len(arguments)):
        conversion, value = cython.cast(Conversion, callback.parameters[index]), arguments[index]
        if conversion.is_pointer:
            address: i64 = nearest_i64(value)
            value = pointer_from_c(conversion, address)
            if conversion.holds_pointers and isinstance(value, Pointer) and not is_token(address):
                # Such memory is seldom more than a variable of C's, which no one will overwrite.
                pin_of(value).links = callback.links
        elif conversion.is_record:
            value = record_from_c(conversion, value)
        set_item(shown, index, value)
    return shown


@cython.cfunc
def result_for_c(callback: Callback, value: Any) -> Any:
    conversion = callback.result
    if conversion is None:
        return None
    if not conversion.is_pointer:
        if conversion.is_record and isinstance(value, Pointer):
            keep_result(callback, pin_of(value))
            # A copy, since cffi reads it after this has returned.
            return ffi.new(conversion.pointer_type, value_for_c(conversion, value))[0]
        return value_for_c(conversion, value)
    address: i64 = 0
    target = as_target(conversion, value)
    if target is not None:
        share, verdict = share_in(target), verdict_on(conversion, target)
        keep_result(
            callback, pin_for_c(conversion, target, share, verdict, cython.address(address))
        )
    return call_one(c_pointer, address)


@cython.cfunc
def keep_result(callback: Callback, memory: Memory | None) -> Done:
    if memory is not None:
        callback.results[get_ident()] = memory


@cython.cfunc
def forget_held_handle(callback: Callback) -> Done:
    """A result must not delay the destructor of a handle that someone else holds, and may close."""
    memory: Dynamic = callback.results.get(get_ident())
    if memory is None or cython.cast(Memory, memory).guard is None:
        return DONE
    is_held: cython.bint = Py_REFCNT(memory) > 2
    if cython.cast(Memory, memory).is_loan:
        memory = cython.cast(Memory, memory).parent
        is_held |= Py_REFCNT(memory) > 2
    if is_held:
        callback.results.pop(get_ident(), None)


@cython.cfunc
def has_failed(callback: Callback | None, failures: list[Any]) -> cython.bint:
    for failed, _ in failures:
        if failed is callback:
            return True
    return False


@cython.cfunc
def with_failure(state: Any, callback: Callback | None, error: Any) -> Any:
    failures: list[Any] = [] if state is True else state
    if (
        not has_failed(callback, failures)
        or is_interrupt(error)
        or (callback is not None and not callback.stops)
    ):
        failures.append((callback, error))
    return failures


@cython.cfunc
def report_failure(callback: Callback | None, state: Any, error: Any) -> Any:
    """Gives it to the call that C is running for, or else to the watchers. Returns the state."""
    if state is not None:
        return with_failure(state, callback, error)
    if callback is not None and callback.watchers.members:
        if give_to_watchers(callback.watchers, error):
            return None
    if is_interrupt(error):
        raise_again(error)
        if callback is not None:
            callback.was_interrupted = callback.stops
    else:
        report_unraisable(error)
    return None


@cython.final
@cython.no_gc_clear
@cython.cclass
class Code:
    """What a FunctionPointer that tfptr made points to: C's own function, or else a Callback."""

    python = cython.declare(Dynamic, visibility="readonly")
    native = cython.declare(Dynamic, visibility="readonly")  # keeps the machine code alive
    callback: Callback | None
    entry: Entry | None

    def __init__(self, native: Any = None) -> None:
        self.native = native

    def enter(self, callback: Callback, ctype: Any, error: Any, name: Any) -> Any:
        """Returns the address at which C can call it."""
        entry: Entry | None = spare_entries.pop(ctype, None)
        if entry is None:
            entry = cython.cast(Entry, Entry.__new__(Entry))
            entry.native, entry.ctype = ffi.callback(ctype, entry), ctype
        entry.error, entry.name, self.native = error, name, entry.native
        self.callback, self.entry, self.python = callback, entry, callback.function
        entry.address = entry.address or int(ffi.cast("intptr_t", entry.native))
        entry.callback = cython.cast(Borrowed, callback)
        return entry.address

    def __dealloc__(self) -> None:
        if self.entry is not None:
            with cython.critical_section(self.entry):
                self.entry.callback = cython.NULL
            retired.append(self.entry)
            if len(retired) > MAX_RETIRED:
                entry: Entry = retired.popleft()
                native = entry.native
                is_unused: cython.bint = Py_REFCNT(native) == 2 and not FREE_THREADED
                if not is_unused or spare_entries.setdefault(entry.ctype, entry) is not entry:
                    entry.native = None


@cython.ccall
def code_of(function: Pointer) -> Code | None:
    """None stands for a function whose address C code gave us. Raises if it is no function."""
    share = share_in(function)
    payload = open_memory(function, share).payload
    if position_address(function) == share.start:
        if type(payload) is Code:
            return payload
        if not share.is_sized and is_unclaimed(share) and keep_library(share.start):
            return None
    raise ArgumentTypeError(f"this {type(function).__name__} is only a cast of other bytes")


@cython.cfunc
def watchers_in(memory: Memory | None) -> Watchers | None:
    payload = None if memory is None else memory.payload
    callback: Callback | None = (
        cython.cast(Code, payload).callback if type(payload) is Code else None
    )
    return callback.watchers if callback is not None and callback.stops else None


@cython.no_gc_clear
@cython.cclass
class FunctionPointer(Pointer):
    """The compiled part of `tfptr.FunctionPointer`."""

    if TYPE_CHECKING:
        _functions: ClassVar[dict[int, Any]]

    def call(self, *arguments: Any) -> Any:
        """Calls the function. A C one takes what a Library's does, and runs without the GIL."""
        code = code_of(self)  # which also keeps it alive during the call
        function: Dynamic = None
        if code is None or code.callback is None:
            functions: dict[Any, Any] = self._functions
            function = functions.get(position_address(self))
        return self._invoke(*arguments) if function is None else function(*arguments)

    def _invoke(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)

    def __enter__(self) -> Self:
        watches = [begin_watch(watchers_in(memory_of(share_in(self))), False)]
        with cython.critical_section(self):
            if self._pending is None:
                self._pending = watches
            else:
                self._pending.append(watches[0])
        return self

    def __exit__(self, *exception: object) -> None:
        with cython.critical_section(self):
            latest = self._pending.pop() if self._pending else None
        failure = None if latest is None else end_watch(latest)
        self.close()
        if failure is not None:
            raise failure
