"""Who frees a TF_Buffer's data, and when. It is compiled, so no interrupt can stop a release
halfway.

The struct's three fields can be moved, copied and overwritten one by one, so a deallocator is never
simply called: `release_data` first asks whose memory the data is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core import (
    Code,
    Memory,
    disown_memory,
    foreign_share,
    free_later,
    is_from_malloc,
    is_part,
    is_unclaimed,
    keep_library,
    link_at,
    memory_of,
    obtain,
    own_block,
    owning_share,
    pointer_to,
    relink,
    revoke,
    root_of,
    run_each,
    share_at,
)
from tfptr.core.c_api import Dynamic
from tfptr.pointers import LIBC_FREE, Pointer
from tfptr.runtime import lib

if TYPE_CHECKING:
    from tfptr.framework.buffer import TF_Buffer

SIZE = cython.declare(cython.longlong, 24)
DATA = cython.declare(cython.int, 0)
LENGTH = cython.declare(cython.int, 1)
DEALLOCATOR = cython.declare(cython.int, 2)

RUNTIME_FREE = cython.declare(cython.ulonglong, lib.tfp_py_buffer_deallocator())
FREED = cython.declare(str, "its buffer's deallocator has been run on it")

# The payloads of data that tfptr copied, and of foreign data that only its buffer knew of.
COPIED = cython.declare(object, object())
PUT_BY_C = cython.declare(object, object())

c_copy = cython.declare(Dynamic, lib.tfp_py_buffer_copy)
c_size = cython.declare(Dynamic, lib.tfp_py_size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def fields_at(element: cython.longlong) -> cython.p_ulonglong:
    return cython.cast(cython.p_ulonglong, element)


def allocate_buffers(subject: Any, count: Any, capacity: Any) -> TF_Buffer:
    """`subject` is the pointer that is to own them, or its class."""
    block = obtain(count * SIZE, lib.tfp_py_buffers, (count,))
    return own_block(subject, block, count * SIZE, capacity, observers)  # type: ignore[no-any-return]


def allocate_filled(cls: Any, contents: Any) -> TF_Buffer:
    """One buffer with a copy of `contents`, which are bytes or a `core.View`."""
    if type(contents) is bytes:
        address: Dynamic = cython.cast(cython.longlong, cython.cast(cython.p_char, contents))
        size: Dynamic = len(contents)
    else:
        address, size = contents.address, contents.size
    block = obtain(size, c_copy, (address, size))
    return own_block(cls, block, SIZE, 0, observers)  # type: ignore[no-any-return]


def link_elements(memory: Any, address: Any, size: Any) -> None:
    """Before some of the bytes are copied or overwritten, notes what C code has put there."""
    start: cython.longlong = memory.block
    end: cython.longlong = min(address + size, start + c_size(memory.block))
    element: cython.longlong = start + max(0, address - start) // SIZE * SIZE
    while element < end:
        if fields_at(element)[DATA]:
            link_data(memory, element)
        element += SIZE


@cython.cfunc
def link_data(memory: Any, element: Any) -> Any:
    """The share of a buffer's data, which all its aliases then have in common; None if it is
    null."""
    fields = fields_at(element)
    data, earlier = fields[DATA], link_at(memory, element)
    if not data or (share := share_at(memory, element)) is not None:
        return share if data else None
    block = lib.tfp_py_pin(data) if is_unseen_copy(memory, element) else 0
    if block:
        share = owning_share(Memory(block, None, COPIED), data, c_size(block), False)
        # This link says that the copy has been seen, even if raw bytes are written over the other.
        relink(memory, element + 8 * DEALLOCATOR, foreign_share(Memory(), RUNTIME_FREE))
    else:
        is_possible = data < 1 << 57 and fields[LENGTH] < 1 << 57
        address = cython.cast(cython.longlong, data)
        share = foreign_share(Memory(None, None, PUT_BY_C), address, fields[LENGTH] * is_possible)
    leave_to_c(earlier if relink(memory, element, share) else share)
    return share_at(memory, element)


@cython.cfunc
def is_unseen_copy(memory: Any, element: Any) -> cython.bint:
    """Whether the fields are still as the runtime filled them."""
    if fields_at(element)[DEALLOCATOR] != RUNTIME_FREE:
        return False
    return link_at(memory, element) is None and link_at(memory, element + 8 * DEALLOCATOR) is None


@cython.cfunc
def leave_to_c(share: Any) -> cython.void:
    """C code has taken our copy out of the buffer, and with it the duty to free it."""
    memory = share and memory_of(share)
    if memory is not None and memory.payload is COPIED:
        disown_memory(memory, False)


def release_elements(memory: Any) -> None:
    """For a Memory that is going. The runtime itself sees to buffers that Python has never read."""
    element: cython.longlong = memory.block
    end: cython.longlong = element + c_size(memory.block)
    while element < end:
        is_used = fields_at(element)[DEALLOCATOR] or link_at(memory, element) is not None
        if is_used and not is_unseen_copy(memory, element):
            release_element(memory, element, not memory.is_closed, True)
        element += SIZE


@cython.ccall
def release_element(memory: Any, element: Any, was_dropped: Any, is_unraisable: Any) -> None:
    """Runs one buffer's deallocator, if it has one, and clears that field."""
    fields, field = fields_at(element), element + 8 * DEALLOCATOR
    entry = fields[DEALLOCATOR]
    if not fields[DATA]:
        leave_to_c(link_at(memory, element))
    function = share_at(memory, field) if entry else None
    holder = None if function is None else memory_of(function)
    code = holder.payload if holder is not None and isinstance(holder.payload, Code) else None
    is_function = code is not None or (entry != 0 and keep_library(entry))  # else raw bytes
    data = link_data(memory, element) if is_function else None
    fields[DEALLOCATOR] = 0
    if is_function:
        release_data(code, entry, data, fields[DATA], fields[LENGTH], was_dropped, is_unraisable)


@cython.ccall
def release_data(
    code: Any,
    entry: Any,
    data: Any,
    address: Any,
    length: Any,
    was_dropped: Any,
    is_unraisable: Any,
) -> Any:
    """Runs a deallocator now, or when the data's last pin goes. False if it must not be run.

    If the buffer was dropped and not closed, the pointers that were read from it stay usable.
    """
    python = code and code.python
    if data is None:
        call(code, entry, None, address, length, is_unraisable)
        return True
    memory, root = memory_of(data), root_of(data)
    if memory is None:
        return False
    if entry == RUNTIME_FREE:
        is_ours = memory.payload is COPIED and is_part(root) and address == root.start
        if is_ours and not was_dropped:
            revoke(root, FREED)
        elif is_ours:
            lib.tfp_py_close(memory.block)  # its bytes count as pinned, if a view still holds them
        return is_ours
    is_heap_block = is_from_malloc(data)
    if is_unclaimed(data) and not (is_heap_block and python):
        if is_heap_block and address != root.start:
            return False
        last = LastCall(code, entry, data.start, data.end, address, length)
        return free_later(data, last, None if was_dropped and memory.payload is PUT_BY_C else FREED)
    # The data has an owner that will free it. A function that the user chose is told; one that is
    # known to free, or that came with other data, would corrupt a heap.
    if code is None or entry == LIBC_FREE or memory.payload is PUT_BY_C:
        return False
    call(code, entry, data, address, length, is_unraisable)
    return True


@cython.cfunc
def call(
    code: Any, entry: Any, data: Any, address: Any, length: Any, is_unraisable: Any
) -> cython.void:
    if code is None or code.python is None:
        lib.tfp_py_call_deallocator(entry, address, length)
    elif is_unraisable:
        run_each([code.python], (data and pointer_to(Pointer, data, address), length))
    else:
        code.python(data and pointer_to(Pointer, data, address), length)


@cython.final
@cython.cclass
class LastCall:
    """A finalizer. Every other pointer to the data has ended, so the deallocator gets a new one."""

    arguments: tuple[Any, ...]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, memory: Any) -> None:
        code, entry, start, end, address, length = self.arguments
        data = foreign_share(memory, start, end - start)
        call(code, entry, data, address, length, True)
        revoke(data, FREED)


observers = cython.declare(tuple[Any, ...], (link_elements, release_elements))
