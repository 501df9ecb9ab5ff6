"""Whatever can still reach some bytes keeps them valid, however it came by them."""

import array
import gc
import signal
import time
import weakref

import cffi
import pytest

import tfptr
from tests.interrupting import SIGNAL
from tests.support import churn, foreign
from tfptr import Arena, BytePointer, IntPointer, LongPointer, Pointer, PointerPointer, PointerScope

ffi = cffi.FFI()
ffi.cdef("""
    struct inner { long value; };
    struct pair { long first; struct inner second; };
    struct node { struct node *next; long value; void *data; };
    struct table { void *entries[4096]; };
""")


class Inner(tfptr.Struct, ctype=ffi.typeof("struct inner")): ...


class Pair(tfptr.Pair, ctype=ffi.typeof("struct pair")): ...


class Pairs(tfptr.PairVector, element=Pair): ...


class Node(tfptr.Struct, ctype=ffi.typeof("struct node")): ...


class Table(tfptr.Struct, ctype=ffi.typeof("struct table")): ...


class Longs(tfptr.PointerVector, element=LongPointer): ...


class Function(tfptr.FunctionPointer, ctype=ffi.typeof("int (*)(int)")): ...


def logged(log, name):
    """Its bytes are never freed, so a test can fail without crashing."""
    return LongPointer.adopt(foreign(8), 1, lambda address: log.append(name))


def watched():
    numbers = array.array("q", [7])
    return LongPointer(numbers), weakref.ref(numbers)


def drop_in_a_cycle(box):
    box.append(box)
    del box
    gc.collect()
    gc.collect()


def swap_first_two(words):
    words[0], words[1] = words[1], words[0]


@pytest.mark.parametrize("size", [4, 400_000])
def test_a_stored_element_of_a_vector_outlives_the_vector(size):
    pairs, stored = Pairs(size), PointerPointer(1)
    stored.put(0, pairs.second(0).value(7))
    pairs.close()
    Pointer.trimMemory()
    churn()
    assert stored.get(Inner).value() == 7


def test_a_disowned_callback_survives_the_collection_of_its_object():
    class Adder:
        def __init__(self):
            self.step, self.function = 1, Function(self.add)

        def add(self, number):
            return number + self.step

    function = ffi.cast("int (*)(int)", Adder().function.disown())
    gc.collect()
    assert function(1) == 2


def test_a_disowned_vector_in_a_cycle_keeps_its_targets():
    target, reference = watched()
    boxes = [[Longs([target])]]
    boxes[0][0].disown()
    del target
    drop_in_a_cycle(boxes.pop())
    assert reference() is not None


def test_what_is_stored_in_bytes_of_c_outlives_a_collected_struct_that_led_there():
    (target, reference), boxes = watched(), [[Node()]]
    ffi.cast("struct node *", boxes[0][0].address()).next = ffi.cast("void *", foreign(24))
    boxes[0][0].next().capacity(1).data(target)
    del target
    drop_in_a_cycle(boxes.pop())
    assert reference() is not None


def test_a_target_that_c_has_moved_survives_a_store_to_another_struct_of_the_arena():
    log, arena = [], Arena()
    table, node = arena.allocate(Table), arena.allocate(Node)
    table.entries(0, logged(log, "moved")).entries(1, logged(log, "other"))
    swap_first_two(ffi.cast("void **", table.address()))
    table.entries(0, None)
    node.data(None)
    assert "moved" not in log
    del table, node
    arena.close()
    assert sorted(log) == ["moved", "other"]


def test_popping_a_vector_that_c_has_sorted_frees_only_what_was_popped():
    log = []
    vector = Longs([logged(log, "first"), logged(log, "second")])
    swap_first_two(ffi.cast("void ***", vector.address())[0])
    vector.pop_back()
    assert log == ["first"]
    vector.clear()
    assert log == ["first", "second"]


def test_a_deallocator_in_a_ring_cannot_read_a_node_that_has_gone():
    seen = []

    class Ring(Node):
        @staticmethod
        def deallocate_memory(node):
            try:
                seen.append(node.next().value())
            except tfptr.NullPointerError:
                seen.append("gone")

    first, second = (Pointer.withDeallocator(Ring().value(7)) for _ in range(2))
    first.next(second)
    second.next(first)
    del first, second
    gc.collect()
    assert seen == [7, "gone"]


def test_each_deallocator_in_a_cycle_can_read_all_its_views():
    seen = []

    class Holder:
        def __init__(self):
            pointers = [LongPointer(3).put(value).deallocator(self) for value in (1, 2)]
            self.pointers, self.views = pointers, [each.asBuffer() for each in pointers]

        def deallocate(self):
            churn(24)
            seen.append([view[0] for view in self.views])

    Holder()
    gc.collect()
    assert seen == [[1, 2], [1, 2]]


def test_a_view_that_a_deallocator_keeps_stays_valid():
    views = []

    class Keeping(LongPointer):
        @staticmethod
        def deallocate_memory(pointer):
            views.append(pointer.numpy())

    Pointer.withDeallocator(Keeping(4).put(7)).close()
    churn(32)
    assert views[0][0] == 7


def test_a_deallocator_does_not_find_the_scope_that_is_going():
    seen, scope = [], PointerScope()
    LongPointer.adopt(foreign(8), 1, lambda address: seen.append(PointerScope.getInnerScope()))
    del scope
    assert seen == [None]


@pytest.mark.parametrize(
    "use",
    [
        "p.get(n)",
        "p.put(n, 1)",
        "p.put(0, n)",
        "p[n]",
        "p[n:] = [1]",
        "p[:] = [n]",
        "p.fill(n)",
        "p.getInt(n)",
    ],
)
def test_an_argument_that_closes_a_new_pointer_is_read_before_the_bytes(use):
    class Closing:
        def __index__(self):
            p.close()
            return 0

    p = BytePointer(1)
    with pytest.raises(tfptr.NullPointerError):
        exec(use, {"p": p, "n": Closing()})


def test_casts_do_not_call_a_subclass_s_new():
    class Counted(IntPointer):
        def __new__(cls, count):
            return super().__new__(cls)

    assert Counted(4).put(1, 7)[1:2].get() == 7


def test_defaults_must_be_as_long_as_the_struct():
    size = ffi.sizeof("struct inner")
    with pytest.raises(tfptr.ArgumentError, match=f"4096 bytes, but the struct has {size}"):

        class Long(tfptr.Struct, ctype=ffi.typeof("struct inner"), defaults=bytes(4096)): ...


def test_slices_of_empty_slices_make_no_chain():
    pointer = BytePointer(4)
    for _ in range(300_000):
        pointer = pointer[4:]
    assert pointer.numpy().size == 0


def test_changing_one_pointer_s_class_leaves_the_others_alone():
    class Own(BytePointer):
        __slots__ = ()

    pointer = Own(8)
    pointer.__class__ = tfptr.DoublePointer
    assert pointer.numpy().nbytes == Own(8).numpy().nbytes == 8


def test_a_buffer_s_own_code_never_runs_halfway_through_a_change():
    class Interrupting(bytearray):
        def __getattr__(self, name):
            raise KeyboardInterrupt

    vector = Longs([LongPointer(1).put(7)])
    with pytest.raises(KeyboardInterrupt):
        vector.push_back(LongPointer(Interrupting(8)))
    begin, end = ffi.cast("intptr_t *", vector.address())[0:2]
    assert (len(vector), end - begin, vector.get(0).get()) == (1, 8, 7)


FORK = """
import tfptr
import logging, os, time
def log(address):
    time.sleep(0.1)
    logging.getLogger("memory").debug("freed")
tfptr.LongPointer.adopt(4096, 1, log, background=True).close()
if not os.fork():
    os._exit(0)
print(os.wait()[1])
"""


def test_a_fork_goes_on_when_a_deallocator_needs_the_forker_s_lock(run_python):
    assert run_python(FORK, quiet=False).split() == ["0"]


def test_a_timeout_reaches_the_program_though_its_handler_has_uninstalled_itself():
    def once(*arguments):
        signal.signal(SIGNAL, signal.SIG_DFL)
        raise TimeoutError

    signal.signal(SIGNAL, once)
    with pytest.raises(TimeoutError):
        BytePointer.adopt(4096, 0, lambda address: signal.raise_signal(SIGNAL)).close()
        time.sleep(0.01)


@pytest.mark.parametrize(
    "holding", ["view = p.numpy()", "PointerPointer(Pointer.calloc(1, 8)).put(0, p).disown()"]
)
def test_a_deallocator_that_outlasts_python_loses_no_file_s_data(holding, tmp_path, run_python):
    run_python(f"""
        from tfptr import *
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("results")
        p = IntPointer.adopt(Pointer.malloc(8).disown(), 2, lambda address: None)
        {holding}
    """)
    assert (tmp_path / "log").read_text() == "results"


def test_a_trace_names_a_pin_in_memory_of_c():
    table = PointerPointer.adopt(foreign(8), 1)
    with tfptr.trace() as trace:
        table.put(0, BytePointer("x"))
    assert "pinned by a pointer stored in C's memory" in trace.report()
    table.put(0, None)
