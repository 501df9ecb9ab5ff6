"""`python -m tfptr.tf FOLDER` prints a SavedModel's tags and signatures."""

from __future__ import annotations

import signal
import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

from tfptr.errors import Error
from tfptr.tf import model_files, protos
from tfptr.tf.composite_inputs import composites_in, inputs_of
from tfptr.tf.specs import definitions_in, specs_in

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence


def _lines(graph: Any) -> Iterator[str]:
    yield f"tags: {', '.join(graph.meta_info_def.tags) or '(none)'}"
    if not definitions_in(graph):
        yield "  no signatures"
    composites = composites_in(graph, protos.parse("GraphDef", graph.graph_def))
    for name, definition in sorted(definitions_in(graph).items()):
        method = f" ({definition.method_name})" if definition.method_name else ""
        yield f"  signature {name}{method}"
        optional = {entry.key for entry in definition.defaults}
        inputs, outputs = inputs_of(definition, composites), specs_in(definition.outputs)
        for side, specs in ("input ", inputs), ("output", outputs):
            for spec in specs.values():
                tensors = ", ".join(spec.components or [spec.tensor_name])
                note = ", has a default" if side == "input " and spec.name in optional else ""
                yield f"    {side} {spec}  ({tensors}{note})"


def _printable(line: str) -> str:
    """A model's names must not reach the terminal as commands."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(
        prog="python -m tfptr.tf", description="Prints a SavedModel's tags and signatures."
    )
    parser.add_argument("folder", help="a SavedModel, or a folder of numbered versions")
    parser.add_argument("--version", help="which of those; by default the newest")
    given = parser.parse_args(arguments)
    try:
        file, _ = model_files.find(given.folder, given.version)
        graphs = model_files.read_graphs(file)
        with model_files.blaming(f"cannot load {file!r}"):
            lines = [file, *(line for graph in graphs for line in _lines(graph))]
    except Error as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print(*map(_printable, lines), sep="\n")


if __name__ == "__main__":
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    main()
