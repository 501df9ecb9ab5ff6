"""The C runtime beside other C allocators. Each is a shared library, called by the same program."""

import shutil
from functools import cache
from pathlib import Path

import pytest

from benchmarks.harness import row, rows
from tests.c.toolchain import CC, CSRC, attempt, run

SECTION = "C runtime"
WORKLOADS = Path(__file__).parent / "c" / "workloads.c"
COMPILE = [*CC.split(), "-O2", "-pthread", "-D_GNU_SOURCE"]
ROUNDS = 9


def installed(contender):
    """The compiler's arguments for a peer, or a skip."""
    if contender in ("talloc", "apr") and shutil.which("pkg-config"):
        found = attempt("pkg-config", "--cflags", "--libs", contender.replace("apr", "apr-1"))
        if not found.returncode:
            return found.stdout.split()
    if contender == "mimalloc":
        if not attempt(*COMPILE, "-E", "-", input="#include <mimalloc.h>").returncode:
            return ["-lmimalloc"]
    return [] if contender == "glibc" else pytest.skip(f"{contender} is not installed")


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    """Runs a workload in a new process; returns seconds per operation and peak resident bytes."""
    folder = tmp_path_factory.mktemp("c")

    @cache
    def program(contender):
        if contender == "tfptr":
            library = folder / "libtfptr.so"
            shared = ["-shared", "-fPIC", "-fno-semantic-interposition"]
            run(*COMPILE, *shared, CSRC / "tfptr.c", "-ldl", "-o", library)
            arguments = [f"-I{CSRC}", library]
        else:
            arguments = installed(contender)
        run(*COMPILE, f"-DWITH_{contender}", WORKLOADS, *arguments, "-o", folder / contender)
        return folder / contender

    return lambda contender, name: [*map(float, run(program(contender.lower()), name).split())]


@rows(
    (
        SECTION,
        "allocate and release a block",
        ["tfptr", "glibc", "talloc", "mimalloc"],
        {"glibc": 3, "talloc": 4, "mimalloc": 1 / 1.5},
        "churn",
    ),
    (SECTION, "arena allocate, then reset", ["tfptr", "APR", "talloc"], {"APR": 2}, "arena"),
    (
        SECTION,
        "released on another thread",
        ["tfptr", "glibc", "mimalloc"],
        {"glibc": 2},
        "hand-over",
    ),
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


@row(
    SECTION, "peak RSS, 8 million blocks released on another thread", ["tfptr", "glibc", "mimalloc"]
)
def test_memory_stays_bounded(contender, measure, workload):
    measure.reported(lambda: workload(contender, "hand-over")[1], 3, unit="B")
