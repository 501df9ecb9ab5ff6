"""Keywords, names, and the options that shape batches."""

import pickle
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tfptr
from tfptr import PaddingFIFOQueue as Queue


def rows_queue(**options):
    return Queue([np.int32], shapes=[[None]], **options)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=4),
    st.sampled_from(["left", "right"]),
    st.sampled_from([(None, None), ([9, 2], None), ([3], 4), (None, 5)]),
)
def test_padding_and_masks_match_numpy(sizes, side, lengths):
    pad_to, multiple = lengths
    options = {"pad_side": side, "pad_to": pad_to, "pad_to_multiple": multiple}
    queue = Queue([int, int], shapes=[[None, None, 2], []], padding_values=-1, **options)
    elements = [np.arange(2 * height * width).reshape(height, width, 2) for height, width in sizes]
    for element in elements:
        queue.enqueue((element, 5))

    def padded(size):
        fitting = [each for each in pad_to or () if each >= size]
        return min(fitting) if fitting else size + -size % (multiple or 1)

    target = [*map(padded, np.max(sizes, 0)), 2]
    step = -1 if side == "left" else 1
    gaps = [[(0, gap)[::step] for gap in np.subtract(target, each.shape)] for each in elements]
    expected = np.stack([*map(lambda *pair: np.pad(*pair, constant_values=-1), elements, gaps)])
    batch, shapes, masks = queue.dequeue_many(len(sizes), with_lengths=True, with_mask=True)
    assert_array_equal(batch[0], expected, strict=True)
    assert_array_equal(masks[0], expected[..., 0] >= 0, strict=True)
    assert shapes[0][:, :2].tolist() == list(map(list, sizes))
    assert masks[1].tolist() == [True] * len(sizes)


def test_strings_are_padded_on_the_left():
    queue = Queue([bytes, bytes], shapes=[[None], []], pad_side="left", padding_values="<pad>")
    queue.enqueue((["a"], b"x\0"))
    queue.enqueue((["b", "c"], b""))
    words, labels = queue.dequeue_many(2)
    assert (words.tolist(), labels.tolist()) == ([[b"<pad>", b"a"], [b"b", b"c"]], [b"x\0", b""])


def test_what_pad_to_cannot_hold_is_refused_alone():
    queue = rows_queue(pad_to=[2, 4])
    queue.enqueue([1, 2, 3])
    with pytest.raises(tfptr.ArgumentError, match=r"shape \[5\], but pad_to goes up to 4"):
        queue.enqueue([1] * 5)
    assert [each.tolist() for each in queue.dequeue(with_mask=True)] == [[1, 2, 3], [True] * 3]


@given(st.lists(st.integers(1, 20), max_size=40), st.integers(1, 6), st.none() | st.integers(1, 60))
def test_buckets_and_budgets_match_a_model(lengths, size, budget):
    queue = rows_queue(buckets=[4, 12], pad_to_multiple=2)
    buckets = [[], [], []]
    for number, length in enumerate(lengths):
        queue.enqueue([number] * length)
        buckets[(length > 4) + (length > 12)].append(number)
    queue.close()

    def fits(numbers):
        longest = max(lengths[number] for number in numbers)
        return len(numbers) <= size and len(numbers) * (longest + longest % 2) <= (budget or 999)

    for batch in queue.batches(size, max_tokens=budget):
        numbers = batch[:, 0].tolist()
        (bucket,) = [each for each in buckets if each[: len(numbers)] == numbers]
        assert fits(numbers) or len(numbers) == 1
        assert bucket == numbers or not fits(bucket[: len(numbers) + 1])
        del bucket[: len(numbers)]
    assert not any(buckets)


def test_a_busy_bucket_does_not_starve_a_rare_one():
    queue = rows_queue(buckets=[1])
    queue.enqueue([7, 7])
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        queue.enqueue_many([[1], [1]])
        if queue.dequeue_batch(2, 0.02).tolist() == [[7, 7]]:
            return
    pytest.fail("the rare element never left")


def test_max_wait_counts_from_the_arrival():
    queue = rows_queue()
    queue.enqueue([1])
    time.sleep(0.3)
    late = threading.Timer(0.25, queue.enqueue, ([2],))
    late.start()
    assert queue.dequeue_batch(8, 0.3).tolist() == [[1]]
    late.join()


def test_named_components_are_dicts():
    queue = Queue(
        {"ids": np.int32, "score": float},
        shapes={"score": [], "ids": [None]},
        padding_values={"ids": -1},
    )
    queue.enqueue({"score": 0.5, "ids": (1, 2)})
    queue.enqueue_many({"ids": [[3]], "score": [1]})
    batch, masks = queue.dequeue_many(2, with_mask=True)
    assert queue.names == [*batch] == [*masks] == ["ids", "score"]
    assert (batch["ids"].tolist(), batch["score"].tolist()) == ([[1, 2], [3, -1]], [0.5, 1])
    for element, message in [
        ({"ids": [1]}, "has the components"),
        ({"ids": [1], "other": 1}, "has the components"),
        ([[1], 1], "a dict of"),
        ({"ids": [0.5], "score": 1}, "component 'ids'"),
    ]:
        with pytest.raises(tfptr.Error, match=message):
            queue.enqueue(element)
    only = Queue([int], shapes=[[]], names=["n"])
    only.enqueue({"n": np.int64(3)})
    assert only.dequeue() == {"n": 3}


def test_keywords_are_attributes():
    attrs = Queue.Shapes([[-1]]).Capacity(9).Container("box").SharedName("rows")
    first = rows_queue(capacity=1, container="box", shared_name="rows", buckets=[4])
    Queue([np.int32], attrs, capacity=1).enqueue([1])
    assert repr(first) == "<PaddingFIFOQueue of int32[?]: 1 of 1 elements>"
    with pytest.raises(ValueError, match="in another way"):
        Queue([np.int32], attrs, capacity=1, buckets=[5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_side": "top"}, "'left' or 'right'"),
        ({"pad_to": 8}, "pad_to must be a list"),
        ({"pad_to": [0]}, "at least 1"),
        ({"pad_to_multiple": 2**31}, "below 2"),
        ({"buckets": [1.5]}, "each of buckets must be an integer"),
        ({"names": ["a", "b"]}, "2 names"),
        ({"names": [1]}, "different strings"),
        ({"padding_values": {"a": 1}}, "has the names"),
        ({"capacity": "9"}, "capacity must be an integer"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tfptr.Error, match=message):
        rows_queue(**options)


def test_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    queue = Queue(["bfloat16"], shapes=[[None]], padding_values=-1.5)
    for value in (np.array([1, 2], bfloat16), [0.1], np.array([3], np.int8)):
        queue.enqueue(value)
    expected = np.array([[1, 2], [0.1, -1.5], [3, -1.5]], bfloat16)
    assert_array_equal(queue.dequeue_many(3), expected, strict=True)
    for value in (np.ones(1, np.float32), [1e300], [257]):
        with pytest.raises(tfptr.ArgumentError, match="must be bfloat16"):
            queue.enqueue(value)


@pytest.mark.parametrize("dtype", "? i1 u1 i4 u4 i8 u8 f2 f4 f8 c8".split())
def test_the_quick_reader_agrees_with_the_conversion(dtype):
    """A nested list always takes the slow way."""
    flat, nested = Queue([dtype], shapes=[[1]]), Queue([dtype], shapes=[[1, 1]])

    def outcome(queue, value):
        try:
            queue.enqueue(value)
        except tfptr.Error as error:
            return type(error)
        return queue.dequeue().tobytes()

    edges = [
        sign * 2**bits - less
        for sign in (1, -1)
        for bits in (7, 8, 31, 32, 63, 64)
        for less in (0, 1)
    ]
    for number in [*edges, 0, True, 0.1, 3.5e38, 1e-50, float("inf"), float("nan")]:
        assert outcome(flat, [number]) == outcome(nested, [[number]]), number
    flat.enqueue(pickle.loads(pickle.dumps(np.ones(1, dtype))))
    assert flat.dequeue().tolist() == [1]
