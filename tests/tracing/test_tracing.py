import copy
import gc
import json
import sys
import threading
import tracemalloc
import weakref

import pytest

import tfptr
from tests.support import ffi, libc
from tfptr import Arena, BytePointer, FloatPointer, IntPointer, Pointer, PointerPointer
from tfptr.testing import assert_no_leaks
from tfptr.tracing import recording


def here():
    return sys._getframe(1).f_lineno


def states(trace):
    return [leak.held_by for leak in trace.leaks()]


def test_report_gives_file_line_count_and_bytes():
    with tfptr.trace() as trace:
        kept, line = [FloatPointer(250) for _ in range(3)], here()
        IntPointer(9).close()
        BytePointer(5)
    assert trace.leaks() == [(__file__, line, "FloatPointer", 3, 3000, "open")]
    header, row, total = trace.report().splitlines()
    assert header.split() == ["allocated", "at", "class", "count", "bytes", "state"]
    assert row.split()[-5:] == [
        f"{__file__}:{line}".split()[-1],
        "FloatPointer",
        "3",
        "3000",
        "open",
    ]
    assert total.split() == ["total", "3", "3000"]
    kept.clear()
    assert trace.report() == "Nothing is still allocated."


def test_only_the_block_is_traced_on_every_thread():
    kept = [IntPointer(1)]
    with tfptr.trace() as trace:
        thread = threading.Thread(target=lambda: kept.append(IntPointer(2)))
        thread.start()
        thread.join()
    kept.append(IntPointer(4))
    assert [leak.bytes for leak in trace.leaks()] == [8]


@pytest.mark.parametrize("view", [FloatPointer.numpy, FloatPointer.asBuffer, lambda p: p.cdata])
@pytest.mark.parametrize("closed", [True, False])
def test_says_that_a_view_pins(view, closed):
    with tfptr.trace() as trace:
        pointer = FloatPointer(4)
        held = view(pointer)
        if closed:
            pointer.close()
        else:
            del pointer
    assert states(trace) == ["closed, pinned by a view"]
    del held
    assert states(trace) == []


def test_says_which_container_pins():
    with tfptr.trace() as trace:
        holder, line = PointerPointer(1), here()
        holder.put(0, BytePointer(100))
    assert (
        states(trace)[0]
        == f"closed, pinned by a pointer stored in the PointerPointer from line {line}"
    )
    loaded = holder.get()
    holder.close()
    assert states(trace) == ["closed, pinned by a pointer read from a field"]
    assert loaded


def test_sees_through_vectors_buffers_and_scopes():
    with tfptr.trace() as trace, tfptr.PointerScope() as scope:
        tfptr.TF_Buffer.newBufferFromString(bytes(1000))
        target = BytePointer(100)
        tfptr.DeviceVector([tfptr.Device(target)])
        scope.detach(target)
        buffer, device, vector = trace.leaks()
    assert (buffer.bytes, buffer.held_by) == (1024, "open, in a scope")
    assert "stored in the DeviceVector" in device.held_by
    assert vector.kind == "DeviceVector"


def test_malloc_that_is_never_freed():
    with tfptr.trace() as trace:
        Pointer.free(Pointer.malloc(8))
        lost = Pointer.malloc(32)
    assert states(trace) == ["not freed yet"]
    address = lost.address()
    del lost
    assert states(trace) == ["dropped without Pointer.free"]
    libc.free(ffi.cast("void *", address))


def test_disowned_is_named_and_is_no_leak():
    with assert_no_leaks(), tfptr.trace() as trace:
        pointer = BytePointer(8)
        pointer.deallocate(False)
        assert states(trace) == ["disowned by deallocate(False)"]
        del pointer
        assert states(trace) == ["disowned by deallocate(False)"]


def test_use_after_free_says_where():
    with tfptr.trace():
        pointer, allocated = IntPointer(1), here()
        cast = BytePointer(pointer)
        _, freed = pointer.close(), here()
        for stale in (pointer, cast):
            with pytest.raises(tfptr.NullPointerError) as raised:
                stale.get()
            assert f"allocated at {__file__}:{allocated}, freed at {__file__}:{freed}" in str(
                raised.value
            )


def test_use_after_reset_says_where_and_why():
    with tfptr.trace() as trace, Arena() as arena:
        pointers, allocated = [arena.allocate(IntPointer, 2) for _ in range(50)], here()
        assert trace.leaks() == [(__file__, allocated, "IntPointer", 50, 400, "open")]
        _, freed = arena.reset(), here()
        with pytest.raises(tfptr.NullPointerError, match=f"reset.*:{allocated}, freed.*:{freed}$"):
            pointers[-1].get()
        assert not trace.leaks()


def test_tracing_keeps_nothing_alive():
    gc.disable()
    try:
        with tfptr.trace() as trace:
            before = Pointer.totalBytes()
            kept = IntPointer(1)
            IntPointer(100)
            assert Pointer.totalBytes() == before + 4
        reference = weakref.ref(trace)
        del trace
        kept.close()
        assert reference() is None
    finally:
        gc.enable()


def test_traces_nest_but_one_runs_once():
    with tfptr.trace() as outer:
        kept = [IntPointer(1)]
        with tfptr.trace() as inner:
            kept.append(IntPointer(2))
            with pytest.raises(ValueError, match="already running"), inner:
                pass
    assert (len(outer.leaks()), len(inner.leaks())) == (2, 1)


def test_a_file_name_stays_one_line_of_text():
    names = {"tfptr": tfptr}
    with tfptr.trace() as trace:
        exec(compile("kept = tfptr.IntPointer(1)", "a\n{0}\x1b[2J%s.py", "exec"), names)
    assert trace.report().splitlines()[1].startswith(r"a\n{0}\x1b[2J%s.py:1 ")


def saved_bytes(trace, path):
    trace.save(path)
    events = json.loads(path.read_text())["traceEvents"]
    assert all(event["ph"] == "C" and event["pid"] for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    return [event["args"]["bytes"] for event in events if "bytes" in event["args"]]


def test_save_writes_memory_over_time(tmp_path):
    with tfptr.trace() as trace, BytePointer(10):
        BytePointer(100)
    assert saved_bytes(trace, tmp_path / "trace.json") == [0, 10, 110, 10, 0, 0]


def test_a_long_trace_is_thinned_and_keeps_its_peak(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_MAX_SAMPLES", 100)
    with tfptr.trace() as trace:
        for size in range(1000):
            BytePointer(99999 if size == 137 else size)
    series = saved_bytes(trace, tmp_path / "trace.json")
    assert len(series) <= 100
    assert (series[0], max(series), series[-1]) == (0, 99999, 0)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: FloatPointer(250_000),
        lambda: BytePointer.uninitialized(1_000_000),
        lambda: BytePointer(1_000_000).numpy(),
        lambda: [BytePointer(400) for _ in range(2500)],
        lambda: tfptr.TF_Buffer.newBufferFromString(bytes(1_000_000)),
        lambda: Arena().allocate(BytePointer, 1_000_000),
    ],
)
def test_native_bytes_show_in_tracemalloc(allocate):
    def native():
        only_ours = tracemalloc.DomainFilter(True, tfptr.TRACEMALLOC_DOMAIN)
        return tracemalloc.take_snapshot().filter_traces([only_ours]).statistics("traceback")

    tracemalloc.start(10)
    try:
        held = allocate()
        assert 1_000_000 <= sum(each.size for each in native()) < 1_001_000
        assert __file__ in [frame.filename for frame in native()[0].traceback]
        del held
        assert not native()
    finally:
        tracemalloc.stop()


def test_assert_no_leaks_locates_a_leak():
    with pytest.raises(AssertionError) as raised, assert_no_leaks():
        kept, line = IntPointer(4), here()
    assert "+16 bytes and +1 blocks" in str(raised.value)
    assert f"{__file__}:{line}" in str(raised.value)
    assert kept


@pytest.mark.parametrize("locate", [True, False])
def test_assert_no_leaks_counts_pinned_memory(locate):
    with pytest.raises(AssertionError, match="leaked"), assert_no_leaks(locate=locate):
        with IntPointer(4) as pointer:
            view = pointer.numpy()
    assert not view.any()


def test_freeing_older_memory_hides_no_leak():
    older = IntPointer(100)
    with pytest.raises(AssertionError, match="IntPointer"), assert_no_leaks():
        older.close()
        older = IntPointer(1)


def test_assert_no_leaks_collects_cycles_and_lets_errors_through():
    @assert_no_leaks()
    def makes_garbage():
        cycle = [IntPointer(1)]
        cycle.append(cycle)

    makes_garbage()
    with pytest.raises(KeyError), assert_no_leaks():
        raise KeyError(IntPointer(1))


def rows(trace):
    return [(leak.kind, leak.pointers, leak.bytes, leak.held_by) for leak in trace.leaks()]


def test_an_arena_that_was_busy_before_the_trace_is_traced():
    with Arena() as arena:
        for _ in range(3):
            arena.allocate(FloatPointer, 4)
        with tfptr.trace() as trace:
            arena.allocate(FloatPointer, count=4)
        assert [row[:3] for row in rows(trace)] == [("FloatPointer", 1, 16)]


def test_the_report_has_the_bytes_that_the_accounting_has():
    tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
    before = tfptr.stats().live_bytes
    with tfptr.trace() as trace:
        vector, attrs = tfptr.DeviceVector(), tfptr.PaddingFIFOQueue.Shapes([[-1], [2] * 9])
        raw, texts = tracker.AllocateRaw(64, 1000), PointerPointer(["a", "bc"])
    vector.resize(500)
    assert sum(leak.bytes for leak in trace.leaks()) == tfptr.stats().live_bytes - before > 5000
    tracker.DeallocateRaw(raw)
    del vector, attrs, texts
    assert trace.leaks() == []


def test_a_copy_is_placed_at_the_line_that_asked_for_it():
    original = IntPointer(1)
    with tfptr.trace() as trace:
        _kept, line = copy.copy(original), here()
    assert [leak[:2] for leak in trace.leaks()] == [(__file__, line)]


@pytest.mark.parametrize("allocator", [None, tfptr.cpu_allocator()], ids=["plain", "allocator"])
def test_queue_batches_show_in_traces_and_in_tracemalloc(allocator):
    def shown():
        only_ours = tracemalloc.DomainFilter(True, tfptr.TRACEMALLOC_DOMAIN)
        return sum(
            each.size for each in tracemalloc.take_snapshot().filter_traces([only_ours]).traces
        )

    attrs = tfptr.PaddingFIFOQueue.Shapes([[-1]])
    queue = tfptr.PaddingFIFOQueue(["int32"], attrs, allocator=allocator)
    queue.enqueue_many([[7] * 100] * 3)
    tracemalloc.start()
    try:
        with tfptr.trace() as trace:
            part = queue.dequeue_many(2)[1]
            queue.dequeue()
        assert rows(trace) == [("queue batch", 1, 800, "open")] and shown() == 800
        assert part.tolist() == [7] * 100 and part.flags.writeable
        del part
        assert trace.leaks() == [] and shown() == 0
    finally:
        tracemalloc.stop()
