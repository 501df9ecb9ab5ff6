"""A `Batcher` over signatures that are not all dense arrays. They need no TensorFlow here."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfptr
from tfptr import Batcher
from tfptr.tf.composites import RaggedTensor


def signature(x_kind="dense", y_kind="dense", shape=(None,)):
    def function(x):
        return {"y": x}

    function.inputs = {"x": SimpleNamespace(kind=x_kind, shape=shape, dtype=np.dtype(int))}
    function.outputs = {"y": SimpleNamespace(kind=y_kind)}
    return function


def test_each_request_gets_its_row_of_a_ragged_output():
    def function(x):
        flat = RaggedTensor(np.repeat(x, x), np.cumsum([0, *x]))
        return {"flat": flat, "nested": RaggedTensor(flat, np.arange(len(x) + 1))}

    with Batcher(function, max_wait=None, allowed_sizes=[4]) as batcher:
        futures = [batcher.submit(x=count) for count in (2, 0, 3)]
    for count, future in zip((2, 0, 3), futures, strict=True):
        flat, nested = future.result().values()
        assert flat.tolist() == nested.values.tolist() == [count] * count
        assert nested.row_splits.tolist() == [0, count]


@pytest.mark.parametrize(
    ("options", "message"), [({}, "2 rows for a batch of 1"), ({"trim": "x"}, "cannot be trimmed")]
)
def test_a_ragged_output_must_fit_its_batch(options, message):
    with Batcher(lambda x: RaggedTensor([1, 2], [0, 1, 2]), **options) as batcher:
        with pytest.raises(tfptr.BatchError, match=message):
            batcher(x=[1])


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (("ragged", "dense"), "the input 'x' is ragged"),
        (("sparse", "dense"), "the input 'x' is sparse"),
        (("dense", "sparse"), "the output 'y' is sparse"),
    ],
)
def test_a_signature_that_it_could_never_serve_is_refused(kinds, message):
    with pytest.raises(tfptr.ArgumentError, match=message):
        Batcher(signature(*kinds))


def test_an_input_needs_a_batch_dimension():
    with Batcher(signature(shape=())) as batcher:
        with pytest.raises(tfptr.ArgumentError, match="'x' is a scalar, with no batch dimension"):
            batcher.submit(x=1)


def test_a_model_needs_a_default_signature():
    model = signature()
    model.signatures = {"b": signature(), "a": signature()}
    with pytest.raises(tfptr.ArgumentError, match=r"no default signature.*\['a', 'b'\]"):
        Batcher(model)
