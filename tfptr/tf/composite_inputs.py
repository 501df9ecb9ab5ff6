"""Finds the sparse and ragged arguments that TensorFlow 2 has exported as several dense inputs.

A signature wraps the function that was exported. If that was saved too, as an attribute of the
module is, the types of its arguments are among the saved objects.
"""

from __future__ import annotations

from itertools import islice
from operator import attrgetter
from string import digits
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tfptr.tf import protos
from tfptr.tf.composites import OTHER
from tfptr.tf.depths import functions_in
from tfptr.tf.specs import TensorSpec, specs_in

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

Composites = dict[tuple[str, ...], Any]  # the TypeSpec of each, by the tensors that are its parts


def composites_in(meta_graph: Any, graph_def: Any) -> Composites:
    functions = {each.signature.name: each for each in graph_def.library.function}
    saved = _saved_arguments(meta_graph, functions)
    found: Composites = {}
    for wrapper, fed in _calls(graph_def.node, functions):
        arguments = (argument.name for argument in wrapper.signature.input_arg)
        tensors = dict(zip(arguments, fed, strict=False))
        for structure, passed in _calls(wrapper.node_def, saved):
            rest = (f"{tensors.get(each, '').removesuffix(':0')}:0" for each in passed)
            for spec, count in _arguments(structure):
                parts = tuple(islice(rest, count))
                if len(parts) == count > 1:
                    found[parts] = spec
    return found


def _saved_arguments(meta_graph: Any, functions: dict[str, Any]) -> dict[str, Any]:
    """By the name of a function, the StructuredValue of its arguments. Saving traces a function
    again, so a signature may call an earlier trace, which differs only in its number."""
    saved = {it.key: it.value.inputs for it in meta_graph.object_graph_def.concrete_functions}
    by_outline: dict[Any, Any] = {}
    for name in saved.keys() & functions.keys():
        outline = _outline(functions[name])
        if by_outline.setdefault(outline, saved[name]) != saved[name]:
            by_outline[outline] = None  # it could be either
    earlier = {name: by_outline.get(_outline(function)) for name, function in functions.items()}
    return {name: found for name, found in earlier.items() if found is not None} | saved


def _outline(function: Any) -> tuple[Any, ...]:
    shapes = (it.value.SerializeToString() for it in function.attr if it.key == "_input_shapes")
    arguments = ((each.name, each.type) for each in function.signature.input_arg)
    return function.signature.name.rstrip(digits), *arguments, *shapes


def _calls(nodes: Any, callees: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The callee and the inputs of each node that calls one of these."""
    for node in nodes:
        for attr in node.attr if node.op.endswith("PartitionedCall") else ():
            for name in callees.keys() & functions_in(attr.value):
                yield callees[name], node.input


def _arguments(value: Any) -> Iterator[tuple[Any, int]]:
    """For each tensor in a StructuredValue, in order, its TypeSpec and how many inputs it takes."""
    if value.HasField("type_spec"):
        yield value.type_spec, max(value.type_spec.num_flat_components, 0)
    elif value.HasField("spec") or value.HasField("bounded_spec"):
        yield value.type_spec, 1
    fields = sorted(value.dict_value.fields, key=attrgetter("key"))
    fields += value.named_tuple_value.values
    for item in *value.list_value.values, *value.tuple_value.values, *(it.value for it in fields):
        yield from _arguments(item)


def inputs_of(definition: Any, composites: Composites) -> Mapping[str, TensorSpec]:
    """Each of those composites stands in the place of its parts, under the name of the first."""
    specs = dict(specs_in(definition.inputs))
    by_tensor = {spec.tensor_name: name for name, spec in specs.items()}
    for tensors, type_spec in composites.items():
        names = tuple(by_tensor.pop(each) for each in tensors if each in by_tensor)
        composite = {"type_spec": type_spec, "components": [{"name": each} for each in tensors]}
        if len(names) == len(tensors):
            info = protos.message("TensorInfo")(composite_tensor=composite)
            if (whole := TensorSpec(names[0], info, names)).kind != OTHER:
                specs[whole.name] = whole
                for name in names[1:]:
                    del specs[name]
    return MappingProxyType(specs)
