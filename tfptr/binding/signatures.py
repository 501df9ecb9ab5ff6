"""A whole function's conversions, with those for the further arguments of a variadic one."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from tfptr import core
from tfptr.binding.c_types import VOID_POINTER
from tfptr.binding.conversions import (
    PointerConversion,
    Rules,
    conversion_for,
    conversion_from_c,
    is_user_data,
)
from tfptr.errors import ArgumentTypeError, RangeError
from tfptr.pointers import is_c_pointer
from tfptr.runtime import WORD_SIZE, ffi, lib

_LONG, _DOUBLE = ffi.typeof("long long"), ffi.typeof("double")


class _Promoted(core.Conversion):
    """For a number, which C widens."""

    def _to_value(self, value: Any) -> Any:
        given = value
        if not isinstance(value, (int, float)):
            value = value.item() if hasattr(value, "dtype") else value.value
        if isinstance(value, float) and not isinstance(given, ctypes.c_longdouble):
            return ffi.cast(_DOUBLE, value)
        if not isinstance(value, int):
            raise ArgumentTypeError(f"pass a cffi value for a {type(given).__name__} here")
        if not -(1 << 63) <= value < 1 << 64:
            raise RangeError(f"{value} does not fit in 64 bits")
        return ffi.cast(_LONG, value)  # any narrower integer has as wide a slot


_PROMOTED = _Promoted()
_TEXT = PointerConversion(ffi.typeof("char *"), "library")
_ANY_POINTER = PointerConversion(VOID_POINTER, "library")


def _extra_conversion(value: Any) -> core.Conversion:
    if isinstance(value, (int, float)):
        return _PROMOTED
    if isinstance(value, (str, bytes, os.PathLike)):
        return _TEXT
    if isinstance(value, ctypes._SimpleCData) and not is_c_pointer(value):
        return _PROMOTED
    return _PROMOTED if hasattr(value, "dtype") and not value.ndim else _ANY_POINTER


def call_signature(ctype: Any, rules: Rules) -> tuple[Any, ...]:
    """As `core.Function` wants it."""
    parameters = tuple(
        conversion_for(each, rules, is_user_data(ctype.args, index))
        for index, each in enumerate(ctype.args)
    )
    result = conversion_from_c(ctype.result)
    takes_words = (
        all(each.is_pointer or each.is_integer for each in parameters)
        and (result.is_pointer or result.is_integer or ctype.result.kind == "void")
        and len(parameters) <= lib.TFP_PY_MAX_WORDS
        and all(ffi.sizeof(each) == WORD_SIZE for each in ctype.args[lib.TFP_PY_REGISTER_WORDS :])
        and not ctype.ellipsis
    )
    return parameters, _extra_conversion if ctype.ellipsis else None, result, takes_words
