"""The static methods of `Pointer` that concern the whole process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr.runtime import (
    as_integer,
    as_long,
    drain,
    format_size,
    lib,
    parse_size,
    set_background,
    stats,
    trim,
)

if TYPE_CHECKING:
    from typing import SupportsIndex


def totalBytes() -> int:
    """The bytes of all open, owning pointers and containers."""
    return stats().live_bytes


def totalCount() -> int:
    """The number of open, owning pointers."""
    return stats().live_count


def maxBytes() -> int:
    """The `max_bytes` setting; 0 is no limit."""
    return int(lib.tfp_max_bytes())


def maxPhysicalBytes() -> int:
    """The `max_physical_bytes` setting; 0 is no limit."""
    return int(lib.tfp_max_physical_bytes())


def physicalBytes() -> int:
    """The process's anonymous resident memory. Mapped files do not count."""
    return int(lib.tfp_physical_bytes())


def physicalBytesInaccurate(maxSize: SupportsIndex = 0, /) -> int:
    """The same as `physicalBytes`, which is already cheap."""
    as_integer(maxSize, "maxSize")
    return physicalBytes()


def totalPhysicalBytes() -> int:
    """The machine's memory, or the limit of the process's cgroup if that is less."""
    return int(lib.tfp_total_physical_bytes())


def availablePhysicalBytes() -> int:
    """How much more memory the machine, and the process's cgroup, could give."""
    return int(lib.tfp_available_physical_bytes())


def trimMemory() -> bool:
    """Returns free memory to the system, and says whether there was any."""
    drain()
    return trim()


def deallocateReferences() -> None:
    """Waits for the deallocations that other threads have been given."""
    drain()


def interruptDeallocatorThread() -> None:
    """Finishes and stops the deallocator thread, until `configure(background=True)`."""
    set_background(False)


def formatBytes(size: SupportsIndex, /) -> str:
    """A size as "1023", "100K", "102399M" and so on."""
    return format_size(as_long(size, "the size"))


def parseBytes(text: str, relativeMultiple: SupportsIndex | None = None, /) -> int:
    """Reads "512M", "1.5 GiB", or "50%" of `relativeMultiple` or of the machine's memory."""
    whole: Any = totalPhysicalBytes() if relativeMultiple is None else relativeMultiple
    return parse_size(text, whole)
