import json
from dataclasses import asdict

import pytest

from benchmarks.harness import Measure, Row
from benchmarks.report import RESULTS, table

_measured: dict[int, Row] = {}


def pytest_configure(config):
    config.addinivalue_line("markers", "row(declared): the table row that a benchmark fills")
    # pytest-benchmark's table times whole rounds; ours has each operation, and the ratios.
    config.option.benchmark_quiet = True


@pytest.fixture
def measure(benchmark, request, contender):
    declared = request.node.get_closest_marker("row").args[0]
    _measured.setdefault(id(declared), declared)
    return Measure(benchmark, declared, contender)


def pytest_terminal_summary(terminalreporter):
    results = [asdict(each) for each in _measured.values() if each.results]
    if results:
        RESULTS.parent.mkdir(exist_ok=True)
        RESULTS.write_text(json.dumps(results, indent=1))
        terminalreporter.write_line("\n" + table(results))
