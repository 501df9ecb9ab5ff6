"""A binding of libarchive, which reads any archive from a Python file through a callback.

Usage: python examples/bind_libarchive.py ARCHIVE
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from ctypes.util import find_library
from io import BufferedIOBase

from cffi import FFI

import tfptr

ffi = FFI()
ffi.cdef("""
    struct archive;
    struct archive_entry;
    typedef ssize_t (*archive_read_callback)(struct archive *, void *data, const void **buffer);
    typedef int (*archive_callback)(struct archive *, void *data);

    struct archive *archive_read_new(void);
    int archive_read_free(struct archive *);
    int archive_read_support_filter_all(struct archive *);
    int archive_read_support_format_all(struct archive *);
    int archive_read_open(struct archive *, void *data, archive_callback open,
                          archive_read_callback, archive_callback close);
    int archive_read_next_header(struct archive *, struct archive_entry **);
    ssize_t archive_read_data(struct archive *, void *buffer, size_t size);
    const char *archive_entry_pathname(struct archive_entry *);
    const char *archive_error_string(struct archive *);
""")
lib = tfptr.Library(ffi, ffi.dlopen(find_library("archive") or "archive"))
BLOCK, END, WARNING, FATAL = 16384, 1, -20, -30


class Read(tfptr.FunctionPointer, ctype=ffi.typeof("archive_read_callback"), error=FATAL): ...


class Archive(tfptr.Handle, ctype=ffi.typeof("struct archive *"), free=lib.archive_read_free):
    def __init__(self, file: BufferedIOBase) -> None:
        super().__init__(lib.archive_read_new())
        block = tfptr.BytePointer(BLOCK)

        def read(archive: tfptr.Handle, data: None, buffer: tfptr.PointerPointer) -> int:
            buffer.capacity(1).put(block)
            return file.readinto(block)

        lib.archive_read_support_filter_all(self)
        lib.archive_read_support_format_all(self)
        self.check(lib.archive_read_open(self, None, None, self.keep(Read(read)), None))

    def check(self, result: int) -> int:
        if result < WARNING:
            raise ValueError(lib.archive_error_string(self).getString())
        return result

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Each file's name and contents. What the Python file raises comes out here."""
        output, entry = tfptr.BytePointer(BLOCK), tfptr.PointerPointer(1)
        while self.check(lib.archive_read_next_header(self, entry)) != END:
            parts = []
            while (size := self.check(lib.archive_read_data(self, output, BLOCK))) > 0:
                parts.append(bytes(output[:size]))
            yield lib.archive_entry_pathname(entry.get()).getString(), b"".join(parts)


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as source, Archive(source) as archive:
        for name, contents in archive.files():
            print(f"{len(contents):10} {name!r}")
