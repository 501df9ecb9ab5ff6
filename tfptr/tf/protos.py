"""The few fields of TensorFlow's protocol buffers that tfptr reads and writes.

TensorFlow's own generated modules import all of TensorFlow, so the messages are declared here, in a
private pool. Fields that are left out are skipped. Some are here only so that damage to them is
found, as it is by stock TensorFlow.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from tfptr import core
from tfptr.errors import ArgumentError
from tfptr.framework import TF_Buffer
from tfptr.pointers import Pointer, buffer_of
from tfptr.runtime import ffi, wrong_type
from tfptr.tf.errors import LibraryNotFoundError
from tfptr.tf.library import api, owned

MAX_BYTES = 2**31 - 1

# Each field is "number name type"; a * marks a repeated one. A map is a list of its entries.
_MESSAGES = {
    "Dim": "1 size int64",
    "Shape": "2 dim Dim*, 3 unknown_rank bool",
    "Tensor": "1 dtype int32, 2 tensor_shape Shape, 4 tensor_content bytes, 8 string_val bytes*",
    "Function": "1 name bytes",
    "AttrList": "2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type int32*, 7 shape Shape*, "
    "8 tensor Tensor*, 9 func Function*",
    "AttrValue": "1 list AttrList, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type int32, "
    "7 shape Shape, 8 tensor Tensor, 10 func Function",
    "HandleData": "1 dtype int32, 2 shape Shape",
    "FullType": "2 args FullType*, 3 s string",
    "ArgDef": "1 name string, 3 type int32, 4 type_attr string, 5 number_attr string, "
    "6 type_list_attr string, 7 handle_data HandleData*, 16 is_ref bool, 17 full_type FullType",
    "AttrDef": "1 name string, 2 type string, 3 default_value AttrValue, 5 has_minimum bool, "
    "6 minimum int64, 7 allowed_values AttrValue",
    "OpDef": "1 name string, 2 input_arg ArgDef*, 3 output_arg ArgDef*, 4 attr AttrDef*, "
    "17 is_stateful bool, 20 control_output string*",
    "OpList": "1 op OpDef*",
    "AttrEntry": "1 key string, 2 value AttrValue",
    "NodeDef": "1 name string, 2 op string, 3 input string*, 4 device string, 5 attr AttrEntry*",
    "NameEntry": "1 key string, 2 value string",
    "ArgAttrs": "1 attr AttrEntry*",
    "ArgAttrsEntry": "1 key uint32, 2 value ArgAttrs",
    "FunctionDef": "1 signature OpDef, 3 node_def NodeDef*, 4 ret NameEntry*, "
    "5 attr AttrEntry*, 6 control_ret NameEntry*, 7 arg_attr ArgAttrsEntry*",
    "Library": "1 function FunctionDef*",
    "GraphDef": "1 node NodeDef*, 2 library Library, 4 versions bytes",
    "Values": "1 values StructuredValue*",
    "Field": "1 key string, 2 value StructuredValue",
    "Fields": "1 fields Field*",
    "NamedTuple": "1 name string, 2 values Field*",
    "TensorSpec": "1 name string, 2 shape Shape",
    "StructuredValue": "1 none bytes, 11 float double, 12 int sint64, 13 string string, "
    "14 bool bool, 31 shape Shape, 32 dtype int32, 33 spec TensorSpec, 34 type_spec TypeSpec, "
    "35 bounded_spec bytes, 51 list_value Values, 52 tuple_value Values, 53 dict_value Fields, "
    "54 named_tuple_value NamedTuple, 55 tensor bytes, 56 array bytes",
    "TypeSpec": "1 type_spec_class int32, 2 type_state StructuredValue, "
    "4 num_flat_components int32",
    "CooSparse": "1 values string, 2 indices string, 3 dense_shape string",
    "Composite": "1 type_spec TypeSpec, 2 components TensorInfo*",
    "TensorInfo": "1 name string, 2 dtype int32, 3 tensor_shape Shape, 4 coo_sparse CooSparse, "
    "5 composite_tensor Composite",
    "TensorInfoEntry": "1 key string, 2 value TensorInfo",
    "DefaultEntry": "1 key string, 2 value bytes",
    "SignatureDef": "1 inputs TensorInfoEntry*, 2 outputs TensorInfoEntry*, "
    "3 method_name string, 4 defaults DefaultEntry*",
    "SignatureEntry": "1 key string, 2 value SignatureDef",
    "MetaInfoDef": "2 stripped_op_list OpList, 4 tags string*, 5 tensorflow_version string, "
    "6 tensorflow_git_version string",
    "Child": "1 node_id int32, 2 local_name string",
    "VersionDef": "3 bad_consumers int32*",
    "UserObject": "1 identifier string, 2 version VersionDef",
    "FunctionSpec": "1 fullargspec StructuredValue, 5 input_signature StructuredValue",
    "SavedFunction": "1 concrete_functions string*, 2 function_spec FunctionSpec",
    "BareFunction": "1 name string, 2 argument_keywords string*, 4 function_spec FunctionSpec",
    "SavedVariable": "2 shape Shape, 6 name string",
    "SavedObject": "1 children Child*, 4 user_object UserObject, 6 function SavedFunction, "
    "7 variable SavedVariable, 8 bare_function BareFunction",
    "ConcreteFunction": "2 bound_inputs int32*, 3 inputs StructuredValue, "
    "4 outputs StructuredValue",
    "ConcreteEntry": "1 key string, 2 value ConcreteFunction",
    "ObjectGraph": "1 nodes SavedObject*, 2 concrete_functions ConcreteEntry*",
    "SaverDef": "1 filename_tensor_name string, 2 save_tensor_name string, "
    "3 restore_op_name string",
    "AssetFileDef": "1 tensor_info TensorInfo, 2 filename bytes",
    "SaveSliceInfoDef": "1 full_name string, 2 full_shape int64*, 3 var_offset int64*, "
    "4 var_shape int64*",
    "VariableDef": "1 variable_name string, 2 initializer_name string, 3 snapshot_name string, "
    "4 save_slice_info_def SaveSliceInfoDef, 5 is_resource bool",
    "NodeList": "1 value string*",
    "BytesList": "1 value bytes*",
    "Any": "2 value bytes",
    "AnyList": "1 value Any*",
    "CollectionDef": "1 node_list NodeList, 2 bytes_list BytesList, 5 any_list AnyList",
    "CollectionEntry": "1 key string, 2 value CollectionDef",
    "MetaGraphDef": "1 meta_info_def MetaInfoDef, 2 graph_def bytes, 3 saver_def SaverDef, "
    "4 collection_def CollectionEntry*, 5 signature_def SignatureEntry*, "
    "6 asset_file_def AssetFileDef*, 7 object_graph_def ObjectGraph",
    "SavedModel": "2 meta_graphs MetaGraphDef*",
    "CountEntry": "1 key string, 2 value int32",
    "ThreadPool": "1 num_threads int32",
    "RewriterConfig": "19 disable_meta_optimizer bool",
    "GraphOptions": "10 rewrite_options RewriterConfig",
    "ConfigProto": "1 device_count CountEntry*, 2 intra_op_parallelism_threads int32, "
    "5 inter_op_parallelism_threads int32, 7 allow_soft_placement bool, "
    "9 use_per_session_threads bool, 10 graph_options GraphOptions, "
    "11 operation_timeout_in_ms int64, "
    "12 session_inter_op_thread_pool ThreadPool*",
    "RunOptions": "1 trace_level int32, 2 timeout_in_ms int64, 3 inter_op_thread_pool int32",
}


@cache
def _protobuf(module: str) -> Any:
    """Imported on need, and only once, since a destructor at exit can import nothing."""
    try:
        return import_module(f"google.protobuf.{module}")
    except ImportError as error:
        raise LibraryNotFoundError(f"tfptr.tf needs `pip install protobuf`: {error}") from None


@cache
def _pool() -> Any:
    descriptor_pb2 = _protobuf("descriptor_pb2")
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfptr.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(", ")):
            field = declared.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            if not kind.endswith("*"):  # as proto3's `optional`: a zero that was set is written
                field.proto3_optional, field.oneof_index = True, len(declared.oneof_decl)
                declared.oneof_decl.add(name=f"_{field_name}")
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message(name: str) -> Any:
    """The class of a message."""
    return _protobuf("message_factory").GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes) -> Any:
    try:
        return message(name).FromString(data)
    except _protobuf("message").DecodeError:
        raise ArgumentError(f"these {len(data)} bytes are not a binary {name}") from None


def serialized(source: Any, what: str) -> bytes:
    """The bytes of a message as users have one: in a TF_Buffer, as bytes, or as an object."""
    if isinstance(source, TF_Buffer):
        return bytes(source)
    if hasattr(source, "SerializeToString") and not isinstance(source, type):
        return bytes(source.SerializeToString())
    view = source.asByteBuffer() if isinstance(source, Pointer) else buffer_of(source)
    if view is None:
        raise wrong_type(what, "a TF_Buffer, bytes or a protocol buffer", source)
    if view.nbytes > MAX_BYTES:
        raise ArgumentError(f"{what} has {view.nbytes} bytes; a protocol buffer holds under 2 GiB")
    return source if type(source) is bytes else view.tobytes()


class InBuffer:
    """Bytes as the `const TF_Buffer *` that TensorFlow reads."""

    __slots__ = ("_data", "pointer")

    def __init__(self, data: bytes) -> None:
        self._data = ffi.from_buffer(data)
        self.pointer = ffi.new("tfp_buffer *", (self._data, len(data)))


class OutBuffer:
    """An empty TF_Buffer as the pointer that TensorFlow fills. This pins it meanwhile."""

    __slots__ = ("_view", "pointer")

    def __init__(self, buffer: object, what: str) -> None:
        if not isinstance(buffer, TF_Buffer):
            raise wrong_type(what, "an empty TF_Buffer", buffer)
        self._view = core.view(buffer, 0, buffer.sizeof(), True)
        pointer = self.pointer = ffi.cast("tfp_buffer *", self._view.address)
        if pointer.data or pointer.length or pointer.data_deallocator:
            raise ArgumentError(f"{what} must be an empty TF_Buffer; make a new one for each use")


def received(fill: Any) -> bytes:
    """The bytes that `fill(pointer)` has TensorFlow put in a buffer."""
    buffer = owned(api().TF_DeleteBuffer, api().TF_NewBuffer)
    fill(buffer.address)
    return bytes_in(buffer)


def bytes_in(buffer: core.Resource) -> bytes:
    """A copy of the data in a TF_Buffer that TensorFlow has made."""
    return bytes(ffi.buffer(buffer.address.data, buffer.address.length))


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)
