"""Number pointers as arrays of Arrow's C data interface."""

from __future__ import annotations

from typing import Any

from tfptr import core
from tfptr.errors import MismatchError, OutOfMemoryError
from tfptr.runtime import lib

_FORMATS = {
    **{"bool": b"b", "int8": b"c", "int16": b"s", "int32": b"i", "int64": b"l"},
    **{"uint8": b"C", "uint16": b"S", "uint32": b"I", "uint64": b"L"},
    **{"float16": b"e", "float32": b"f", "float64": b"g"},
}


def arrow_array(pointer: core.Pointer) -> tuple[Any, Any]:
    """The capsules of a schema and an array. The memory is pinned until the array is released."""
    layout, length = core.layout_of(pointer), core.length_of(pointer)
    if layout.name not in _FORMATS:
        raise MismatchError(f"Arrow has no type for {layout.name}")
    data = core.view(pointer, 0, length * layout.size)
    if layout.name == "bool":
        import numpy

        bits = numpy.packbits(pointer.numpy()[:length], bitorder="little")
        data = core.view(type(pointer)(bytearray(bits)), 0, len(bits))
    structs = core.Resource(lib.tfp_py_arrow_free)
    array = structs.acquire(lib.tfp_py_arrow_new, _FORMATS[layout.name], data.address, length)
    if not array:
        raise OutOfMemoryError("the system is out of memory")
    core.lend(data, lib.tfp_py_arrow_hold, array)
    return (
        core.capsule_keeping(structs, array + lib.TFP_PY_ARROW_SCHEMA_OFFSET, b"arrow_schema"),
        core.capsule_keeping(structs, array, b"arrow_array"),
    )
