"""Handing memory over to C."""

import gc
import re
import sys
from pathlib import Path

import pytest

import tfptr
from tests.support import SANITIZED, Freed, Ledger, churn, ffi, foreign, libc
from tfptr import Arena, BytePointer, IntPointer, Pointer, PointerPointer, PointerScope, TF_Buffer


def text_at(address):
    churn(5)
    return ffi.string(ffi.cast("char *", address))


ENDINGS = {
    "drop": lambda pointer, scope: None,
    "close": lambda pointer, scope: pointer.close(),
    "deallocate": lambda pointer, scope: pointer.deallocate(),
    "close a cast": lambda pointer, scope: Pointer(pointer).close(),
    "release": lambda pointer, scope: pointer.retainReference().releaseReference(),
    "deallocate the scope": lambda pointer, scope: scope.deallocate(),
    "disown again": lambda pointer, scope: pointer.disown(),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=list(ENDINGS))
@pytest.mark.parametrize("is_adopted", [False, True])
def test_nothing_frees_disowned_memory(end, is_adopted):
    ledger, freed = Ledger(), Freed(5)
    with PointerScope() as scope:
        pointer = BytePointer.adopt(foreign(5), 5, freed) if is_adopted else BytePointer(5)
        address = pointer.putString("kept").disown()
        assert address == pointer.address() and pointer.getString() == "kept"
        assert ledger.settled and len(scope) == 0
        end(pointer, scope)
    del pointer
    gc.collect()
    assert text_at(address) == b"kept" and not freed and ledger.settled
    if is_adopted:
        freed(address)


def test_a_cast_can_disown_and_views_stay_valid():
    ledger, pointer = Ledger(), BytePointer("kept")
    view, address = pointer.numpy(), pointer.address()
    assert Pointer(pointer).disown() == address
    pointer.close()
    assert view.tobytes() == b"kept"
    del view, pointer
    assert text_at(address) == b"kept" and ledger.settled


def test_a_buffer_is_disowned_with_its_data():
    ledger = Ledger()
    address = TF_Buffer.newBufferFromString(b"kept").disown()
    gc.collect()
    churn(4)
    assert ffi.buffer(ffi.cast("char **", address)[0], 4)[:] == b"kept" and ledger.settled


def test_what_is_stored_in_disowned_memory_stays(run_python):
    script = """
        import ctypes, gc
        from tfptr import *
        store = ctypes.create_string_buffer(b"kept")
        text = BytePointer.adopt(ctypes.addressof(store), 5, print)
        address = PointerPointer([PointerPointer([text, BytePointer("also")])]).disown()
        del text
        gc.collect()
        others = [BytePointer("lost") for _ in range(64)]
        print(*ctypes.cast(address, ctypes.POINTER(ctypes.POINTER(ctypes.c_char_p)))[0][:2])
    """
    assert run_python(script) == "b'kept' b'also'\n"


@pytest.mark.parametrize(
    "make",
    [
        lambda: BytePointer(bytearray(4)),
        lambda: Arena().allocate(IntPointer),
        lambda: PointerPointer([IntPointer(1)]).get(IntPointer),
    ],
)
def test_only_an_owner_can_disown(make):
    pointer = make()
    with pytest.raises(tfptr.ArgumentError, match="does not own"):
        pointer.disown()
    assert pointer.get() == 0


def test_a_null_or_closed_pointer_cannot_be_disowned():
    with IntPointer(1) as closed:
        pass
    for pointer in closed, Pointer():
        with pytest.raises(tfptr.NullPointerError):
            pointer.disown()


def test_memory_that_c_gives_back_can_be_adopted_again():
    first, second = Freed(), Freed()
    address = BytePointer.adopt(foreign(8), 8, first).disown()
    BytePointer.adopt(address, 8, second).close()
    assert (first, second) == ([], [address])


def test_a_scope_frees_what_deallocate_false_left_as_in_javacpp():
    freed = Freed()
    with PointerScope():
        BytePointer.adopt(address := foreign(8), 8, freed).deallocate(False)
    assert freed == [address]


def test_the_manual_teaches_disown_for_handing_memory_over():
    manual = (Path(__file__).parents[2] / "docs" / "binding.md").read_text(encoding="utf-8")
    assert "disown()" in manual and not re.search(r"call \[?`p\.deallocate\(False\)", manual)


HAND_OVERS = {
    "disown": lambda: BytePointer.adopt(libc.malloc(16), 16, libc.free).disown(),
    "disown, with a Python deallocator": lambda: BytePointer.adopt(
        foreign(16), 16, Freed()
    ).disown(),
    "disown malloc's": lambda: Pointer.malloc(16).disown(),
    "drop malloc's": lambda: Pointer.malloc(16).address(),
    "deallocate(False)": lambda: (
        (p := BytePointer.adopt(libc.malloc(16), 16, libc.free)).deallocate(False) or p.address()
    ),
}


@pytest.mark.skipif(SANITIZED, reason="freed memory stays in quarantine")
@pytest.mark.parametrize("hand_over", HAND_OVERS.values(), ids=list(HAND_OVERS))
def test_handing_over_leaves_no_record_behind(hand_over):
    def footprint(rounds):
        for _ in range(rounds):
            libc.free(ffi.cast("void *", hand_over()))
        Pointer.trimMemory()
        return tfptr.stats().system_bytes, sys.getallocatedblocks()

    before, after = footprint(1000), footprint(20_000)
    assert after[0] - before[0] < 100_000 and after[1] - before[1] < 2000
