import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfptr
from tfptr import (
    Allocator,
    Arena,
    BytePointer,
    FloatPointer,
    Pointer,
    PointerScope,
    TrackingAllocator,
    WrappedAllocator,
    cpu_allocator,
)


def new_tracker():
    return TrackingAllocator(cpu_allocator(), True)


def test_figures_are_tensorflows():
    tracker = new_tracker()
    first, second = tracker.AllocateRaw(64, 100), tracker.AllocateRaw(4096, np.int64(1000))
    assert (second.address() % 4096, second.capacity()) == (0, 1000)
    assert [tracker.AllocationId(each) for each in (first, second)] == [1, 2]
    assert tracker.RequestedSize(second) == tracker.AllocatedSize(second.address()) == 1000
    tracker.DeallocateRaw(first)
    tracker.DeallocateRaw(None)
    tracker.DeallocateRaw(Pointer())
    assert tracker.RequestedSize(first) == tracker.RequestedSize(BytePointer(8)) == 0
    assert tracker.GetSizes() == (1100, 1100, 1000)
    records = tracker.GetCurrentRecords()
    assert [record.alloc_bytes for record in records] == [100, 1000, -100]
    assert records[0].alloc_micros == pytest.approx(time.time() * 1e6, abs=60e6)

    assert tracker.GetRecordsAndUnRef() == records
    with pytest.raises(tfptr.NullPointerError, match="only DeallocateRaw"):
        tracker.AllocateRaw(64, 1)
    tracker.DeallocateRaw(second)
    assert second.isNull()


def test_untracked_sizes_leave_only_totals():
    tracker = TrackingAllocator(cpu_allocator(), False)
    pointer = tracker.AllocateRaw(64, 100)
    assert (tracker.TracksAllocationSizes(), tracker.AllocationId(pointer)) == (False, 0)
    with pytest.raises(ValueError, match="does not track"):
        tracker.RequestedSize(pointer)
    tracker.DeallocateRaw(pointer)
    assert (tracker.GetSizes(), len(tracker.GetCurrentRecords())) == ((100, 0, 0), 1)


def test_name_and_stats_are_the_bases():
    tracker, cpu = new_tracker(), cpu_allocator()
    cpu.close()
    assert repr(tracker).startswith("<TrackingAllocator 'cpu' at 0x")
    assert tracker.ClearStats()
    held = cpu.GetStats().bytes_in_use
    cpu.DeallocateRaw(cpu.AllocateRaw(16, 300))
    assert tracker.GetStats() == (1, held, held + 300, 300, None)


def test_nested_trackers_outlive_their_pointers():
    inner = new_tracker()
    with TrackingAllocator(inner, False) as outer:
        raw, floats = outer.AllocateRaw(64, 10), FloatPointer(10, allocator=outer)
        assert outer.RequestedSize(floats) == 40
    assert inner.GetSizes() == (50, 50, 50)
    assert raw.fill(7).get(9) == 7
    del raw, floats
    assert inner.GetSizes() == (50, 50, 0)


def test_nesting_has_a_limit():
    tracker = cpu_allocator()
    for _ in range(256):
        tracker = TrackingAllocator(tracker, True)
    with pytest.raises(OverflowError, match="256"):
        TrackingAllocator(tracker, True)


def test_raw_memory_is_checked_and_pinned():
    tracker = new_tracker()
    pointer = tracker.AllocateRaw(64, 16)
    with pytest.raises(IndexError):
        pointer.capacity(100).get(16)
    view = FloatPointer(pointer).capacity(4).numpy()
    view[:] = 1
    tracker.DeallocateRaw(pointer)
    with pytest.raises(tfptr.NullPointerError, match="DeallocateRaw"):
        pointer.get(0)
    assert (view.sum(), tracker.GetSizes()[2]) == (4, 16)
    del view
    assert tracker.GetSizes()[2] == 0


def test_raw_memory_waits_for_deallocate_raw_or_close():
    tracker = new_tracker()
    with PointerScope():
        address = tracker.AllocateRaw(64, 16).address()
    with tracker.AllocateRaw(64, 4):
        assert tracker.GetSizes()[2] == 20
    tracker.DeallocateRaw(address)
    assert tracker.GetSizes()[2] == 0


def test_only_the_start_of_a_live_allocation_is_freed():
    tracker = new_tracker()
    pointer, freed = tracker.AllocateRaw(64, 16), tracker.AllocateRaw(64, 16)
    address = freed.address()
    tracker.DeallocateRaw(freed)
    others = [BytePointer(8), FloatPointer(2, allocator=tracker), new_tracker().AllocateRaw(8, 8)]
    interior = [pointer.getPointer(4), BytePointer(pointer).position(1)]
    for wrong in [freed, address, *others, *interior, -1, 2**64, "text"]:
        with pytest.raises(tfptr.Error):
            tracker.DeallocateRaw(wrong)
    assert tracker.RequestedSize(pointer) == 16


@pytest.mark.parametrize(
    ("alignment", "size"), [(0, 1), (3, 1), (-64, 1), (2**63, 1), (64, -1), (64, 2**63), (64, 1.0)]
)
def test_a_failed_allocation_records_nothing(alignment, size):
    tracker = new_tracker()
    with pytest.raises(tfptr.Error):
        tracker.AllocateRaw(alignment, size)
    assert (tracker.GetSizes(), tracker.GetCurrentRecords()) == ((0, 0, 0), [])


def test_raw_memory_counts_against_the_limit():
    tracker = new_tracker()
    tfptr.configure(max_bytes="1M")
    assert tracker.GetStats().bytes_limit == 1 << 20
    with pytest.raises(MemoryError, match="max_bytes"):
        tracker.AllocateRaw(64, 2 << 20)


def test_a_wrapped_allocator_measures_one_step():
    wrapped = WrappedAllocator(cpu_allocator(), new_tracker())
    with Arena(allocator=wrapped) as arena, FloatPointer(100, allocator=wrapped):
        arena.allocate(FloatPointer, 100)
    total, peak, live = wrapped.second().GetSizes()
    assert (total, live) == (peak, 0)
    assert total >= 800
    assert FloatPointer(1, allocator=wrapped.second(None)).get() == 0
    with pytest.raises(tfptr.NullPointerError, match="no allocator"):
        FloatPointer(1, allocator=WrappedAllocator())


def test_casts_are_not_allocators():
    cast = TrackingAllocator(BytePointer(256))
    assert repr(cast).startswith("TrackingAllocator[address=")
    for call in (
        cast.Name,
        cast.GetSizes,
        TrackingAllocator(cpu_allocator()).GetSizes,
        lambda: FloatPointer(1, allocator=cast),
        lambda: TrackingAllocator(cast, True),
    ):
        with pytest.raises(TypeError, match="only a cast"):
            call()
    assert Allocator(new_tracker()).TracksAllocationSizes()
    for arguments in ((None, True), ("cpu", True), (cpu_allocator(), "yes")):
        with pytest.raises(tfptr.Error):
            TrackingAllocator(*arguments)


def test_threads_share_a_tracker():
    tracker = new_tracker()

    def churn(size):
        for _ in range(300):
            pointer = tracker.AllocateRaw(64, size)
            assert tracker.RequestedSize(pointer) == size
            tracker.DeallocateRaw(pointer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, [1, 2, 3, 4]))
    assert tracker.GetSizes()[::2] == (3000, 0)
