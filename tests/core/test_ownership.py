"""The ownership rules, and the JavaCPP behaviour that tfptr does not reproduce."""

import asyncio
import contextvars
import ctypes
import gc
import shutil
import sys
import threading

import numpy as np
import pytest

import tfptr
from tests.support import (
    FREE_THREADED,
    Freed,
    Ledger,
    churn,
    collector_off,
    ffi,
    foreign,
    libc,
    unraisable,
)
from tfptr import (
    Arena,
    ArgumentError,
    BoundsError,
    BytePointer,
    Device,
    DeviceVector,
    IntPointer,
    NullPointerError,
    PaddingFIFOQueue,
    Pointer,
    PointerPointer,
    PointerScope,
    SizeTPointer,
    TF_Buffer,
    TF_Operation,
    TF_Output,
)
from tfptr import TensorHandleTF_OutputPairVector as Feeds

Deallocator = TF_Buffer.Data_deallocator_Pointer_long


def busy(pointer):
    for _ in range(20):
        pointer.get(0)
    return pointer


def raised(call):
    with pytest.raises(tfptr.Error):
        call()


def in_scope(make):
    with PointerScope() as scope:
        return scope.keep(make())


def test_1_the_count_starts_at_zero_and_casts_share_it():
    owner = IntPointer(1)
    cast = BytePointer(owner)
    assert owner.referenceCount() == 0
    assert cast.retainReference().retainReference() is cast and owner.referenceCount() == 2
    assert not owner.releaseReference() and cast.releaseReference() and owner.isNull()


EVERY_KIND_OF_USE = {
    "owner": lambda: IntPointer(4).retainReference().retainReference(),
    "large": lambda: BytePointer(5 << 20),
    "busy": lambda: busy(IntPointer(4)),
    "cast": lambda: busy(BytePointer(IntPointer(4))),
    "slice": lambda: IntPointer(4)[1:],
    "views": lambda: [
        (p := IntPointer(4)).numpy(),
        p.asBuffer(),
        p.cdata,
        p._as_parameter_,
        iter(p),
    ],
    "read-only": lambda: busy(BytePointer(IntPointer(4).asByteBuffer().toreadonly())),
    "kept": lambda: in_scope(lambda: IntPointer(4)),
    "arena": lambda: busy(Arena().allocate(IntPointer, 4)),
    "adopted": lambda: BytePointer.adopt(foreign(4), 4, Freed()),
    "counter": lambda: [p := IntPointer(1), p.deallocator()],
    "stored": lambda: PointerPointer(["a", IntPointer(1)]),
    "self-stored": lambda: (table := PointerPointer(1)).put(table),
    "buffer": lambda: TF_Buffer.newBufferFromString(b"abc").data_deallocator(lambda *_: None),
    "function": lambda: Deallocator(lambda *_: None),
    "vector": lambda: DeviceVector(Device("a", "CPU")).push_back(None).begin(),
    "pairs": lambda: Feeds([None], [TF_Output().oper(TF_Operation(IntPointer(1)))]).second(0),
    "attrs": lambda: PaddingFIFOQueue.Attrs().Container("name").container_(),
    "failed": lambda: [p := IntPointer(1), raised(lambda: p.get(9))],
}


@pytest.mark.parametrize("make", EVERY_KIND_OF_USE.values(), ids=EVERY_KIND_OF_USE)
def test_2_the_last_reference_frees_with_no_help_from_the_collector(make):
    make()  # the first use may import or declare something
    gc.collect()
    ledger = Ledger()
    with collector_off():
        kept = make()
        assert not ledger.settled
        del kept
        assert ledger.settled
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            gc.collect()
            modules = {type(each).__module__.split(".")[0] for each in gc.garbage}
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert "tfptr" not in modules


VIEWS = {
    "numpy": lambda pointer: pointer.numpy()[::-1],
    "asarray": np.asarray,
    "dlpack": np.from_dlpack,
    "asBuffer": lambda pointer: pointer.asBuffer(),
    "asByteBuffer": lambda pointer: pointer.asByteBuffer(),
    "cdata": lambda pointer: pointer.cdata,
    "iterator": iter,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("size", [8, 5000])
@pytest.mark.parametrize("source", ["new", "adopted", "arena"])
def test_3_closing_never_fails_and_never_dangles(view, size, source):
    ledger, freed, arena = Ledger(), Freed(size), Arena()
    pointer = {
        "new": lambda: BytePointer(size),
        "adopted": lambda: BytePointer.adopt(foreign(size), size, freed),
        "arena": lambda: arena.allocate(BytePointer, size),
    }[source]().fill(7)
    cast, kept, live = busy(IntPointer(pointer)), view(pointer), ledger.live
    (arena if source == "arena" else pointer).close()
    assert pointer.isNull() and cast.isNull() and not freed
    assert (ledger.live, ledger.count, ledger.pinned) == (0, 0, live)
    for use in cast.get, pointer.zero, lambda: view(pointer):
        with pytest.raises(NullPointerError):
            use()
    churn(size)
    ledger.allow(live)
    with pytest.raises(MemoryError):
        BytePointer(1)
    assert {ord(each) if isinstance(each, bytes) else each for each in kept} == {7}
    del kept
    assert ledger.settled and len(freed) == (source == "adopted")


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda table: table.put(0, None),
        lambda table: table.zero(),
        lambda table: Pointer.memcpy(table, PointerPointer(1), 8),
        lambda table: table.getPointer(BytePointer).put(bytes(8)),
        lambda table: table.close(),
    ],
)
def test_4_a_stored_pointer_pins_its_target_while_it_is_stored(overwrite):
    freed, table = Freed(4), PointerPointer(1)
    with IntPointer.adopt(foreign(4), 1, freed) as target:
        table.put(target.put(5))
    assert table.get(IntPointer).get() == 5 and not freed
    overwrite(table)
    assert len(freed) == 1


@pytest.mark.parametrize(
    "alias",
    [
        lambda owner: owner,
        lambda owner: BytePointer(Pointer(owner)),
        lambda owner: owner.getPointer(4).getPointer(-4),
        lambda owner: owner[:2],
        lambda owner: PointerPointer([owner]).get(BytePointer),
        lambda owner: BytePointer(TF_Buffer().data(owner).length(99).data()),
        lambda owner: BytePointer(Pointer.memchr(owner, 0, 8)),
    ],
)
def test_5_every_access_is_checked_against_the_true_extent(alias):
    for owner in BytePointer(8), Arena().allocate(BytePointer, 8), BytePointer(bytearray(8)):
        pointer = busy(alias(owner).capacity(9))
        assert pointer.get(7) == 0
        for use in pointer.numpy, pointer.zero, pointer.tolist:
            with pytest.raises(BoundsError):
                use()
        for index in -1, 8:
            with pytest.raises(BoundsError):
                pointer.put(index, 1)
        with pytest.raises(BoundsError):
            PointerPointer([pointer.position(9)])


def test_6_references_into_a_vector_that_has_moved_raise():
    devices, pairs = DeviceVector(1), Feeds(1)
    iterator, reference = devices.begin(), pairs.second(0)
    for vector, use in (devices, iterator.get), (pairs, reference.index):
        raised(lambda: vector.resize(-1))  # noqa: B023
        use()
        vector.resize(50)
        with pytest.raises(NullPointerError):
            use()


def test_7_a_scope_belongs_to_its_thread_and_its_task():
    made = []

    async def allocate():
        made.append(IntPointer(1))

    async def main():
        with PointerScope() as scope:
            await asyncio.create_task(allocate())
            await asyncio.to_thread(lambda: made.append(IntPointer(1)))
            await allocate()
            assert len(scope) == 1

    with PointerScope() as outer:
        asyncio.run(main())
        inherit = contextvars.copy_context().run
        thread = threading.Thread(target=inherit, args=[lambda: made.append(IntPointer(1))])
        thread.start()
        thread.join()
        assert len(outer) == 0
    assert [each.isNull() for each in made] == [False, False, True, False]


def test_8_a_deallocator_runs_once_with_no_lock_held_and_may_allocate_and_free():
    log, other = [], IntPointer(1)

    def elsewhere():
        DeviceVector(1).push_back(None)
        with PointerScope(), Arena() as arena:
            PointerPointer([arena.allocate(IntPointer)])
        log.append("finished")

    def deallocator(address):
        other.close()
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join(10)
        log.append(threading.get_ident())

    def adopted():
        return Pointer.adopt(4096, 1, deallocator)

    for let_go in (
        lambda: adopted().close(),
        lambda: in_scope(lambda: [adopted(), IntPointer(1)][1]),
        lambda: PointerPointer([adopted()]).put(None),
        lambda: DeviceVector(Device(adopted())).put(0, None),
        lambda: DeviceVector(Device(adopted())).clear(),
        lambda: DeviceVector(Device(adopted())).pop_back(),
        lambda: Feeds(1).first(0, tfptr.TensorHandle(adopted())).first(0, None),
        lambda: TF_Buffer().data(adopted()).data(None),
    ):
        let_go()
        assert log == ["finished", threading.get_ident()]
        log.clear()


def test_8_what_a_deallocator_raises_is_reported_and_stops_nothing():
    def refuse(address):
        raise KeyError

    ledger, arena = Ledger(), Arena()
    with unraisable() as seen:
        with PointerScope():
            pointers = [IntPointer(1), Pointer.adopt(4096, 1, refuse), IntPointer(1)]
        arena.defer(lambda: refuse(0))
        arena.defer(lambda: 1 / 0)
        arena.reset()
        Pointer.adopt(4096, 1, refuse, background=True)
        Pointer.deallocateReferences()
    assert seen == [KeyError, KeyError, ZeroDivisionError, KeyError]
    assert not any(pointers) and ledger.settled


def test_8_the_deallocator_s_library_stays_loaded(helper_path, tmp_path):
    path, loader = str(shutil.copy(helper_path, tmp_path)), type(ffi)()
    loader.cdef("void counting_free(void *);")
    library = loader.dlopen(path)
    pointer = BytePointer.adopt(foreign(8), 8, library.counting_free)
    loader.dlclose(library)
    pointer.close()
    assert ctypes.CDLL(path).freed_count() == 1


# ---- JavaCPP's behaviour that tfptr does not reproduce ----


def test_a_position_is_always_in_elements():
    ints = IntPointer(3).position(1)
    Pointer.memset(ints, 255, 4)
    assert PointerPointer(1).put(ints).get().address() == ints.address() + 4
    assert ints.position(0).tolist() == [0, -1, 0]


def test_a_buffer_copies_position_to_limit():
    assert bytes(TF_Buffer.newBufferFromString(BytePointer(b"abcd").position(1).limit(3))) == b"bc"


def test_put_string_sets_the_right_limit_and_only_the_array_is_offset():
    assert BytePointer(8).position(2).putString("abc").limit() == 5
    assert SizeTPointer(3).put([1, 2, 3], 1, 2).tolist() == [2, 3, 0]


def test_the_text_of_attrs_is_owned():
    attrs = PaddingFIFOQueue.Attrs().Container("".join(["na", "me"]))
    churn(4)
    assert attrs.container_().getString() == "name"


def test_delete_runs_every_element_s_deallocator():
    lengths, buffers = [], TF_Buffer(2)
    for index in range(2):
        buffers[index].length(index).data_deallocator(lambda data, length: lengths.append(length))
    buffers.delete()
    assert lengths == [0, 1]


def test_parse_bytes_takes_ordinary_spellings_and_reports_overflow():
    assert [*map(Pointer.parseBytes, ["1.5g", "10b", "1 KiB"])] == [3 << 29, 10, 1024]
    with pytest.raises(OverflowError):
        Pointer.parseBytes("9000000t")


def test_any_number_of_callbacks_can_be_live():
    seen = []
    functions = [Deallocator(lambda data, n, i=i: seen.append(i + n)) for i in range(1500)]
    for function in functions:
        function.cdata(ffi.NULL, 1)
    assert seen == list(range(1, 1501))


def test_detaching_a_stranger_frees_nothing():
    stranger = IntPointer(1)
    with PointerScope() as scope, pytest.raises(ValueError, match="not attached"):
        scope.detach(stranger)
    assert stranger.get() == 0


def test_wrong_frees_and_a_raw_copy_over_a_vector_raise():
    block = Pointer.malloc(8)
    Pointer.free(block)
    for wrong in block, BytePointer(8), Pointer(ffi.gc(libc.malloc(8), libc.free)):
        raised(lambda: Pointer.free(wrong))  # noqa: B023
    raised(lambda: Pointer(DeviceVector(1)).put(DeviceVector(2)))


@pytest.mark.parametrize(
    "make",
    [
        IntPointer,
        IntPointer.uninitialized,
        PointerPointer,
        TF_Buffer,
        DeviceVector,
        Feeds,
        lambda count: Arena().allocate(IntPointer, count),
    ],
)
def test_a_negative_or_overflowing_size_raises(make):
    for size in -1, -(2**62), np.int8(-1):
        with pytest.raises(ArgumentError):
            make(size)
    for size in 2**50, 2**62, 2**63, 2**64 + 1:
        with pytest.raises(MemoryError):
            make(size)


def test_the_pair_vector_s_put_throws_first():
    pairs = Feeds(1)
    raised(lambda: pairs.put([None, None], [TF_Output().index(1), TF_Output()]))
    assert pairs.second(0).index() == 0


@pytest.mark.skipif(FREE_THREADED, reason="with no GIL, every access needs a pin")
def test_a_pointer_that_nothing_has_pinned_is_two_objects():
    before = sys.getallocatedblocks()
    pointers = [BytePointer(64).fill(1).put(0, 2).put(b"ab") for _ in range(1000)]
    assert all(each[2] == 1 for each in pointers)
    assert sys.getallocatedblocks() - before < 2100
