"""Declares a row of the table, and times its contenders through pytest-benchmark."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import Any

import pytest

ROUND_SECONDS = 0.01
ROUNDS = 15


@dataclass
class Row:
    """One job. Contenders whose names start with "tfptr" are ours; the others are peers."""

    section: str
    work: str
    goals: dict[str, float]  # by peer: the least ratio, peer / ours, that is wanted
    unit: str = "s"
    results: dict[str, float] = field(default_factory=dict)


def row(
    section: str, work: str, contenders: list[str], goals: dict[str, float] | None = None
) -> Callable[[Any], Any]:
    """Runs a test once for each contender, with the arguments `contender` and `measure`."""
    declared = Row(section, work, goals or {})

    def decorate(test: Any) -> Any:
        return pytest.mark.row(declared)(pytest.mark.parametrize("contender", contenders)(test))

    return decorate


def rows(*declared: tuple[str, str, list[str], dict[str, float] | None, Any]) -> Any:
    """As `row`, for a family of (section, work, contenders, goals, case); the test takes `case`."""
    parameters = []
    for section, work, contenders, goals, case in declared:
        mark = pytest.mark.row(Row(section, work, goals or {}))
        parameters += [pytest.param(c, case, marks=mark, id=f"{work}-{c}") for c in contenders]
    return pytest.mark.parametrize(("contender", "case"), parameters)


class Measure:
    """Records one contender's median for a row. `per` is how many operations one run does."""

    def __init__(self, benchmark: Any, declared: Row, contender: str) -> None:
        self.benchmark, self.row, self.contender = benchmark, declared, contender
        benchmark.group = f"{declared.section}: {declared.work}"

    def statement(self, code: str, names: dict[str, Any], setup: str = "", per: int = 1) -> None:
        """Times source text in a tight loop, for work that is too short to put in a function."""
        timer = timeit.Timer(code, f"import gc; gc.enable()\n{setup}", globals=names)
        loops = 1
        timer.timeit(1)
        while timer.timeit(loops) < ROUND_SECONDS:
            loops *= 2
        self.reported(lambda: timer.timeit(loops) / (loops * per))

    def call(self, function: Callable[[], object], per: int = 1, rounds: int = ROUNDS) -> None:
        """Times one call in each round, after one to warm up."""

        def seconds() -> float:
            start = perf_counter()
            function()
            return (perf_counter() - start) / per

        function()
        self.reported(seconds, rounds)

    def reported(self, sample: Callable[[], float], rounds: int = ROUNDS, unit: str = "s") -> None:
        """For work that measures itself, as another process does: seconds, or bytes with "B"."""
        samples: list[float] = []
        self.benchmark.pedantic(lambda: samples.append(sample()), rounds=rounds)
        self.row.unit = unit
        self.row.results[self.contender] = median(samples)
        self.benchmark.extra_info.update(median=median(samples), unit=unit)
