"""A deallocator runs without waiting for the main thread, or for the one that made its pointer."""

import ctypes
import threading
import time

import cffi
import pytest

from tests.compiling import extension
from tests.support import Ledger, comes_true
from tfptr import BytePointer, Pointer, PointerPointer, TF_Buffer


def while_this_thread_is_blocked(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def test_c_threads_can_call_thousands_of_data_deallocators_while_the_main_one_is_blocked(helper):
    calls = []
    functions = [
        TF_Buffer.Data_deallocator_Pointer_long(lambda data, length, n=n: calls.append((n, length)))
        for n in range(2500)
    ]

    def call_each():
        for function in functions:
            helper.call_on_thread(ctypes.c_void_p(function.address()))
        return comes_true(lambda: len(calls) >= len(functions))

    assert while_this_thread_is_blocked(call_each)
    assert calls == [(n, 7) for n in range(2500)]


def test_a_background_deallocator_runs_while_the_main_thread_is_blocked():
    freed = []

    def close():
        BytePointer.adopt(4096, 1, freed.append, background=True).close()
        return comes_true(lambda: freed)

    assert while_this_thread_is_blocked(close) == [4096]


EARLIER_USES = {
    "none": lambda pointer: None,
    "a view": lambda pointer: pointer.numpy().sum(),
    "a memoryview": lambda pointer: pointer.asByteBuffer()[0],
    "a cast": lambda pointer: pointer[1:].get(),
    "a store": lambda pointer: PointerPointer([pointer]).close(),
    "a deallocator": lambda pointer: pointer.deallocator(Nothing()) and None,
}


class Nothing:
    def deallocate(self):
        pass


@pytest.mark.parametrize("use", EARLIER_USES.values(), ids=list(EARLIER_USES))
def test_closing_frees_although_the_thread_that_made_the_pointer_is_blocked(use):
    """Free-threaded Python would leave the end of an ordinary object to the thread that made it."""
    ledger, pointers = Ledger(), [BytePointer(1000) for _ in range(10)]
    for pointer in pointers:
        use(pointer)

    def close_all():
        time.sleep(0.02)
        for pointer in pointers:
            pointer.close()
        Pointer.deallocateReferences()
        return ledger.change()

    assert while_this_thread_is_blocked(close_all) == (0, 0, 0, 0)


@pytest.fixture(scope="module")
def extension_folder(tmp_path_factory):
    builder, folder = cffi.FFI(), tmp_path_factory.mktemp("extension")
    builder.cdef('extern "Python" void release(void *);')
    extension(builder, "extension", "", folder)
    return folder


DEALLOCATORS = {
    "extern Python": "ffi.def_extern(name='release')(slowly) and lib.release",
    "cffi callback": "ffi.callback('void (void *)', slowly)",
    "ctypes callback": "ctypes.CFUNCTYPE(None, ctypes.c_void_p)(slowly)",
    "Python function": "slowly",
}


@pytest.mark.parametrize("deallocator", DEALLOCATORS.values(), ids=list(DEALLOCATORS))
def test_a_fork_that_holds_the_gil_does_not_wait_for_python_code_in_the_background(
    run_python, extension_folder, deallocator
):
    script = f"""
        import ctypes, os, subprocess, sys, time
        from tfptr import BytePointer
        sys.path.insert(0, sys.argv[1])
        from extension import ffi, lib
        def slowly(address):
            time.sleep(0.05)
            print("freed")
        BytePointer.adopt(4096, 8, {deallocator}, background=True).close()
        subprocess.run(["true"], group=os.getgid())  # with `group`, it cannot use vfork
    """
    assert run_python(script, extension_folder, timeout=30) == "freed\n"


def test_the_inbox_thread_leaves_no_python_state_behind():
    """With no GIL, a state that outlived its thread would keep a later thread's dead objects."""
    local, freed = threading.local(), []

    def keep_one(address):
        local.pointer = BytePointer.adopt(8192, 1, freed.append)

    BytePointer.adopt(4096, 1, keep_one, background=True)
    Pointer.deallocateReferences()
    assert freed == [8192]
