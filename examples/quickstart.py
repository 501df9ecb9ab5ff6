"""Compresses a file with the system's zlib, in native memory that cannot leak or dangle.

Usage: python examples/quickstart.py [FILE]
"""

import argparse
import ctypes
import ctypes.util
import zlib
from pathlib import Path

import tfptr
from tfptr import BytePointer, PointerScope, SizeTPointer, TF_Buffer


def load_zlib() -> ctypes.CDLL:
    library = ctypes.CDLL(ctypes.util.find_library("z") or "libz.so.1")
    library.compressBound.argtypes = [ctypes.c_ulong]
    library.compressBound.restype = ctypes.c_ulong
    library.compress.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ulong]
    return library


def show_accounting(moment: str) -> None:
    stats = tfptr.stats()
    print(f"{moment}: {stats.live_bytes} live bytes, {stats.pinned_bytes} pinned")


def main(contents: bytes) -> None:
    libz = load_zlib()
    bound = libz.compressBound(len(contents))
    limit = len(contents) + bound + 4096
    tfptr.configure(max_bytes=limit)

    with PointerScope():  # closes every pointer that is made inside it
        source = TF_Buffer.newBufferFromString(contents)
        packed = BytePointer.uninitialized(bound)
        size = SizeTPointer([bound])
        if status := libz.compress(packed, size, source.data(), source.length()):
            raise SystemExit(f"zlib failed with status {status}")

        view = packed.limit(size.get()).numpy()
        print(f"compressed {source.length()} bytes to {view.size}")
        print(f"NumPy shares the pointer's memory: {view.ctypes.data == packed.address()}")
        show_accounting("inside the scope")
        try:
            BytePointer(limit)
        except MemoryError as error:
            print(f"past the limit: {error}")

    show_accounting("after the scope, with the array still held")
    print(f"the array decompresses to the file: {zlib.decompress(view.data) == contents}")
    del view
    show_accounting("after dropping the array")
    try:
        packed.get(0)
    except tfptr.NullPointerError as error:
        print(f"use after close: {error}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__), help="any file")
    path = parser.parse_args().file
    try:
        file_contents = path.read_bytes()
    except OSError as failure:
        parser.error(f"cannot read {path}: {failure.strerror}")
    main(file_contents)
