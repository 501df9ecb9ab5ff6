"""The typed pointers' constructors, overloads and sequence protocols."""

import array
import copy
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfptr
from tests.pointers.kinds import DTYPES
from tests.support import Ledger, churn
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoolPointer,
    BoundsError,
    BytePointer,
    CharPointer,
    FloatPointer,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
)


@pytest.fixture(params=DTYPES, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture
def values(kind):
    """The type's extremes, and two more."""
    dtype = np.dtype(DTYPES[kind])
    if dtype.kind == "b":
        return [True, False, False, True]
    limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    return np.array([limits.max, limits.min, 1, 2], dtype).tolist()


@pytest.mark.parametrize("count", [0, 1, 5, 3000, np.int32(7), 5 << 20])
def test_new_memory_is_zeroed_aligned_and_counted(kind, count):
    churn(min(int(count), 3000) * kind().sizeof())
    ledger = Ledger()
    zeroed, raw = kind(count), kind.uninitialized(count)
    assert ledger.change() == (2 * count * np.dtype(DTYPES[kind]).itemsize, 2, 0, 0)
    assert zeroed.address() % 64 == raw.address() % 64 == 0
    assert len(zeroed) == len(raw) == count and not zeroed.numpy()[::509].any()
    assert zeroed.numpy().dtype == DTYPES[kind]


def test_the_copying_constructors(kind, values):
    for pointer in kind(values), kind(tuple(values)), kind(*values), kind(iter(values)):
        assert pointer.tolist() == list(pointer) == values
        assert type(pointer[0]) is type(values[0])
    assert kind().isNull() and kind(None).isNull() and len(kind([])) == 0


@pytest.mark.parametrize("rounds", [1, 12], ids=["cold", "busy"])
def test_one_element_at_a_time(kind, values, rounds):
    pointer = kind(6).position(1).limit(4)
    for _ in range(rounds):
        assert pointer.put(values[0]) is pointer.put(1, values[1]) is pointer
        pointer[2] = values[3]
        pointer.put(4, values[0]).put(-1, values[3])
        assert [pointer.get(), pointer[1], pointer[-1]] == [values[0], values[1], values[3]]
        assert [pointer.get(np.int8(4)), pointer.get(-1)] == [values[0], values[3]]
    for bad in (
        lambda: pointer.get(5),
        lambda: pointer.get(-2),
        lambda: pointer.get(2**70),
        lambda: pointer.put(5, values[0]),
        lambda: pointer[3],
        lambda: pointer[-4],
        lambda: pointer.__setitem__(3, values[0]),
    ):
        with pytest.raises(BoundsError):
            bad()
    Pointer(pointer).close()
    for bad in pointer.get, lambda: pointer[0], lambda: pointer.put(0, values[0]), pointer.tolist:
        with pytest.raises(NullPointerError):
            bad()


def test_a_busy_pointer_follows_its_fields():
    pointer = IntPointer(list(range(8)))
    for move, first, length in (
        (lambda: pointer.position(2), 2, 6),
        (lambda: pointer.limit(5), 2, 3),
        (lambda: pointer.offsetAddress(1), 3, 2),
        (lambda: pointer.capacity(3), 3, 1),
    ):
        assert len({pointer[0] for _ in range(20)}) == 1
        move()
        assert pointer[0] == first
        with pytest.raises(BoundsError):
            pointer[length]


def test_bulk_get_and_put(kind, values):
    pointer, dtype = kind(5).position(1), DTYPES[kind]
    for source in values, np.array(values, dtype), np.repeat(np.array(values, dtype), 2)[::2]:
        assert pointer.zero().put(source).tolist() == values
        assert pointer.zero().put(source, 2, 2).tolist() == [*values[2:], 0, 0]
    assert pointer.zero().put(*values).tolist() == values
    assert pointer.zero().put(kind(values).position(3)).tolist() == [values[3], 0, 0, 0]
    pointer.put(values)
    for make in lambda: [0] * 4, lambda: np.zeros(4, dtype), lambda: np.zeros(8, dtype)[::2]:
        whole, part = make(), make()
        assert pointer.get(whole) is pointer.get(part, 1, 2) is pointer
        assert list(whole) == values and list(part) == [0, *values[:2], 0]


@pytest.mark.parametrize(("offset", "length"), [(-1, 1), (0, -1), (3, 2), (0, 2**63), (0, 4)])
def test_a_bad_range_changes_nothing(offset, length):
    pointer, numbers = IntPointer(3), [1, 2, 3, 4]
    for call in pointer.put, pointer.get:
        with pytest.raises(BoundsError):
            call(numbers, offset, length)
    assert pointer.tolist() == [0, 0, 0] and numbers == [1, 2, 3, 4]


def test_bulk_put_converts_only_what_survives():
    assert IntPointer(2).put(np.array([1, -2], "i8")).tolist() == [1, -2]
    assert IntPointer(2).put(np.array([1, 2], ">i4")).tolist() == [1, 2]
    assert IntPointer(2).put(array.array("h", [1, 2])).put(range(1)).tolist() == [0, 2]
    assert FloatPointer(4).put(np.eye(2)).tolist() == [1, 0, 0, 1]
    assert FloatPointer([float("inf"), np.float64(2)]).tolist() == [float("inf"), 2]
    assert FloatPointer(2.5).tolist() == [2.5] and BoolPointer([np.True_, 0]).tolist() == [1, 0]
    assert FloatPointer(1).put(np.float32(3)).get() == 3
    for bad in b"\1\0\0\0", np.ones(1), "1":
        with pytest.raises(ArgumentTypeError):
            IntPointer(4).put(bad)
    for bad in bytes(4), np.zeros(1, "f"), (0,):
        with pytest.raises(TypeError):
            IntPointer(4).get(bad)
    with pytest.raises(ArgumentTypeError, match="offset and a length"):
        IntPointer(4).put([1], 0)


def test_an_overlapping_put_is_a_move():
    pointer = IntPointer(list(range(100)))
    pointer.position(1).put(IntPointer(pointer).position(0).numpy()[:99])
    assert pointer.tolist() == list(range(99))


def test_long_copies_in_and_out():
    source = np.arange(3 << 19, dtype="i4")
    target = np.zeros_like(source)
    IntPointer(source.size).put(source).get(target)
    assert (target == source).all() and bytes(BytePointer(source.tobytes())) == source.tobytes()


bounds = st.none() | st.integers(-8, 8)


@given(bounds, bounds, st.sampled_from([None, 1, 2, -1, -3]))
def test_slices_behave_as_a_list_s_do(start, stop, step):
    key, model = slice(start, stop, step), [1, 2, 3, 4, 5]
    whole = IntPointer([0, *model, 0])
    pointer = IntPointer(whole).position(1).limit(6)
    if step in (None, 1):
        assert pointer[key].tolist() == pointer[key].numpy().tolist() == model[key]
        pointer[key].zero()
    else:
        with pytest.raises(ArgumentError, match="cannot skip"):
            pointer[key]
        pointer[key] = 0
    count = len(model[key])
    model[key] = [0] * count
    assert whole.tolist() == [0, *model, 0]
    model[key] = range(count)
    pointer[key] = IntPointer(list(range(count)))
    with pytest.raises(ArgumentError, match="cannot assign"):
        pointer[key] = [9] * (count + 1)
    assert whole.tolist() == [0, *model, 0]


def test_a_limit_past_the_allocation_is_refused_before_any_work():
    with pytest.raises(BoundsError):
        IntPointer(2).limit(2**50)[:] = 1


def test_the_other_sequence_protocols():
    pointer = IntPointer([1, 2, 3])
    assert list(reversed(pointer)) == [3, 2, 1] and 2 in pointer and list(pointer[:0]) == []
    twin = copy.copy(pointer.position(1))
    pointer[0] = 0
    assert (twin.position(), twin.tolist()) == (1, [2, 3]) and copy.copy(IntPointer()).isNull()


def test_only_new_memory_takes_an_allocator():
    allocator = tfptr.cpu_allocator()
    assert IntPointer([1, 2], allocator=allocator).tolist() == [1, 2]
    with pytest.raises(ArgumentError, match="shares memory"):
        IntPointer(IntPointer(1), allocator=allocator)
    with pytest.raises(ArgumentTypeError, match="an Allocator"):
        IntPointer(1, allocator="cpu")


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [(BytePointer, "utf-8"), (CharPointer, "utf-16-le"), (IntPointer, "utf-32-le")],
)
@given(text=st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=8))
def test_text_round_trips(kind, encoding, text):
    made = kind(text)
    assert made.getString() == text and made.capacity() == made.limit() + 1
    assert made.get(made.limit()) == 0 and bytes(made) == text.encode(encoding)
    written = kind(40).fill(1).position(3).putString(text)
    assert written.getString() == written.limit(0).getString() == text


def test_text_in_other_forms():
    assert BytePointer("é", "ISO-8859-1").getStringBytes() == b"\xe9"
    assert BytePointer(4).putString("é", "latin1").getString("latin1") == "é"
    assert BytePointer(b"\xff").getString() == "\ufffd" and BytePointer(b"").getString() == ""
    assert BytePointer(Path("a/b")).getString() == str(Path("a/b"))
    assert IntPointer("a😀").getStringCodePoints() == [97, 0x1F600]
    assert CharPointer("😀").getStringChars() == [0xD83D, 0xDE00]
    assert CharPointer(["a", 98]).put(0, "c").getString() == "cb"
    for bad in ("é", "ascii"), ("a", "absent"), ("a", "hex"), ("a", "utf-8", "more"):
        with pytest.raises(ArgumentError):
            BytePointer(*bad)
    for call in lambda: FloatPointer("1"), lambda: IntPointer("a", "utf-8"):
        with pytest.raises(ArgumentTypeError):
            call()


def test_text_must_fit_and_end():
    pointer = BytePointer(b"abc")
    with pytest.raises(BoundsError):
        pointer.putString("xyz")
    with pytest.raises(BoundsError, match="no terminator"):
        pointer.limit(0).getString()
    assert pointer.limit(3).getString() == "abc"


@pytest.mark.parametrize(
    ("name", "code", "value"),
    [
        ("Unsigned", "B", 255),
        ("Short", "h", -2),
        ("Char", "H", 65535),
        ("Int", "i", -(2**31)),
        ("Long", "q", 2**63 - 1),
        ("Float", "f", 1.5),
        ("Double", "d", 0.1),
        ("Bool", "?", True),
    ],
)
def test_values_of_any_width_at_any_offset(name, code, value):
    size = struct.calcsize(code)
    pointer = BytePointer(2 * size + 1).position(1)
    get, put = getattr(pointer, f"get{name}"), getattr(pointer, f"put{name}")
    assert put(value) is put(size, value) is pointer
    assert get() == get(size) == value and bytes(pointer) == struct.pack(code, value) * 2
    for bad in lambda: get(size + 1), lambda: put(-2, value):
        with pytest.raises(BoundsError):
            bad()


def test_a_pointer_value_among_bytes():
    record = BytePointer(20).putChar("a").putPointerValue(3, IntPointer([6]))
    assert IntPointer(record.getPointerValue(3)).get() == 6 and record.getChar() == 97
    assert record.position(3).putPointerValue(None).getPointerValue() is None


def test_pointer_pointer_constructors():
    first, second = IntPointer([1]), IntPointer([2, 3]).position(1)
    for table in PointerPointer([first, second]), PointerPointer(first, second):
        assert [IntPointer(each).get() for each in table] == [1, 3]
        assert table.numpy().tolist() == [first.address(), second.address() + 4]
    assert list(PointerPointer(2)) == list(PointerPointer(iter([None, None]))) == [None, None]
    assert PointerPointer(first).address() == first.address() and PointerPointer().isNull()
    rows = PointerPointer(["é", b"ab", np.array([1.5], "f"), Path("p"), None])
    assert [rows.getString(0), rows.getString(3), rows.getString(4)] == ["é", "p", None]
    assert rows.get(BytePointer, 1).get(1) == 98 and rows.get(FloatPointer, 2).get() == 1.5
    assert PointerPointer(["é"], "latin1").getString(0, "latin1") == "é"


def test_pointer_pointer_writes():
    table, target = PointerPointer(3).position(1), IntPointer([1])
    assert table.put(target).get() == table.put(1, target).get(1) == Pointer(target).position(0)
    assert table.put([None, "a"]).getString(1) == "a" and table.put(None, target)[0] is None
    assert table.putString("a", "b").getString(1) == "b"
    assert table.putString(["é"], "latin1").get(BytePointer).getUnsigned() == 0xE9
    table[::-1] = ["x", "y"]
    table[0] = "z"
    for bad in (
        lambda: table.put([None, None, None]),
        lambda: table.put([None, 5]),
        lambda: table.__setitem__(slice(None), [None]),
    ):
        with pytest.raises(tfptr.Error):
            bad()
    assert [table.getString(0), table[1:].getString()] == ["z", "x"]


def test_copied_texts_live_as_long_as_they_are_stored():
    ledger, table = Ledger(), PointerPointer(["abc"])
    assert ledger.change() == (12, 2, 0, 0)
    table[0] = None
    assert ledger.change() == (8, 1, 0, 0)


def test_get_pointer_keeps_a_negative_position_where_javacpp_does():
    pointer = IntPointer([1, 2, 3]).position(-1)
    assert (pointer.getPointer(2).position(), pointer.getPointer(2).get()) == (-1, 2)
    assert pointer.getPointer(IntPointer, 2).position() == 0
    assert tfptr.Pointer(pointer).getPointer(2).position() == 0


ARRAYS = {
    "a vector": lambda array: array,
    "a matrix": lambda array: array.reshape(2, 3),
    "Fortran's order": lambda array: array.reshape(2, 3).T,
    "one dimension of one": lambda array: array[None, 1:2],
    "empty": lambda array: array[:0],
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype),
    "broadcast": lambda array: np.broadcast_arrays(array, array[None])[0],
    "unaligned": lambda array: np.frombuffer(
        bytearray(b"#" + array.tobytes()), array.dtype, offset=1
    ),
    "the other byte order": lambda array: array.astype(array.dtype.newbyteorder()),
}


@pytest.mark.parametrize("form", ARRAYS.values(), ids=list(ARRAYS))
@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
def test_an_array_is_taken_as_its_own_buffer_describes_it(code, form):
    def outcome(action, source):
        try:
            pointer = action(source)
            return bytes(pointer), len(pointer), memoryview(pointer).readonly
        except tfptr.Error as error:
            return type(error)

    array, kind = form(np.arange(6).astype(code)), Pointer.of(code)
    for action in kind, IntPointer, lambda source: kind(6).put(source):
        assert outcome(action, array) == outcome(action, memoryview(array))


@pytest.mark.parametrize("integer", [np.int8, np.uint64, np.array])
def test_numpy_s_integers_serve_wherever_python_s_do(integer):
    one, two = integer(1), integer(2)
    p, pointers = IntPointer(two), PointerPointer(two)
    p.put(one, two).put(one)
    assert (p.tolist(), p.get(one), p[one]) == ([1, 2], 2, 2)
    assert pointers.put(one, p).get(one).address() == pointers[one].address() == p.address()


@pytest.mark.parametrize("kind", DTYPES)
@pytest.mark.parametrize("code", "?bBiQfd")
def test_short_and_long_arrays_convert_alike(kind, code):
    def outcome(array):
        try:
            return kind(array.size).put(array).tolist()[:2]
        except tfptr.Error as error:
            return type(error)

    limits = np.finfo(code) if code in "fd" else np.iinfo(code.replace("?", "b"))
    for pair in [0, 1], [limits.min, 1], [0, limits.max]:
        short = np.array(pair, code)
        assert outcome(short) == outcome(short[None]) == outcome(np.tile(short, 500))
