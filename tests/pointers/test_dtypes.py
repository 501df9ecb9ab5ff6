"""`Pointer.of`, the options of `numpy()`, wide terminators, capsules and Arrow."""

import ctypes
import datetime
import pickle
import threading

import numpy as np
import pytest

import tfptr
from tests.support import Ledger, churn, ffi, libc
from tfptr import BoundsError, BytePointer, FloatPointer, IntPointer, Pointer, PointerPointer

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REALS = ["bool", *INTEGERS, "float16", "float32", "float64"]
DTYPES = [*REALS, "complex64", "complex128"]


def extremes(dtype):
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    if dtype == "bool":
        return np.array([False, True, True])
    return np.array([np.finfo(dtype).min, 0.1 + 2j if "complex" in dtype else 0.1, np.inf], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_has_a_whole_class(dtype):
    kind, values = Pointer.of(dtype), extremes(dtype)
    assert kind is Pointer.of(np.dtype(dtype)) is Pointer.of(np.dtype(dtype).type)
    by_element = kind(3)
    for index, value in enumerate(values):
        by_element[index] = value
    copies = [kind(values), kind(values.tolist()), kind(3).put(values), by_element]
    for pointer in [*copies, pickle.loads(pickle.dumps(by_element)), kind(memoryview(by_element))]:
        assert pointer.tolist() == list(pointer) == values.tolist() and pointer[1] == values[1]
        assert pointer.numpy().dtype == np.asarray(pointer).dtype == dtype
    assert kind(2).put(np.array([True, False])).tolist() == [1, 0]
    assert ffi.sizeof(by_element.cdata) == values.nbytes


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[("uint8", -1), ("uint8", 256), ("uint32", 2**32), ("uint64", -1), ("float16", 7e4)],
        *[("float16", 1j), ("complex64", 1e39j), ("complex64", "1"), ("complex128", None)],
        ("complex128", np.ones(2, complex)[None]),
    ],
)
def test_a_value_that_does_not_fit_is_refused(dtype, value):
    pointer = Pointer.of(dtype)(2)
    for write in lambda: pointer.put(1, value), lambda: pointer.put([1, value]):
        with pytest.raises(tfptr.Error):
            write()
    assert pointer.tolist() == [0, 0]


def test_of_gives_javacpp_s_classes_and_refuses_other_types():
    assert (Pointer.of("f4"), Pointer.of(np.int32)) == (FloatPointer, IntPointer)
    wider_floats = [np.longdouble] * (np.longdouble().itemsize > 8)
    for dtype in None, "text", object, ">i4", "U3", *wider_floats, "M8[s]":
        with pytest.raises(TypeError):
            Pointer.of(dtype)


def test_a_fortran_array_wraps_and_comes_back():
    matrix = np.asfortranarray(np.arange(6, dtype="f").reshape(2, 3))
    pointer = FloatPointer(matrix)
    assert pointer.tolist() == [0, 3, 1, 4, 2, 5]
    back = pointer.numpy((2, -1), order="f")
    assert np.array_equal(back, matrix) and np.shares_memory(back, matrix)


def test_numpy_takes_a_dtype_and_strides():
    pointer = BytePointer(bytes(range(10))).position(1)
    image = pointer.numpy((2, 3), dtype=np.uint8, strides=(6, 1))
    assert image.tolist() == [[1, 2, 3], [7, 8, 9]] and pointer[:4].numpy(dtype="<u2").tolist() == [
        513,
        1027,
    ]
    assert pointer.numpy((0, 5), strides=[100, 1]).shape == (0, 5)
    assert not BytePointer(memoryview(b"ab")).numpy(dtype="u2").flags.writeable
    pointer.close()
    churn(10)
    assert image[1, 2] == 9


@pytest.mark.parametrize("size", [0, 9])
@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2, 3), "strides": (7, 1)},
        {"shape": (2, 3), "strides": (-3, 1)},
        {"shape": (5, 1), "strides": (2**62, 1)},
        {"shape": (2**70,), "strides": (0,)},
        {"shape": (2, 3), "strides": (3,)},
        {"strides": (1,)},
        {"shape": 5, "dtype": "u2"},
        {"shape": 1, "dtype": object, "strides": 8},
        {"dtype": "no such type"},
        {"order": "K"},
    ],
)
def test_numpy_refuses_what_does_not_fit(size, options):
    with pytest.raises(tfptr.Error):
        BytePointer(size).numpy(**options)


@pytest.mark.parametrize(("charset", "unit"), [("UTF-16LE", 2), ("utf_16", 2), ("utf-32-be", 4)])
def test_a_terminator_is_a_whole_unit(charset, unit):
    text, size = "aĀb", len("aĀb".encode(charset))
    pointer = BytePointer(text, charset)
    assert (pointer.limit(), pointer.capacity()) == (size, size + unit)
    foreign = BytePointer(ffi.cast("char *", pointer.address()))
    written = BytePointer(32).fill(1).putString(text, charset)
    for each in pointer.limit(0), foreign, written.limit(0):
        assert each.getString(charset) == text
    assert PointerPointer([text], charset).getString(0, charset) == text
    with pytest.raises(BoundsError):
        BytePointer(size + unit - 1).putString(text, charset)
    with pytest.raises(BoundsError):
        BytePointer(text.encode(charset) + bytes(unit - 1)).limit(0).getString(charset)


def test_a_capsule_pins_the_memory_and_comes_back():
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ledger, pointer = Ledger(), IntPointer([1, 2]).position(1)
    capsule = pointer.capsule("".join(["my.", "name"]))
    assert read(capsule, b"my.name") == read(pointer.capsule(), None) == pointer.address() + 4
    back = [IntPointer(capsule).capacity(1), IntPointer.adopt(capsule, 1)]
    with pytest.raises(tfptr.ArgumentError, match="frees its own"):
        IntPointer.adopt(capsule, 1, libc.free)
    del pointer, capsule
    churn(8)
    assert [each.get() for each in back] == [2, 2]
    del back
    assert ledger.settled and Pointer(datetime.datetime_CAPI)
    with pytest.raises(tfptr.NullPointerError):
        Pointer().capsule()


def test_a_function_goes_through_a_capsule():
    class Twice(tfptr.FunctionPointer, ctype="int (*)(int)"): ...

    assert Twice(Twice(lambda number: 2 * number).capsule("int (int)"))(4) == 8


@pytest.mark.parametrize("dtype", REALS)
def test_arrow_takes_numbers(dtype):
    pyarrow = pytest.importorskip("pyarrow")
    pointer = Pointer.of(dtype)(extremes(dtype).tolist())
    taken = pyarrow.array(pointer[1:])
    taken.validate(full=True)
    assert taken.equals(pyarrow.array(extremes(dtype)[1:])) and len(pyarrow.array(pointer[:0])) == 0
    assert dtype == "bool" or taken.buffers()[1].address == pointer[1:].address()


def test_arrow_s_release_frees_at_once_with_the_gil_and_soon_without():
    pyarrow = pytest.importorskip("pyarrow")
    ledger = Ledger()
    pyarrow.array(IntPointer([1, 2]))
    assert ledger.settled
    _, capsule = IntPointer([1, 2]).__arrow_c_array__()
    words = ffi.cast("void **", Pointer(capsule).address())
    ffi.cast("void (*)(void *)", words[8])(words)  # cffi gives up the GIL for the call
    Pointer.deallocateReferences()
    assert words[8] == ffi.NULL and ledger.settled


def test_arrow_pins_the_memory_until_any_thread_lets_go():
    pyarrow = pytest.importorskip("pyarrow")
    ledger = Ledger()
    held = [pyarrow.array(IntPointer([1, 2]))]
    IntPointer(2).__arrow_c_array__()  # which no one takes
    churn(8)
    assert held[0].to_pylist() == [1, 2] and ledger.pinned == 8
    thread = threading.Thread(target=held.clear)
    thread.start(), thread.join()
    Pointer.deallocateReferences()
    assert ledger.settled
    with pytest.raises(TypeError, match="Arrow"):
        Pointer.of("complex64")(1).__arrow_c_array__()
