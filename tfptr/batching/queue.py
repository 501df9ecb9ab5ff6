"""`PaddingFIFOQueue`, over the runtime's queue.

A signal handler can raise after any call. So a dequeue is a `tfp_py_call` that keeps its elements
until Python drops it on the way out, and any exception before that puts them back.
"""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from tfptr.batching.arguments import NO_END, as_batch_size, as_nanoseconds
from tfptr.batching.errors import CancelledError, DeadlineExceededError, OutOfRangeError
from tfptr.batching.traced import traced_buffer
from tfptr.core import is_tracing
from tfptr.errors import ArgumentError, ArgumentTypeError, Error, NullPointerError
from tfptr.framework import Attrs as _Attrs
from tfptr.framework import compatible, describe
from tfptr.runtime import (
    LONG_JOB,
    LONG_MAX,
    address_of,
    as_flag,
    ffi,
    lib,
    reclaim,
    refusal,
    without_gil,
    wrong_type,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

_ONE, _MANY = lib.TFP_DEQUEUE_ONE, lib.TFP_DEQUEUE_MANY
_UP_TO, _BATCH = lib.TFP_DEQUEUE_UP_TO, lib.TFP_DEQUEUE_BATCH
_WAITING, _UNPADDED = -lib.TFP_BUSY, -lib.TFP_OVERFLOW
_NO_MEMORY = (-lib.TFP_NO_MEMORY, -lib.TFP_LIMIT, -lib.TFP_PHYSICAL_LIMIT)

_NBYTES = attrgetter("nbytes")
_ELEMENT_WORK = 256  # making an element takes about as long as copying this many bytes

_offer, _offer_each = lib.tfp_py_queue_offer, lib.tfp_py_queue_offer_each
_new_call, _free_call, _dequeue = lib.tfp_py_call_new, lib.tfp_py_call_free, lib.tfp_py_call_dequeue
_wait = without_gil("tfp_py_call_wait")
_enqueue_without_gil = without_gil("tfp_py_call_enqueue")
_pad_without_gil = without_gil("tfp_py_call_pad")
_gc, _buffer, _unpack = ffi.gc, ffi.buffer, ffi.unpack
_release_data = lib.tfp_py_data_release


class _Ending:
    """Why a queue was closed. All who share the queue share this."""

    error: BaseException | None = None


_endings: WeakValueDictionary[int, _Ending] = WeakValueDictionary()


class PaddingFIFOQueue:
    """A bounded, blocking queue for many threads, which pads variable-length arrays into batches.

        queue = PaddingFIFOQueue([np.int32], PaddingFIFOQueue.Shapes([[-1]]).Capacity(256))

    `component_types` has a dtype for each array of an element, and `attrs` a shape for each. One
    component is given and returned bare, several as a tuple. `padding_values` is one value, or one
    for each component. `allocator` supplies the memory of elements and batches.

    Times are in seconds; a `timeout` of None has no end. Waiting drops the GIL and answers Ctrl-C.
    Neither a timeout nor an interrupt loses an element. `with_lengths=True` returns a pair: the
    result, and for each component an int64 array of the elements' shapes before padding.
    """

    __slots__ = (
        "__weakref__",
        "_components",
        "_dtype",
        "_ending",
        "_handle",
        "_ndarray",
        "_queue",
        "_ranks",
        "_read_columns",
    )

    Attrs: TypeAlias = _Attrs
    _no_ending = _Ending()
    _free = staticmethod(lib.tfp_py_queue_free)

    def __init__(
        self,
        component_types: Any,
        attrs: Attrs,
        *,
        padding_values: Any = None,
        allocator: object = None,
    ) -> None:
        from numpy import ndarray

        from tfptr.batching.opening import components_for, open_queue
        from tfptr.batching.values import read_columns

        self._ndarray = ndarray
        self._components = components_for(component_types)
        self._handle, self._queue = open_queue(self._components, attrs, padding_values, allocator)
        self._dtype, rank = self._components[0].dtype, self._components[0].rank
        self._ranks = (rank, rank + 1, rank + 1, rank + 1)  # of a result, by its kind
        native_allocator = lib.tfp_queue_describe(self._queue).allocator
        self._read_columns = partial(read_columns, self._components, native_allocator)
        self._ending = _endings.setdefault(address_of(self._queue), _Ending())

    def __del__(self) -> None:
        # A finalizer in the same garbage may still call this object, and must find it null.
        handle, self._handle = getattr(self, "_handle", 0), 0
        if handle:
            self._ending = self._no_ending  # before another queue can have this address
            self._free(handle)

    def _native(self) -> Any:
        if not self._handle:
            raise NullPointerError("this PaddingFIFOQueue has been freed")
        return self._queue

    # ---- Attributes ----

    @staticmethod
    def Shapes(shapes: Any, /) -> Attrs:
        """`Attrs().Shapes(shapes)`."""
        with _Attrs() as defaults:
            return defaults.Shapes(shapes)

    @staticmethod
    def Capacity(capacity: int, /) -> Attrs:
        """`Attrs().Capacity(capacity)`."""
        with _Attrs() as defaults:
            return defaults.Capacity(capacity)

    @staticmethod
    def Container(name: Any, /) -> Attrs:
        """`Attrs().Container(name)`."""
        with _Attrs() as defaults:
            return defaults.Container(name)

    @staticmethod
    def SharedName(name: Any, /) -> Attrs:
        """`Attrs().SharedName(name)`."""
        with _Attrs() as defaults:
            return defaults.SharedName(name)

    @property
    def dtypes(self) -> list[Any]:
        """Each component's NumPy dtype."""
        return [component.dtype for component in self._components]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Each component's shape, with -1 where the size may vary."""
        options = lib.tfp_queue_describe(self._native())
        components = options.components[0 : options.component_count]
        return [tuple(_unpack(component.dims, component.rank)) for component in components]

    # ---- Enqueueing ----

    def enqueue(self, vals: Any, timeout: float | None = None) -> None:
        """Copies one element in, waiting for room. Raises CancelledError if the queue is closed."""
        if timeout is not None:
            as_nanoseconds(timeout)  # a bad one is refused even if there is room
        if type(vals) is self._ndarray and _offer(self._handle, id(vals)):
            return
        self._enqueue(vals, timeout, False)

    def enqueue_many(self, vals: Any, timeout: float | None = None) -> None:
        """Enqueues one element for each index of the first dimension, with no other between them.

        After a timeout, a close or an interrupt, the exception's `enqueued` is how many got in.
        """
        self._enqueue(vals, timeout, True)

    def _enqueue(self, vals: Any, timeout: float | None, many: bool) -> None:
        components = self._components
        kept: list[object] = []
        if len(components) == 1:
            arrays = [components[0].convert(vals, kept)]
        elif not isinstance(vals, (tuple, list)):
            raise wrong_type("the element", f"a tuple of {len(components)} components", vals)
        elif len(vals) != len(components):
            raise ArgumentError(f"the queue has {len(components)} components, not {len(vals)}")
        else:
            arrays = []
            for component in components:
                arrays.append(component.convert(vals[component.index], kept))
        if many or not _offer_each(self._handle, [*map(id, arrays)], len(arrays)):
            self._enqueue_arrays(arrays, many, as_nanoseconds(timeout))

    def _enqueue_arrays(self, arrays: list[Any], many: bool, patience: int) -> None:
        count = len(arrays[0]) if many and arrays[0].ndim else 1
        start = lib.tfp_py_call_enqueue
        if sum(map(_NBYTES, arrays)) + count * _ELEMENT_WORK >= LONG_JOB:
            # Views, so that no other thread can reshape them while C reads.
            start, arrays = _enqueue_without_gil, [array.view() for array in arrays]
        call = _gc(_new_call(self._handle), _free_call)
        try:
            result = self._allocating(start, call, [*map(id, arrays)], many, patience)
            while result == _WAITING:
                result = _wait(call)
            if result == -lib.TFP_INVALID:
                raise self._shape_error(arrays, call.wrong_component, many)
            if result:
                raise self._enqueue_error(result, call.accepted, count)
        except BaseException as error:
            enqueued = lib.tfp_py_call_cancel(call, 0)
            vars(error)["enqueued"] = enqueued  # on a KeyboardInterrupt too
            raise

    def _shape_error(self, arrays: list[Any], index: int, many: bool) -> ArgumentError:
        given, wanted = arrays[index].shape, (-1,) * many + self.shapes[index]
        if not compatible(given, wanted):
            problem = f"has shape {describe(given)}, but the queue takes {describe(wanted)}"
        elif index:
            problem = f"has {given[0]} elements, but component 0 has {len(arrays[0])}"
        else:
            problem = f"has {given[0]} elements, but one call takes fewer than 2**31"
        return ArgumentError(f"component {index} {problem}")

    def _enqueue_error(self, result: int, accepted: int, count: int) -> Error:
        progress = f", with {accepted} of {count} elements enqueued" if accepted else ""
        if result == -lib.TFP_TIMEOUT:
            return DeadlineExceededError(f"the queue was still full at the timeout{progress}")
        error = CancelledError(f"the queue is closed{progress}")
        error.__cause__ = self._ending.error
        return error

    # ---- Dequeueing ----

    def dequeue(self, timeout: float | None = None, with_lengths: bool = False) -> Any:
        """One element, unpadded. Raises OutOfRangeError once the queue is closed and empty."""
        return self._dequeue(_ONE, 1, timeout, with_lengths, 0)

    def dequeue_many(
        self, n: SupportsIndex, timeout: float | None = None, with_lengths: bool = False
    ) -> Any:
        """A batch of exactly `n` elements, each dimension padded at its end to the largest size.

        Raises OutOfRangeError, and takes none, if the queue is closed with fewer.
        """
        if type(n) is not int or not 0 <= n <= LONG_MAX:
            n = as_batch_size(n)
        return self._dequeue(_MANY, n, timeout, with_lengths, 0)

    def dequeue_up_to(
        self, n: SupportsIndex, timeout: float | None = None, with_lengths: bool = False
    ) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left, if it has any."""
        return self._dequeue(_UP_TO, as_batch_size(n), timeout, with_lengths, 0)

    def dequeue_batch(
        self,
        max_size: SupportsIndex,
        max_wait: float | None,
        timeout: float | None = None,
        with_lengths: bool = False,
    ) -> Any:
        """Waits for one element, then at most `max_wait` seconds for up to `max_size` in all.

        The batch is never empty, and `timeout` raises only if there is still no element.
        """
        size, patience = as_batch_size(max_size, 1), as_nanoseconds(max_wait, "max_wait")
        return self._dequeue(_BATCH, size, timeout, with_lengths, patience)

    def batches(
        self,
        n: SupportsIndex,
        *,
        timeout: float | None = None,
        with_lengths: bool = False,
        max_wait: float | None = None,
    ) -> Iterator[Any]:
        """Batches of `n`, until the queue is closed and empty; the last may be short, and so may
        any if `max_wait` is given. After `close(error=e)` it ends in an OutOfRangeError caused by
        `e`. It can be resumed after a timeout or an interrupt."""
        as_nanoseconds(timeout)
        patience = as_nanoseconds(max_wait, "max_wait")
        return _Batches(self, (_BATCH, as_batch_size(n, 1), timeout, with_lengths, patience))

    def _dequeue(
        self, kind: int, count: int, timeout: float | None, with_lengths: bool, max_wait: int
    ) -> Any:
        patience = NO_END if timeout is None else as_nanoseconds(timeout)
        call = _gc(_new_call(self._handle), _free_call)
        size = -1
        owners: Any = ()
        try:
            if (with_lengths is not False or max_wait) and call:
                lib.tfp_py_call_prepare(call, max_wait, as_flag(with_lengths, "with_lengths"))
            size = _dequeue(call, kind, count, patience)
            if size < 0:
                owners = []
                return self._finish_dequeue(call, size, 1 if kind == _BATCH else count, owners)
            data = _buffer(_gc(call.data, _release_data), size)
            if is_tracing():
                data = traced_buffer(data)
            return self._ndarray(_unpack(call.dims, self._ranks[kind]), self._dtype, data)
        except BaseException:
            lib.tfp_py_call_cancel(call, 1 if size >= 0 else len(owners))
            raise

    def _finish_dequeue(self, call: Any, result: int, needed: int, owners: list[Any]) -> Any:
        while result == _WAITING:
            result = _wait(call)
        if result == -lib.TFP_TIMEOUT:
            wanted = "an element" if needed == 1 else f"{needed} elements"
            raise DeadlineExceededError(f"the timeout passed before the queue could give {wanted}")
        if result == -lib.TFP_OUT_OF_RANGE:
            cause = self._ending.error
            why = "" if cause is None else f" because of {type(cause).__name__}"
            left = f"with {self.size()} elements left"
            raise OutOfRangeError(f"the queue is closed{why}, {left}") from cause
        self._allocating(_pad, call)
        return self._read_columns(call.columns, owners)

    def _allocating(self, step: Callable[..., int], call: Any, *arguments: object) -> int:
        """The result of a step. If memory is short, it reclaims and tries again, once."""
        if not call:
            self._native()
            raise refusal(lib.TFP_NO_MEMORY, 0)
        result = step(call, *arguments)
        if result in _NO_MEMORY and reclaim(-result, call.refused_size):
            result = step(call, *arguments)
        if result in _NO_MEMORY:
            raise refusal(-result, call.refused_size)
        return result

    # ---- Closing ----

    def size(self) -> int:
        """The number of elements, leaving out those that a waiting consumer has claimed."""
        return int(lib.tfp_queue_size(self._native()))

    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return bool(lib.tfp_queue_is_closed(self._native()))

    def close(
        self, cancel_pending_enqueues: bool = False, error: BaseException | None = None
    ) -> None:
        """Refuses later enqueues, without waiting. The elements can still be dequeued.

        Enqueues that wait for room still get in, unless they are cancelled. The first `error`
        becomes the `__cause__` of what the queue's other users raise. As in TensorFlow, a second
        close raises CancelledError, unless it cancels or reports an error.
        """
        cancel = as_flag(cancel_pending_enqueues, "cancel_pending_enqueues")
        if not self._close(cancel, error) and not cancel and error is None:
            raise CancelledError("the queue is already closed") from self._ending.error

    def _close(self, cancel: bool, error: object) -> bool:
        if not isinstance(error, (BaseException, type(None))):
            raise wrong_type("the error", "an exception", error)
        queue = self._native()
        if error is not None:
            vars(self._ending).setdefault("error", error)
        return bool(lib.tfp_queue_close(queue, cancel))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the queue. An exception becomes its `error`, and cancels pending enqueues."""
        self._close(error is not None, error)

    def __repr__(self) -> str:
        if not getattr(self, "_handle", 0):
            return f"<{type(self).__name__}, freed>"
        pairs = zip(self.dtypes, self.shapes, strict=True)
        components = ", ".join(f"{dtype}{describe(shape)}" for dtype, shape in pairs)
        capacity = lib.tfp_queue_describe(self._queue).capacity
        size = f"{self.size()}{'' if capacity < 0 else f' of {capacity}'} elements"
        return f"<{type(self).__name__} of {components}: {size}{', closed' * self.is_closed()}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(
            "cannot pickle or copy a PaddingFIFOQueue; within one process, share it by SharedName"
        )


def _pad(call: Any) -> int:
    result: int = lib.tfp_py_call_pad(call, True)
    return _pad_without_gil(call, False) if result == _UNPADDED else result


class _Batches:
    """Not a generator, which an exception would end for good."""

    def __init__(self, queue: PaddingFIFOQueue, request: tuple[int, int, Any, bool, int]) -> None:
        self._queue, self._request = queue, request

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        kind, count, timeout, with_lengths, max_wait = self._request
        try:
            return self._queue._dequeue(kind, count, timeout, with_lengths, max_wait)
        except OutOfRangeError as end:
            if end.__cause__ is None:
                raise StopIteration from None
            raise
