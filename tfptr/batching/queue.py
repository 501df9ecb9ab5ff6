"""`PaddingFIFOQueue`: the public calls, and the words for their failures.

A dequeue goes through `Call`, so that no signal handler runs between its end and the caller.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfptr.batching.awaiting import complete
from tfptr.batching.batches import Batches
from tfptr.batching.errors import (
    CancelledError,
    DeadlineExceededError,
    OutOfRangeError,
    ProducerError,
)
from tfptr.batching.transfer import QueueBase
from tfptr.core import Call
from tfptr.errors import ArgumentError, ArgumentTypeError, Error
from tfptr.framework import Attrs as _Attrs
from tfptr.framework import compatible, describe
from tfptr.runtime import as_flag, ffi, lib, wrong_type

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
    from typing import SupportsIndex

    from typing_extensions import Self

    from tfptr.batching.producer import Producer

_ONE, _MANY = lib.TFP_DEQUEUE_ONE, lib.TFP_DEQUEUE_MANY
_UP_TO, _BATCH = lib.TFP_DEQUEUE_UP_TO, lib.TFP_DEQUEUE_BATCH


class PaddingFIFOQueue(QueueBase):
    """A bounded, blocking queue for threads and asyncio, which pads arrays into batches.

        queue = PaddingFIFOQueue([np.int32], shapes=[[None]], capacity=256)

    `component_types` has a dtype for each array of an element, and `shapes` or `attrs` a shape for
    each. One component is given and returned bare, several as a tuple, and named ones as a dict.
    `padding_values` is one value, or one for each component. `allocator` supplies the memory.

    A dimension that varies is padded on `pad_side`, to the smallest of `pad_to` that fits or else
    to a multiple of `pad_to_multiple`. With `buckets`, a batch has only elements whose lengths lie
    between the same two bounds.

    Times are in seconds; a `timeout` of None has no end. Waiting drops the GIL and answers Ctrl-C.
    No timeout, interrupt or cancellation loses an element. After a dequeue's result, `with_lengths`
    adds the elements' true shapes, and `with_mask` bool arrays that are false at the padding.
    """

    __slots__ = ("__weakref__",)

    Attrs: TypeAlias = _Attrs

    def __init__(
        self,
        component_types: Any,
        attrs: Attrs | None = None,
        *,
        shapes: Any = None,
        capacity: int | None = None,
        container: str | bytes | None = None,
        shared_name: str | bytes | None = None,
        names: Sequence[str] | None = None,
        padding_values: Any = None,
        pad_side: Literal["left", "right"] = "right",
        pad_to: Iterable[int] | None = None,
        pad_to_multiple: int | None = None,
        buckets: Iterable[int] | None = None,
        allocator: object = None,
    ) -> None:
        from tfptr.batching import opening  # it imports NumPy

        components, labels = opening.components_for(component_types, names)
        attributes = opening.attributes_for(
            attrs, labels, shapes, Capacity=capacity, Container=container, SharedName=shared_name
        )
        shaping = opening.shaping_for(pad_side, pad_to, pad_to_multiple, buckets)
        queue = opening.open_queue(
            components, labels, attributes, shaping, padding_values, allocator
        )
        self._open(queue, components, labels)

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
    def names(self) -> list[str] | None:
        """Each component's name; None if they go by position."""
        return None if self._names is None else list(self._names)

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
        return Call(self._enqueue, vals, timeout, True).result

    async def aenqueue(self, vals: Any, timeout: float | None = None) -> None:
        """`enqueue`, for asyncio."""
        if transfer := self._start_enqueue(vals, timeout, False):
            await complete(transfer)

    async def aenqueue_many(self, vals: Any, timeout: float | None = None) -> None:
        """`enqueue_many`, for asyncio."""
        await complete(self._start_enqueue(vals, timeout, True))

    def producer(self) -> Producer:
        """An object with these enqueue calls, to give to other processes."""
        from tfptr.batching.producer import Producer

        return Producer(self)

    def _values_of(self, element: Any) -> tuple[Any, ...]:
        """For an element that is not a plain tuple or dict with a value for each component."""
        count, names = len(self._components), self.names
        if names and isinstance(element, Mapping):
            if element.keys() != {*names}:
                raise ArgumentError(f"the queue has the components {names}, not {[*element]}")
            return tuple(element[name] for name in names)
        if names and not isinstance(element, tuple):
            raise wrong_type("the element", f"a dict of {names}", element)
        if not isinstance(element, (tuple, list)):
            raise wrong_type("the element", f"a tuple of {count} components", element)
        if len(element) != count:
            raise ArgumentError(f"the queue has {count} components, not {len(element)}")
        return tuple(element)

    def _longest(self) -> int:
        """That a dimension which varies may be; 0 for no limit."""
        shaping = lib.tfp_queue_describe(self._native()).shaping
        is_limited = shaping.pad_to.count and not shaping.pad_to_multiple
        return int(is_limited and shaping.pad_to.values[shaping.pad_to.count - 1])

    def _shape_error(self, shapes: list[tuple[int, ...]], index: int, many: bool) -> ArgumentError:
        given, wanted = shapes[index], (-1,) * many + self.shapes[index]
        limit = self._longest()
        if not compatible(given, wanted):
            problem = f"has shape {describe(given)}, but the queue takes {describe(wanted)}"
        elif limit and any(
            size > limit for size, it in zip(given[many:], wanted[many:], strict=True) if it < 0
        ):
            problem = f"has shape {describe(given)}, but pad_to goes up to {limit}"
        elif index:
            problem = f"has {given[0]} elements, but {self._components[0].name} has {shapes[0][0]}"
        else:
            problem = f"has {given[0]} elements, but one call takes fewer than 2**31"
        return ArgumentError(f"{self._components[index].name} {problem}")

    def _enqueue_error(self, status: int, accepted: int, count: int) -> Error:
        progress = f", with {accepted} of {count} elements enqueued" if accepted else ""
        if status == lib.TFP_TIMEOUT:
            return DeadlineExceededError(f"the queue was still full at the timeout{progress}")
        error = CancelledError(f"the queue is closed{progress}")
        error.__cause__ = self._shared.cause()
        return error

    # ---- Dequeueing ----

    def dequeue(
        self, timeout: float | None = None, with_lengths: bool = False, *, with_mask: bool = False
    ) -> Any:
        """The oldest element, unpadded. Raises OutOfRangeError if it is closed and empty."""
        request = (_ONE, 1, 0, timeout, with_lengths, with_mask, None)
        return Call(self._dequeue, request).result

    def dequeue_many(
        self,
        n: SupportsIndex,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
    ) -> Any:
        """A padded batch of exactly `n` elements.

        Raises OutOfRangeError, and takes none, if the queue is closed with fewer.
        """
        request = (_MANY, n, 0, timeout, with_lengths, with_mask, None)
        return Call(self._dequeue, request).result

    def dequeue_up_to(
        self,
        n: SupportsIndex,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
        max_tokens: int | None = None,
    ) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left, if it has any.

        The batch ends before its elements times their padded length would pass `max_tokens`.
        """
        request = (_UP_TO, n, 0, timeout, with_lengths, with_mask, max_tokens)
        return Call(self._dequeue, request).result

    def dequeue_batch(
        self,
        max_size: SupportsIndex,
        max_wait: float | None,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
        max_tokens: int | None = None,
    ) -> Any:
        """As `dequeue_up_to`, but gives what there is once an element has waited for `max_wait`.

        The batch is never empty, and `timeout` raises only if there is still no element.
        """
        request = (_BATCH, max_size, max_wait, timeout, with_lengths, with_mask, max_tokens)
        return Call(self._dequeue, request).result

    def batches(
        self,
        n: SupportsIndex,
        *,
        timeout: float | None = None,
        with_lengths: bool = False,
        with_mask: bool = False,
        max_wait: float | None = None,
        max_tokens: int | None = None,
    ) -> Iterator[Any]:
        """Batches of `n`, until the queue is closed and empty; the last may be short, and so may
        any with `max_wait` or `max_tokens`. After `close(error=e)` it ends in an OutOfRangeError
        caused by `e`. It can be resumed after a timeout or an interrupt."""
        return Batches(self, n, max_wait, timeout, with_lengths, with_mask, max_tokens)

    async def adequeue(
        self, timeout: float | None = None, with_lengths: bool = False, *, with_mask: bool = False
    ) -> Any:
        """`dequeue`, for asyncio."""
        request = (_ONE, 1, 0, timeout, with_lengths, with_mask, None)
        return await complete(self._start_dequeue(request))

    async def adequeue_many(
        self,
        n: SupportsIndex,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
    ) -> Any:
        """`dequeue_many`, for asyncio."""
        request = (_MANY, n, 0, timeout, with_lengths, with_mask, None)
        return await complete(self._start_dequeue(request))

    async def adequeue_up_to(
        self,
        n: SupportsIndex,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
        max_tokens: int | None = None,
    ) -> Any:
        """`dequeue_up_to`, for asyncio."""
        request = (_UP_TO, n, 0, timeout, with_lengths, with_mask, max_tokens)
        return await complete(self._start_dequeue(request))

    async def adequeue_batch(
        self,
        max_size: SupportsIndex,
        max_wait: float | None,
        timeout: float | None = None,
        with_lengths: bool = False,
        *,
        with_mask: bool = False,
        max_tokens: int | None = None,
    ) -> Any:
        """`dequeue_batch`, for asyncio."""
        request = (_BATCH, max_size, max_wait, timeout, with_lengths, with_mask, max_tokens)
        return await complete(self._start_dequeue(request))

    def abatches(
        self,
        n: SupportsIndex,
        *,
        timeout: float | None = None,
        with_lengths: bool = False,
        with_mask: bool = False,
        max_wait: float | None = None,
        max_tokens: int | None = None,
    ) -> AsyncIterator[Any]:
        """`batches`, for `async for`."""
        return Batches(self, n, max_wait, timeout, with_lengths, with_mask, max_tokens)

    def _dequeue_error(self, status: int, needed: int) -> Error:
        if status == lib.TFP_TIMEOUT:
            wanted = "an element" if needed == 1 else f"{needed} elements"
            return DeadlineExceededError(f"the timeout passed before the queue could give {wanted}")
        cause = self._shared.cause()
        why = "" if cause is None else f", because of {type(cause).__name__}"
        if isinstance(cause, ProducerError):
            why = f", because {cause}"
        error = OutOfRangeError(f"the queue is closed, with {self.size()} elements left{why}")
        error.__cause__ = cause
        return error

    # ---- Closing ----

    def size(self) -> int:
        """The number of elements, leaving out those that a waiting consumer has claimed."""
        native = self._native()
        self._shared.pull()
        return int(lib.tfp_queue_size(native))

    def is_closed(self) -> bool:
        """Whether `close` has been called, or a producer has failed."""
        native = self._native()
        self._shared.listen()
        return bool(lib.tfp_queue_is_closed(native))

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
            if not isinstance(cause := self._shared.cause(), ProducerError):
                raise CancelledError("the queue is already closed") from cause

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the queue. An exception becomes its `error`, and cancels pending enqueues."""
        self._close(error is not None, error)

    def _describe_components(self) -> str:
        pairs = zip(self.dtypes, self.shapes, strict=True)
        return ", ".join(f"{dtype}{describe(shape)}" for dtype, shape in pairs)

    def __repr__(self) -> str:
        if self._shared is None:
            return f"<{type(self).__name__}, not opened>"
        components = self._describe_components()
        capacity = lib.tfp_queue_describe(self._native()).capacity
        size = f"{self.size()}{'' if capacity < 0 else f' of {capacity}'} elements"
        return f"<{type(self).__name__} of {components}: {size}{', closed' * self.is_closed()}>"

    def __reduce__(self) -> Any:
        raise ArgumentTypeError(
            "cannot pickle or copy a PaddingFIFOQueue; share it by SharedName, or give another "
            "process its producer()"
        )
