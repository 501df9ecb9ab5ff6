"""BytePointer's C string functions, against the C library's own."""

import ctypes
import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import LIBC, Ledger
from tfptr import BoundsError, BytePointer, NullPointerError

libc = ctypes.CDLL(LIBC)
for _name in "strchr", "strrchr", "strstr", "strpbrk", "strtok":
    getattr(libc, _name).restype = ctypes.c_void_p

texts = st.lists(st.sampled_from(b"ab, ]^\\\xff"), max_size=6).map(bytes)
counts = st.integers(0, 8)
# A search reads 256 bytes, and then four times as many.
lead_ins = st.sampled_from([0, 0, 251, 255, 256, 1021]).map(lambda size: b"a" * size)
ROOM = 16


def both(text, room=ROOM):
    """The same string for tfptr, at a position, and for C; what follows it is not zero."""
    data = (text + b"\0").ljust(room, b"#")
    return BytePointer(b"##" + data).position(2), ctypes.create_string_buffer(data, len(data))


def sign(number):
    return (number > 0) - (number < 0)


def offsets(found, string, c_found, c_string):
    return (
        found and found.address() - string.address() - 2,
        c_found and c_found - ctypes.addressof(c_string),
    )


@given(lead_ins, texts, texts, counts)
def test_measuring_and_comparing(lead_in, left, right, count):
    left, right, count = lead_in + left, lead_in + right, len(lead_in) + count
    ours, size = (both(left)[0], both(right)[0]), ctypes.c_size_t(count)
    assert BytePointer.strlen(ours[0]) == len(left)
    assert BytePointer.strspn(*ours) == libc.strspn(left, right)
    assert BytePointer.strcspn(*ours) == libc.strcspn(left, right)
    assert sign(BytePointer.strcmp(*ours)) == sign(libc.strcmp(left, right))
    assert sign(BytePointer.strcoll(*ours)) == sign(libc.strcoll(left, right))
    assert sign(BytePointer.strncmp(*ours, count)) == sign(libc.strncmp(left, right, size))


@given(lead_ins, texts, texts, st.sampled_from([0, 97, 255, -1, 97 + 256, 120]))
def test_searching(lead_in, text, part, byte):
    string, c_string = both(lead_in + text)
    for name, ours, theirs in (
        ("strchr", byte, byte),
        ("strrchr", byte, byte),
        ("strstr", both(part)[0], part),
        ("strpbrk", both(part)[0], part),
    ):
        found = getattr(BytePointer, name)(string, ours)
        here, there = offsets(found, string, getattr(libc, name)(c_string, theirs), c_string)
        assert here == there


@given(texts, texts, counts)
def test_writing(old, text, count):
    for name in "strcpy", "strcat", "strncpy", "strncat":
        (target, c_target), extra = both(old), [count] if "n" in name else []
        assert getattr(BytePointer, name)(target, both(text)[0], *extra) is target
        getattr(libc, name)(c_target, text, *map(ctypes.c_size_t, extra))
        assert bytes(target) == c_target.raw
    key, c_key = both(b"", 200)
    length = BytePointer.strxfrm(None, both(text)[0], 0)
    assert BytePointer.strxfrm(key, both(text)[0], 200) == length
    assert libc.strxfrm(c_key, text, ctypes.c_size_t(200)) == length
    assert bytes(key)[: length + 1] == c_key.raw[: length + 1]
    assert bytes(key)[length + 1 :] == b"#" * (199 - length)  # Windows' own would zero these


@given(st.lists(st.tuples(texts, st.sampled_from([1, 1, 63, 300])), max_size=3), texts)
def test_tokens(runs, separators):
    string, c_string = both(b"".join(text * times for text, times in runs))
    first, c_first, stops = string, c_string, both(separators)[0]
    for _ in range(12):
        found, c_found = BytePointer.strtok(first, stops), libc.strtok(c_first, separators)
        here, there = offsets(found, string, c_found, c_string)
        assert here == there
        first = c_first = None
    assert bytes(string) == c_string.raw


def test_an_unfinished_strtok_holds_nothing():
    space, ledger = BytePointer(" "), Ledger()
    assert BytePointer.strtok(BytePointer("a b"), space).getString() == "a"
    assert ledger.settled
    with pytest.raises(NullPointerError, match="has been freed"):
        BytePointer.strtok(None, space)


def test_nothing_runs_past_the_allocation():
    endless, small, text = BytePointer(b"abc"), BytePointer("a"), BytePointer("bc")
    assert BytePointer.strncmp(endless, endless, 3) == 0
    for call in (
        lambda: BytePointer.strlen(endless),
        lambda: BytePointer.strchr(endless, 0),
        lambda: BytePointer.strncmp(endless, endless, 4),
        lambda: BytePointer.strtok(endless, BytePointer(",")),
        lambda: BytePointer.strcpy(small, text),
        lambda: BytePointer.strcat(small, text),
        lambda: BytePointer.strncat(small, text, 1),
        lambda: BytePointer.strncpy(small, text, 2**60),
        lambda: BytePointer.strxfrm(small, text, 99),
    ):
        with pytest.raises(BoundsError):
            call()
    assert small.getString() == "a"


def test_strerror():
    assert BytePointer.strerror(errno.ENOENT).getString() == os.strerror(errno.ENOENT)
