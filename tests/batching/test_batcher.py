"""`Batcher`, one promise at a time."""

import asyncio
import concurrent.futures
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tfptr
from tests.batching.support import Recorder
from tfptr import Batcher


def answers(function, rows, **options):
    """Every row is submitted before a batch that is not full can leave."""
    with Batcher(function, max_wait=None, **options) as batcher:
        futures = [batcher.submit(x=row) for row in rows]
    return [future.exception(0) or future.result().tolist() for future in futures], batcher.stats()


def test_threads_and_tasks_share_batches():
    def function(x, scale):
        return {"scaled": x * scale[:, None], "sum": x.sum(1)}

    with Batcher(function, max_size=3, max_wait=None) as batcher, ThreadPoolExecutor() as pool:
        first = pool.submit(batcher, scale=2, x=[1, 2])
        second = batcher.submit({"x": [3, 4]}, scale=3)
        third = asyncio.run(batcher.acall(x=np.array([5, 6]), scale=4))
    got = [(it["scaled"].tolist(), it["sum"]) for it in (first.result(), second.result(), third)]
    assert got == [([2, 4], 3), ([9, 12], 7), ([20, 24], 11)]
    assert batcher.stats().batch_sizes == {3: 1}


def test_by_default_only_equal_shapes_and_types_share_a_batch():
    recorder = Recorder()
    got, stats = answers(recorder, [[1], [2, 3], [4], [0.5], 7])
    assert got == [[2], [4, 6], [8], [1.0], 14]
    assert recorder.rows() == [[[1], [4]], [[2, 3]], [[0.5]], [7]]
    assert stats.padding_share == 0


def test_a_full_batch_overtakes_an_older_request_that_can_still_wait():
    recorder = Recorder()
    with Batcher(recorder, 2, None, capacity=2) as batcher:
        lone = batcher.submit(x=[1])
        batcher.submit(x=2)
        assert batcher(x=3, timeout=30) == 6 and not lone.done()
        for length in 2, 3, 4:  # which leaves no room
            batcher.submit(x=[0] * length)
        assert lone.result(30) == [2]


def test_strings_of_any_width_share_a_batch():
    with Batcher(lambda x: [type(each).__name__ + each for each in x], 2, None) as batcher:
        futures = [batcher.submit(x=word) for word in ("a", "bcd")]
        assert [future.result(30) for future in futures] == ["stra", "strbcd"]


@pytest.mark.parametrize("side", ["left", "right"])
def test_masks_allow_padding_and_outputs_are_trimmed(side):
    recorder = Recorder()
    options = {"masks": {"mask": "x"}, "padding_values": {"x": -1}, "trim": "x", "pad_side": side}
    got, stats = answers(recorder, [[1], [5] * 100, [2, 3, 4]], **options)
    assert got == [[2], [10] * 100, [4, 6, 8]]
    step = -1 if side == "left" else 1
    assert recorder.batches[0] == {
        "x": [[1, -1, -1][::step], [2, 3, 4]],
        "mask": [[True, False, False][::step], [True] * 3],
    }
    assert stats.padding_share == pytest.approx(2 / 106)


def test_few_shapes_reach_the_function():
    recorder = Recorder()
    rows = [[1], [2, 2, 2], [3], [5]]
    got, stats = answers(recorder, rows, padding_values=0, pad_to=[2, 4], allowed_sizes=[2, 4])
    assert [np.shape(batch) for batch in recorder.rows()] == [(4, 2), (2, 4)]
    assert got == [[2, 0], [4, 4, 4, 0], [6, 0], [10, 0]]
    assert stats.batch_sizes == {1: 1, 3: 1}


def test_the_rows_of_a_list_keep_their_own_values():
    values = [2**60 + 1, 0.5, "a\0"]
    with Batcher(lambda x: [values[it] for it in x], max_wait=None) as batcher:
        futures = [batcher.submit(x=index) for index in range(3)]
    assert [future.result() for future in futures] == values


def test_a_function_cannot_make_a_request_look_cancelled():
    def function(x):
        raise concurrent.futures.CancelledError

    with Batcher(function) as batcher, pytest.raises(tfptr.BatchError, match="CancelledError"):
        batcher(x=1)


def test_a_padded_input_may_be_left_out_only_if_the_function_names_it():
    with Batcher(lambda **inputs: inputs["x"], padding_values={"z": 0}) as batcher:
        with pytest.raises(tfptr.ArgumentError, match="no input 'z' to pad"):
            batcher(x=[1])
        with pytest.raises(tfptr.ArgumentError, match="no input 'z' to pad"):
            batcher.swap(lambda x: x)
        batcher.swap(lambda x, z=None: x)
        assert batcher(x=[1]) == [1]


@pytest.mark.parametrize(
    ("padding", "row"), [(None, [1]), (0.5, [1.0]), (False, [True]), ("", ["a"])]
)
def test_an_empty_list_has_the_type_of_its_padding(padding, row):
    options = {"masks": {"mask": "x"}, "padding_values": padding}
    got, stats = answers(lambda x, mask: mask.sum(1), [[], row, ()], **options)
    assert got == [0, 1, 0] and stats.batch_sizes == {3: 1}


@pytest.mark.parametrize("dtype", [np.int32, object])
def test_an_empty_list_has_the_type_of_a_signature(dtype):
    def signature(x):
        return np.array([x.dtype.name])

    signature.inputs = {"x": SimpleNamespace(shape=(None, None), dtype=np.dtype(dtype))}
    assert answers(signature, [[]])[0] == [np.dtype(dtype).name]


@pytest.mark.parametrize("size", [2, 100_000])
def test_requests_and_answers_are_copies(size):
    scratch, row = np.zeros((1, size)), np.ones(size)

    def function(x):
        scratch[:] = x
        return scratch

    with Batcher(function, 1) as batcher:
        batcher(x=row)  # later ones of this shape take a shorter way
        first = batcher.submit(x=row)
        row[:] = 2
        assert (batcher(x=row).tolist(), first.result().tolist()) == ([2] * size, [1] * size)


def test_a_bad_request_fails_alone():
    got, stats = answers(Recorder(), [11, 12, 13, 14, 15])
    assert isinstance(got.pop(2), KeyError) and got == [22, 24, 28, 30]
    assert (stats.answered, stats.failed) == (4, 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [[1], [2, 3]]}, "not a rectangular array"),
        ({"x": 1}, "must have a length"),
        ({"y": [1]}, "'x' must be given"),
        ({"x": [1], "mask": [1]}, "is a mask"),
        ({"x": [1], "timeout": -1}, "must not be negative"),
        ({"x": [1] * 5}, "the input 'x' has length 5, but pad_to goes up to 4"),
        ({"x": np.ones(1, "u1")}, "the padding -1 does not fit: the input 'x'"),
        ({"x": [None]}, "the input 'x'"),
        ({"x": [1], "y": []}, "the input 'y' is empty, so it has no type"),
    ],
)
def test_a_malformed_request_is_refused_at_once(inputs, message):
    with Batcher(Recorder(), masks={"mask": "x"}, padding_values={"x": -1}, pad_to=[4]) as batcher:
        for _ in "ab":
            with pytest.raises(tfptr.ArgumentError, match=message):
                batcher.submit(**inputs)
        with pytest.raises(tfptr.ArgumentTypeError, match="keywords"):
            batcher([1])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x[:1], {}, "1 rows for a batch of 2"),
        (lambda x: {"good": x, "bad": x.sum()}, {}, "the output 'bad' has no rows"),
        (lambda x: None, {}, "no rows"),
        (lambda x: (x, x), {}, "not a tuple"),
        (lambda x: [[1], [2, 3]], {}, "not a rectangular"),
        (lambda x: x.sum(1), {"trim": "x"}, "cannot be trimmed"),
        (lambda x: x, {"trim": {"y": "x"}}, "a dict with"),
        (lambda x: asyncio.sleep(0), {}, "not `async`"),
        (lambda x: exit(), {}, "SystemExit"),
        (lambda x: next(iter(())), {}, "StopIteration"),
    ],
)
def test_a_wrong_function_fails_loudly(function, options, message):
    for error in answers(function, [[1], [2]], **options)[0]:
        assert isinstance(error, tfptr.BatchError) and message in str(error)


def test_what_is_cancelled_or_expired_is_not_computed():
    recorder = Recorder(held=True)

    async def main(batcher):
        cancelled = asyncio.create_task(batcher.acall(x=2))
        with pytest.raises(tfptr.DeadlineExceededError):
            await batcher.acall(x=3, timeout=0.01)
        cancelled.cancel()

    with Batcher(recorder, max_wait=0) as batcher:
        batcher.submit(x=1)
        assert recorder.entered.wait(30)
        asyncio.run(main(batcher))
        expired = batcher.submit(x=4, timeout=0.001)
        assert batcher.submit(x=5).cancel()
        with pytest.raises(tfptr.DeadlineExceededError):
            batcher(x=6, timeout=0.01)
        batcher.submit(x=7)
        assert batcher.stats().waiting == 1
        recorder.go.set()
    assert recorder.rows() == [[1], [7]]
    assert isinstance(expired.exception(0), tfptr.DeadlineExceededError)
    assert batcher.stats()[:7] == (2, 0, 2, 3, 0, 0, 2)
    assert batcher.stats().longest_wait > 0


@pytest.mark.parametrize("when_full", ["wait", "refuse"])
def test_a_full_batcher_pushes_back_or_refuses(when_full):
    recorder = Recorder(held=True)
    refusal = tfptr.QueueFullError if when_full == "refuse" else tfptr.DeadlineExceededError

    async def main(batcher):
        with pytest.raises(refusal, match="full"):
            await batcher.acall(x=9, timeout=0.01)
        last = asyncio.create_task(batcher.acall(x=3))
        await asyncio.sleep(0)
        recorder.go.set()
        return (await asyncio.gather(last, return_exceptions=True))[0]

    with Batcher(recorder, 1, capacity=1, when_full=when_full) as batcher:
        batcher.submit(x=1)
        assert recorder.entered.wait(30)
        batcher.submit(x=2)
        with pytest.raises(refusal, match="full"):
            batcher.submit(x=9, timeout=0.01)
        last = asyncio.run(main(batcher))
    assert last == 6 if when_full == "wait" else isinstance(last, refusal)
    assert batcher.stats().refused == 2 + (when_full == "refuse")


def test_swap_waits_for_the_old_function_and_loses_nothing():
    old = Recorder(held=True)
    with Batcher(old, 1) as batcher, ThreadPoolExecutor() as pool:
        futures = [batcher.submit(x=number) for number in (1, 2, 3)]
        assert old.entered.wait(30)
        swapping = pool.submit(batcher.swap, lambda x: -x)
        time.sleep(0.2)
        assert not swapping.done()
        old.go.set()
        assert swapping.result(30) is old
    assert [future.result(0) for future in futures] == [2, -2, -3]
    with pytest.raises(tfptr.CancelledError, match="closed"):
        batcher.swap(abs)


def test_nothing_kills_the_serving_thread(monkeypatch):
    reported = []
    monkeypatch.setattr("sys.excepthook", lambda kind, *_: reported.append(kind))

    async def abandon(batcher):
        task = asyncio.create_task(batcher.acall(x=1))
        await asyncio.sleep(0)
        return task

    recorder = Recorder(held=True)
    with Batcher(recorder, 1) as batcher:
        asyncio.run(abandon(batcher))
        batcher.submit(x=2).add_done_callback(lambda _: exit())
        batcher.submit(x=3).set_result(None)
        recorder.go.set()
        assert batcher(x=4, timeout=30) == 8
        batcher.swap(lambda x: batcher(x=x))
        with pytest.raises(tfptr.Error, match="own function"):
            batcher(x=5, timeout=30)
    assert reported == [SystemExit]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": 3}, "must be callable"),
        ({"function": asyncio.sleep}, "not `async`"),
        ({"function": partial(asyncio.sleep, 0)}, "not `async`"),
        ({"function": lambda ids: 0, "padding_values": {"id": 0}}, "no input 'id' to pad"),
        ({"padding_values": {"x": [0]}}, "padding of the input 'x' must be one value"),
        ({"max_size": 0}, "max_size must be at least 1"),
        ({"max_size": 9, "allowed_sizes": [8]}, "goes up to 8"),
        ({"max_wait": "1"}, "max_wait must be a number"),
        ({"masks": "mask"}, "masks must be a dict"),
        ({"padding_values": [0]}, "one value, or a dict"),
        ({"pad_to": [8]}, "need padding_values or masks"),
        ({"capacity": 0}, "capacity must be at least 1"),
        ({"when_full": "drop"}, "'wait' or 'refuse'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(tfptr.Error, match=message):
        Batcher(**{"function": abs, **options})


def test_acall_copies_its_inputs_before_it_is_awaited():
    async def main():
        async with tfptr.Batcher(lambda x: x) as batcher:
            row, calls = np.array([0]), []
            for row[0] in range(3):
                calls.append(batcher.acall(x=row))
            return await asyncio.gather(*calls, batcher.acall(7), return_exceptions=True)

    *answers, error = asyncio.run(main())
    assert [each.tolist() for each in answers] == [[0], [1], [2]]
    assert isinstance(error, tfptr.ArgumentTypeError)


def test_the_serving_thread_is_refused_and_not_left_waiting_for_room():
    def resubmit(x):
        if x[0]:
            return x
        batcher.submit(x=1)
        with pytest.raises(tfptr.QueueFullError):
            batcher.submit(x=2)
        return x

    with tfptr.Batcher(resubmit, 1, capacity=1) as batcher:
        assert batcher.submit(x=0).result(10) == 0
