"""C's number types: checked conversion from Python values, one at a time and in bulk."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentTypeError, Error, RangeError
from tfptr.pointers.arguments import is_integer
from tfptr.pointers.runtime import ffi

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

_KINDS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQNP", "u"),
    **dict.fromkeys("efd", "f"),
    "?": "b",
}


def kind_of_format(buffer_format: str) -> str | None:
    """NumPy's kind letter for a buffer format in this machine's byte order."""
    return _KINDS.get(buffer_format.lstrip("@=<"))


class Scalar:
    """One C number type, named by its `struct` code."""

    def __init__(self, code: str, c_name: str, *ctypes_names: str) -> None:
        self.code: Any = code
        self.c_types = ffi.typeof(f"{c_name} *"), ffi.typeof(f"{c_name}[]")
        self.ctypes_names = ctypes_names  # as in JavaCPP, a signed class serves the unsigned type
        # Only the standard sizes report a float that overflows; every platform agrees on those two.
        self._order = "=" if code in "fd" else "@"
        single = struct.Struct(self._order + code)
        self.size, self.unpack_from, self._pack = single.size, single.unpack_from, single.pack
        self.kind = _KINDS[code]
        bits = {"f": "", "b": "bool", "i": "int", "u": "uint"}[self.kind] or "float"
        self.name = bits if self.kind == "b" else f"{bits}{8 * self.size}"

    def pack(self, value: Any) -> bytes:
        if self.kind == "b":
            return self._pack(self._as_bool(value))
        try:
            return self._pack(value)
        except (struct.error, OverflowError, TypeError):
            raise self._refusal(value) from None

    def pack_all(self, values: Sequence[Any]) -> bytes:
        if self.kind != "b":
            try:
                return struct.pack(f"{self._order}{len(values)}{self.code}", *values)
            except (struct.error, OverflowError, TypeError):
                pass  # one by one, below, finds the culprit
        return b"".join(map(self.pack, values))

    def cast_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """A contiguous array of this type. Floats may round; no other value may change."""
        import numpy

        source = array.dtype.kind
        if source not in ("biuf" if self.kind == "f" else "biu"):
            raise ArgumentTypeError(f"an array of {array.dtype} cannot be stored as {self.name}")
        if self.kind != "f" and array.size and not numpy.can_cast(array.dtype, self.name):
            self.pack_all([int(array.min()), int(array.max())])
        try:
            with numpy.errstate(over="raise"):
                return numpy.ascontiguousarray(array, self.name)
        except FloatingPointError:
            raise RangeError(f"the array holds a value too large for {self.name}") from None

    def _as_bool(self, value: Any) -> bool:
        is_numpy_bool = getattr(value, "shape", None) == () and value.dtype.kind == "b"
        if isinstance(value, bool) or is_numpy_bool or (is_integer(value) and value in (0, 1)):
            return bool(value)
        raise self._refusal(value)

    def _refusal(self, value: object) -> Error:
        if is_integer(value) or (self.kind == "f" and isinstance(value, float)):
            return RangeError(f"{value} does not fit in {self.name}")
        return ArgumentTypeError(f"a {type(value).__name__} cannot be stored as {self.name}")


INT8 = Scalar("b", "char", "c_char", "c_byte", "c_ubyte")
UINT8 = Scalar("B", "unsigned char", "c_ubyte")
INT16 = Scalar("h", "short", "c_short", "c_ushort")
UINT16 = Scalar("H", "unsigned short", "c_ushort")
INT32 = Scalar("i", "int", "c_int", "c_uint")
UINT32 = Scalar("I", "unsigned int", "c_uint")
INT64 = Scalar("q", "int64_t", "c_int64", "c_uint64")
UINT64 = Scalar("Q", "size_t", "c_size_t")
C_LONG = Scalar("l", "long", "c_long", "c_ulong")
FLOAT32 = Scalar("f", "float", "c_float")
FLOAT64 = Scalar("d", "double", "c_double")
BOOL = Scalar("?", "_Bool", "c_bool")
ADDRESS = Scalar("L", "void *", "c_void_p", "c_char_p")
