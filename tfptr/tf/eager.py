"""Runs single ops at once, in one eager context that the whole process shares."""

from __future__ import annotations

from functools import cache
from struct import pack
from threading import Lock
from typing import Any

from numpy import dtype as numpy_dtype
from numpy import ndarray

from tfptr.framework.feeds import TensorHandle
from tfptr.pointers.runtime import ffi, without_gil
from tfptr.tf import ops
from tfptr.tf.dtypes import STRING
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.handles import Handle, wrap
from tfptr.tf.library import api, checked, forbid_use_after_fork, settle
from tfptr.tf.tensors import Request
from tfptr.tf.waiting import any_open_ended, interruptibly

_MAX_PREPARED = 4096
_KEY_TYPES = {bool, int, str, bytes, type}  # equal values of one of these mean the same attribute

_execute = without_gil("tfp_py_tf_execute")
_HANDLES = ffi.typeof("tfp_py_tf_handle[]")
_NULL = ffi.NULL

_starting = Lock()
_prepared: dict[tuple[Any, ...], _Op] = {}


@cache
def _context() -> Any:
    forbid_use_after_fork()
    options = api().TFE_NewContextOptions()
    try:
        return checked(api().TFE_NewContext, options)
    finally:
        api().TFE_DeleteContextOptions(options)


class _Op:
    """An op with its attributes, ready for inputs of certain types."""

    def __init__(self, name: str, call: ops.Call, operands: list[ops.Operand]) -> None:
        attrs = [key + pack("=xq", len(value)) + value for key, value in call.attrs.items()]
        self._texts = ffi.new("char[]", name.encode()), ffi.from_buffer(b"".join(attrs))
        api()  # raises after a fork, when the lock may be held for good
        with _starting:
            context = _context()
        counts = len(attrs), len(operands), call.output_count
        self.pointer = ffi.new("tfp_py_tf_op *", (context, *self._texts, *counts))
        self.types = [operand.type for operand in operands]
        self.output_count, self.gives_one = call.output_count, call.gives_one
        self.open_ended = any_open_ended([name])

    def __call__(self, values: list[Any]) -> Any:
        request = Request()
        for value, dtype in zip(values, self.types, strict=True):
            if type(value) is Handle:
                request.parts.append(value.head)
                request.held.append(value)
            else:
                request.add_array(value, dtype)
        outputs = ffi.new(_HANDLES, self.output_count)
        try:
            if self.open_ended:
                self._run_cancellably(request, outputs)
            else:
                self._run(request, _NULL, outputs)
            if self.gives_one:
                return wrap(outputs[0])
            return [wrap(output) for output in outputs] if self.output_count else None
        except BaseException:
            for output in outputs:
                Handle(output)
            raise

    def _run(self, request: Request, cancellation: Any, outputs: Any) -> None:
        arguments = self.pointer, b"".join(request.parts), _NULL, cancellation, outputs
        if outcome := _execute(*arguments):
            settle(outcome, request.size, lambda: _execute(*arguments))

    def _run_cancellably(self, request: Request, outputs: Any) -> None:
        table = api()
        cancellation = ffi.gc(
            table.TFE_NewCancellationManager(), table.TFE_DeleteCancellationManager
        )

        def run() -> list[Handle]:
            made = ffi.new(_HANDLES, self.output_count)
            self._run(request, cancellation, made)
            return [Handle(output) for output in made]

        try:
            handles = interruptibly(run)
        except BaseException:
            table.TFE_CancellationManagerStartCancel(cancellation)
            raise
        for output, handle in zip(outputs, handles, strict=True):
            output.handle, output.type, handle.address = handle.address, handle.type.code, 0


def _existing(value: object) -> ops.Operand | None:
    if not isinstance(value, TensorHandle):
        return None
    handle = value._payload(Handle)[0]
    return ops.Operand(handle, handle.type)


def execute(op: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Runs one of TensorFlow's ops, named as in `tf.raw_ops`: `execute("AddV2", a, b)`.

    Inputs are TensorHandles, arrays, numbers, strings or lists, by position or by name; one that is
    a list of tensors is given as a list. Other keywords are attributes, and those that the inputs
    imply can be left out. Returns a TensorHandle, a list of them if the op has several outputs or a
    list of outputs, or None if it has none.
    """
    key: list[Any] | None = [op] if type(op) is str else None
    values = []
    for value in inputs if key else ():
        if type(value) is ndarray:
            key.append(value.dtype)  # type: ignore[union-attr]
        elif type(value) is TensorHandle:
            value = value._payload(Handle)[0]
            key.append(value.type)  # type: ignore[union-attr]
        else:
            key = None
            break
        values.append(value)
    for name, value in attrs.items():
        if key and (type(value) in _KEY_TYPES or isinstance(value, numpy_dtype)):
            key.append((name, type(value), value))
        else:
            key = None
    if key and (prepared := _prepared.get(tuple(key))):
        return prepared(values)
    return _execute_anew(op, inputs, attrs, key, values)


def _execute_anew(
    op: str, inputs: Any, attrs: dict[str, Any], key: list[Any] | None, given: list[Any]
) -> Any:
    api()
    definition = ops.definition(op)
    if any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg)):
        raise UnsupportedError(f"{op} uses TensorFlow 1 references, which work only in a graph")
    call = ops.bind(definition, inputs, attrs, _existing)
    operands = [o for each in call.inputs for o in (each if isinstance(each, list) else [each])]
    prepared, values = _Op(op, call, operands), [operand.value for operand in operands]
    # Later calls can skip all this if their inputs, like these, need no converting.
    if key and list(map(id, values)) == list(map(id, given)):
        if not any(type(o.value) is ndarray and o.type is STRING for o in operands):
            if len(_prepared) >= _MAX_PREPARED:
                _prepared.clear()
            _prepared[tuple(key)] = prepared
    return prepared(values)
