"""The part of a run, a signature's call or a single op that is done every time.

It is compiled, with lists.py and tensors.py, because a small model takes TensorFlow only a few
microseconds. The interpreted subclasses prepare these objects, and handle whatever is unusual.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cython
from numpy import dtype as numpy_dtype
from numpy import generic, ndarray

from tfptr.core import blank, own_object, payload_of
from tfptr.core.c_api import DONE, Done, Dynamic, i64
from tfptr.errors import Error
from tfptr.framework import TensorHandle
from tfptr.tf.dtypes import shape_text
from tfptr.tf.errors import InputError
from tfptr.tf.ops import parameters

if TYPE_CHECKING:
    from tfptr.tf.c_types import Address, Dims, fields_of
    from tfptr.tf.lists import MAX_RANK, Strings
    from tfptr.tf.lists import converted as converted
    from tfptr.tf.tensors import (
        STRING_CODE,
        add_array,
        add_handle,
        address_in,
        c_execute,
        c_run,
        perform,
        take_array,
        take_handle,
    )
    from tfptr.tf.tensors import NativeHandle as NativeHandle
    from tfptr.tf.tensors import Request as Request
    from tfptr.tf.tensors import read_handle as read_handle

MAX_PREPARED_OPS = cython.declare(i64, 4096)
prepared_ops = cython.declare(dict[Any, Any], {})


@cython.final
@cython.cclass
class Port:
    """An input of a run or an op, and the checks on its values."""

    type = cython.declare(Dynamic, visibility="readonly")
    what = cython.declare(Dynamic, visibility="readonly")
    shape: Any
    dtype: Any  # of the arrays that need no conversion
    code: i64
    rank: i64  # -1 if any will do
    dims: Dims

    def __init__(self, type: Any, shape: Any, what: Any) -> None:
        self.type, self.shape, self.what, self.code = type, shape, what, type.code
        self.dtype = type.numpy if type.has_array and self.code != STRING_CODE else None
        self.rank = -1 if shape is None else len(shape)
        for axis in range(min(self.rank, MAX_RANK)):
            self.dims[axis] = -1 if shape[axis] is None else shape[axis]


@cython.cfunc
def feed(request: Request, port: Port, value: Any) -> Done:
    if type(value) is not ndarray or fields_of(value).dtype != cython.cast(Address, port.dtype):
        if isinstance(value, TensorHandle):
            value = payload_of(value, NativeHandle)
        if isinstance(value, NativeHandle):
            return feed_handle(request, port, value)
        if type(value) is not Strings:
            value = converted(value, port.type, port.what)[0]
    if type(value) is Strings:
        check_shape(port, value.shape)
    elif port.rank >= 0:
        if fields_of(value).rank != port.rank:
            raise wrong_shape(port, value.shape)
        axis: i64
        for axis in range(port.rank):
            if port.dims[axis] >= 0 and port.dims[axis] != fields_of(value).dims[axis]:
                raise wrong_shape(port, value.shape)
    add_array(request, value, port.code)
    return DONE


@cython.cfunc
def feed_handle(request: Request, port: Port, value: Any) -> Done:
    handle: NativeHandle = value
    if handle.type is not port.type:
        raise InputError(f"{port.what} must be {port.type.name}, not {handle.type.name}")
    if port.rank >= 0:
        check_shape(port, value.shape)
    add_handle(request, handle)


@cython.cfunc
def check_shape(port: Port, shape: Any) -> Done:
    if port.rank >= 0 and len(shape) != port.rank:
        raise wrong_shape(port, shape)
    axis: i64
    for axis in range(port.rank):
        if port.shape[axis] is not None and port.shape[axis] != shape[axis]:
            raise wrong_shape(port, shape)


@cython.cfunc
def wrong_shape(port: Port, shape: Any) -> Any:
    wanted = shape_text(port.shape)
    return InputError(f"{port.what} must have the shape {wanted}, not {shape_text(shape)}")


@cython.cfunc
def request_for(ports: list[Any], values: list[Any]) -> Request:
    request: Request = Request.__new__(Request)
    index: i64
    for index in range(min(len(ports), len(values))):
        feed(request, ports[index], values[index])
    if len(ports) != len(values):
        raise InputError(f"{len(values)} values were given for {len(ports)} inputs")
    return request


# ---- Runs ----


@cython.cclass
class Runner:
    """The base of a Plan. `pointers` are its tfp_py_tf_plan and the usual run's two options. That
    run `is_plain` if it needs nothing but the one call of C."""

    ports = cython.declare(list[Any], visibility="readonly")
    is_plain = cython.declare(cython.bint, visibility="readonly")
    pointers: Any
    plan: i64
    options: Address
    options_here: Address
    result_count: i64

    def __init__(self, ports: list[Any], pointers: Any, is_plain: cython.bint) -> None:
        self.ports, self.pointers, self.is_plain = ports, pointers, is_plain
        self.plan = cython.cast(i64, address_in(pointers[0]))
        self.options, self.options_here = address_in(pointers[1]), address_in(pointers[2])
        self.result_count = pointers[0].fetch_count

    def request(self, values: list[Any]) -> Request:
        return request_for(self.ports, values)

    def invoke(self, request: Request) -> list[Any]:
        perform(request, c_run, self.plan, self.result_count)
        return take_arrays(request)

    def run_plain(self, values: list[Any]) -> list[Any]:
        request = request_for(self.ports, values)
        perform_plain(self, request)
        return take_arrays(request)


@cython.cfunc
@cython.inline
def perform_plain(runner: Runner, request: Request) -> Done:
    request.call.options, request.call.options_here = runner.options, runner.options_here
    perform(request, c_run, runner.plan, runner.result_count)


@cython.cfunc
def take_arrays(request: Request) -> list[Any]:
    return [take_array(request, index, False) for index in range(request.result_count)]


@cython.cclass
class Caller:
    """The base of a signature and of a model. It makes a call that has every input by name, or one
    array alone, if it has a plain Runner. Any other call goes to `_call`."""

    _runner: Runner | None
    _port_names: tuple[Any, ...]
    _result_names: tuple[Any, ...]

    def __init__(self, runner: Any = None, port_names: Any = (), result_names: Any = ()) -> None:
        self._runner, self._port_names, self._result_names = runner, port_names, result_names

    def _call(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def __call__(self, *positional: Any, **inputs: Any) -> dict[str, Any]:
        runner: Runner | None = self._runner
        if runner is None or len(positional) + len(inputs) != len(self._port_names):
            return self._call(positional, inputs)
        request: Request = Request.__new__(Request)
        index: i64
        if not positional:
            for index in range(len(runner.ports)):
                value = inputs.get(self._port_names[index])
                if value is None:
                    return self._call(positional, inputs)
                feed(request, runner.ports[index], value)
        elif len(runner.ports) == 1 and type(positional[0]) is ndarray:
            feed(request, runner.ports[0], positional[0])
        else:
            return self._call(positional, inputs)
        perform_plain(runner, request)
        outputs: dict[str, Any] = {}
        for index in range(runner.result_count):
            outputs[self._result_names[index]] = take_array(request, index, False)
        return outputs


# ---- Single ops ----


@cython.cclass
class Operator:
    """The base of an op with its attributes, ready for inputs of certain types. One that may wait
    is run through its subclass's `run_cancellably`."""

    ports: list[Any]
    pointer: Any  # to its tfp_py_tf_op
    handle_class: Any
    op: i64
    output_count: i64
    gives_one: cython.bint
    may_wait: cython.bint

    def __init__(
        self, ports: list[Any], pointer: Any, handle_class: Any, gives_one: Any, may_wait: Any
    ) -> None:
        self.ports, self.pointer, self.handle_class = ports, pointer, handle_class
        self.op, self.output_count = cython.cast(i64, address_in(pointer)), pointer.output_count
        self.gives_one, self.may_wait = gives_one, may_wait

    def invoke(self, request: Request) -> None:
        perform(request, c_execute, self.op, self.output_count)

    def run_cancellably(self, request: Request) -> None:
        raise NotImplementedError


@cython.cfunc
def operate(operator: Operator, values: list[Any]) -> Any:
    request = request_for(operator.ports, values)
    if operator.may_wait:
        operator.run_cancellably(request)
    else:
        perform(request, c_execute, operator.op, operator.output_count)
    if operator.gives_one:
        return wrap(take_handle(request, 0, operator.handle_class, None), TensorHandle)
    return [
        wrap(take_handle(request, index, operator.handle_class, None), TensorHandle)
        for index in range(operator.output_count)
    ] or None


@cython.ccall
def wrap(handle: NativeHandle, kind: Any) -> Any:
    """A pointer of that class which owns the handle."""
    return own_object(blank(kind), handle, handle.address)


def run_op(op: Any, inputs: Any, attrs: dict[str, Any], prepare: Any) -> Any:
    """`prepare(op, inputs, attrs)` gives an Operator, which is kept for calls of the same kind, and
    the call's tensors."""
    values: list[Any] = []
    guesses: list[Any] = []
    try:
        key = describe(op, inputs, attrs, values, guesses)
        operator = prepared_ops.get(key)
    except (Error, LookupError, TypeError):  # a mistake, which `prepare` explains, or a rare form
        key = operator = None
    if operator is None:
        operator, values = prepare(op, inputs, attrs)
        if key is not None:
            if len(prepared_ops) >= MAX_PREPARED_OPS:
                prepared_ops.clear()
            prepared_ops[key] = operator
    else:
        for index, (array, dtype) in guesses:
            if cython.cast(Port, cython.cast(Operator, operator).ports[index]).type is dtype:
                values[index] = array
    return operate(operator, values)


@cython.cfunc
def describe(
    op: Any, inputs: Any, attrs: dict[str, Any], values: list[Any], guesses: list[Any]
) -> Any:
    """A key that holds all that preparing the call depends on. Its tensors go in `values`. Those
    that had to be converted to learn their types also go in `guesses`, with their positions."""
    names, lists = parameters(op)
    key: list[Any] = [op]
    if len(inputs) < len(names):
        attrs = dict(attrs)
        inputs = [*inputs, *map(attrs.pop, names[len(inputs) :])]
    if lists is not None:
        key.append(len(inputs))
        flat: list[Any] = []
        for value, is_list in zip(inputs, lists):  # noqa: B905
            if is_list and type(value) not in (list, tuple):
                raise TypeError
            flat += value if is_list else (value,)
            key.append(len(flat))
        inputs = flat
    for value in inputs:
        kind = type(value)
        if kind is ndarray:
            key.append((value.dtype,))
        elif kind is TensorHandle:
            value = payload_of(value, NativeHandle)
            key.append(cython.cast(NativeHandle, value).type)
        elif kind is float or (kind is int and -0x8000_0000 <= value <= 0x7FFF_FFFF):
            key.append(kind)
        elif isinstance(value, TensorHandle):
            raise TypeError
        else:
            guess = converted(value, None, "an input")
            guesses.append((len(values), guess))
            key.append((kind, guess[1]))
        values.append(value)
    for name, value in attrs.items():
        key.append((name, frozen(value, 0)))
    return tuple(key)


@cython.cfunc
def frozen(value: Any, depth: i64) -> Any:
    """Equal only for values that mean the same attribute, unlike 1 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in (bool, int, str, bytes, type) or value is None or isinstance(value, numpy_dtype):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind in (list, tuple) and depth < 2:  # as deep as a list of shapes
        return list, *[frozen(item, depth + 1) for item in value]
    if (kind is ndarray or isinstance(value, generic)) and value.dtype.kind in "biuf":
        if value.size <= MAX_RANK:
            return kind, value.dtype, value.shape, value.tobytes()
    elif hasattr(kind, "as_datatype_enum"):  # stock TensorFlow's dtype
        return kind, value.as_datatype_enum
    raise TypeError
