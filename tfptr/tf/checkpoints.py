"""Saves and restores a model's variables."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from math import inf
from typing import TYPE_CHECKING, Any

from tfptr.core import Call, Resource
from tfptr.framework import compatible
from tfptr.runtime import ffi
from tfptr.tf.errors import Code, status_error
from tfptr.tf.library import api, as_path, check, checked, new_status, text
from tfptr.tf.model_files import variables_in

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tfptr.tf.graph import Graph
    from tfptr.tf.session import Session

Shapes = dict[str, tuple[int, ...]]

_WILDCARD = re.compile(r"[*?\[\\]")
_OF_A_TABLE = ("-keys", "-values")


def as_prefix(path: Any) -> str:
    """What the names of a checkpoint's files start with. A folder is laid out as a model's is."""
    prefix = as_path(path, "the path")
    if os.path.isdir(prefix) or os.fsdecode(path).endswith(os.sep):
        own = "variables" if os.path.basename(prefix) == "variables" else "variables/variables"
        return os.path.join(prefix, own)
    return prefix.removesuffix(".index")


class Saver:
    """The ops of a graph that save and restore all of its variables."""

    def __init__(self, filename: str, save: str, restore: str, graph_def: Any) -> None:
        self._filename, self._save, self._restore = filename, save, restore
        self._shapes: Shapes = {}  # in the checkpoint that the model came with
        # Unlike a TensorFlow 1 variable, one of these takes a value of any shape without a word.
        self._any_shape = [
            None if attr.value.shape.unknown_rank else tuple(d.size for d in attr.value.shape.dim)
            for node in graph_def.node
            if node.op == "VarHandleOp"
            for attr in node.attr
            if attr.key == "shape"
        ]

    def save(self, session: Session, prefix: str) -> None:
        try:
            os.makedirs(os.path.dirname(prefix), exist_ok=True)
        except OSError as error:
            raise status_error(Code.FAILED_PRECONDITION, str(error)) from None
        session.run((), {self._filename: os.fsencode(prefix)}, self._save, timeout=inf)

    def restore(self, session: Session, prefix: str, assets: dict[str, bytes]) -> None:
        if not os.path.isfile(f"{prefix}.index"):
            raise status_error(Code.NOT_FOUND, f"there is no file {prefix + '.index'!r}")
        with _without_wildcards(prefix) as plain:
            shapes = _read_shapes(plain)
            self._check_shapes(shapes)
            feeds = {**assets, self._filename: os.fsencode(plain)}
            session.run((), feeds, self._restore, timeout=inf)
        self._shapes = self._shapes or shapes

    def _check_shapes(self, shapes: Shapes) -> None:
        for name, shape in shapes.items():
            wanted = self._shapes.get(name, shape)
            may_vary = name.endswith(_OF_A_TABLE) or any(
                declared is None or (compatible(declared, wanted) and compatible(declared, shape))
                for declared in (self._any_shape if shape != wanted else ())
            )
            if shape != wanted and not may_vary:
                message = f"{name!r} has the shape {list(shape)}, and the model's {list(wanted)}"
                raise status_error(Code.INVALID_ARGUMENT, message)


def saver_of(meta_graph: Any, graph_def: Any, graph: Graph) -> Saver | None:
    """The model's own. If it has variables and no saver, as TensorFlow Hub's modules do, this adds
    one to the graph."""
    if meta_graph.HasField("saver_def"):
        own = meta_graph.saver_def
        return Saver(own.filename_tensor_name, own.save_tensor_name, own.restore_op_name, graph_def)
    if not (variables := variables_in(meta_graph, "variables")):
        return None
    add, filename = graph.add_operation, graph.placeholder("string", [])
    names, slices = zip(*map(_place_in_checkpoint, variables), strict=True)
    outputs = [graph.output(variable.variable_name) for variable in variables]
    types = [graph.output(variable.snapshot_name).tensor_dtype() for variable in variables]
    stored = add("RestoreV2", filename, names, slices, dtypes=types).outputs
    values, assignments = [], []
    for variable, output, dtype, value in zip(variables, outputs, types, stored, strict=True):
        is_resource = variable.is_resource
        values.append(add("ReadVariableOp", output, dtype=dtype) if is_resource else output)
        assignments.append(add("AssignVariableOp" if is_resource else "Assign", output, value))
    save = add("SaveV2", filename, names, slices, values)
    return Saver(filename.name, save.name, add("NoOp", control_inputs=assignments).name, graph_def)


def _place_in_checkpoint(variable: Any) -> tuple[str, str]:
    """Its name there and, if it is one part of a larger variable, which."""
    if not variable.HasField("save_slice_info_def"):
        return variable.variable_name.partition(":")[0], ""
    part = variable.save_slice_info_def
    spans = (f"{at},{size}" for at, size in zip(part.var_offset, part.var_shape, strict=False))
    return part.full_name, " ".join([*map(str, part.full_shape), ":".join(spans)])


@contextmanager
def _without_wildcards(prefix: str) -> Iterator[str]:
    """TensorFlow reads a prefix both as a pattern and as a name, so no escaping can serve."""
    if not _WILDCARD.search(prefix):
        yield prefix
        return
    from tempfile import TemporaryDirectory

    folder, start = os.path.split(prefix)
    with TemporaryDirectory() as links:
        for name in os.listdir(folder):
            if name.startswith(f"{start}."):
                os.symlink(os.path.join(folder, name), f"{links}/variables{name[len(start) :]}")
        yield f"{links}/variables"


def _read_shapes(prefix: str) -> Shapes:
    table, status = api(), new_status()
    reader = Resource(table.TF_DeleteCheckpointReader)
    reader.address = Call(table.TF_NewCheckpointReader, os.fsencode(prefix), status.address).result
    check(status)
    shapes = {}
    for index in range(table.TF_CheckpointReaderSize(reader.address)):
        name = table.TF_CheckpointReaderGetVariable(reader.address, index)
        rank = table.TF_CheckpointReaderGetVariableNumDims(reader.address, name)
        dims = ffi.new("int64_t[]", max(rank, 0))
        checked(table.TF_CheckpointReaderGetVariableShape, reader.address, name, dims, len(dims))
        shapes[text(name)] = tuple(dims)
    return shapes
