"""Finds and loads TensorFlow's native library, and turns its statuses into exceptions."""

from __future__ import annotations

import atexit
import os
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from _cffi_backend import load_library

from tfptr.core import Call, Resource
from tfptr.errors import ArgumentError, NullPointerError
from tfptr.runtime import encode_text, ffi, lib, refusal, wrong_type
from tfptr.tf.errors import Code, ForkError, LibraryNotFoundError, ModelNotFoundError, status_error

if TYPE_CHECKING:
    from collections.abc import Callable

_SETTING = "TFPTR_TENSORFLOW_LIBRARY"
if sys.platform == "darwin":
    _FILES = ("libtensorflow_cc.2.dylib", "libtensorflow.2.dylib", "libtensorflow.dylib")
else:
    _FILES = ("libtensorflow_cc.so.2", "libtensorflow.so.2", "libtensorflow.so")
_WHEEL_FILE = _FILES[0]
_ADVICE = (
    "run `pip install tensorflow` (or tensorflow-cpu; the extra tfptr[tensorflow] brings it), "
    f"or set {_SETTING} to the path of {_WHEEL_FILE}"
)

atexit.register(setattr, lib, "tfp_py_tf_exiting", True)


def _find() -> str:
    if sys.platform == "win32":
        raise LibraryNotFoundError(
            "tfptr.tf is not available on Windows; run it under WSL, on Linux or on macOS"
        )
    if chosen := os.environ.get(_SETTING):
        chosen = os.path.abspath(os.path.expanduser(chosen))
        places = [chosen, *(os.path.join(chosen, name) for name in _FILES)]
        problem = f"{_SETTING} is {chosen!r}, where there is no TensorFlow library"
    else:
        places = [os.path.join(folder, "tensorflow", _WHEEL_FILE) for folder in sys.path]
        problem = "TensorFlow's native library was not found"
    for place in places:
        if os.path.isfile(place):
            return os.path.abspath(place)
    raise LibraryNotFoundError(f"{problem}; {_ADVICE}")


@cache
def _load() -> tuple[Any, str]:
    path, table = _find(), lib.tfp_py_tf
    try:
        # RTLD_GLOBAL would crash a later `import tensorflow`, and unloading would crash too.
        library: Any = load_library(path, os.RTLD_LAZY | os.RTLD_LOCAL | os.RTLD_NODELETE)
        fields = ffi.typeof(table).fields
        functions = {name: library.load_function(field.type, name) for name, field in fields}
    except (OSError, AttributeError) as error:
        raise LibraryNotFoundError(
            f"{path} is not a usable TensorFlow 2.19 or later ({error}); {_ADVICE}"
        ) from None
    for name, function in functions.items():
        setattr(table, name, function)
    return table, path


def api() -> Any:
    """TensorFlow's C functions. Each drops the GIL while it runs."""
    if lib.tfp_py_tf_forked:
        raise _fork_error()
    return _load()[0]


def library_path() -> str:
    """The file of TensorFlow's native library. This loads it, or raises LibraryNotFoundError."""
    return _load()[1]


def version() -> str:
    """The version of TensorFlow's native library, such as "2.21.0". This loads it, or raises
    LibraryNotFoundError."""
    return text(_load()[0].TF_Version())


def is_available() -> bool:
    """Whether TensorFlow's native library can be loaded. This loads it."""
    try:
        _load()
    except LibraryNotFoundError:
        return False
    return True


def _fork_error() -> ForkError:
    return ForkError(
        "this process was forked after TensorFlow started its threads, so it cannot use "
        "TensorFlow; fork before the first session, model or op, or use the 'spawn' start method"
    )


def text(characters: Any) -> str:
    decoded: str = ffi.string(characters).decode(errors="replace")
    return decoded


def c_text(value: object, what: str) -> bytes:
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    if "\0" in value:
        raise ArgumentError(f"{what} must not contain a zero character")
    return encode_text(value)


def as_path(path: object, what: str) -> str:
    """Absolute, with `~` expanded."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise wrong_type(what, "a str or a Path", path)
    if not (given := os.fsdecode(path)):  # as from an environment variable that is not set
        raise ModelNotFoundError(f"{what} is empty; write '.' for the current folder")
    try:
        if b"\0" not in os.fsencode(given):
            return os.path.abspath(os.path.expanduser(given))
    except UnicodeError:
        pass
    raise ModelNotFoundError(f"no file can have the name {given!r}")


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ModelNotFoundError(f"cannot read {path!r}: {error.strerror}") from None


def owned(free: Callable[[Any], None], create: Callable[..., Any], *arguments: Any) -> Resource:
    """The owner of what a C function creates. Its `address` is valid for as long as it lives."""
    resource = Resource(free)
    resource.address = Call(create, *arguments).result
    return resource


def new_status() -> Resource:
    table = api()
    return owned(table.TF_DeleteStatus, table.TF_NewStatus)


def check(status: Resource) -> None:
    """Raises what a TF_Status reports."""
    if lib.tfp_py_tf.TF_GetCode(status.address):
        raise _error_in(status.address)


def _error_in(status: Any) -> Exception:
    table = lib.tfp_py_tf
    return status_error(Code(table.TF_GetCode(status)), text(table.TF_Message(status)))


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function whose last parameter is a TF_Status, and raises what that reports. Its
    result must need no owner."""
    status = new_status()
    result = function(*arguments, status.address)
    check(status)
    return result


def created(free: Callable[[Any], None], create: Callable[..., Any], *arguments: Any) -> Resource:
    """As `owned`, for a function whose last parameter is a TF_Status."""
    status = new_status()
    resource = owned(free, create, *arguments, status.address)
    check(status)
    return resource


def failure(outcome: int, size: int) -> Exception:
    """The error for what a call of csrc/binding/tensorflow.h has returned, if that is not 0. `size`
    is what the call had to allocate."""
    if outcome > 0:
        return _error_in(ffi.cast("void *", outcome))
    return closed_error() if outcome == -lib.TFP_CLOSED else refusal(-outcome, size)


def closed_error() -> ForkError | NullPointerError:
    if lib.tfp_py_tf_forked:
        return _fork_error()
    return NullPointerError("this session has been closed")
