"""What the tests of the pointer layer share."""

import ctypes
import gc
import sys
import time
from contextlib import contextmanager

import cffi

import tfptr

ffi = cffi.FFI()
ffi.cdef(
    """
    void *malloc(size_t);
    void *calloc(size_t, size_t);
    void free(void *);
    void *memset(void *, int, size_t);
    size_t strlen(const char *);
    char *strchr(const char *, int);
    int abs(int);
    void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
    """
)
LIBC = "ucrtbase.dll" if sys.platform == "win32" else None  # what to give dlopen
libc = ffi.dlopen(LIBC)
ctypes_libc = ctypes.CDLL(LIBC)

FREE_THREADED = not getattr(sys, "_is_gil_enabled", lambda: True)()
# A sanitizer keeps freed memory in quarantine, so resident memory says nothing under one.
SANITIZED = hasattr(ctypes_libc, "__asan_init")


def address_of(cdata):
    return int(ffi.cast("uintptr_t", cdata))


def foreign(size):
    """The address of zeroed bytes from the C library's heap."""
    return address_of(libc.calloc(size, 1))


class Freed(list):
    """A deallocator that spoils the bytes, frees them, and lists their addresses."""

    def __init__(self, size=1):
        self.size = size

    def __call__(self, address):
        libc.free(libc.memset(ffi.cast("void *", address), 0xDD, self.size))
        self.append(address)


def held():
    """Live bytes, live count, pinned bytes and pinned count."""
    figures = tfptr.stats()
    return figures.live_bytes, figures.live_count, figures.pinned_bytes, figures.pinned_count


class Ledger:
    """The change in the accounting since this was made."""

    def __init__(self):
        self.start = held()

    def change(self):
        return tuple(now - then for now, then in zip(held(), self.start, strict=True))

    live = property(lambda self: self.change()[0])
    count = property(lambda self: self.change()[1])
    pinned = property(lambda self: self.change()[2])
    settled = property(lambda self: not any(self.change()))

    def allow(self, size):
        """Sets the limit so that only `size` more bytes than at the start may be held."""
        tfptr.configure(max_bytes=max(1, self.start[0] + self.start[2] + size))


def comes_true(condition):
    """Waits for what another thread does, and says whether it happened."""
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def churn(size=64):
    """Reuses, and spoils, whatever memory of this size is free."""
    for pointer in [tfptr.BytePointer(size) for _ in range(64)]:
        pointer.fill(0xEE)


@contextmanager
def collector_off():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def unraisable():
    """Lists the class of each exception that goes to sys.unraisablehook, and of its contexts."""
    seen, previous = [], sys.unraisablehook

    def hook(report):
        error = report.exc_value
        while error is not None:
            seen.append(type(error))
            error = error.__context__

    sys.unraisablehook = hook
    try:
        yield seen
    finally:
        sys.unraisablehook = previous
