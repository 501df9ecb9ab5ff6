"""Struct, Pair and the vectors, declared from a user's own cffi types."""

import copy

import cffi
import numpy as np
import pytest

import tfptr
from tests.support import LIBC, Ledger, churn, collector_off
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    IntPointer,
    NullPointerError,
    Pair,
    PairVector,
    Pointer,
    PointerVector,
    RangeError,
    Struct,
)

ffi = cffi.FFI()
ffi.cdef(
    """
    struct point { int x; double y; };
    struct node { struct node *next; int value; };
    union number { int whole; float real; };
    enum colour { RED, GREEN };
    struct opaque;
    struct everything {
        _Bool flag; char letter; unsigned char byte; uint64_t large; enum colour colour;
        int position; unsigned bits : 3; long double precise; double _Complex wave;
        char name[4]; short grid[2][2]; struct point origin; struct point corners[2];
        union number number; union number numbers[2];
    };
    struct links {
        float *floats; char **texts; void *anything; struct opaque *handle; struct inner *inner;
        int (*function)(int); int *slots[2];
    };
    struct inner { int depth; };
    struct message { int size; char text[]; };
    struct edge { struct node *first; double second; };
    struct halves { int first; int second; };
    struct bytes { char first; char second; };
    """
)


class Point(Struct, ctype=ffi.typeof("struct point")):
    pass


class Node(Struct, ctype="struct node *", ffi=ffi):
    pass


class Everything(Struct, ctype="struct everything", ffi=ffi):
    pass


class Links(Struct, ctype="struct links", ffi=ffi):
    pass


class Edge(Pair, ctype="struct edge", ffi=ffi, fields={"first": Node}):
    pass


class EdgeVector(PairVector, element=Edge):
    pass


class NodeVector(PointerVector, element=Node):
    pass


def test_accessors_chain_and_follow_the_position():
    points = Point(3)
    assert points.position(2).x(1).y(2.5) is points
    assert (points.x(), points.y(), points.position(0).x()) == (1, 2.5, 0)
    assert (points.cdata[2].x, points.sizeof(), points.offsetof("y")) == (1, 16, 8)
    assert "double y" in Point.y.__doc__
    with pytest.raises(BoundsError):
        points.position(3).x()


def test_a_struct_shares_c_memory_and_arrays():
    native = ffi.new("struct point[]", [(1, 2), (3, 4)])
    assert [point.x() for point in Point(native)] == [1, 3]
    assert Point(native + 1).capacity(1).y() == 4
    array = Point(native).numpy().copy()
    Point(array)[1].x(9)
    assert array["x"].tolist() == [1, 9] and len(Point(bytearray(32))) == 2
    assert Point(array).__buffer__(0).nbytes == 32
    for bad in np.zeros(2), np.zeros(0), "text":
        with pytest.raises(ArgumentTypeError):
            Point(bad)
    with pytest.raises(ArgumentError, match="shares memory"):
        Point(array, allocator=tfptr.cpu_allocator())


def test_a_struct_array_is_a_sequence():
    points = Point(3)
    points[0] = Point().x(1)
    points[1:] = [Point().x(2), Point().x(3)]
    points[::-1] = points
    assert [each.x() for each in points] == [3, 2, 1] and points[1:][-1].x() == 1
    for bad in [Point(), Node()], [Point(), None], [Point()]:
        with pytest.raises(tfptr.Error):
            points[:2] = bad
    assert copy.deepcopy(points).numpy()["x"].tolist() == [3, 2, 1]
    with pytest.raises(ArgumentTypeError, match="cannot pickle"):
        copy.copy(Links())


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("flag", True, 2),
        ("letter", -128, 128),
        ("byte", 255, -1),
        ("large", 2**64 - 1, 2**64),
        ("colour", 1, 2**32),
        ("position_", -7, 1.5),
        ("bits", 7, 8),
        ("bits", 7, np.float32(1.5)),
        ("wave", 1 + 2j, "text"),
    ],
)
def test_each_kind_of_number(name, good, bad):
    field = getattr(Everything(), name)
    field(good)
    with pytest.raises((RangeError, ArgumentTypeError)):
        field(bad)
    assert field() == good


def test_nested_structs_unions_and_arrays():
    whole = Everything().precise(1.5).name(0, 97).origin(Point().x(4)).corners(1, Point().x(5))
    whole.origin().y(6)
    whole.number().real(1)
    whole.grid(1).put(1, 7)
    assert (float(whole.precise()), whole.name().limit(0).getString()) == (1.5, "a")
    assert (whole.corners(1).x(), len(whole.corners()), len(whole.numbers())) == (5, 2, 2)
    assert (whole.number().whole(), whole.grid().tolist()) == (0x3F800000, [0, 0, 0, 7])
    (row,) = whole.numpy()
    assert (row["origin"].tolist(), row["name"], row["grid"][1, 1]) == ((4, 6), b"a", 7)
    for index in -1, 4:
        with pytest.raises(BoundsError):
            whole.name(index)
    assert whole.grid(0, [1, 2]).grid().tolist() == [1, 2, 0, 7]
    origin = whole.origin()
    whole.close()
    assert origin.isNull()


def test_a_flexible_array_ends_with_the_allocation():
    class Message(Struct, ctype="struct message", ffi=ffi):
        pass

    message = BytePointer(6).getPointer(Message).text(1, 9)
    assert message.text(1) == message.text().get(1) == 9
    with pytest.raises(BoundsError):
        message.text(2)


def test_pointer_fields_are_read_as_the_fitting_class():
    record, block = Links(), BytePointer(16)
    assert record.floats() is None and record.numpy().dtype["floats"] == np.uintp
    record.floats(block).texts(block).anything(block).handle(block).inner(block).slots(1, block)
    found = record.floats(), record.texts(), record.anything(), record.handle(), record.slots(1)
    expected = [tfptr.FloatPointer, tfptr.PointerPointer, Pointer, Pointer, IntPointer]
    kinds = [type(each) for each in found]
    assert [kinds[0], kinds[1].__base__, *kinds[2:]] == expected
    assert [text.getString() for text in Links().texts(["a", "b"]).texts()[:2]] == ["a", "b"]
    assert record.inner().depth(3).depth() == block.getInt() == 3
    assert record.function(lambda number: number + 1).function()(1) == 2
    assert record.cdata[0].function(2) == 3
    with pytest.raises(ArgumentTypeError, match="must be a Node"):
        Edge().first(Point())


def test_a_struct_that_points_to_itself_is_no_cycle():
    ledger = Ledger()
    with collector_off():
        nodes = Node(2)
        nodes[0].next(nodes[1].value(5))
        nodes[1].next(nodes[0])
        assert nodes.next().next().next().value() == 5
        other = Node().put(nodes[0])
        del nodes
        assert other.next().value() == 5
        del other
        assert ledger.settled


def test_what_is_stored_in_foreign_memory_lives_with_the_pointer_that_led_there():
    ledger, tail = Ledger(), ffi.new("struct node *")
    with collector_off():
        head = Node()
        head.cdata[0].next = tail
        head.next().capacity(1).next(Node().value(8))
        churn(16)
        assert head.next().capacity(1).next().value() == 8
        head.next().capacity(1).next(head)
        assert head.next().capacity(1).next().address() == head.address()
        del head
        assert ledger.settled


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        (Struct, {"ctype": "struct point"}, "ffi="),
        (Struct, {"ctype": "int"}, "must be a struct"),
        (Struct, {"ctype": 5}, "cffi type"),
        (Struct, {"ctype": ffi.typeof("struct opaque")}, "opaque"),
        (Struct, {"ctype": ffi.typeof("struct node"), "fields": {"nxt": Node}}, "no field"),
        (Pair, {"ctype": ffi.typeof("struct point")}, "first and second"),
        (PairVector, {"element": Point}, "a Pair class"),
        (PointerVector, {"element": int}, "Pointer class"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(base, options, message):
    with pytest.raises(tfptr.Error, match=message):
        type("Bad", (base,), {}, **options)


@pytest.mark.parametrize("base", [Struct, Pair, PointerVector, PairVector])
def test_a_base_cannot_be_made(base):
    with pytest.raises(ArgumentTypeError, match="declare a subclass"):
        base()


def test_a_pair():
    edge = Edge(Node().value(1), 2.5)
    assert (edge.first().value(), edge.second(), edge.offsetof("second")) == (1, 2.5, -1)
    with pytest.raises(ArgumentTypeError):
        edge.put(None, "text")
    assert Edge().put(edge).first().value() == 1
    assert edge.put(None, 3).first() is None and edge.put(BytePointer(16)).second() == 0
    with pytest.raises(NullPointerError):
        edge.put(None)


def test_vectors_of_a_user_s_types():
    nodes = NodeVector([Node().value(1), Node().value(2)])
    edges = EdgeVector(nodes, [0.5, 1.5])
    del nodes
    churn(16)
    assert [(node.value(), weight) for node, weight in edges] == [(1, 0.5), (2, 1.5)]
    with pytest.raises(ArgumentTypeError, match="another kind of vector"):
        NodeVector(edges).size()


@pytest.mark.parametrize("name", ["halves", "bytes"])
def test_vectors_of_pairs_that_are_not_whole_words(name):
    pair = type("Small", (Pair,), {}, ctype=f"struct {name}", ffi=ffi)
    vector = type("Smalls", (PairVector,), {}, element=pair)([1, 2, 3], [4, 5, 6])
    vector.resize(40)
    vector[-1] = (7, 8)
    assert [vector[2], vector[3], vector[39]] == [(3, 6), (0, 0), (7, 8)]


def test_what_ffi_new_made_has_a_known_size():
    class Place(Struct, ctype=ffi.typeof("struct point")):
        pass

    place = Place(ffi.new("struct point *", [1, 2]))
    assert (place.x(), place.y(), len(place)) == (1, 2.0, 1)
    with pytest.raises(BoundsError):
        IntPointer(ffi.new("int *")).capacity(2).get(1)


def test_a_pair_takes_keywords_and_an_allocator():
    base = tfptr.cpu_allocator()
    tracker = tfptr.TrackingAllocator(base, True)
    empty = tfptr.WrappedAllocator(allocator=tracker)
    full = tfptr.WrappedAllocator(first=base, second=tracker, allocator=tracker)
    assert (empty.first(), full.first(), tracker.GetSizes()[2]) == (None, base, 32)


def test_a_pointer_pointer_fits_any_out_parameter():
    library = cffi.FFI()
    library.cdef("long strtol(const char *, char **, int);")
    text, end = BytePointer("12x"), tfptr.PointerPointer(1)
    assert library.dlopen(LIBC).strtol(text.cdata, end.cdata, 10) == 12
    assert end.get().address() == text.address() + 2
