"""Loads a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError
from tfptr.runtime import lib, wrong_type
from tfptr.tf import model_files, protos
from tfptr.tf.calls import Caller
from tfptr.tf.checkpoints import Saver, prefix_in, saver_of
from tfptr.tf.composite_inputs import composites_in
from tfptr.tf.conversion import as_short_list
from tfptr.tf.errors import InputError, StatusError, listing, status_error
from tfptr.tf.graph import Graph
from tfptr.tf.library import closed_error
from tfptr.tf.model_files import blaming, collection
from tfptr.tf.op_libraries import load_op_library
from tfptr.tf.optimizing import config_for, declare_input_shapes
from tfptr.tf.options import Settings
from tfptr.tf.session import Session
from tfptr.tf.signatures import Signature, Signatures
from tfptr.tf.specs import INIT_OP, definitions_in
from tfptr.tf.uncopyable import Uncopyable
from tfptr.tf.validation import check_model

if TYPE_CHECKING:
    from collections.abc import Iterable

    from typing_extensions import Self

    AnyPath = str | bytes | os.PathLike[Any]

_DEFAULT = "serving_default"


class SavedModel(Uncopyable, Caller):
    """A model from `load_saved_model`. Any number of threads may call it at once.

    `model(x=array)` calls the signature "serving_default", or else the only one, and
    `model.signatures[name](...)` any other. `session` and `graph` reach everything else in it.
    `path` is its folder, and `version` that folder's number, if it was chosen among versions.
    """

    def __init__(
        self,
        session: Session,
        signatures: Signatures,
        saver: Saver | None,
        path: str,
        version: int | None,
    ) -> None:
        self.session, self.graph, self.signatures = session, session.graph, signatures
        self.path, self.version, self._saver = path, version, saver
        only = next(iter(signatures.values())) if len(signatures) == 1 else None
        self._default = signatures.get(_DEFAULT, only)
        Caller.__init__(self, *(self._default._shortcut if self._default else ()))

    def _call(self, positional: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        return self._signature(None)._call(positional, inputs)

    def _signature(self, name: str | None) -> Signature:
        if name is not None:
            return self.signatures[name]
        return self._default or self.signatures[_DEFAULT]

    def save_variables(self, path: AnyPath) -> None:
        """Writes the variables' present values as a checkpoint.

        `path` is what the names of its files start with. If it is a folder, such as the model's
        own, they go where a SavedModel has them.

        Raises ArgumentError if the model has no variables or the folder holds numbered versions,
        and StatusError if the files cannot be written or are those of a different model.
        """
        self._existing_saver().save(self.session, path)

    def restore_variables(self, path: AnyPath) -> None:
        """Takes the variables' values from a checkpoint, which `path` names as for saving. A folder
        of numbered versions stands for its newest.

        Raises StatusError, and changes nothing, if the checkpoint is missing, lacks a variable or
        has one of another shape.
        """
        self._existing_saver().restore(self.session, path)

    def _existing_saver(self) -> Saver:
        if self.session.closed or lib.tfp_py_tf_forked:
            raise closed_error()
        if self._saver is None:
            raise ArgumentError(f"the model in {self.path!r} has no variables")
        return self._saver

    def close(self, cancel: bool = True) -> None:
        """Closes the model's session, as `Session.close` does, and its graph."""
        self.session.close(cancel)
        self.graph.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SavedModel {'; '.join(map(str, self.signatures.values()))}>"


def load_saved_model(
    path: AnyPath,
    tags: str | Iterable[str] | None = None,
    *,
    version: int | str | None = None,
    op_libraries: AnyPath | Iterable[AnyPath] = (),
    warmup: Any = (),
    target: str = "",
    inter_op_threads: int | None = None,
    intra_op_threads: int | None = None,
    cpu_devices: int | None = None,
    timeout: float | None = None,
    config: Any = None,
    allocator: object = None,
) -> SavedModel:
    """Loads the SavedModel in a folder, or the newest in a folder of numbered versions.

    tags           the whole set of the graph to load; by default the only graph, or else "serve"
    version        which of the numbered versions
    op_libraries   custom ops that the model needs, each as `load_op_library` takes it
    warmup         examples to run before returning: each a dict of inputs for `model(...)`, or the
                   name of a signature and such a dict

    The other keywords are those of `Session`. A model is a program: load only one you trust.

    Raises ModelNotFoundError if the path has no model, UnknownNameError if no graph has the tags,
    and StatusError, which names the file, if the model is damaged or uses an unknown op.
    """
    threads = inter_op_threads, intra_op_threads
    settings = Settings(target, *threads, cpu_devices, timeout, config, allocator, for_model=True)
    file, found = model_files.find(path, version)
    tags, examples = model_files.as_tags(tags), _examples(warmup)
    if isinstance(op_libraries, (str, bytes, os.PathLike)):
        op_libraries = [op_libraries]
    for library in as_short_list(op_libraries, "op_libraries"):
        load_op_library(library)

    # The session comes first, so that its settings size the pools; reading a text file runs an op.
    session = object.__new__(Session)._open(Graph(), settings)
    try:
        meta_graph = model_files.graph_with(tags, model_files.read_graphs(file), file)
        model = _load(session, meta_graph, file, found)
    except StatusError as error:
        advice = _about_older_versions(file, found) if version is None else ""
        raise status_error(error.code, error.message + advice) from None
    for number, (name, inputs) in enumerate(examples):
        try:
            model._signature(name).run(inputs, timeout=inf)
        except InputError as error:
            raise InputError(f"warmup[{number}]: {error}") from None
    return model


def _about_older_versions(file: str, newest: int | None) -> str:
    """A copy that is still under way looks like damage. Old weights must not serve unnoticed."""
    if newest is None:
        return ""
    older = model_files.versions_in(os.path.dirname(os.path.dirname(file))).keys() - {newest}
    return f" (an older version is there: version={max(older)} loads it)" if older else ""


def _is_pair(example: Any) -> bool:
    return isinstance(example, (tuple, list)) and len(example) == 2 and isinstance(example[0], str)


def _examples(warmup: Any) -> list[tuple[str | None, Any]]:
    examples: list[tuple[str | None, Any]] = []
    is_one = isinstance(warmup, Mapping) or _is_pair(warmup)
    for each in [warmup] if is_one else as_short_list(() if warmup is None else warmup, "warmup"):
        name, inputs = each if _is_pair(each) else (None, each)
        if not isinstance(inputs, Mapping):
            wanted = "a dict of inputs, or a signature's name and such a dict"
            raise wrong_type("an example to warm up with", wanted, each)
        examples.append((name, inputs))
    return examples


def _load(session: Session, meta_graph: Any, file: str, version: int | None) -> SavedModel:
    folder, graph = os.path.dirname(file), session.graph
    with blaming(f"cannot load {file!r}"):
        graph_def = protos.parse("GraphDef", meta_graph.graph_def)
        check_model(meta_graph, graph_def)
        composites = composites_in(meta_graph, graph_def)
        declare_input_shapes(meta_graph, graph_def)
        if config := config_for(meta_graph, graph_def):
            settings = session._native.settings
            settings.config = config + settings.config  # of two values, the user's comes last
            session._open(graph, settings)
        graph._import(graph_def.SerializeToString(), graph_def, "")
        definitions = definitions_in(meta_graph)
        signatures = [Signature(session, *each, composites) for each in definitions.items()]
        saver, assets = saver_of(meta_graph, graph_def, graph), _assets(meta_graph, folder)
    if saver is not None:
        prefix = prefix_in(folder)
        with blaming(f"cannot restore the variables of {file!r} from {prefix!r}"):
            saver.load(session, prefix, assets)
    files = f" from {listing(map(os.fsdecode, assets.values()))}" if assets else ""
    with blaming(f"cannot initialize the tables of {file!r}{files}"):
        # Most models have only a NoOp, and running even that optimizes the whole graph.
        nodes = map(graph._native.node, _initializers(meta_graph))
        depths = graph._native.depths.nodes
        if needed := [n.name for n in nodes if n.type != "NoOp" or depths[n.name] > 1]:
            session.run((), assets, needed, timeout=inf)
    return SavedModel(session, Signatures(signatures), saver, folder, version)


def _assets(meta_graph: Any, folder: str) -> dict[str, bytes]:
    """The path of each asset, by the tensor that takes it."""
    packed = collection(meta_graph, "saved_model_assets").any_list.value
    assets = meta_graph.asset_file_def or [protos.parse("AssetFileDef", a.value) for a in packed]
    start = os.fsencode(os.path.join(folder, "assets"))
    return {asset.tensor_info.name: os.path.join(start, asset.filename) for asset in assets}


def _initializers(meta_graph: Any) -> list[str]:
    """The ops to run once the variables have their values, as stock TensorFlow chooses them."""
    for entry in meta_graph.signature_def:
        if entry.key == INIT_OP:
            return [output.value.name for output in entry.value.outputs]
    for name in "saved_model_main_op", "legacy_init_op":
        if found := collection(meta_graph, name).node_list.value:
            return list(found)
    variables = model_files.variables_in(meta_graph, "local_variables")
    tables = collection(meta_graph, "table_initializer").node_list.value
    return [*(variable.initializer_name for variable in variables), *tables]
