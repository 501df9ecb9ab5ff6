"""Loads libraries of custom ops."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from tfptr.tf.errors import LibraryNotFoundError, StatusError
from tfptr.tf.library import api, as_path, created

# What a library imports in order to register an op, through TensorFlow's C++ or C interface.
_REGISTERS_OPS = re.compile(rb"OpDefBuilder|OpKernelRegistrar|TF_RegisterOpDefinition")
_IS_PYTHON_MODULE = re.compile(rb"PyInit_")


def load_op_library(library: str | bytes | os.PathLike[Any]) -> None:
    """Makes the custom ops of a library known to TensorFlow, for the rest of the process.

    Give the path of a shared library, or of a folder of them, or the name of an installed package
    such as "tensorflow_text", which is not imported. A library is a program: load only one you
    trust. Raises LibraryNotFoundError if there is none, or if TensorFlow cannot load it.
    """
    table = api()
    for path in _files_of(library):
        try:
            created(table.TF_DeleteLibraryHandle, table.TF_LoadLibrary, os.fsencode(path))
        except StatusError as error:
            raise LibraryNotFoundError(
                f"cannot load the op library {str(path)!r}, which must have been built for this "
                f"version of TensorFlow: {error.message}"
            ) from None


def _files_of(library: Any) -> list[Path]:
    path = as_path(library, "the op library")
    # A name is a package's first, as it is to `import`; "./name" is always a path.
    places = []
    if isinstance(library, str):  # pip takes a name in any letter case
        places = _package_folders(library) or _package_folders(library.lower())
    if not places and os.path.isfile(path):
        return [Path(path)]
    if not places and not os.path.isdir(path):
        raise LibraryNotFoundError(
            f"the op library {os.fsdecode(library)!r} is neither a file nor an installed package"
        )
    found = (file for place in places or [path] for file in Path(place).rglob("*.*"))
    files = [file for file in found if file.suffix in (".so", ".dylib")]
    if not (files := sorted(filter(_holds_ops, files))):
        raise LibraryNotFoundError(f"there is no library of ops in {(places or [path])[0]!r}")
    return files


def _package_folders(name: str) -> list[str]:
    first, *rest = parts = name.strip().replace("-", "_").split(".")
    if not all(map(str.isidentifier, parts)):
        return []
    try:
        spec = find_spec(first)  # a dotted name would import its parents
    except ValueError:  # a module that was made by hand
        return []
    places = (spec.submodule_search_locations if spec else None) or ()
    folders = [os.path.join(place, *rest) for place in places]
    return [os.path.abspath(folder) for folder in folders if os.path.isdir(folder)]


def _holds_ops(path: Path) -> bool:
    """A package's other libraries may need all of `import tensorflow`."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
        return bool(_REGISTERS_OPS.search(data)) and not _IS_PYTHON_MODULE.search(data)
