"""PointerScope and Arena."""

import copy
import threading

import numpy as np
import pytest

import tfptr
from tests.support import Ledger, churn, collector_off
from tfptr import (
    Arena,
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    FloatPointer,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    PointerScope,
)


def test_a_scope_closes_newest_first_even_on_an_exception():
    order = []
    with pytest.raises(KeyError), PointerScope() as scope:
        for address in 4096, 8192:
            BytePointer.adopt(address, 1, order.append)
        assert repr(scope) == "<PointerScope, open, with 2 pointers>"
        raise KeyError
    assert order == [8192, 4096] and scope and len(scope) == 0


def test_nested_scopes_and_their_classes():
    assert PointerScope.getInnerScope() is None
    with PointerScope() as outer:
        with PointerScope(IntPointer) as inner, PointerScope([FloatPointer]) as innermost:
            assert list(PointerScope.getScopeIterator()) == [innermost, inner, outer]
            assert (outer.forClasses(), inner.forClasses()) == (None, [IntPointer])
            ints, floats, raw = IntPointer(1), FloatPointer(1), BytePointer(1)
            with pytest.raises(ArgumentError, match="takes only IntPointer"):
                inner.attach(raw)
        assert ints.isNull() and floats.isNull() and raw.referenceCount() == 1
    assert raw.isNull()


def test_scopes_may_close_out_of_order():
    outer, inner = PointerScope(), PointerScope()
    outer.close()
    pointer = IntPointer(1)
    assert PointerScope.getInnerScope() is inner
    inner.close()
    assert pointer.isNull()


def test_attach_and_detach_count():
    pointer = IntPointer(1)
    with PointerScope() as outer:
        with PointerScope() as inner:
            outer.attach(pointer)
            inner.attach(pointer).attach(Pointer(pointer)).attach(pointer)
            assert pointer.referenceCount() == 4
            assert inner.detach(pointer) is inner and pointer.referenceCount() == 3
        assert pointer.referenceCount() == 1
        outer.detach(pointer).detach(pointer)
        assert pointer.isNull() and len(outer.attach(pointer)) == 0


def test_keep_moves_a_pointer_out_one_level():
    with PointerScope() as outer:
        with PointerScope(FloatPointer), PointerScope() as inner:
            pointer = inner.keep(IntPointer(1))
            gone = IntPointer(1)
            gone.close()
            with pytest.raises(NullPointerError):
                inner.keep(gone)
        assert (len(outer), pointer.referenceCount()) == (1, 1)
        assert outer.keep(Pointer(pointer)) == pointer
    assert pointer.referenceCount() == 0


def test_a_scope_can_close_a_wrapped_buffer():
    pointer = BytePointer(bytearray(1))
    with PointerScope() as scope:
        scope.attach(pointer)
    assert pointer.isNull()


def test_extend_and_deallocate():
    with PointerScope() as scope:
        pointer = IntPointer(1)
        scope.extend()
    assert not pointer.isNull() and IntPointer(1).referenceCount() == 0
    with scope:
        pointer.retainReference()
        scope.deallocate()
        later = IntPointer(1)
        assert pointer.isNull() and len(scope) == 1
    assert later.isNull()


def test_a_scope_closed_elsewhere_can_be_entered_again():
    scope = PointerScope()
    closer = threading.Thread(target=scope.close)
    closer.start()
    closer.join()
    with scope:
        assert list(PointerScope.getScopeIterator()) == [scope]


def test_a_scope_that_its_thread_abandons_lets_go():
    ledger = Ledger()
    thread = threading.Thread(target=lambda: [PointerScope(), IntPointer(1)])
    with collector_off():
        thread.start()
        thread.join()
        del thread
        assert ledger.settled


def test_neither_can_be_copied():
    with PointerScope() as scope:
        for each in scope, Arena():
            with pytest.raises(ArgumentTypeError):
                copy.copy(each)


@pytest.mark.parametrize("count", [0, 1, 16, 129, np.int64(3), 2 << 20])
def test_arena_pointers_are_zeroed_aligned_and_apart(count):
    with Arena() as arena:
        for _ in range(2):
            pointers = [arena.allocate(IntPointer, count) for _ in range(3 if count > 999 else 40)]
            assert len({pointer.address() for pointer in pointers}) == len(pointers)
            for pointer in pointers:
                assert pointer.address() % 64 == 0 and not pointer.numpy().any()
                pointer.fill(1)
                with pytest.raises(BoundsError):
                    pointer.limit(count + 1).get(count)
            arena.reset()


def test_an_arena_is_counted_by_chunks_and_ignored_by_scopes():
    ledger, arena = Ledger(), Arena()
    assert ledger.settled and repr(arena) == "<Arena, open>"
    with PointerScope():
        first, second = arena.allocate(IntPointer), arena.allocate(IntPointer)
    assert ledger.live > 0 and ledger.count == 0 and first.put(1).get() == 1
    first.close()
    assert first.isNull() and second.get() == 0
    arena.close()
    arena.close()
    assert ledger.settled
    with pytest.raises(NullPointerError, match="arena has been closed"):
        second.get()
    with pytest.raises(NullPointerError, match="Arena has been closed"):
        arena.allocate(IntPointer)


def test_an_arena_gives_structs_their_defaults():
    arena = Arena()
    assert [arena.allocate(tfptr.PaddingFIFOQueue.Attrs).capacity_() for _ in "abc"] == [-1] * 3
    for kind in Pointer, tfptr.DeviceVector, tfptr.TF_Buffer, tfptr.Struct, IntPointer(1):
        with pytest.raises(tfptr.Error):
            arena.allocate(kind)


def test_pointers_outlive_a_dropped_arena():
    ledger = Ledger()
    with collector_off():
        pointer = Arena().allocate(IntPointer).put(5)
        churn(4096)
        assert pointer.get() == 5
        del pointer
        assert ledger.settled


def test_cleanups_wait_for_views_and_run_newest_first():
    order, arena = [], Arena()
    view = arena.allocate(IntPointer).numpy()
    arena.defer(lambda: order.append(1))
    arena.defer(lambda: order.append(2))
    arena.reset()
    assert order == []
    del view
    arena.close()
    assert order == [2, 1]


def test_pointers_stored_in_an_arena_go_with_it():
    ledger, arena = Ledger(), Arena()
    with collector_off():
        table = arena.allocate(PointerPointer, 2)
        table.put([IntPointer([1]), arena.allocate(IntPointer).put(2)])
        assert [IntPointer(each).get() for each in table] == [1, 2]
        arena.reset()
        assert ledger.settled


def test_a_pointer_retained_while_its_scope_closes_stays_open():
    with PointerScope():
        small, large = IntPointer([7]), IntPointer(1 << 20)
        BytePointer.adopt(4096, 1, lambda _: (small.retainReference(), large.retainReference()))
    assert (small.get(), small.referenceCount(), large.referenceCount()) == (7, 1, 1)


def test_a_scope_takes_any_iterable_of_classes():
    with PointerScope({IntPointer}) as scope:
        assert scope.forClasses() == [IntPointer]
