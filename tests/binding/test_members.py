"""A struct's arrays, text and unsigned members, assignment to fields, and destructors."""

import random
from pathlib import Path

import cffi
import numpy as np
import pytest

import tfptr
from tests.support import libc
from tfptr import ArgumentError, ArgumentTypeError, BoundsError, BytePointer, Pointer, Struct

ffi = cffi.FFI()
ffi.cdef("""
    struct record {
        char name[4]; wchar_t wide[4]; uint8_t digest[2]; unsigned counts[2]; char rows[2][3];
        float _Complex waves[2]; int position; unsigned short *more;
    };
    struct packet { size_t used; uint16_t body[]; };
    struct old_packet { size_t used; char body[0]; };
""")


class Record(Struct, ctype=ffi.typeof("struct record")): ...


class Packet(Struct, ctype=ffi.typeof("struct packet")): ...


class OldPacket(Struct, ctype=ffi.typeof("struct old_packet")): ...


def test_an_array_member_reaches_only_its_own_elements():
    record = Record(2)
    stored = tfptr.PointerPointer([record.counts()]).get(tfptr.IntPointer)
    for member in (
        record.counts(),
        record.counts().capacity(100),
        record.counts().getPointer(),
        stored,
    ):
        assert member.get(1) == 0
        for index in -1, 2:
            with pytest.raises(BoundsError):
                member.get(index)
    with pytest.raises(BoundsError):
        record.name().putString("four")
    member = record.counts()
    record.close()
    assert not member and stored.get() == 0


@pytest.mark.parametrize(("kind", "length"), [(Packet, 3), (OldPacket, 6)])
def test_a_flexible_member_reaches_the_end_of_the_allocation(kind, length):
    packet = BytePointer(8 + 6).getPointer(kind).body(length - 1, 7)
    assert len(packet.body()) == length and packet.body()[-1] == 7 and len(kind().body()) == 0
    assert packet.body([1, 2]).body()[:2].tolist() == [1, 2]
    for mistake in lambda: packet.body(length), lambda: packet.body([0] * (length + 1)):
        with pytest.raises(BoundsError):
            mistake()


def test_a_foreign_flexible_member_takes_a_stated_size():
    packet = Packet(libc.calloc(1, 16)).capacity(1)
    assert packet.body().capacity(4).tolist() == [0] * 4
    libc.free(packet.cdata)


def test_a_character_array_reads_to_its_terminator_or_its_end():
    record = Record().name("abc").name("d").wide("é😀").rows(1, "xy").digest(b"\0\1")
    assert (record.name().getString(), bytes(record.name())) == ("d", b"d\0\0\0")
    assert (record.wide().getString(), record.rows(1).getString()) == ("é😀", "xy")
    assert record.digest().getStringBytes() == b"\0\1"  # these are not characters
    record.name(b"full")
    assert record.name().getString() == record.name().limit(0).getString() == "full"
    with pytest.raises(BoundsError, match="terminator"):
        record.name("long")
    assert record.name(Path("a")).name().getString() == "a"


def test_unsigned_and_complex_members_read_as_such():
    record = (
        Record().counts([2**32 - 1]).digest(0, 200).waves(1, 1 + 2j).more(np.array([60000], "H"))
    )
    assert record.counts().tolist() == [2**32 - 1, 0] and record.digest()[0] == 200
    assert record.waves().tolist() == [0, 1 + 2j] and record.more().get() == 60000
    assert isinstance(record.counts(), tfptr.IntPointer) and isinstance(
        record.digest(), BytePointer
    )


def test_assignment_writes_the_field(s):
    record, shelf = Record(), s.Shelf()
    record.name, record.counts, record.position, shelf.count = "ab", np.array([1, 2]), 3, np.int8(4)
    shelf.label, shelf.visit = "top", lambda shelf: shelf.count()
    assert (record.name().getString(), record.counts(1), record.position_(), record.position()) == (
        "ab",
        2,
        3,
        0,
    )
    assert (s.c.shelf_visit(shelf), shelf.label().getString()) == (4, "top")
    for name, value in ("counts", 1), ("counts", [1, -1]), ("position_", 2**31), ("name", None):
        with pytest.raises(tfptr.Error):
            setattr(record, name, value)
    assert record.counts().tolist() == [1, 2]


def test_a_misspelt_field_is_not_taken_for_an_attribute():
    record = Record()
    with pytest.raises(AttributeError, match="did you mean 'counts'"):
        record.count = 1
    record.source = record._name = "mine"
    assert vars(record) == {"source": "mine", "_name": "mine"}


def test_a_pointer_field_checks_the_type(s):
    for value in tfptr.IntPointer(1), np.zeros(1), s.Box(), "text", 4096, s.ffi.new("int *"):
        with pytest.raises(ArgumentTypeError):
            s.Shelf().weights(value)
    for value in np.ones(1, "f"), [1], s.ffi.new("float *", 1), Pointer(tfptr.FloatPointer([1])):
        assert s.Shelf().weights(value).weights().get() == 1


def test_an_opaque_struct_points_to_handle(s):
    with pytest.raises(ArgumentError, match="Handle"):

        class Wrong(Struct, ctype=s.ffi.typeof("shop")): ...


def test_deferred_destructors_run_newest_first_on_a_whole_struct(s):
    escaped = []
    shelf = (
        s.Shelf()
        .label("a")
        .defer(s.lib.shelf_end)
        .defer(lambda own: escaped.append(own.label("b")))
    )
    shelf.defer(s.c.shelf_end)
    view = shelf.numpy()
    shelf.close()
    assert s.history() == ""
    del view
    assert s.history() == "ab" and escaped[0].isNull()
    with tfptr.Arena() as arena:
        arena.allocate(s.Shelf).defer(s.lib.shelf_end).defer(lambda own: own.label("c"))
    assert s.history() == "c"


def test_defer_refuses_what_would_crash(s):
    for destructor in s.lib.shop_close, s.lib.order_free, libc.free, None:
        with pytest.raises(tfptr.Error):
            s.Shelf().defer(destructor)
    with pytest.raises(ArgumentError, match="own"):
        s.Shelf(bytearray(s.Shelf().sizeof())).defer(s.lib.shelf_end)


def test_adopt_calls_a_deallocator_as_it_is_declared(s):
    with s.shop() as shop:
        for kind in Pointer, s.Order:
            out = s.ffi.new("order **")
            s.lib.order_new(shop.cdata, 1, out)
            kind.adopt(out[0], 0, s.lib.order_free).close()
        assert s.history() == "11"
        for _ in range(2):  # the second time, tfptr knows the function
            Pointer.adopt(s.lib.shop_new(b"a"), 0, s.lib.shop_close).close()
            for address in s.ffi.cast("order *", 4096), s.c.shop_shelf(shop):
                with pytest.raises(ArgumentTypeError, match="cannot free"):
                    Pointer.adopt(address, 0, s.lib.shop_close)
        for deallocator in s.lib.order_free, libc.abs, s.lib.box_volume:
            with pytest.raises(ArgumentTypeError, match="cannot free"):
                Pointer.adopt(4096, 0, deallocator)


@pytest.mark.parametrize("packed", [False, True])
def test_bit_fields_agree_with_cffi(packed):
    own, choose = cffi.FFI(), random.Random(0)
    widths = "unsigned a : 3; int b : 5; long long c : 40; _Bool d : 1; int e : 1;"
    wide = "" if packed else "uint64_t f : 63; int64_t g : 63; uint8_t h : 7; short i : 9;"
    own.cdef(f"struct bits {{ {widths} {wide} }};", packed=packed)

    class Bits(Struct, ctype=own.typeof("struct bits")): ...

    room = own.new("struct bits[2]")  # cffi writes a whole word, past the end of a packed struct
    ours, theirs = Bits(), room + 0
    for _ in range(2000):
        name, member = choose.choice(own.typeof("struct bits").fields)
        power = 2 ** choose.randint(0, member.bitsize)
        value = choose.choice([power, power - 1, -power, -power - 1])
        try:
            setattr(theirs, name, value)
        except OverflowError:
            with pytest.raises(tfptr.RangeError):
                getattr(ours, name)(value)
        else:
            setattr(ours, name, value)
        assert getattr(ours, name)() == getattr(theirs, name)
        assert own.buffer(ours.cdata, ours.sizeof())[:] == own.buffer(theirs)[:]
    with pytest.raises(tfptr.ReadOnlyError):
        Bits(bytes(ours.sizeof())).a(1)
    ours.close()
    with pytest.raises(tfptr.NullPointerError):
        ours.a()


def test_a_bit_field_may_fill_its_word():
    own = cffi.FFI()
    own.cdef("struct words { uint64_t a : 64; int64_t b : 64; };")

    class Words(Struct, ctype=own.typeof("struct words")): ...

    words = Words().a(2**64 - 1).b(np.int64(-31))
    assert (words.a(), words.b()) == (2**64 - 1, -31)


def test_a_whole_array_is_written_alike_from_any_sequence():
    for kind in list, tuple, np.array, iter:
        record = Record().counts([7, 8]).counts(kind([5]))
        assert record.counts().tolist() == [5, 0]
        for wrong, error in ([1, 2, 3], BoundsError), ([1, -1], tfptr.RangeError):
            with pytest.raises(error):
                record.counts(kind(wrong))
        assert record.counts().tolist() == [5, 0]
    for text, stored in (b"abcd", b"abcd"), ("é", b"\xc3\xa9\0\0"), ("a\0b", b"a\0b\0"):
        record = Record().name(b"wxyz").name(text)
        assert ffi.buffer(record.cdata[0].name)[:] == stored
