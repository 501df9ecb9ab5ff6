"""TensorFlow's devices."""

from __future__ import annotations

from tfptr.pointers.opaque import Opaque
from tfptr.pointers.vectors import PointerVector


class Device(Opaque):
    """TensorFlow's Device."""

    __slots__ = ()


class DeviceVector(PointerVector[Device], element=Device):
    """`std::vector<Device *>`.

    DeviceVector()            empty
    DeviceVector(n)           n null elements
    DeviceVector([a, b])      those devices; so are DeviceVector(a, b) and DeviceVector(a)
    DeviceVector(p)           a cast of any other pointer
    """

    __slots__ = ()
