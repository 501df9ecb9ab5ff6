"""The one table of ratios."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path("build/benchmarks.json")
SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")],
    "B": [(2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")],
}


class Comparison(NamedTuple):
    section: str
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float  # above 1, tfptr is ahead
    goal: float | None


def figure(value: float, unit: str) -> str:
    scale, name = next((each for each in SCALES[unit] if value >= each[0]), SCALES[unit][-1])
    return f"{value / scale:.3g} {name}" if value / scale < 999.5 else f"{value / scale:.0f} {name}"


def comparisons(rows: list[dict[str, Any]]) -> Iterator[Comparison]:
    """Each of our contenders against each peer. Goals apply to the first of ours."""
    for row in rows:
        results, unit = row["results"], row["unit"]
        ours = [name for name in results if name.startswith("tfptr")]
        for name in ours:
            variant = name.removeprefix("tfptr").strip(" ,")
            for peer in (each for each in results if each not in ours):
                yield Comparison(
                    row["section"],
                    f"{row['work']} ({variant})" if variant else row["work"],
                    figure(results[name], unit),
                    peer,
                    figure(results[peer], unit),
                    results[peer] / results[name],
                    row["goals"].get(peer) if name == ours[0] else None,
                )


def table(rows: list[dict[str, Any]]) -> str:
    lines = ["| Work | tfptr | Peer | Peer's | Ratio | Goal |", "|---|--:|---|--:|--:|---|"]
    found = list(comparisons(rows))
    for section in dict.fromkeys(each.section for each in found):
        lines.append(f"| **{section}** | | | | | |")
        previous = None
        for each in (each for each in found if each.section == section):
            work = f"{each.work} | {each.ours}" if each.work != previous else "|"
            ratio = f"{each.ratio:.0f}" if each.ratio >= 100 else f"{each.ratio:.3g}"
            goal = (
                each.goal
                and f"{round(each.goal, 2):g}x, {'met' if each.ratio >= each.goal else 'missed'}"
            )
            lines.append(f"| {work} | {each.peer} | {each.theirs} | {ratio}x | {goal or ''} |")
            previous = each.work
    return "\n".join(lines)
