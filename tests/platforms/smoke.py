"""A few seconds' check of an installed wheel, which needs nothing but the wheel's dependencies."""

import asyncio
import multiprocessing

import tfptr


def produce(producer, shared):
    with producer:
        shared.put(0, 7)
        producer.enqueue([1, 2, 3])
        producer.enqueue([4])


if __name__ == "__main__":
    with tfptr.PointerScope():
        view = tfptr.FloatPointer([1, 2, 3]).numpy()
    assert view.sum() == 6

    queue, shared = tfptr.PaddingFIFOQueue([int], shapes=[[None]]), tfptr.IntPointer.shared(1)
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=produce, args=(queue.producer(), shared))
    child.start()
    batch = asyncio.run(queue.adequeue_many(2, timeout=60))
    child.join()
    assert batch.tolist() == [[1, 2, 3], [4, 0, 0]] and shared.get(0) == 7
    print(tfptr.__file__, "works")
