"""Interrupts in graphs, sessions, models, tensors and single ops."""

import numpy as np
import pytest

import tfptr
from tests.interrupting import Case, calls_in, check, public_calls
from tfptr import tf


def make_graph():
    graph = tf.Graph()
    x = graph.placeholder(np.float32, name="x")
    graph.add_operation("Identity", x, name="same")
    graph.add_operation("AddV2", x, x, name="y")
    return graph


def names_in(graph):
    try:
        return sorted(each.name for each in graph)
    except tfptr.NullPointerError:
        return "closed"


NAMES = {name: getattr(tf, name) for name in tf.__all__} | {
    "make_graph": make_graph,
    "names_in": names_in,
    "small": np.ones(4, np.float32),
    "large": np.ones(5000, np.float32),  # an Identity's result then lies in memory that is counted
}

GRAPH = "g = make_graph(); x = g['x:0']"
QUEUE = f"{GRAPH}; q = g.padding_fifo_queue(np.float32, PaddingFIFOQueue.Shapes([[-1]]))"
SESSION = f"{GRAPH}; s = Session(g)"
# A thread of the shared pool can hold the feed for a moment longer; a session's own are joined.
FILLED = f"{QUEUE}; s = Session(g, inter_op_threads=1); s.run(q.enqueue(x), {{x: large}})"
HANDLE = "h = TensorHandle.from_array(large)"
MODEL = "m = model; signature = m.signatures['echo']"
RUNS = "s.closed or s.run('y', {'x': small})"
FAILS = "try: {}\nexcept InvalidArgumentError: pass"


def building(setup, call):
    return Case(setup, call, also="names_in(g)", then="g.constant(1.0)")


def running(call, setup="", **more):
    return Case(f"{SESSION}; {setup}", call, also=RUNS, **more)


CASES = [
    Case("_data = bytes(make_graph().to_graph_def())", "with Graph(_data): pass"),
    Case(GRAPH, "g.close()", also="names_in(g)"),
    building(f"{GRAPH}; data = g.to_graph_def()", "g.import_graph_def(data, 'copy')"),
    building(GRAPH, "g.to_graph_def()"),
    building(GRAPH, "g.operation('y'), g.output('y'), g.operations()"),
    building(f"{GRAPH}; y = g['y']", "y.output(0)"),
    building(GRAPH, "g.add_operation('AddN', [x, 1.0], name='z', control_inputs=['y'])"),
    building(GRAPH, FAILS.format("g.add_operation('AddV2', small, large)")),
    building(GRAPH, "g.placeholder(np.int32, [None])"),
    building(GRAPH, "g.constant([1, 2])"),
    building(GRAPH, "g.padding_fifo_queue(np.int32, PaddingFIFOQueue.Shapes([[-1]]))"),
    *(building(QUEUE, f"q.{name}(x)") for name in ("enqueue", "enqueue_many")),
    *(building(QUEUE, f"q.{name}(2)") for name in ("dequeue_many", "dequeue_up_to")),
    *(building(QUEUE, f"q.{name}()") for name in ("dequeue", "size", "is_closed", "close")),
    # Sessions
    Case(GRAPH, "with Session(g): pass"),
    Case(FILLED, "del s"),
    Case(FILLED, "s.close()", also=RUNS),
    running("s.run(['same', 'y'], {'x': large})"),
    running("s.run('y', {'x': small})", "s.run('y', {'x': small})"),
    running("s.run('same', {'x': h}, timeout=60)", HANDLE, seconds_to_settle=10),  # on a stand-in
    running("s.run('same', {'x': large}, metadata=TF_Buffer(), options=b'\\x08\\x01')"),
    running(FAILS.format("s.run('y')")),
    running("s.devices()"),
    # Tensors and single ops
    Case("", "TensorHandle.from_array(large)"),
    Case("", "TensorHandle.from_array(['text'] * 3).numpy()"),
    Case("p = FloatPointer(16)", "TensorHandle.from_pointer(p, copy=False)"),
    Case("h = TensorHandle.from_pointer(FloatPointer(16), copy=False)", "h.close()"),
    Case(HANDLE, "h.close()"),
    Case(HANDLE, "h.numpy(), h.numpy(copy=False), h.to_pointer()"),
    Case(HANDLE, "execute('Identity', h)"),
    Case("", "execute('IdentityN', [large, large])"),
    Case("", FAILS.format("execute('AddV2', small, large)")),
    # One that may wait, and so runs on a stand-in thread.
    Case("", "execute('TensorDataset', [large], output_shapes=[[5000]])", seconds_to_settle=10),
    # Models
    Case(MODEL, "m(x=small.reshape(1, 4))"),
    Case(MODEL, "signature(x=large), signature.run({'x': large})"),
]

# Each of these loads a model for every interrupt, so they get few.
LOADING = [
    Case("", "load_saved_model(folder, warmup=[{'x': small}], op_libraries=[library])"),
    Case("", "load_op_library(library)"),
    Case("m = load_saved_model(folder)", "m.save_variables(scratch)"),
    Case("m = load_saved_model(folder)", "m.restore_variables(folder)"),
    Case("m = load_saved_model(folder)", "with m: pass", also="m.session.closed"),
    Case("m = load_saved_model(folder)", "m.close()", also="m.session.closed"),
]


@pytest.fixture(scope="module")
def names(models, tmp_path_factory):
    with tf.load_saved_model(models / "main") as model:
        paths = {"folder": models / "defaults", "library": models / "ops" / "custom_op.so"}
        yield {**NAMES, **paths, "model": model, "scratch": tmp_path_factory.mktemp("saved")}


@pytest.mark.parametrize("case", CASES + LOADING, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case, names):
    check(case, max_moments=8 if case in LOADING else 40, **names)


# These only read; and users do not construct these.
ONLY_READ = {"is_available", "library_path", "version", "TF_Output.tensor_dtype"}
ONLY_READ |= {"TF_Output.tensor_shape", "QueueOps", "SavedModel", "Signature", "TensorSpec"}


def test_every_public_call_that_changes_something_has_a_case(names):
    covered = set().union(*(calls_in(case, **names) for case in CASES + LOADING))
    calls = public_calls(getattr(tf, name) for name in tf.__all__)
    # What these have as pointers, structs and vectors has its cases with those.
    inherited = public_calls([tfptr.Struct, tfptr.PairVector, tfptr.Device])
    missing = {name for call, name in calls.items() if call not in covered | inherited.keys()}
    without_tensorflow = {
        "TF_Output.oper",
        "TF_Output.index",
        *set(tf.__all__) & set(tfptr.__all__),
    }
    assert not missing - ONLY_READ - without_tensorflow
