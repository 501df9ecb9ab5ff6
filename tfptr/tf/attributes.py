"""Python values as an op's attributes."""

from __future__ import annotations

from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy

from tfptr.errors import ArgumentError, RangeError
from tfptr.framework import MAX_RANK, as_dims
from tfptr.runtime import LONG_MAX, as_long, encode_text, is_integer, wrong_type
from tfptr.tf import protos
from tfptr.tf.conversion import as_array, as_short_list
from tfptr.tf.dtypes import STRING, DType, as_dtype

if TYPE_CHECKING:
    from collections.abc import Callable


def _string(value: Any, what: str) -> bytes:
    if isinstance(value, str):
        return encode_text(value)
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    raise wrong_type(what, "a str or bytes", value)


def _float(value: Any, what: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise wrong_type(what, "a number", value)
    return float(as_long(value, what) if is_integer(value) else value)


def _bool(value: Any, what: str) -> bool:
    if not isinstance(value, (bool, numpy.bool_)):
        raise wrong_type(what, "True or False", value)
    return bool(value)


def _shape(value: Any, what: str) -> Any:
    if isinstance(value, numpy.ndarray) and value.ndim == 1:
        value = value[: MAX_RANK + 1]
    sizes = as_dims(value)  # TensorFlow would abort on a shape that this refuses
    if sizes is None:
        return protos.message("Shape")(unknown_rank=True)
    if prod(size for size in sizes if size > 0) > LONG_MAX:
        raise RangeError(f"the known dimensions of {what} overflow 64 bits: {sizes}")
    return protos.message("Shape")(dim=[{"size": size} for size in sizes])


def _tensor(value: Any, what: str, wanted: DType | None = None) -> Any:
    array, dtype = as_array(value, wanted, what)
    if array.nbytes > protos.MAX_BYTES - 4096:
        raise ArgumentError(
            f"{what} has {array.nbytes} bytes; a graph holds under 2 GiB, so feed it"
        )
    tensor = protos.message("Tensor")(dtype=dtype.code, tensor_shape=_shape(array.shape, what))
    if dtype is STRING:
        tensor.string_val.extend(array.ravel().tolist())
    else:
        tensor.tensor_content = array.tobytes()
    return tensor


# By the name of an attribute's type: its field in an AttrValue, and how to get a value for it.
_KINDS: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
    "string": ("s", _string),
    "int": ("i", as_long),
    "float": ("f", _float),
    "bool": ("b", _bool),
    "type": ("type", lambda value, what: as_dtype(value).code),
    "shape": ("shape", _shape),
    "tensor": ("tensor", _tensor),
    "func": ("func", lambda value, what: protos.message("Function")(name=_string(value, what))),
}


def attr_value(definition: Any, value: Any, what: str, tensor_type: DType | None = None) -> Any:
    """The AttrValue for an AttrDef."""
    make = protos.message("AttrValue")
    field, convert = _KINDS[definition.type.removeprefix("list(").removesuffix(")")]
    if definition.type == "tensor":
        return make(tensor=_tensor(value, what, tensor_type))
    if definition.type.startswith("list("):
        items = [convert(item, f"an item of {what}") for item in as_short_list(value, what)]
        result, amount, measure = make(list={field: items}), len(items), "the length of "
        result.list.SetInParent()
    else:
        amount, measure = convert(value, what), ""
        result = make(**{field: amount})
    if definition.has_minimum and amount < definition.minimum:
        raise ArgumentError(f"{measure}{what} must be at least {definition.minimum}, not {amount}")
    return result
