"""Foreign memory: pointing at it, taking it over, and handing memory to C."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

import cython

from tfptr.core.allocation import announce, owning_share
from tfptr.core.c_api import (
    DONE,
    FREE_THREADED,
    Borrowed,
    Class,
    Done,
    Dynamic,
    T,
    atomic_add,
    call_one,
    i64,
    layout_in,
    nearest_i64,
    times,
)
from tfptr.core.finalizers import Finalizer, detach_cast, retire
from tfptr.core.holders import CData, links_in_c, links_of, move_links
from tfptr.core.layout import Layout, as_i64
from tfptr.core.memory import Memory, cleanup_of, new_memory, note_deallocator, obtain, on_release
from tfptr.core.pointer import Pointer
from tfptr.core.share import (
    CLOSABLE,
    COUNTED,
    FIXED,
    FOREIGN,
    MALLOC,
    MANAGED,
    Share,
    claim,
    close_share,
    disown_memory,
    foreign_share,
    is_unclaimed,
    members_ended,
    memory_of,
    name_owner,
    new_share,
    notes_of,
    root_of,
    same_extent,
    whole_of,
)
from tfptr.core.state import (
    bind,
    checked_end,
    new_pointer,
    null_error,
    pointer_to,
    position_address,
    share_in,
)
from tfptr.core.table import new_links
from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.runtime import ffi, lib

c_adopt = cython.declare(Dynamic, lib.tfp_py_adopt)
c_address = cython.declare(Dynamic, lib.tfp_py_address)
c_call_deallocator = cython.declare(Dynamic, lib.tfp_py_call_deallocator)
type_of = cython.declare(Dynamic, ffi.typeof)
pointer_type_seen = cython.declare(Dynamic, None)
buffer_over = cython.declare(Dynamic, ffi.buffer)
OwningCData = cython.declare(Dynamic, type(ffi.new("char *")))

# By id, each C function that has been found fit to be a deallocator: its address, the type that it
# takes unless that is any, and itself.
library_functions = cython.declare(dict[Any, Any], {})

functions_in_libraries = cython.declare(set[Any], set())


@cython.cfunc
@cython.inline
def is_bare(source: Any) -> cython.bint:
    """Whether it is an address that keeps nothing alive. cffi's other pointers are of
    subclasses."""
    return type(source) is CData or type(source) is int


@cython.cfunc
@cython.inline
def bare_type(source: Any) -> Any:
    """The type of a cffi pointer that keeps nothing alive; None for anything else."""
    global pointer_type_seen
    if type(source) is not CData:
        return None
    ctype = call_one(type_of, source)
    if ctype is not pointer_type_seen:
        if ctype.kind != "pointer":
            return None
        if not FREE_THREADED:  # where replacing a global would be a race
            pointer_type_seen = ctype
    return ctype


@cython.ccall
def cffi_extent(source: Any) -> tuple[int, int | None] | None:
    """The address in a cffi object, and the size of what is there if cffi knows it."""
    if bare_type(source) is not None:
        return call_one(c_address, source), None
    kind = call_one(type_of, source).kind if isinstance(source, CData) else None
    if kind == "array" or (kind == "pointer" and type(source) is OwningCData):
        return call_one(c_address, source), len(buffer_over(source))
    if kind in ("pointer", "function"):
        return int(ffi.cast("uintptr_t", source)), None
    if kind in ("struct", "union"):
        return call_one(c_address, ffi.addressof(source)), ffi.sizeof(source)
    return None


@cython.cfunc
@cython.inline
def borrowed_memory(source: Any) -> Memory:
    memory = new_memory(None, None if is_bare(source) else source)
    memory.is_borrowed = True
    return memory


@cython.ccall
def foreign_pointer(cls: Any, address: i64) -> Any:
    """A pointer of unknown size; None for null."""
    if not address:
        return None
    return pointer_to(cls, foreign_share(borrowed_memory(None), address), address)


@cython.ccall
def point_at(pointer: Pointer, source: Any, address: Any, size: Any) -> Done:
    """Points at the memory of a cffi or ctypes object. `size` is None if that does not know it."""
    start: i64 = as_i64(address, "the address")
    if not start:
        return DONE
    end: i64 = checked_end(start, size or 0)
    if size is None:
        bind(pointer, foreign_share(borrowed_memory(source), start), start, 0)
    else:
        share = new_share(CLOSABLE, borrowed_memory(source), start, end)
        bind(pointer, share, start, size // pointer._layout.size)


@cython.ccall
def borrow(cls: Any, source: Any, address: Any, size: Any, is_sized: cython.bint) -> Any:
    """`adopt` with no deallocator. `source` is a Pointer, or what the address came from."""
    pointer = new_pointer(cls)
    start: i64 = as_i64(address, "the address")
    end: i64 = checked_end(start, as_i64(size, "the size"))
    if isinstance(source, Pointer):
        given = share_in(source)
        root = root_of(given)
        if root.origin == MANAGED:
            root = same_extent(FIXED, given, open_memory(source, given), None)
    else:
        given = root = foreign_share(borrowed_memory(source), start)
    share = same_extent(CLOSABLE, given, None, root)
    share.start, share.end, share.is_sized = start, end, is_sized
    bind(pointer, share, start, (end - start) // pointer._layout.size)
    return pointer


@cython.cfunc
def open_memory(pointer: Pointer, share: Share) -> Memory:
    memory = memory_of(share)
    if memory is None or not pointer._address:
        raise null_error(pointer)
    return memory


def payload_of(pointer: Pointer, kind: Class[T]) -> T:
    """The Python side of an opaque object. A cast of other bytes cannot pass for one."""
    share = share_in(pointer)
    payload = open_memory(pointer, share).payload
    if not isinstance(payload, kind) or position_address(pointer) != share.start:
        raise ArgumentTypeError(
            f"this is only a cast of other bytes, not a real {type(pointer).__name__}"
        )
    return payload


@cython.ccall
def pin_of(pointer: Pointer) -> Memory:
    """The pointer's Memory. Raises if it is null."""
    return open_memory(pointer, share_in(pointer))


@cython.ccall
def take_address(
    cls: Any,
    source: Any,
    address: Any,
    size: Any,
    deallocator: Any,
    is_sized: cython.bint,
    in_background: cython.bint,
) -> Pointer:
    """An owner of `size` bytes. `deallocator` is a C function's address, or a finalizer."""
    pointer = new_pointer(cls)
    start: i64 = nearest_i64(address)
    end: i64 = checked_end(start, nearest_i64(size))
    arguments = (address, size, deallocator if type(deallocator) is int else 0)
    memory = new_memory(obtain(size, c_adopt, arguments), None if is_bare(source) else source)
    note_deallocator(memory)
    if type(deallocator) is not int:
        on_release(memory, deallocator)
    if in_background or memory.parent is not None:
        cleanup_of(memory).in_background = in_background
    if links_in_c.pages:
        move_links(links_in_c, memory, start, end)
    share = owning_share(memory, start, end - start, True)
    share.is_sized = is_sized
    bind(pointer, share, start, cython.cdiv(end - start, pointer._layout.size))
    announce(pointer, share)
    return pointer


@cython.cfunc
@cython.inline
def adopt_usual(cls: Any, address: Any, count: Any, deallocator: Any) -> Any:
    """For an address from C, and a Python function or a C function that has been checked before."""
    ctype: Dynamic = bare_type(address)
    if ctype is not None:
        address = call_one(c_address, address)
    source: Pointer | None = None
    if isinstance(address, Pointer) and share_in(address).origin == FOREIGN:
        source = address
        if share_in(source).is_sized or source._position or memory_of(share_in(source)) is None:
            return None
        address, ctype = source._address, source._layout.pointer_type
    length: i64 = 0 if count is None else nearest_i64(count) if type(count) is int else -1
    if type(address) is not int or not nearest_i64(address) or length < 0:
        return None
    size: i64 = times(length, cython.cast(Layout, layout_in(cls)).size)
    if deallocator is None:
        return borrow(cls, source, address, size, count is not None)
    function: Dynamic = 0
    if type(deallocator) is not FunctionType and type(deallocator) is not MethodType:
        known = library_functions.get(cython.cast(i64, cython.cast(Borrowed, deallocator)))
        if known is None:
            return None
        function, wanted, _ = cython.cast(tuple, known)
        if wanted is not None and wanted is not ctype:
            return None
    if source is None:
        free = function or Finalizer(deallocator, address)
        return take_address(cls, None, address, size, free, count is not None, False)
    finalizer = (
        Finalizer(c_call_deallocator, function, address, 0)
        if function
        else Finalizer(deallocator, address)
    )
    options = count is not None, False
    owner = take_pointer(new_pointer(cls), source, address, size, finalizer, options)
    notes_of(share_in(owner)).deallocator = function
    return owner


@cython.ccall
def keep_library(code: Any) -> cython.bint:
    """Keeps the library with this function loaded. False for a callback, which is in none."""
    if code not in functions_in_libraries and lib.tfp_py_keep_library(code):
        functions_in_libraries.add(code)
    return code in functions_in_libraries


def remember_function(function: Any, address: int, parameter: Any) -> None:
    if len(library_functions) < 256:
        library_functions[id(function)] = address, parameter, function


@cython.ccall
def take_pointer(
    pointer: Pointer, source: Pointer, address: Any, length: Any, finalizer: Finalizer, options: Any
) -> Pointer:
    """Makes `pointer` an owner of memory that `source` points to.

    With `options` of (is_sized, in_background) this is `adopt`, for memory with no owner. With
    None, `pointer` is `source`, and keeps its fields and its extent.
    """
    start, size = as_i64(address, "the address"), as_i64(length, "the size")
    checked_end(start, size)
    given = share_in(source)
    inner, root = open_memory(source, given), root_of(given)
    memory = new_memory(obtain(size, c_adopt, (start, size, 0)), inner)
    memory.payload = inner.payload
    is_claimed: cython.bint = root.origin != MANAGED and claim(inner)
    if options is not None and not is_claimed:
        raise ArgumentError("this memory already has an owner, which will free it")
    if is_claimed and inner.is_borrowed:  # from now on, what is stored in it goes when it does
        shared = links_of(inner, False)
        inner.is_borrowed = inner.is_beyond = False
        inner.links = new_links()
        if shared is not None:
            move_links(shared, inner, min(start, given.start), max(start + size, given.end))
    memory.links = links_of(inner, True)
    if root.origin == MALLOC and is_claimed:
        finalizer.heap_block = root.start, root.end - root.start
    # The source's casts and views are still about: it must end, and they must go, first.
    on_release(memory, Finalizer(retire, root, inner, finalizer) if is_claimed else finalizer)
    if options is None:
        share = owning_share(memory, given.start, given.end - given.start, True)
        share.is_sized = given.is_sized
        detach_cast(finalizer, given)
        with cython.critical_section(pointer):
            pointer._share = share
    else:
        share = owning_share(memory, start, size, True)
        share.is_sized, cleanup_of(memory).in_background = options
        bind(pointer, share, start, size // pointer._layout.size)
    share.is_readonly = given.is_readonly
    announce(pointer, share)
    return pointer


def deallocate(pointer: Pointer, frees: cython.bint) -> None:
    """JavaCPP's `deallocate`. As there, only the pointer that allocated can disown."""
    share = whole_of(share_in(pointer))
    memory = memory_of(share)
    if frees:
        del memory
        close_share(share, True)
    elif pointer._is_original and share.is_owner and memory is not None:
        disown_memory(memory)


def disown(pointer: Pointer) -> int:
    """Hands the memory to C for good. The pointer and its casts then only borrow it."""
    share = whole_of(share_in(pointer))
    memory = open_memory(pointer, share)
    if share.kind != COUNTED and not memory.is_disowned and not is_unclaimed(share):
        raise ArgumentError(f"this {type(pointer).__name__} does not own its memory")
    with cython.critical_section(share):
        was_owner: cython.bint = share.is_owner and share.memory is not None
        share.is_owner = False
        has_ended: cython.bint = share.kind == COUNTED and share.memory is None
    if has_ended:
        raise null_error(pointer)
    memory.is_claimed |= was_owner or memory.is_disowned
    if was_owner:
        disown_memory(memory)
        name_owner(memory, share)
    atomic_add(cython.address(members_ended), 1)
    return pointer._address
