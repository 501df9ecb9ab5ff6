"""Looking up a name in a `Library`, which every call of C begins with."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.c_api import generic_attribute
from tfptr.runtime import MISSING


@cython.cclass
class Library:
    """The compiled part of `tfptr.Library`."""

    _lib = cython.declare(object, visibility="readonly")
    _check = cython.declare(object, visibility="readonly")
    _functions: dict[Any, Any]  # by name; None for a constant or a variable

    def __cinit__(self) -> None:
        self._functions = {}

    def __init__(self, lib: Any, check: Any) -> None:
        self._lib, self._check = lib, check

    def __getattribute__(self, name: str) -> Any:
        found = self._functions.get(name, MISSING)
        if found is MISSING:
            if hasattr(type(self), name):
                return generic_attribute(self, name)
            found, is_lasting = self._find(name)
            if is_lasting:
                found = self._functions.setdefault(name, found)
        return getattr(self._lib, name) if found is None else found
