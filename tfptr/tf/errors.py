"""The exceptions of `tfptr.tf`. Each is a `tfptr.Error` and also the fitting built-in."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import TYPE_CHECKING

from tfptr import batching
from tfptr.errors import ArgumentError, ArgumentTypeError, Error

if TYPE_CHECKING:
    from collections.abc import Iterable

_LISTED = 20

CUSTOM_OP_ADVICE = (
    "A custom op needs its library: give its path, or a package such as 'tensorflow_text', to "
    "tfptr.tf.load_op_library, or to load_saved_model as op_libraries="
)
_UNKNOWN_OP = re.compile(r"Op type not registered ('[^']*').*", re.DOTALL)
_PYTHON_OP = re.compile(r"No (registered|OpKernel)[^\n]*'(Eager)?PyFunc(Stateless)?'.*", re.DOTALL)


class Code(IntEnum):
    """TensorFlow's status codes, one of which is each StatusError's `code`."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(Error, RuntimeError):
    """TensorFlow reported a failure. `code`, which is a `Code`, and `message` are its own."""

    code = Code.UNKNOWN
    message = ""


class CancelledError(StatusError, batching.CancelledError):
    """The session or the queue was closed under the run."""


class InvalidArgumentError(StatusError, ValueError):
    """TensorFlow refused an input, an attribute or a graph."""


class DeadlineExceededError(StatusError, batching.DeadlineExceededError):
    """The run's timeout passed."""


class NotFoundError(StatusError, LookupError):
    """A kernel, resource or file that an op needs does not exist."""


class ResourceExhaustedError(StatusError, MemoryError):
    """TensorFlow could not allocate a tensor."""


class OutOfRangeError(StatusError, batching.OutOfRangeError):
    """A closed queue or a finished iterator has too few elements left."""


class UnimplementedError(StatusError, NotImplementedError):
    """TensorFlow does not support this case."""


class UnavailableError(StatusError, ConnectionError):
    """A remote task cannot be reached."""


class LibraryNotFoundError(Error, ImportError):
    """TensorFlow's native library, a package or a library of ops is missing or cannot be used."""


class ModelNotFoundError(ArgumentError, FileNotFoundError):
    """There is no SavedModel or GraphDef at a path."""


class UnknownNameError(ArgumentError, KeyError):
    """No tag set, signature, op or tensor has that name. The message lists those that exist."""

    __str__ = Exception.__str__  # KeyError would quote the whole message


class InputError(ArgumentTypeError, ArgumentError):
    """An input is missing or unexpected, or has the wrong dtype or shape."""


class UnsupportedError(ArgumentTypeError, NotImplementedError):
    """A tensor has no NumPy form, as a resource has none, or an op works only in a graph."""


class ForkError(Error, RuntimeError):
    """TensorFlow was used in a process forked after its threads had started."""


_BY_CODE = {
    Code.CANCELLED: CancelledError,
    Code.INVALID_ARGUMENT: InvalidArgumentError,
    Code.DEADLINE_EXCEEDED: DeadlineExceededError,
    Code.NOT_FOUND: NotFoundError,
    Code.RESOURCE_EXHAUSTED: ResourceExhaustedError,
    Code.OUT_OF_RANGE: OutOfRangeError,
    Code.UNIMPLEMENTED: UnimplementedError,
    Code.UNAVAILABLE: UnavailableError,
}


def status_error(code: Code, message: str) -> StatusError:
    # TensorFlow's own words for these two are long, and their advice is not for tfptr.
    message = _UNKNOWN_OP.sub(rf"TensorFlow has no op \1. {CUSTOM_OP_ADVICE}", message)
    message = _PYTHON_OP.sub("tfptr cannot run a py_function, which calls Python", message)
    error = _BY_CODE.get(code, StatusError)(f"{code.name}: {message}")
    error.code, error.message = code, message
    return error


def listing(names: Iterable[str], wanted: str = "") -> str:
    """Names for a message. Of many, those nearest to `wanted`."""
    every = sorted(names, key=str)
    if len(every) <= _LISTED:
        return ", ".join(map(repr, every)) or "none"
    from difflib import get_close_matches

    shown = get_close_matches(wanted[:200], every, _LISTED // 2) or every[:_LISTED]
    return f"{', '.join(map(repr, shown))} and {len(every) - len(shown)} more"
