"""Other libraries' objects, read as addresses, buffers and C functions."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError, ArgumentTypeError, Error, MismatchError
from tfptr.pointers.arguments import as_integer, is_integer, wrong_type
from tfptr.pointers.lease import WRAPPED, Lease
from tfptr.pointers.memory import Memory
from tfptr.pointers.runtime import address_of, ffi, lib
from tfptr.pointers.scalars import kind_of_format

if TYPE_CHECKING:
    from tfptr.pointers.scalars import Scalar

_CTYPES_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer)
_C_POINTERS = (ffi.CData, *_CTYPES_POINTERS)
_FROM_FFI_NEW = type(ffi.new("char *"))
_CTYPES_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_PYTHON_API: int = ctypes._FUNCFLAG_PYTHONAPI  # type: ignore[attr-defined]
_DEALLOCATOR_WITH_GIL = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

LIBC_FREE: int = lib.tfp_py_libc_free()

_kept: set[int] = set()


def is_c_pointer(value: object) -> bool:
    return isinstance(value, _C_POINTERS)


def c_extent(value: Any) -> tuple[int, int | None]:
    """The address in an int or a cffi or ctypes pointer, and the size if the object knows it."""
    if isinstance(value, ffi.CData):
        kind = ffi.typeof(value).kind
        if kind in ("pointer", "array", "function"):
            is_sized = kind == "array" or type(value) is _FROM_FFI_NEW
            size = len(ffi.buffer(value)) if is_sized else None
            return int(ffi.cast("uintptr_t", value)), size
    elif isinstance(value, _CTYPES_POINTERS):
        return ctypes.c_void_p.from_buffer(value).value or 0, None
    elif isinstance(value, ctypes.Array):
        return ctypes.addressof(value), ctypes.sizeof(value)
    elif is_integer(value):
        return as_integer(value, "the address"), None
    raise wrong_type("the address", "an integer, or a cffi or ctypes pointer", value)


def is_python_owned(value: object) -> bool:
    """True of the cffi and ctypes objects that free their own memory."""
    return type(value) is _FROM_FFI_NEW or (
        isinstance(value, ctypes.Array) and bool(value._b_needsfree_)
    )


def c_function(value: Any) -> tuple[int, int | None] | None:
    """The address of a cffi or ctypes function, and the number of its parameters if it is known."""
    if isinstance(getattr(value, "__self__", None), type(lib)):
        value = ffi.addressof(value.__self__, value.__name__)
    if isinstance(value, ffi.CData) and ffi.typeof(value).kind == "function":
        return int(ffi.cast("uintptr_t", value)), len(ffi.typeof(value).args)
    if isinstance(value, _CTYPES_FUNCTION):
        parameters = None if value.argtypes is None else len(value.argtypes)
        return ctypes.c_void_p.from_buffer(value).value or 0, parameters
    return None


def needs_gil(function: Any) -> bool:
    """True of the interpreter's own functions, such as `ctypes.pythonapi.PyMem_Free`."""
    return isinstance(function, _CTYPES_FUNCTION) and bool(function._flags_ & _PYTHON_API)


def call_deallocator(function: object, entry: int, address: int) -> None:
    """Calls `void f(void *)`, whatever types `function` was declared with."""
    if needs_gil(function):
        _DEALLOCATOR_WITH_GIL(entry)(address)
    else:
        ffi.cast("void (*)(void *)", entry)(ffi.cast("void *", address))


def keep_library(code: int) -> bool:
    """Keeps the library with this function loaded. False for a callback, which is in none."""
    if code not in _kept and lib.tfp_py_keep_library(code):
        _kept.add(code)
    return code in _kept


def buffer_of(source: Any) -> memoryview | None:
    """A view of anything that has the buffer protocol or is a DLPack tensor."""
    try:
        return memoryview(source)
    except TypeError:
        if isinstance(source, type) or not hasattr(source, "__dlpack__"):
            return None
    except Error:
        raise
    except (ValueError, BufferError) as error:
        raise ArgumentError(f"cannot use this {type(source).__name__}'s memory: {error}") from None
    import numpy

    try:
        return memoryview(numpy.from_dlpack(source))  # type: ignore[arg-type]
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot share this {type(source).__name__}: {error}") from None


def holds(view: memoryview, scalar: Scalar) -> bool:
    """Whether the view's elements are of this type. Bytes are bytes, whatever their sign."""
    if view.format == scalar.code:
        return True
    if view.itemsize == scalar.size == 1 and scalar.kind != "b":
        return view.format.lstrip("@=<") in ("b", "B", "c", "s", "1s")
    return view.itemsize == scalar.size and kind_of_format(view.format) == scalar.kind


def is_scalar(view: memoryview) -> bool:
    """A NumPy number, which has a buffer but is meant as a value."""
    return not view.ndim and view.readonly


def is_untyped(view: memoryview) -> bool:
    """Plain bytes, as from mmap or bytearray, and not an array whose dtype is bytes."""
    return view.format in ("B", "b") and not hasattr(view.obj, "dtype")


def buffer_address(view: memoryview) -> int:
    # The export ends at once: before 3.13, collecting an exported memoryview can crash Python.
    return address_of(ffi.from_buffer(view))


def wrap_buffer(view: memoryview, name: str, size: int, scalar: Scalar | None) -> Lease:
    """A lease on a buffer's own memory, for pointers of class `name` and element `size`."""
    # Between colons are the names of fields.
    if "O" in view.format and "O" in "".join(view.format.split(":")[::2]):
        raise ArgumentTypeError(f"a {name} cannot point to an array of Python objects")
    if scalar is not None and not holds(view, scalar) and not is_untyped(view):
        found = getattr(view.obj, "dtype", f"format {view.format!r}")
        raise MismatchError(f"a {name} needs {scalar.name} in native byte order, not {found}")
    if not view.c_contiguous:
        raise ArgumentError(f"a {name} needs C-contiguous memory, not strides {view.strides}")
    if view.nbytes % size:
        raise ArgumentError(f"{view.nbytes} bytes are not a whole number of {size}-byte elements")
    address = buffer_address(view) or id(view)  # an empty buffer may have no address
    return Lease(WRAPPED, Memory(0, view), address, address + view.nbytes, view.readonly)
