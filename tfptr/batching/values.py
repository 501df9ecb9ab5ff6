"""A queue's components: from what users pass to exact arrays, and from columns back to arrays.

This module imports NumPy, so it is imported only when the first queue is made.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfptr.batching.transfer import Reader
from tfptr.core import Memory, Resource, new_view, obtain
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, MismatchError, RangeError
from tfptr.runtime import address_of, encode_text, ffi, is_integer, lib, wrong_type

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_TEXT = np.dtype([("length", np.uintp), ("data", np.uintp)])  # tfp_text
_PYTHON_VALUES = (int, float, bool, complex)

# By the kind of a component, the kinds of Python number that may stand for its values.
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class Component(Reader):
    """Converts whatever its `Reader` cannot read as it is."""

    def __init__(self, index: int, dtype: np.dtype[Any], stored: Any = None) -> None:
        super().__init__(dtype, dtype if stored is None else stored)
        self.name = f"component {index}"
        self.item_size = dtype.itemsize if stored is None else 0

    def convert(self, value: Any, kept: list[object]) -> Array:
        try:
            return self._convert(value, kept)
        except Error as error:
            raise type(error)(f"{self.name}: {error}") from None
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{self.name} is not a rectangular array: {error}") from None

    def _convert(self, value: Any, kept: list[object]) -> Array:
        raise NotImplementedError


class Numbers(Component):
    """Arrays and NumPy scalars are judged by their dtype, and Python's numbers by their values."""

    def _convert(self, value: Any, kept: list[object]) -> Array:
        if type(value) in _PYTHON_VALUES or isinstance(value, (list, tuple, range)):
            return self._from_python(value)
        array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        if array.dtype.kind == "O" and not isinstance(value, np.ndarray):
            raise wrong_type("the value", f"an array or a list of {self.dtype}", value)
        if not np.can_cast(array.dtype, self.dtype, "safe"):
            raise MismatchError(f"cannot safely cast {array.dtype} to {self.dtype}")
        return self._cast(array)

    def _from_integers(self, value: Any) -> Array:
        try:
            return np.array(value, self.dtype)
        except OverflowError:
            raise RangeError(f"an integer does not fit {self.dtype}") from None

    def _from_python(self, value: Any) -> Array:
        array, wanted = np.asarray(value), self.dtype.kind
        if not array.size:
            return np.empty(array.shape, self.dtype)
        if array.dtype.kind in "fO" and wanted != "b":
            # NumPy reads integers as floats or objects when no one integer type holds them all.
            items = np.array(value, object) if wanted in "iu" else array
            if items.dtype.kind == "O" and all(map(is_integer, items.flat)):
                return self._from_wide_integers(items)
        if array.dtype.kind not in _ACCEPTED_KINDS[wanted]:
            raise MismatchError(f"cannot safely cast {array.dtype} values to {self.dtype}")
        return self._cast(array)

    def _from_wide_integers(self, items: Array) -> Array:
        exact = [int(item) for item in items.flat]
        with np.errstate(over="ignore"):
            array = self._from_integers(exact)
        if not np.isfinite(array).all() or [int(item.real) for item in array] != exact:
            raise RangeError(f"an integer does not fit {self.dtype}")
        return array.reshape(items.shape)

    def _cast(self, array: Array) -> Array:
        """Integers must keep their values; floats may be rounded, but not to infinity."""
        given, wanted = array.dtype, self.dtype
        # NumPy calls int64 to float64 safe too, though it rounds.
        may_round = given.kind in "iu" and given.itemsize == 8 and wanted.kind in "fc"
        if np.can_cast(given, wanted, "safe") and not may_round:
            return array.astype(wanted, "C", copy=False)
        if wanted.kind in "iu":
            cast = array.astype(wanted, "C")
            fits = (cast == array).all()
        else:
            with np.errstate(over="ignore", invalid="ignore", under="ignore"):
                cast = array.astype(wanted, "C")
                fits = (np.isfinite(cast) == np.isfinite(array)).all()
                if fits and given.kind in "iu":
                    fits = (cast.real.astype(given) == array).all()
        if not fits:
            raise RangeError(f"a value does not fit {wanted}")
        return cast


def _as_bytes(item: object) -> bytes:
    if isinstance(item, (bytes, bytearray)):
        return bytes(item)
    if isinstance(item, str):
        return encode_text(item)
    if isinstance(item, (list, tuple, np.ndarray)):
        raise ArgumentError("its rows differ in length")
    raise MismatchError(f"a string must be bytes or a str, not {type(item).__name__}")


def _strings_in(value: Any, dtype: np.dtype[Any]) -> tuple[list[bytes], tuple[int, ...]]:
    if isinstance(value, (bytes, str, bytearray)):
        strings, shape = [_as_bytes(value)], ()
    else:
        items = np.asarray(value, object)
        strings, shape = items.ravel().tolist(), items.shape
        if {*map(type, strings)} - {bytes}:
            strings = list(map(_as_bytes, strings))
    if dtype.kind == "S" and any(string.endswith(b"\0") for string in strings):
        raise ArgumentError("an 'S' array would drop a trailing NUL; use the component type bytes")
    return strings, shape


class FixedStrings(Component):
    """NumPy's "S8" and its like, which C treats as any other item."""

    def _convert(self, value: Any, kept: list[object]) -> Array:
        strings, shape = _strings_in(value, self.dtype)
        if (longest := max(map(len, strings), default=0)) > self.item_size:
            raise RangeError(f"a string of {longest} bytes does not fit {self.dtype}")
        return np.array(strings, self.dtype).reshape(shape)


class Strings(Component):
    """Byte strings of any length. They leave as `bytes` objects, or in an "S" array that fits."""

    def __init__(self, index: int, dtype: np.dtype[Any]) -> None:
        super().__init__(index, dtype, _TEXT)

    def _convert(self, value: Any, kept: list[object]) -> Array:
        strings, shape = _strings_in(value, self.dtype)
        kept.append(strings)
        words = [0] * (2 * len(strings))
        words[::2], words[1::2] = map(len, strings), map(address_of, strings)
        return np.ndarray(shape, _TEXT, np.array(words, np.uintp))

    def result(self, items: Array, allocator: Any) -> Array:
        spans = items.ravel().tolist()
        strings = [
            ffi.unpack(ffi.cast("char *", start), length) if length else b""
            for length, start in spans
        ]
        if self.dtype.kind == "O":
            return np.array(strings, object).reshape(items.shape)
        width = max(1, max(map(len, strings), default=0))
        array = _new_array(items.shape, np.dtype(f"S{width}"), width * len(strings), allocator)
        array.reshape(-1)[:] = strings
        return array


def _new_array(shape: tuple[int, ...], dtype: np.dtype[Any], size: int, allocator: Any) -> Array:
    request = size | lib.TFP_PY_UNINITIALIZED | lib.TFP_PY_UNCOUNTED
    block, source = Resource(lib.tfp_py_drop), allocator or lib.tfp_cpu_allocator()
    key = obtain(size, block.acquire, (lib.tfp_py_new_from, request, source, 64))
    return np.ndarray(shape, dtype, new_view(Memory(parent=block), lib.tfp_py_data(key), size))


def component_for(index: int, given: Any) -> Component:
    try:
        dtype = np.dtype(object if given is bytes else getattr(given, "as_numpy_dtype", given))
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if given is None or dtype is None or dtype.kind not in "biufcSO":
        raise ArgumentTypeError(
            f"component {index} must have a numeric, bool or byte-string dtype, not {given!r}"
        )
    dtype = np.dtype(dtype.newbyteorder("=").str)
    if dtype.kind not in "SO":
        return Numbers(index, dtype)
    return (FixedStrings if dtype.kind == "S" and dtype.itemsize else Strings)(index, dtype)
