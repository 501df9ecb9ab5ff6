"""Saves and restores a model's variables."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from math import inf
from threading import RLock
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError
from tfptr.framework import as_dims, compatible
from tfptr.runtime import ffi
from tfptr.tf import protos
from tfptr.tf.dtypes import Shape, shape_text
from tfptr.tf.errors import Code, StatusError, listing, status_error
from tfptr.tf.library import api, as_path, checked, created, text
from tfptr.tf.model_files import blaming, entries, file_in, variables_in, versions_in
from tfptr.tf.waiting import holding

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tfptr.tf.graph import Graph
    from tfptr.tf.session import Session

Shapes = dict[str, tuple[int, ...]]

_WILDCARD = re.compile(r"[*?\[\\]")
_ENDING = re.compile(r"\.(index|data-\d+-of-\d+)$")
_OF_A_TABLE = ("-keys", "-values")
_OF_A_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"

# Saves to one path would share a temporary folder, and a restore could find half of a checkpoint.
_turns = RLock()


def prefix_in(folder: str) -> str:
    """Where the SavedModel in this folder keeps its variables."""
    return os.path.join(folder, "variables", "variables")


def as_prefix(path: Any) -> str:
    """What the names of a checkpoint's files start with. A folder is laid out as a model's is."""
    prefix = as_path(path, "the path")
    if os.path.isdir(prefix) or os.fsdecode(path).endswith(os.sep):
        is_inner = os.path.basename(prefix) == "variables"
        return prefix_in(os.path.dirname(prefix) if is_inner else prefix)
    return _ENDING.sub("", prefix)


def _model_folder(prefix: str) -> str | None:
    """The folder whose `prefix_in` this is."""
    folder = os.path.dirname(os.path.dirname(prefix))
    return folder if prefix == prefix_in(folder) else None


def _newest_version(prefix: str) -> str | None:
    """Its folder, if this prefix stands for a folder of numbered versions."""
    folder = _model_folder(prefix)
    if folder is None or file_in(folder) or not (versions := versions_in(folder)):
        return None
    return os.path.dirname(versions[max(versions)])


class Saver:
    """The ops of a graph that save and restore all of its variables."""

    def __init__(self, filename: str, save: str, restore: str, declared: _Declared) -> None:
        self._filename, self._save, self._restore = filename, save, restore
        self._declared = declared
        self._shapes: Shapes = {}  # in the checkpoint that the model came with

    def load(self, session: Session, prefix: str, assets: dict[str, bytes]) -> None:
        """The first restore is of the model's own checkpoint."""
        with _for_reading(prefix) as plain:
            shapes = _read_shapes(plain)
            if misfit := self._misfit(shapes):
                raise status_error(Code.INVALID_ARGUMENT, misfit)
            feeds = {**assets, self._filename: os.fsencode(plain)}
            session.run((), feeds, self._restore, timeout=inf)
        self._shapes = self._shapes or shapes

    def restore(self, session: Session, path: Any) -> None:
        prefix = as_prefix(path)
        if newest := _newest_version(prefix):
            prefix = prefix_in(newest)
        with blaming(f"cannot restore the variables from {prefix!r}"):
            holding(_turns, lambda: self.load(session, prefix, {}))

    def save(self, session: Session, path: Any) -> None:
        prefix = as_prefix(path)
        if _newest_version(prefix):
            raise ArgumentError(
                f"{_model_folder(prefix)!r} holds numbered versions, and no load would find "
                "variables there; give one version's folder, such as `model.path`"
            )
        with blaming(f"cannot save the variables to {prefix!r}"):
            holding(_turns, lambda: self._write(session, prefix))

    def _write(self, session: Session, prefix: str) -> None:
        if self._is_another_models(prefix):
            message = "they would replace those of another model, which could then not be loaded"
            raise status_error(Code.FAILED_PRECONDITION, message)
        try:
            os.makedirs(os.path.dirname(prefix), exist_ok=True)
        except OSError as error:
            raise status_error(Code.FAILED_PRECONDITION, str(error)) from None
        session.run((), {self._filename: os.fsencode(prefix)}, self._save, timeout=inf)

    def _is_another_models(self, prefix: str) -> bool:
        if not ((folder := _model_folder(prefix)) and file_in(folder)):
            return False
        try:
            with _for_reading(prefix) as plain:
                shapes = _read_shapes(plain)
        except StatusError:  # there is nothing to lose
            return False
        return not shapes.keys() <= self._shapes.keys() or bool(self._misfit(shapes))

    def _misfit(self, shapes: Shapes) -> str | None:
        """TensorFlow would give a resource variable a value of any shape without a word."""
        for key, shape in shapes.items():
            own = None if key.endswith(_OF_A_TABLE) else self._shapes.get(key)
            wanted = self._declared.shape_of(key, own)
            if not compatible(as_dims(wanted), shape):
                return f"{key!r} has the shape {list(shape)}, and the model's {shape_text(wanted)}"
        return None


class _Declared:
    """The shapes that a model declares for its variables."""

    def __init__(self, meta_graph: Any, graph_def: Any) -> None:
        # TensorFlow 2's key for a variable is its path among the saved objects.
        nodes = meta_graph.object_graph_def.nodes
        self._children = [
            {each.local_name: each.node_id for each in node.children} for node in nodes
        ]
        self._by_number = {
            number: protos.shape_of(node.variable.shape)
            for number, node in enumerate(nodes)
            if node.HasField("variable")
        }
        # TensorFlow 1's is usually its name, but a saver may choose any, so a name only loosens.
        shapes = {
            node.name: protos.shape_of(attr.value.shape)
            for node in graph_def.node
            if node.op in ("VarHandleOp", "VariableV2")
            for attr in node.attr
            if attr.key == "shape"
        }
        self._varying = {name: it for name, it in shapes.items() if it is None or None in it}

    def shape_of(self, key: str, otherwise: Shape) -> Shape:
        if not (self._children and key.endswith(_OF_A_VARIABLE)):
            return self._varying.get(key, otherwise)
        number = 0
        for step in key.removesuffix(_OF_A_VARIABLE).split("/"):
            name = re.sub(r"\.(.)", lambda escape: escape[1].replace("S", "/"), step)
            if name not in self._children[number]:  # as for an optimizer's slot
                return otherwise
            number = self._children[number][name]
        return self._by_number.get(number, otherwise)


def saver_of(meta_graph: Any, graph_def: Any, graph: Graph) -> Saver | None:
    """The model's own. If it has variables and no saver, as TensorFlow Hub's modules do, this adds
    one to the graph."""
    declared = _Declared(meta_graph, graph_def)
    if meta_graph.HasField("saver_def"):
        own = meta_graph.saver_def
        return Saver(own.filename_tensor_name, own.save_tensor_name, own.restore_op_name, declared)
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
    return Saver(filename.name, save.name, add("NoOp", control_inputs=assignments).name, declared)


def _place_in_checkpoint(variable: Any) -> tuple[str, str]:
    """Its name there and, if it is one part of a larger variable, which."""
    if not variable.HasField("save_slice_info_def"):
        return variable.variable_name.partition(":")[0], ""
    part = variable.save_slice_info_def
    spans = (f"{at},{size}" for at, size in zip(part.var_offset, part.var_shape, strict=False))
    return part.full_name, " ".join([*map(str, part.full_shape), ":".join(spans)])


def _missing(prefix: str) -> StatusError:
    folder = _model_folder(prefix) or os.path.dirname(prefix)
    found = [name.removesuffix(".index") for name in entries(folder) if name.endswith(".index")]
    others = f"; the checkpoints in {folder!r} are {listing(found)}" if found else ""
    return status_error(Code.NOT_FOUND, f"there is no file {prefix + '.index'!r}{others}")


@contextmanager
def _for_reading(prefix: str) -> Iterator[str]:
    """The prefix, or a link to it with no wildcards. TensorFlow reads one both as a pattern and as
    a name, so no escaping can serve."""
    if not os.path.isfile(f"{prefix}.index"):
        raise _missing(prefix)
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
    table, path = api(), os.fsencode(prefix)
    reader = created(table.TF_DeleteCheckpointReader, table.TF_NewCheckpointReader, path)
    shapes = {}
    for index in range(table.TF_CheckpointReaderSize(reader.address)):
        name = table.TF_CheckpointReaderGetVariable(reader.address, index)
        rank = table.TF_CheckpointReaderGetVariableNumDims(reader.address, name)
        dims = ffi.new("int64_t[]", max(rank, 0))
        checked(table.TF_CheckpointReaderGetVariableShape, reader.address, name, dims, len(dims))
        shapes[text(name)] = tuple(dims)
    return shapes
