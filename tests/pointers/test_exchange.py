"""Memory goes to and comes from other libraries with no copy, and never dangles."""

import array
import ctypes
import io
import mmap

import numpy as np
import pytest
from cffi import FFI

import tfptr
from tests.pointers.kinds import DTYPES, Tensor
from tests.support import LIBC, Ledger
from tfptr import BytePointer, DoublePointer, FloatPointer, IntPointer, Pointer, PointerPointer

ffi = FFI()
ffi.cdef("""
    struct point { float x, y; };
    struct shape { char tag[3]; struct point corners[2]; int64_t id; void *owner; };
    void *memset(void *, int, size_t);
    double frexp(double, int *);
""")


class Point(tfptr.Struct, ctype=ffi.typeof("struct point")):
    pass


class Shape(tfptr.Struct, ctype=ffi.typeof("struct shape")):
    pass


def through_arrow(pointer, dtype):
    pyarrow = pytest.importorskip("pyarrow")
    return np.frombuffer(pyarrow.py_buffer(pointer.asByteBuffer()), dtype)


EXPORTS = {
    "asarray": lambda pointer, dtype: np.asarray(pointer),
    "asarray without a copy": lambda pointer, dtype: np.asarray(pointer, dtype, copy=False),
    "frombuffer": lambda pointer, dtype: np.frombuffer(pointer.asBuffer(), dtype),
    "dlpack": lambda pointer, dtype: np.from_dlpack(pointer),
    "cdata": lambda pointer, dtype: np.frombuffer(ffi.buffer(pointer.cdata), dtype),
    "arrow": through_arrow,
    "memoryview": lambda pointer, dtype: np.asarray(memoryview(pointer)),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize(("kind", "dtype"), DTYPES.items())
def test_an_export_shares_position_to_limit_and_pins(kind, dtype, export):
    pointer = kind([0, 1, 0, 1, 1]).position(1).limit(4)
    view = export(pointer, dtype)
    assert view.dtype == dtype
    assert view.ctypes.data == pointer.address() + pointer.sizeof()
    pointer.close()
    overwriters = [kind([1] * 5) for _ in range(10)]
    assert view.tolist() == [1, 0, 1]
    assert tfptr.stats().pinned_bytes == 5 * overwriters[0].sizeof()
    with pytest.raises(tfptr.NullPointerError):
        export(pointer, dtype)


def test_asarray_copies_only_when_asked():
    pointer = IntPointer([1, 2])
    assert not np.shares_memory(np.array(pointer), pointer.numpy())
    assert np.asarray(pointer, np.float64).tolist() == [1.0, 2.0]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(pointer, np.float64, copy=False)


def test_files_read_into_and_write_from_a_pointer(tmp_path):
    path = tmp_path / "numbers"
    with path.open("wb") as file:
        file.write(IntPointer([7, 8]).asByteBuffer())
    target = IntPointer(3).position(1)
    with path.open("rb") as file:
        assert file.readinto(target.asByteBuffer()) == 8
    assert target.position(0).tolist() == [0, 7, 8]


def test_cffi_calls():
    exponents = IntPointer(2).position(1)
    assert ffi.dlopen(LIBC or "m").frexp(8.0, exponents.cdata) == 0.5
    ffi.dlopen(LIBC).memset(Pointer(exponents.position(0)).cdata, 1, 1)
    assert exponents.tolist() == [1, 4]


@pytest.mark.parametrize("argument", [None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int)])
def test_ctypes_calls(argument):
    frexp = ctypes.CDLL(LIBC or "libm.so.6").frexp
    if argument:
        frexp.argtypes = [ctypes.c_double, argument]
    exponents = IntPointer(2).position(1)
    frexp(ctypes.c_double(8), exponents)
    assert exponents.position(0).tolist() == [0, 4]
    exponents.close()
    with pytest.raises(ctypes.ArgumentError):
        frexp(ctypes.c_double(8), exponents)


@pytest.mark.parametrize(
    ("kind", "element"),
    [
        (BytePointer, ctypes.c_ubyte),
        (BytePointer, ctypes.c_int8),
        (IntPointer, ctypes.c_uint32),
        (tfptr.LongPointer, ctypes.c_size_t),
        (PointerPointer, ctypes.c_char_p),
    ],
)
def test_ctypes_takes_each_spelling_of_the_element(kind, element):
    memset = ctypes.CDLL(LIBC).memset
    memset.argtypes = [ctypes.POINTER(element), ctypes.c_int, ctypes.c_size_t]
    pointer = kind(1)
    memset(pointer, 7, 1)
    assert bytes(pointer)[0] == 7
    with pytest.raises(ctypes.ArgumentError):
        memset(FloatPointer(1), 7, 1)


def test_ctypes_takes_text_and_null():
    strtol = ctypes.CDLL(LIBC).strtol
    strtol.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int]
    text, end = BytePointer("42 rest"), PointerPointer(1)
    assert strtol(text, Pointer(), 10) == strtol(text, end, 10) == 42
    assert end.get().address() == text.address() + 2


SOURCES = {
    "ndarray": lambda: np.zeros(4, np.float32),
    "matrix": lambda: np.zeros((2, 2), np.float32),
    "array": lambda: array.array("f", [0] * 4),
    "bytearray": lambda: bytearray(16),
    "memoryview": lambda: memoryview(bytearray(16)).cast("f"),
    "mmap": lambda: mmap.mmap(-1, 16),
    "ctypes": lambda: (ctypes.c_float * 4)(),
    "BytesIO": lambda: io.BytesIO(bytes(16)).getbuffer(),
    "arrow": lambda: pytest.importorskip("pyarrow").py_buffer(bytearray(16)),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_a_buffer_is_shared_held_and_not_counted(make):
    ledger, source = Ledger(), make()
    pointer = FloatPointer(source).put(3, 1.5)
    assert np.frombuffer(source, np.float32).tolist() == [0, 0, 0, 1.5] and ledger.settled
    assert pointer.address() == Pointer(source).address() == Pointer.getDirectBufferAddress(source)
    del source
    assert pointer.tolist() == [0, 0, 0, 1.5]


def test_a_dlpack_tensor_is_shared_and_held():
    source = np.arange(4.0)
    pointer = DoublePointer(Tensor(source))
    assert pointer.address() == source.ctypes.data
    del source
    assert pointer.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="contiguous"):
        DoublePointer(Tensor(np.arange(4.0)[::2]))


def test_arrow_arrays_both_ways():
    pyarrow = pytest.importorskip("pyarrow")
    with IntPointer([1, 2, 3]) as pointer:
        buffers = [None, pyarrow.py_buffer(pointer.asBuffer())]
        column = pyarrow.Array.from_buffers(pyarrow.int32(), 3, buffers)
    back = IntPointer(column)
    assert back.address() == buffers[1].address
    assert column.to_pylist() == back.tolist() == [1, 2, 3]


def test_read_only_memory_stays_read_only():
    pointer = IntPointer(np.frombuffer(bytes(8), np.int32))
    assert not pointer.numpy().flags.writeable
    assert not np.from_dlpack(pointer).flags.writeable
    assert pointer.asByteBuffer().readonly
    with pytest.raises(tfptr.ReadOnlyError):
        pointer.put(0, 1)


def test_struct_arrays_are_structured_arrays():
    shapes = Shape(2)
    shapes[1].id(7).corners(1).y(2.5)
    view = np.asarray(shapes)
    assert view.dtype.names == ("tag", "corners", "id", "owner")
    assert view.dtype.itemsize == ffi.sizeof("struct shape")
    assert (view["id"].tolist(), view["corners"]["y"].tolist()) == ([0, 7], [[0, 0], [0, 2.5]])
    view["tag"][0] = b"ab"
    assert (shapes.tag().getStringBytes(), bytes(shapes.tag())) == (b"ab", b"ab\0")
    assert Shape(view).address() == shapes.address()
    with pytest.raises(TypeError, match="dtype"):
        Point(view)


def test_sizes_past_4_gib():
    size = 2**32 + 4096
    if Pointer.availablePhysicalBytes() < 2 * size:
        pytest.skip("too little memory")
    with BytePointer(size) as pointer:
        pointer.put(size - 1, 7)
        assert Pointer.totalBytes() >= size
        assert len(pointer) == len(pointer.asByteBuffer()) == len(pointer.cdata) == size
        assert pointer[-1] == pointer.numpy()[-1] == np.from_dlpack(pointer)[-1] == 7
        assert BytePointer(pointer.numpy()).get(size - 1) == 7
        assert pointer.getPointer(IntPointer).get(size // 4 - 1) == 7 << 24
        assert Pointer.memchr(pointer.position(2**32), 7, 4096).address() % 4096 == (
            (pointer.address() + size - 1) % 4096
        )
