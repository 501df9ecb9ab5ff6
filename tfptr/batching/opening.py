"""From a queue's constructor arguments to the C queue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfptr.batching.arguments import as_positive
from tfptr.batching.values import Component, component_for
from tfptr.core import Resource, obtain, unscoped
from tfptr.errors import ArgumentError, NullPointerError
from tfptr.framework import Attrs, attrs_value
from tfptr.runtime import as_list, ffi, lib, native_allocator, wrong_type

if TYPE_CHECKING:
    from tfptr.framework import Dims

Names = tuple[str, ...] | None


def components_for(types: Any, names: Any) -> tuple[tuple[Component, ...], Names]:
    if names is None and isinstance(types, Mapping):
        names = list(types)
    if names is not None:
        names = tuple(as_list(names, "names"))
        if not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
            raise ArgumentError(f"the components' names must be different strings, not {names}")
    types = _in_order(types, names, "component_types")
    listed = types if isinstance(types, (list, tuple)) else [types]
    if names is not None and len(names) != len(listed):
        raise ArgumentError(f"there are {len(listed)} components and {len(names)} names")
    labels = (f"component {label!r}" for label in names or range(len(listed)))
    return tuple(map(component_for, labels, listed)), names


def _in_order(given: Any, names: Names, what: str, needs_all: bool = True) -> Any:
    """A dict by component as a list; anything else as it is."""
    if not isinstance(given, Mapping):
        return given
    known = names or ()
    if given.keys() - known or (needs_all and len(given) < len(known)):
        raise ArgumentError(f"{what} has the names {[*given]}, but the queue has {[*known]}")
    return [given.get(name) for name in known]


def attributes_for(attrs: Any, names: Names, shapes: Any, **keywords: Any) -> tuple[Any, ...]:
    """As `attrs_value`, where each keyword that is not None takes the place of its field."""
    if attrs is None and shapes is None:
        raise NullPointerError("attrs is None; a queue needs Attrs with Shapes(...), or shapes=")
    if attrs is not None and not isinstance(attrs, Attrs):
        raise wrong_type("attrs", "a PaddingFIFOQueue.Attrs", attrs)
    with unscoped():
        changed = Attrs() if attrs is None else attrs
        for setter, value in {"Shapes": _in_order(shapes, names, "shapes"), **keywords}.items():
            changed = changed if value is None else getattr(changed, setter)(value)
        return attrs_value(changed)


def shaping_for(pad_side: Any, pad_to: Any, pad_to_multiple: Any, buckets: Any) -> list[Any]:
    if not isinstance(pad_side, str) or pad_side not in ("left", "right"):
        raise ArgumentError(f"pad_side must be 'left' or 'right', not {pad_side!r}")
    multiple = 0 if pad_to_multiple is None else as_positive(pad_to_multiple, "pad_to_multiple")
    return [
        pad_side == "left",
        lengths_in(pad_to, "pad_to"),
        multiple,
        lengths_in(buckets, "buckets"),
    ]


def lengths_in(given: Any, what: str) -> list[int]:
    """In rising order."""
    listed = [] if given is None else as_list(given, what)
    return sorted({as_positive(each, f"each of {what}") for each in listed})


def padding_item(component: Component, padding: object, kept: list[object]) -> bytes:
    try:
        value = component.convert(padding, kept)
    except ArgumentError as error:
        raise type(error)(f"the padding {padding!r} does not fit: {error}") from None
    if value.ndim:
        raise ArgumentError(f"{component.name}: the padding must be one value, not {padding!r}")
    return value.tobytes()


def _describe(component: Component, dims: Dims, padding: object, kept: list[object]) -> Any:
    if dims is None:
        raise ArgumentError(f"{component.name} has a shape of unknown rank; a queue needs the rank")
    item = ffi.NULL
    if padding is not None:
        kept.append(item := ffi.new("char[]", padding_item(component, padding, kept)))
    return [ord(component.dtype.kind), component.item_size, *_span("int64_t[]", dims, kept), item]


def _span(ctype: str, items: Any, kept: list[object]) -> list[Any]:
    kept.append(array := ffi.new(ctype, items))
    return [len(items), array]


def open_queue(
    components: tuple[Component, ...],
    names: Names,
    attributes: tuple[Any, ...],
    shaping: list[Any],
    padding_values: Any,
    allocator: object,
) -> Resource:
    """A reference to the C queue."""
    shapes, capacity, container, shared_name = attributes
    count = len(components)
    if len(shapes) != count:
        raise ArgumentError(
            f"shapes must be provided for all components: there are {count} types "
            f"and {len(shapes)} shapes"
        )
    padding_values = _in_order(padding_values, names, "padding_values", needs_all=False)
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
    texts = _span("char[]", container, kept), _span("char[]", shared_name, kept)
    shaping = [_span("int64_t[]", it, kept) if isinstance(it, list) else it for it in shaping]
    options = ffi.new("tfp_queue_options *", [described, count, capacity, *texts, native, shaping])
    queue, problem = Resource(lib.tfp_py_queue_release), ffi.new("const char **")

    def attempt() -> int:
        result: int = queue.acquire(lib.tfp_py_queue_new, options, problem)
        if result == -lib.TFP_INVALID:
            raise ArgumentError(f"cannot make the queue: {ffi.string(problem[0]).decode()}")
        return result

    obtain(0, attempt, ())
    return queue
