"""The package as users get it: built from the sdist, and installed outside the checkout."""

import inspect
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tfptr
import tfptr.testing
import tfptr.tf
from build_ffi import COMPILED, NATIVE

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["LICENSE", "MANIFEST.in", "README.md", "build_ffi.py", "pyproject.toml", "csrc", "tfptr"]


def run(*command, cwd, site=None):
    environment = {**os.environ, "PYTHONPATH": str(site or ""), "TFPTR_CFLAGS": "-O0"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(requirement, folder):
    """Uses the build tools already here, so that the test needs no network."""
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    run(sys.executable, "-m", "pip", "install", "-q", *options, requirement, cwd=folder)
    return folder / "site"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, checkout, cwd=dist)
    return next(dist.glob("*.whl"))  # `build` makes it from the sdist


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))


def check_quickstart(site):
    where = run(
        sys.executable, "-c", "import tfptr; print(tfptr.__file__)", cwd=site.parent, site=site
    )
    assert where.startswith(str(site))
    output = run(sys.executable, ROOT / "examples/quickstart.py", cwd=site.parent, site=site)
    assert "decompresses to the file: True" in output


def test_the_wheel_is_for_this_python_and_runs_the_quickstart(wheel, site):
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    assert f"-{python}-{python}{sys.abiflags}-" in wheel.name
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    assert {each.relative_to(site) for each in site.rglob("*.so")} == {
        Path(name.replace(".", "/") + suffix) for name in [*COMPILED, NATIVE]
    }
    assert list(site.glob("tfptr-*/licenses/LICENSE"))
    check_quickstart(site)


def test_the_wheel_has_the_sources_and_stubs_that_type_checkers_read(checkout, site):
    def typed_files(folder):
        patterns = ["tfptr/**/*.py", "tfptr/**/*.pyi", "tfptr/py.typed"]
        return {each.relative_to(folder) for pattern in patterns for each in folder.glob(pattern)}

    assert typed_files(site) == typed_files(checkout)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_installs_from_a_git_url(checkout, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", "init", "-q", cwd=checkout)
    run("git", "add", *SOURCES, cwd=checkout)
    run("git", *identity, "commit", "-qm", "Snapshot", cwd=checkout)
    check_quickstart(install(f"git+{checkout.as_uri()}", tmp_path))


def test_get_include_is_enough_to_embed_the_runtime(site, tmp_path):
    script = "import tfptr; print(tfptr.get_include(), end='')"
    include = Path(run(sys.executable, "-c", script, cwd=tmp_path, site=site))
    assert include.is_relative_to(site)
    (tmp_path / "main.c").write_text(
        '#include "tfptr.h"\n'
        "int main(void) { tfp_block *b; return tfp_block_new(8, 0, &b) || !tfp_block_release(b); }"
    )
    run("cc", "-pthread", f"-I{include}", "main.c", include / "tfptr.c", "-ldl", cwd=tmp_path)
    run("./a.out", cwd=tmp_path)
    assert Path(tfptr.get_include(), "tfptr.h").read_text() == (include / "tfptr.h").read_text()


def test_a_users_script_passes_mypy_strict(site, tmp_path):
    pytest.importorskip("mypy")
    script = shutil.copy(Path(__file__).with_name("typed_usage.py"), tmp_path)
    run(sys.executable, "-m", "mypy", "--strict", script, cwd=tmp_path, site=site)
    run(sys.executable, script, cwd=tmp_path, site=site)


def test_import_is_light(run_python):
    output = run_python("""
        import os, sys, tfptr
        tfptr.FloatPointer([1.0]).get()
        heavy = {"numpy", "tensorflow", "google", "cffi", "pycparser", "asyncio", "tfptr.tf"}
        print(sorted(heavy & set(sys.modules)), len(os.listdir("/proc/self/task")))
    """)
    assert output == "[] 1\n"


def test_unknown_attributes_raise():
    with pytest.raises(AttributeError, match="nothing"):
        _ = tfptr.nothing


@pytest.mark.parametrize("module", [tfptr, tfptr.tf, tfptr.testing], ids=lambda each: each.__name__)
def test_every_public_name_has_help(module):
    seen = set()

    def undocumented(name, value):
        if not (callable(value) or isinstance(value, property)) or value in seen:
            return
        seen.add(value)
        if not inspect.getdoc(value):
            yield name
        if isinstance(value, type):
            for member in dir(value):
                if not member.startswith("_"):
                    yield from undocumented(f"{name}.{member}", getattr(value, member, None))

    assert [each for n in module.__all__ for each in undocumented(n, getattr(module, n))] == []
