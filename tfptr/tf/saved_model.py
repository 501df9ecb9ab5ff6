"""Loads a SavedModel."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tfptr.runtime import ffi, wrong_type
from tfptr.tf import protos
from tfptr.tf.conversion import as_short_list
from tfptr.tf.errors import ModelNotFoundError, NotFoundError, UnknownNameError, listing
from tfptr.tf.graph import Graph
from tfptr.tf.library import api, c_text
from tfptr.tf.options import Settings
from tfptr.tf.plans import NativeSession
from tfptr.tf.session import Session
from tfptr.tf.signatures import Signature, Signatures
from tfptr.tf.uncopyable import Uncopyable

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import NDArray
    from typing_extensions import Self

_FILES = ("saved_model.pb", "saved_model.pbtxt", "saved_model.cpb")
_DEFAULT = "serving_default"
_NOT_CALLABLE = ("__saved_model_init_op", "__saved_model_train_op")


class SavedModel(Uncopyable):
    """A model from `load_saved_model`. Any number of threads may call it at once.

    `model(x=array)` calls the signature "serving_default", or else the only one, and
    `model.signatures[name](...)` any other. `session` and `graph` reach everything else in it.
    """

    def __init__(self, session: Session, signatures: Signatures) -> None:
        self.session, self.graph, self.signatures = session, session.graph, signatures
        only = next(iter(signatures.values())) if len(signatures) == 1 else None
        self._default = signatures.get(_DEFAULT, only)

    def __call__(self, /, *positional: Any, **inputs: Any) -> dict[str, NDArray[Any]]:
        return (self._default or self.signatures[_DEFAULT])._call(positional, inputs)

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
    path: str | bytes | os.PathLike[Any],
    tags: str | Iterable[str] = ("serve",),
    *,
    target: str = "",
    inter_op_threads: int | None = None,
    intra_op_threads: int | None = None,
    cpu_devices: int | None = None,
    timeout: float | None = None,
    config: Any = None,
    allocator: object = None,
) -> SavedModel:
    """Loads the SavedModel in a folder: the graph in it that has exactly these tags.

    The keyword arguments are those of `Session`. A model is a program: load only one you trust.
    """
    settings = Settings(
        target, inter_op_threads, intra_op_threads, cpu_devices, timeout, config, allocator
    )
    folder = _model_folder(path)
    names = tags.split(",") if isinstance(tags, str) else as_short_list(tags, "the tags")
    texts = [ffi.new("char[]", c_text(name, "a tag")) for name in names]
    graph = Graph()
    native = graph._native
    session = NativeSession(native, settings)

    def load(out: Any) -> None:
        options = settings.native()
        arguments = options.address, ffi.NULL, os.fsencode(folder), texts, len(texts)
        session.open(api().TF_LoadSessionFromSavedModel, *arguments, native.pointer, out)

    try:
        meta_graph = protos.parse("MetaGraphDef", protos.received(load))
    except NotFoundError:
        _check_tags(folder, names)
        raise
    native.open_ended.add_graph_def(meta_graph.graph_def)
    signatures = [
        Signature(session, entry.key, entry.value)
        for entry in meta_graph.signature_def
        if entry.key not in _NOT_CALLABLE
    ]
    return SavedModel(object.__new__(Session)._take(session, graph), Signatures(signatures))


def _holds_model(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _FILES)


def _model_folder(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise wrong_type("the path", "a str or a Path", path)
    given = os.fsdecode(path)
    folder = os.path.abspath(os.path.expanduser(given) if "\0" not in given else given)
    if os.path.basename(folder) in _FILES and os.path.isfile(folder):
        folder = os.path.dirname(folder)
    if _holds_model(folder):
        return folder
    if os.path.isfile(folder):
        raise ModelNotFoundError(
            f"{given!r} is a file, and a SavedModel is a folder with a saved_model.pb in it; "
            "read a GraphDef with Graph(path), and convert a Keras file with model.export(folder)"
        )
    nearest = folder
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    entries = os.listdir(nearest) if os.access(nearest, os.R_OK) else []
    models = [entry for entry in entries if _holds_model(os.path.join(nearest, entry))]
    found = listing(models or entries, os.path.basename(folder))
    raise ModelNotFoundError(
        f"there is no saved_model.pb in {given!r}; "
        f"{'the SavedModels' if models else 'the entries'} in {nearest!r} are: {found}"
    )


def _check_tags(folder: str, tags: list[str]) -> None:
    """Explains a failure to load, if wrong tags were its cause."""
    path = os.path.join(folder, _FILES[0])
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        graphs = protos.parse("SavedModel", file.read()).meta_graphs
    tag_sets = [tuple(graph.meta_info_def.tags) for graph in graphs]
    if set(tags) not in map(set, tag_sets):
        known = " and ".join(map(repr, tag_sets)) or "no graph at all"
        raise UnknownNameError(
            f"no graph in {folder!r} has exactly the tags {tuple(tags)!r}; it has {known}"
        ) from None
