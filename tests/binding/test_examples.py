"""The three example bindings, and their twins in plain cffi, which must behave the same."""

import ast
import io
import random
import tarfile
import zipfile
import zlib
from ctypes.util import find_library
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = {"sqlite": "sqlite3", "zlib": "z", "libarchive": "archive"}

both = pytest.mark.parametrize("folder", ["examples", "benchmarks.twins"])


def binding(folder, name):
    if not find_library(LIBRARIES[name]):
        pytest.skip(f"lib{LIBRARIES[name]} is not installed")
    return import_module(f"{folder}.bind_{name}")


@both
def test_sqlite(folder, tmp_path):
    sqlite = binding(folder, "sqlite")
    with sqlite.Database(tmp_path / "é.db") as db:
        list(sqlite.Statement(db, "create table t(a, b, c)").run())
        insert = sqlite.Statement(db, "insert into t values (?, ?, ?)")
        for values in (2**62, "é", b"\0\xff"), (0, "", b""):
            list(insert.run(*values))
        db.define("share", lambda whole, part: whole // part)
        select = sqlite.Statement(db, "select share(a, ?), b, c, null from t")
        rows = [(a, b, bytes(c), d) for a, b, c, d in select.run(2)]
        assert rows == [(2**61, "é", b"\0\xff", None), (0, "", b"", None)]
        with pytest.raises(ZeroDivisionError):
            list(select.run(0))
        with pytest.raises(ValueError, match="no such table"):
            sqlite.Statement(db, "select * from missing")
        stale = [row[2] for row in select.run(1)][0]  # noqa: RUF015
        with pytest.raises(ValueError):
            bytes(stale)
    for use in lambda: list(select.run(1)), lambda: sqlite.Statement(db, "select 1"):
        with pytest.raises(ValueError, match="closed"):
            use()


@both
def test_zlib(folder):
    module = binding(folder, "zlib")
    data = random.Random(0).randbytes(5000) * 20
    with module.Stream(6) as deflater, module.Stream() as inflater:
        chunks = [deflater.feed(data[start : start + 1024]) for start in range(0, len(data), 1024)]
        chunks.append(deflater.feed(b"", 4))
        assert zlib.decompress(b"".join(chunks)) == b"".join(map(inflater.feed, chunks)) == data
    with pytest.raises(ValueError, match="closed"):
        deflater.feed(b"")
    with module.Stream() as inflater, pytest.raises(ValueError, match="incorrect header"):
        inflater.feed(b"not zlib")


FILES = {
    f"folder/{number}.bin": random.Random(number).randbytes(700 * number) for number in range(100)
}


def tar_of_files():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, contents in FILES.items():
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            tar.addfile(info, io.BytesIO(contents))
    return packed.getvalue()


@both
def test_libarchive(folder):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() > 200_000:
                raise OSError("the disk has gone")
            return super().readinto(buffer)

    module = binding(folder, "libarchive")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as out:
        for name, contents in FILES.items():
            out.writestr(name, contents)
    for data in tar_of_files(), zipped.getvalue():
        with module.Archive(io.BytesIO(data)) as archive:
            assert dict(archive.files()) == FILES
        with module.Archive(Failing(data)) as archive, pytest.raises(OSError, match="disk"):
            list(archive.files())
    with pytest.raises(ValueError, match="closed"):
        list(archive.files())
    with pytest.raises(ValueError, match="Unrecognized"):
        module.Archive(io.BytesIO(b"\1\2\3" * 1000))


def test_the_examples_run_as_programs(run_python, tmp_path):
    (path := tmp_path / "a fïle.tar").write_bytes(tar_of_files())
    for name, expected in [
        ("sqlite", "42 é b'\\x00\\xff'"),
        ("zlib", "came back: True"),
        ("libarchive", "69300 'folder/99.bin'"),
    ]:
        binding("examples", name)
        assert expected in run_python(
            None, f"examples/bind_{name}.py", path, env={"PYTHONUTF8": "1"}
        )


def lines_of_classes(path):
    """The lines of code in a binding's classes. Both forms need the same C declarations."""
    source = path.read_text(encoding="utf-8")
    tree, counted = ast.parse(source), set()
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            counted.update(range(node.lineno, node.end_lineno + 1))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            counted -= {*range(node.lineno, node.end_lineno + 1)}
    lines = [
        line.strip() for number, line in enumerate(source.splitlines(), 1) if number in counted
    ]
    return sum(bool(line) and not line.startswith("#") for line in lines)


@pytest.mark.parametrize("name", LIBRARIES)
def test_each_is_a_quarter_shorter_than_its_twin_and_needs_no_raw_cffi(name):
    ours, twin = (ROOT / folder / f"bind_{name}.py" for folder in ("examples", "benchmarks/twins"))
    assert lines_of_classes(ours) <= 0.75 * lines_of_classes(twin)
    source = ours.read_text(encoding="utf-8")
    assert [each for each in ("cast", "new", "gc", "string") if f"ffi.{each}" in source] == []
