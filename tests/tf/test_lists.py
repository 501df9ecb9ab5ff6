"""The quick reader of Python's values gives what the general conversion does."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tfptr
from tfptr import TensorHandle, tf
from tfptr.tf.conversion import as_array
from tfptr.tf.dtypes import BY_NAME

EDGES = [
    sign * 2**bits + step for bits in (24, 31, 53, 63) for sign in (1, -1) for step in (-1, 0, 1)
]
INTEGERS = st.integers(-9, 9) | st.sampled_from(EDGES)
FLOATS = st.floats() | st.sampled_from([3.4028235e38, 3.4028236e38, 1e-45])
TEXTS = st.text(max_size=30) | st.binary(max_size=30) | st.sampled_from(["\ud800", "a\0"])
ITEMS = [
    INTEGERS,
    FLOATS,
    INTEGERS | FLOATS,
    st.booleans(),
    TEXTS,
    st.booleans() | INTEGERS | TEXTS,
]


@st.composite
def nests(draw):
    items, shape = draw(st.sampled_from(ITEMS)), draw(st.lists(st.integers(0, 3), max_size=3))

    def build(rest):
        if not rest:
            return draw(items)
        return draw(st.sampled_from([list, tuple]))(build(rest[1:]) for _ in range(rest[0]))

    return build(shape)


def outcome(convert):
    try:
        array = convert()
    except tfptr.Error as error:
        return type(error), str(error)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


@pytest.mark.parametrize("name", [None, "float32", "float64", "int32", "int64", "bool", "string"])
@given(value=nests())
@example(value=[[1, 2], [3]])
@example(value=[[1.0], 2.0])
@example(value=[1.0, [2.0]])
@example(value=[["a"], "b"])
@example(value=[1, 2**24 + 1, 0.5])
@example(value=np.array([["a", b"b"]], object))
@example(value=np.array(["é", "\ud800"]))
def test_any_value_converts_by_the_one_rule(name, value):
    expected = outcome(lambda: as_array(value, BY_NAME.get(name), "the array")[0])
    assert outcome(lambda: TensorHandle.from_array(value, name).numpy()) == expected


def test_a_list_of_strings_has_its_shape_checked(graph, session):
    words = graph.placeholder("string", [None, 2])
    same = graph.add_operation("Identity", words)
    assert session.run(same, {words: [("é", b"b")]}).tolist() == [["é".encode(), b"b"]]
    for value in ["a", "b"], [["a"]], "a":
        with pytest.raises(tf.InputError, match=r"must have the shape \[\?, 2\]"):
            session.run(same, {words: value})


def test_an_op_that_is_prepared_again_converts_as_the_first_time():
    for _ in range(2):
        assert tf.execute("Mul", np.float64([1]), [0.1]).numpy() == 0.1  # not by way of float32
        for alpha in np.float32(0.5), np.float32(0.25):
            assert tf.execute("LeakyRelu", -1.0, alpha=alpha).numpy() == -alpha
        for edges in np.array([1, 2]), np.array([3, 4]):
            assert tf.execute("Bucketize", 2.5, boundaries=edges).numpy() == (edges < 2.5).sum()
