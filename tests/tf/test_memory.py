"""Who can see whose writes, and when memory goes."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import tfptr
from tests.support import comes_true
from tfptr import TensorHandle, tf

SIZES = pytest.mark.parametrize("size", [4, 1024, 100_000])


def aligned(size, value=1):
    array = tfptr.FloatPointer(size).numpy()
    array[:] = value
    return array


def new_tracker():
    base = tfptr.cpu_allocator()
    return tfptr.WrappedAllocator(base, tfptr.TrackingAllocator(base, True))


@pytest.mark.parametrize("wrap", [np.asarray, TensorHandle.from_array])
def test_later_writes_to_an_input_never_change_a_model(model, wrap):
    value = aligned(1024)
    model.signatures["store"](value=wrap(value))
    value[:] = 2
    assert (model.signatures["state"]()["state"] == 1).all()


@pytest.mark.parametrize("name", ["state", "constant"])
def test_writes_to_a_result_never_change_a_model(model, name):
    expected = model.signatures[name]()[name].copy()
    model.signatures[name]()[name][:] = -1
    assert (model.signatures[name]()[name] == expected).all()


@SIZES
@pytest.mark.parametrize("copy", [None, True, False])
def test_writes_to_a_result_change_no_input_and_no_other_result(model, size, copy):
    array = aligned(size)
    x = array if copy is None else TensorHandle.from_array(array, copy=copy)
    first, second = model.signatures["echo"](x=x).values()
    first[:] = 2
    assert (second == 1).all()
    second[:] = 3
    assert (first == 2).all() and (array == 1).all() and (np.asarray(x) == 1).all()


@SIZES
def test_a_result_that_a_queue_also_holds_is_copied(graph, session, queue, size):
    result = session.run("same", {"x": aligned(size)}, queue.enqueue(graph["x"]))
    result[:] = 2
    assert (session.run(queue.dequeue()) == 1).all()


@SIZES
def test_in_place_ops_do_not_reach_the_callers_array(size):
    array = aligned(size)
    assert tf.execute("InplaceAdd", array, [0], [5.0]).numpy()[0] == 6
    assert array[0] == 1


@SIZES
def test_a_handles_array_is_a_copy_or_a_read_only_view(size):
    with TensorHandle.from_array(aligned(size)) as handle:
        handle.numpy()[:] = 2
        view = handle.numpy(copy=False)
    assert (view == 1).all() and not view.flags.writeable
    with pytest.raises(tfptr.ArgumentError, match="strings"):
        TensorHandle.from_array("a").numpy(copy=False)


def test_unshared_results_are_not_copied(session):
    x, wrapped = aligned(100_000), new_tracker()
    assert not session.run("y", {"x": x}).flags.owndata
    passed_through = session.run("same", {"x": x}, allocator=wrapped)
    assert wrapped.second().GetSizes()[2] == x.nbytes  # it is the feed's own copy
    assert passed_through.flags.writeable
    del passed_through
    assert wrapped.second().GetSizes()[2] == 0


def test_copy_false_shares_the_memory(session):
    pointer = tfptr.FloatPointer(1000)
    handle = TensorHandle.from_pointer(pointer, copy=False)
    pointer[0] = 21
    assert handle.numpy(copy=False).ctypes.data == pointer.address()
    pointer.close()
    assert tfptr.stats().pinned_bytes == 4000
    assert session.run("y", {"x": handle})[0] == 42
    handle.close()
    assert tfptr.stats().pinned_bytes == 0
    assert TensorHandle.from_array(np.zeros((0, 3)), copy=False).shape == (0, 3)


def test_a_shared_array_lives_as_long_as_tensorflow_holds_it(graph, session, queue):
    array = aligned(1000, 7)
    alive = weakref.ref(array)
    session.run(queue.enqueue(graph["x"]), {"x": TensorHandle.from_array(array, copy=False)})
    del array
    tfptr.Pointer.deallocateReferences()
    assert alive() is not None
    assert (session.run(queue.dequeue()) == 7).all()
    session.close()
    tfptr.Pointer.deallocateReferences()
    assert alive() is None


def test_a_shared_array_is_released_while_the_main_thread_waits():
    released = []

    def work():
        array = aligned(16)
        alive = weakref.ref(array)
        TensorHandle.from_array(array, copy=False).close()
        del array
        released.append(alive() is None)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert released == [True]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda a: a[1:], "not aligned to 64"),
        (lambda a: a[::2], "not C-contiguous"),
        (lambda a: a.view(">f4"), "converted"),
        (lambda a: a.view("S4"), "strings"),
        (lambda a: a.tolist(), "a list"),
        (read_only, "read-only"),
    ],
)
def test_copy_false_raises_where_it_cannot_share(change, reason):
    with pytest.raises(tfptr.ArgumentError, match=reason):
        TensorHandle.from_array(change(aligned(64)), copy=False)


def test_a_misaligned_array_is_released_exactly_once(session):
    freed, memory = [], tfptr.FloatPointer(5001)
    pointer = tfptr.FloatPointer.adopt(memory.address() + 4, 5000, freed.append)
    with pytest.raises(tfptr.ArgumentError, match="aligned"):
        TensorHandle.from_pointer(pointer, copy=False)
    handle = TensorHandle.from_pointer(pointer)
    assert not session.run("y", {"x": pointer}).any() and not freed
    pointer.close()
    assert not handle.numpy().any()
    handle.close()
    assert freed == [memory.address() + 4]


def test_a_tracker_measures_the_feeds(graph, model):
    x, wrapped = np.ones((10, 4), np.float32), new_tracker()
    model.signatures["serving_default"].run({"x": x}, allocator=wrapped)
    with tf.Session(graph, allocator=wrapped) as session:
        for _ in range(2):
            session.run("y", {"x": x})
    assert wrapped.second().GetSizes() == (480, 160, 0)
    assert [record.alloc_bytes for record in wrapped.second().GetCurrentRecords()] == [
        160,
        -160,
    ] * 3
    with TensorHandle.from_array(x, allocator=wrapped):
        assert wrapped.second().GetSizes()[2] == 160


def test_a_session_outlives_its_tracker(graph):
    with tfptr.PointerScope():
        session = tf.Session(graph, allocator=new_tracker())
    with session:
        assert session.run("y", {"x": [1.0]}).tolist() == [2.0]


def test_handles_show_their_bytes_in_traces_and_in_tracemalloc():
    x = np.ones(100_000, np.float32)
    tracemalloc.start()
    try:
        with tfptr.trace() as trace, TensorHandle.from_array(x):
            assert [leak.bytes for leak in trace.leaks()] == [x.nbytes]
            shown = tracemalloc.get_traced_memory()[0]
        assert shown - tracemalloc.get_traced_memory()[0] > 0.9 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [1000, 100_000])
def test_feeds_count_against_the_limit(graph, session, size):
    x, other = np.ones(size, np.float32), graph.placeholder("float32")
    session.run("y", {"x": x})
    tfptr.configure(max_bytes=x.nbytes + 1000)
    with pytest.raises(tfptr.OutOfMemoryError, match=f"cannot allocate {2 * x.nbytes} bytes"):
        session.run("y", {"x": x, other: x})
    with pytest.raises(tfptr.OutOfMemoryError):
        tf.execute("AddV2", x, x)
    held = tfptr.FloatPointer(size)
    for attempt in (lambda: session.run("y", {"x": x}), lambda: TensorHandle.from_array(x)):
        with pytest.raises(tfptr.OutOfMemoryError):
            attempt()
    garbage = [held]
    garbage.append(garbage)
    del held, garbage
    assert (session.run("y", {"x": x}) == 2).all()


def settles_at(live_bytes):
    """A run that has timed out ends a moment after its caller hears of that."""
    return comes_true(lambda: tfptr.stats().live_bytes == live_bytes)


def test_nothing_waits_for_the_cycle_collector(models):
    gc.collect()
    gc.disable()
    try:
        model = tf.load_saved_model(models / "main")
        loaded = tfptr.stats().live_bytes  # a variable keeps the path of the vocabulary
        model.signatures["store"](value=aligned(1024))
        with pytest.raises(tf.DeadlineExceededError):
            model.signatures["loop"].run({"turns": -1}, timeout=0.001)
        assert settles_at(loaded + 4096)  # the variable keeps the feed
        del model
        assert settles_at(0)
    finally:
        gc.enable()


def test_a_finalizer_in_a_cycle_can_use_what_it_holds():
    seen = []

    class Holder:
        def __del__(self):
            seen.extend([self.operation.name, self.tensor.array(True).sum()])

    operation = tf.Graph().constant(1, name="kept").oper()
    tensor = TensorHandle.from_array(np.ones(5000))._tensor()
    holder = Holder()
    holder.operation, holder.tensor, holder.cycle = operation._node(), tensor, holder
    del operation, tensor, holder
    gc.collect()
    assert seen == ["kept", 5000]


FLAT = """
    import numpy as np, tfptr
    from tfptr import TensorHandle, tf

    def check_flat(step, count):
        def figures():
            stats = tfptr.stats()
            return stats.live_count, stats.live_bytes, stats.pinned_bytes

        for index in range(count // 20):
            step(index)
        before, resident = figures(), tfptr.Pointer.physicalBytes()
        for index in range(count):
            step(index)
        assert figures() == before
        growth = tfptr.Pointer.physicalBytes() - resident
        assert growth < 1 << 20, growth

    graph = tf.Graph()
"""


def test_memory_is_flat_over_many_runs_failed_ones_included(run_child):
    run_child(
        FLAT
        + """
    x = graph.placeholder("float32", name="x")
    graph.add_operation("CheckNumerics", graph.add_operation("Neg", x), message="", name="y")
    graph.add_operation("Reshape", x, [2, -1], name="halves")
    session = tf.Session(graph)
    inputs = [np.ones(size, np.float32) for size in (4, 200, 3000)]
    odd, failures = np.ones(201, np.float32), []

    def step(index):
        try:
            session.run(["y", "halves"], {"x": inputs[index % 3] if index % 5 else odd})
        except tf.InvalidArgumentError:
            failures[:] = [index]

    check_flat(step, 100_000)
    assert failures == [99_995]
    """,
        env={"TF_CPP_MIN_LOG_LEVEL": "3"},
    )


def test_long_strings_come_out_whole_and_leak_nothing(run_child):
    run_child(
        FLAT
        + """
    graph.add_operation("Identity", graph.placeholder("string", name="x"), name="y")
    session = tf.Session(graph)
    strings = [bytes(range(256)) * 20, b"", b"x" * 22, b"y" * 23]

    def step(index):
        with TensorHandle.from_array(strings) as handle:
            same = tf.execute("Identity", handle)
        assert session.run("y", {"x": same}).tolist() == strings
        assert same.numpy().tolist() == strings
        assert session.run("y", {"x": strings}).tolist() == strings

    check_flat(step, 5000)
    """
    )
