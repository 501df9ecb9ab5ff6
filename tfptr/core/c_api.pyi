"""The declarations of c_api.pxd, as far as mypy can use them."""

from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

from tfptr.core.layout import Layout
from tfptr.core.pointer import Pointer

# Cython takes these for any object, and leaves the checking to us.
T = TypeVar("T")
P = TypeVar("P", bound=Pointer)
Class: TypeAlias = type[T]
AnyPointer: TypeAlias = Pointer
Switch: TypeAlias = bool
Name: TypeAlias = str

i64: TypeAlias = int
u64: TypeAlias = int
Done: TypeAlias = None
DONE: None
Dynamic: TypeAlias = Any
Flag: TypeAlias = bool
Borrowed: TypeAlias = Any
Bytes: TypeAlias = Any
CallFrame: TypeAlias = Any
Shape: TypeAlias = Any

def plus(first: int, second: int) -> int: ...
def times(first: int, second: int) -> int: ...
def nearest_i64(number: object) -> int: ...
def load_bits(address: int, size: int) -> int: ...
def strnlen(start: Bytes, most: int) -> int: ...
def end_of_mapped_page(address: int) -> int: ...
def memcmp(left: Bytes, right: Bytes, size: int) -> int: ...
def PyBytes_FromStringAndSize(start: Bytes, size: int) -> bytes: ...
def PyUnicode_AsEncodedString(text: str, encoding: bytes, errors: bytes) -> bytes: ...
def PyUnicode_Decode(start: Bytes, size: int, encoding: bytes, errors: bytes) -> str: ...
def layout_in(cls: type) -> Layout: ...
def new_array(*arguments: object) -> NDArray[Any]: ...

FREE_THREADED: Any
HUGE: Any
MAX_ARGUMENTS: Any
MAX_DIMENSIONS: Any
PyBUF_ANY_CONTIGUOUS: Any
PyBUF_FORMAT: Any
PyBUF_ND: Any
PyBUF_STRIDES: Any
PyBUF_WRITABLE: Any
PyBuffer_IsContiguous: Any
PyBytes_AS_STRING: Any
PyCapsule_CheckExact: Any
PyCapsule_GetDestructor: Any
PyCapsule_GetName: Any
PyCapsule_GetPointer: Any
PyCapsule_New: Any
PyObject_CheckBuffer: Any
PyObject_IS_GC: Any
PySlice_AdjustIndices: Any
PySlice_Unpack: Any
PyType_IsSubtype: Any
PyVectorcall_NARGS: Any
Py_DECREF: Any
Py_INCREF: Any
Py_REFCNT: Any
add_to_release_depth: Any
address_bits: Any
array_base: Any
array_buffer: Any
atomic_add: Any
call_class_as_usual: Any
call_one: Any
constructs_like: Any
context_value: Any
copy_buffer: Any
disown_reference_count: Any
exact_method: Any
export_as: Any
fence: Any
generator_of: Any
generic_assign: Any
generic_attribute: Any
interrupt_is_pending: Any
is_index: Any
is_plain: Any
isinf: Any
items_of: Any
memchr: Any
memcpy: Any
memmove: Any
memset: Any
new_instance: Any
new_numpy_handler: Any
new_tuple: Any
pause_collector: Any
raise_soon: Any
references_to: Any
referent: Any
release_buffer: Any
resume_collector: Any
set_item: Any
set_numpy_handler: Any
store_bits: Any
strchr: Any
strcmp: Any
swap_call_state: Any
swap_item: Any
take_buffer: Any
thread_serial: Any
track: Any
tune_class: Any
untrack: Any
use_vectorcall: Any
