"""The base of objects that stand for something in this process's TensorFlow."""

from __future__ import annotations

from typing import Any

from tfptr.errors import ArgumentTypeError


class Uncopyable:
    def __reduce_ex__(self, protocol: Any) -> Any:
        raise ArgumentTypeError(
            f"cannot pickle or copy a {type(self).__name__}: it lives in this process's TensorFlow"
        )
