"""A `Batcher` in front of a model, and the example server over a real socket."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest

import tfptr
from tests.support import SANITIZED
from tfptr import tf


def test_a_signature_checks_and_converts_each_request(model):
    rows = [[1, 2, 3, 4], np.arange(4, dtype=np.int16), [0.5] * 4]
    expected = model(x=np.array(rows, np.float32))
    with tfptr.Batcher(model, max_size=3, max_wait=None) as batcher:
        for inputs, message in [
            ({"x": [1, 2]}, r"shape \[2\], but one request has \[4\]"),
            ({"x": np.zeros(4)}, "must be float32, not float64"),
            ({"other": 1}, "there is no input 'other'"),
        ]:
            with pytest.raises(tfptr.ArgumentError, match=message):
                batcher.submit(inputs)
        futures = [batcher.submit(x=row) for row in rows]
    assert batcher.stats().batch_sizes == {3: 1}
    for name, column in expected.items():
        np.testing.assert_array_equal([each.result()[name] for each in futures], column)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float32", "float64", "complex64"])
def test_a_model_and_a_queue_convert_alike(graph, session, dtype):
    same = graph.add_operation("Identity", fed := graph.placeholder(np.dtype(dtype))).output(0)
    queue = tfptr.PaddingFIFOQueue([dtype], shapes=[[None]])

    def outcome(convert, value):
        try:
            return convert(value).tobytes()
        except ValueError:
            return None

    numbers = [True, 1, -1, 300, 2**24 + 1, 2**53 + 1, 2**70, 0.1, 1e300, 1j]
    for value in [[], *([each] for each in numbers), *map(np.atleast_1d, numbers)]:
        ours = outcome(lambda it: queue.enqueue(it) or queue.dequeue(), value)
        assert ours == outcome(lambda it: session.run(same, {fed: it}), value), value
    with pytest.raises(tf.InputError):
        session.run(same, {fed: ["text"]})


def test_the_example_answers_with_numbers_that_json_lacks():
    pytest.importorskip("starlette")
    pytest.importorskip("uvicorn")
    from examples.serve_model import application

    async def body():
        return {"x": [np.nan, np.inf, -np.inf, 0.5]}

    with tfptr.Batcher(lambda x: {"y": x}) as batcher:
        predict = application(batcher).routes[0].endpoint
        response = asyncio.run(predict(SimpleNamespace(json=body)))
    assert response.status_code == 200
    assert json.loads(response.body) == {"y": ["NaN", "Infinity", "-Infinity", 0.5]}


@pytest.fixture
def server(request):
    """The example's process, and its port."""
    pytest.importorskip("starlette")
    pytest.importorskip("uvicorn")
    with subprocess.Popen(
        [sys.executable, "-m", "examples.serve_model", "--port", "0"],
        cwd=request.config.rootpath,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process, int(process.stdout.readline().rpartition("http://127.0.0.1:")[2])
        finally:
            process.kill()


def test_the_example_serves_with_flat_memory(server):
    process, port = server

    def ask(connection, body=None):
        connection.request(*(("POST", "/predict", body) if body else ("GET", "/stats")))
        response = connection.getresponse()
        return response.status, json.load(response)

    def client(seed):
        random = np.random.default_rng(seed)
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for length in random.integers(1, 129, 125):
                tokens = random.integers(1, 100, length)
                answer = ask(connection, json.dumps({"tokens": tokens.tolist()}))
                assert answer == (200, {"score": (tokens**2).sum()})
            for bad in ('{"tokens": [100]}', '{"tokens": [0.5]}', '{"words": [1]}', "[1]", "{"):
                assert ask(connection, bad)[0] == 400, bad
            with socket.create_connection(("127.0.0.1", port)) as impatient:
                head = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 15\r\n\r\n"
                impatient.sendall(head + b'{"tokens": [1]}')
            return ask(connection)[1]

    with ThreadPoolExecutor(16) as pool:
        warm = list(pool.map(client, range(8)))[-1]
        last = max(pool.map(client, range(32)), key=lambda stats: stats["answered"])
    assert last["answered"] >= 5000 > last["batches"] and last["failed"] == 40
    assert SANITIZED or last["resident_bytes"] - warm["resident_bytes"] < 8 << 20
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "native memory at the end: 0 bytes\n"
    assert process.returncode == 0
