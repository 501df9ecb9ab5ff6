"""TensorFlow's types, working without TensorFlow. Import their names from `tfptr`."""

from tfptr.framework.allocators import (
    Allocator,
    AllocatorStats,
    AllocRecord,
    TrackingAllocator,
    WrappedAllocator,
    cpu_allocator,
)
from tfptr.framework.buffer import AbstractTF_Buffer, TF_Buffer
from tfptr.framework.devices import Device, DeviceVector
from tfptr.framework.feeds import (
    TensorHandle,
    TensorHandleTF_OutputPairVector,
    TF_Operation,
    TF_Output,
)
from tfptr.framework.queue import PaddingFIFOQueue
from tfptr.framework.queue_errors import CancelledError, DeadlineExceededError, OutOfRangeError
from tfptr.framework.shapes import PartialTensorShape

__all__ = [
    "AbstractTF_Buffer",
    "AllocRecord",
    "Allocator",
    "AllocatorStats",
    "CancelledError",
    "DeadlineExceededError",
    "Device",
    "DeviceVector",
    "OutOfRangeError",
    "PaddingFIFOQueue",
    "PartialTensorShape",
    "TF_Buffer",
    "TF_Operation",
    "TF_Output",
    "TensorHandle",
    "TensorHandleTF_OutputPairVector",
    "TrackingAllocator",
    "WrappedAllocator",
    "cpu_allocator",
]
