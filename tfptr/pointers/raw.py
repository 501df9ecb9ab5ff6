"""Operations on plain bytes: copying, filling, comparing, and the C library's heap."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from tfptr.errors import ArgumentError
from tfptr.pointers import links
from tfptr.pointers.allocation import MAX_SIZE
from tfptr.pointers.arguments import as_count, as_integer
from tfptr.pointers.core import PointerCore, as_pointer
from tfptr.pointers.lease import MALLOC, Lease
from tfptr.pointers.memory import Memory, unless_exiting
from tfptr.pointers.runtime import LOCK, LONG_JOB, fill_bytes, lib, move_bytes, without_gil

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import SupportsIndex

    from typing_extensions import Self

_free_without_gil = without_gil("tfp_py_free")

# The sizes, by address, of malloc'ed blocks whose deallocators are running now.
_being_released: dict[int, int] = {}


class PointerBytes(PointerCore):
    __slots__ = ()

    # Whether the bytes can hold pointers that gain their links only when they are shared.
    _links_when_shared: ClassVar[bool] = False

    def _copy_from(self, source: Any, size: int, offset: int = 0) -> None:
        reach = source._shared_access if source._links_when_shared else source._access
        origin, from_memory = reach(0, size)
        if type(from_memory) is Memory and not from_memory.links:
            self._write_from(origin, size, offset)
        else:
            to, to_memory = self._shared_access(offset, size, True)
            links.copy(to_memory, to, from_memory, origin, size)

    def _overwrite(self, offset: int, size: int) -> tuple[int, object]:
        """The address of bytes that are about to be replaced, and what to hold until they are."""
        address, memory = self._access(offset, size, True)
        if type(memory) is Memory and not memory.links:
            return address, memory
        return address, (memory, links.unlink(memory, address, size))

    def _write_from(self, origin: int, size: int, offset: int = 0) -> None:
        address, _held = self._overwrite(offset, size)
        move_bytes(address, origin, size)

    def _fill(self, byte: object, size: int) -> None:
        low_byte = as_integer(byte, "the byte") & 0xFF
        address, _held = self._overwrite(0, size)
        fill_bytes(address, low_byte, size)

    def _put_pointer(self, source: object) -> Self:
        pointer = as_pointer(source, "the source")
        self._copy_from(pointer, pointer._range_bytes())
        return self

    def fill(self, byte: SupportsIndex, /) -> Self:
        """Sets every byte of position..limit to the low byte of `byte`, as memset does."""
        self._fill(byte, self._range_bytes())
        return self

    def zero(self) -> Self:
        """Sets position..limit to zero."""
        return self.fill(0)


def malloc_lease(size: int, zeroed: bool) -> Lease | None:
    """Memory from the C library's heap. It has no owner, so that C code can take it over."""
    address = lib.tfp_py_malloc(size, zeroed) if size <= MAX_SIZE else 0
    return Lease(MALLOC, Memory(), address, address + size) if address else None


def _allocation_of(pointer: PointerCore, caller: str) -> tuple[Lease, Memory]:
    lease, memory = pointer._held()
    if lease.kind is not MALLOC:
        raise ArgumentError(
            f"{caller}() takes only memory from malloc, calloc or realloc; close() an owning "
            "pointer, and adopt() foreign memory with its deallocator"
        )
    if pointer._stored()[0] != lease.start:
        raise ArgumentError(f"{caller}() needs the start of the allocation, not a pointer into it")
    return lease, memory


def is_unset(pointer: object) -> bool:
    """None, or a pointer that is null without ever having been closed."""
    if pointer is None:
        return True
    checked = as_pointer(pointer, "the pointer")
    checked._share()
    return not checked._address


def free(pointer: Any) -> None:
    if is_unset(pointer):
        return
    address = pointer._address + pointer._position * pointer._size
    if pointer._share().kind is not MALLOC and (size := _being_released.pop(address, -1)) >= 0:
        _freeing(address, size)()
        return
    lease, memory = _allocation_of(pointer, "free")
    if not retire(
        lease, memory, _freeing(lease.start, lease.end - lease.start), "it has been freed"
    ):
        raise pointer._null_error()


def _freeing(address: int, size: int) -> Callable[[], object]:
    return unless_exiting(lib.tfp_py_free if size < LONG_JOB else _free_without_gil, address)


def allowed_to_free(lease: Lease, deallocator: Callable[[], object]) -> Callable[[], object]:
    """`Pointer.free` refuses malloc'ed memory that has been given a deallocator, except from that
    deallocator, and then once."""
    if lease.kind is not MALLOC:
        return deallocator
    address, size, being_released = lease.start, lease.end - lease.start, _being_released

    def run() -> None:
        being_released[address] = size
        try:
            deallocator()
        finally:
            being_released.pop(address, None)

    return run


def retire(lease: Lease, memory: Memory, release: Any, reason: str) -> bool:
    """Ends a lease that has no owner, and has `release` run when its last pin goes. Of several
    callers only one gets True."""
    with LOCK:
        if lease.memory is None:
            return False
        memory.on_release(release)
        lease.close(reason)
    return True


def realloc_lease(pointer: Any, size: SupportsIndex) -> Lease | None:
    """Always moves, since views may still be using the old bytes."""
    count = as_count(size, "the size")
    if is_unset(pointer):
        return malloc_lease(count, False)
    old, old_memory = _allocation_of(pointer, "realloc")
    new = malloc_lease(count, False)
    if new is not None and new.memory is not None:
        links.copy(new.memory, new.start, old_memory, old.start, min(count, old.end - old.start))
        try:
            free(pointer)
        except BaseException:
            lib.tfp_py_free(new.start)
            raise
    return new
