"""Runs single ops at once, in one eager context that the whole process shares."""

from __future__ import annotations

from functools import cache
from threading import RLock
from typing import Any

from numpy import dtype as numpy_dtype
from numpy import ndarray

from tfptr.binding import payload_of
from tfptr.core import Call
from tfptr.errors import Error
from tfptr.framework import TensorHandle
from tfptr.runtime import ffi, lib, without_gil
from tfptr.tf import ops
from tfptr.tf.conversion import as_array
from tfptr.tf.dtypes import STRING
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.handles import Handle, wrap
from tfptr.tf.library import api, check, forbid_use_after_fork, new_status, owned, perform
from tfptr.tf.open_ended import is_open_ended
from tfptr.tf.tensors import Request
from tfptr.tf.waiting import holding, interruptibly

_MAX_PREPARED = 4096
_INT32 = range(-(2**31), 2**31)

_execute = without_gil("tfp_py_tf_execute")
_HANDLES = ffi.typeof("tfp_py_tf_handle[]")
_NULL = ffi.NULL

_starting = RLock()
_context = ffi.new("void **")  # never deleted
_prepared: dict[tuple[Any, ...], _Op] = {}


def _start_context() -> Any:
    if not _context[0]:
        forbid_use_after_fork()
        table, status = api(), new_status()
        options = owned(table.TFE_DeleteContextOptions, table.TFE_NewContextOptions)
        _context[0] = Call(table.TFE_NewContext, options.address, status.address).result
        check(status)
    return _context[0]


class _Op:
    """An op with its attributes, ready for inputs of certain types."""

    def __init__(self, name: str, call: ops.Call) -> None:
        operands = call.operands()
        self._texts = ffi.new("char[]", name.encode()), ffi.from_buffer(call.packed_attrs())
        api()  # raises after a fork, when the lock may be held for good
        context = holding(_starting, _start_context)
        counts = len(call.attrs), len(operands), call.output_count
        self.pointer = ffi.new("tfp_py_tf_op *", (context, *self._texts, *counts))
        self.inputs = [(operand.type, operand.what) for operand in operands]
        self.output_count, self.gives_one = call.output_count, call.gives_one
        self.open_ended = is_open_ended(name)

    def __call__(self, values: list[Any]) -> Any:
        request = Request()
        for value, (dtype, what) in zip(values, self.inputs):  # noqa: B905
            if type(value) is Handle:
                request.parts.append(value.head)
                request.held.append(value)
            elif type(value) is ndarray and value.dtype is dtype.numpy and dtype is not STRING:
                request.add_array(value, dtype)
            else:
                request.add_array(*as_array(value, dtype, what))
        handles = self._run_cancellably(request) if self.open_ended else self._run(request, _NULL)
        if self.gives_one:
            return wrap(handles[0])
        return [wrap(handle) for handle in handles] if handles else None

    def _run(self, request: Request, cancellation: Any) -> list[Handle]:
        data, count = b"".join(request.parts), self.output_count
        outputs = ffi.new(_HANDLES, count)
        try:
            perform(request.size, _execute, self.pointer, data, _NULL, cancellation, outputs)
            if count == 1:
                return [Handle(outputs, 0)]
            return [Handle(outputs, index) for index in range(count)]
        except BaseException:
            lib.tfp_py_tf_discard_handles(outputs, count)
            raise

    def _run_cancellably(self, request: Request) -> list[Handle]:
        table = api()
        manager = owned(table.TFE_DeleteCancellationManager, table.TFE_NewCancellationManager)
        try:
            return interruptibly(lambda: self._run(request, manager.address))
        except BaseException:
            table.TFE_CancellationManagerStartCancel(manager.address)
            raise


def _existing(value: object) -> ops.Operand | None:
    if not isinstance(value, TensorHandle):
        return None
    handle = payload_of(value, Handle)
    return ops.Operand(handle, handle.type)


def execute(op: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Runs one of TensorFlow's ops, named as in `tensorflow.raw_ops`: `execute("AddV2", a, b)`.

    Inputs are TensorHandles, arrays, numbers, strings or lists, by position or by name; one that is
    a list of tensors is given as a list. Other keywords are attributes, and those that the inputs
    imply can be left out. Returns a TensorHandle, a list of them if the op has several outputs or a
    list of outputs, or None if it has none.
    """
    try:
        key, values = _describe(op, inputs, attrs)
        prepared = _prepared.get(key)
    except (Error, LookupError, TypeError):  # a mistake, which binding will explain, or a rare form
        key = prepared = None
    if prepared is not None:
        return prepared(values)

    api()
    definition = ops.definition(op)
    if any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg)):
        raise UnsupportedError(f"{op} uses TensorFlow 1 references, which work only in a graph")
    call = ops.bind(definition, inputs, attrs, _existing)
    prepared = _Op(op, call)
    if key is not None:
        if len(_prepared) >= _MAX_PREPARED:
            _prepared.clear()
        _prepared[key] = prepared
    return prepared([operand.value for operand in call.operands()])


@cache
def _parameters(op: str) -> tuple[tuple[str, ...], tuple[bool, ...] | None]:
    """The names of an op's inputs and, if any is a list, which are."""
    arguments = ops.definition(op).input_arg
    lists = tuple(map(ops.is_list, arguments))
    return tuple(argument.name for argument in arguments), lists if any(lists) else None


def _describe(op: str, inputs: Any, attrs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """A key that holds all that binding the call depends on, and the call's tensors in order."""
    names, lists = _parameters(op)
    key: list[Any] = [op]
    if len(inputs) < len(names):
        attrs = dict(attrs)
        inputs = [*inputs, *map(attrs.pop, names[len(inputs) :])]
    if lists:
        key += len(inputs), *(len(each) for each, is_list in zip(inputs, lists) if is_list)  # noqa: B905
        inputs = [v for each, is_list in zip(inputs, lists) for v in _items(each, is_list)]  # noqa: B905
    values = []
    for value in inputs:
        kind = type(value)
        if kind is ndarray:
            key.append((value.dtype,))
        elif kind is TensorHandle:
            value = payload_of(value, Handle)
            key.append(value.type)
        elif kind is float or (kind is int and value in _INT32):
            key.append(kind)
        elif isinstance(value, TensorHandle):
            raise TypeError
        else:
            key.append((kind, as_array(value, None, "an input")[1]))
        values.append(value)
    if attrs:
        key += [(name, _frozen(value)) for name, value in attrs.items()]
    return tuple(key), values


def _items(value: Any, is_list: bool) -> Any:
    if is_list and type(value) not in (list, tuple):
        raise TypeError
    return value if is_list else (value,)


def _frozen(value: Any, nested: bool = False) -> object:
    """Equal only for values that mean the same attribute, unlike 1 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in (bool, int, str, bytes, type, type(None)) or isinstance(value, numpy_dtype):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind in (list, tuple) and not nested:
        return list, *(_frozen(item, True) for item in value)
    raise TypeError
