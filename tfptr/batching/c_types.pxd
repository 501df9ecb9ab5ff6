# What `transfer` needs of C, beside the core's c_api.pxd. c_types.pyi stands for this under mypy.

from cpython.buffer cimport PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow

# Only the layouts: through cffi, each field would cost as much as a whole enqueue.
cdef extern from "tfptr.h":
    ctypedef struct Text "tfp_text":
        size_t length
        const char *data

    ctypedef struct Tensor "tfp_tensor":
        const void *data
        int rank
        const i64 *dims

    ctypedef struct Block "tfp_block"

    ctypedef struct Column "tfp_queue_column":
        Block *block
        void *data
        size_t size
        Block *lengths
        int rank
        i64 dims[64]
        Block *mask
        int mask_rank

# See tfp_py_queue_offer. An element with more components needs more room.
ctypedef struct Offer:
    i64 queue
    Tensor tensors[8]

ctypedef Block **BlockField
ctypedef Column *Columns
ctypedef Offer *OfferPointer
ctypedef Tensor *Tensors
ctypedef const i64 *Sizes
ctypedef double *Doubles
ctypedef float *Floats

cdef inline size_t offer_size(size_t count) noexcept:
    return sizeof(Offer) + count * sizeof(Tensor)
