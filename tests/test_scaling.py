"""Ten times the work takes about ten times as long."""

import gc
import pickle
import sys
from time import perf_counter, process_time

import cffi
import numpy as np
import pytest

import tfptr
from tests.interrupting import namespace, quiet_collector

# Linear work gives 10, and quadratic 100. The rest is room for caches and for a busy machine.
MAX_RATIO = 35
# Windows counts processor time in steps of 16 ms.
clock = perf_counter if sys.platform == "win32" else process_time

ffi = cffi.FFI()
ffi.cdef("struct node { struct node *next; };")


class Node(tfptr.Struct, ctype=ffi.typeof("struct node")): ...


def scoped_rows():
    with tfptr.PointerScope():
        yield


NAMES = {"Node": Node, "ffi": ffi, "gc": gc, "np": np, "pickle": pickle, "scoped_rows": scoped_rows}
NAMES |= {"Attrs": tfptr.PaddingFIFOQueue.Attrs, "nothing": lambda *arguments: None}

POINTERS = "ps = [IntPointer(1) for _ in range(n)]"
SCOPED = f"s = PointerScope(); {POINTERS}"
WORDS = "w = PointerPointer([str(i) for i in range(n)])"
DEVICES = "d = Device('a', 'CPU'); v = DeviceVector([d] * n)"
CHAIN = "p = None\nfor _ in range(n): p = Node().next(p)"
CYCLE = "c = []; c.append(BytePointer.adopt(4096, 1, lambda address, c=c: None){})"
EACH = "for i in range(n): "

# By name: what is prepared, and what is timed, for a size n.
WORK = {
    "keep pointers": ("", POINTERS),
    "close pointers oldest first": (POINTERS, "for p in ps: p.close()"),
    "views of one pointer": ("p = IntPointer(4)", "vs = [p.numpy() for _ in range(n)]; del vs"),
    "a slice of each slice": ("p = IntPointer(n + 1)", EACH + "p = p[1:]; p.get()"),
    "a wrapper of each view": ("p = BytePointer(8)", EACH + "p = BytePointer(p.numpy()); p.get()"),
    "a borrower of each borrower": (
        "p = BytePointer(8)",
        EACH + "p = BytePointer.adopt(p); p.get()",
    ),
    "iterate": ("p = IntPointer(20 * n)", "sum(p)"),
    "deallocators on one pointer": (
        "p = IntPointer(1)\nclass D:\n  def deallocate(self): pass",
        EACH + "p.deallocator(D())\np.close()",
    ),
    "background deallocators": (
        "",
        EACH
        + "BytePointer.adopt(4096, 1, nothing, background=True)\nPointer.deallocateReferences()",
    ),
    "malloc, then free": ("", "for p in [Pointer.malloc(8) for _ in range(n)]: Pointer.free(p)"),
    "strtok": (
        "p, s = BytePointer('word ' * n), BytePointer(' '); BytePointer.strtok(p, s)",
        "while BytePointer.strtok(None, s): pass",
    ),
    **{
        f"{name} along a text": (
            "p, s = BytePointer('some words,' * n), BytePointer(',')",
            EACH + f"BytePointer.{name}(p.position(11 * i), {argument})",
        )
        for name, argument in {"strchr": "44", "strstr": "s", "strcspn": "s", "strcmp": "s"}.items()
    },
    "short texts in a long buffer": (
        "p = BytePointer(b'word\\0' * n)",
        EACH + "BytePointer.strlen(p.position(5 * i))",
    ),
    # Scopes and arenas
    "fill a scope and close it": ("", f"{SCOPED}; s.close()"),
    "close a scope's pointers early": (SCOPED, "for p in ps: p.close()"),
    "keep": (SCOPED, "for p in ps: s.keep(p)"),
    "detach": (SCOPED, "for p in ps: s.detach(p)"),
    "attach one pointer often": (
        "p = IntPointer(1); s = PointerScope()",
        EACH + "s.attach(p)\ns.close()",
    ),
    "scopes in turn": ("kept = []", EACH + "kept.append(PointerScope()); kept[-1].close()"),
    "abandoned scopes": ("", EACH + "PointerScope(); IntPointer(1)"),
    "suspended generators' scopes": (
        "gs = [scoped_rows() for _ in range(n // 4)]",
        "for g in gs: next(g); IntPointer(1)",
    ),
    "arena": ("a = Arena()", "ps = [a.allocate(IntPointer) for _ in range(n)]; a.reset()"),
    "defer": ("a = Arena()", EACH + "a.defer(nothing)\na.reset()"),
    "stores in an arena": ("a = Arena(); p = Node()", EACH + "a.allocate(Node).next(p)\na.reset()"),
    # Stored pointers
    "store each element": ("w = PointerPointer(n); p = IntPointer(1)", EACH + "w.put(i, p)"),
    "read each element": (WORDS, EACH + "w.getString(i)"),
    "copy each element": (WORDS, EACH + "Pointer.memcpy(w[i:], w[n - 1 - i :], 8)"),
    "zero each element": (WORDS, EACH + "w[i : i + 1].zero()"),
    "read elements that C has moved": (
        f"{WORDS}; view = w.numpy(); view[:] = view[::-1].copy()",
        EACH + "w.getString(i)",
    ),
    "replace elements that C has moved": (
        f"{WORDS}; view = w.numpy(); view[:] = view[::-1].copy()",
        EACH + "w.put(i, None)",
    ),
    "replace elements beside a view": (f"{WORDS}; view = w.numpy()", EACH + "w.put(i, 'new')"),
    "read foreign elements among stored ones": (
        f"{WORDS}; w.numpy()[::2] = 4096",
        EACH + "w.get(i)",
    ),
    "stores in many objects": (
        "p = Node(); bs = [bytearray(8) for _ in range(n)]",
        "for b in bs: Node(Pointer(b)).next(p)",
    ),
    "build a chain and free it": ("", f"{CHAIN}\ndel p"),
    "walk a chain": (CHAIN, "while p: p = p.next()"),
    "collect cycles": ("", EACH + CYCLE.format("") + "\ndel c; gc.collect()"),
    "collect cycles through views": (
        "",
        EACH + CYCLE.format(".asByteBuffer()") + "\ndel c; gc.collect()",
    ),
    # Vectors, buffers and allocators
    "push_back": ("d = Device('a', 'CPU'); v = DeviceVector()", EACH + "v.push_back(d)"),
    "pop_back": (DEVICES, EACH + "v.pop_back()"),
    "grow by one": ("v = TensorHandleTF_OutputPairVector()", EACH + "v.resize(i)"),
    "slice a vector": (DEVICES, "for i in range(0, n, 4): v[i : i + 4]"),
    "insert at the end": (DEVICES, "for _ in range(n // 4): v.insert(v.end(), d)"),
    "walk an iterator": (DEVICES, "it = v.begin()\nfor _ in range(n // 4): it.increment().get()"),
    "data deallocators": (
        "",
        "bs = [TF_Buffer().data_deallocator(nothing) for _ in range(n // 4)]; del bs",
    ),
    "an array of buffers": (
        "b = TF_Buffer(n); p = BytePointer(1)",
        EACH + "b[i].data(p).length(1)\nb.close()",
    ),
    "shapes": (
        "shapes = [[1, 2, 3, 4, 5, 6, -1]] * (n // 4)",
        "pickle.dumps(Attrs().Shapes(shapes))",
    ),
    "a chain of setters": ("a = Attrs().Container('a')", EACH + "a = a.Capacity(i)"),
    "named queues": (
        "attrs = [Attrs().Shapes([[-1]]).SharedName(f's{i:07}') for i in range(n // 2)]",
        "queues = [PaddingFIFOQueue([np.int32], each) for each in attrs]",
    ),
    "raw allocations": (
        "t = TrackingAllocator(cpu_allocator(), True)",
        "for p in [t.AllocateRaw(8, 8) for _ in range(n)]: t.RequestedSize(p); t.DeallocateRaw(p)",
    ),
    "trace and report": ("", f"with trace() as t: {POINTERS}\nt.report()"),
    "trace an arena": (
        "a = Arena()",
        "with trace():\n  " + EACH + "a.allocate(IntPointer)\na.reset()",
    ),
}


def seconds(setup, work, size):
    names, code = namespace({**NAMES, "n": size}), compile(work, "<work>", "exec")
    exec(setup, names)
    start = clock()
    exec(code, names)
    elapsed = clock() - start
    names.clear()
    return elapsed


@pytest.mark.parametrize(("setup", "work"), WORK.values(), ids=list(WORK))
def test_nothing_is_superlinear(setup, work):
    ratios = []
    with quiet_collector():
        seconds(setup, work, 16)
        while len(ratios) < 3 and min(ratios, default=MAX_RATIO) >= MAX_RATIO:
            ratios.append(seconds(setup, work, 20_000) / seconds(setup, work, 2000))
    assert min(ratios) < MAX_RATIO
