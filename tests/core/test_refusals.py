"""A limit refuses each allocation of each operation in turn. Nothing may change or leak."""

import copy
import pickle

import pytest

import tfptr
from tests.support import Ledger, held
from tfptr import (
    Arena,
    BytePointer,
    Device,
    DeviceVector,
    IntPointer,
    PaddingFIFOQueue,
    Pointer,
    PointerPointer,
    TF_Buffer,
    TF_Output,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds


class World:
    """Objects for the operations to work on, and all that can be seen of them."""

    def __init__(self):
        self.device = Device("a", "CPU")
        self.devices, self.pairs = DeviceVector([self.device, None]), Feeds(1)
        self.iterator, self.reference = self.devices.begin(), self.pairs.second(0).index(5)
        self.longer, self.more_pairs = DeviceVector(3), Feeds(2)
        self.texts, self.numbers = PointerPointer(["a", "b"]), IntPointer([1, 2])
        self.attrs = PaddingFIFOQueue.Attrs().Container("old")
        self.buffers = TF_Buffer(2)
        for buffer in self.buffers:
            buffer.data(BytePointer(b"abc")).length(3)
        self.wrapped, self.arena, self.calls = BytePointer(bytearray(8)), Arena(), []

    def deallocate(self):
        self.calls.append("deallocate")

    def state(self):
        return (
            [each and each.name() for each in self.devices],
            (self.iterator.get().name(), self.reference.index(), len(self.pairs)),
            [self.texts.getString(index) for index in range(2)],
            (self.attrs.container_().getString(), self.wrapped.referenceCount(), [*self.calls]),
            held(),
        )


OPERATIONS = {
    "size": lambda world: IntPointer(3),
    "uninitialized": lambda world: IntPointer.uninitialized(3),
    "list": lambda world: IntPointer([1, 2, 3]),
    "text": lambda world: BytePointer("abc"),
    "allocator": lambda world: IntPointer(3, allocator=tfptr.cpu_allocator()),
    "copy": lambda world: copy.copy(world.numbers),
    "pickle": lambda world: pickle.loads(pickle.dumps(world.numbers)),
    "adopt": lambda world: Pointer.adopt(4096, 3, world.calls.append),
    "deallocator": lambda world: world.wrapped.deallocator(world),
    "arena": lambda world: world.arena.allocate(IntPointer, 3),
    "arena, large": lambda world: world.arena.allocate(IntPointer, 130),
    "struct": lambda world: TF_Output(2),
    "pair": lambda world: tfptr.WrappedAllocator(None, None),
    "texts": lambda world: PointerPointer(["ab", "cd"]),
    "put texts": lambda world: world.texts.putString("cd", "ef"),
    "assign texts": lambda world: world.texts.__setitem__(slice(None), ["cd", "ef"]),
    "buffers": lambda world: TF_Buffer(2),
    "empty buffer": lambda world: TF_Buffer.newBuffer(),
    "buffer of bytes": lambda world: TF_Buffer.newBufferFromString(b"abc"),
    "copy buffers": lambda world: copy.copy(world.buffers),
    "vector": lambda world: DeviceVector([world.device]),
    "push_back": lambda world: world.devices.push_back(None),
    "resize": lambda world: world.devices.resize(3),
    "put elements": lambda world: world.devices.put([None] * 3),
    "assign": lambda world: world.devices.put(world.longer),
    "begin": lambda world: world.devices.begin(),
    "insert": lambda world: world.devices.insert(world.iterator, None),
    "erase": lambda world: world.devices.erase(world.iterator),
    "pairs": lambda world: Feeds([None], [world.reference]),
    "resize pairs": lambda world: world.pairs.resize(2),
    "assign pairs": lambda world: world.pairs.put(world.more_pairs),
    "attrs": lambda world: world.attrs.SharedName("new"),
    "attrs field": lambda world: world.attrs.container_("new"),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_refused_operation_changes_nothing(operation, monkeypatch):
    monkeypatch.setattr("gc.collect", int)  # nothing here is garbage, and a collection is slow
    world = World()
    before, ledger = world.state(), Ledger()
    for room in range(1000):  # one more byte each time, so that every step is the one refused
        ledger.allow(room)
        try:
            operation(world)
        except tfptr.OutOfMemoryError:
            pass
        else:
            break
        assert world.state() == before
    assert 0 < room < 999
