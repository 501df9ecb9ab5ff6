"""`python -m tests.tf.check_install [--oldest] PYTHON` runs the README's command for TensorFlow in
a new environment, and then the manual's page and the tests of models against what it installed."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
TESTS = [f"tests/tf/test_{name}.py" for name in "differential loading composites process".split()]
VERSIONS = """
import google.protobuf, numpy, tfptr.tf
print(tfptr.tf.version(), numpy.__version__, google.protobuf.__version__, tfptr.__file__)
"""


def floors():
    """The least version of each requirement, as pyproject.toml states it."""
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    lines = re.findall(r"^(?:dependencies|tensorflow) = .*", text, re.MULTILINE)
    return [f"{name}=={least}" for name, least in re.findall(r'"(\w+)>=([\d.]+)"', str(lines))]


def main(*arguments):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    [requirement] = re.findall(r'pip install "(\.\[tensorflow\])"', readme)
    with TemporaryDirectory() as scratch:
        clone, python = Path(scratch, "clone"), Path(scratch, "venv", "bin", "python")

        def run(*command):
            subprocess.run([python, *command], cwd=clone, check=True)

        built = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
        shutil.copytree(ROOT, clone, ignore=built)
        subprocess.run([arguments[-1], "-m", "venv", python.parents[1]], check=True)
        run(
            "-m",
            "pip",
            "install",
            "-q",
            requirement,
            *(floors() if "--oldest" in arguments else ()),
        )
        shutil.rmtree(clone / "tfptr")  # so that the installed one is tested
        run("-c", VERSIONS)
        run("-m", "pip", "install", "-q", "pytest", "hypothesis")
        run("-m", "pytest", "-q", "tests/test_docs.py::test_examples_run[tensorflow.md]", *TESTS)


if __name__ == "__main__":
    main(*sys.argv[1:])
