"""`Library`: a cffi library whose functions take and give tfptr's objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr import core
from tfptr.binding.signatures import call_signature
from tfptr.pointers import c_function, cffi_function
from tfptr.runtime import ffi as runtime_ffi
from tfptr.runtime import wrong_type

if TYPE_CHECKING:
    from collections.abc import Callable


def checked_function(native: Any, name: str, check: Any = None) -> core.Function:
    """`native` is a function of cffi's, in either mode."""
    address, _ = c_function(native) or (0, None)
    core.keep_library(address)
    signature = call_signature(runtime_ffi.typeof(native), "library")
    return core.Function(native, address, name, signature, check)


class Library(core.Library):
    """The functions of a cffi library, in API or ABI mode, with tfptr's objects as arguments.

        sqlite = Library(ffi, ffi.dlopen("sqlite3"))
        sqlite.sqlite3_open(":memory:", db)

    Each argument is checked against its declared type, and pinned until the call returns. A pointer
    comes back as an object of its declared class, or None. `check(result, name)` is given the
    result of every call, and the call returns what it does. Constants and variables are cffi's own.
    """

    __slots__ = ()

    def __init__(self, ffi: Any, lib: Any, check: Callable[[Any, str], Any] | None = None) -> None:
        if not hasattr(ffi, "typeof") or not hasattr(ffi, "dlopen"):
            raise wrong_type("ffi", "a cffi FFI", ffi)
        if not type(lib).__name__.startswith(("Lib", "FFILibrary")) or isinstance(lib, Library):
            raise wrong_type("lib", "a library of cffi's", lib)
        if check is not None and not callable(check):
            raise wrong_type("check", "a function of a result and a name", check)
        super().__init__(lib, check)

    def _find(self, name: str) -> tuple[core.Function | None, bool]:
        """The function of that name, if it is one; and whether that answer will last."""
        try:
            value = getattr(self._lib, name)
        except AttributeError as error:
            if name in dir(self._lib):  # cffi's message says that the library lacks it
                raise
            raise AttributeError(f"{name!r} is not declared in this library's cdef") from error
        if cffi_function(value) is None or not value:
            return None, cffi_function(value) is None
        # A variable that holds a function may come to hold another.
        return checked_function(value, name, self._check), getattr(self._lib, name) is value

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(self._lib, name):
            raise AttributeError(f"this library has no variable {name!r}")
        setattr(self._lib, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._lib)
