"""TensorFlow's allocators, and the pair of them that measures one step of work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tfptr import core
from tfptr.binding import Field, Opaque, Pair, payload_of, unowned_object
from tfptr.core import Call, Resource
from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError, RangeError
from tfptr.pointers import BytePointer, Pointer, is_unset
from tfptr.runtime import (
    MAX_SIZE,
    MISSING,
    address_of,
    as_count,
    as_flag,
    as_integer,
    ffi,
    is_integer,
    lib,
    native_allocator,
    refusal,
    wrong_type,
)

if TYPE_CHECKING:
    from typing import SupportsIndex


class AllocatorStats(NamedTuple):
    """What `Allocator.GetStats` returns. `bytes_limit` is None if there is no limit."""

    num_allocs: int
    bytes_in_use: int
    peak_bytes_in_use: int
    largest_alloc_size: int
    bytes_limit: int | None


class AllocRecord(NamedTuple):
    """One allocation, or with negative bytes one deallocation, at a Unix time in microseconds."""

    alloc_bytes: int
    alloc_micros: int


class _State:
    """What stands behind a real allocator. It keeps the native one valid."""

    def __init__(self, native: Any, tracker: Resource | None = None) -> None:
        self.native, self.resource = native, tracker
        self.tracker = tracker and ffi.cast("tfp_tracker *", tracker.address)
        self.finished = False
        self.raw = core.RawBlocks()  # what AllocateRaw has given out


def _address_in(pointer: object) -> int:
    """Where a Pointer or an integer points; 0 for None, or a null or closed pointer."""
    if isinstance(pointer, Pointer):
        start = pointer.address()
        address = start and start + pointer.position() * pointer.sizeof()
    elif pointer is None or is_integer(pointer):
        address = as_integer(pointer or 0, "the address")
    else:
        raise wrong_type("the pointer", "a Pointer or an address", pointer)
    if not 0 <= address < 1 << 64:
        raise RangeError(f"{address} is not an address")
    return address


class Allocator(Opaque):
    """TensorFlow's Allocator. Get one from `cpu_allocator()` or `TrackingAllocator(...)`.

    `Allocator(p)` is a cast, whose methods raise unless `p` is a real allocator.
    """

    __slots__ = ()

    def _state(self) -> _State:
        state = payload_of(self, _State)
        if state.finished:
            raise NullPointerError("only DeallocateRaw may follow GetRecordsAndUnRef")
        return state

    def Name(self) -> str:
        """The name, which is "cpu" for the runtime's allocator and for trackers around it."""
        native = native_allocator(self)
        name: bytes = ffi.string(native.ops.name(native))
        return name.decode()

    def AllocateRaw(self, alignment: SupportsIndex, num_bytes: SupportsIndex) -> BytePointer:
        """Uninitialised bytes at a power-of-two alignment, until `DeallocateRaw` or `close()`.

        No scope takes them, and dropping the pointer does not free them while the allocator lives,
        which for `cpu_allocator()` is for ever.
        """
        state = self._state()
        boundary, size = as_integer(alignment, "the alignment"), as_count(num_bytes, "the size")
        if not 0 < boundary <= MAX_SIZE or boundary & (boundary - 1):
            raise ArgumentError(f"the alignment must be a power of two up to 2**56, not {boundary}")
        return Call(state.raw.allocate, BytePointer, size, self, boundary).result  # type: ignore[no-any-return]

    def DeallocateRaw(self, pointer: Pointer | int | None) -> None:
        """Frees what this allocator's `AllocateRaw` returned, once its views have gone.

        None and a null pointer are ignored. Anything else, or a second call, raises.
        """
        state = payload_of(self, _State)
        address = _address_in(pointer)
        if not address:
            if isinstance(pointer, Pointer) and not is_unset(pointer):
                raise core.null_error(pointer)
            return
        if not state.raw.deallocate(address, "it has been given to DeallocateRaw"):
            raise ArgumentError(
                f"{address:#x} is not the start of a live allocation from this allocator's "
                "AllocateRaw; close() a pointer that was made with allocator="
            )

    def TracksAllocationSizes(self) -> bool:
        """Whether `RequestedSize`, `AllocatedSize` and `AllocationId` know each allocation."""
        native = native_allocator(self)
        return bool(native.tracks_sizes)

    def _describe(self, pointer: object, needs_sizes: bool) -> Any:
        native = native_allocator(self)
        if needs_sizes and not native.tracks_sizes:
            raise ArgumentError(
                "this allocator does not track sizes; use TrackingAllocator(base, True)"
            )
        return lib.tfp_allocator_describe(native, ffi.cast("void *", _address_in(pointer)))

    def RequestedSize(self, pointer: Pointer | int | None) -> int:
        """The bytes asked for; 0 for an unknown pointer. Raises unless sizes are tracked."""
        return int(self._describe(pointer, True).requested_size)

    def AllocatedSize(self, pointer: Pointer | int | None) -> int:
        """The bytes given, which are at least `RequestedSize`."""
        return int(self._describe(pointer, True).allocated_size)

    def AllocationId(self, pointer: Pointer | int | None) -> int:
        """The allocation's number, from 1; 0 if it is unknown or sizes are not tracked."""
        return int(self._describe(pointer, False).id)

    def GetStats(self) -> AllocatorStats:
        """The figures of the allocator at the bottom: a tracker passes the call to its base."""
        native = native_allocator(self)
        figures = ffi.new("tfp_allocator_stats *")
        native.ops.stats(native, figures)
        stats = AllocatorStats(*(getattr(figures, name) for name in AllocatorStats._fields))
        return stats._replace(bytes_limit=stats.bytes_limit or None)

    def ClearStats(self) -> bool:
        """Restarts those figures: the bytes in use stay, and become the peak."""
        native = native_allocator(self)
        return bool(native.ops.clear_stats(native))

    def __repr__(self) -> str:
        try:
            return f"<{type(self).__name__} {self.Name()!r} at {self.address():#x}>"
        except (NullPointerError, ArgumentTypeError):
            return super().__repr__()


class TrackingAllocator(Allocator):
    """An Allocator that records what passes through it to `base`.

    TrackingAllocator(base, track_sizes)    a new tracker; they nest, and are thread-safe
    TrackingAllocator(p)                    a cast

    Its allocations stay valid after it is closed or dropped.
    """

    __slots__ = ()

    def __init__(self, base: object = None, track_sizes: bool = MISSING) -> None:
        if track_sizes is MISSING:
            super().__init__(base)
            return
        if base is None:
            raise NullPointerError("the base allocator is None")
        tracks = as_flag(track_sizes, "track_sizes")
        tracker = Resource(lib.tfp_py_tracker_release)
        status = tracker.acquire(lib.tfp_py_tracker_new, native_allocator(base), tracks)
        if status == -lib.TFP_OVERFLOW:
            raise RangeError("trackers nest at most 256 deep")
        if status < 0:
            raise refusal(-status, 0)
        native = lib.tfp_tracker_allocator(ffi.cast("tfp_tracker *", tracker.address))
        core.own_object(self, _State(native, tracker), tracker.address)

    def _tracking(self) -> _State:
        state = self._state()
        if state.tracker is None:
            raise ArgumentTypeError(
                "this is only a cast of an Allocator; make one with TrackingAllocator(base, True)"
            )
        return state

    def GetSizes(self) -> tuple[int, int, int]:
        """The total, high-watermark and live bytes. The last two are 0 unless sizes are tracked."""
        state = self._tracking()
        sizes = lib.tfp_tracker_read_sizes(state.tracker)
        return sizes.total_bytes, sizes.high_watermark, sizes.live_bytes

    def GetCurrentRecords(self) -> list[AllocRecord]:
        """A copy of the records so far, oldest first."""
        state = self._tracking()
        return _records_of(state.tracker)

    def GetRecordsAndUnRef(self) -> list[AllocRecord]:
        """The records, and the end of the measurement: only `DeallocateRaw` may follow.

        Arenas and queues that already use the tracker go on working, unrecorded.
        """
        state = self._tracking()
        records = _records_of(state.tracker)
        # Neither step is a call, so no interrupt comes between them or loses the result.
        state.finished = Call(lib.tfp_tracker_stop_recording, state.tracker).result or True
        return records


def _records_of(tracker: Any) -> list[AllocRecord]:
    count = lib.tfp_tracker_read_records(tracker, ffi.NULL, 0)
    records = ffi.new("tfp_alloc_record[]", count)
    lib.tfp_tracker_read_records(tracker, records, count)
    return [AllocRecord(record.alloc_bytes, record.alloc_micros) for record in records]


class WrappedAllocator(
    Pair, ctype="tfp_wrapped_allocator", fields={"first": Allocator, "second": TrackingAllocator}
):
    """`std::pair<Allocator *, TrackingAllocator *>`: a base allocator and the tracker around it.

    Given as `allocator=`, it stands for its tracker, or for its base if the tracker is null.
    """

    __slots__ = ()

    first: Field[Allocator | None, WrappedAllocator]
    second: Field[TrackingAllocator | None, WrappedAllocator]


WrappedAllocator.first.__doc__ = "Gets or sets the base allocator, which may be None."
WrappedAllocator.second.__doc__ = "Gets or sets the tracker around the base, which may be None."


@native_allocator.register
def _of_allocator(allocator: Allocator) -> Any:
    state = allocator._state()
    view = core.new_view(core.Memory(parent=state), address_of(state.native), 0)
    return ffi.from_buffer("tfp_allocator *", view)


@native_allocator.register
def _of_pair(pair: WrappedAllocator) -> Any:
    allocator = pair.second() or pair.first()
    if allocator is None:
        raise NullPointerError("this WrappedAllocator holds no allocator")
    return _of_allocator(allocator)


_CPU = unowned_object(
    Allocator, _State(lib.tfp_cpu_allocator()), address_of(lib.tfp_cpu_allocator())
)


def cpu_allocator() -> Allocator:
    """The runtime's own allocator, named "cpu". It lives for ever; closing it does nothing."""
    return Allocator(_CPU)
