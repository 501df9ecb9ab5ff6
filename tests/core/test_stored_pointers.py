"""A stored pointer pins its target for as long as it is stored and those bytes live."""

import ctypes
import gc
import random

import cffi
import numpy as np
import pytest

import tfptr
from tests.support import Freed, Ledger, address_of, churn, foreign, libc
from tests.support import ffi as libc_ffi
from tfptr import BytePointer, IntPointer, Pointer, PointerPointer

ffi = cffi.FFI()
ffi.cdef("struct path { const char *name; struct path *next; };")


class Path(tfptr.Struct, ctype=ffi.typeof("struct path")): ...


# Each makes 16 bytes that outlive every pointer to them.
HOLDERS = {
    "cffi struct": lambda: ffi.new("struct path *"),
    "cffi array": lambda: ffi.new("void *[2]"),
    "array": lambda: np.zeros(2, np.uint64),
    "bytearray": lambda: bytearray(16),
    "ctypes array": lambda: (ctypes.c_void_p * 2)(),
    "pointer": lambda: BytePointer(16),
    "view": lambda: BytePointer(16).numpy(),
    "arena": lambda: tfptr.Arena().allocate(BytePointer, 16),
}
WRAPPERS = {
    "struct": lambda holder, value: Path(Pointer(holder)).name(value),
    "element": lambda holder, value: PointerPointer(Pointer(holder)).put(0, value),
    "bytes": lambda holder, value: BytePointer(Pointer(holder)).putPointerValue(0, value),
}


@pytest.mark.parametrize("store", WRAPPERS.values(), ids=list(WRAPPERS))
@pytest.mark.parametrize("make", HOLDERS.values(), ids=list(HOLDERS))
def test_a_store_through_a_temporary_wrapper_lasts_as_long_as_the_bytes(make, store):
    holder, freed = make(), Freed(5)
    first, second = foreign(5), foreign(5)
    store(holder, BytePointer.adopt(first, 5, freed).putString("edge"))
    gc.collect()
    assert not freed and Path(Pointer(holder)).name().getString() == "edge"
    with pytest.raises(tfptr.BoundsError):
        Path(Pointer(holder)).name().get(5)
    store(holder, BytePointer.adopt(second, 5, freed))
    assert freed == [first]
    del holder
    gc.collect()
    assert freed == [first, second]


def test_a_store_in_c_s_memory_lasts_until_it_is_overwritten():
    memory, ledger = ffi.cast("struct path *", foreign(16)), Ledger()
    Path(memory).capacity(1).name(BytePointer("edge"))
    gc.collect()
    churn(5)
    assert ffi.string(memory.name) == b"edge"
    Path(memory).capacity(1).name(None)
    assert ledger.settled
    libc.free(libc_ffi.cast("void *", address_of(memory)))


@pytest.mark.parametrize("deallocator", [None, Freed(4)])
def test_what_a_field_or_element_gives_cannot_close_its_target(deallocator):
    address = foreign(4)
    pointer = IntPointer.adopt(address, 1, deallocator)
    for given in PointerPointer([pointer]).get(), Path().name(BytePointer(pointer)).name():
        given.close()
        given.deallocate()
        assert pointer.get() == 0
    if deallocator is None:
        Freed()(address)


def test_a_second_class_for_a_c_type_changes_nothing_for_the_first():
    path = Path().next(Path())

    class Other(tfptr.Struct, ctype=ffi.typeof("struct path")): ...

    assert type(path.next()) is Path and type(Other(path).next()) is Other


def sort_in_c(words):
    @libc_ffi.callback("int (const void *, const void *)")
    def compare(*entries):
        left, right = (ffi.string(ffi.cast("char **", each)[0]) for each in entries)
        return (left > right) - (left < right)

    libc.qsort(words.cdata, len(words), words.sizeof(), compare)


@pytest.mark.parametrize("count", [2, 9, 600])
def test_pointers_that_c_has_moved_keep_their_pins_and_extents(count):
    texts = [f"{number:03}" + "x" * (number % 7) for number in range(count)]
    words = PointerPointer(random.Random(1).sample(texts, count)[::-1])
    sort_in_c(words)
    assert [words.getString(index) for index in range(count)] == texts
    for index, text in enumerate(texts):
        with pytest.raises(tfptr.BoundsError):
            words.get(BytePointer, index).get(len(text) + 1)


@pytest.mark.parametrize("reads_first", [False, True])
def test_overwriting_an_entry_does_not_free_what_c_has_moved_out_of_it(reads_first):
    words = PointerPointer(["bbbb", "aaaa"])
    sort_in_c(words)
    if reads_first:
        assert words.getString(0) == "aaaa"
    words.put(0, None)
    churn(5)
    assert ffi.string(ffi.cast("char **", words.address())[1]) == b"bbbb"
    assert words.getString(1) == "bbbb"


def test_a_pointer_that_c_has_advanced_stays_within_its_target():
    path = Path().name(BytePointer("edge"))
    ffi.cast("struct path *", path.address()).name += 2
    assert path.name().getString() == "ge"
    with pytest.raises(tfptr.BoundsError):
        path.name().get(3)
