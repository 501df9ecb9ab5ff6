"""A trace's findings: who holds each allocation, as a table and as Trace Event JSON."""

from __future__ import annotations

import gc
import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfptr import core

if TYPE_CHECKING:
    from tfptr.tracing.recording import Allocation

# By a Memory's fate.
DISOWNED = {1: "disowned by deallocate(False)", 2: "disowned by disown()"}


class Leak(NamedTuple):
    """One row of a trace's report."""

    file: str
    line: int
    kind: str
    pointers: int
    bytes: int
    held_by: str


def _pins(allocations: list[Allocation]) -> dict[int, set[str]]:
    """What refers to each Memory, by its id, from one pass over the collector's objects."""
    traced = {each.memory: each for each in reversed(allocations) if not each.fate}
    pins: dict[int, set[str]] = defaultdict(set)
    shared = set()
    for each in gc.get_objects():
        if type(each) is core.View:
            pins[id(each.memory)].add("a view")
        elif type(each) is core.Share:
            shared.add(id(core.memory_of(each)))
        elif type(each) is core.Memory:
            if each.fate:
                pins[id(each)].add(DISOWNED[each.fate])
            holder = traced.get(id(each))
            where = f"the {holder.kind} from line {holder.line}" if holder else "a field"
            if holder and type(each.parent) is core.Memory and id(each.parent) in traced:
                pins[id(each.parent)].add("a handle that depends on it")
            for target in core.held_by(each):
                if target is not each.parent and (holder or id(target) not in pins):
                    pins[id(target)].discard("a pointer stored in a field")
                    pins[id(target)].add(f"a pointer stored in {where}")
    for target in core.held_by_c():
        pins[id(target)].discard("a pointer stored in a field")
        pins[id(target)].add("a pointer stored in C's memory")
    for key in shared - pins.keys():
        pins[key].add("a pointer read from a field")
    return pins


def _holder(allocation: Allocation, pins: set[str]) -> str:
    share = allocation.share()
    is_open = share is not None and core.memory_of(share) is not None
    if allocation.needs_free and allocation.fate == 1:
        return "dropped without Pointer.free"
    if allocation.fate:
        return DISOWNED[allocation.fate]
    if allocation.needs_free and is_open and DISOWNED[2] not in pins:
        return "not freed yet"
    if disowned := pins & {*DISOWNED.values()}:
        return disowned.pop()
    if share is not None and is_open:
        return "open, in a scope" if core.is_in_scope(share) else "open"
    return f"closed, pinned by {' and '.join(sorted(pins)[:3]) or 'another object'}"


def leaks(allocations: list[Allocation]) -> list[Leak]:
    pins = _pins(allocations) if allocations else {}
    found = [(each, _holder(each, pins.get(each.memory, set()))) for each in allocations]
    counts: Counter[tuple[str, int, str, str]] = Counter()
    sizes: Counter[tuple[str, int, str, str]] = Counter()
    for allocation, holder in found:
        row = (allocation.file, allocation.line, allocation.kind, holder)
        counts[row] += 1
        sizes[row] += allocation.size
    rows = [Leak(*row[:3], count, sizes[row], row[3]) for row, count in counts.items()]
    return sorted(rows, key=lambda leak: (-leak.bytes, leak))


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(rows: list[Leak]) -> str:
    if not rows:
        return "Nothing is still allocated."
    cells = [("allocated at", "class", "count", "bytes", "state")]
    cells += [
        (f"{row.file}:{row.line}", row.kind, str(row.pointers), str(row.bytes), row.held_by)
        for row in rows
    ]
    pointers, size = sum(row.pointers for row in rows), sum(row.bytes for row in rows)
    cells.append(("total", "", str(pointers), str(size), ""))
    printable = [[_printable(cell) for cell in line] for line in cells]
    widths = [max(map(len, column)) for column in zip(*printable, strict=True)]
    layout = "{:<%d}  {:<%d}  {:>%d}  {:>%d}  {}" % tuple(widths[:4])  # noqa: UP031
    return "\n".join(layout.format(*line).rstrip() for line in printable)


def write_events(path: str | os.PathLike[str], samples: list[tuple[int, int, int]]) -> None:
    process, start = os.getpid(), samples[0][0]
    events: list[dict[str, object]] = [
        {
            "ph": "C",
            "name": name,
            "pid": process,
            "ts": (time - start) / 1000,
            "args": {unit: value},
        }
        for time, size, count in samples
        for name, unit, value in (
            ("tfptr memory", "bytes", size),
            ("tfptr pointers", "count", count),
        )
    ]
    Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
