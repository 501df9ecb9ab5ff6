"""`Handle`: a C library's object, with its destructor, its children and what it lends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

import cython

from tfptr.core.access import checked_link, view_at_position
from tfptr.core.adoption import c_adopt, open_memory, pin_of
from tfptr.core.allocation import announce, owning_share
from tfptr.core.c_api import (
    Class,
    Done,
    Dynamic,
    P,
    Py_REFCNT,
    Switch,
    call_one,
    i64,
    referent,
    thread_serial,
    times,
)
from tfptr.core.calls import Function
from tfptr.core.conversion import verdict_on
from tfptr.core.inbox import deliver_messages
from tfptr.core.interrupts import is_interrupt, raise_first
from tfptr.core.layout import as_i64
from tfptr.core.memory import Guard, Memory, new_memory, obtain, on_release
from tfptr.core.pointer import Pointer, from_buffer
from tfptr.core.share import (
    CLOSABLE,
    FIXED,
    Share,
    claim,
    close_share,
    end_share,
    is_unclaimed,
    memory_of,
    new_share,
    revoke,
    root_of,
    whole_of,
)
from tfptr.core.state import (
    as_pointer,
    bind,
    cast_from,
    checked_end,
    concrete_class,
    layout_of,
    pointer_to,
    position_address,
    share_in,
)
from tfptr.errors import ArgumentError, InUseError, NullPointerError
from tfptr.runtime import MISSING, as_flag, ffi, lib

if TYPE_CHECKING:
    from typing import ClassVar, SupportsIndex

c_pointer = cython.declare(Dynamic, lib.tfp_py_pointer)


@cython.final
@cython.cclass
class Destructor:
    """`function` takes a `pointer_type`, or the address of one if there is a `reference_type`."""

    function: Any
    pointer_type: Any
    reference_type: Any
    address: i64  # of the C function, if it is one

    def __init__(self, function: Any, pointer_type: Any, reference_type: Any, address: i64) -> None:
        self.function, self.address = function, address
        self.pointer_type, self.reference_type = pointer_type, reference_type


def destroy(memory: Memory) -> None:
    """A handle's finalizer. If `close()` is waiting for it, that gets the outcome."""
    guard: Guard = cython.cast(Guard, memory.guard)
    destructor: Destructor = guard.destructor
    if destructor is None:
        return
    argument, function = call_one(c_pointer, guard.address), destructor.function
    if destructor.reference_type is not None:
        argument = ffi.new(destructor.reference_type, argument)
    elif type(function) is not Function:
        argument = ffi.cast(destructor.pointer_type, argument)
    if type(function) is Function or type(getattr(function, "func", None)) is Function:
        guard.destructor = None  # an interrupt on entry would be to a callback, after C has begun
    try:
        result = function(argument)
    except BaseException as error:
        if guard.closer != thread_serial() or is_interrupt(error):
            raise
        guard.failure = error
    else:
        guard.result = result if guard.closer == thread_serial() else None


@cython.cfunc
def guard_of(memory: Memory) -> Guard:
    if memory.guard is None:
        made: Guard = Guard.__new__(Guard)
        with cython.critical_section(memory):
            if memory.guard is None:
                memory.guard = made
    return cython.cast(Guard, memory.guard)


@cython.cfunc
def owner_in(guard: Guard) -> Share | None:
    with cython.critical_section(guard):
        owner = guard.owner
    return None if owner is None else referent(owner)


@cython.cfunc
def own_handle(handle: Handle, address: i64, parent: Memory | None, is_child: cython.bint) -> Done:
    """If this raises, the destructor has run or the handle has it."""
    memory, guard = new_memory(None, parent), cython.cast(Guard, Guard.__new__(Guard))
    memory.guard, guard.address = guard, address
    guard.destructor = handle._layout.destructor
    if guard.destructor is not None:
        on_release(memory, destroy)
        memory.block = obtain(0, c_adopt, (address, 0, 0))
    share = owning_share(memory, address, 0, True)
    guard.owner = ref(share)
    is_orphan: cython.bint = False
    if parent is not None and is_child:
        elder = guard_of(parent)
        first: dict[Any, Any] = {}
        with cython.critical_section(elder):
            if elder.children is None:
                elder.children = first
            guard.siblings, is_orphan = elder.children, elder.is_closed
            guard.siblings[guard] = None
    bind(handle, share, address, 0)
    replace_parent(handle, None)
    announce(handle, share)
    if is_orphan:  # its parent was closed during the call that made it
        close_share(share, True)


@cython.cfunc
def replace_parent(handle: Handle, parent: Pointer | None) -> Done:
    with cython.critical_section(handle):
        replaced, handle._pending = handle._pending, parent
    del replaced


@cython.cfunc
def family_of(guard: Guard) -> list[Any]:
    """It and all that depend on it, each before its own dependants."""
    family: list[Any] = [guard]
    for guard in family:
        with cython.critical_section(guard):
            loans, children = guard.loans, guard.children
        if children is not None:
            family += children
        if loans is not None:
            family.append(loans)
    return family


@cython.cfunc
def check_unpinned(family: list[Any], handle: Handle, action: Any) -> Done:
    guard: Guard
    for guard in family:
        if guard.pins:
            deliver_messages()  # Arrow and TensorFlow let go of their views by message
        if guard.pins:
            holder = "a view, a cdata or a stored pointer"
            held = "it" if guard is family[0] and guard.address != 0 else "what depends on it"
            raise InUseError(f"cannot {action} this {type(handle).__name__}: {holder} holds {held}")


@cython.cfunc
def end_family(family: list[Any], reason: Any) -> Any:
    """Ends dependants first. Returns the result of the first one's destructor, if that ran."""
    guard: Guard
    failures: list[Any] = []
    result: Dynamic = None
    for guard in reversed(family):
        with cython.critical_section(guard):
            is_ours: cython.bint = not guard.closer
            guard.is_closed = guard.address != 0
            guard.closer = guard.closer or thread_serial()
        share = owner_in(guard)
        if share is not None:
            end_share(share, True, True, None if guard is family[0] and guard.is_closed else reason)
        share, result = None, None
        if is_ours:
            result, guard.result = guard.result, None
            if guard.failure is not None:
                failures.append(guard.failure)
            guard.failure, guard.closer = None, 0
    if failures:
        raise_first(failures)
    return result


@cython.cfunc
def lent_share(memory: Memory, address: i64) -> Share:
    """A share of unknown size. All that a handle has lent since `invalidate` have one parent."""
    guard = guard_of(memory)
    if guard.loans is None:
        made: Guard = Guard.__new__(Guard)
        with cython.critical_section(guard):
            if guard.loans is None:
                guard.loans = made
    loans: Guard = cython.cast(Guard, guard.loans)
    root = owner_in(loans)
    if root is None or memory_of(root) is None:
        loan = new_memory(None, memory)
        loan.guard, loan.is_borrowed, loan.is_beyond, loan.is_loan = loans, True, True, True
        fresh = new_share(FIXED, loan, 0, 0)
        fresh.is_lent, reference = True, ref(fresh)
        with cython.critical_section(loans):
            other: Share | None = None if loans.owner is None else referent(loans.owner)
            root = other if other is not None and other is not root else fresh
            if root is fresh:
                loans.owner = reference
    share = new_share(CLOSABLE, None, address, address)
    share.parent, share.is_sized = root, False
    return share


@cython.no_gc_clear
@cython.cclass
class Handle(Pointer):
    """Handle(source=..., /, *, parent=None)\n--\n
    The compiled part of `tfptr.Handle`."""

    if TYPE_CHECKING:
        _conversion: ClassVar[Any]

    def __init__(self, source: Any = MISSING, /, *, parent: Any = None) -> None:
        concrete_class(type(self))
        if parent is not None:
            as_pointer(parent, "the parent")
        if source is MISSING:
            replace_parent(self, parent)
            return
        if not isinstance(source, Pointer):
            source = self._as_pointer(source)
        verdict_on(self._conversion, source)
        given: Pointer = source
        root, inner = root_of(share_in(given)), pin_of(given)
        if not is_unclaimed(root) or (inner.parent is not None and not inner.is_beyond):
            if parent is not None:
                raise ArgumentError("this object already has an owner, and cannot get a parent")
            cast_from(self, given)
            return
        pinned = None if parent is None else pin_of(parent)
        address: i64 = checked_end(position_address(given), 0)
        if Py_REFCNT(inner) > 2:
            raise InUseError("cannot take over a pointer while a view or a stored pointer uses it")
        if not claim(inner):
            raise ArgumentError("this object already has an owner, which will free it")
        revoke(root, "a handle has taken it over")
        own_handle(self, address, pinned, isinstance(parent, Handle))

    def _as_pointer(self, source: Any) -> Any:
        raise NotImplementedError

    def close(self) -> Any:
        """Frees the object now, after its children, and returns the destructor's result.

        It raises BufferError, and changes nothing, while a view, a cdata or a stored pointer uses
        the object or its memory. If only a call in progress does, the destructor runs as that call
        returns, and the result is None. So it is if the handle is closed, or owns nothing.
        """
        share = whole_of(share_in(self))
        memory = memory_of(share)
        guard: Guard | None = None if memory is None else memory.guard
        memory = None
        replace_parent(self, None)
        if guard is None or owner_in(guard) is not share:
            close_share(share, True)
            return None
        family = family_of(guard)
        check_unpinned(family, self, "close")
        return end_family(family, "the handle that it depends on has been closed")

    def borrow(
        self,
        cls: Class[P],
        address: Any,
        count: SupportsIndex | None = None,
        *,
        writable: Switch = False,
    ) -> P:
        """A pointer to `count` elements of memory that this handle owns. It keeps the handle alive,
        and ends when that is closed or invalidated.

        `address` is what a C function gave. Without a count, the pointer reaches one struct, or a
        text up to its terminator. A null address will do for a count of 0, and with no count gives
        None.
        """
        memory, layout = pin_of(self), layout_of(concrete_class(cls))
        is_readonly: cython.bint = writable is False or not as_flag(writable, "writable")
        length: i64 = 0 if count is None else as_i64(count, "the count")
        start: i64 = 0
        if isinstance(address, Pointer) and not share_in(address).is_sized:
            start = position_address(address) if pin_of(address) is not None else 0
        elif address is not None:
            start = self._address_in(address, times(length, layout.size))
        if not start and count is None:
            return None  # type: ignore[return-value]
        if not start and length:
            raise NullPointerError(f"cannot borrow {count} elements at a null address")
        start = start or self._address
        if count is None and layout.allocates and not layout.kind:
            length = 1
        end: i64 = checked_end(start, times(length, layout.size))
        share = lent_share(memory, start)
        share.end, share.is_sized, share.is_readonly = end, count is not None, is_readonly
        return pointer_to(cls, share, start, length)

    def _address_in(self, source: Any, size: int) -> Any:
        raise NotImplementedError

    def invalidate(self) -> None:
        """Ends every pointer that has been borrowed, before the library reuses their memory. It
        raises BufferError, and changes nothing, while anything else uses one."""
        guard = pin_of(self).guard
        loans: Guard | None = None if guard is None else guard.loans
        if loans is None:
            return
        root = owner_in(loans)
        if root is None and not loans.pins and loans.loans is None and not loans.children:
            return
        family = family_of(loans)
        check_unpinned(family, self, "invalidate")
        if len(family) == 1 and root is not None and (loan := memory_of(root)) is not None:
            if Py_REFCNT(loan) > 2:
                name = type(self).__name__
                raise InUseError(f"cannot invalidate this {name}: a call is using its memory")
        end_family(family, "the handle that lent it has been invalidated")

    def _keep(self, pointer: Pointer, key: Any) -> Any:
        memory, share = pin_of(self), share_in(pointer)
        if memory.guard is None or not memory.guard.address:
            raise ArgumentError(
                f"this {type(self).__name__} owns nothing, so it cannot keep anything"
            )
        held: Dynamic = open_memory(pointer, share)
        key = id(held) if key is None else key
        while type(held) is Memory:
            if held is memory:
                raise ArgumentError("a handle cannot keep itself, or anything that depends on it")
            held = held.parent
        empty: dict[Any, Any] = {}
        with cython.critical_section(memory):
            if memory.payload is None:
                memory.payload = empty
        return memory.payload.setdefault(key, checked_link(pointer, share))

    @property
    def cdata(self) -> Any:
        """A cffi pointer of the declared type. While it lives, the handle cannot be closed."""
        view = view_at_position(self)
        if view is None:
            raise empty_error(self)
        return from_buffer(self._layout.pointer_type, view)


@cython.ccall
def empty_error(handle: Pointer) -> Any:
    return NullPointerError(f"this {type(handle).__name__} is empty; pass None for a null pointer")
