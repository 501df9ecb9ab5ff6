"""Interrupts in structs, pairs, vectors, callbacks, handles and calls."""

import cffi
import pytest

import tfptr
from tests.interrupting import Case, check
from tests.support import LIBC, libc

ffi = cffi.FFI()
ffi.cdef("""
    struct point { int x; unsigned y : 4; };
    struct node {
        struct point first; struct point row[2];
        const char *name; struct node *next; int (*visit)(int);
    };
    typedef struct block block;
    int posix_memalign(block **, size_t, size_t);
    block *calloc(size_t, size_t);
    void *memset(void *, int, size_t);
    void qsort_r(void *, size_t, size_t, int (*)(int *, int *, void *), void *);
    int rand_r(struct point *);
    struct entry { struct point *first; struct point second; };
""")


class Point(tfptr.Struct, ctype=ffi.typeof("struct point")): ...


class Node(tfptr.Struct, ctype=ffi.typeof("struct node")): ...


class Entry(tfptr.Pair, ctype=ffi.typeof("struct entry")): ...


class Points(tfptr.PointerVector, element=Point): ...


class Entries(tfptr.PairVector, element=Entry): ...


class Visit(tfptr.FunctionPointer, ctype="int (*)(int)"): ...


class Block(tfptr.Handle, ctype=ffi.typeof("block *"), free=libc.free): ...


def noting(log):
    """A class of handles to nothing, whose destructor is interpreted."""

    class Noted(tfptr.Handle, ctype="void *", free=lambda pointer: log.append("freed")): ...

    return Noted


NAMES = {each.__name__: each for each in (Point, Node, Entry, Points, Entries, Visit, Block)} | {
    "ffi": ffi,
    "lib": (lib := ffi.dlopen(LIBC)),
    "c": tfptr.Library(ffi, lib),
    "noting": noting,
}

BLOCK = "h = Block(c.calloc(64, 1))"
FAMILY = (
    "_N = noting(log); h = _N(ffi.cast('void *', 8)); child = _N(ffi.cast('void *', 16), parent=h)"
)
LENT = f"{BLOCK}; p = h.borrow(BytePointer, h, 8)"

NODE = "n = Node().name(BytePointer('old')).next(Node()).visit(abs)"
OTHER = "Node().name(BytePointer('new')).first(Point().x(3))"
POINTS = "a, b, c = (Point().x(x) for x in (1, 2, 3))"
VECTOR = f"{POINTS}; v = Points([a, b])"
ITERATOR = f"{VECTOR}; i = v.begin()"
ENTRIES = f"{POINTS}; v = Entries([a, b], [b, a])"

CASES = [
    Case("", "Node(), Node(3)[1], Point().numpy()"),
    Case("p = Point()", "p.x(1)"),
    Case("p = Point()", "p.y(1)"),
    Case(NODE, "n.name(BytePointer('new'))"),
    Case(NODE, "n.name(None)"),
    Case(NODE, f"n.next({OTHER})"),
    Case(NODE, "n.first(Point().x(1).y(2))"),
    Case(NODE, "n.row(1, Point().x(1).y(2))", also="n.row(1)"),
    Case(NODE, "n.visit(lambda x: x + 1)", also="n.visit().call(-5)"),
    Case(NODE, f"n.put({OTHER})"),
    Case(NODE, f"n[0] = {OTHER}"),
    Case(NODE, "n.close()"),
    Case("p = Point().x(1)", "pickle.loads(pickle.dumps(p)), copy.copy(p)"),
    Case(
        "_c = ffi.new('struct node *'); Node(_c).name(BytePointer('old'))",
        "Node(_c).name(BytePointer('new'))",
        also="ffi.string(_c.name), Node(_c).name()",
    ),
    # Pairs
    Case(POINTS, "Entry(a, b)"),
    Case(f"{POINTS}; e = Entry(a, b)", "e.put(b, c)"),
    # Callbacks
    Case("", "Visit(lambda x: x + 1)"),
    Case("f = Visit(lambda x: x + 1)", "f.call(1), f(2)"),
    Case("f = Visit(lambda x: x + 1); c = f.cdata", "c(1)"),
    Case("f = Visit(lambda x: x + 1)", "f.close()"),
    Case("f = Visit(lambda x: x + 1); _c = f.cdata", "with f: _c(1)", steps=("f.close()",)),
    Case("", "c.qsort_r(IntPointer([2, 1]), 2, 4, lambda a, b, data: data[0], [1])"),
    Case("", "UserData([])"),
    # Handles and calls
    Case("", "Library(ffi, lib).memset(bytearray(4), 1, 4)"),
    Case("h = Block()", "c.posix_memalign(h, 64, LARGE)", watches_heap=True),
    Case(f"{BLOCK}; child = Block(parent=h)", "c.posix_memalign(child, 64, 64)"),
    Case(BLOCK, "h.close()"),
    Case(BLOCK, "del h"),
    Case(FAMILY, "h.close()"),
    Case(FAMILY, "del h, child"),
    Case(BLOCK, "h.borrow(BytePointer, h, 8).numpy()"),
    Case(BLOCK, "h.keep(IntPointer(4)), h.keep(bytearray(4)), h.keep({})"),
    Case(LENT, "h.invalidate()"),
    Case(LENT, "h.close()"),
    Case("p = Point()", "p.defer(c.rand_r)"),
    Case("p = Point().defer(lambda point, log=log: log.append(1))", "p.close()"),
    Case("n = Node()", "n.name = 'text'"),
    # Vectors
    Case(POINTS, "Points(), Points(3), Points([a, b]), Points(a)"),
    Case(VECTOR, "v.push_back(c)"),
    Case(VECTOR, "v.push_back(Point().x(4))"),
    Case(VECTOR, "v.pop_back()"),
    Case(VECTOR, "v.put(1, c)"),
    Case(VECTOR, "v.put(c)"),
    Case(VECTOR, "v.put([c, b, a])"),
    Case(VECTOR, "v[0] = c"),
    Case(VECTOR, "v.get(1), v.get(), v[:1], list(v)"),
    Case(VECTOR, "v.resize(40)"),
    Case(VECTOR, "v.resize(1)"),
    Case(VECTOR, "v.clear()"),
    Case(VECTOR, "v.close()"),
    Case(VECTOR, "v.begin(), v.end()"),
    Case(ITERATOR, "i.increment()"),
    Case(ITERATOR, "i.get()"),
    Case(ITERATOR, "v.insert(i, c)"),
    Case(ITERATOR, "v.erase(i)"),
    Case(POINTS, "Entries(2), Entries([a, b], [b, a])"),
    Case(ENTRIES, "v.first(0, c)"),
    Case(ENTRIES, "v.second(0, c)"),
    Case(ENTRIES, "v.put([c, c], [c, c])"),
    Case(ENTRIES, "v[1] = c, c"),
    Case(f"{ENTRIES}; reference = v.second(0)", "v.resize(40)"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)
