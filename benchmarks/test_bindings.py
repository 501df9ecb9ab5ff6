"""The example bindings beside their twins in plain cffi, and single calls through a Library."""

import io
import random
import tarfile
import zlib
from ctypes.util import find_library
from functools import cache
from importlib import import_module

import pytest

import tfptr
from benchmarks.harness import row, rows
from benchmarks.peers import DECLARATIONS, compiled_libc

CONTENDERS, GOAL = ["tfptr", "cffi"], {"cffi": 1 / 1.2}


def binding(contender, name, library):
    if not find_library(library):
        pytest.skip(f"lib{library} is not installed")
    return import_module(
        f"{'examples' if contender == 'tfptr' else 'benchmarks.twins'}.bind_{name}"
    )


@cache
def prose(size):
    """Words of uneven frequency, which compress about as text does."""
    choose = random.Random(0)
    words = ["".join(choose.choices("etaoinshrdlucm", k=choose.randint(2, 9))) for _ in range(3000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return " ".join(choose.choices(words, weights, k=size // 4)).encode()[:size]


def filled(sqlite, count):
    db, text = sqlite.Database(), prose(4096)
    list(sqlite.Statement(db, "create table t(number, name, data)").run())
    insert = sqlite.Statement(db, "insert into t values (?, ?, ?)")
    list(sqlite.Statement(db, "begin").run())
    for number in range(count):
        list(insert.run(number, f"name {number}", text[: number % 500]))
    return db


@row("Bindings", "SQLite: insert a row of a number, a text and a blob", CONTENDERS, GOAL)
def test_sqlite_insert(contender, measure):
    sqlite = binding(contender, "sqlite", "sqlite3")
    measure.call(lambda: filled(sqlite, 3000).close(), per=3000)


@row("Bindings", "SQLite: read such a row, with its blob in place", CONTENDERS, GOAL)
def test_sqlite_select(contender, measure):
    sqlite = binding(contender, "sqlite", "sqlite3")
    with filled(sqlite, 3000) as db:
        select = sqlite.Statement(db, "select * from t")
        measure.call(lambda: sum(zlib.adler32(blob) for _, _, blob in select.run()), per=3000)


@row("Bindings", "SQLite: call a function that is written in Python", CONTENDERS, GOAL)
def test_sqlite_function(contender, measure):
    sqlite = binding(contender, "sqlite", "sqlite3")
    with filled(sqlite, 3000) as db:
        db.define("product", lambda left, right: left * right)
        select = sqlite.Statement(db, "select sum(product(number, 3)) from t")
        measure.call(lambda: list(select.run()), per=3000)


@rows(
    ("Bindings", "zlib: compress a chunk of 1 KiB", CONTENDERS, GOAL, 6),
    ("Bindings", "zlib: decompress a chunk of 1 KiB", CONTENDERS, GOAL, None),
)
def test_zlib(contender, measure, case):
    stream_class = binding(contender, "zlib", "z").Stream
    data = prose(1 << 19) if case else zlib.compress(prose(1 << 21))
    chunks = [data[start : start + 1024] for start in range(0, len(data), 1024)]

    def feed_all():
        with stream_class(case) as stream:
            return sum(len(stream.feed(chunk)) for chunk in chunks)

    measure.call(feed_all, per=len(chunks))


@row("Bindings", "libarchive: read a file of up to 20 kB from a tar", CONTENDERS, GOAL)
def test_libarchive(contender, measure):
    archive_class, packed = binding(contender, "libarchive", "archive").Archive, io.BytesIO()
    choose = random.Random(0)
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for number in range(1000):
            info = tarfile.TarInfo(f"folder/{number}.txt")
            info.size = int(20_000 ** choose.random())
            tar.addfile(info, io.BytesIO(prose(20_000)))

    def read_all():
        packed.seek(0)
        with archive_class(packed) as archive:
            return sum(len(contents) for _, contents in archive.files())

    measure.call(read_all, per=1000)


CALLS = {
    "a number": ("c.abs(-5)", "lib.abs(-5)"),
    "two doubles": ("c.pow(2.5, 3.5)", "lib.pow(2.5, 3.5)"),
    "further arguments": (
        "c.snprintf(None, 0, b'%d', 5)",
        "lib.snprintf(NULL, 0, b'%d', cast(INT, 5))",
    ),
    "two pointers": ("c.memcmp(p, p, 8)", "lib.memcmp(q, q, 8)"),
    "two NumPy arrays": ("c.memcmp(a, a, 8)", "lib.memcmp(from_buffer(a), from_buffer(a), 8)"),
    "a text": ("c.strlen(text)", "lib.strlen(text.encode())"),
    "a list for a pointer to one number": ("c.rand_r([5])", "lib.rand_r([5])"),
    "a struct for a result": ("c.div(7, 2).quot()", "lib.div(7, 2).quot"),
    "a handle's whole life": ("Block(c.malloc(64))", "gc_(lib.malloc(64), lib.free)"),
}


@rows(
    *(
        ("Bindings", f"a call in {mode} mode: {work}", CONTENDERS, None, (mode, *statements))
        for mode in ("ABI", "API")
        for work, statements in CALLS.items()
    )
)
def test_calls(contender, measure, case):
    import cffi
    import numpy

    mode, ours, theirs = case
    if mode == "API":
        ffi, lib = compiled_libc().ffi, compiled_libc().lib
    else:
        ffi = cffi.FFI()
        ffi.cdef(DECLARATIONS)
        lib = ffi.dlopen(None)

    class Block(tfptr.Handle, ctype="void *", free=lib.free): ...

    names = {"c": tfptr.Library(ffi, lib), "lib": lib, "Block": Block, "gc_": ffi.gc}
    names["text"] = "forty characters of text, more or less é"
    names |= {"p": tfptr.IntPointer(2), "q": ffi.new("int[2]"), "a": numpy.zeros(2, "i")}
    names |= {"from_buffer": ffi.from_buffer, "cast": ffi.cast}
    names |= {"NULL": ffi.NULL, "INT": ffi.typeof("int")}
    measure.statement(ours if contender == "tfptr" else theirs, names)


MEMBERS = {
    "a field of a nested struct": ("p.start().x()", "c.start.x"),
    "an element of an array member": ("p.steps(2)", "c.steps[2]"),
    "write a whole array member": ("p.steps(values)", "c.steps = values"),
    "write a text into an array member": ("p.name(text)", "c.name = text.encode()"),
    "read a bit field": ("p.flags()", "c.flags"),
    "write a bit field": ("p.flags(5)", "c.flags = 5"),
    "a field through a handle": ("h.count()", "c.count"),
}


@rows(*(("Bindings", work, CONTENDERS, None, statements) for work, statements in MEMBERS.items()))
def test_members(contender, measure, case):
    ffi, lib = compiled_libc().ffi, compiled_libc().lib

    class Path(tfptr.Struct, ctype=ffi.typeof("struct path")): ...

    class Owned(tfptr.Handle, ctype=ffi.typeof("struct path *"), free=lib.free): ...

    names = {"p": Path(), "h": Owned(lib.calloc(1, Path().sizeof())), "c": ffi.new("struct path *")}
    measure.statement(case[contender != "tfptr"], names | {"values": [1, 2, 3, 4], "text": "north"})


SHAPED_CALLS = {
    "a struct by value": ("c.length(v)", "lib.length(w)"),
    "a struct of 32 bytes by value": ("c.area(box)", "lib.area(their_box)"),
    "a struct of floats for a result": ("c.diagonal(2.0).x()", "lib.diagonal(2.0).x"),
    "a function pointer": ("absolute.call(-5)", "their_absolute(-5)"),
    "a handle with a parent, through `T **`": (
        "c.posix_memalign(Block(parent=owner), 16, 64)",
        "out = new(OUT); lib.posix_memalign(out, 16, 64); gc_(out[0], lib.free), owner",
    ),
    "a temporary callback": (
        "c.qsort(p, 2, 4, lambda a, b: 0)",
        "lib.qsort(q, 2, 4, callback(COMPARE, lambda a, b: 0))",
    ),
}


@rows(
    *(
        ("Bindings", f"a call in API mode: {work}", CONTENDERS, None, statements)
        for work, statements in SHAPED_CALLS.items()
    )
)
def test_shaped_calls(contender, measure, case):
    ffi, lib = compiled_libc().ffi, compiled_libc().lib

    class Block(tfptr.Handle, ctype="void *", free=lib.free): ...

    class Vector(tfptr.Struct, ctype=ffi.typeof("struct vector")): ...

    class Box(tfptr.Struct, ctype=ffi.typeof("struct box")): ...

    class Unary(tfptr.FunctionPointer, ctype="int (*)(int)"): ...

    names = {
        "c": tfptr.Library(ffi, lib),
        "lib": lib,
        "Block": Block,
        "owner": Block(lib.malloc(8)),
    }
    names |= {"v": Vector(), "w": ffi.new("struct vector *")[0]}
    names |= {"box": Box(), "their_box": ffi.new("struct box *")[0]}
    names |= {"absolute": Unary(lib.abs), "their_absolute": ffi.addressof(lib, "abs")}
    names |= {"p": tfptr.IntPointer(2), "q": ffi.new("int[2]")}
    names |= {"new": ffi.new, "gc_": ffi.gc, "callback": ffi.callback, "OUT": ffi.typeof("void **")}
    names["COMPARE"] = ffi.typeof("int (*)(const void *, const void *)")
    measure.statement(case[contender != "tfptr"], names)
