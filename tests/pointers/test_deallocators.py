"""adopt, and JavaCPP's deallocator classes."""

import ctypes
import threading

import pytest

import tfptr
from tests.support import (
    SANITIZED,
    Freed,
    Ledger,
    address_of,
    collector_off,
    ctypes_libc,
    ffi,
    foreign,
    libc,
    unraisable,
)
from tfptr import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    BytePointer,
    IntPointer,
    NullPointerError,
    Pointer,
    PointerPointer,
    PointerScope,
)


class Note:
    def __init__(self, log, name="run"):
        self.log, self.name = log, name

    def deallocate(self):
        self.log.append(self.name)


ADDRESS_FORMS = [
    int,
    lambda address: ffi.cast("int *", address),
    ctypes.c_void_p,
    lambda address: ctypes.cast(address, ctypes.POINTER(ctypes.c_int)),
    lambda address: (ctypes.c_int * 4).from_address(address),
    lambda address: Pointer(ffi.cast("void *", address)),
]


@pytest.mark.parametrize("form", ADDRESS_FORMS)
def test_adopt_takes_every_form_of_address(form):
    ledger, freed, address = Ledger(), Freed(16), foreign(16)
    with PointerScope():
        pointer = IntPointer.adopt(form(address), 4, freed)
        assert (pointer.address(), pointer.tolist(), ledger.live) == (address, [0] * 4, 16)
        with pytest.raises(BoundsError):
            pointer.capacity(5).get(4)
    assert freed == [address] and ledger.settled


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("wrap", [None, "cffi", "ctypes"])
def test_a_python_deallocator_runs_on_the_chosen_thread(wrap, background):
    threads, address = [], foreign(8)

    def free(freed):
        threads.append((address_of(freed) if wrap == "cffi" else freed, threading.get_ident()))
        libc.free(ffi.cast("void *", address))

    wrappers = {
        None: lambda function: function,
        "cffi": ffi.callback("void(void *)"),
        "ctypes": ctypes.CFUNCTYPE(None, ctypes.c_void_p),
    }
    BytePointer.adopt(address, 8, wrappers[wrap](free), background=background)
    Pointer.deallocateReferences()
    ((freed, thread),) = threads
    assert freed == address and (thread != threading.get_ident()) == background


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("function", [libc.free, ctypes_libc.free], ids=["cffi", "ctypes"])
def test_a_c_deallocator(function, background):
    ledger, target = Ledger(), IntPointer(1)
    table = PointerPointer.adopt(foreign(8), 1, function, background=background).put(target)
    assert table.deallocator().deallocatorAddress() == address_of(libc.free)
    del target, table
    Pointer.deallocateReferences()
    assert ledger.settled


def test_a_deallocator_of_the_interpreter_s_keeps_the_gil():
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
        ("PyMem_Malloc", ctypes.pythonapi)
    )
    ledger = Ledger()
    BytePointer.adopt(allocate(8), 8, ctypes.pythonapi.PyMem_Free).close()
    assert ledger.settled


def test_without_a_deallocator_nothing_is_counted_and_close_still_ends_it():
    ledger, native = Ledger(), ffi.new("int[]", [1, 2])
    whole, unsized = IntPointer.adopt(native), IntPointer.adopt(address_of(native))
    assert whole.tolist() == unsized.capacity(2).tolist() == [1, 2] and ledger.settled
    whole.close()
    assert whole.isNull()


def test_a_refused_adoption_leaves_the_memory_alone():
    freed, native = Freed(), ffi.new("int[2]")
    two_parameters = tfptr.TF_Buffer.Data_deallocator_Pointer_long(print)
    tfptr.configure(max_bytes=1)
    for error, arguments in (
        (MemoryError, (native, 2, freed)),
        (ArgumentError, (native, 3, freed)),
        (ArgumentError, (native, -1, freed)),
        (ArgumentError, (-8, 1, freed)),
        (NullPointerError, (ffi.NULL, 1, freed)),
        (NullPointerError, (native, 1, ffi.cast("void (*)(void *)", 0))),
        (ArgumentTypeError, (native, 1, libc.calloc)),
        (ArgumentTypeError, (native, 1, two_parameters)),
        (ArgumentTypeError, (native, 1, "free")),
        (ArgumentTypeError, (ffi.cast("int", 8), 1)),
    ):
        with pytest.raises(error):
            IntPointer.adopt(*arguments)
    assert freed == []


def test_memory_has_one_owner():
    raw, freed = Pointer.malloc(8), Freed(8)
    adopter = BytePointer.adopt(raw, 8, freed)
    for owned in raw, adopter, BytePointer(8):
        with pytest.raises(ArgumentError, match="already has an owner"):
            BytePointer.adopt(owned, 8, libc.free)
        with pytest.raises(ArgumentError, match="only memory from malloc"):
            Pointer.free(owned)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_adopting_a_pointer_ends_it_and_waits_for_its_views(ending):
    raw, freed = Pointer.calloc(8, 1), Freed(8)
    view, adopter = BytePointer(raw).capacity(8).numpy(), BytePointer.adopt(raw, 8, freed)
    if ending == "close":
        adopter.close()
    del adopter
    assert raw.isNull() and not freed and not view.any()
    del view
    assert len(freed) == 1


def test_a_deallocator_may_call_free_once():
    raw = Pointer.malloc(8)
    with unraisable() as seen:
        BytePointer.adopt(raw, 8, lambda address: Pointer.free(raw)).close()
        assert seen == []
        raw = Pointer.malloc(8)
        BytePointer.adopt(raw, 8, lambda address: [Pointer.free(raw), Pointer.free(raw)]).close()
    assert seen == [NullPointerError]


def test_added_deallocators_run_newest_first_and_once():
    log, pointer = [], IntPointer(1)
    second = Note(log, "second")
    assert isinstance(second, Pointer.Deallocator)
    assert pointer.deallocator(Note(log, "first")).deallocator(second).deallocator() is second
    pointer.deallocator(None).close()
    assert log == ["second", "first"] and pointer.deallocator() is None


def test_a_deallocator_makes_a_borrower_an_owner():
    log, ledger, source = [], Ledger(), bytearray(8)
    with PointerScope():
        pointer = BytePointer(source).deallocator(Note(log))
        assert (pointer.referenceCount(), ledger.live) == (1, 8)
    assert log == ["run"] and pointer.isNull()


def test_the_runtime_s_deallocator_is_a_reference_counter():
    pointer = IntPointer(1)
    counter = pointer.deallocator()
    assert isinstance(counter, Pointer.NativeDeallocator)
    assert isinstance(counter, Pointer.ReferenceCounter)
    assert counter.ownerAddress() == pointer.address() and counter.deallocatorAddress()
    assert pointer.deallocator(counter) is pointer
    with pytest.raises(ArgumentError, match="another pointer"):
        IntPointer(1).deallocator(counter)
    counter.retain()
    counter.retain()
    assert (counter.count(), counter.release(), pointer.referenceCount()) == (2, False, 1)
    counter.deallocate()
    assert pointer.isNull() and (counter.count(), counter.ownerAddress()) == (-1, 0)
    assert repr(counter) == "NativeDeallocator[ownerAddress=0x0,deallocatorAddress=0x0]"


def test_a_native_deallocator_calls_c_once():
    freed = []
    function = ffi.callback("void(void *)", lambda address: freed.append(address_of(address)))
    pointer = Pointer(ffi.cast("void *", 4096))
    pointer.deallocator(Pointer.NativeDeallocator(pointer, 1, address_of(function))).close()
    alone = Pointer.NativeDeallocator(pointer, 2, address_of(function))
    alone.deallocate()
    alone.deallocate()
    assert freed == [1, 2]
    with pytest.raises(ArgumentError):
        Pointer.NativeDeallocator(pointer, 1, 0)


@pytest.mark.parametrize("name", ["deallocate", "deallocate_memory"])
def test_a_custom_deallocator_can_read_and_free_its_cast(name):
    seen, ledger = [], Ledger()

    def free(pointer):
        seen.extend([pointer.get(), pointer])
        Pointer.free(pointer)

    kind = type("Custom", (IntPointer,), {name: staticmethod(free)})
    with collector_off():
        pointer = Pointer.withDeallocator(kind(Pointer.malloc(4)).put(7))
        assert isinstance(pointer.deallocator(), Pointer.CustomDeallocator)
        del pointer
    assert seen[0] == 7 and seen[1].isNull() and ledger.settled
    with pytest.raises(ArgumentTypeError, match="no static method"):
        Pointer.withDeallocator(IntPointer(1))


def test_disowning_leaves_the_accounting_and_frees_nothing():
    ledger, freed, address = Ledger(), Freed(8), foreign(8)
    pointer = BytePointer.adopt(address, 8, freed)
    with pytest.raises(ArgumentTypeError):
        pointer.deallocate(None)
    pointer.deallocate(False)
    assert ledger.settled and pointer.get() == 0
    del pointer
    assert freed == []
    libc.free(ffi.cast("void *", address))


def test_the_background_backlog_is_bounded():
    release, threads = threading.Event(), []
    BytePointer.adopt(4096, 1, lambda address: release.wait(30), background=True)
    for _ in range(1100):
        BytePointer.adopt(4096, 1, lambda _: threads.append(threading.get_ident()), background=True)
    assert 0 < len(threads) < 1100 and set(threads) == {threading.get_ident()}
    release.set()
    Pointer.deallocateReferences()
    assert len(threads) == 1100


@pytest.mark.skipif(SANITIZED, reason="the sanitizer needs all of the address space")
def test_with_no_thread_to_be_had_the_caller_frees(run_python):
    run_python("""
        import os, resource
        from tfptr import BytePointer

        freed = []
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 20), -1))  # too little for a stack
        BytePointer.adopt(4096, 1, freed.append, background=True)
        assert len(freed) == 1 and len(os.listdir("/proc/self/task")) == 1
    """)


def test_disowning_covers_what_an_object_owns_besides_its_header():
    ledger = Ledger()
    vector, buffer = tfptr.DeviceVector(1000), tfptr.TF_Buffer.newBufferFromString(bytes(1000))
    attrs = tfptr.PaddingFIFOQueue.Shapes([[1] * 9]).Container("name")
    for each in vector, buffer, attrs:
        each.deallocate(False)
    assert ledger.settled
    vector.resize(9000)
    assert ledger.settled and bytes(buffer) == bytes(1000) and attrs.shapes_().dims() == 9
    for each in vector, buffer, attrs:
        each.deallocate()
    assert ledger.settled


def test_c_code_can_free_the_data_of_a_disowned_buffer():
    size = 16 << 20
    buffer = tfptr.TF_Buffer.newBufferFromString(bytes(size))
    data, _, deallocator = ffi.cast("void **", buffer.address())[0:3]
    buffer.deallocate(False)
    del buffer
    Pointer.trimMemory()
    before = tfptr.stats().system_bytes
    ffi.cast("void (*)(void *, size_t)", deallocator)(data, size)
    Pointer.trimMemory()
    assert tfptr.stats().system_bytes <= before - size


def test_every_adoption_of_a_buffer_leaves_its_data_to_the_adopting_deallocator():
    freed = []
    for _ in range(3):  # a deallocator that has been seen before takes a shorter path
        with tfptr.TF_Buffer.adopt(foreign(24), 1, libc.free) as buffer:
            buffer.data_deallocator(lambda data, length: freed.append(length))
    assert freed == []


def test_disowned_pointers_end_quietly_at_exit(run_python):
    run_python("""
        import tfptr
        from tfptr.core import _compiled as core
        core.kept = [tfptr.IntPointer(1), tfptr.TF_Buffer.newBufferFromString(b"text")]
        for each in core.kept:
            each.deallocate(False)
    """)


def test_free_is_refused_for_memory_that_its_python_object_frees():
    for owner in ffi.new("int[4]"), ffi.new("int *"), (ctypes.c_int * 4)():
        for free in libc.free, ctypes_libc.free:
            with pytest.raises(ArgumentError, match="frees its own memory"):
                IntPointer.adopt(owner, 1, free)
        assert IntPointer.adopt(owner, 1).get() == 0
