"""Has stock TensorFlow write the tests' models, and its own results for them, into a folder."""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

Spec = tf.TensorSpec
folder = Path(sys.argv[1])
random = np.random.default_rng(0)
expected = {}

NUMERIC = (
    "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "complex64 complex128"
).split()


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def record(name, cases):
    """Keeps what the loaded model answers for each (signature, inputs), in order."""
    loaded = tf.saved_model.load(str(folder / name))
    expected[name] = []
    for signature, inputs in cases:
        tensors = {key: tf.constant(value) for key, value in inputs.items()}
        outputs = loaded.signatures[signature](**tensors)
        arrays = {key: np.asarray(value.numpy(), object if value.dtype == tf.string else None)
                  for key, value in outputs.items()}  # fmt: skip
        expected[name].append((signature, inputs, arrays))


def save(name, module, **signatures):
    concrete = {key: function.get_concrete_function() for key, function in signatures.items()}
    tf.saved_model.save(module, str(folder / name), signatures=concrete)


def function(*specs):
    return tf.function(input_signature=specs, autograph=False)


def main_model():
    vocabulary = folder / "vocabulary.txt"
    vocabulary.write_text("zero\none\ntwo\nthrée\n", encoding="utf-8")
    module = tf.Module()
    module.weights = tf.Variable(floats(4, 3))
    module.state = tf.Variable(tf.zeros([1024]))
    lines = tf.lookup.TextFileIndex
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )

    @function(Spec([None, 4], name="x"))
    def predict(x):
        y = tf.matmul(x, module.weights)
        return {"y": y, "best": tf.argmax(y, 1), "positive": y > 0}

    @function(Spec([None], tf.string, "words"))
    def look_up(words):
        return {"ids": module.table.lookup(words), "loud": words + "!", "same": words}

    @function(Spec([1024], name="value"))
    def store(value):
        module.state.assign(value)
        return {"total": tf.reduce_sum(value)}

    @function(Spec(None, name="x"))
    def echo(x):
        return {"first": x, "second": x}

    @function(*(Spec([None], getattr(tf, name), name) for name in [*NUMERIC, "bool"]))
    def every_type(*values):
        return {f"{value.dtype.name}_reversed": value[::-1] for value in values}

    @function(Spec([], name="inputs"), Spec([], name="timeout"), Spec([], name="a/b-c"))
    def odd_names(first, second, third):
        return {"out put": first * 100 + second * 10 + third}

    @function(Spec([], tf.int32, "turns"))
    def loop(turns):
        def step(turn, x):
            return turn + 1, tf.tanh(x @ module.weights @ tf.transpose(module.weights))

        return {"x": tf.while_loop(lambda turn, x: turn != turns, step, (0, tf.ones([1, 4])))[1]}

    save(
        "main",
        module,
        serving_default=predict,
        look_up=look_up,
        store=store,
        state=function()(lambda: {"state": module.state.read_value()}),
        constant=function()(lambda: {"constant": tf.constant(np.arange(1024, dtype=np.float32))}),
        echo=echo,
        every_type=every_type,
        odd_names=odd_names,
        loop=loop,
        sparse=function(Spec([None], name="x"))(lambda x: {"y": tf.sparse.from_dense(x)}),
    )
    vocabulary.unlink()  # the model must find its own copy
    typed = {name: np.arange(5).astype(getattr(tf, name).as_numpy_dtype) for name in NUMERIC}
    words = np.array([b"two", "thrée".encode(), b"", b"nul\0\0", b"long" * 100], object)
    record(
        "main",
        [
            *(("serving_default", {"x": floats(rows, 4)}) for rows in (1, 0, 7, 3000)),
            ("look_up", {"words": words}),
            ("look_up", {"words": words[:0]}),
            ("state", {}),
            ("store", {"value": floats(1024)}),
            ("state", {}),
            ("constant", {}),
            *(("echo", {"x": floats(*shape)}) for shape in [(), (2, 0), (1, 2) * 4, (90, 90)]),
            ("every_type", {**typed, "bool": np.array([True, False, False])}),
            ("loop", {"turns": np.int32(20)}),
        ],
    )


def model_with_defaults():
    @function(Spec([None], name="x"), Spec([], name="factor"))
    def scale(x, factor=tf.constant(3.0)):  # noqa: B008
        return {"y": x * factor}

    tf.saved_model.save(tf.Module(), str(folder / "defaults"), signatures={"scale": scale})
    record("defaults", [("scale", {"x": floats(3), "factor": 2.0})])


def keras_model():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [tf.keras.Input([None], dtype="int32", name="ids"), layers.Embedding(9, 4), layers.GRU(3)]
    )
    model.export(str(folder / "keras"), verbose=False)
    record("keras", [("serving_default", {"ids": random.integers(0, 9, (2, 6), np.int32)})])


def tensorflow_1_model():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, name="x")
        weights = v1.Variable(tf.ones([1024]), use_resource=False, name="weights")
        step = tf.group(v1.assign_add(weights, tf.ones([1024])), name="step")
        sparse = v1.sparse_placeholder(tf.float32, name="sparse")
        info = v1.saved_model.build_tensor_info
        op_info = v1.TensorInfo(name=step.name, dtype=tf.float32.as_datatype_enum)

        def signature(inputs, outputs):
            return v1.saved_model.build_signature_def(inputs, outputs)

        signatures = {
            "scale": signature({"x": info(x)}, {"y": info(x * weights[0])}),
            "train": signature({}, {"step": op_info}),
            "weights": signature({}, {"weights": info(weights._ref())}),
            "sparse": signature({"s": info(sparse)}, {"y": info(tf.sparse.to_dense(sparse))}),
        }
        session.run(weights.initializer)
        builder = v1.saved_model.Builder(str(folder / "v1"))
        builder.add_meta_graph_and_variables(session, ["serve", "train"], signatures)
        builder.add_meta_graph(["eval"], {"scale": signatures["scale"]})
        builder.save()


main_model()
model_with_defaults()
keras_model()
tensorflow_1_model()
(folder / "expected.pickle").write_bytes(pickle.dumps(expected))
