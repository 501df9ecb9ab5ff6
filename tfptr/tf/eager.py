"""Runs single ops at once, in one eager context that the whole process shares."""

from __future__ import annotations

from threading import RLock
from typing import Any

from tfptr.binding import payload_of
from tfptr.core import Call
from tfptr.framework import TensorHandle
from tfptr.runtime import ffi
from tfptr.tf import ops, pools
from tfptr.tf.calls import Operator, Port, Request, run_op
from tfptr.tf.depths import LOOPS, depth_of_op
from tfptr.tf.errors import UnsupportedError
from tfptr.tf.handles import Handle
from tfptr.tf.library import api, check, new_status, owned
from tfptr.tf.waiting import holding, interruptibly

_starting = RLock()
_context = ffi.new("void **")  # never deleted


def _start_context() -> Any:
    if not _context[0]:
        pools.start()
        table, status = api(), new_status()
        options = owned(table.TFE_DeleteContextOptions, table.TFE_NewContextOptions)
        _context[0] = Call(table.TFE_NewContext, options.address, status.address).result
        check(status)
    return _context[0]


class _Op(Operator):
    def __init__(self, name: str, call: ops.Call) -> None:
        ports = [Port(operand.type, None, operand.what) for operand in call.operands()]
        self._texts = ffi.new("char[]", name.encode()), ffi.from_buffer(call.packed_attrs())
        context = holding(_starting, _start_context)
        counts = len(call.attrs), len(ports), call.output_count
        pointer = ffi.new("tfp_py_tf_op *", (context, *self._texts, *counts))
        super().__init__(ports, pointer, Handle, call.gives_one, depth_of_op(name) >= LOOPS)

    def run_cancellably(self, request: Request) -> None:
        table = api()
        manager = owned(table.TFE_DeleteCancellationManager, table.TFE_NewCancellationManager)
        request.hold(manager)
        request.point_at(cancellation=manager.address)
        try:
            interruptibly(lambda: self.invoke(request))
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

    Raises UnknownNameError for an unknown op, InputError for wrong inputs or attributes, and
    StatusError if the op fails.
    """
    return run_op(op, inputs, attrs, _prepare)


def _prepare(op: str, inputs: Any, attrs: dict[str, Any]) -> tuple[_Op, list[Any]]:
    api()  # raises after a fork, when the lock may be held for good
    definition = ops.definition(op)
    if any(argument.is_ref for argument in (*definition.input_arg, *definition.output_arg)):
        raise UnsupportedError(f"{op} uses TensorFlow 1 references, which work only in a graph")
    call = ops.bind(definition, inputs, attrs, _existing)
    return _Op(op, call), [operand.value for operand in call.operands()]
