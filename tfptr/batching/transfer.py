"""Moves elements between Python's objects and the C queue.

It is compiled for speed, and because compiled code runs no signal handler: whatever is raised comes
from a call of interpreted code, and a `Transfer` is then undone.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import ref

import cython

from tfptr.batching.arguments import NO_END, as_batch_size, as_nanoseconds, as_positive
from tfptr.batching.errors import ProducerError
from tfptr.batching.waiting import wait
from tfptr.core.c_api import Bytes, Dynamic, call_one, i64
from tfptr.errors import ArgumentError, NullPointerError
from tfptr.runtime import as_flag, ffi, lib, reclaim, refusal, wrong_type

if TYPE_CHECKING:
    from tfptr.batching.c_types import Offer, OfferPointer, Tensors, offer_size
    from tfptr.batching.reading import Reader as Reader
    from tfptr.batching.reading import Value, read
    from tfptr.batching.results import read_columns, shape_at
    from tfptr.batching.sending import ProducerBase as ProducerBase
    from tfptr.batching.sending import Sending as Sending
    from tfptr.batching.sending import inlets_given_to as inlets_given_to
    from tfptr.batching.sending import watch_forked_child as watch_forked_child
    from tfptr.batching.sequences import unmasked_array as unmasked_array

BUSY = cython.declare(cython.int, lib.TFP_BUSY)
CLOSED = cython.declare(cython.int, lib.TFP_CLOSED)
INVALID = cython.declare(cython.int, lib.TFP_INVALID)
BATCH = cython.declare(cython.int, lib.TFP_DEQUEUE_BATCH)
REFUSALS = cython.declare(tuple, (lib.TFP_NO_MEMORY, lib.TFP_LIMIT, lib.TFP_PHYSICAL_LIMIT))

c_offer = cython.declare(Dynamic, lib.tfp_py_queue_offer)
c_new = cython.declare(Dynamic, lib.tfp_py_call_new)
c_dequeue = cython.declare(Dynamic, lib.tfp_py_call_dequeue)
c_pad = cython.declare(Dynamic, lib.tfp_py_call_pad)
c_end = cython.declare(Dynamic, lib.tfp_py_call_end)
c_pull = cython.declare(Dynamic, lib.tfp_py_inlet_pull)

shared_by_address = cython.declare(dict[Dynamic, Dynamic], {})  # weak references


@cython.final
@cython.no_gc_clear
@cython.cclass
class Shared:
    """What all the Python objects of one C queue have in common."""

    __weakref__: Any
    resource: Any
    address = cython.declare(Dynamic, visibility="readonly")
    location: i64
    native = cython.declare(Dynamic, visibility="readonly")  # the address again, as cffi's pointer
    error: Any  # why the queue was closed
    inlet = cython.declare(i64, visibility="readonly")  # 0 until it has a producer
    inlets: list[Any]  # their owners; after a fork, the parent's is among them

    def open_inlet(self, owner: Any) -> Any:
        """Returns 0, or a negated errno."""
        result: i64 = 0
        inlet_id, new_inlet = lib.tfp_py_inlet_id, partial(owner.acquire, lib.tfp_py_inlet_new)
        with cython.critical_section(self):  # none of these calls can wait or run Python code
            if not self.inlet or not inlet_id(self.inlet):
                self.inlets.append(owner)
                result = new_inlet(self.address)
                self.inlet = max(result, 0)
        return min(result, 0)

    @cython.ccall
    def pull(self) -> cython.void:
        """Brings in what other processes have enqueued."""
        if self.inlet:
            call_one(c_pull, self.inlet)

    @cython.ccall
    def listen(self) -> cython.void:
        """Closes the queue now if a producer has died."""
        if self.inlet:
            lib.tfp_py_inlet_listen(self.inlet)

    @cython.ccall
    def cause(self, error: Any = None) -> Any:
        """The first error that the queue was closed with, which may be this one."""
        if self.inlet and (failure := lib.tfp_py_inlet_failure(self.inlet)):
            error = ProducerError(ffi.string(failure).decode(errors="replace"))
        with cython.critical_section(self):
            if self.error is None:
                self.error = error
            return self.error


def forget_shared(address: Any, reference: Any) -> None:
    with cython.critical_section(shared_by_address):
        if shared_by_address.get(address) is reference:
            del shared_by_address[address]


@cython.cfunc
def shared_for(resource: Any) -> Shared:
    made: Shared = Shared.__new__(Shared)
    made.resource, made.address, made.location = resource, resource.address, resource.address
    made.inlets = []
    made.native = ffi.cast("tfp_queue *", made.address)
    reference = ref(made, partial(forget_shared, made.address))
    with cython.critical_section(shared_by_address):
        found = shared_by_address.get(made.address, reference)()
        if found is None or found is made:
            found, shared_by_address[made.address] = made, reference
    return found  # type: ignore[no-any-return]


@cython.no_gc_clear
@cython.cclass
class QueueBase:
    """The compiled part of `PaddingFIFOQueue`, which supplies the exceptions."""

    _shared = cython.declare(Shared, visibility="readonly")
    _components = cython.declare(tuple, visibility="readonly")
    _names = cython.declare(tuple, visibility="readonly")  # None if they go by position

    if TYPE_CHECKING:

        def _values_of(self, element: Any) -> tuple[Any, ...]: ...
        def _shape_error(self, shapes: Any, index: int, many: bool) -> Exception: ...

    def _open(self, resource: Any, components: tuple[Any, ...], names: Any) -> None:
        if self._components is not None:
            raise ArgumentError("this queue is already open")
        self._components, self._names = components, names
        self._shared = shared_for(resource)

    def _native(self) -> Any:
        return shared_of(self).native

    def enqueue(self, vals: Any, timeout: Any = None) -> None:
        """Copies one element in, waiting for room. Raises CancelledError if the queue is closed."""
        transfer = start_enqueue(self, vals, timeout, False)
        if transfer is not None:
            complete(transfer)

    def _enqueue(self, vals: Any, timeout: Any, many: cython.bint) -> None:
        transfer = start_enqueue(self, vals, timeout, many)
        if transfer is not None:
            complete(transfer)

    def _dequeue(self, request: tuple[Any, ...]) -> Any:
        return complete(start_dequeue(self, request))

    def _start_enqueue(self, vals: Any, timeout: Any, many: cython.bint) -> Any:
        return start_enqueue(self, vals, timeout, many)

    def _start_dequeue(self, request: tuple[Any, ...]) -> Any:
        return start_dequeue(self, request)

    def _close(self, cancel: cython.bint, error: Any) -> Any:
        """Whether the queue was open."""
        if error is not None and not isinstance(error, BaseException):
            raise wrong_type("the error", "an exception", error)
        shared = shared_of(self)
        shared.listen()
        shared.cause(error)
        was_open = lib.tfp_queue_close(shared.native, cancel)
        shared.pull()
        return was_open


@cython.cfunc
@cython.inline
def shared_of(queue: QueueBase) -> Shared:
    if queue._shared is None:
        raise NullPointerError("this PaddingFIFOQueue has not been opened")
    return queue._shared


@cython.final
@cython.no_gc_clear
@cython.freelist(8)
@cython.cclass
class Transfer:
    """An enqueue or a dequeue in progress. Until `finish` returns, it can be undone."""

    queue: Any
    bell: Any
    call = cython.declare(Dynamic, visibility="readonly")  # None once it has ended
    status: cython.int
    count: i64  # of the elements that it brings, or needs
    accepted: i64
    consumes: cython.bint
    is_batch: cython.bint

    def waits(self, pause: Any) -> Any:
        """Whether it is still in line, after at most `pause` nanoseconds."""
        if self.status == BUSY:
            self.status = lib.tfp_py_call_wait(self.call, pause)
        return self.status == BUSY

    def attach(self, bell: Any) -> None:
        self.bell = bell
        lib.tfp_py_bell_attach(bell.address, self.call)

    def patience(self) -> Any:
        """The seconds until it needs another look, unless its bell rings; None for ever."""
        nanoseconds = lib.tfp_py_call_patience(self.call)
        return None if nanoseconds < 0 else nanoseconds / 1e9

    @cython.ccall
    def finish(self) -> Any:
        """The result, once it waits no more. After an exception, call `undo`."""
        if self.status:
            if self.status in REFUSALS:  # of the memory for another process's element
                raise refusal(self.status, lib.tfp_py_call_detail(self.call, self.status))
            end(self, False)
            if self.consumes:
                raise self.queue._dequeue_error(self.status, self.count)
            raise self.queue._enqueue_error(self.status, self.accepted, self.count)
        result = None
        if self.consumes:
            allocating(c_pad, (self.call,))
            result = read_columns(self)
        end(self, True)
        return result

    @cython.ccall
    def undo(self, error: Any) -> cython.void:
        end(self, False)
        if not self.consumes:
            vars(error)["enqueued"] = self.accepted  # on a KeyboardInterrupt too

    def __dealloc__(self) -> None:
        if self.call is not None:
            c_end(self.call, False)


@cython.final
@cython.no_gc_clear
@cython.cclass
class Listener:
    """Only an event loop holds this. A loop that is closed drops it, and so undoes the transfers
    that it can never finish."""

    callback: Any
    transfers: dict[Any, Transfer]

    def __init__(self, callback: Any, transfers: dict[Any, Transfer]) -> None:
        self.callback, self.transfers = callback, transfers

    def __call__(self) -> None:
        self.callback()

    def __dealloc__(self) -> None:
        transfer: Transfer
        # The last first, or each would be handed what the one before it gave back.
        for transfer in reversed(list(self.transfers.values())):
            end(transfer, False)
            transfer.status = CLOSED


@cython.cfunc
def new_transfer(queue: QueueBase) -> Transfer:
    transfer: Transfer = Transfer.__new__(Transfer)
    transfer.queue, transfer.call = queue, call_one(c_new, shared_of(queue).address) or None
    if transfer.call is None:
        raise refusal(lib.TFP_NO_MEMORY, 0)
    return transfer


@cython.cfunc
def end(transfer: Transfer, succeeded: cython.bint) -> cython.void:
    with cython.critical_section(transfer):
        call, transfer.call = transfer.call, None
    if call is not None:
        transfer.accepted = c_end(call, succeeded)


@cython.cfunc
def complete(transfer: Transfer) -> Any:
    try:
        if transfer.status == BUSY:
            wait(transfer)
        return transfer.finish()
    except BaseException as error:
        transfer.undo(error)
        raise


@cython.cfunc
def allocating(step: Any, arguments: tuple[Any, ...]) -> Any:
    """The status of a step. If memory is short, it reclaims and tries again, once."""
    status = step(*arguments)
    if status and status in REFUSALS:
        if reclaim(status, lib.tfp_py_call_detail(arguments[0], status)):
            status = step(*arguments)
        if status in REFUSALS:
            raise refusal(status, lib.tfp_py_call_detail(arguments[0], status))
    return status


@cython.cfunc
@cython.inline
def values_of(queue: QueueBase, element: Any) -> tuple[Any, ...]:
    if type(element) is tuple and len(element) == len(queue._components):
        return element
    if type(element) is dict and queue._names is not None and len(element) == len(queue._names):
        try:
            return tuple([element[name] for name in queue._names])
        except KeyError:
            pass
    return queue._values_of(element)


@cython.cfunc
@cython.inline
def read_element(queue: QueueBase, element: Any, tensors: Tensors) -> Value | None:
    """Fills a tensor for each component. They are valid while the result is."""
    count: cython.Py_ssize_t = len(queue._components)
    if count == 1 and queue._names is None:
        return read(queue._components[0], element, tensors, None)
    values: Value | None = None
    given = values_of(queue, element)
    for index in range(count):
        values = read(queue._components[index], given[index], tensors + index, values)
    return values


@cython.cfunc
def shapes_in(tensors: Tensors, count: cython.Py_ssize_t) -> list[tuple[int, ...]]:
    return [shape_at(tensors[index].dims, tensors[index].rank) for index in range(count)]


@cython.cfunc
def start_enqueue(queue: QueueBase, vals: Any, timeout: Any, many: cython.bint) -> Transfer | None:
    """None if the one element is already in."""
    patience = NO_END if timeout is None else as_nanoseconds(timeout)
    usual = cython.declare(Offer)
    location: i64 = shared_of(queue).location
    count: cython.Py_ssize_t = len(queue._components)
    room = bytearray(offer_size(count)) if count > 8 else None
    offer = cython.cast(OfferPointer, cython.address(usual))
    if room is not None:
        offer = cython.cast(OfferPointer, cython.cast(Bytes, room))
    offer.queue = location
    tensors: Tensors = offer.tensors
    _values = read_element(queue, vals, tensors)
    queue._shared.pull()
    address: Dynamic = cython.cast(i64, offer)
    if not many and call_one(c_offer, address):
        return None

    transfer = new_transfer(queue)
    try:
        arguments = (transfer.call, address, many, patience)
        transfer.status = allocating(lib.tfp_py_call_enqueue, arguments)
        if transfer.status == INVALID:
            wrong = lib.tfp_py_call_detail(transfer.call, INVALID)
            raise queue._shape_error(shapes_in(tensors, count), wrong, many)
    except BaseException as error:
        transfer.undo(error)
        raise
    transfer.count = tensors.dims[0] if many else 1
    return transfer


@cython.cfunc
def start_dequeue(queue: QueueBase, request: tuple[Any, ...]) -> Transfer:
    kind: cython.int
    kind, count, max_wait, timeout, lengths, mask, tokens = request
    if type(count) is not int or not 0 < count < 1 << 30:
        count = as_batch_size(count, kind != BATCH)
    max_wait = as_nanoseconds(max_wait, "max_wait") if kind == BATCH else 0
    timeout = NO_END if timeout is None else as_nanoseconds(timeout)
    lengths = lengths is not False and as_flag(lengths, "with_lengths")
    mask = mask is not False and as_flag(mask, "with_mask")
    tokens = 0 if tokens is None else as_positive(tokens, "max_tokens")
    transfer = new_transfer(queue)
    queue._shared.pull()
    transfer.consumes, transfer.is_batch = True, kind != 0
    transfer.count = 1 if kind == BATCH else count
    transfer.status = c_dequeue(
        transfer.call, kind, count, max_wait, tokens, lengths, mask, timeout
    )
    return transfer
