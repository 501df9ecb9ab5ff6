"""A SavedModel's signatures: what each takes and gives, and calling one."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tfptr.runtime import wrong_type
from tfptr.tf import protos
from tfptr.tf.dtypes import BY_CODE
from tfptr.tf.eager import execute
from tfptr.tf.errors import InputError, UnknownNameError, UnsupportedError, listing
from tfptr.tf.plans import NativeSession, Plan, Port
from tfptr.tf.tensors import Shape, shape_text
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from tfptr.framework import TF_Buffer


class TensorSpec:
    """An input or output of a signature.

    name          what the signature calls it
    shape         a tuple with None for each unknown dimension; None if the rank is unknown
    tensor_name   what the graph calls it
    components    for a sparse or ragged one, the graph's tensors that make it up
    """

    def __init__(self, name: str, info: Any) -> None:
        self.name = name
        self.tensor_name: str = info.name
        self.shape: Shape = protos.shape_of(info.tensor_shape)
        if not info.HasField("tensor_shape"):
            self.shape = None
        self.components: tuple[str, ...] = _components(info)
        self._type = BY_CODE[info.dtype]

    @property
    def dtype(self) -> Any:
        """NumPy's dtype, which is `object` for strings; TensorFlow's name where NumPy has none."""
        return self._type.public

    def __str__(self) -> str:
        if self.components:
            return f"{self.name}: composite"
        return f"{self.name}: {self._type.name}{shape_text(self.shape)}"

    def __repr__(self) -> str:
        return f"<TensorSpec {self}>"


def _components(info: Any) -> tuple[str, ...]:
    if info.HasField("coo_sparse"):
        return info.coo_sparse.indices, info.coo_sparse.values, info.coo_sparse.dense_shape
    parts = info.composite_tensor.components
    return tuple(name for part in parts for name in _components(part) or [part.name])


def _specs(entries: Any) -> Mapping[str, TensorSpec]:
    ordered = sorted(entries, key=lambda entry: entry.key)
    return MappingProxyType({entry.key: TensorSpec(entry.key, entry.value) for entry in ordered})


class Signature(Uncopyable):
    """One function of a model. Call it with its inputs by name, as one dict, or with its only input
    alone; it returns a dict of NumPy arrays. `inputs` and `outputs` map names to TensorSpecs."""

    def __init__(self, session: NativeSession, name: str, definition: Any) -> None:
        self.name = name
        self.inputs, self.outputs = _specs(definition.inputs), _specs(definition.outputs)
        self._session = session
        self._input_names = tuple(self.inputs)
        self._output_names: tuple[str, ...] = ()
        self._stored_defaults = {entry.key: entry.value for entry in definition.defaults}
        self._defaults: dict[str, NDArray[Any]] = {}
        self._plan: Plan | None = None

    def __call__(self, /, *positional: Any, **inputs: Any) -> dict[str, NDArray[Any]]:
        return self._call(positional, inputs)

    def _call(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, NDArray[Any]]:
        plan = self._plan or self._prepare()
        if positional or tuple(inputs) != self._input_names:
            arrays = plan(self._values(positional, inputs))
        else:
            arrays = plan([*inputs.values()])
        return dict(zip(self._output_names, arrays))  # noqa: B905

    def run(
        self,
        inputs: Mapping[str, Any] = MappingProxyType({}),
        *,
        timeout: float | None = None,
        options: Any = None,
        metadata: TF_Buffer | None = None,
        allocator: object = None,
    ) -> dict[str, NDArray[Any]]:
        """A call with its inputs in a dict, and the options of `Session.run`."""
        if not isinstance(inputs, Mapping):
            raise wrong_type("the inputs", "a dict", inputs)
        plan = self._plan or self._prepare()
        arrays = plan.run(self._values((inputs,), {}), timeout, options, metadata, allocator)
        return dict(zip(self._output_names, arrays, strict=True))

    def _values(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> list[Any]:
        names = self._input_names
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            if twice := inputs.keys() & positional[0].keys():
                raise InputError(f"got {listing(twice)} twice; the signature is {self}")
            inputs = {**positional[0], **inputs}
        elif len(positional) == len(names) == 1 and not inputs:
            return list(positional)
        elif positional:
            raise InputError(f"give the inputs by name; the signature is {self}")
        if unknown := inputs.keys() - names:
            raise InputError(
                f"there is no input {listing(map(str, unknown))}; the signature is {self}"
            )
        try:
            return [inputs[name] if name in inputs else self._defaults[name] for name in names]
        except KeyError:
            missing = listing(self.inputs.keys() - inputs.keys() - self._defaults.keys())
            raise InputError(f"the input {missing} is missing; the signature is {self}") from None

    def _prepare(self) -> Plan:
        for spec in (*self.inputs.values(), *self.outputs.values()):
            if spec.components:
                raise UnsupportedError(
                    f"{spec.name!r} of the signature {self.name!r} is sparse or composite, "
                    "and has no NumPy form; use model.session.run with its parts: "
                    f"{', '.join(spec.components)}"
                )
        graph = self._session.graph
        ports = [
            Port(graph.endpoint(spec.tensor_name), spec.shape, f"the input {name!r} of {self}")
            for name, spec in self.inputs.items()
        ]
        fetches, targets = {}, []
        for name, spec in self.outputs.items():
            node, index = graph.locate(spec.tensor_name)
            if index is None and not node.output_count:
                targets.append(node)  # TensorFlow 1 lets an op, such as a training step, be one
            else:
                fetches[name] = node.endpoint(index or 0)
        for name, port in zip(self.inputs, ports, strict=True):
            if stored := self._stored_defaults.get(name):
                self._defaults[name] = execute("ParseTensor", stored, out_type=port.type).numpy()
        self._output_names = tuple(fetches)
        plan = self._plan = Plan(self._session, ports, list(fetches.values()), targets)
        return plan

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
