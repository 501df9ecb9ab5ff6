"""Uses a stock TensorFlow server. Run only inside a network namespace that has just loopback."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import tfptr
from tfptr import tf

# TensorFlow's server listens on every interface, with no credentials.
assert [name for _, name in socket.if_nameindex()] == ["lo"]

TARGET = "grpc://127.0.0.1:2222"
SERVER = """
import sys, tensorflow as tf
cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
servers = [tf.distribute.Server(cluster, "worker", task) for task in (0, 1)]
print("ready", flush=True)
sys.stdin.read()
"""


def client(target):
    graph = tf.Graph()
    attrs = tfptr.PaddingFIFOQueue.Attrs().Shapes([[-1]]).SharedName("jobs")
    queue = graph.padding_fifo_queue("int32", attrs, device="/job:worker/task:1")
    return tf.Session(graph, target=target), queue


def fails(kinds, call):
    try:
        call()
    except kinds:
        return True
    return False


with subprocess.Popen(
    [sys.executable, "-c", SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
) as server:
    try:
        assert server.stdout.readline() == b"ready\n"
        producer, sent = client(TARGET)
        consumer, received = client("grpc://127.0.0.1:2223")
        print(*sorted(each.name() for each in producer.devices() if each.device_type() == "CPU"))
        producer.run(sent.enqueue([1]))
        producer.run(sent.enqueue([2, 3]))
        print(consumer.run(received.dequeue_many(2), timeout=60).tolist())
        assert fails(TimeoutError, lambda: consumer.run(received.dequeue(), timeout=0.1))

        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(consumer.run, received.dequeue())
            assert fails(Exception, lambda: blocked.result(0.3))
            consumer.close()
            assert isinstance(blocked.exception(60), tfptr.Error)

        with tf.load_saved_model(sys.argv[1], target=TARGET) as model:
            print(model(x=[1, 2])["y"].tolist())
        dropped, dropped_queue = client(TARGET)
        dropped.run(dropped_queue.size())
        del dropped
    finally:
        server.kill()

assert fails((TimeoutError, ConnectionError), lambda: producer.run(sent.size(), timeout=0.1))
producer.close()
print("a dead server hangs nothing")
