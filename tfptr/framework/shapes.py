"""TensorFlow's PartialTensorShape."""

from __future__ import annotations

from tfptr.pointers.structs import Struct


class PartialTensorShape(Struct, ctype="tfp_shape"):
    """A shape whose rank and dimensions may be unknown."""

    __slots__ = ()
