"""examples/bind_zlib.py in plain cffi. As there, a stream ends once, and then refuses calls."""

from __future__ import annotations

from ctypes.util import find_library

from examples.bind_zlib import CHUNK, NO_FLUSH, NO_PROGRESS, STREAM_END, ffi

zlib = ffi.dlopen(find_library("z") or "z")


class Stream:
    def __init__(self, level: int | None = None) -> None:
        stream, size = ffi.new("z_stream *"), ffi.sizeof("z_stream")
        self.output = ffi.new("unsigned char[]", CHUNK)
        if level is None:
            self.step = zlib.inflate
            self.stream = ffi.gc(stream, zlib.inflateEnd)
            self.check(zlib.inflateInit_(stream, b"1", size))
        else:
            self.step = zlib.deflate
            self.stream = ffi.gc(stream, zlib.deflateEnd)
            self.check(zlib.deflateInit_(stream, level, b"1", size))

    def check(self, status: int) -> None:
        if status not in (0, STREAM_END, NO_PROGRESS):
            text = self.stream.msg
            raise ValueError(ffi.string(text).decode() if text else f"zlib's status {status}")

    def feed(self, data: bytes, flush: int = NO_FLUSH) -> bytes:
        stream = self.stream
        if stream is None:
            raise ValueError("the stream is closed")
        self.input = ffi.from_buffer("unsigned char[]", data)  # the field does not keep it alive
        stream.next_in, stream.avail_in = self.input, len(data)
        parts, room = [], 0
        while not room:
            stream.next_out, stream.avail_out = self.output, CHUNK
            self.check(self.step(stream, flush))
            room = stream.avail_out
            parts.append(ffi.buffer(self.output, CHUNK - room)[:])
        return b"".join(parts)

    def close(self) -> None:
        if self.stream is not None:
            ffi.release(self.stream)
            self.stream = None

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
