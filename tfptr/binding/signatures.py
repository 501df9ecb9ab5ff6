"""A whole function's conversions, with those for the further arguments of a variadic one."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from tfptr import core
from tfptr.binding.c_types import VOID_POINTER, is_opaque, plain_number_layout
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
_WORD_REGISTERS = 6  # x86-64 has the fewest
# Only x86-64 packs a struct's floats into registers as they lie in memory.
_UNPACKED = () if sys.platform != "win32" and os.uname().machine == "x86_64" else ("float",)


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
    floats = -1 if ctype.ellipsis else _floats_in(ctype)
    return parameters, _extra_conversion if ctype.ellipsis else None, result, floats


def _floats_in(function: Any) -> int:
    """As csrc/binding/calls.h has them; -1 if the function needs more than that can do."""
    banks: list[str | None] = []  # for each word
    result = "words" if function.result.kind == "void" else _bank_of(function.result)
    for each in function.args:
        if (bank := _bank_of(each)) is None:
            return -1
        banks += [bank] * -(-ffi.sizeof(each) // WORD_SIZE)
        if bank == "words" and each.kind == "struct" and banks.count(bank) > _WORD_REGISTERS:
            return -1  # it might go on the stack, and the words after it in registers
        # Apple's processors pack the arguments that go on the stack.
        is_stacked = bank == "words" and banks.count(bank) > lib.TFP_PY_BANK_SIZE
        if sys.platform == "darwin" and is_stacked and ffi.sizeof(each) != WORD_SIZE:
            return -1
    if (
        result is None
        or len(banks) > lib.TFP_PY_MAX_WORDS
        or banks.count("floats") > lib.TFP_PY_BANK_SIZE
    ):
        return -1
    floats = sum(1 << index for index, bank in enumerate(banks) if bank == "floats")
    return floats | (result == "floats") << lib.TFP_PY_MAX_WORDS


def _bank_of(ctype: Any) -> str | None:
    """The registers that take a value."""
    if ctype.kind == "struct":
        return _struct_bank(ctype)
    if ctype.cname in ("float", "double"):
        return "floats" if lib.tfp_py_has_two_banks() else None
    is_word = ctype.kind in ("pointer", "function") or plain_number_layout(ctype) is not None
    return "words" if is_word else None


def _struct_bank(ctype: Any) -> str | None:
    """Conventions agree on a struct of integers and pointers, or of doubles, in two words."""
    if not lib.tfp_py_has_two_banks() or is_opaque(ctype) or ffi.sizeof(ctype) > 2 * WORD_SIZE:
        return None
    banks, end = set(), 0
    for _, field in ctype.fields:
        bank = None if field.bitsize >= 0 or field.type.cname in _UNPACKED else _bank_of(field.type)
        # A gap could hold a member that the declaration leaves out.
        if bank is None or field.offset != end or end % ffi.sizeof(field.type):
            return None
        banks.add(bank)
        end += ffi.sizeof(field.type)
    return banks.pop() if len(banks) == 1 and end == ffi.sizeof(ctype) else None
