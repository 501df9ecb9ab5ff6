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
    "tfptr": "BytePointer(64)",
    "ffi.gc(malloc, free)": "ffi_gc(malloc(64), free)",
    "ctypes malloc and free": "ctypes_free(ctypes_malloc(64))",
    "pyarrow": "allocate_buffer(64)",
}

ALLOCATION = [
    job(
        "Allocation",
        "allocate and drop 64 bytes",
        {**ALLOCATE_64, "ffi.new": "ffi_new('char[64]')", "np.zeros": "zeros(64, uint8)"},
        {"ffi.new": 1, "ffi.gc(malloc, free)": 1 / 1.3},
    ),
    *[
        job("Allocation", work, {"tfptr": ours, "ffi.new": theirs}, {"ffi.new": 1})
        for work, ours, theirs in [
            ("allocate and drop 3 kB", "BytePointer(3000)", "ffi_new('char[3000]')"),
            ("allocate and drop 30 kB", "BytePointer(30_000)", "ffi_new('char[30000]')"),
            ("allocate and drop 300 kB", "BytePointer(300_000)", "ffi_new('char[300000]')"),
            ("allocate and drop a struct", "Point()", "ffi_new('struct point *')"),
            ("allocate 3 kB and read", "FloatPointer(750).get(5)", "ffi_new('float[750]')[5]"),
            ("a fresh out-parameter, read once", "IntPointer(1).get()", "ffi_new('int *')[0]"),
        ]
    ],
    job(
        "Allocation",
        "allocate and drop 64 bytes from an `Arena`",
        {
            "tfptr": "for _ in range(10_000): allocate(BytePointer, 64)\narena.reset()",
            "ffi.gc(malloc, free)": "for _ in range(10_000): ffi_gc(malloc(64), free)",
        },
        {"ffi.gc(malloc, free)": 1},
        "arena = Arena(); allocate = arena.allocate",
        10_000,
    ),
    job(
        "Allocation",
        "from an `Arena`, two types in turn, each",
        {
            "tfptr": "for _ in range(500): allocate(IntPointer, 16); allocate(DoublePointer, 5)\n"
            "arena.reset()",
            "ffi.new": "for _ in range(500): ffi_new('int[16]'); ffi_new('double[5]')",
        },
        {"ffi.new": 1.2},
        "arena = Arena(); allocate = arena.allocate",
        1000,
    ),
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

ELEMENTS = "p, a = FloatPointer(1000), zeros(1000, float32)"
INTEGERS = "p, a = IntPointer(1000), zeros(1000, int32)"
POINTS = "p, c, t = Point(), ffi_new('struct point *'), CtypesPoint()"
ACCESS = [
    *[
        job("Access", work, {"tfptr": ours, "NumPy": theirs}, {"NumPy": goal}, setup)
        for work, ours, theirs, goal, setup in [
            ("`get(i)`", "p.get(500)", "a[500]", 1.5, ELEMENTS),
            ("`p[i]`", "p[500]", "a[500]", 1.5, ELEMENTS),
            ("`put(i, v)`, float", "p.put(500, 1.5)", "a[500] = 1.5", 1.2, ELEMENTS),
            ("`put(i, v)`, int", "p.put(500, 7)", "a[500] = 7", 1.2, INTEGERS),
            ("`position(i).get()`", "p.position(500).get()", "a[500]", 0.8, ELEMENTS),
            ("slice", "p[10:20]", "a[10:20]", 0.8, ELEMENTS),
            ("cast", "IntPointer(p)", "a.view(int32)", 1, ELEMENTS),
        ]
    ],
    job(
        "Access",
        "iterate, each",
        {"tfptr": "for _ in p: 0", "NumPy": "for _ in a: 0"},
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
        {"tfptr": "p.x(3)", "cffi": "c.x = 3", "ctypes": "t.x = 3"},
        {"cffi": 1},
        POINTS,
    ),
    job(
        "Access",
        "text to C and back",
        {
            "tfptr": "BytePointer(text).getString()",
            "cffi": "ffi_string(ffi_new('char[]', text.encode())).decode()",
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
            "cffi": "frombuffer(ffi_buffer(ffi_new('float[16]')), float32)",
        },
        {"cffi": 1.3},
    ),
    job(
        "Views",
        "pass memory to C",
        {"tfptr": "lib.memcmp(p.cdata, c, 0)", "NumPy": "lib.memcmp(from_buffer(a), c, 0)"},
        setup=f"{ELEMENTS}; c = ffi_new('int *')",
    ),
    job(
        "Views",
        "wrap an array",
        {"tfptr": "FloatPointer(a)", "cffi": "from_buffer('float[]', a)"},
        {"cffi": 1},
        ELEMENTS,
    ),
]


def bulk(label, size):
    setup = (
        f"a, b = np.ones({size // 4}, float32), np.ones({size // 4}, float32)\n"
        "p, q = FloatPointer(a.size).put(a), FloatPointer(a.size).put(a); raw = a.view(uint8)"
    )
    return [
        job("Bulk", f"{work} {label}", {"tfptr": ours, "NumPy": theirs}, {"NumPy": 0.9}, setup)
        for work, ours, theirs in [
            ("put", "p.put(b)", "a[:] = b"),
            ("get", "p.get(b)", "b[:] = a"),
            ("fill", "p.fill(1)", "raw.fill(1)"),
            ("compare", f"Pointer.memcmp(p, q, {size})", "np.array_equal(a, b)"),
        ]
    ]


BULK = [
    *bulk("1 MiB", MIB),
    *bulk("100 MB", 100_000_000),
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

THREE_SETTERS = "Attrs().Capacity(8).Container('box').SharedName('name')"
ATTRS = job(
    "The queue",
    "`Attrs` with all four setters",
    {
        "tfptr": f"{THREE_SETTERS}.Shapes([[-1], [3, None]])",
        "itself without `Shapes`": THREE_SETTERS,
    },
    {"itself without `Shapes`": 1 / 3},
)


@rows(*ALLOCATION, *ACCESS, *VIEWS, *BULK, ATTRS)
def test_statement(contender, case, measure):
    statements, setup, per = case
    prepared = dict(names())
    exec(setup, prepared)
    measure.statement(statements[contender], prepared, per=per)


@row(
    "Allocation",
    "allocate and drop 64 bytes beside a busy Python thread",
    list(ALLOCATE_64),
    dict.fromkeys(list(ALLOCATE_64)[1:], 20),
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
ffi.cdef("void *malloc(size_t); void free(void *);")
libc = ffi.dlopen(None)
held = [None] * 500_000
before = tfptr.Pointer.physicalBytes()
for i in range(len(held)):
    held[i] = {}
print((tfptr.Pointer.physicalBytes() - before) / len(held))
"""
LIVE_64 = {
    "tfptr": "tfptr.BytePointer(64).put(0, 1)",
    "ffi.gc(malloc, free)": "ffi.gc(libc.malloc(64), libc.free)",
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
