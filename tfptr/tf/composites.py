"""Sparse and ragged tensors, which a graph takes and gives as several ordinary ones."""

from __future__ import annotations

from collections.abc import Mapping
from operator import ge
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from tfptr.framework import as_dims, compatible
from tfptr.tf.dtypes import Shape, shape_text
from tfptr.tf.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

SPARSE, RAGGED, OTHER = "sparse", "ragged", "composite"

_MAX_RAGGED_RANK = 64
_MAX_DEPTH = 16


class SparseTensor(NamedTuple):
    """A tensor of the shape `dense_shape` that has `values[i]` at the position `indices[i]`.

    It is a named tuple of three arrays or lists, for a signature's sparse input or output. The
    signature raises InputError if they do not fit together.
    """

    indices: Any
    values: Any
    dense_shape: Any


class RaggedTensor(NamedTuple):
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    It is a named tuple of two arrays or lists, for a signature's ragged input or output. For more
    ragged dimensions, `values` is itself a RaggedTensor. The signature raises InputError if the
    parts do not fit together.
    """

    values: Any
    row_splits: Any


def kind_of(value: object) -> str | None:
    """By its fields, so that stock TensorFlow's classes count too."""
    if hasattr(value, "row_splits") and hasattr(value, "values"):
        return RAGGED
    return SPARSE if all(hasattr(value, name) for name in SparseTensor._fields) else None


def leaves(value: Any, depth: int = 0) -> list[Any]:
    """The values of a dict and of the dicts in it, in the order that TensorFlow exports them."""
    if not isinstance(value, Mapping) or depth > _MAX_DEPTH:
        return [value]
    if not all(isinstance(key, str) for key in value):
        raise InputError("the keys of a dict of tensors must be strings")
    return [leaf for key in sorted(value) for leaf in leaves(value[key], depth + 1)]


def split(value: Any) -> list[Any]:
    """The parts of a tensor, in the order that graphs have them. A dense one has one."""
    if kind_of(value) == SPARSE:
        return [value.indices, value.values, value.dense_shape]
    splits: list[Any] = []
    while kind_of(value) == RAGGED and len(splits) < _MAX_RAGGED_RANK:
        splits.append(value.row_splits)
        value = value.values
    return [value, *splits]


def join(kind: str, parts: Sequence[NDArray[Any]]) -> Any:
    if kind != RAGGED:
        return SparseTensor(*parts) if kind == SPARSE else tuple(parts)
    joined: Any = parts[0]
    for splits in reversed(parts[1:]):
        joined = RaggedTensor(joined, splits)
    return joined


def check(kind: str | None, parts: Sequence[NDArray[Any]], shape: Shape, what: str) -> None:
    """Refuses parts that do not fit each other or the declared shape. Kernels rely on that."""
    if kind == SPARSE:
        _check_sparse(parts, shape, what)
    elif kind == RAGGED:
        _check_ragged(parts, shape, what)


def _check_sparse(parts: Sequence[NDArray[Any]], shape: Shape, what: str) -> None:
    indices, values, sizes = parts
    if values.ndim != 1 or sizes.ndim != 1 or indices.shape != (len(values), len(sizes)):
        raise InputError(
            f"{what} must have indices of the shape [n, rank], values of [n] and a dense_shape "
            f"of [rank], not {', '.join(str(list(part.shape)) for part in parts)}"
        )
    if indices.dtype.kind != "i" or sizes.dtype.kind != "i":
        raise InputError(f"{what} is not sparse: it takes no integer indices and dense_shape")
    found = sizes.tolist()
    wanted = (None,) * len(found) if shape is None else shape
    if min(found, default=0) < 0 or not compatible(as_dims(wanted), tuple(found)):
        raise InputError(f"{what} must have the dense_shape {shape_text(wanted)}, not {found}")
    if indices.size and (indices.min() < 0 or any(map(ge, map(numpy.max, indices.T), found))):
        outside = indices[((indices < 0) | (indices >= sizes)).any(1)][0].tolist()
        raise InputError(f"{what} has the index {outside}, outside its dense_shape {found}")


def _check_ragged(parts: Sequence[NDArray[Any]], shape: Shape, what: str) -> None:
    count = len(parts[0]) if parts[0].ndim else None
    for axis in reversed(range(1, len(parts))):
        splits = parts[axis]
        is_whole = splits.ndim == 1 and len(splits) and (splits[0], splits[-1]) == (0, count)
        if not is_whole or (splits[1:] < splits[:-1]).any():
            raise InputError(
                f"the row_splits of {what} must start at 0, never decrease, and end at the "
                f"number of values, {count}"
            )
        length = shape[axis] if shape and axis < len(shape) else None
        if length is not None and (numpy.diff(splits) != length).any():
            raise InputError(f"{what} must have the shape {shape_text(shape)}, in every row")
        count = len(splits) - 1
