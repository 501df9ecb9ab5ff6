"""Loads a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError
from tfptr.runtime import wrong_type
from tfptr.tf import model_files, protos
from tfptr.tf.calls import Caller
from tfptr.tf.checkpoints import Saver, as_prefix, saver_of
from tfptr.tf.conversion import as_short_list
from tfptr.tf.graph import Graph
from tfptr.tf.library import closed_error
from tfptr.tf.model_files import blaming, collection
from tfptr.tf.op_libraries import load_op_library
from tfptr.tf.options import Settings
from tfptr.tf.session import Session
from tfptr.tf.signatures import INIT_OP, Signature, Signatures, definitions_in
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
        return (self._default or self.signatures[_DEFAULT])._call(positional, inputs)

    def save_variables(self, path: AnyPath) -> None:
        """Writes the variables' present values as a checkpoint.

        `path` is what the names of its files start with. If it is a folder, such as the model's
        own, they go where a SavedModel has them.
        """
        saver, prefix = self._existing_saver(), as_prefix(path)
        with blaming(f"cannot save the variables to {prefix!r}"):
            saver.save(self.session, prefix)

    def restore_variables(self, path: AnyPath) -> None:
        """Takes the variables' values from a checkpoint, which `path` names as for saving."""
        saver, prefix = self._existing_saver(), as_prefix(path)
        with blaming(f"cannot restore the variables from {prefix!r}"):
            saver.restore(self.session, prefix, {})

    def _existing_saver(self) -> Saver:
        if self.session.closed:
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
    """
    threads = inter_op_threads, intra_op_threads
    settings = Settings(target, *threads, cpu_devices, timeout, config, allocator, for_model=True)
    file, version = model_files.find(path, version)
    tags, examples = model_files.as_tags(tags), _examples(warmup)
    if isinstance(op_libraries, (str, bytes, os.PathLike)):
        op_libraries = [op_libraries]
    for library in as_short_list(op_libraries, "op_libraries"):
        load_op_library(library)

    session = object.__new__(Session)._open(Graph(), settings)
    meta_graph = model_files.graph_with(tags, model_files.read_graphs(file), file)
    model = _load(session, meta_graph, file, version)
    for name, inputs in examples:
        signature = model._default if name is None else None
        (signature or model.signatures[name or _DEFAULT]).run(inputs, timeout=inf)
    return model


def _examples(warmup: Any) -> list[tuple[str | None, Any]]:
    examples: list[tuple[str | None, Any]] = []
    is_one = isinstance(warmup, Mapping)
    for each in [warmup] if is_one else as_short_list(() if warmup is None else warmup, "warmup"):
        is_pair = isinstance(each, (tuple, list)) and len(each) == 2 and isinstance(each[0], str)
        name, inputs = each if is_pair else (None, each)
        if not isinstance(inputs, Mapping):
            wanted = "a dict of inputs, or a signature's name and such a dict"
            raise wrong_type("an example to warm up with", wanted, each)
        examples.append((name, inputs))
    return examples


def _load(session: Session, meta_graph: Any, file: str, version: int | None) -> SavedModel:
    folder, graph = os.path.dirname(file), session.graph
    with blaming(f"cannot load {file!r}"):
        data = meta_graph.graph_def
        graph_def = protos.parse("GraphDef", data)
        check_model(meta_graph, graph_def)
        graph._import(data, graph_def, "")
        definitions = definitions_in(meta_graph)
        signatures = [Signature(session._native, *each) for each in definitions.items()]
        saver, assets = saver_of(meta_graph, graph_def, graph), _assets(meta_graph, folder)
    if saver is not None:
        prefix = os.path.join(folder, "variables", "variables")
        with blaming(f"cannot restore the variables of {file!r} from {prefix!r}"):
            saver.restore(session, prefix, assets)
    with blaming(f"cannot initialize the tables and assets of {file!r}"):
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
