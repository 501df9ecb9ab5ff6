"""From nested sequences to an array, with a look at every item first. It is compiled into
`transfer`.

NumPy would drop the mask of a masked array that it finds among them. The same look often finds the
array's dtype, which saves NumPy more time than the look takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from sys import modules
from typing import Any

import cython

from tfptr.core.c_api import Dynamic

# What `survey` has found, as bits.
INTS = cython.declare(cython.int, 1)
FLOATS = cython.declare(cython.int, 2)
OTHERS = cython.declare(cython.int, 4)
MASKS = cython.declare(cython.int, 8)
TOO_DEEP = cython.declare(cython.int, 16)  # for NumPy too, as a list that holds itself is

DEEPEST = cython.declare(cython.int, 64)
FLAT = cython.declare(tuple, (int, float, complex, str, bytes, bytearray, range, memoryview))


def unmasked_array(value: Any, dtype: Any = None, copy: cython.bint = False) -> Any:
    """None if the value is a masked array, or holds one."""
    np: Dynamic = modules.get("numpy") or import_module("numpy")
    found: cython.int = 0 if is_array_like(value) else survey(value, 0)
    if found & MASKS:
        return None
    if dtype is None and (found == INTS or found == FLOATS):
        try:
            return np.array(value, int if found == INTS else float)
        except OverflowError:
            pass
    array = np.array(value, dtype, subok=True) if copy else np.asanyarray(value, dtype)
    if type(array) is np.ndarray:
        return array
    return None if is_masked(array) else np.asarray(array)


@cython.cfunc
def is_array_like(value: Any) -> cython.bint:
    return type(value) is not list and type(value) is not tuple and hasattr(value, "__array__")


@cython.cfunc
def is_masked(value: Any) -> cython.bint:
    masked: Dynamic = getattr(modules.get("numpy.ma"), "MaskedArray", None)  # it is slow to import
    return masked is not None and isinstance(value, masked)


@cython.cfunc
@cython.exceptval(-1, check=False)
def survey(value: Any, depth: cython.int) -> cython.int:
    if type(value) is not list and type(value) is not tuple:
        if isinstance(value, FLAT) or not isinstance(value, Sequence):
            return OTHERS
    if depth > DEEPEST:
        return TOO_DEEP
    found: cython.int = 0
    plain: Dynamic = None  # the type of an earlier item, if none of that type needs a look
    for item in value:
        if type(item) is float:
            found |= FLOATS
        elif type(item) is int:
            found |= INTS
        elif type(item) is plain:
            continue
        elif type(item) is list or type(item) is tuple:
            found |= survey(item, depth + 1)
        elif isinstance(item, FLAT):
            found, plain = found | OTHERS, type(item)
        elif is_array_like(item):
            found |= MASKS if is_masked(modules["numpy"].asanyarray(item)) else OTHERS
            plain = type(item)
        else:
            found |= survey(item, depth + 1)
        if found & (MASKS | TOO_DEEP):
            break
    return found
