"""Running users' code where nothing can be raised: in a deallocator, or under a C caller.

A signal handler can raise inside that code. Its exception is not the code's failure, so it is
raised again in the main thread as soon as that is back in the program.
"""

from __future__ import annotations

from _signal import NSIG, getsignal  # type: ignore[import-not-found]
from opcode import opmap
from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import T, raise_soon

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    class Outcome(Protocol[T]):
        result: T

    def Call(function: Callable[..., T], *arguments: Any) -> Outcome[T]: ...


@cython.cfunc
def is_interrupt(error: Any) -> cython.bint:
    """Whether the exception asks the program to stop, or came from a signal handler."""
    if isinstance(error, (KeyboardInterrupt, SystemExit)):
        return True
    handlers = set()
    for number in range(1, NSIG):
        handler = getsignal(number)
        handler = getattr(handler, "func", handler)
        handlers.add(
            getattr(handler, "__code__", None)
            or getattr(handler.__class__.__call__, "__code__", None)
        )
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code not in handlers:
        traceback = traceback.tb_next
    return traceback is not None


@cython.cfunc
def struck_on_entry(error: Any) -> cython.bint:
    """Whether the first interpreted function that the exception left had not yet begun."""
    traceback = error.__traceback__
    if traceback is None:
        return False
    first = traceback.tb_frame.f_code.co_code[::2].find(opmap.get("RESUME", 0))
    return bool(traceback.tb_lasti <= 2 * max(first, 0))


@cython.cfunc
@cython.exceptval(check=False)
def deallocator_failed(error: Any) -> cython.void:
    """Reports to `sys.unraisablehook`, since this function cannot raise."""
    raise error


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
        deallocator_failed(failure)
    if interrupt is not None:
        raise_soon(interrupt.with_traceback(None))  # its frames could keep what is being freed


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
