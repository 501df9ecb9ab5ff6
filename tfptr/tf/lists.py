"""Reads Python's numbers and strings, and lists of them, several times quicker than NumPy does.

It takes only values that plainly fit. The rest, and whatever must be refused, goes to `as_array`,
which has the rule. It is compiled into `calls`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from numpy import empty, ndarray

from tfptr.core.c_api import HUGE, Dynamic, i64, isinf, nearest_i64, times
from tfptr.tf.conversion import as_array
from tfptr.tf.dtypes import BY_NAME, STRING

if TYPE_CHECKING:
    from tfptr.tf.c_types import Doubles, Flags, Floats, Ints, Sizes, fields_of, text_of

MAX_RANK = cython.declare(i64, 64)
MAX_ITEMS = cython.declare(i64, 1 << 28)  # a list that repeats its rows can stand for far more
MAX_EXACT = cython.declare(i64, 1 << 24)  # a float32 holds every integer up to this

BOOL = cython.declare(Dynamic, BY_NAME["bool"])
FLOAT32 = cython.declare(Dynamic, BY_NAME["float32"])
FLOAT64 = cython.declare(Dynamic, BY_NAME["float64"])
INT32 = cython.declare(Dynamic, BY_NAME["int32"])
INT64 = cython.declare(Dynamic, BY_NAME["int64"])
NATURAL_TYPES = cython.declare(
    dict[Any, Any], {bool: BOOL, int: INT32, float: FLOAT32, str: STRING, bytes: STRING}
)


@cython.final
@cython.cclass
class Strings:
    """A tensor of strings. Each item is bytes, or a str that UTF-8 can encode."""

    shape = cython.declare(Dynamic, visibility="readonly")
    items: list[Any]

    def __init__(self, shape: Any, items: list[Any]) -> None:
        self.shape, self.items = shape, items


@cython.ccall
def converted(value: Any, wanted: Any, what: Any) -> tuple[Any, Any]:
    """As `as_array`, but strings come as Strings."""
    try:
        if type(value) is not ndarray:
            found = read_nest(value, wanted)
            if found is not None:
                return found
        elif value.dtype.kind in "OSU" and (wanted is None or wanted is STRING):
            strings = read_texts(value.shape, [value.ravel().tolist()])
            if strings is not None:
                return strings, STRING
    except (MemoryError, UnicodeError):
        pass
    array, dtype = as_array(value, wanted, what)
    return Strings(array.shape, array.ravel().tolist()) if dtype is STRING else array, dtype


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_sequence(value: Any) -> cython.bint:
    return type(value) is list or type(value) is tuple


@cython.cfunc
def read_nest(value: Any, wanted: Any) -> tuple[Any, Any] | None:
    shape: list[Any] = []
    count: i64 = 1
    first: Dynamic = value
    while is_sequence(first) and first and len(shape) < MAX_RANK:
        shape.append(len(first))
        count, first = times(count, len(first)), first[0]
    natural = NATURAL_TYPES.get(type(first))
    if natural is None or count > MAX_ITEMS:
        return None
    dtype = natural if wanted is None else wanted
    rows = innermost_rows(value, shape) if shape else [[value]]
    if rows is None:
        return None
    result = read_texts(shape, rows) if dtype is STRING else read_numbers(shape, rows, dtype, count)
    return None if result is None else (result, dtype)


@cython.cfunc
def innermost_rows(value: Any, shape: list[Any]) -> list[Any] | None:
    """None unless the whole nest has this shape."""
    rows: list[Any] = [value]
    axis: i64
    for axis in range(len(shape)):
        if axis:
            rows = [row for outer in rows for row in outer]
        length: i64 = shape[axis]
        for row in rows:
            if not is_sequence(row) or len(row) != length:
                return None
    return rows


@cython.cfunc
def read_texts(shape: Any, rows: list[Any]) -> Strings | None:
    items: list[Any] = []
    for row in rows:
        items += row
    size = cython.declare(cython.Py_ssize_t)
    for item in items:
        if type(item) is not bytes and type(item) is not str:
            return None
        text_of(item, cython.address(size))  # raises if UTF-8 cannot encode it
    count: i64 = 1
    for length in shape:
        count = times(count, length)
    return Strings(shape, items) if len(items) == count else None  # another thread may change it


@cython.cfunc
def read_numbers(shape: list[Any], rows: list[Any], dtype: Any, count: i64) -> Any:
    is_real: cython.bint = dtype is FLOAT32 or dtype is FLOAT64
    if not (is_real or dtype is INT32 or dtype is INT64 or dtype is BOOL):
        return None
    array = empty(shape, dtype.numpy)
    index: i64 = 0
    for row in rows:
        for item in row:
            if index == count or not store(array, index, item, dtype):
                return None
            index += 1
    return array if index == count else None


@cython.cfunc
@cython.inline
def store(array: Any, index: i64, item: Any, dtype: Any) -> cython.bint:
    if dtype is BOOL:
        cython.cast(Flags, fields_of(array).data)[index] = item is True
        return type(item) is bool
    real: cython.double
    if type(item) is int:
        integer: i64 = nearest_i64(item)
        if dtype is INT64:
            cython.cast(Sizes, fields_of(array).data)[index] = integer
            return bool(-HUGE < integer < HUGE)
        if dtype is INT32:
            narrow: cython.int = cython.cast(cython.int, integer)
            cython.cast(Ints, fields_of(array).data)[index] = narrow
            return narrow == integer
        if not -MAX_EXACT <= integer <= MAX_EXACT:
            return False
        real = integer
    elif type(item) is float and dtype is not INT32 and dtype is not INT64:
        real = item
    else:
        return False
    if dtype is FLOAT64:
        cython.cast(Doubles, fields_of(array).data)[index] = real
        return True
    rounded: cython.float = cython.cast(cython.float, real)
    cython.cast(Floats, fields_of(array).data)[index] = rounded
    return isinf(real) or not isinf(rounded)
