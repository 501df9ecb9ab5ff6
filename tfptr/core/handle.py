"""`Handle`: a C library's object, with its destructor, its children and what it lends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython

from tfptr.core.access import checked_link, view_at_position
from tfptr.core.adoption import c_adopt, open_memory, pin_of
from tfptr.core.allocation import announce, owning_share
from tfptr.core.c_api import (
    DONE,
    Class,
    Done,
    Dynamic,
    P,
    Py_REFCNT,
    Switch,
    call_one,
    i64,
    thread_serial,
    times,
)
from tfptr.core.calls import Function, call_with_address
from tfptr.core.conversion import target_to_store, verdict_on
from tfptr.core.families import (
    add_child,
    add_kept,
    end_family,
    guard_of,
    lent_share,
    loans_of,
    owner_in,
    set_owner,
)
from tfptr.core.interrupts import has_not_begun, is_interrupt
from tfptr.core.layout import as_i64
from tfptr.core.memory import Guard, Memory, new_memory, obtain, on_release
from tfptr.core.pointer import Pointer, from_buffer
from tfptr.core.share import (
    COUNTED,
    FIXED,
    Share,
    claim,
    close_share,
    is_unclaimed,
    memory_of,
    revoke,
    root_of,
    same_extent,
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
    reach,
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
    function = destructor.function
    try:
        if destructor.reference_type is not None:
            pointer = call_one(c_pointer, guard.address)
            result = function(ffi.new(destructor.reference_type, pointer))
        elif type(function) is Function:
            result = call_with_address(function, guard.address)
        else:
            result = function(ffi.cast(destructor.pointer_type, guard.address))
    except BaseException as error:
        if not has_not_begun(function, error):
            guard.destructor = None
        if guard.closer != thread_serial() or is_interrupt(error):
            raise
        guard.failure = error
    else:
        guard.result = result if guard.closer and guard.closer == thread_serial() else None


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
    set_owner(guard, share)
    is_orphan: cython.bint = False
    if parent is not None and (is_child or parent.guard is not None):
        is_orphan = not add_child(guard_of(parent), guard)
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
def owns_object(share: Share, memory: Memory) -> cython.bint:
    return share.kind == COUNTED and memory.guard is not None and memory.guard.address != 0


@cython.cfunc
def hold_alone(handle: Handle) -> Memory:
    """For a call that may free or move the object. Nothing else may be using it."""
    memory, name = pin_of(handle), type(handle).__name__
    if not owns_object(share_in(handle), memory):
        raise ArgumentError(f"this {name} does not own its object")
    guard: Guard = cython.cast(Guard, memory.guard)
    if not guard.pins and not guard.children:
        handle.invalidate()
    if Py_REFCNT(memory) > 2:
        raise InUseError(
            f"cannot replace this {name}: a child, a cdata, a field or a call holds it"
        )
    return memory


@cython.cfunc
def move_handle(handle: Handle, share: Share, memory: Memory, address: i64) -> Done:
    """C may have put another object, or none, in the place of the old one. Casts keep the old
    address, which is then outside their share."""
    guard: Guard = cython.cast(Guard, memory.guard)
    if address == guard.address:
        return DONE
    if address:
        guard.address = share.start = share.end = handle._address = address
    else:
        guard.destructor = None
        if revoke(share, "C has freed it"):
            handle._address = 0
    end_loans(guard, type(handle).__name__)


@cython.cfunc
def end_loans(guard: Guard | None, name: Any) -> Done:
    loans: Guard | None = None if guard is None else loans_of(guard)
    if loans is not None and not loans.is_closed:
        reason = "the handle that lent it has been invalidated"
        end_family(loans, owner_in(loans), "invalidate", name, reason)


@cython.final
@cython.cclass
class Reference:
    """What `Handle.by_reference` returns."""

    handle: Handle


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
            if self._conversion.least_size:  # its fields must be within the bytes
                target_to_store(self._conversion, given)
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
        guard: Guard | None = None
        if memory is not None and owns_object(share, memory):
            guard = memory.guard
        memory = None
        replace_parent(self, None)
        if guard is None:
            close_share(share, True)
            return None
        reason = "the handle that it depends on has been closed"
        return end_family(guard, share, "close", type(self).__name__, reason)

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
        elif isinstance(address, Handle):  # it does not know its object's size
            reach(address, 0, 0, False, cython.address(start))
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
        memory, name = pin_of(self), type(self).__name__
        if memory.is_loan:
            raise ArgumentError(f"this {name} is borrowed; invalidate the handle that lent it")
        end_loans(memory.guard, name)

    def by_reference(self) -> Reference:
        """The handle, for a `T **` through which C reads the object and may also replace or free
        it. The handle then owns whatever C has left there, or is empty. This invalidates it."""
        reference: Reference = Reference.__new__(Reference)
        reference.handle = self
        return reference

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
        if key not in memory.payload:
            link = checked_link(pointer, share)
            link = same_extent(FIXED, link, link.memory, link.parent)  # a pin that only this has
            if memory.payload.setdefault(key, link) is link and link.is_pin:
                add_kept(memory.guard, cython.cast(Memory, link.memory))
        return memory.payload[key]

    @property
    def cdata(self) -> Any:
        """A cffi pointer of the declared type. While it lives, the handle cannot be closed."""
        view = view_at_position(self)
        if view is None:
            raise empty_error(self)
        return from_buffer(self._layout.pointer_type, view)


@cython.ccall
def empty_error(handle: Pointer) -> Any:
    return NullPointerError(
        f"this {type(handle).__name__} is empty; pass None if C should get null"
    )
