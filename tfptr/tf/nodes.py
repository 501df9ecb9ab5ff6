"""A native graph, its nodes and their outputs, and the public pointers that stand for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tfptr.binding import payload_of, unowned_object
from tfptr.core import scratch
from tfptr.errors import ArgumentError, BoundsError, NullPointerError
from tfptr.framework import GraphNode, TF_Operation, TF_Output
from tfptr.runtime import address_of, ffi, lib, wrong_type
from tfptr.tf import protos
from tfptr.tf.caching import cached_property
from tfptr.tf.depths import Depths
from tfptr.tf.dtypes import BY_CODE, DType, Shape
from tfptr.tf.errors import UnknownNameError, listing
from tfptr.tf.library import api, c_text, checked, owned, text
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from collections.abc import Iterator


class OutputOf(NamedTuple):
    """What a TF_Output holds, read out of it."""

    operation: TF_Operation
    number: int


class NativeGraph(Uncopyable):
    """Owns a TF_Graph. Its nodes and sessions hold it."""

    def __init__(self) -> None:
        self._owner = owned(lib.tfp_py_tf_delete_graph, api().TF_NewGraph)
        self.pointer = self._owner.address
        self.depths = Depths()
        # By the name of a constant: the tfp_py_tf_nodes of its operation and of all that one's
        # constants, and its index among those. They are noted before TensorFlow is asked to add
        # them, so that no interrupt can come between a refusal and the note.
        self.unfinished: dict[str, tuple[Any, Any, int]] = {}

    def is_hidden(self, name: str) -> bool:
        """TensorFlow cannot remove the constants of an operation that it refused, so they are left
        out of every listing, look-up and GraphDef."""
        if (found := self.unfinished.get(name)) is None:
            return False
        operation, constants, index = found
        return bool(constants[index].added and not operation.added)

    def import_graph_def(
        self, data: bytes, prefix: bytes = b"", checks_colocation: bool = True
    ) -> None:
        table, buffer = api(), protos.InBuffer(data)
        owner = owned(table.TF_DeleteImportGraphDefOptions, table.TF_NewImportGraphDefOptions)
        options = owner.address
        table.TF_ImportGraphDefOptionsSetPrefix(options, prefix)
        table.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, checks_colocation)
        checked(table.TF_GraphImportGraphDef, self.pointer, buffer.pointer, options)

    def nodes(self) -> Iterator[Node]:
        position = ffi.new("size_t *")
        while pointer := api().TF_GraphNextOperation(self.pointer, position):
            node = Node(self, pointer)
            if not (self.unfinished and self.is_hidden(node.name)):
                yield node

    def has(self, name: str) -> bool:
        """Whether the name is in use, if only by a hidden constant."""
        return self.find(name) is not None or self.is_hidden(name)

    def find(self, name: str) -> Node | None:
        pointer = api().TF_GraphOperationByName(self.pointer, c_text(name, "the name"))
        return Node(self, pointer) if pointer and not self.is_hidden(name) else None

    def node(self, reference: object) -> Node:
        """The node that a name, a TF_Operation or a TF_Output refers to."""
        return self.locate(reference)[0]

    def locate(self, reference: object) -> tuple[Node, int | None]:
        """A node of this graph, and the index of an output if the reference has one."""
        index = None
        if isinstance(reference, str):
            name, _, number = reference.rpartition(":")
            if name and number.isascii() and number.isdigit() and len(number) < 20:
                reference, index = name, int(number)
            if (node := self.find(reference)) is None:
                names = listing((each.name for each in self.nodes()), reference)
                raise UnknownNameError(f"the graph has no operation {reference!r}; it has {names}")
            return node, index
        if isinstance(reference, OutputOf):
            reference, index = reference
        elif isinstance(reference, TF_Output):
            index, reference = reference.index(), reference.oper()
            if reference is None:
                raise NullPointerError("this TF_Output has no operation")
        if not isinstance(reference, TF_Operation):
            raise wrong_type("a tensor of a graph", "a name, TF_Output or TF_Operation", reference)
        node = payload_of(reference, Node)
        if node.graph is not self:
            raise ArgumentError(f"the operation {node.name!r} belongs to another graph")
        return node, index

    def endpoint(self, reference: object) -> Endpoint:
        node, index = self.locate(reference)
        return node.endpoint(index)


class Node(GraphNode):
    def __init__(self, graph: NativeGraph, pointer: Any) -> None:
        self.graph, self.pointer, self.address = graph, pointer, address_of(pointer)

    @cached_property
    def name(self) -> str:
        return text(api().TF_OperationName(self.pointer))

    @property
    def type(self) -> str:
        return text(api().TF_OperationOpType(self.pointer))

    @cached_property
    def output_count(self) -> int:
        return int(api().TF_OperationNumOutputs(self.pointer))

    def needs(self) -> list[Node]:
        """The nodes of its inputs and its control inputs."""
        table = api()
        inputs = ffi.new("tfp_output[]", table.TF_OperationNumInputs(self.pointer))
        controls = ffi.new("void *[]", table.TF_OperationNumControlInputs(self.pointer))
        table.TF_OperationAllInputs(self.pointer, inputs, len(inputs))
        table.TF_OperationGetControlInputs(self.pointer, controls, len(controls))
        return [Node(self.graph, each) for each in (*(it.oper for it in inputs), *controls)]

    def endpoint(self, index: int | None) -> Endpoint:
        count = self.output_count
        if index is None and count != 1:
            advice = f"; choose one, as in '{self.name}:0'" if count else ""
            raise ArgumentError(f"the operation {self.name!r} has {count} outputs{advice}")
        if not 0 <= (index or 0) < count:
            raise BoundsError(f"the operation {self.name!r} has no output {index}, only {count}")
        return Endpoint(self, index or 0)

    def operation(self) -> TF_Operation:
        """The graph owns its operations, so this is in no count and no scope."""
        return unowned_object(TF_Operation, self, self.address)


class Endpoint:
    """One output of a node, known to exist."""

    def __init__(self, node: Node, index: int) -> None:
        self.node, self.index = node, index
        self.struct = (node.pointer, index)

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def type(self) -> DType:
        return BY_CODE[api().TF_OperationOutputType(self.struct)]

    @property
    def dtype(self) -> Any:
        return self.type.public

    @property
    def shape(self) -> Shape:
        graph = self.node.graph.pointer
        rank = checked(api().TF_GraphGetTensorNumDims, graph, self.struct)
        if rank < 0:
            return None
        sizes = ffi.new("int64_t[]", rank)
        checked(api().TF_GraphGetTensorShape, graph, self.struct, sizes, rank)
        return tuple(size if size >= 0 else None for size in sizes)

    def output(self) -> TF_Output:
        output: TF_Output = scratch(TF_Output)
        return output.oper(self.node.operation()).index(self.index)
