"""examples/bind_libarchive.py in plain cffi. As there, what the file raises reaches the caller, and
a closed archive refuses to be used."""

from __future__ import annotations

from collections.abc import Iterator
from ctypes.util import find_library
from io import BufferedIOBase
from typing import Any

from examples.bind_libarchive import BLOCK, END, FATAL, WARNING, ffi

lib = ffi.dlopen(find_library("archive") or "archive")


class Archive:
    def __init__(self, file: BufferedIOBase) -> None:
        if not (made := lib.archive_read_new()):
            raise MemoryError
        self.handle = ffi.gc(made, lib.archive_read_free)
        self.failures = failures = []
        block = ffi.new("char[]", BLOCK)
        view = ffi.buffer(block)

        def read(archive: Any, data: Any, buffer: Any) -> int:
            buffer[0] = block
            return FATAL if failures else file.readinto(view)

        def failed(kind: Any, error: BaseException, traceback: Any) -> None:
            failures.append(error)

        self.read = ffi.callback("archive_read_callback", read, FATAL, failed)
        lib.archive_read_support_filter_all(made)
        lib.archive_read_support_format_all(made)
        self.check(lib.archive_read_open(made, ffi.NULL, ffi.NULL, self.read, ffi.NULL))

    def opened(self) -> Any:
        if self.handle is None:
            raise ValueError("the archive is closed")
        return self.handle

    def check(self, result: int) -> int:
        if self.failures:
            raise self.failures.pop()
        if result < WARNING:
            raise ValueError(ffi.string(lib.archive_error_string(self.opened())).decode())
        return result

    def files(self) -> Iterator[tuple[str, bytes]]:
        output, entry = ffi.new("char[]", BLOCK), ffi.new("struct archive_entry **")
        while self.check(lib.archive_read_next_header(handle := self.opened(), entry)) != END:
            parts = []
            while (size := self.check(lib.archive_read_data(handle, output, BLOCK))) > 0:
                parts.append(ffi.buffer(output, size)[:])
            yield ffi.string(lib.archive_entry_pathname(entry[0])).decode(), b"".join(parts)

    def close(self) -> None:
        if self.handle is not None:
            ffi.release(self.handle)
            self.handle = None

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
