"""Python functions as C calls them."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.adoption import foreign_pointer
from tfptr.core.c_api import i64, nearest_i64, new_tuple, raise_soon, set_item
from tfptr.core.interrupts import is_interrupt, struck_on_entry


@cython.final
@cython.cclass
class Callback:
    """What `ffi.callback` calls. `classes` has, for each parameter, the pointer class that its
    address is shown as, or None. `convert` makes a result fit for C; it is None for `void`."""

    function: Any
    classes: tuple[Any, ...]
    convert: Any
    returns_int: cython.bint  # cffi checks an int's range itself
    zero: Any

    def __init__(
        self, function: Any, classes: Any, convert: Any, returns_int: Any, zero: Any
    ) -> None:
        self.function, self.classes, self.convert = function, classes, convert
        self.returns_int, self.zero = returns_int, zero

    def __call__(self, *arguments: Any) -> Any:
        index: i64
        shown: tuple[Any, ...] = new_tuple(len(arguments))
        for index in range(len(arguments)):
            cls, argument = self.classes[index], arguments[index]
            set_item(
                shown,
                index,
                argument if cls is None else foreign_pointer(cls, nearest_i64(argument)),
            )
        interrupt = value = None
        has_value: cython.bint = False
        try:
            while True:
                try:
                    if not has_value:
                        value, has_value = self.function(*shown), True
                    if self.returns_int and type(value) is int:
                        return value
                    return None if self.convert is None else self.convert(value)
                except BaseException as error:
                    if not is_interrupt(error):
                        raise
                    interrupt = error
                    if not has_value and not struck_on_entry(error):
                        return self.zero
        finally:
            if interrupt is not None:
                raise_soon(interrupt.with_traceback(None))
