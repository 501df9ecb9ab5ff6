"""Sparse and ragged inputs and outputs."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfptr
from tfptr import tf
from tfptr.tf.__main__ import main

ROWS = tf.RaggedTensor([1, 2, 3], [0, 2, 2, 3])
ENTRIES = tf.SparseTensor([[0, 1], [1, 2]], [5, 6], [2, 3])


@pytest.fixture(params=["composites", "typed_composites"])
def signatures(models, request):
    """Only the second model's file says which inputs are sparse or ragged."""
    with tf.load_saved_model(models / request.param) as model:
        yield model.signatures


@pytest.fixture
def both(signatures):
    return signatures["both"]


@pytest.fixture
def typed(models):
    with tf.load_saved_model(models / "typed_composites") as model:
        yield model.signatures


def test_a_signature_shows_sparse_and_ragged_inputs_whole(typed, models, capsys):
    shown = "entries: sparse float32[?, 3], rows: ragged float32[?, ?]"
    assert str(typed["both"]).startswith(f"both({shown})")
    assert typed["both"].inputs["entries"].part_names == ("entries", "entries_1", "entries_2")
    kinds = {name: spec.kind for name, spec in typed["in_dict"].inputs.items()}
    assert kinds == {"f": "ragged", "f_2": "sparse", "f_5": "dense"}
    main([str(models / "typed_composites")])
    assert "Rows: ragged float32[?, 2, ?]  (pairs_Rows:0, pairs_Rows_1:0" in capsys.readouterr().out
    with pytest.raises(tfptr.ArgumentError, match="'entries' is sparse"):
        tfptr.Batcher(typed["both"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"entries": ENTRIES._replace(dense_shape=[2, 4])}, r"dense_shape \[\?, 3\], not \[2, 4"),
        ({"entries": [[0, 3]], "entries_1": [1], "entries_2": [1, 3]}, "outside its dense_shape"),
        ({"rows": [1, 2], "rows_1": [0, 3]}, "end at the number of values, 2"),
        ({"rows": [[1, 2], [3, 4]]}, "'rows' must be a RaggedTensor of 2 arrays"),
        ({"rows": tf.RaggedTensor(ROWS, [0, 3])}, "'rows' must be a RaggedTensor of 2 arrays"),
        ({"entries": tf.RaggedTensor(ROWS, [0, 3])}, "'entries' must be a SparseTensor"),
    ],
)
def test_a_declared_kind_and_shape_are_checked(typed, inputs, message):
    with pytest.raises(tf.InputError, match=message):
        typed["both"]({"rows": ROWS, "entries": ENTRIES, **inputs})


def test_a_declared_row_length_is_checked(typed):
    rows = tf.RaggedTensor([1, 2, 3], [0, 1, 1, 2, 3])
    assert typed["pairs"](Rows=tf.RaggedTensor(rows, [0, 2, 4]), rows_9=[4])["total"] == 10
    with pytest.raises(tf.InputError, match=r"the shape \[\?, 2, \?\], in every row"):
        typed["pairs"](Rows=tf.RaggedTensor(rows, [0, 1, 4]), rows_9=[4])
    with pytest.raises(tf.InputError, match="the input 'Rows' is missing"):
        typed["pairs"](rows_9=[4])


def test_an_input_that_was_exported_in_parts_is_taken_whole_or_in_parts(both):
    parts = dict(zip(["entries", "entries_1", "entries_2"], ENTRIES, strict=True))
    look_alike = SimpleNamespace(**ENTRIES._asdict())  # as stock TensorFlow's classes are
    for inputs in {"entries": ENTRIES}, parts, {"entries": look_alike}:
        outputs = both(rows=ROWS, **inputs)
        assert outputs["sums"].tolist() == [3, 0, 3]
        assert outputs["dense"].tolist() == [[0, 5, 0], [0, 0, 6]]
    empty = both(rows=tf.RaggedTensor([], [0]), entries=tf.SparseTensor([], [], [1, 3]))
    assert (empty["sums"].shape, empty["dense"].tolist()) == ((0,), [[0, 0, 0]])


def test_ragged_tensors_nest_and_results_can_be_fed(signatures):
    nested = signatures["nested"]
    assert str(nested.outputs["twice"]) == "twice: ragged float32[?, ?, ?]"
    result = nested(nested(rows=tf.RaggedTensor(ROWS, [0, 1, 3]))["twice"])["twice"]
    assert result.row_splits.tolist() == [0, 1, 3]
    assert result.values.row_splits.tolist() == [0, 2, 2, 3]
    assert result.values.values.tolist() == [4, 8, 12]


def test_a_dict_argument_is_taken_whole_or_tensor_by_tensor(signatures):
    in_dict = signatures["in_dict"]
    ids, expected = tf.RaggedTensor([[1, 2]], [0, 1]), [[3, 13, 3], [3, 3, 15]]
    assert (
        in_dict(f={"more": {"scale": 2, "entries": ENTRIES}, "ids": ids})["y"].tolist() == expected
    )
    assert in_dict(f=ids, f_2=ENTRIES, f_5=2)["y"].tolist() == expected
    assert in_dict(f=tf.RaggedTensor([], [0, 0]), f_2=ENTRIES, f_5=1)["y"].sum() == 11
    with pytest.raises(tf.InputError, match=r"'f_3', 'f_4', 'f_5' are missing|'f_2' must be a Sp"):
        in_dict(f={"ids": ids}, f_2=[[0, 0]])


def test_a_list_for_a_ragged_input_is_explained(models):
    both = tf.load_saved_model(models / "composites").signatures["both"]
    with pytest.raises(tf.InputError, match=r"'rows_1' is missing.*'rows'.*tf\.RaggedTensor"):
        both(rows=[[1, 2], [3, 4]], entries=ENTRIES)


def test_parts_of_one_length_are_not_stacked_into_a_dense_input(model, session):
    rows = tf.RaggedTensor([1, 2, 3, 4], [0, 1, 2, 4])
    for call in lambda: model(x=rows), lambda: session.run("y", {"x": rows}):
        with pytest.raises(tf.InputError, match="must be dense, not ragged"):
            call()


def test_fetches_in_a_named_tuple_come_back_in_one(session):
    found = session.run(tf.RaggedTensor("y", "same"), {"x": 2})
    assert (found.values, found.row_splits) == (4, 2)


def test_inputs_of_tensorflow_1(models):
    signatures = tf.load_saved_model(models / "v1", "serve,train").signatures
    assert signatures["sparse"](s=ENTRIES)["y"].tolist() == [[0, 5, 0], [0, 0, 6]]
    assert signatures["ragged"](ROWS)["y"].values.tolist() == [2, 3, 4]
    spec = signatures["ragged"].inputs["r"]
    assert (spec.kind, spec.dtype, spec.shape) == ("ragged", np.int32, (None, None))
    for name, value in ("sparse", ROWS), ("sparse", [[1.0]]), ("ragged", ENTRIES):
        with pytest.raises(tf.InputError, match=f"must be a {name.title()}Tensor"):
            signatures[name](value)


def test_a_sparse_result_names_its_parts(model):
    signature = model.signatures["sparse"]
    assert "y: sparse float32[?]" in str(signature)
    feeds = {signature.inputs["x"].tensor_name: [0, 5]}
    parts = model.session.run(signature.outputs["y"].components, feeds)
    assert [part.tolist() for part in parts] == [[[1]], [5], [2]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"rows": ROWS._replace(row_splits=[0, 2, 9])}, "end at the number of values, 3"),
        ({"rows": ROWS._replace(row_splits=[0, 3, 1, 3])}, "never decrease"),
        ({"rows": ROWS._replace(row_splits=[1, 3])}, "start at 0"),
        ({"rows": ROWS._replace(row_splits=[])}, "start at 0"),
        ({"rows": ROWS._replace(values=["a"] * 3)}, "must be float32"),
        ({"rows": tf.RaggedTensor(ROWS, [0, 3])}, "must be (the inputs|a RaggedTensor of 2)"),
        ({"rows_1": [0, 3]}, "given only once"),
        ({"entries": ENTRIES._replace(values=[1])}, r"not \[2, 2\], \[1\], \[2\]"),
        ({"entries": ENTRIES._replace(dense_shape=[1, 3])}, r"index \[1, 2\], outside"),
        ({"entries": ENTRIES._replace(indices=[[0, 0], [1, -1]])}, r"index \[1, -1\], outside"),
        ({"entries": tf.SparseTensor([], [], [-1, 3])}, r"the dense_shape .*, not \[-1, 3\]"),
    ],
)
def test_parts_that_do_not_fit_are_refused(both, inputs, message):
    with pytest.raises(tf.InputError, match=message):
        both({"rows": ROWS, "entries": ENTRIES, **inputs})
