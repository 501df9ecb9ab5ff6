import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfptr
from tests.support import SANITIZED
from tfptr import TensorHandle, TF_Buffer, tf

Attrs = tfptr.PaddingFIFOQueue.Attrs

FULL_TRACE = b"\x08\x03"  # RunOptions: trace_level
THREE_CPUS = b"\x0a\x07\x0a\x03CPU\x10\x03"  # ConfigProto: device_count


def test_results_are_arranged_as_the_fetches_are(graph, session):
    nothing = graph.add_operation("NoOp")
    feeds = {"x:0": [1, 2]}
    assert session.run("y:0", feeds).tolist() == [2, 4]
    assert session.run(graph["y"], {graph["x:0"]: 3}) == 6
    result = session.run({"a": ["y", (nothing, graph["same:0"])], "b": "x"}, {"x": 1})
    assert result == {"a": [2, (None, 1)], "b": 1}
    assert session.run(nothing) is None
    assert session.run([]) == []
    x = np.ones(2, np.float32)
    assert not np.shares_memory(session.run("x", {"x": x}), x)
    assert session.run(targets=[nothing, "y"], feeds=feeds) == ()


def test_many_feeds_and_fetches(graph, session):
    inputs = [graph.placeholder("int32", []) for _ in range(40)]
    outputs = graph.add_operation("IdentityN", inputs).outputs
    assert session.run(outputs, dict(zip(inputs, range(40), strict=True))) == list(range(40))


def test_graph_defs_travel_in_buffers(graph, tmp_path):
    buffer = graph.to_graph_def()
    assert isinstance(buffer, TF_Buffer) and buffer.length() == len(bytes(buffer)) > 0
    data, path = bytes(buffer), tmp_path / "graph.pb"
    path.write_bytes(data)
    ours = TF_Buffer.newBufferFromString(data)
    for source in (buffer, ours, data, bytearray(data), tfptr.BytePointer(data), path, str(path)):
        assert tf.Session(tf.Graph(source)).run("y", {"x": 2}) == 4
    graph.import_graph_def(buffer, prefix="again")
    assert tf.Session(graph).run("again/y", {"again/x": 2}) == 4
    with pytest.raises(tf.InvalidArgumentError, match="already exists"):
        graph.import_graph_def(buffer)
    with pytest.raises(tfptr.ArgumentError, match="not a binary GraphDef"):
        tf.Graph(b'node { name: "text" }')
    with pytest.raises(FileNotFoundError, match=r"absent\.pb"):
        tf.Graph(tmp_path / "absent.pb")


def test_a_refused_operation_leaves_no_constants(graph, session):
    names, before = [each.name for each in graph], bytes(graph.to_graph_def())
    for _ in range(2):
        with pytest.raises(tf.InvalidArgumentError, match="Dimensions must be equal"):
            graph.add_operation("AddV2", [1, 2], [1, 2, 3], name="sum")
    assert [each.name for each in graph] == names and "sum/Const" not in graph
    assert len(bytes(graph.to_graph_def())) == len(before)  # attributes come in any order
    graph.add_operation("AddV2", [1, 2], [3, 4], name="sum")
    for each in session, tf.Session(tf.Graph(graph.to_graph_def())):
        assert each.run("sum").tolist() == [4, 6]


@pytest.mark.skipif(SANITIZED, reason="it watches resident memory")
def test_the_constants_of_a_refused_operation_give_their_memory_back(graph, session):
    large = np.ones(10_000_000, np.float32)  # malloc maps a block of this size on its own
    before = tfptr.Pointer.physicalBytes()
    for _ in range(5):
        with pytest.raises(tf.InvalidArgumentError):
            graph.add_operation("AddV2", large, [1, 2])
    assert session.run("y", {"x": 1}) == 2
    assert tfptr.Pointer.physicalBytes() - before < 2 * large.nbytes


def test_a_path_may_start_at_home(graph, tmp_path, monkeypatch):
    (tmp_path / "graph.pb").write_bytes(bytes(graph.to_graph_def()))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "y" in tf.Graph("~/graph.pb")


@pytest.mark.parametrize("name", ["e4m3fnuz", "e4m3b11fnuz", "e5m2fnuz", "e4m3fn", "e5m2"])
def test_every_float8_type(graph, session, name):
    values = np.array([0.5, -2]).astype(getattr(pytest.importorskip("ml_dtypes"), f"float8_{name}"))
    x = graph.placeholder(f"float8_{name}", [2])
    fed = session.run(graph.add_operation("Identity", x), {x: values})
    for result in fed, TensorHandle.from_array(values).numpy():
        np.testing.assert_array_equal(result, values, strict=True)


def test_operations_describe_themselves(graph):
    x = graph.placeholder("int64", [None, 3], name="scope/x")
    assert (x.name, x.tensor_dtype(), x.tensor_shape()) == ("scope/x:0", np.int64, (None, 3))
    assert graph.output("x").tensor_shape() is None
    operation = graph.operation("y")
    assert (operation.name, operation.type) == ("y", "AddV2")
    assert repr(operation) == "<TF_Operation 'y': AddV2>"
    assert operation == graph["y:0"].oper() != graph["x"]
    assert [each.name for each in graph] == ["x", "y", "same", "scope/x"]
    assert "y" in graph and "y:0" in graph
    assert "y:1" not in graph and "z" not in graph and 3 not in graph


def test_operations_belong_to_no_scope_and_outlive_the_graph():
    with tfptr.PointerScope(), tf.Graph() as graph:
        output, session = graph.constant("text", name="c"), tf.Session(graph)
    assert output.name == "c:0"
    assert session.run(output) == b"text"
    with pytest.raises(tfptr.NullPointerError, match="graph has been closed"):
        graph.constant(1)


def test_every_kind_of_attribute(graph, session):
    add = graph.add_operation
    image = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    window = {"ksize": [1, 2, 2, 1], "strides": np.array([1, 2, 2, 1])}
    fetches = [
        add("MaxPool", image, **window, padding="VALID", explicit_paddings=[]),
        add("LeakyRelu", -4.0, alpha=np.float32(0.25)),
        add("MatMul", [[1.0, 2.0]], [[3.0, 4.0]], transpose_b=True),
        add("Cast", x=2.5, attrs={"DstT": np.int8}),
        add("EnsureShape", [1, 2], shape=tfptr.PartialTensorShape([-1])),
        add("Bucketize", [0.5, 5.0], boundaries=(1, 2.0)),
        add("StringJoin", ["a", b"b"], separator=b"-"),
        graph.constant([[1, 2]], "uint8"),
        graph.constant(["a", "b\0"]),
    ]
    expected = [[[[[5], [7]], [[13], [15]]]], -1, [[11]], 2, [1, 2], [0, 2], b"a-b", [[1, 2]]]
    assert [each.tolist() for each in session.run(fetches)] == [*expected, [b"a", b"b\0"]]


def test_control_inputs_devices_and_names(graph):
    variable = graph.add_operation("VarHandleOp", dtype="float32", shape=[], shared_name="v")
    assign = graph.add_operation("AssignVariableOp", variable, 7.0)
    read = graph.add_operation(
        "ReadVariableOp", variable, dtype="float32", control_inputs=[assign], device="/cpu:1"
    )
    session = tf.Session(graph, cpu_devices=2, config=b"\x38\x01")  # allow_soft_placement
    assert session.run(read) == 7
    assert variable.output().tensor_dtype() == "resource"
    with pytest.raises(tf.UnsupportedError, match="resource tensor and cannot be fetched"):
        session.run(variable)
    with pytest.raises(tf.InvalidArgumentError, match="CPU:1"):
        tf.Session(graph).run(read)
    assert len({graph.add_operation("NoOp").name for _ in range(3)}) == 3
    with pytest.raises(tfptr.ArgumentError, match="already has an operation named 'y'"):
        graph.add_operation("NoOp", name="y")


def test_errors_carry_the_code_and_message(graph, session):
    with pytest.raises(tf.InvalidArgumentError) as raised:
        session.run("y")
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.code is tf.Code.INVALID_ARGUMENT
    assert "must feed a value" in error.message and error.message in str(error)
    with pytest.raises(tf.InvalidArgumentError, match="Dimensions must be equal"):
        graph.add_operation("AddV2", [1, 2], [1, 2, 3])
    with pytest.raises(tf.UnknownNameError, match=r"no operation 'z'; it has .*'x', 'y'"):
        session.run("z:0")
    with pytest.raises(IndexError, match="no output 1"):
        session.run("y:1")
    with pytest.raises(tfptr.ArgumentError, match="has 2 outputs; choose one"):
        session.run(graph.add_operation("Unique", [1]))


def test_an_output_of_another_graph_is_refused(graph, session):
    twin = tf.Graph(graph.to_graph_def())
    session.run(graph["y:0"], {graph["x:0"]: 1})
    for misuse in (
        lambda: session.run(twin["y:0"], {"x": 1}),
        lambda: session.run("y", {twin["x:0"]: 1}),
        lambda: session.run(targets=twin["y"]),
        lambda: graph.add_operation("Neg", twin["x"]),
        lambda: graph.add_operation("NoOp", control_inputs=[twin["x"]]),
    ):
        with pytest.raises(tfptr.ArgumentError, match="another graph"):
            misuse()


def test_options_go_in_and_metadata_comes_out(session):
    metadata, options = TF_Buffer(), TF_Buffer.newBufferFromString(FULL_TRACE)
    assert session.run("y", {"x": 1}, options=options, metadata=metadata, timeout=60) == 2
    assert b"y = Add" in bytes(metadata)
    assert session.run("y", {"x": 1}, options=FULL_TRACE, timeout=float("inf")) == 2
    with pytest.raises(tfptr.ArgumentError, match="must be an empty TF_Buffer"):
        session.run("y", {"x": 1}, options=options, metadata=metadata)


def test_devices_are_the_real_ones(graph):
    devices = tf.Session(graph, config=TF_Buffer.newBufferFromString(THREE_CPUS)).devices()
    assert isinstance(devices, tfptr.DeviceVector)
    cpus = [device for device in devices if device.device_type() == "CPU"]
    assert [cpu.name() for cpu in cpus] == [
        f"/job:localhost/replica:0/task:0/device:CPU:{index}" for index in range(3)
    ]
    assert cpus[0].memory_limit() == 256 << 20


def test_a_pair_vector_is_a_reusable_feed_list(graph, session):
    z = graph.placeholder("string")
    first = TensorHandle.from_array([1.0])
    handles, outputs = [first, TensorHandle.from_array("a")], [graph["x:0"], z]
    feeds = tfptr.TensorHandleTF_OutputPairVector(handles, outputs)
    first.close()  # the list pins it
    for _ in range(3):
        assert session.run(["y", z], feeds) == [[2], b"a"]
    feeds.first(0, TensorHandle.from_array(5.0))
    assert session.run("y", feeds) == 10
    feeds.resize(3)
    with pytest.raises(tfptr.NullPointerError, match="feed 2 of the list has no TensorHandle"):
        session.run("y", feeds)
    feeds.first(2, handles[1])
    with pytest.raises(tfptr.NullPointerError, match="has no operation"):
        session.run("y", feeds)
    feeds.second(2).asByteBuffer()[:8] = b"garbage!"
    with pytest.raises(tfptr.ArgumentError, match="not put there through tfptr"):
        session.run("y", feeds)


def test_attrs_build_the_real_queue(graph, session):
    attrs = Attrs().Shapes([[-1], []]).Capacity(3).Container("box").SharedName("jobs")
    queue = graph.padding_fifo_queue([np.int32, bytes], attrs, name="queue")
    twin = graph.padding_fifo_queue(("int32", "string"), attrs)
    elsewhere = graph.padding_fifo_queue(("int32", "string"), attrs.Container("other"))
    assert queue.operation.type == "PaddingFIFOQueueV2"
    session.run(queue.enqueue(([1], "a")))
    session.run(queue.enqueue_many(([[2, 3], [4, 5]], ["b", "c"])))
    assert session.run([twin.size(), elsewhere.size()]) == [3, 0]
    with pytest.raises(tf.DeadlineExceededError):
        session.run(queue.enqueue(([6], "d")), timeout=0.02)
    numbers, names = session.run(twin.dequeue_many(2))
    assert (numbers.tolist(), names.tolist()) == ([[1, 0], [2, 3]], [b"a", b"b"])
    session.run(queue.close())
    assert session.run(queue.is_closed())
    assert session.run(queue.dequeue_up_to(5))[1].tolist() == [b"c"]
    with pytest.raises(tf.OutOfRangeError):
        session.run(queue.dequeue())
    with pytest.raises(tf.InputError, match="tuple of 2"):
        queue.enqueue(1)
    with pytest.raises(tf.InputError, match="scalar"):
        queue.dequeue_many(graph.constant([1, 2]))
    assert queue.dequeue_many(graph.constant(2))[1].tensor_dtype() == np.dtype(object)


@pytest.mark.parametrize("shapes", [[], [None], [[1], [2]]])
def test_a_queue_needs_its_shapes_at_once(graph, shapes):
    with pytest.raises(tfptr.ArgumentError, match="known rank for each of 1"):
        graph.padding_fifo_queue("int32", Attrs().Shapes(shapes))
    with pytest.raises(tfptr.ArgumentError, match="capacity"):
        graph.padding_fifo_queue("int32", Attrs().Shapes([[1]]).Capacity(2**31))


@pytest.mark.parametrize("threads", [None, -1, 0, 2])
def test_thread_settings_and_timeouts(graph, queue, threads):
    with tf.Session(graph, inter_op_threads=threads, intra_op_threads=0, timeout=0.05) as session:
        assert session.run("y", {"x": 1}, timeout=60) == 2
        with pytest.raises(tf.DeadlineExceededError) as raised:
            session.run(queue.dequeue())
        assert raised.value.code is tf.Code.DEADLINE_EXCEEDED


def waiting_run(pool, graph, session, queue):
    """A future whose run is inside TensorFlow, waiting for an element."""
    marker = graph.padding_fifo_queue("int32", Attrs().Shapes([[]]))
    future = pool.submit(session.run, queue.dequeue(), targets=marker.enqueue(1))
    session.run(marker.dequeue(), timeout=60)
    return future


def test_closing_cancels_a_blocked_run(graph, session, queue):
    with ThreadPoolExecutor() as pool:
        future = waiting_run(pool, graph, session, queue)
        session.close()
        assert isinstance(future.exception(60), tf.CancelledError)
    assert session.closed
    for use in (lambda: session.run("y", {"x": 1}), session.devices):
        with pytest.raises(tfptr.NullPointerError, match="session has been closed"):
            use()


def test_closing_can_wait_instead(graph, session, queue):
    with ThreadPoolExecutor() as pool:
        future = waiting_run(pool, graph, session, queue)
        closing = pool.submit(session.close, cancel=False)
        with pytest.raises(Exception, match=r"^$"):
            closing.result(0.1)
        assert session.closed and not future.done()
        session.close()
        assert closing.result(60) is None
        assert isinstance(future.exception(60), tf.CancelledError)


@pytest.mark.parametrize("cancel", [True, False])
def test_close_races_runs(graph, cancel):
    x = np.ones(5000, np.float32)

    def work(session, started):
        while True:
            try:
                assert (session.run("y", {"x": x}) == 2).all()
                started.set()
            except (tf.CancelledError, tfptr.NullPointerError) as error:
                return type(error)

    with ThreadPoolExecutor(6) as pool:
        for _ in range(25):
            session, started = tf.Session(graph), threading.Event()
            runs = [pool.submit(work, session, started) for _ in range(4)]
            assert started.wait(60)
            closers = [pool.submit(session.close, cancel) for _ in range(2)]
            assert [closer.result(60) for closer in closers] == [None, None]
            endings = {run.result(60) for run in runs}
            assert cancel or endings == {tfptr.NullPointerError}


def test_a_graph_grows_while_it_runs(graph, session):
    def work(number):
        return session.run(graph.add_operation("Mul", graph["y"], number), {"x": 1})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == list(range(0, 48, 2))
