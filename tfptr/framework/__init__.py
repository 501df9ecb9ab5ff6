"""TensorFlow's types, working without TensorFlow."""

from tfptr.framework.allocators import (
    Allocator,
    AllocatorStats,
    AllocRecord,
    TrackingAllocator,
    WrappedAllocator,
    cpu_allocator,
)
from tfptr.framework.attrs import Attrs, attrs_value
from tfptr.framework.buffer import AbstractTF_Buffer, TF_Buffer
from tfptr.framework.devices import Device, DeviceVector
from tfptr.framework.dims import MAX_RANK, Dims, compatible, describe
from tfptr.framework.feeds import (
    EagerTensor,
    GraphNode,
    TensorHandle,
    TensorHandleTF_OutputPairVector,
    TF_Operation,
    TF_Output,
)
from tfptr.framework.shapes import PartialTensorShape, as_dims

__all__ = [
    "MAX_RANK",
    "AbstractTF_Buffer",
    "AllocRecord",
    "Allocator",
    "AllocatorStats",
    "Attrs",
    "Device",
    "DeviceVector",
    "Dims",
    "EagerTensor",
    "GraphNode",
    "PartialTensorShape",
    "TF_Buffer",
    "TF_Operation",
    "TF_Output",
    "TensorHandle",
    "TensorHandleTF_OutputPairVector",
    "TrackingAllocator",
    "WrappedAllocator",
    "as_dims",
    "attrs_value",
    "compatible",
    "cpu_allocator",
    "describe",
]
