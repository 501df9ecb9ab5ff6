"""The pointer layer, beside what a Python programmer would otherwise use."""

import subprocess
import sys
import threading
import timeit
from contextlib import nullcontext
from time import perf_counter

import numpy as np

import tfptr
from benchmarks.harness import row, rows
from benchmarks.peers import names

MIB = 1 << 20


def job(section, work, statements, goals=None, setup="", per=1):
    return section, work, list(statements), goals, (statements, setup, per)


ALLOCATE_64 = {
    "tfptr": "BytePointer(64)[0] = 1",
    "ffi.new": "ffi_new(BYTES, 64)[0] = 1",
    "np.zeros": "zeros(64, uint8)[0] = 1",
    "ffi.gc(calloc, free)": "ffi_gc(ffi_cast(BYTE_POINTER, calloc(64, 1)), free)[0] = 1",
}

# Types and sizes in no order, from a few bytes to tens of kilobytes, with a hundred alive.
MIXED = """
choose = random.Random(0)
kinds = [(BytePointer, "int8_t", "b"), (IntPointer, "int", "i"), (DoublePointer, "double", "d")]
work = [
    (choose.randrange(100), int(LARGEST ** choose.random()), cls, ffi.typeof(f"{c}[]"), np.dtype(d))
    for cls, c, d in choose.choices(kinds, k=1000)
]
alive, arena = [None] * 100, Arena()
allocate = arena.allocate
"""


def each_mixed(expression):
    return f"for slot, n, cls, ctype, dtype in work: p = alive[slot] = {expression}; p[n - 1] = 1"


ALLOCATION = [
    job("Allocation", "allocate, write to and drop 64 bytes", ALLOCATE_64, {"ffi.new": 1}),
    job(
        "Allocation",
        "the same with mixed types and sizes, each",
        {
            "tfptr": each_mixed("cls(n)"),
            "ffi.new": each_mixed("ffi_new(ctype, n)"),
            "np.zeros": each_mixed("zeros(n, dtype)"),
        },
        {"ffi.new": 1},
        f"LARGEST = 5000{MIXED}",
        1000,
    ),
    job(
        "Allocation",
        "small ones of mixed types from an `Arena`, each",
        {
            "tfptr": each_mixed("allocate(cls, n)") + "\narena.reset()",
            "ffi.new": each_mixed("ffi_new(ctype, n)"),
        },
        {"ffi.new": 1.2},
        f"LARGEST = 50{MIXED}",
        1000,
    ),
    *[
        job("Allocation", work, {"tfptr": ours, "ffi.new": theirs}, {"ffi.new": 1})
        for work, ours, theirs in [
            ("a new struct, with one field set", "Point().x(1)", "ffi_new(POINT).x = 1"),
            ("a new out-parameter, read once", "IntPointer(1).get()", "ffi_new(INT_POINTER)[0]"),
        ]
    ],
    *[
        job(
            "Allocation",
            f"allocate zeroed, write and drop {label}",
            {"tfptr": f"BytePointer({size}).fill(1)", "np.zeros": f"zeros({size}, uint8).fill(1)"},
        )
        for label, size in [("3 kB", 3000), ("700 kB", 700_000), ("45 MB", 45_000_000)]
    ],
    job(
        "Allocation",
        "allocate uninitialised, write and drop 64 MiB",
        {
            "tfptr": "BytePointer.uninitialized(64 << 20).fill(1)",
            "np.empty": "empty(64 << 20, uint8).fill(1)",
            "pyarrow": "frombuffer(allocate_buffer(64 << 20), uint8).fill(1)",
        },
        {"np.empty": 2},
    ),
    job(
        "Allocation",
        "adopt and drop foreign memory",
        {"tfptr": "BytePointer.adopt(malloc(64), 64, free)", "ffi.gc": "ffi_gc(malloc(64), free)"},
        {"ffi.gc": 0.9},
    ),
]

ELEMENTS = "p, a = FloatPointer(1000), zeros(1000, float32); m = memoryview(a)"
INTEGERS = "p, a = IntPointer(1000), zeros(1000, int32); m = memoryview(a)"
POINTS = "p, c, t = Point(), ffi_new('struct point *'), CtypesPoint()"
ACCESS = [
    *[
        job(
            "Access",
            work,
            {"tfptr": ours, "NumPy": theirs, "memoryview": theirs.replace("a[", "m[")},
            {"NumPy": goal},
            setup,
        )
        for work, ours, theirs, goal, setup in [
            ("`get(i)`", "p.get(500)", "a[500]", 1.5, ELEMENTS),
            ("`p[i]`", "p[500]", "a[500]", 1.5, ELEMENTS),
            ("`p[i]`, with a NumPy integer", "p[i]", "a[i]", 1, f"{ELEMENTS}; i = np.intp(500)"),
            ("`put(i, v)`, float", "p.put(500, 1.5)", "a[500] = 1.5", 1.2, ELEMENTS),
            ("`put(i, v)`, int", "p.put(500, 7)", "a[500] = 7", 1.2, INTEGERS),
            ("`position(i).get()`", "p.position(500).get()", "a[500]", 0.8, ELEMENTS),
            ("slice", "p[10:20]", "a[10:20]", 0.8, ELEMENTS),
        ]
    ],
    job(
        "Access",
        "cast",
        {"tfptr": "IntPointer(p)", "NumPy": "a.view(int32)", "cffi": "ffi_cast(INT_POINTER, c)"},
        {"NumPy": 1},
        f"{ELEMENTS}; c = ffi_new('float[1000]')",
    ),
    job(
        "Access",
        "iterate, each",
        {"tfptr": "for _ in p: 0", "memoryview": "for _ in m: 0"},
        None,
        ELEMENTS,
        1000,
    ),
    job(
        "Access",
        "read a struct field",
        {"tfptr": "p.x()", "cffi": "c.x", "ctypes": "t.x"},
        {"cffi": 1},
        POINTS,
    ),
    job(
        "Access",
        "write a struct field",
        {
            "tfptr": "p.x(3)",
            "tfptr, by assignment": "p.x = 3",
            "cffi": "c.x = 3",
            "ctypes": "t.x = 3",
        },
        {"cffi": 1},
        POINTS,
    ),
    job(
        "Access",
        "text to C and back",
        {
            "tfptr": "BytePointer(text).getString()",
            "cffi": "ffi_string(ffi_new(CHARS, text.encode())).decode()",
        },
        {"cffi": 1},
        "text = 'forty characters of text, more or less é'",
    ),
    job(
        "Access",
        "a callback from C, each",
        {"tfptr": "lib.qsort(c, 2, 4, ours)", "cffi": "lib.qsort(c, 2, 4, theirs)"},
        {"cffi": 0.7},
        "c = ffi_new('int[2]'); ours = Compare(lambda a, b: 0).cdata\n"
        "theirs = ffi.callback('int (*)(const void *, const void *)', lambda a, b: 0)",
    ),
]

VIEWS = [
    job(
        "Views",
        "a NumPy view",
        {
            "tfptr": "p.numpy()",
            "np.frombuffer(ffi.buffer(p))": "frombuffer(ffi_buffer(c), float32)",
        },
        {"np.frombuffer(ffi.buffer(p))": 1 / 2},
        "p, c = FloatPointer(1000), ffi_new('float[1000]')",
    ),
    job(
        "Views",
        "allocate, and take the first NumPy view",
        {
            "tfptr": "FloatPointer(16).numpy()",
            "cffi": "frombuffer(ffi_buffer(ffi_new(FLOATS, 16)), float32)",
        },
        {"cffi": 1.3},
    ),
    job(
        "Views",
        "a NumPy view with a shape, a dtype and strides",
        {
            "tfptr": "p.numpy((30, 90), uint8, strides=(128, 1))",
            "cffi": "np.ndarray((30, 90), uint8, ffi_buffer(c), 0, (128, 1))",
        },
        setup="p, c = FloatPointer(1000), ffi_new('float[1000]')",
    ),
    job(
        "Views",
        "an Arrow array",
        {"tfptr": "pyarrow.array(p)", "NumPy": "pyarrow.array(a)"},
        setup=ELEMENTS,
    ),
    job(
        "Views",
        "pass `cdata` to plain cffi",
        {"tfptr": "lib.memcmp(p.cdata, c, 0)", "NumPy": "lib.memcmp(from_buffer(a), c, 0)"},
        setup=f"{ELEMENTS}; c = ffi_new('int *')",
    ),
    job(
        "Views",
        "wrap a cffi array",
        {"tfptr": "FloatPointer(c)", "NumPy": "frombuffer(ffi_buffer(c), float32)"},
        setup="c = ffi_new('float[1000]')",
    ),
    job(
        "Views",
        "wrap an array",
        {"tfptr": "FloatPointer(a)", "cffi": "from_buffer(FLOATS, a)"},
        {"cffi": 1},
        ELEMENTS,
    ),
]


def bulk(label, size):
    setup = (
        f"a, b = np.ones({size // 4}, float32), np.ones({size // 4}, float32)\n"
        "p, q = FloatPointer(a.size).put(a), FloatPointer(a.size).put(a); raw = a.view(uint8)"
    )
    setup += "; c, d, m, n = from_buffer(a), from_buffer(b), memoryview(a), memoryview(b)"
    return [
        job("Bulk", f"{work} {label}", {"tfptr": ours, **peers}, dict.fromkeys(peers, 0.9), setup)
        for work, ours, peers in [
            ("put", "p.put(b)", {"memoryview": "m[:] = n", "NumPy": "a[:] = b"}),
            ("get", "p.get(b)", {"memoryview": "n[:] = m", "NumPy": "b[:] = a"}),
            ("fill", "p.fill(1)", {"NumPy": "raw.fill(1)"}),
            ("compare", f"Pointer.memcmp(p, q, {size})", {"cffi": f"memcmp(c, d, {size})"}),
        ]
    ]


SOURCES = f"""{ELEMENTS}
doubles = np.arange(70.0); singles, listed = doubles.astype(float32), tuple(doubles.tolist())"""

BULK = [
    *bulk("200 bytes", 200),
    *bulk("700 kB", 700_000),
    *bulk("100 MB", 100_000_000),
    *[
        job("Bulk", work, {"tfptr": f"p[7:77] = {v}", "NumPy": f"a[7:77] = {v}"}, setup=SOURCES)
        for work, v in [
            ("assign an array to a slice of 70", "singles"),
            ("the same from a tuple", "listed"),
            ("the same from float64", "doubles"),
        ]
    ],
    job(
        "Bulk",
        "from a list of 1,000",
        {
            "tfptr": "FloatPointer(v)",
            "NumPy": "np.array(v, float32)",
            "array": "array.array('f', v)",
        },
        setup="v = [1.5] * 1000",
    ),
    job(
        "Bulk",
        "pickle and unpickle 10 MB",
        {"tfptr": "pickle.loads(pickle.dumps(p, 5))", "NumPy": "pickle.loads(pickle.dumps(a, 5))"},
        setup="a = np.ones(2_500_000, float32); p = FloatPointer(a.size).put(a)",
    ),
    job(
        "Bulk",
        "`DeviceVector` of 1,000: iterate",
        {"tfptr": "for _ in v: 0", "cffi array": "for _ in c: 0"},
        setup="v = DeviceVector([Device(f'/cpu:{n}', 'CPU', 0) for n in range(1000)])\n"
        "c = ffi_new('void *[]', [ffi.cast('void *', each.address()) for each in v])",
    ),
]


@rows(*ALLOCATION, *ACCESS, *VIEWS, *BULK)
def test_statement(contender, case, measure):
    statements, setup, per = case
    prepared = dict(names())
    exec(setup, prepared)
    measure.statement(statements[contender], prepared, per=per)


@row(
    "Allocation",
    "allocate, write to and drop 64 bytes beside a busy Python thread",
    list(ALLOCATE_64),
    {"ffi.new": 1},
)
def test_beside_a_busy_thread(contender, measure):
    timer, running = timeit.Timer(ALLOCATE_64[contender], globals=names()), [True]

    def spin():
        while running:
            pass

    def seconds():
        start, done = perf_counter(), 0
        while perf_counter() - start < 0.2:
            timer.timeit(50)
            done += 50
        return (perf_counter() - start) / done

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        measure.reported(seconds, 7)
    finally:
        running.clear()
        thread.join()


@row("Allocation", "the caller's time to drop a touched 1 GiB", ["tfptr", "NumPy"], {"NumPy": 50})
def test_drop_a_gibibyte(contender, measure):
    def seconds():
        make = (
            tfptr.BytePointer.uninitialized if contender == "tfptr" else lambda n: np.empty(n, "B")
        )
        memory = make(1024 * MIB)
        memory.fill(1)
        start = perf_counter()
        del memory
        elapsed = perf_counter() - start
        tfptr.Pointer.deallocateReferences()
        return elapsed

    measure.reported(seconds, 9)


FOOTPRINT = """
import cffi, numpy, os, tfptr
ffi = cffi.FFI()
held = [None] * 500_000
before = tfptr.Pointer.physicalBytes()
for i in range(len(held)):
    held[i] = {}
print((tfptr.Pointer.physicalBytes() - before) / len(held))
"""
LIVE_64 = {
    "tfptr": "tfptr.BytePointer(64).put(0, 1)",
    "ffi.new": "ffi.new('char[]', b'a' * 63)",
    "NumPy": "numpy.ones(64, 'B')",
}


@row("Allocation", "memory per live 64-byte pointer", list(LIVE_64))
def test_footprint(contender, measure):
    command = [sys.executable, "-c", FOOTPRINT.format(LIVE_64[contender])]
    measure.reported(lambda: float(subprocess.check_output(command)), 1, "B")


@rows(
    *[
        ("NumPy's allocator", f"`{code}`, 64 MiB each", ["tfptr", "NumPy"], {"NumPy": 1.5}, code)
        for code in ("a * b + c * a - b", "np.sqrt(a * a + b * b)", "np.maximum(a, 0)")
    ]
)
def test_numpy_temporaries(contender, case, measure):
    with tfptr.numpy_allocator() if contender == "tfptr" else nullcontext():
        measure.statement(case, {"np": np, **{name: np.ones(8 * MIB) for name in "abc"}})


@row("NumPy's allocator", "`a * b + c * a - b`, 800 bytes each", ["tfptr", "NumPy"])
def test_small_numpy_temporaries(contender, measure):
    with tfptr.numpy_allocator() if contender == "tfptr" else nullcontext():
        measure.statement("a * b + c * a - b", dict(zip("abc", np.ones((3, 100)), strict=True)))


@row("Start-up", "import", ["tfptr", "NumPy", "pyarrow"])
def test_import(contender, measure):
    script = f"from time import perf_counter as now; t = now(); import {contender.lower()}"
    script += "; print(now() - t)"
    measure.reported(lambda: float(subprocess.check_output([sys.executable, "-c", script])), 7)
