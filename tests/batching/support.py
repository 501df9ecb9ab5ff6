"""What several of these tests use."""

import threading

from tfptr import PaddingFIFOQueue


def scalars(capacity=-1):
    return PaddingFIFOQueue([int], shapes=[[]], capacity=capacity)


class Recorder:
    """Doubles `x`, lists its batches, and can be held inside a call."""

    def __init__(self, held=False):
        self.batches, self.entered, self.go = [], threading.Event(), threading.Event()
        if not held:
            self.go.set()

    def __call__(self, x, **others):
        self.batches.append({"x": x.tolist(), **{k: v.tolist() for k, v in others.items()}})
        self.entered.set()
        assert self.go.wait(30)
        if (x == 13).any():
            raise KeyError("unlucky")
        return 2 * x

    def rows(self):
        return [batch["x"] for batch in self.batches]
