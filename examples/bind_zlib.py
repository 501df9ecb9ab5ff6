"""A binding of zlib's streams: a struct with a destructor, and pointers that C moves along.

Usage: python examples/bind_zlib.py FILE
"""

from __future__ import annotations

import sys
from ctypes.util import find_library
from pathlib import Path
from typing import Any

from cffi import FFI

import tfptr

ffi = FFI()
ffi.cdef("""
    typedef struct {
        const unsigned char *next_in;  unsigned avail_in;  unsigned long total_in;
        unsigned char *next_out;       unsigned avail_out; unsigned long total_out;
        const char *msg; void *state;
        void *(*zalloc)(void *, unsigned, unsigned); void (*zfree)(void *, void *); void *opaque;
        int data_type; unsigned long adler, reserved;
    } z_stream;

    int deflateInit_(z_stream *, int level, const char *version, int size);
    int inflateInit_(z_stream *, const char *version, int size);
    int deflate(z_stream *, int flush);
    int inflate(z_stream *, int flush);
    int deflateEnd(z_stream *);
    int inflateEnd(z_stream *);
""")
zlib = tfptr.Library(ffi, ffi.dlopen(find_library("z") or "z"))
CHUNK, NO_FLUSH, FINISH, STREAM_END, NO_PROGRESS = 1024, 0, 4, 1, -5


class Stream(tfptr.Struct, ctype=ffi.typeof("z_stream")):
    """`Stream(level)` compresses, and `Stream()` decompresses."""

    def __init__(self, level: int | None = None) -> None:
        super().__init__()
        self.output = tfptr.BytePointer(CHUNK)
        if level is None:
            self.step = zlib.inflate
            self.defer(zlib.inflateEnd).check(zlib.inflateInit_(self, "1", self.sizeof()))
        else:
            self.step = zlib.deflate
            self.defer(zlib.deflateEnd).check(zlib.deflateInit_(self, level, "1", self.sizeof()))

    def check(self: Any, status: int) -> None:
        if status not in (0, STREAM_END, NO_PROGRESS):
            raise ValueError(self.msg().getString() if self.msg() else f"zlib's status {status}")

    def feed(self: Any, data: bytes, flush: int = NO_FLUSH) -> bytes:
        self.next_in(data).avail_in(len(data))
        parts, room = [], 0
        while not room:
            self.check(self.step(self.next_out(self.output).avail_out(CHUNK), flush))
            room = self.avail_out()
            parts.append(bytes(self.output[: CHUNK - room]))
        return b"".join(parts)


if __name__ == "__main__":
    original = Path(sys.argv[1]).read_bytes()
    with Stream(6) as deflater, Stream() as inflater:
        packed = deflater.feed(original, FINISH)
        print(
            f"{len(original)} bytes became {len(packed)}, and came back:",
            inflater.feed(packed) == original,
        )
