"""A SavedModel's signatures: what each takes and gives, and calling one."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tfptr.runtime import wrong_type
from tfptr.tf import composites, protos
from tfptr.tf.calls import Caller
from tfptr.tf.composites import OTHER, RAGGED, SPARSE
from tfptr.tf.conversion import Shape, as_array, shape_text
from tfptr.tf.dtypes import BY_CODE
from tfptr.tf.eager import execute
from tfptr.tf.errors import (
    InputError,
    LibraryNotFoundError,
    UnknownNameError,
    UnsupportedError,
    listing,
)
from tfptr.tf.plans import Feed, NativeSession, Plan
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tfptr.framework import TF_Buffer
    from tfptr.tf.nodes import Endpoint, Node

INIT_OP = "__saved_model_init_op"

_NOT_CALLABLE = (INIT_OP, "__saved_model_train_op")
_KINDS = {1: SPARSE, 3: RAGGED}  # by the class of a TypeSpecProto


class TensorSpec:
    """An input or output of a signature.

    name          what the signature calls it
    kind          "dense", "sparse", "ragged", or "composite" for any other that has parts
    shape         a tuple with None for each unknown dimension; None if the rank is unknown
    tensor_name   what the graph calls a dense one
    components    for any other, the graph's tensors that make it up
    """

    def __init__(self, name: str, info: Any) -> None:
        self.name, self.kind = name, "dense"
        self.tensor_name: str = info.name
        self.components: tuple[str, ...] = _components(info)
        self.shape: Shape = None
        self._type = BY_CODE[info.dtype]
        if info.HasField("tensor_shape"):
            self.shape = protos.shape_of(info.tensor_shape)
        if info.HasField("coo_sparse"):
            self.kind = SPARSE
        elif self.components:
            spec = info.composite_tensor.type_spec
            state = spec.type_state.tuple_value.values
            self.kind = _KINDS.get(spec.type_spec_class, OTHER) if len(state) > 1 else OTHER
            if self.kind == SPARSE and len(self.components) != 3:
                self.kind = OTHER
            if self.kind != OTHER:
                self.shape, self._type = protos.shape_of(state[0].shape), BY_CODE[state[1].dtype]

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, which is `object` for strings; TensorFlow's name where NumPy has none."""
        return self._type.public

    def __str__(self) -> str:
        if self.kind == OTHER:
            return f"{self.name}: {OTHER}"
        kind = f"{self.kind} " if self.components else ""
        return f"{self.name}: {kind}{self._type.name}{shape_text(self.shape)}"

    def __repr__(self) -> str:
        return f"<TensorSpec {self}>"


def _components(info: Any) -> tuple[str, ...]:
    if info.HasField("coo_sparse"):
        return info.coo_sparse.indices, info.coo_sparse.values, info.coo_sparse.dense_shape
    parts = info.composite_tensor.components
    return tuple(name for part in parts for name in _components(part) or [part.name])


def specs_in(entries: Any) -> Mapping[str, TensorSpec]:
    ordered = sorted(entries, key=lambda entry: entry.key)
    return MappingProxyType({entry.key: TensorSpec(entry.key, entry.value) for entry in ordered})


def definitions_in(meta_graph: Any) -> dict[str, Any]:
    """The SignatureDefs that can be called, by name."""
    entries = meta_graph.signature_def
    return {entry.key: entry.value for entry in entries if entry.key not in _NOT_CALLABLE}


class Signature(Uncopyable, Caller):
    """One function of a model. Call it with its inputs by name, as one dict, or with its only input
    alone; it returns a dict of NumPy arrays. `inputs` and `outputs` map names to TensorSpecs."""

    def __init__(self, session: NativeSession, name: str, definition: Any) -> None:
        self.name, self._session = name, session
        self.inputs, self.outputs = specs_in(definition.inputs), specs_in(definition.outputs)
        self._stored_defaults = {entry.key: entry.value for entry in definition.defaults}
        graph = session.graph
        self._fed = {
            name: [graph.endpoint(each) for each in spec.components or [spec.tensor_name]]
            for name, spec in self.inputs.items()
        }
        for name, spec in self.inputs.items():
            if spec.shape is None and not spec.components:
                spec.shape = self._fed[name][0].shape
        self._fetched: dict[str, list[Endpoint]] = {}
        self._targets: list[Node] = []
        for name, spec in self.outputs.items():
            located = [graph.locate(each) for each in spec.components or [spec.tensor_name]]
            node, index = located[0]
            if index is None and not node.output_count:
                self._targets.append(node)  # TensorFlow 1 lets an op, such as a step, be one
            else:
                self._fetched[name] = [node.endpoint(index or 0) for node, index in located]

        specs = *self.inputs.values(), *self.outputs.values()
        self._shortcut: tuple[Any, ...] = ()
        try:
            if self._plan.is_plain and not any(spec.components for spec in specs):
                self._shortcut = self._plan, tuple(self.inputs), tuple(self._fetched)
        except (UnsupportedError, LibraryNotFoundError):
            pass  # a call will say so; the model's other signatures work
        Caller.__init__(self, *self._shortcut)

    @cached_property
    def _plan(self) -> Plan:
        feeds = []
        for name, spec in self.inputs.items():
            what = f"the input {name!r} of {self}"
            for each in self._fed[name]:
                if spec.components:
                    feeds.append(Feed(each, each.shape, f"the part {each.name!r} of {what}"))
                else:
                    feeds.append(Feed(each, spec.shape, what))
        fetches = [each for parts in self._fetched.values() for each in parts]
        return Plan(self._session, feeds, fetches, self._targets)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {
            name: execute("ParseTensor", stored, out_type=self._fed[name][0].type).numpy()
            for name, stored in self._stored_defaults.items()
            if stored and name in self._fed
        }

    def _call(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        return self._plan.run(self._values(positional, inputs), self._arrange)

    def run(
        self,
        inputs: Mapping[str, Any] = MappingProxyType({}),
        *,
        timeout: float | None = None,
        options: Any = None,
        metadata: TF_Buffer | None = None,
        allocator: object = None,
    ) -> dict[str, Any]:
        """A call with its inputs in a dict, and the options of `Session.run`."""
        if not isinstance(inputs, Mapping):
            raise wrong_type("the inputs", "a dict", inputs)
        plan, values = self._plan, self._values((inputs,), {})
        return plan.run(values, self._arrange, timeout, options, metadata, allocator)

    def _arrange(self, arrays: list[Any]) -> dict[str, Any]:
        rest, outputs = iter(arrays), {}
        for name, parts in self._fetched.items():
            if (spec := self.outputs[name]).components:
                outputs[name] = composites.join(spec.kind, list(islice(rest, len(parts))))
            else:
                outputs[name] = next(rest)
        return outputs

    def _values(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> list[Any]:
        """One for each tensor that the plan feeds."""
        names = self.inputs.keys()
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            if twice := inputs.keys() & positional[0].keys():
                raise InputError(f"got {listing(twice)} twice; the signature is {self}")
            inputs = {**positional[0], **inputs}
        elif len(positional) == 1 and not inputs and self._takes_alone(positional[0]):
            inputs = {min(names): positional[0]}
        elif positional:
            raise InputError(f"give the inputs by name; the signature is {self}")
        if unknown := inputs.keys() - names:
            raise InputError(
                f"there is no input {listing(map(str, unknown))}; the signature is {self}"
            )
        given: dict[str, list[Any]] = {}
        for name, value in inputs.items():
            if self.inputs[name].components:
                given[name] = self._parts(name, value)
            elif composites.kind_of(value):
                given |= self._spread(name, value, inputs)
            else:
                given[name] = [value]
        if missing := names - given.keys():
            if missing := missing - self._defaults.keys():
                message = f"the input {listing(missing)} is missing; the signature is {self}"
                raise InputError(message)
        return [each for name in names for each in given.get(name) or [self._defaults[name]]]

    def _takes_alone(self, value: object) -> bool:
        count = len(composites.split(value)) if composites.kind_of(value) else 1
        return len(self.inputs) in (1, count)

    def _parts(self, name: str, value: Any) -> list[Any]:
        kind, endpoints = self.inputs[name].kind, self._fed[name]
        if kind == OTHER:
            parts = list(value) if isinstance(value, (tuple, list)) else []
        else:
            parts = composites.split(value) if composites.kind_of(value) == kind else []
        if len(parts) != len(endpoints):
            wanted = {SPARSE: "a SparseTensor", RAGGED: "a RaggedTensor"}.get(kind, "a tuple")
            raise InputError(
                f"the input {name!r} must be {wanted} of {len(endpoints)} arrays in all; "
                f"the signature is {self}"
            )
        return self._converted(name, kind, parts, endpoints)

    def _spread(self, name: str, value: Any, inputs: Mapping[str, Any]) -> dict[str, list[Any]]:
        """TensorFlow 2 exports a sparse or ragged input `x` as its parts: x, x_1, x_2 and so on."""
        kind, parts = composites.kind_of(value), composites.split(value)
        names = [name, *(f"{name}_{index}" for index in range(1, len(parts)))]
        if any(each in inputs or each not in self.inputs for each in names[1:]):
            raise InputError(
                f"the input {name!r} is {kind}, so its parts must be the inputs {listing(names)}, "
                f"given only once; the signature is {self}"
            )
        arrays = self._converted(name, kind, parts, [self._fed[each][0] for each in names])
        return {each: [array] for each, array in zip(names, arrays, strict=True)}

    def _converted(
        self, name: str, kind: str | None, parts: list[Any], endpoints: list[Endpoint]
    ) -> list[Any]:
        what = f"the input {name!r} of the signature {self.name!r}"
        pairs = zip(parts, endpoints, strict=True)
        arrays = [as_array(part, each.type, f"a part of {what}")[0] for part, each in pairs]
        if kind == SPARSE and arrays[0].shape == (0,):  # an empty list has no second dimension
            arrays[0] = arrays[0].reshape(0, arrays[2].size)
        composites.check(kind, arrays, what)
        return arrays

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, it.values())) for it in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    def __repr__(self) -> str:
        return f"<Signature {self}>"


class Signatures(Mapping[str, Signature]):
    """A model's signatures by name. A wrong name gets a message that lists the right ones."""

    def __init__(self, signatures: list[Signature]) -> None:
        self._by_name = {each.name: each for each in sorted(signatures, key=lambda each: each.name)}

    def __getitem__(self, name: str) -> Signature:
        try:
            return self._by_name[name]
        except (KeyError, TypeError):
            known = listing(self, str(name))
            raise UnknownNameError(f"the model has no signature {name!r}; it has {known}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return repr(self._by_name)
