"""A user's script. test_package.py has mypy check it strictly against the installed wheel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import tfptr
from tfptr import (
    BytePointer,
    Device,
    DeviceVector,
    FloatPointer,
    IntPointer,
    PaddingFIFOQueue,
    Pointer,
    PointerPointer,
    TF_Buffer,
    TF_Output,
)

floats = FloatPointer(4)
assert_type(floats.get(), float)
assert_type(floats.get(1), float)
assert_type(floats.get(np.int64(1)), float)
assert_type(floats.get([0.0]), FloatPointer)
assert_type(floats.get(np.zeros(2, np.float32)), FloatPointer)
assert_type(floats.get([0.0], 0, 1), FloatPointer)
assert_type(floats.put(1.0).put(0, 2.0).put([1.0]).put([1.0], 0, 1), FloatPointer)
assert_type(floats[0], float)
assert_type(floats[1:], FloatPointer)
assert_type(list(floats), list[float])
assert_type(floats.position(), int)
assert_type(floats.position(0).limit(4).capacity(4), FloatPointer)
assert_type(floats.getPointer(1), FloatPointer)
assert_type(floats.getPointer(IntPointer).get(), int)
assert_type(floats.numpy((2, 2)), NDArray[np.float32])
assert_type(floats.numpy(4, np.uint8, strides=(1,)), NDArray[np.uint8])
assert_type(floats.numpy(dtype="u1"), NDArray[Any])
assert_type(Pointer.of(np.uint32)(1).numpy(), NDArray[np.uint32])
assert_type(FloatPointer.uninitialized(1), FloatPointer)
assert_type(tfptr.BoolPointer(1).get(), bool)
assert_type(BytePointer(8).putInt(4, 1).getFloat(), float)
assert_type(BytePointer("a").getString(), str)
assert_type(Pointer.sizeof(IntPointer) + floats.sizeof(), int)
assert_type(Pointer.isNull(None) or floats.isNull(), bool)
assert_type(Pointer.memset(floats, 0, 4), FloatPointer)
assert_type(PointerPointer(1).get(), Pointer | None)
assert_type(PointerPointer(1).get(IntPointer, 0), IntPointer | None)

with tfptr.PointerScope() as scope, tfptr.Arena() as arena, IntPointer(1) as ints:
    assert_type(ints, IntPointer)
    assert_type(scope.keep(IntPointer(1)), IntPointer)
    assert_type(arena.allocate(TF_Output, 2).index(1).index(), int)

buffer = TF_Buffer.newBufferFromString(b"ab")
assert_type(buffer.length(2).length(), int)
assert_type(buffer.data(), Pointer | None)
assert_type(buffer.data_deallocator(), TF_Buffer.Data_deallocator_Pointer_long | None)

devices = DeviceVector([Device("/cpu:0", "CPU", 0)])
assert_type(devices.get(), list[Device | None])
assert_type(devices.get(0), Device | None)
assert_type(devices.begin().get(), Device | None)
assert_type(list(devices), list[Device | None])
assert_type(tfptr.TensorHandleTF_OutputPairVector(1).second(0), TF_Output)
assert_type(tfptr.WrappedAllocator().second(), tfptr.TrackingAllocator | None)
assert_type(PaddingFIFOQueue.Capacity(1).Container("a"), PaddingFIFOQueue.Attrs)
assert_type(PaddingFIFOQueue.Attrs().capacity_(), int)


class Database(tfptr.Handle, ctype="void *"): ...


output = TF_Output()
output.index = 1
with Database(Pointer.adopt(4096)) as database:
    assert_type(database.borrow(FloatPointer, None, 0), FloatPointer)
    assert_type(database.keep(floats), FloatPointer)
    assert_type(database.keep([]), tfptr.UserData)

with tfptr.trace() as trace, tfptr.numpy_allocator(), tfptr.testing.assert_no_leaks():
    assert_type(trace.report(), str)
    assert_type(tfptr.stats().live_bytes, int)


def mistakes() -> None:
    floats.put(0, "text")  # type: ignore[call-overload]
    floats.position(1.5)  # type: ignore[call-overload]
    devices.push_back(floats)  # type: ignore[arg-type]
    tfptr.configure(max_byte=1)  # type: ignore[call-arg]
