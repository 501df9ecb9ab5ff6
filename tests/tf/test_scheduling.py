"""Where a run goes, and that neither its answer nor its timeout depends on that."""

import ctypes
import ctypes.util
import platform
import sys
import threading
import time

import numpy as np
import pytest

import tfptr
from tfptr import tf
from tfptr.tf.depths import LOOPS, WAITS
from tfptr.tf.waiting import Job

POOL, HERE = 0, 1
TINY = np.full(4, 1e-20, np.float32)


def share_of_cpu_time(run, count):
    """How much of the work this thread does."""
    thread, process = time.thread_time(), time.process_time()
    for _ in range(count):
        run()
    return (time.thread_time() - thread) / (time.process_time() - process)


def test_a_small_run_stays_in_the_calling_thread(graph, session):
    def share(session):
        session.run("y", {"x": TINY})
        return share_of_cpu_time(lambda: session.run("y", {"x": TINY}), 2000)

    assert share(session) > share(tf.Session(graph, inter_op_threads=1))


@pytest.mark.parametrize(
    ("costs", "since_probe", "place"),
    [
        ((10, 20), 0, HERE),  # in microseconds, on the pool and here
        ((10, 20), 10**9, HERE),
        ((900, 700), 0, HERE),
        ((700, 900), 0, POOL),
        ((900, 700), 10**9, POOL),
        ((700, 900), 10**9, HERE),
        ((9000, 7000), 10**9, POOL),
        ((9000, 700), 0, HERE),
    ],
)
def test_a_run_goes_where_its_times_say(session, costs, since_probe, place):
    """The times are planted, since the real ones depend on the machine and its load."""
    x = np.ones(1024, np.float32)
    session.run("y", {"x": x})
    [(plan, _)] = session._plans.values()
    timing = plan._pointer.schedule.timings[12]  # of inputs of 2**12 bytes
    assert list(timing.runs) == [1, 0]
    planted = [1000 * cost for cost in costs]
    timing.runs, timing.cost, timing.since_probe = [9, 9], planted, 1000 * since_probe
    session.run("y", {"x": x})
    assert timing.cost[place] != planted[place] and timing.cost[1 - place] == planted[1 - place]


@pytest.mark.parametrize("options", [None, b"\x18" + b"\xff" * 9 + b"\x01"])  # pool -1
@pytest.mark.parametrize("threads", [None, -1, 0])
def test_denormals_are_flushed_in_a_run_and_only_there(graph, threads, options):
    squares = graph.add_operation("Mul", graph["x"], graph["x"])
    failing = graph.add_operation("Reshape", squares, [3])
    with tf.Session(graph, inter_op_threads=threads) as session:
        for _ in range(10):
            assert not session.run(squares, {"x": TINY}, options=options).any()
            with pytest.raises(tf.InvalidArgumentError):
                session.run(failing, {"x": TINY}, options=options)
            assert (TINY * TINY).all()
    assert not tf.execute("Mul", TINY, TINY).numpy().any()
    assert (TINY * TINY).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="FE_UPWARD is this machine's")
def test_the_callers_rounding_mode_does_not_reach_a_run(graph):
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800
    one, little = np.ones(1, np.float32), np.full(1, 1e-10, np.float32)
    total = graph.add_operation("AddV2", graph["x"], little)
    with tf.Session(graph, inter_op_threads=-1) as session:
        session.run(total, {"x": one})
        libm.fesetround(upward)
        try:
            results = session.run(total, {"x": one}), one + little
        finally:
            libm.fesetround(0)
    assert results[0] == 1 < results[1]


def test_a_long_chain_does_not_overflow_a_stack(run_child, models):
    script = """
    import sys, threading
    from tfptr import tf

    def run():
        print(*{model(x=[0.0])["y"].item() for _ in range(4)})

    model = tf.load_saved_model(sys.argv[1], inter_op_threads=-1, warmup={"x": [0.0]})
    for size in 1 << 18, 5 << 19, 1 << 26:  # only the last has room
        threading.stack_size(size)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
    """
    assert run_child(script, models / "chain").split() == ["600.0"] * 3


def test_depths_follow_edges_imports_and_functions(graph, queue, model):
    taken = queue.dequeue()
    after = graph.add_operation("Neg", taken, name="after")
    graph.add_operation("NoOp", control_inputs=[after], name="last")
    graph.add_operation("Neg", graph["y"], name="third")
    imported = tf.Graph()
    imported.import_graph_def(graph.to_graph_def(), "p")
    depths = graph._native.depths.nodes
    assert imported._native.depths.nodes == {f"p/{name}": each for name, each in depths.items()}
    waiting = {name for name, depth in depths.items() if depth == WAITS}
    assert waiting == {taken.oper().name, "after", "last"}
    assert depths["third"] == 3
    [loop] = [name for name, depth in model.graph._native.depths.nodes.items() if depth >= LOOPS]
    assert model.signatures["loop"].outputs["x"].tensor_name == f"{loop}:0"


def size_that_takes(model, seconds):
    """An input for the model "work", and how long it then takes."""
    size = 128
    model(size=size)
    while True:
        start = time.monotonic()
        model(size=size)
        if (taken := time.monotonic() - start) > seconds:
            return size, taken
        size += size // 2


@pytest.mark.parametrize("way", ["run", "session", "options", "config"])
def test_a_timeout_raises_near_its_deadline(models, way):
    """TensorFlow itself reports it only once the ops are done."""
    with tf.load_saved_model(models / "work") as model:
        size, _ = size_that_takes(model, 0.15)
    settings = {"session": {"timeout": 0.01}, "config": {"config": b"\x58\x0a"}}.get(way, {})
    options = {"run": {"timeout": 0.01}, "options": {"options": b"\x10\x0a"}}.get(way, {})
    with tf.load_saved_model(models / "work", warmup={"size": 1}, **settings) as model:
        start = time.monotonic()
        with pytest.raises(tf.DeadlineExceededError):
            model.signatures["serving_default"].run({"size": size}, **options)
        raised = time.monotonic()
        model.close(cancel=False)
    assert raised - start < time.monotonic() - raised  # most of the work came afterwards


def test_runs_that_have_timed_out_do_not_pile_up(models):
    with tf.load_saved_model(models / "work") as model:
        size, _ = size_that_takes(model, 0.1)
        for _ in range(12):
            with pytest.raises(tf.DeadlineExceededError):
                model.signatures["serving_default"].run({"size": size}, timeout=0.002)
            assert tfptr.stats().live_bytes <= 4 * 4  # the feeds of four runs
        assert model.signatures["serving_default"].run({"size": 64}, timeout=600)["y"] > 0.9


def test_any_overdue_run_that_ends_makes_room(session):
    native, gates = session._native, [threading.Event() for _ in range(4)]
    for gate in gates:
        with pytest.raises(tf.DeadlineExceededError):
            native.finish(Job(gate.wait), time.monotonic() + 0.05)
    threading.Timer(0.05, gates[-1].set).start()
    try:
        assert session.run("y", {"x": 1}, timeout=10) == 2
    finally:
        for gate in gates:
            gate.set()


def test_a_call_explains_where_a_timeout_goes(model):
    signature, x = model.signatures["serving_default"], np.ones((1, 4), np.float32)
    for call in lambda: signature(x, timeout=60), lambda: signature(x=x, timeout=60):
        with pytest.raises(tf.InputError, match=r"signature\.run\(inputs, timeout="):
            call()
    assert (signature.run(x, timeout=60)["y"] == signature(x)["y"]).all()


def test_exit_waits_for_a_run_that_has_timed_out(run_child, models):
    script = """
    import sys
    from tfptr import tf

    model = tf.load_saved_model(sys.argv[1], warmup={"size": 1})
    try:
        model.signatures["serving_default"].run({"size": 800}, timeout=0.005)
    except TimeoutError:
        print("timed out")
    """
    assert run_child(script, models / "work") == "timed out\n"


def test_a_timeout_is_not_one_for_loading(models):
    with tf.load_saved_model(models / "main", timeout=0, warmup={"x": [[1] * 4]}) as model:
        assert model.signatures["look_up"].run({"words": ["two"]}, timeout=60)["ids"] == [2]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 runs handlers between any two steps")
def test_interrupted_dequeues_lose_nothing_and_never_hang(run_child):
    script = """
    import random, signal, numpy as np, tfptr
    from tfptr import tf

    graph = tf.Graph()
    queue = graph.padding_fifo_queue(np.int32, tfptr.PaddingFIFOQueue.Shapes([[]]))
    session, take, taken = tf.Session(graph), queue.dequeue(), []
    session.run(queue.enqueue_many(np.arange(50_000, dtype=np.int32)))
    session.run(take)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    random.seed(0)
    for _ in range(400):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-4))
            while True:
                taken += [session.run(take)]
        except KeyboardInterrupt:
            pass
    taken += [session.run(take, timeout=60) for _ in range(5)]
    print(np.diff(taken).min(), np.diff(taken).max())
    """
    assert run_child(script) == "1 1\n"
