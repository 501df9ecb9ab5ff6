"""An empty slice is empty wherever it lies, although a limit of 0 means "unknown" to JavaCPP."""

import copy
import pickle

import numpy as np
import pytest

import tfptr
from tfptr import BytePointer, CharPointer, DoublePointer, IntPointer, Pointer, TF_Buffer

SLICES = [slice(0, 0), slice(2, 2), slice(8, None), slice(5, 1), slice(99, None), slice(None, -99)]
CASTS = {
    "itself": lambda empty: empty,
    "a cast": lambda empty: type(empty)(empty),
    "a slice": lambda empty: empty[:],
    "rescaled": lambda empty: empty.getPointer(DoublePointer),
    "through Pointer": lambda empty: type(empty)(Pointer(empty)),
}


def everywhere(test):
    """Gives the test a pointer to a text, and an empty slice of it."""

    @pytest.mark.parametrize("where", SLICES, ids=str)
    @pytest.mark.parametrize("kind", [BytePointer, CharPointer, IntPointer])
    def run(kind, where):
        whole = kind([*b"abcdefg", 0])
        test(whole, whole[where])

    return run


@everywhere
def test_it_reads_as_nothing(whole, empty):
    for name, cast in CASTS.items():
        pointer = cast(empty)
        assert (len(pointer), list(pointer), pointer.tolist(), bytes(pointer)) == (
            0,
            [],
            [],
            b"",
        ), name
        assert pointer.numpy().size == pointer.asByteBuffer().nbytes == 0, name
        for duplicate in copy.copy(pointer), pickle.loads(pickle.dumps(pointer)):
            assert duplicate.tolist() == [], name
        with pytest.raises(tfptr.BoundsError):
            pointer[0]
    assert empty.getString() == ""
    assert bytes(TF_Buffer.newBufferFromString(empty)) == b""


@everywhere
def test_writing_all_of_it_writes_nothing(whole, empty):
    before = whole.tolist()
    for name, cast in CASTS.items():
        pointer = cast(empty)
        pointer.zero().fill(1)
        pointer[:] = 1
        pointer[:] = []
        assert whole.tolist() == before, name


@everywhere
def test_putting_it_copies_nothing(whole, empty):
    for name, cast in CASTS.items():
        target = BytePointer(b"." * 16)
        Pointer(target).put(cast(empty))
        assert bytes(target) == b"." * 16, name
    target = type(empty)([1, 2])
    assert target.put(empty).tolist() == [1, 2]


@pytest.mark.parametrize(
    "make", [lambda: IntPointer([]), lambda: IntPointer(np.zeros(0, np.int32))]
)
def test_an_empty_array_is_as_empty(make):
    assert make().tolist() == copy.copy(make()).tolist() == []
    assert IntPointer([1]).put(make()).tolist() == [1]


def test_empty_slices_of_pointers_and_structs_touch_nothing():
    words, attrs = tfptr.PointerPointer(["a", "b"]), tfptr.PaddingFIFOQueue.Attrs(2)
    words[:0].zero(), attrs[:0].zero(), attrs[1:1].zero()
    assert list(words[:0]) == list(attrs[:0]) == list(copy.copy(attrs[:0])) == []
    assert words.getString(0) == "a" and [each.capacity_() for each in attrs] == [-1, -1]


def test_a_limit_of_zero_still_means_one_element():
    assert IntPointer([1, 2]).limit(0).zero().limit(2).tolist() == [0, 2]
