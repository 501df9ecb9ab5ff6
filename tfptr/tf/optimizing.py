"""Has TensorFlow optimize a model in a session as it does in a `tensorflow.function`.

Some of its rewrites change answers, such as log1p(x) for log(1 + x), so both must make the same.
"""

from __future__ import annotations

from typing import Any

from tfptr.tf import protos
from tfptr.tf.specs import definitions_in


def config_for(meta_graph: Any, graph_def: Any) -> bytes:
    """What a model needs in its session's ConfigProto.

    A session's optimizer rewrites the functions that XLA is to compile, and a function's does not.
    Without the session's, each signature of TensorFlow 2 stays one call, which is optimized as a
    function. That costs a little on every run, so other models keep it.
    """
    attrs = (attr for function in graph_def.library.function for attr in function.attr)
    if not meta_graph.object_graph_def.nodes or not any(
        attr.key == "_XlaMustCompile" and attr.value.b for attr in attrs
    ):
        return b""
    options = {"rewrite_options": {"disable_meta_optimizer": True}}
    return bytes(protos.message("ConfigProto")(graph_options=options).SerializeToString())


def declare_input_shapes(meta_graph: Any, graph_def: Any) -> None:
    """Puts an EnsureShape after each input of `graph_def`. The optimizer trusts that, as it does
    the shapes of a function's arguments, but it does not trust the shapes of feeds."""
    nodes = {node.name: node for node in graph_def.node}
    checks: dict[str, str] = {}  # by each way to write an input's tensor
    for name, shapes in _declared_shapes(meta_graph).items():
        node, check = nodes.get(name), f"{name}/tfptr.shape"
        if node is None or not node.op.startswith("Placeholder") or check in nodes:
            continue
        attrs = {attr.key: attr.value for attr in node.attr}
        if {"dtype", "shape"} <= attrs.keys() and shapes == {protos.shape_of(attrs["shape"].shape)}:
            added = graph_def.node.add(name=check, op="EnsureShape", input=[name])
            added.device = "/device:CPU:0"  # where a feed already is
            added.attr.add(key="T", value=attrs["dtype"])
            added.attr.add(key="shape", value=attrs["shape"])
            checks[name] = checks[f"{name}:0"] = check
    for node in nodes.values():
        if not checks.keys().isdisjoint(node.input):
            node.input[:] = [checks.get(each, each) for each in node.input]


def _declared_shapes(meta_graph: Any) -> dict[str, set[Any]]:
    """By the name of each node that is a dense input, the known shapes that signatures give it."""
    shapes: dict[str, set[Any]] = {}
    for definition in definitions_in(meta_graph).values():
        for entry in definition.inputs:
            if entry.value.HasField("tensor_shape"):
                shape = protos.shape_of(entry.value.tensor_shape)
                shapes.setdefault(entry.value.name.removesuffix(":0"), set()).add(shape)
    return {name: found for name, found in shapes.items() if None not in found}
