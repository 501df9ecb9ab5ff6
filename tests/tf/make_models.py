"""Has stock TensorFlow write the tests' models, and its own results for them, into a folder."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.tf import networks

Spec = tf.TensorSpec
folder = Path(sys.argv[1])
random = np.random.default_rng(0)
tf.keras.utils.set_random_seed(0)
expected = {}

NUMERIC = (
    "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "complex64 complex128"
).split()


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def plain(tensor):
    """An array or, for a sparse or ragged tensor, a tuple of its parts."""
    if isinstance(tensor, tf.SparseTensor):
        return plain(tensor.indices), plain(tensor.values), plain(tensor.dense_shape)
    if isinstance(tensor, tf.RaggedTensor):
        return plain(tensor.values), plain(tensor.row_splits)
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)


def record(name, cases):
    """Keeps what the loaded model answers for each (signature, inputs), in order. That is a dict,
    or the name of an error's class."""
    loaded = tf.saved_model.load(str(folder / name))
    expected[name] = []
    for signature, inputs in cases:
        tensors = {key: tf.constant(value) for key, value in inputs.items()}
        try:
            outputs = loaded.signatures[signature](**tensors)
            answer = {key: plain(value) for key, value in outputs.items()}
        except tf.errors.OpError as error:
            answer = type(error).__name__
        expected[name].append((signature, inputs, answer))


def awkward(*shape):
    """Inputs that are ordinary, denormal, infinite, not numbers, and empty."""
    x = floats(*shape)
    odd = [np.where(x > 1, np.float32(value), x) for value in (np.inf, -np.inf, np.nan)]
    return [x, x[:1], x * np.float32(1e-20), x * np.float32(1e-40), *odd, x[:0]]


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
            ("sparse", {"x": np.float32([0, 5, 0, 6])}),
        ],
    )


def model_with_defaults():
    @function(Spec([None], name="x"), Spec([], name="factor"))
    def scale(x, factor=tf.constant(3.0)):  # noqa: B008
        return {"y": x * factor}

    tf.saved_model.save(tf.Module(), str(folder / "defaults"), signatures={"scale": scale})
    record("defaults", [("scale", {"x": floats(3), "factor": 2.0})])


def network_models():
    for name, model, shape in [
        ("cnn", networks.cnn(size=12, width=4), (3, 12, 12, 3)),
        ("towers", networks.towers(width=32, depth=2), (5, 32)),
    ]:
        networks.export(model, folder / name)
        record(name, [("serving_default", {"x": x}) for x in awkward(*shape)])
    networks.export(networks.transformer(length=6, width=8, blocks=1), folder / "transformer")
    ids = random.integers(0, 1000, (3, 6), np.int32)
    record("transformer", [("serving_default", {"x": x}) for x in (ids, ids[:1], ids[:0], -ids)])


def text_model():
    layers = tf.keras.layers
    words = layers.TextVectorization(vocabulary=["the", "cat", "sat", "café"])
    text = tf.keras.Input([], dtype="string")
    states = layers.GRU(3)(layers.Embedding(6, 4, mask_zero=True)(words(text)))
    networks.export(tf.keras.Model(text, states), folder / "text")
    texts = [["The cat sat.", "café au lait", ""], ["cat"]]
    record("text", [("serving_default", {"x": np.array(each, object)}) for each in texts])


def arithmetic_model():
    module = tf.Module()
    module.weights = tf.Variable(floats(4, 4))

    def compute(x):
        wide = tf.cast(x, tf.float64) * 1e-150
        return {
            "squares": x * x,
            "count": tf.math.count_nonzero(x * x),
            "wide": wide * wide,
            "ratio": 3 / x,
            # The optimizer rewrites each of these, if it knows the shape of x.
            "inverse": 1 / x,
            "log1p": tf.math.log(1 + x),
            "expm1": tf.exp(x) - 1,
            "same": (x * 1.0) ** 1.0,
            "masked": x * 0.0,
            "largest": tf.reduce_max(x, 0),
            "scores": tf.nn.softmax(x @ module.weights),
        }

    spec = Spec([None, 4], name="x")
    compiled = tf.function(compute, jit_compile=True, autograph=False)
    save("arithmetic", module, plain=function(spec)(compute), xla=function(spec)(compiled))
    inputs = [*awkward(6, 4), floats(20_000, 4) * np.float32(1e-20)]
    record("arithmetic", [(name, {"x": x}) for name in ("plain", "xla") for x in inputs])


def example_model():
    features = {
        "age": tf.io.FixedLenFeature([], tf.int64, -1),
        "tags": tf.io.VarLenFeature(tf.string),
        "scores": tf.io.RaggedFeature(tf.float32),
    }
    parse = function(Spec([None], tf.string, "x"))(lambda x: tf.io.parse_example(x, features))
    save("examples", tf.Module(), serving_default=parse)
    example = tf.train.Example()
    example.features.feature["age"].int64_list.value.append(7)
    example.features.feature["tags"].bytes_list.value.extend([b"a", b"\0b"])
    example.features.feature["scores"].float_list.value.extend([1e-40, np.inf, 2])
    whole = np.array([example.SerializeToString(), b"", example.SerializeToString()], object)
    inputs = whole, whole[:0], np.array([b"\nnot an example"], object)
    record("examples", [("serving_default", {"x": x}) for x in inputs])


def composite_model():
    @function(tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 3]))
    def both(rows, entries):
        return {"sums": tf.reduce_sum(rows, 1), "dense": tf.sparse.to_dense(entries)}

    nested = function(tf.RaggedTensorSpec([None, None, None]))(lambda rows: {"twice": rows * 2})
    features = {"ids": tf.RaggedTensorSpec([None, None, 2], ragged_rank=1)}
    features["more"] = {"scale": Spec([]), "entries": tf.SparseTensorSpec([None, 3])}

    @function(features)
    def in_dict(f):
        dense = tf.sparse.to_dense(f["more"]["entries"])
        return {"y": dense * f["more"]["scale"] + tf.reduce_sum(f["ids"])}

    @function(tf.RaggedTensorSpec([None, 2, None]), Spec([None], name="rows_9"))
    def pairs(Rows, other):
        return {"total": tf.reduce_sum(Rows) + tf.reduce_sum(other)}

    # The file has the types of a function's arguments only if the module has the function.
    functions = {"both": both, "nested": nested, "in_dict": in_dict, "pairs": pairs}
    save("composites", tf.Module(), **functions)
    module = tf.Module()
    module.functions = functions
    save("typed_composites", module, **functions)


def slow_model():
    """Its chain of calls is too deep for a small stack, and `work` takes as long as it is told."""
    step = tf.function(lambda x: x + 1, jit_compile=True, autograph=False)

    @function(Spec([None], name="x"))
    def chain(x):
        for _ in range(600):
            x = step(x)
        return {"y": x}

    @function(Spec([], tf.int32, "size"))
    def work(size):
        x = tf.fill([size, size], 0.5)
        for _ in range(40):
            x = tf.tanh(x @ x)
        return {"y": tf.reduce_max(x)}

    save("chain", tf.Module(), serving_default=chain)
    save("work", tf.Module(), serving_default=work)


def counter_models():
    for name, size in ("counter", 2), ("wider_counter", 3):
        module = tf.Module()
        with tf.device("/cpu:0"):
            module.count = tf.Variable(tf.zeros([size]))

        def add(x, module=module):
            with tf.device("/gpu:5"):  # as if it had been trained there
                return {"count": module.count.assign_add(x + tf.zeros_like(module.count))}

        read = function()(lambda module=module: {"count": module.count.read_value()})
        save(name, module, serving_default=function(Spec([], name="x"))(add), read=read)
    text = folder / "counter_as_text"
    tf.saved_model.save(module, str(text), signatures=read)
    proto = saved_model_pb2.SavedModel.FromString((text / "saved_model.pb").read_bytes())
    (text / "saved_model.pbtxt").write_text(str(proto), encoding="utf-8")
    (text / "saved_model.pb").unlink()


def growing_models():
    """One variable may change its shape. The other may not, and its name needs escaping."""
    for name, size in ("growing", 2), ("wider_growing", 3):
        module = tf.Module()
        module.seen = tf.Variable([0.0], shape=tf.TensorShape(None))
        module.parts = {"a/b.c": tf.Variable(tf.zeros([size]))}

        def add(x, module=module):
            return {"seen": module.seen.assign(tf.concat([module.seen, x], 0))}

        save(name, module, serving_default=function(Spec([None], name="x"))(add))


def custom_op_model():
    library = folder / "ops" / "custom_op.so"
    library.parent.mkdir()
    source, home = Path(__file__).with_name("custom_op.cc"), tf.sysconfig.get_lib()
    links = [f"-L{home}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    options = ["-shared", "-fPIC", f"-I{tf.sysconfig.get_include()}", *links]
    subprocess.run(["g++", source, "-o", library, *options], check=True)
    ops = tf.load_op_library(str(library))
    same = function(Spec([None], name="x"))(lambda x: {"y": ops.pass_through(x) + 1})
    save("custom", tf.Module(), serving_default=same)


def hub_module():
    """As TensorFlow Hub's older ones: no tags, no saver, and only collections to initialize."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        known = v1.lookup.KeyValueTensorInitializer(["oak", "elm"], [0, 3], value_dtype=tf.int64)
        ids = v1.lookup.StaticHashTable(known, 1).lookup(words)
        parts = v1.fixed_size_partitioner(2)
        table = v1.get_variable("table", [4, 2], partitioner=parts, use_resource=False)
        scale = v1.get_variable("scale", [2], use_resource=True)
        offset = v1.Variable(5.0, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        vectors = tf.gather(tf.convert_to_tensor(table), ids) * scale + offset
        signature = v1.saved_model.predict_signature_def({"words": words}, {"vectors": vectors})
        signature.inputs["words"].ClearField("tensor_shape")
        proto = saved_model_pb2.SavedModel(meta_graphs=[v1.train.export_meta_graph()])
        proto.meta_graphs[0].signature_def["default"].CopyFrom(signature)
        session.run(v1.global_variables_initializer())
        (folder / "hub" / "variables").mkdir(parents=True)
        prefix = str(folder / "hub" / "variables" / "variables")
        v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
    (folder / "hub" / "saved_model.pb").write_bytes(proto.SerializeToString())
    record("hub", [("default", {"words": np.array(["elm", "ash", "oak"], object)})])


def tensorflow_1_model():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, name="x")
        weights = v1.Variable(tf.ones([1024]), use_resource=False, name="weights")
        step = tf.group(v1.assign_add(weights, tf.ones([1024])), name="step")
        sparse = v1.sparse_placeholder(tf.float32, name="sparse")
        ragged = v1.ragged.placeholder(tf.int32, 1, [], name="ragged")
        info = v1.saved_model.build_tensor_info
        op_info = v1.TensorInfo(name=step.name, dtype=tf.float32.as_datatype_enum)

        def signature(inputs, outputs):
            return v1.saved_model.build_signature_def(inputs, outputs)

        signatures = {
            "scale": signature({"x": info(x)}, {"y": info(x * weights[0])}),
            "train": signature({}, {"step": op_info}),
            "weights": signature({}, {"weights": info(weights._ref())}),
            "sparse": signature({"s": info(sparse)}, {"y": info(tf.sparse.to_dense(sparse))}),
            "ragged": signature({"r": info(ragged)}, {"y": info(ragged + 1)}),
        }
        session.run(weights.initializer)
        builder = v1.saved_model.Builder(str(folder / "v1"))
        builder.add_meta_graph_and_variables(session, ["serve", "train"], signatures)
        builder.add_meta_graph(["eval"], {"scale": signatures["scale"]})
        builder.save()


main_model()
model_with_defaults()
network_models()
text_model()
arithmetic_model()
example_model()
composite_model()
slow_model()
counter_models()
growing_models()
custom_op_model()
hub_module()
tensorflow_1_model()
(folder / "expected.pickle").write_bytes(pickle.dumps(expected))
