"""What the children of the producers' tests run."""

import os
import sys
import time

import numpy as np


def send(producer, elements):
    with producer:
        for element in elements:
            producer.enqueue(element)


def send_rows(producer, owner, count):
    send(
        producer, ({"owner": owner, "row": [number] * (number % 40 + 1)} for number in range(count))
    )


def send_one(producer, number):
    send(producer, [number])


def leave_open(producer, ending):
    producer.enqueue(1)
    if ending == "raise":
        os.close(2)
        raise KeyError
    if ending == "exit":
        os._exit(0)
    if ending == "with":
        with producer:
            os.close(2)
            raise KeyError("no such word")


kept = []


def keep(producer):
    kept[:] = [producer]


def send_kept(number):
    if number < 0:
        sys.exit(1)
    kept[0].enqueue(number)


def idle(producer):
    time.sleep(60)


def numbered_row(number):
    """Its length and its contents follow from its number. Now and then it needs a larger ring."""
    return np.full(90_000 if number % 50 == 49 else number * 7 % 300, number, np.int32)
