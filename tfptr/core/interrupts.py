"""Running users' code where nothing can be raised: in a deallocator, or under a C caller.

A signal handler can raise inside that code. Its exception is not the code's failure, so it is
raised again in the main thread as soon as that is back in the program.
"""

from __future__ import annotations

from functools import partial
from opcode import opmap
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import Done, Dynamic, T, raise_soon

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    class Outcome(Protocol[T]):
        result: T

    def Call(function: Callable[..., T], *arguments: Any) -> Outcome[T]: ...


CO_VARARGS = cython.declare(cython.int, 4)
INTERRUPT_MARK = cython.declare(Dynamic, "_is_interrupt")


@cython.cfunc
def is_interrupt(error: Any) -> cython.bint:
    """Whether the exception asks the program to stop, or came from a signal handler."""
    if isinstance(error, (KeyboardInterrupt, SystemExit)) or INTERRUPT_MARK in error.__dict__:
        return True
    traceback = error.__traceback__
    while traceback is not None and not is_signal_handler(traceback.tb_frame):
        traceback = traceback.tb_next
    return traceback is not None


@cython.cfunc
def is_signal_handler(frame: Any) -> cython.bint:
    """A handler is given a signal's number and the frame that it interrupted. Asking `signal` would
    miss one that has uninstalled itself."""
    code, values = frame.f_code, frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & CO_VARARGS:
        rest = values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    for index in range(1, len(arguments)):
        if arguments[index] is frame.f_back and arguments[index] is not None:
            return isinstance(arguments[index - 1], int)
    return False


@cython.cfunc
def struck_on_entry(error: Any) -> cython.bint:
    """Whether the first interpreted function that the exception left had not yet begun."""
    traceback = error.__traceback__
    if traceback is None:
        return False
    first = traceback.tb_frame.f_code.co_code[::2].find(opmap.get("RESUME", 0))
    return bool(traceback.tb_lasti <= 2 * max(first, 0))


@cython.cfunc
def has_not_begun(function: Any, error: Any) -> cython.bint:
    """Whether it was this very function that an interrupt struck on entry. Had the function been
    C's, or compiled, it would have been one that it called."""
    while isinstance(function, (partial, MethodType)):
        function = function.func if isinstance(function, partial) else function.__func__
    if type(function) is not FunctionType:
        function = getattr(type(function), "__call__", None)  # noqa: B004
    code = getattr(function, "__code__", None)
    return (
        is_interrupt(error)
        and struck_on_entry(error)
        and error.__traceback__.tb_frame.f_code is code
    )


@cython.cfunc
@cython.exceptval(check=False)
def report_unraisable(error: Any) -> cython.void:
    """Reports to `sys.unraisablehook`, since this function cannot raise."""
    raise error


@cython.cfunc
def raise_again(interrupt: Any) -> Done:
    """Its frames could keep what is being freed. Without them only a mark shows what it is, should
    it strike the next deallocator too."""
    interrupt.__dict__[INTERRUPT_MARK] = True
    raise_soon(interrupt.with_traceback(None))


@cython.cfunc
def raise_first(failures: list[Any]) -> Done:
    """Raises an interrupt if there is one, or else the first. The others are reported."""
    distinct = list({id(error): error for error in failures}.values())
    del failures[:]
    chosen = [error for error in distinct if is_interrupt(error)] or distinct
    for error in distinct:
        if error is not chosen[0] and not is_interrupt(error):
            report_unraisable(error)
    raise chosen[0]


@cython.ccall
def run_each(functions: list[Any], arguments: tuple[Any, ...]) -> cython.void:
    """Empties the list from its end, calling each function once whatever the others raise."""
    failure = interrupt = None
    while functions:
        function = functions.pop()
        try:
            function(*arguments)
        except BaseException as error:
            if is_interrupt(error):
                interrupt = error
                if struck_on_entry(error):
                    functions.append(function)
            elif error is not failure:
                error.__context__ = error.__context__ or failure
                failure = error
    if failure is not None:
        report_unraisable(failure)
    if interrupt is not None:
        raise_again(interrupt)


@cython.final
@cython.cclass
class Call:  # type: ignore[no-redef]
    """`return Call(function, *arguments).result` is for a result that must not be lost. CPython
    runs signal handlers after a call of compiled code, but not after reading an attribute."""

    function: Any
    arguments: tuple[Any, ...]

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    @property
    def result(self) -> Any:
        return self.function(*self.arguments)
