"""What a program can see of an object, as plain values that compare across copies of it."""

from contextlib import suppress

import numpy as np

import tfptr
from tfptr import BytePointer, Pointer
from tfptr.core import share_of

# Methods that take nothing and only read, of tfptr's classes and of the tests' own structs.
GETTERS = """position limit capacity referenceCount size length data data_deallocator first second
    oper index shapes_ capacity_ container_ shared_name_ name device_type memory_limit dim_sizes
    GetSizes x y next visit""".split()
MAX_DEPTH = 3
MAX_ELEMENTS = 64


def describe(value, depth=0):
    """It has no addresses, and keeps nothing alive."""
    if depth > MAX_DEPTH:
        return type(value).__name__
    if isinstance(value, Pointer):
        return describe_pointer(value, depth + 1)
    if isinstance(value, (list, tuple)):
        return [describe(each, depth) for each in value]
    if isinstance(value, dict):
        return {key: describe(each, depth) for key, each in value.items()}
    if isinstance(value, (np.ndarray, memoryview)):
        array = np.asarray(value)
        return str(array.dtype), array.shape, repr(array.ravel()[:MAX_ELEMENTS].tolist())
    if isinstance(value, (tfptr.PointerScope, tfptr.Arena, float, bytearray)):
        return repr(value)
    return value if isinstance(value, (int, str, bytes, type(None))) else type(value).__name__


def attempt(read, depth):
    try:
        return describe(read(), depth)
    except tfptr.Error as error:
        return type(error).__name__


def describe_pointer(pointer, depth):
    if pointer.isNull():
        return f"a null {type(pointer).__name__}"
    if not share_of(pointer).is_sized:  # there may be nothing at its address
        return type(pointer).__name__, pointer.position(), pointer.limit(), pointer.referenceCount()
    getters = {name: getattr(type(pointer), name, None) for name in GETTERS}
    seen = {
        name: attempt(getattr(pointer, name), depth)
        for name, getter in getters.items()
        if callable(getter) and not (name in ("first", "second") and hasattr(pointer, "resize"))
    }
    return {"class": type(pointer).__name__, **seen, "": attempt(lambda: contents(pointer), depth)}


def contents(pointer):
    if hasattr(pointer, "resize"):
        return [pointer[index] for index in range(min(pointer.size(), MAX_ELEMENTS))]
    if hasattr(pointer, "increment"):
        return pointer.get()
    if isinstance(pointer, tfptr.Allocator):
        return pointer.Name()
    if isinstance(pointer, tfptr.PointerPointer):
        return elements(pointer, pointer.capacity())
    if hasattr(pointer, "tolist"):
        return elements(pointer, MAX_ELEMENTS)
    return BytePointer(pointer).get() if type(pointer) is Pointer else None


def elements(pointer, count):
    """From the start, as far as they can be reached."""
    found = []
    with suppress(tfptr.BoundsError):
        for index in range(min(count, MAX_ELEMENTS)):
            found.append(pointer.get(index - pointer.position()))
    return found
