"""Python objects that travel through C as a `void *`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.c_api import Borrowed, Dynamic, atomic_add, i64
from tfptr.errors import NullPointerError

# No memory has these addresses and none is used twice, so one whose object has gone is recognised.
FIRST_TOKEN = cython.declare(i64, 0x01F7_F000_0000_0000)
last_token = cython.declare(i64, FIRST_TOKEN)

# By its token's address, the address of each object. Weak references would not do: the collector
# clears them before a destructor in the same garbage has made its last callbacks.
user_objects = cython.declare(dict[Any, Any], {})
user_objects_lock = cython.declare(Dynamic, object())


@cython.final
@cython.no_gc_clear
@cython.cclass
class Token:
    """For as long as this lives, `address` stands for `value`."""

    address = cython.declare(Dynamic, visibility="readonly")
    value = cython.declare(Dynamic, visibility="readonly")

    if TYPE_CHECKING:

        def __init__(self, value: Any) -> None: ...

    def __cinit__(self, value: Any) -> None:
        self.value, self.address = value, atomic_add(cython.address(last_token), 16)
        with cython.critical_section(user_objects_lock):
            user_objects[self.address] = cython.cast(i64, cython.cast(Borrowed, value))

    def __dealloc__(self) -> None:
        with cython.critical_section(user_objects_lock):
            user_objects.pop(self.address, None)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_token(address: i64) -> cython.bint:
    return FIRST_TOKEN < address <= last_token


@cython.cfunc
def user_object(address: i64) -> Any:
    with cython.critical_section(user_objects_lock):
        found: i64 = user_objects.get(address, 0)
        if found:
            return cython.cast(object, cython.cast(Borrowed, found))
    raise NullPointerError("C has user data that no longer exists; hold it with a handle's keep()")
