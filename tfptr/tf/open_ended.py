"""Which nodes of a graph may take for ever: those that wait or loop, and all that need them."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

# Ops that wait for another run, or loop for as long as their data says.
_OPEN_ENDED = re.compile(
    "Queue(Enqueue|Dequeue|Close)|Barrier|Stage|Unstage|MapPeek|AccumulatorTake|MutexLock"
    "|Recv|Collective|Rpc|IteratorGetNext|ReaderRead|Dataset|^Batch(Function)?$|Unbatch"
    "|While|^For$|NextIteration"
)
_CALLS_FUNCTIONS = re.compile("Call|If$|Case$|SymbolicGradient|MapDefun")


@cache
def is_open_ended(op: str) -> bool:
    return bool(_OPEN_ENDED.search(op))


class OpenEnded:
    """Told of each node before its graph has it. `nodes` holds the names."""

    def __init__(self) -> None:
        self.nodes: set[str] = set()
        self._functions: set[str] = set()

    def add_node(self, name: str, op: str, inputs: Iterable[str]) -> None:
        may_call_one = self._functions and _CALLS_FUNCTIONS.search(op)
        if is_open_ended(op) or may_call_one or not self.nodes.isdisjoint(inputs):
            self.nodes.add(name)

    def add_graph_def(self, graph_def: Any, prefix: str = "") -> None:
        bodies = {str(each.signature.name): each.node_def for each in graph_def.library.function}
        ops = {str(node.op) for body in (graph_def.node, *bodies.values()) for node in body}
        if not self._functions and not any(map(is_open_ended, ops)):
            return
        callers = [(f, name) for name, body in bodies.items() for n in body for f in _called(n)]
        self._functions |= _reachable(filter(self._never_ends, {f for f, _ in callers}), callers)

        nodes = graph_def.node
        sources = [node.name for node in nodes if any(map(self._never_ends, _called(node)))]
        edges = [(_producer(each), node.name) for node in nodes for each in node.input]
        prefix += "/" if prefix and not prefix.endswith("/") else ""
        self.nodes |= {f"{prefix}{name}" for name in _reachable(sources, edges)}

    def _never_ends(self, op_or_function: str) -> bool:
        return op_or_function in self._functions or is_open_ended(op_or_function)


def _producer(tensor: object) -> str:
    return str(tensor).lstrip("^").partition(":")[0]


def _called(node: Any) -> Iterator[str]:
    """The node's op, which may itself be a function, and the functions in its attributes."""
    yield str(node.op)
    if _CALLS_FUNCTIONS.search(str(node.op)):
        for attr in node.attr:
            for function in (attr.value.func, *attr.value.list.func):
                yield function.name.decode(errors="replace")


def _reachable(sources: Iterable[str], edges: Iterable[tuple[str, str]]) -> set[str]:
    following = defaultdict(list)
    for start, end in edges:
        following[start].append(end)
    found = set(sources)
    unvisited = list(found)
    while unvisited:
        new = set(following[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found
