"""Quick calls keep the GIL; those that can block or run long give it up."""

import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import tfptr
from tests.support import FREE_THREADED
from tfptr import Arena, BytePointer, DeviceVector, Pointer, PointerPointer, PointerScope, TF_Buffer

pytestmark = pytest.mark.skipif(FREE_THREADED, reason="there is no GIL")

LONG = 16 << 20


@contextmanager
def rival(work=lambda: None):
    """A thread that wants the GIL, and gets it only if it is given up. Lists its turns."""
    turns, stop, interval = [], [], sys.getswitchinterval()

    def run():
        while not stop:
            turns.append(work())
            time.sleep(0.0002)

    thread = threading.Thread(target=run)
    sys.setswitchinterval(100)
    thread.start()
    try:
        turns.clear()
        yield turns
    finally:
        stop.append(True)
        sys.setswitchinterval(interval)
        thread.join()


def quick_calls(arena):
    with PointerScope():
        pointer = BytePointer(4096).fill(1).put(b"abc")
        BytePointer.uninitialized(100_000).put(pointer)
        Pointer.memcmp(pointer, pointer, 4096)
        PointerPointer([pointer]).get()
        DeviceVector(2).push_back(None)
        TF_Buffer.newBufferFromString(b"abc").data()
    arena.allocate(BytePointer, 64).asBuffer()
    arena.reset()
    Pointer.free(Pointer.malloc(8))
    tfptr.stats()


def test_quick_calls_keep_it():
    arena = Arena()
    quick_calls(arena)
    with rival() as turns:
        deadline = time.monotonic() + 0.2
        while time.monotonic() < deadline:
            quick_calls(arena)
        assert turns == []


LONG_JOBS = {
    "zeroing": lambda source, target: BytePointer(LONG),
    "fill": lambda source, target: target.fill(1),
    "put a pointer": lambda source, target: target.put(source),
    "put an array": lambda source, target: target.put(source.numpy()),
    "get an array": lambda source, target: source.get(target.numpy()),
    "memcmp": lambda source, target: Pointer.memcmp(source, target, LONG),
    "memchr": lambda source, target: Pointer.memchr(source, 1, LONG),
    "buffer": lambda source, target: TF_Buffer.newBufferFromString(source),
    "arena": lambda source, target: Arena().allocate(BytePointer, LONG),
}


@pytest.mark.parametrize("job", LONG_JOBS.values(), ids=LONG_JOBS)
def test_long_jobs_give_it_up(job):
    source, target = BytePointer(np.zeros(LONG, "i1")), BytePointer(LONG)
    with rival() as turns:
        deadline = time.monotonic() + 10
        while not turns and time.monotonic() < deadline:
            job(source, target)
        assert turns


def adopted(helper, background=False):
    return BytePointer.adopt(4096, 1, helper.waiting_free, background=background)


def buffer_filled_by_c(helper):
    buffer = TF_Buffer()
    buffer.numpy()["data_deallocator"] = TF_Buffer.Data_deallocator_Pointer_long(
        helper.waiting_free
    ).address()
    return buffer


WAITS = {
    "drop": adopted,
    "close": lambda helper: adopted(helper).close(),
    "last view": lambda helper: adopted(helper).asBuffer(),
    "buffer": lambda helper: buffer_filled_by_c(helper).delete(),
    "drain": lambda helper: [adopted(helper, True).close(), Pointer.deallocateReferences()],
    "join": lambda helper: [adopted(helper, True).close(), Pointer.interruptDeallocatorThread()],
    "interrupted": lambda helper: [Pointer.interruptDeallocatorThread(), adopted(helper, True)],
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_foreign_deallocators_and_joins_give_it_up(wait, helper):
    before, answered = helper.freed_count(), []

    def answer():
        if not answered and helper.is_waiting():
            answered.append(helper.let_proceed())

    with rival(answer):
        wait(helper)
    assert helper.freed_count() == before + 1
