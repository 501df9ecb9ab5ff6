# What `calls` needs of C, beside the core's c_api.pxd. c_types.pyi stands for this under mypy.

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdlib cimport free, malloc

# Only the layouts: through cffi, setting the fields would cost as much as a small run.
cdef extern from "binding/tensorflow.h":
    enum:
        ARRAY "TFP_PY_TF_ARRAY"
        STRINGS "TFP_PY_TF_STRINGS"
        HANDLE "TFP_PY_TF_HANDLE"

    ctypedef struct Text "tfp_text":
        size_t length
        const char *data

    ctypedef struct Input "tfp_py_tf_input":
        i64 source, type, rank, size
        size_t address

    ctypedef struct Result "tfp_py_tf_result":
        int type, rank
        size_t handle, tensor, address
        i64 unshared
        i64 dims[64]
        char *data

    ctypedef struct Arguments "tfp_py_tf_call":
        size_t subject
        char *inputs
        size_t size
        void *allocator
        Result *results
        void *options
        void *options_here
        void *metadata
        void *cancellation

cdef extern from "../tf/c_types.h":
    enum:
        C_CONTIGUOUS

    ctypedef struct Array "numpy_array":
        char *data
        int rank
        Py_ssize_t *dims "sizes"
        void *dtype
        int flags

    i64 item_size(object array)
    object new_empty_array(object api, object dtype, int rank, i64 *dims)

ctypedef Result *Results
ctypedef Text *Texts
ctypedef i64 *Sizes
ctypedef int *Ints
ctypedef float *Floats
ctypedef double *Doubles
ctypedef char *Flags
ctypedef void *Address
ctypedef i64 Dims[64]

cdef enum:
    FEW_BYTES = 256
ctypedef char FewBytes[FEW_BYTES]

cdef inline Array *fields_of(object array) noexcept:
    return <Array *><PyObject *>array

cdef inline size_t input_size() noexcept:
    return sizeof(Input)

cdef inline size_t result_size() noexcept:
    return sizeof(Result)

cdef inline size_t text_size() noexcept:
    return sizeof(Text)

# The bytes of a bytes object, or a str's UTF-8. They are valid for as long as it lives.
cdef inline const char *text_of(object item, Py_ssize_t *length) except NULL:
    if type(item) is not bytes:
        return PyUnicode_AsUTF8AndSize(item, length)
    length[0] = len(<bytes>item)
    return PyBytes_AS_STRING(item)
