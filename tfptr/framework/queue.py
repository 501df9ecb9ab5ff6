"""`PaddingFIFOQueue`."""

from __future__ import annotations

from typing import Any

from tfptr.framework.attrs import Attrs


class PaddingFIFOQueue:
    """A queue that pads variable-length arrays into batches."""

    Attrs = Attrs

    @staticmethod
    def Shapes(shapes: Any, /) -> Any:
        """`Attrs().Shapes(shapes)`."""
        with Attrs() as defaults:
            return defaults.Shapes(shapes)

    @staticmethod
    def Capacity(capacity: int, /) -> Any:
        """`Attrs().Capacity(capacity)`."""
        with Attrs() as defaults:
            return defaults.Capacity(capacity)

    @staticmethod
    def Container(name: Any, /) -> Any:
        """`Attrs().Container(name)`."""
        with Attrs() as defaults:
            return defaults.Container(name)

    @staticmethod
    def SharedName(name: Any, /) -> Any:
        """`Attrs().SharedName(name)`."""
        with Attrs() as defaults:
            return defaults.SharedName(name)
