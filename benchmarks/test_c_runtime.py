"""The C runtime beside other C allocators. Each is a shared library, called by the same program."""

import shutil
from functools import cache
from pathlib import Path

import pytest

from benchmarks.harness import row, rows
from tests.c.toolchain import CC, CSRC, attempt, run

SECTION = "C runtime"
WORKLOADS = Path(__file__).parent / "c" / "workloads.c"
SOURCES = {"tfptr": CSRC / "tfptr.c", "empty": WORKLOADS.with_name("empty.c")}
COMPILE = [*CC.split(), "-O2", "-pthread", "-D_GNU_SOURCE"]
ROUNDS = 9
HEADERS = {"mimalloc": "mimalloc.h", "jemalloc": "jemalloc/jemalloc.h"}
MALLOCS = ["tfptr", "glibc", "mimalloc", "jemalloc"]
# What allocators are usually judged by; c/workloads.c describes each.
USUAL = {
    "hand-over": "producer and consumer",
    "larson": "larson, on two threads",
    "mixed": "mixed sizes",
    "shifting": "shifting sizes",
    "shifting-again": "shifting sizes, a second time",
}


def installed(contender):
    """The compiler's arguments for a peer, or a skip."""
    if contender in ("talloc", "apr") and shutil.which("pkg-config"):
        found = attempt("pkg-config", "--cflags", "--libs", contender.replace("apr", "apr-1"))
        if not found.returncode:
            return found.stdout.split()
    if contender in HEADERS:
        if not attempt(*COMPILE, "-E", "-", input=f"#include <{HEADERS[contender]}>").returncode:
            return [f"-l{contender}"]
    return [] if contender == "glibc" else pytest.skip(f"{contender} is not installed")


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    """Runs a workload in a new process; returns seconds per operation and peak resident bytes."""
    folder = tmp_path_factory.mktemp("c")

    @cache
    def program(contender):
        if contender in SOURCES:
            library = folder / f"lib{contender}.so"
            shared = ["-shared", "-fPIC", "-fno-semantic-interposition"]
            run(*COMPILE, *shared, SOURCES[contender], "-ldl", "-o", library)
            arguments = [f"-I{CSRC}", library]
        else:
            arguments = installed(contender)
        run(*COMPILE, f"-DWITH_{contender}", WORKLOADS, *arguments, "-o", folder / contender)
        return folder / contender

    def figures(contender, name):
        return [*map(float, run(program(contender.split()[0].lower()), name).split())]

    return figures


@rows(
    (
        SECTION,
        "allocate and release a block",
        ["tfptr", "glibc", "talloc", "mimalloc", "jemalloc", "empty functions"],
        {"glibc": 3, "talloc": 4, "mimalloc": 1 / 1.5},
        "churn",
    ),
    (SECTION, "arena allocate, then reset", ["tfptr", "APR", "talloc"], {"APR": 2}, "arena"),
    *[
        (SECTION, work, MALLOCS, {"glibc": 2, "mimalloc": 0.9}, case)
        for case, work in USUAL.items()
    ],
)
def test_time(contender, case, measure, workload):
    measure.reported(lambda: workload(contender, case)[0], ROUNDS)


@row(
    SECTION,
    "two threads, each allocating and releasing",
    ["tfptr", "one tfptr thread", "glibc", "mimalloc"],
    {"one tfptr thread": 1.8},
)
def test_two_threads(contender, measure, workload):
    job = ("tfptr", "churn") if contender == "one tfptr thread" else (contender, "churn-twice")
    measure.reported(lambda: workload(*job)[0], ROUNDS)


@rows(
    *[
        (SECTION, f"{work}: peak RSS", MALLOCS, dict.fromkeys(MALLOCS[1:], 1 / 1.3), case)
        for case, work in USUAL.items()
    ]
)
def test_peak_memory(contender, case, measure, workload):
    measure.reported(lambda: workload(contender, case)[1], 3, unit="B")
