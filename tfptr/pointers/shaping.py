"""Dtypes as pointers take them: the class for one, and the options of `Pointer.numpy`."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tfptr.errors import ArgumentError, ArgumentTypeError, BoundsError, MismatchError
from tfptr.runtime import as_count, as_list, is_integer, wrong_type

# By the name of its dtype, each class that `Pointer.of` gives.
number_classes: dict[str, Any] = {}


def as_dtype(dtype: Any) -> Any:
    import numpy

    if dtype is None or isinstance(dtype, numpy.number):  # NumPy would take these too
        raise wrong_type("the dtype", "a type or its name", dtype)
    try:
        return numpy.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentTypeError(f"{dtype!r} is not a dtype: {error}") from None


@lru_cache(256)
def number_class(dtype: Any) -> Any:
    found = as_dtype(dtype)
    if found.name not in number_classes or not found.isnative:
        raise MismatchError(f"no pointer class holds {found}, only {', '.join(number_classes)}")
    return number_classes[found.name]


def arranged(array: Any, shape: Any, dtype: Any, order: Any, strides: Any) -> Any:
    """`array` has one dimension, and all the bytes that may be shown."""
    if not isinstance(order, str) or order.upper() not in ("C", "F"):
        raise ArgumentError(f"order must be 'C' or 'F', not {order!r}")
    dtype = array.dtype if dtype is None else as_dtype(dtype)
    if dtype.hasobject or not dtype.itemsize:
        raise MismatchError(f"native memory cannot be read as {dtype}")
    if strides is not None:
        return _strided(array, _sizes(shape, "size"), dtype, _sizes(strides, "stride"))
    if dtype is not array.dtype:
        if array.nbytes % dtype.itemsize:
            raise ArgumentError(f"{array.nbytes} bytes are not a whole number of {dtype} elements")
        array = _strided(array, [array.nbytes // dtype.itemsize], dtype, [dtype.itemsize])
    try:
        return array if shape is None else array.reshape(shape, order=order.upper())
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"cannot view {array.size} elements as {shape!r}: {error}") from None


def _sizes(values: Any, what: str) -> list[int]:
    if type(values) is not tuple:
        values = [values] if is_integer(values) else as_list(values, f"the {what}s")
    return [
        each if type(each) is int and each >= 0 else as_count(each, f"a {what}") for each in values
    ]


def _strided(array: Any, shape: list[int], dtype: Any, strides: list[int]) -> Any:
    import numpy

    if len(shape) != len(strides):
        raise ArgumentError(
            f"the shape has {len(shape)} sizes, but there are {len(strides)} strides"
        )
    # NumPy's own check can overflow, and believes anything of an empty buffer.
    end = dtype.itemsize + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    if all(shape) and end > array.nbytes:
        raise BoundsError(f"that array needs {end} bytes, but position..limit has {array.nbytes}")
    try:
        return numpy.ndarray(shape, dtype, array.base, 0, strides)
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"cannot view the memory as {shape}: {error}") from None
