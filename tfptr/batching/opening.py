"""From a queue's constructor arguments to the C queue."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfptr.batching.values import Component, component_for
from tfptr.core import Resource, obtain
from tfptr.errors import ArgumentError, NullPointerError
from tfptr.framework import Attrs, attrs_value
from tfptr.runtime import ffi, lib, native_allocator, wrong_type

if TYPE_CHECKING:
    from tfptr.framework import Dims


def components_for(types: Any) -> list[Component]:
    listed = types if isinstance(types, (list, tuple)) else [types]
    return [component_for(index, dtype) for index, dtype in enumerate(listed)]


def _describe(component: Component, dims: Dims, padding: object, kept: list[object]) -> Any:
    if dims is None:
        raise ArgumentError(f"{component.name} has a shape of unknown rank; a queue needs the rank")
    sizes, item = ffi.new("int64_t[]", dims), ffi.NULL
    if padding is not None:
        value = component.convert(padding, kept)
        if value.ndim:
            raise ArgumentError(f"{component.name}: the padding must be one value, not {padding!r}")
        item = ffi.new("char[]", value.tobytes())
    kept += (sizes, item)
    return [ord(component.dtype.kind), component.item_size, len(dims), sizes, item]


def _text(text: bytes, kept: list[object]) -> Any:
    kept.append(characters := ffi.new("char[]", text))
    return [len(text), characters]


def open_queue(
    components: list[Component], attrs: object, padding_values: Any, allocator: object
) -> Resource:
    """A reference to the C queue."""
    if attrs is None:
        raise NullPointerError("attrs is None; a queue needs at least PaddingFIFOQueue.Shapes(...)")
    if not isinstance(attrs, Attrs):
        raise wrong_type("attrs", "a PaddingFIFOQueue.Attrs", attrs)
    shapes, capacity, container, shared_name = attrs_value(attrs)
    count = len(components)
    if len(shapes) != count:
        raise ArgumentError(
            f"shapes must be provided for all components: there are {count} types "
            f"and {len(shapes)} shapes"
        )
    is_list = isinstance(padding_values, (list, tuple)) or np.ndim(padding_values)
    paddings = list(padding_values) if is_list else [padding_values] * count
    if len(paddings) != count:
        raise ArgumentError(f"there are {count} components and {len(paddings)} padding values")

    kept: list[object] = []
    native = native_allocator(allocator)
    described = ffi.new(
        "tfp_queue_component[]",
        [_describe(*each, kept) for each in zip(components, shapes, paddings, strict=True)],
    )
    names = _text(container, kept), _text(shared_name, kept)
    options = ffi.new("tfp_queue_options *", [described, count, capacity, *names, native])
    queue, problem = Resource(lib.tfp_py_queue_release), ffi.new("const char **")

    def attempt() -> int:
        result: int = queue.acquire(lib.tfp_py_queue_new, options, problem)
        if result == -lib.TFP_INVALID:
            raise ArgumentError(
                f"cannot make a queue of {attrs}: {ffi.string(problem[0]).decode()}"
            )
        return result

    obtain(0, attempt, ())
    return queue
