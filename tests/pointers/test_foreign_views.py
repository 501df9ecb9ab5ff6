"""What other libraries make of a pointer stays valid, and what they give keeps its meaning."""

import ctypes
import warnings

import numpy as np
import pytest

import tfptr
from tests.pointers.kinds import Tensor
from tests.support import Freed, ffi, foreign
from tfptr import BytePointer, DoublePointer, FloatPointer

VIEWS = {
    "ndarray(buffer=p)": lambda p: np.ndarray(8, np.int8, buffer=p),
    "ndarray(buffer=view)": lambda p: np.ndarray(8, np.int8, buffer=p.asByteBuffer()),
    "ndarray(buffer=array)": lambda p: np.ndarray(8, np.int8, buffer=p.numpy()),
    "frombuffer": lambda p: np.frombuffer(p, np.int8),
    "asarray": np.asarray,
    "from_dlpack": np.from_dlpack,
    "memoryview": memoryview,
    "cffi": lambda p: ffi.from_buffer("int8_t[]", p),
    "ctypes": lambda p: (ctypes.c_int8 * 8).from_buffer(p),
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=list(VIEWS))
def test_every_kind_of_view_pins(make):
    freed = Freed(8)
    with BytePointer.adopt(foreign(8), 8, freed).fill(7) as pointer:
        view = make(pointer)
    assert not freed and list(view) == [7] * 8
    del view, pointer
    assert len(freed) == 1


WRITES = [
    lambda pointer, value: pointer.put(value),
    lambda pointer, value: pointer.put(1, value),
    lambda pointer, value: pointer.put([value, value]),
    lambda pointer, value: pointer.put(value, value),
    lambda pointer, value: pointer.put(np.array([value, value])),
    lambda pointer, value: pointer.__setitem__(0, value),
    lambda pointer, value: pointer.__setitem__(slice(None), value),
    lambda pointer, value: pointer.getPointer(BytePointer).putFloat(0, value),
    lambda pointer, value: pointer.getPointer(BytePointer).putDouble(0, value),
    lambda pointer, value: type(pointer)([value]),
]


@pytest.mark.parametrize("kind", [FloatPointer, DoublePointer, tfptr.IntPointer])
@pytest.mark.parametrize(
    "value", [np.complex64(1 + 2j), np.complex128(1 + 2j), np.clongdouble(1 + 2j), np.array(1 + 2j)]
)
def test_a_complex_number_is_refused(kind, value):
    for write in WRITES:
        pointer = kind(2)
        with warnings.catch_warnings(), pytest.raises(tfptr.Error):
            warnings.simplefilter("ignore")  # or NumPy's warning could be what raises
            write(pointer, value)
        assert pointer.tolist() == [0, 0]


@pytest.fixture(params=["installed", "before 2.2.5"])
def any_numpy(request, monkeypatch):
    def read_only(tensor, convert=np.from_dlpack):
        array = convert(tensor)
        array.flags.writeable = False
        return array

    if request.param != "installed":
        monkeypatch.setattr(np, "from_dlpack", read_only)


@pytest.mark.usefixtures("any_numpy")
def test_a_dlpack_tensor_is_writable_unless_it_says_otherwise():
    array = np.zeros(2, np.float32)
    FloatPointer(Tensor(array)).put(1, 7)
    assert array.tolist() == [0, 7]
    array.flags.writeable = False
    with pytest.raises(tfptr.ReadOnlyError):
        FloatPointer(Tensor(array)).put(1, 8)
