"""Matches a call's arguments to an op's definition, for graphs and eager execution alike."""

from __future__ import annotations

from functools import cache
from struct import pack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy

from tfptr.errors import ArgumentError
from tfptr.tf import protos
from tfptr.tf.attributes import attr_value
from tfptr.tf.conversion import as_array, is_plain
from tfptr.tf.dtypes import BY_CODE, DType
from tfptr.tf.errors import CUSTOM_OP_ADVICE, InputError, NotFoundError, UnknownNameError, listing
from tfptr.tf.library import api, c_text, checked, owned
from tfptr.tf.nodes import NativeGraph

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

MAX_OUTPUTS = 1 << 16


class Operand(NamedTuple):
    """An array, or what the caller's `existing` returned, with its type."""

    value: Any
    type: DType
    what: str = ""  # for messages


class Call(NamedTuple):
    inputs: list[Operand | list[Operand]]
    attrs: dict[bytes, bytes]  # serialized AttrValues
    output_count: int
    gives_one: bool  # the op has a single output, which is not a list

    def packed_attrs(self) -> bytes:
        """As `tfp_py_tf_node` has them."""
        return b"".join(key + pack("=xq", len(value)) + value for key, value in self.attrs.items())

    def operands(self) -> list[Operand]:
        """The inputs, with the items of each list in its place."""
        return [one for each in self.inputs for one in (each if isinstance(each, list) else [each])]


def definition(op: object) -> Any:
    """The OpDef of a registered op."""
    name = c_text(op, "the op's name").decode()
    if name.startswith("_"):
        raise ArgumentError(f"{name} is internal to TensorFlow's runtime")
    try:
        return registered(name)
    except NotFoundError:
        data = protos.bytes_in(owned(api().TF_DeleteBuffer, api().TF_GetAllOpList))
        names = [each.name for each in protos.parse("OpList", data).op if each.name[0] != "_"]
        message = f"TensorFlow has no op {name!r}; it has {listing(names, name)}"
        raise UnknownNameError(f"{message}. {CUSTOM_OP_ADVICE}") from None


@cache
def registered(op: str) -> Any:
    """As `definition`, for an op that a graph names."""
    graph, name = NativeGraph(), c_text(op, "the op's name")
    data = protos.received(lambda out: checked(api().TF_GraphGetOpDef, graph.pointer, name, out))
    return protos.parse("OpDef", data)


@cache
def takes_functions(op: str) -> bool:
    return any("func" in attr.type for attr in registered(op).attr)


def is_stateless(op: str) -> bool:
    """Whether its outputs depend on its inputs alone. A graph's own function may have state."""
    try:
        return not registered(op).is_stateful
    except NotFoundError:
        return False


@cache
def parameters(op: str) -> tuple[tuple[str, ...], tuple[bool, ...] | None]:
    """The names of an op's inputs and, if any is a list, which are."""
    arguments = definition(op).input_arg
    lists = tuple(map(is_list, arguments))
    return tuple(argument.name for argument in arguments), lists if any(lists) else None


def bind(
    op: Any,
    positional: Sequence[Any],
    keywords: Mapping[str, Any],
    existing: Callable[[Any], Operand | None],
) -> Call:
    """Checks a call, and works out the attributes that its inputs imply. `existing` recognises
    the values that TensorFlow already has; any other is converted to an array."""
    given = dict(keywords)
    values = _input_values(op, positional, given)
    binder = _Binder(op, given)
    inputs = binder.operands(values, existing)
    return Call(inputs, binder.serialized(), *binder.outputs())


def is_list(argument: Any) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def _input_values(op: Any, positional: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """Takes the inputs that were given by name out of `keywords`."""
    names = [argument.name for argument in op.input_arg]
    rest = names[len(positional) :]
    if len(positional) > len(names) or not all(name in keywords for name in rest):
        count = len(positional) + sum(name in keywords for name in rest)
        shown = [f"[{each.name}...]" if is_list(each) else each.name for each in op.input_arg]
        raise InputError(f"{op.name} takes {len(names)} inputs ({', '.join(shown)}), not {count}")
    return [*positional, *map(keywords.pop, rest)]


class _Binder:
    def __init__(self, op: Any, given: dict[str, Any]) -> None:
        self.op = op
        self.definitions = {attr.name: attr for attr in op.attr}
        self.attrs: dict[str, Any] = {}
        if unknown := given.keys() - self.definitions.keys():
            raise InputError(
                f"{op.name} has no attribute {unknown.pop()!r}; it has {listing(self.definitions)}"
            )
        # Types first: a Const's dtype says how to read its value.
        for name in sorted(given, key=lambda name: self.definitions[name].type == "tensor"):
            kind = self.definitions[name].type
            if given[name] is not None or kind in ("shape", "tensor"):
                self.set(name, given[name])
            if kind == "tensor" and "dtype" in self.definitions and "dtype" not in self.attrs:
                self.set("dtype", self.attrs[name].tensor.dtype)

    def set(self, name: str, value: Any) -> None:
        what = f"{self.op.name}'s attribute {name!r}"
        self.attrs[name] = attr_value(self.definitions[name], value, what, self.type_in("dtype"))

    def type_in(self, name: str) -> DType | None:
        return BY_CODE[self.attrs[name].type] if name in self.attrs else None

    def operands(
        self, values: list[Any], existing: Callable[[Any], Operand | None]
    ) -> list[Operand | list[Operand]]:
        arguments = list(self.op.input_arg)
        groups = [
            [existing(item) or item for item in self.items(argument, value)]
            for argument, value in zip(arguments, values, strict=True)
        ]
        places = [(i, j) for i, group in enumerate(groups) for j in range(len(group))]
        for i, j in sorted(places, key=lambda place: _flexibility(groups[place[0]][place[1]])):
            groups[i][j] = self.operand(arguments[i], j, groups[i][j])
        for argument, group in zip(arguments, groups, strict=True):
            if argument.type_list_attr and argument.type_list_attr not in self.attrs:
                self.set(argument.type_list_attr, [operand.type for operand in group])
        return [g if is_list(a) else g[0] for a, g in zip(arguments, groups, strict=True)]

    def items(self, argument: Any, value: Any) -> list[Any]:
        if not is_list(argument):
            return [value]
        what = f"{self.op.name}'s input {argument.name!r}"
        if not isinstance(value, (list, tuple)):
            raise InputError(f"{what} must be a list of tensors, not {type(value).__name__}")
        if argument.number_attr and argument.number_attr not in self.attrs:
            self.set(argument.number_attr, len(value))
        counted = argument.number_attr or argument.type_list_attr
        if counted in self.attrs and (count := self.count(argument)) != len(value):
            raise InputError(f"{what} must have {count} tensors, not {len(value)}")
        return list(value)

    def operand(self, argument: Any, position: int, value: Any) -> Operand:
        what = f"{self.op.name}'s input {argument.name!r}"
        wanted = BY_CODE[argument.type] if argument.type else self.type_in(argument.type_attr)
        if argument.type_list_attr in self.attrs:
            wanted = BY_CODE[self.attrs[argument.type_list_attr].list.type[position]]
        if not isinstance(value, Operand):
            if wanted is None and argument.type_attr and is_plain(value):
                wanted = self.fallback_type(argument.type_attr, as_array(value, None, what)[1])
            value = Operand(*as_array(value, wanted, what))
        elif wanted not in (None, value.type):
            raise InputError(f"{what} must be {wanted.name}, not {value.type.name}")
        if argument.type_attr and argument.type_attr not in self.attrs:
            self.set(argument.type_attr, value.type)
        return Operand(value.value, value.type, what)

    def fallback_type(self, name: str, natural: DType) -> DType:
        """For a Python value: its usual type, or the attribute's default if that is not allowed."""
        attr = self.definitions[name]
        allowed = attr.allowed_values.list.type
        if allowed and natural.code not in allowed and attr.HasField("default_value"):
            return BY_CODE[attr.default_value.type]
        return natural

    def count(self, argument: Any) -> int:
        name = argument.number_attr or argument.type_list_attr
        if not name:
            return 1
        value = self.attrs[name] if name in self.attrs else self.definitions[name].default_value
        return int(value.i) if argument.number_attr else len(value.list.type)

    def serialized(self) -> dict[bytes, bytes]:
        for name, attr in self.definitions.items():
            if name not in self.attrs and not attr.HasField("default_value"):
                raise InputError(f"{self.op.name} needs the attribute {name!r} ({attr.type})")
        return {name.encode(): value.SerializeToString() for name, value in self.attrs.items()}

    def outputs(self) -> tuple[int, bool]:
        arguments = self.op.output_arg
        counts = [self.count(argument) for argument in arguments]
        if sum(counts) > MAX_OUTPUTS or min(counts, default=0) < 0:
            raise ArgumentError(f"{self.op.name} cannot have {sum(counts)} outputs")
        return sum(counts), len(arguments) == 1 and not is_list(arguments[0])


def _flexibility(value: object) -> int:
    """The least flexible input decides a type that several share."""
    if isinstance(value, Operand):
        return 0
    return 3 if is_plain(value) else 2 if isinstance(value, numpy.generic) else 1
