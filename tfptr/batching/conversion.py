"""The one way from a value to an array, and the one rule by which numbers change type. The queue,
`Batcher` and `tfptr.tf` share them.

Integers must keep their values. Floats in an array may only widen; those that are given one by one
may also be rounded, but not to infinity.

NumPy is imported on need, since `import tfptr` must not import it.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from tfptr.batching.transfer import unmasked_array
from tfptr.errors import MismatchError, RangeError
from tfptr.runtime import is_integer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_LOOSE = (bool, int, float, complex, list, tuple, range)

# By the kind of the wanted type, the kinds of loose number that may stand for its values.
_ACCEPTED_KINDS = {"b": "b", "i": "bi", "f": "bif", "c": "bifc"}


@cache
def _kind_of(dtype: Any) -> str:
    """NumPy's letter, with "i" for any integer. The types of ml_dtypes are known by their names."""
    if "int" in dtype.name:
        return "i"
    return "f" if "float" in dtype.name else str(dtype.kind)


def to_array(value: object, what: str, dtype: Any = None, copy: bool = False) -> Array:
    """As NumPy reads it, which would drop a mask and show the values that it hides."""
    array: Array | None = unmasked_array(value, dtype, copy)
    if array is None:
        raise MismatchError(f"{what} is a masked array, or holds one; fill it first")
    return array


def cast_numbers(array: Array, dtype: Any, value: object, what: str) -> Array:
    """`array`, which NumPy made of `value`, as an array of `dtype`."""
    import numpy as np

    is_loose = isinstance(value, (*_LOOSE, np.generic))
    given, wanted = _kind_of(array.dtype), _kind_of(dtype)
    if is_loose and not array.size:
        return np.empty(array.shape, dtype)
    if is_loose and wanted != "b" and (given == "O" or given + wanted == "fi"):
        # NumPy reads integers as floats or objects when no one integer type holds them all.
        items = np.array(value, object)
        if all(map(is_integer, items.flat)):
            return _cast_wide_integers(items, dtype, what)
    if given not in _ACCEPTED_KINDS:
        found = type(array.flat[0]).__name__ if array.size and given in "OSU" else array.dtype
        raise MismatchError(f"{what} must be {dtype}, not {found}")
    is_safe = np.can_cast(array.dtype, dtype)
    if given not in _ACCEPTED_KINDS[wanted] or not (is_safe or is_loose or wanted == "i"):
        raise MismatchError(
            f"{what} must be {dtype}, not {array.dtype}; "
            "that conversion can lose information, so make it yourself with astype()"
        )
    if is_safe and not (given == "i" != wanted and array.itemsize == 8):  # int64 to float64 rounds
        return array.astype(dtype, copy=False)
    if wanted == "i":
        cast = array.astype(dtype)
        return _checked(cast, cast, array, what)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if given == "i":
            return _checked(cast, cast.real.astype(array.dtype), array, what)
        return _checked(cast, np.isfinite(cast), np.isfinite(array), what)


def _checked(cast: Array, found: Any, expected: Any, what: str) -> Array:
    # A few values are quicker to compare as lists.
    if found.tolist() == expected.tolist() if cast.size <= 32 else (found == expected).all():
        return cast
    raise _misfit(cast.dtype, what)


def _misfit(dtype: Any, what: str) -> RangeError:
    return RangeError(f"{what} must be {dtype}, and has values that do not fit it")


def _cast_wide_integers(items: Array, dtype: Any, what: str) -> Array:
    import numpy as np

    exact = [int(item) for item in items.flat]
    try:
        with np.errstate(over="ignore"):
            array = np.array(exact, dtype)
        if [int(item.real) for item in array] == exact:
            return array.reshape(items.shape)
    except (OverflowError, TypeError):
        pass
    raise _misfit(dtype, what)
