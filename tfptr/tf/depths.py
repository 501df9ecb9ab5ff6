"""How long the longest chain of ops is that each node of a graph needs.

That decides where a run may go. In the calling thread each op can nest on the stack inside the one
before it, and a run that may never end must not hold up Ctrl-C.
"""

from __future__ import annotations

import re
from functools import cache
from math import inf
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

LOOPS = 2.0**50  # the least depth of a run that loops for as long as its data says
WAITS = inf  # the depth of a run that may wait for another

_WAITS = re.compile(
    "Queue(Enqueue|Dequeue|Close)|Barrier|Stage|Unstage|MapPeek|AccumulatorTake|MutexLock"
    "|Recv|Collective|Rpc|IteratorGetNext|ReaderRead|Dataset|^Batch(Function)?$|Unbatch"
)
_LOOPS = re.compile("While|^For$|NextIteration")
_CALLS_FUNCTIONS = re.compile("Call|If$|Case$|While|^For$|SymbolicGradient|MapDefun|Launch")


@cache
def depth_of_op(op: str) -> float:
    return WAITS if _WAITS.search(op) else LOOPS if _LOOPS.search(op) else 1


@cache
def _calls_functions(op: str) -> bool:
    return bool(_CALLS_FUNCTIONS.search(op))


def functions_in(attr: Any) -> list[str]:
    """The names of those that an AttrValue holds."""
    names = (function.name for function in (attr.func, *attr.list.func))
    return [name.decode(errors="replace") for name in names if name]


class Depths:
    """Told of each node before its graph has it. `nodes` has the depths by name."""

    def __init__(self) -> None:
        self.nodes: dict[str, float] = {}
        self._functions: dict[str, float] = {}

    def add_node(self, name: str, op: str, inputs: Iterable[str], called: Iterable[str]) -> None:
        before = max((self.nodes.get(each, 1) for each in inputs), default=0)
        self.nodes[name] = before + self._own_depth(op, called)

    def add_graph_def(self, graph_def: Any, prefix: str = "") -> None:
        bodies = {each.signature.name: each.node_def for each in graph_def.library.function}
        callees = {name: _all_called(body) for name, body in bodies.items()}
        # A function that calls itself meets this depth.
        self._functions = dict.fromkeys(bodies, LOOPS) | self._functions
        for name in in_order(callees):
            self._functions[name] = max(self._depths(bodies[name]).values(), default=0) + 2
        prefix += "/" if prefix and not prefix.endswith("/") else ""
        for name, depth in self._depths(graph_def.node).items():
            # An import that fails for a name in use must not lower that node's depth.
            self.nodes[prefix + name] = max(depth, self.nodes.get(prefix + name, 0))

    def _depths(self, nodes: Any) -> dict[str, float]:
        inputs, own = {}, {}
        for node in nodes:
            name, op = node.name, node.op
            inputs[name] = [each.lstrip("^").partition(":")[0] for each in node.input]
            calls = _calls_functions(op) or op in self._functions
            own[name] = self._own_depth(op, _called(node)) if calls else depth_of_op(op)
        depths = dict.fromkeys(inputs, LOOPS)  # a node in a cycle meets this one
        for name in in_order(inputs):
            before = [depths.get(each, 0) for each in inputs[name]]
            depths[name] = own[name] + max(before, default=0)
        return depths

    def _own_depth(self, op: str, called: Iterable[str]) -> float:
        return depth_of_op(op) + max((self._functions.get(each, 0) for each in called), default=0)


def _called(node: Any) -> list[str]:
    """The node's op, which may itself be a function, and the functions in its attributes."""
    attrs = node.attr if _calls_functions(node.op) else ()
    return [node.op, *(name for attr in attrs for name in functions_in(attr.value))]


def _all_called(nodes: Any) -> set[str]:
    return {name for node in nodes for name in _called(node)}


def in_order(needs: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Each key, after the other keys that it needs, unless they need it in turn."""
    seen = set()
    path: list[tuple[str, Iterator[str]]] = [("", iter(needs))]
    while True:
        for name in path[-1][1]:
            if name not in seen and name in needs:
                seen.add(name)
                path.append((name, iter(needs[name])))
                break
        else:
            if len(path) == 1:
                return
            yield path.pop()[0]
