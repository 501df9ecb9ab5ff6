"""`PaddingFIFOQueue`: the public calls, and the words for their failures.

A dequeue goes through `Call`, so that no signal handler runs between its end and the caller.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from tfptr.batching.arguments import as_batch_size, as_nanoseconds
from tfptr.batching.errors import CancelledError, DeadlineExceededError, OutOfRangeError
from tfptr.batching.transfer import QueueBase
from tfptr.core import Call
from tfptr.errors import ArgumentError, ArgumentTypeError, Error
from tfptr.framework import Attrs as _Attrs
from tfptr.framework import compatible, describe
from tfptr.runtime import as_flag, ffi, lib, wrong_type

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import SupportsIndex

    from typing_extensions import Self

_ONE, _MANY = lib.TFP_DEQUEUE_ONE, lib.TFP_DEQUEUE_MANY
_UP_TO, _BATCH = lib.TFP_DEQUEUE_UP_TO, lib.TFP_DEQUEUE_BATCH


class PaddingFIFOQueue(QueueBase):
    """A bounded, blocking queue for many threads, which pads variable-length arrays into batches.

        queue = PaddingFIFOQueue([np.int32], PaddingFIFOQueue.Shapes([[-1]]).Capacity(256))

    `component_types` has a dtype for each array of an element, and `attrs` a shape for each. One
    component is given and returned bare, several as a tuple. `padding_values` is one value, or one
    for each component. `allocator` supplies the memory of elements and batches.

    Times are in seconds; a `timeout` of None has no end. Waiting drops the GIL and answers Ctrl-C.
    Neither a timeout nor an interrupt loses an element. `with_lengths=True` returns a pair: the
    result, and for each component an int64 array of the elements' shapes before padding.
    """

    __slots__ = ("__weakref__",)

    Attrs: TypeAlias = _Attrs

    def __init__(
        self,
        component_types: Any,
        attrs: Attrs,
        *,
        padding_values: Any = None,
        allocator: object = None,
    ) -> None:
        from tfptr.batching.opening import components_for, open_queue  # they import NumPy

        components = components_for(component_types)
        self._open(open_queue(components, attrs, padding_values, allocator), tuple(components))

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
        return [tuple(ffi.unpack(component.dims, component.rank)) for component in components]

    # ---- Enqueueing ----

    def enqueue_many(self, vals: Any, timeout: float | None = None) -> None:
        """Enqueues one element for each index of the first dimension, with no other between them.

        After a timeout, a close or an interrupt, the exception's `enqueued` is how many got in.
        """
        return Call(self._enqueue, vals, timeout, True).result  # type: ignore[no-any-return]

    def _values_of(self, element: Any) -> tuple[Any, ...]:
        """For an element of several components that is not a plain tuple of as many."""
        count = len(self._components)
        if not isinstance(element, (tuple, list)):
            raise wrong_type("the element", f"a tuple of {count} components", element)
        if len(element) != count:
            raise ArgumentError(f"the queue has {count} components, not {len(element)}")
        return tuple(element)

    def _shape_error(self, shapes: list[tuple[int, ...]], index: int, many: bool) -> ArgumentError:
        given, wanted = shapes[index], (-1,) * many + self.shapes[index]
        if not compatible(given, wanted):
            problem = f"has shape {describe(given)}, but the queue takes {describe(wanted)}"
        elif index:
            problem = f"has {given[0]} elements, but component 0 has {shapes[0][0]}"
        else:
            problem = f"has {given[0]} elements, but one call takes fewer than 2**31"
        return ArgumentError(f"{self._components[index].name} {problem}")

    def _enqueue_error(self, status: int, accepted: int, count: int) -> Error:
        progress = f", with {accepted} of {count} elements enqueued" if accepted else ""
        if status == lib.TFP_TIMEOUT:
            return DeadlineExceededError(f"the queue was still full at the timeout{progress}")
        error = CancelledError(f"the queue is closed{progress}")
        error.__cause__ = self._shared.error
        return error

    # ---- Dequeueing ----

    def dequeue(self, timeout: float | None = None, with_lengths: bool = False) -> Any:
        """One element, unpadded. Raises OutOfRangeError once the queue is closed and empty."""
        return Call(self._dequeue, _ONE, 1, 0, timeout, with_lengths).result

    def dequeue_many(
        self, n: SupportsIndex, timeout: float | None = None, with_lengths: bool = False
    ) -> Any:
        """A batch of exactly `n` elements, each dimension padded at its end to the largest size.

        Raises OutOfRangeError, and takes none, if the queue is closed with fewer.
        """
        return Call(self._dequeue, _MANY, n, 0, timeout, with_lengths).result

    def dequeue_up_to(
        self, n: SupportsIndex, timeout: float | None = None, with_lengths: bool = False
    ) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left, if it has any."""
        return Call(self._dequeue, _UP_TO, n, 0, timeout, with_lengths).result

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
        return Call(self._dequeue, _BATCH, max_size, max_wait, timeout, with_lengths).result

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
        as_nanoseconds(max_wait, "max_wait")
        size = as_batch_size(n, 1)
        return _Batches(Call(self._dequeue, _BATCH, size, max_wait, timeout, with_lengths))

    def _dequeue_error(self, status: int, needed: int) -> Error:
        if status == lib.TFP_TIMEOUT:
            wanted = "an element" if needed == 1 else f"{needed} elements"
            return DeadlineExceededError(f"the timeout passed before the queue could give {wanted}")
        cause = self._shared.error
        why = "" if cause is None else f" because of {type(cause).__name__}"
        error = OutOfRangeError(f"the queue is closed{why}, with {self.size()} elements left")
        error.__cause__ = cause
        return error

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
            raise CancelledError("the queue is already closed") from self._shared.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the queue. An exception becomes its `error`, and cancels pending enqueues."""
        self._close(error is not None, error)

    def __repr__(self) -> str:
        if self._shared is None:
            return f"<{type(self).__name__}, not opened>"
        pairs = zip(self.dtypes, self.shapes, strict=True)
        components = ", ".join(f"{dtype}{describe(shape)}" for dtype, shape in pairs)
        capacity = lib.tfp_queue_describe(self._native()).capacity
        size = f"{self.size()}{'' if capacity < 0 else f' of {capacity}'} elements"
        return f"<{type(self).__name__} of {components}: {size}{', closed' * self.is_closed()}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(
            "cannot pickle or copy a PaddingFIFOQueue; within one process, share it by SharedName"
        )


class _Batches:
    """Not a generator, which an exception would end for good."""

    def __init__(self, dequeue: Call) -> None:
        self._dequeue = dequeue

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self._dequeue.result
        except OutOfRangeError as end:
            if end.__cause__ is None:
                raise StopIteration from None
            raise
