import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import tfptr
from tfptr import TensorHandle, tf
from tfptr.tf import execute

NUMBERS = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
NUMBERS |= arrays.floating_dtypes() | arrays.complex_number_dtypes()


@given(arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=4)))
def test_any_array_comes_back(array):
    native = array.dtype.newbyteorder("=")
    for source in (array, array.T):
        with TensorHandle.from_array(source) as handle:
            assert (handle.shape, handle.dtype) == (source.shape, native)
            for result in (handle.numpy(), execute("Identity", source).numpy()):
                np.testing.assert_array_equal(result, source.astype(native), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, np.int32),
        (2**40, np.int64),
        ([1, 2.5], np.float32),
        ([], np.float32),
        (True, bool),
        (1j, np.complex128),
        (np.float64(1), np.float64),
        ([np.int64(1)], np.int64),
        (b"a\0", object),
        ([[b"a"], [b""]], object),
    ],
)
def test_python_values_get_tensorflows_types(value, dtype):
    handle = TensorHandle.from_array(value)
    assert handle.dtype == dtype
    assert handle.numpy().tolist() == value


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e5m2", "qint8", "uint64"])
def test_less_common_types(name):
    handle = TensorHandle.from_array([1, 2, 4] * 4000, name)
    assert repr(handle) == f"<TensorHandle {name}[12000]>"
    again = TensorHandle.from_array(handle.numpy(), name)
    assert again.numpy(copy=False).astype(int).tolist() == [1, 2, 4] * 4000
    assert handle.to_pointer().asByteBuffer().tobytes() == handle.numpy().tobytes()


def test_a_handle_is_a_pointer():
    before = tfptr.Pointer.totalCount()
    with tfptr.PointerScope():
        handle = TensorHandle.from_array([1, 2, 3, 4])
        cast = TensorHandle(tfptr.Pointer(handle))
        assert tfptr.Pointer.totalCount() == before + 1
        assert cast == handle and cast.numpy((2, 2)).tolist() == [[1, 2], [3, 4]]
        assert "CPU:0" in handle.device
        assert np.asarray(handle, float).tolist() == np.from_dlpack(handle).tolist() == [1, 2, 3, 4]
        assert not np.asarray(handle, copy=False).flags.writeable
    assert "address=0x0" in repr(handle)
    with pytest.raises(tfptr.NullPointerError):
        execute("Neg", cast)


def test_to_and_from_pointers():
    pointer = tfptr.FloatPointer([0, 1, 2, 3, 4]).position(1)
    handle = TensorHandle.from_pointer(pointer, (2, -1))
    assert handle.numpy().tolist() == [[1, 2], [3, 4]]
    assert execute("Neg", pointer).numpy().tolist() == [-1, -2, -3, -4]
    copy = handle.to_pointer()
    assert type(copy) is tfptr.FloatPointer and list(copy) == [1, 2, 3, 4]
    raw = tfptr.BytePointer(b"\xff\x01")
    assert TensorHandle.from_pointer(raw, (), "uint16").numpy() == 511
    assert TensorHandle.from_array(raw, "uint8").numpy().tolist() == [255, 1]
    with pytest.raises(tfptr.ArgumentError, match="give a dtype"):
        TensorHandle.from_pointer(tfptr.Pointer(raw))
    with pytest.raises(tfptr.ArgumentError, match="cannot read 2 bytes"):
        TensorHandle.from_pointer(raw, 3)
    with pytest.raises(tfptr.ArgumentError, match="cannot read 8 bytes"):
        TensorHandle.from_pointer(tfptr.LongPointer([1]), dtype="string")
    with pytest.raises(tf.UnsupportedError, match="strings"):
        TensorHandle.from_array("a").to_pointer()


def test_inputs_and_outputs_of_every_form():
    a = np.arange(4, dtype=np.float64)
    assert execute("AddV2", 1, a).numpy().tolist() == [1, 2, 3, 4]
    assert execute("Sub", a, y=TensorHandle.from_array(a)).numpy().tolist() == [0] * 4
    assert execute("ConcatV2", [a, [9]], 0).numpy().tolist() == [0, 1, 2, 3, 9]
    assert execute("Reshape", [5], []).numpy().tolist() == 5
    assert execute("Const", value=[1, 2]).numpy().tolist() == [1, 2]
    assert [each.shape for each in execute("Split", 0, a, num_split=2)] == [(2,), (2,)]
    assert [each.dtype for each in execute("IdentityN", [a, "x", 1])] == [float, object, np.int32]
    assert [each.numpy().tolist() for each in execute("Unique", [7, 7, 8])] == [[7, 8], [0, 0, 1]]
    assert len(execute("Unpack", np.zeros(50), num=50)) == 50
    assert execute("NoOp") is None


def test_repeated_calls_keep_their_differences():
    single, double = np.array([1.5, -1], np.float32), np.array([1.5, -1])
    for _ in range(2):
        assert execute("Cast", single, DstT=np.int8).dtype == np.int8
        assert execute("Cast", double, DstT=np.dtype("int16")).dtype == np.int16
        assert execute("AddV2", double, single).numpy().tolist() == [3, -2]
        assert execute("Neg", single.astype(">f4")).numpy().tolist() == [-1.5, 1]
        assert execute("LeakyRelu", single, alpha=2.0).numpy().tolist() == [1.5, -2]
        for strings in (np.array([b"ab"], object), np.array(["ab"], object)):
            assert execute("StringLength", strings).numpy().tolist() == [2]
        assert execute("Neg", x=1).dtype == np.int32 and execute("Neg", 2**31).dtype == np.int64
        assert execute("Neg", [1]).dtype == np.int32 and execute("Neg", [1.0]).dtype == np.float32
        assert execute("AddV2", np.ones(1, np.int8), 1).numpy() == 2
        with pytest.raises(tf.InputError, match="'y' must be int8, and has values that do not fit"):
            execute("AddV2", np.ones(1, np.int8), 300)
        for count in (1, 2):
            assert execute("AddN", [single] * count).numpy()[0] == 1.5 * count
        for axis in (0, 1):
            squeezed = execute("Squeeze", np.ones((1, 1, 2)), squeeze_dims=[0, axis])
            assert squeezed.shape == (1, 2)[axis:]
        assert execute("Cumsum", single, np.array(0), reverse=True).numpy().tolist() == [0.5, -1]
        with pytest.raises(tfptr.ArgumentTypeError, match="True or False"):
            execute("Cumsum", single, np.array(0), reverse=1)


def test_resources_are_handles_with_no_array():
    variable = execute("VarHandleOp", dtype=np.float32, shape=[], shared_name="counter")
    execute("AssignVariableOp", variable, 2.0)
    assert execute("ReadVariableOp", variable, dtype="float32").numpy() == 2
    assert variable.dtype == "resource"
    for read in (variable.numpy, variable.to_pointer):
        with pytest.raises(tf.UnsupportedError, match="resource tensor has no NumPy form"):
            read()
    execute("DestroyResourceOp", variable)
    with pytest.raises(tf.StatusError) as raised:
        execute("ReadVariableOp", variable, dtype="float32")
    assert raised.value.code is tf.Code.FAILED_PRECONDITION


def test_ops_that_can_block():
    queue = execute("FIFOQueueV2", component_types=["int32"], shared_name="eager")
    execute("QueueEnqueueV2", queue, [5])
    execute("QueueCloseV2", queue)
    assert execute("QueueDequeueV2", queue, component_types=["int32"])[0].numpy() == 5
    with pytest.raises(tf.OutOfRangeError):
        execute("QueueDequeueV2", queue, component_types=["int32"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: execute("Matmul"), "no op 'Matmul'.*'MatMul'"),
        (lambda: execute("_Arg"), "internal"),
        (lambda: execute("Assign", 1, 2), "only in a graph"),
        (lambda: execute("AddV2", 1), r"takes 2 inputs \(x, y\), not 1"),
        (lambda: execute("Neg", 1, 2), "takes 1 inputs"),
        (lambda: execute("AddN", np.ones(2)), "must be a list"),
        (lambda: execute("AddN", []), "at least 1"),
        (lambda: execute("AddN", [1, 2], N=3), "must have 3 tensors"),
        (lambda: execute("Neg", 1, fast=True), "no attribute 'fast'; it has 'T'"),
        (lambda: execute("Cast", 1), "needs the attribute 'DstT'"),
        (lambda: execute("Cast", 1, DstT="text"), "'text' is not a dtype"),
        (lambda: execute("Split", 0, [1], num_split=2**40), "cannot have"),
        (lambda: execute("AddV2", *map(TensorHandle.from_array, (1, 1.0))), "int32, not float32"),
        (lambda: execute("AddV2", [1, 2], [1, 2, 3]), "INVALID_ARGUMENT"),
        (lambda: execute("Neg", "a"), "string"),
        (lambda: execute("Neg", np.datetime64("2020")), "no type for NumPy's datetime64"),
        (lambda: execute("PartitionedCall", [], Tout=[], f="absent"), "absent"),
        (lambda: execute("Reshape", 1, [1] * 100).numpy(), "NumPy cannot hold"),
        (lambda: execute("EnsureShape", 1, shape=[1] * 255), "at most 254"),
        (lambda: execute("EnsureShape", 1, shape=[-2]), "not -2"),
        (lambda: execute("EnsureShape", 1, shape=[2**62, 4]), "more than 2"),
        (lambda: execute("EnsureShape", 1, shape=[2**62, 4, -1]), "overflow"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(tfptr.Error, match=message):
        call()
