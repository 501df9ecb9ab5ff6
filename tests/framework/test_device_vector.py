"""DeviceVector and its Iterator."""

import struct

import pytest

import tfptr
from tests.support import Ledger, collector_off, ffi
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    Device,
    DeviceVector,
    NullPointerError,
    Pointer,
    ReadOnlyError,
)


def devices(names):
    return [Device(name, "CPU") for name in names]


def names(elements):
    return "".join("-" if each is None else each.name() for each in elements)


def test_the_constructors():
    a, b = devices("ab")
    for source, expected in ((), ""), ((2,), "--"), ((a,), "a"), ((a, None), "a-"), (([b],), "b"):
        vector = DeviceVector(*source)
        assert names(vector.get()) == names(DeviceVector(Pointer(vector))) == expected
        assert (vector.size(), len(vector)) == (len(expected),) * 2
        assert vector.empty() == (not vector) == (not expected)
    assert DeviceVector(None).isNull()


def test_every_put():
    a, b, c = devices("abc")
    vector = DeviceVector(3)
    assert names(vector.put(1, a)) == "-a-" and names(vector.put(b)) == "b"
    assert names(vector.put([a, b])) == "ab" and names(vector.put(c, b, a)) == "cba"
    assert names(vector.put(vector)) == names(DeviceVector().put(vector)) == "cba"
    for bad in (3, a), (-1, a), (0, BytePointer(1)), ([a, 5],), (BytePointer(24),):
        with pytest.raises(tfptr.Error):
            vector.put(*bad)
    with pytest.raises(ArgumentTypeError):
        vector.put(tfptr.TensorHandleTF_OutputPairVector())
    assert names(vector) == "cba"


def test_growing_and_shrinking():
    vector = DeviceVector(1)
    for device in devices("abcde"):
        assert vector.push_back(device) is vector
    assert vector.pop_back().name() == "e" and names(vector) == "-abcd"
    vector.resize(2)
    vector.resize(3)
    assert names(vector) == "-a-"
    vector.clear()
    with pytest.raises(BoundsError):
        vector.pop_back()
    for size in 2**50, 2**63:
        with pytest.raises(MemoryError):
            vector.resize(size)


def test_indexing_and_text():
    vector = DeviceVector(devices("abc"))
    vector[-3] = None
    assert (vector[-1].name(), names(vector[::-2]), vector.get(1) in vector) == ("c", "c-", True)
    assert vector.toString() == f"[null, {vector[1].toString()}, {vector[2].toString()}]"
    assert repr(vector) == f"DeviceVector({vector.get()!r})"
    vector.close()
    assert repr(vector).startswith("DeviceVector[address=0x0")


def test_the_layout_is_a_std_vector_s_and_cannot_be_overwritten():
    elements = devices("ab")
    vector = DeviceVector(elements)
    begin, end, storage_end = struct.unpack("3P", vector.asByteBuffer())
    words = ffi.cast("uintptr_t *", begin)
    assert end == begin + 16 <= storage_end and words[1] == elements[1].address()
    words[0] = 4096  # as C++ may
    assert vector.get(0).address() == 4096
    for write in vector.zero, lambda: Pointer.memcpy(vector, DeviceVector(), 24):
        with pytest.raises(ReadOnlyError):
            write()
    with pytest.raises(ArgumentTypeError, match="only a cast"):
        DeviceVector(BytePointer(24).fill(1)).size()


def test_elements_pin_their_devices():
    ledger = Ledger()
    with collector_off():
        vector = DeviceVector(devices("ab"))
        last, iterator = vector.pop_back(), vector.begin()
        del vector
        assert (iterator.get().name(), last.name()) == ("a", "b")
        del iterator, last
        assert ledger.settled


def test_a_loop_sees_an_element_that_is_put_ahead_of_it():
    vector = DeviceVector(devices("abc"))
    loop = iter(vector)
    assert next(loop).name() == "a"
    vector[2] = Device("z", "CPU")
    assert names(loop) == "bz"


def test_iterators():
    vector = DeviceVector(devices("ac"))
    at = vector.begin()
    assert isinstance(at, DeviceVector.Iterator) and at.increment() is at
    at = vector.insert(at, Device("b", "CPU"))
    assert at.get().name() == DeviceVector.Iterator(at).get().name() == "b"
    assert names(vector) == "abc" and at != vector.begin() and at != 1 and not at.equals(vector)
    at = vector.erase(vector.erase(at))
    assert at.equals(vector.end()) and at == vector.end() and names(vector) == "a"
    assert at != DeviceVector(1).end() and DeviceVector.Iterator().isNull()
    for bad in at.get, at.increment, lambda: vector.erase(at):
        with pytest.raises(BoundsError):
            bad()
    with pytest.raises(ArgumentError, match="another vector"):
        vector.erase(DeviceVector(1).begin())


@pytest.mark.parametrize(
    "change",
    [
        lambda vector: vector.resize(100),
        lambda vector: [vector.push_back(None) for _ in range(100)],
        lambda vector: vector.erase(vector.begin()),
        DeviceVector.pop_back,
        DeviceVector.clear,
        DeviceVector.close,
    ],
)
def test_iterators_and_loops_go_stale(change):
    vector = DeviceVector(devices("abc"))
    at, loop = vector.begin(), iter(vector)
    vector.put(0, Device("z", "CPU"))
    assert at.get().name() == "z"
    change(vector)
    for use in at.get, at.increment, lambda: vector.insert(at, None), lambda: next(loop):
        with pytest.raises(NullPointerError):
            use()
