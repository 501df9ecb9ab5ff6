"""Closing, scope exit and reset race against every kind of use.

Each owner fills its memory with one number. Whoever reads another number has been given memory that
went to someone else; so has an owner who finds another's writes in its own.
"""

import itertools
import os
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import FREE_THREADED, Freed, foreign
from tfptr import (
    Arena,
    BoundsError,
    Device,
    DeviceVector,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    PointerScope,
    TensorHandle,
    TF_Buffer,
    TF_Output,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds

SECONDS = 3 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 0.3


def race(*workers, tolerated=(NullPointerError,)):
    """Calls each worker over and over on its own thread; each must succeed at least once."""
    start, deadline = threading.Barrier(len(workers)), time.monotonic() + SECONDS
    waiting = set(range(len(workers)))

    def run(number):
        start.wait()
        while time.monotonic() < deadline + (10 if waiting else 0):
            try:
                workers[number]()
                waiting.discard(number)
            except tolerated:
                pass

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(workers)) as pool:
            list(pool.map(run, range(len(workers))))
        assert not waiting
    finally:
        sys.setswitchinterval(interval)


def test_importing_tfptr_leaves_the_gil_off():
    assert FREE_THREADED == bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def test_counts_stay_right_while_other_threads_index_a_scope():
    shared, bystander = [IntPointer()], IntPointer(1)

    def own():
        with PointerScope():
            for _ in range(8):
                shared[0] = pointer = IntPointer([1])
            mine = IntPointer([2])
            assert not mine.retainReference().releaseReference() and mine.referenceCount() == 1
            shared[0] = IntPointer([1])
        assert mine.isNull() and pointer.referenceCount() <= 1

    def borrow():
        pointer = shared[0].retainReference()
        if not pointer.isNull():
            time.sleep(0)
            assert not pointer.isNull()
            pointer.close()

    race(own, borrow, bystander.referenceCount, tolerated=())


def use_in_every_way(pointer, mark, way):
    count = len(pointer)
    if way == 0:
        assert {pointer.get(index % count) for index in range(24)} == {mark}
    elif way == 1:
        for index in range(24):
            pointer[index % count] = mark
    elif way == 2:
        view = pointer.numpy()
        view[:] = mark
        assert (view == mark).all()
    elif way == 3:
        assert (IntPointer(count).put(pointer).numpy() == mark).all()
    elif way == 4:
        pointer.put(np.full(count, mark, "i4"))
    elif way == 5:
        assert PointerPointer([pointer]).get(IntPointer).get() == mark
    else:
        assert pointer.cdata[0] == IntPointer(pointer)[:1].tolist()[0] == mark


@pytest.mark.parametrize(
    ("ending", "count"),
    [
        ("close", 16),
        ("close", 3000),
        ("close", 1 << 20),
        ("cast", 16),
        ("scope", 16),
        ("reset", 16),
        ("adopted", 16),
        ("free", 16),
        ("buffer", 16),
    ],
)
def test_ending_a_pointer_races_with_its_use(ending, count):
    marks, arena, freed, current = itertools.count(1), Arena(), Freed(4 * count), []

    def own():
        mark, owner = next(marks), None
        contents = np.full(count, mark, "i4")
        with PointerScope(None if ending == "scope" else Device):
            if ending == "reset":
                pointer = arena.allocate(IntPointer, count)
            elif ending == "adopted":
                pointer = IntPointer.adopt(foreign(4 * count), count, freed)
            elif ending == "free":
                pointer = IntPointer(Pointer.malloc(4 * count)).capacity(count)
            elif ending == "buffer":
                owner = TF_Buffer.newBufferFromString(contents)
                pointer = IntPointer(owner.data()).capacity(count)
            else:
                pointer = IntPointer(count)
            current[:] = [(pointer.put(contents), mark)]
            time.sleep(0 if mark % 16 else 0.002)
            assert pointer.get(0) == pointer.get(count - 1) == mark
        if ending == "reset":
            arena.reset()
        elif ending == "free":
            Pointer.free(pointer)
        elif ending != "scope":
            (owner or (Pointer(pointer) if ending == "cast" else pointer)).close()
        assert pointer.isNull()

    def user():
        ways = itertools.cycle(range(7))
        return lambda: use_in_every_way(*current[0], next(ways))

    own()
    race(own, user(), user(), user())
    current.clear()
    assert len(freed) == (next(marks) - 1 if ending == "adopted" else 0)


def test_of_several_threads_that_close_one_does():
    freed = Freed()
    pointers = [IntPointer.adopt(foreign(4), 1, freed) for _ in range(2000)]
    pointers += [kind(100) for kind in (IntPointer, TF_Buffer) for _ in range(1000)]
    with ThreadPoolExecutor(4) as pool:
        closed = pool.map(lambda _: sum(p.releaseReference() for p in pointers), range(4))
        assert sum(closed) == 4000 and len(freed) == 2000


def test_counts_and_scopes_are_shared_safely():
    pointer = IntPointer(1).retainReference()

    def attach():
        with PointerScope() as scope:
            scope.attach(pointer).attach(Pointer(pointer))

    race(attach, attach, lambda: pointer.retainReference().close(), tolerated=())
    assert pointer.referenceCount() == 1


def test_threads_share_an_arena_that_is_being_reset():
    arena, marks = Arena(), itertools.count(1)

    def allocate():
        mark = next(marks)
        pointers = [arena.allocate(IntPointer, 4) for _ in range(8)]
        assert [each.get(3) for each in pointers] == [0] * 8
        assert [each.put(3, mark).get(3) for each in pointers] == [mark] * 8

    def reset():
        arena.reset()
        time.sleep(0)

    race(allocate, allocate, allocate, reset)
    allocate()


def test_views_of_read_only_memory_are_taken_from_many_threads():
    pointer = IntPointer(memoryview(bytes(64)))

    def view():
        assert pointer.asBuffer()[0] == pointer.numpy()[0] == pointer.tolist()[0] == 0

    race(view, view, view, tolerated=())


def test_views_and_copies_never_move_the_pointer_that_they_come_from():
    parent = IntPointer(8).position(2).limit(6)

    def take():
        parent.numpy(), parent.asBuffer(), parent.asByteBuffer(), parent.cdata, parent[1:]
        parent.getPointer(Pointer, 1), parent.getPointer(1), parent.get([0])
        IntPointer(4).put(parent)

    def watch():
        assert (parent.position(), parent.limit(), parent.capacity()) == (2, 6, 8)

    race(take, watch, tolerated=())


def test_a_field_is_replaced_while_it_is_read():
    table, marks = PointerPointer([IntPointer(4)]), itertools.count()

    def read():
        assert len(set(table.get(IntPointer).capacity(4).tolist())) == 1

    def write():
        table.put(IntPointer([next(marks)] * 4))

    race(write, write, read, read, tolerated=())


def test_no_element_is_lost_when_threads_grow_a_vector():
    vector, pushes = DeviceVector(), itertools.count()

    def push():
        vector.push_back(Device("a", "CPU"))
        next(pushes)

    def read():
        assert {each.name() for each in [vector[-1], *vector[-4:]]} == {"a"}

    push()
    race(push, push, read, tolerated=())
    assert len(vector) == next(pushes)


def test_a_vector_grows_and_shrinks_under_its_readers():
    devices, pairs, sizes = DeviceVector(), Feeds(1), itertools.cycle([1, 9, 70, 2])

    def change():
        size = next(sizes)
        devices.put([Device(IntPointer([7]))] * size)
        devices.erase(devices.insert(devices.begin(), devices[0]))
        pairs.put(Feeds([TensorHandle(IntPointer([7]))] * size, [TF_Output().index(7)] * size))

    def read():
        assert IntPointer(devices.begin().get()).get() == IntPointer(pairs.first(0)).get() == 7
        assert {IntPointer(each).get() for each in devices.get()} == {7}
        assert pairs.second(0).index(7).numpy()["index"][0] == 7

    change()
    race(change, read, read, tolerated=(NullPointerError, BoundsError))
