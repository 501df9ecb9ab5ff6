"""What the tests of shared memory and of producers look at, and what their children run."""

import multiprocessing
import os
import re
import sys
import threading
import time

import cffi

import tfptr

METHODS = multiprocessing.get_all_start_methods()
FORK = multiprocessing.get_context("fork" if "fork" in METHODS else "spawn")
SHARED = "(memfd:|/dev/shm/)tfptr"  # as Linux shows it; the second is the plain POSIX build's
SMALL, LARGE = 10, 1 << 18  # elements: in a pool, and in a segment of their own

ffi = cffi.FFI()
ffi.cdef("struct point { int x; double y; }; struct node { struct node *next; };")


class Point(tfptr.Struct, ctype=ffi.typeof("struct point")): ...


class Node(tfptr.Struct, ctype=ffi.typeof("struct node")): ...


def descriptors(kind=""):
    """The paths of those whose targets match this pattern. Only Linux lists them."""
    found = []
    for name in os.listdir("/proc/self/fd") if sys.platform == "linux" else []:
        try:
            if re.search(kind, os.readlink(f"/proc/self/fd/{name}")):
                found.append(f"/proc/self/fd/{name}")
        except FileNotFoundError:
            continue
    return found


def mappings():
    with open("/proc/self/maps") as lines:
        return sum(bool(re.search(SHARED, line)) for line in lines)


def shared_bytes():
    """That the system holds for the memory that this process has open."""
    return sum(512 * os.stat(path).st_blocks for path in descriptors(SHARED))


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def nothing_is_shared():
    """As far as the system can tell."""
    return sys.platform != "linux" or not (descriptors(SHARED) or mappings())


def has_keeper(sender):
    with open("/proc/net/unix", errors="replace") as sockets:
        return f"@tfptr-keeper-{sender}-" in sockets.read()


def write(pointer, value):
    """Returns the length that it saw."""
    pointer[:] = [value] * len(pointer)
    return len(pointer)


def move(points):
    points[1].x(7).y(0.5)
    return points[1]


def make(count):
    return tfptr.IntPointer.shared(count).put(0, count)


def send_and_exit(queue, counts=(5,)):
    for count in counts:
        queue.put(make(count))


def send_from_last_thread(queue):
    def send():
        threading.main_thread().join()
        send_and_exit(queue)

    threading.Thread(target=send).start()


def hold(pointer, pipe):
    pipe.send(pointer[0])
    time.sleep(60)


def fill_own(results):
    results.send([tfptr.IntPointer.shared(1).put(0, 9) for _ in range(3)])
