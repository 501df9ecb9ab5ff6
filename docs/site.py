"""What MkDocs needs to build the manual. The pages are written to be read in the repository too."""

from __future__ import annotations

import inspect
import pkgutil
import posixpath
import re
from pathlib import Path
from textwrap import dedent
from typing import Any

import griffe
from mkdocs.structure.files import File

from tfptr import Error, FloatPointer

ROOT = Path(__file__).resolve().parent.parent
OUTER_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)#]+")


def target_of(link: str, page: str) -> str:
    """The path of a link's target in the repository."""
    return posixpath.normpath(link if page in OUTER_PAGES.values() else f"docs/{link}")


def place_of(path: str) -> str:
    """Where a file of the repository is on the site. Browsers show source code only as text."""
    return OUTER_PAGES.get(path) or (path[5:] if path.startswith("docs/") else f"source/{path}.txt")


def on_files(files: Any, config: Any) -> None:
    outer = set(OUTER_PAGES)
    for page in (ROOT / "docs").glob("*.md"):
        outer.update(target_of(each, page.name) for each in LINK.findall(page.read_text("utf-8")))
    outer.update(LINK.findall((ROOT / "README.md").read_text("utf-8")))
    for path in outer:
        if not path.startswith("docs/") and (ROOT / path).is_file():
            files.append(File.generated(config, place_of(path), abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    parts = re.split(r"(?s)(```.*?```)", markdown)
    parts[::2] = [
        LINK.sub(lambda link: place_of(target_of(link[0], page.file.src_uri)), prose)
        for prose in parts[::2]
    ]
    return "".join(parts)


def as_markdown(paragraph: str) -> str:
    """One that is laid out in columns stays as it is."""
    return f"```text\n{dedent(paragraph)}\n```" if re.search(r"\S  +\S", paragraph) else paragraph


class AsHelpShows(griffe.Extension):
    """Gives each public name the text that `help()` prints, and each class the methods that it has
    from bases which are not public, such as its compiled part."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        exported = [
            (module[name], pkgutil.resolve_name(f"{module.path}.{name}"))
            for module in (pkg, pkg["tf"], pkg["testing"])
            for name in map(str, module.exports or ())
        ]
        public = [value for _, value in exported if isinstance(value, type)]
        for found, value in exported:
            describe(found.final_target if found.is_alias else found, value, public)


def describe(subject: Any, value: Any, public: list[type]) -> None:
    is_class = isinstance(value, type)
    # What these have in common with it is described there. FloatPointer speaks for its kind.
    models = [each for each in public if is_class and each in value.__mro__[1:]]
    if is_class and hasattr(value, "tolist") and value is not FloatPointer:
        models.append(FloatPointer)
    if callable(value) or inspect.isdatadescriptor(value):
        known = "".join(f"{each.__doc__}".replace(each.__name__, value.__name__) for each in models)
        paragraphs = (inspect.getdoc(value) or "").split("\n\n")
        own = [each for each in paragraphs if " ".join(each.split()) not in " ".join(known.split())]
        if is_class and issubclass(value, Exception):
            own += other_classes(value, public)
        subject.docstring = griffe.Docstring("\n\n".join(map(as_markdown, own)), parent=subject)
    if is_class and not issubclass(value, (Exception, tuple, int)):
        for name in dict.fromkeys(name for base in value.__mro__ for name in vars(base)):
            member = getattr(value, name, None)
            inherited = [getattr(each, name).__doc__ for each in models if hasattr(each, name)]
            if name.startswith("_") or member.__doc__ in inherited:
                continue
            written = subject.members.get(name)
            if written is None or written.is_alias or (written.is_attribute and callable(member)):
                subject.set_member(name, written := inspected(name, member))
            describe(written, member, public)
    for function in subject, subject.all_members.get("__init__") if is_class else None:
        for parameter in function.parameters if function and function.is_function else ():
            if f"{parameter.default}" in ("MISSING", "Ellipsis"):
                parameter.default = "..."


def other_classes(error: type, public: list[type]) -> list[str]:
    """A sentence on what else catches an exception, if more than the root does."""
    names = [
        f"`{each.__module__}.{each.__name__}`".replace("builtins.", "")
        for each in error.__mro__[1:]
        if each not in Error.__mro__ and (each in public or each.__module__ == "builtins")
    ]
    return [f"It can also be caught as {' or '.join(names)}."] if names else []


def inspected(name: str, member: Any) -> Any:
    if isinstance(member, type):
        return griffe.Class(name)
    if not callable(member):
        return griffe.Attribute(name)
    parameters = [
        griffe.Parameter(
            each.name,
            kind=list(griffe.ParameterKind)[each.kind],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in inspect.signature(member).parameters.values()
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters))
