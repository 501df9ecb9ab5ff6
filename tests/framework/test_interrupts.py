"""Interrupts in TensorFlow's classes."""

import pytest

from tests.interrupting import LARGE, Case, check
from tests.support import address_of, ffi, foreign, libc
from tfptr import PaddingFIFOQueue, TF_Buffer


def noting(log):
    return lambda data, length: log.append(length)


NAMES = {"Attrs": PaddingFIFOQueue.Attrs, "Free": TF_Buffer.Data_deallocator_Pointer_long}
NAMES["noting"] = noting


def filled_by_c():
    """A buffer with malloc'ed data, as a C function leaves it."""
    buffer = TF_Buffer()
    ffi.cast("size_t *", buffer.address())[0:3] = foreign(LARGE), LARGE, address_of(libc.free)
    return buffer


NAMES["filled_by_c"] = filled_by_c

COPY = "b = TF_Buffer.newBufferFromString(b'abc')"
LENT = "b = TF_Buffer().data(BytePointer(b'abc')).length(3)"
FREED = f"{LENT}.data_deallocator(noting(log))"
ATTRS = "a = Attrs().Shapes([[-1, 2]]).Container('old').SharedName('older')"
LONG = "[1, 2, 3, 4, 5, 6, -1]"  # too many sizes to lie in the shape itself
TRACKER = "t = TrackingAllocator(cpu_allocator(), True)"
RAW = f"{TRACKER}; _p = t.AllocateRaw(64, 100)"
WRAPPED = f"{TRACKER}; w = WrappedAllocator(cpu_allocator(), None)"
DEVICES = "d = Device('a', 'CPU'); v = DeviceVector([d, Device('b', 'GPU')])"

CASES = [
    Case("", "TF_Buffer(), TF_Buffer(3), TF_Buffer.newBuffer()"),
    Case("", "TF_Buffer.newBufferFromString(bytes(LARGE))", watches_heap=True),
    Case("", "TF_Buffer.newBufferFromString('text'), TF_Buffer.newBufferFromString(IntPointer(2))"),
    Case(LENT, "b.data(BytePointer(b'other'))"),
    Case(LENT, "b.length(2)"),
    Case(LENT, "b.data_deallocator(noting(log))"),
    Case(COPY, "b.data(), bytes(b)"),
    Case(COPY, "b.delete()"),
    Case(f"{COPY}; data = b.data()", "b.close()"),
    Case(f"{COPY}; data = b.data()", "del b"),
    Case(COPY, "pickle.loads(pickle.dumps(b))"),
    Case("_b = filled_by_c()", "_b.close()", watches_heap=True),
    Case("_b = filled_by_c()", "_b.data()", watches_heap=True),
    Case(FREED, "b.delete()"),
    Case(FREED, "del b"),
    Case(f"{FREED}; view = BytePointer(b.data()).capacity(3).numpy(); b.close()", "del view"),
    Case(FREED, "TF_Buffer.DeleteDeallocator(b)"),
    Case(f"{FREED}; d = TF_Buffer.DeleteDeallocator(b)", "d.deallocate()"),
    Case("", "Free(noting(log))"),
    Case("f = Free(noting(log))", "f.call(None, 3)"),
    Case("f = Free(noting(log))", "f.close()"),
    # Attrs and shapes
    Case("", "Attrs(), Attrs(2)"),
    Case(ATTRS, f"a.Shapes([[1], {LONG}])"),
    Case(ATTRS, "a.Capacity(3), a.Container('new'), a.SharedName(BytePointer('new'))"),
    Case(ATTRS, f"a.shapes_([[1], {LONG}])"),
    Case(ATTRS, "a.shapes_(PartialTensorShape(2))"),
    Case(ATTRS, "a.capacity_(3)"),
    Case(ATTRS, "a.container_('a longer name')"),
    Case(ATTRS, "a.shared_name_(BytePointer('new'))"),
    Case(ATTRS, "pickle.loads(pickle.dumps(a))"),
    Case("", f"PartialTensorShape({LONG}), PartialTensorShape(2)"),
    Case(f"s = PartialTensorShape({LONG})", "s.MergeWith(s), s.Concatenate(2), copy.copy(s)"),
    Case("s = PartialTensorShape([1])", f"s.put(PartialTensorShape({LONG}))"),
    # Allocators
    Case("", "TrackingAllocator(cpu_allocator(), True)"),
    Case(TRACKER, "_p = Call(t.AllocateRaw, 64, 100).result"),
    Case(
        "a = cpu_allocator(); _p = None",
        "_p = Call(a.AllocateRaw, 64, 100).result",
        then="a.DeallocateRaw(_p)",
    ),
    Case(RAW, "t.DeallocateRaw(_p)", also="_p.isNull()"),
    Case(RAW, "_p.close()", also="_p.isNull()"),
    Case(f"{TRACKER}; FloatPointer(9, allocator=t)", "t.ClearStats()"),
    Case(RAW, "t.GetRecordsAndUnRef()"),
    Case(RAW, "t.close()"),
    Case(TRACKER, "FloatPointer(9, allocator=t)"),
    Case(TRACKER, "WrappedAllocator(cpu_allocator(), t)"),
    Case(WRAPPED, "w.first(t)"),
    Case(WRAPPED, "w.second(t)"),
    Case(WRAPPED, "w.put(t, t)"),
    Case("w = WrappedAllocator(2)", "w.position(1)"),
    # Devices and feeds
    Case("", "DeviceVector(Device('a', 'CPU', 1)), DeviceVector.Iterator()"),
    Case(DEVICES, "v.push_back(d)"),
    Case("", "TF_Output(), TF_Operation(), TensorHandle(), TensorHandleTF_OutputPairVector(2)"),
    Case("o = TF_Output()", "o.index(1)"),
    Case("o = TF_Output()", "o.oper(TF_Operation(BytePointer(8)))"),
    Case("v = TensorHandleTF_OutputPairVector(1)", "v.second(0, TF_Output().index(1))"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)
