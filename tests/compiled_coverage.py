"""Completes the coverage data of the compiled files: python -m tests.compiled_coverage.

Cython traces a function's lines under their own file's name, but what runs on import under the name
of the module that includes the files. This records those lines, as Python's import would have.
Cython.Coverage cannot, and does not find the C source of an included .py file.
"""

import ast
from pathlib import Path

from coverage import Coverage

from build_ffi import COMPILED


def lines_run_on_import(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield from (each.lineno for each in [child, *getattr(child, "decorator_list", [])])
        if not isinstance(child, ast.FunctionDef):
            yield from lines_run_on_import(child)


def main():
    data = Coverage().get_data()
    data.read()
    paths = [Path(file).resolve() for files in COMPILED.values() for file in files]
    paths = [path for path in paths if path.suffix == ".py"]
    if not any(data.lines(str(path)) for path in paths):
        raise SystemExit("No compiled line was traced. Build with TFPTR_COVERAGE=1.")
    for path in paths:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        data.add_lines({str(path): set(lines_run_on_import(tree))})


if __name__ == "__main__":
    main()
