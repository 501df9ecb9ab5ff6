# What the core needs of C and of CPython. c_api.pyi stands for this file under mypy.

from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_FORMAT
from cpython.buffer cimport PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetDestructor
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_REFCNT
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from cpython.type cimport PyType_IsSubtype
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_Decode
from libc.math cimport isinf
from libc.stdint cimport int64_t as i64, uint64_t as u64
from libc.string cimport memchr, memcmp, memcpy, memmove, memset, strchr, strcmp

ctypedef object Dynamic
ctypedef PyObject *Borrowed
ctypedef char *Bytes
ctypedef char Flag
ctypedef int Done  # no result; unlike void, it needs no look at the error state after each call

cdef extern from "c_api.h":
    const Done DONE "0"
    const i64 HUGE "INT64_MAX"
    size_t strnlen(char *, size_t)
    i64 end_of_mapped_page "tfp__end_of_mapped_page"(i64 address)
    i64 plus(i64, i64)
    i64 times(i64, i64)
    i64 atomic_add(i64 *, i64)
    void fence()
    u64 load_bits(i64 address, i64 size)
    void store_bits(i64 address, i64 size, u64 bits)

    i64 nearest_i64(object)
    bint is_index(object)
    i64 address_bits "PyLong_AsUnsignedLongLongMask"(object)
    object PyCapsule_New(void *, char *name, void (*)(PyObject *) noexcept)
    object call_one(object function, object argument)
    tuple new_tuple "PyTuple_New"(Py_ssize_t)
    void set_item(tuple, Py_ssize_t, object)
    object swap_item(list, Py_ssize_t, object)
    const i64 MAX_DIMENSIONS
    ctypedef struct Shape "array_shape":
        int rank, is_fortran, has_strides
        Py_ssize_t sizes[1]
        Py_ssize_t strides[1]
    object generic_attribute "PyObject_GenericGetAttr"(object, object)
    int generic_assign "PyObject_GenericSetAttr"(object, object, object) except -1
    object new_array(object api, object dtype, Shape *, i64 address, bint is_readonly, object base)
    object array_base(object)
    object new_numpy_handler(i64 address)
    object set_numpy_handler(object api, object handler)
    object referent(object reference)

    const bint FREE_THREADED
    Py_ssize_t references_to "Py_REFCNT"(PyObject *)
    bint PyObject_IS_GC(object)
    void track(object)
    void untrack(object)
    bint pause_collector()
    void resume_collector(bint)
    void disown_reference_count(object)
    i64 add_to_release_depth(i64)
    u64 thread_serial()
    object generator_of(object frame)
    object context_value(object variable)
    object swap_call_state(object state)
    bint interrupt_is_pending()
    void raise_soon(object error)

    bint array_buffer(object, Py_buffer *)
    object take_buffer(object source, Py_buffer *)
    void copy_buffer(object view, Py_buffer *)
    void release_buffer(object exporter, Py_buffer *)
    int export_as(object exporter, Py_buffer *, int flags) except -1

    const i64 MAX_ARGUMENTS "TFP_PY_MAX_ARGUMENTS"
    ctypedef struct CallFrame "tfp_py_call_frame":
        i64 function, count, floats
        i64 result[2]
        i64 words[1]
    PyObject **items_of "PySequence_Fast_ITEMS"(object)
    void use_vectorcall(object, PyObject **field, object (*)(object, PyObject **, size_t, PyObject *))

    object new_instance(object cls)
    void tune_class(object cls, object base, object layout, object (*)(object, PyObject **, size_t, PyObject *))
    object layout_in(object cls)
    bint is_plain(object)
    object exact_method(object cls, object function)
    bint constructs_like(object cls, object base)
    object call_class_as_usual(object cls, PyObject **, size_t, PyObject *)
    Py_ssize_t PyVectorcall_NARGS(size_t)
