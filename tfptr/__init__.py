"""Native memory for Python that is fast and does not crash.

JavaCPP's `Pointer` model and five of its TensorFlow classes, on a small C runtime. `tfptr.tf`
drives real TensorFlow with them, and `tfptr.testing` checks your tests for leaks.
"""

from typing import TYPE_CHECKING

from tfptr import pointers
from tfptr.batching import (
    Batcher,
    BatchError,
    BatcherStats,
    CancelledError,
    DeadlineExceededError,
    OutOfRangeError,
    PaddingFIFOQueue,
    Producer,
    ProducerError,
    QueueFullError,
)
from tfptr.binding import (
    Field,
    FunctionPointer,
    Handle,
    Library,
    Pair,
    PairVector,
    PointerVector,
    Struct,
    UserData,
)
from tfptr.core import Arena, PointerScope, numpy_allocator, unscoped
from tfptr.errors import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    Error,
    InUseError,
    MismatchError,
    NullPointerError,
    OutOfMemoryError,
    RangeError,
    ReadOnlyError,
)
from tfptr.framework import (
    AbstractTF_Buffer,
    Allocator,
    AllocatorStats,
    AllocRecord,
    Device,
    DeviceVector,
    PartialTensorShape,
    TensorHandle,
    TensorHandleTF_OutputPairVector,
    TF_Buffer,
    TF_Operation,
    TF_Output,
    TrackingAllocator,
    WrappedAllocator,
    cpu_allocator,
)
from tfptr.pointers import (
    BoolPointer,
    BytePointer,
    CharPointer,
    CLongPointer,
    DoublePointer,
    FloatPointer,
    IntPointer,
    LongPointer,
    Pointer,
    PointerPointer,
    ShortPointer,
    SizeTPointer,
    blank_pointer,
)
from tfptr.runtime import Stats, configure, stats
from tfptr.tracing import TRACEMALLOC_DOMAIN, Trace, trace

__version__ = "0.1.0"

__all__ = [
    "TRACEMALLOC_DOMAIN",
    "AbstractTF_Buffer",
    "AllocRecord",
    "Allocator",
    "AllocatorStats",
    "Arena",
    "ArgumentError",
    "ArgumentTypeError",
    "BatchError",
    "Batcher",
    "BatcherStats",
    "BoolPointer",
    "BoundsError",
    "BytePointer",
    "CLongPointer",
    "CancelledError",
    "CharPointer",
    "DeadlineExceededError",
    "Device",
    "DeviceVector",
    "DoublePointer",
    "Error",
    "Field",
    "FloatPointer",
    "FunctionPointer",
    "Handle",
    "InUseError",
    "IntPointer",
    "Library",
    "LongPointer",
    "MismatchError",
    "NullPointerError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PaddingFIFOQueue",
    "Pair",
    "PairVector",
    "PartialTensorShape",
    "Pointer",
    "PointerPointer",
    "PointerScope",
    "PointerVector",
    "Producer",
    "ProducerError",
    "QueueFullError",
    "RangeError",
    "ReadOnlyError",
    "ShortPointer",
    "SizeTPointer",
    "Stats",
    "Struct",
    "TF_Buffer",
    "TF_Operation",
    "TF_Output",
    "TensorHandle",
    "TensorHandleTF_OutputPairVector",
    "Trace",
    "TrackingAllocator",
    "UserData",
    "WrappedAllocator",
    "configure",
    "cpu_allocator",
    "get_include",
    "numpy_allocator",
    "stats",
    "trace",
    "unscoped",
]


def get_include() -> str:
    """The folder with `tfptr.h` and `tfptr.c`, for compiling the C runtime into your own code."""
    from pathlib import Path

    package = Path(__file__).resolve().parent
    installed = package / "include"
    return str(installed if installed.is_dir() else package.parent / "csrc")


if TYPE_CHECKING:
    from tfptr import testing as testing
    from tfptr import tf as tf

else:

    def __getattr__(name: str) -> object:
        if name not in ("testing", "tf"):
            raise AttributeError(f"module 'tfptr' has no attribute {name!r}")
        from importlib import import_module

        return import_module(f"tfptr.{name}")


def _publish(public: object) -> None:
    """Pickles and tracebacks name `tfptr.X`, so the files behind that name are free to move."""
    if isinstance(public, type) and issubclass(public, (Exception, tuple)):
        public.__module__ = __name__
    elif isinstance(public, type) and issubclass(public, Pointer):
        pointers.public_classes[public.__qualname__] = public  # `inspect` needs its true module


blank_pointer.__module__ = __name__
for _public in [*map(globals().get, __all__), PaddingFIFOQueue.Attrs, TF_Buffer.DeleteDeallocator]:
    _publish(_public)
