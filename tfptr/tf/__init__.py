"""Real TensorFlow, through its C API and without importing it.

    model = tfptr.tf.load_saved_model("model")
    outputs = model(x=array)

The native library is loaded on first use, from an installed `tensorflow` or `tensorflow-cpu` wheel
or from `TFPTR_TENSORFLOW_LIBRARY`.
"""

from tfptr.framework import TensorHandle, TensorHandleTF_OutputPairVector, TF_Operation, TF_Output
from tfptr.tf.composites import RaggedTensor, SparseTensor
from tfptr.tf.eager import execute
from tfptr.tf.errors import (
    CancelledError,
    Code,
    DeadlineExceededError,
    ForkError,
    InputError,
    InvalidArgumentError,
    LibraryNotFoundError,
    ModelNotFoundError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    StatusError,
    UnavailableError,
    UnimplementedError,
    UnknownNameError,
    UnsupportedError,
)
from tfptr.tf.graph import Graph
from tfptr.tf.library import is_available, library_path, version
from tfptr.tf.op_libraries import load_op_library
from tfptr.tf.queues import QueueOps
from tfptr.tf.saved_model import SavedModel, load_saved_model
from tfptr.tf.session import Session
from tfptr.tf.signatures import Signature
from tfptr.tf.specs import TensorSpec

__all__ = [
    "CancelledError",
    "Code",
    "DeadlineExceededError",
    "ForkError",
    "Graph",
    "InputError",
    "InvalidArgumentError",
    "LibraryNotFoundError",
    "ModelNotFoundError",
    "NotFoundError",
    "OutOfRangeError",
    "QueueOps",
    "RaggedTensor",
    "ResourceExhaustedError",
    "SavedModel",
    "Session",
    "Signature",
    "SparseTensor",
    "StatusError",
    "TF_Operation",
    "TF_Output",
    "TensorHandle",
    "TensorHandleTF_OutputPairVector",
    "TensorSpec",
    "UnavailableError",
    "UnimplementedError",
    "UnknownNameError",
    "UnsupportedError",
    "execute",
    "is_available",
    "library_path",
    "load_op_library",
    "load_saved_model",
    "version",
]

# Pickles and tracebacks name `tfptr.tf.X`, so the files behind that name are free to move.
for _name in __all__:
    if globals()[_name].__module__.startswith("tfptr.tf."):
        globals()[_name].__module__ = __name__
