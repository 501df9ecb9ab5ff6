"""The ctypes types that pointers pass for.

ctypes asks only whether an argument is an instance of the declared type, and never says which that
is. So each type here extends all that would fit.
"""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache
from typing import Any

_POINTER: Any = ctypes._Pointer
_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


@lru_cache(64)
def _extending(bases: tuple[Any, ...]) -> Any:
    if not bases:
        return ctypes.c_void_p
    needed = [name for name in ("_type_", "_flags_") if hasattr(bases[0], name)]
    return type(bases[0].__name__, bases, {name: getattr(bases[0], name) for name in needed})


@cache
def for_numbers(names: tuple[str, ...]) -> Any:
    """None if there are no names."""
    bases = tuple(ctypes.POINTER(getattr(ctypes, name)) for name in names)
    return _extending(bases) if bases else None


def _pointers_to(*kinds: Any) -> list[Any]:
    return [
        each
        for each in _POINTER.__subclasses__()
        if issubclass(getattr(each, "_type_", int), kinds)
    ]


def for_structs(size: int | None) -> Any:
    """For pointers to opaque structures, and to those of this size; of any size, for None."""
    found = _pointers_to(ctypes.Structure, ctypes.Union)
    return _extending(
        tuple(each for each in found if not size or ctypes.sizeof(each._type_) in (0, size))
    )


def for_pointers() -> Any:
    usual = map(ctypes.POINTER, (ctypes.c_void_p, ctypes.c_char_p))
    return _extending((*usual, *_pointers_to(_POINTER)))


def for_functions(parameters: int | None) -> Any:
    """For prototypes with this number of parameters; with any number, for None."""
    return _extending(
        tuple(
            each
            for each in _FUNCTION.__subclasses__()
            if hasattr(each, "_argtypes_") and parameters in (None, len(each._argtypes_))
        )
    )
