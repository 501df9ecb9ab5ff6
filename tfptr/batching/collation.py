"""From single requests to a function's batch, and from its result to their answers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from types import CoroutineType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from tfptr.batching.conversion import to_array
from tfptr.batching.errors import BatchError
from tfptr.batching.model import NOT_ASYNC, Model, as_exact_array
from tfptr.batching.opening import lengths_in, padding_item, shaping_for
from tfptr.batching.queue import PaddingFIFOQueue
from tfptr.batching.values import component_for
from tfptr.errors import ArgumentError, MismatchError
from tfptr.framework import describe
from tfptr.runtime import wrong_type

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tfptr.batching.values import Component

    Array = NDArray[Any]
    Inputs = dict[str, Array]

# Each bound is about 1.4 times the one before, so at most 30% of a long row is padding.
_BUCKETS = [round(2 ** (half / 2)) for half in range(8, 80)]
_MAX_GROUPS, _MAX_PADDERS = 4096, 64
_SMALL_OUTPUT = 65536  # bytes


def _as_names(given: Any, what: str) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or {*map(type, (*given, *given.values()))} - {str}:
        raise wrong_type(what, "a dict from names to the names of inputs", given)
    return dict(given)


def _is_ragged(output: Any) -> bool:
    """A `RaggedTensor` of `tfptr.tf`, which this package cannot import."""
    return getattr(output, "_fields", None) == ("values", "row_splits")


def _copy_rows(values: Any, start: int, end: int) -> Any:
    if not _is_ragged(values):
        return np.array(values[start:end])
    splits = np.asarray(values.row_splits[start : end + 1])
    return type(values)(_copy_rows(values.values, splits[0], splits[-1]), splits - splits[0])


class Collator:
    """Only the first dimension of a request's input, its length, is ever padded."""

    def __init__(
        self, padding_values: Any, masks: Any, trim: Any, buckets: Any, **shaping: Any
    ) -> None:
        self.masks = _as_names(masks, "masks")
        # By output, or None for a result that is one array.
        self.trim: Mapping[Any, str] = (
            {None: trim} if isinstance(trim, str) else _as_names(trim, "trim")
        )
        self.padding: dict[str, Any] = dict.fromkeys(self.masks.values())
        self.common_padding = None  # if not None, every input is padded
        if isinstance(padding_values, Mapping):
            self.padding.update(padding_values)
        elif padding_values is None or np.isscalar(padding_values):
            self.common_padding = padding_values
        else:
            raise wrong_type("padding_values", "one value, or a dict by input", padding_values)
        self.pads_left, pad_to, multiple, _ = shaping_for(buckets=None, **shaping)
        self.shaping = {**shaping, "pad_to": pad_to}
        self.buckets = (pad_to or _BUCKETS) if buckets is None else lengths_in(buckets, "buckets")
        self.pads = bool(self.padding) or self.common_padding is not None
        if not self.pads and (pad_to or multiple or buckets):
            raise ArgumentError("pad_to, pad_to_multiple and buckets need padding_values or masks")
        self.longest = pad_to[-1] if pad_to and not multiple else None
        for name, value in self.padding.items():
            if isinstance(value, (list, tuple)) or np.ndim(value):
                raise wrong_type(f"the padding of the input {name!r}", "one value", value)
        self.needed = {*self.masks.values(), *self.trim.values()}
        self._groups: dict[Any, object] = {}
        self._components: dict[Any, Component] = {}  # those that their padding fits
        self._padders: dict[Any, PaddingFIFOQueue] = {}

    def model_for(self, function: Any) -> Model:
        model = Model(function)
        for name in self.padding.keys() - model.names:
            if not model.takes_others:
                problem = f"there is no input {name!r} to pad; the inputs are {model.names}"
                raise ArgumentError(problem)
        for name, spec in model.specs.items():
            if name in self.padding:
                self._check_padding(name, np.empty(0, spec.dtype))
        return model

    def _padding_of(self, name: str) -> Any:
        """None if the input is not padded."""
        value = self.padding.get(name)
        value = self.common_padding if value is None else value
        return 0 if value is None and name in self.padding else value

    def _queue_padding(self, name: str) -> Any:
        value = self._padding_of(name)
        return None if type(value) is int and not value else value  # 0 suits every type

    def _check_padding(self, name: str, array: Array) -> None:
        what = f"the input {name!r}"
        if self.longest is not None and len(array) > self.longest:
            problem = f"has length {len(array)}, but pad_to goes up to {self.longest}"
            raise ArgumentError(f"{what} {problem}")
        if (component := self._components.get((name, array.dtype))) is None:
            component = component_for(what, array.dtype)
            if (padding := self._queue_padding(name)) is not None:
                padding_item(component, padding, [])
            if len(self._components) >= _MAX_PADDERS:
                self._components.clear()
            self._components[name, array.dtype] = component
        if array.dtype.hasobject:
            component.convert(array, [])

    def _pads(self, name: str, array: Array, model: Model) -> bool:
        is_chosen = self.common_padding is not None or name in self.padding
        return is_chosen and array.ndim > 0 and not (model.specs and model.fixes_length(name))

    def read(self, given: Mapping[str, Any], model: Model) -> tuple[Inputs, object]:
        """A request's arrays, and an object that is the same for those that may share its batch."""
        inputs: Inputs = {}
        key: tuple[Any, ...] = ()
        bucket = 0
        for name in sorted(given) if len(given) > 1 else given:
            array = inputs[name] = model.array_for(name, given[name], self._padding_of(name))
            if self.pads and self._pads(name, array, model):
                self._check_padding(name, array)
                bucket = max(bucket, bisect_left(self.buckets, len(array)))
                key += (name, array.dtype, (-1, *array.shape[1:]))
            else:
                key += (name, array.dtype, array.shape)
        self._check_names(inputs, model)
        if not inputs:
            raise ArgumentError("a request needs at least one input")
        if (group := self._groups.get((key, bucket))) is None:
            if len(self._groups) >= _MAX_GROUPS:
                self._groups.clear()  # at worst, some requests that could share a batch do not
                model.known.clear()
            group = self._groups.setdefault((key, bucket), object())
        return inputs, group

    def _check_names(self, inputs: Inputs, model: Model) -> None:
        for name in self.needed:
            if name not in inputs or not inputs[name].ndim:
                raise ArgumentError(f"the input {name!r} must be given, and must have a length")
        for name in self.padding:
            if name not in inputs and name not in model.names:  # it may be misspelt
                raise ArgumentError(
                    f"there is no input {name!r} to pad; the request has {[*inputs]}"
                )
        for name in self.masks:
            if name in inputs:
                raise ArgumentError(f"the input {name!r} is a mask, which the Batcher makes")

    def join(self, rows: list[Inputs], model: Model) -> Inputs:
        batch: Inputs = {}
        masks: Inputs = {}
        for name, first in rows[0].items():
            arrays = [row[name] for row in rows]
            if self._pads(name, first, model):
                batch[name], masks[name] = self._pad(name, arrays)
            else:
                # `array` is quicker, but would take arrays of one object for the objects.
                batch[name] = (np.stack if first.dtype.hasobject else np.array)(arrays)
        for name, source in self.masks.items():
            mask = masks[source] if source in masks else np.ones(batch[source].shape[:2], bool)
            batch[name] = mask.astype(getattr(model.specs.get(name), "dtype", bool))
        return batch

    def _pad(self, name: str, arrays: list[Array]) -> Any:
        dtype, shape = arrays[0].dtype, (-1, *arrays[0].shape[1:])
        # It is kept again only after a success, since a failure leaves elements in it.
        if (queue := self._padders.pop((name, dtype, shape), None)) is None:
            padding = self._queue_padding(name)
            queue = PaddingFIFOQueue(
                {name: dtype}, shapes=[shape], padding_values=padding, **self.shaping
            )
        for array in arrays:
            queue.enqueue((array,))
        padded, mask = queue.dequeue_many(len(arrays), with_mask=True)
        if len(self._padders) >= _MAX_PADDERS:
            self._padders.clear()
        self._padders[name, dtype, shape] = queue
        return padded[name], mask[name]

    def count_positions(self, rows: list[Inputs], batch: Inputs) -> tuple[int, int]:
        """How many the requests have along their lengths, and how many the batch has."""
        used = total = 0
        for name, first in rows[0].items():
            if first.ndim:
                used += (
                    sum([len(row[name]) for row in rows]) if self.pads else len(rows) * len(first)
                )
                total += batch[name].shape[0] * batch[name].shape[1]
        return (used, total) if total else (len(rows), len(next(iter(batch.values()))))

    def split(self, result: Any, rows: list[Inputs], batch: Inputs) -> list[Any]:
        """An answer for each of `rows`, which are the first of the batch."""
        if type(result) is CoroutineType:
            result.close()
            raise BatchError(NOT_ASYNC)
        is_named = type(result) is not ndarray and isinstance(result, Mapping)
        outputs = result if is_named else {None: result}
        if missing := self.trim.keys() - outputs.keys():
            wanted = "one array" if None in missing else f"a dict with {sorted(missing)}"
            raise BatchError(f"trim needs the function to return {wanted}")
        columns = {name: self._rows_of(name, it, rows, batch) for name, it in outputs.items()}
        if not is_named:
            return columns[None]
        return [{name: it[index] for name, it in columns.items()} for index in range(len(rows))]

    def _rows_of(self, name: Any, output: Any, rows: list[Inputs], batch: Inputs) -> list[Any]:
        what = "the function's result" if name is None else f"the output {name!r}"
        size = len(next(iter(batch.values())))
        if _is_ragged(output):
            if name in self.trim:
                raise BatchError(f"{what} is ragged, so it cannot be trimmed")
            if (count := len(output.row_splits) - 1) != size:
                raise BatchError(f"{what} has {count} rows for a batch of {size}")
            splits = output.row_splits[: len(rows) + 1]
            return [_copy_rows(output.values, start, end) for start, end in pairwise(splits)]
        if isinstance(output, tuple):  # its parts could pass for rows
            raise BatchError(f"{what} must be an array or a dict of arrays, not a tuple")
        try:
            array = to_array(output, what)
        except MismatchError as error:
            raise BatchError(str(error)) from None
        except (ValueError, TypeError) as error:
            raise BatchError(f"{what} is not a rectangular array: {error}") from None
        if array.shape[:1] != (size,):
            found = f"{len(array)} rows" if array.ndim else f"no rows ({type(output).__name__})"
            raise BatchError(f"{what} has {found} for a batch of {size}")
        # Answers are copies, since the function may reuse its array. Those of a large output are
        # separate, so that one which is kept does not keep the rest.
        is_small = array.nbytes <= _SMALL_OUTPUT
        if isinstance(output, list):  # in one array, a row's type would depend on its neighbours
            parts = [as_exact_array(row, what)[()] for row in output[: len(rows)]]
        else:
            parts = list((array.copy() if is_small else array)[: len(rows)])
        if (source := self.trim.get(name)) is not None:
            width = batch[source].shape[1]
            if array.shape[1:2] != (width,):
                raise BatchError(
                    f"{what} has shape {describe(array.shape)}, so it cannot be trimmed "
                    f"like {source!r}, which was padded to {width}"
                )
            for index, row in enumerate(rows):
                length = len(row[source])
                start = width - length if self.pads_left else 0
                parts[index] = parts[index][start : start + length]
        return parts if is_small or array.ndim == 1 else list(map(ndarray.copy, parts))
