"""Pointer classes for a C library's types: structs, functions, handles and vectors."""

from tfptr.binding.fields import Field
from tfptr.binding.functions import FunctionPointer
from tfptr.binding.handles import Handle
from tfptr.binding.library import Library
from tfptr.binding.opaque import Opaque, UserData, unowned_object
from tfptr.binding.pairs import Pair
from tfptr.binding.structs import Struct
from tfptr.binding.vectors import PairVector, PointerVector, copy_of_pairs
from tfptr.core import payload_of

__all__ = [
    "Field",
    "FunctionPointer",
    "Handle",
    "Library",
    "Opaque",
    "Pair",
    "PairVector",
    "PointerVector",
    "Struct",
    "UserData",
    "copy_of_pairs",
    "payload_of",
    "unowned_object",
]
