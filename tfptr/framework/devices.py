"""TensorFlow's devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tfptr import core
from tfptr.binding import Opaque, PointerVector, payload_of
from tfptr.errors import ArgumentTypeError, NullPointerError
from tfptr.runtime import MISSING, as_long_count, wrong_type

if TYPE_CHECKING:
    from typing import SupportsIndex


class _Attributes(NamedTuple):
    name: str
    device_type: str
    memory_limit: int


class Device(Opaque):
    """TensorFlow's Device: a name, a type and a memory limit in bytes.

    Device("/job:localhost/replica:0/task:0/device:CPU:0", "CPU", 256 << 20)
    Device(p)    a cast, whose accessors raise unless `p` is a real Device
    """

    __slots__ = ()

    def __init__(
        self, name: object = None, device_type: str = MISSING, memory_limit: SupportsIndex = 0
    ) -> None:
        if device_type is MISSING and not isinstance(name, str):
            super().__init__(name)
            return
        if not isinstance(name, str):
            raise wrong_type("the name", "a str", name)
        if not isinstance(device_type, str):
            raise wrong_type("the device type", 'a str such as "CPU"', device_type)
        limit = as_long_count(memory_limit, "the memory limit")
        core.own_object(self, _Attributes(name, device_type, limit))

    def name(self) -> str:
        """The full name, as it was given."""
        return payload_of(self, _Attributes).name

    def device_type(self) -> str:
        """The kind of device, such as "CPU"."""
        return payload_of(self, _Attributes).device_type

    def memory_limit(self) -> int:
        """The device's memory in bytes. It describes the device, and limits nothing in tfptr."""
        return payload_of(self, _Attributes).memory_limit

    def __repr__(self) -> str:
        try:
            name, device_type, limit = payload_of(self, _Attributes)
        except (NullPointerError, ArgumentTypeError):
            return super().__repr__()
        return f"{type(self).__name__}({name!r}, {device_type!r}, memory_limit={limit})"


class DeviceVector(PointerVector[Device], element=Device):
    """`std::vector<Device *>`.

    DeviceVector()            empty
    DeviceVector(n)           n null elements
    DeviceVector([a, b])      those devices; so are DeviceVector(a, b) and DeviceVector(a)
    DeviceVector(p)           a cast of any other pointer
    """

    __slots__ = ()
