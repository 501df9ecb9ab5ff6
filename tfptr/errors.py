"""tfptr's exceptions. Each is a `tfptr.Error` and also the fitting built-in."""

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "BoundsError",
    "Error",
    "InUseError",
    "MismatchError",
    "NullPointerError",
    "OutOfMemoryError",
    "RangeError",
    "ReadOnlyError",
]


class Error(Exception):
    """The root of every exception that tfptr raises."""


class NullPointerError(Error, ValueError):
    """A null, closed or stale pointer was used."""


class BoundsError(Error, IndexError):
    """An access fell outside its allocation, array or vector."""


class ArgumentError(Error, ValueError):
    """An argument has the right type and a wrong value."""


class ArgumentTypeError(Error, TypeError):
    """An argument has a type that no overload takes."""


# Libraries differ on which built-in a wrong dtype is, so this is both.
class MismatchError(ArgumentTypeError, ArgumentError):
    """An array has the wrong dtype or byte order."""


class RangeError(ArgumentError, OverflowError):
    """A number does not fit the C type that would hold it."""


class ReadOnlyError(ArgumentError, TypeError):
    """A write was aimed at memory that may only be read."""


class InUseError(Error, BufferError):
    """A handle cannot be closed or invalidated, because something still uses its memory."""


class OutOfMemoryError(Error, MemoryError):
    """The system or a limit refused an allocation."""
