"""Everything that the Python rows' statements can name, each peer bound in its fastest form."""

import array
import ctypes
import pickle
import random
import sys
import tempfile
from functools import cache
from importlib import import_module

import numpy as np
import pyarrow
from cffi import FFI

import tfptr

DECLARATIONS = """
    void *malloc(size_t);
    void *calloc(size_t, size_t);
    int posix_memalign(void **, size_t, size_t);
    void free(void *);
    int memcmp(const void *, const void *, size_t);
    int abs(int);
    double pow(double, double);
    int snprintf(char *, size_t, const char *, ...);
    size_t strlen(const char *);
    int rand_r(unsigned *);
    typedef struct { int quot, rem; } div_t;
    div_t div(int, int);
    void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
"""
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "stdio", "stdlib", "string"))
STRUCTS = """
    struct point { int x, y; };
    struct path { struct point start; int steps[4], count; unsigned flags : 3; char name[16]; };
    struct vector { float x, y; };
    struct box { double left, top, right, bottom; };
"""
# By prototype, the bodies of functions that the C library has nothing like.
FUNCTIONS = {
    "float length(struct vector v)": "return v.x * v.x + v.y * v.y;",
    "struct vector diagonal(float x)": "return (struct vector){x, x};",
    "double area(struct box b)": "return (b.right - b.left) * (b.bottom - b.top);",
}
C_TYPES = {
    "BYTES": "int8_t[]",
    "BYTE_POINTER": "int8_t *",
    "CHARS": "char[]",
    "FLOATS": "float[]",
    "INT_POINTER": "int *",
    "POINT": "struct point *",
}


@cache
def compiled_libc():
    """cffi in API mode, which is about twice as fast as its dlopen."""
    builder = FFI()
    builder.cdef(DECLARATIONS + STRUCTS + "".join(f"{each};" for each in FUNCTIONS))
    definitions = "".join(f"static {each} {{ {body} }}\n" for each, body in FUNCTIONS.items())
    builder.set_source("_compiled_libc", HEADERS + STRUCTS + definitions)
    with tempfile.TemporaryDirectory() as folder:
        builder.compile(folder)
        sys.path.insert(0, folder)
        try:
            return import_module("_compiled_libc")
        finally:
            sys.path.remove(folder)


@cache
def names():
    ffi, lib = compiled_libc().ffi, compiled_libc().lib

    class Point(tfptr.Struct, ctype=ffi.typeof("struct point")):
        pass

    class CtypesPoint(ctypes.Structure):
        _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))

    class Compare(tfptr.FunctionPointer, ctype="int (*)(const void *, const void *)"):
        pass

    return {
        **{name: getattr(tfptr, name) for name in tfptr.__all__},
        **{each.__name__: each for each in (array, pickle, pyarrow, random)},
        **{each.__name__: each for each in (Point, CtypesPoint, Compare)},
        "np": np,
        "empty": np.empty,
        "zeros": np.zeros,
        "frombuffer": np.frombuffer,
        "uint8": np.dtype("uint8"),
        "int32": np.dtype("int32"),
        "float32": np.dtype("float32"),
        "ffi": ffi,
        "lib": lib,
        "ffi_cast": ffi.cast,
        "ffi_gc": ffi.gc,
        # cffi is quicker with a type than with its name.
        **{name: ffi.typeof(ctype) for name, ctype in C_TYPES.items()},
        "ffi_new": ffi.new,
        "ffi_buffer": ffi.buffer,
        "ffi_string": ffi.string,
        "from_buffer": ffi.from_buffer,
        "malloc": lib.malloc,
        "free": lib.free,
        "calloc": lib.calloc,
        "memcmp": lib.memcmp,
        "allocate_buffer": pyarrow.allocate_buffer,
    }
