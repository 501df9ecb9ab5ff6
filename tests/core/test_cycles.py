"""Cycles that users make through deallocators, views and stored pointers."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tfptr
from tests.support import FREE_THREADED, Freed, Ledger, ffi, foreign, unraisable
from tfptr import BytePointer, PointerPointer, TF_Buffer


class Holder:
    """Its deallocator is its own method, which checks that the object is still whole."""

    def __init__(self, log, keep):
        self.log, self.freed = log, Freed(8)
        self.kept = keep(BytePointer.adopt(foreign(8), 8, self.release).fill(7))

    def release(self, address):
        self.log.append(BytePointer.adopt(address, 8).get(7))
        self.freed(address)


class Vector(tfptr.PointerVector, element=BytePointer): ...


KEEPS = {
    "the pointer": lambda pointer: pointer,
    "a cast": lambda pointer: pointer[2:],
    "a memoryview": lambda pointer: pointer.asByteBuffer(),
    "the pointer and a memoryview": lambda pointer: (pointer, pointer.asByteBuffer()),
    "an element": lambda pointer: PointerPointer([pointer]),
    "what an element gave": lambda pointer: PointerPointer([pointer]).get(),
    "a vector": lambda pointer: Vector([pointer]),
    "a buffer": lambda pointer: TF_Buffer().data(pointer),
}


ARRAYS = {
    "an array": lambda pointer: pointer.numpy(),
    "the pointer and parts of an array": lambda pointer: [pointer, *pointer.numpy((2, 4))],
    "np.frombuffer": lambda pointer: np.frombuffer(pointer, "B"),
    "np.ndarray": lambda pointer: np.ndarray(8, "B", pointer),
    "a subclass of arrays": lambda pointer: np.ma.array(pointer.numpy()),
    "an array over an element": lambda pointer: PointerPointer([pointer]).numpy(),
    "a pointer over an array": lambda pointer: BytePointer(pointer.numpy()),
}
with_gil = pytest.mark.skipif(FREE_THREADED, reason="with no GIL, arrays are not searched")
CASES = [pytest.param(keep, id=name) for name, keep in KEEPS.items()]
CASES += [pytest.param(keep, id=name, marks=with_gil) for name, keep in ARRAYS.items()]


@pytest.mark.parametrize("keep", CASES)
def test_a_cycle_through_a_deallocator_is_freed_by_one_collection(keep):
    gc.collect()
    ledger, log = Ledger(), []
    with unraisable() as errors:
        holder = Holder(log, keep)
        gc.collect()
        assert not log
        del holder
        gc.collect()
    assert log == [7] and not errors and ledger.settled


def test_a_view_from_outside_a_cycle_keeps_its_deallocator_waiting():
    log = []
    view = Holder(log, KEEPS["the pointer"]).kept.numpy()
    gc.collect()
    assert not log and view.tolist() == [7] * 8
    del view
    gc.collect()
    assert log == [7]


@with_gil
@pytest.mark.parametrize(
    "form", ["an array", "np.frombuffer", "np.ndarray", "a subclass of arrays"]
)
def test_an_array_that_outlives_its_cycle_stays_valid(form):
    class Reviving(Holder):
        def __del__(self):
            outside.append(self.kept)

    log, outside, keep = [], [], ARRAYS[form]
    outside.append(Holder(log, keep).kept[2:])
    Reviving(log, keep)
    weak = weakref.ref(Holder(log, keep).kept)
    for _ in range(3):
        gc.collect()
    outside.append(weak())
    assert not log and [each[-1] for each in outside] == [7] * 3
    del outside[:], weak
    gc.collect()
    assert log == [7] * 3


@with_gil
def test_any_number_of_cycles_through_arrays_are_freed_and_the_living_are_spared():
    log = []
    holders = [Holder(log, ARRAYS["an array"]) for _ in range(5000)]
    del holders[2500:]
    for _ in range(5):
        gc.collect()
    assert len(log) == 2500
    del holders
    gc.collect()
    assert log == [7] * 5000


@with_gil
def test_the_owner_of_a_living_array_s_deallocator_is_not_finalized():
    log = []
    holder = Holder(log, ARRAYS["an array"])
    array, weak = holder.kept, weakref.ref(holder)
    del holder
    gc.collect()
    assert weak().kept is array and not log
    del array
    gc.collect()
    assert weak() is None and log == [7]


VIEWS = [KEEPS["a memoryview"], pytest.param(ARRAYS["an array"], marks=with_gil)]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("comes_first", [False, True])
@pytest.mark.parametrize("has_own_ring", [False, True])
def test_a_deallocator_can_read_and_keep_a_view_of_memory_outside_its_ring(
    view, comes_first, has_own_ring
):
    def other():
        if has_own_ring:
            return Holder(log, view).kept
        freed = Freed(8)
        return view(BytePointer.adopt(foreign(8), 8, lambda at: (log.append(7), freed(at))).fill(7))

    class Job(Holder):
        def __init__(self):
            self.other = other() if comes_first else None
            super().__init__([], view)
            self.other = self.other if comes_first else other()

        def release(self, address):
            kept.append(self.other)
            super().release(address)

    log, kept = [], []
    Job()
    gc.collect()
    assert not log and kept[0][7] == 7
    kept.clear()
    gc.collect()
    assert log == [7]


def test_rings_that_hold_each_other_go_in_one_collection_and_in_order():
    log, holder = [], None
    for number in range(50):
        inner, holder = holder, Holder([], KEEPS["a memoryview"])
        holder.inner, holder.freed = inner, lambda at, n=number: (log.append(n), Freed()(at))
    del inner, holder
    gc.collect()
    assert log == list(range(50))[::-1]


@with_gil
def test_another_library_s_array_is_valid_while_a_deallocator_can_read_it():
    log = []
    holder = Holder(log, KEEPS["a memoryview"])
    theirs = ffi.gc(ffi.new("char[8]"), lambda _: log.append("theirs"))
    holder.other = np.frombuffer(ffi.buffer(theirs, 8), "B")
    del holder, theirs
    gc.collect()
    assert log == [7, "theirs"]


@with_gil
def test_a_generator_s_stack_does_not_make_a_living_array_look_like_garbage():
    def worker(array):
        return array, (yield)

    holder = Holder([], ARRAYS["an array"])
    holder.worker = worker(holder.kept)
    next(holder.worker)
    array, weak = holder.kept, weakref.ref(holder)
    del holder
    gc.collect()
    assert weak().kept is array


@with_gil
def test_a_frozen_object_that_a_weak_reference_can_revive_keeps_its_memory():
    log, holder = [], Holder.__new__(Holder)
    holder.itself, weak = holder, weakref.ref(holder)
    gc.freeze()
    try:
        holder.__init__(log, ARRAYS["an array"])
        del holder
        gc.collect()
        assert not log and weak().kept[7] == 7
    finally:
        gc.unfreeze()
    gc.collect()
    assert log == [7]


def test_a_cycle_through_an_arena_s_cleanup_or_a_buffer_s_deallocator_is_freed():
    def make():
        arena, buffer = tfptr.Arena(), TF_Buffer().data(BytePointer(4))
        arena.allocate(BytePointer)
        arena.defer(lambda: log.append(type(arena)))
        buffer.data_deallocator(lambda data, length: log.append(type(buffer)))

    log, ledger = [], Ledger()
    make()
    gc.collect()
    assert len(log) == 2 and set(log) == {tfptr.Arena, TF_Buffer} and ledger.settled


def test_a_deallocator_that_a_collection_runs_may_wait_for_a_thread_that_uses_tfptr():
    """With a lock of tfptr's held around any allocation of Python's, these two would deadlock."""

    def use_tfptr():
        vector = Vector([BytePointer(8)])
        return vector.push_back(vector.get(0)).get(1).asByteBuffer().nbytes

    def wait_for_a_thread(address):
        thread = threading.Thread(target=lambda: results.append(use_tfptr()), daemon=True)
        thread.start()
        thread.join(10)
        waits.append(thread.is_alive())

    results, waits, thresholds = [], [], gc.get_threshold()
    try:
        for allocations in range(1, 60):  # so that the collection strikes each place in turn
            gc.collect(0)
            cycle = [BytePointer.adopt(4096, 1, wait_for_a_thread)]
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + allocations)
            use_tfptr()
            gc.set_threshold(*thresholds)
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert waits == [False] * 59 and len(results) == 59
