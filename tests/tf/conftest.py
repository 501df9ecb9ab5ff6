import importlib.util
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tfptr
from tfptr import tf


def pytest_configure(config):
    config.addinivalue_line("markers", "without_tensorflow: runs even if it is not installed")


@pytest.fixture(scope="session")
def wheel():
    """The folder of the installed TensorFlow."""
    spec = importlib.util.find_spec("tensorflow")
    if spec is None:
        pytest.skip("TensorFlow is not installed")
    return Path(spec.origin).parent


@pytest.fixture(autouse=True)
def needs_tensorflow(request):
    if not request.node.get_closest_marker("without_tensorflow"):
        request.getfixturevalue("wheel")


@pytest.fixture(scope="session")
def models(wheel, tmp_path_factory):
    """The folder that make_models.py has filled."""
    folder = tmp_path_factory.mktemp("models")
    command = [sys.executable, "-m", "tests.tf.make_models", folder]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def model(models):
    with tf.load_saved_model(models / "main") as loaded:
        yield loaded


@pytest.fixture
def graph():
    """y = x + x, for any float32 x."""
    graph = tf.Graph()
    x = graph.placeholder(np.float32, name="x")
    graph.add_operation("AddV2", x, x, name="y")
    graph.add_operation("Identity", x, name="same")
    return graph


@pytest.fixture
def session(graph):
    with tf.Session(graph) as session:
        yield session


@pytest.fixture
def queue(graph):
    return graph.padding_fifo_queue(np.float32, tfptr.PaddingFIFOQueue.Attrs().Shapes([[-1]]))


@pytest.fixture
def run_child(run_python):
    """As `run_python`, but TensorFlow may log."""
    return partial(run_python, quiet=False)
