"""Loading the library, signals, fork and exit: each in a process of its own."""

import subprocess
import sys

import pytest

from tests.support import SANITIZED
from tfptr import tf

PRELUDE = """
    import os, signal, sys, threading, time
    import numpy as np, tfptr
    from tfptr import TensorHandle, tf

    graph = tf.Graph()
    x = graph.placeholder("float32", name="x")
    graph.add_operation("AddV2", x, x, name="y")

    def new_queue():
        return graph.padding_fifo_queue("float32", tfptr.PaddingFIFOQueue.Attrs().Shapes([[-1]]))
"""

MISSING = """
    import sys, numpy, tfptr.tf as tf
    {}
    assert not tf.is_available()
    for use in (
        tf.version,
        tf.Graph,
        lambda: tf.load_saved_model("model"),
        lambda: tf.execute("Neg", 1),
        lambda: tf.TensorHandle.from_array(1),
    ):
        try:
            use()
        except ImportError as error:
            assert isinstance(error, tf.LibraryNotFoundError)
            print(error)
"""


@pytest.mark.without_tensorflow
@pytest.mark.parametrize("case", ["not installed", "no such file", "not a library", "another one"])
def test_without_the_library_the_error_says_what_to_install(run_python, tmp_path, case):
    import _cffi_backend

    (tmp_path / "text").write_text("text")
    setting, reason = {
        "not installed": ("", "was not found"),
        "no such file": (tmp_path / "absent", "where there is no TensorFlow library"),
        "not a library": (tmp_path / "text", "not a usable TensorFlow"),
        "another one": (_cffi_backend.__file__, "TF_Version"),
    }[case]
    script = MISSING.format("" if setting else "sys.path.clear()")
    lines = run_python(script, env={"TFPTR_TENSORFLOW_LIBRARY": str(setting)}).splitlines()
    assert len(lines) == 5
    assert all("tfptr[tensorflow]" in line and reason in line for line in lines)


def test_the_library_comes_from_the_wheel(wheel):
    assert tf.is_available()
    assert tf.library_path().startswith(str(wheel))
    assert tf.version().startswith("2.")


def test_tensorflow_is_never_imported(run_child, models, wheel):
    script = """
    import sys, tfptr
    print(tfptr.tf.load_saved_model(sys.argv[1])(x=[1])["y"], tfptr.tf.execute("Neg", 1).numpy())
    assert not {"tensorflow", "ml_dtypes", "pycparser"} & sys.modules.keys()
    """
    output = run_child(script, models / "defaults", env={"TFPTR_TENSORFLOW_LIBRARY": str(wheel)})
    assert output == "[3.] -1\n"


@pytest.mark.parametrize("first", ["tensorflow", "tfptr"])
def test_both_import_orders_work(run_child, first):
    stock = "\n    import tensorflow\n    assert tensorflow.add(1, 2) == 3\n"
    ours = PRELUDE + "\n    assert tf.Session(graph).run('y', {'x': 1}) == 2\n"
    together = """
    definition = tensorflow.compat.v1.GraphDef.FromString(bytes(graph.to_graph_def()))
    config = tensorflow.compat.v1.ConfigProto(device_count={"CPU": 2})
    session = tf.Session(tf.Graph(definition), config=config)
    assert session.run("y", {"x": tensorflow.constant(2.0)}) == 4
    assert [device.device_type() for device in session.devices()].count("CPU") == 2
    assert tf.execute("Cast", 1, DstT=tensorflow.float64).dtype == np.float64
    """
    run_child((stock + ours if first == "tensorflow" else ours + stock) + together)


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own malloc can deadlock after fork")
def test_a_forked_child_raises_and_does_not_hang(run_child):
    run_child(
        PRELUDE
        + """
    def in_child(work):
        if not (child := os.fork()):
            signal.alarm(60)
            work()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def works():
        assert tf.Session(graph).run("y", {"x": 1}) == 2

    def raises():
        for use in (
            lambda: session.run("y", {"x": one}),
            lambda: session.run("x", {"x": 1}, timeout=1),
            session.devices,
            handle.numpy,
            lambda: tf.execute("Neg", one),
            lambda: tf.Session(graph),
        ):
            try:
                use()
            except tf.ForkError as error:
                assert "spawn" in str(error)
            else:
                os._exit(1)
        assert (result == 2).all()
        session.close()
        handle.close()

    in_child(works)  # TensorFlow is loaded, but has no threads yet
    session, one = tf.Session(graph, inter_op_threads=0), np.ones(1, np.float32)
    session.run("y", {"x": one})
    result, handle = session.run("y", {"x": np.ones(9999, np.float32)}), tf.execute("Neg", one)
    in_child(raises)
    assert session.run("y", {"x": one}) == 2
    """
    )


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own malloc can deadlock after fork")
def test_the_threads_of_stock_tensorflow_count_too(run_child):
    script = """
    import os, signal, sys, tensorflow

    def in_child(work):
        sys.stdout.flush()
        if not (child := os.fork()):
            signal.alarm(60)
            from tfptr import tf  # so no handler of tfptr's has seen the fork
            try:
                print(work(tf), flush=True)
            except tf.ForkError:
                print("refused", flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    negate = lambda tf: tf.execute("Neg", 1).numpy()
    in_child(negate)
    in_child(lambda tf: tensorflow.add(1, 2).numpy() + negate(tf))  # they start in the child
    tensorflow.config.threading.set_intra_op_parallelism_threads(3)
    tensorflow.add(1, 2)
    in_child(negate)
    in_child(lambda tf: tf.Session(tf.Graph()))

    from tfptr import tf
    tf.Session(tf.Graph(), intra_op_threads=3)
    try:
        tf.Session(tf.Graph(), intra_op_threads=1)
    except ValueError as error:
        print("with 3 threads" in str(error))
    """
    assert run_child(script).split() == ["-1", "2", "refused", "refused", "True"]


@pytest.mark.parametrize(
    ("first", "env", "started"),
    [
        ("tf.Session(graph, intra_op_threads=7)", {}, 7),
        ("tf.execute('Neg', 1)", {"TF_NUM_INTRAOP_THREADS": "7"}, 7),
        ("tf.Session(graph)", {"TF_OVERRIDE_GLOBAL_THREADPOOL": "1"}, None),
    ],
)
def test_intra_op_threads_are_honoured_or_refused(run_child, first, env, started):
    script = f"""
    {first}
    sessions = [tf.Session(graph, intra_op_threads=7), tf.Session(graph, intra_op_threads=0)]
    before = len(os.listdir("/proc/self/task"))
    try:
        sessions.append(tf.Session(graph, config=b"\\x10\\x19"))  # 25 intra-op threads
        print(len(os.listdir("/proc/self/task")) - before >= 25)
    except tfptr.ArgumentError as error:
        print(error)
    """
    output = run_child(PRELUDE + script, env=env)
    assert f"already started with {started} threads" in output if started else output == "True\n"


def test_ctrl_c_ends_a_blocked_call(run_child, models):
    output = run_child(
        PRELUDE
        + """
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt(call):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            call()
        except KeyboardInterrupt:
            print("interrupted")

    session, queue = tf.Session(graph), new_queue()
    dequeue = queue.dequeue()
    interrupt(lambda: session.run(dequeue))
    try:
        session.run(dequeue, timeout=0.01)
    except TimeoutError:
        session.run(queue.enqueue_many([[1], [2]]))
    assert [session.run(dequeue), session.run(dequeue)] == [1, 2]  # nothing was lost
    negated = graph.add_operation("Mul", dequeue, -1)
    interrupt(lambda: session.run(negated))
    session.run(queue.enqueue([3]))
    assert session.run(negated, timeout=30) == -3

    variable = graph.add_operation("VariableV2", dtype="float32", shape=[])
    scaled = graph.add_operation("Mul", dequeue, graph.add_operation("Snapshot", variable))
    session.run(graph.add_operation("Assign", variable, 1.0))
    interrupt(lambda: session.run(scaled))
    session.run(graph.add_operation("Assign", variable, 10.0))
    session.run(queue.enqueue_many([[4], [5]]))
    assert session.run(scaled) == 50  # and not a result of the old value

    interrupt(lambda: session.run(dequeue))
    interrupt(lambda: session.close(cancel=False))
    session.close()

    with tf.load_saved_model(sys.argv[1]) as model:
        interrupt(lambda: model.signatures["loop"](turns=-1))

    queue = tf.execute("FIFOQueueV2", component_types=["int32"], shared_name="q")
    take = lambda: tf.execute("QueueDequeueV2", queue, component_types=["int32"])
    interrupt(take)
    tf.execute("QueueEnqueueV2", queue, [5])
    assert take()[0].numpy() == 5  # the interrupted op was cancelled
    """,
        models / "main",
    )
    assert output == "interrupted\n" * 7


@pytest.mark.parametrize("first", ["pass", "import tfptr.tf"])
def test_under_gevent_a_timeout_is_on_time_and_a_wait_lets_others_run(run_child, models, first):
    pytest.importorskip("gevent")
    script = f"""
    {first}
    from gevent import monkey; monkey.patch_all()
    import gevent
    {PRELUDE}
    session, queue = tf.Session(graph), new_queue()
    take, put = queue.dequeue(), queue.enqueue(x)
    takers = [gevent.spawn(lambda: [session.run(take)[0] for _ in range(10)]) for _ in range(20)]
    gevent.sleep(0.05)
    for number in range(200):
        session.run(put, {{x: [number]}})
    assert sorted(sum((each.get(timeout=60) for each in takers), [])) == list(range(200))

    model = tf.load_saved_model(sys.argv[1], warmup={{"size": 1}})
    start = time.monotonic()
    try:
        model.signatures["serving_default"].run({{"size": 800}}, timeout=0.005)
    except TimeoutError:
        raised = time.monotonic()
    model.close(cancel=False)
    assert raised - start < time.monotonic() - raised  # most of the work came afterwards
    """
    assert run_child(script, models / "work", env={"PYTHON_GIL": "1"}) == ""


def test_dropping_a_session_ends_a_run_that_was_interrupted(run_child):
    script = """
    session, queue = tf.Session(graph), new_queue()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        session.run([queue.dequeue(), "y"], {"x": np.ones(1000, np.float32)})
    except KeyboardInterrupt:
        print(tfptr.stats().live_bytes >= 4000)  # the run is waiting, with its feed
    del session
    signal.alarm(30)
    while tfptr.stats().live_bytes >= 4000:
        time.sleep(0.01)
    """
    assert run_child(PRELUDE + script) == "True\n"


@pytest.mark.parametrize("before", ["", "session.run(queue.size(), timeout=60)"])
def test_a_queue_can_be_used_as_python_exits(run_child, before):
    """By then a stand-in thread cannot run, or cannot start, and nothing can be imported."""
    script = f"""
    import atexit

    class Owner:
        def __init__(self):
            self.run, self.take, self.write = session.run, queue.dequeue(), os.write

        def __del__(self):
            self.write(1, b"%d" % self.run(self.take, timeout=30)[0])

    session, queue = tf.Session(graph), new_queue()
    {before}
    atexit.register(session.run, queue.enqueue([7]))
    owner = Owner()
    """
    assert run_child(PRELUDE + script) == "7"


def test_exit_with_everything_still_alive(run_child, models):
    run_child(
        PRELUDE
        + """
    model = tf.load_saved_model(sys.argv[1])
    busy = tf.Session(tf.Graph(graph.to_graph_def()))
    session, queue, empty = tf.Session(graph), new_queue(), new_queue()
    shared = TensorHandle.from_array(tfptr.FloatPointer(5000).numpy(), copy=False)
    result = session.run("y", {"x": shared}, queue.enqueue(x))
    feeds = tfptr.TensorHandleTF_OutputPairVector([shared], [x])
    buffer, devices = graph.to_graph_def(), session.devices()
    strings = tf.execute("Identity", "s" * 99)
    cycle = [tf.Session(graph), tf.execute("Neg", shared)]
    cycle.append(cycle)

    def spin():
        while True:
            busy.run("y", {"x": result})
            tf.execute("Neg", shared)

    for work in (spin, lambda: session.run(empty.dequeue())):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.2)
    """,
        models / "main",
    )


def test_the_example_explains_a_wrong_model(request, tmp_path):
    pytest.importorskip("uvicorn")
    command = [sys.executable, "-m", "examples.serve_model", tmp_path]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert result.returncode == 2
    assert "there is no saved_model.pb" in result.stderr


def test_a_careless_caller_gets_only_clear_errors(request, models):
    result = subprocess.run(
        [sys.executable, "-m", "tests.tf.careless", models / "defaults"],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    *surprises, count = result.stdout.splitlines()
    assert surprises == []
    assert int(count.split()[0]) > 5000
