"""Writes the last `make bench` into the manual: its table, and a chart of the rows with a goal."""

import json
import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import RESULTS, Comparison, comparisons, table

PAGE = Path("docs/performance.md")
CHART = Path("docs/speed.svg")
AHEAD, BEHIND = "#2a7ab0", "#d1603d"


def hardest_goals(found: list[Comparison]) -> list[Comparison]:
    """For each job with goals, the comparison with its fastest such peer."""
    hardest: dict[str, Comparison] = {}
    for each in found:
        if each.goal and (each.work not in hardest or each.ratio < hardest[each.work].ratio):
            hardest[each.work] = each
    return list(hardest.values())


def draw(bars: list[Comparison]) -> Figure:
    figure = Figure(figsize=(11, 0.8 + 0.23 * len(bars)), layout="constrained")
    axes = figure.subplots()
    ratios = [bar.ratio for bar in bars]
    for place, bar in enumerate(bars):
        axes.barh(place, bar.ratio - 1, 0.7, 1, color=AHEAD if bar.ratio >= 1 else BEHIND)
        ratio = f"{bar.ratio:.0f}" if bar.ratio >= 10 else f"{bar.ratio:.2g}"
        axes.text(
            max(bar.ratio, 1) * 1.1, place, f"{ratio}x {bar.peer}".replace("`", ""), va="center"
        )
    axes.set_yticks(
        range(len(bars)), [f"{bar.section}: {bar.work}".replace("`", "") for bar in bars]
    )
    axes.set(xscale="log", xlim=(min(ratios) / 1.3, max(ratios) * 15), ylim=(len(bars), -1))
    axes.set_xlabel("times faster or smaller than the peer, for the rows that have a goal")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    return figure


if __name__ == "__main__":
    rows = json.loads(RESULTS.read_text())
    page = re.sub(
        r"(?m)^\| Work \| tfptr .*\n(\|.*\n)*", lambda _: table(rows) + "\n", PAGE.read_text()
    )
    PAGE.write_text(page)
    with matplotlib.rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tfptr"}):
        draw(hardest_goals(list(comparisons(rows)))).savefig(CHART, metadata={"Date": None})
