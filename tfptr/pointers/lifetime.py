"""How a pointer ends: counts, closing, disowning, and the deallocators that then run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import ref

from tfptr.errors import ArgumentError, ArgumentTypeError, NullPointerError, RangeError
from tfptr.pointers.allocation import MAX_SIZE, NO_RECLAIM, obtain
from tfptr.pointers.arguments import MISSING, as_count, as_flag, wrong_type
from tfptr.pointers.background import BackgroundMemory, courier
from tfptr.pointers.core import PointerCore, as_pointer, checked_end
from tfptr.pointers.deallocators import (
    CustomDeallocator,
    Deallocator,
    NativeDeallocator,
    _CountingDeallocator,
    detach_cast,
)
from tfptr.pointers.foreign import (
    LIBC_FREE,
    c_extent,
    c_function,
    call_deallocator,
    is_python_owned,
    keep_library,
    needs_gil,
)
from tfptr.pointers.lease import ADOPTED, OWNED, TAKEN, UNCLAIMED, WRAPPED, Lease
from tfptr.pointers.memory import Memory, unpin_slowly
from tfptr.pointers.raw import allowed_to_free, retire
from tfptr.pointers.runtime import address_of, ffi, lib
from tfptr.pointers.watchers import announce, index_scopes, leave_scopes, listening

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

P = TypeVar("P", bound="PointerLifetime")

_release = lib.tfp_py_release
_close = lib.tfp_py_close
CLOSED: int = lib.TFP_PY_CLOSED
_new_object = object.__new__
_new_plain_memory = PointerCore._new_memory

# An address that keeps no memory alive; cffi's owning pointers are of subclasses.
_BARE_ADDRESSES = (int, ffi.CData)

# By id, the address of each library function that has been a deallocator, and the function.
_library_functions: dict[int, tuple[int, object]] = {}
_MAX_LIBRARY_FUNCTIONS = 256


class PointerLifetime(PointerCore):
    __slots__ = ()

    def _counted_handle(self) -> int:
        lease = self._lease
        return self._handle if lease is None else lease.handle or self._handle

    def _end(self, end_block: Callable[[int], int]) -> bool:
        handle = self._handle or self._counted_handle()
        if not handle:
            return self._end_uncounted()
        outcome = end_block(handle)
        if not outcome:
            return False
        if listening or self._lease is not None or outcome != CLOSED:
            self._finish_closing(handle, outcome)
        return True

    def _finish_closing(self, handle: int, outcome: int) -> None:
        leave_scopes(handle)
        if self._lease is not None:
            self._lease.close()
        if outcome != CLOSED:
            unpin_slowly(handle)

    def _end_uncounted(self) -> bool:
        lease = self._share()
        if lease.memory is None or lease.kind not in (WRAPPED, ADOPTED):
            return False
        leave_scopes(id(lease))
        lease.close()
        return True

    def close(self) -> None:
        """Takes one from the count, as `releaseReference` does. It never fails.

        Once closed, the pointer and its casts are null. Memory that a view or a stored pointer
        still uses stays valid, and its deallocator waits, until the last of those goes.
        """
        handle = self._handle  # `_end`, spelled out for speed
        if not handle:
            self._end(_release)
        elif (outcome := _release(handle)) and (
            listening or self._lease is not None or outcome != CLOSED
        ):
            self._finish_closing(handle, outcome)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def retainReference(self) -> Self:
        """Adds one to the count, which starts at 0."""
        index_scopes()
        handle = self._counted_handle()
        if handle and lib.tfp_py_retain(handle):
            raise RangeError("this pointer's reference count is at its maximum")
        return self

    def releaseReference(self) -> bool:
        """Takes one from the count, closes the pointer unless some is left, and says if it did."""
        return self._end(_release)

    def referenceCount(self) -> int:
        """The count, which casts share; -1 if the pointer is closed or owns nothing."""
        index_scopes()
        handle = self._counted_handle()
        return lib.tfp_py_count(handle) if handle else -1

    def deallocate(self, deallocate: bool = True, /) -> None:
        """Closes the pointer whatever its count.

        `deallocate(False)` disowns it instead: it leaves the accounting, and dropping it no longer
        frees it. Use that when C code takes the memory over. As in JavaCPP, call it on the owner:
        on a cast it does nothing.
        """
        if deallocate is True or as_flag(deallocate, "the argument"):
            self._end(_close)
        elif self._handle:
            self._disown()

    def _disown(self) -> None:
        lease = self._share()
        lease.annotate().disowned = True
        lib.tfp_py_disown(self._handle)
        if (memory := lease.memory) is not None:
            memory.disown_parts()

    @classmethod
    def adopt(
        cls,
        address: Any,
        count: SupportsIndex | None = None,
        deallocator: Callable[[Any], object] | None = None,
        *,
        background: bool = False,
    ) -> Self:
        """Takes over `count` elements of foreign memory.

        `address` is an integer, a cffi or ctypes pointer, or a Pointer. Without a count, nothing
        can be read until `capacity(n)` states one. `deallocator` is a C function `void f(void *)`
        from cffi or ctypes, or a Python callable that is given the address. It runs once, on the
        thread that lets go last, or with `background` on another. Without one, nothing is counted
        or freed. If this call raises, the memory is still yours.
        """
        if type(count) is int and background is False and type(address) in _BARE_ADDRESSES:
            is_plain = cls._new_memory is _new_plain_memory  # others expect a block of their own
            if is_plain and (handle := _adopt_quickly(address, count * cls._size, deallocator)):
                return _new_object(cls)._own(handle, count)
        start, known_size, parent = _adoptable(address)
        background = as_flag(background, "background")
        if count is not None:
            size = as_count(count, "the count") * cls._size
        else:
            size = known_size or 0
        if known_size is not None and size > known_size:
            raise ArgumentError(f"cannot adopt {size} bytes of an object that has {known_size}")
        end, sized = checked_end(start, size), count is not None or known_size is not None
        readonly = isinstance(address, PointerCore) and address._share().readonly
        lease = Lease(ADOPTED, Memory(0, parent), start, end, readonly, sized)
        pointer = cls._over(lease, start, size // cls._size)
        if deallocator is None:
            return pointer

        source = address._held() if isinstance(address, PointerCore) else None
        if source is not None and source[0].kind not in UNCLAIMED:
            raise ArgumentError("this memory already has an owner, which will free it")
        function, finalizer = _deallocation(deallocator, start)
        if function == LIBC_FREE and is_python_owned(address):
            raise ArgumentError("this object frees its own memory; adopt it with no deallocator")
        c_frees = function if source is None else 0
        if source is not None:
            # The source's casts and views are still about: it must end, and they must go, first.
            release = allowed_to_free(source[0], finalizer)
            finalizer = partial(retire, *source, release, "the pointer that adopted it has gone")
        if background and not c_frees:
            courier.start()
        lease.memory = memory = (BackgroundMemory if background else Memory)(0, parent)
        pointer._count(lease, memory, size, c_frees, lib.TFP_BACKGROUND if background else 0)
        lease.annotate().native_deallocator = function
        memory.finalizers = () if c_frees else (finalizer,)
        if source is not None:
            source[0].kind = TAKEN
        if listening:
            announce(pointer)
        return pointer

    def _count(
        self, lease: Lease, memory: Memory, size: int, function: int = 0, flags: int = 0
    ) -> None:
        """Makes this the owner of a lease that had none, with `size` bytes in the accounting."""
        flags |= NO_RECLAIM
        handle = obtain(size, lambda: lib.tfp_py_adopt(size, flags, lease.start, function))
        lib.tfp_py_share(handle)
        self._handle = memory.pin = lease.handle = handle
        lease.kind = OWNED

    @overload
    def deallocator(self, /) -> Deallocator | None: ...
    @overload
    def deallocator(self, deallocator: Deallocator | None, /) -> Self: ...
    def deallocator(self, deallocator: Deallocator | None = MISSING, /) -> Any:
        """Gets the deallocator, or adds one, which makes the pointer an owner if it was not.

        Earlier deallocators still run, after the new one, when the memory goes. None closes the
        pointer.
        """
        if deallocator is MISSING:
            return self._current_deallocator()
        if deallocator is None:
            self._end(_close)
            return self
        if not isinstance(deallocator, Deallocator) or isinstance(deallocator, type):
            raise wrong_type("the deallocator", "an object with deallocate()", deallocator)
        original, memory = self._held()
        lease, was_owner = original, bool(original.handle)
        free: Callable[[], object] = deallocator.deallocate
        cast: object = deallocator
        if isinstance(deallocator, _CountingDeallocator):
            if deallocator._owner is not None:
                owner = deallocator._pointer()
                if owner is None or owner._share() is not original:
                    raise ArgumentError("this deallocator already belongs to another pointer")
                return self
            free, cast = deallocator._free, getattr(deallocator, "_target", None)
        free = allowed_to_free(original, free)
        if not was_owner:
            if lease.kind not in UNCLAIMED:
                inner, memory = memory, Memory(0, memory)
                lease = lease.borrow(memory)
                memory.links, memory.payload = inner.links, inner.payload
            size = min(self._capacity * self._size, lease.end - lease.start)
            self._count(lease, memory, size)
            self._lease = lease
            self._revoke()
        if isinstance(deallocator, _CountingDeallocator):
            deallocator._owner = ref(self)  # type: ignore[arg-type]
        detached = detach_cast(cast, original, memory)
        memory.on_release(*((detached.close, free) if detached else (free,)))
        lease.annotate().deallocator = deallocator
        if listening and not was_owner:
            announce(self)
        return self

    def _current_deallocator(self) -> Any:
        if self.referenceCount() < 0:
            return None
        lease = self._share()
        notes = lease.annotate()
        function = notes.native_deallocator or lib.tfp_py_deallocator(lease.handle or self._handle)
        owner: Any = ref(self)
        return notes.deallocator or NativeDeallocator._describing(owner, lease.start, function)

    @staticmethod
    def withDeallocator(pointer: P) -> P:
        """Has the static method `deallocate(p)` of the pointer's class free it."""
        as_pointer(pointer, "the pointer")
        return pointer.deallocator(CustomDeallocator(pointer))  # type: ignore[arg-type]


def _adopt_quickly(address: Any, size: int, deallocator: Any) -> int:
    """The usual case, a C function that has been seen before, needs only a handle. Otherwise 0."""
    known = _library_functions.get(id(deallocator))
    if known is None or not (type(address) is int or ffi.typeof(address).kind == "pointer"):
        return 0
    start = address if type(address) is int else address_of(address)
    if not 0 < start <= start + size <= MAX_SIZE:
        return 0
    handle: int = lib.tfp_py_adopt(size, NO_RECLAIM, start, known[0])
    return max(handle, 0)


def _adoptable(source: object) -> tuple[int, int | None, object]:
    """The address in `source`, the size if it is known, and what must be kept alive."""
    if isinstance(source, PointerCore):
        lease, memory = source._held()
        address = source._stored()[0]
        size = lease.end - address if lease.sized else None
        return address, size, memory
    if source is None or not (extent := c_extent(source))[0]:
        raise NullPointerError("cannot adopt a null pointer")
    return *extent, source


def _check_parameters(count: int | None) -> None:
    if count not in (None, 1):
        raise ArgumentTypeError(f"the deallocator must take one pointer, not {count} arguments")


def _deallocation(deallocator: Any, address: int) -> tuple[int, Callable[[], object]]:
    """How to free `address`: a function that C may call, if there is one, and one for Python."""
    native = c_function(deallocator)
    if native is None:
        if not callable(deallocator):
            raise wrong_type("the deallocator", "a C function or a callable", deallocator)
        if isinstance(deallocator, PointerCore):  # a FunctionPointer
            _check_parameters(len(deallocator._declared().args))  # type: ignore[attr-defined]
        return 0, partial(deallocator, address)
    function, parameters = native
    if not function:
        raise NullPointerError("the deallocator is a null function pointer")
    _check_parameters(parameters)
    call = partial(call_deallocator, deallocator, function, address)
    # A callback is Python code underneath, so it must stay alive and stay off C threads.
    if not keep_library(function) or needs_gil(deallocator):
        return 0, call
    if len(_library_functions) < _MAX_LIBRARY_FUNCTIONS:
        _library_functions[id(deallocator)] = function, deallocator
    return function, call
