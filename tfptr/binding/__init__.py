"""Pointer classes for a C library's types: structs, functions, opaque objects and vectors."""

from tfptr.binding.fields import Access, Field, PointerAccess
from tfptr.binding.functions import Code, FunctionPointer, code_of
from tfptr.binding.opaque import Opaque, unowned_object
from tfptr.binding.structs import Pair, Struct
from tfptr.binding.vectors import PairVector, PointerVector, copy_of_pairs
from tfptr.core import payload_of

__all__ = [
    "Access",
    "Code",
    "Field",
    "FunctionPointer",
    "Opaque",
    "Pair",
    "PairVector",
    "PointerAccess",
    "PointerVector",
    "Struct",
    "code_of",
    "copy_of_pairs",
    "payload_of",
    "unowned_object",
]
