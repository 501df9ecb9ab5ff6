"""Collections, deep chains, threads that come and go, fork, and exit."""

import ctypes
import gc
import threading
import weakref

import pytest

import tfptr
from tests.support import SANITIZED, Freed, Ledger, churn, collector_off, foreign
from tfptr import Arena, BytePointer, DeviceVector, Pointer, PointerPointer, TF_Buffer

SOURCES = {
    "new": lambda: BytePointer(64),
    "adopted": lambda: BytePointer.adopt(foreign(64), 64, Freed(64)),
    "background": lambda: BytePointer.adopt(foreign(64), 64, Freed(64), background=True),
    "arena": lambda: Arena().allocate(BytePointer, 64),
    "buffer": lambda: BytePointer(TF_Buffer.newBufferFromString(bytes(64)).data()).capacity(64),
}


class Finalizer:
    """Cyclic garbage whose __del__ runs after those of the pointer's own parts."""

    def __init__(self, action, *held):
        self.action, self.held, self.cycle = action, held, self

    def __del__(self):
        self.action(*self.held)


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_a_finalizer_in_cyclic_garbage_can_read_a_view_and_keep_it(make):
    seen = []

    def look(view):
        churn(64)
        churn(4096)
        seen.extend([set(view), view])

    with collector_off():
        Finalizer(look, make().fill(7).asByteBuffer())
        gc.collect()
    Pointer.deallocateReferences()
    churn(64)
    churn(4096)
    assert seen[0] == set(seen[1]) == {7}


def test_a_finalizer_in_cyclic_garbage_finds_a_pointer_whole_or_null():
    outcomes = []

    def use(pointer, vector):
        for read in pointer.get, lambda: Pointer(pointer).zero() and 0, lambda: vector.get(0) or 0:
            try:
                outcomes.append(read())
            except tfptr.NullPointerError:
                outcomes.append(0)
        pointer.close()

    for make in SOURCES.values():
        Finalizer(use, make(), DeviceVector(1))
        gc.collect()
    assert outcomes == [0] * 3 * len(SOURCES)


def test_a_deallocator_runs_once_during_a_collection_and_may_allocate():
    log = []
    Finalizer(
        id, Pointer.adopt(4096, 1, lambda address: log.append(BytePointer("run").getString()))
    )
    gc.collect()
    assert log == ["run"]


def test_an_object_whose_method_is_its_own_deallocator_is_collected():
    log = []

    class Owner:
        def __init__(self):
            self.pointer = Pointer.adopt(4096, 1, self.free)

        def free(self, address):
            log.append(self.pointer.isNull())

    owner = weakref.ref(Owner())
    gc.collect()
    assert log == [True] and owner() is None


def test_pointers_stored_in_each_other_are_collected():
    ledger, first, second = Ledger(), PointerPointer(1), PointerPointer(1)
    first.put(second.put(first))
    del first, second
    gc.collect()
    assert ledger.settled


@pytest.mark.parametrize(
    ("count", "link"),
    [
        (1_000_000, "PointerPointer(1).put(0, head)"),
        (30_000, "TF_Buffer().data(head).data_deallocator(free)"),
        (30_000, "DeviceVector(Device(head))"),
        (30_000, "Pointer.adopt(4096, 1, lambda address, inner=head: None)"),
        (30_000, "Pointer.adopt(4096, 1, lambda address, inner=head: inner.close())"),
        (30_000, "BytePointer(head.asByteBuffer())"),
    ],
)
def test_a_long_chain_is_freed_on_a_small_stack(run_python, count, link):
    script = f"""
        import gc, threading
        from tfptr import *
        gc.disable()
        def run():
            head, free = BytePointer(1), TF_Buffer.Data_deallocator_Pointer_long(lambda *_: None)
            for _ in range({count // 20 if SANITIZED else count}):
                head = {link}
            head.close()
        threading.stack_size(2 << 20)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        print(stats().live_bytes + stats().pinned_bytes)
    """
    assert run_python(script) == "0\n"


@pytest.mark.parametrize(
    "link",
    ["DeviceVector(Device(head))", "PointerPointer([head])", "BytePointer(head.numpy())"],
)
def test_the_stack_that_frees_a_chain_does_not_grow_with_it(run_python, link):
    script = f"""
        import threading, numpy
        from tfptr import *
        def run():
            head = BytePointer(8)
            for _ in range(5000):
                head = {link}
        threading.stack_size({2 << 20 if SANITIZED else 256 << 10})
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        print(stats().live_bytes + stats().pinned_bytes)
    """
    assert run_python(script) == "0\n"


def test_the_caches_of_short_lived_threads_come_back():
    def run_threads(count):
        for _ in range(count):
            thread = threading.Thread(
                target=lambda: [BytePointer(size) for size in range(0, 900, 90)]
            )
            thread.start()
            thread.join()
        Pointer.trimMemory()
        return tfptr.stats().system_bytes

    assert run_threads(10) + (2 << 20) > run_threads(2000)


def test_fork_after_a_background_free_gives_no_warning(run_python):
    script = """
        import os, warnings
        from tfptr import *
        warnings.simplefilter("always")
        def free_some():
            freed = []
            BytePointer(300 << 20).close()
            Pointer.adopt(4096, 1, freed.append, background=True)
            Pointer.deallocateReferences()
            return freed == [4096]
        kept = IntPointer([5])
        for _ in range(10):
            assert free_some()
            if not (child := os.fork()):
                os._exit(0 if free_some() and kept.get() == 5 else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script)


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own malloc can deadlock after fork")
def test_fork_while_other_threads_allocate(run_python):
    script = """
        import os, signal, threading, warnings
        from tfptr import *
        warnings.simplefilter("ignore", DeprecationWarning)
        arena, vector, stop = Arena(), DeviceVector(), []
        def work():
            with PointerScope():
                PointerPointer([BytePointer(64), BytePointer(5 << 20)])
                Pointer.adopt(4096, 1, id, background=True)
            vector.push_back(None).clear()
            arena.allocate(BytePointer, 4 << 20)
            arena.reset()
        def loop():
            while not stop:
                work()
        threads = [threading.Thread(target=loop, daemon=True) for _ in range(3)]
        for thread in threads:
            thread.start()
        for _ in range(30):
            if not (child := os.fork()):
                signal.alarm(20)
                work()
                Pointer.deallocateReferences()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.append(True)
        for thread in threads:
            thread.join()
    """
    run_python(script)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing(run_python, tmp_path, method):
    program = tmp_path / "program.py"
    program.write_text(
        "import multiprocessing, sys\n"
        "from tfptr import *\n"
        "def double(numbers):\n"
        "    BytePointer(300 << 20).close()\n"
        "    return IntPointer([2 * number for number in numbers])\n"
        "if __name__ == '__main__':\n"
        "    double([])\n"
        "    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:\n"
        "        print(pool.apply(double, [IntPointer([1, 2])]).tolist())\n"
    )
    assert run_python(None, program, method) == "[2, 4]\n"


def test_exit_is_silent_with_everything_still_alive(run_python, helper_path):
    script = """
        import ctypes, sys, threading
        from tfptr import *
        helper = ctypes.CDLL(sys.argv[1])
        def everything():
            arena, raw = Arena(), Pointer.calloc(1, 8 << 20)
            arena.defer(int)
            views = [each.fill(7).asByteBuffer() for each in (
                BytePointer(8 << 20), arena.allocate(BytePointer, 8 << 20), raw.capacity(8 << 20)
            )]
            Pointer.free(raw)
            address = Pointer.malloc(8).address()
            return views, arena, DeviceVector(Device("a", "CPU")).begin(), [
                TensorHandleTF_OutputPairVector(1).second(0),
                TF_Buffer.newBufferFromString(b"abc").data_deallocator(lambda *_: None),
                TF_Buffer.newBufferFromString(b"abc").data(),
                PointerPointer(["a"]),
                Pointer.adopt(Pointer.malloc(8), 8, helper.counting_free),
                Pointer.adopt(address, 8, helper.counting_free, background=True),
                Pointer.adopt(4096, 1, lambda address: None, background=True),
            ]
        class Reader:
            def __init__(self):
                self.held, self.cycle = everything(), self
            def __del__(self):
                assert [view[0] for view in self.held[0]] == [7, 7, 7]
        configure(cache_bytes=0)
        alive, reader = everything(), Reader()
        sys.late, ctypes.late, threading.late = everything(), everything(), everything()
        PointerScope()
        in_scope = everything()
    """
    run_python(script, helper_path)


def test_exit_is_silent_while_daemon_threads_work(run_python):
    script = """
        import threading, time
        from tfptr import *
        def work():
            while True:
                with PointerScope(), Arena() as arena:
                    BytePointer(5 << 20).fill(1)
                    DeviceVector().push_back(Device(arena.allocate(IntPointer)))
                    Pointer.adopt(4096, 1, id, background=True)
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        kept = [PointerPointer(["a"]), TF_Buffer().data(Pointer.adopt(4096, 1, id))]
        kept[1].data_deallocator(lambda *_: None)
        time.sleep(0.05)
    """
    for _ in range(3):
        run_python(script, timeout=30)


def test_pending_deallocators_run_before_exit(run_python):
    script = """
        import time
        from tfptr import Pointer
        for address in range(1, 4):
            Pointer.adopt(address, 1, lambda at: [time.sleep(0.02), print(at)], background=True)
        alive = Pointer.adopt(4, 1, lambda at: print(at))
    """
    assert run_python(script).split() == ["1", "2", "3", "4"]


def test_a_c_thread_s_call_is_queued_for_a_python_thread(helper):
    calls = []
    function = TF_Buffer.Data_deallocator_Pointer_long(
        lambda data, length: calls.append((data, length))
    )
    helper.call_on_thread(function)
    Pointer.deallocateReferences()
    assert calls == [(None, 7)]
    address = ctypes.c_void_p(function.address())
    function.close()
    helper.call_on_thread(address)
    Pointer.deallocateReferences()
    assert len(calls) == 1


def test_a_release_from_a_c_thread_during_and_after_shutdown(run_python, helper_path):
    script = """
        import ctypes, sys, time
        from tfptr import TF_Buffer
        helper, calls = ctypes.CDLL(sys.argv[1]), []
        function = TF_Buffer.Data_deallocator_Pointer_long(lambda _, n: calls.append(n))
        helper.keep_calling_on_thread(function)
        helper.call_after_python_has_exited(function)
        while not calls:
            time.sleep(0.001)
        print(calls[0])
    """
    for _ in range(3):
        assert run_python(script, helper_path, timeout=30) == "7\n"
