"""Finds damage in a model as it loads.

TensorFlow's C API looks inside a function only at its first run, where a damaged one can crash the
process. Stock TensorFlow imports each as a graph, which checks it, and so does this.
"""

from __future__ import annotations

import re
from typing import Any

from tfptr.errors import ArgumentError
from tfptr.tf import ops, protos
from tfptr.tf.depths import functions_in, in_order
from tfptr.tf.dtypes import BY_CODE
from tfptr.tf.model_files import blaming
from tfptr.tf.nodes import NativeGraph

_PART_OF_DEVICE = re.compile(
    r"|job:[^:]*|(replica|task):(\d+|\*)|((?i:[cgte]pu|custom)|device:\w+)(:(\d+|\*))?"
)

# Stock TensorFlow refuses a function's attribute that it does not know. Each release adds some, so
# this refuses only a name that is one character away from one of these.
_FUNCTION_ATTRS = """
    _construction_context _disable_acd _disable_call_shape_inference _implements _input_shapes
    _noinline _original_func_name _tf_data_function _XlaMustCompile api_implements
    api_preferred_device backward_function_name forward_function_name go_backwards time_major
""".split()

_ARGUMENT_NOTES = {"args", "varargs", "varkw", "defaults", "kwonlyargs", "kwonlydefaults"}


def check_model(meta_graph: Any, graph_def: Any) -> None:
    functions = {function.signature.name: function for function in graph_def.library.function}
    _check_objects(meta_graph.object_graph_def, functions)
    callees = {}
    for name, function in functions.items():
        with blaming(f"in the function {name!r}"):
            callees[name] = _callees(function.node_def, functions)
            _check_attribute_names(function)
            _check_body(function, functions, graph_def.versions)
    _callees(graph_def.node, functions)
    checked: set[str] = set()
    for name in in_order(callees):
        if not callees[name] <= checked:
            raise ArgumentError(f"the function {name!r} calls itself")
        checked.add(name)


def _definition(op: str, functions: dict[str, Any]) -> Any:
    return functions[op].signature if op in functions else ops.registered(op)


def _callees(nodes: Any, functions: dict[str, Any]) -> set[str]:
    found = set()
    for node in nodes:
        if node.op in functions:
            found.add(node.op)
        elif ops.takes_functions(node.op) and node.op != "SymbolicGradient":  # it may name an op
            found.update(name for attr in node.attr for name in functions_in(attr.value))
            _check_call(node, functions)
    if missing := found - functions.keys():
        raise ArgumentError(f"the function {min(missing)!r} is called, but is not defined")
    return found


def _check_call(node: Any, functions: dict[str, Any]) -> None:
    if not node.op.endswith("PartitionedCall"):
        return
    attrs = {attr.key: attr.value for attr in node.attr}
    for name in functions.keys() & (functions_in(attrs["f"]) if "f" in attrs else ()):
        signature = functions[name].signature
        for key, arguments in ("Tin", signature.input_arg), ("Tout", signature.output_arg):
            types = list(attrs[key].list.type) if key in attrs else None
            if not signature.attr and types != [argument.type for argument in arguments]:
                raise ArgumentError(f"the node {node.name!r} does not fit its function {name!r}")


def _check_objects(objects: Any, functions: dict[str, Any]) -> None:
    """The Python objects that were saved. tfptr needs none, but damage seldom comes alone."""
    concrete = {entry.key: entry.value for entry in objects.concrete_functions}
    references = [number for each in concrete.values() for number in each.bound_inputs]
    for each in concrete.values():
        _check_values([each.inputs, each.outputs])
    for node in objects.nodes:
        for each in node.function, node.bare_function:
            if each.HasField("function_spec"):
                _check_values([each.function_spec.fullargspec, each.function_spec.input_signature])
        references += (child.node_id for child in node.children)
        names = [node.bare_function.name] if node.HasField("bare_function") else []
        for name in (*names, *node.function.concrete_functions):
            if name not in concrete or name not in functions:
                raise ArgumentError(f"the function {name!r} was saved, but is not defined")
    if not all(0 <= number < len(objects.nodes) for number in references):
        raise ArgumentError("a saved object refers to one that does not exist")


def _check_values(values: list[Any]) -> None:
    """These are StructuredValues that describe a function's arguments."""
    while values:
        value = values.pop()
        if not value.ListFields():
            raise ArgumentError("a saved function's signature holds a value of no known kind")
        entries = value.named_tuple_value.values
        if value.HasField("named_tuple_value"):
            name, keys = value.named_tuple_value.name, {entry.key for entry in entries}
            is_whole = name != "FullArgSpec" or keys >= _ARGUMENT_NOTES
            if not (is_whole and all(map(str.isidentifier, (name, *keys)))):
                raise ArgumentError(
                    f"the saved tuple {name!r} cannot have the fields {sorted(keys)}"
                )
        values += (*value.list_value.values, *value.tuple_value.values)
        values += (entry.value for entry in (*entries, *value.dict_value.fields))


def _check_attribute_names(function: Any) -> None:
    for name in (attr.key for attr in function.attr):
        for known in _FUNCTION_ATTRS:
            if len(name) == len(known) and sum(map(str.__ne__, name, known)) == 1:
                raise ArgumentError(f"its attribute {known!r} is misspelt as {name!r}")


def _check_body(function: Any, functions: dict[str, Any], versions: bytes) -> None:
    signature = function.signature
    if signature.attr:
        return  # it is generic, and has types only where it is called
    own = {attr.key: attr.value for attr in function.attr}
    shapes = own["_input_shapes"].list.shape if "_input_shapes" in own else ()
    if len(shapes) not in (0, len(signature.input_arg)):
        raise ArgumentError("it does not have one shape for each input")
    for device in {node.device for node in function.node_def}:
        if not all(map(_PART_OF_DEVICE.fullmatch, device.split("/"))):
            raise ArgumentError(f"{device!r} is not the name of a device")
    graph = protos.message("GraphDef")(versions=versions)
    graph.node.extend(function.node_def)
    tensors: dict[str, str] = {}  # by a function's name for each, a graph's
    for node in graph.node:
        tensors.update(_outputs(node, _definition(node.op, functions)))
        for attr in node.attr:  # the import would skip this one, where it checks a sound one
            if attr.key == "_output_shapes" and len(attr.value.list.ListFields()) > 1:
                raise ArgumentError(f"the shapes of {node.name!r} are mixed with other values")
    for op in {node.op for node in graph.node} & functions.keys():
        graph.library.function.add(signature=functions[op].signature)
    tensors.update({argument.name: argument.name for argument in signature.input_arg})

    def tensor(name: str) -> str:
        if name not in tensors:
            raise ArgumentError(f"it uses the tensor {name!r}, which it does not have")
        return tensors[name]

    for node in graph.node:
        node.input[:] = [each if each[:1] == "^" else tensor(each) for each in node.input]
    attrs = {entry.key: entry.value.attr for entry in function.arg_attr}
    for index, argument in enumerate(signature.input_arg):
        node = _add_argument(graph, argument, shapes[index] if shapes else None)
        node.attr.extend(attr for attr in attrs.get(index, ()) if attr.key == "_output_shapes")
    returned = {entry.key: entry.value for entry in function.ret}
    controls = [f"^{entry.value}" for entry in function.control_ret]
    if {entry.key for entry in function.control_ret} != set(signature.control_output):
        raise ArgumentError("its control outputs are not those of its signature")
    graph.node.add(name="tfptr.controls", op="NoOp", input=controls)
    for index, argument in enumerate(signature.output_arg):
        result = tensor(returned.get(argument.name, f"<{argument.name}>"))
        node = graph.node.add(name=f"tfptr.result{index}", op="Identity", input=[result])
        node.attr.add(key="T", value={"type": argument.type})
    NativeGraph().import_graph_def(graph.SerializeToString(), checks_colocation=False)


def _add_argument(graph: Any, argument: Any, shape: Any) -> Any:
    """A node that stands for an argument, with all that is known of its type and shape."""
    op, dtype = "Placeholder", argument.type
    if BY_CODE[dtype].name == "resource" and len(argument.handle_data) == 1:
        [held] = argument.handle_data
        op, dtype, shape = "VarHandleOp", held.dtype, held.shape
    elif not BY_CODE[dtype].has_array:
        shape = None
    node = graph.node.add(name=argument.name, op=op)
    node.attr.add(key="dtype", value={"type": dtype})
    if shape is not None:
        node.attr.add(key="shape", value={"shape": shape})
    return node


def _outputs(node: Any, op: Any) -> dict[str, str]:
    names: dict[str, str] = {}
    for argument in op.output_arg:
        count = 1
        if counted := argument.number_attr or argument.type_list_attr:
            defaults = {attr.name: attr.default_value for attr in op.attr}
            given = defaults | {attr.key: attr.value for attr in node.attr}
            value = given.get(counted, protos.message("AttrValue")())
            count = value.i if argument.number_attr else len(value.list.type)
        if len(names) + count > ops.MAX_OUTPUTS:
            raise ArgumentError(f"the node {node.name!r} cannot have {count} outputs")
        for index in range(count):
            names[f"{node.name}:{argument.name}:{index}"] = f"{node.name}:{len(names)}"
    return names
