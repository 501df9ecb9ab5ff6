import copy
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfptr
from tfptr import Arena, BytePointer, Device, DeviceVector, PaddingFIFOQueue
from tfptr import PartialTensorShape as Shape

Attrs = PaddingFIFOQueue.Attrs
WIDE = [2**40, -1, 3]
sizes = st.sampled_from([-1, 0, 1, 7, 65534, 65535, 2**32 - 2, 2**32 - 1, 2**63 - 1])


@given(st.lists(sizes, max_size=8).map(lambda dims: [0, *dims, -1]))
def test_any_sizes_come_back(dims):
    shape = Shape(dims)
    assert (shape.dims(), shape.dim_sizes(), shape.dim_size(0)) == (len(dims), dims, dims[0])
    assert pickle.loads(pickle.dumps(shape)) == shape


@pytest.mark.parametrize("dims", [[-1, 5, 10, 2**63 - 1], [2**32, None, 2**32], [2**62, 2, 0]])
def test_known_sizes_may_not_overflow(dims):
    with pytest.raises(OverflowError, match="more than 2"):
        Shape(dims)


def test_accessors():
    known, partial, unknown = Shape(np.array([2, 3])), Shape((None, np.int8(3))), Shape()
    assert [each.num_elements() for each in (known, partial, unknown, Shape([]))] == [6, -1, -1, 1]
    assert [each.IsFullyDefined() for each in (known, partial, unknown)] == [True, False, False]
    assert [each.AsTensorShape() for each in (known, partial, unknown)] == [(2, 3), None, None]
    assert (unknown.unknown_rank(), unknown.dims(), unknown.dim_sizes()) == (True, -1, [])
    assert (partial.DebugString(), unknown.DebugString()) == ("[?,3]", "<unknown>")
    assert repr(partial) == "PartialTensorShape([-1, 3])"
    assert repr(unknown) == "PartialTensorShape()"
    assert repr(Shape(2)) == "<2 of PartialTensorShape: <unknown>, <unknown>>"
    for index in (-1, 2, 2**63):
        with pytest.raises(tfptr.BoundsError):
            known.dim_size(index)


def test_compatibility_merging_and_concatenation():
    shape, result = Shape([-1, 3]), Shape()
    assert shape.IsCompatibleWith([2, None])
    assert shape.IsCompatibleWith(Shape())
    assert not shape.IsCompatibleWith([2, 4])
    assert not shape.IsCompatibleWith([2])
    assert shape.IsIdenticalTo([None, 3])
    assert not shape.IsIdenticalTo([2, 3])
    assert shape.MergeWith([2**40, -1], result) == Shape([2**40, 3]) == result
    assert Shape().MergeWith(shape) == shape == shape.MergeWith(None)
    assert shape.Concatenate(5).Concatenate(Shape([-1])) == Shape([-1, 3, 5, -1])
    assert shape.Concatenate(Shape()).unknown_rank()
    with pytest.raises(ValueError, match=r"\[\?,3\] and \[2,4\] are not compatible"):
        shape.MergeWith([2, 4])
    with pytest.raises(tfptr.ArgumentTypeError):
        shape.MergeWith(shape, [])


def test_equality_is_by_value_and_equals_by_address():
    first, second = Shape(WIDE), Shape(WIDE)
    assert first == second != Shape([1])
    assert len({first, second}) == 1
    assert not first.equals(second)
    first.close()
    assert first != second
    assert first in {first}
    assert "address=0x0" in repr(first)


@pytest.mark.parametrize(
    "dims", [[-2], [1.5], ["3"], [[1]], [True], [2**63], [2**32, 2**32], [1] * 255, range(2**40)]
)
def test_bad_sizes_are_refused(dims):
    with pytest.raises(tfptr.Error):
        Shape(dims)


def test_the_bytes_are_tensorflows():
    assert bytes(Shape([-1, 3])) == struct.pack("2H10xBBq", 0xFFFF, 3, 2, 0, -1)
    assert bytes(Shape([70000, 2])) == struct.pack("2I6xBBq", 70000, 2, 2, 1, 140000)
    assert bytes(Shape([1] * 7))[14:16] == bytes([7, 2])


def test_the_rank_cannot_be_written_alone():
    with pytest.raises(AttributeError):
        Shape([1]).rank = 3


def test_every_default_shape_has_unknown_rank():
    with Arena() as arena:
        for shapes in (Shape(0), Shape(5), arena.allocate(Shape, 3), arena.allocate(Shape, 3)):
            assert bytes(shapes) == struct.pack("14xBBq", 255, 0, -1) * len(shapes)


def test_an_assigned_shape_outlives_its_source():
    shapes = Shape(2)
    with Shape(WIDE) as source:
        shapes[1] = source
    assert shapes[1].dim_sizes() == WIDE
    assert copy.deepcopy(shapes.position(1)).position(0) == shapes.position(0)


@given(st.integers(0, 23), st.binary(min_size=1, max_size=24))
def test_raw_bytes_over_a_shape_never_crash(offset, noise):
    shape = Shape([1] * 7)
    shape.asByteBuffer()[offset : offset + len(noise)] = noise[: 24 - offset]
    try:
        assert len(shape.dim_sizes()) <= 254
    except tfptr.ArgumentError as error:
        assert "not a PartialTensorShape" in str(error)
    assert repr(shape)


def test_attrs_copy_a_list_of_shapes():
    with Shape(WIDE) as wide:
        attrs = Attrs().Shapes([wide, (None, 2), [], None, np.array([4])])
    assert list(attrs.shapes_()) == [Shape(WIDE), Shape([-1, 2]), Shape([]), Shape(), Shape([4])]
    assert attrs.Shapes([]).shapes_() is None
    assert repr(Attrs().Shapes([[-1]]).Capacity(2).SharedName("q")) == (
        "PaddingFIFOQueue.Attrs(shapes=[[?]], capacity=2, container='', shared_name='q')"
    )


@pytest.mark.parametrize(
    "shapes", [[-1, 3], 3, "ab", None, [[-2]], {(1,)}, np.array(1), Shape(None)]
)
def test_attrs_refuse_what_is_not_shapes(shapes):
    with pytest.raises(tfptr.Error):
        Attrs().Shapes(shapes)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_attrs_pickle_by_value(protocol):
    attrs = Attrs(2)
    attrs.position(1).shapes_([WIDE]).capacity_(7).container_("box").shared_name_(b"a\0b")
    pickled = pickle.dumps(attrs, protocol)
    attrs.close()
    assert "address=0x0" in repr(attrs)
    restored = pickle.loads(pickled)
    assert b"framework" not in pickled
    assert (restored.capacity_(), restored.shared_name_().getStringBytes()) == (7, b"a\0b")
    assert restored.shapes_() == Shape(WIDE)
    assert restored.position(0).capacity_() == -1


def test_a_device_is_itself_through_a_vector():
    with Device("/device:CPU:0", "CPU", np.int64(256)) as device:
        stored = DeviceVector(device).get(0)
    assert (stored.name(), stored.device_type(), stored.memory_limit()) == (
        "/device:CPU:0",
        "CPU",
        256,
    )
    assert repr(stored) == "Device('/device:CPU:0', 'CPU', memory_limit=256)"
    with pytest.raises(tfptr.NullPointerError):
        device.name()


def test_a_cast_is_not_a_device():
    cast = Device(BytePointer(64))
    assert repr(cast).startswith("Device[address=")
    with pytest.raises(TypeError, match="only a cast"):
        cast.name()


@pytest.mark.parametrize(
    "arguments", [("a",), (1, "CPU"), ("a", 1), ("a", "CPU", -1), ("a", "CPU", 2**63), (3.5,)]
)
def test_bad_devices_are_refused(arguments):
    with pytest.raises(tfptr.Error):
        Device(*arguments)
