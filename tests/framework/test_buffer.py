"""TF_Buffer, and who frees its data."""

import copy
import gc
import struct

import numpy as np
import pytest

import tfptr
from tests.support import (
    Ledger,
    address_of,
    churn,
    collector_off,
    ctypes_libc,
    ffi,
    foreign,
    libc,
)
from tfptr import (
    AbstractTF_Buffer,
    ArgumentError,
    BoundsError,
    BytePointer,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerScope,
    TF_Buffer,
)

Deallocator = TF_Buffer.Data_deallocator_Pointer_long


class Calls(list):
    """A data deallocator that lists what it is given, reading it as a real one might."""

    def __call__(self, data, length):
        self.append(data and bytes(BytePointer(data).capacity(length)))


def fill_from_c(buffer, contents, deallocator):
    """Fills a buffer as TensorFlow fills an out-parameter."""
    data = foreign(len(contents))
    ffi.buffer(ffi.cast("char *", data), len(contents))[:] = contents
    struct.pack_into("PNP", buffer.asByteBuffer(), 0, data, len(contents), address_of(deallocator))
    return buffer


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"a\0c",
        lambda: "a\0c",
        lambda: bytearray(b"a\0c"),
        lambda: np.frombuffer(b"a-\0-c", "u1")[::2],
        lambda: BytePointer(b"-a\0c-").position(1).limit(4),
    ],
)
def test_the_factory_copies(make):
    ledger, buffer = Ledger(), TF_Buffer.newBufferFromString(make())
    assert isinstance(buffer, AbstractTF_Buffer) and ledger.change() == (27, 1, 0, 0)
    assert (bytes(buffer), buffer.length(), buffer.data().capacity()) == (b"a\0c", 3, 0)
    with pytest.raises(BoundsError):
        BytePointer(buffer.length(99).data()).get(3)
    with pytest.raises(BoundsError):
        bytes(buffer)
    buffer.retainReference().retainReference().delete()
    assert buffer.isNull() and ledger.settled


def test_empty_and_long_buffers():
    for empty in TF_Buffer(), TF_Buffer.newBuffer():
        assert (empty.data(), empty.length(), empty.data_deallocator()) == (None, 0, None)
        assert bytes(empty) == b""
        with pytest.raises(NullPointerError, match="no data"):
            bytes(empty.length(1))
    for contents in b"", b"x" * (5 << 20):
        assert bytes(TF_Buffer.newBufferFromString(contents)) == contents
    assert bytes(TF_Buffer.newBufferFromString(IntPointer([1]))) == b"\1\0\0\0"
    for bad in None, 5, np.int64(5), Pointer(), Pointer(ffi.cast("void *", 4096)):
        with pytest.raises(tfptr.Error):
            TF_Buffer.newBufferFromString(bad)
    with pytest.raises(ArgumentError, match="no allocator"):
        TF_Buffer(allocator=tfptr.cpu_allocator())


def test_the_layout_is_tensorflow_s():
    data, function, buffers = BytePointer(4), Deallocator(Calls()), TF_Buffer(2)
    buffers.getPointer(1).data(data).length(3).data_deallocator(function)
    assert buffers.numpy().tolist() == [(0, 0, 0), (data.address(), 3, function.address())]
    assert buffers.position(1).data_deallocator() == function


@pytest.mark.parametrize("ending", ["close", "delete", "scope", "drop", "collect"])
@pytest.mark.parametrize("form", ["callable", "subclass", "bare", "cffi"])
def test_each_element_s_deallocator_runs_once(ending, form):
    calls = Calls()

    class Subclass(Deallocator):
        def call(self, data, length):
            calls(data, length)

    make = {
        "callable": lambda: Deallocator(calls),
        "subclass": Subclass,
        "bare": lambda: calls,
        "cffi": lambda: ffi.callback(
            "void(void *, size_t)", lambda data, length: calls(Pointer(data), length)
        ),
    }[form]
    with PointerScope() as scope:
        buffers = [TF_Buffer(3)]
        for index, text in (0, b"ab"), (2, b"c"):
            buffers[0].position(index).data(BytePointer(text)).length(len(text))
            buffers[0].data_deallocator(make())
        if ending != "scope":
            scope.keep(buffers[0])
    if ending in ("close", "delete"):
        getattr(buffers[0], ending)()
        buffers[0].delete()
    elif ending == "collect":
        buffers.append(buffers)
    del buffers
    if ending == "collect":
        gc.collect()
    assert calls == [b"ab", b"c"]


def test_a_deallocator_runs_on_null_data_too():
    calls = Calls()
    TF_Buffer().data_deallocator(calls).close()
    assert calls == [None]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("ending", ["delete", "collect"])
def test_data_that_c_put_there_is_freed_after_its_last_view(count, ending):
    freed = []
    function = ffi.callback("void(void *, size_t)", lambda data, _: freed.append(libc.free(data)))
    buffer = fill_from_c(TF_Buffer(count), b"abc", libc.free)
    buffer.data_deallocator(function)
    with pytest.raises(BoundsError):
        BytePointer(buffer.data()).get(3)
    holder = [buffer, BytePointer(buffer.data()).capacity(3).asBuffer()]
    if ending == "delete":
        buffer.delete()
        assert not freed and holder[1].tobytes() == b"abc"
    else:
        holder.append(holder)
    del buffer, holder
    gc.collect()
    assert len(freed) == 1


def test_c_s_own_deallocator_frees_an_out_parameter():
    ledger = Ledger()
    buffer = fill_from_c(TF_Buffer.newBuffer(), b"abc", libc.free)
    assert bytes(buffer) == b"abc"
    data = buffer.data()
    buffer.delete()
    assert data.isNull() and ledger.settled


def test_the_data_of_a_dropped_buffer_lasts_as_long_as_its_pointer():
    freed = []
    function = ffi.callback("void(void *, size_t)", lambda data, _: freed.append(libc.free(data)))
    buffer = fill_from_c(TF_Buffer(), b"abc", libc.free).data_deallocator(function)
    data, twin = BytePointer(buffer.data()).capacity(3), TF_Buffer().put(buffer)
    del buffer, twin
    assert bytes(data) == b"abc" and not freed
    del data
    assert len(freed) == 1


def test_data_that_is_stored_elsewhere_outlives_delete():
    buffer = TF_Buffer.newBufferFromString(b"abc")
    other = TF_Buffer().data(buffer.data()).length(3).data_deallocator(buffer.data_deallocator())
    buffer.delete()
    churn(3)
    assert bytes(other) == b"abc"


def test_a_view_of_the_data_pins_it():
    ledger, buffer = Ledger(), TF_Buffer.newBufferFromString(b"abc")
    view = BytePointer(buffer.data()).capacity(3).numpy()
    buffer.delete()
    churn(3)
    assert view.tobytes() == b"abc" and ledger.change() == (0, 0, 3, 1)


def test_calling_the_deallocator_by_hand_frees_once():
    ledger, buffer = Ledger(), TF_Buffer.newBufferFromString(b"abc")
    free, data = buffer.data_deallocator(), buffer.data()
    for other in BytePointer(3), data.getPointer(1):
        with pytest.raises(ArgumentError, match="did not allocate"):
            free.call(other, 3)
    free.call(None, 0)
    free.call(data, 3)
    assert ledger.live == 24
    for again in lambda: free.call(data, 3), lambda: bytes(buffer):
        with pytest.raises(NullPointerError):
            again()


def test_c_may_take_the_data_out_and_free_it():
    ledger, buffer = Ledger(), TF_Buffer.newBufferFromString(b"abc")
    native = buffer.cdata
    data, free = native[0].data, native[0].data_deallocator
    native[0].data = native[0].data_deallocator = ffi.NULL
    del native
    buffer.delete()
    assert ledger.live == 3
    free(data, 3)
    assert ledger.settled


@pytest.mark.parametrize("count", [1, 2])
def test_no_shuffling_of_the_fields_frees_twice_or_leaks(count):
    def made():
        return TF_Buffer.newBufferFromString(b"abc")

    ledger, owned = Ledger(), BytePointer(b"own")
    with collector_off():
        TF_Buffer(count).put(made().capacity(1))
        made().zero()
        made().fill(1)
        Pointer.memset(made(), 0, 1)
        Pointer.memset(made(), 1, 8)
        made().data(owned)
        made().data(None)
        made().data_deallocator(None)
        made().data_deallocator(Calls())
        TF_Buffer().data(owned).data_deallocator(made().data_deallocator())
        TF_Buffer().data(owned).data_deallocator(libc.free)
        TF_Buffer().data(made().data()).data_deallocator(ctypes_libc.free)
        fill_from_c(TF_Buffer(count), b"abc", libc.free).position(0).limit(1).getPointer().length(9)
        churn(3)
        assert bytes(owned) == b"own" and ledger.change() == (3, 1, 0, 0)


def test_malloc_ed_data_is_freed_by_free_or_by_python():
    for free in libc.free, lambda data, length: Pointer.free(data):
        block = Pointer.malloc(8)
        TF_Buffer().data(block).length(8).data_deallocator(free).close()
        assert block.isNull()
    block = Pointer.malloc(8)
    TF_Buffer().data(block.getPointer(1)).data_deallocator(libc.free).close()
    Pointer.free(block)


def test_delete_deallocator():
    buffer = TF_Buffer.newBufferFromString(b"abc")
    AbstractTF_Buffer.DeleteDeallocator(buffer).deallocate()
    assert buffer.isNull()

    calls, native = Calls(), ffi.new("char[24]")
    for as_deallocator in False, True:
        buffer = TF_Buffer(native).data(BytePointer(b"x")).length(1).data_deallocator(calls)
        deleter = TF_Buffer.DeleteDeallocator(buffer)
        if as_deallocator:
            buffer.deallocator(deleter).close()
        deleter.deallocate()
        assert deleter.isNull()
    assert calls == [b"x", b"x"]


def test_a_copy_owns_its_data():
    buffers = TF_Buffer(2).data(BytePointer(b"abc")).length(2)
    twin = copy.copy(buffers)
    buffers.close()
    assert [bytes(each) for each in twin] == [b"ab", b""]
