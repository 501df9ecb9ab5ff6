"""Pointers that `multiprocessing` passes by reference."""

import copy
import gc
import multiprocessing
import os
import pickle
import random
import weakref
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest

import tfptr
from tests.process import sharing
from tests.process.sharing import (
    FORK,
    LARGE,
    METHODS,
    SHARED,
    SMALL,
    Point,
    descriptors,
    shared_bytes,
    soon,
)
from tests.support import Ledger
from tfptr import BytePointer, FloatPointer, IntPointer

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.usefixtures("leaves_nothing_shared"),
]


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.mark.parametrize("method", METHODS)
def test_other_processes_write_to_the_same_memory(method):
    context = multiprocessing.get_context(method)
    early = IntPointer.shared(SMALL)
    child = context.Process(target=sharing.write, args=(early[2:4], 5))
    child.start()
    with ProcessPoolExecutor(1, context) as pool:
        assert pool.submit(sharing.make, 3).result().tolist() == [3, 0, 0]
        for size in SMALL, LARGE:
            pointer = FloatPointer.shared(size)
            assert pool.submit(sharing.write, pointer[1:-1], 2).result() == size - 2
            assert pointer.tolist() == [0, *[2] * (size - 2), 0]
            assert pool.submit(sharing.write, FloatPointer.shared(size), 1).result() == size
        points = Point.shared(2)
        pool.submit(sharing.move, points).result().x(8)
        assert (points[1].x(), points[1].y()) == (8, 0.5)
    child.join()
    assert early.tolist() == [0, 0, 5, 5, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("name", [name for name in tfptr.__all__ if name.endswith("Pointer")])
def test_every_typed_pointer_can_be_shared(name):
    cls = getattr(tfptr, name)
    if hasattr(cls, "uninitialized"):
        pointer = cls.shared(3)
        sent(pointer)[1] = True
        assert (type(pointer), pointer.tolist(), pointer.address() % 64) == (cls, [0, 1, 0], 0)


@pytest.mark.parametrize(
    "cls", [sharing.Node, tfptr.PointerPointer, tfptr.TF_Buffer, tfptr.PartialTensorShape]
)
def test_addresses_cannot_be_shared(cls):
    with pytest.raises(tfptr.ArgumentTypeError, match="holds addresses"):
        cls.shared(1)


@pytest.mark.parametrize("dtype", ["uint32", "float16", "complex64"])
def test_so_can_the_pointer_of_any_dtype(dtype):
    pointer = tfptr.Pointer.of(dtype).shared(2)
    with FORK.Pool(1) as pool:
        assert pool.apply(sharing.write, (pointer[1:], 3)) == 1
    assert pointer.tolist() == [0, 3] and type(sent(pointer)) is type(pointer)


def test_casts_views_and_later_classes_go_by_reference_with_their_fields(monkeypatch):
    pointer = IntPointer.shared(8)
    later = type("Later", (IntPointer,), {"__module__": sharing.__name__})
    monkeypatch.setattr(sharing, "Later", later, raising=False)
    cast = later(pointer).position(2).limit(5)
    cast.label = "mine"
    got = sent(cast).put(7)
    assert (type(got), got.label) == (later, "mine")
    assert (got.position(), got.limit(), got.capacity()) == (2, 5, 8)
    sent(BytePointer(pointer))[0] = 1
    sent(IntPointer(pointer.numpy()[7:]))[0] = 9
    assert pointer.tolist() == [1, 0, 7, 0, 0, 0, 0, 9]
    with pytest.raises(tfptr.BoundsError):
        sent(pointer[:2]).get(2)
    assert [len(sent(each)) for each in (pointer[3:3], IntPointer.shared(0))] == [0, 0]


def test_so_does_a_plain_pointer():
    pointer = BytePointer.shared(8)
    got = sent(tfptr.Pointer(pointer).position(2).limit(5))
    assert (type(got), got.position(), got.limit(), got.capacity()) == (tfptr.Pointer, 2, 5, 8)
    got.fill(1)
    assert pointer.tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
    with pytest.raises(tfptr.ArgumentTypeError, match="raw address"):
        sent(tfptr.Pointer(BytePointer(8)))


def test_sharing_keeps_no_class_alive():
    cls = type("Brief", (IntPointer,), {})
    cls.shared(1).close()
    reference = weakref.ref(cls)
    del cls
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_message_that_cannot_be_pickled_keeps_no_memory(size):
    with IntPointer.shared(size).put(4) as pointer:
        good = ForkingPickler.dumps(pointer)
        with pytest.raises(TypeError, match="generator"):
            ForkingPickler.dumps([pointer, pointer[1:], (it for it in ())])
    assert pickle.loads(good)[0] == 4
    soon(sharing.nothing_is_shared)


def test_a_read_only_pointer_goes_by_reference_and_stays_read_only():
    pointer = IntPointer.shared(2)
    view = pointer.numpy()
    view.flags.writeable = False
    got = sent(IntPointer(view))
    pointer[1] = 5
    assert got[1] == 5 and not got.numpy().flags.writeable


def test_a_pointer_that_is_closed_before_it_is_sent_says_what_to_do():
    pointer = IntPointer.shared(1)
    pointer.close()
    with pytest.raises(tfptr.NullPointerError, match="drop a pointer"):
        sent(pointer)


def test_a_pool_outlives_a_pointer_that_cannot_be_received():
    # With no GIL, a thread's warnings are caught only by the block that it was started in.
    with pytest.warns(RuntimeWarning, match="null pointer.*max_bytes"), FORK.Pool(1) as pool:
        Ledger().allow(100)
        assert pool.apply_async(sharing.make, (LARGE,)).get(20).isNull()
        assert pool.apply(sharing.make, (2,))[0] == 2


def test_a_lack_of_descriptors_is_called_that(run_python):
    script = """
    import resource, tfptr
    tfptr.BytePointer.shared(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    try:
        tfptr.BytePointer.shared(9 << 20)
    except OSError as error:
        print(error)
    """
    assert "Too many open files" in run_python(script)


def test_a_child_waits_for_what_it_passes_on():
    (inward, source), (outward, sink) = FORK.Pipe(), FORK.Pipe()
    child = FORK.Process(target=lambda: sink.send(source.recv()))
    child.start()
    inward.send(IntPointer.shared(LARGE).put(3))
    child.join(1.3)
    assert outward.recv()[0] == 3
    child.join()


def test_pickle_copy_and_other_pointers_stay_by_value():
    pointer, private = IntPointer.shared(1).put(3), IntPointer([3])
    copies = [pickle.loads(pickle.dumps(pointer)), copy.copy(pointer), copy.deepcopy(pointer)]
    for each in *copies, sent(private), sent(copies[0]):
        assert each[0] == 3
        each[0] = 4
    assert pointer[0] == private[0] == 3 and sent(IntPointer()).isNull()


def test_each_holder_owns_counts_and_pins():
    ledger = Ledger()
    with tfptr.PointerScope():
        pointer = IntPointer.shared(SMALL).put(6)
        assert ledger.change() == (40, 1, 0, 0)
        with tfptr.unscoped():
            other = sent(pointer)
    view = other.numpy()
    other.close()
    assert pointer.isNull() and view[0] == 6 and ledger.change() == (0, 0, 40, 1)
    with pytest.raises(tfptr.NullPointerError):
        sent(pointer)
    ledger.allow(100)
    for count in 100, 1 << 50, 1 << 60:
        with pytest.raises(tfptr.OutOfMemoryError):
            IntPointer.shared(count)


def test_it_has_no_name_and_only_its_user_can_open_it():
    before = os.listdir("/dev/shm")
    with FloatPointer.shared(LARGE):
        (path,) = descriptors(SHARED)
        assert os.stat(path).st_mode & 0o777 == 0o600 and os.stat(path).st_nlink == 0
        assert os.listdir("/dev/shm") == before and not os.get_inheritable(int(path.split("/")[-1]))


@pytest.mark.parametrize("size", [1, 5000, 100_000])
def test_thousands_need_few_descriptors(size):
    with FORK.Pool(1) as pool:
        pointers = [BytePointer.shared(size) for _ in range(3000)]
        assert pool.starmap(sharing.write, [(each[:1], 1) for each in pointers]) == [1] * 3000
    assert len(descriptors(SHARED)) < 80 and all(each[0] == 1 for each in pointers)


@pytest.mark.parametrize("count", [1, 25_000])
def test_so_do_thousands_that_a_worker_makes_and_drops_one_by_one(count):
    with FORK.Pool(1) as pool:
        pointers = [pool.apply(sharing.make, (count,)) for _ in range(2000)]
        assert len(descriptors("memfd:tfptr")) < 30 and all(each[0] == count for each in pointers)
        del pointers
        soon(lambda: pool.apply(sharing.nothing_is_shared))


def test_small_ones_give_their_pages_back_and_spare_their_neighbours():
    rng, kept = random.Random(0), []
    for number in range(20_000):
        pointer = BytePointer.shared(rng.choice([1, 100, 4096, 20_000])).fill(number % 100 + 1)
        if number % 3 == 0:
            pointer = sent(pointer[len(pointer) // 2 :])
        if number % 500 == 0:
            kept.append((pointer, number % 100 + 1))
    assert all({*pointer} == {value} for pointer, value in kept)
    assert shared_bytes() < 2 << 20


def test_a_forked_child_keeps_what_its_parent_drops_and_allocates_apart():
    pointer, (ours, theirs) = IntPointer.shared(5000).fill(1), FORK.Pipe()

    def child():
        theirs.recv()
        sharing.fill_own(theirs)
        theirs.send(pointer[2500])

    process = FORK.Process(target=child)
    process.start()
    fresh = IntPointer.shared(1)
    pointer.close()
    ours.send(None)
    assert [each[0] for each in ours.recv()] == [9] * 3
    assert ours.recv() == 0x01010101 and fresh[0] == 0
    process.join()


def test_a_killed_holder_leaves_nothing():
    def in_system():
        with open("/proc/meminfo") as lines:
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith("Shmem:"))

    context = multiprocessing.get_context("spawn")
    pointer, (ours, theirs) = BytePointer.shared(256 << 20).fill(1), context.Pipe()
    child = context.Process(target=sharing.hold, args=(pointer, theirs))
    child.start()
    pointer.close()
    assert ours.recv() == 1
    soon(sharing.nothing_is_shared)
    held = in_system()
    child.kill()
    child.join()
    soon(lambda: in_system() < held - (128 << 20))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_last_holder_of_a_pool_frees_the_pages_of_a_killed_one(method, on_memfd):
    context = multiprocessing.get_context(method)
    kept, spare = BytePointer.shared(9000).fill(7), BytePointer.shared(1)
    many, (ours, theirs) = [BytePointer.shared(50_000).fill(1) for _ in range(200)], context.Pipe()
    child = context.Process(target=sharing.hold, args=([0, kept, *many], theirs))
    child.start()
    ours.recv()
    later = many.pop()
    del many
    assert shared_bytes() > 9 << 20
    child.kill()
    child.join()
    spare.close()
    assert shared_bytes() < 300_000 and {*kept} == {7} and {*later} == {1}
    before = shared_bytes()
    later.close()
    assert shared_bytes() < before - 40_000


def test_a_pool_frees_the_pages_of_a_killed_maker(on_memfd):
    def maker():
        many = [BytePointer.shared(50_000).fill(1) for _ in range(200)]
        theirs.send(many[:2])
        theirs.recv()

    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=maker)
    child.start()
    kept, spare = ours.recv()
    child.kill()
    child.join()
    spare.close()
    assert shared_bytes() < 300_000 and {*kept} == {1}


def test_a_grandchild_that_has_closed_its_descriptors_keeps_its_pages():
    def child():
        if not os.fork():
            os.closerange(3, theirs.fileno())
            os.closerange(theirs.fileno() + 1, 4096)
            theirs.send(None)
            theirs.recv()
            theirs.send({*pointer})
            os._exit(0)

    neighbour, pointer = BytePointer.shared(1), BytePointer.shared(50_000).fill(1)
    ours, theirs = FORK.Pipe()
    process = FORK.Process(target=child)
    process.start()
    ours.recv()
    process.join()
    pointer.close()
    ours.send(None)
    assert ours.recv() == {1}
    neighbour.close()


def test_a_child_stays_until_what_it_sent_is_received():
    queue = FORK.Queue()
    child = FORK.Process(target=sharing.send_and_exit, args=(queue,))
    child.start()
    child.join(0.3)
    assert queue.get(timeout=30)[0] == 5
    child.join(5)
    assert child.exitcode == 0
    with FORK.Pool(1, maxtasksperchild=1) as pool:
        assert [each[0] for each in pool.map(sharing.make, [1, 2, LARGE], 1)] == [1, 2, LARGE]


def test_what_a_killed_child_sent_has_gone():
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=sharing.fill_own, args=(theirs,))
    child.start()
    data = ours.recv_bytes()
    child.kill()
    child.join()
    with pytest.raises(tfptr.NullPointerError, match="ended before it was received"):
        pickle.loads(data)


def test_many_on_their_way_are_freed_when_they_have_come_and_gone():
    neighbour = IntPointer.shared(1)
    messages = [ForkingPickler.dumps(IntPointer.shared(1024).put(it)) for it in range(5000)]
    assert [pickle.loads(each)[0] for each in reversed(messages)] == list(range(5000))[::-1]
    soon(lambda: shared_bytes() < 1 << 20)
    neighbour.close()


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)(), reason="only root can become another user")
def test_another_user_gets_neither_memory_nor_a_way_into_a_queue():
    def stranger():
        os.setuid(65534)
        with pytest.raises(PermissionError):
            theirs.recv()
        with pytest.raises(tfptr.CancelledError):
            theirs.recv().enqueue(1)

    queue, (ours, theirs) = tfptr.PaddingFIFOQueue([int], shapes=[[]]), FORK.Pipe()
    producer = queue.producer()
    IntPointer.shared(1).close()  # the stranger may not be able to import anything
    child = FORK.Process(target=stranger)
    child.start()
    ours.send_bytes(message := ForkingPickler.dumps(IntPointer.shared(1)))
    ours.send(producer)
    child.join(30)
    assert child.exitcode == 0 and not queue.is_closed() and not queue.size()
    pickle.loads(message)


def test_a_message_that_is_loaded_twice_frees_nothing_early():
    neighbour, pointer = IntPointer.shared(1), IntPointer.shared(5000).fill(1)
    data = bytes(ForkingPickler.dumps(pointer))
    for _ in range(3):
        pickle.loads(data).close()
    assert pointer[2500] == 0x01010101
    pointer.close()
    with pytest.raises(tfptr.NullPointerError, match="has gone"):
        pickle.loads(data)
    neighbour.close()
