"""The members that every class inherits from Pointer."""

import copy
import ctypes

import numpy as np
import pytest

import tfptr
from tests.support import Ledger, address_of, churn, ffi
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    FloatPointer,
    IntPointer,
    LongPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    ReadOnlyError,
    TF_Buffer,
)

INHERITED = """
    address asBuffer asByteBuffer availablePhysicalBytes calloc capacity close deallocate
    deallocateReferences deallocator equals fill formatBytes free getDirectBufferAddress getPointer
    hashCode interruptDeallocatorThread isNull limit malloc maxBytes maxPhysicalBytes memchr memcmp
    memcpy memmove memset offsetAddress offsetof parseBytes physicalBytes physicalBytesInaccurate
    position put realloc referenceCount releaseReference retainReference setNull sizeof toString
    totalBytes totalCount totalPhysicalBytes trimMemory withDeallocator zero
    CustomDeallocator Deallocator NativeDeallocator ReferenceCounter
""".split()

FIVE_CLASSES = {
    tfptr.DeviceVector: 24,
    tfptr.PaddingFIFOQueue.Attrs: 56,
    tfptr.TF_Buffer: 24,
    tfptr.TensorHandleTF_OutputPairVector: 24,
    tfptr.WrappedAllocator: 16,
}


def fields(pointer):
    return pointer.position(), pointer.limit(), pointer.capacity()


@pytest.mark.parametrize(("kind", "size"), FIVE_CLASSES.items())
def test_the_five_classes_inherit_every_member(kind, size):
    assert [name for name in INHERITED if not getattr(kind, name).__doc__] == []
    owner = kind()
    cast = kind(Pointer(owner))
    assert owner.sizeof() == Pointer.sizeof(kind) == len(owner.asByteBuffer()) == size
    assert cast == owner and cast.hashCode() == owner.hashCode()
    assert owner.getPointer(1).address() == owner.address() + size
    assert cast.retainReference().referenceCount() == owner.referenceCount() == 1
    assert owner.releaseReference() and cast.isNull()


def test_a_null_pointer():
    for null in Pointer(), Pointer(None), Pointer(ffi.NULL), Pointer(ctypes.c_void_p()):
        assert null.isNull() and Pointer.isNull(null) and not null and null.equals(None)
        assert (null.address(), null.referenceCount(), null.deallocator()) == (0, -1, None)
        assert not null.releaseReference() and null.cdata == ffi.NULL
        assert null.getPointer(3).isNull()
        with pytest.raises(NullPointerError, match=r"is null$"):
            null.zero()
    assert Pointer.isNull(None) and BytePointer(1).isNull(None)


@pytest.mark.parametrize("source", [8, np.int64(8), "text", 1.5, [1]])
def test_a_plain_pointer_allocates_nothing(source):
    with pytest.raises(ArgumentTypeError):
        Pointer(source)


def test_a_cast_copies_the_fields_and_then_moves_alone():
    owner = IntPointer(8).position(2).limit(5)
    cast = BytePointer(owner)
    assert fields(cast) == (2, 5, 8) and cast.address() == owner.address()
    cast.position(1)
    assert owner.position() == 2


def test_capacity_sets_the_limit_and_negatives_are_refused():
    pointer = IntPointer(8).capacity(np.uint8(3))
    assert fields(pointer) == (0, 3, 3)
    for setter in pointer.limit, pointer.capacity:
        with pytest.raises(ArgumentError, match="negative"):
            setter(-1)
    with pytest.raises(tfptr.RangeError):
        pointer.position(2**63)
    assert fields(pointer) == (0, 3, 3)


def test_get_pointer_in_every_overload():
    ints = IntPointer(list(range(8))).position(2).limit(6)
    assert fields(ints.getPointer()) == (2, 6, 8)
    for index in 1, np.int64(1):
        moved = ints.getPointer(index)
        assert (type(moved), moved.get(), fields(moved)) == (IntPointer, 3, (2, 5, 7))
    assert fields(ints.getPointer(7)) == (2, 0, 1)
    assert fields(ints.getPointer(LongPointer)) == (1, 3, 4)
    raw = ints.getPointer(BytePointer, 4)
    assert (raw.address() - ints.address(), raw.getInt(), fields(raw)) == (4, 3, (8, 20, 28))
    assert ints.getPointer(1).getPointer(-1) == ints
    for bad in int, tfptr.Struct, tfptr.PointerVector:
        with pytest.raises(ArgumentTypeError):
            ints.getPointer(bad)


def test_offset_address_moves_the_pointer_itself():
    ledger, pointer = Ledger(), IntPointer([1, 2, 3])
    assert pointer.offsetAddress(2) is pointer
    assert (pointer.get(), pointer.get(-2), fields(pointer)) == (3, 1, (0, 1, 1))
    pointer.close()
    assert ledger.settled


def test_set_null_frees_nothing():
    ledger, owner = Ledger(), IntPointer([7])
    cast = IntPointer(owner)
    owner.setNull()
    assert owner.isNull() and cast.get() == 7 and ledger.live == 4


def test_sizeof_and_offsetof():
    assert (Pointer().sizeof(), Pointer.sizeof(Pointer), Pointer.sizeof(IntPointer)) == (1, 8, 4)
    assert BytePointer().sizeof(LongPointer) == 8
    assert TF_Buffer().offsetof("length") == Pointer.offsetof(TF_Buffer, "length") == 8
    assert IntPointer().offsetof(TF_Buffer, "data_deallocator") == 16
    assert TF_Buffer().offsetof("absent") == IntPointer().offsetof("length") == -1


def test_equality_and_hashing():
    ints = IntPointer(4)
    assert ints == IntPointer(ints) == Pointer(ints) and ints.equals(Pointer(ints))
    assert ints != FloatPointer(ints) and ints != IntPointer(ints).position(1)
    assert ints != IntPointer(4) and ints != ints.address() and not ints.equals(ints.address())
    assert ints.hashCode() == ctypes.c_int32(ints.address()).value
    other = IntPointer(4)
    members = {ints, other}
    ints.close()
    other.close()
    assert ints in members and other in members and ints != other


def test_the_text_of_a_pointer():
    pointer = IntPointer(4).position(1)
    expected = f"IntPointer[address={pointer.address():#x},position=1,limit=4,capacity=4]"
    assert pointer.toString() == repr(pointer) == str(pointer) == expected


def test_a_raw_address_cannot_be_copied():
    with pytest.raises(ArgumentTypeError, match="raw address"):
        copy.copy(Pointer(IntPointer(1)))


def test_fill_zero_and_put_cover_position_to_limit():
    ints = IntPointer([1, 2, 3, 4])
    assert ints.position(1).limit(3).fill(-1) is ints
    assert ints.position(2).zero().position(0).limit(4).tolist() == [1, -1, 0, 4]
    assert ints.limit(0).zero().limit(4).tolist() == [0, -1, 0, 4]
    Pointer(ints).put(BytePointer(b"\0\1\0\0\0").position(1))
    assert ints[0] == 1
    IntPointer(0).zero()
    with pytest.raises(ArgumentError, match="below the position"):
        ints.position(3).limit(2).zero()


def test_the_mem_functions():
    text = BytePointer(b"abcdef")
    assert Pointer.memmove(text.getPointer(1), text, 4).getStringBytes() == b"abcdf"
    assert Pointer.memcpy(text, BytePointer(b"xy"), 2) is text
    assert Pointer.memset(text.position(5), ord("z"), 1).position(0).getString() == "xybcdz"
    assert Pointer.memchr(text, ord("c"), 6).address() == text.address() + 3
    assert Pointer.memchr(text, ord("c"), 3) is None
    assert Pointer.memcmp(text, BytePointer(b"xz"), 1) == 0
    assert Pointer.memcmp(text, BytePointer(b"x\xff"), 2) < 0
    for call in (
        lambda: Pointer.memcpy(text, BytePointer(9), 7),
        lambda: Pointer.memcpy(BytePointer(9), text, 7),
        lambda: Pointer.memset(text, 0, 7),
        lambda: Pointer.memchr(text, 0, 7),
        lambda: Pointer.memcmp(BytePointer(9), text, 7),
    ):
        with pytest.raises(BoundsError):
            call()
    assert bytes(text) == b"xybcdz"


def test_malloc_calloc_realloc_and_free():
    ledger, block = Ledger(), Pointer.calloc(4, 4)
    assert (fields(block), block.referenceCount(), ledger.settled) == ((0, 0, 0), -1, True)
    IntPointer(block).put(3, 9)
    with pytest.raises(BoundsError):
        IntPointer(block).capacity(5).get(4)
    view = IntPointer(block).capacity(4).numpy()
    grown = Pointer.realloc(block, 64)
    assert block.isNull() and IntPointer(grown).get(3) == view[3] == 9
    assert Pointer.realloc(grown, 2**60) is None and not grown.isNull()
    with pytest.raises(ArgumentError, match="start of the allocation"):
        Pointer.free(grown.getPointer(1))
    for each in grown, Pointer.realloc(None, 8), Pointer.malloc(0), Pointer.malloc(8 << 20):
        Pointer.free(each)
        assert each.isNull()
    Pointer.free(None)
    Pointer.free(Pointer())
    assert Pointer.malloc(2**63) is None and Pointer.calloc(2**40, 2**40) is None


def test_realloc_takes_stored_pointers_along():
    block = Pointer.calloc(1, 8)
    PointerPointer(block).put(IntPointer([5]))
    grown = Pointer.realloc(block, 16)
    churn(4)
    assert PointerPointer(grown).get(IntPointer).get() == 5
    Pointer.free(grown)


def test_closing_lets_go_of_a_buffer():
    source = bytearray(4)
    pointer = BytePointer(source)
    with pytest.raises(BufferError):
        source.append(0)
    assert pointer.releaseReference() and not pointer.releaseReference()
    source.append(0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros(2, "d"), "needs float32"),
        (np.zeros(2, ">f"), "byte order"),
        (np.zeros(4, "u1"), "needs float32"),
        (np.zeros(4, "f")[::2], "contiguous"),
        (bytearray(5), "whole number"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("a", "O", 2)]), "Python objects"),
        (np.zeros(1, "M8[s]"), "cannot use"),
    ],
)
def test_an_unsuitable_buffer_is_refused(source, message):
    with pytest.raises(tfptr.Error, match=message):
        FloatPointer(source)


def test_a_field_may_have_a_capital_o_in_its_name():
    assert Pointer(np.zeros(2, [("Offset", "i4")])).capacity() == 8


def test_a_read_only_buffer_refuses_every_write():
    pointer = BytePointer(memoryview(b"abcdefgh"))
    assert [pointer.get(0) for _ in range(20)] == [97] * 20
    for write in (
        lambda: pointer.put(0, 1),
        lambda: pointer.__setitem__(0, 1),
        lambda: pointer.__setitem__(slice(None, None, 2), 1),
        lambda: pointer.putInt(1),
        lambda: pointer.putPointerValue(None),
        lambda: pointer.getPointer(IntPointer).zero(),
        lambda: Pointer.memcpy(pointer, BytePointer(1), 1),
        lambda: BytePointer.strtok(pointer, BytePointer("b")),
        lambda: BytePointer.adopt(pointer).zero(),
    ):
        with pytest.raises(ReadOnlyError):
            write()
    assert not pointer.numpy().flags.writeable and pointer.asBuffer().readonly
    assert ffi.typeof(pointer.cdata).cname == "void *"


def test_get_direct_buffer_address_of_what_has_none():
    assert Pointer.getDirectBufferAddress(None) == 0
    assert Pointer.getDirectBufferAddress(np.zeros(4)[::2]) == 0


def test_reading_foreign_memory_as_text_states_that_it_is_terminated():
    text, wide = ffi.new("char[16]", b"abc"), ffi.new("int[]", [0x100, 0x200, 0])
    pointer = BytePointer(text + 0)
    assert (pointer.getString(), BytePointer.strlen(pointer)) == ("abc", 3)
    with pytest.raises(BoundsError):
        pointer.get(4)
    ffi.memmove(text, b"longer", 6)
    assert pointer.getString() == "longer"
    assert IntPointer(wide + 0).getString() == "\u0100\u0200"
    long = ffi.new("char[]", b"x" * 20_000)
    assert BytePointer(long + 0).getString() == "x" * 20_000
    with pytest.raises(BoundsError, match="no terminated text"):
        BytePointer(ffi.cast("char *", 4096)).getString()
    with pytest.raises(BoundsError, match="no terminator in its 2"):
        BytePointer(text + 0).capacity(2).capacity(0).getString()


def test_c_pointers_have_a_size_only_if_they_know_it():
    numbers = ffi.new("int[]", [1, 2, 3])
    assert IntPointer(numbers).tolist() == [1, 2, 3]
    for source in numbers + 0, ctypes.c_void_p(address_of(numbers)):
        pointer = IntPointer(source)
        for read in pointer.get, pointer.numpy, pointer.zero:
            with pytest.raises(BoundsError, match="unknown size"):
                read()
        assert address_of(pointer.getPointer(2).cdata) == address_of(numbers + 2)
        assert pointer.capacity(3).tolist() == [1, 2, 3]
        with pytest.raises(ArgumentError, match="no memory has"):
            pointer.capacity(2**60)


def test_views_cover_position_to_limit():
    ints = IntPointer(list(range(8))).position(2).limit(6)
    assert ints.numpy().tolist() == ints.asBuffer().tolist() == list(ints.cdata) == [2, 3, 4, 5]
    assert ints.numpy((2, -1)).shape == (2, 2) and np.asarray(ints, "d").dtype == "d"
    assert bytes(ints) == bytes(ints.asByteBuffer()) == np.from_dlpack(ints).tobytes()
    assert Pointer(ints).asBuffer().nbytes == 4
    assert ints.limit(0).capacity(0).numpy().tolist() == [2]
    assert IntPointer(0).numpy().size == 0
    with pytest.raises(ArgumentError, match="cannot view"):
        ints.numpy((3, 3))
    with pytest.raises(BoundsError):
        ints.limit(9).numpy()


def test_a_pointer_is_a_ctypes_argument():
    target = IntPointer(2)
    ctypes.memmove(Pointer(target), IntPointer([4, 5]), 8)
    assert target.tolist() == [4, 5] and Pointer()._as_parameter_ is None
