"""A trace's findings: who holds each allocation, as a table and as Trace Event JSON."""

from __future__ import annotations

import gc
import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfptr.pointers.lease import BORROWED, Lease, _Anchor
from tfptr.pointers.memory import Memory
from tfptr.pointers.watchers import index_scopes, scopes_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tfptr.pointers.tracing import Allocation

DISOWNED = "disowned by deallocate(False)"


class Leak(NamedTuple):
    """One row of a trace's report."""

    file: str
    line: int
    kind: str
    pointers: int
    bytes: int
    held_by: str


def _stored_targets(memory: Memory) -> Iterable[int]:
    links: Any = getattr(memory.payload, "links", None) or memory.links
    for link in (
        list(links.values()) if type(links) is dict else links if type(links) is list else ()
    ):
        if link and link[1].memory is not None:
            yield id(link[1].memory)


def _pins(traced: dict[int, list[Allocation]]) -> dict[int, set[str]]:
    """What refers to each traced Memory, from one pass over the collector's objects."""
    pins: dict[int, set[str]] = defaultdict(set)
    borrowed = set()
    for each in gc.get_objects():
        kind = type(each)
        if kind is _Anchor:
            pins[id(getattr(each, "memory", None))].add("a view")
        elif kind is Lease and getattr(each, "kind", None) is BORROWED:
            borrowed.add(id(each.memory))
        elif issubclass(kind, Memory) and hasattr(each, "payload"):
            if not each.pin and not each.finalizers:
                pins[id(each)].add(DISOWNED)
            holder = traced.get(id(each))
            where = f"the {holder[0].kind} from line {holder[0].line}" if holder else "a field"
            for target in _stored_targets(each):
                pins[target].add(f"a pointer stored in {where}")
    for key in borrowed - {key for key, found in pins.items() if found - {DISOWNED}}:
        pins[key].add("a pointer read from a field")
    return pins


def _holder(allocation: Allocation, pins: set[str]) -> str:
    lease = allocation.lease()
    if DISOWNED in pins or (lease and lease.memory and lease.notes and lease.notes.disowned):
        return DISOWNED
    if lease is not None and lease.memory is not None:
        if allocation.needs_free:
            return "not freed yet"
        return "open, in a scope" if lease.handle in scopes_of else "open"
    return f"closed, pinned by {' and '.join(sorted(pins)[:3]) or 'another object'}"


def leaks(traced: dict[int, list[Allocation]], never_freed: list[Allocation]) -> list[Leak]:
    index_scopes()
    pins = _pins(traced) if traced else {}
    found = [(each, "dropped without Pointer.free") for each in never_freed]
    for key, group in traced.items():
        found += [(each, _holder(each, pins.get(key, set()))) for each in list(group)]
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
