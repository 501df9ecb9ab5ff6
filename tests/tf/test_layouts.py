"""C++ that is compiled against the wheel's headers reads our objects as TensorFlow's own types."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tfptr
from tfptr import TensorHandle, tf
from tfptr._native import ffi


@pytest.fixture(scope="module")
def read(request, wheel, tmp_path_factory):
    """Compiling makes the static checks; `read(name, pointer)` then calls `read_<name>`."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    output = tmp_path_factory.mktemp("layouts") / "layouts.so"
    names = dict(ffi.typeof("tfp_py_tf_api").fields).keys() - {"TFE_NewTensorHandle"}
    functions = " ".join(f"FUNCTION({name})" for name in names)
    command = [
        *("g++", "-std=c++17", "-shared", "-fPIC", "-w", "-DNDEBUG", f"-DFUNCTIONS={functions}"),
        *(f"-I{request.config.rootpath / 'csrc'}", f"-isystem{wheel / 'include'}"),
        *(Path(__file__).with_name("layouts.cc"), "-o", output, f"-Wl,-rpath,{wheel}"),
        *(wheel / f"libtensorflow_{name}.so.2" for name in ("cc", "framework")),
    ]
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    tf.version()  # loads TensorFlow in the way that is safe beside `import tensorflow`
    library = ctypes.CDLL(str(output))

    def read(name, pointer):
        function = library[f"read_{name}"]
        function.restype = ctypes.c_char_p
        return function(ctypes.c_void_p(pointer.address())).decode()

    return read


def test_a_device_vector_is_a_std_vector(read, graph):
    devices = tf.Session(graph, cpu_devices=3).devices()
    devices.push_back(None)
    addresses = [str(device.address() if device else 0) for device in devices]
    assert len(addresses) >= 4
    assert read("devices", devices).split() == addresses
    assert read("devices", tfptr.DeviceVector()) == ""


def test_a_feed_list_holds_real_handles_and_operations(read, graph):
    outputs = [graph["x:0"], graph.add_operation("Unique", [1], name="unique").output(1)]
    handles = [TensorHandle.from_array([1.0] * 5), TensorHandle.from_array(1)]
    feeds = tfptr.TensorHandleTF_OutputPairVector(handles, outputs)
    assert read("feeds", feeds) == "5 for x:0;1 for unique:1;"


def test_attrs_with_every_encoding_of_a_shape(read):
    attrs = tfptr.PaddingFIFOQueue.Attrs()
    assert read("attrs", attrs) == "-1 /"
    shapes = [[], None, [-1, 3], [70_000, 2], [2**40], [2, 1, 1, 1, 1, 1, 1, -1]]
    attrs = attrs.Shapes(shapes).Capacity(9).Container("box").SharedName("jobs")
    assert read("attrs", attrs).split() == [
        *("[]1", "<unknown>-1", "[?,3]-1", "[70000,2]140000", f"[{2**40}]{2**40}"),
        *("[2,1,1,1,1,1,1,?]-1", "9", "box/jobs"),
    ]


def test_a_buffer_and_a_wrapped_allocator(read):
    assert read("buffer", tfptr.TF_Buffer.newBufferFromString(b"bytes")) == "bytes"
    base = tfptr.cpu_allocator()
    tracker = tfptr.TrackingAllocator(base, True)
    wrapped = tfptr.WrappedAllocator(base, tracker)
    assert read("wrapped", wrapped) == f"{base.address()} {tracker.address()}"
