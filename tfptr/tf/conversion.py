"""Values as users give them, made into arrays of one of TensorFlow's types with nothing lost."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy

from tfptr.batching import cast_numbers, to_array
from tfptr.core import layout_of
from tfptr.errors import ArgumentError, Error, MismatchError, OutOfMemoryError, RangeError
from tfptr.framework import TensorHandle
from tfptr.pointers import BytePointer, Pointer
from tfptr.runtime import encode_text, wrong_type
from tfptr.tf.composites import kind_of
from tfptr.tf.dtypes import BY_NAME, STRING, DType, from_numpy
from tfptr.tf.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PLAIN = (bool, int, float, complex, str, bytes, list, tuple, range)
_MAX_RANK = 64
_MAX_ITEMS = 1 << 20


def is_plain(value: object) -> bool:
    """Whether this is a Python number, string or list, which has no dtype of its own."""
    return isinstance(value, _PLAIN) and not isinstance(value, numpy.generic)


def as_array(value: Any, wanted: DType | None, what: str) -> tuple[NDArray[Any], DType]:
    """`value` as an array of `wanted`, or else of the type that TensorFlow would give it."""
    try:
        array = _uncast(value, wanted, what)
        found = from_numpy(array.dtype)
        if wanted is None:
            wanted = _natural_type(array, found) if is_plain(_first_item(value)) else found
        if wanted is STRING:
            return _as_strings(value if is_plain(value) else array, what), STRING
        if array.dtype != wanted.numpy:
            array = cast_numbers(array, wanted.numpy, value, what)
        return array, wanted
    except (MismatchError, RangeError) as error:
        raise InputError(str(error)) from None
    except Error:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"cannot convert {what}: {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} cannot be made into an array: {error}") from None


def _first_item(value: Any) -> Any:
    for _ in range(_MAX_RANK):  # a list may contain itself
        if not (isinstance(value, (list, tuple)) and value):
            break
        value = value[0]
    return value


def _uncast(value: Any, wanted: DType | None, what: str) -> NDArray[Any]:
    if isinstance(value, Pointer):
        if not layout_of(value).kind and not isinstance(value, TensorHandle):
            raise InputError(
                f"{what} must hold numbers or strings, not be a {type(value).__name__}"
            )
        unsigned = isinstance(value, BytePointer) and wanted is BY_NAME["uint8"]
        return value.numpy().view(numpy.uint8) if unsigned else value.numpy()
    if isinstance(value, tuple) and (kind := kind_of(value)):  # NumPy might stack its parts
        raise InputError(f"{what} must be dense, not {kind}")
    # NumPy would pad every string to the longest, and drop trailing zero bytes.
    return to_array(value, what, object if isinstance(_first_item(value), (str, bytes)) else None)


def _natural_type(array: NDArray[Any], found: DType) -> DType:
    if array.dtype.kind == "i" and _are_equal(array.astype(numpy.int32), array):
        return BY_NAME["int32"]
    return BY_NAME["float32"] if array.dtype.kind == "f" else found


def _are_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.size <= 16:  # quicker than NumPy's machinery
        return bool(first.tolist() == second.tolist())
    return bool((first == second).all())


def _as_strings(value: Any, what: str) -> NDArray[Any]:
    """An array of bytes objects."""
    array = numpy.asarray(value, object)
    items = array.ravel().tolist()
    if set(map(type, items)) <= {bytes}:
        return array
    encoded = numpy.empty(len(items), object)
    encoded[:] = [_as_bytes(item, what) for item in items]
    return encoded.reshape(array.shape)


def _as_bytes(item: object, what: str) -> bytes:
    if isinstance(item, str):
        return item.encode() if item.isascii() else encode_text(item)
    if isinstance(item, (bytes, bytearray, memoryview)):
        return bytes(item)
    raise InputError(f"{what} holds a {type(item).__name__} where a string (str or bytes) must be")


def as_short_list(values: Any, what: str) -> list[Any]:
    """For lists of attributes, tags or operations. One that is endless or vast is refused."""
    try:
        items = None if isinstance(values, (str, bytes)) else [*islice(values, _MAX_ITEMS + 1)]
    except TypeError:
        items = None
    if items is None:
        raise wrong_type(what, "a list", values)
    if len(items) > _MAX_ITEMS:
        raise ArgumentError(f"{what} has more than {_MAX_ITEMS} items")
    return items


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    try:
        return numpy.asarray(array, order="C")
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None
