"""Calls a SavedModel's signatures."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from tfptr.tf import composites
from tfptr.tf.caching import cached_property
from tfptr.tf.calls import Caller
from tfptr.tf.composite_inputs import Composites, inputs_of
from tfptr.tf.composites import OTHER, RAGGED, SPARSE
from tfptr.tf.conversion import as_array
from tfptr.tf.eager import execute
from tfptr.tf.errors import (
    InputError,
    LibraryNotFoundError,
    UnknownNameError,
    UnsupportedError,
    listing,
)
from tfptr.tf.plans import Feed, Plan
from tfptr.tf.specs import specs_in
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Iterator

    from tfptr.framework import TF_Buffer
    from tfptr.tf.dtypes import Shape
    from tfptr.tf.nodes import Endpoint, Node
    from tfptr.tf.session import Session

_HOW_TO_EXPORT = "Give `signatures=` to tensorflow.saved_model.save, or use Keras's export"
_RUN_OPTIONS = {"timeout", "options", "metadata", "allocator"}


def _stem(name: str) -> str:
    """The name without a number at its end: x, for x_2."""
    return re.sub("_[0-9]{1,9}$", "", name)


class Signature(Uncopyable, Caller):
    """One function of a model, from `model.signatures[name]`.

    Call it with its inputs by name, as one dict, or with its only input alone. It returns a dict of
    NumPy arrays. An input that is missing, unknown, or of the wrong dtype or shape raises
    InputError, and a failure inside TensorFlow raises StatusError.

    name              what the model calls it
    inputs, outputs   a TensorSpec for each, by name
    """

    def __init__(self, session: Session, name: str, definition: Any, wholes: Composites) -> None:
        self.name, self._session = name, session
        self.inputs, self.outputs = inputs_of(definition, wholes), specs_in(definition.outputs)
        # The inputs as the file lists them, and those of ours that are several of them.
        self._listed = specs_in(definition.inputs)
        self._wholes = {name: spec for name, spec in self.inputs.items() if spec.part_names}
        self._stored_defaults = {entry.key: entry.value for entry in definition.defaults}
        graph = session._native.graph
        self._fed = {
            name: [graph.endpoint(each) for each in spec.components or [spec.tensor_name]]
            for name, spec in self._listed.items()
        }
        for name, spec in *self._listed.items(), *self.inputs.items():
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
        for name, spec in self._listed.items():
            what = f"the input {name!r} of {self}"
            for each in self._fed[name]:
                if spec.components:
                    feeds.append(Feed(each, each.shape, f"the part {each.name!r} of {what}"))
                else:
                    feeds.append(Feed(each, spec.shape, what))
        fetches = [each for parts in self._fetched.values() for each in parts]
        return Plan(self._session._native, feeds, fetches, self._targets)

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
        inputs: Any = {},  # noqa: B006  it is only read
        *,
        timeout: float | None = None,
        options: Any = None,
        metadata: TF_Buffer | None = None,
        allocator: object = None,
    ) -> dict[str, Any]:
        """Calls the signature with a timeout or other options, and returns the same dict.

        `inputs` is a dict, or the only input alone. The keywords are those of `Session.run`, so a
        call that passes its `timeout`, in seconds, raises DeadlineExceededError.
        """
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
        names = self._listed.keys()
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            if twice := inputs.keys() & positional[0].keys():
                raise self._mistake(f"got {listing(twice)} twice")
            inputs = {**positional[0], **inputs}
        elif len(positional) == 1 and not inputs and self._takes_alone(positional[0]):
            inputs = {min(names): positional[0]}
        elif positional:
            raise self._mistake("give the inputs by name", inputs, names)
        if unknown := inputs.keys() - names:
            raise self._mistake(f"there is no input {listing(map(str, unknown))}", unknown, ())
        given: dict[str, list[Any]] = {}
        for name, value in inputs.items():
            if self._listed[name].components:
                given[name] = self._parts(name, value)
            elif isinstance(value, Mapping) or composites.kind_of(value):
                given |= self._spread(name, value, inputs.keys() | given.keys())
            else:
                given[name] = [value]
        for name, spec in self._wholes.items():
            if all(each in given for each in spec.part_names):
                parts = [given[each][0] for each in spec.part_names]
                given |= self._together(spec.kind, spec.part_names, parts, spec.shape)
            elif any(each in given for each in spec.part_names):
                raise self._not_whole(name)
        if missing := names - given.keys():
            missing &= self.inputs.keys()
            if missing := missing - self._defaults.keys():
                subject = "the input {} is" if len(missing) == 1 else "the inputs {} are"
                raise self._mistake(f"{subject.format(listing(missing))} missing", (), missing)
        return [each for name in names for each in given.get(name) or [self._defaults[name]]]

    def _mistake(
        self, what: str, given: Iterable[Any] = (), wanted: Iterable[str] = ()
    ) -> InputError:
        """With advice, if the names that were given or are wanted point to a likely cause."""
        advice = ""
        if _RUN_OPTIONS & {*given} - self._listed.keys():
            advice = ". Options such as a timeout go to `signature.run(inputs, timeout=...)`"
        elif wholes := {_stem(name) for name in wanted if _stem(name) != name} & {*self._listed}:
            advice = (
                f". The numbered inputs after {listing(wholes)} may be the parts of one: if so, "
                "give it whole, as a tf.RaggedTensor, a tf.SparseTensor or a dict"
            )
        return InputError(f"{what}; the signature is {self}{advice}")

    def _takes_alone(self, value: object) -> bool:
        count = len(composites.split(value)) if composites.kind_of(value) else 1
        return len(self._listed) in (1, count)

    def _parts(self, name: str, value: Any) -> list[Any]:
        kind, endpoints = self._listed[name].kind, self._fed[name]
        if kind == OTHER:
            parts = list(value) if isinstance(value, (tuple, list)) else []
        else:
            parts = composites.split(value) if composites.kind_of(value) == kind else []
        if len(parts) != len(endpoints):
            raise self._not_whole(name)
        return self._converted(name, kind, parts, endpoints, self._listed[name].shape)

    def _not_whole(self, name: str) -> InputError:
        spec = self.inputs[name]
        wanted = {SPARSE: "a SparseTensor", RAGGED: "a RaggedTensor"}.get(spec.kind, "a tuple")
        count = len(spec.components)
        return self._mistake(f"the input {name!r} must be {wanted} of {count} arrays in all")

    def _spread(self, name: str, value: Any, taken: Container[str]) -> dict[str, list[Any]]:
        """TensorFlow 2 exports an argument `x` of several parts as the inputs x, x_1, x_2 and so
        on. A tensor in the midst of those, such as x_2, goes on with x_3."""
        leaves = composites.leaves(value)
        groups = [composites.split(leaf) for leaf in leaves]
        stem, first = name, 0
        if f"{name}_1" not in self._listed and _stem(name) != name:
            stem, first = _stem(name), int(name.rpartition("_")[2])
        names = [name, *(f"{stem}_{first + i}" for i in range(1, sum(map(len, groups))))]
        if name in self._wholes and not isinstance(value, Mapping):
            names = list(self._wholes[name].part_names)
            if len(names) != len(groups[0]):
                raise self._not_whole(name)
        if not leaves or any(each in taken or each not in self._listed for each in names[1:]):
            raise self._mistake(
                f"the input {name!r} is {composites.kind_of(value) or 'a dict'}, so its parts must "
                f"be the inputs {listing(names)}, given only once"
            )
        given: dict[str, list[Any]] = {}
        for leaf, parts in zip(leaves, groups, strict=True):
            own, kind = tuple(names[len(given) :][: len(parts)]), composites.kind_of(leaf)
            if (spec := self._wholes.get(own[0])) is None:
                given |= self._together(kind, own, parts, None)
            elif (spec.kind, spec.part_names) == (kind, own):  # `_values` checks it
                given |= {each: [part] for each, part in zip(own, parts, strict=True)}
            else:
                raise self._not_whole(own[0])
        return given

    def _together(
        self, kind: str | None, names: tuple[str, ...], parts: list[Any], shape: Shape
    ) -> dict[str, list[Any]]:
        """The values of the dense inputs that are one tensor's parts."""
        endpoints = [self._fed[each][0] for each in names]
        arrays = self._converted(names[0], kind, parts, endpoints, shape)
        return {each: [array] for each, array in zip(names, arrays, strict=True)}

    def _converted(
        self, name: str, kind: str | None, parts: list[Any], endpoints: list[Endpoint], shape: Shape
    ) -> list[Any]:
        what = f"the input {name!r} of the signature {self.name!r}"
        pairs = zip(parts, endpoints, strict=True)
        arrays = [as_array(part, each.type, f"a part of {what}")[0] for part, each in pairs]
        if kind in (SPARSE, RAGGED) and arrays[0].shape == (0,):  # a list with no more dimensions
            rest = (arrays[2].size,) if kind == SPARSE else (endpoints[0].shape or ())[1:]
            arrays[0] = arrays[0].reshape(0, *(size or 0 for size in rest))
        composites.check(kind, arrays, shape, what)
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
            known = listing(self, str(name)) if self else f"none. {_HOW_TO_EXPORT}"
            raise UnknownNameError(f"the model has no signature {name!r}; it has {known}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return repr(self._by_name)
