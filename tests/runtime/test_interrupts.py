"""Interrupts in the calls that act on the whole process."""

import pytest

from tests.interrupting import Case, check

NAMES = {}

DEFAULTS = "configure(max_bytes=0, max_physical_bytes=0, background=True)"
PENDING = "BytePointer.adopt(4096, 0, log.append, background=True); BytePointer(LARGE)"

CASES = [
    Case("", "configure(max_bytes='1G')", then=DEFAULTS),
    Case(
        "", "configure(max_bytes='1G', max_physical_bytes='99%', background=False)", then=DEFAULTS
    ),
    Case(PENDING, "configure(background=False)", then=DEFAULTS),
    Case(PENDING, "Pointer.interruptDeallocatorThread()", then=DEFAULTS),
    Case(PENDING, "Pointer.deallocateReferences()"),
    Case(PENDING, "Pointer.trimMemory()"),
    Case("", "stats(reset_peak=True)"),
    Case("", "with numpy_allocator(): np.ones(1000)"),
    Case(
        "configure(max_bytes=stats().live_bytes + stats().pinned_bytes + 100)",
        "try: BytePointer(200)\nexcept OutOfMemoryError: pass",
        then=DEFAULTS,
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)
