"""Who frees a TF_Buffer's data, and when.

The struct's three fields can be moved, copied and overwritten one by one, so a deallocator is never
simply called: `release_data` first asks whose memory the data is.
"""

from __future__ import annotations

from functools import partial
from struct import Struct
from typing import TYPE_CHECKING, Any
from weakref import ref

from tfptr.errors import ArgumentError, ArgumentTypeError
from tfptr.pointers import links, mailbox
from tfptr.pointers.arguments import as_long_count
from tfptr.pointers.core import as_pointer, checked_end
from tfptr.pointers.foreign import LIBC_FREE, keep_library
from tfptr.pointers.functions import Code, FunctionPointer
from tfptr.pointers.lease import ADOPTED, CARRIED, FOREIGN, MALLOC, TAKEN, Lease
from tfptr.pointers.memory import Memory
from tfptr.pointers.pointer import Pointer
from tfptr.pointers.raw import is_unset, retire
from tfptr.pointers.runtime import ADDRESS_SPACE, LOCK, WORD, ffi, lib, view_at

if TYPE_CHECKING:
    from collections.abc import Callable

    from typing_extensions import Self

FIELDS = Struct("PNP")
_DEALLOCATOR_OFFSET = 2 * WORD.size
_RUNTIME_FREE = lib.tfp_py_buffer_deallocator()
_FREED = "its buffer's deallocator has been run on it"
_PUT_BY_C = object()  # the payload of foreign data that only its buffer knew of

_free_gates = list(range(lib.TFP_PY_GATES))


class Data_deallocator_Pointer_long(FunctionPointer, ctype="void (*)(void *, size_t)"):
    """Frees a TF_Buffer's data: `call(data, length)`.

    Make one from a Python callable, from a C function of cffi or ctypes, or by subclassing it with
    a `call` method. When a C thread calls Python code through it, the call is queued for the main
    thread.
    """

    __slots__ = ()

    def _entry_point(self, code: Code) -> tuple[int, Callable[[], object] | None]:
        callback, _ = super()._entry_point(code)
        try:
            gate = _free_gates.pop()
        except IndexError:
            return callback, None
        recipient = mailbox.register(partial(_deliver, ref(code)))
        return lib.tfp_py_gate_set(gate, callback, recipient), partial(_close_gate, gate, recipient)

    def _invoke(self, *arguments: Any) -> None:
        if len(arguments) != 2:
            raise ArgumentTypeError("a data deallocator takes the data and its length")
        data, length = arguments[0], as_long_count(arguments[1], "the length")
        address, lease = 0, None
        if not is_unset(data):
            address, lease = as_pointer(data, "the data")._stored()[0], data._share()
        if not release_data(self, lease, address, length):
            raise ArgumentError("this deallocator did not allocate that data, and cannot free it")


def _deliver(code: Callable[[], Code | None], data: int, length: int) -> None:
    target: Any = code()
    if target is not None:
        target.native(ffi.cast("void *", data), length)


def _close_gate(gate: int, recipient: int) -> None:
    lib.tfp_py_gate_set(gate, 0, 0)
    mailbox.collect()
    mailbox.unregister(recipient)
    _free_gates.append(gate)


def release_data(
    function: FunctionPointer, data: Lease | None, address: int, length: int, dropped: bool = False
) -> bool:
    """Runs a deallocator, now or when the data's last pin goes. False if it must not be run.

    If the buffer was `dropped` and not closed, pointers read from it stay usable, as pins.
    """
    code, held = function._code()
    python, entry = code and code.python, function._address

    def run(lease: Lease | None, _held: object = held) -> None:
        if python:
            python(lease and Pointer._over(lease, address), length)
        else:
            ffi.cast(function._signature, entry)(ffi.cast("void *", address), length)

    if data is None:
        run(None)
        return True
    memory = data.memory
    if memory is None:
        return False
    if entry == _RUNTIME_FREE:
        if data.kind is not CARRIED or address != data.start:
            return False
        if pin := memory.keeper().pin:
            lib.tfp_py_close(pin)  # its bytes now count as pinned, if a view still holds them
        if not dropped:
            data.close(_FREED)
        return True
    if data.kind in (FOREIGN, ADOPTED) or (data.kind is MALLOC and not python):
        if data.kind is MALLOC and address != data.start:
            return False
        last_look = data.borrow(Memory())

        def run_last() -> None:
            try:
                run(last_look)
            finally:
                last_look.close(_FREED)

        if dropped and memory.payload is _PUT_BY_C:
            data.kind = TAKEN
            memory.on_release(run_last)
            return True
        return retire(data, memory, run_last, _FREED)
    # The data has an owner that will free it. A function that the user chose is told; one that is
    # known to free, or that came with other data, would corrupt a heap.
    if code is None or entry == LIBC_FREE or memory.payload is _PUT_BY_C:
        return False
    run(data)
    return True


def link_data(memory: Memory, element: int) -> None:
    """Gives a link to data that C code put in a buffer, so that all its aliases share one lease."""
    with LOCK:
        data, length, function = FIELDS.unpack_from(ADDRESS_SPACE, element)
        link = memory.links.get(element)
        if not data or links.known_lease(link, memory, data):
            return
        if function == _RUNTIME_FREE and link is None and (pin := lib.tfp_py_pin_owner(data)):
            holder = Memory(pin)
            holder.finalizers = (partial(lib.tfp_py_close, pin),)
            lease = Lease(CARRIED, holder, data, data + lib.tfp_py_size(pin))
        else:
            holder = Memory()
            holder.payload = _PUT_BY_C
            lease = stated_by_length(links.foreign_lease(holder, data), length)
        _surrender(link)
        memory.links[element] = (holder, lease)
    del link  # outside the lock, since it may run a deallocator


def stated_by_length(lease: Lease, length: int) -> Lease:
    """Foreign data is as long as its buffer says."""
    if lease.kind is FOREIGN and lease.start == lease.end:
        try:
            lease.end = checked_end(lease.start, length)
        except ArgumentError:
            pass  # it stays unreadable
    return lease


def _surrender(link: Any) -> None:
    """C code has taken our copy out of the buffer, and with it the duty to free it."""
    if link and link[1].kind is CARRIED and link[1].memory is not None:
        link[1].memory.keeper().finalizers = ()


def release_element(memory: Memory, element: int, dropped: bool = False) -> None:
    """Runs one buffer's deallocator, if it has one, and clears that field."""
    field = element + _DEALLOCATOR_OFFSET
    data, length, _ = FIELDS.unpack_from(ADDRESS_SPACE, element)
    entry, function_lease = links.load(memory, field)
    if not data:
        _surrender(memory.links.get(element))
    if not entry:
        return
    WORD.pack_into(ADDRESS_SPACE, field, 0)
    if not memory.links.get(field) and not keep_library(entry):
        return  # raw bytes were written over it
    if function_lease is not None and function_lease.kind is FOREIGN:
        function_lease = links.foreign_lease(Memory(), entry)  # one that does not hold `memory`
    link_data(memory, element)
    lease = links.known_lease(memory.links.get(element), memory, data) if data else None
    function = Data_deallocator_Pointer_long._over(function_lease, entry)
    release_data(function, lease, data, length, dropped)


class BufferMemory(Memory):
    """Owned TF_Buffer elements, whose deallocators run when the last pin goes."""

    __slots__ = ("dropped", "elements")
    _always_finalize = True

    def __init__(self, pin: int, start: int, end: int) -> None:
        super().__init__(pin)
        self.elements = range(start, end, FIELDS.size)
        self.dropped = True
        if len(self.elements) == 1:
            link_data(self, start)

    def note_closing(self) -> None:
        self.dropped = False

    def _bequeath(self) -> Self:
        heir = super()._bequeath()
        heir.elements, heir.dropped = self.elements, self.dropped
        return heir

    def _carried(self) -> dict[int, Memory]:
        """By element, the data that tfptr has copied for it."""
        self.linked_fields(self.elements.start, len(self.elements) * FIELDS.size)
        return {
            element: data
            for element, (_, lease) in list(self.links.items())
            if lease.kind is CARRIED and (data := lease.memory) is not None
        }

    def disown_parts(self) -> None:
        super().disown_parts()
        for data in self._carried().values():
            if pin := data.keeper().pin:
                lib.tfp_py_disown(pin)

    def abandon(self) -> None:
        super().abandon()
        if not self._exiting():
            for element in self._carried():  # unpinned, so that C's deallocator call frees it
                _surrender(self.links.pop(element, None))

    def linked_fields(self, address: int, size: int) -> list[int]:
        first = max(0, address - self.elements.start) // FIELDS.size
        last = -((self.elements.start - address - size) // FIELDS.size)
        for element in self._filled(self.elements[first:last]):
            link_data(self, element)
        return super().linked_fields(address, size)

    def _filled(self, elements: range) -> list[int]:
        fields = FIELDS.iter_unpack(view_at(elements.start, len(elements) * FIELDS.size))
        return [element for element, each in zip(elements, fields, strict=True) if any(each)]

    def finalize(self) -> None:
        if self.pin:
            due = sorted({*self._filled(self.elements), *filter(self.elements.count, self.links)})
            release = partial(release_element, self, dropped=self.dropped)
            self.finalizers = (*(partial(release, each) for each in due[::-1]), *self.finalizers)
        super().finalize()
