"""Gives each parameter of each public call one odd value after another. A call may succeed or raise
a tfptr.Error; anything else is printed. A crash ends the process, after the call has been named."""

import faulthandler
import sys
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np

import tfptr
from tfptr import TensorHandle, TF_Buffer, TF_Operation, TF_Output, tf

Feeds, Attrs = tfptr.TensorHandleTF_OutputPairVector, tfptr.PaddingFIFOQueue.Attrs
warnings.simplefilter("ignore")
faulthandler.dump_traceback_later(240, exit=True)


def closed(thing):
    thing.close()
    return thing


def other_bytes(kind, byte=0x41):
    return kind(tfptr.BytePointer(bytes([byte]) * 64))


def new_graph():
    graph = tf.Graph()
    graph.add_operation("Neg", graph.placeholder("float32", name="x"), name="y")
    return graph


graph, foreign, scratch = new_graph(), new_graph(), new_graph()
session = tf.Session(graph)
model = tf.load_saved_model(sys.argv[1])
signature = model.signatures["scale"]
parts = tf.load_saved_model(sys.argv[1] + "/../typed_composites").signatures["both"]
ROW, NONE = tf.RaggedTensor([1.0], [0, 1]), tf.SparseTensor([], [], [1, 3])
handle = TensorHandle.from_array([1.0, 2.0])
attrs = Attrs().Shapes([[-1]])
queue = scratch.padding_fifo_queue("float32", attrs)
endless = []
endless.append(endless)
POINTERS = [TensorHandle, TF_Operation, TF_Output, TF_Buffer, Feeds, Attrs, tfptr.WrappedAllocator]

ODD = [
    *(None, True, 0, -1, -2, 2**31, 2**63, -(2**63) - 1, 10**400, 1.5, 1j, float("nan"), 1e300),
    *(np.int8(-1), np.uint64(2**63), np.float32(1), np.bool_(True), Fraction(1, 3), Decimal(1)),
    *("", "x", "y:-1", "y:99999999999", ":", "^y", "a\0b", "\udc80", "a" * 5000, b"", b"\xff" * 9),
    *([], [None], [[1], [1, 2]], [-1], [2**63], [2**40, 2**40], [1] * 255, ["x", 1], endless),
    *((), {}, {1: 2}, {"x": None}, {"x"}, range(3), object(), len, int, np.ndarray, TensorHandle),
    *(np.zeros(()), np.zeros((0, 2**40)), np.zeros(2, "i4,f4"), np.zeros(2, np.longdouble)),
    *(np.zeros((1,) * 64, np.float32), np.array([None]), np.broadcast_to(np.float32(1), 2**50)),
    *(np.zeros(2, "M8[s]"), np.broadcast_to(np.array(b"a", object), 2**50), range(2**50)),
    *(tfptr.Pointer(), tfptr.FloatPointer(), closed(tfptr.FloatPointer(4)), tfptr.FloatPointer(2)),
    *(tfptr.FloatPointer(4).capacity(2**40), tfptr.FloatPointer(4).position(-1)),
    *(kind(None) for kind in POINTERS),
    *(other_bytes(kind) for kind in POINTERS if kind not in (TF_Buffer, Attrs)),
    *(other_bytes(kind, 0) for kind in POINTERS),
    *(closed(TensorHandle.from_array(1.0)), closed(TF_Buffer()), closed(Feeds()), closed(Attrs())),
    *(TF_Buffer().length(9), TF_Buffer.newBufferFromString("a").length(2**40), Feeds(2)),
    *(handle, TensorHandle(handle).position(1), TensorHandle(graph["x"]), TF_Operation(handle)),
    *(TF_Output(), graph["x:0"].index(-1), graph["x:0"].index(7), closed(graph["x:0"])),
    *(foreign["x"], foreign["x:0"], Feeds([handle], [foreign["x:0"]]), closed(new_graph())),
    *(closed(tf.Session(graph)), closed(tfptr.TrackingAllocator(tfptr.cpu_allocator(), True))),
    tf.execute("VarHandleOp", dtype="float32", shape=[], shared_name="careless"),
    tf.execute("EmptyTensorList", [1], 1, element_dtype="float32"),
]

SETTINGS = "inter_op_threads intra_op_threads cpu_devices timeout config allocator".split()
OPTIONS = "timeout options metadata allocator".split()
ONE = np.ones(1, np.float32)

# `v` is the odd value.
CALLS = [
    *("tf.load_saved_model(v)", "tf.load_saved_model(sys.argv[1], v)"),
    *(f"tf.load_saved_model(sys.argv[1], {k}=v)" for k in ("version", "op_libraries", "warmup")),
    *("tf.load_op_library(v)", "model.restore_variables(v)"),
    *("model(x=tf.RaggedTensor(v, v))", "parts(rows=v, entries=v)"),
    *("parts(rows=tf.RaggedTensor(v, [0]), entries=NONE)", "parts(rows=ROW, entries=v)"),
    "parts(rows=tf.RaggedTensor(ONE, v), entries=NONE)",
    *(f"parts(rows=ROW, entries=NONE._replace({k}=v))" for k in tf.SparseTensor._fields),
    *("model(v)", "model(x=v)", "model(x=ONE, factor=v)", "model.signatures[v]"),
    "signature.run(v)",
    *(f"signature.run({{'x': ONE}}, {name}=v)" for name in OPTIONS),
    *("tf.Session(v)", "tf.Session(graph, v)", "tf.Session(graph).close(v)"),
    *(f"tf.Session(graph, {name}=v).run('y', {{'x': 1}})" for name in SETTINGS),
    *("session.run(v, {'x': 1})", "session.run('y', v)", "session.run('y', {'x': 1}, v)"),
    *("session.run('y', {'x': v})", "session.run('y', Feeds([v], [graph['x:0']]))"),
    *("session.run('y', Feeds([handle], [v]))", "session.devices(timeout=v)"),
    *(f"session.run('y', {{'x': ONE}}, {name}=v)" for name in OPTIONS),
    *("tf.Graph(v)", "tf.Graph().import_graph_def(graph.to_graph_def(), v)", "graph[v]"),
    *("v in graph", "graph.operation(v)", "graph.output(v)", "graph['y'].output(v)"),
    *("scratch.add_operation(v)", "scratch.add_operation('Identity', v)", "scratch.constant(v)"),
    *(f"scratch.add_operation('NoOp', {k}=v)" for k in "name device control_inputs attrs".split()),
    *("scratch.add_operation('AddN', v)", "scratch.add_operation('NoOp', control_inputs=[v])"),
    *("scratch.constant(1, v)", "scratch.placeholder(v)", "scratch.placeholder('int8', v)"),
    *("scratch.padding_fifo_queue(v, attrs)", "scratch.padding_fifo_queue('int8', v)"),
    *(f"queue.{name}(v)" for name in "enqueue enqueue_many dequeue_many close".split()),
    *("tf.execute(v)", "tf.execute('Identity', v)", "tf.execute('IdentityN', v)"),
    *("tf.execute('AddV2', handle, v)", "tf.execute('Cast', ONE, DstT=v)"),
    *("tf.execute('Const', value=v)", "tf.execute('EnsureShape', ONE, shape=v)"),
    *("tf.execute('Unpack', ONE, num=v)", "tf.execute('LeakyRelu', ONE, alpha=v)"),
    *("tf.execute('Squeeze', ONE, squeeze_dims=v)", "tf.execute('AsString', ONE, fill=v)"),
    *("tf.execute('Cumsum', ONE, 0, reverse=v)", "tf.execute('PartitionedCall', [], Tout=[], f=v)"),
    *("TensorHandle.from_array(v)", "TensorHandle.from_array(v, copy=False)"),
    *("TensorHandle.from_array(v, 'string')", "TensorHandle.from_array(v, 'uint8')"),
    *(f"TensorHandle.from_array(ONE, {name}=v)" for name in ("dtype", "copy", "allocator")),
    *("TensorHandle.from_pointer(v)", "TensorHandle.from_pointer(v, None, 'int8', copy=False)"),
    *(f"TensorHandle.from_pointer(tfptr.IntPointer(2), {name}=v)" for name in ("shape", "dtype")),
    *("handle.numpy(v)", "handle.numpy(copy=v)", "handle.to_pointer(allocator=v)"),
    *(f"TensorHandle(v).{use}" for use in "dtype shape device numpy() to_pointer()".split()),
    *(f"TF_Operation(v).{use}" for use in "name type outputs output()".split()),
    *(f"TF_Output(v).{use}" for use in "name tensor_dtype() tensor_shape()".split()),
    *("repr(TensorHandle(v))", "repr(TF_Operation(v))"),
]

made = 0
for call in CALLS:
    code = compile(call, call, "eval")
    for index, v in enumerate(ODD):
        if call.startswith("TF_Output(v)") and isinstance(v, (int, np.integer)):
            continue  # that is an allocation
        print(f"{call} with value {index}", file=sys.stderr)
        made += 1
        try:
            eval(code, {**globals(), "v": v})
        except tfptr.Error:
            pass
        except Exception as error:
            print(f"{call} with value {index} ({type(v).__name__}): {error!r:.200}")

assert session.run("y", {"x": handle}).tolist() == [-1, -2]
print(f"{made} calls")
