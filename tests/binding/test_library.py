"""What a Library's functions take and give, in both of cffi's modes."""

import array
import ctypes
import enum
import errno
import os
from pathlib import Path

import cffi
import numpy as np
import pytest

import tfptr
from tests.support import LIBC, Ledger, churn, ffi, libc
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    DoublePointer,
    FloatPointer,
    IntPointer,
    Library,
    NullPointerError,
    Pointer,
    PointerPointer,
    RangeError,
)


def test_constants_and_variables_are_cffi_s_own(s):
    assert (s.c.SHOP_VERSION, s.c.LARGE) == (3, 1) and "shop_new" in dir(s.c)
    s.c.shop_live += 5
    assert s.lib.shop_live == s.c.shop_live >= 5
    s.c.shop_live -= 5
    for mistake in lambda: s.c.shop_neu, lambda: setattr(s.c, "shop_life", 1):
        with pytest.raises(AttributeError):
            mistake()
    assert s.c.shop_new is s.c.shop_new and "shop_new" in repr(s.c.shop_new)


def test_check_gets_each_result_after_the_handles_are_filled(s):
    def check(result, name):
        if result == -1:
            raise OSError(name)
        return name, result

    checked, shop = Library(s.ffi, s.lib, check=check), s.Shop()
    assert checked.wide_length("ab") == ("wide_length", 2)
    with pytest.raises(OSError, match="shop_open"):
        checked.shop_open("", shop)
    assert shop


def test_errno_is_left_for_check():
    own = cffi.FFI()
    own.cdef("int remove(const char *);")
    c = Library(own, own.dlopen(LIBC), check=lambda result, name: own.errno)
    assert c.remove(Path("/no/such/folder")) == errno.ENOENT


@pytest.mark.parametrize(
    "make",
    [
        lambda: DoublePointer([1, 2, 3, 4]),
        lambda: DoublePointer([0, 1, 2, 3, 4]).position(1),
        lambda: Pointer(DoublePointer([1, 2, 3, 4])),
        lambda: np.array([[1.0, 2], [3, 4]]),
        lambda: np.array([[1.0, 2], [3, 4]], order="F"),
        lambda: array.array("d", [1, 2, 3, 4]),
        lambda: (ctypes.c_double * 4)(1, 2, 3, 4),
        lambda: ffi.new("double[]", [1, 2, 3, 4]),
        lambda: [1, 2.0, np.int8(3), np.float32(4)],
        lambda: (1, 2, 3, 4),
    ],
)
def test_numbers_come_in_any_container(s, make):
    assert s.c.sum_doubles(make(), np.int64(4)) == 10


@pytest.mark.parametrize(
    "make",
    [
        DoublePointer,
        lambda: FloatPointer(4),
        lambda: BytePointer(32),
        lambda: PointerPointer(4),
        lambda: np.zeros(4, np.float32),
        lambda: np.zeros(4, ">f8"),
        lambda: np.zeros(8)[::2],
        lambda: np.array([None] * 4),
        lambda: ffi.new("float[4]"),
        lambda: bytes(32),
        lambda: "text",
        lambda: 4096,
        lambda: 1.5,
        lambda: np.float64(1.5),
        lambda: ["a"],
        lambda: DoublePointer(4).position(5),
        object,
    ],
)
def test_other_memory_is_refused_by_name(s, make):
    with pytest.raises(tfptr.Error, match="sum_doubles"):
        s.c.sum_doubles(make(), 1)


def test_c_writes_into_arrays_of_the_declared_sign(s):
    counts, typed = np.zeros(2, np.uint32), Pointer.of(np.uint32)(2)
    s.c.fill_counts(counts, 2)
    s.c.fill_counts(typed, 2)
    assert counts.tolist() == typed.tolist() == [2**32 - 1, 2**32 - 2]
    with pytest.raises(ArgumentTypeError, match="expected uint32_t \\*, not IntPointer"):
        s.c.fill_counts(IntPointer(2), 2)


def test_text(s):
    class Name(str, enum.Enum):
        CAFE = "café"

    for text in "café", "café".encode(), Path("café"), BytePointer("café"), Name.CAFE:
        with s.shop(text) as shop:
            assert s.c.shop_name(shop).getString() == "café"
    assert s.c.wide_length("a😀") == 1 + 4 // s.ffi.sizeof("wchar_t")
    assert s.c.wide_length(Path("ab")) == 2
    assert s.c.total_length(["ab", b"c", Path("def"), BytePointer("g")]) == 7
    for bad in "a\0b", Path("a\0b"), "\ud800":
        with pytest.raises(ArgumentError):
            s.c.shop_new(bad)
    with pytest.raises(ArgumentError):
        s.c.wide_length("a\0b")


def test_a_name_that_is_not_utf_8_goes_back_as_it_came(s):
    with s.shop(os.fsdecode(b"a\xff")) as shop:
        assert s.c.shop_name(shop).getStringBytes() == b"a\xff"


def test_a_python_file_is_a_file_pointer(tmp_path):
    own = cffi.FFI()
    own.cdef("int fputs(const char *, FILE *); int fflush(FILE *);")
    c = Library(own, own.dlopen(LIBC))
    with open(tmp_path / "out", "w") as file:
        c.fputs("from C", file), c.fflush(file)
    assert (tmp_path / "out").read_text() == "from C"


def test_memory_of_unknown_size_is_never_taken_for_empty(s):
    with s.shop("abcdef") as shop:
        for measures_first in False, True:
            name = s.c.shop_name(shop)
            assert not measures_first or name.getString() == "abcdef"
            for read in bytes, list, BytePointer.tolist, lambda p: p[1:], lambda p: p[:-1]:
                with pytest.raises(BoundsError, match="unknown size"):
                    read(name)
            assert (bytes(name[:3]), name[1:4].getString(), bytes(name[:0])) == (b"abc", "bcd", b"")
            with pytest.raises(BoundsError):  # a slice says nothing of the whole
                bytes(name)
        assert name[:0].getString() == "" and list(s.c.shop_name(shop).capacity(0)) == []
    weights = s.Shelf().weights([1, 2]).weights()
    assert weights[:2].tolist() == [1, 2]
    for read in list, lambda p: p[:3]:
        with pytest.raises(BoundsError):
            read(weights)


def test_c_cannot_change_a_str():
    own = cffi.FFI()
    own.cdef("char *strcpy(char *, const char *); size_t strxfrm(char *, const char *, size_t);")
    c = Library(own, own.dlopen(LIBC))
    c.strcpy("a", "b"), c.strxfrm("c", "d", 2)
    assert ("a".encode()[0], "c".encode()[0]) == (97, 99)  # noqa: UP012


def test_a_pointer_into_an_argument_keeps_it_and_its_bounds(s):
    rest, text = PointerPointer(1), BytePointer("abcdef")
    found = [s.c.skip("".join(["abc", "def"]), 2, rest), s.c.skip(text, 2, None)]
    text.close()
    churn(7), [bytes([1]) * 6 for _ in range(100)]
    assert [each.getString() for each in found] == ["cdef", "cdef"] and rest.getString() == "cdef"
    with pytest.raises(BoundsError):
        found[0].capacity(100).get(5)


def test_numbers_are_checked(s):
    assert (
        s.c.mix("a", 200, 1.5, True, s.c.LARGE) == s.c.mix(97, np.uint8(200), 1, np.True_, 1) == 300
    )
    assert s.c.mix(b"a", s.ffi.cast("unsigned char", 200), np.float32(1), 1, 1) == 300
    good = [97, 1, 1.0, True, 0]
    for index, value in [(0, 300), (1, 256), (1, -1), (2, 1e39), (3, 2), (4, 2**40)]:
        with pytest.raises(RangeError, match=f"argument {index + 1} of mix"):
            s.c.mix(*good[:index], value, *good[index + 1 :])
    for index, value in [(0, "ab"), (1, 1.5), (1, np.float32(1)), (1, None), (2, "1"), (2, 1j)]:
        with pytest.raises(ArgumentTypeError, match=f"argument {index + 1} of mix"):
            s.c.mix(*good[:index], value, *good[index + 1 :])
    with pytest.raises(ArgumentTypeError, match="takes 5 arguments, not 4"):
        s.c.mix(*good[:4])


def test_variadic_functions(s):
    assert (
        s.c.add_extras("iiddsss", -1, np.int8(3), 0.5, np.float32(1.5), "ab", b"c", Path("d")) == 8
    )
    assert s.c.add_extras("is", s.ffi.cast("int", 2), BytePointer("abc")) == 5
    assert s.c.add_extras("iiis", np.True_, ctypes.c_int(3), np.array(4), np.str_("a")) == 9
    for arguments in (), ("i", 2**64), ("i", object()), ("d", np.longdouble(1)), ("d", 1j):
        with pytest.raises(tfptr.Error):
            s.c.add_extras(*arguments)


def test_structs_by_value(s):
    box = s.Box().width(2).height(3)
    for given in (
        box,
        s.Box(2).position(1).put(box),
        [2, 3],
        {"width": 2, "height": 3},
        box.cdata[0],
    ):
        assert s.c.box_volume(given) == 6
    wider = s.c.box_resize(lambda given: given.width(given.width() * 5), box)
    assert (type(wider), wider.width(), box.width()) == (s.Box, 10, 2)
    for bad in None, s.Shelf(), s.Box(1).position(1), {"depth": 1}, 5:
        with pytest.raises(tfptr.Error):
            s.c.box_volume(bad)
    with pytest.raises(ArgumentTypeError):
        s.Shelf(box.cdata[0])


def test_a_struct_pointer_must_reach_a_whole_struct(s):
    assert (
        s.c.shelf_end(s.Shelf())
        == s.c.shelf_end(s.Shelf(2).numpy())
        == s.c.shelf_end([s.Shelf()])
        == 0
    )
    with pytest.raises(BoundsError):
        s.c.shelf_end(Pointer(bytearray(8)))
    with pytest.raises(ArgumentTypeError):
        s.c.shelf_end(s.Box())


def test_a_returned_struct_can_be_read_at_once(s):
    with s.shop() as shop:
        shelf = s.c.shop_shelf(shop)
        assert (type(shelf), shelf.label().getString()) == (s.Shelf, "corner")
        with pytest.raises(BoundsError):
            shelf.position(1).count()


def test_small_numbers_mark_a_function(s):
    assert [s.c.marker_of(each) for each in (-1, 0, 1, None)] == [-1, 0, 1, 0]
    assert s.c.marker_of(libc.free) == tfptr.FunctionPointer(libc.free).address()
    for bad in 2, "free", BytePointer(8), Pointer(BytePointer(8)), libc.qsort, tfptr.UserData(abs):
        with pytest.raises(ArgumentTypeError):
            s.c.marker_of(bad)


def test_an_argument_is_pinned_for_the_call():
    c, numbers, ledger = Library(ffi, libc), IntPointer([3, 1, 2]), None

    def compare(left, right):
        numbers.close()
        churn(12)
        seen.append(ledger.pinned)
        return 0

    seen, ledger = [], Ledger()
    c.qsort(numbers, 3, 4, compare)
    assert set(seen) == {12} and ledger.pinned == 0
    with pytest.raises(NullPointerError):
        c.qsort(numbers, 3, 4, compare)


def test_free_is_refused_for_memory_that_has_an_owner():
    c = Library(ffi, libc)
    for owned in BytePointer(8), BytePointer.adopt(libc.malloc(8), 8, libc.free), bytearray(8):
        with pytest.raises(ArgumentError):
            c.free(owned)
    with pytest.raises(ArgumentError):
        c.free(b"Python's own")
    assert c.free(c.malloc(8)) is None and c.free(None) is None


def test_any_pointer_that_c_gave_goes_back():
    own = cffi.FFI()
    own.cdef("void *labs(void *); void *mmap(void *, size_t, int, int, int, long);")
    c = Library(own, own.dlopen(LIBC))
    failed = c.mmap(None, 0, 0, 0, -1, 0)
    assert (failed.address(), c.labs(failed).address()) == (-1, 1)


def test_calls_join_no_scope_and_leave_nothing(s):
    with s.shop() as shop, tfptr.PointerScope() as scope:
        ledger = Ledger()
        s.c.shop_each(shop, 1, lambda *_: 0, {}), s.c.total_length(["a"]), s.c.skip("ab", 1, None)
        assert len(scope) == 0 and ledger.settled


def test_a_library_needs_cffi_s_objects():
    for arguments in (libc, ffi), (ffi, os), (ffi, libc, 5):
        with pytest.raises(ArgumentTypeError):
            Library(*arguments)


def test_a_slice_states_how_many_structs_a_result_has():
    own = cffi.FFI()
    own.cdef("struct pair { int a, b; }; struct pair *calloc(size_t, size_t); void free(void *);")
    c = Library(own, own.dlopen(LIBC))
    pairs = c.calloc(3, 8)
    assert (len(pairs), len(pairs[:]), len(pairs[:3]), len(pairs[1:3])) == (1, 1, 3, 2)
    assert pairs[:3][2].b(7).b() == 7 and len(pairs.capacity(2)[:3]) == 2
    c.free(pairs)


def test_the_errors_for_near_misses_say_what_to_do():
    own = cffi.FFI()
    own.cdef("int abs(int *), absent(void);")
    c = Library(own, own.dlopen(LIBC))
    with pytest.raises(ArgumentTypeError, match=r"pass \[7\]"):
        c.abs(np.int32(7))
    with pytest.raises(AttributeError, match="'labs' is not declared"):
        c.labs(1)
    with pytest.raises(AttributeError, match="'absent' not found"):
        c.absent()
