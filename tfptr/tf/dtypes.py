"""A tensor's type: TensorFlow's element types with NumPy's for each, and its shape."""

from __future__ import annotations

from typing import Any

import numpy

from tfptr.errors import ArgumentError
from tfptr.runtime import is_integer
from tfptr.tf.caching import cached_property
from tfptr.tf.errors import InputError, LibraryNotFoundError, UnsupportedError

Shape = tuple[int | None, ...] | None

_REFERENCE = 100  # added to the code of a TensorFlow 1 variable's output

_NUMPY = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    8: "complex64",
    9: "int64",
    10: "bool",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_QUANTIZED = {11: "qint8", 12: "quint8", 13: "qint32", 15: "qint16", 16: "quint16"}
_ML_DTYPES = {
    14: "bfloat16",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    26: "float8_e4m3fnuz",
    27: "float8_e4m3b11fnuz",
    28: "float8_e5m2fnuz",
    29: "int4",
    30: "uint4",
    31: "int2",
    32: "uint2",
    33: "float4_e2m1fn",
}
_OTHERS = {7: "string", 20: "resource", 21: "variant"}


class DType:
    """One of TensorFlow's types. There is one object for each code."""

    def __init__(self, code: int, name: str) -> None:
        self.code, self.name = code, name
        self.has_array = code == 7 or code in _NUMPY or code in _QUANTIZED or code in _ML_DTYPES

    @cached_property
    def numpy(self) -> numpy.dtype[Any]:
        if self.code in _ML_DTYPES:
            try:
                import ml_dtypes  # only on need: it takes longer to import than all the rest
            except ImportError:
                raise LibraryNotFoundError(f"{self.name} needs `pip install ml_dtypes`") from None
            scalar: type[numpy.generic] = getattr(ml_dtypes, self.name)
            return numpy.dtype(scalar)
        if not self.has_array:
            raise UnsupportedError(f"a {self.name} tensor has no NumPy form")
        return numpy.dtype(object if self is STRING else self.name.removeprefix("q"))

    @property
    def public(self) -> Any:
        """What users see: NumPy's dtype, or the name where there is none."""
        return self.numpy if self.has_array else self.name


class _ByCode(dict[int, DType]):
    def __missing__(self, code: int) -> DType:
        if _REFERENCE < code < 2 * _REFERENCE:
            return self[code - _REFERENCE]
        return self.setdefault(code, DType(code, f"type {code}"))


BY_CODE = _ByCode(
    {code: DType(code, name) for code, name in (_NUMPY | _QUANTIZED | _ML_DTYPES | _OTHERS).items()}
)
BY_NAME = {dtype.name: dtype for dtype in BY_CODE.values()}
STRING = BY_NAME["string"]

_by_numpy = {numpy.dtype(name): BY_CODE[code] for code, name in _NUMPY.items()}


def from_numpy(dtype: numpy.dtype[Any]) -> DType:
    found = _by_numpy.get(dtype) or (STRING if dtype.kind in "OSUT" else BY_NAME.get(dtype.name))
    if found is None:
        raise InputError(f"TensorFlow has no type for NumPy's {dtype}")
    return found


def as_dtype(value: Any) -> DType:
    """A type as users name one: NumPy's way, or TensorFlow's name, code or `tensorflow.DType`."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in BY_NAME:
        return BY_NAME[value]
    code = getattr(value, "as_datatype_enum", value)
    if is_integer(code) and 0 < code < _REFERENCE and BY_CODE[int(code)].name in BY_NAME:
        return BY_CODE[int(code)]
    if isinstance(value, (str, type, numpy.dtype)):
        try:
            dtype = numpy.dtype(value)
        except (TypeError, ValueError, SyntaxError):
            pass
        else:
            return from_numpy(dtype)
    raise ArgumentError(f"{value!r} is not a dtype; TensorFlow's are {', '.join(sorted(BY_NAME))}")


def shape_text(shape: Shape) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
