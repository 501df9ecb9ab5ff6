"""What a `Batcher` knows of its function, and how it converts a request's inputs for it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfptr.batching.conversion import cast_numbers, to_array
from tfptr.errors import ArgumentError, ArgumentTypeError, Error
from tfptr.framework import compatible, describe
from tfptr.runtime import wrong_type

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

NOT_ASYNC = "a Batcher's function runs on its own thread, so it must be a plain `def`, not `async`"
_WRAP_IT = "give the Batcher a function of your own that calls the signature"


class Model:
    """A function of batches. A signature of `tfptr.tf` also says what its inputs must be."""

    def __init__(self, function: Any) -> None:
        if not callable(function):
            raise wrong_type("the function", "callable", function)
        for each in function, type(function).__call__:
            if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each):
                raise ArgumentTypeError(NOT_ASYNC)
        signature = _signature_of(function)
        _check_signature(signature)
        specs = getattr(signature, "inputs", None)
        self.function = function
        self.specs: Mapping[str, Any] = specs if isinstance(specs, Mapping) else {}
        self.names, self.takes_others = ([*self.specs], False) if self.specs else _names(function)
        self.known: dict[Any, object] = {}  # see `read_inputs`

    def array_for(self, name: str, value: Any, padding: Any) -> Array:
        """A copy, of the type that the function takes."""
        what = f"the input {name!r}"
        try:
            array = as_exact_array(value, what)
        except Error:
            raise
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{what} is not a rectangular array: {error}") from None
        if not self.specs:
            if array.size or array.dtype != float or not _is_empty_list(value):
                return array
            if padding is None:
                raise ArgumentError(f"{what} is empty, so it has no type; give it as an array")
            is_text = isinstance(padding, (str, bytes))
            return array.astype(object if is_text else np.result_type(padding))
        if (spec := self.specs.get(name)) is None:
            raise ArgumentError(f"there is no input {name!r}; the inputs are {[*self.specs]}")
        if spec.shape == ():
            raise ArgumentError(f"{what} is a scalar, with no batch dimension; {_WRAP_IT}")
        if spec.shape:
            wanted = tuple(-1 if size is None else size for size in spec.shape[1:])
            if not compatible(array.shape, wanted):
                shapes = f"{describe(array.shape)}, but one request has {describe(wanted)}"
                raise ArgumentError(f"{what} has shape {shapes}")
        if array.dtype == spec.dtype or spec.dtype == np.dtype(object):
            return array if array.size else array.astype(spec.dtype)
        return cast_numbers(array, spec.dtype, value, what)

    def fixes_length(self, name: str) -> bool:
        shape: Any = getattr(self.specs.get(name), "shape", None) or ()
        return len(shape) > 1 and shape[1] is not None


def as_exact_array(value: Any, what: str) -> Array:
    """NumPy's strings would lose trailing NULs, and each width would be a type of its own."""
    array = to_array(value, what, copy=True)
    return np.array(value, object) if array.dtype.kind in "SU" else array


def _signature_of(function: Any) -> Any:
    """Of a whole SavedModel, the one that calling it runs."""
    if not isinstance(signatures := getattr(function, "signatures", None), Mapping):
        return function
    if len(signatures) != 1 and "serving_default" not in signatures:
        raise ArgumentError(
            f"the model has no default signature; give the Batcher one of {sorted(signatures)}, "
            "as model.signatures[name]"
        )
    return signatures["serving_default" if len(signatures) > 1 else min(signatures)]


def _check_signature(signature: Any) -> None:
    """Refuses one that no request could be answered by."""
    for role, kinds in ("input", ("dense",)), ("output", ("dense", "ragged")):
        specs = getattr(signature, f"{role}s", None)
        for name, spec in specs.items() if isinstance(specs, Mapping) else ():
            if (kind := getattr(spec, "kind", "dense")) not in kinds:
                problem = f"is {kind}, which a Batcher cannot take apart or put together"
                raise ArgumentError(f"the {role} {name!r} {problem}; {_WRAP_IT}")


def _names(function: Any) -> tuple[list[str], bool]:
    """Those of its parameters, and whether it may take others."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [], True
    named = [it.name for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
    return named, any(it.kind is it.VAR_KEYWORD for it in parameters)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) and all(map(_is_empty_list, value))
