"""TensorFlow's own padding queue, built in a graph from a `PaddingFIFOQueue.Attrs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError
from tfptr.framework import Attrs, TF_Operation, TF_Output, attrs_value
from tfptr.runtime import as_count, wrong_type
from tfptr.tf.dtypes import DType, as_dtype
from tfptr.tf.errors import InputError

if TYPE_CHECKING:
    from tfptr.tf.graph import Graph


def queue_attributes(component_types: Any, attrs: Any) -> dict[str, Any]:
    """The op's attributes. TensorFlow would find these mistakes only at the first run."""
    if not isinstance(attrs, Attrs):
        raise wrong_type("attrs", "a PaddingFIFOQueue.Attrs", attrs)
    given = component_types if isinstance(component_types, (list, tuple)) else [component_types]
    types = [as_dtype(each) for each in given]
    shapes, capacity, container, shared_name = attrs_value(attrs)
    if len(shapes) != len(types) or None in shapes:
        raise ArgumentError(
            f"Attrs.Shapes must give a shape of known rank for each of {len(types)} components"
        )
    if capacity >= 2**31:
        raise ArgumentError(f"the capacity must be under 2**31, not {capacity}")
    return {
        "component_types": types,
        "shapes": shapes,
        "capacity": max(-1, capacity),
        "container": container,
        "shared_name": shared_name,
    }


def _scalar(count: Any) -> Any:
    """TensorFlow aborts on a count of any other shape."""
    if not isinstance(count, (TF_Output, TF_Operation)):
        return as_count(count, "the count")
    if (count if isinstance(count, TF_Output) else count.output()).tensor_shape():
        raise InputError("the count must be a scalar")
    return count


class QueueOps:
    """A queue in a graph, from `Graph.padding_fifo_queue`. `operation` is the queue's own op.

    Each method adds an op for a session to run, so call it once and keep the result. An element of
    one component is given and returned bare, and one of several as a tuple.
    """

    def __init__(self, graph: Graph, operation: TF_Operation, types: list[DType]) -> None:
        self.operation = operation
        self._graph, self._types = graph, types

    def _put(self, op: str, values: Any) -> TF_Operation:
        if len(self._types) == 1:
            values = [values]
        elif not isinstance(values, (list, tuple)):
            raise InputError(f"an element is a tuple of {len(self._types)} components")
        return self._graph.add_operation(op, self.operation, values, Tcomponents=self._types)

    def _take(self, op: str, *count: Any) -> Any:
        taken = self._graph.add_operation(op, self.operation, *count, component_types=self._types)
        return taken.output(0) if len(self._types) == 1 else tuple(taken.outputs)

    def enqueue(self, element: Any) -> TF_Operation:
        """An op that adds one element, given as tensors or values. Its run waits for room, and
        raises CancelledError if the queue is closed."""
        return self._put("QueueEnqueueV2", element)

    def enqueue_many(self, elements: Any) -> TF_Operation:
        """As `enqueue`, with one element for each index of the first dimension."""
        return self._put("QueueEnqueueManyV2", elements)

    def dequeue(self) -> Any:
        """The outputs of an op that takes one element. Its run waits for one, and raises
        OutOfRangeError if the queue is closed and empty."""
        return self._take("QueueDequeueV2")

    def dequeue_many(self, count: Any) -> Any:
        """The outputs of an op that takes a padded batch of `count` elements, which is a number or
        a scalar tensor. Its run raises OutOfRangeError if the queue is closed and has too few."""
        return self._take("QueueDequeueManyV2", _scalar(count))

    def dequeue_up_to(self, count: Any) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left."""
        return self._take("QueueDequeueUpToV2", _scalar(count))

    def size(self) -> TF_Output:
        """The output of an op that counts the elements."""
        return self._graph.add_operation("QueueSizeV2", self.operation).output(0)

    def is_closed(self) -> TF_Output:
        """The output of an op that says whether the queue is closed."""
        return self._graph.add_operation("QueueIsClosedV2", self.operation).output(0)

    def close(self, cancel_pending_enqueues: bool = False) -> TF_Operation:
        """An op that closes the queue. Enqueues that wait for room still get in, and its run waits
        for them, unless `cancel_pending_enqueues` is true."""
        return self._graph.add_operation(
            "QueueCloseV2", self.operation, cancel_pending_enqueues=cancel_pending_enqueues
        )
