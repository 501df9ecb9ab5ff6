"""Running, before a normal exit, the deallocators of pointers that are still open."""

from __future__ import annotations

import atexit
import gc
import sys
from _thread import get_ident
from functools import partial
from io import BufferedRandom, BufferedWriter, TextIOWrapper
from typing import Any

import cython

from tfptr.core.c_api import Dynamic
from tfptr.core.cycles import held_by, held_by_c, links_held_by
from tfptr.core.holders import links_in_c, objects_left_to_c
from tfptr.core.inbox import forget_backlog, serve_inbox
from tfptr.core.memory import (
    Memory,
    abandoned,
    deallocators_alive,
    inherit_deallocators,
    inherited_alive,
    inherited_serial,
)
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, Share, end_share, memory_of, new_share, notes_of
from tfptr.core.state import share_in
from tfptr.runtime import lib, register_at_fork

AT_EXIT = cython.declare(Dynamic, "Python is exiting, so its deallocator has run")
exiting_thread = cython.declare(Dynamic, None)


@cython.cfunc
def left_to_c(memories: list[Any]) -> set[Any]:
    """What C may use in its own exit handlers: all that it has been given, or can reach from
    that."""
    unseen = [each for each in memories if each.is_disowned] + held_by_c()
    found = set()
    while unseen:
        memory = unseen.pop()
        if memory is not None and memory not in found:
            found.add(memory)
            unseen += held_by(memory)
    return found


@cython.cfunc
def close_for_exit() -> list[Any]:
    """Ends every pointer that keeps a deallocator waiting. Views stay valid. The result holds the
    memories, oldest first."""
    gc.unfreeze()
    objects = [
        each for each in gc.get_objects() if issubclass(type(each), (Memory, Share, Pointer))
    ]
    holders: dict[Any, Any] = {}
    memories = [each for each in objects if isinstance(each, Memory)]
    memory: Memory
    for memory in memories:
        for held in held_by(memory):
            holders.setdefault(held, []).append(memory)
    spared = left_to_c(memories)
    unseen = [
        memory for memory in memories if memory.serial > inherited_serial and memory not in spared
    ]
    doomed = set(unseen)
    while unseen:
        for memory in holders.get(unseen.pop(), ()):
            if memory not in doomed and memory not in spared:
                doomed.add(memory)
                unseen.append(memory)
    # Links are left alone, so that what is stored in some memory outlasts its deallocator.
    links = {link for memory in memories for link in links_held_by(memory)}
    ended = new_share(FIXED, None, 0, 0)
    notes_of(ended).reason = AT_EXIT
    for each in objects:
        if (
            isinstance(each, Pointer)
            and share_in(each) in links
            and memory_of(share_in(each)) in doomed
        ):
            with cython.critical_section(each):
                cython.cast(Pointer, each)._share = ended
    for each in objects:
        if (
            isinstance(each, Share)
            and each not in links
            and cython.cast(Share, each).memory in doomed
        ):
            end_share(each, True, False, AT_EXIT)
    return sorted([(memory.serial, id(memory), memory) for memory in doomed])


def finish_deallocating() -> None:
    global exiting_thread
    exiting_thread = get_ident()
    lib.tfp_py_threads_close()
    serve_inbox()
    if deallocators_alive > inherited_alive:  # the search is slow in a large process
        memories = close_for_exit()
        while memories:
            memories.pop()
        gc.collect()


@cython.cfunc
def flush_files() -> cython.void:
    """A function that C or a NumPy view still holds keeps its module's globals, so Python will
    never close the files among them."""
    for each in gc.get_objects():
        if issubclass(type(each), (TextIOWrapper, BufferedWriter, BufferedRandom)):
            try:
                if each.seekable():  # a pipe could block
                    each.flush()
            except (OSError, ValueError):
                continue


@cython.final
@cython.cclass
class LastExitHandler:
    """`atexit` drops its handlers after it has called them all, so this waits for the ones that
    were registered before it too. They may still use their pointers."""

    was_called: cython.bint

    def __call__(self) -> None:
        self.was_called = True

    def __dealloc__(self) -> None:
        if self.was_called:
            finish_deallocating()
            if deallocators_alive or abandoned or objects_left_to_c or links_in_c.pages:
                flush_files()


def finish_in_child() -> None:
    """`multiprocessing` ends a child with `os._exit`. No file is flushed, since a forked child has
    a copy of what its parent has yet to write."""
    threading: Dynamic = sys.modules["threading"]
    if threading.main_thread().is_alive():  # older Pythons have yet to print an error, and to join
        threading._shutdown = partial(finish_after, threading._shutdown)
    else:
        finish_deallocating()


def finish_after(join_threads: Any) -> None:
    vars(sys.modules["threading"])["_shutdown"] = join_threads
    join_threads()
    finish_deallocating()


def finish_when_child_ends(utilities: Any) -> None:
    utilities.Finalize(None, finish_in_child, exitpriority=-1000)


def watch_multiprocessing() -> None:
    utilities = sys.modules.get("multiprocessing.util")
    if utilities is not None:
        utilities.register_after_fork(utilities, finish_when_child_ends)
        if sys.modules["multiprocessing.process"].parent_process() is not None:
            finish_when_child_ends(utilities)


def after_fork_in_child() -> None:
    inherit_deallocators()
    forget_backlog()
    watch_multiprocessing()


atexit.register(LastExitHandler())
register_at_fork(after_in_child=after_fork_in_child)
watch_multiprocessing()
