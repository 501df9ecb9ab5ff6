"""Writes the last `make bench` into the manual: its table, and a chart of the whole jobs."""

import json
import re
from operator import attrgetter
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import RESULTS, Comparison, comparisons, table

PAGE = Path("docs/performance.md")
CHART = Path("docs/speed.svg")
AHEAD, BEHIND = "#2a7ab0", "#d1603d"


# The whole jobs that the chart shows: each one's label, and the start of its row's name.
JOBS = {
    "Binding: read SQLite's rows": "SQLite: read such a row",
    "Binding: decompress with zlib": "zlib: decompress",
    "Binding: unpack a tar with libarchive": "libarchive: read",
    "Server: batch a trivial function": "a trivial function: per request",
    "Server: batch a Transformer": "a six-layer Transformer: per request",
    "Server: run a CNN, batch of 1": "a CNN, batch 1",
    "Server: run a tiny model": "one call of a tiny model",
    "Pipeline: padded batches from a process": "32 sequences of 1 to 128 int32 from a worker",
    "Pipeline: images from a process": "32 images of about 600 kB from a worker",
    "Pipeline: tokenise a file with two workers": "examples/batching.py with two workers",
    "Cold start: to a model's first result": "process start to first result",
    "Large buffers: 64 MiB to a worker": "64 MiB to a pool's worker",
    "Large buffers: allocate and write 45 MB": "allocate zeroed, write and drop 45 MB",
    "Large buffers: NumPy's temporaries": "`a * b + c * a - b`, 64 MiB",
}


def against_best_peers(found: list[Comparison]) -> dict[str, Comparison]:
    """A row's first contender is tfptr with its defaults."""
    bars = {}
    for label, start in JOBS.items():
        work = next(each.work for each in found if each.work.startswith(start))
        bars[label] = min((each for each in found if each.work == work), key=attrgetter("ratio"))
    return bars


def draw(bars: dict[str, Comparison]) -> Figure:
    figure = Figure(figsize=(9, 0.8 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    ratios = [bar.ratio for bar in bars.values()]
    for place, bar in enumerate(bars.values()):
        axes.barh(place, bar.ratio - 1, 0.7, 1, color=AHEAD if bar.ratio >= 1 else BEHIND)
        axes.text(max(bar.ratio, 1) * 1.03, place, f"{bar.ratio:.2f}x {bar.peer}", va="center")
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.2, max(ratios) * 3), ylim=(len(bars), -1))
    axes.set_xlabel("times as fast as the best peer that was measured")
    axes.xaxis.set_minor_formatter("")
    axes.set_xticks(
        [
            each
            for each in (0.5, 1, 2, 5, 10, 20)
            if each >= axes.get_xlim()[0] and each < max(ratios) * 3
        ]
    )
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
        draw(against_best_peers(list(comparisons(rows)))).savefig(CHART, metadata={"Date": None})
