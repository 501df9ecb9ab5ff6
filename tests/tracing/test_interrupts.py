"""Interrupts in a trace, and in calls that it is recording."""

import os

import pytest

from tests.interrupting import Case, check

NAMES = {"nowhere": os.devnull}

# A pointer that a running trace has never heard of is no harm; one that it lists for ever would be.
TRACED = "t = trace().__enter__(); p = IntPointer(4); v = DeviceVector(2)"
LEAKS = "[(leak.kind, leak.pointers, leak.bytes, leak.held_by) for leak in t.leaks()]"
REPORTS = "t.report()"  # on another thread, which would wait for a lock that was left held

CASES = [
    Case("", "with Trace(): IntPointer(4)"),
    Case("", "with trace(): IntPointer(4).close()"),
    Case("", "with tfptr.testing.assert_no_leaks(): IntPointer(4)"),
    Case(TRACED, "t.__exit__(None, None, None)", LEAKS, REPORTS),
    Case(TRACED, "FloatPointer(8).close()", LEAKS, REPORTS),
    Case(TRACED, "Arena().allocate(IntPointer)", LEAKS, REPORTS),
    Case(TRACED, "BytePointer.adopt(4096, 8, log.append)", LEAKS, REPORTS),
    Case(TRACED, "p.close()", LEAKS, REPORTS),
    Case(TRACED, "p.disown()", LEAKS, REPORTS),
    Case(f"{TRACED}; view = p.numpy()", "p.close()", LEAKS, REPORTS),
    Case(f"{TRACED}; p.close(); v.resize(9)", "t.leaks()", LEAKS, REPORTS),
    Case(TRACED, "t.report()", LEAKS, REPORTS),
    Case(TRACED, "t.save(nowhere)", LEAKS, REPORTS),
    Case(
        f"{TRACED}; _p = None",
        "_p = Call(Pointer.malloc, LARGE).result",
        LEAKS,
        "Pointer.free(_p)",
        watches_heap=True,
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_interrupt_leaves_the_old_state_or_the_new(case):
    check(case, **NAMES)
