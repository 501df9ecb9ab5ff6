"""Every method of the queue, allocators, shapes and devices, with every kind of wrong argument."""

import inspect
import itertools
from collections import deque
from fractions import Fraction

import numpy as np
import pytest

import tfptr
from tfptr import BytePointer, Device, PaddingFIFOQueue, PartialTensorShape, TrackingAllocator
from tfptr.batching import to_array

Attrs = PaddingFIFOQueue.Attrs


def closed(pointer):
    pointer.close()
    return pointer


def closed_queue():
    """Closed, so that no call can wait."""
    queue = PaddingFIFOQueue([np.int32], Attrs().Shapes([[-1]]))
    queue.enqueue_many([[1]] * 50)
    return closed(queue)


def careless_values():
    numbers = [0, 2, -1, 2**63, 10**400, np.uint8(2), np.float32("nan"), Fraction(10**400), True]
    others = [None, "x", b"x", [2**63], [[None]], np.array([1, 2]), np.array(1), object(), dict]
    return [
        *numbers,
        *others,
        tfptr.Pointer(),
        closed(BytePointer(8)),
        closed(PartialTensorShape()),
    ]


SUBJECTS = {
    "queue": closed_queue,
    "shape": lambda: PartialTensorShape([2, -1]),
    "attrs": Attrs,
    "device": lambda: Device("a", "CPU", 1),
    "tracker": lambda: TrackingAllocator(tfptr.cpu_allocator(), True),
}
STATES = {
    "live": lambda subject: subject,
    "closed": closed,
    "null": lambda subject: type(subject)(None),
    "cast": lambda subject: type(subject)(BytePointer(8).fill(2)),
}


def call_carelessly(function, values, most=2):
    parameters = inspect.signature(function).parameters.values()
    required = sum(
        each.default is each.empty and each.kind != each.VAR_POSITIONAL for each in parameters
    )
    positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
    refusals = 0
    for count in range(required, positional + 1):
        for last in itertools.product(values, repeat=min(count, most)):
            try:
                result = function(*[1] * (count - len(last)), *last)
                if inspect.iscoroutine(result):
                    with pytest.raises(StopIteration):
                        result.send(None)
            except tfptr.Error:
                refusals += 1
    return refusals


@pytest.mark.parametrize(
    ("name", "state"),
    [(name, state) for name in SUBJECTS for state in STATES if name != "queue" or state == "live"],
)
def test_methods_return_or_raise_a_tfptr_error(name, state):
    kind, values, refusals = type(SUBJECTS[name]()), careless_values(), 0
    for method in sorted({*dir(kind)} - {*dir(tfptr.Struct)} | {"close"} & {*vars(kind)}):
        subject = STATES[state](SUBJECTS[name]())
        if not method.startswith("_") and inspect.isroutine(getattr(kind, method)):
            refusals += call_carelessly(getattr(subject, method), values)
        assert repr(subject)
    assert refusals or (name, state) == ("device", "live")


@pytest.mark.parametrize("kind", [PaddingFIFOQueue, PartialTensorShape, Device, TrackingAllocator])
def test_constructors_return_or_raise_a_tfptr_error(kind):
    assert call_carelessly(kind, careless_values())


MASKED = np.ma.masked_equal(np.arange(6, dtype=np.int32).reshape(2, 3), 4)


class Variable:
    def __array__(self, dtype=None, copy=None):
        return MASKED.copy()


@pytest.mark.parametrize(
    "masked",
    [
        MASKED,
        [*MASKED],
        (MASKED.data[0], MASKED[1]),
        deque(MASKED),
        [[0, 1, 2], [*MASKED[1]]],
        [[*MASKED.data[0]], [*MASKED[1]]],
        Variable(),
        [Variable()],
    ],
    ids=[
        "whole",
        "rows",
        "after an array",
        "a deque",
        "an item",
        "after scalars",
        "__array__",
        "nested",
    ],
)
def test_a_masked_array_is_refused_rather_than_unmasked(masked):
    queue, rows = (PaddingFIFOQueue([np.int32], shapes=[it]) for it in ([None, 3], [None]))
    with tfptr.Batcher(lambda x: x) as batcher:
        assert batcher(x=[*MASKED.data]).tolist() == MASKED.data.tolist()
        for call in queue.enqueue, rows.enqueue_many, lambda value: batcher(x=value):
            with pytest.raises(tfptr.ArgumentError, match="masked array"):
                call(masked)
        batcher.swap(lambda x: {"y": [masked]})
        with pytest.raises(tfptr.BatchError, match="masked array"):
            batcher(x=1)
    assert queue.size() == rows.size() == 0


@pytest.mark.parametrize(
    "value",
    [[1, 2], [[0.5], [1.5]], [1, 0.5], [True, 1], [2**63], [2**70], [[], []], (np.int8(1), 2), 3],
)
def test_a_list_has_the_type_that_numpy_infers(value):
    array, expected = to_array(value, "it"), np.array(value)
    assert (array.dtype, array.tolist()) == (expected.dtype, expected.tolist())
