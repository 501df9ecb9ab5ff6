import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfptr
from tfptr import tf

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def test_signatures_describe_themselves(model):
    assert "serving_default" in model.signatures
    assert "__saved_model_init_op" not in model.signatures
    signature = model.signatures["serving_default"]
    outputs = "best: int64[?], positive: bool[?, 3], y: float32[?, 3]"
    text = f"serving_default(x: float32[?, 4]) -> ({outputs})"
    assert str(signature) == text
    assert text in repr(signature) and text in repr(model) and text in repr(model.signatures)
    spec = signature.inputs["x"]
    assert (spec.name, spec.dtype, spec.shape) == ("x", np.float32, (None, 4))
    assert repr(spec) == "<TensorSpec x: float32[?, 4]>"
    assert model.signatures["echo"].inputs["x"].shape is None
    assert model.signatures["look_up"].inputs["words"].dtype == object
    y = model.session.run(signature.outputs["y"].tensor_name, {spec.tensor_name: X})
    assert (y == model(x=X)["y"]).all()


def test_inputs_are_taken_as_users_give_them(model):
    expected = model(x=X)["y"]
    wide = np.repeat(X, 2, axis=1)
    forms = [
        X.tolist(),
        X.astype(int).tolist(),
        X.astype(">f4"),
        X.astype(np.float16),
        X.astype(np.uint8),
        np.asfortranarray(X),
        wide[:, ::2],
        memoryview(X),
        pickle.loads(pickle.dumps(X)),
        tfptr.TensorHandle.from_array(X),
    ]
    for x in forms:
        assert (model(x=x)["y"] == expected).all()
    assert (model(X)["y"] == expected).all()
    assert (model({"x": X})["y"] == expected).all()
    tall = np.tile(wide, (2000, 1))[:, ::2]
    assert (model(x=tall)["best"][:2] == expected.argmax(1)).all()


@pytest.mark.parametrize(
    "words",
    [
        ["two", "thrée", "other"],
        (b"two", "thrée".encode(), b"other"),
        ["two", bytearray("thrée".encode()), b"other"],
        np.array(["two", "thrée", "other"]),
        np.array(["two", "thrée", "other"], np.dtypes.StringDType()),
        np.array([b"two", "thrée".encode(), b"other"]),
    ],
)
def test_strings_in_any_form(model, words):
    assert model.signatures["look_up"](words=words)["ids"].tolist() == [2, 3, -1]


def test_odd_input_names(model):
    signature = model.signatures["odd_names"]
    [slashed] = signature.inputs.keys() - {"inputs", "timeout"}
    assert signature(timeout=2, inputs=1, **{slashed: 3}) == {"out put": 123}
    assert signature({slashed: 3, "inputs": 1}, timeout=2) == {"out put": 123}
    assert signature.run({slashed: 3, "inputs": 1, "timeout": 2}, timeout=30) == {"out put": 123}
    with pytest.raises(tf.InputError, match="'timeout' twice"):
        signature({"timeout": 3}, timeout=2)


def test_the_only_signature_is_the_default_and_has_default_values(models):
    with tf.load_saved_model(models / "defaults") as model:
        assert model(x=[1, 2])["y"].tolist() == [3, 6]
        assert model(x=[1, 2], factor=5)["y"].tolist() == [5, 10]


@pytest.mark.parametrize(
    ("positional", "inputs", "message"),
    [
        ((), {}, "'x' is missing"),
        ((), {"z": X}, "no input 'z'"),
        ((), {"x": X, "self": X}, "no input 'self'"),
        ((X, X), {}, "by name"),
        ((), {"x": X[0]}, r"shape \[\?, 4\], not \[4\]"),
        ((), {"x": X.T}, r"shape \[\?, 4\], not \[4, 2\]"),
        ((), {"x": X.astype(np.float64)}, "must be float32, not float64"),
        ((), {"x": X.astype(np.int64)}, "must be float32, not int64"),
        ((), {"x": [[1j] * 4]}, "must be float32, not complex128"),
        ((), {"x": [["1"] * 4]}, "must be float32, not str"),
        ((), {"x": None}, "must be float32, not NoneType"),
        ((), {"x": [[1, 2], [3]]}, "cannot be made into an array"),
        ((), {"x": np.ma.masked_equal(X, 1)}, "masked"),
        ((), {"x": [*np.ma.masked_equal(X, 1)]}, "masked"),
    ],
)
def test_a_wrong_input_is_shown_the_signature(model, positional, inputs, message):
    model(x=X)
    with pytest.raises(tf.InputError, match=message) as raised:
        model(*positional, **inputs)
    assert "serving_default(x: float32[?, 4])" in str(raised.value)


def test_a_handle_is_checked_too(model):
    with pytest.raises(tf.InputError, match="not float64"):
        model(x=tfptr.TensorHandle.from_array(X.astype(float)))
    with pytest.raises(tf.InputError, match="shape"):
        model(x=tfptr.TensorHandle.from_array(X.T))
    with pytest.raises(tf.InputError, match="holds a int where a string"):
        model.signatures["look_up"](words=["one", 2])


def test_integers_are_narrowed_only_if_they_fit(model):
    loop = model.signatures["loop"]
    assert (loop(turns=np.array(0, np.int64))["x"] == 1).all()
    for turns in (2**31, np.array(2**40), np.uint64(2**64 - 1), 2**70, 1.0):
        with pytest.raises(tf.InputError, match="int32"):
            loop(turns=turns)


def test_a_wrong_signature_lists_the_right_ones(model):
    with pytest.raises(KeyError, match=r"^the model has no signature 'lookup'.*'look_up'"):
        model.signatures["lookup"]
    assert model.signatures.get("lookup") is None


def test_a_wrong_path_lists_what_exists(models, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"SavedModels.*'main'"):
        tf.load_saved_model(models)
    with pytest.raises(tf.ModelNotFoundError, match="'main'"):
        tf.load_saved_model(models / "mian" / "deeper")
    (tmp_path / "model.keras").touch()
    with pytest.raises(tf.ModelNotFoundError, match=r"entries.*'model.keras'"):
        tf.load_saved_model(tmp_path)
    with pytest.raises(tf.ModelNotFoundError, match="is a file"):
        tf.load_saved_model(tmp_path / "model.keras")


def test_paths_in_any_form(models, tmp_path):
    link = tmp_path / "a mödel"
    link.symlink_to(models / "defaults")
    for path in (link, f"{link}/", bytes(link), link / "saved_model.pb"):
        assert list(tf.load_saved_model(path).signatures) == ["scale"]


def test_wrong_tags_list_the_tag_sets(models):
    with pytest.raises(tf.UnknownNameError, match=re.escape("('serve', 'train') and ('eval',)")):
        tf.load_saved_model(models / "v1")
    assert list(tf.load_saved_model(models / "v1", "eval").signatures) == ["scale"]


@pytest.mark.parametrize("tags", [("serve", "train"), {"train", "serve"}, "train,serve"])
def test_a_tensorflow_1_model(models, tags):
    model = tf.load_saved_model(models / "v1", tags)
    with pytest.raises(tf.UnknownNameError, match=r"no signature 'serving_default'.*'scale'"):
        model(x=1)
    before = model.signatures["weights"]()["weights"]
    assert model.signatures["train"]() == {}
    assert (before == 1).all()  # though the reference variable has changed in place
    before[:] = 9
    assert model.signatures["scale"](x=[[3]])["y"].tolist() == [[6]]


def test_threads_share_a_model(model):
    def work(seed):
        x = np.full((seed % 5 + 1, 4), seed, np.float32)
        return all((model.signatures["echo"](x=x)["first"] == x).all() for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))


def test_a_long_loop_finishes(model):
    assert model.signatures["loop"](turns=30_000)["x"].shape == (1, 4)


@pytest.mark.parametrize("threads", [None, -1])
def test_a_timeout_ends_an_endless_loop(models, threads):
    with tf.load_saved_model(models / "main", inter_op_threads=threads) as model:
        with pytest.raises(TimeoutError):
            model.signatures["loop"].run({"turns": -1}, timeout=0.05)
        assert model(x=X)["y"].shape == (2, 3)


def test_a_signature_outlives_its_model_but_not_closing(models):
    signature = tf.load_saved_model(models / "defaults").signatures["scale"]
    assert signature(x=[1])["y"] == 3
    with tf.load_saved_model(models / "defaults") as model:
        result = model(x=np.ones(5000, np.float32))["y"]
    assert (result == 3).all()
    with pytest.raises(tfptr.NullPointerError, match="session has been closed"):
        model(x=[1])


def test_a_model_cannot_be_copied(model):
    for thing in (model, model.session, model.graph, model.signatures["echo"]):
        with pytest.raises(tfptr.ArgumentTypeError, match="cannot pickle or copy"):
            copy.copy(thing)
