"""A queue's components: from what users pass to exact arrays, and from columns back to arrays.

This module imports NumPy, so it is imported only when the first queue is made.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tfptr.batching.conversion import cast_numbers, to_array
from tfptr.batching.transfer import Reader
from tfptr.core import Memory, Resource, new_view, obtain
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, MismatchError, RangeError
from tfptr.runtime import address_of, encode_text, ffi, lib

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_TEXT = np.dtype([("length", np.uintp), ("data", np.uintp)])  # tfp_text


class Component(Reader):
    """Converts whatever its `Reader` cannot read as it is."""

    def __init__(self, name: str, dtype: np.dtype[Any], stored: Any = None) -> None:
        super().__init__(dtype, dtype if stored is None else stored)
        self.name = name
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
    def _convert(self, value: Any, kept: list[object]) -> Array:
        array = to_array(memoryview(value) if isinstance(value, bytes) else value, "the value")
        if array.dtype is not self.dtype:
            array = cast_numbers(array, self.dtype, value, "the value")
        return np.asarray(array, order="C")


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
        items = to_array(value, "the value", object)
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

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        super().__init__(name, dtype, _TEXT)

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
    view: Any = new_view(Memory(parent=block), lib.tfp_py_data(key), size)
    return np.ndarray(shape, dtype, view)


def component_for(name: str, given: Any) -> Component:
    try:
        if isinstance(given, str) and given == "bfloat16":
            import_module("ml_dtypes")  # which teaches NumPy the name
        dtype = np.dtype(object if given is bytes else getattr(given, "as_numpy_dtype", given))
    except ImportError:
        raise ArgumentError(f"{name} is bfloat16, which needs `pip install ml_dtypes`") from None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is not None and dtype.name == "bfloat16":
        return Numbers(name, dtype)
    if given is None or dtype is None or dtype.kind not in "biufcSO" or dtype.isbuiltin == 2:
        raise ArgumentTypeError(
            f"{name} must have a numeric, bool or byte-string dtype, not {given!r}"
        )
    dtype = np.dtype(dtype.newbyteorder("=").str)
    if dtype.kind not in "SO":
        return Numbers(name, dtype)
    return (FixedStrings if dtype.kind == "S" and dtype.itemsize else Strings)(name, dtype)
