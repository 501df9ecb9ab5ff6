"""The options of `Pointer.numpy`: another dtype, shape, order or strides over the same bytes."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import cython

from tfptr.core.c_api import HUGE, MAX_DIMENSIONS, Dynamic, Shape, i64, new_array, plus, times
from tfptr.core.layout import as_i64
from tfptr.core.numpy_api import numpy_api
from tfptr.core.views import View
from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, MismatchError
from tfptr.runtime import as_list, is_integer, wrong_type

numpy_module = cython.declare(Dynamic, None)


@cython.ccall
def as_dtype(dtype: Any) -> Any:
    global numpy_module
    if numpy_module is None:
        numpy_module = import_module("numpy")
    if dtype is None or isinstance(dtype, numpy_module.number):  # NumPy would take these too
        raise wrong_type("the dtype", "a type or its name", dtype)
    try:
        return numpy_module.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentTypeError(f"{dtype!r} is not a dtype: {error}") from None


@cython.cfunc
@cython.exceptval(-1, check=False)
def read_sizes(values: Any, what: Any, least: i64, sizes: cython.pointer[cython.Py_ssize_t]) -> i64:
    """Returns how many there are."""
    if type(values) is not tuple:
        values = (values,) if is_integer(values) else tuple(as_list(values, what))
    given: tuple[Any, ...] = values
    if len(given) > MAX_DIMENSIONS:
        raise ArgumentError(f"an array can have {MAX_DIMENSIONS} dimensions, not {len(given)}")
    index: i64
    for index in range(len(given)):
        sizes[index] = as_i64(given[index], "a size")
        if not least <= sizes[index] < HUGE:
            raise ArgumentError(f"{what} cannot hold {given[index]}")
    return len(given)


@cython.cfunc
def arrange(view: View, dtype: Any, shape: Any, order: Any, strides: Any) -> Any:
    if type(order) is not str or order not in ("C", "F", "c", "f"):
        raise ArgumentError(f"order must be 'C' or 'F', not {order!r}")
    if isinstance(shape, (type, str)):
        raise ArgumentTypeError(f"the first argument is the shape; write dtype={shape!r}")
    item_size: i64 = dtype.itemsize
    if dtype.hasobject or not item_size:
        raise MismatchError(f"native memory cannot be read as {dtype}")
    form: Shape = cython.declare(Shape)
    form.is_fortran, form.has_strides = order in ("F", "f"), strides is not None
    if strides is None:
        form.rank = read_sizes((-1,) if shape is None else shape, "the shape", -1, form.sizes)
        if view.size % item_size:
            raise ArgumentError(f"{view.size} bytes are not a whole number of {dtype} elements")
        if not fit_sizes(cython.address(form), view.size // item_size):
            raise ArgumentError(f"cannot view {view.size // item_size} elements as {shape!r}")
    else:
        form.rank = read_sizes(shape, "the shape", 0, form.sizes)
        if read_sizes(strides, "the strides", 0, form.strides) != form.rank:
            raise ArgumentError(f"the shape has {form.rank} sizes, and needs a stride for each")
        end: i64 = reach_of_strides(cython.address(form), item_size)
        if end > view.size:
            raise BoundsError(f"that array needs {end} bytes, but position..limit has {view.size}")
    try:
        return new_array(
            numpy_api(), dtype, cython.address(form), view.address, view.is_readonly, view
        )
    except ValueError as error:
        raise ArgumentError(f"cannot view the memory as {shape!r}: {error}") from None


@cython.cfunc
@cython.exceptval(check=False)
def fit_sizes(form: cython.pointer[Shape], count: i64) -> cython.bint:
    """Works out a size of -1, and says whether the sizes then multiply to `count`."""
    known: i64 = 1
    unknown: i64 = -1
    index: i64
    for index in range(form.rank):
        if form.sizes[index] >= 0:
            known = times(known, form.sizes[index])
        elif unknown >= 0:
            return False
        else:
            unknown = index
    if unknown < 0 or not known:
        return unknown < 0 and known == count
    form.sizes[unknown] = cython.cdiv(count, known)
    return not cython.cmod(count, known)


@cython.cfunc
@cython.exceptval(check=False)
def reach_of_strides(form: cython.pointer[Shape], item_size: i64) -> i64:
    end: i64 = item_size
    index: i64
    for index in range(form.rank):
        if not form.sizes[index]:
            return 0
        end = plus(end, times(form.sizes[index] - 1, form.strides[index]))
    return end
