"""Measures line coverage of csrc/: python -m tests.c.line_coverage [PYTEST ARGUMENTS].

It adds up the C tests and the Python suite, and fails under 95%. It needs gcc and gcov. The
extension is instrumented in place, and rebuilt as usual afterwards.
"""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from tests.c.toolchain import CSRC, HERE, ROOT, Build, run

LEAST_PERCENT = 95
FLAGS = "-O0 --coverage -fprofile-update=prefer-atomic"
FOLDER = ROOT / "build" / "c-coverage"


def build_extension(flags):
    run(sys.executable, "build_ffi.py", env={"TFPTR_CFLAGS": flags}, cwd=ROOT)


def run_c_tests():
    build = Build(FOLDER, FLAGS, cc="gcc")
    for source in sorted(HERE.glob("test_*.c")):
        run(*build.program(source))
    return [build.runtime.with_suffix(".gcda")]


def run_python_suite(arguments):
    for stale in ROOT.glob("build/temp*/**/*.gcda"):
        stale.unlink()
    build_extension(FLAGS)
    try:
        command = [sys.executable, "-m", "pytest", "-q", f"--ignore={HERE}", *arguments]
        passed = subprocess.call(command, cwd=ROOT) == 0
    finally:
        build_extension("")
    return passed, list(ROOT.glob("build/temp*/**/*.gcda"))


def lines_run(counters):
    """For each file of csrc/ and each of its executable lines, whether it ran."""
    files = defaultdict(lambda: defaultdict(bool))
    for counter in counters:
        report = json.loads(run("gcov", "--json-format", "--stdout", counter, cwd=FOLDER))
        for file in report["files"]:
            path = Path(report["current_working_directory"], file["file"]).resolve()
            for line in file["lines"] if CSRC in path.parents else []:
                files[path][line["line_number"]] |= line["count"] > 0
    return files


def report(files):
    """Prints the lines that were missed, and returns the percentage that ran."""
    for path, lines in sorted(files.items()):
        missed = " ".join(str(number) for number, ran in sorted(lines.items()) if not ran)
        print(f"{path.relative_to(ROOT)!s:36} {sum(lines.values()) / len(lines):6.1%}  {missed}")
    ran = [each for lines in files.values() for each in lines.values()]
    print(f"{sum(ran)} of {len(ran)} lines: {sum(ran) / len(ran):.1%}")
    return 100 * sum(ran) / len(ran)


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    counters = run_c_tests()
    passed, more = run_python_suite(sys.argv[1:])
    if report(lines_run(counters + more)) < LEAST_PERCENT:
        raise SystemExit(f"Less than {LEAST_PERCENT}% of csrc/ ran.")
    if not passed:
        raise SystemExit("The Python suite failed.")


if __name__ == "__main__":
    main()
