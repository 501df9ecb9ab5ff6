"""Other libraries' objects, read as addresses, buffers and C functions."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

from _cffi_backend import new_pointer_type

from tfptr import core
from tfptr.errors import ArgumentError, Error
from tfptr.runtime import address_of, as_integer, ffi, is_integer, lib, wrong_type

_CTYPES_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer)
_C_POINTERS = (ffi.CData, *_CTYPES_POINTERS)
_FROM_FFI_NEW = type(ffi.new("char *"))
_CTYPES_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_PYTHON_API: int = ctypes._FUNCFLAG_PYTHONAPI  # type: ignore[attr-defined]
_DLPACK_FLAGS_OFFSET, _DLPACK_READ_ONLY = 24, 1  # in a DLManagedTensorVersioned

LIBC_FREE: int = lib.tfp_py_libc_free()


def is_c_pointer(value: object) -> bool:
    return isinstance(value, _C_POINTERS) or bool(core.capsule_address(value))


def pointer_type_of(value: object) -> Any:
    """The cffi type of a Pointer, or of a cffi pointer or array as C is given it; else None."""
    if isinstance(value, core.Pointer):
        return core.layout_of(value).pointer_type
    ctype = ffi.typeof(value) if isinstance(value, ffi.CData) else None
    return new_pointer_type(ctype.item) if ctype and ctype.kind == "array" else ctype


def c_extent(value: Any) -> tuple[int, int | None]:
    """The address in an int, a capsule or a cffi or ctypes pointer, and its size if it knows it."""
    if (extent := core.cffi_extent(value)) is not None:
        return extent
    elif isinstance(value, _CTYPES_POINTERS):
        return ctypes.c_void_p.from_buffer(value).value or 0, None
    elif isinstance(value, ctypes.Array):
        return ctypes.addressof(value), ctypes.sizeof(value)
    elif is_integer(value):
        return as_integer(value, "the address"), None
    elif address := core.capsule_address(value):
        return address, None
    raise wrong_type("the address", "an integer, a capsule, or a cffi or ctypes pointer", value)


def is_python_owned(value: object) -> bool:
    """True of the cffi and ctypes objects that free their own memory."""
    return type(value) is _FROM_FFI_NEW or (
        isinstance(value, ctypes.Array) and bool(value._b_needsfree_)
    )


def cffi_function(value: Any) -> Any:
    """The function pointer for a function of cffi, in either mode, or of a Library; else None."""
    if isinstance(value, core.Function):
        value = value.native
    if isinstance(getattr(value, "__self__", None), type(lib)):
        return ffi.addressof(value.__self__, value.__name__)
    return value if isinstance(value, ffi.CData) and ffi.typeof(value).kind == "function" else None


def c_function(value: Any) -> tuple[int, int | None] | None:
    """The address of a cffi or ctypes function, and the number of its parameters if it is known."""
    if (function := cffi_function(value)) is not None:
        return int(ffi.cast("uintptr_t", function)), len(ffi.typeof(function).args)
    if isinstance(value, _CTYPES_FUNCTION):
        parameters = None if value.argtypes is None else len(value.argtypes)
        return ctypes.c_void_p.from_buffer(value).value or 0, parameters
    return None


def needs_gil(function: Any) -> bool:
    """True of the interpreter's own functions, such as `ctypes.pythonapi.PyMem_Free`."""
    return isinstance(function, _CTYPES_FUNCTION) and bool(function._flags_ & _PYTHON_API)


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
        array: Any = numpy.from_dlpack(source)
        return memoryview(array if array.flags.writeable else _unless_read_only(array, source))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"cannot share this {type(source).__name__}: {error}") from None


def _unless_read_only(array: Any, source: Any) -> Any:
    """Before 2.2.5, NumPy takes every DLPack tensor as read-only, so this asks the tensor
    itself."""
    import numpy

    try:
        capsule = source.__dlpack__(max_version=(1, 0))
    except (TypeError, ValueError):  # the older protocol cannot say
        return array
    if core.capsule_name(capsule) != b"dltensor_versioned":
        return array
    tensor = core.capsule_address(capsule)
    if ctypes.c_uint64.from_address(tensor + _DLPACK_FLAGS_OFFSET).value & _DLPACK_READ_ONLY:
        return array
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return numpy.asarray(_Exposed(__array_interface__=interface, base=array))


class _Exposed(SimpleNamespace):
    """Shows NumPy some memory, and keeps its owner."""


def is_scalar(view: memoryview) -> bool:
    """A NumPy number, which has a buffer but is meant as a value."""
    return not view.ndim and view.readonly


def buffer_address(view: memoryview) -> int:
    # The export ends at once: before 3.13, collecting an exported memoryview can crash Python.
    return address_of(ffi.from_buffer(view))
