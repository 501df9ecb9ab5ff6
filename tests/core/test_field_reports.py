"""Faults that users of similar libraries have reported, and mistakes that crash JavaCPP."""

import asyncio
import gc
import threading

import numpy as np
import pytest

import tfptr
from tests.support import FREE_THREADED, SANITIZED, Ledger, churn
from tfptr import (
    Arena,
    BytePointer,
    Device,
    DeviceVector,
    FloatPointer,
    IntPointer,
    NullPointerError,
    PaddingFIFOQueue,
    Pointer,
    PointerPointer,
    PointerScope,
    TF_Buffer,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds

measures_rss = pytest.mark.skipif(SANITIZED, reason="a sanitizer holds on to freed memory")


def test_mapped_files_do_not_count_against_the_physical_limit(run_python, tmp_path):
    script = """
        import mmap, sys, tfptr
        with open(sys.argv[1], "w+b") as file:
            file.truncate(256 << 20)
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        tfptr.configure(max_physical_bytes=tfptr.Pointer.physicalBytes() + (64 << 20))
        assert not any(mapping[::4096])
        print(len([tfptr.BytePointer(1000) for _ in range(10_000)]))
    """
    assert run_python(script, tmp_path / "mapped") == "10000\n"


def test_a_new_limit_applies_to_the_next_allocation():
    ledger = Ledger()
    churn()
    ledger.allow(63)
    with pytest.raises(MemoryError):
        BytePointer(64)
    ledger.allow(64)
    assert len(BytePointer(64)) == 64


@measures_rss
def test_dropped_pointers_do_not_pile_up(run_python):
    script = """
        import gc, tfptr
        gc.disable()
        pages = bytes((64 << 20) // 4096)
        for _ in range(200):
            tfptr.BytePointer(64 << 20).asByteBuffer()[::4096] = pages
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    assert int(run_python(script)) < 300 << 10


@measures_rss
def test_trimming_gives_small_blocks_back(run_python):
    script = """
        from tfptr import BytePointer, Pointer, stats
        start = Pointer.physicalBytes()
        pointers = [BytePointer(64) for _ in range(1_000_000)]
        full = Pointer.physicalBytes()
        del pointers
        Pointer.trimMemory()
        print(full - start, Pointer.physicalBytes() - start, stats().system_bytes)
    """
    full, trimmed, kept = map(int, run_python(script).split())
    assert full > 128 << 20 and kept < 4 << 20
    # Free-threaded Python keeps the pages of its own objects, and has no call to return them.
    assert trimmed < (full - (64 << 20) if FREE_THREADED else 32 << 20)


@pytest.mark.parametrize(("limit", "most"), [(0, 0), ("1t", 5)])
def test_process_memory_is_not_read_on_each_allocation(limit, most):
    tfptr.configure(max_physical_bytes=limit)
    before = tfptr.stats().physical_samples
    for _ in range(100_000):
        BytePointer(64)
    assert tfptr.stats().physical_samples - before <= most


def test_a_thread_at_its_limit_holds_up_no_other():
    reclaiming, proceed, refused = threading.Event(), threading.Event(), []

    def too_much():
        try:
            BytePointer(500)
        except MemoryError:
            refused.append(True)

    def stall(phase, details):
        if threading.current_thread() is thread and phase == "start":
            reclaiming.set()
            proceed.wait(30)

    Ledger().allow(1000)
    held, thread = BytePointer(600), threading.Thread(target=too_much)
    gc.callbacks.append(stall)
    try:
        thread.start()
        assert reclaiming.wait(30) and len(BytePointer(400)) == 400 and not refused
    finally:
        proceed.set()
        thread.join()
        gc.callbacks.remove(stall)
    assert refused and held


def test_views_slices_casts_and_fields_outlive_the_owner():
    def owner():
        return IntPointer([1, 2])

    survivors = owner().numpy(), owner().asBuffer(), owner()[:], IntPointer(Pointer(owner()))
    field = PointerPointer([owner()]).get(IntPointer).capacity(2)
    data = IntPointer(TF_Buffer.newBufferFromString(owner()).data()).capacity(2)
    gc.collect()
    churn(8)
    assert [each.tolist() for each in (*survivors, field, data)] == [[1, 2]] * 6


def test_a_with_block_exits_while_an_array_exists():
    ledger = Ledger()
    with FloatPointer([1.5]) as pointer:
        array = pointer.numpy()
    assert array[0] == 1.5 and ledger.change() == (0, 0, 4, 1)
    del array
    assert ledger.settled


def test_a_cast_to_another_size_addresses_the_same_place():
    raw = FloatPointer([0, 0, 0, 1.5]).position(3).getPointer(BytePointer)
    assert (raw.position(), raw.getFloat()) == (12, 1.5)


def test_every_use_of_an_old_arena_pointer_says_why_it_fails():
    arena = Arena()
    fresh, seen = arena.allocate(IntPointer, 4), arena.allocate(IntPointer, 4)
    cast = IntPointer(seen)
    assert sum(cast[0] for _ in range(20)) == 0
    arena.reset()
    arena.allocate(IntPointer, 4)
    for old in fresh, seen, cast:
        for use in (
            IntPointer.get,
            IntPointer.zero,
            IntPointer.numpy,
            IntPointer.asBuffer,
            bytes,
            list,
            lambda old: old[0],
            lambda old: old[:],
            lambda old: old.put(0, 1),
            lambda old: old.cdata,
            lambda old: old.getPointer(BytePointer).get(),
            lambda old: IntPointer(4).put(old),
            lambda old: PointerPointer([old]),
        ):
            with pytest.raises(NullPointerError, match="arena has been reset"):
                use(old)


def test_a_long_lived_scope_does_not_grow():
    with PointerScope() as scope:
        for index in range(100_000):
            pointer = BytePointer(8)
            (pointer if index % 10 else Pointer(pointer)).close()
        assert len(scope) == 0


def test_interleaved_tasks_never_free_each_other_s_pointers():
    async def work(number):
        with PointerScope():
            pointers = []
            for _ in range(number):
                pointers.append(IntPointer([number]))
                await asyncio.sleep(0)
            assert [each.get() for each in pointers] == [number] * number
        return any(pointers)

    async def main():
        return await asyncio.gather(*map(work, range(1, 9)))

    assert asyncio.run(main()) == [False] * 8


def test_import_starts_no_thread_and_the_thread_drains_stops_and_restarts(run_python, helper_path):
    script = """
        import ctypes, os, sys
        def threads(): return len(os.listdir("/proc/self/task"))
        import tfptr
        from tfptr import Pointer
        helper = ctypes.CDLL(sys.argv[1])
        def free_some():
            for _ in range(50):
                Pointer.adopt(Pointer.malloc(8).address(), 8, helper.counting_free, background=True)
        print(threads())
        free_some()
        print(threads())
        Pointer.interruptDeallocatorThread()
        print(helper.freed_count())
        free_some()
        print(helper.freed_count(), threads())
        tfptr.configure(background=True)
        free_some()
        Pointer.deallocateReferences()
        print(helper.freed_count(), threads())
    """
    assert run_python(script, helper_path).split() == ["1", "2", "50", "100", "1", "150", "2"]


def closed(make, end=Pointer.close):
    owner = make()
    alias = type(owner)(Pointer(owner))
    end(owner)
    return alias


def stale(vector, take):
    reference = take(vector)
    vector.resize(100)
    return reference


def free_twice():
    block = Pointer.malloc(8)
    Pointer.free(block)
    Pointer.free(block)


MISTAKES = {
    "read a cast of a freed owner": lambda: closed(lambda: IntPointer(1)).get(),
    "write through one": lambda: closed(lambda: IntPointer(1), Pointer.deallocate).put(1),
    "zero after close": lambda: closed(lambda: IntPointer(1)).zero(),
    "read far out of bounds": lambda: IntPointer(1).get(1 << 40),
    "write one past the end": lambda: IntPointer(4).put(4, 1),
    "put a larger pointer": lambda: IntPointer(1).put(IntPointer(2)),
    "bulk put with a bad range": lambda: IntPointer(8).put([1, 2], 1, 2),
    "free twice": free_twice,
    "free an owner": lambda: Pointer.free(IntPointer(1)),
    "a negative size": lambda: IntPointer(-1),
    "erase(end())": lambda: (vector := DeviceVector(1)).erase(vector.end()),
    "end().get()": lambda: DeviceVector(1).end().get(),
    "a stale iterator": lambda: stale(DeviceVector(1), DeviceVector.begin).get(),
    "second(i) after a resize": lambda: stale(Feeds(1), lambda pairs: pairs.second(0)).index(1),
    "data() after delete": lambda: closed(TF_Buffer.newBuffer, TF_Buffer.delete).data(),
    "Shapes(null)": lambda: PaddingFIFOQueue.Attrs().Shapes(None),
    "Container(null)": lambda: PaddingFIFOQueue.Attrs().Container(None),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_that_crashes_javacpp_raises(mistake):
    with pytest.raises(tfptr.Error):
        mistake()


def test_the_other_mistakes_are_harmless():
    owner = IntPointer([1])
    after_deallocate, after_collection = owner.asBuffer(), IntPointer([2]).asBuffer()
    owner.deallocate()
    vector = DeviceVector(Device(IntPointer([3])))
    gc.collect()
    churn(4)
    assert (after_deallocate[0], after_collection[0], IntPointer(vector[0]).get()) == (1, 2, 3)


def test_data_that_was_fetched_before_delete_is_null_after_it():
    buffer = TF_Buffer.newBufferFromString(np.arange(3))
    data = BytePointer(buffer.data())
    buffer.delete()
    with pytest.raises(NullPointerError, match="deallocator has been run"):
        data.get()
