"""An HTTP inference server: python examples/serve_model.py [SAVED_MODEL] [--port PORT]

    curl -d '{"tokens": [1, 2, 3]}' http://127.0.0.1:8000/predict
    curl http://127.0.0.1:8000/stats

A Batcher gathers the requests into batches for the model. With no model given, stock TensorFlow
first writes a small one, in another process. It needs `pip install starlette uvicorn`.
"""

import argparse
import json
import math
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import tfptr
import tfptr.tf

MAKE_MODEL = """
import sys, tensorflow as tf
module = tf.Module()
module.squares = tf.Variable(tf.range(100) ** 2)
module.score = tf.function(
    lambda tokens, mask: {"score": tf.reduce_sum(tf.gather(module.squares, tokens) * mask, 1)},
    input_signature=[tf.TensorSpec([None, None], tf.int32, name) for name in ("tokens", "mask")],
    autograph=False,
)
tf.saved_model.save(module, sys.argv[1], module.score)
"""


def as_json(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (list, tuple)):  # a ragged row can be a tuple of its parts
        return list(map(as_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # JSON has no such numbers, so "NaN" or "Infinity" goes as text
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def application(batcher: tfptr.Batcher) -> Starlette:
    async def predict(request: Request) -> JSONResponse:
        try:
            outputs = await batcher.acall(await request.json())
        except (tfptr.QueueFullError, tfptr.DeadlineExceededError) as error:
            return JSONResponse({"error": str(error)}, 503)
        except (ValueError, TypeError) as error:
            return JSONResponse({"error": str(error)}, 400)
        return JSONResponse({name: as_json(value) for name, value in outputs.items()})

    async def stats(request: Request) -> JSONResponse:
        resident = tfptr.Pointer.physicalBytes()
        return JSONResponse({**batcher.stats()._asdict(), "resident_bytes": resident})

    return Starlette(routes=[Route("/predict", predict, methods=["POST"]), Route("/stats", stats)])


def serve(signature: tfptr.tf.Signature, masks: dict[str, str], port: int) -> None:
    with (
        socket.create_server(("127.0.0.1", port), backlog=1024) as listener,
        tfptr.Batcher(signature, masks=masks, when_full="refuse", timeout=30) as batcher,
        suppress(KeyboardInterrupt),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        print(f"serving {signature} at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(application(batcher), log_level="warning")).run([listener])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a SavedModel folder")
    parser.add_argument("--signature", default="serving_default")
    parser.add_argument("--tags", default="serve", help="separated by commas")
    parser.add_argument("--mask", nargs=2, metavar=("MASK", "INPUT"), help="pad INPUT; make MASK")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            if options.model is None:
                subprocess.run([sys.executable, "-c", MAKE_MODEL, folder], check=True)
                options.mask = ("mask", "tokens")
            with tfptr.tf.load_saved_model(options.model or folder, options.tags) as model:
                masks = dict([options.mask] if options.mask else [])
                serve(model.signatures[options.signature], masks, options.port)
    except (tfptr.Error, OSError, OverflowError) as error:
        parser.error(str(error))
    print(f"native memory at the end: {tfptr.Pointer.totalBytes()} bytes")


if __name__ == "__main__":
    main()
