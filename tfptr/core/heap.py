"""Memory from the C library's heap, which C code can take over."""

from __future__ import annotations

from typing import Any

import cython

from tfptr.core.access import copy
from tfptr.core.adoption import c_call_deallocator, open_memory
from tfptr.core.allocation import tell_tracers
from tfptr.core.c_api import (
    Class,
    Dynamic,
    P,
)
from tfptr.core.finalizers import Finalizer, being_released
from tfptr.core.memory import new_memory
from tfptr.core.pointer import Pointer
from tfptr.core.share import FIXED, MALLOC, Share, free_later, is_unclaimed, new_share, root_of
from tfptr.core.state import null_error, pointer_to, position_address, share_in
from tfptr.errors import ArgumentError
from tfptr.runtime import MAX_SIZE, lib

libc_free = cython.declare(Dynamic, lib.tfp_py_libc_free())


def malloc(cls: Class[P], size: Any, zeroed: Any) -> P | None:
    """It has no owner, so that C code can take it over. None if the C library refuses."""
    address = lib.tfp_py_malloc(size, zeroed) if size <= MAX_SIZE else 0
    if not address:
        return None
    memory = new_memory(None, None)
    share = new_share(FIXED, memory, address, address + size)
    share.origin, memory.is_disowned = MALLOC, True
    pointer = pointer_to(cls, share, address)
    try:
        tell_tracers(pointer)
    except BaseException:
        free(pointer)
        raise
    return pointer


@cython.cfunc
def heap_block_of(pointer: Pointer, caller: Any) -> Share:
    share = share_in(pointer)
    open_memory(pointer, share)
    root = root_of(share)
    if root.origin == MALLOC and not is_unclaimed(root):
        raise ArgumentError(
            f"{caller}() takes only memory from malloc that is not adopted or disowned"
        )
    if root.origin != MALLOC:
        raise ArgumentError(
            f"{caller}() takes only memory from malloc, calloc or realloc; close() an owning "
            "pointer, and adopt() foreign memory with its deallocator"
        )
    if position_address(pointer) != root.start:
        raise ArgumentError(f"{caller}() needs the start of the allocation, not a pointer into it")
    return root


@cython.ccall
def free(pointer: Pointer) -> cython.void:
    """A deallocator that was given malloc'ed memory may free it too, once."""
    if not is_unclaimed(share_in(pointer)):
        size = being_released.pop(position_address(pointer), None)
        if size is not None:
            c_call_deallocator(libc_free, position_address(pointer), size)
            return
    root = heap_block_of(pointer, "free")
    finalizer = Finalizer(c_call_deallocator, libc_free, root.start, root.end - root.start)
    if not free_later(root, finalizer, "it has been freed"):
        raise null_error(pointer)


def realloc(cls: Class[P], pointer: Pointer, size: Any) -> P | None:
    """Always moves, since views may still be using the old bytes."""
    old = heap_block_of(pointer, "realloc")
    moved = malloc(cls, size, False)
    if moved is not None:
        try:
            copy(moved, 0, pointer, min(size, old.end - old.start))
            free(pointer)
        except BaseException:
            free(moved)
            raise
    return moved
