"""Runs every Python example of the manual, a page at a time, and follows its links."""

import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest

import tfptr

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

RUNNER = r"""
import doctest, os, re, sys

page, folder = sys.argv[1:]
text = open(page, encoding="utf-8").read()
os.chdir(folder)
names = vars(sys.modules["__main__"])
for block in re.finditer(r"^```(?:python|pycon)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
    line = text.count("\n", 0, block.start(1))
    if block[1].startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(block[1], {}, page, page, line)
        test.globs = names
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert not runner.run(test, clear_globs=False).failed
    else:
        exec(compile("\n" * line + block[1], page, "exec"), names)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(run_python, tmp_path, page):
    if page.name == "tensorflow.md" and not importlib.util.find_spec("tensorflow"):
        pytest.skip("TensorFlow is not installed")
    run_python(f"exec({RUNNER!r}, {{}})", page, tmp_path, quiet=page.name != "tensorflow.md")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (name, anchor)


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"(?m)^::: (.*)", page)]
    for module in tfptr, tfptr.tf, tfptr.testing:
        assert [name for name in module.__all__ if getattr(module, name) not in listed] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
