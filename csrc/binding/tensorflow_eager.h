/* TensorFlow's eager tensors and single ops. */
#ifndef TFP_PY_TENSORFLOW_EAGER_H
#define TFP_PY_TENSORFLOW_EAGER_H

#include "tensorflow.h"

/* cdef: begin */

typedef struct tfp_py_tf_op {
    void *context;
    char *name;
    char *attrs; /* as in tfp_py_tf_node */
    int attr_count, input_count, output_count;
} tfp_py_tf_op;

/* Each of these takes a tfp_py_tf_call. */

/* The subject is an op. */
intptr_t tfp_py_tf_execute(uintptr_t call);

/* Makes a handle on a copy of the one input. */
intptr_t tfp_py_tf_new_handle(uintptr_t call);

/* Makes a handle on the very bytes of the one input, and posts `message` when they are free. */
intptr_t tfp_py_tf_share(void *message, uintptr_t call);

/* Gives the tensor of the handle that is the subject. */
intptr_t tfp_py_tf_read(uintptr_t call);

/* It ignores 0. */
void tfp_py_tf_delete_handle(uintptr_t handle);

/* cdef: end */

#endif
