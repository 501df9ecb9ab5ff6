"""The queue on one thread: values, conversions, attributes and memory."""

import copy
import gc
import time
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tfptr
from tfptr import PaddingFIFOQueue as Queue

NUMBERS = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 g c8 c16 G".split()


def queue_of(dtype, shape=(-1,), **options):
    return Queue([dtype], Queue.Shapes([shape]), **options)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_number_type_is_padded(dtype):
    queue = queue_of(dtype)
    for length in (1, 3, 0, 2):
        queue.enqueue(np.ones(length, dtype))
    batch, lengths = queue.dequeue_many(3, with_lengths=True)
    assert_array_equal(batch, np.array([[1, 0, 0], [1, 1, 1], [0, 0, 0]], dtype), strict=True)
    assert_array_equal(lengths, np.array([[1], [3], [0]], np.int64), strict=True)
    assert batch.ctypes.data % 64 == 0
    assert batch.flags.writeable
    assert_array_equal(queue.dequeue(), np.ones(2, dtype), strict=True)


@given(st.data(), st.lists(st.sampled_from([-1, -1, 0, 1, 2]), max_size=7), st.integers(-1, 0))
def test_padding_at_any_rank(data, shape, padding):
    queue = queue_of(np.int16, shape, padding_values=padding)
    sizes = st.tuples(*(st.integers(0, 3) if size < 0 else st.just(size) for size in shape))
    shapes = data.draw(st.lists(sizes, min_size=1, max_size=4))
    expected = np.full((len(shapes), *map(max, zip(*shapes, strict=True))), padding, np.int16)
    for index, dims in enumerate(shapes):
        element = np.arange(np.prod(dims), dtype=np.int16).reshape(dims)
        expected[(index, *map(slice, dims))] = element
        queue.enqueue(element)
    batch, lengths = queue.dequeue_many(len(shapes), with_lengths=True)
    assert_array_equal(batch, expected, strict=True)
    assert lengths.tolist() == list(map(list, shapes))


def test_the_highest_rank_is_numpys():
    queue = queue_of(bool, [-1] * 63)
    queue.enqueue(np.ones([1] * 63, bool))
    assert queue.dequeue_many(1).shape == (1,) * 64


def test_several_components_are_a_tuple():
    attrs = Queue.Shapes([[-1, 2], [], [-1]])
    queue = Queue([np.float32, int, bytes], attrs, padding_values=(np.nan, None, "<pad>"))
    queue.enqueue(([[1, 2]], 7, [b"a\0", "é"]))
    queue.enqueue_many([np.zeros((2, 2, 2), np.float16), range(2), [[b""], [b"c"]]])
    (points, labels, words), lengths = queue.dequeue_many(2, with_lengths=True)
    assert_array_equal(points, [[[1, 2], [np.nan, np.nan]], [[0, 0], [0, 0]]])
    assert (labels.tolist(), words.tolist()) == ([7, 0], [[b"a\0", "é".encode()], [b"", b"<pad>"]])
    assert [each.tolist() for each in lengths] == [[[1, 2], [2, 2]], [[], []], [[2], [1]]]
    assert repr(queue) == "<PaddingFIFOQueue of float32[?,2], int64[], object[?]: 1 elements>"
    element, shapes = queue.dequeue(with_lengths=True)
    assert (
        [each.shape for each in element] == [tuple(each) for each in shapes] == [(2, 2), (), (1,)]
    )
    assert [each.shape for each in queue.dequeue_many(0)] == [(0, 0, 2), (0,), (0, 0)]


@pytest.mark.parametrize(
    ("given", "returned"), [(bytes, object), (object, object), (np.bytes_, "S3"), ("S5", "S5")]
)
def test_byte_strings(given, returned):
    queue = queue_of(given)
    queue.enqueue(np.array([b"a\0c", b""]))
    queue.enqueue(("d",))
    expected = np.array([[b"a\0c", b""], [b"d", b""]], returned)
    assert_array_equal(queue.dequeue_many(2), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("i4", np.arange(6, dtype="i4")[::-2], [5, 3, 1]),
        ("i4", np.array([1, 2], ">i4"), [1, 2]),
        (">i4", np.array([1, 2], "u2"), [1, 2]),
        ("i8", np.array([1], np.longlong), [1]),
        ("i4", np.array([1, -(2**31)], "i8"), [1, -(2**31)]),
        ("i4", (True, np.int64(2)), [1, 2]),
        ("?", [], []),
        ("u1", b"ab", [97, 98]),
        ("u1", [0, 255], [0, 255]),
        ("u8", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("f4", [0.1, 3, np.inf], [np.float32(0.1), 3, np.inf]),
        ("f8", [2**70], [2**70]),
        ("f8", np.array([2**53]), [2**53]),
        ("c8", [1, 2], [1, 2]),
    ],
)
def test_values_as_users_give_them(dtype, value, expected):
    queue = queue_of(dtype)
    queue.enqueue(value)
    assert queue.dequeue().tolist() == expected


def test_an_element_is_a_copy():
    queue, pointer = queue_of(np.float32), tfptr.FloatPointer([1, 2])
    queue.enqueue(pointer)
    queue.enqueue(pointer.numpy())
    pointer.zero()
    assert queue.dequeue_many(2).tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("i4", np.array([2**31], "i8")),
        ("u8", np.array([-1], "i8")),
        ("f4", np.array([1], "f8")),
        ("f8", np.array([2**53 + 1])),
        ("f8", [2**70 + 1]),
        ("f4", [2**200]),
        ("f4", [2**24 + 1]),
        ("f4", [1e300]),
        ("f4", [1j]),
        ("i4", [1.5]),
        ("i4", [2**31]),
        ("i8", [2**63, -1]),
        ("i8", [2**64]),
        ("i4", 2**31),
        ("u1", [-1]),
        ("u8", [-1]),
        ("?", [2]),
        ("i4", ["1"]),
        ("i4", [None]),
        ("i4", None),
        ("i4", [[1], [2, 3]]),
        ("i4", [[1]]),
        ("i4", np.ones((1, 1), "i4")),
        ("i4", 1),
        (bytes, [1]),
        (bytes, b"scalar"),
        (bytes, [[b"a"], b"b"]),
        (bytes, ["\ud800"]),
        ("S", [b"a\0"]),
        ("S2", [b"abc"]),
    ],
)
def test_a_lossy_cast_or_wrong_shape_names_the_component(dtype, value):
    queue = Queue([int, dtype], Queue.Shapes([[], [-1]]))
    with pytest.raises(
        ValueError if value is not None else TypeError, match="component 1"
    ) as error:
        queue.enqueue((1, value))
    assert isinstance(error.value, tfptr.Error)
    assert queue.size() == 0


def test_wrong_counts_are_refused():
    queue = Queue([int, int], Queue.Shapes([[], [2]]))
    for call, value, message in [
        (queue.enqueue, (1,), "has 2 components, not 1"),
        (queue.enqueue, np.array([1, 2]), "a tuple of 2"),
        (queue.enqueue, (1, [1, 2, 3]), r"shape \[3\], but the queue takes \[2\]"),
        (queue.enqueue_many, ([1, 2], [[1, 2]]), "1 elements, but component 0 has 2"),
        (queue.enqueue_many, (1, [1, 2]), "component 0 has shape"),
        (queue_of(int).enqueue_many, np.empty((2**31, 0), int), "fewer than"),
    ]:
        with pytest.raises(tfptr.Error, match=message):
            call(value)
    assert queue.size() == 0


@pytest.mark.parametrize(
    ("types", "attrs", "options", "message"),
    [
        ([int], lambda: Queue.Capacity(1), {}, "shapes must be provided"),
        ([int], lambda: Queue.Shapes([None]), {}, "unknown rank"),
        ([int], lambda: Queue.Shapes([[1] * 64]), {}, "at most 63"),
        ([], Queue.Attrs, {}, "at least one component"),
        ([int], lambda: None, {}, "attrs is None"),
        ([int], lambda: [[-1]], {}, "must be a PaddingFIFOQueue.Attrs"),
        ([int], lambda: Queue.Attrs(None), {}, "null"),
        ([int], lambda: Queue.Capacity(2**31).Shapes([[]]), {}, "capacity must be below"),
        ([int], lambda: Queue.Container("a_b").Shapes([[]]), {}, "container's name"),
        ([int], lambda: Queue.SharedName("_q").Shapes([[]]), {}, "may not start"),
        *(([bad], Queue.Attrs, {}, "component 0 must") for bad in (None, str, "M8[s]", "?!", 3)),
        ("u1", lambda: Queue.Shapes([[]]), {"padding_values": -1}, "does not fit"),
        ("u1", lambda: Queue.Shapes([[]]), {"padding_values": [1, 2]}, "2 padding values"),
        ("u1", lambda: Queue.Shapes([[]]), {"padding_values": [[1]]}, "one value"),
        ("u1", lambda: Queue.Shapes([[]]), {"allocator": "cpu"}, "allocator must be"),
    ],
)
def test_bad_queues_are_refused(types, attrs, options, message):
    with pytest.raises(tfptr.Error, match=message):
        Queue(types, attrs(), **options)


def test_a_shared_name_is_one_queue_while_it_lives():
    attrs = Queue.Shapes([[-1]]).Container("box").SharedName("rows")
    first, second = Queue([int], attrs), Queue([int], attrs.Shapes([[3]]).Capacity(-7))
    first.enqueue([1])
    assert (second.size(), second.shapes) == (1, [(-1,)])
    assert Queue([int], attrs.Container("other")).size() == 0
    for types, other in [
        ([float], attrs),
        ([int], attrs.Capacity(1)),
        ([int], attrs.Shapes([[-1, 1]])),
    ]:
        with pytest.raises(ValueError, match="this shared name has"):
            Queue(types, other)
    cause = KeyError()
    first.close(error=cause)
    del first
    with pytest.raises(tfptr.CancelledError) as error:
        second.enqueue([1])
    assert error.value.__cause__ is cause
    del second, error
    fresh = Queue([int], attrs)
    fresh.close()
    assert list(fresh.batches(1)) == []


def test_closing():
    queue = Queue([int], Queue.Shapes([[]]).Capacity(9))
    queue.enqueue_many(range(5))
    queue.close()
    assert repr(queue) == "<PaddingFIFOQueue of int64[]: 5 of 9 elements, closed>"
    for call in (queue.close, lambda: queue.enqueue(1)):
        with pytest.raises(tfptr.CancelledError):
            call()
    queue.close(cancel_pending_enqueues=True)
    queue.enqueue_many([])
    with pytest.raises(EOFError, match="5 elements left"):
        queue.dequeue_many(6)
    assert [batch.tolist() for batch in queue.batches(2)] == [[0, 1], [2, 3], [4]]
    for arguments in ((KeyError(),), (False, "text")):
        with pytest.raises(tfptr.ArgumentTypeError):
            queue.close(*arguments)


def test_a_dead_producer_is_the_cause_of_the_consumers_error():
    queue = queue_of(int)
    with pytest.raises(KeyError) as death, queue:
        queue.enqueue([1])
        raise KeyError("the producer died")
    queue.close(error=OSError("a later one"))
    batches = queue.batches(8)
    assert next(batches).tolist() == [[1]]
    for call in (batches.__next__, queue.dequeue, lambda: queue.dequeue_batch(2, 1)):
        with pytest.raises(tfptr.OutOfRangeError, match="KeyError") as error:
            call()
        assert error.value.__cause__ is death.value


def test_batches_resume_after_a_timeout():
    queue = queue_of(int, [])
    batches = queue.batches(2, timeout=0, with_lengths=True)
    with pytest.raises(TimeoutError):
        next(batches)
    queue.enqueue_many([1, 2, 3])
    assert next(batches)[0].tolist() == [1, 2]
    assert next(queue.batches(2, max_wait=0)).tolist() == [3]


@pytest.mark.parametrize("length", [10, 100_000, 1_000_000])
def test_memory_is_counted_tracked_and_returned(length):
    tracker = tfptr.TrackingAllocator(tfptr.cpu_allocator(), True)
    before = tfptr.stats().live_bytes
    for allocator in (None, tracker):
        queue = queue_of(np.int64, allocator=allocator)
        for _ in range(3):
            queue.enqueue(np.arange(length))
        assert tfptr.stats().live_bytes - before >= 3 * 8 * length
        one, batch = queue.dequeue(), queue.dequeue_many(1)[0]
        del queue
        assert_array_equal(one, batch)
        assert one.ctypes.data % 64 == 0
        del one
        assert tfptr.stats().live_bytes - before == batch.nbytes
        assert tracker.GetSizes()[2] == (batch.nbytes if allocator else 0)
        del batch


@pytest.mark.parametrize("dtype", ["u1", "S"])
def test_running_out_of_memory_loses_nothing(dtype):
    queue = Queue([int, dtype], Queue.Shapes([[], [-1]]))
    large = [b"x" * 500_000] if dtype == "S" else np.ones(500_000, dtype)
    queue.enqueue((0, large))
    for label in range(1, 8):
        queue.enqueue((label, []))
    tfptr.configure(max_bytes=tfptr.stats().live_bytes + 900_000)
    with pytest.raises(MemoryError, match="max_bytes"):
        queue.enqueue_many(([8, 9], [large, large]))
    with pytest.raises(MemoryError, match="max_bytes"):
        queue.dequeue_many(8, with_lengths=True)
    tfptr.configure(max_bytes=0)
    assert queue.dequeue_batch(9, 0)[0].tolist() == list(range(8))


def test_a_batch_that_no_machine_holds_is_refused():
    queue = queue_of("u1", [-1, -1])
    queue.enqueue(np.empty((2**40, 0), "u1"))
    queue.enqueue(np.empty((0, 2**40), "u1"))
    with pytest.raises(MemoryError):
        queue.dequeue_many(2)
    assert queue.dequeue_many(1).shape == (1, 2**40, 0)


def test_a_queue_is_freed_without_the_collector():
    gc.disable()
    try:
        queue = queue_of(bytes)
        queue.enqueue([b"a"])
        for call, argument in ((Queue.dequeue_many, 2), (Queue.enqueue, 1)):
            try:
                call(queue, argument, 0)
            except tfptr.Error:
                pass
        reference = weakref.ref(queue)
        del queue
        assert reference() is None
    finally:
        gc.enable()


def test_a_finalizer_in_the_same_garbage_can_use_the_queue():
    seen = []

    class Owner:
        def __del__(self):
            seen.append(self.queue.dequeue().tolist())

    owner = Owner()
    owner.queue, owner.cycle = queue_of(int), owner
    owner.queue.enqueue([1])
    del owner
    gc.collect()
    assert seen == [[1]]


def test_a_queue_is_opened_once():
    queue = Queue.__new__(Queue)
    assert "not opened" in repr(queue)
    for call in (queue.size, queue.close, queue.dequeue, lambda: queue.enqueue(np.ones(1, int))):
        with pytest.raises(tfptr.NullPointerError):
            call()
    queue.__init__([int], Queue.Shapes([[]]))
    with pytest.raises(tfptr.ArgumentError, match="already open"):
        queue.__init__([int], Queue.Shapes([[]]))


def test_many_components():
    queue = Queue([np.int8] * 40, Queue.Shapes([[]] * 40))
    queue.enqueue(tuple(range(40)))
    assert queue.dequeue() == tuple(range(40))


def test_shared_names_take_linear_time_and_survive_each_other():
    def seconds(count):
        attrs = [Queue.Shapes([[]]).SharedName(f"name{index:07}") for index in range(count)]
        start = time.process_time()
        queues = [Queue([int], each) for each in attrs]
        elapsed = time.process_time() - start
        for index, queue in enumerate(queues[:999]):
            queue.enqueue(index)
        del queues[::3], queue
        sizes = [Queue([int], each).size() for each in attrs[:999]]
        assert sizes == [0, 1, 1] * 333
        return elapsed

    assert seconds(20_000) < 30 * seconds(2000)


def test_a_queue_cannot_be_copied():
    with pytest.raises(TypeError, match="SharedName"):
        copy.copy(queue_of(int))
