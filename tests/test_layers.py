"""Rules for the package's source that import-linter and the compilers do not check."""

import ast
import re
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

from build_ffi import COMPILED
from stubs import write_native

ROOT = Path(__file__).resolve().parent.parent
FILES = sorted(str(each.relative_to(ROOT)) for each in ROOT.glob("tfptr/**/*.py"))
COMPILED_FILES = [file for files in COMPILED.values() for file in files if file.endswith(".py")]
PACKAGES = {Path(file).with_suffix("").parts[1] for file in FILES} - {"__init__"}


def names_used(tree, package):
    """The line and full name of each import, and of each attribute of something imported."""
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                first = each.name.partition(".")[0]
                imported[each.asname or first] = each.name if each.asname else first
                yield node.lineno, each.name
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for each in node.names:
                imported[each.asname or each.name] = f"{module}.{each.name}"
                yield node.lineno, f"{module}.{each.name}"
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
            first, _, rest = ast.unparse(node).partition(".")
            module = imported.get(first, "")
            if module == "tfptr" or module.removeprefix("tfptr.") in PACKAGES:
                yield node.lineno, ".".join(f"{module}.{rest}".split(".")[:3])


def is_offered(name):
    """Whether a name is a package of tfptr, or something that one exports."""
    _, package, *rest = name.split(".")
    if package not in PACKAGES or not rest:
        return not package.startswith("_")
    module = import_module(f"tfptr.{package}")
    exported = getattr(module, "__all__", vars(module))
    return len(rest) == 1 and not rest[0].startswith("_") and rest[0] in exported


def trespasses(file, source):
    path = Path(file)
    own = [f"tfptr.{path.with_suffix('').parts[1]}."]
    if own == ["tfptr.runtime."]:
        own.append("tfptr._native.")
    if file in COMPILED_FILES:
        own.append("tfptr.core.c_api.")  # C declarations, which the build gives to each of these
    return sorted(
        {
            f"{file}:{line}: {name}"
            for line, name in names_used(ast.parse(source), ".".join(path.parent.parts))
            if name.startswith("tfptr.")
            and not f"{name}.".startswith(tuple(own))
            and not is_offered(name)
        }
    )


def jumps_out_of_sections(node, would_leave=False):
    """The lines of each `break` or `continue` whose loop is outside its critical section."""
    if isinstance(node, ast.Break | ast.Continue) and would_leave:
        yield node.lineno
    if isinstance(node, ast.With):
        would_leave |= any("critical_section" in ast.unparse(each) for each in node.items)
    loop_body = node.body if isinstance(node, ast.For | ast.While) else []
    for child in ast.iter_child_nodes(node):
        yield from jumps_out_of_sections(child, would_leave and child not in loop_body)


def test_the_runtime_s_type_stub_is_current():
    assert write_native.STUB.read_text(encoding="utf-8") == write_native.stub(), "run `make format`"


def test_packages_use_only_what_others_export():
    sources = {file: (ROOT / file).read_text(encoding="utf-8") for file in FILES}
    assert [each for file in FILES for each in trespasses(file, sources[file])] == []


@pytest.mark.parametrize("file", COMPILED_FILES)
def test_no_jump_leaves_a_critical_section(file):
    """Cython does not end the section on such a jump."""
    tree = ast.parse((ROOT / file).read_text(encoding="utf-8"))
    assert list(jumps_out_of_sections(tree)) == []


@pytest.mark.parametrize(
    ("source", "is_allowed"),
    [
        ("from tfptr.core import Pointer", True),
        ("from tfptr import core; core.Pointer.get", True),
        ("from tfptr.tf.graph import _anything", True),
        ("from tfptr.core import _compiled", False),
        ("from tfptr.errors import _anything", False),
        ("from tfptr.pointers.pointer import Pointer", False),
        ("from tfptr.pointers import typed", False),
        ("from ..pointers.pointer import Pointer", False),
        ("from tfptr._native import lib", False),
        ("import tfptr.runtime.native", False),
        ("import tfptr; tfptr.runtime.native.lib", False),
        ("from tfptr import core as c; c._compiled", False),
    ],
)
def test_planted_imports_are_judged(source, is_allowed):
    assert (trespasses("tfptr/tf/planted.py", source) == []) == is_allowed


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("while a:\n with cython.critical_section(a):\n  if a: break\n  continue", [3, 4]),
        ("while a:\n with critical_section(a):\n  for b in a: pass\n  else: break", [4]),
        ("with cython.critical_section(a):\n while a: break", []),
        ("while a:\n with other: break", []),
    ],
)
def test_planted_jumps_are_judged(source, lines):
    assert list(jumps_out_of_sections(ast.parse(source))) == lines


@pytest.mark.parametrize("file", COMPILED_FILES)
def test_compiled_code_uses_no_context_manager(file):
    """Its errors have no traceback, and Cython crashes when it passes none to `__exit__`."""
    tree = ast.parse((ROOT / file).read_text(encoding="utf-8"))
    items = [ast.unparse(each) for each in ast.walk(tree) if isinstance(each, ast.withitem)]
    assert [each for each in items if not each.startswith("cython.")] == []
