"""`Graph`: import, build and export TensorFlow graphs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache, partial
from itertools import count
from threading import RLock
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError, NullPointerError
from tfptr.framework import TF_Buffer, TF_Operation, TF_Output
from tfptr.runtime import ffi, without_gil, wrong_type
from tfptr.tf import ops, protos
from tfptr.tf.conversion import as_short_list
from tfptr.tf.depths import functions_in
from tfptr.tf.library import api, as_path, c_text, checked, read_file
from tfptr.tf.nodes import Endpoint, NativeGraph, Node
from tfptr.tf.queues import QueueOps, queue_attributes
from tfptr.tf.uncopyable import Uncopyable
from tfptr.tf.waiting import holding

if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Iterator

    from typing_extensions import Self

_add_node = without_gil("tfp_py_tf_add_node")


class Graph(Uncopyable):
    """A TensorFlow graph: empty, or made from a GraphDef as by `import_graph_def`.

    `graph["x:0"]` is a TF_Output and `graph["x"]` a TF_Operation. `name in graph` tests a name, and
    iterating gives the operations. A graph can grow while sessions run it. Its operations and
    sessions keep it alive, so closing it is optional.
    """

    def __init__(self, graph_def: Any = None) -> None:
        self._open: NativeGraph | None = NativeGraph()
        self._lock = RLock()
        self._numbers = count(1)
        if graph_def is not None:
            self.import_graph_def(graph_def)

    @property
    def _native(self) -> NativeGraph:
        native = self._open
        if native is None:
            raise NullPointerError("this graph has been closed")
        api()
        return native

    def close(self) -> None:
        """Lets go of the graph. Its methods then raise NullPointerError, but sessions that were
        made from it go on working."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def import_graph_def(self, graph_def: Any, prefix: str = "") -> None:
        """Adds a GraphDef's operations, named `prefix/name` if there is a prefix.

        Give it as a TF_Buffer, bytes, a protocol buffer, or the path of a binary `.pb` file.
        Raises ModelNotFoundError if there is no such file, ArgumentError if the bytes are not a
        GraphDef, and StatusError if TensorFlow refuses it, as it does for a name that is in use.
        """
        if isinstance(graph_def, (str, os.PathLike)):
            graph_def = read_file(as_path(graph_def, "the GraphDef"))
        data = protos.serialized(graph_def, "the GraphDef")
        self._import(data, protos.parse("GraphDef", data), prefix)

    def _import(self, data: bytes, parsed: Any, prefix: str) -> None:
        native, name = self._native, c_text(prefix, "the prefix")

        def add() -> None:
            native.depths.add_graph_def(parsed, prefix)
            native.import_graph_def(data, name)

        holding(self._lock, add)

    def to_graph_def(self) -> TF_Buffer:
        """The serialized GraphDef, in a TF_Buffer. `bytes()` reads it."""
        native, buffer = self._native, TF_Buffer.newBuffer()
        out = protos.OutBuffer(buffer, "the buffer")
        checked(api().TF_GraphToGraphDef, native.pointer, out.pointer)
        if not native.unfinished:
            return buffer
        with buffer:
            graph_def = protos.parse("GraphDef", bytes(buffer))
        for index in reversed(range(len(graph_def.node))):
            if native.is_hidden(graph_def.node[index].name):
                del graph_def.node[index]
        return TF_Buffer.newBufferFromString(graph_def.SerializeToString())

    # ---- Looking things up ----

    def operation(self, name: str) -> TF_Operation:
        """The operation of that name. Raises UnknownNameError if there is none."""
        return self._native.node(name).operation()

    def output(self, name: str) -> TF_Output:
        """The output named as in "x:0". The index can be left out if there is only one.

        Raises UnknownNameError if there is no such operation, and BoundsError for a wrong index.
        """
        return self._native.endpoint(name).output()

    def operations(self) -> list[TF_Operation]:
        """A list of every operation."""
        return [node.operation() for node in self._native.nodes()]

    def __getitem__(self, name: str) -> Any:
        node, index = self._native.locate(name)
        return node.operation() if index is None else node.endpoint(index).output()

    def __contains__(self, name: object) -> bool:
        native = self._native
        try:
            node, index = native.locate(name)
        except (ArgumentError, TypeError):
            return False
        return index is None or 0 <= index < node.output_count

    def __iter__(self) -> Iterator[TF_Operation]:
        return iter(self.operations())

    # ---- Building ----

    def add_operation(
        self,
        op: str,
        /,
        *inputs: Any,
        name: str | None = None,
        device: str | None = None,
        control_inputs: Iterable[Any] = (),
        attrs: Mapping[str, Any] | None = None,
        **more_attrs: Any,
    ) -> TF_Operation:
        """Adds any op of `tensorflow.raw_ops`: `graph.add_operation("AddV2", x, 1.0, name="y")`.

        Inputs are TF_Outputs, operations with one output, or values, which become constants; a str
        is a value, so write `graph["x:0"]` for a tensor. Other keywords are attributes, as for
        `execute`.

        name             by default the op's, with a number if that is in use
        device           where it must run, such as "/cpu:1"
        control_inputs   operations, or their names, that must run before it
        attrs            a dict of attributes, for those whose names are keywords of this method

        Raises UnknownNameError for an unknown op, InputError for wrong inputs or attributes,
        ArgumentError for a name in use, and StatusError if TensorFlow refuses the op, as it does
        for shapes that do not fit. The graph then shows no trace of it.
        """
        native = self._native
        if not isinstance(attrs, (Mapping, type(None))):
            raise wrong_type("attrs", "a dict", attrs)

        def existing(value: object) -> ops.Operand | None:
            if not isinstance(value, (TF_Output, TF_Operation)):
                return None
            endpoint = native.endpoint(value)
            return ops.Operand(endpoint, endpoint.type)

        call = ops.bind(ops.definition(op), inputs, {**(attrs or {}), **more_attrs}, existing)
        controls = [native.node(each) for each in as_short_list(control_inputs, "control_inputs")]
        placement = b"" if device is None else c_text(device, "the device")
        add = partial(self._add, native, op, call, name, placement, controls)
        return holding(self._lock, add).operation()

    def _add(
        self,
        native: NativeGraph,
        op: str,
        call: ops.Call,
        name: str | None,
        device: bytes,
        controls: list[Node],
    ) -> Node:
        if name is not None and native.has(name):
            raise ArgumentError(f"the graph already has an operation named {name!r}")
        name = self._unused_name(native, op) if name is None else name
        needed, tensors = [control.name for control in controls], []
        held: list[Any] = []  # what the structs point to
        constants: dict[str, Any] = {}
        for operand in call.operands():
            if isinstance(operand.value, Endpoint):
                needed.append(operand.value.node.name)
                tensors.append(operand.value.struct)
                continue
            attrs = {"value": operand.value, "dtype": operand.type}
            constant = ops.bind(ops.definition("Const"), (), attrs, lambda value: None)
            needed.append(self._unused_name(native, f"{name}/Const", constants))
            fields = _node_fields("Const", needed[-1], b"", constant, [], [], held)
            constants[needed[-1]] = *fields, _empty_value(operand.type.code).pointer
            tensors.append((ffi.NULL, 0))
        values = call.attrs.values() if ops.takes_functions(op) else ()
        called = [f for value in values for f in functions_in(protos.parse("AttrValue", value))]
        native.depths.add_node(name, op, needed, called)
        node = ffi.new(
            "tfp_py_tf_node *", _node_fields(op, name, device, call, tensors, controls, held)
        )
        nodes = ffi.new("tfp_py_tf_node[]", [*constants.values()])
        native.unfinished.update({each: (node, nodes, i) for i, each in enumerate(constants)})
        try:
            checked(_add_node, native.pointer, node, nodes, len(nodes))
        finally:
            if not node.added:
                del native.depths.nodes[name]
        for each in constants:
            del native.unfinished[each]
        return Node(native, node.added)

    def _unused_name(self, native: NativeGraph, stem: str, taken: Container[str] = ()) -> str:
        name = stem
        while name in taken or native.has(name):
            name = f"{stem}_{next(self._numbers)}"
        return name

    def placeholder(self, dtype: Any, shape: Any = None, name: str | None = None) -> TF_Output:
        """Adds an input for a run to feed, and returns its output.

        In `shape`, None is an unknown dimension. With no shape, the rank is unknown too. It raises
        as `add_operation` does.
        """
        return self.add_operation("Placeholder", dtype=dtype, shape=shape, name=name).output(0)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> TF_Output:
        """Adds a copy of an array, number, string or list, and returns its output.

        Raises InputError if `dtype` cannot hold the value, and ArgumentError from 2 GiB on.
        """
        return self.add_operation("Const", value=value, dtype=dtype, name=name).output(0)

    def padding_fifo_queue(
        self,
        component_types: Any,
        attrs: Any,
        *,
        name: str | None = None,
        device: str | None = None,
    ) -> QueueOps:
        """Adds TensorFlow's PaddingFIFOQueueV2 op, and returns an object that adds its other ops.

        `component_types` is a dtype, or a list of them. `attrs` is a `PaddingFIFOQueue.Attrs`.
        Raises ArgumentError unless that has a shape of known rank for each component.
        """
        attributes = queue_attributes(component_types, attrs)
        queue = self.add_operation("PaddingFIFOQueueV2", name=name, device=device, attrs=attributes)
        return QueueOps(self, queue, attributes["component_types"])


@cache
def _empty_value(code: int) -> protos.InBuffer:
    tensor = {"dtype": code, "tensor_shape": {"dim": [{"size": 0}]}}
    return protos.InBuffer(protos.message("AttrValue")(tensor=tensor).SerializeToString())


def _node_fields(
    op: str,
    name: str,
    device: bytes,
    call: ops.Call,
    tensors: list[Any],
    controls: list[Node],
    held: list[Any],
) -> tuple[Any, ...]:
    """Those of a tfp_py_tf_node, which is valid for as long as `held` lives."""
    sizes = [len(each) if isinstance(each, list) else -1 for each in call.inputs]
    pointers = (
        *(ffi.new("char[]", text) for text in (op.encode(), name.encode(), device)),
        ffi.new("tfp_output[]", tensors),
        ffi.new("int[]", sizes),
        ffi.new("void *[]", [control.pointer for control in controls]),
        ffi.from_buffer(call.packed_attrs()),
    )
    held.append(pointers)
    return *pointers, len(sizes), len(controls), len(call.attrs)
