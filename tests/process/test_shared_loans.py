"""Shared memory whose message is received late, again and again, or never."""

import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler

import pytest

from tests.process import sharing
from tests.process.sharing import FORK, LARGE, METHODS, SMALL, descriptors, has_keeper, soon
from tfptr import BytePointer, IntPointer
from tfptr.pointers import keeper

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.usefixtures("leaves_nothing_shared"),
]


def faults_to_fill(pointer):
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    pointer.fill(1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def test_a_worker_keeps_its_mapping_between_tasks_and_then_lets_go(on_memfd):
    with FORK.Pool(1) as pool:
        pointer = BytePointer.shared(4 << 20)
        faults = [pool.apply(faults_to_fill, (pointer,)) for _ in range(10)]
        assert min(faults) < 30
        soon(lambda: pool.apply(sharing.nothing_is_shared))


def test_the_last_holder_frees_the_pages_that_a_worker_still_has_mapped(on_memfd):
    with FORK.Pool(1) as pool:
        pointer = BytePointer.shared(9 << 20)
        pool.apply(faults_to_fill, (pointer,))
        with open(descriptors(sharing.SHARED)[0], "rb") as memory:
            pointer.close()
            soon(lambda: os.fstat(memory.fileno()).st_blocks * 512 < 1 << 20)


@pytest.mark.parametrize("method", METHODS)
def test_a_child_can_be_joined_before_its_messages_are_received(method, on_memfd):
    context = multiprocessing.get_context(method)
    queue = context.Queue()
    child = context.Process(target=sharing.send_and_exit, args=(queue, [SMALL, LARGE, 3]))
    child.start()
    child.join(20)
    assert child.exitcode == 0
    for size in SMALL, LARGE, 3:
        assert has_keeper(child.pid) and queue.get(timeout=20).tolist()[:2] == [size, 0]
    soon(lambda: not has_keeper(child.pid))


@pytest.mark.parametrize("method", METHODS)
def test_the_keeper_outlasts_the_process_object(method, on_memfd):
    context = multiprocessing.get_context(method)
    queue = context.SimpleQueue()
    child = context.Process(target=sharing.send_and_exit, args=(queue,))
    child.start()
    child.join()
    child.close()
    time.sleep(0.1)
    assert queue.get()[0] == 5


@pytest.mark.parametrize("method", METHODS)
def test_what_a_thread_sends_after_the_target_has_returned_is_kept(method, on_memfd):
    context = multiprocessing.get_context(method)
    queue = context.SimpleQueue()
    child = context.Process(target=sharing.send_from_last_thread, args=(queue,))
    child.start()
    child.join(20)
    assert child.exitcode == 0 and queue.get()[0] == 5


@pytest.fixture
def run_in_container(request, on_memfd):
    """Starts a script as the first process of a new namespace of process ids."""
    command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("no namespace can be made here")
    return lambda script: subprocess.Popen(
        [*command, sys.executable, "-c", textwrap.dedent(script)],
        cwd=request.config.rootpath,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


def test_containers_keep_their_keepers_apart_and_collect_them(run_in_container):
    script = """
    import os, sys
    from tests.process.sharing import FORK, make, send_and_exit, soon
    queue = FORK.SimpleQueue()
    child = FORK.Process(target=send_and_exit, args=(queue,))
    child.start()
    child.join(20)
    print(child.exitcode, flush=True)
    sys.stdin.read()
    assert queue.get()[0] == 5

    def is_alone_after_a_message():
        queue.put(make(1))
        queue.get()
        return [*filter(str.isdigit, os.listdir("/proc"))] == ["1"]

    soon(is_alone_after_a_message)
    """
    with run_in_container(script) as first, run_in_container(script) as second:
        assert first.stdout.readline() == second.stdout.readline() == b"0\n"
    assert first.returncode == second.returncode == 0


def test_the_keeper_ends_with_the_parent(run_python, on_memfd):
    script = """
    from tests.process.sharing import FORK, has_keeper, send_and_exit
    queue = FORK.Queue()
    child = FORK.Process(target=send_and_exit, args=(queue,))
    child.start()
    child.join()
    assert has_keeper(child.pid)
    print(child.pid)
    """
    child = int(run_python(script))
    soon(lambda: not has_keeper(child))


def test_a_child_that_can_start_no_keeper_waits(monkeypatch, on_memfd):
    monkeypatch.setattr(keeper, "start", lambda *_: False)
    queue = FORK.Queue()
    child = FORK.Process(target=sharing.send_and_exit, args=(queue,))
    child.start()
    child.join(0.3)
    assert child.is_alive() and queue.get(timeout=20)[0] == 5
    child.join()


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_pool_that_is_terminated_with_tasks_pending_keeps_nothing(size, on_memfd):
    def abandon_tasks():
        with FORK.Pool(1, time.sleep, (60,)) as pool:
            for _ in range(20):
                pool.apply_async(len, (IntPointer.shared(size),))
            soon(pool._taskqueue.empty)

    abandon_tasks()
    gc.collect()
    soon(sharing.nothing_is_shared)


def test_nor_does_an_executor_that_breaks(on_memfd):
    with ProcessPoolExecutor(1, FORK) as pool:
        worker = pool.submit(os.getpid).result()
        os.kill(worker, signal.SIGSTOP)
        job = pool.submit(len, IntPointer.shared(LARGE))
        soon(pool._call_queue._reader.poll)
        os.kill(worker, signal.SIGKILL)
        assert isinstance(job.exception(20), BrokenProcessPool)
    del job
    soon(sharing.nothing_is_shared)


@pytest.mark.parametrize("make", [FORK.Queue, FORK.SimpleQueue])
def test_nor_does_a_queue_that_is_dropped(make, on_memfd):
    queue, other = make(), ForkingPickler.dumps(kept := IntPointer.shared(LARGE).put(4))
    for each in IntPointer.shared(SMALL), IntPointer.shared(LARGE), kept:
        queue.put(each)
    del queue, each, kept
    soon(lambda: len(descriptors(sharing.SHARED)) == 1)
    assert pickle.loads(other)[0] == 4


def test_nor_does_the_keeper_of_a_queue_that_is_dropped(on_memfd):
    queue = FORK.SimpleQueue()
    child = FORK.Process(target=sharing.send_and_exit, args=(queue,))
    child.start()
    child.join()
    assert has_keeper(child.pid)
    del queue
    soon(lambda: not has_keeper(child.pid))


@pytest.mark.parametrize("duplex", [False, True])
def test_nor_does_a_message_to_an_end_that_has_closed(duplex, on_memfd):
    reader, writer = FORK.Pipe(duplex)
    reader.close()
    with writer, pytest.raises(BrokenPipeError):
        writer.send(IntPointer.shared(LARGE))
    soon(sharing.nothing_is_shared)


def test_a_message_stays_while_any_process_could_read_it():
    reader, writer = FORK.Pipe(duplex=False)
    writer.send(IntPointer.shared(LARGE).put(4))
    writer.close()
    if sys.platform == "linux":
        Connection(os.dup(reader.fileno()), writable=False).close()
    assert reader.recv()[0] == 4
