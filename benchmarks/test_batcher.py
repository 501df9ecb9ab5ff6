"""`Batcher` under 128 asyncio clients, each of which sends a request when it has its last answer.

One run gives three rows: the time per request, and the median and 99th-percentile latencies.
"""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pydoc_data.topics import topics
from time import perf_counter

import numpy as np
import pytest

import tfptr
from benchmarks.harness import rows

SECTION = "Batcher, with 128 asyncio clients"
CLIENTS, MAX_SIZE, MAX_WAIT = 128, 32, 0.002
FIFO, UNBATCHED = "first in, first out", "no batching"
FIGURES = ("per request", "median latency", "99th-percentile latency")

_runs = {}


async def load(call, requests):
    """The answers, and a value for each of FIGURES."""
    waiting, answers, latencies = enumerate(requests), [None] * len(requests), []

    async def client():
        for index, request in waiting:
            sent = perf_counter()
            answers[index] = await call(request)
            latencies.append(perf_counter() - sent)

    start = perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    seconds = perf_counter() - start
    return answers, (seconds / len(requests), *np.percentile(latencies, [50, 99]))


def report(measure, figure, key, serving, requests, check, rounds):
    async def run():
        with serving() as call:
            await load(call, requests[: len(requests) // 8])
            results = [await load(call, requests) for _ in range(rounds)]
        check(results[0][0])
        return [figures for _, figures in results]

    if key not in _runs:
        _runs[key] = asyncio.run(run())
    samples = iter(_runs[key])
    measure.reported(lambda: next(samples)[figure], rounds)


def family(work, contenders, goals):
    return rows(
        *(
            (SECTION, f"{work}: {name}", contenders, None if figure else goals, figure)
            for figure, name in enumerate(FIGURES)
        )
    )


@family("a trivial function", ["tfptr", "batched"], {"batched": 2})
def test_trivial_function(contender, case, measure):
    requests = list(np.random.default_rng(0).random((12_800, 16), np.float32))

    @contextmanager
    def serving():
        if contender == "batched":
            aio = pytest.importorskip("batched.aio")
            decorate = aio.dynamically(batch_size=MAX_SIZE, timeout_ms=1000 * MAX_WAIT)
            yield decorate(lambda items: list(np.array(items) * 2))
        else:
            with tfptr.Batcher(lambda x: x * 2, MAX_SIZE, MAX_WAIT) as batcher:
                yield lambda request: batcher.acall(x=request)

    def check(answers):
        assert np.array_equal(answers, np.array(requests) * 2)

    report(measure, case, ("trivial", contender), serving, requests, check, rounds=7)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """Six encoder layers, 256 wide, with random weights and mean pooling."""
    tf = pytest.importorskip("tensorflow")
    width, heads, random = 256, 4, np.random.default_rng(0)

    def weights(*shape):
        return tf.Variable(random.standard_normal(shape, np.float32) / width**0.5)

    module = tf.Module()
    module.words, module.places = weights(1000, width), weights(256, width)
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    module.layers = [[weights(*size) for size in sizes] for _ in range(6)]

    def normal(x):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-6)

    def encode(ids, mask):
        count, length = tf.unstack(tf.shape(ids))
        x = tf.reshape(tf.gather(module.words, ids) + module.places[:length], [-1, width])
        bias = (mask[:, None, None] - 1) * 1e9
        for attend, merge, widen, narrow in module.layers:
            parts = tf.reshape(x @ attend, [count, length, 3, heads, width // heads])
            query, key, value = tf.unstack(tf.transpose(parts, [2, 0, 3, 1, 4]))
            seen = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 8 + bias) @ value
            x = normal(x + tf.reshape(tf.transpose(seen, [0, 2, 1, 3]), [-1, width]) @ merge)
            x = normal(x + tf.nn.relu(x @ widen) @ narrow)
        x = tf.reshape(x, [count, length, width]) * mask[..., None]
        return {"vector": tf.reduce_sum(x, 1) / tf.reduce_sum(mask, 1, keepdims=True)}

    specs = tf.TensorSpec([None, None], tf.int32, "ids"), tf.TensorSpec([None, None], name="mask")
    folder = tmp_path_factory.mktemp("transformer")
    signature = tf.function(encode, autograph=False).get_concrete_function(*specs)
    tf.saved_model.save(module, str(folder), signature)
    with tfptr.tf.load_saved_model(folder) as model:
        yield model.signatures["serving_default"]


def paragraphs(count):
    """Random tokens, as many in each as a paragraph of Python's reference manual has words."""
    random = np.random.default_rng(0)
    lengths = [len(each.split()) for text in topics.values() for each in text.split("\n\n")]
    chosen = random.choice([min(length, 256) for length in lengths if length], count)
    return [random.integers(0, 1000, length, np.int32) for length in chosen]


@family("a six-layer Transformer", ["tfptr", FIFO, UNBATCHED], {FIFO: 1.6, UNBATCHED: 1})
def test_transformer(contender, case, measure, transformer):
    requests = paragraphs(1024)

    def alone(ids):
        return {
            "vector": transformer(ids=ids[None], mask=np.ones((1, len(ids)), "f4"))["vector"][0]
        }

    @contextmanager
    def serving():
        if contender == UNBATCHED:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                yield lambda ids: asyncio.wrap_future(pool.submit(alone, ids))
        else:
            options = {"masks": {"mask": "ids"}, "buckets": [] if contender == FIFO else None}
            with tfptr.Batcher(transformer, MAX_SIZE, MAX_WAIT, **options) as batcher:
                yield lambda ids: batcher.acall(ids=ids)

    def check(answers):
        for ids, answer in zip(requests[::64], answers[::64], strict=True):
            assert np.allclose(answer["vector"], alone(ids)["vector"], atol=1e-3)

    report(measure, case, ("transformer", contender), serving, requests, check, rounds=1)
