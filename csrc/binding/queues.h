/* Queues as the Python layer holds them.
 *
 * Arrays are passed by id(). The binding reads the fields that NumPy's ABI fixes for every
 * extension (PyArray_DATA and its like), which is what lets an enqueue be a single call. Python has
 * checked that each object is an ndarray, and holds it. Only tfp_py_call_wait blocks. */
#ifndef TFP_PY_QUEUES_H
#define TFP_PY_QUEUES_H

#include "../tfptr.h"

/* cdef: begin */

/* Takes over a reference. `dtypes` has the id() of each component's dtype, and `object_size` is
 * where an array's own fields start. Returns a handle; or 0, having released the queue. */
intptr_t tfp_py_queue_new(tfp_queue *queue, const uintptr_t *dtypes, size_t object_size);
void tfp_py_queue_free(intptr_t handle);

/* Quick enqueues of one element. False, with nothing changed, unless the arrays are small,
 * contiguous and exactly right, and there is room. The handle may be 0. */
bool tfp_py_queue_offer(intptr_t handle, intptr_t array);
bool tfp_py_queue_offer_each(intptr_t handle, const intptr_t *arrays, size_t count);

/* A call that Python takes step by step, so that it can answer signals and undo a dequeue. */
typedef struct tfp_py_call {
    tfp_queue_column *columns;
    void *data;    /* the first column's, */
    int64_t *dims; /* to save Python the indexing */
    size_t refused_size;
    size_t wrong_component;
    size_t accepted; /* by an enqueue that has ended */
} tfp_py_call;

/* NULL if the handle is 0 or the system is out of memory. */
tfp_py_call *tfp_py_call_new(intptr_t handle);

/* Each step returns a negated status, or 0. After -TFP_BUSY, wait. */
int64_t tfp_py_call_enqueue(tfp_py_call *call, const intptr_t *arrays, bool many, int64_t timeout);
/* Without the GIL. Returns -TFP_BUSY often enough for signal handlers to run. */
int64_t tfp_py_call_wait(tfp_py_call *call);

/* The rarer arguments of the dequeue that follows. */
void tfp_py_call_prepare(tfp_py_call *call, int64_t max_wait, bool with_lengths);
/* If the elements are there and make one plain, small array, this pads them too and returns the
 * size of `data`, for tfp_py_data_release. -TFP_OVERFLOW means that it has them, and they need
 * padding. */
int64_t tfp_py_call_dequeue(tfp_py_call *call, int kind, int64_t count, int64_t timeout);
/* Fills the columns. With `quick`, -TFP_OVERFLOW asks to be called again without the GIL. */
int64_t tfp_py_call_pad(tfp_py_call *call, bool quick);

/* Undoes a call, and returns `accepted`.
 * Python has taken over `owned` blocks: the columns' first, then their lengths. */
size_t tfp_py_call_cancel(tfp_py_call *call, size_t owned);
/* Frees a call, which makes its dequeue final. */
void tfp_py_call_free(tfp_py_call *call);

/* Destructors for ffi.gc. */
void tfp_py_data_release(void *data);
void tfp_py_block_release(tfp_block *block, void *data);

/* cdef: end */

#endif
