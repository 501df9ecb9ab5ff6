"""Sparse and ragged tensors, which a graph takes and gives as several ordinary ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tfptr.tf.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

SPARSE, RAGGED, OTHER = "sparse", "ragged", "composite"

_MAX_RAGGED_RANK = 64
_MAX_DEPTH = 16


class SparseTensor(NamedTuple):
    """A tensor of the shape `dense_shape` that has `values[i]` at the position `indices[i]`."""

    indices: Any
    values: Any
    dense_shape: Any


class RaggedTensor(NamedTuple):
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`. For more
    ragged dimensions, `values` is itself a RaggedTensor."""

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


def check(kind: str | None, parts: Sequence[NDArray[Any]], what: str) -> None:
    """Refuses parts that do not fit together, as stock TensorFlow's constructors do. Kernels rely
    on that."""
    if kind == SPARSE:
        indices, values, shape = parts
        if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
            raise InputError(
                f"{what} must have indices of the shape [n, rank], values of [n] and a dense_shape "
                f"of [rank], not {', '.join(str(list(part.shape)) for part in parts)}"
            )
    elif kind == RAGGED:
        count = len(parts[0]) if parts[0].ndim else None
        for splits in reversed(parts[1:]):
            is_whole = splits.ndim == 1 and len(splits) and (splits[0], splits[-1]) == (0, count)
            if not is_whole or (splits[1:] < splits[:-1]).any():
                raise InputError(
                    f"the row_splits of {what} must start at 0, never decrease, and end at the "
                    f"number of values, {count}"
                )
            count = len(splits) - 1
