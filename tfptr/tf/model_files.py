"""Finds a SavedModel's folder, and reads the graphs in its file."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tfptr.errors import ArgumentError, BoundsError
from tfptr.runtime import as_count
from tfptr.tf import protos
from tfptr.tf.conversion import as_short_list
from tfptr.tf.eager import execute
from tfptr.tf.errors import (
    Code,
    ModelNotFoundError,
    StatusError,
    UnknownNameError,
    listing,
    status_error,
)
from tfptr.tf.library import as_path, c_text, read_file

if TYPE_CHECKING:
    from collections.abc import Iterator

_FILES = ("saved_model.pb", "saved_model.pbtxt")
_DEFAULT_TAGS = ("serve",)
_NUMBER = re.compile("[0-9]{1,19}")


def file_in(folder: str) -> str | None:
    """The model's file, if the folder holds a model."""
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in _FILES)), None)


def find(path: Any, version: Any = None) -> tuple[str, int | None]:
    """The file of the model that `path` means and, if it was chosen among several, its version."""
    folder, given = as_path(path, "the path"), os.fsdecode(path)
    if isinstance(version, str):
        if not _NUMBER.fullmatch(version.strip()):
            raise ArgumentError(
                f"the version must be a number, not {version!r}; omit it for the newest"
            )
        version = int(version)
    wanted = None if version is None else as_count(version, "the version")
    if os.path.basename(folder) in _FILES and os.path.isfile(folder):
        folder = os.path.dirname(folder)
    if wanted is None and (file := file_in(folder)):
        return file, None
    if os.path.isfile(folder):
        raise ModelNotFoundError(
            f"{given!r} is a file, and a SavedModel is a folder with a saved_model.pb in it; "
            "read a GraphDef with Graph(path), and convert a Keras file with model.export(folder)"
        )
    versions = versions_in(folder)
    if (chosen := max(versions, default=None) if wanted is None else wanted) in versions:
        return versions[chosen], chosen
    if versions or file_in(folder):
        known = ", ".join(map(str, sorted(versions)[-20:])) or "no numbered folders"
        raise ModelNotFoundError(f"there is no version {wanted} in {given!r}; it has {known}")
    nearest = folder
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    models = _models_in(nearest)
    found = listing(models or entries(nearest), os.path.basename(folder))
    raise ModelNotFoundError(
        f"there is no saved_model.pb in {given!r}; "
        f"{'the SavedModels' if models else 'the entries'} in {nearest!r} are: {found}"
    )


def versions_in(folder: str) -> dict[int, str]:
    """By number, the file of each model in a folder of TensorFlow Serving's layout."""
    return {int(name): file for name, file in _models_in(folder).items() if _NUMBER.fullmatch(name)}


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _models_in(folder: str) -> dict[str, str]:
    files = {name: file_in(os.path.join(folder, name)) for name in entries(folder)}
    return {name: file for name, file in files.items() if file}


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Says which file is at fault for a failure to use what was read from it."""
    try:
        yield
    except StatusError as error:
        raise status_error(error.code, f"{subject}: {error.message}") from None
    except (ArgumentError, BoundsError) as error:
        raise status_error(Code.DATA_LOSS, f"{subject}: {error}") from None


def read_graphs(file: str) -> list[Any]:
    """The MetaGraphDefs. Only the text form needs TensorFlow, which has the whole schema."""
    data = read_file(file)
    with blaming(f"cannot load {file!r}"):
        if file.endswith(".pbtxt"):
            fields = {"field_names": ["meta_graphs"], "output_types": ["string"]}
            form = {"message_type": "tensorflow.SavedModel", "message_format": "text"}
            counts, found = execute("DecodeProtoV2", data, **form, **fields)
            graphs = [protos.parse("MetaGraphDef", each) for each in found.numpy()]
            del graphs[counts.numpy().item() :]
        else:
            graphs = list(protos.parse("SavedModel", data).meta_graphs)
        if not graphs:
            raise ArgumentError("it holds no graph")
    return graphs


def as_tags(tags: Any) -> tuple[str, ...] | None:
    if isinstance(tags, str):
        tags = [tag.strip() for tag in tags.split(",") if tag.strip()]
    names = None if tags is None else tuple(as_short_list(tags, "the tags"))
    for name in names or ():
        c_text(name, "a tag")
    return names


def graph_with(tags: tuple[str, ...] | None, graphs: list[Any], file: str) -> Any:
    """With no tags given, it is the only graph, or else the one for serving."""
    if tags is None and len(graphs) == 1:
        return graphs[0]
    tags = _DEFAULT_TAGS if tags is None else tags
    tag_sets = [tuple(graph.meta_info_def.tags) for graph in graphs]
    for graph, found in zip(graphs, tag_sets, strict=True):
        if set(found) == set(tags):
            return graph
    known = " and ".join(map(repr, tag_sets))
    raise UnknownNameError(f"no graph in {file!r} has exactly the tags {tags!r}; it has {known}")


def collection(meta_graph: Any, name: str) -> Any:
    """A CollectionDef, which is empty if the graph has none of that name."""
    found = [entry.value for entry in meta_graph.collection_def if entry.key == name]
    return found[-1] if found else protos.message("CollectionDef")()


def variables_in(meta_graph: Any, name: str) -> list[Any]:
    """The VariableDefs of a collection."""
    items = collection(meta_graph, name).bytes_list.value
    return [protos.parse("VariableDef", item) for item in items]
