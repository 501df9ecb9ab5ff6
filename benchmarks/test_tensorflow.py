"""tfptr.tf beside stock TensorFlow, from NumPy arrays to NumPy arrays."""

import gc
import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from timeit import timeit

import numpy as np
import pytest

import tfptr
from benchmarks.harness import row, rows

tf = pytest.importorskip("tensorflow")

SECTION = "TensorFlow"
ROOT = Path(__file__).resolve().parent.parent
LARGE = 16 << 20  # floats in 64 MiB

SIGNATURES, SESSION, CALLABLE = "signatures[...]", "Session.run", "private callable"
CALLERS = ["tfptr", SIGNATURES, SESSION, CALLABLE]
TINY_GOALS = {SIGNATURES: 10, SESSION: 4, CALLABLE: 1}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    random = np.random.default_rng(0)

    def save(name, shape, sizes, body):
        module = tf.Module()
        module.weights = [tf.Variable(random.standard_normal(size, np.float32)) for size in sizes]
        function = tf.function(lambda x: {"y": body(x, *module.weights)}, autograph=False)
        signature = function.get_concrete_function(tf.TensorSpec(shape, name="x"))
        tf.saved_model.save(module, str(folder / name), signature)

    def mlp(x, *weights):
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            x = tf.nn.relu(x @ kernel + bias)
        return x

    save("tiny", [None, 4], [4, 4], lambda x, scale, bias: x * scale + bias)
    save("mlp", [None, 64], [(64, 128), 128, (128, 128), 128, (128, 10), 10], mlp)
    save("large", [None], [], tf.nn.relu)
    return folder


def caller(contender, path, inter_op_threads):
    """Source text that gives the model's output for `x`, and the names that it uses."""
    if contender.startswith("tfptr"):
        threads = None if inter_op_threads == -1 else inter_op_threads
        model = tfptr.tf.load_saved_model(path, inter_op_threads=threads)
        x = "from_array(x, copy=False)" if "copy=False" in contender else "x"
        return f"model(x={x})['y']", {"model": model, "from_array": tfptr.TensorHandle.from_array}
    if contender == SIGNATURES:
        loaded = tf.saved_model.load(str(path))
        names = {"loaded": loaded, "call": loaded.signatures["serving_default"]}
        return "call(x=convert(x))['y'].numpy()", {**names, "convert": tf.convert_to_tensor}

    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    v1 = tf.compat.v1
    config = v1.ConfigProto(inter_op_parallelism_threads=inter_op_threads)
    session = v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        graph = v1.saved_model.load(session, ["serve"], str(path))
    signature = graph.signature_def["serving_default"]
    feed, fetch = signature.inputs["x"].name, signature.outputs["y"].name
    if contender == SESSION:
        feed, fetch = map(session.graph.get_tensor_by_name, (feed, fetch))
        return "run(fetch, {feed: x})", {"run": session.run, "feed": feed, "fetch": fetch}
    call = session._make_callable_from_options(CallableOptions(feed=[feed], fetch=[fetch]))
    return "call(x)[0]", {"call": call}


def time_model(measure, contender, path, x, inter_op_threads=-1):
    code, names = caller(contender, path, inter_op_threads)
    names["x"] = x
    expected = tf.saved_model.load(str(path)).signatures["serving_default"](x=x)["y"].numpy()
    assert np.allclose(eval(code, names), expected, rtol=1e-3, atol=1e-2)
    del expected
    measure.statement(code, names)


@rows(
    (SECTION, "one call of a tiny model", CALLERS, TINY_GOALS, ("tiny", 4, -1)),
    (
        SECTION,
        "a tiny model on the thread pool",
        ["tfptr", SESSION, CALLABLE],
        None,
        ("tiny", 4, 0),
    ),
    (SECTION, "a three-layer MLP, batch 1", CALLERS, {SIGNATURES: 5}, ("mlp", 64, -1)),
)
def test_small_model(measure, contender, case, models):
    name, width, threads = case
    x = np.linspace(-1, 1, width, dtype=np.float32)[None]
    time_model(measure, contender, models / name, x, threads)


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    from tests.tf import networks

    folder = tmp_path_factory.mktemp("networks")
    for name in NETWORKS.values():
        networks.export(getattr(networks, name)(), folder / name)
    return folder


@cache
def taking_turns(path, batch):
    """Each contender's seconds for a call, round by round. They take turns, because the machine's
    speed drifts by more than these differ."""
    with tfptr.tf.load_saved_model(path) as model:
        spec = model.signatures["serving_default"].inputs["x"]
    x = np.random.default_rng(0).uniform(0, 9, (batch, *spec.shape[1:])).astype(spec.dtype)
    calls = {}
    for contender in "tfptr", SIGNATURES:
        code, names = caller(contender, path, -1)
        calls[contender] = partial(eval, compile(code, code, "eval"), {**names, "x": x})
    assert np.array_equal(*(call() for call in calls.values()))
    samples = {contender: [] for contender in calls}
    for _ in range(42):
        for contender, call in calls.items():
            samples[contender].append(timeit(call, "gc.enable()", number=4, globals={"gc": gc}) / 4)
    return {contender: seconds[2:] for contender, seconds in samples.items()}  # the first are cold


NETWORKS = {"a CNN": "cnn", "a Transformer": "transformer", "eight parallel towers": "towers"}


@rows(
    *(
        (SECTION, f"{work}, batch {batch}", ["tfptr", SIGNATURES], {SIGNATURES: 1}, (name, batch))
        for work, name in NETWORKS.items()
        for batch in (1, 32, 400)[: 3 if name == "towers" else 2]
    )
)
def test_network(measure, contender, case, networks):
    name, batch = case
    samples = taking_turns(networks / name, batch)[contender]
    measure.reported(iter(samples).__next__, len(samples))


@row(SECTION, "64 MiB through one Relu", CALLERS, {SIGNATURES: 2})
def test_large_input(measure, contender, models):
    time_model(measure, contender, models / "large", np.linspace(-1, 1, LARGE, dtype=np.float32))


@row(
    SECTION, "64 MiB through one Relu, aligned", ["tfptr copy=False", *CALLERS[1:]], {SIGNATURES: 4}
)
def test_large_shared_input(measure, contender, models):
    x = tfptr.FloatPointer(LARGE).numpy()
    x[:] = np.linspace(-1, 1, LARGE)
    time_model(measure, contender, models / "large", x)


@row(SECTION, "one small eager op", ["tfptr", "tf.raw_ops"], {"tf.raw_ops": 2})
def test_eager_op(measure, contender):
    names = {"a": np.ones(4, np.float32), "execute": tfptr.tf.execute, "add": tf.raw_ops.AddV2}
    code = "execute('AddV2', a, a).numpy()" if contender == "tfptr" else "add(x=a, y=a).numpy()"
    assert eval(code, names).tolist() == [2] * 4
    measure.statement(code, names)


@row(SECTION, "one small eager op on tensors", ["tfptr", "tf.raw_ops"], None)
def test_eager_op_on_tensors(measure, contender):
    make = tfptr.TensorHandle.from_array if contender == "tfptr" else tf.constant
    names = {"a": make([1.0] * 4), "execute": tfptr.tf.execute, "add": tf.raw_ops.AddV2}
    measure.statement("execute('AddV2', a, a)" if contender == "tfptr" else "add(x=a, y=a)", names)


def python_values():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 40, 10_000)
    return {
        "a row of 128 integers": random.integers(0, 50_000, (1, 128)).tolist(),
        "100,000 floats in lists": random.standard_normal((250, 400)).tolist(),
        "10,000 strings": ["".join(random.choice([*"abcdé "], length)) for length in lengths],
    }


@rows(
    *(
        (SECTION, f"a tensor from {work}", ["tfptr", "tf.constant"], None, value)
        for work, value in python_values().items()
    )
)
def test_python_values(measure, contender, case):
    make = tfptr.TensorHandle.from_array if contender == "tfptr" else tf.constant
    assert np.array_equal(make(case).numpy(), tf.constant(case).numpy())
    measure.statement("make(value)", {"make": make, "value": case})


@row(SECTION, "a tiny model with a timeout", ["tfptr", SESSION], None)
def test_timeout(measure, contender, models):
    _, names = caller(contender, models / "tiny", -1)
    names["x"] = np.ones((1, 4), np.float32)
    if contender == "tfptr":
        code, names["run"] = "run(x, timeout=5)", names["model"].signatures["serving_default"].run
    else:
        code = "run(fetch, {feed: x}, options)"
        names["options"] = tf.compat.v1.RunOptions(timeout_in_ms=5000)
    measure.statement(code, names)


FIRST_RESULT = {
    "tfptr": "import tfptr.tf; y = tfptr.tf.load_saved_model(path)(x=x)['y']",
    SIGNATURES: "import tensorflow as tf; loaded = tf.saved_model.load(path); "
    "y = loaded.signatures['serving_default'](x=x)['y'].numpy()",
}
# The kernel's own high-water mark: getrusage would count the memory of the process that forked.
SCRIPT = """
import sys, numpy
path, x = sys.argv[1], numpy.ones((1, 4), numpy.float32)
{}
print([line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line][0], flush=True)
"""


def first_result(contender, path):
    """The seconds until a new process has a result, and its peak resident bytes by then."""
    command = [sys.executable, "-c", SCRIPT.format(FIRST_RESULT[contender]), str(path)]
    # Both start from compiled bytecode, as installed packages do.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = perf_counter()
    with subprocess.Popen(
        command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        kibibytes = json.loads(child.stdout.readline())
        return perf_counter() - start, kibibytes * 1024


@row(SECTION, "process start to first result", [*FIRST_RESULT], {SIGNATURES: 4})
def test_start(measure, contender, models):
    first_result(contender, models / "tiny")
    measure.reported(lambda: first_result(contender, models / "tiny")[0], rounds=5)


SHOW = {
    "tfptr": ["-m", "tfptr.tf"],
    "saved_model_cli": ["-m", "tensorflow.python.tools.saved_model_cli", "show", "--all", "--dir"],
}


@row(SECTION, "showing a model's signatures", [*SHOW], {"saved_model_cli": 4})
def test_show(measure, contender, models):
    def show():
        command = [sys.executable, *SHOW[contender], models / "mlp"]
        assert b"serving_default" in subprocess.run(command, cwd=ROOT, capture_output=True).stdout

    measure.call(show, rounds=3)


@row(SECTION, "peak RSS at the first result", [*FIRST_RESULT], {SIGNATURES: 1 / 0.7})
def test_peak_memory(measure, contender, models):
    measure.reported(lambda: first_result(contender, models / "tiny")[1], rounds=1, unit="B")
