"""JavaCPP's model of native memory. Import its names from `tfptr`."""

from tfptr.pointers.arena import Arena
from tfptr.pointers.byte_pointer import BytePointer
from tfptr.pointers.fields import Field
from tfptr.pointers.functions import FunctionPointer
from tfptr.pointers.numpy_memory import numpy_allocator
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.pointer_pointer import PointerPointer
from tfptr.pointers.scope import PointerScope
from tfptr.pointers.settings import Stats, configure, stats
from tfptr.pointers.structs import Pair, Struct
from tfptr.pointers.tracing import TRACEMALLOC_DOMAIN, Trace, trace
from tfptr.pointers.typed import (
    BoolPointer,
    CharPointer,
    CLongPointer,
    DoublePointer,
    FloatPointer,
    IntPointer,
    LongPointer,
    ShortPointer,
    SizeTPointer,
)
from tfptr.pointers.vectors import PairVector, PointerVector

__all__ = [
    "TRACEMALLOC_DOMAIN",
    "Arena",
    "BoolPointer",
    "BytePointer",
    "CLongPointer",
    "CharPointer",
    "DoublePointer",
    "Field",
    "FloatPointer",
    "FunctionPointer",
    "IntPointer",
    "LongPointer",
    "Pair",
    "PairVector",
    "Pointer",
    "PointerPointer",
    "PointerScope",
    "PointerVector",
    "ShortPointer",
    "SizeTPointer",
    "Stats",
    "Struct",
    "Trace",
    "configure",
    "numpy_allocator",
    "stats",
    "trace",
]
